//! The executor: runs the driver's plans on the blocks of its reader, and writes to the sinks.

mod bad_rows;
mod changes;
mod epoch;
mod fetch;
mod held;
mod keep;
mod late;
mod matches;
mod panes;
mod pool;
mod preview;
mod records;
mod scan;
mod service;
mod state;
mod task;
mod waiting;

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use async_trait::async_trait;
use datafusion::{
    arrow::{array::RecordBatch, datatypes::SchemaRef},
    execution::SendableRecordBatchStream,
};
use futures::{StreamExt, stream::BoxStream};
use tokio::{net::TcpListener, sync::watch};
use tracing::Instrument;
use weir_checkpoint::Checkpoint;
use weir_crds::{Job, memory::Budgets};
use weir_protocol::{
    JobKey, Result, Timestamp, Troubles,
    link::Link,
    scratch,
    scratch::Scratch,
    unavailable,
    wire::{Empty, Hello, Tally, to_driver::Message as Up, to_reader::Message as Down},
};
use weir_receiver::ReaderOptions;
use weir_state::Cache;

use self::epoch::Epoch;
pub use self::service::ON_IDLE;
use crate::exec::{
    AdmitSpec, Channels, Host, Receipt, ScanSpec, TableIndexes, WriteSpec, batch_span,
    guard::{BadRows, GuardSpec},
};

/// A drain that takes longer is given up, and the job rolls back. Pods get a minute to end.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(50);
/// A plan can overtake the message that begins its epoch.
const EPOCH_WAIT: Duration = Duration::from_secs(3);

/// What plans and calls find on this executor.
struct Executor {
    job: Arc<Job>,
    reader: String,
    scratch: Scratch,
    budgets: Budgets,
    checkpoint: Option<Checkpoint>,
    run_cache: Arc<Cache>,
    troubles: Troubles,
    channels: Channels,
    epoch: watch::Sender<Option<Arc<Epoch>>>,
}

/// Returns once the executor has been asked to leave, and the driver has let it go or is gone.
///
/// Peers reach it at `advertise`, or else at the listener's address.
pub async fn run(
    job: Arc<Job>,
    options: ReaderOptions,
    listener: TcpListener,
    advertise: Option<std::net::IpAddr>,
) -> anyhow::Result<()> {
    let executor = Executor::new(job, &options.key, &options.reader, &options.scratch)?;
    let bound = listener.local_addr()?;
    let address = SocketAddr::new(advertise.unwrap_or(bound.ip()), bound.port());
    let _server = service::Server::start(executor.clone(), &options.key, listener.into_std()?)?;
    let hello = Hello {
        reader: options.reader.clone(),
        fingerprint: executor.job.fingerprint.clone(),
        executor_url: Some(format!("https://{address}/")),
        slots: Vec::new(),
    };
    let link = Link::new(&options.driver, &options.key, executor.troubles.clone(), options.joined.clone())
        .context("the driver's address")?;
    let _last_warnings = LastWarnings(&executor);
    let timeout = async {
        options.leave.cancelled().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    let result = tokio::select! {
        () = executor.follow(link, hello, &options) => Ok(()),
        () = timeout => Err(anyhow::anyhow!("the drain timed out; the job rolls back to its last commit")),
    };
    executor.set_epoch(None);
    result
}

/// Logs what the epoch has held back if the executor is aborted, since the process then ends before the epoch is dropped.
struct LastWarnings<'a>(&'a Executor);

impl Drop for LastWarnings<'_> {
    fn drop(&mut self) {
        self.0.epoch.borrow().iter().for_each(|epoch| epoch.warnings.sum_up());
    }
}

/// An executor that has no driver, and stays in one epoch until it is dropped.
pub(crate) struct Standalone {
    executor: Arc<Executor>,
    _server: service::Server,
}

impl Standalone {
    pub fn start(
        job: Arc<Job>,
        key: &JobKey,
        reader: &str,
        scratch: &Path,
        listener: std::net::TcpListener,
        epoch: u64,
    ) -> anyhow::Result<Self> {
        let executor = Executor::new(job, key, reader, scratch)?;
        executor.set_epoch(Some(Arc::new(Epoch::begin(&executor, epoch)?)));
        listener.set_nonblocking(true)?;
        Ok(Self { _server: service::Server::start(executor.clone(), key, listener)?, executor })
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        self.executor.epoch.send_replace(None).inspect(|epoch| epoch.ended.cancel());
    }
}

