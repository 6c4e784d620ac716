//! Leaves out of a stream's structs the fields that no query reads. A scan fills them with nulls again.

use std::collections::{HashMap, HashSet};

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, tree_node::TreeNodeRecursion},
    functions::core::expr_fn::{get_field, named_struct},
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit},
};

use super::Query;
use crate::sql::StreamTable;

/// `rows` has columns of `stream`, under their own names.
pub fn narrow_structs(rows: LogicalPlan, stream: &str, queries: &[Query]) -> Result<LogicalPlan> {
    let mut uses = Uses::default();
    queries.iter().try_for_each(|query| uses.add(&query.plan, stream))?;
    let narrowed = rows.schema().iter().map(|(table, field)| {
        let column = Expr::from((table, field));
        match (field.data_type(), uses.fields.get(field.name())) {
            (DataType::Struct(all), Some(read))
                if !uses.whole.contains(field.name()) && all.iter().all(|inner| inner.is_nullable()) =>
            {
                let kept = all.iter().filter(|inner| read.contains(inner.name()));
                let pairs =
                    kept.flat_map(|inner| [lit(inner.name()), get_field(column.clone(), inner.name().as_str())]);
                named_struct(pairs.collect()).alias(field.name())
            }
            _ => column,
        }
    });
    let narrowed: Vec<Expr> = narrowed.collect();
    LogicalPlanBuilder::from(rows).project(narrowed)?.build()
}

/// By column.
#[derive(Default)]
struct Uses {
    whole: HashSet<String>,
    fields: HashMap<String, HashSet<String>>,
}

impl Uses {
    /// The optimiser takes fields out of their structs in a projection right above the scan. Any other use is of the whole.
    fn add(&mut self, plan: &LogicalPlan, stream: &str) -> Result<()> {
        let is_scan = |node: &LogicalPlan| StreamTable::of(node).is_some_and(|table| table.id.name() == Some(stream));
        let walk = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::Projection(projection) = node
                && is_scan(&projection.input)
                && let Some(picks) = projection.expr.iter().map(picked).collect::<Option<Vec<_>>>()
            {
                for (column, field) in picks {
                    match field {
                        Some(field) => self.fields.entry(column.to_owned()).or_default().insert(field.to_owned()),
                        None => self.whole.insert(column.to_owned()),
                    };
                }
                return Ok(TreeNodeRecursion::Jump);
            }
            if is_scan(node) {
                self.whole.extend(node.schema().fields().iter().map(|field| field.name().clone()));
            }
            Ok(TreeNodeRecursion::Continue)
        });
        walk.map(drop)
    }
}

/// The column that an expression merely passes on, or that column and one of its fields.
fn picked(expr: &Expr) -> Option<(&str, Option<&str>)> {
    match expr {
        Expr::Alias(alias) => picked(&alias.expr),
        Expr::Column(column) => Some((&column.name, None)),
        Expr::ScalarFunction(call) if call.name() == "get_field" => match &call.args[..] {
            [Expr::Column(column), Expr::Literal(field, _), ..] => Some((&column.name, Some(field.try_as_str()??))),
            _ => None,
        },
        _ => None,
    }
}
