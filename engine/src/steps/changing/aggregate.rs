//! `GROUP BY`, `DISTINCT` and aggregates.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType},
    common::{DFSchema, Result, ScalarValue, plan_err},
    functions_aggregate::expr_fn::count,
    logical_expr::{Aggregate, Expr, ExprSchemable, GroupingSet, LogicalPlan, Union, cast, lit, when},
};

use super::{
    lower::{Changes, Feed, Lowering, as_columns_of, by, name_of, routable, types_of, weight_of},
    recompute::{Answer, Partitioning},
};
use crate::{
    sql::project,
    state::{
        changes::{Accumulator, Function, Kind, has_order},
        panes::{column, columns},
    },
};

/// Each may need a part of its own in the store, and a part is a byte.
const MOST_ACCUMULATORS: usize = 250;
const MOST_CUBED: usize = 7;

/// What a group keeps, so far.
struct Accumulators<'a> {
    input: &'a DFSchema,
    key_width: usize,
    /// Each with its input, and the type of its result.
    all: Vec<(Accumulator, Expr, DataType)>,
}

impl Lowering<'_> {
    pub fn aggregate(&mut self, aggregate: &Aggregate) -> Result<Changes> {
        self.check_continuous("an aggregate or DISTINCT")?;
        let input = self.lower(&aggregate.input)?;
        let groups = &aggregate.group_expr;
        let key = routable(groups.clone(), input.plan.schema())?;
        let mut accumulators = Accumulators { input: input.plan.schema(), key_width: key.len(), all: Vec::new() };
        let results =
            aggregate.aggr_expr.iter().map(|call| accumulators.result(call)).collect::<Result<Option<Vec<Expr>>>>()?;
        let keys = super::keys::of_groups(groups, input.plan.schema());
        let Some(results) = results.filter(|_| accumulators.all.len() <= MOST_ACCUMULATORS) else {
            return Ok(Changes { keys, ..self.aggregate_anew(aggregate, &input)? });
        };

        let mut types = types_of(&key, input.plan.schema())?;
        types.extend(accumulators.all.iter().map(|(.., data_type)| data_type.clone()));
        let (accumulators, others): (Vec<Accumulator>, Vec<Expr>) =
            accumulators.all.into_iter().map(|(accumulator, value, _)| (accumulator, value)).unzip();
        let retracts = !input.only_grows;
        let counted =
            accumulators.iter().any(|each| each.counts_values(retracts)).then_some(", and a count for each value");
        let keeps = format!("totals{}{}", by(groups), counted.unwrap_or_default());
        let only_grows = input.only_grows && accumulators.is_empty();
        let constants = key.len() - groups.len();
        let kind = Kind::Group { accumulators, retracts, is_global: groups.is_empty() };
        let feed = Feed { rows: input.plan.clone(), key, others, weight: input.weight() };
        let rows = self.add(kind, keeps, vec![feed], vec![types])?.remove(0);

        // A result that is worked out from several totals can stay the same while those change.
        let is_net = results.iter().all(|result| result.try_as_col().is_some());
        let own = columns(&rows).into_iter().skip(constants).take(groups.len()).chain(results).collect();
        let weight = weight_of(&rows);
        Ok(Changes { plan: self.restore(&aggregate.schema, rows, own, weight)?, keys, only_grows, is_net })
    }

    fn aggregate_anew(&mut self, aggregate: &Aggregate, input: &Changes) -> Result<Changes> {
        let groups = &aggregate.group_expr;
        let partitioning = Partitioning { key: groups.clone(), first: None, is_global: groups.is_empty() };
        self.recompute(input, partitioning, &aggregate.schema, |rows, key| {
            let by = if groups.is_empty() { Vec::new() } else { key.clone() };
            let constants = by.len() - groups.len();
            let rows = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows), by, aggregate.aggr_expr.clone())?);
            let key = if groups.is_empty() { vec![lit(0_i64)] } else { key };
            Ok(Answer { own: columns(&rows).split_off(constants), rows, key })
        })
    }
}

