//! Window functions and `LIMIT`, and whatever else is worked out anew for each key that has changed.

use std::sync::Arc;

use datafusion::{
    arrow::{compute::SortOptions, datatypes::DataType},
    common::{DFSchema, Result, plan_err},
    logical_expr::{
        BinaryExpr, Expr, FetchType, Limit, LogicalPlan, Operator, SkipType, Sort, SortExpr, Window,
        expr::WindowFunction, lit, utils::split_conjunction,
    },
};

use super::{
    keys::{Key, place_of},
    lower::{Changes, Feed, Lowering, Reach, as_columns_of, by, routable, types_of, weight_of},
    trailing::whole_number,
};
use crate::{
    sql::project,
    state::{
        changes::{Kind, has_order},
        panes::{column, columns, is_row_wise},
    },
};

pub(super) struct Partitioning {
    pub key: Vec<Expr>,
    /// If a key's first rows in some order will do: that order, and how many.
    pub first: Option<(Vec<SortExpr>, u64)>,
    /// It has a result even for no rows.
    pub is_global: bool,
}

/// A query over the present rows of some keys.
pub(super) struct Answer {
    pub rows: LogicalPlan,
    pub own: Vec<Expr>,
    pub key: Vec<Expr>,
}

impl Lowering<'_> {
    /// `answer` is given a plan with the input's columns, and those of it that are the key. Its result has `schema`.
    pub fn recompute(
        &mut self,
        input: &Changes,
        Partitioning { key, first, is_global }: Partitioning,
        schema: &DFSchema,
        answer: impl FnOnce(LogicalPlan, Vec<Expr>) -> Result<Answer>,
    ) -> Result<Changes> {
        let below = input.plan.schema();
        let (order, first) = first.filter(|(order, _)| is_storable(order, below)).unzip();
        let order = order.unwrap_or_default();
        let retracts = !input.only_grows;
        let keeps = keeps_rows(&key, first, retracts);
        let keeps_results = format!("the results{}", by(&key));
        let has_few_results = key.is_empty() && (is_global || first.is_some());
        let key = routable(key, below)?;
        let key_types = types_of(&key, below)?;
        let types = [key_types.clone(), types_of(&input.own(), below)?].concat();
        let (feed, order) = feed_in_order(input, key, &order);
        let kind = Kind::Partitions { order, first, retracts, is_global };
        let width = key_types.len();
        let mut outputs = self.add(kind, keeps, vec![feed], vec![types, key_types])?;
        let (changed, present) = (outputs.remove(1), outputs.remove(0));

        let names: Vec<String> = (0..width).map(|place| format!("weir key {place}")).collect();
        let mut key = columns(&present);
        key.pop();
        let mut values = as_columns_of(below, &present, key.split_off(width))?;
        values.extend(key.into_iter().zip(&names).map(|(part, name)| part.alias(name)));
        let Answer { rows, own, key } =
            answer(project(present, values)?, names.iter().map(|name| column(name)).collect())?;

        let types = types_of(&own, rows.schema())?;
        let mut changed_key = columns(&changed);
        changed_key.pop();
        let changed = Feed { rows: changed, key: changed_key, others: Vec::new(), weight: lit(1_i64) };
        let results = Feed { rows, key, others: own, weight: lit(1_i64) };
        let rows = self.add(Kind::Replace, keeps_results, vec![changed, results], vec![types])?.remove(0);
        self.operators.last_mut().into_iter().for_each(|results| results.is_bounded = has_few_results);
        let (own, weight) = (columns(&rows), weight_of(&rows));
        // Rows of two keys may be alike, but only if the key is not among their columns.
        Ok(Changes {
            plan: self.restore(schema, rows, own, weight)?,
            keys: Vec::new(),
            only_grows: false,
            is_net: false,
        })
    }

    /// `condition` is that of the filter above it, which may keep only each partition's first rows.
    pub fn window(&mut self, window: &Window, condition: Option<&Expr>) -> Result<Changes> {
        if !matches!(self.reach, Reach::InOrder(_)) {
            self.check_continuous("a function with OVER")?;
        }
        let calls = window.window_expr.iter().map(|call| match call.clone().unalias_nested().data {
            Expr::WindowFunction(function) if is_row_wise(call) => Ok(*function),
            _ => plan_err!("has a function with OVER that has no incremental form; work it out in an earlier step"),
        });
        let calls = calls.collect::<Result<Vec<WindowFunction>>>()?;
        let input = self.lower(&window.input)?;
        let mut key = calls[0].params.partition_by.clone();
        key.retain(|part| calls.iter().all(|call| call.params.partition_by.contains(part)));

        if let Reach::InOrder(time) = self.reach {
            return self.trailing(window, &calls, &input, key, time);
        }

        let mut keys = input.keys.clone();
        let mut first = None;
        if let [call] = &calls[..]
            && call.fun.name() == "row_number"
        {
            let number = window.schema.fields().len() - 1;
            let last = condition.and_then(|condition| last_number(condition, number, &window.schema));
            first = last.map(|last| (call.params.order_by.clone(), last));
            let partition: Option<Key> = key.iter().map(|part| place_of(part, &window.schema)).collect();
            keys.extend(partition.map(|key| if last == Some(1) { key } else { &key | &Key::from([number]) }));
        }
        if let Some((order, first)) = first.filter(|(order, _)| is_storable(order, input.plan.schema())) {
            return Ok(Changes {
                plan: self.top(window, &input, key, &order, first)?,
                keys,
                only_grows: false,
                is_net: true,
            });
        }
        let changes = self.recompute(
            &input,
            Partitioning { key, first: None, is_global: false },
            &window.schema,
            |rows, key| {
                let rows = LogicalPlan::Window(Window::try_new(window.window_expr.clone(), Arc::new(rows))?);
                let mut own = columns(&rows);
                own.drain(window.input.schema().fields().len()..own.len() - calls.len());
                Ok(Answer { rows, own, key })
            },
        )?;
        Ok(Changes { keys, is_net: true, ..changes })
    }

    /// The window's one function is `row_number`, of which only the `first` are wanted.
    fn top(
        &mut self,
        window: &Window,
        input: &Changes,
        key: Vec<Expr>,
        order: &[SortExpr],
        first: u64,
    ) -> Result<LogicalPlan> {
        let retracts = !input.only_grows;
        let keeps = keeps_rows(&key, Some(first), retracts);
        let mut types = types_of(&input.own(), input.plan.schema())?;
        types.push(DataType::Int64);
        let (feed, order) = feed_in_order(input, routable(key, input.plan.schema())?, order);
        let rows = self.add(Kind::Top { order, first, retracts }, keeps, vec![feed], vec![types])?.remove(0);
        let (own, weight) = (columns(&rows), weight_of(&rows));
        self.restore(&window.schema, rows, own, weight)
    }

    pub fn limit(&mut self, limit: &Limit) -> Result<Changes> {
        self.check_continuous("LIMIT")?;
        let with_input = |input: LogicalPlan| LogicalPlan::Limit(Limit { input: Arc::new(input), ..limit.clone() });
        let sort = match limit.input.as_ref() {
            LogicalPlan::Sort(sort) if sort.fetch.is_none() && sort.expr.iter().all(|by| is_row_wise(&by.expr)) => sort,
            LogicalPlan::Projection(projection) => {
                return self.lower(&project(with_input(projection.input.as_ref().clone()), projection.expr.clone())?);
            }
            _ => return plan_err!("has LIMIT without an order that stays the same; add ORDER BY"),
        };
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (as_number(limit).get_skip_type()?, as_number(limit).get_fetch_type()?)
        else {
            return plan_err!("has a LIMIT or an OFFSET that is worked out; write a number");
        };
        let input = self.lower(&sort.input)?;
        let first = fetch.map(|fetch| (sort.expr.clone(), skip.saturating_add(fetch) as u64));
        let partitioning = Partitioning { key: Vec::new(), first, is_global: false };
        let changes = self.recompute(&input, partitioning, sort.input.schema(), |rows, key| {
            let rows = with_input(LogicalPlan::Sort(Sort { input: Arc::new(rows), ..sort.clone() }));
            Ok(Answer { rows, own: columns(&sort.input), key })
        })?;
        let keys = if fetch == Some(1) { vec![Key::new()] } else { input.keys };
        Ok(Changes { keys, is_net: true, ..changes })
    }
}

