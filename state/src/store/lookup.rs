//! Looks up a batch's keys together, so that a block is read once for all of them.

use futures::future::try_join_all;
use weir_checkpoint::commit::SortedRun;
use weir_protocol::Result;

use super::Store;
use crate::{
    entry::{Entries, Entry, Key},
    filter::Fingerprint,
    merge::of_run,
};

/// So many runs are searched at a time, where no two of them can have the same key.
const RUNS_AT_ONCE: usize = 8;
/// So many blocks of a run are in memory at a time.
const BLOCKS_AT_ONCE: usize = 128;

/// What a run has of the keys: their places, and their entries one after another.
#[derive(Default)]
struct Found {
    places: Vec<usize>,
    entries: Vec<u8>,
}

impl Store {
    /// Gives those of `keys` that have a value, each with its place among them, in any order. They must be sorted.
    pub async fn find(
        &mut self,
        keys: &[Key<'_>],
        visit: &mut (impl FnMut(usize, Entry<'_>) -> Result<()> + Send),
    ) -> Result<()> {
        let mut visit_live = |place, entry: Entry<'_>| if entry.value.is_some() { visit(place, entry) } else { Ok(()) };
        self.find_from(0, keys, &mut visit_live).await
    }

    /// Gives each key's newest entry in the memtable and the runs from this place on, be it a removal.
    pub(super) async fn find_from(
        &mut self,
        oldest_run: usize,
        keys: &[Key<'_>],
        visit: &mut (impl FnMut(usize, Entry<'_>) -> Result<()> + Send),
    ) -> Result<()> {
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Ok(()) };
        let mut is_found = vec![false; keys.len()];
        self.memtable.index();
        for (place, key) in keys.iter().enumerate() {
            if let Some(entry) = self.memtable.get(*key) {
                is_found[place] = true;
                visit(place, entry)?;
            }
        }

        let fingerprints: Vec<Fingerprint> = keys.iter().map(|key| Fingerprint::of(key.bytes)).collect();
        let overlaps = |run: &&SortedRun| run.first_position <= last.position && first.position <= run.last_position;
        let runs: Vec<&SortedRun> = self.manifest.runs[oldest_run..].iter().rev().filter(overlaps).collect();
        let apart = runs.chunk_by(|newer, older| older.last_position < newer.first_position);
        let waves: Vec<&[&SortedRun]> = apart.flat_map(|apart| apart.chunks(self.runs_at_once())).collect();
        for wave in waves {
            let searches: Vec<_> = wave.iter().map(|run| self.search(run, keys, &fingerprints, &is_found)).collect();
            let found = try_join_all(searches).await?;
            for (run, Found { places, entries }) in wave.iter().zip(found) {
                for (place, entry) in places.into_iter().zip(Entries(&entries)) {
                    is_found[place] = true;
                    visit(place, of_run(entry.read(), run))?;
                }
            }
        }
        Ok(())
    }

    /// Small entries are bounded by the batch's keys, and large ones only by their files.
    fn runs_at_once(&self) -> usize {
        if self.manifest.live_bytes() <= self.keys() * 256 { RUNS_AT_ONCE } else { 2 }
    }

    async fn search(
        &self,
        run: &SortedRun,
        keys: &[Key<'_>],
        fingerprints: &[Fingerprint],
        is_found: &[bool],
    ) -> Result<Found> {
        let first = keys.partition_point(|key| key.position < run.first_position);
        let end = keys.partition_point(|key| key.position <= run.last_position);
        let is_open = |place: &usize| !is_found[*place] && run.groups.contains(keys[*place].group());
        let mut found = Found::default();
        if !(first..end).any(|place| is_open(&place)) {
            return Ok(found);
        }
        let footer = self.files.footer(run).await?;
        let likely = (first..end).filter(|place| footer.filter.may_have(fingerprints[*place])).filter(is_open);
        let wanted: Vec<(usize, usize)> = likely.map(|place| (footer.block_at(keys[place].position), place)).collect();
        let by_block: Vec<&[(usize, usize)]> = wanted.chunk_by(|a, b| a.0 == b.0).collect();
        for by_block in by_block.chunks(BLOCKS_AT_ONCE) {
            let numbers: Vec<usize> = by_block.iter().map(|wanted| wanted[0].0).collect();
            for (wanted, block) in by_block.iter().zip(self.files.blocks(run, &footer, &numbers).await?) {
                let mut entries = Entries(&block).peekable();
                for (_, place) in *wanted {
                    let key = keys[*place];
                    while entries.next_if(|entry| entry.key < key).is_some() {}
                    if let Some(entry) = entries.next_if(|entry| entry.key == key) {
                        found.places.push(*place);
                        entry.read().write(&mut found.entries);
                    }
                }
            }
        }
        Ok(found)
    }
}
