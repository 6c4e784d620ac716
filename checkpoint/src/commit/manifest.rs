//! The sorted runs of a step's keyed state. These types are part of the stored format, since its version 3.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use weir_protocol::Timestamp;

use super::{Groups, KEY_GROUPS};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The columns of a value, in order. One that an edit drops keeps its place.
    pub value_columns: Vec<String>,
    /// Oldest first.
    pub runs: Vec<SortedRun>,
    /// By group: its keys, and the size of their entries.
    pub group_keys: Vec<u64>,
    pub group_bytes: Vec<u64>,
    /// The readers that held the groups last, and may still have copies of their runs.
    pub readers: BTreeMap<String, Groups>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortedRun {
    pub file: String,
    /// The groups for which it still counts, and how many it had at first.
    pub groups: Groups,
    pub groups_written: u8,
    pub first_position: u32,
    pub last_position: u32,
    pub bytes: u64,
    pub footer_at: u64,
    pub level: u8,
    /// Rises with each flush. The runs of one flush share no key.
    pub flush: u64,
    /// The earliest time of an entry that has not yet been offered for a timeout.
    #[serde(rename = "next_timer_ms")]
    pub next_timer: Option<Timestamp>,
    /// A later entry counts as of this time.
    #[serde(rename = "newest_ms")]
    pub newest: Timestamp,
}

impl Manifest {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn keys(&self) -> u64 {
        self.group_keys.iter().sum()
    }

    pub fn live_bytes(&self) -> u64 {
        self.group_bytes.iter().sum()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    /// By how much the files exceed twice the live state.
    pub fn waste(&self) -> i64 {
        self.stored_bytes() as i64 - 2 * self.live_bytes() as i64
    }

    pub fn next_flush(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.flush + 1)
    }

    /// The runs and sizes of these groups alone.
    pub fn of_groups(&self, groups: Groups) -> Self {
        let mut part = Self { value_columns: Vec::new(), readers: BTreeMap::new(), ..self.clone() };
        part.drop_groups(Groups::ALL.without(groups));
        part
    }

    pub fn drop_groups(&mut self, groups: Groups) {
        self.runs.retain_mut(|run| {
            run.groups = run.groups.without(groups);
            !run.groups.is_empty()
        });
        for sizes in [&mut self.group_keys, &mut self.group_bytes] {
            sizes.resize(KEY_GROUPS, 0);
            groups.iter().for_each(|group| sizes[group] = 0);
        }
    }

    /// Takes what the owner of `groups` has made of them.
    pub fn replace(&mut self, groups: Groups, part: Self) {
        self.drop_groups(groups);
        for group in groups.iter() {
            self.group_keys[group] = part.group_keys[group];
            self.group_bytes[group] = part.group_bytes[group];
        }
        let mut others: HashMap<String, SortedRun> = self.runs.drain(..).map(|run| (run.file.clone(), run)).collect();
        for mut run in part.runs {
            // Owners of one run time out in the same rounds, so they agree on its times.
            if let Some(shared) = others.remove(&run.file) {
                run.groups = run.groups.with(shared.groups);
                run.level = run.level.max(shared.level);
            }
            self.runs.push(run);
        }
        self.runs.extend(others.into_values());
        self.runs.sort_by_key(|run| (run.flush, run.first_position));
    }
}
