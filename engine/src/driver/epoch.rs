//! One epoch of the driver: cuts and runs batches until the job is drained, or must roll back.

use std::{collections::BTreeMap, time::Duration};

use tokio::task::JoinSet;
use weir_crds::memory::Budgets;
use weir_protocol::{
    commit::{Commit, Ledger},
    now_ms,
    wire::{self, BlockId, BlockIds, to_driver::Message as Up, to_reader::Message as Down},
};

use super::{
    Driver, Stop,
    batch::{self, Batch, Finished, Input, Ranged},
    clock::{BatchClock, Tick},
    commits::{Commits, Progressed, Urgency, duration_until},
    feed::Feed,
    report::BatchSummary,
    roster::{Intake, News},
};
use crate::{
    plan::{BatchError, BatchPlan, Memory, Peer},
    rate::Measure,
    tracker::Appetite,
};

/// How long a job that has failed goes on committing and publishing the batches that finished before.
const SETTLE_MS: i64 = 5_000;
/// How long a job that has read its sources to their end waits for a window.
const LAST_WINDOW_MS: i64 = 60_000;

/// A block on a reader's disk.
struct Held {
    reader: String,
    bytes: u64,
}

struct Running {
    batch: Batch,
    peers: Vec<Peer>,
    delay: Duration,
}

pub(super) struct Epoch {
    number: u64,
    clock: BatchClock,
    /// In the order of the job's sources.
    feeds: Vec<Feed>,
    held: BTreeMap<BlockId, Held>,
    /// At most one batch waits, and no other is cut meanwhile.
    waiting: Option<Batch>,
    running: Option<Running>,
    task: JoinSet<Result<Finished, BatchError>>,
    /// The running batch has it meanwhile.
    memory: Memory,
    /// When the sources were first seen to be read and processed to their end.
    exhausted_ms: Option<i64>,
    /// What the early parts of the coming batch took: records by source, and processing time.
    early: (Vec<u64>, Duration),
    /// Changes with each tick's cut, which renews the receivers' quotas.
    open_batch: u64,
    /// Why the job has failed, and until when it settles.
    failure: Option<(String, i64)>,
    commits: Commits,
}

impl Epoch {
    pub fn new(driver: &mut Driver, ledger: Ledger) -> Self {
        let (commit, spec, now) = (ledger.committed(), &driver.job.spec, now_ms());
        let feed = |source: &super::source::Source| {
            Feed::new(commit.sources.get(&source.name).cloned().unwrap_or_default(), source.replays, spec.logs_blocks())
        };
        let checkpoint = if spec.checkpoint.is_some() { commit.identity.id.clone() } else { String::new() };
        driver.roster.set_epoch(Some(wire::Epoch { epoch: commit.epoch, checkpoint }));
        driver.last_batch = driver.last_batch.max(commit.batch);
        driver.last_batch_time_ms = driver.last_batch_time_ms.max(commit.batch_time_ms);
        driver.pipeline.channels().forget_all();
        driver.report.committed(now);
        Self {
            number: commit.epoch,
            clock: BatchClock::new(spec.batch_interval.as_millis(), driver.last_batch_time_ms, now),
            feeds: driver.sources.iter().map(feed).collect(),
            held: BTreeMap::new(),
            waiting: None,
            running: None,
            task: JoinSet::new(),
            memory: Memory::new(commit.states.clone()),
            exhausted_ms: None,
            early: (vec![0; driver.sources.len()], Duration::ZERO),
            open_batch: 0,
            failure: None,
            commits: Commits::new(driver.opener.clone(), driver.pipeline.channels().clone(), ledger, now),
        }
    }

