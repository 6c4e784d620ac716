//! What a commit notes of stored rows for the sake of edits, and how that is made up for where it is missing.

use std::collections::BTreeMap;

use datafusion::{
    common::{
        DFSchema, Result,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, LogicalPlan},
};
use weir_checkpoint::commit::{AggregateInput, PaneRuns};
use weir_protocol::{Millis, Timestamp, hash::digest};

use super::{WindowPlan, column};
use crate::sql::StreamTable;

const DAY: Millis = Millis::hours(24);
const WEEK: Millis = Millis::hours(7 * 24);

/// The names of streams and aliases are no part of the digest, so that those can change.
pub(super) fn input_of<'a>(
    rows: &LogicalPlan,
    stored_columns: impl Iterator<Item = (&'a String, &'a Expr)>,
) -> Result<AggregateInput> {
    let mut parts = Vec::new();
    rows.apply(|node| {
        if let LogicalPlan::Join(join) = node {
            parts.push(join.join_type.to_string());
        }
        for expr in node.expressions() {
            let bare = expr.transform(|expr| match expr {
                Expr::Column(qualified) => Ok(Transformed::yes(column(&qualified.name))),
                other => Ok(Transformed::no(other)),
            })?;
            parts.push(bare.data.to_string());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let streams = StreamTable::all_in(rows).iter().map(|table| table.id.to_string()).collect();
    let mut sides = BTreeMap::new();
    for (name, expr) in stored_columns {
        let of_column = join_sides(expr, rows.schema())?;
        if !of_column.is_empty() {
            sides.insert(name.clone(), of_column);
        }
    }
    Ok(AggregateInput { streams, digest: digest(&parts.join("\n")), join_sides: sides })
}

/// For each column of `expr` whose name `schema` has more than once: which of those it is.
fn join_sides(expr: &Expr, schema: &DFSchema) -> Result<Vec<usize>> {
    let mut sides = Vec::new();
    expr.apply(|part| {
        if let Expr::Column(used) = part {
            let namesakes = schema.columns_with_unqualified_name(&used.name);
            if namesakes.len() > 1 {
                sides.extend(namesakes.iter().position(|namesake| namesake == used));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(sides)
}

/// What a commit shows of the time of a step's newest rows.
#[derive(Clone, Copy, Debug)]
pub enum Newest {
    Batch { time: Timestamp },
    Event { mark: Option<Timestamp>, lateness: Millis, watermark: Option<Timestamp> },
}

impl WindowPlan {
    /// The first release noted neither what an aggregate is over nor how long panes are. Its stores are taken to be
    /// this plan's, unless their panes show otherwise.
    pub(crate) fn label(&self, step: &str, stores: &mut BTreeMap<String, PaneRuns>, newest: Newest) {
        for store in &self.stores {
            if let Some(stored) = stores.get_mut(&store.name).filter(|stored| stored.input.is_none()) {
                stored.input = store.input.clone();
            }
        }
        let mut runs: Vec<_> = stores.values_mut().flat_map(|store| &mut store.runs).collect();
        runs.retain(|run| run.pane_length.is_none());
        let ends: Vec<Timestamp> = runs.iter().flat_map(|run| [run.first_pane, run.last_pane]).collect();
        let length = pane_length(&ends, self.frame.pane_length(), newest);
        if !ends.is_empty() && length == self.frame.pane_length() && longest_pane(&ends, length) > length {
            tracing::warn!(
                "step {step}: an earlier release stored its rows, and did not note for which window; they are taken to \
                 fit the present one, which is wrong if the upgrade came with a shorter length or slide"
            );
        }
        for run in runs {
            run.pane_length = Some(length);
        }
    }
}

/// The longest round multiple of `wanted` that divides every end.
fn longest_pane(ends: &[Timestamp], wanted: Millis) -> Millis {
    let longest_round = wanted * (WEEK / WEEK.gcd(wanted));
    ends.iter().map(|end| *end - Timestamp::UNIX_EPOCH).fold(longest_round, Millis::gcd)
}

/// How long the panes with these `ends` must be taken to be, where the present window's are `wanted` long.
fn pane_length(ends: &[Timestamp], wanted: Millis, newest: Newest) -> Millis {
    // Their length divides every end. A single end has chance divisors too, of which only round ones are likely.
    let divisor = ends.iter().map(|end| *end - Timestamp::UNIX_EPOCH).fold(Millis::ZERO, Millis::gcd);
    if divisor % wanted != Millis::ZERO {
        let is_single = ends.iter().all(|end| *end == ends[0]);
        let length = if is_single { divisor.gcd(DAY) } else { divisor };
        let is_split = |end: &Timestamp| (*end - length).next_multiple(wanted) < *end;
        return if ends.iter().any(is_split) { length } else { length.gcd(wanted) };
    }
    let longest = longest_pane(ends, wanted);
    let is_longer = match newest {
        Newest::Batch { time } => ends.iter().any(|end| *end - wanted > time),
        // The row that set the mark is still stored, and its pane seems to end too long after it.
        Newest::Event { mark: Some(mark), lateness, watermark } => {
            let end = mark.next_multiple(longest);
            watermark < Some(mark.next_multiple(wanted)) && ends.contains(&end) && end - wanted > mark + lateness
        }
        Newest::Event { mark: None, .. } => false,
    };
    if is_longer { longest } else { wanted }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = Millis::seconds(60);
    /// 10:00 on some day.
    const TEN: Timestamp = Timestamp(Millis::hours(20_000 * 24 + 10).0);

    fn fits(ends: &[i64], wanted: i64, newest: Newest) -> bool {
        let ends: Vec<Timestamp> = ends.iter().map(|minute| TEN + MINUTE * *minute).collect();
        MINUTE * wanted % pane_length(&ends, MINUTE * wanted, newest) == Millis::ZERO
    }

    fn both_clocks(time: Timestamp) -> [Newest; 2] {
        [Newest::Batch { time }, Newest::Event { mark: Some(time), lateness: Millis::ZERO, watermark: Some(time) }]
    }

    #[test]
    fn panes_that_end_too_long_after_the_newest_row_or_across_a_new_bound_do_not_fit() {
        for newest in both_clocks(TEN + MINUTE * 10 + Millis::ONE) {
            assert!(!fits(&[60], 5, newest) && !fits(&[0, 60], 30, newest) && !fits(&[0, 60], 45, newest));
            assert!(fits(&[60], 60, newest) && fits(&[60], 120, newest) && fits(&[10, 15], 60, newest));
        }
    }

    #[test]
    fn the_panes_of_a_window_that_has_not_changed_always_fit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let length = Millis(random.i64(1..2_000) * [1, 1_000, MINUTE.0][random.usize(..3)]);
            let time = TEN + Millis(random.i64(0..DAY.0));
            let last = time.next_multiple(length);
            let ends: Vec<Timestamp> = (0..random.usize(1..4)).map(|_| last - length * random.i64(0..9)).collect();
            for newest in both_clocks(time) {
                assert_eq!(pane_length(&ends, length, newest), length, "{ends:?}");
            }
        }
    }
}
