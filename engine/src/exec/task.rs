//! Work that the driver gives to one executor, outside any query. Each task has its own type of answer.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use weir_checkpoint::commit::{GroupFile, Groups, Manifest};
use weir_connectors::ranges::{FetchOrder, Fetched};
use weir_protocol::{Millis, Timestamp};
use weir_state::Sealed;

use super::{InputSplit, KeptFile, Peer, PeerFile, Receipt, guard::RowId};

pub trait Call: Into<Task> {
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! tasks {
    ($($task:ident -> $answer:ty),* $(,)?) => {
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Task {
            $($task($task)),*
        }

        $(
            impl Call for $task {
                type Answer = $answer;
            }

            impl From<$task> for Task {
                fn from(task: $task) -> Self {
                    Self::$task(task)
                }
            }
        )*
    };
}

tasks! {
    FetchRange -> RangeFetched,
    WriteDeadLetters -> Receipt,
    ListBadRows -> Vec<RowId>,
    LoadTable -> Vec<KeptFile>,
    OpenState -> (),
    ReadState -> StateRead,
    WriteState -> StateWritten,
    RunOperator -> Vec<Vec<KeptFile>>,
    SealChanges -> Option<Sealed>,
    FinishWrites -> StoreUse,
    FindCells -> Vec<(Timestamp, u64)>,
    FindMatches -> Vec<KeptSplit>,
    PreviewRanges -> Vec<Preview>,
    EnterRows -> Vec<KeptFile>,
    CollectRows -> Vec<String>,
    ReachPeers -> Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FetchRange {
    pub source: String,
    /// Those that the job reads.
    pub columns: Vec<String>,
    pub order: FetchOrder,
}

/// Its files last until the driver releases them.
#[derive(Debug, Serialize, Deserialize)]
pub struct RangeFetched {
    pub fetched: Fetched,
    pub blocks: Vec<String>,
    /// Files of rows, where they are decoded already.
    pub rows: Vec<String>,
    /// The part of its time in which it waited for decoding, and not for the source.
    pub decoding: Duration,
}

/// With the executor's place among the round's readers.
#[derive(Debug, Serialize, Deserialize)]
pub struct WriteDeadLetters {
    pub reader: usize,
    pub readers: usize,
}

/// Asks for the rows that the step has set aside on the executor in this round.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListBadRows {
    pub step: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LoadTable {
    pub table: String,
}

/// Gives an executor its groups of a step's keys, in place of those that it had.
#[derive(Debug, Serialize, Deserialize)]
pub struct OpenState {
    pub step: String,
    pub held: Groups,
    pub manifest: Manifest,
    /// Of format version 1 or 2.
    pub old_files: Vec<GroupFile>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadState {
    pub step: String,
    pub time: Timestamp,
    pub expires: bool,
    pub keys: Vec<PeerFile>,
    /// The executor keeps a copy of those files for the round, under the same names.
    pub copies_keys: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StateRead {
    pub state: Vec<KeptFile>,
    pub expired: Vec<KeptFile>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WriteState {
    pub step: String,
    pub result: Vec<PeerFile>,
    /// Set in the step's last round of a batch.
    pub seals: bool,
    /// The executor's share of the manifest's.
    pub waste: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StateWritten {
    pub sealed: Option<Sealed>,
    /// The rows of the result whose sessions are over already.
    pub ended: Vec<KeptFile>,
}

/// Runs one of a changing stream's operators. The answer has the files of each output.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunOperator {
    pub step: String,
    pub number: usize,
    pub time: Timestamp,
    /// By input.
    pub inputs: Vec<Vec<PeerFile>>,
}

/// Stores what a batch has changed of a changing stream's state.
#[derive(Debug, Serialize, Deserialize)]
pub struct SealChanges {
    pub step: String,
    pub time: Timestamp,
    /// What has not changed since then is forgotten.
    pub forgets_until: Option<Timestamp>,
    pub waste: i64,
}

/// Ends a batch, once all that it has written to the checkpoint is durable.
#[derive(Debug, Serialize, Deserialize)]
pub struct FinishWrites;

/// What an executor has needed of the checkpoint's store, since it was last asked.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StoreUse {
    pub waited: Duration,
    /// Of keyed state.
    pub fetched_bytes: u64,
}

/// Asks for the cells of this size that hold any of the splits' panes: the end of each, and its rows.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindCells {
    pub step: String,
    pub splits: Vec<InputSplit>,
    pub cell_length: Millis,
}

/// Asks for splits that hold, once each, at least those rows of `kept` that match any of `probes`.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindMatches {
    pub step: String,
    /// Its place among the step's.
    pub lookup: usize,
    pub probes: Vec<(Peer, InputSplit)>,
    pub kept: Vec<KeptSplit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptSplit {
    pub split: InputSplit,
    pub rows: u64,
}

/// Asks for the times of the first records of some partitions, for as many as can be read `within` this time. It leaves
/// no trace of the records.
#[derive(Debug, Serialize, Deserialize)]
pub struct PreviewRanges {
    pub source: String,
    pub orders: Vec<(String, FetchOrder)>,
    pub within: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    pub partition: String,
    /// By step. It is empty if the records could not be read.
    pub openings: BTreeMap<String, Opening>,
}

/// The event times of a partition's first records.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Opening {
    pub earliest: Timestamp,
    /// The furthest that any lies behind one before it.
    pub disorder: Millis,
}

/// Asks for the places of the peers that do not answer the executor.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReachPeers {
    pub peers: Vec<Peer>,
}

/// For `weir test`: keeps a source's rows, given as JSON, in a file.
#[derive(Debug, Serialize, Deserialize)]
pub struct EnterRows {
    pub source: String,
    pub rows: Vec<Value>,
}

/// For `weir test`: gives a file's rows as JSON, and deletes it.
#[derive(Debug, Serialize, Deserialize)]
pub struct CollectRows {
    pub sink: String,
    pub file: String,
}
