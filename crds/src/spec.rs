//! The job's own fields. Doc comments here are what `kubectl explain` shows.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::{EnvFromSource, EnvVar};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    DEAD_LETTER, DeadLetter, Delivery, Dialect, Driver, JobStatus, PodOptions, Readers, Reset, Rollout, Scalar, Sink,
    Snapshots, Source, SourceConnector, Span, Staging, Step, Table,
};

/// What the job reads, computes and writes, and the pods that do it.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "weir.dev",
    version = "v1alpha1",
    kind = "StreamingJob",
    shortname = "sj",
    doc = "A stream job that takes in only what it can process, and adds readers when that is not enough.",
    namespaced,
    status = "JobStatus"
)]
#[serde(rename_all = "camelCase")]
pub struct JobSpec {
    /// The length of a batch, from 10ms to 1h. Batch times are multiples of it. Default: 1s.
    #[serde(default = "default_batch_interval")]
    pub batch_interval: Span,
    /// Where records come from. Each source is a table in SQL.
    #[serde(default)]
    pub sources: Vec<Source>,
    /// Static data to join with. Each is a table in SQL.
    #[serde(default)]
    pub tables: Vec<Table>,
    /// Queries over the sources, tables and earlier steps, run once for each batch or window.
    #[serde(default)]
    pub steps: Vec<Step>,
    /// Spark: the steps' SQL means what it does in Spark 4, in ANSI mode and UTC. DataFusion: what it does there.
    /// Default: DataFusion, with a warning for each construct that Spark would answer differently.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialect: Option<Dialect>,
    /// Where results go. A job needs at least one.
    #[serde(default)]
    pub sinks: Vec<Sink>,
    /// How the driver limits intake to what the job can process.
    #[serde(default)]
    pub backpressure: Backpressure,
    /// Where progress is stored, so that the job resumes exactly where it stopped.
    pub checkpoint: Option<Checkpoint>,
    /// Gets each record that does not decode, that a query fails on, or that a sink refuses for good, as JSON: origin,
    /// position, error, and key and payload in base64.
    pub dead_letter: Option<DeadLetter>,
    /// Without deadLetter, what to do with such a record: Fail (the default) stops
    /// the job and names the record, Skip counts it and goes on.
    #[serde(default)]
    pub on_bad_record: OnBadRecord,
    /// With true, the job drains, commits and removes its pods. With false it resumes. Default: false.
    #[serde(default)]
    pub suspend: bool,
    /// Rewinds the job, restores a snapshot or drops its state, once for each id.
    pub reset: Option<Reset>,
    /// Takes a snapshot of this name, unless there is one, with no restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Snapshots by the clock. One named before-GENERATION is taken at each edit in any case.
    #[serde(default)]
    pub snapshots: Snapshots,
    /// How an edit takes effect.
    #[serde(default)]
    pub rollout: Rollout,
    /// Any change to it drains and restarts the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_nonce: Option<Scalar>,
    /// The pods that read and process.
    #[serde(default)]
    pub readers: Readers,
    /// The pod that cuts batches, sets rates and commits.
    #[serde(default)]
    pub driver: Driver,
    /// The image of the job's pods. Default: the operator's, as of the job's last restart.
    pub image: Option<String>,
    /// Settings for all of the job's pods. driver.pod and readers.pod override them.
    #[serde(default)]
    pub pod: PodOptions,
    /// Environment variables, as on a container. ${NAME} in a connector or in checkpoint reads them.
    #[serde(default)]
    pub env: Vec<EnvVar>,
    /// Secrets and ConfigMaps to take environment variables from, as on a container.
    #[serde(default)]
    pub env_from: Vec<EnvFromSource>,
    /// Spark's spark.streaming.* keys for backpressure, rates, blocks and the write-ahead log, which set the fields
    /// that they stand for. A key with no effect here is explained in the condition Valid.
    #[serde(default)]
    pub spark_conf: BTreeMap<String, Scalar>,
}

fn default_batch_interval() -> Span {
    Span::seconds(1)
}

impl JobSpec {
    /// Whether the job goes on after a bad record.
    pub fn sets_bad_records_aside(&self) -> bool {
        self.dead_letter.is_some() || self.on_bad_record == OnBadRecord::Skip
    }

    /// How often a receiver seals a block.
    pub fn block_interval(&self) -> Duration {
        self.readers.block_interval.unwrap_or(Span::millis(200)).0.min(self.batch_interval.0 / 2)
    }

    /// The least time between two commits that nothing forces.
    pub fn commit_interval(&self) -> Duration {
        self.checkpoint.as_ref().and_then(|checkpoint| checkpoint.interval).unwrap_or(Span::seconds(1)).0
    }

