//! Cuts, starts and finishes an epoch's batches.

use std::{sync::Arc, time::Duration};

use weir_connectors::tracker::FetchBudget;
use weir_crds::{IdleTimeout, Payload};
use weir_protocol::Timestamp;

use super::{Epoch, readers::needs_leaving_readers};
use crate::{
    driver::{
        machine::{
            BatchOrder, Command, FileProbe, Finished, Input, LagProbe, Mode, QueuedBlock, clock::Tick,
            commits::BatchRecord, messages::RangeRequest, shared::Shared,
        },
        report::BatchSummary,
    },
    edit::Stored,
    exec::Peer,
    pipeline::BatchPlan,
    rate::Measure,
    steps::{Ending, WatermarkInputs},
    time::{Moment, SourceLag},
};

/// After an outage, one batch runs the overdue windows of at most so many slides, so that commits keep coming.
const MOST_SLIDES_IN_A_BATCH: i64 = 100;

/// A batch that has been cut, or an early part of one.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    id: u64,
    time: Timestamp,
    /// `None` for an early part.
    pub tick_at: Option<Timestamp>,
    /// By source, in the job's order.
    pub blocks: Vec<Vec<QueuedBlock>>,
    /// The sum of the sources' limits while it was open.
    rate_limit: Option<f64>,
}

impl Batch {
    fn involves(&self, reader: &str) -> bool {
        self.blocks.iter().flatten().any(|block| block.reader.as_deref() == Some(reader))
    }
}

pub(super) struct Running {
    batch: Batch,
    pub peers: Vec<Peer>,
    /// The records of its largest source, at most.
    pub size: u64,
    delay: Duration,
    /// It closes what waits for a watermark, and is the last.
    closes: bool,
    only_catches_up: bool,
}

impl Epoch {
    pub(super) fn tick(&mut self, shared: &mut Shared, tick: Tick) {
        for source in &mut shared.sources {
            let seconds = source.tick();
            shared.report.throttled(&source.name, seconds, tick.at);
        }
        let is_open =
            !shared.is_draining && !self.has_closed && self.failure.is_none() && !shared.members.staying().is_empty();
        // A first batch waits for the first look at every source, so that files which are all there meet in it.
        let has_looked = shared.sources.iter().all(|source| source.survey.is_some()) || shared.has_troubles();
        if is_open && has_looked && self.waiting.is_none() {
            self.cut(shared, tick.batch_time, Some(tick.at));
            self.open_batch += 1;
            shared.sources.iter_mut().for_each(|source| source.highest_limit = None);
            self.send_limits(shared);
        }
    }

    pub(super) fn cut(&mut self, shared: &mut Shared, time: Timestamp, tick_at: Option<Timestamp>) {
        if time < shared.last_batch_time {
            shared.report.turned_back(shared.last_batch_time - time);
        }
        shared.last_batch += 1;
        shared.last_batch_time = time;
        let readers = shared.members.staying().len();
        let rate_limit = shared.sources.iter().map(|source| source.highest_limit.or(source.limit(readers))).sum();
        let sources = self.progress.iter_mut().zip(&shared.sources);
        let blocks = sources.map(|(progress, source)| progress.cut(source.rate.batch_ceiling())).collect();
        self.waiting = Some(Batch { id: shared.last_batch, time, tick_at, blocks, rate_limit });
    }