fn keeps_rows(key: &[Expr], first: Option<u64>, retracts: bool) -> String {
    match first {
        Some(first) if !retracts => format!("the first {first} rows{}", by(key)),
        _ => format!("all rows{}", by(key)),
    }
}

fn is_storable(order: &[SortExpr], schema: &DFSchema) -> bool {
    order.iter().all(|by| types_of(std::slice::from_ref(&by.expr), schema).is_ok_and(|types| has_order(&types[0])))
}

fn feed_in_order(input: &Changes, key: Vec<Expr>, order: &[SortExpr]) -> (Feed, Vec<SortOptions>) {
    let mut feed = input.feed(key);
    feed.others.splice(..0, order.iter().map(|by| by.expr.clone()));
    (feed, order.iter().map(|by| SortOptions { descending: !by.asc, nulls_first: by.nulls_first }).collect())
}

/// Whether the plan's column at this place is a `row_number` of which a filter has left only the first.
pub(super) fn is_always_one(plan: &LogicalPlan, place: usize) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    let LogicalPlan::Window(window) = filter.input.as_ref() else { return false };
    let is_number = |call: Expr| matches!(call, Expr::WindowFunction(call) if call.fun.name() == "row_number");
    place == window.schema.fields().len() - 1
        && window.window_expr.last().is_some_and(|call| is_number(call.clone().unalias_nested().data))
        && last_number(&filter.predicate, place, &window.schema) == Some(1)
}

pub(super) fn without_casts(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) => without_casts(&cast.expr),
        _ => expr,
    }
}

fn as_number(limit: &Limit) -> Limit {
    let bare = |value: &Option<Box<Expr>>| value.as_deref().map(|value| Box::new(without_casts(value).clone()));
    Limit { skip: bare(&limit.skip), fetch: bare(&limit.fetch), input: limit.input.clone() }
}

/// The highest value of the column at this place that the condition lets through.
fn last_number(condition: &Expr, place: usize, schema: &DFSchema) -> Option<u64> {
    let bound = |part: &Expr| {
        let (number, operator, value) = match part {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if without_casts(left).as_literal().is_some() => {
                (right, op.swap()?, left)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => (left, *op, right),
            Expr::Between(between) if !between.negated => (&between.expr, Operator::LtEq, &between.high),
            _ => return None,
        };
        let value = &whole_number(without_casts(value))?;
        let last = match operator {
            Operator::Eq | Operator::LtEq => *value,
            Operator::Lt => value.saturating_sub(1),
            _ => return None,
        };
        (place_of(without_casts(number), schema) == Some(place)).then_some(last.max(0) as u64)
    };
    split_conjunction(condition).into_iter().filter_map(bound).min()
}
