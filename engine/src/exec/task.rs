//! Work that the driver gives to one executor, outside any query. Each task has its own type of answer.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use weir_checkpoint::commit::{GroupFile, Groups};
use weir_connectors::ranges::{FetchOrder, Fetched};
use weir_protocol::{Millis, Timestamp};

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
    ReadState -> StateRead,
    WriteState -> StateWritten,
    FindCells -> Vec<Timestamp>,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadState {
    pub step: String,
    pub time: Timestamp,
    /// False in an early part of a batch, since the rest of it may have input for a key.
    pub expires: bool,
    pub held: Groups,
    /// Those of `held` that are new to this executor, and their files.
    pub arriving: Groups,
    pub files: Vec<GroupFile>,
    pub keys: Vec<PeerFile>,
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
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StateWritten {
    pub whole: Groups,
    pub files: Vec<GroupFile>,
    pub keys: u64,
    pub bytes: u64,
    /// What they would take, freshly restored.
    pub least_bytes: u64,
}

/// Asks for the ends of the cells of this size that hold any of the splits' panes.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindCells {
    pub step: String,
    pub splits: Vec<InputSplit>,
    pub cell_length: Millis,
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
