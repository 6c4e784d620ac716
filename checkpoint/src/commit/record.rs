//! What a commit holds. These types are the stored format: any change but a field that an older release can ignore
//! needs a new format version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_protocol::{
    Timestamp,
    wire::{BlockId, Schedule},
};

use super::{PartitionMap, Pins, Snapshot, States, StepState};
use crate::layout;

pub type Sources = BTreeMap<String, Progress>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// Counts from 1, without gaps.
    pub number: u64,
    /// The number of the commit that began this epoch.
    pub epoch: u64,
    /// Random for each driver process, so that it can tell its own write from a rival's.
    pub writer: String,
    pub identity: Identity,
    /// The last batch that is committed, and its time.
    pub batch: u64,
    #[serde(rename = "batch_time_ms")]
    pub batch_time: Timestamp,
    pub sources: Sources,
    #[serde(default, skip_serializing_if = "States::is_empty")]
    pub states: States,
    /// Output that is committed and not known to be published, by sink.
    pub outputs: BTreeMap<String, Outbox>,
    /// The highest sequence that any delivery has had.
    pub last_delivery: u64,
    /// The id of every reset that has been carried out, so that going back to an old manifest repeats none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resets: Vec<String>,
    /// The Kafka sources that began at their group's offsets, so that state lacks the records before those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub begun_midway: Vec<String>,
    /// Of the spec that has written it, by which a driver knows an edit. The first release did not note that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<Snapshot>,
}

/// Fixed by the first commit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    pub namespace: String,
    pub name: String,
}

/// How far a source has been processed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The kind of source that these positions belong to.
    pub connector: String,
    /// Where the source reads: its brokers, its path, or a generator's settings. The first release did not note that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub place: Vec<String>,
    /// The job no longer has the source. Its position is kept in case it comes back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_retired: bool,
    /// The next offset of each partition, or the next byte of each file.
    #[serde(default, skip_serializing_if = "PartitionMap::is_empty")]
    pub offsets: PartitionMap<i64>,
    /// For a file that is packed, transcoded or Parquet: the next byte of its text, or its next row. Its offset is then
    /// only an estimate, until it is the file's size.
    #[serde(default, skip_serializing_if = "PartitionMap::is_empty")]
    pub within: PartitionMap<u64>,
    /// The id of each Kafka topic, which tells it from a later one of the same name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub topic_ids: BTreeMap<String, String>,
    /// The leader epoch of the last record that was read from each Kafka partition, which shows a truncated log.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub leader_epochs: BTreeMap<String, i32>,
    /// The `topicPattern` that a Kafka source last had. A matching topic without offsets has appeared since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_pattern: Option<String>,
    /// With a pattern: each partition's end when it was last seen, which tells whether one that is gone had been read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub seen_ends: BTreeMap<String, i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends: Option<Ends>,
    /// What tells each file from a later one of the same name.
    #[serde(default, skip_serializing_if = "PartitionMap::is_empty")]
    pub file_ids: PartitionMap<String>,
    /// For a source that cannot be read again: how far each incarnation's blocks are consumed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub blocks: BTreeMap<String, Consumed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Schedule>,
}

/// Where a backfill ends. It is fixed at the first start, so that a restart does not move it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ends {
    /// The source's `endAt`.
    pub setting: String,
    /// The first offset of each partition that is not read. A partition that is added later is not read at all.
    pub offsets: BTreeMap<String, i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consumed {
    /// The first sequence that is not consumed.
    pub next: u64,
    /// When `next` last moved, so that long-dead incarnations can be forgotten.
    #[serde(rename = "at_ms")]
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outbox {
    /// The kind of sink that the parts were staged for.
    pub connector: String,
    /// Some of them hold plain rows, which become Parquet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_rows: bool,
    /// Parts that wait for a roll.
    pub open: Vec<Part>,
    /// What is to be published, oldest first.
    pub deliveries: Vec<Delivery>,
}

/// One staged file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub file: String,
    pub rows: u64,
    pub bytes: u64,
    pub lane: u32,
    #[serde(rename = "staged_ms")]
    pub staged_at: Timestamp,
    /// The commit that first held it; 0 until then.
    pub commit: u64,
}

