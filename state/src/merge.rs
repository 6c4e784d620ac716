//! Reads several runs as one, a slice of positions at a time.

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures::future::try_join_all;
use weir_checkpoint::commit::{Groups, SortedRun};
use weir_protocol::Result;

use crate::{
    compaction::bytes_in,
    entry::{Entries, Entry, groups_in},
    files::Files,
};

/// A slice takes several times this in memory, while it is sorted.
const SLICE_BYTES: u64 = 512 << 10;

/// A run, and the groups that are read from it.
pub(crate) type Input<'a> = (&'a SortedRun, Groups);

pub(crate) struct Merger<'a> {
    files: &'a Files,
    /// Newest first.
    inputs: Vec<Input<'a>>,
    /// Sorted, and newer than any run.
    changes: &'a [Entry<'a>],
    groups: Groups,
    /// What is left to read, the lowest last.
    left: Vec<RangeInclusive<u32>>,
}

pub(crate) struct Slice<'a> {
    positions: RangeInclusive<u32>,
    groups: Groups,
    changes: &'a [Entry<'a>],
    blocks: Vec<(Input<'a>, Vec<Bytes>)>,
}

impl<'a> Merger<'a> {
    /// `inputs` are oldest first, and have none but `groups`.
    pub fn new(files: &'a Files, mut inputs: Vec<Input<'a>>, changes: &'a [Entry<'a>], groups: Groups) -> Self {
        inputs.retain(|(_, groups)| !groups.is_empty());
        inputs.reverse();
        Self { files, inputs, changes, groups, left: vec![0..=u32::MAX] }
    }

    pub async fn next(&mut self) -> Result<Option<Slice<'a>>> {
        while let Some(positions) = self.left.pop() {
            let (first, last) = (*positions.start(), *positions.end());
            let groups = groups_in(&positions).within(self.groups);
            if groups.is_empty() {
                continue;
            }
            let overlaps = |(run, taken): &&Input<'a>| {
                run.first_position <= last && first <= run.last_position && !taken.within(groups).is_empty()
            };
            let inputs: Vec<Input<'a>> = self.inputs.iter().filter(overlaps).copied().collect();
            let changes = &self.changes[..self.changes.partition_point(|entry| entry.key.position <= last)];
            let changes = &changes[changes.partition_point(|entry| entry.key.position < first)..];
            let in_runs: u64 = inputs.iter().map(|(run, _)| bytes_in(run, &positions)).sum();
            if in_runs + size_of_val(changes) as u64 > SLICE_BYTES && first < last {
                let middle = first.midpoint(last);
                self.left.extend([middle + 1..=last, first..=middle]);
                continue;
            }
            let reads: Vec<_> = inputs.iter().map(|(run, _)| blocks_in(self.files, run, positions.clone())).collect();
            let blocks = inputs.into_iter().zip(try_join_all(reads).await?).collect();
            return Ok(Some(Slice { positions, groups, changes, blocks }));
        }
        Ok(None)
    }
}

async fn blocks_in(files: &Files, run: &SortedRun, positions: RangeInclusive<u32>) -> Result<Vec<Bytes>> {
    let footer = files.footer(run).await?;
    files.blocks(run, &footer, &footer.blocks_in(&positions)).await
}

impl Slice<'_> {
    /// Each key's newest entry, removals too, in the order of the keys.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        let mut entries: Vec<Entry<'_>> = self.changes.to_vec();
        entries.retain(|entry| self.groups.contains(entry.key.group()));
        for ((run, groups), blocks) in &self.blocks {
            for entry in blocks.iter().flat_map(|block| Entries(block)) {
                if self.positions.contains(&entry.key.position) && groups.contains(entry.key.group()) {
                    entries.push(of_run(entry.read(), run));
                }
            }
        }
        // A stable sort merges what is sorted already, and leaves the newest of equal keys first.
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        entries.dedup_by_key(|entry| entry.key);
        entries
    }
}

/// No time counts as later than the run's newest, which goes back with the clock.
#[inline]
pub(crate) fn of_run<'a>(entry: Entry<'a>, run: &SortedRun) -> Entry<'a> {
    Entry { touched_at: entry.touched_at.min(run.newest), ..entry }
}