/// An aggregate for each set, with the columns that DataFusion gives for them all.
pub(super) fn union_of_sets(aggregate: &Aggregate, sets: &GroupingSet) -> Result<LogicalPlan> {
    let all: Vec<Expr> = sets.distinct_expr().into_iter().cloned().collect();
    let sets: Vec<Vec<Expr>> = match sets {
        GroupingSet::Rollup(parts) => (0..=parts.len()).map(|count| parts[..count].to_vec()).collect(),
        GroupingSet::Cube(parts) if parts.len() <= MOST_CUBED => {
            let chosen = |set: usize| {
                (0..parts.len()).filter(|part| set >> part & 1 == 1).map(|part| parts[part].clone()).collect()
            };
            (0..1 << parts.len()).map(chosen).collect()
        }
        GroupingSet::Cube(_) => {
            return plan_err!("has a CUBE of over {MOST_CUBED} columns; list the sets that you need");
        }
        GroupingSet::GroupingSets(sets) => sets.clone(),
    };
    let mut branches = Vec::new();
    for set in sets {
        let by: Vec<Expr> = all.iter().filter(|part| set.contains(part)).cloned().collect();
        // A set that has no key and no aggregate still has one row.
        let calls =
            aggregate.aggr_expr.iter().cloned().chain(by.is_empty().then(|| count(lit(1_i64)).alias("weir rows")));
        let rows = LogicalPlan::Aggregate(Aggregate::try_new(aggregate.input.clone(), by, calls.collect())?);
        let mut own = columns(&rows).into_iter();
        let mut values: Vec<Expr> = all
            .iter()
            .map(|part| set.contains(part).then(|| own.next()).flatten().unwrap_or(lit(ScalarValue::Null)))
            .collect();
        values.push(lit(all.iter().fold(0_u64, |id, part| id << 1 | u64::from(!set.contains(part)))));
        values.extend(own);
        branches.push(Arc::new(project(rows.clone(), as_columns_of(&aggregate.schema, &rows, values)?)?));
    }
    match &branches[..] {
        [one] => Ok(one.as_ref().clone()),
        _ => Ok(LogicalPlan::Union(Union { inputs: branches, schema: aggregate.schema.clone() })),
    }
}

impl Accumulators<'_> {
    /// In terms of the operator's output. `None` if only the group's rows can give it.
    fn result(&mut self, call: &Expr) -> Result<Option<Expr>> {
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return Ok(None) };
        let params = &call.params;
        let [argument] = &params.args[..] else { return Ok(None) };
        let data_type = argument.get_type(self.input)?;
        let value = match params.filter.as_deref() {
            Some(filter) => when(filter.clone(), argument.clone()).end()?,
            None => argument.clone(),
        };
        let is_distinct = params.distinct;
        let sum = Accumulator { function: Function::Sum, is_distinct };
        let float_sum = Accumulator { function: Function::FloatSum, is_distinct };
        let best = |function| Accumulator { function, is_distinct: false };
        let total = match (call.func.name(), &data_type) {
            ("count", _) => return self.count(value, is_distinct).map(Some),
            ("min" | "bool_and", _) if has_order(&data_type) => {
                return Ok(Some(self.add(best(Function::Min), value, data_type)));
            }
            ("max" | "bool_or", _) if has_order(&data_type) => {
                return Ok(Some(self.add(best(Function::Max), value, data_type)));
            }
            ("sum", DataType::Int64 | DataType::UInt64) => {
                self.add(sum, value.clone(), DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0))
            }
            ("sum" | "avg", DataType::Decimal128(digits, scale)) => {
                let total = self.add(sum, value.clone(), DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale));
                cast(total, DataType::Decimal128((digits + 10).min(DECIMAL128_MAX_PRECISION), *scale))
            }
            ("sum" | "avg", DataType::Float64) => self.add(float_sum, value.clone(), DataType::Float64),
            _ => return Ok(None),
        };
        let count = self.count(value, is_distinct)?;
        let result = if call.func.name() == "avg" { total / count.clone() } else { total };
        when(count.gt(lit(0_i64)), result).end().map(Some)
    }

    fn count(&mut self, value: Expr, is_distinct: bool) -> Result<Expr> {
        let value = if is_distinct { value } else { when(value.is_not_null(), lit(true)).end()? };
        Ok(self.add(Accumulator { function: Function::Count, is_distinct }, value, DataType::Int64))
    }

    fn add(&mut self, accumulator: Accumulator, value: Expr, result: DataType) -> Expr {
        let new = (accumulator, value, result);
        let place = self.all.iter().position(|known| *known == new).unwrap_or_else(|| {
            self.all.push(new);
            self.all.len() - 1
        });
        column(&name_of(self.key_width + place))
    }
}