    pub fn logs_blocks(&self) -> bool {
        self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.write_ahead_log)
    }

    /// The sinks, and `deadLetter` as one more.
    pub fn outlets(&self) -> Vec<Sink> {
        self.sinks.iter().cloned().chain(self.dead_letter.as_ref().map(DeadLetter::as_sink)).collect()
    }

    /// Whether anything is carried from one batch to the next.
    pub fn remembers(&self) -> bool {
        self.steps.iter().any(Step::remembers) || self.has_changing_stream()
    }

    pub fn has_changing_stream(&self) -> bool {
        self.sources.iter().any(|source| source.changes.is_some()) || self.steps.iter().any(Step::gives_changes)
    }

    /// Whether it keeps state by key.
    pub fn has_keyed_state(&self) -> bool {
        let has_sessions = |step: &Step| step.window.as_ref().is_some_and(|window| window.gap.is_some());
        let is_keyed = |step: &Step| step.state.is_some() || step.continuous.is_some() || has_sessions(step);
        self.steps.iter().any(is_keyed) || self.has_changing_stream()
    }

    pub fn has_event_time(&self) -> bool {
        self.steps.iter().any(|step| step.event_time().is_some())
    }

    /// Whether every source has an end, and the job with them.
    pub fn is_backfill(&self) -> bool {
        let ends =
            |source: &Source| matches!(&source.connector, SourceConnector::Kafka(kafka) if kafka.end_at.is_some());
        self.sources.iter().all(ends)
    }

    /// Whether its readers may all go while it has no work.
    pub fn scales_to_zero(&self) -> bool {
        self.readers.autoscale.as_ref().is_some_and(|autoscale| autoscale.min == 0)
    }

    pub fn has_receivers(&self) -> bool {
        self.sources.iter().any(|source| source.connector.needs_receiver())
    }

    /// Whether the sink's output waits in the checkpoint for a commit, and is published after it.
    pub fn stages(&self, sink: &Sink) -> bool {
        match sink.connector.capabilities().staging {
            Staging::Always if self.checkpoint.is_some() => true,
            // A row that is written and then rolled back might never be deleted.
            Staging::OnRequest if sink.delivery.is_none() && sink.name != DEAD_LETTER => self.has_changing_stream(),
            Staging::Always | Staging::OnRequest => sink.delivery == Some(Delivery::ExactlyOnce),
            Staging::Required => true,
            Staging::Never => false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OnBadRecord {
    #[default]
    Fail,
    Skip,
}

/// Rates are records a second, for each reader and source.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Backpressure {
    /// With false, only maxRate and readers.bufferSize limit intake. Default: true.
    pub enabled: bool,
    /// The gains of the rate estimator.
    pub pid: PidGains,
    /// The lowest limit, in records a second for each reader and source. Default: 100.
    pub min_rate: f64,
    /// The highest limit, in records a second for each reader and source. It outranks minRate. Default: none.
    pub max_rate: Option<f64>,
    /// The limit until a first batch has been measured. Default: minRate.
    pub initial_rate: Option<f64>,
}

impl Default for Backpressure {
    fn default() -> Self {
        Self { enabled: true, pid: PidGains::default(), min_rate: 100.0, max_rate: None, initial_rate: None }
    }
}

/// The gains mean what they do in Spark's PID rate estimator.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct PidGains {
    /// Weight of the gap between the limit and the measured speed. Default: 1.
    #[schemars(range(min = 0))]
    pub proportional: f64,
    /// Weight of the records that the scheduling delay stands for. Default: 0.2.
    #[schemars(range(min = 0))]
    pub integral: f64,
    /// Weight of the change in that gap. Default: 0.
    #[schemars(range(min = 0))]
    pub derived: f64,
}

impl Default for PidGains {
    fn default() -> Self {
        Self { proportional: 1.0, integral: 0.2, derived: 0.0 }
    }
}

/// A checkpoint outranks startFrom, outlives its job, and belongs to one namespace and name.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Checkpoint {
    /// A directory, or an s3://, gs:// or az:// URL.
    pub path: Option<String>,
    /// A claim that every pod can mount, in place of path.
    pub volume_claim: Option<String>,
    /// Settings of the object store, such as endpoint, region and access_key_id.
    pub options: BTreeMap<String, Scalar>,
    /// How often progress is committed. Default: every batch, at most once a second.
    pub interval: Option<Span>,
    /// Stores each block of a source that cannot be read again before it counts as received. Default: false.
    pub write_ahead_log: bool,
}

/// Where pods mount `checkpoint.volumeClaim`.
pub const CHECKPOINT_MOUNT: &str = "/var/lib/weir-checkpoint";
