//! What the driver shows of itself: metrics, recent batches, and its status.

mod metrics;
mod notices;
mod overview;
mod sources;
mod watermarks;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde::Serialize;
use weir_crds::{Bottleneck, DriverStatus, Job};
use weir_protocol::{Backoff, Troubles, now_ms, process, wire::Tally};

use self::{
    metrics::{Metrics, set_or_remove},
    overview::{Errors, Node},
};
use super::batch::Batch;
use crate::edit::Stored;

const KEPT_BATCHES: usize = 1_000;
/// The input rate and the throttling in the status are those of about this long.
const RECENT_MS: i64 = 5_000;
const REJECTED_BY_SOURCE: &str = "Undecodable";
const REJECTED_BY_SINK: &str = "Refused";
const AFTER_LOSS: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));

/// An entry of `/api/batches`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BatchSummary {
    id: u64,
    time_ms: i64,
    records: u64,
    scheduling_delay_ms: u64,
    processing_ms: u64,
    rate_limit: Option<f64>,
    backlog: Option<u64>,
}

impl BatchSummary {
    pub fn new(batch: &Batch, records: u64, delay: Duration, processing: Duration) -> Self {
        let (scheduling_delay_ms, processing_ms) = (delay.as_millis() as u64, processing.as_millis() as u64);
        Self {
            id: batch.id,
            time_ms: batch.time_ms,
            records,
            scheduling_delay_ms,
            processing_ms,
            rate_limit: batch.rate_limit,
            backlog: None,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ReaderFigures {
    pub name: String,
    pub state: &'static str,
    pub executor_bytes: Option<u64>,
    pub receiver_bytes: Option<u64>,
    #[serde(skip)]
    pub troubles: Vec<String>,
}

#[derive(Default)]
struct SourceFigures {
    limit: Option<f64>,
    backlog: Option<u64>,
    throttled_ms: Option<i64>,
}

struct State {
    batches: VecDeque<BatchSummary>,
    sources: BTreeMap<String, SourceFigures>,
    has_begun: bool,
    readers: usize,
    last_delay: Duration,
    bottleneck: Option<Bottleneck>,
    /// The tick of a batch that waits, or the moment since which none can be cut.
    waiting_since_ms: Option<i64>,
    /// Up to when the running batch has been counted as busy time.
    busy_since_ms: Option<i64>,
    failure: Option<String>,
    roster: Vec<ReaderFigures>,
    graph: Vec<Node>,
    errors: Errors,
    watermarks: Vec<watermarks::Shown>,
    watermark_held: Option<String>,
    state_incomplete: Option<String>,
    state_dropped: Option<String>,
    stored: Option<serde_json::Value>,
    /// Why the job last rolled back, and how often it has since a batch finished.
    losses: (String, usize),
    after_loss: Backoff,
}

struct Shared {
    job: Job,
    interval_ms: i64,
    metrics: Metrics,
    troubles: Troubles,
    state: Mutex<State>,
}

#[derive(Clone)]
pub struct Report(Arc<Shared>);

impl Report {
    pub fn new(job: &Job) -> anyhow::Result<Self> {
        let state = State {
            batches: VecDeque::new(),
            sources: BTreeMap::new(),
            has_begun: false,
            readers: 0,
            last_delay: Duration::ZERO,
            bottleneck: None,
            waiting_since_ms: None,
            busy_since_ms: None,
            failure: None,
            roster: Vec::new(),
            graph: Vec::new(),
            errors: Errors::default(),
            watermarks: Vec::new(),
            watermark_held: None,
            state_incomplete: None,
            state_dropped: None,
            stored: None,
            losses: (String::new(), 0),
            after_loss: AFTER_LOSS,
        };
        let shared = Shared {
            job: job.clone(),
            interval_ms: job.spec.batch_interval.as_millis(),
            metrics: Metrics::new(job)?,
            troubles: Troubles::default(),
            state: Mutex::new(state),
        };
        let report = Self(Arc::new(shared));
        // Counters start at 0, so that a rate over their first rise is not empty.
        for source in &job.spec.sources {
            report.read(&source.name, 0, 0);
            report.source_tally(&source.name, &Tally::default());
            report.throttled(&source.name, 0.0, 0);
        }
        job.spec.outlets().iter().for_each(|sink| report.wrote(&sink.name, 0, 0));
        Ok(report)
    }

    pub fn status(&self) -> DriverStatus {
        let (now, interval_ms) = (now_ms(), self.0.interval_ms);
        let state = self.0.state.lock();
        let mut troubles: BTreeSet<String> =
            self.0.troubles.messages().into_iter().chain(state.reader_troubles().cloned()).collect();
        troubles.extend((state.losses.1 > 2).then(|| state.losses.0.clone()));
        let recent_ms = RECENT_MS.max(2 * interval_ms);
        let is_throttled = |figures: &SourceFigures| figures.throttled_ms.is_some_and(|at_ms| now - at_ms <= recent_ms);
        let delay = state.scheduling_delay(now);
        // With a long interval, a job is not kept waiting for its first batch to be called ready.
        let completing = (!state.batches.is_empty() && state.losses.1 == 0 || interval_ms > 10_000)
            && (delay.as_millis() as i64) < 30_000.max(10 * interval_ms);
        DriverStatus {
            fingerprint: self.0.job.fingerprint.clone(),
            stored: state.stored.clone(),
            ready: completing && state.readers > 0 && troubles.is_empty() && state.failure.is_none(),
            failure: state.failure.as_deref().map(|failure| self.redact(failure)),
            troubles: troubles.iter().map(|trouble| self.redact(trouble)).collect(),
            readers: state.readers,
            input_rate: state.input_rate(interval_ms, now),
            rate_limit: state.sources.values().map(|figures| figures.limit).sum(),
            scheduling_delay_ms: delay.as_millis() as u64,
            backlog: state.backlog(),
            bottleneck: state.bottleneck.clone(),
            watermark_held: state.watermark_held.as_deref().map(|held| self.redact(held)),
            state_incomplete: state.state_incomplete.clone(),
            state_dropped: state.state_dropped.clone(),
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
        failure.iter().for_each(|failure| state.errors.note(failure, now_ms()));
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
        let (now, metrics) = (now_ms(), &self.0.metrics);
        let mut state = self.0.state.lock();
        metrics.scheduling_delay.set(state.scheduling_delay(now).as_secs_f64());
        metrics.time.set(now as f64 / 1e3);
        let largest = |of: fn(&ReaderFigures) -> Option<u64>| state.roster.iter().filter_map(of).max();
        for (container, bytes) in [
            ("driver", process::own_bytes()),
            ("executor", largest(|reader| reader.executor_bytes)),
            ("receiver", largest(|reader| reader.receiver_bytes)),
        ] {
            set_or_remove(&metrics.memory, container, bytes.map(|bytes| bytes as f64));
        }
        let busy = state.busy_since_ms.is_some();
        self.count_busy(&mut state, busy, now);
        metrics.render()
    }

    fn count_busy(&self, state: &mut State, busy_from_now: bool, now: i64) {
        let since_ms = std::mem::replace(&mut state.busy_since_ms, busy_from_now.then_some(now));
        self.0.metrics.busy.inc_by(since_ms.map_or(0, |since_ms| (now - since_ms).max(0)) as f64 / 1e3);
    }

    pub(super) fn troubles(&self) -> &Troubles {
        &self.0.troubles
    }

    pub(super) fn has_troubles(&self) -> bool {
        !self.0.troubles.messages().is_empty() || self.0.state.lock().reader_troubles().next().is_some()
    }

    pub(super) fn readers(&self, roster: Vec<ReaderFigures>) {
        let mut state = self.0.state.lock();
        let old = std::mem::replace(&mut state.roster, roster);
        let is_new = |trouble: &&String| old.iter().all(|reader| !reader.troubles.contains(trouble));
        let new: Vec<String> = state.reader_troubles().filter(is_new).cloned().collect();
        new.iter().for_each(|trouble| state.errors.note(trouble, now_ms()));
    }

    /// Adds the driver's own troubles to the last errors, for as long as it is polled.
    pub(super) async fn note_troubles(self) {
        let (mut changes, mut old) = (self.0.troubles.changes(), Vec::new());
        loop {
            let present = self.0.troubles.messages();
            for trouble in present.iter().filter(|trouble| !old.contains(*trouble)) {
                self.0.state.lock().errors.note(trouble, now_ms());
            }
            old = present;
            let Ok(()) = changes.changed().await else { return };
        }
    }

    /// Notes a rollback, and returns how long to pause before the next epoch.
    pub(super) fn lost(&self, cause: &str) -> Duration {
        let mut state = self.0.state.lock();
        state.losses = (cause.to_owned(), state.losses.1 + 1);
        state.errors.note(cause, now_ms());
        state.after_loss.delay()
    }

    pub(super) fn committed(&self, now: i64) {
        self.0.metrics.last_commit.set(now as f64 / 1e3);
        self.0.state.lock().has_begun = true;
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
            if let Some(cause) = &tally.first_rejection {
                errors.note(&format!("source {}: rejected a record; {cause}", node.id), now_ms());
            }
        }
    }

    pub(super) fn wrote(&self, sink: &str, rows: u64, rejected: u64) {
        self.0.metrics.sink_records.with_label_values(&[sink]).inc_by(rows);
        self.0.metrics.rejected.with_label_values(&[sink, REJECTED_BY_SINK]).inc_by(rejected);
    }

    pub(super) fn state(&self, step: &str, keys: u64, bytes: u64) {
        self.0.metrics.state_keys.with_label_values(&[step]).set(keys as f64);
        self.0.metrics.state_bytes.with_label_values(&[step]).set(bytes as f64);
    }

    pub(super) fn throttled(&self, source: &str, seconds: f64, now: i64) {
        self.0.metrics.source_throttled.with_label_values(&[source]).inc_by(seconds.max(0.0));
        let mut state = self.0.state.lock();
        let figures = state.sources.entry(source.to_owned()).or_default();
        figures.throttled_ms = (seconds > 0.0).then_some(now).or(figures.throttled_ms);
    }

    pub(super) fn source(&self, source: &str, limit: Option<f64>, backlog: Option<u64>, partitions: Option<usize>) {
        let metrics = &self.0.metrics;
        set_or_remove(&metrics.source_limit, source, limit);
        set_or_remove(&metrics.source_backlog, source, backlog.map(|records| records as f64));
        set_or_remove(&metrics.source_partitions, source, partitions.map(|count| count as f64));
        if let Some(figures) = self.0.state.lock().sources.get_mut(source) {
            (figures.limit, figures.backlog) = (limit, backlog);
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

    pub(super) fn finished(&self, mut summary: BatchSummary, processing: Duration, now: i64) {
        self.0.metrics.processing.observe(processing.as_secs_f64());
        self.0.metrics.last_batch.set(now as f64 / 1e3);
        let mut state = self.0.state.lock();
        (state.losses.1, state.after_loss) = (0, AFTER_LOSS);
        summary.backlog = state.backlog();
        // A batch's early parts make one entry with it.
        if let Some(part) = state.batches.pop_back_if(|last| last.time_ms == summary.time_ms) {
            summary.records += part.records;
            summary.processing_ms += part.processing_ms;
        }
        if state.batches.len() == KEPT_BATCHES {
            state.batches.pop_front();
        }
        state.batches.push_back(summary);
    }

    pub(super) fn epoch(&self, readers: usize, buffered: u64, waiting_since_ms: Option<i64>, busy: bool, now: i64) {
        self.0.metrics.readers.set(readers as f64);
        self.0.metrics.buffered.set(buffered as f64);
        let mut state = self.0.state.lock();
        // A job that has run, and now cannot cut batches, is falling behind all the same.
        let stalled = (readers == 0 && !state.batches.is_empty()).then(|| state.waiting_since_ms.unwrap_or(now));
        (state.readers, state.waiting_since_ms) = (readers, waiting_since_ms.or(stalled));
        self.count_busy(&mut state, busy, now);
    }

    pub(super) fn between_epochs(&self, now: i64) {
        self.epoch(0, 0, None, false, now);
    }
}

impl State {
    fn reader_troubles(&self) -> impl Iterator<Item = &String> {
        self.roster.iter().flat_map(|reader| &reader.troubles)
    }

    fn backlog(&self) -> Option<u64> {
        self.sources.values().map(|figures| figures.backlog).sum()
    }

    fn scheduling_delay(&self, now: i64) -> Duration {
        let waited = self.waiting_since_ms.map_or(0, |since_ms| (now - since_ms).max(0));
        self.last_delay.max(Duration::from_millis(waited as u64))
    }

    /// Over the last few batches. It falls while no batch finishes.
    fn input_rate(&self, interval_ms: i64, now: i64) -> f64 {
        let Some(last) = self.batches.back() else { return 0.0 };
        let recent = self.batches.iter().rev().take_while(|batch| last.time_ms - batch.time_ms < RECENT_MS);
        let (count, records) = recent.fold((0, 0), |(count, records), batch| (count + 1, records + batch.records));
        let before = self.batches.iter().rev().nth(count).map(|batch| batch.time_ms);
        let from_ms = before.unwrap_or(self.batches[0].time_ms - interval_ms);
        records as f64 * 1e3 / (last.time_ms.max(now - 3 * interval_ms) - from_ms).max(1) as f64
    }
}