    /// Returns `Ok` once the job has drained.
    pub async fn run(&mut self, driver: &mut Driver) -> Result<(), Stop> {
        loop {
            let now = now_ms();
            let wake_ms = self.advance(driver, now);
            if let Some(end) = self.end(driver, now) {
                return end;
            }
            let result = tokio::select! {
                news = driver.next_news() => news.and_then(|news| self.hear(driver, news)),
                Some(finished) = self.task.join_next() => match finished.map_err(Stop::crashed) {
                    Ok(Ok(finished)) => {
                        self.finish(driver, finished);
                        Ok(())
                    }
                    Ok(Err(BatchError::Lost(cause))) => Err(Stop::Lost(cause)),
                    Ok(Err(BatchError::Failed(failure))) => Err(Stop::Failed(failure)),
                    Err(crash) => Err(crash),
                },
                progressed = self.commits.progress() => {
                    self.note(driver, progressed?);
                    Ok(())
                }
                () = tokio::time::sleep(duration_until(wake_ms, now).min(Duration::from_secs(1))) => Ok(()),
            };
            match result {
                Err(Stop::Failed(failure)) => {
                    self.task.abort_all();
                    self.task.detach_all();
                    (self.waiting, self.running) = (None, None);
                    self.failure.get_or_insert((failure, now_ms() + SETTLE_MS));
                }
                Err(Stop::Lost(_)) if let Some((failure, _)) = self.failure.take() => {
                    return Err(Stop::Failed(failure));
                }
                result => result?,
            }
        }
    }

    /// Cancels the running batch, and returns the commit to begin the next epoch from.
    pub async fn close(self) -> Result<Commit, Stop> {
        drop(self.task);
        self.commits.close().await
    }

