//! Traces a step's column of time back to where it comes from.
//!
//! Only there are a row's partition and order known, and no filter has made a busy partition look quiet.

use datafusion::{
    arrow::datatypes::DataType,
    common::{
        Column, DFSchema, Result, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{Expr, LogicalPlan},
};
use weir_crds::suggest;
use weir_formats::types::sql_type;

use super::Graph;
use crate::{
    sql::StreamTable,
    state::{
        panes,
        panes::{columns, is_row_wise},
    },
    steps::{Lineage, Stream, TimeOrigin},
};

/// The error says why `column` cannot be the event time of `inputs`.
pub fn origins(graph: &Graph, inputs: &[&Stream], column: &str) -> Result<Vec<TimeOrigin>> {
    let mut tracer = Tracer { graph, column, found: Vec::new() };
    for stream in inputs {
        let name = &stream.name;
        let fields = stream.schema.fields();
        match stream.schema.field_with_name(column).map(|field| field.data_type()) {
            Ok(DataType::Timestamp(..)) => tracer.stream(stream, panes::column(column))?,
            Ok(other) => {
                return plan_err!(
                    "`{column}` is {} in `{name}`, not TIMESTAMP; declare it so in the schema, or convert it in an earlier \
                     step, as with to_timestamp_millis",
                    sql_type(other)
                );
            }
            Err(_) => {
                let hint = match column.contains('.') {
                    true => "select a struct's field as a column, in an earlier step".to_owned(),
                    false => suggest(column, fields.iter().map(|field| field.name().as_str())),
                };
                return plan_err!(
                    "`{name}` has no column `{column}`, and every stream that the step reads needs it; {hint}"
                );
            }
        }
    }
    Ok(tracer.found)
}

struct Tracer<'a> {
    graph: &'a Graph,
    column: &'a str,
    found: Vec<TimeOrigin>,
}

impl Tracer<'_> {
    /// `time` names the stream's columns without a table.
    fn stream(&mut self, stream: &Stream, time: Expr) -> Result<()> {
        let origin = match stream.plan.lineage() {
            Lineage::Records => TimeOrigin::Source { source: stream.name.clone(), time: Box::new(time) },
            Lineage::Watermark(step) => TimeOrigin::Step(step.to_owned()),
            Lineage::Query(plan) => {
                return self.plan(plan, by_place(time, &DFSchema::try_from(stream.schema.clone())?, &columns(plan))?);
            }
            Lineage::Opaque => {
                let inputs: Vec<&Stream> =
                    stream.plan.reads().iter().filter_map(|name| self.graph.stream(name)).collect();
                for input in inputs.into_iter().filter(|input| !input.is_table()) {
                    let type_in = |stream: &Stream, name: &str| {
                        Some(sql_type(stream.schema.field_with_name(name).ok()?.data_type()))
                    };
                    if time.column_refs().iter().any(|used| type_in(input, &used.name) != type_in(stream, &used.name)) {
                        return self.refuse(&format!("`{}` does not get it from `{}`", stream.name, input.name));
                    }
                    self.stream(input, time.clone())?;
                }
                return Ok(());
            }
            Lineage::None => return self.refuse(&format!("it comes from `{}`", stream.name)),
        };
        if !self.found.contains(&origin) {
            self.found.push(origin);
        }
        Ok(())
    }

    /// `time` names the plan's columns.
    fn plan(&mut self, plan: &LogicalPlan, time: Expr) -> Result<()> {
        if !time.any_column_refs() || !is_row_wise(&time) {
            return self.refuse("it does not depend on the record alone");
        }
        if let Some(stream) = StreamTable::of(plan).and_then(|table| self.graph.stream(table.id.name()?)) {
            let names: Vec<Expr> = plan.schema().fields().iter().map(|field| panes::column(field.name())).collect();
            return self.stream(stream, by_place(time, plan.schema(), &names)?);
        }
        let below = |values: &[Expr]| by_place(time.clone(), plan.schema(), values);
        match plan {
            LogicalPlan::Projection(projection) => self.plan(&projection.input, below(&projection.expr)?),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                plan.inputs().into_iter().try_for_each(|input| self.plan(input, below(&columns(input))?))
            }
            LogicalPlan::Aggregate(aggregate) => {
                let results = aggregate.aggr_expr.iter().map(|call| match call.clone().unalias() {
                    Expr::AggregateFunction(call) if ["min", "max"].contains(&call.func.name()) => {
                        call.params.args[0].clone()
                    }
                    other => other,
                });
                let time = below(&aggregate.group_expr.iter().cloned().chain(results).collect::<Vec<_>>())?;
                if time.exists(|expr| Ok(matches!(expr, Expr::AggregateFunction(_))))? {
                    return self.refuse("it is an aggregate other than min or max");
                }
                self.plan(&aggregate.input, time)
            }
            _ => {
                let passes = |input: &&LogicalPlan| {
                    let type_in = |plan: &LogicalPlan, used: &Column| {
                        Some(plan.schema().qualified_field_from_column(used).ok()?.1.data_type().clone())
                    };
                    time.column_refs().iter().all(|used| type_in(input, used) == type_in(plan, used))
                };
                match plan.inputs().into_iter().find(passes) {
                    Some(input) => self.plan(input, time),
                    None => self.refuse("it is not worked out from the columns of one record"),
                }
            }
        }
    }

    fn refuse(&self, cause: &str) -> Result<()> {
        plan_err!(
            "no partition's progress can be told from `{}`, since {cause}; take it from a source's columns",
            self.column
        )
    }
}

/// Replaces each column of `schema` with the value in its place.
fn by_place(expr: Expr, schema: &DFSchema, values: &[Expr]) -> Result<Expr> {
    let replaced = expr.transform_up(|expr| match &expr {
        Expr::Column(column) => match values.get(schema.index_of_column(column)?) {
            Some(value) => Ok(Transformed::yes(value.clone().unalias_nested().data)),
            None => plan_err!("`{}` cannot be traced to a source; take it from a source's columns", column.name),
        },
        _ => Ok(Transformed::no(expr)),
    });
    Ok(replaced?.data)
}
