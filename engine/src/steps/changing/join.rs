//! Joins of streams with each other, and with tables.

use datafusion::{
    arrow::datatypes::DataType,
    common::{DFSchema, JoinType, NullEquality, Result, ScalarValue, plan_err},
    logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, lit},
};

use super::{
    keys::{self, Key, place_of},
    lower::{Changes, Feed, Lowering, as_columns_of, by, filtered, name_of, named, routable, types_of},
    recompute::{Answer, Partitioning},
};
use crate::{
    sql::{StreamTable, project},
    state::{
        changes::{Alone, Kind},
        panes::columns,
    },
};

const NONE: Alone = Alone { matched: false, unmatched: false };
const MATCHED: Alone = Alone { matched: true, unmatched: false };
const UNMATCHED: Alone = Alone { matched: false, unmatched: true };
const ALL: Alone = Alone { matched: true, unmatched: true };

/// What a join gives: whether pairs, and which rows of each side alone.
fn gives(kind: JoinType) -> (bool, [Alone; 2]) {
    match kind {
        JoinType::Inner => (true, [NONE, NONE]),
        JoinType::Left => (true, [UNMATCHED, NONE]),
        JoinType::Right => (true, [NONE, UNMATCHED]),
        JoinType::Full => (true, [UNMATCHED, UNMATCHED]),
        JoinType::LeftSemi => (false, [MATCHED, NONE]),
        JoinType::RightSemi => (false, [NONE, MATCHED]),
        JoinType::LeftAnti => (false, [UNMATCHED, NONE]),
        JoinType::RightAnti => (false, [NONE, UNMATCHED]),
        JoinType::LeftMark => (false, [ALL, NONE]),
        JoinType::RightMark => (false, [NONE, ALL]),
    }
}

/// The output of a join's operator.
#[derive(Clone)]
struct Joined {
    rows: LogicalPlan,
    sides: [Vec<Expr>; 2],
    is_matched: Expr,
    weight: Expr,
}

impl Joined {
    fn of(rows: LogicalPlan, left_width: usize) -> Self {
        let mut left = columns(&rows);
        let [weight, is_matched] = [(); 2].map(|()| left.pop().unwrap_or(lit(ScalarValue::Null)));
        let right = left.split_off(left_width);
        Self { rows, sides: [left, right], is_matched, weight }
    }

    fn into_plan(self) -> Result<LogicalPlan> {
        let [left, right] = self.sides;
        let values = [left, right, vec![self.is_matched, self.weight]].concat();
        let names = (0..values.len() - 1).map(name_of).collect();
        let values = values.into_iter().enumerate().map(|(place, value)| value.alias(name_of(place)));
        named(project(self.rows, values.collect())?, names)
    }
}