    pub(super) fn start(&mut self, shared: &mut Shared) {
        let now = shared.now;
        let (Some(batch), None) = (&self.waiting, &self.running) else { return };
        if self.commits.ledger.is_congested() {
            shared.pacing.hold(now.wall);
            return;
        }
        let nobody_stays = shared.members.staying().is_empty();
        let needs_all = nobody_stays || needs_leaving_readers(shared);
        let peers = shared.members.peers(|name, reader| !reader.leaving || needs_all || batch.involves(name));
        if peers.is_empty() {
            return;
        }
        // No reader will come to a job that is stopping, or that runs on one machine.
        let may_wait = shared.mode == Mode::Pod && !shared.is_draining && !nobody_stays;
        let shortage = shared.state_room.shortage(peers.len(), now.steady).filter(|_| may_wait);
        shared.report.state_shortage(shortage.as_deref());
        if shortage.is_some() || may_wait && shared.state_room.awaits_holders(peers.len(), now.steady) {
            return;
        }
        let catching_up = self.catch_up(shared);
        let only_catches_up = catching_up.is_some();
        let (Some(mut batch), Some(state)) = (catching_up.or_else(|| self.waiting.take()), self.state.take()) else {
            return;
        };

        let inputs: Vec<Input> =
            (0..batch.blocks.len()).map(|source| self.input(shared, source, &batch, peers.len())).collect();
        let size = inputs.iter().map(most_records).max().unwrap_or(0);
        if !shared.job.spec.has_receivers() {
            batch.rate_limit = shared.sources.iter().map(|source| source.limit(peers.len())).sum();
        }
        let ending =
            if shared.mode.resumes() && !shared.job.spec.is_backfill() { Ending::ForNow } else { Ending::ForGood };
        let watermark_inputs = WatermarkInputs {
            moment: Some(Moment { steady: now.steady.into(), wall: Some(now.wall) }),
            ending: self.is_closing.then_some(ending),
            ..WatermarkInputs::default()
        };
        let plan = BatchPlan {
            epoch: self.number,
            batch: batch.id,
            time: batch.time,
            is_tick: batch.tick_at.is_some(),
            only_catches_up,
            peers: peers.clone(),
            watermark_inputs,
            ..BatchPlan::default()
        };
        let small_batch = shared.width.small_batch();
        shared.command(Command::RunBatch(Box::new(BatchOrder { plan, inputs, small_batch, state })));
        let delay = batch.tick_at.map(|tick_at| now.wall.duration_since(tick_at));
        shared.report.started(delay);
        let closes = self.is_closing && !only_catches_up;
        self.running = Some(Running { batch, peers, size, delay: delay.unwrap_or_default(), closes, only_catches_up });
    }

    /// A batch without input, to run before the one that waits, if that has too many overdue windows before it.
    fn catch_up(&mut self, shared: &mut Shared) -> Option<Batch> {
        let overdue_since = self.state.as_ref()?.next_window_end()?;
        let time = overdue_since + shared.pipeline.shortest_slide()? * MOST_SLIDES_IN_A_BATCH;
        let waiting = self.waiting.as_mut().filter(|waiting| time < waiting.time)?;
        shared.last_batch += 1;
        let id = std::mem::replace(&mut waiting.id, shared.last_batch);
        Some(Batch { id, time, tick_at: None, blocks: Vec::new(), rate_limit: None })
    }

    fn input(&self, shared: &mut Shared, place: usize, batch: &Batch, readers: usize) -> Input {
        let takes_ranges = batch.tick_at.is_some() && !shared.is_draining;
        let may_be_stalled = shared.has_troubles() || !takes_ranges;
        let spec = &shared.job.spec;
        let source = &mut shared.sources[place];
        let progress = &self.progress[place];

        let mut ranges = None;
        if takes_ranges
            && !source.intake.needs_receiver()
            && let Some(mut survey) = source.survey.clone()
        {
            if !source.paused.is_empty() {
                Arc::make_mut(&mut survey).paused = source.paused.clone();
            }
            let budget = FetchBudget {
                records: source.range_quota(readers),
                bytes: spec.readers.buffer_size.0.saturating_mul(readers as u64),
                readers,
                per_partition: source.partition_quota(),
            };
            let backlog = source.backlog(&progress.processed.offsets);
            ranges = Some(RangeRequest { from: progress.processed.clone(), survey, backlog, budget });
        }

        let replays = source.intake.replays();
        let lag_probe = shared.pipeline.graph.watches(&source.name).then(|| {
            if replays {
                let before = Box::new(progress.processed.clone());
                let files = (source.payload == Payload::Files).then(|| FileProbe {
                    lists_all: spec.sources[place].idle_timeout == Some(IdleTimeout::Never),
                    preview_time: spec.batch_interval.0 / 2,
                });
                return LagProbe::Survey { before, files };
            }
            let is_stalled = may_be_stalled || source.is_throttled || !progress.waiting.is_empty();
            LagProbe::Known(SourceLag::Unlisted { connections: source.partitions().unwrap_or(readers), is_stalled })
        });
        Input { source: source.name.clone(), replays, blocks: batch.blocks[place].clone(), ranges, lag_probe }
    }

