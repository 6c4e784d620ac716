//! Carries finished batches through their commit, and on to publishing, acknowledgement and clean-up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{join_all, try_join_all};
use tokio::task::JoinSet;
use weir_protocol::{
    commit::{Commit, Ledger, Part, Sources, Verdict},
    layout,
    wire::{BlockId, FlushRequest},
};

use super::{
    Stop,
    open::Opener,
    publish::{self, Published, Publisher},
};
use crate::{
    channels::Channels,
    plan::{Output, Peer},
    sink,
};

/// Each sweep lists the store, which costs money, so it is done no more often than this.
const SWEEP_INTERVAL_MS: i64 = 5_000;
/// Changes that no batch follows, such as a publication, are committed this long after their interval.
const STRAGGLER_MS: i64 = 1_000;
/// A broker forgets a group's offsets some time after they were last committed, which may be as little as a minute.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(20);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

/// What finished batches hold until they are committed.
#[derive(Debug, Default)]
struct Holdings {
    blocks: Vec<BlockId>,
    /// Those that have output to flush.
    readers: BTreeSet<String>,
}

/// What calls for a commit ahead of its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    None,
    /// A reader waits to leave, or its buffer fills.
    Commit,
    /// The job stops, so open files roll too.
    Everything,
}

pub(super) enum Progressed {
    Nothing,
    /// These blocks can be freed.
    Committed(Vec<BlockId>),
    Published(Published),
    /// The blocks that the log holds.
    Listed(Vec<BlockId>),
}

enum Done {
    Flushed(Commit),
    Written(Commit, Verdict),
    Published(Published),
    Acknowledged,
    Swept(Vec<String>),
}

/// Output that at-least-once sinks hold on the executors. No commit may pass it until it is flushed.
#[derive(Clone, Copy, Debug)]
struct Gathered {
    flush_at_ms: i64,
    bytes: u64,
}

pub(super) struct Commits {
    context: Opener,
    outlets: Vec<weir_crds::Sink>,
    channels: Channels,
    pub ledger: Ledger,
    tasks: JoinSet<Result<Done, Stop>>,
    uncommitted: Holdings,
    /// Set from a proposal until its verdict.
    committing: Option<Holdings>,
    /// The commit that is in the store's hands, and must not be abandoned.
    writing: Option<tokio::task::JoinHandle<(Commit, Verdict)>>,
    gathered: BTreeMap<String, Gathered>,
    /// The commit intervals in which the last finished batch, and the last proposed one, lie.
    finished_slot: i64,
    proposed_slot: i64,
    proposed_ms: i64,
    publisher: Publisher,
    acknowledging: bool,
    acknowledged: Sources,
    /// When all sources were last acknowledged, changed or not, and whether that was for the job's end.
    renewed: Instant,
    is_renewed_for_end: bool,
    /// The time of the last call of `advance`.
    clock_ms: i64,
    /// Set by a step back of the clock, after which the age of open parts cannot be told.
    rolls_all: bool,
    sweeping: bool,
    /// The commit number and the time of the last sweep.
    swept: Option<(u64, i64)>,
}

impl Commits {
    pub fn new(context: Opener, channels: Channels, ledger: Ledger, now_ms: i64) -> Self {
        Self {
            publisher: Publisher::new(ledger.committed(), channels.clone(), context.troubles.clone()),
            outlets: context.job.spec.outlets(),
            context,
            channels,
            ledger,
            tasks: JoinSet::new(),
            uncommitted: Holdings::default(),
            committing: None,
            writing: None,
            gathered: BTreeMap::new(),
            finished_slot: 0,
            proposed_slot: 0,
            proposed_ms: now_ms,
            acknowledging: false,
            acknowledged: Sources::new(),
            renewed: Instant::now(),
            is_renewed_for_end: false,
            clock_ms: now_ms,
            rolls_all: false,
            sweeping: false,
            swept: None,
        }
    }

    fn interval_ms(&self) -> i64 {
        (self.context.job.spec.commit_interval().as_millis() as i64).max(1)
    }