    fn hear(&mut self, driver: &mut Driver, news: News) -> Result<(), Stop> {
        let (reader, report) = match news {
            News::None => return Ok(()),
            News::Lost(reader) => return Err(Stop::Lost(format!("the reader {reader} is lost"))),
            News::Report(reader, report) => (reader, report),
        };
        let index_of = |name: &str| driver.sources.iter().position(|source| source.name == name);
        match report {
            Up::Failure(failure) => return Err(Stop::Failed(failure)),
            Up::Usage(usage) if let Some(index) = index_of(&usage.source) => {
                driver.sources[index].usage(&reader).throttled_seconds += usage.throttled_seconds;
            }
            Up::Ended(slot) if let Some(index) = index_of(&slot.source) => {
                driver.sources[index].ended.insert(slot.partition);
            }
            Up::Block(block)
                if let Some((index, id)) = block.id.clone().and_then(|id| Some((index_of(&id.source)?, id))) =>
            {
                let (records, bytes) = (block.records, block.bytes);
                if !self.commits.ledger.committed().has_consumed(&id) && self.feeds[index].offer(&reader, block) {
                    driver.sources[index].usage(&reader).records += records;
                    self.held.insert(id, Held { reader, bytes });
                } else {
                    driver.roster.tell_receiver(&reader, Down::Free(BlockIds { ids: vec![id] }));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn note(&mut self, driver: &mut Driver, progressed: Progressed) {
        match progressed {
            Progressed::Nothing => {}
            Progressed::Committed(blocks) => {
                driver.report.committed(now_ms());
                let mut by_reader: BTreeMap<String, Vec<BlockId>> = BTreeMap::new();
                for (id, held) in blocks.iter().filter_map(|id| self.held.remove_entry(id)) {
                    by_reader.entry(held.reader).or_default().push(id);
                }
                for (reader, ids) in by_reader {
                    driver.roster.tell_receiver(&reader, Down::Free(BlockIds { ids }));
                }
            }
            Progressed::Published(published) => {
                driver.report.wrote(&published.sink, published.written, published.rejected)
            }
            Progressed::Listed(log) => {
                for (source, feed) in driver.sources.iter().zip(&mut self.feeds).filter(|(source, _)| !source.replays) {
                    feed.discover(
                        &log.iter().filter(|id| id.source == source.name).cloned().collect::<Vec<_>>(),
                        now_ms(),
                    );
                }
            }
        }
    }

    /// Takes every step that is due, and returns when the next one is.
    fn advance(&mut self, driver: &mut Driver, now: i64) -> i64 {
        if driver.until_idle
            && driver.drain_began_ms.is_none()
            && self.is_read_to_end(driver)
            && self.has_shown_all(driver, now)
        {
            driver.begin_drain(now);
        }
        self.place_readers(driver, now);
        if let Some(tick) = self.clock.tick(now) {
            self.tick(driver, tick);
        }
        let crowded = self.crowded_readers(driver);
        let pressing =
            |reader: &str| driver.roster.readers.get(reader).is_some_and(|known| known.intake == Intake::Stopped);
        // A full buffer is first relieved by committing what has finished, or every block would be a batch.
        let relieves = |reader: &str| crowded.contains(&reader) && !self.commits.is_behind();
        let mut queued = self.feeds.iter().flat_map(|feed| &feed.waiting).map(|block| block.reader.as_deref());
        let cut_early = match driver.drain_began_ms {
            Some(_) => !driver.roster.any_stopping() && queued.next().is_some(),
            None => queued.flatten().any(|reader| pressing(reader) || relieves(reader)),
        };
        let is_crowded = !crowded.is_empty();
        if cut_early && self.is_idle() && self.failure.is_none() {
            let time_ms = self.clock.coming_time_ms();
            self.cut(driver, time_ms, None);
        }
        self.start(driver, now);

        let (staying, all) = (driver.roster.staying(), driver.roster.peers(|_, _| true));
        let is_last = driver.drain_began_ms.is_some() || staying.is_empty() && !all.is_empty();
        let urgency = if self.failure.is_some() || is_last && self.is_quiet(driver) {
            Urgency::Everything
        } else if is_crowded || all.iter().any(|peer| !staying.contains(peer) && self.depends_on(&peer.reader)) {
            Urgency::Commit
        } else {
            Urgency::None
        };
        let commit_ms = self.commits.advance(urgency, &staying, &all, now);
        self.release_readers(driver, staying.is_empty());
        self.publish_figures(driver, now);
        commit_ms.unwrap_or(i64::MAX).min(self.clock.next_tick_ms()).min(if now < driver.slots_open_ms {
            driver.slots_open_ms
        } else {
            i64::MAX
        })
    }

    fn place_readers(&mut self, driver: &mut Driver, now: i64) {
        for name in driver.roster.admit() {
            tracing::debug!("reader {name} joins epoch {}", self.number);
            for slot in
                driver.roster.readers.get_mut(&name).map(|reader| std::mem::take(&mut reader.slots)).unwrap_or_default()
            {
                driver
                    .sources
                    .iter_mut()
                    .filter(|source| source.name == slot.source)
                    .for_each(|source| source.claim(&name, &slot.partition));
            }
        }
        driver.roster.stop_intake(driver.drain_began_ms.is_some());
        // A reader that is stopping keeps its partitions until its last blocks are in.
        if driver.roster.any_stopping() || self.failure.is_some() {
            return;
        }
        let taking = driver.roster.peers(|_, reader| reader.intake == Intake::Running);
        let taking: Vec<String> = taking.into_iter().map(|peer| peer.reader).collect();
        for (source, feed) in driver.sources.iter_mut().zip(&mut self.feeds).filter(|(source, _)| source.has_receivers)
        {
            match &source.extent {
                Some(extent) if source.replays => feed.add_partitions(extent),
                _ if !source.replays && now < driver.slots_open_ms => continue,
                _ => {}
            }
            if source.rebalance(feed, &taking, &driver.roster, driver.until_idle) {
                source.publish_limits(&driver.roster, self.open_batch);
            }
        }
    }

    fn tick(&mut self, driver: &mut Driver, tick: Tick) {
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

    fn publish_limits(&self, driver: &mut Driver) {
        for source in driver.sources.iter_mut().filter(|source| source.has_receivers) {
            source.publish_limits(&driver.roster, self.open_batch);
        }
    }

    fn cut(&mut self, driver: &mut Driver, time_ms: i64, tick_ms: Option<i64>) {
        (driver.last_batch, driver.last_batch_time_ms) = (driver.last_batch + 1, time_ms);
        let readers = driver.roster.staying().len();
        let limits =
            driver.sources.iter().map(|source| source.highest_limit.or(source.rate.limit(source.readers(readers))));
        let blocks = self.feeds.iter_mut().map(Feed::cut).collect();
        self.waiting = Some(Batch { id: driver.last_batch, time_ms, tick_ms, blocks, rate_limit: limits.sum() });
    }

    fn start(&mut self, driver: &mut Driver, now: i64) {
        let Some(batch) =
            self.waiting.as_ref().filter(|_| self.running.is_none() && !self.commits.ledger.is_congested())
        else {
            return;
        };
        let nobody_stays = driver.roster.staying().is_empty();
        let peers = driver.roster.peers(|name, reader| !reader.leaving || nobody_stays || batch.involves(name));
        let Some(mut batch) = self.waiting.take_if(|_| !peers.is_empty()) else { return };

        let spec = &driver.job.spec;
        let takes_ranges = batch.tick_ms.is_some() && driver.drain_began_ms.is_none();
        let inputs = driver.sources.iter_mut().zip(&self.feeds).zip(&batch.blocks).map(|((source, feed), blocks)| {
            let ranged = source.extent.clone().filter(|_| takes_ranges && !source.has_receivers).map(|extent| {
                let (bytes, piece_bytes) =
                    (spec.readers.buffer_size.0.saturating_mul(peers.len() as u64), Budgets::of(spec).block);
                let appetite =
                    Appetite { records: source.range_quota(peers.len()), bytes, piece_bytes, readers: peers.len() };
                Ranged { tracker: source.tracker.clone(), from: feed.processed.clone(), extent, appetite }
            });
            Input { source: source.name.clone(), replays: source.replays, blocks: blocks.clone(), ranged }
        });
        let inputs: Vec<Input> = inputs.collect();
        if !spec.has_receivers() {
            batch.rate_limit = driver.sources.iter().map(|source| source.rate.limit(peers.len())).sum();
        }
        let plan = BatchPlan {
            epoch: self.number,
            batch: batch.id,
            time_ms: batch.time_ms,
            is_tick: batch.tick_ms.is_some(),
            peers: peers.clone(),
            ..BatchPlan::default()
        };
        self.task.spawn(batch::run(driver.pipeline.clone(), plan, inputs, std::mem::take(&mut self.memory)));
        let delay = duration_until(now, batch.tick_ms.unwrap_or(now));
        driver.report.started(batch.tick_ms.map(|_| delay));
        self.running = Some(Running { batch, peers, delay });
    }

    fn finish(&mut self, driver: &mut Driver, Finished { processing, taken, outputs, memory }: Finished) {
        let Some(Running { batch, peers, delay }) = self.running.take() else { return };
        let now = now_ms();
        let records = taken.iter().map(|taken| taken.records).sum();
        self.early.1 += processing;
        for (index, taken) in taken.into_iter().enumerate() {
            let (source, feed) = (&mut driver.sources[index], &mut self.feeds[index]);
            feed.finish(&batch.blocks[index], now);
            if let Some((progress, held_back)) = taken.ranged {
                feed.processed = progress;
                let span = processing.max(driver.job.spec.batch_interval.0);
                driver.report.throttled(&source.name, if held_back { span.as_secs_f64() } else { 0.0 }, now);
            }
            driver.report.read(&source.name, taken.records, taken.rejected);
            self.early.0[index] += taken.records;
            if batch.tick_ms.is_some() {
                let records = std::mem::take(&mut self.early.0[index]);
                let measure = Measure { time_ms: now, records, processing: self.early.1, scheduling_delay: delay };
                source.rate.observe(measure, source.readers(peers.len()));
            }
        }
        if batch.tick_ms.is_some() {
            self.early.1 = Duration::ZERO;
            self.publish_limits(driver);
        }
        for output in &outputs {
            output
                .receipts
                .iter()
                .for_each(|receipt| driver.report.wrote(&output.sink, receipt.written, receipt.rejected));
        }
        driver.report.finished(BatchSummary::new(&batch, records, delay, processing), processing, now);
        driver.note_success(now);

        let sources =
            driver.sources.iter().zip(&self.feeds).map(|(source, feed)| (source.name.clone(), feed.processed.clone()));
        let blocks = batch.blocks.into_iter().flatten().map(|block| block.id).collect();
        self.commits.record(batch.id, batch.time_ms, sources.collect(), &outputs, blocks, now);
        self.commits.ledger.record_states(memory.states.clone());
        memory.sizes.iter().for_each(|(step, (keys, bytes))| driver.report.state(step, *keys, *bytes));
        self.memory = memory;
    }

    /// The readers whose buffer is half full.
    fn crowded_readers(&self, driver: &Driver) -> Vec<&str> {
        let mut bytes: BTreeMap<&str, u64> = BTreeMap::new();
        self.held.values().for_each(|held| *bytes.entry(&held.reader).or_default() += held.bytes);
        bytes
            .into_iter()
            .filter(|(_, bytes)| *bytes >= driver.job.spec.readers.buffer_size.0 / 2)
            .map(|(reader, _)| reader)
            .collect()
    }

    fn release_readers(&self, driver: &mut Driver, nobody_stays: bool) {
        // The last readers publish what is open before they go.
        let may_be_last = self.is_quiet(driver) && self.commits.is_published();
        let has_receivers = driver.job.spec.has_receivers();
        driver.roster.release(|name, reader| {
            let in_batch = self.running.iter().any(|running| running.peers.iter().any(|peer| peer.reader == name));
            let holds_work = in_batch || self.depends_on(name);
            !reader.is_whole(has_receivers)
                || reader.intake == Intake::Stopped && !holds_work && (!nobody_stays || may_be_last)
        });
    }

    /// Whether the reader holds blocks or output that are not committed, or is publishing.
    fn depends_on(&self, reader: &str) -> bool {
        self.held.values().any(|held| held.reader == reader) || self.commits.involves(reader)
    }

    fn is_idle(&self) -> bool {
        self.waiting.is_none() && self.running.is_none()
    }

    /// Whether every record that has been taken is processed.
    fn is_quiet(&self, driver: &Driver) -> bool {
        self.is_idle() && !driver.roster.any_stopping() && self.feeds.iter().all(|feed| feed.waiting.is_empty())
    }

    fn is_read_to_end(&self, driver: &Driver) -> bool {
        let mut sources = driver.sources.iter().zip(&self.feeds);
        self.commits.has_listed_log() && sources.all(|(source, feed)| source.is_read_to_end(feed))
    }

    /// Whether every row has been in a window, or will not be soon.
    fn has_shown_all(&mut self, driver: &Driver, now: i64) -> bool {
        if !driver.job.spec.steps.iter().any(|step| step.window.is_some()) {
            return true;
        }
        let has_blocks = self.waiting.iter().flat_map(|batch| &batch.blocks).any(|blocks| !blocks.is_empty());
        if self.running.is_some() || has_blocks || self.feeds.iter().any(|feed| !feed.waiting.is_empty()) {
            return false;
        }
        let latest_ms = *self.exhausted_ms.get_or_insert(now) + LAST_WINDOW_MS;
        let Some((first_ms, last_ms)) = driver.pipeline.unshown_ms(&self.memory) else { return true };
        if first_ms > latest_ms {
            let seconds = (last_ms - now) / 1_000;
            tracing::warn!("some rows wait for a window that ends in {seconds} s; they stay in the checkpoint");
        }
        first_ms > latest_ms
    }

    fn end(&mut self, driver: &Driver, now: i64) -> Option<Result<(), Stop>> {
        // With a checkpoint, a group's offsets and the clean-up are not worth waiting out an outage for.
        let tidy = self.commits.is_tidy() || driver.job.spec.checkpoint.is_some() && driver.report.has_troubles();
        let settled = self.commits.is_published() && tidy;
        if let Some((failure, _)) = self.failure.take_if(|(_, until_ms)| settled || now >= *until_ms) {
            return Some(Err(Stop::Failed(failure)));
        }
        driver.drain_began_ms.filter(|_| self.failure.is_none())?;
        // Without readers, logged blocks and committed output wait in the checkpoint for the next start.
        let deserted = driver.roster.whole() == 0 && !driver.until_idle && !self.commits.is_behind() && tidy;
        (deserted || settled && self.is_quiet(driver)).then_some(Ok(()))
    }

    fn publish_figures(&self, driver: &mut Driver, now: i64) {
        let readers = driver.roster.staying().len();
        for (source, feed) in driver.sources.iter().zip(&self.feeds) {
            let backlog = source.extent.as_ref().and_then(|extent| extent.backlog(&feed.processed.offsets));
            driver.report.source(
                &source.name,
                source.rate.limit(source.readers(readers)),
                backlog,
                source.partitions(),
            );
        }
        let waiting_since_ms = self.waiting.as_ref().and_then(|batch| batch.tick_ms);
        let buffered = self.held.values().map(|held| held.bytes).sum();
        driver.report.epoch(readers, buffered, waiting_since_ms, self.running.is_some(), now);
    }
}
