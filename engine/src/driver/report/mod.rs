//! What the driver shows of itself: metrics, recent batches, and its status.

mod graph;
mod lag;
mod metrics;
mod notices;
mod overview;
mod partitions;
mod readiness;
mod sources;
mod watermarks;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};
use weir_protocol::Warnings;

use parking_lot::Mutex;
use serde::Serialize;
use weir_checkpoint::commit::{Commit, Snapshot};
use weir_crds::{Bottleneck, Deployed, DriverStatus, Job, SnapshotStatus};
use weir_protocol::{
    Millis, Timestamp, Troubles, process,
    wire::{Client, Tally},
};

use self::{
    graph::Node,
    lag::Arrivals,
    metrics::{Metrics, set_or_remove},
    overview::{CommitSummary, Errors},
    partitions::Partitions,
};
pub(super) use self::{partitions::PartitionFigures, readiness::Work};
use crate::{edit::Stored, exec::task::StoreUse, steps::StateSize};

const KEPT_BATCHES: usize = 1_000;
/// The input rate and the throttling in the status are those of about this long.
const RECENT: Millis = Millis::seconds(5);
const REJECTED_BY_SOURCE: &str = "Undecodable";
const REJECTED_BY_STEP: &str = "QueryFailed";
const REJECTED_BY_SINK: &str = "Refused";

/// An entry of `/api/batches`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BatchSummary {
    pub id: u64,
    #[serde(rename = "timeMs")]
    pub time: Timestamp,
    pub records: u64,
    pub scheduling_delay_ms: u64,
    pub processing_ms: u64,
    pub rate_limit: Option<f64>,
    pub backlog: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReaderFigures {
    pub name: String,
    pub state: &'static str,
    pub executor_bytes: Option<u64>,
    pub receiver_bytes: Option<u64>,
    /// Of the executor, and of the receiver.
    #[serde(skip)]
    pub cpu_ms: [Option<u64>; 2],
    #[serde(skip)]
    pub troubles: Vec<String>,
    #[serde(skip)]
    pub clients: Vec<Client>,
}

#[derive(Default)]
struct SourceFigures {
    limit: Option<f64>,
    backlog: Option<u64>,
    throttled_at: Option<Timestamp>,
    arrivals: Arrivals,
    partitions: Partitions,
}

#[derive(Default)]
struct State {
    batches: VecDeque<BatchSummary>,
    sources: BTreeMap<String, SourceFigures>,
    has_begun: bool,
    is_completed: bool,
    readers: usize,
    last_delay: Duration,
    bottleneck: Option<Bottleneck>,
    /// The tick of a batch that waits, or the moment since which none can be cut.
    waiting_since: Option<Timestamp>,
    /// Up to when the running batch has been counted as busy time.
    busy_since: Option<Timestamp>,
    failure: Option<String>,
    members: Vec<ReaderFigures>,
    graph: Vec<Node>,
    errors: Errors,
    late_warnings: Warnings,
    watermarks: Vec<watermarks::Shown>,
    watermark_held: Option<String>,
    state_incomplete: Option<String>,
    state_dropped: Option<String>,
    restored: Option<String>,
    snapshots: Option<Vec<SnapshotStatus>>,
    /// The sinks that have not been reached yet, each with the last cause.
    unreached: BTreeMap<String, Option<String>>,
    work: Work,
    idle_since: Option<Timestamp>,
    readers_for_state: usize,
    /// Why batches wait for more readers.
    state_shortage: Option<String>,
    stored: Option<serde_json::Value>,
    /// Why the job last rolled back.
    last_loss: String,
    /// How often it has since a batch finished.
    losses: usize,
    /// Newest first.
    commits: VecDeque<CommitSummary>,
    generation: Option<u64>,
    /// `None` off a cluster.
    deployed: Option<Deployed>,
}

struct Shared {
    job: Job,
    interval: Millis,
    metrics: Metrics,
    troubles: Troubles,
    state: Mutex<State>,
}

#[derive(Clone)]
pub struct Report(Arc<Shared>);

impl Report {
    pub fn new(job: &Job) -> anyhow::Result<Self> {
        let state = State { generation: job.generation, ..State::default() };
        let shared = Shared {
            job: job.clone(),
            interval: job.spec.batch_interval.into(),
            metrics: Metrics::new(job)?,
            troubles: Troubles::default(),
            state: Mutex::new(state),
        };
        let report = Self(Arc::new(shared));
        // Counters start at 0, so that a rate over their first rise is not empty.
        for source in &job.spec.sources {
            report.read(&source.name, 0, 0);
            report.source_tally(&source.name, &Tally::default());
            report.throttled(&source.name, 0.0, Timestamp::UNIX_EPOCH);
        }
        job.spec.outlets().iter().for_each(|sink| report.wrote(&sink.name, 0, 0));
        Ok(report)
    }

