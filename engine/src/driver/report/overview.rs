//! What the status page shows.

use std::{collections::VecDeque, time::Duration};

use serde::Serialize;
use serde_json::{Value, json};
use weir_checkpoint::commit::{Commit, Outbox};
use weir_crds::{Bottleneck, Deployed, DriverStatus};
use weir_protocol::Timestamp;

use super::{Report, graph};

const SHOWN_BATCHES: usize = 300;
const KEPT_ERRORS: usize = 20;
const KEPT_COMMITS: usize = 5;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CommitSummary {
    number: u64,
    time_ms: Timestamp,
    took_ms: u64,
    state_files: usize,
    unpublished_rows: u64,
}

/// Newest first. One that comes again moves to the front.
#[derive(Debug, Default)]
pub(super) struct Errors(VecDeque<Error>);

#[derive(Debug)]
struct Error {
    message: String,
    time: Timestamp,
    times: u64,
}

impl Errors {
    pub fn note(&mut self, message: &str, time: Timestamp) {
        let earlier = self.0.iter().position(|error| error.message == message).and_then(|index| self.0.remove(index));
        let times = earlier.map_or(0, |error| error.times) + 1;
        self.0.push_front(Error { message: message.to_owned(), time, times });
        self.0.truncate(KEPT_ERRORS);
    }
}

impl Report {
    /// An edit of the rates brings a new generation, and no new driver.
    pub fn deployed(&self, generation: Option<u64>, deployed: Option<Deployed>) {
        let mut state = self.0.state.lock();
        (state.generation, state.deployed) = (generation, deployed);
    }

    pub(in crate::driver) fn commit_written(&self, commit: &Commit, took: Duration) {
        let summary = CommitSummary {
            number: commit.number,
            time_ms: Timestamp::now(),
            took_ms: took.as_millis() as u64,
            state_files: commit.state_files().count(),
            unpublished_rows: commit.outputs.values().map(Outbox::rows).sum(),
        };
        let commits = &mut self.0.state.lock().commits;
        commits.push_front(summary);
        commits.truncate(KEPT_COMMITS);
    }

    pub(in crate::driver) fn overview(&self) -> Value {
        let status = DriverStatus { stored: None, ..self.status() };
        let job = &self.0.job;
        let state = self.0.state.lock();
        let errors =
            state.errors.0.iter().map(
                |error| json!({"message": self.redact(&error.message), "timeMs": error.time, "times": error.times}),
            );
        let now = Timestamp::now();
        let sources = state.sources.iter().map(|(name, figures)| {
            let lag_seconds = figures.backlog.map(|_| figures.arrivals.lag_seconds(now));
            json!({"name": name, "backlog": figures.backlog, "lagSeconds": lag_seconds, "partitions": figures.partitions.shown()})
        });
        let is_behind = !status.throttled.is_empty()
            || matches!(status.bottleneck, Some(Bottleneck::FixedCost(_)))
            || status.scheduling_delay_ms as i64 > self.0.interval.0;
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "generation": state.generation,
            "deployed": state.deployed,
            "sources": sources.collect::<Vec<_>>(),
            "commits": job.spec.checkpoint.is_some().then_some(&state.commits),
            "namespace": job.namespace,
            "name": job.name,
            "timeMs": now,
            "intervalMs": self.0.interval,
            "verdict": verdict(&status),
            "status": status,
            "graph": graph::marked(&state.graph, &status, is_behind, &self.0.metrics),
            "batches": state.batches.range(state.batches.len().saturating_sub(SHOWN_BATCHES)..).collect::<Vec<_>>(),
            "watermarks": state.watermarks,
            "readers": state.members,
            "errors": errors.collect::<Vec<_>>(),
        })
    }
}

/// One sentence on what limits the job.
fn verdict(status: &DriverStatus) -> String {
    let waiting = status.throttled.join(" and ");
    match (&status.failure, status.troubles.first(), &status.bottleneck) {
        (Some(failure), ..) => format!("The job has stopped, and will try again: {failure}."),
        (_, Some(trouble), _) => format!("The job is waiting for {trouble}."),
        _ if status.readers == 0 => "The job is waiting for a reader.".to_owned(),
        (.., Some(cause @ Bottleneck::FixedCost(_))) => format!("The job cannot keep to its interval: {cause}."),
        (.., Some(cause)) if !waiting.is_empty() => format!("Records wait in {waiting}, since {cause}."),
        _ if !status.ready && status.scheduling_delay_ms > 0 => "The present batch is not completing.".to_owned(),
        _ if let Some(held) = &status.watermark_held => format!("The job keeps up, but {held}."),
        (.., None) => "The job is waiting for its first batch.".to_owned(),
        _ => "The job keeps up, so only its sources limit it.".to_owned(),
    }
}
