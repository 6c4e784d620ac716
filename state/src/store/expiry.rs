//! Removes the keys that have had no input since some time, without a scan.
//!
//! Each run lists its entries by time, and the manifest says how far that list has been worked off. An entry that comes
//! due there times out unless something newer has its key.

use weir_protocol::{Result, Timestamp};

use super::Store;
use crate::{
    entry::{Entries, Entry, Key, group_at},
    merge::of_run,
    run::{Footer, timers},
};

/// What becomes of an entry that is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Expires,
    /// It is offered again by the next call, unless it has changed.
    Stays,
    /// It stays, as of this time.
    Renewed(Timestamp),
}

impl Store {
    /// Has all entries that are later than this time count as of this time. The store must be sealed.
    pub fn turn_back(&mut self, time: Timestamp) {
        for run in self.manifest.runs.iter_mut().filter(|run| run.newest > time) {
            run.newest = time;
            self.since_seal.to_manifest = true;
        }
    }

    /// Offers the entries of this time or earlier to `expires`.
    pub async fn expire(
        &mut self,
        until: Timestamp,
        expires: &mut (impl FnMut(Entry<'_>) -> Result<Fate> + Send),
    ) -> Result<()> {
        let due = self.memtable.take_due(until);
        for entry in Entries(&due) {
            self.offer(entry.read(), expires)?;
        }
        for place in 0..self.manifest.runs.len() {
            let due = self.take_due(place, until).await?;
            let keys: Vec<Key<'_>> = Entries(&due).map(|entry| entry.key).collect();
            let mut is_replaced = vec![false; keys.len()];
            self.find_from(place + 1, &keys, &mut |replaced, _| {
                is_replaced[replaced] = true;
                Ok(())
            })
            .await?;
            for (entry, is_replaced) in Entries(&due).zip(is_replaced) {
                if !is_replaced {
                    self.offer(entry.read(), expires)?;
                }
            }
            self.spill().await?;
        }
        Ok(())
    }

    /// An entry that stays is put again, which gives it a new timer.
    fn offer(&mut self, entry: Entry<'_>, expires: &mut impl FnMut(Entry<'_>) -> Result<Fate>) -> Result<()> {
        let next = match expires(entry)? {
            Fate::Expires => Entry::removal(entry.key),
            Fate::Stays => entry,
            Fate::Renewed(touched_at) => Entry { touched_at, ..entry },
        };
        self.put(next, entry.live_bytes());
        Ok(())
    }

    /// The run's entries that have come due since the last call, in the order of their keys.
    async fn take_due(&mut self, place: usize, until: Timestamp) -> Result<Vec<u8>> {
        let run = &self.manifest.runs[place];
        let until = if run.newest <= until { Timestamp::MAX } else { until };
        let Some(from) = run.next_timer.filter(|next| *next <= until) else { return Ok(Vec::new()) };
        let footer = self.files.footer(run).await?;
        let times = from..=until;
        let timer_blocks = footer.timer_blocks_in(&times);
        let mut next_timer = footer.first_time(timer_blocks.end);
        let numbers: Vec<usize> = timer_blocks.collect();
        let mut blocks = Vec::new();
        for (number, block) in numbers.iter().zip(self.files.blocks(run, &footer, &numbers).await?) {
            for (time, position) in timers_in(&footer, *number, &block) {
                if time > until {
                    next_timer = Some(time);
                    break;
                }
                if time >= from && run.groups.contains(group_at(position)) {
                    blocks.push(footer.block_at(position));
                }
            }
        }
        blocks.sort_unstable();
        blocks.dedup();

        let mut due = Vec::new();
        for block in self.files.blocks(run, &footer, &blocks).await? {
            for entry in Entries(&block).filter(|entry| run.groups.contains(entry.key.group())) {
                let entry = entry.read();
                if entry.value.is_some() && times.contains(&entry.touched_at) {
                    of_run(entry, run).write(&mut due);
                }
            }
        }
        self.manifest.runs[place].next_timer = next_timer;
        self.since_seal.to_manifest = true;
        Ok(due)
    }
}

fn timers_in(footer: &Footer, number: usize, block: &[u8]) -> impl Iterator<Item = (Timestamp, u32)> {
    timers(footer.first_time(number).unwrap_or_default(), block)
}
