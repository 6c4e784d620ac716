//! `PIVOT`: a column for each aggregate and each listed value, by all the columns that it does not name.

use datafusion::{
    common::{
        Result, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{Expr, utils::find_aggregate_exprs},
    sql::sqlparser::ast::{self, ExprWithAlias},
};

use super::{
    Planner,
    expression::Resolver,
    functions::{call, sql},
    grouping::Grouping,
    project,
    scope::Relation,
    value::Value,
};
use crate::types::{BOOLEAN, STRING};

impl Planner<'_> {
    pub fn pivot(
        &self,
        Relation { plan, scope }: Relation,
        aggregates: &[ExprWithAlias],
        column: &ast::Expr,
        values: &[ExprWithAlias],
    ) -> Result<Relation> {
        let resolver = Resolver::new(Some(self), &scope);
        let column = resolver.resolve(column)?;
        let aggregate = |written: &ExprWithAlias| match resolver.resolve(&written.expr)? {
            value if find_aggregate_exprs([&value.expr]).is_empty() => {
                plan_err!("has a PIVOT of `{}`, which is no aggregate; write any_value({0})", value.text)
            }
            value => Ok(written.alias.iter().fold(value, |value, alias| value.named(&alias.value))),
        };
        let aggregates = aggregates.iter().map(aggregate).collect::<Result<Vec<_>>>()?;
        let used: Vec<_> = aggregates.iter().chain([&column]).flat_map(|value| value.expr.column_refs()).collect();
        let mut outputs = scope.all();
        outputs.retain(|key| !key.expr.try_as_col().is_some_and(|key| used.contains(&key)));
        let grouping = Grouping::by(outputs.clone());

        // Where all are numbers or truths, Spark has a null for a value without rows, even for a count.
        let has_gaps = aggregates.iter().all(|value| value.kind.is_numeric() || value.kind == BOOLEAN);
        let count = call("count", [&Value::constant(1_i64)])?;
        for written in values {
            let value = resolver.resolve(&written.expr)?;
            let text = value.cast(&STRING, false)?;
            if text.expr.as_literal().is_none() {
                return plan_err!("has a PIVOT for `{}`; list plain constants", value.text);
            }
            let name = written.alias.as_ref().map_or(text.as_text().unwrap_or("null"), |alias| &alias.value);
            let condition = call("<=>", [&column, &value.cast(&column.kind, false)?])?.expr;
            for aggregate in &aggregates {
                let result = match has_gaps {
                    true => sql("if(count > 0, x, NULL)", &[("count", &count), ("x", aggregate)])?,
                    false => aggregate.clone(),
                };
                let suffix = if aggregates.len() > 1 { format!("_{}", aggregate.text) } else { String::new() };
                outputs.push(only_where(result, &condition)?.named(&format!("{name}{suffix}")));
            }
        }
        let plan = grouping.apply(plan, &mut outputs.iter_mut().map(|value| &mut value.expr).collect::<Vec<_>>())?;
        project(plan, &outputs)
    }
}

fn only_where(mut value: Value, condition: &Expr) -> Result<Value> {
    let filtered = value.expr.transform_up(|part| {
        let Expr::AggregateFunction(mut call) = part else { return Ok(Transformed::no(part)) };
        let own = call.params.filter.take();
        call.params.filter = Some(Box::new(own.into_iter().fold(condition.clone(), |all, own| all.and(*own))));
        Ok(Transformed::yes(Expr::AggregateFunction(call)))
    });
    value.expr = filtered?.data;
    Ok(value)
}
