//! One epoch of the driver: cuts and runs batches until the job is drained, or must roll back.

mod batches;
mod ending;
mod held;
mod readers;

use std::{collections::BTreeMap, time::Duration};

use tokio::task::JoinSet;
use weir_protocol::{
    commit::{Commit, Ledger},
    now_ms,
    wire::{self, BlockId, BlockIds, to_driver::Message as Up, to_reader::Message as Down},
};

use self::held::Held;
use super::{
    Driver, Stop,
    batch::{Batch, Finished},
    clock::BatchClock,
    commits::{Commits, Progressed, Urgency, duration_until},
    feed::Feed,
    roster::{Intake, News},
};
use crate::{
    edit::{Handover, Stored},
    plan::{BatchError, Memory, Peer},
};

/// How long a job that has failed goes on committing and publishing the batches that finished before.
const SETTLE_MS: i64 = 5_000;

struct Running {
    batch: Batch,
    peers: Vec<Peer>,
    delay: Duration,
    /// It closes what waits for a watermark, and is the last.
    closes: bool,
}

pub(super) struct Epoch {
    number: u64,
    clock: BatchClock,
    /// In the order of the job's sources.
    feeds: Vec<Feed>,
    held: Held,
    /// At most one batch waits, and no other is cut meanwhile.
    waiting: Option<Batch>,
    running: Option<Running>,
    task: JoinSet<Result<Finished, BatchError>>,
    /// The running batch has it meanwhile.
    memory: Memory,
    /// Until a batch has had records.
    handover: Option<Handover>,
    /// When the sources were first seen to be read and processed to their end.
    exhausted_ms: Option<i64>,
    /// Nothing is left of a job that stops at the end of its sources, but what waits for a watermark.
    is_closing: bool,
    /// What the early parts of the coming batch took: records by source, and processing time.
    early: (Vec<u64>, Duration),
    /// Changes with each tick's cut, which renews the receivers' quotas.
    open_batch: u64,
    /// Why the job has failed, and until when it settles.
    failure: Option<(String, i64)>,
    commits: Commits,
}

impl Epoch {
    pub fn new(driver: &mut Driver, ledger: Ledger) -> Result<Self, Stop> {
        driver.note_dropped_state(ledger.committed());
        let (commit, spec, now) = (ledger.committed(), &driver.job.spec, now_ms());
        let feed = |source: &super::source::Source| {
            Feed::new(commit.sources.get(&source.name).cloned().unwrap_or_default(), source.replays, spec.logs_blocks())
        };
        let checkpoint = if spec.checkpoint.is_some() { commit.identity.id.clone() } else { String::new() };
        driver.roster.set_epoch(Some(wire::Epoch { epoch: commit.epoch, checkpoint }));
        driver.last_batch = driver.last_batch.max(commit.batch);
        driver.last_batch_time_ms = driver.last_batch_time_ms.max(commit.batch_time_ms);
        driver.pipeline.channels().forget_all();
        driver.sources.iter_mut().for_each(|source| source.held.clear());
        driver.report.committed(now);
        let graph = &driver.pipeline.graph;
        driver.report.stores(Stored::of(&driver.job, commit, &commit.states, graph, false));
        let handover = Handover::new(&commit.states, graph).map_err(Stop::Failed)?;
        driver.gone_steps = handover.gone_steps();
        let clock = BatchClock::new(spec.batch_interval.as_millis(), driver.last_batch_time_ms, now);
        Ok(Self {
            number: commit.epoch,
            clock: clock.for_slide(driver.pipeline.shortest_slide_ms()),
            feeds: driver.sources.iter().map(feed).collect(),
            held: Held::default(),
            waiting: None,
            running: None,
            task: JoinSet::new(),
            memory: Memory::new(handover.adopted.clone(), commit.batch_time_ms),
            handover: Some(handover),
            exhausted_ms: None,
            is_closing: false,
            early: (vec![0; driver.sources.len()], Duration::ZERO),
            open_batch: 0,
            failure: None,
            commits: Commits::new(driver.opener.clone(), driver.pipeline.channels().clone(), ledger, now),
        })
    }

    /// Returns `Ok` once the job has drained.
    pub async fn run(&mut self, driver: &mut Driver) -> Result<(), Stop> {
        loop {
            let now = now_ms();
            self.reconcile(driver)?;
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

    /// A position that has lost its meaning is replaced before anything is read from it, in a new epoch if need be.
    fn reconcile(&mut self, driver: &Driver) -> Result<(), Stop> {
        for (source, feed) in driver.sources.iter().zip(&mut self.feeds) {
            let Some(extent) = &source.extent else { continue };
            let reconciled = source.tracker.reconcile(&feed.processed, extent);
            match reconciled.map_err(|cause| Stop::Failed(format!("source {}: {cause}", source.name)))? {
                Some(_) if feed.is_in_use => {
                    return Err(Stop::Lost(format!("a topic of the source {} was made anew", source.name)));
                }
                Some(progress) => {
                    tracing::warn!("source {}: a topic was made anew, and is read from its beginning", source.name);
                    *feed = Feed::new(progress, source.replays, false);
                }
                None => {}
            }
            feed.is_in_use = true;
        }
        Ok(())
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
                driver.report.records_lost(&usage.source, usage.lost);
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
                    self.held.add(id, reader, bytes);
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
                driver.note_dropped_state(self.commits.ledger.committed());
                let mut by_reader: BTreeMap<String, Vec<BlockId>> = BTreeMap::new();
                for (reader, id) in blocks.into_iter().filter_map(|id| Some((self.held.remove(&id)?, id))) {
                    by_reader.entry(reader).or_default().push(id);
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
        self.is_closing = driver.until_idle
            && driver.drain_began_ms.is_none()
            && self.is_read_to_end(driver)
            && self.has_shown_all(driver, now);
        if self.is_closing && !driver.job.spec.has_event_time() {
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
            None => {
                let mut urgent = driver.roster.readers.keys().filter(|reader| pressing(reader) || relieves(reader));
                urgent.any(|reader| queued.clone().any(|holder| holder == Some(reader)))
            }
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

    fn is_idle(&self) -> bool {
        self.waiting.is_none() && self.running.is_none()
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
        let buffered = self.held.bytes_by_reader().map(|(_, bytes)| bytes).sum();
        driver.report.epoch(readers, buffered, waiting_since_ms, self.running.is_some(), now);
    }
}
