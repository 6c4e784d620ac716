//! `window.gap`: the query's aggregate runs over the rows of each session, once that is closed.

use std::{collections::BTreeSet, sync::Arc};

use datafusion::{
    arrow::datatypes::{DataType, TimeUnit},
    common::{Column, Result, plan_err},
    logical_expr::{Aggregate, Expr, LogicalPlan, SubqueryAlias, cast, lit},
};
use weir_protocol::Millis;

use super::lower::{Feed, Lowering, by, filtered, in_type, routable, trials, types_of};
use crate::{
    exec::PANE,
    sql::{StorePart, StreamTable, project, with_bounds},
    state::{
        changes::Kind,
        panes::{column, columns, is_row_wise},
    },
};

/// Gives a plan its rows' panes, as one more column.
pub type WithPanes<'a> = &'a dyn Fn(&LogicalPlan) -> Result<LogicalPlan>;

impl Lowering<'_> {
    /// The result has the plan's columns, and then each session's start and end.
    pub fn sessions(&mut self, plan: &LogicalPlan, gap: Millis, with_panes: WithPanes<'_>) -> Result<LogicalPlan> {
        let mut below = |input: &LogicalPlan| {
            let input = self.sessions(input, gap, with_panes)?;
            let bounds = columns(&input).split_off(input.schema().fields().len() - 2);
            Ok::<_, datafusion::error::DataFusionError>((input, bounds))
        };
        match plan {
            LogicalPlan::Projection(projection) => {
                let (input, bounds) = below(&projection.input)?;
                project(input, [bind(plan, &projection.expr, &bounds)?, bounds].concat())
            }
            LogicalPlan::Filter(filter) => {
                let (input, bounds) = below(&filter.input)?;
                filtered(input, bind(plan, &plan.expressions(), &bounds)?.remove(0))
            }
            LogicalPlan::SubqueryAlias(alias) => {
                SubqueryAlias::try_new(Arc::new(below(&alias.input)?.0), alias.alias.clone())
                    .map(LogicalPlan::SubqueryAlias)
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate_sessions(plan, aggregate, gap, with_panes),
            _ => plan_err!(
                "has a gap, which needs one GROUP BY with only HAVING and expressions after it; move the rest to a later step"
            ),
        }
    }

    fn aggregate_sessions(
        &mut self,
        plan: &LogicalPlan,
        aggregate: &Aggregate,
        gap: Millis,
        with_panes: WithPanes<'_>,
    ) -> Result<LogicalPlan> {
        let rows = with_panes(&aggregate.input)?;
        let named = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).flat_map(Expr::column_refs);
        let places = named.map(|name| rows.schema().index_of_column(name)).collect::<Result<BTreeSet<usize>>>()?;
        let used: Vec<Column> = places.iter().map(|place| rows.schema().qualified_field(*place).into()).collect();
        let names: Vec<&str> = used.iter().map(Column::name).collect();
        let key: Vec<Expr> = aggregate.group_expr.iter().filter(|part| is_row_wise(part)).cloned().collect();
        let keeps = format!("({}) of sessions with a gap of {gap}{}", names.join(", "), by(&key));

        let key = routable(key, rows.schema())?;
        let mut others: Vec<Expr> =
            std::iter::once(column(PANE)).chain(used.iter().cloned().map(Expr::Column)).collect();
        for call in &aggregate.aggr_expr {
            if let Expr::AggregateFunction(call) = call.clone().unalias_nested().data {
                others.extend(trials(&call.params.args, call.params.filter.as_deref())?);
            }
        }
        let types = [vec![DataType::Int64; 2], types_of(&others, rows.schema())?].concat();
        // The rows of one gap ago stand in for timers.
        let earlier =
            StreamTable::redirect(rows.clone(), |table| (!table.is_static).then(|| table.id.part(StorePart::Old)))?;
        let due = Feed { rows: earlier, key: key.clone(), others: Vec::new(), weight: lit(1_i64) };
        let new = Feed { rows, key, others, weight: lit(1_i64) };
        let closed = self.add(Kind::Sessions { gap }, keeps, vec![new, due], vec![types.clone()])?.remove(0);

        // A pane ends a millisecond after the time of its rows.
        let given = columns(&closed);
        let time = |pane: &Expr, later: Millis| {
            cast((pane.clone() + lit(later.0 - 1)) * lit(1_000_i64), DataType::Timestamp(TimeUnit::Microsecond, None))
        };
        let bounds = ["weir start", "weir end"];
        let mut values = vec![time(&given[0], Millis::ZERO).alias(bounds[0]), time(&given[1], gap).alias(bounds[1])];
        for ((value, data_type), name) in given.into_iter().zip(&types).skip(3).zip(used) {
            values.push(in_type(value, data_type, &closed)?.alias_qualified(name.relation, name.name));
        }
        let bounds = bounds.map(column).to_vec();
        let groups = [bind(plan, &aggregate.group_expr, &bounds)?, bounds.clone()].concat();
        let calls = bind(plan, &aggregate.aggr_expr, &bounds)?;
        let results = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(project(closed, values)?), groups, calls)?);
        project(results, [columns(plan), bounds].concat())
    }
}

/// Has `window_start()` and `window_end()` read these columns.
fn bind(plan: &LogicalPlan, exprs: &[Expr], bounds: &[Expr]) -> Result<Vec<Expr>> {
    let bound = with_bounds(plan, exprs, bounds)?;
    if !bound.iter().all(is_row_wise) {
        return plan_err!("has a gap, and now(), a subquery or grouping sets; move that to another step");
    }
    Ok(bound)
}