    pub(super) fn finish(&mut self, shared: &mut Shared, finished: Finished) {
        let Some(running) = self.running.take() else { return };
        let now = shared.now.wall;
        if running.closes {
            self.close_job(shared);
        }
        let records = finished.taken.iter().map(|taken| taken.records).sum();
        let size = finished.taken.iter().map(|taken| taken.records).max().unwrap_or(0);
        // Each rise of the ceiling risks a rollback, so more parts must not bring more rises.
        if running.batch.tick_at.is_some() {
            shared.with_ceiling(|ceiling| ceiling.finished(size));
        }
        if !running.only_catches_up {
            self.move_sources(shared, &running.batch, &finished);
            self.pace(shared, &running, &finished, records);
        }
        self.report_batch(shared, &running, &finished, records);
        shared.note_finished_batch();

        let names = shared.sources.iter().map(|source| source.name.clone());
        let record = BatchRecord {
            id: running.batch.id,
            time: running.batch.time,
            sources: names.zip(self.progress.iter().map(|progress| progress.processed.clone())).collect(),
            outputs: &finished.outputs,
            blocks: running.batch.blocks.into_iter().flatten().map(|block| block.id).collect(),
        };
        self.commits.record(record, now);
        let states = &finished.state.states;
        if records > 0 && self.handover.take().is_some() {
            let commit = self.commits.ledger.committed();
            shared.report.stores(Stored::of(&shared.job, commit, states, &shared.pipeline.graph, true));
        }
        shared.state_room.measure(states);
        shared.state_room.held_by(running.peers.len());
        self.commits.ledger.record_states(match &self.handover {
            Some(handover) => handover.after_empty_batch(states),
            None => states.clone(),
        });
        self.state = Some(finished.state);
    }

    fn move_sources(&mut self, shared: &mut Shared, batch: &Batch, finished: &Finished) {
        let now = shared.now.wall;
        for (place, taken) in finished.taken.iter().enumerate() {
            let source = &mut shared.sources[place];
            self.progress[place].finish(&batch.blocks[place], now);
            if let Some(largest) = batch.blocks[place].iter().map(QueuedBlock::records_or_guess).max() {
                source.rate.observe_block(largest);
            }
            source.pause_ahead(&finished.state.readings);
            if let Some(ranged) = &taken.ranged {
                self.progress[place].processed = ranged.progress.clone();
                source.is_throttled = ranged.held_back;
                let span = finished.processing.max(shared.job.spec.batch_interval.0);
                shared.report.throttled(&source.name, if ranged.held_back { span.as_secs_f64() } else { 0.0 }, now);
            }
            shared.report.read(&source.name, taken.records, taken.rejected);
        }
    }

    /// Rate control sees a batch and its early parts as one.
    fn pace(&mut self, shared: &mut Shared, running: &Running, finished: &Finished, records: u64) {
        let Finished { processing, taken, .. } = finished;
        shared.width.observe(records, *processing);
        shared.pacing.account(&shared.sources, finished, shared.now.wall);
        self.early.processing += *processing;
        for (early, taken) in self.early.records.iter_mut().zip(taken) {
            *early += taken.records;
        }
        if running.batch.tick_at.is_none() {
            return;
        }
        let measure = Measure {
            at: shared.now.steady,
            records: self.early.records.iter().sum(),
            processing: std::mem::take(&mut self.early.processing),
            scheduling_delay: running.delay,
        };
        shared.pacing.observe(&mut shared.sources, measure, &self.early.records, running.peers.len());
        shared.report.bottleneck(shared.pacing.bottleneck(&shared.sources, running.peers.len()));
        self.early.records.fill(0);
        self.send_limits(shared);
    }

    fn report_batch(&mut self, shared: &Shared, running: &Running, finished: &Finished, records: u64) {
        let report = &shared.report;
        report.counted(&finished.tallies);
        report.timed(&finished.timings);
        report.watermarks(&finished.state.readings, &finished.tallies);
        for output in &finished.outputs {
            for receipt in &output.receipts {
                report.wrote(&output.sink, receipt.sink.written, receipt.sink.rejected);
            }
        }
        for (step, size) in &finished.state.sizes {
            let before = self.compacted_bytes.insert(step.clone(), size.compacted_bytes).unwrap_or(0);
            report.state(step, size, size.compacted_bytes - before);
        }
        report.used_store(finished.store);
        // The summary takes its backlog from these.
        self.report_sources(shared);
        let summary = BatchSummary {
            id: running.batch.id,
            time: running.batch.time,
            records,
            scheduling_delay_ms: running.delay.as_millis() as u64,
            processing_ms: finished.processing.as_millis() as u64,
            rate_limit: running.batch.rate_limit,
            backlog: None,
        };
        report.finished(summary, finished.processing, shared.now.wall);
    }
}

/// Ranges are not fetched yet, so only their quota and their backlog tell their size.
fn most_records(input: &Input) -> u64 {
    match &input.ranges {
        Some(ranges) => ranges.budget.records.min(ranges.backlog.unwrap_or(u64::MAX)),
        None => input.blocks.iter().map(QueuedBlock::records_or_guess).sum(),
    }
}
