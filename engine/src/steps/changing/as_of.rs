//! `JOIN b FOR SYSTEM_TIME AS OF a.time`: each row meets the version that a key of a source with `changes` had at its time.
//!
//! A changing stream's changes are net, and so lack the versions that came and went within a batch. The join reads a
//! hidden plain stream of all versions instead, which waits for the watermark like any other.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, TimeUnit},
    common::{
        Column, JoinType, Result, TableReference, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    functions::core::expr_fn::greatest,
    logical_expr::{
        BinaryExpr, Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, SubqueryAlias, lit, try_cast,
        utils::{conjunction, find_valid_equijoin_key_pair, split_conjunction},
        when,
    },
};
use weir_crds::Faults;
use weir_formats::changes::{DELETED, DELETED_AT};

use super::{
    ChangingPlan, Input,
    keys::{Key, place_of},
    lower::{Changes, Lowering, by, filtered, routable, types_of, weight_of},
    recompute::without_casts,
    trailing::{in_micros, is_column},
};
use crate::{
    sql::{StreamTable, any_node, as_of::AS_OF, project},
    state::{
        changes::Kind,
        panes::{column, columns},
    },
    steps::{Compilation, Lineage, Role, StepPlan, Storage, Stream, WaitingName},
};

/// A version's place in the order of its source.
pub const VERSION: &str = "weir version";

/// The hidden stream. It has the columns of the changing one, and then [`DELETED`] and [`VERSION`].
#[derive(Debug)]
pub struct VersionsPlan {
    pub of: String,
    pub rows: LogicalPlan,
}

impl ChangingPlan {
    /// Every version of a step that only maps another stream's, each with the last three columns of those.
    pub(super) fn mapped_versions(query: &LogicalPlan, input: Input<'_>) -> Option<LogicalPlan> {
        let below = match query {
            LogicalPlan::TableScan(_) => input(StreamTable::of(query)?.id.name()?)?.versions.clone()?,
            LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
                Self::mapped_versions(query.inputs()[0], input)?
            }
            _ => return None,
        };
        let mapped = match query {
            LogicalPlan::TableScan(scan) => aliased(below, &scan.table_name),
            LogicalPlan::SubqueryAlias(alias) => aliased(below, &alias.alias),
            _ => project(below, [query.expressions(), [DELETED_AT, DELETED, VERSION].map(column).to_vec()].concat()),
        };
        mapped.ok()
    }
}

fn aliased(rows: LogicalPlan, name: &TableReference) -> Result<LogicalPlan> {
    SubqueryAlias::try_new(Arc::new(rows), name.clone()).map(LogicalPlan::SubqueryAlias)
}

fn arguments(condition: &Expr) -> Option<&[Expr]> {
    if let Expr::ScalarFunction(call) = condition
        && call.func == *AS_OF
    {
        Some(&call.args)
    } else {
        None
    }
}

pub fn has_as_of(query: &LogicalPlan) -> bool {
    let is_call = |expr: &Expr| expr.exists(|part| Ok(arguments(part).is_some())).unwrap_or(true);
    any_node(query, |node| node.expressions().iter().any(is_call))
}

