//! Cuts, starts and finishes an epoch's batches.

use std::sync::Arc;

use weir_protocol::now_ms;

use super::{Epoch, Running};
use crate::{
    driver::{
        Driver,
        batch::{self, Batch, Finished, Input},
        clock::Tick,
        commits::duration_until,
        feed::Feed,
        intake::Ranged,
        report::BatchSummary,
        standing::Lookout,
    },
    edit::Stored,
    event::{Moment, Outlook, Standing},
    plan::BatchPlan,
    rate::Measure,
    tracker::{Appetite, Extent},
};

impl Epoch {
    pub(super) fn tick(&mut self, driver: &mut Driver, tick: Tick) {
        for source in &mut driver.sources {
            let seconds = source.tick();
            driver.report.throttled(&source.name, seconds, tick.at_ms);
        }
        let is_open = driver.drain_began_ms.is_none() && self.failure.is_none() && !driver.roster.staying().is_empty();
        // A first batch waits for the first look at every source, so that files which are all there meet in it.
        let has_looked = driver.sources.iter().all(|source| source.extent.is_some()) || driver.report.has_troubles();
        if is_open && has_looked && self.waiting.is_none() {
            self.cut(driver, tick.batch_time_ms, Some(tick.at_ms));
            self.open_batch += 1;
            driver.sources.iter_mut().for_each(|source| source.highest_limit = None);
            self.publish_limits(driver);
        }
    }

    pub(super) fn cut(&mut self, driver: &mut Driver, time_ms: i64, tick_ms: Option<i64>) {
        if time_ms < driver.last_batch_time_ms {
            driver.report.turned_back(driver.last_batch_time_ms - time_ms);
        }
        (driver.last_batch, driver.last_batch_time_ms) = (driver.last_batch + 1, time_ms);
        let readers = driver.roster.staying().len();
        let limits =
            driver.sources.iter().map(|source| source.highest_limit.or(source.rate.limit(source.readers(readers))));
        let blocks = self.feeds.iter_mut().map(Feed::cut).collect();
        self.waiting = Some(Batch { id: driver.last_batch, time_ms, tick_ms, blocks, rate_limit: limits.sum() });
    }

    pub(super) fn start(&mut self, driver: &mut Driver, now: i64) {
        let Some(batch) = self.waiting.as_ref().filter(|_| self.running.is_none()) else { return };
        if self.commits.ledger.is_congested() {
            driver.pacing.hold(now);
            return;
        }
        let nobody_stays = driver.roster.staying().is_empty();
        let peers = driver.roster.peers(|name, reader| !reader.leaving || nobody_stays || batch.involves(name));
        let Some(mut batch) = self.waiting.take_if(|_| !peers.is_empty()) else { return };

        let spec = &driver.job.spec;
        let takes_ranges = batch.tick_ms.is_some() && driver.drain_began_ms.is_none();
        let is_in_trouble = driver.report.has_troubles() || !takes_ranges;
        let sources = driver.sources.iter_mut().zip(&spec.sources).zip(&self.feeds).zip(&batch.blocks);
        let inputs = sources.map(|(((source, settings), feed), blocks)| {
            let ranged = source.extent.clone().filter(|_| takes_ranges && !source.has_receivers).map(|extent| {
                let bytes = spec.readers.buffer_size.0.saturating_mul(peers.len() as u64);
                let (records, per_partition) = (source.range_quota(peers.len()), source.partition_quota());
                let appetite = Appetite { records, bytes, readers: peers.len(), per_partition };
                let held = source.held.clone();
                let extent = if held.is_empty() { extent } else { Arc::new(Extent { held, ..Extent::clone(&extent) }) };
                Ranged { tracker: source.tracker.clone(), from: feed.processed.clone(), extent, appetite }
            });
            let lookout = driver.pipeline.graph.watches(&source.name).then(|| {
                let is_stalled = is_in_trouble || source.is_throttled || !feed.waiting.is_empty();
                let unlisted =
                    Standing::Unlisted { connections: source.partitions().unwrap_or(peers.len()), is_stalled };
                Lookout::new(&settings.connector, &source.tracker, &feed.processed, unlisted)
            });
            Input { source: source.name.clone(), replays: source.replays, blocks: blocks.clone(), ranged, lookout }
        });
        let inputs: Vec<Input> = inputs.collect();
        if !spec.has_receivers() {
            batch.rate_limit = driver.sources.iter().map(|source| source.rate.limit(source.readers(peers.len()))).sum();
        }
        let ending = self.is_closing.then_some(driver.ending);
        let moment = Moment { steady_ms: driver.steady_ms(), wall_ms: Some(now) };
        let plan = BatchPlan {
            epoch: self.number,
            batch: batch.id,
            time_ms: batch.time_ms,
            is_tick: batch.tick_ms.is_some(),
            peers: peers.clone(),
            outlook: Outlook { moment: Some(moment), ending, ..Outlook::default() },
            ..BatchPlan::default()
        };
        self.task.spawn(batch::run(
            driver.pipeline.clone(),
            plan,
            inputs,
            driver.width.small_batch(),
            std::mem::take(&mut self.memory),
        ));
        let delay = duration_until(now, batch.tick_ms.unwrap_or(now));
        driver.report.started(batch.tick_ms.map(|_| delay));
        self.running = Some(Running { batch, peers, delay, closes: ending.is_some() });
    }

