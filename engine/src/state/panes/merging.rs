//! Which runs of panes are worth merging.

use weir_checkpoint::commit::Run;
use weir_protocol::Timestamp;

/// Runs of one pane that are merged at once, before the pane is over.
const MERGE_WITHIN_PANE: usize = 16;
/// Every commit lists the runs. Past this many, small ones are merged across panes too.
const MANY_RUNS: usize = 48;
const MERGE_ACROSS_PANES: usize = 8;
/// A pane that leaves is read out of its run, so runs across panes stay small.
const LARGEST_SHARED_RUN: u64 = 4 << 20;

/// How many of the last runs to merge into one. Merging `shrinks` partial aggregates, and not plain rows.
pub(super) fn runs_to_merge(runs: &[Run], shrinks: bool, closed_until: Timestamp) -> Option<usize> {
    let pane = runs.last()?.last_pane;
    let in_pane = runs.iter().rev().take_while(|run| shrinks && run.first_pane == pane).count();
    if in_pane > 1 && pane <= closed_until {
        return Some(in_pane);
    }
    worth_merging(runs, in_pane)
}

/// The same by event time, where a run's first pane stands for it, since its last may be a stray row's.
pub(super) fn overlapping_runs_to_merge(runs: &[Run], shrinks: bool) -> Option<usize> {
    let pane = runs.last()?.first_pane;
    worth_merging(runs, runs.iter().rev().take_while(|run| shrinks && run.first_pane == pane).count())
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
    fn a_day_of_small_slides_stays_in_few_runs_and_is_rewritten_seldom() {
        let mut runs = Vec::new();
        let mut most = 0;
        let mut written = 0;
        for pane in (1..=86_400).map(Timestamp) {
            runs.push(Run { first_pane: pane, last_pane: pane, rows: 1, bytes: 1_000, ..Run::default() });
            if let Some(count) = runs_to_merge(&runs, true, pane) {
                let merged = runs.split_off(runs.len() - count);
                let bytes = merged.iter().map(|run| run.bytes).sum();
                runs.push(Run { last_pane: pane, bytes, ..merged[0].clone() });
                written += bytes;
            }
            most = most.max(runs.len());
        }
        assert!(most < 120 && written < 8 * 86_400_000, "{most} runs, {written} bytes");
    }
}
