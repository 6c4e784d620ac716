//! The driver: cuts batches, sets rates and commits. No record passes through it.
//!
//! It lives through a series of epochs. Whatever goes wrong, the answer is the same: end the epoch, commit a new one on
//! top of the last commit, and have everyone drop what was not committed.

mod assign;
mod batch;
mod clock;
mod commits;
mod epoch;
mod feed;
mod group_check;
mod http;
mod intake;
mod open;
mod pacing;
mod publish;
mod report;
mod roster;
mod service;
mod source;
mod standing;
mod width;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::{JoinError, JoinSet},
};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use weir_crds::Job;
use weir_protocol::{
    Backoff, Checkpoint, Damage, JobKey, Troubles,
    commit::{Commit, Ledger},
    link, now_ms, random_id,
    wire::driver_server::DriverServer,
};

use self::{
    epoch::Epoch,
    open::Opener,
    pacing::Pacing,
    roster::{News, Roster},
    service::{SessionEvent, Sessions},
    source::Source,
    width::Width,
};
pub use self::{report::Report, source::Rates};
use crate::{
    channels::Channels,
    event::Ending,
    plan::{self, Pipeline, Sinks},
    tracker::Extent,
};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// A drain that is held up by something out of reach is given up after this long.
const DRAIN_PATIENCE_MS: i64 = 20_000;
/// How long a new driver waits for receivers to bring back the connections that they hold, before it hands any out.
const RETURN_MS: i64 = 500;
const AFTER_FAILURE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

pub struct DriverOptions {
    /// For readers.
    pub rpc: TcpListener,
    pub key: JobKey,
    /// For the status page, probes, metrics and the API.
    pub http: TcpListener,
    /// Asks for a drain.
    pub stop: CancellationToken,
    pub rates: watch::Receiver<Rates>,
    pub report: Report,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// A failure is reported in the status, and tried again with backoff.
    Pod,
    /// A failure ends the process. No batch is cut until all readers are there. A job `resumes` if its checkpoint is
    /// kept.
    Local { readers: usize, until_idle: bool, resumes: bool },
}

/// Why an epoch ends before the job has drained.
#[derive(Debug)]
enum Stop {
    /// A reader is gone. The job rolls back at once.
    Lost(String),
    /// The job cannot get past something until it, or the world, changes.
    Failed(String),
    Superseded,
    /// A drain has been given up.
    Abandoned(String),
}

impl Stop {
    fn crashed(error: JoinError) -> Self {
        Self::Failed(format!("a task of the driver crashed: {error}"))
    }
}

impl From<Damage> for Stop {
    fn from(damage: Damage) -> Self {
        Self::Failed(damage.0)
    }
}

/// What outlasts an epoch.
struct Driver {
    job: Arc<Job>,
    pipeline: Arc<Pipeline>,
    opener: Opener,
    roster: Roster,
    sources: Vec<Source>,
    pacing: Pacing,
    width: Width,
    report: Report,
    sessions: mpsc::Receiver<SessionEvent>,
    surveys: mpsc::Receiver<(usize, Extent)>,
    rates: watch::Receiver<Rates>,
    stop: CancellationToken,
    until_idle: bool,
    /// What reading the sources to their end means, if the job stops there.
    ending: Ending,
    /// When the drain began, and when it was asked for if it was.
    drain_began_ms: Option<i64>,
    stop_asked_ms: Option<i64>,
    slots_open_ms: i64,
    last_batch: u64,
    last_batch_time_ms: i64,
    /// The origin of the steady clock.
    began: Instant,
    /// The steps that an edit has removed, and whose state the checkpoint still holds.
    gone_steps: Vec<String>,
    /// When the present attempt after a failure began.
    retrying_since_ms: Option<i64>,
    backoff: Backoff,
}

/// Returns once the job has drained, or with what ended it.
pub async fn run(job: Arc<Job>, options: DriverOptions) -> anyhow::Result<()> {
    let DriverOptions { rpc, key, http, stop, rates, report, mode } = options;
    let mut tasks = JoinSet::new();
    let (events, sessions) = mpsc::channel(1_024);
    let service = DriverServer::new(Sessions { fingerprint: job.fingerprint.clone(), events, opened: 0.into() });
    let readers =
        link::server(&key)?.add_service(service).serve_with_incoming(TcpIncoming::from(rpc).with_nodelay(Some(true)));
    tasks.spawn(async { readers.await.unwrap_or_else(|error| tracing::error!("cannot serve readers: {error}")) });
    tasks.spawn(http::serve(http, report.clone()));
    tasks.spawn(report.clone().note_troubles());

    let (surveyed, surveys) = mpsc::channel(16);
    let mut driver = match Driver::new(job, key, mode, report.clone(), (sessions, surveys, rates), stop.clone()) {
        Ok(driver) => driver,
        // Only an edit can mend this. Staying up lets the job's status say what it is.
        Err(failure) if mode == Mode::Pod => {
            tracing::error!("{failure}");
            report.failed(Some(failure));
            stop.cancelled().await;
            return Ok(());
        }
        Err(failure) => return Err(anyhow!(failure)),
    };
    let result = driver.run(mode, &mut tasks, surveyed).await;
    driver.roster.release(|_, _| true);
    match result {
        Ok(()) => Ok(()),
        Err(Stop::Superseded) => Err(anyhow!("another driver has taken over the checkpoint, so this one stops")),
        Err(Stop::Lost(message) | Stop::Failed(message) | Stop::Abandoned(message)) => Err(anyhow!(message)),
    }
}

