//! Whether a step's query ever brings rows of different keys together. If not, each owner can run it on its own keys.

use std::collections::BTreeSet;

use datafusion::{
    arrow::datatypes::FieldRef,
    common::{JoinType, tree_node::TreeNodeRecursion},
    logical_expr::{Expr, Join, LogicalPlan},
};

use crate::sql::StreamTable;

/// For each part of the key, the columns that still hold it unchanged.
type Places = Vec<BTreeSet<usize>>;

/// `plan` is optimised.
pub(super) fn keeps_keys_apart(plan: &LogicalPlan, key: &[FieldRef]) -> bool {
    places(plan, key).is_some()
}

fn places(plan: &LogicalPlan, key: &[FieldRef]) -> Option<Places> {
    if plan.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop)).ok()? == TreeNodeRecursion::Stop {
        return None;
    }
    match plan {
        LogicalPlan::TableScan(scan) => {
            let table = StreamTable::of(plan).filter(|table| !table.is_static && scan.fetch.is_none())?;
            let place = |part: &FieldRef| {
                // Another type may give an equal value to another owner.
                table.schema.field_with_name(part.name()).ok().filter(|own| own.data_type() == part.data_type())?;
                Some(plan.schema().as_arrow().index_of(part.name()).into_iter().collect())
            };
            key.iter().map(place).collect()
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => places(plan.inputs().first()?, key),
        LogicalPlan::Projection(node) => among(&node.expr, &node.input, key),
        LogicalPlan::Aggregate(node) => among(&node.group_expr, &node.input, key).filter(is_whole),
        LogicalPlan::Window(node) => {
            let is_by_key = |expr: &Expr| match expr.clone().unalias() {
                Expr::WindowFunction(call) => {
                    among(&call.params.partition_by, &node.input, key).is_some_and(|places| is_whole(&places))
                }
                _ => false,
            };
            node.window_expr.iter().all(is_by_key).then(|| places(&node.input, key))?
        }
        LogicalPlan::Union(node) => {
            let branches = node.inputs.iter().map(|input| places(input, key));
            branches.reduce(|all, next| Some(in_both(&all?, &next?)))?
        }
        LogicalPlan::Join(join) => joined(join, key),
        _ => None,
    }
}

/// The places of the key among expressions over `input`.
fn among(exprs: &[Expr], input: &LogicalPlan, key: &[FieldRef]) -> Option<Places> {
    let column = |expr: &Expr| input.schema().maybe_index_of_column(expr.clone().unalias().try_as_col()?);
    let columns: Vec<Option<usize>> = exprs.iter().map(column).collect();
    let follow = |before: &BTreeSet<usize>| {
        (0..columns.len()).filter(|place| columns[*place].is_some_and(|column| before.contains(&column))).collect()
    };
    Some(places(input, key)?.iter().map(follow).collect())
}

fn joined(join: &Join, key: &[FieldRef]) -> Option<Places> {
    let (left, right): (Vec<Expr>, Vec<Expr>) = join.on.iter().cloned().unzip();
    // One null on the right of NOT IN decides for all keys.
    if join.null_aware || !is_whole(&in_both(&among(&left, &join.left, key)?, &among(&right, &join.right, key)?)) {
        return None;
    }
    // A side that is padded with nulls no longer tells a row's owner.
    match join.join_type {
        JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => places(&join.left, key),
        JoinType::RightSemi | JoinType::RightAnti => places(&join.right, key),
        JoinType::Right | JoinType::Full => Some(vec![BTreeSet::new(); key.len()]),
        JoinType::LeftMark | JoinType::RightMark => None,
    }
}

fn in_both(one: &Places, other: &Places) -> Places {
    one.iter().zip(other).map(|(one, other)| one & other).collect()
}

fn is_whole(places: &Places) -> bool {
    places.iter().all(|places| !places.is_empty())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::{
        arrow::datatypes::{DataType, Field, Schema},
        prelude::SessionContext,
    };

    use super::*;

    #[tokio::test]
    async fn only_a_query_that_matches_and_groups_by_the_whole_key_keeps_keys_apart() {
        let field = |name, kind| Arc::new(Field::new(name, kind, true));
        let key = [field("j", DataType::Int64), field("k", DataType::Int64)];
        let context = SessionContext::new();
        for (name, kind) in [("a", DataType::Int64), ("state", DataType::Int64), ("narrow", DataType::Int32)] {
            let schema = Schema::new(vec![key[0].clone(), field("k", kind), field("v", DataType::Int64)]);
            context.register_table(name, Arc::new(StreamTable::new(name, Arc::new(schema)))).unwrap();
        }
        for (expected, sql) in [
            (true, "SELECT j, k, sum(v) FROM (SELECT * FROM a UNION ALL SELECT * FROM state) GROUP BY k, j"),
            (true, "SELECT a.j, state.k FROM a FULL JOIN state ON a.j = state.j AND a.k = state.k"),
            (true, "SELECT j, k, row_number() OVER (PARTITION BY j, k, v) FROM a WHERE v > 0"),
            (false, "SELECT j, k, row_number() OVER (PARTITION BY j ORDER BY k) FROM a"),
            (false, "SELECT j, max(k) FROM a GROUP BY j"),
            (false, "SELECT j, k % 2, count(*) FROM a GROUP BY 1, 2"),
            (false, "SELECT j, k, count(*) FROM a GROUP BY ROLLUP (j, k)"),
            (false, "SELECT j, k, count(*) FROM (SELECT j, k FROM a UNION ALL SELECT k, j FROM state) GROUP BY j, k"),
            (
                false,
                "SELECT j, k, count(*) FROM (SELECT j, k FROM narrow UNION ALL SELECT j, k FROM state) GROUP BY j, k",
            ),
            (false, "SELECT a.j, state.k FROM a JOIN state ON a.j = state.k AND a.k = state.j"),
            (false, "SELECT s.j, s.k, count(*) FROM a LEFT JOIN state s ON a.j = s.j AND a.k = s.k GROUP BY 1, 2"),
            (false, "SELECT j, k FROM a WHERE v > (SELECT avg(v) FROM state)"),
            (false, "SELECT j, k FROM a UNION ALL SELECT 1, 1"),
            (false, "SELECT j, k FROM a LIMIT 1"),
        ] {
            let plan = context.sql(sql).await.unwrap().into_optimized_plan().unwrap();
            assert_eq!(keeps_keys_apart(&plan, &key), expected, "{sql}");
        }
    }
}