/// Has each such join of a step read a stream of versions, and returns those too. `time` is the step's `eventTime`.
pub fn with_versions(
    query: LogicalPlan,
    step: &str,
    time: &str,
    input: Input<'_>,
) -> Result<(LogicalPlan, Vec<VersionsPlan>)> {
    let mut streams: Vec<VersionsPlan> = Vec::new();
    let query = query.transform_up(|node| {
        let LogicalPlan::Join(join) = &node else { return Ok(Transformed::no(node)) };
        let mut conditions = join.filter.as_ref().map(split_conjunction).unwrap_or_default();
        let Some([asked]) = conditions.first().copied().and_then(arguments) else { return Ok(Transformed::no(node)) };
        conditions.remove(0);
        if !is_column(asked, &join.left, time) {
            return plan_err!(
                "has FOR SYSTEM_TIME AS OF another time than its eventTime; name `{time}` of the joined rows"
            );
        }

        let scan = if let LogicalPlan::SubqueryAlias(alias) = join.right.as_ref() { &alias.input } else { &join.right };
        let name = StreamTable::of(scan).map(|table| table.id.to_string()).unwrap_or_default();
        let Some((changing, all)) = input(&name).and_then(|changing| Some((changing, changing.versions.as_ref()?)))
        else {
            return plan_err!(
                "has FOR SYSTEM_TIME AS OF, which needs a source with `changes`, or a step that only renames and works \
                 out the columns of one; filter after the join, and join a table with a plain JOIN"
            );
        };
        let time_place = all.schema().index_of_column_by_name(None, time);
        let rows = timed(
            &with_bare_deletes(all, changing.keys.iter().flatten().copied().chain(time_place).collect())?,
            &name,
            time,
        )?;
        let hidden = WaitingName { step, stream: &name }.to_string();
        let table = join.right.schema().qualified_field(0).0.cloned().unwrap_or(TableReference::bare(name.as_str()));
        let versions = aliased(StreamTable::new(&hidden, rows.schema().inner().clone()).plan()?, &table)?;
        if streams.iter().all(|known| known.of != name) {
            streams.push(VersionsPlan { of: name, rows });
        }

        let on = take_key(&mut conditions, join, &changing.keys)?;
        let own = |name: &str| Expr::Column(Column::new(Some(table.clone()), name));
        let rest = conjunction(conditions.into_iter().cloned()).unwrap_or(lit(true));
        let call = AS_OF.call(vec![asked.clone(), own(time), own(VERSION), own(DELETED), rest]);
        // Through an inner join, the optimiser would push later filters down to the versions.
        let joined = LogicalPlanBuilder::from(join.left.as_ref().clone());
        let mut joined = joined.join_with_expr_keys(versions, JoinType::Left, on, Some(call))?.build()?;
        if join.join_type == JoinType::Inner {
            joined = filtered(joined, own(VERSION).is_not_null())?;
        }
        project(joined, columns(&node)).map(Transformed::yes)
    })?;
    Ok((query.data, streams))
}

/// Leaves a delete only the source's columns that those at the `needed` places are made of. Were the row that it deletes a
/// bad one, it would fail with it.
fn with_bare_deletes(versions: &LogicalPlan, needed: Key) -> Result<LogicalPlan> {
    let input = versions.inputs()[0];
    let mut values = versions.expressions();
    let input = if StreamTable::of(input).is_some() {
        let deletes = values[values.len() - 2].clone().unalias();
        for (place, value) in values.iter_mut().enumerate().rev().skip(3).filter(|(place, _)| !needed.contains(place)) {
            *value = when(deletes.clone().is_false(), value.clone().unalias())
                .end()?
                .alias(versions.schema().field(place).name());
        }
        input.clone()
    } else if values.is_empty() {
        with_bare_deletes(input, needed)?
    } else {
        let used = needed.iter().flat_map(|place| values[*place].column_refs());
        with_bare_deletes(input, used.map(|name| input.schema().index_of_column(name)).collect::<Result<_>>()?)?
    };
    versions.with_new_exprs(values, vec![input])
}

/// Gives each delete its own time, which is not before that of its row.
fn timed(versions: &LogicalPlan, name: &str, time: &str) -> Result<LogicalPlan> {
    let Ok(DataType::Timestamp(_, zone)) =
        versions.schema().field_with_unqualified_name(time).map(|field| field.data_type())
    else {
        return plan_err!(
            "joins `{name}` as of `{time}`, and that needs a TIMESTAMP column `{time}`, which says since when a row holds; \
             rename one in a step before, or take Kafka's _timestamp"
        );
    };
    let deleted_at = try_cast(
        try_cast(column(DELETED_AT), DataType::Timestamp(TimeUnit::Millisecond, None)),
        DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
    );
    let mut values = Vec::new();
    for field in versions.schema().fields().iter().filter(|field| field.name() != DELETED_AT) {
        let value = column(field.name());
        let value = if field.name() == time { greatest(vec![value, deleted_at.clone()]) } else { value };
        values.push(value.alias(field.name()));
    }
    project(versions.clone(), values)
}

