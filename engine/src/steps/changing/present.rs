//! The query that turns what a changing stream's operators keep into a table, for `weir state`.

use datafusion::{
    common::Result,
    functions_aggregate::expr_fn::sum,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder},
};

use super::{ChangingPlan, lower::name_of};
use crate::{
    exec::PANE,
    sql::{StreamId, StreamTable, project},
    state::{
        changes::{Alone, Kind, WEIGHT},
        panes::{column, columns},
    },
};

impl ChangingPlan {
    /// Gives the stream's present rows, or else the input that the step keeps, with weights. It scans operators, each
    /// of which stands for what that keeps. `None` if the result also depends on rows that are not stored.
    pub fn present(&self, step: &str) -> Result<Option<LogicalPlan>> {
        if let Some(number) = self.operators.iter().position(|planned| planned.operator.keeps_input()) {
            return self.kept_input(step, number).map(Some);
        }
        let kept = |table: &StreamTable| match table.id {
            StreamId::Operator { number, output: 0, .. } => self.operators.get(number).map(|planned| &planned.operator),
            _ => None,
        };
        let read: Option<Vec<_>> = StreamTable::all_in(&self.result).iter().map(kept).collect();
        let Some(read) = read.filter(|read| !read.is_empty() && read.iter().all(|operator| operator.keeps_output()))
        else {
            return Ok(None);
        };
        // A join is run again, and then takes back each row that it has given before its match came.
        if read
            .iter()
            .any(|operator| matches!(operator.kind, Kind::Join { alone, .. } if alone != [Alone::default(); 2]))
        {
            let mut own = columns(&self.result);
            own.pop();
            let net = LogicalPlanBuilder::from(self.result.clone())
                .aggregate(own, [sum(column(WEIGHT)).alias("weir total")])?;
            return net.build().map(Some);
        }
        Ok(Some(self.result.clone()))
    }

    fn kept_input(&self, step: &str, number: usize) -> Result<LogicalPlan> {
        let planned = &self.operators[number];
        let id = StreamId::Operator { step: step.to_owned(), number, output: 0 };
        let rows = StreamTable::new(id, planned.operator.present_schema()).plan()?;
        let mut names = Vec::new();
        let mut values = Vec::new();
        for (place, value) in planned.inputs[0].expressions().into_iter().enumerate().skip(planned.operator.key_width) {
            let value = match value.unalias() {
                Expr::Cast(cast) => *cast.expr,
                value => value,
            };
            let is_own = |name: &String| (name == PANE || !name.starts_with("weir ")) && !names.contains(name);
            if let Some(name) = value.try_as_col().map(|given| given.name.clone()).filter(is_own)
                && rows.schema().has_column_with_unqualified_name(&name_of(place))
            {
                values.push(column(&name_of(place)).alias(&name));
                names.push(name);
            }
        }
        values.push(column(WEIGHT));
        project(rows, values)
    }
}
