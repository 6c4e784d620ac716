//! The driver's I/O: waits for whatever happens, tells the state machine, and carries out its commands.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::{join_all, try_join_all};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status, transport::Channel};
use tracing::Instrument;
use weir_checkpoint::{
    Checkpoint,
    commit::{Commit, Progress, Sources, Verdict},
};
use weir_connectors::{
    sink::{PublishError, Published},
    source_kind,
    tracker::SourceBounds,
};
use weir_crds::Job;
use weir_protocol::{
    Error, ErrorKind, JobKey, Millis, Result, Subject, Timestamp, Trouble, internal, random_id, reader_lost,
    wire::{
        FlushRequest, Outcome, PublishRequest, ToReader, executor_client::ExecutorClient, outcome::Problem,
        to_reader::Message as Down,
    },
};

use super::{
    Report, batch,
    load::Loader,
    machine::{Command, Driver, Event, Lane, Mode, Now, Rates, SessionEvent, Setup},
    service::{Orders, SessionCall},
};
use crate::{
    exec::{Channels, Peer, batch_span, describe, on_large_stack},
    pipeline::{Graph, Pipeline, Sinks},
};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Inboxes {
    pub sessions: mpsc::Receiver<SessionCall>,
    pub rates: watch::Receiver<Rates>,
    pub stop: CancellationToken,
}

pub(super) struct Shell {
    driver: Driver,
    loader: Loader,
    inboxes: Inboxes,
    has_stopped: bool,
    /// The origin of the steady clock.
    began: Instant,
    /// How far the driver's wall clock is ahead of the real one.
    skipped: Millis,
    /// By session.
    orders: HashMap<u64, Orders>,
    /// The readers whose queue of orders has overflowed, by session.
    overflowed: Vec<u64>,
    /// Loading, or the write of a commit. Neither is ever cancelled.
    checkpoint_task: JoinSet<Event>,
    batch_task: JoinSet<Event>,
    epoch_tasks: JoinSet<Event>,
    /// Each survey starts the next.
    surveys: JoinSet<(usize, SourceBounds)>,
    /// The positions that the surveys start from, by source.
    surveyed_from: Vec<Progress>,
    lane_troubles: HashMap<Lane, Trouble>,
}

impl Shell {
    pub fn new(job: Arc<Job>, key: JobKey, mode: Mode, report: Report, inboxes: Inboxes) -> Result<Self> {
        let pipeline = on_large_stack(|| {
            let pipeline = Pipeline::compile(&job.spec, Sinks::Written, Channels::new(key))?;
            pipeline.rehearse().map(|()| pipeline)
        });
        let pipeline = Arc::new(pipeline.map_err(Error::refused)?);
        report.draw(&job.spec, &pipeline);
        let mut trackers = Vec::new();
        for source in &job.spec.sources {
            let tracker = source_kind(source).tracker(&job, source, mode.stops_at_end());
            trackers.push(tracker.map_err(|error| error.about(Subject::Source(source.name.clone())))?);
        }
        let troubles = report.troubles().clone();
        let checkpoint = Checkpoint::of(&job, &troubles)?;
        let setup = Setup {
            job: job.clone(),
            pipeline: pipeline.clone(),
            trackers: trackers.clone(),
            mode,
            writer: random_id(),
            report: report.clone(),
        };
        Ok(Self {
            driver: Driver::new(setup),
            loader: Loader { job, checkpoint, trackers, pipeline, troubles, report },
            inboxes,
            has_stopped: false,
            began: Instant::now(),
            skipped: Millis::ZERO,
            orders: HashMap::new(),
            overflowed: Vec::new(),
            checkpoint_task: JoinSet::new(),
            batch_task: JoinSet::new(),
            epoch_tasks: JoinSet::new(),
            surveys: JoinSet::new(),
            surveyed_from: Vec::new(),
            lane_troubles: HashMap::new(),
        })
    }

    pub fn graph(&self) -> &Graph {
        &self.loader.pipeline.graph
    }