    pub fn status(&self) -> DriverStatus {
        let now = Timestamp::now();
        let interval = self.0.interval;
        let state = self.0.state.lock();
        let mut troubles: BTreeSet<String> =
            self.0.troubles.messages().into_iter().chain(state.reader_troubles().cloned()).collect();
        troubles.extend(state.state_shortage.iter().chain(state.unreached.values().flatten()).cloned());
        if state.losses > 2 {
            troubles.insert(state.last_loss.clone());
        }
        let recent = RECENT.max(interval * 2);
        let is_throttled = |figures: &SourceFigures| figures.throttled_at.is_some_and(|at| now - at <= recent);
        let delay = state.scheduling_delay(now);
        // With a long interval, a job is not kept waiting for its first batch to be called ready.
        let completing = (!state.batches.is_empty() && state.losses == 0 || interval > Millis::seconds(10))
            && Millis::from(delay) < Millis::seconds(30).max(interval * 10);
        DriverStatus {
            fingerprint: self.0.job.fingerprint.clone(),
            stored: state.stored.clone(),
            completed: state.is_completed && state.failure.is_none(),
            ready: (completing || state.is_completed)
                && state.readers > 0
                && troubles.is_empty()
                && state.unreached.is_empty()
                && state.failure.is_none(),
            failure: state.failure.as_deref().map(|failure| self.redact(failure)),
            troubles: troubles.iter().map(|trouble| self.redact(trouble)).collect(),
            readers: state.readers,
            readers_for_state: state.readers_for_state,
            input_rate: state.input_rate(interval, now),
            rate_limit: state.sources.values().map(|figures| figures.limit).sum(),
            scheduling_delay_ms: delay.as_millis() as u64,
            backlog: state.backlog(),
            bottleneck: state.bottleneck.clone(),
            watermark_held: state.watermark_held.as_deref().map(|held| self.redact(held)),
            state_incomplete: state.state_incomplete.clone(),
            state_dropped: state.state_dropped.clone(),
            restored: state.restored.as_deref().map(|note| self.redact(note)),
            snapshots: state.snapshots.clone(),
            idle_ms: (state.work != Work::Unknown)
                .then(|| state.idle_since.map_or(0, |since| (now - since).0.max(1) as u64)),
            due_in_ms: match state.work {
                Work::None { due } => due.map(|due| (due - now).0.max(0) as u64),
                Work::Unknown | Work::Waiting => None,
            },
            throttled: state
                .sources
                .iter()
                .filter(|(_, figures)| is_throttled(figures))
                .map(|(name, _)| name.clone())
                .collect(),
        }
    }

    /// Makes the status say that the job has failed, or that it no longer has.
    pub fn failed(&self, failure: Option<String>) {
        let mut state = self.0.state.lock();
        failure.iter().for_each(|failure| state.errors.note(failure, Timestamp::now()));
        state.failure = failure;
    }

    fn redact(&self, message: &str) -> String {
        self.0.job.secrets.redact(message).into_owned()
    }

    pub(super) fn stores(&self, stored: Stored) {
        if self.0.job.spec.checkpoint.is_some() {
            self.0.state.lock().stored = serde_json::to_value(stored).ok();
        }
    }

    pub(super) fn is_serving(&self) -> bool {
        let state = self.0.state.lock();
        state.has_begun && state.failure.is_none()
    }

    pub(super) fn batches(&self) -> Vec<BatchSummary> {
        self.0.state.lock().batches.iter().cloned().collect()
    }

    pub(super) fn render_metrics(&self) -> String {
        let now = Timestamp::now();
        let metrics = &self.0.metrics;
        let mut state = self.0.state.lock();
        metrics.scheduling_delay.set(state.scheduling_delay(now).as_secs_f64());
        metrics.time.set(now.as_secs_f64());
        let largest = |of: fn(&ReaderFigures) -> Option<u64>| state.members.iter().filter_map(of).max();
        for (container, bytes) in [
            ("driver", process::own_bytes()),
            ("executor", largest(|reader| reader.executor_bytes)),
            ("receiver", largest(|reader| reader.receiver_bytes)),
        ] {
            set_or_remove(&metrics.memory, container, bytes.map(|bytes| bytes as f64));
        }
        for (source, figures) in &state.sources {
            set_or_remove(&metrics.source_lag, source, figures.backlog.map(|_| figures.arrivals.lag_seconds(now)));
        }
        let own_cpu = metrics.cpu.with_label_values(&["driver"]);
        own_cpu.inc_by((process::cpu_time("self").unwrap_or_default().as_secs_f64() - own_cpu.get()).max(0.0));
        metrics.client.reset();
        for Client { origin, name } in state.members.iter().flat_map(|reader| &reader.clients) {
            metrics.client.with_label_values(&[origin, name]).set(1.0);
        }
        let busy = state.busy_since.is_some();
        self.count_busy(&mut state, busy, now);
        metrics.render()
    }