impl Lowering<'_> {
    pub fn join(&mut self, node: &LogicalPlan, join: &Join) -> Result<Changes> {
        if let Some(table) = [&join.left, &join.right].into_iter().position(|side| StreamTable::are_static(side)) {
            return self.join_table(node, join, table);
        }
        if let Some(changes) = self.as_of(node, join)? {
            return Ok(changes);
        }
        self.check_continuous("a join of streams or a subquery")?;
        if join.null_aware {
            return plan_err!("has NOT IN in a form that is not incremental; write NOT EXISTS");
        }
        let sides = [self.lower(&join.left)?, self.lower(&join.right)?];
        let (left_key, right_key): (Vec<Expr>, Vec<Expr>) = join.on.iter().cloned().unzip();
        let keeps = format!("the rows of both sides of a join{}", by(&left_key));
        let mut feeds = [
            sides[0].feed(routable(left_key, sides[0].plan.schema())?),
            sides[1].feed(routable(right_key, sides[1].plan.schema())?),
        ];
        let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
        let (gives_pairs, alone) = gives(join.join_type);
        let joined = match &join.filter {
            None => {
                // Of the other side, a semi join needs only how many rows each key has.
                for (feed, _) in feeds.iter_mut().zip(alone).filter(|(_, alone)| !gives_pairs && *alone == NONE) {
                    feed.others.clear();
                }
                self.add_join(Kind::Join { nulls_match, gives_pairs, alone }, keeps, feeds)?
            }
            Some(condition) => {
                let pairs =
                    self.add_join(Kind::Join { nulls_match, gives_pairs: true, alone: [NONE; 2] }, keeps, feeds)?;
                let pairs = meeting(pairs, condition, [join.left.schema(), join.right.schema()])?;
                self.with_rows_alone(pairs, &sides, gives_pairs, alone)?
            }
        };

        let Joined { rows, sides: [left, right], is_matched, weight } = joined;
        let own = match alone {
            _ if gives_pairs => [left, right].concat(),
            [_, NONE] => [left, vec![is_matched]].concat(),
            _ => [right, vec![is_matched]].concat(),
        };
        Ok(Changes {
            plan: self.restore(node.schema(), rows, own, weight)?,
            keys: keys_of(join, &sides),
            only_grows: sides.iter().all(|side| side.only_grows) && alone.iter().all(|alone| !alone.unmatched),
            is_net: false,
        })
    }

    fn add_join(&mut self, kind: Kind, keeps: String, feeds: [Feed; 2]) -> Result<Joined> {
        let mut types = Vec::new();
        for feed in &feeds {
            types.extend(types_of(&feed.others, feed.rows.schema())?);
        }
        types.push(DataType::Boolean);
        let left_width = feeds[0].others.len();
        Ok(Joined::of(self.add(kind, keeps, feeds.into(), vec![types])?.remove(0), left_width))
    }

    /// Under a further condition, whether a row has a match no longer follows from its key. So each row's matches are
    /// counted, by a second join that has the whole row for its key.
    fn with_rows_alone(
        &mut self,
        pairs: Joined,
        sides: &[Changes; 2],
        gives_pairs: bool,
        alone: [Alone; 2],
    ) -> Result<Joined> {
        let mut branches = Vec::from_iter(gives_pairs.then(|| pairs.clone()));
        for side in [0, 1].into_iter().filter(|side| alone[*side] != NONE) {
            let rows = sides[side].feed(routable(sides[side].own(), sides[side].plan.schema())?);
            let key = routable(pairs.sides[side].clone(), pairs.rows.schema())?;
            let matches = Feed { rows: pairs.rows.clone(), key, others: Vec::new(), weight: pairs.weight.clone() };
            let kind = Kind::Join { nulls_match: true, gives_pairs: false, alone: [alone[side], NONE] };
            let mut branch = self.add_join(kind, "how many matches each row has".to_owned(), [rows, matches])?;
            let other = types_of(&pairs.sides[1 - side], pairs.rows.schema())?;
            branch.sides[1] =
                other.iter().map(|data_type| ScalarValue::try_from(data_type).map(lit)).collect::<Result<_>>()?;
            branch.sides.swap(0, side);
            branches.push(branch);
        }
        let mut all = LogicalPlanBuilder::from(branches.remove(0).into_plan()?);
        for branch in branches {
            all = all.union(branch.into_plan()?)?;
        }
        Ok(Joined::of(all.build()?, pairs.sides[0].len()))
    }

    /// A row meets the table as that is when the row comes. One that may go keeps its result, since the table may be
    /// another by then.
    fn join_table(&mut self, node: &LogicalPlan, join: &Join, table: usize) -> Result<Changes> {
        if gives(join.join_type).1[table] != NONE || join.null_equality == NullEquality::NullEqualsNull {
            return plan_err!(
                "gives the rows of a table by whether a stream has a match, or has a set operation with a table, which have \
                 no incremental form; read the table as a source"
            );
        }
        let input = self.lower(if table == 0 { &join.right } else { &join.left })?;
        let keys = if gives(join.join_type).0 { Vec::new() } else { input.keys.clone() };
        let with = |rows: LogicalPlan| {
            let mut inputs = vec![join.left.as_ref().clone(), join.right.as_ref().clone()];
            inputs[1 - table] = rows;
            node.with_new_exprs(node.expressions(), inputs)
        };
        if input.only_grows {
            let plan = self.restore(node.schema(), with(input.plan.clone())?, columns(node), input.weight())?;
            return Ok(Changes { plan, keys, only_grows: true, is_net: false });
        }
        let partitioning = Partitioning { key: input.own(), first: None, is_global: false };
        let answer = |rows, key| Ok(Answer { rows: with(rows)?, own: columns(node), key });
        Ok(Changes { keys, ..self.recompute(&input, partitioning, node.schema(), answer)? })
    }
}

/// The pairs that meet a condition over the columns of both `schemas`.
fn meeting(pairs: Joined, condition: &Expr, schemas: [&DFSchema; 2]) -> Result<Joined> {
    let mut values = Vec::new();
    for (schema, side) in schemas.into_iter().zip(&pairs.sides) {
        values.extend(as_columns_of(schema, &pairs.rows, side.clone())?);
    }
    values.extend([pairs.is_matched.alias("weir is matched"), pairs.weight.alias("weir pairs")]);
    Ok(Joined::of(filtered(project(pairs.rows, values)?, condition.clone())?, pairs.sides[0].len()))
}

fn keys_of(join: &Join, sides: &[Changes; 2]) -> Vec<Key> {
    let width = join.left.schema().fields().len();
    let left = &sides[0].keys;
    let right = keys::through(&sides[1].keys, |place| vec![width + place]);
    let places = |(left, right): &(Expr, Expr)| {
        [place_of(left, join.left.schema()), place_of(right, join.right.schema()).map(|place| width + place)]
    };
    let equal: Vec<[Option<usize>; 2]> = join.on.iter().map(places).collect();
    let joined = |side: usize| equal.iter().filter_map(|pair| pair[side]).collect::<Key>();
    let [by_left, by_right] = [keys::of_join(left, &right, &joined(1)), keys::of_join(&right, left, &joined(0))];
    match join.join_type {
        JoinType::Inner => keys::through(&[by_left, by_right].concat(), |place| {
            let partners = equal.iter().filter(|pair| pair.contains(&Some(place))).flatten().flatten();
            partners.copied().chain([place]).collect()
        }),
        JoinType::Left => by_left,
        JoinType::Right => by_right,
        JoinType::Full => Vec::new(),
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left.clone(),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => sides[1].keys.clone(),
    }
}