type Inboxes = (mpsc::Receiver<SessionEvent>, mpsc::Receiver<(usize, Extent)>, watch::Receiver<Rates>);

impl Driver {
    fn new(
        job: Arc<Job>,
        key: JobKey,
        mode: Mode,
        report: Report,
        inboxes: Inboxes,
        stop: CancellationToken,
    ) -> Result<Self, String> {
        let until_idle = matches!(mode, Mode::Local { until_idle: true, .. });
        let pipeline = plan::on_large_stack(|| {
            let pipeline = Pipeline::compile(&job.spec, Sinks::Written, Channels::new(key))?;
            pipeline.rehearse().map(|()| pipeline)
        });
        let pipeline = Arc::new(pipeline.map_err(|faults| faults.to_string())?);
        report.draw(&job.spec, &pipeline.graph);
        let sources = job.spec.sources.iter().map(|source| Source::new(&job, source, until_idle));
        let sources = sources.collect::<Result<Vec<_>, _>>()?;
        let troubles: Troubles = report.troubles().clone();
        let opener = Opener {
            job: job.clone(),
            checkpoint: Checkpoint::of(&job, &troubles).map_err(|damage| damage.0)?,
            trackers: sources.iter().map(|source| source.tracker.clone()).collect(),
            pipeline: pipeline.clone(),
            troubles,
            writer: random_id(),
            acknowledges: job.spec.checkpoint.is_none() || !matches!(mode, Mode::Local { resumes: false, .. }),
        };
        let (sessions, surveys, rates) = inboxes;
        Ok(Self {
            roster: Roster::new(job.spec.has_receivers()),
            pacing: Pacing::new(job.spec.batch_interval.0),
            width: Width::new(job.spec.batch_interval.0),
            pipeline,
            slots_open_ms: if mode == Mode::Pod { now_ms() + RETURN_MS } else { 0 },
            job,
            opener,
            sources,
            report,
            sessions,
            surveys,
            rates,
            stop,
            until_idle,
            ending: if matches!(mode, Mode::Local { resumes: false, .. }) { Ending::ForGood } else { Ending::ForNow },
            drain_began_ms: None,
            stop_asked_ms: None,
            last_batch: 0,
            last_batch_time_ms: 0,
            began: Instant::now(),
            gone_steps: Vec::new(),
            retrying_since_ms: None,
            backoff: AFTER_FAILURE,
        })
    }

    async fn run(
        &mut self,
        mode: Mode,
        tasks: &mut JoinSet<()>,
        surveyed: mpsc::Sender<(usize, Extent)>,
    ) -> Result<(), Stop> {
        while matches!(mode, Mode::Local { readers, .. } if self.roster.whole() < readers)
            && self.drain_began_ms.is_none()
        {
            self.next_news().await?;
        }
        let mut ledger = loop {
            let opener = self.opener.clone();
            match self.unless_stopped(opener.start()).await? {
                Some(Ok(ledger)) => break ledger,
                Some(Err(Stop::Failed(failure))) if mode == Mode::Pod => self.wait_after(failure).await?,
                Some(Err(stop)) => return Err(stop),
                None => return Ok(()),
            }
        };
        self.report.begun_midway(&ledger.committed().begun_midway);
        self.start_surveys(ledger.committed(), tasks, &surveyed);
        loop {
            let mut epoch = Epoch::new(self, ledger)?;
            let stop = match epoch.run(self).await {
                Err(stop @ (Stop::Lost(_) | Stop::Failed(_))) => stop,
                end => return end,
            };
            self.roster.set_epoch(None);
            self.report.between_epochs(now_ms());
            let last = self.meanwhile(epoch.close()).await??;
            match stop {
                Stop::Failed(failure) if mode == Mode::Pod && self.drain_began_ms.is_none() => {
                    self.wait_after(failure).await?
                }
                Stop::Lost(cause) => self.note_loss(&cause).await?,
                stop => return Err(stop),
            }
            ledger = self.reopen(last).await?;
        }
    }

