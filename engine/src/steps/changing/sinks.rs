//! A changing stream as sinks and plain steps see it.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, Field, Schema, SchemaRef},
    common::Result as PlanResult,
    functions_window::expr_fn::row_number,
    logical_expr::{Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, lit},
};
use weir_crds::{CHANGES_SUFFIX, DIFF_COLUMN, Faults};
use weir_formats::changes::DELETED;

use super::{ChangingPlan, keys::Key, lower::weighted};
use crate::{
    sql::StreamTable,
    state::{changes::WEIGHT, panes::column},
    steps::{Compilation, Lineage, Role, StepPlan, Storage, Stream},
};

/// The stream `NAME_changes`. The stage of `NAME` gives its rows.
#[derive(Debug)]
pub struct DiffsPlan {
    pub of: String,
}

impl DiffsPlan {
    pub fn name(of: &str) -> String {
        format!("{of}{CHANGES_SUFFIX}")
    }

    pub fn schema(of: &Schema) -> SchemaRef {
        let fields = of.fields().iter().cloned().chain([Arc::new(Field::new(DIFF_COLUMN, DataType::Int64, true))]);
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }
}

impl ChangingPlan {
    /// What a sink with this key writes: each key's new row, or its old one, marked as deleted. Without a key, `_diff`.
    pub fn for_sink(&self, stream: &Stream, key: &[String]) -> PlanResult<LogicalPlan> {
        if key.is_empty() {
            return StreamTable::new(&DiffsPlan::name(&stream.name), DiffsPlan::schema(&stream.schema)).plan();
        }
        let own = stream.schema.fields().iter().map(|field| column(field.name()));
        if self.only_grows {
            let rows = StreamTable::new(&DiffsPlan::name(&stream.name), stream.schema.clone());
            return rows.plan_all_columns();
        }
        let key: Vec<Expr> = key.iter().map(|name| column(name)).collect();
        let place = row_number().partition_by(key).order_by(vec![column(WEIGHT).sort(false, false)]).build()?;
        LogicalPlanBuilder::from(StreamTable::new(&stream.name, weighted(&stream.schema)).plan()?)
            .window([place.alias("weir place")])?
            .filter(column("weir place").eq(lit(1_u64)))?
            .project(own.chain([column(WEIGHT).lt(lit(0_i64)).alias(DELETED)]))?
            .build()
    }

    /// Why a sink cannot have this key, if it cannot.
    pub fn key_fault(&self, stream: &Stream, key: &[String]) -> Option<String> {
        let places: Key = key.iter().map(|name| stream.schema.index_of(name).ok()).collect::<Option<_>>()?;
        if key.is_empty() || self.only_grows || self.keys.iter().any(|known| known.is_subset(&places)) {
            return None;
        }
        let names = |key: &Key| {
            key.iter().map(|place| stream.schema.field(*place).name().as_str()).collect::<Vec<_>>().join(", ")
        };
        let known = self.keys.iter().min_by_key(|known| known.len()).map(|known| match known.len() {
            1 => format!("use ({}), ", names(known)),
            _ => format!("use ({}), for Kafka as one column that the query groups by, ", names(known)),
        });
        Some(format!(
            "two rows of `{}` may have the same ({}), and one's delete would remove the other; {}GROUP BY these columns, or \
             write `{}`",
            stream.name,
            key.join(", "),
            known.unwrap_or_default(),
            DiffsPlan::name(&stream.name)
        ))
    }
}

impl StepPlan for DiffsPlan {
    fn role(&self) -> Role {
        Role::Step("changes")
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn reads(&self) -> Vec<String> {
        vec![self.of.clone()]
    }

    fn explain(&self, when: &str) -> String {
        format!("the changes of {} as plain rows, {when}", self.of)
    }

    fn compile(&self, _: &Stream, _: &mut Compilation<'_>) -> Result<(), Faults> {
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::None
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn Storage> {
        None
    }
}