/// Takes out the equalities that give a key of the join's right side, as its left values and its right ones.
fn take_key(conditions: &mut Vec<&Expr>, join: &Join, keys: &[Key]) -> Result<(Vec<Expr>, Vec<Expr>)> {
    let (left, right) = (join.left.schema(), join.right.schema());
    let equality = |condition: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left: a, op: Operator::Eq, right: b }) = condition else { return None };
        let (asked, own) = find_valid_equijoin_key_pair(a, b, left, right).ok()??;
        Some((place_of(without_casts(&own), right)?, (asked, own)))
    };
    let joined: Key = conditions.iter().filter_map(|condition| Some(equality(condition)?.0)).collect();
    let Some(mut key) = keys.iter().find(|key| key.is_subset(&joined)).cloned() else {
        return plan_err!(
            "has FOR SYSTEM_TIME AS OF without an equality for each column of that source's `key`; add them to ON, and pass those columns on unchanged"
        );
    };
    let mut on = Vec::new();
    conditions.retain(|condition| {
        let part = equality(condition).filter(|(place, _)| key.remove(place));
        part.map(|(_, values)| on.push(values)).is_none()
    });
    Ok(on.into_iter().unzip())
}

impl Lowering<'_> {
    /// `None` for any other join.
    pub fn as_of(&mut self, node: &LogicalPlan, join: &Join) -> Result<Option<Changes>> {
        let Some([asked, since, number, deletes, rest]) = join.filter.as_ref().and_then(arguments) else {
            return Ok(None);
        };
        let (rows, versions) = (self.lower(&join.left)?, self.lower(&join.right)?);
        let (asked_key, own_key): (Vec<Expr>, Vec<Expr>) = join.on.iter().cloned().unzip();
        let names = join.right.schema().fields().iter().map(|field| field.name().as_str());
        let names: Vec<&str> = names.filter(|name| ![DELETED, VERSION].contains(name)).collect();
        let keeps = format!("the latest version of ({}){}", names.join(", "), by(&own_key));
        let types =
            [types_of(&rows.own(), rows.plan.schema())?, types_of(&versions.own(), versions.plan.schema())?].concat();
        let mut feeds = vec![
            rows.feed(routable(asked_key, rows.plan.schema())?),
            versions.feed(routable(own_key, versions.plan.schema())?),
        ];
        feeds[0].others.insert(0, in_micros(asked, rows.plan.schema())?);
        let since = in_micros(since, versions.plan.schema())?;
        feeds[1].others.splice(..0, [since, number.clone(), deletes.clone().is_not_false()]);
        let joined = self.add(Kind::AsOf, keeps, feeds, vec![types])?.remove(0);
        let (own, weight) = (columns(&joined), weight_of(&joined));
        let mut plan = self.restore(node.schema(), joined, own, weight)?;

        if *rest != lit(true) {
            let mut own = columns(node);
            let is_match = when(number.clone().is_not_null(), rest.clone()).end()?;
            for value in &mut own[join.left.schema().fields().len()..] {
                *value = when(is_match.clone(), value.clone()).end()?;
            }
            let weight = weight_of(&plan);
            plan = self.restore(node.schema(), plan, own, weight)?;
        }
        Ok(Some(Changes { plan, keys: Vec::new(), only_grows: true, is_net: true }))
    }
}

impl StepPlan for VersionsPlan {
    fn role(&self) -> Role {
        Role::Step("versions")
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        vec![&self.rows]
    }

    fn reads(&self) -> Vec<String> {
        vec![self.of.clone()]
    }

    fn explain(&self, when: &str) -> String {
        format!("the versions of {}, {when}", self.of)
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        compilation.define(stream, &self.rows)
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::Opaque
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn needs_every_change(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn Storage> {
        None
    }
}
