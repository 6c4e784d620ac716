//! Writes the memtable as runs.

use weir_checkpoint::{
    commit::{Groups, SortedRun},
    layout,
};
use weir_protocol::Result;

use super::{Sealed, Store};
use crate::{
    compaction::{Flush, Merge, bytes_in, plan},
    entry::Entry,
    merge::{Input, Merger},
    run::RunWriter,
};

/// With less waste than this, a store that has no changes is left alone.
const IDLE_WASTE: i64 = 256 << 10;

impl Store {
    /// Writes the memtable if it has grown large, and merges nothing.
    pub async fn spill(&mut self) -> Result<()> {
        if self.memtable.memory() >= self.memtable_bytes { self.write_memtable().await } else { Ok(()) }
    }

    pub(super) async fn write_memtable(&mut self) -> Result<()> {
        let inputs = vec![Groups::default(); self.manifest.runs.len()];
        let before = self.manifest.stored_bytes();
        self.flush(self.held, &[Merge { groups: self.held, level: 0, inputs, whole: Groups::default() }]).await?;
        self.since_seal.spilled_bytes += self.manifest.stored_bytes() - before;
        Ok(())
    }

    /// Ends a batch, and returns `None` if the manifest is as it was. `waste` is this reader's share of
    /// [`Manifest::waste`](weir_checkpoint::commit::Manifest::waste) before the batch.
    pub async fn seal(&mut self, waste: i64) -> Result<Option<Sealed>> {
        let changes = &self.since_seal;
        let new_bytes = changes.spilled_bytes + self.memtable.bytes() as u64;
        let waste = waste + new_bytes as i64 - 2 * (changes.added_bytes as i64 - changes.freed_bytes as i64);
        let filled: Groups = self.held.iter().filter(|group| self.manifest.group_keys[*group] > 0).collect();
        if new_bytes > 0 || changes.to_manifest && filled.is_empty() || waste > IDLE_WASTE && !filled.is_empty() {
            let changed_bytes = new_bytes.max(changes.added_bytes).max(changes.freed_bytes);
            self.manifest.drop_groups(self.held.without(filled));
            let flush = Flush {
                number: self.manifest.next_flush(),
                held: filled,
                changed_bytes,
                least_bytes: self.file_bytes as u64 / 2,
                is_bloated: waste > 0,
                live_bytes: &self.manifest.group_bytes,
            };
            let merges = plan(&mut self.manifest.runs, &flush);
            self.flush(filled, &merges).await?;
        }
        let changes = std::mem::take(&mut self.since_seal);
        self.files.cache.want(&self.step, &self.manifest.runs)?;
        Ok(changes
            .to_manifest
            .then(|| Sealed { manifest: self.manifest.clone(), compacted_bytes: changes.merged_bytes }))
    }

    /// Changes outside `groups` are dropped.
    async fn flush(&mut self, groups: Groups, merges: &[Merge]) -> Result<()> {
        let memtable = self.memtable.take();
        let mut changes = memtable.sorted();
        changes.retain(|entry| groups.contains(entry.key.group()));
        let number = self.manifest.next_flush();
        let mut written = Vec::new();
        for merge in merges {
            written.extend(self.write(merge, &changes, memtable.bytes(), number).await?);
        }
        for merge in merges {
            for (run, taken) in self.manifest.runs.iter_mut().zip(&merge.inputs) {
                let share = taken.iter().count() as u64;
                self.since_seal.merged_bytes += run.bytes * share / u64::from(run.groups_written.max(1));
                run.groups = run.groups.without(*taken);
            }
        }
        self.manifest.runs.retain(|run| !run.groups.is_empty());
        self.manifest.runs.extend(written);
        self.since_seal.to_manifest = true;
        Ok(())
    }

    async fn write(
        &self,
        merge: &Merge,
        changes: &[Entry<'_>],
        changed_bytes: usize,
        flush: u64,
    ) -> Result<Vec<SortedRun>> {
        let inputs: Vec<Input<'_>> = self.manifest.runs.iter().zip(merge.inputs.iter().copied()).collect();
        let taken = inputs.iter().filter(|(_, groups)| !groups.is_empty());
        let most_bytes = changed_bytes + taken.map(|(run, _)| bytes_in(run, &(0..=u32::MAX)) as usize).sum::<usize>();
        let mut merger = Merger::new(&self.files, inputs, changes, merge.groups);
        let mut runs = Vec::new();
        let mut open: Option<RunWriter> = None;
        while let Some(slice) = merger.next().await? {
            for entry in slice.entries() {
                if entry.value.is_none() && merge.whole.contains(entry.key.group()) {
                    continue;
                }
                if let Some(full) = open.take_if(|open| open.is_full(self.file_bytes, &entry)) {
                    runs.push(self.files.write(full, merge.level, flush).await);
                }
                let begin = || {
                    let expected_bytes = (most_bytes + most_bytes / 4).min(self.file_bytes);
                    RunWriter::new(layout::run(self.files.epoch, self.batch), expected_bytes)
                };
                open.get_or_insert_with(begin).add(&entry);
            }
        }
        if let Some(last) = open {
            runs.push(self.files.write(last, merge.level, flush).await);
        }
        Ok(runs)
    }
}