    pub(super) fn finish(&mut self, driver: &mut Driver, finished: Finished) {
        let Finished { processing, taken, tallies, outputs, memory } = finished;
        let Some(Running { batch, peers, delay, closes }) = self.running.take() else { return };
        let now = now_ms();
        if closes {
            driver.begin_drain(now);
        }
        let records = taken.iter().map(|taken| taken.records).sum();
        self.early.1 += processing;
        driver.width.observe(records, processing);
        driver.pacing.account(&driver.sources, processing, &taken, &outputs, now);
        for (index, taken) in taken.into_iter().enumerate() {
            let (source, feed) = (&mut driver.sources[index], &mut self.feeds[index]);
            feed.finish(&batch.blocks[index], now);
            source.hold(&memory.readings);
            if let Some((progress, held_back)) = taken.ranged {
                (feed.processed, source.is_throttled) = (progress, held_back);
                let span = processing.max(driver.job.spec.batch_interval.0);
                driver.report.throttled(&source.name, if held_back { span.as_secs_f64() } else { 0.0 }, now);
            }
            driver.report.read(&source.name, taken.records, taken.rejected);
            self.early.0[index] += taken.records;
        }
        if batch.tick_ms.is_some() {
            let (records, processing) = (self.early.0.iter().sum(), std::mem::take(&mut self.early.1));
            let measure = Measure { time_ms: driver.steady_ms(), records, processing, scheduling_delay: delay };
            driver.pacing.observe(&mut driver.sources, measure, &self.early.0, peers.len());
            driver.report.bottleneck(driver.pacing.bottleneck(&driver.sources, peers.len()));
            self.early.0.fill(0);
            self.publish_limits(driver);
        }
        driver.report.counted(&tallies);
        driver.report.watermarks(&memory.readings, &tallies);
        for output in &outputs {
            output
                .receipts
                .iter()
                .for_each(|receipt| driver.report.wrote(&output.sink, receipt.written, receipt.rejected));
        }
        // The summary takes its backlog from these.
        self.publish_figures(driver, now);
        driver.report.finished(BatchSummary::new(&batch, records, delay, processing), processing, now);
        driver.note_success(now);

        let sources =
            driver.sources.iter().zip(&self.feeds).map(|(source, feed)| (source.name.clone(), feed.processed.clone()));
        let blocks = batch.blocks.into_iter().flatten().map(|block| block.id).collect();
        self.commits.record(batch.id, batch.time_ms, sources.collect(), &outputs, blocks, now);
        if records > 0 && self.handover.take().is_some() {
            let (commit, graph) = (self.commits.ledger.committed(), &driver.pipeline.graph);
            driver.report.stores(Stored::of(&driver.job, commit, &memory.states, graph, true));
        }
        self.commits.ledger.record_states(match &self.handover {
            Some(handover) => handover.after_empty_batch(&memory.states),
            None => memory.states.clone(),
        });
        memory.sizes.iter().for_each(|(step, (keys, bytes))| driver.report.state(step, *keys, *bytes));
        self.memory = memory;
    }
}