    async fn reopen(&mut self, last: Commit) -> Result<Ledger, Stop> {
        let opener = self.opener.clone();
        self.meanwhile(opener.resume(last)).await?
    }

    /// An executor that keeps its session and cannot be reached would otherwise make the job roll back in a tight loop.
    async fn note_loss(&mut self, cause: &str) -> Result<(), Stop> {
        tracing::warn!("{cause}; rolling back to the last commit");
        let pause = self.report.lost(cause);
        self.meanwhile(tokio::time::sleep(pause)).await
    }

    async fn wait_after(&mut self, failure: String) -> Result<(), Stop> {
        let delay = self.backoff.delay();
        tracing::error!("{failure}; trying again in {} s", delay.as_secs());
        self.report.failed(Some(failure.clone()));
        self.unless_stopped(tokio::time::sleep(delay)).await?.ok_or(Stop::Failed(failure))?;
        self.retrying_since_ms = Some(now_ms());
        Ok(())
    }

    /// A retry's first batches may not reach what it failed on, so it counts as mended only after a while.
    fn note_success(&mut self, now_ms: i64) {
        let proof_ms = (2 * self.job.spec.batch_interval.as_millis()).max(10_000);
        if self.retrying_since_ms.take_if(|since_ms| (now_ms - *since_ms).abs() >= proof_ms).is_some() {
            self.backoff = AFTER_FAILURE;
            self.report.failed(None);
        }
    }

    fn start_surveys(&self, commit: &Commit, tasks: &mut JoinSet<()>, surveyed: &mpsc::Sender<(usize, Extent)>) {
        for (index, source) in self.sources.iter().enumerate() {
            let (tracker, surveyed) = (source.tracker.clone(), surveyed.clone());
            let from = commit.sources.get(&source.name).cloned().unwrap_or_default();
            let mut trouble = self.opener.troubles.about(format!("source {}", source.name));
            tasks.spawn(async move {
                while surveyed.send((index, trouble.persist(|| tracker.survey(&from)).await)).await.is_ok() {
                    tokio::time::sleep(SURVEY_INTERVAL).await;
                }
            });
        }
    }

    /// Unlike the wall clock, it never steps.
    fn steady_ms(&self) -> i64 {
        self.began.elapsed().as_millis() as i64
    }

    /// Tells of state that this commit is the first to do without.
    fn note_dropped_state(&mut self, commit: &Commit) {
        let dropped: Vec<String> = self.gone_steps.extract_if(.., |step| !commit.states.contains_key(step)).collect();
        self.report.state_dropped(&dropped);
    }

    fn begin_drain(&mut self, now_ms: i64) {
        self.drain_began_ms.get_or_insert(now_ms);
    }

    /// Waits for anything from outside the epoch, and applies it. It is safe to cancel.
    async fn next_news(&mut self) -> Result<News, Stop> {
        let overdue = self.stop_asked_ms.is_some_and(|asked_ms| now_ms() - asked_ms > DRAIN_PATIENCE_MS);
        if overdue && self.report.has_troubles() {
            let troubles = self.report.status().troubles.join("; ");
            return Err(Stop::Abandoned(format!(
                "the drain was given up, and the job resumes from its last commit: {troubles}"
            )));
        }
        let news = match self.roster.take_deaf() {
            News::None => tokio::select! {
                Some(event) = self.sessions.recv() => self.roster.apply(event),
                Some((index, extent)) = self.surveys.recv() => {
                    self.sources[index].extent = Some(Arc::new(extent));
                    News::None
                }
                Ok(()) = self.rates.changed() => {
                    let rates = self.rates.borrow_and_update();
                    self.sources.iter_mut().for_each(|source| source.reconfigure(&rates));
                    News::None
                }
                () = self.stop.cancelled(), if self.stop_asked_ms.is_none() => {
                    self.stop_asked_ms = Some(now_ms());
                    self.begin_drain(now_ms());
                    News::None
                }
                () = tokio::time::sleep(Duration::from_secs(1)), if self.stop_asked_ms.is_some() => News::None,
            },
            deaf => deaf,
        };
        // Reports are many, and change nothing that is shown of a reader.
        if !matches!(news, News::Report(..)) {
            self.report.readers(self.roster.figures());
        }
        Ok(news)
    }

    /// Keeps up with the readers while `work` runs between epochs.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return Ok(result),
                news = self.next_news() => drop(news?),
            }
        }
    }

    /// Like `meanwhile`, for a job that has nothing to drain: a stop ends the wait, and readers may leave at once.
    async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Result<Option<T>, Stop> {
        let mut work = pin!(work);
        while self.stop_asked_ms.is_none() {
            self.roster.release(|_, _| true);
            tokio::select! {
                result = &mut work => return Ok(Some(result)),
                news = self.next_news() => drop(news?),
            }
        }
        Ok(None)
    }
}