    fn count_busy(&self, state: &mut State, busy_from_now: bool, now: Timestamp) {
        let since = std::mem::replace(&mut state.busy_since, busy_from_now.then_some(now));
        self.0.metrics.busy.inc_by(since.map_or(0.0, |since| now.duration_since(since).as_secs_f64()));
    }

    pub(super) fn troubles(&self) -> &Troubles {
        &self.0.troubles
    }

    pub(super) fn readers(&self, members: Vec<ReaderFigures>) {
        let mut state = self.0.state.lock();
        let old = std::mem::replace(&mut state.members, members);
        for reader in &state.members {
            let Some(before) = old.iter().find(|before| before.name == reader.name) else { continue };
            for (place, process) in ["executor", "receiver"].into_iter().enumerate() {
                if let (Some(before), Some(now)) = (before.cpu_ms[place], reader.cpu_ms[place]) {
                    self.0.metrics.cpu.with_label_values(&[process]).inc_by(now.saturating_sub(before) as f64 / 1e3);
                }
            }
        }
        let is_new = |trouble: &&String| old.iter().all(|reader| !reader.troubles.contains(trouble));
        let new: Vec<String> = state.reader_troubles().filter(is_new).cloned().collect();
        new.iter().for_each(|trouble| state.errors.note(trouble, Timestamp::now()));
    }

    /// Adds the driver's own troubles to the last errors, for as long as it is polled.
    pub(super) async fn note_troubles(self) {
        let mut changes = self.0.troubles.changes();
        let mut old = Vec::new();
        loop {
            let present = self.0.troubles.messages();
            for trouble in present.iter().filter(|trouble| !old.contains(*trouble)) {
                self.0.state.lock().errors.note(trouble, Timestamp::now());
            }
            old = present;
            let Ok(()) = changes.changed().await else { return };
        }
    }

    /// Notes a rollback.
    pub(super) fn lost(&self, cause: &str) {
        let mut state = self.0.state.lock();
        state.last_loss = cause.to_owned();
        state.losses += 1;
        state.errors.note(cause, Timestamp::now());
    }

    pub(super) fn committed(&self, commit: &Commit, now: Timestamp) {
        self.0.metrics.last_commit.set(now.as_secs_f64());
        let shown = |snapshot: &Snapshot| {
            let time = snapshot.taken_at.round_down(Millis::seconds(1)).to_string();
            SnapshotStatus { name: snapshot.name.clone(), time }
        };
        let mut state = self.0.state.lock();
        (state.has_begun, state.snapshots) = (true, Some(commit.snapshots.iter().map(shown).collect()));
    }

    pub(super) fn read(&self, source: &str, records: u64, rejected: u64) {
        self.0.metrics.source_records.with_label_values(&[source]).inc_by(records);
        self.0.metrics.rejected.with_label_values(&[source, REJECTED_BY_SOURCE]).inc_by(rejected);
    }

    pub(super) fn counted(&self, tallies: &BTreeMap<String, Tally>) {
        for source in &self.0.job.spec.sources {
            if let Some(tally) = tallies.get(&source.name) {
                self.source_tally(&source.name, tally);
            }
        }
        let State { graph, errors, .. } = &mut *self.0.state.lock();
        for (node, tally) in graph.iter_mut().filter_map(|node| tallies.get(&node.id).map(|tally| (node, tally))) {
            node.count(tally.records, &self.0.metrics);
            if node.is_source()
                && let Some(cause) = &tally.first_rejection
            {
                errors.note(&format!("source {}: rejected a record; {cause}", node.id), Timestamp::now());
            }
            if let Some(cause) = &tally.first_failure {
                self.0.metrics.rejected.with_label_values(&[&node.id, REJECTED_BY_STEP]).inc_by(tally.failed);
                let kind = if node.is_source() { "source" } else { "step" };
                errors.note(&format!("{kind} {}: failed on a row; {cause}", node.id), Timestamp::now());
            }
        }
    }

    pub(super) fn wrote(&self, sink: &str, rows: u64, rejected: u64) {
        self.0.metrics.sink_records.with_label_values(&[sink]).inc_by(rows);
        self.0.metrics.rejected.with_label_values(&[sink, REJECTED_BY_SINK]).inc_by(rejected);
        if rows > 0 {
            self.sink_tried(sink, None);
        }
    }

    pub(super) fn state(&self, step: &str, size: &StateSize, compacted_bytes: u64) {
        let metrics = &self.0.metrics;
        if let Some(node) = self.0.state.lock().graph.iter_mut().find(|node| node.id == step) {
            node.holds(size);
        }
        metrics.state_keys.with_label_values(&[step]).set(size.entries as f64);
        metrics.state_bytes.with_label_values(&[step]).set(size.bytes as f64);
        metrics.state_stored.with_label_values(&[step]).set(size.stored_bytes as f64);
        metrics.state_compacted.with_label_values(&[step]).inc_by(compacted_bytes);
    }