    pub fn record(
        &mut self,
        batch: u64,
        time_ms: i64,
        sources: Sources,
        outputs: &[Output],
        blocks: Vec<BlockId>,
        now_ms: i64,
    ) {
        let mut parts: Vec<(String, Part)> = Vec::new();
        for Output { sink, receipts, .. } in outputs {
            parts.extend(receipts.iter().flat_map(|receipt| &receipt.staged).map(|part| (sink.clone(), part.clone())));
            self.uncommitted
                .readers
                .extend(receipts.iter().filter(|receipt| receipt.gathered > 0).map(|receipt| receipt.reader.clone()));
            let bytes: u64 = receipts.iter().map(|receipt| receipt.gathered).sum();
            let settings = self.outlets.iter().find(|settings| settings.name == *sink);
            if settings.is_some_and(sink::keeps_key_order)
                && let Some(first) = receipts.iter().flat_map(|receipt| &receipt.staged).next()
            {
                self.ledger.begin_wave_at(first);
            }
            if let Some(policy) = settings.filter(|_| bytes > 0).and_then(sink::roll_policy) {
                let gathered = self
                    .gathered
                    .entry(sink.clone())
                    .or_insert(Gathered { flush_at_ms: now_ms + policy.interval_ms, bytes: 0 });
                gathered.bytes += bytes;
                if gathered.bytes >= policy.size {
                    gathered.flush_at_ms = now_ms;
                }
            }
        }
        // An executor's clock may be ahead, and the parts would wait for the driver's to get there.
        parts.iter_mut().for_each(|(_, part)| part.staged_ms = part.staged_ms.min(now_ms));
        let mut all = self.ledger.committed().sources.clone();
        all.extend(sources);
        self.ledger.record(batch, time_ms, all, parts);
        self.finished_slot = time_ms / self.interval_ms();
        self.uncommitted.blocks.extend(blocks);
    }

    fn has_work(&self) -> bool {
        self.ledger.has_changes() || !self.gathered.is_empty()
    }

    fn rolls_all(&self, urgency: Urgency) -> bool {
        urgency == Urgency::Everything || self.rolls_all
    }

    /// Nothing waits for a clock that has stepped back to reach the time at which it was due.
    fn follow_clock(&mut self, now_ms: i64) {
        if now_ms < std::mem::replace(&mut self.clock_ms, now_ms) {
            self.rolls_all = self.ledger.has_open_parts();
            self.proposed_ms = now_ms;
            self.swept = self.swept.map(|(number, _)| (number, now_ms));
            self.gathered.values_mut().for_each(|gathered| gathered.flush_at_ms = now_ms);
        }
    }

