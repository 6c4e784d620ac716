//! What the operator says of a job, and what a driver tells the operator.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// The job as the operator last saw it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobStatus {
    /// Pending, Running, Suspended, Failed or, for a backfill, Completed. A failed job tries again with backoff, and on any
    /// edit.
    pub phase: Phase,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Valid, Ready (batches are completing), Backpressured and ScalingLimited. EditPending, Restored,
    /// WatermarkHeld, StateIncomplete, StateDropped, PrometheusUnavailable and Completed are there only while they are true.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The readers that are ready.
    pub readers: i32,
    /// The readers that the spec or the autoscaler asks for.
    pub desired_readers: i32,
    /// The label selector of the reader pods, for the scale subresource.
    pub selector: String,
    /// Records processed each second, over the last few batches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_rate: Option<i64>,
    /// Records that the job may take each second, over all sources and readers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<i64>,
    /// The time from a batch's tick to its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduling_delay: Option<String>,
    /// Records that wait to be processed. Absent where the sources cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<i64>,
    /// What keeps the job from going faster: Source (it keeps up, or fetching is slow), CPU, Sink, Store, MaxRate, FixedCost,
    /// Partitions or MaxReaders. The conditions Backpressured and ScalingLimited say more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limited_by: Option<String>,
    /// The image of the job's pods. An upgrade of the operator leaves it alone until the job next restarts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The pull policy that goes with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    /// The readers that a suspended job had, with which the autoscaler resumes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_readers: Option<i32>,
    /// The autoscaler's last five changes, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scaling: Vec<Rescaling>,
    /// The snapshots in the checkpoint, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<SnapshotStatus>,
    /// An edit that has not completed a batch yet. The condition EditPending says more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Rescaling {
    /// When it was decided.
    pub time: Time,
    /// The readers before it.
    pub from: i32,
    /// The readers after it.
    pub to: i32,
    /// Why.
    pub reason: String,
}

/// What the operator tells a driver for its status page, in a file beside the manifest. No driver takes it over HTTP,
/// where anyone could say it.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Deployed {
    pub image: String,
    pub scaling: Vec<Rescaling>,
}

impl Deployed {
    pub const FILE: &str = "deployed.json";
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct SnapshotStatus {
    /// What reset.snapshot takes.
    pub name: String,
    /// When it was taken.
    pub time: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// Names the version of the spec.
    pub fingerprint: String,
    /// Checking while the earlier spec runs on, Proving once this one is in effect, or RolledBack.
    pub stage: Stage,
    /// When that stage began.
    pub since: Time,
    /// Whether the job was healthy before the edit, so that there is a spec to roll back to.
    pub was_healthy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Stage {
    Checking,
    Proving,
    RolledBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Suspended,
    Failed,
    Completed,
}

/// A driver's answer at `/api/status`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DriverStatus {
    /// Names the version of the spec that the driver runs.
    pub fingerprint: String,
    /// What its checkpoint holds, against which an edit is checked. Only the engine reads it.
    pub stored: Option<serde_json::Value>,
    /// Batches are completing, and nothing is being retried.
    pub ready: bool,
    /// Every source has reached its `endAt`, and all output is published.
    pub completed: bool,
    /// Why the job has stopped, until a retry gets past it.
    pub failure: Option<String>,
    /// What is out of reach and being retried.
    pub troubles: Vec<String>,
    pub readers: usize,
    /// The fewest that hold the keyed state with room to grow. 0 until the driver has read its checkpoint.
    pub readers_for_state: usize,
    pub input_rate: f64,
    pub rate_limit: Option<f64>,
    pub scheduling_delay_ms: u64,
    pub backlog: Option<u64>,
    /// The sources whose limit holds records back.
    pub throttled: Vec<String>,
    /// What would limit the job, or does if it is throttled.
    pub bottleneck: Option<Bottleneck>,
    /// What keeps a watermark from moving, where that is not a backlog.
    pub watermark_held: Option<String>,
    /// Why windows and state lack records that the sources have had.
    pub state_incomplete: Option<String>,
    /// The steps whose state this driver has deleted after an edit.
    pub state_dropped: Option<String>,
    /// What this driver has gone back to.
    pub restored: Option<String>,
    /// `None` until it has read its checkpoint.
    pub snapshots: Option<Vec<SnapshotStatus>>,
    /// For how long it has had no work for a reader: 0 while it has some, and `None` until it can tell.
    pub idle_ms: Option<u64>,
    /// The time until a window or a timeout is due.
    pub due_in_ms: Option<u64>,
}

/// What a job's batches spend their time on, or the setting that keeps them small.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Bottleneck {
    Source(String),
    Cpu,
    Sink(String),
    /// Committed output waits for its sinks.
    Publishing,
    /// That of the checkpoint.
    Store,
    MaxRate,
    FixedCost(Span),
}

impl Bottleneck {
    /// Its value in `status.limitedBy`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Source(_) => "Source",
            Self::Cpu => "CPU",
            Self::Sink(_) | Self::Publishing => "Sink",
            Self::Store => "Store",
            Self::MaxRate => "MaxRate",
            Self::FixedCost(_) => "FixedCost",
        }
    }
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(name) => write!(f, "most of the time goes to fetching from source {name}"),
            Self::Cpu => write!(f, "most of the time goes to computing; add readers or CPU"),
            Self::Sink(name) => write!(f, "most of the time goes to waiting for sink {name}"),
            Self::Publishing => write!(f, "batches wait for committed output to reach its sinks"),
            Self::Store => write!(f, "most of the time goes to waiting for the checkpoint's store"),
            Self::MaxRate => write!(f, "the limit is at backpressure.maxRate"),
            Self::FixedCost(cost) => {
                write!(f, "a batch takes about {cost} however small it is; lengthen batchInterval")
            }
        }
    }
}
