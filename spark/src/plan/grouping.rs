//! The nodes that work out aggregates and functions with `OVER`.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::DataType,
    common::{
        Column, DataFusionError, Result, plan_datafusion_err, plan_err,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{
        Aggregate, Expr, GroupingSet, LogicalPlan, Projection, Window, cast, lit,
        utils::{find_aggregate_exprs, find_window_exprs},
    },
    sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier},
};

use super::{expression::Resolver, functions::GROUPING, scope::is_same, unsupported, value::Value};
use crate::types::BIGINT;

const MOST_SETS: usize = 4_096;

#[derive(Default)]
pub struct Grouping {
    keys: Vec<Value>,
    /// Each has places among the keys. `None` for one plain set of them all.
    sets: Option<Vec<Vec<usize>>>,
}

impl Resolver<'_> {
    pub fn grouping(&self, written: &GroupByExpr, outputs: &[Value]) -> Result<Grouping> {
        let mut grouping = Grouping::default();
        let (keys, modifiers) = match written {
            GroupByExpr::Expressions(keys, modifiers) => (keys, &modifiers[..]),
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let is_key = |value: &&Value| {
                    find_aggregate_exprs([&value.expr]).is_empty() && find_window_exprs([&value.expr]).is_empty()
                };
                outputs
                    .iter()
                    .filter(is_key)
                    .filter(|value| value.expr.any_column_refs())
                    .for_each(|key| _ = grouping.place(key.clone()));
                return Ok(grouping);
            }
            GroupByExpr::All(_) => return Err(unsupported("a modifier after GROUP BY ALL", "list the columns")),
        };
        let singly = || keys.iter().map(|key| vec![key.clone()]).collect();
        let parts = match modifiers {
            [] => keys.clone(),
            [GroupByWithModifier::Rollup] => vec![ast::Expr::Rollup(singly())],
            [GroupByWithModifier::Cube] => vec![ast::Expr::Cube(singly())],
            [GroupByWithModifier::GroupingSets(sets)] => {
                keys.iter().try_for_each(|key| self.key(key, outputs).map(|key| _ = grouping.place(key)))?;
                vec![sets.clone()]
            }
            _ => {
                return Err(unsupported(
                    "WITH TOTALS, or two modifiers of GROUP BY",
                    "write GROUPING SETS ((a, b), ())",
                ));
            }
        };
        let mut sets = vec![Vec::new()];
        let mut is_plain = true;
        for part in &parts {
            let mut places = |lists: &[Vec<ast::Expr>]| -> Result<Vec<Vec<usize>>> {
                lists
                    .iter()
                    .map(|list| list.iter().map(|key| Ok(grouping.place(self.key(key, outputs)?))).collect())
                    .collect()
            };
            let too_many = || plan_datafusion_err!("has over {MOST_SETS} grouping sets; list those that you need");
            let own: Vec<Vec<usize>> = match part {
                ast::Expr::GroupingSets(lists) => places(lists)?,
                ast::Expr::Rollup(lists) => {
                    places(lists).map(|lists| (0..=lists.len()).map(|count| lists[..count].concat()).collect())?
                }
                ast::Expr::Cube(lists) if lists.len() > MOST_SETS.ilog2() as usize => return Err(too_many()),
                ast::Expr::Cube(lists) => places(lists)?
                    .iter()
                    .fold(vec![Vec::new()], |sets, list| product(&sets, &[list.clone(), Vec::new()])),
                key => places(&[vec![key.clone()]])?,
            };
            if sets.len() * own.len() > MOST_SETS {
                return Err(too_many());
            }
            is_plain &= !matches!(part, ast::Expr::GroupingSets(_) | ast::Expr::Rollup(_) | ast::Expr::Cube(_));
            sets = product(&sets, &own);
        }
        Ok(Grouping { sets: (!is_plain).then_some(sets), ..grouping })
    }
}

fn product(sets: &[Vec<usize>], others: &[Vec<usize>]) -> Vec<Vec<usize>> {
    sets.iter().flat_map(|set| others.iter().map(move |other| [&set[..], other].concat())).collect()
}

pub fn ungrouped(column: &Column) -> DataFusionError {
    plan_datafusion_err!(
        "`{}` is neither in GROUP BY nor inside an aggregate; add it there, or write any_value({0})",
        column.name
    )
}

impl Grouping {
    pub fn by(keys: Vec<Value>) -> Self {
        Self { keys, sets: None }
    }