    pub async fn run(mut self) -> Result<()> {
        let mut troubles = self.loader.troubles.changes();
        let mut event = Event::Woke;
        loop {
            let now = Now { wall: Timestamp::now() + self.skipped, steady: self.began.elapsed() };
            for command in self.driver.span().in_scope(|| self.driver.on(event, now)) {
                if let Some(result) = self.execute(command) {
                    return result;
                }
            }
            if let Some(session) = self.overflowed.pop() {
                event = Event::Session(SessionEvent::Unresponsive { session });
                continue;
            }
            let wake = tokio::time::sleep(self.driver.patience());
            event = tokio::select! {
                Some(call) = self.inboxes.sessions.recv() => self.session_event(call),
                Some(done) = self.checkpoint_task.join_next() => done.map_err(crashed)?,
                Some(done) = self.batch_task.join_next() => done.unwrap_or_else(crash_event),
                Some(done) = self.epoch_tasks.join_next() => self.note_lane_trouble(done.unwrap_or_else(crash_event)),
                Some(done) = self.surveys.join_next() => {
                    let (source, bounds) = done.map_err(crashed)?;
                    self.survey(source, SURVEY_INTERVAL);
                    Event::Surveyed { source, bounds }
                }
                Ok(()) = self.inboxes.rates.changed() => {
                    Event::RatesEdited(self.inboxes.rates.borrow_and_update().clone())
                }
                Ok(()) = troubles.changed() => Event::Troubles(self.loader.troubles.messages()),
                () = self.inboxes.stop.cancelled(), if !self.has_stopped => {
                    self.has_stopped = true;
                    Event::StopAsked
                }
                () = wake => Event::Woke,
            };
        }
    }

    fn session_event(&mut self, call: SessionCall) -> Event {
        Event::Session(match call {
            SessionCall::Opened { session, hello, orders } => {
                self.orders.insert(session, orders);
                SessionEvent::Opened { session, hello }
            }
            SessionCall::Said { session, message } => SessionEvent::Said { session, message },
            SessionCall::Closed { session } => {
                self.orders.remove(&session);
                SessionEvent::Closed { session }
            }
        })
    }

    /// A lane's trouble lasts from an attempt that fails until one succeeds, or the epoch ends.
    fn note_lane_trouble(&mut self, event: Event) -> Event {
        if let Event::Published { lane, outcome } = &event {
            let new = || self.loader.troubles.about(Subject::Sink(lane.sink.clone()));
            let trouble = self.lane_troubles.entry(lane.clone()).or_insert_with(new);
            match outcome {
                Ok(_) => trouble.clear(),
                Err(PublishError::Failed(error)) if error.kind() == ErrorKind::Unavailable => trouble.raise(error),
                Err(_) => {}
            }
        }
        event
    }

    /// Returns the driver's result once it has one.
    fn execute(&mut self, command: Command) -> Option<Result<()>> {
        match command {
            Command::Send { session, order } => self.send(session, order),
            Command::Disconnect { session } => drop(self.orders.remove(&session)),
            Command::Load => {
                let loader = self.loader.clone();
                self.checkpoint_task.spawn(async move { Event::Loaded(loader.load().await.map(Box::new)) });
            }
            Command::WriteCommit { commit, with_identity } => self.write_commit(*commit, with_identity),
            Command::StartSurveys(sources) => self.start_surveys(&sources),
            Command::RunBatch(order) => {
                let span = batch_span(order.plan.epoch, order.plan.batch);
                let run = batch::run(self.loader.pipeline.clone(), self.loader.trackers.clone(), *order);
                self.batch_task.spawn(async { Event::BatchEnded(run.await.map(Box::new)) }.instrument(span));
            }
            Command::CancelBatch => self.batch_task = JoinSet::new(),
            Command::Flush { epoch, peers } => self.flush(epoch, peers),
            Command::Publish { peer, request, delay } => self.publish(peer, request, delay),
            Command::Acknowledge(positions) => self.acknowledge(positions),
            Command::Renew(positions) => self.renew(positions),
            Command::Sweep(commit) => {
                let checkpoint = self.loader.checkpoint.clone();
                self.spawn(async move {
                    Event::Swept(match checkpoint {
                        Some(checkpoint) => checkpoint.sweep(&commit).await,
                        None => Vec::new(),
                    })
                });
            }
            Command::Skip(length) => self.skipped = self.skipped + length,
            Command::CancelEpoch => {
                self.batch_task = JoinSet::new();
                self.epoch_tasks = JoinSet::new();
                self.lane_troubles.clear();
                self.loader.pipeline.channels().forget_all();
            }
            Command::Exit(result) => return Some(result),
        }
        None
    }

    fn spawn(&mut self, task: impl Future<Output = Event> + Send + 'static) {
        self.epoch_tasks.spawn(task.instrument(self.driver.span()));
    }

    fn send(&mut self, session: u64, order: Down) {
        let Some(orders) = self.orders.get(&session) else { return };
        if let Err(mpsc::error::TrySendError::Full(_)) = orders.try_send(Ok(ToReader { message: Some(order) })) {
            // No later order may arrive, now that one is missing.
            self.orders.remove(&session);
            self.overflowed.push(session);
        }
    }