    pub(super) fn used_store(&self, store: StoreUse) {
        self.0.metrics.store_wait.inc_by(store.waited.as_secs_f64());
        self.0.metrics.state_fetched.inc_by(store.fetched_bytes as f64);
    }

    pub(super) fn throttled(&self, source: &str, seconds: f64, now: Timestamp) {
        self.0.metrics.source_throttled.with_label_values(&[source]).inc_by(seconds.max(0.0));
        let mut state = self.0.state.lock();
        let figures = state.sources.entry(source.to_owned()).or_default();
        figures.throttled_at = (seconds > 0.0).then_some(now).or(figures.throttled_at);
    }

    pub(super) fn source(&self, source: &str, limit: Option<f64>, backlog: Option<u64>, partitions: Option<usize>) {
        let metrics = &self.0.metrics;
        set_or_remove(&metrics.source_limit, source, limit);
        set_or_remove(&metrics.source_backlog, source, backlog.map(|records| records as f64));
        set_or_remove(&metrics.source_partitions, source, partitions.map(|count| count as f64));
        if let Some(figures) = self.0.state.lock().sources.get_mut(source) {
            figures.limit = limit;
            figures.backlog = backlog;
            let processed = metrics.source_records.with_label_values(&[source]).get();
            figures.arrivals.note(processed, backlog.unwrap_or(0), Timestamp::now());
        }
    }

    pub(super) fn bottleneck(&self, bottleneck: Option<Bottleneck>) {
        self.0.state.lock().bottleneck = bottleneck;
    }

    /// `delay` is `None` for an early part, which has no tick.
    pub(super) fn started(&self, delay: Option<Duration>) {
        let mut state = self.0.state.lock();
        state.last_delay = delay.unwrap_or(state.last_delay);
    }

    pub(super) fn finished(&self, mut summary: BatchSummary, processing: Duration, now: Timestamp) {
        self.0.metrics.processing.observe(processing.as_secs_f64());
        self.0.metrics.last_batch.set(now.as_secs_f64());
        let mut state = self.0.state.lock();
        state.losses = 0;
        if summary.records > 0 {
            state.idle_since = None;
        }
        summary.backlog = state.backlog();
        // A batch's early parts make one entry with it.
        if let Some(part) = state.batches.pop_back_if(|last| last.time == summary.time) {
            summary.records += part.records;
            summary.processing_ms += part.processing_ms;
        }
        if state.batches.len() == KEPT_BATCHES {
            state.batches.pop_front();
        }
        state.batches.push_back(summary);
    }

    pub(super) fn epoch(
        &self,
        readers: usize,
        buffered: u64,
        waiting_since: Option<Timestamp>,
        busy: bool,
        now: Timestamp,
    ) {
        self.0.metrics.readers.set(readers as f64);
        self.0.metrics.buffered.set(buffered as f64);
        let mut state = self.0.state.lock();
        // A job that has run, and now cannot cut batches, is falling behind all the same.
        let stalled = (readers == 0 && !state.batches.is_empty() && state.idle_since.is_none())
            .then(|| state.waiting_since.unwrap_or(now));
        state.readers = readers;
        state.waiting_since = waiting_since.or(stalled);
        self.count_busy(&mut state, busy, now);
    }

    pub(super) fn between_epochs(&self, now: Timestamp) {
        self.work(Work::Unknown, now);
        self.epoch(0, 0, None, false, now);
        self.completed(false);
    }
}

impl State {
    fn reader_troubles(&self) -> impl Iterator<Item = &String> {
        self.members.iter().flat_map(|reader| &reader.troubles)
    }

    fn backlog(&self) -> Option<u64> {
        self.sources.values().map(|figures| figures.backlog).sum()
    }

    fn scheduling_delay(&self, now: Timestamp) -> Duration {
        let waited = self.waiting_since.map_or(Duration::ZERO, |since| now.duration_since(since));
        self.last_delay.max(waited)
    }

    /// Over the last few batches. It falls while no batch finishes.
    fn input_rate(&self, interval: Millis, now: Timestamp) -> f64 {
        let Some(last) = self.batches.back() else { return 0.0 };
        let recent = self.batches.iter().rev().take_while(|batch| last.time - batch.time < RECENT);
        let (count, records) = recent.fold((0, 0), |(count, records), batch| (count + 1, records + batch.records));
        let before = self.batches.iter().rev().nth(count).map(|batch| batch.time);
        let from = before.unwrap_or(self.batches[0].time - interval);
        records as f64 / (last.time.max(now - interval * 3) - from).max(Millis::ONE).as_secs_f64()
    }
}