    fn place(&mut self, key: Value) -> usize {
        self.keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.sets.is_none()
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key.expr.try_as_col().is_some_and(|column| is_same(&column.name, name)))
    }

    /// Has `users` read the result.
    pub fn apply(&self, mut input: LogicalPlan, users: &mut [&mut Expr]) -> Result<LogicalPlan> {
        if let Some(key) = self
            .keys
            .iter()
            .find(|key| !find_aggregate_exprs([&key.expr]).is_empty() || matches!(key.kind, DataType::Map(..)))
        {
            return plan_err!("groups by `{}`, which is an aggregate or a map; group by something else", key.text);
        }
        let calls = take_aggregates(users)?;
        let named = |(key, place): (&Value, usize)| match &key.expr {
            Expr::Column(_) => key.expr.clone(),
            other => other.clone().alias(format!("{:.60} ({place})", key.text)),
        };
        let mut groups: Vec<Expr> = self.keys.iter().zip(1..).map(named).collect();
        let keys: Vec<Expr> = groups.iter().map(result_of).collect();
        let mut results: Vec<(Expr, Expr)> = self.keys.iter().map(|key| key.expr.clone()).zip(keys.clone()).collect();
        let mut order = Vec::new();
        if let Some(sets) = &self.sets {
            let worked_out = groups.iter().filter(|key| matches!(key, Expr::Alias(_))).cloned();
            let values = input.schema().columns().into_iter().map(Expr::Column).chain(worked_out).collect();
            input = LogicalPlan::Projection(Projection::try_new(values, Arc::new(input))?);
            let members = |set: &Vec<usize>| {
                (0..groups.len()).filter(|place| set.contains(place)).map(|place| keys[place].clone()).collect()
            };
            let sets = GroupingSet::GroupingSets(sets.iter().map(members).collect());
            order = sets.distinct_expr().into_iter().cloned().collect();
            groups = vec![Expr::GroupingSet(sets)];
        } else {
            // A constant reads the same from the row.
            results.retain(|(expr, _)| expr.as_literal().is_none());
        }
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), groups, calls)?);
        for user in users {
            replace(user, &results)?;
            **user = with_grouping_ids(std::mem::take(user), &keys, &order)?;
            if let Some(column) = user
                .column_refs()
                .into_iter()
                .filter(|column| column.relation.is_some() && !plan.schema().has_column(column))
                .min()
            {
                return Err(ungrouped(column));
            }
        }
        Ok(plan)
    }
}

/// Has `users` read a column for each of their aggregates, and returns those under the columns' names.
pub fn take_aggregates(users: &mut [&mut Expr]) -> Result<Vec<Expr>> {
    take(find_aggregate_exprs(users.iter().map(|expr| &**expr)), "aggregate", 1, users)
}

fn take(calls: Vec<Expr>, word: &str, first: usize, users: &mut [&mut Expr]) -> Result<Vec<Expr>> {
    let named: Vec<Expr> =
        calls.iter().zip(first..).map(|(call, place)| call.clone().alias(format!("{word} {place}"))).collect();
    let results: Vec<(Expr, Expr)> = calls.into_iter().zip(named.iter().map(result_of)).collect();
    users.iter_mut().try_for_each(|user| replace(user, &results)).map(|()| named)
}

fn result_of(named: &Expr) -> Expr {
    if let Expr::Alias(alias) = named { Expr::Column(Column::new_unqualified(&alias.name)) } else { named.clone() }
}

fn replace(user: &mut Expr, results: &[(Expr, Expr)]) -> Result<()> {
    let replaced = std::mem::take(user).transform_down(|part| match results.iter().find(|(expr, _)| *expr == part) {
        Some((_, result)) => Ok(Transformed::new(result.clone(), true, TreeNodeRecursion::Jump)),
        None => Ok(Transformed::no(part)),
    });
    *user = replaced?.data;
    Ok(())
}

/// DataFusion's own number has a bit for each key in the `order` in which the sets first name them.
fn with_grouping_ids(user: Expr, keys: &[Expr], order: &[Expr]) -> Result<Expr> {
    let replaced = user.transform_up(|part| match &part {
        Expr::ScalarFunction(call) if call.name() == GROUPING => {
            let own = cast(Expr::Column(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID)), BIGINT);
            let asked = &call.args[..call.args.len() - 1];
            let mut number = lit(0_i64);
            for key in if asked.is_empty() { keys } else { asked } {
                let Some(bit) = order.iter().rev().position(|known| known == key) else {
                    return plan_err!("has grouping(…) of something that is in no ROLLUP, CUBE or GROUPING SETS");
                };
                number = number * lit(2_i64) + ((own.clone() >> lit(bit as i64)) & lit(1_i64));
            }
            Ok(Transformed::yes(number))
        }
        _ => Ok(Transformed::no(part)),
    });
    Ok(replaced?.data)
}

/// Adds a node for each partition and order of the functions with `OVER`, and has `users` read those.
pub fn over(mut plan: LogicalPlan, users: &mut [&mut Expr]) -> Result<LogicalPlan> {
    let mut named =
        take(find_window_exprs(users.iter().map(|expr| &**expr)), "over", plan.schema().fields().len(), users)?;
    let rows_of = |named: &Expr| match named.clone().unalias() {
        Expr::WindowFunction(call) => Some((call.params.partition_by, call.params.order_by)),
        _ => None,
    };
    while let Some(rows) = named.first().map(rows_of) {
        let alike = named.extract_if(.., |call| rows_of(call) == rows).collect();
        plan = LogicalPlan::Window(Window::try_new(alike, Arc::new(plan))?);
    }
    Ok(plan)
}