    fn write_commit(&mut self, commit: Commit, with_identity: bool) {
        let (checkpoint, report) = (self.loader.checkpoint.clone(), self.loader.report.clone());
        let write = async move {
            let Some(checkpoint) = checkpoint else { return Event::CommitWritten(Verdict::Committed) };
            let began = Instant::now();
            let verdict = checkpoint.commit(&commit).await;
            if verdict == Verdict::Committed {
                report.commit_written(&commit, began.elapsed());
            }
            if with_identity && verdict == Verdict::Committed {
                checkpoint.write_identity(&commit.identity).await;
            }
            Event::CommitWritten(verdict)
        };
        self.checkpoint_task.spawn(write.instrument(self.driver.span()));
    }

    fn start_surveys(&mut self, sources: &Sources) {
        let names = self.loader.job.spec.sources.iter().map(|source| &source.name);
        self.surveyed_from = names.map(|name| sources.get(name).cloned().unwrap_or_default()).collect();
        for source in 0..self.surveyed_from.len() {
            self.survey(source, Duration::ZERO);
        }
    }

    fn survey(&mut self, source: usize, delay: Duration) {
        let tracker = self.loader.trackers[source].clone();
        let from = self.surveyed_from[source].clone();
        let mut trouble = self.loader.trouble_of(source);
        self.surveys.spawn(async move {
            tokio::time::sleep(delay).await;
            (source, trouble.persist(|| tracker.survey(&from)).await)
        });
    }

    fn flush(&mut self, epoch: u64, peers: Vec<Peer>) {
        let channels = self.loader.pipeline.channels().clone();
        self.spawn(async move {
            let flush = |peer| {
                call(&channels, peer, move |mut executor| async move { executor.flush(FlushRequest { epoch }).await })
            };
            Event::Flushed(match try_join_all(peers.iter().map(flush)).await {
                Ok(_) => Ok(()),
                Err(PublishError::Failed(error)) => Err(error),
                Err(PublishError::NeedsLease) => Err(internal!("a flush has asked for a lease")),
            })
        });
    }

    fn publish(&mut self, peer: Peer, request: PublishRequest, delay: Duration) {
        let channels = self.loader.pipeline.channels().clone();
        let lane = Lane { sink: request.sink.clone(), number: request.lane };
        self.spawn(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            let outcome = call(&channels, &peer, |mut executor| async move { executor.publish(request).await }).await;
            Event::Published { lane, outcome }
        });
    }

    fn acknowledge(&mut self, positions: Vec<(usize, Progress)>) {
        let loader = self.loader.clone();
        self.spawn(async move {
            for (source, progress) in positions {
                loader.trouble_of(source).persist(|| loader.trackers[source].acknowledge(&progress)).await;
            }
            Event::Acknowledged
        });
    }

    fn renew(&mut self, positions: Vec<(usize, Progress)>) {
        let renewals = join_all(positions.into_iter().map(|(source, progress)| {
            let tracker = self.loader.trackers[source].clone();
            let name = self.loader.job.spec.sources[source].name.clone();
            async move {
                if let Ok(Err(cause)) = tokio::time::timeout(RENEWAL_TIMEOUT, tracker.acknowledge(&progress)).await {
                    tracing::warn!("source {name}: cannot renew its group's offsets: {cause}");
                }
            }
        }));
        self.spawn(async move {
            renewals.await;
            Event::Acknowledged
        });
    }
}

fn crashed(error: tokio::task::JoinError) -> Error {
    internal!("a task of the driver crashed: {error}")
}

fn crash_event(error: tokio::task::JoinError) -> Event {
    Event::Crashed(crashed(error))
}

/// Calls a sink on an executor.
async fn call<F: Future<Output = Result<Response<Outcome>, Status>>>(
    channels: &Channels,
    peer: &Peer,
    call: impl FnOnce(ExecutorClient<Channel>) -> F,
) -> Result<Published, PublishError> {
    let lost = |cause: &str| reader_lost!("it does not answer: {cause}").about(Subject::Reader(peer.reader.clone()));
    let executor = channels.executor(&peer.url).map_err(|error| lost(&describe(&error)))?;
    let outcome = call(executor).await.map_err(|status| lost(status.message()))?.into_inner();
    match outcome.problem {
        None => Ok(Published { rejected: outcome.rejected, file_bytes: outcome.file_bytes }),
        Some(Problem::NeedsLease(_)) => Err(PublishError::NeedsLease),
        Some(Problem::Error(error)) => Err(Error::decode(&error).into()),
    }
}
