//! One step's keys on one reader.

mod expiry;
mod flush;
mod lookup;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_checkpoint::commit::{Groups, Manifest};
use weir_protocol::Result;

pub use self::expiry::Fate;
use crate::{
    entry::Entry,
    files::Files,
    memtable::Memtable,
    merge::{Input, Merger},
};

/// Shares of the memory that the store is given. Footers and the batch's own keys have the rest.
const MEMTABLE_SHARE: usize = 6;
const FILE_SHARE: usize = 12;
/// Smaller files make commits longer, and larger ones are slow to fetch and to free.
const LARGEST_FILE: usize = 16 << 20;

pub struct Store {
    step: String,
    files: Arc<Files>,
    held: Groups,
    /// Of the held groups alone, with the sizes as the memtable has changed them.
    manifest: Manifest,
    memtable: Memtable,
    memtable_bytes: usize,
    file_bytes: usize,
    /// Names the files that are written.
    batch: u64,
    since_seal: Changes,
}

#[derive(Default)]
struct Changes {
    to_manifest: bool,
    added_bytes: u64,
    freed_bytes: u64,
    /// What merges have read and written again.
    merged_bytes: u64,
    /// The size of the runs that were written without a merge.
    spilled_bytes: u64,
}

/// What a batch has left of the held groups.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sealed {
    pub manifest: Manifest,
    pub compacted_bytes: u64,
}

impl Store {
    /// Reads no entries, unless the user has given up a run.
    pub async fn open(step: &str, files: Arc<Files>, manifest: &Manifest, held: Groups, memory: usize) -> Result<Self> {
        let mut store = Self {
            step: step.to_owned(),
            files,
            held,
            manifest: manifest.of_groups(held),
            memtable: Memtable::default(),
            memtable_bytes: memory / MEMTABLE_SHARE,
            file_bytes: (memory / FILE_SHARE).min(LARGEST_FILE),
            batch: 0,
            since_seal: Changes::default(),
        };
        let listed = std::mem::take(&mut store.manifest.runs);
        for run in &listed {
            if !store.files.is_given_up(run).await {
                store.manifest.runs.push(run.clone());
            }
        }
        store.files.cache.want(step, &store.manifest.runs)?;
        store.files.load_footers(&store.manifest.runs).await?;
        if store.manifest.runs.len() < listed.len() {
            store.recount().await?;
        }
        Ok(store)
    }

    pub fn begin_batch(&mut self, batch: u64) {
        self.batch = batch;
    }

    pub fn live_bytes(&self) -> u64 {
        self.manifest.live_bytes()
    }

    pub fn keys(&self) -> u64 {
        self.manifest.keys()
    }

    /// The most that changes take, with the file that they are being written to.
    pub fn working_memory(&self) -> usize {
        self.memtable_bytes + self.file_bytes
    }

    /// `old_bytes` are the [`Entry::live_bytes`] of the key's present entry, or 0. [`Self::spill`] should follow soon.
    pub fn put(&mut self, entry: Entry<'_>, old_bytes: usize) {
        let new_bytes = entry.live_bytes();
        if new_bytes == 0 && old_bytes == 0 {
            return;
        }
        let group = entry.key.group();
        let Manifest { group_keys, group_bytes, .. } = &mut self.manifest;
        group_keys[group] = group_keys[group] + u64::from(new_bytes > 0) - u64::from(old_bytes > 0);
        group_bytes[group] = group_bytes[group] + new_bytes as u64 - old_bytes as u64;
        self.since_seal.added_bytes += new_bytes as u64;
        self.since_seal.freed_bytes += old_bytes as u64;
        self.memtable.put(entry);
    }

    /// For an entry whose key's present one is not known. [`Self::end_import`] must follow the last.
    pub fn import(&mut self, entry: Entry<'_>) {
        self.memtable.put(entry);
    }

    pub async fn end_import(&mut self) -> Result<()> {
        self.write_memtable().await?;
        self.recount().await
    }

    async fn recount(&mut self) -> Result<()> {
        let Manifest { mut group_keys, mut group_bytes, .. } = Manifest::default().of_groups(self.held);
        self.scan(&mut |entry| {
            group_keys[entry.key.group()] += 1;
            group_bytes[entry.key.group()] += entry.live_bytes() as u64;
            Ok(())
        })
        .await?;
        self.manifest.group_keys = group_keys;
        self.manifest.group_bytes = group_bytes;
        self.since_seal.to_manifest = true;
        Ok(())
    }

    /// Gives every key that has a value.
    pub async fn scan(&self, visit: &mut (impl FnMut(Entry<'_>) -> Result<()> + Send)) -> Result<()> {
        let changes = self.memtable.sorted();
        let inputs: Vec<Input<'_>> = self.manifest.runs.iter().map(|run| (run, run.groups)).collect();
        let mut merger = Merger::new(&self.files, inputs, &changes, self.held);
        while let Some(slice) = merger.next().await? {
            slice.entries().into_iter().filter(|entry| entry.value.is_some()).try_for_each(&mut *visit)?;
        }
        Ok(())
    }
}
