//! Which runs a flush merges into what it writes. It depends on the list of runs alone, so no restart sets it back.
//!
//! Two rules, each of which spends a multiple of the flush's own bytes and leaves the rest to later flushes:
//!
//! - **Age** keeps the runs few. New changes are of level 0. Once a run of level `n` is `8^(n+1)` flushes old, each group
//!   merges its runs up to that level into one of level `n + 1`.
//! - **Space** keeps them small. While the files take over twice the live state, the groups with the oldest runs are
//!   written whole.

use std::{collections::BTreeMap, ops::RangeInclusive};

use weir_checkpoint::commit::{Groups, KEY_GROUPS, SortedRun};

use crate::entry::HASH_BITS;

const FAN_IN: u64 = 8;
const AGE_ALLOWANCE: u64 = 12;
const SPACE_ALLOWANCE: u64 = 4;
/// A run that is so many times larger than all that came after it moves up a level as it is.
const DWARFS: u64 = 4;
/// Above all levels.
const WHOLE: u8 = u8::MAX;

pub(crate) struct Flush<'a> {
    pub number: u64,
    pub held: Groups,
    /// What it adds and what it frees.
    pub changed_bytes: u64,
    /// Less than this is not worth a file of its own.
    pub least_bytes: u64,
    pub is_bloated: bool,
    /// By group.
    pub live_bytes: &'a [u64],
}

/// The changes of some groups, merged with some of their runs.
#[derive(Debug, PartialEq)]
pub(crate) struct Merge {
    pub groups: Groups,
    pub level: u8,
    /// For each run, the groups that are taken from it.
    pub inputs: Vec<Groups>,
    /// The groups that have no older run, and so need not remember removals.
    pub whole: Groups,
}

/// One merge for each level that is written. Together they have all held groups.
pub(crate) fn plan(runs: &mut [SortedRun], flush: &Flush<'_>) -> Vec<Merge> {
    // Each group takes its runs below this level.
    let mut below = [0; KEY_GROUPS];
    if flush.is_bloated {
        let allowance = (SPACE_ALLOWANCE * flush.changed_bytes).max(flush.least_bytes);
        let cost = |group: usize| flush.live_bytes[group];
        oldest_first(flush.held, runs.iter(), allowance, cost).for_each(|group| below[group] = WHOLE);
    }
    let rest: Groups = flush.held.iter().filter(|group| below[*group] != WHOLE).collect();
    let mut allowance = (AGE_ALLOWANCE * flush.changed_bytes).max(flush.least_bytes);
    for level in due_levels(runs, rest, flush) {
        let of_level = runs.iter().filter(|run| run.level == level);
        let cost = |group: usize| -> u64 {
            let with_group = of_level.clone().filter(|run| run.groups.contains(group));
            with_group.map(|run| run.bytes / u64::from(run.groups_written.max(1))).sum()
        };
        for group in oldest_first(rest, of_level.clone(), allowance, cost) {
            below[group] = level + 1;
            allowance = allowance.saturating_sub(cost(group));
        }
    }

    let whole_level = runs.iter().map(|run| run.level).max().unwrap_or(0);
    let mut by_level: BTreeMap<u8, Groups> = BTreeMap::new();
    for group in flush.held.iter() {
        by_level.entry(if below[group] == WHOLE { whole_level } else { below[group] }).or_default().insert(group);
    }
    by_level.into_iter().map(|(level, groups)| merge(runs, groups, level, &below)).collect()
}

/// The levels that have a run which is due, lowest first.
fn due_levels(runs: &mut [SortedRun], groups: Groups, flush: &Flush<'_>) -> Vec<u8> {
    let mut levels = Vec::new();
    for place in 0..runs.len() {
        let run = &runs[place];
        let is_due = flush.number - run.flush >= FAN_IN.saturating_pow(u32::from(run.level) + 1);
        if !is_due || run.groups.within(groups).is_empty() || levels.contains(&run.level) {
            continue;
        }
        let positions = run.first_position..=run.last_position;
        let newer: u64 = runs[place + 1..].iter().map(|newer| bytes_in(newer, &positions)).sum();
        if run.bytes > DWARFS * newer && run.bytes > flush.least_bytes / FAN_IN {
            runs[place].level += 1;
        } else {
            levels.push(run.level);
        }
    }
    levels.sort_unstable();
    levels
}

/// At least one group, and as many more as the allowance pays for.
fn oldest_first<'a>(
    groups: Groups,
    runs: impl Iterator<Item = &'a SortedRun>,
    allowance: u64,
    cost: impl Fn(usize) -> u64,
) -> impl Iterator<Item = usize> {
    let mut left = groups;
    let mut order = Vec::new();
    for run in runs {
        order.extend(run.groups.within(left).iter());
        left = left.without(run.groups);
    }
    order.extend(left.iter());
    let mut spent = 0;
    order.into_iter().take_while(move |group| {
        let before = spent;
        spent += cost(*group);
        before <= allowance
    })
}

/// A merge's result is a group's newest run, so it takes all that follow the first that it wants.
fn merge(runs: &[SortedRun], groups: Groups, level: u8, below: &[u8; KEY_GROUPS]) -> Merge {
    let mut taking = Groups::default();
    let mut whole = groups;
    let mut inputs = Vec::new();
    for run in runs {
        let shared = run.groups.within(groups);
        shared.iter().filter(|group| run.level < below[*group]).for_each(|group| taking.insert(group));
        whole = whole.without(shared.without(taking));
        inputs.push(shared.within(taking));
    }
    Merge { groups, level, inputs, whole }
}

/// About how much of the file lies at these positions. Hashes spread its entries evenly over its groups.
pub(crate) fn bytes_in(run: &SortedRun, positions: &RangeInclusive<u32>) -> u64 {
    let width = |first: u32, last: u32| {
        (u64::from(last) + 1).saturating_sub(u64::from(first)).min(u64::from(run.groups_written.max(1)) << HASH_BITS)
    };
    let shared = width(run.first_position.max(*positions.start()), run.last_position.min(*positions.end()));
    (run.bytes as f64 * shared as f64 / width(run.first_position, run.last_position) as f64) as u64
}
