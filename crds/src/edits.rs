//! How a job takes an edit, and how it goes back. Doc comments here are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Span, StartFrom};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reset {
    /// Any text that the job has not seen here before. The reset can then stay in the manifest.
    pub id: String,
    /// Where Kafka, file and generator sources go on from: Earliest, Latest or, for Kafka, a time such as
    /// 2026-01-31T09:00:00Z. Default: where they are.
    pub start_from: Option<String>,
    /// What becomes of windows and keyed state. Default: Keep.
    #[serde(default)]
    pub state: ResetState,
    /// A snapshot to go back to, with its state and positions. The output since then is written again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Another job's checkpoint.path, to copy state and positions from: those of `snapshot`, or else its last. It is
    /// only read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// Sinks whose committed output is given up, where it can never be published.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drop_output: Vec<String>,
}

impl Reset {
    /// `None` leaves the sources where they are.
    pub fn start(&self) -> Result<Option<StartFrom>, String> {
        self.start_from.as_deref().map(StartFrom::parse).transpose()
    }

    /// Whether it replaces the state and the positions with stored ones.
    pub fn restores(&self) -> bool {
        self.snapshot.is_some() || self.from.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ResetState {
    #[default]
    Keep,
    Drop,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Snapshots {
    /// How often one is taken, named as in at-20260131-090000. Default: never.
    pub every: Option<Span>,
    /// How many of those are kept. Default: 3.
    #[schemars(range(min = 1, max = 100))]
    pub keep: u32,
    /// The names of snapshots to delete, of any kind.
    pub delete: Vec<String>,
}

impl Default for Snapshots {
    fn default() -> Self {
        Self { every: None, keep: 3, delete: Vec::new() }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// Whether one pod of an edit proves that it starts and reaches what it needs, before a healthy job is drained.
    /// Default: true.
    pub check: bool,
    /// How long that check may take, and then the edit's first batch. Default: 5m.
    pub deadline: Span,
    /// Past the deadline, Hold goes on trying the edit, and RollBack runs the earlier spec. Default: Hold.
    pub on_failure: OnFailure,
}

impl Default for Rollout {
    fn default() -> Self {
        Self { check: true, deadline: Span::seconds(300), on_failure: OnFailure::Hold }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OnFailure {
    Hold,
    RollBack,
}
