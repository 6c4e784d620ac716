//! When windows run, which panes they hold, and which runs of panes are worth merging.

use serde::{Deserialize, Serialize};
use weir_protocol::commit::Run;

/// Runs of one pane that are merged at once, before the pane is over.
const MERGE_WITHIN_PANE: usize = 16;
/// Every commit lists the runs. Past this many, small ones are merged across panes too.
const MANY_RUNS: usize = 48;
const MERGE_ACROSS_PANES: usize = 8;
/// A pane that leaves is read out of its run, so runs across panes stay small.
const LARGEST_SHARED_RUN: u64 = 4 << 20;

/// The window that ends at `end` holds the batches whose times are above `end - length`, up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub length_ms: i64,
    pub slide_ms: i64,
}

impl Frame {
    /// The end of the pane that holds a batch of this time.
    pub(super) fn pane_of(self, time_ms: i64) -> i64 {
        round_up(time_ms, self.pane_ms())
    }

    /// The most windows that hold one pane.
    pub fn overlap(self) -> i64 {
        round_up(self.length_ms, self.slide_ms) / self.slide_ms
    }

    pub fn pane_ms(self) -> i64 {
        gcd(self.length_ms, self.slide_ms)
    }

    /// The end of the first window after `after_ms` that holds any of these panes.
    pub fn next_showing(self, first_pane_ms: i64, last_pane_ms: i64, after_ms: i64) -> Option<i64> {
        Some(round_up(first_pane_ms.max(after_ms + 1), self.slide_ms)).filter(|end| end - self.length_ms < last_pane_ms)
    }

    /// Whether adding one slide and subtracting another is less work than merging all.
    pub(super) fn is_long(self) -> bool {
        self.length_ms > 3 * self.slide_ms
    }
}

pub(super) fn gcd(mut divisor: i64, mut rest: i64) -> i64 {
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    divisor.abs()
}

pub fn round_up(time_ms: i64, step_ms: i64) -> i64 {
    (time_ms + step_ms - 1).div_euclid(step_ms) * step_ms
}

/// How many of the last runs to merge into one. Merging `shrinks` partial aggregates, and not plain rows.
pub(super) fn runs_to_merge(runs: &[Run], shrinks: bool, closed_ms: i64) -> Option<usize> {
    let pane_ms = runs.last()?.last_pane_ms;
    let in_pane = runs.iter().rev().take_while(|run| shrinks && run.first_pane_ms == pane_ms).count();
    if in_pane > 1 && pane_ms <= closed_ms {
        return Some(in_pane);
    }
    worth_merging(runs, in_pane)
}

/// The same by event time, where a run's first pane stands for it, since its last may be a stray row's.
pub(super) fn overlapping_runs_to_merge(runs: &[Run], shrinks: bool) -> Option<usize> {
    let pane_ms = runs.last()?.first_pane_ms;
    worth_merging(runs, runs.iter().rev().take_while(|run| shrinks && run.first_pane_ms == pane_ms).count())
}

fn worth_merging(runs: &[Run], in_pane: usize) -> Option<usize> {
    let mut bytes = 0;
    let small = runs.iter().rev().take_while(|run| {
        bytes += run.bytes;
        bytes <= LARGEST_SHARED_RUN && runs.len() > MANY_RUNS
    });
    [(in_pane, MERGE_WITHIN_PANE), (small.count(), MERGE_ACROSS_PANES)]
        .into_iter()
        .find_map(|(count, least)| Some(balanced(&runs[runs.len() - count..])).filter(|count| *count >= least))
}

/// The most last runs of which the first is no larger than the rest, so that no row is rewritten often.
fn balanced(runs: &[Run]) -> usize {
    let mut rest: u64 = runs.iter().map(|run| run.bytes).sum();
    let too_large = runs.iter().take_while(|run| {
        rest -= run.bytes;
        run.bytes > rest / 2
    });
    runs.len() - too_large.count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_is_shorter_than_its_slide_skips_batches() {
        let frame = Frame { length_ms: 2, slide_ms: 3 };
        let showings = [1, 2, 3, 4, 5].map(|time| frame.next_showing(frame.pane_of(time), frame.pane_of(time), 0));
        assert_eq!(showings, [None, Some(3), Some(3), None, Some(6)]);
    }

    #[test]
    fn a_day_of_small_slides_stays_in_few_runs_and_is_rewritten_seldom() {
        let (mut runs, mut most, mut written) = (Vec::new(), 0, 0);
        for pane in 1..=86_400 {
            runs.push(Run { first_pane_ms: pane, last_pane_ms: pane, rows: 1, bytes: 1_000, ..Run::default() });
            if let Some(count) = runs_to_merge(&runs, true, pane) {
                let merged = runs.split_off(runs.len() - count);
                let bytes = merged.iter().map(|run| run.bytes).sum();
                runs.push(Run { last_pane_ms: pane, bytes, ..merged[0].clone() });
                written += bytes;
            }
            most = most.max(runs.len());
        }
        assert!(most < 120 && written < 8 * 86_400_000, "{most} runs, {written} bytes");
    }
}