    /// When the next commit is due, if there is anything to commit.
    fn commit_at_ms(&self, urgency: Urgency) -> Option<i64> {
        let for_changes =
            self.has_work().then(|| match self.gathered.values().map(|gathered| gathered.flush_at_ms).min() {
                _ if urgency > Urgency::None => i64::MIN,
                Some(flush_at_ms) => flush_at_ms,
                None if self.finished_slot != self.proposed_slot || self.ledger.is_congested() => i64::MIN,
                None => self.proposed_ms + self.interval_ms() + STRAGGLER_MS,
            });
        let for_open_parts = (self.rolls_all(urgency) && self.ledger.has_open_parts()).then_some(i64::MIN);
        [for_changes, for_open_parts, self.ledger.next_roll_ms()]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| self.committing.is_none())
    }

    fn sweep_at_ms(&self, urgency: Urgency) -> Option<i64> {
        let spec = &self.context.job.spec;
        let leaves_files = spec.logs_blocks() || spec.remembers() || self.outlets.iter().any(|sink| spec.stages(sink));
        let due = match self.swept {
            None => Some(i64::MIN),
            Some((number, _)) if number != self.ledger.committed().number && urgency == Urgency::Everything => {
                Some(i64::MIN)
            }
            // The log is listed even when nothing happens, for blocks whose reader died before it reported them.
            Some((number, at_ms)) if spec.logs_blocks() || leaves_files && number != self.ledger.committed().number => {
                Some(at_ms + SWEEP_INTERVAL_MS)
            }
            Some(_) => None,
        };
        due.filter(|_| !self.sweeping && self.context.checkpoint.is_some())
    }

    /// Starts all that is due, and returns when it should be called again at the latest.
    pub fn advance(&mut self, urgency: Urgency, staying: &[Peer], all: &[Peer], now_ms: i64) -> Option<i64> {
        self.follow_clock(now_ms);
        if self.commit_at_ms(urgency).is_some_and(|due| due <= now_ms) {
            self.propose(urgency, all, now_ms);
        }
        let publishers = if staying.is_empty() { all } else { staying };
        for delivery in self.publisher.next(&self.ledger, publishers) {
            self.tasks.spawn(async move { delivery.run().await.map(Done::Published) });
        }
        if !self.acknowledging
            && let Some(sources) = self.ledger.take_acknowledgeable()
            && self.context.acknowledges
        {
            self.acknowledge(sources);
        }
        self.renew_if_due(urgency == Urgency::Everything);
        if self.sweep_at_ms(urgency).is_some_and(|due| due <= now_ms)
            && let Some(checkpoint) = self.context.checkpoint.clone()
        {
            let commit = self.ledger.committed().clone();
            (self.sweeping, self.swept) = (true, Some((commit.number, now_ms)));
            self.tasks.spawn(async move { Ok(Done::Swept(checkpoint.sweep(&commit).await)) });
        }
        self.commit_at_ms(urgency).into_iter().chain(self.sweep_at_ms(urgency)).min()
    }

    fn propose(&mut self, urgency: Urgency, peers: &[Peer], now_ms: i64) {
        let commit = self.ledger.propose(now_ms, self.rolls_all(urgency));
        self.rolls_all = false;
        let holdings = self.committing.insert(std::mem::take(&mut self.uncommitted));
        let peers: Vec<Peer> = peers.iter().filter(|peer| holdings.readers.contains(&peer.reader)).cloned().collect();
        (self.proposed_slot, self.proposed_ms) = (self.finished_slot, now_ms);
        if std::mem::take(&mut self.gathered).is_empty() {
            return self.write(commit);
        }
        let (channels, epoch) = (self.channels.clone(), commit.epoch);
        self.tasks.spawn(async move {
            let flush = |peer| {
                publish::call(&channels, peer, move |mut executor| async move {
                    executor.flush(FlushRequest { epoch }).await
                })
            };
            let answers = try_join_all(peers.iter().map(flush)).await?;
            answers.into_iter().collect::<Result<Vec<u64>, String>>().map_err(Stop::Lost)?;
            Ok(Done::Flushed(commit))
        });
    }

    fn write(&mut self, commit: Commit) {
        let checkpoint = self.context.checkpoint.clone();
        self.writing = Some(tokio::spawn(async move {
            let verdict = match checkpoint {
                Some(checkpoint) => checkpoint.commit(&commit).await,
                None => Verdict::Committed,
            };
            (commit, verdict)
        }));
    }

    fn acknowledge(&mut self, sources: Sources) {
        let names = self.context.job.spec.sources.iter().map(|source| &source.name);
        let changed = names.zip(&self.context.trackers).filter_map(|(name, tracker)| {
            let progress = sources.get(name).filter(|progress| self.acknowledged.get(name) != Some(progress))?;
            Some((self.context.troubles.about(format!("source {name}")), Arc::clone(tracker), progress.clone()))
        });
        let changed: Vec<_> = changed.collect();
        (self.acknowledging, self.acknowledged) = (true, sources);
        self.tasks.spawn(async move {
            for (mut trouble, tracker, progress) in changed {
                trouble.persist(|| tracker.acknowledge(&progress)).await;
            }
            Ok(Done::Acknowledged)
        });
    }

    /// Acknowledges the same positions again, so that a quiet source's do not expire. A failure can wait for the next time.
    fn renew_if_due(&mut self, is_ending: bool) {
        let is_due = self.renewed.elapsed() >= RENEWAL_INTERVAL || is_ending && !self.is_renewed_for_end;
        if !is_due || self.acknowledging {
            return;
        }
        (self.renewed, self.is_renewed_for_end, self.acknowledging) = (Instant::now(), is_ending, true);
        let names = self.context.job.spec.sources.iter().map(|source| &source.name);
        let renewals = names.zip(&self.context.trackers).filter_map(|(name, tracker)| {
            let (name, tracker, progress) = (name.clone(), Arc::clone(tracker), self.acknowledged.get(name)?.clone());
            Some(async move {
                if let Ok(Err(cause)) = tokio::time::timeout(RENEWAL_TIMEOUT, tracker.acknowledge(&progress)).await {
                    tracing::warn!("source {name}: cannot renew its group's offsets: {cause}");
                }
            })
        });
        let renewals = join_all(renewals.collect::<Vec<_>>());
        self.tasks.spawn(async move {
            renewals.await;
            Ok(Done::Acknowledged)
        });
    }

    /// Waits for one piece of work to end. It is safe to cancel.
    pub async fn progress(&mut self) -> Result<Progressed, Stop> {
        let done = tokio::select! {
            Some(written) = futures::future::OptionFuture::from(self.writing.as_mut()) => {
                self.writing = None;
                written.map(|(commit, verdict)| Ok(Done::Written(commit, verdict)))
            }
            Some(done) = self.tasks.join_next() => done,
            else => std::future::pending().await,
        };
        Ok(match done.map_err(Stop::crashed)?? {
            Done::Flushed(commit) => {
                self.write(commit);
                Progressed::Nothing
            }
            Done::Written(_, Verdict::Superseded) => return Err(Stop::Superseded),
            Done::Written(commit, Verdict::Committed) => {
                self.ledger.confirm(commit);
                Progressed::Committed(self.committing.take().unwrap_or_default().blocks)
            }
            Done::Published(published) => {
                self.publisher.finish(&published);
                self.ledger.published(published.sequence);
                Progressed::Published(published)
            }
            Done::Acknowledged => {
                self.acknowledging = false;
                Progressed::Nothing
            }
            Done::Swept(log) => {
                self.sweeping = false;
                Progressed::Listed(log.iter().filter_map(|file| layout::parse_block(layout::LOG, file)).collect())
            }
        })
    }

    /// Whether a finished batch is still to be committed.
    pub fn is_behind(&self) -> bool {
        self.committing.is_some() || self.has_work()
    }

    /// Whether work that is not committed or not published depends on the reader.
    pub fn involves(&self, reader: &str) -> bool {
        let mut holdings = self.committing.iter().chain([&self.uncommitted]);
        holdings.any(|holdings| holdings.readers.contains(reader)) || self.publisher.involves(reader)
    }

    /// Whether the log has been listed since the epoch began, where there is one.
    pub fn has_listed_log(&self) -> bool {
        self.context.checkpoint.is_none() || self.swept.is_some() && !self.sweeping
    }

    /// Whether everything is committed and published.
    pub fn is_published(&self) -> bool {
        !self.is_behind() && !self.ledger.has_unpublished()
    }

    /// Whether acknowledgements and clean-up are done too.
    pub fn is_tidy(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Cancels all work but a commit that is being written, and returns the commit to begin the next epoch from.
    pub async fn close(mut self) -> Result<Commit, Stop> {
        self.tasks.abort_all();
        if let Some(writing) = self.writing.take() {
            match writing.await.map_err(Stop::crashed)? {
                (commit, Verdict::Committed) => self.ledger.confirm(commit),
                (_, Verdict::Superseded) => return Err(Stop::Superseded),
            }
        }
        Ok(self.ledger.into_last())
    }
}

pub(super) fn duration_until(due_ms: i64, now_ms: i64) -> Duration {
    Duration::from_millis(due_ms.saturating_sub(now_ms).max(0) as u64)
}