/// Parts that are published together: one transaction, or one file in each partition's folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    /// Rises with each delivery. It is the lane's marker, and part of the files' names.
    pub sequence: u64,
    pub lane: u32,
    /// The commit that made it.
    pub commit: u64,
    /// It waits for the earlier waves of its commit.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub wave: u32,
    pub parts: Vec<Part>,
    /// With this it publishes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preparation: Option<Preparation>,
}

/// Work on a table's parts. It makes the staged file that it names, which is already listed in their place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Preparation {
    /// The file holds their rows.
    Merge(String),
    /// Their rows become files in the table's folder, and the file lists those.
    Write(String),
}

impl Preparation {
    pub fn file(&self) -> &str {
        let (Self::Merge(file) | Self::Write(file)) = self;
        file
    }
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl Outbox {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.deliveries.iter().flat_map(|delivery| &delivery.parts).chain(&self.open)
    }

    pub fn rows(&self) -> u64 {
        let publishing = self.deliveries.iter().filter(|delivery| delivery.preparation.is_none());
        publishing.flat_map(|delivery| &delivery.parts).chain(&self.open).map(|part| part.rows).sum()
    }
}

impl Commit {
    /// What comes before a checkpoint's first commit.
    pub fn origin(identity: Identity) -> Self {
        Self {
            number: 0,
            epoch: 0,
            writer: String::new(),
            identity,
            batch: 0,
            batch_time: Timestamp::UNIX_EPOCH,
            sources: Sources::new(),
            states: States::new(),
            outputs: BTreeMap::new(),
            last_delivery: 0,
            resets: Vec::new(),
            begun_midway: Vec::new(),
            fingerprint: None,
            snapshots: Vec::new(),
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.outputs.values().flat_map(Outbox::parts)
    }

    /// The oldest format version that can hold it.
    pub fn version(&self) -> u32 {
        let version = |state: &StepState| match state {
            _ if state.keyed().is_some_and(|keyed| !keyed.manifest.is_empty()) => 3,
            StepState::Changes(_) => 3,
            StepState::Event(_) => 2,
            StepState::Keyed(_) | StepState::Window(_) => 1,
        };
        let of_outputs = self.outputs.values().any(|outbox| outbox.has_rows).then_some(3);
        self.states.values().map(version).chain(of_outputs).max().unwrap_or(1)
    }

    pub fn has_consumed(&self, block: &BlockId) -> bool {
        let consumed = self.sources.get(&block.source).and_then(|source| source.blocks.get(&block.incarnation));
        consumed.is_some_and(|consumed| block.sequence < consumed.next)
    }

    /// Those of `files` that neither this commit nor any later one, nor any work in flight, can need. `pins` are those
    /// of its snapshots.
    pub fn garbage(&self, files: &[String], pins: &Pins) -> Vec<String> {
        let parts = self.parts().map(|part| part.file.as_str());
        let snapshots = self.snapshots.iter().map(|snapshot| snapshot.file.as_str());
        let needed: std::collections::HashSet<&str> = parts.chain(snapshots).chain(self.state_files()).collect();
        let listed_by = |file: &str| layout::parse_snapshot(file).or(layout::parse_prepared(file));
        let is_garbage = |file: &str| match (layout::parse_maker(file), listed_by(file)) {
            _ if needed.contains(file) || pins.files.contains(file) => false,
            (Some(made_by), _) => Some(made_by) > pins.all_until && made_by <= (self.epoch, self.batch),
            (_, Some(listed_by)) => listed_by <= self.number,
            _ => layout::parse_block(layout::LOG, file).is_some_and(|block| self.has_consumed(&block)),
        };
        let files = files.iter().filter(|file| is_garbage(file.strip_suffix(layout::SKIP_SUFFIX).unwrap_or(file)));
        files.cloned().collect()
    }
}
