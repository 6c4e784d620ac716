//! What a commit notes of stored rows for the sake of edits, and how that is made up for where it is missing.

use std::collections::BTreeMap;

use datafusion::{
    common::{
        DFSchema, Result,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, LogicalPlan},
};
use weir_protocol::commit::{AggregateInput, Slides};

use super::{WindowPlan, column, frame::gcd, round_up};
use crate::{edit::digest, plan::StreamTable};

const DAY_MS: i64 = 86_400_000;
const WEEK_MS: i64 = 7 * DAY_MS;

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
    let streams = StreamTable::all_in(rows).into_iter().map(|table| table.name).collect();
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
    Batch { time_ms: i64 },
    Event { mark_ms: Option<i64>, lateness_ms: i64, watermark_ms: Option<i64> },
}

impl WindowPlan {
    /// The first release noted neither what an aggregate is over nor how long panes are. Its stores are taken to be
    /// this plan's, unless their panes show otherwise.
    pub(crate) fn label(&self, step: &str, stores: &mut BTreeMap<String, Slides>, newest: Newest) {
        for store in &self.stores {
            if let Some(stored) = stores.get_mut(&store.name).filter(|stored| stored.input.is_none()) {
                stored.input = store.input.clone();
            }
        }
        let mut runs: Vec<_> = stores.values_mut().flat_map(|store| &mut store.runs).collect();
        runs.retain(|run| run.pane_length_ms.is_none());
        let ends: Vec<i64> = runs.iter().flat_map(|run| [run.first_pane_ms, run.last_pane_ms]).collect();
        let length_ms = pane_length_ms(&ends, self.frame.pane_ms(), newest);
        if !ends.is_empty() && length_ms == self.frame.pane_ms() && longest_pane_ms(&ends, length_ms) > length_ms {
            tracing::warn!(
                "step {step}: an earlier release stored its rows, and did not note for which window; they are taken to \
                 fit the present one, which is wrong if the upgrade came with a shorter length or slide"
            );
        }
        for run in runs {
            run.pane_length_ms = Some(length_ms);
        }
    }
}

/// The longest round multiple of `wanted_ms` that divides every end.
fn longest_pane_ms(ends: &[i64], wanted_ms: i64) -> i64 {
    let round_factors = WEEK_MS / gcd(WEEK_MS, wanted_ms);
    wanted_ms * ends.iter().map(|end_ms| end_ms / wanted_ms).fold(round_factors, gcd)
}

/// How long the panes with these `ends` must be taken to be, where the present window's are `wanted_ms` long.
fn pane_length_ms(ends: &[i64], wanted_ms: i64, newest: Newest) -> i64 {
    // Their length divides every end. A single end has chance divisors too, of which only round ones are likely.
    let divisor_ms = ends.iter().copied().fold(0, gcd);
    if divisor_ms % wanted_ms != 0 {
        let is_single = ends.iter().all(|end_ms| *end_ms == ends[0]);
        let length_ms = if is_single { gcd(divisor_ms, DAY_MS) } else { divisor_ms };
        let is_split = |end_ms: &i64| round_up(end_ms - length_ms + 1, wanted_ms) < *end_ms;
        return if ends.iter().any(is_split) { length_ms } else { gcd(length_ms, wanted_ms) };
    }
    let longest_ms = longest_pane_ms(ends, wanted_ms);
    let is_longer = match newest {
        Newest::Batch { time_ms } => ends.iter().any(|end_ms| end_ms - wanted_ms > time_ms),
        // The row that set the mark is still stored, and its pane seems to end too long after it.
        Newest::Event { mark_ms: Some(mark_ms), lateness_ms, watermark_ms } => {
            let end_ms = round_up(mark_ms + 1, longest_ms);
            watermark_ms < Some(round_up(mark_ms + 1, wanted_ms))
                && ends.contains(&end_ms)
                && end_ms - wanted_ms > mark_ms + lateness_ms
        }
        Newest::Event { mark_ms: None, .. } => false,
    };
    if is_longer { longest_ms } else { wanted_ms }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60_000;
    /// 10:00 on some day.
    const TEN: i64 = 20_000 * DAY_MS + 600 * MINUTE;

    fn fits(ends: &[i64], wanted: i64, newest: Newest) -> bool {
        let ends: Vec<i64> = ends.iter().map(|minute| TEN + minute * MINUTE).collect();
        wanted * MINUTE % pane_length_ms(&ends, wanted * MINUTE, newest) == 0
    }

    fn both_clocks(time_ms: i64) -> [Newest; 2] {
        [
            Newest::Batch { time_ms },
            Newest::Event { mark_ms: Some(time_ms), lateness_ms: 0, watermark_ms: Some(time_ms) },
        ]
    }

    #[test]
    fn panes_that_end_too_long_after_the_newest_row_or_across_a_new_bound_do_not_fit() {
        for newest in both_clocks(TEN + 10 * MINUTE + 1) {
            assert!(!fits(&[60], 5, newest) && !fits(&[0, 60], 30, newest) && !fits(&[0, 60], 45, newest));
            assert!(fits(&[60], 60, newest) && fits(&[60], 120, newest) && fits(&[10, 15], 60, newest));
        }
    }

    #[test]
    fn the_panes_of_a_window_that_has_not_changed_always_fit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let (pane_ms, time_ms) =
                (random.i64(1..2_000) * [1, 1_000, MINUTE][random.usize(..3)], TEN + random.i64(0..DAY_MS));
            let last_ms = round_up(time_ms + 1, pane_ms);
            let ends: Vec<i64> = (0..random.usize(1..4)).map(|_| last_ms - random.i64(0..9) * pane_ms).collect();
            for newest in both_clocks(time_ms) {
                assert_eq!(pane_length_ms(&ends, pane_ms, newest), pane_ms, "{ends:?}");
            }
        }
    }
}