impl Executor {
    fn new(job: Arc<Job>, key: &JobKey, reader: &str, scratch: &Path) -> anyhow::Result<Arc<Self>> {
        let _ = std::fs::remove_dir_all(scratch.join(scratch::WORK));
        let troubles = Troubles::default();
        let scratch = Scratch::open(scratch).context("the scratch folder")?;
        let budgets = Budgets::of(&job.spec);
        let mut run_cache = Cache::open(scratch.clone()).context("the scratch folder")?;
        if let Some(volume) = job.spec.readers.scratch.as_ref().filter(|volume| volume.storage_class_name.is_none()) {
            run_cache.limit_disk(volume.size.0, job.spec.readers.buffer_size.0);
        }
        run_cache.limit_memory(budgets.state as usize / 2);
        Ok(Arc::new(Self {
            reader: reader.to_owned(),
            scratch,
            budgets,
            run_cache: Arc::new(run_cache),
            checkpoint: Checkpoint::of(&job, &troubles)?,
            troubles,
            channels: Channels::new(key.clone()),
            epoch: watch::Sender::default(),
            job,
        }))
    }

    async fn follow(&self, mut link: Link, hello: Hello, options: &ReaderOptions) {
        // Blocks that exist nowhere else are worth waiting for a driver.
        let may_go = async || {
            options.leave.cancelled().await;
            if !self.job.spec.logs_blocks() && !self.scratch.list(scratch::KEPT).is_empty() {
                std::future::pending::<()>().await;
            }
        };
        loop {
            let mut session = tokio::select! {
                biased;
                () = may_go() => return,
                session = link.join(hello.clone()) => session,
            };
            let mut leaving = false;
            loop {
                tokio::select! {
                    message = session.next() => match message {
                        Some(Down::Epoch(epoch)) => match Epoch::begin(self, epoch.epoch) {
                            Ok(epoch) => self.set_epoch(Some(Arc::new(epoch))),
                            Err(failure) => session.send(Up::Failure(failure.encode())),
                        },
                        Some(Down::Released(_)) if leaving && session.in_epoch() => return,
                        Some(Down::Released(_)) | None => break,
                        Some(_) => {}
                    },
                    () = options.leave.cancelled(), if !leaving => {
                        leaving = true;
                        session.send(Up::Leaving(Empty {}));
                    }
                }
            }
            self.set_epoch(None);
        }
    }

    fn set_epoch(&self, epoch: Option<Arc<Epoch>>) {
        self.channels.forget_all();
        if let Some(old) = self.epoch.send_replace(epoch) {
            old.ended.cancel();
            old.warnings.sum_up();
            // Closing a client can block.
            tokio::task::spawn_blocking(move || drop(old));
        }
    }

    /// Refuses work of any other epoch, such as that of a driver that has been replaced.
    async fn in_epoch(&self, number: u64) -> Result<Arc<Epoch>> {
        let mut epochs = self.epoch.subscribe();
        let found = epochs.wait_for(|epoch| epoch.as_ref().is_some_and(|epoch| epoch.number == number));
        let epoch = tokio::time::timeout(EPOCH_WAIT, found).await.ok().and_then(|found| found.ok()?.clone());
        epoch.ok_or_else(|| unavailable!("the reader {} is not in epoch {number}", self.reader))
    }
}

#[async_trait]
impl Host for Executor {
    fn scan(
        self: Arc<Self>,
        spec: Arc<ScanSpec>,
        splits: Vec<usize>,
        schema: SchemaRef,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        if let Some(epoch) = self.epoch.borrow().as_ref().filter(|epoch| epoch.number == spec.epoch) {
            epoch.with_bad_rows(spec.batch, |bad_rows| bad_rows.scans.insert(spec.input.number, spec.clone()));
        }
        self.read_all(spec, splits, schema).boxed()
    }

    fn reject(&self, spec: &AdmitSpec, rows: &RecordBatch, times: &[Option<Timestamp>]) -> Result<()> {
        self.reject_untimely(spec, rows, times)
    }

    async fn set_aside(&self, spec: &GuardSpec, bad: BadRows) -> Result<()> {
        self.set_rows_aside(&*self.in_epoch(spec.epoch).await?, spec, bad).await
    }

    async fn table_indexes(&self, epoch: u64) -> Result<Arc<TableIndexes>> {
        Ok(self.in_epoch(epoch).await?.table_indexes.clone())
    }

    fn largest_row(&self) -> usize {
        self.budgets.row as usize
    }

    fn count(&self, epoch: u64, batch: u64, step: &str, rows: usize) {
        if let Some(epoch) = self.epoch.borrow().as_ref().filter(|known| known.number == epoch) {
            epoch.count(batch, step, Tally { records: rows as u64, ..Tally::default() });
        }
    }

    async fn write(&self, spec: &WriteSpec, rows: SendableRecordBatchStream) -> Result<Receipt> {
        let epoch = self.in_epoch(spec.epoch).await?;
        let receipt = epoch
            .ended
            .run_until_cancelled(epoch.write(self, spec, rows))
            .instrument(batch_span(spec.epoch, spec.batch))
            .await;
        let receipt = receipt.ok_or_else(|| unavailable!("epoch {} has ended", spec.epoch))??;
        Ok(Receipt { reader: self.reader.clone(), ..receipt })
    }
}
