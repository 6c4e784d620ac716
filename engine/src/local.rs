//! Runs a job's driver, receivers and executors in one process. They are the same as in pods, and talk over loopback.

use std::{net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;
use weir_crds::Job;
use weir_protocol::{JobKey, link::Joined};
use weir_receiver::ReaderOptions;

use crate::{
    driver,
    driver::{DriverOptions, Mode, Rates, Report},
    executor,
};

pub struct LocalOptions<'a> {
    pub readers: usize,
    /// Stop once the sources are read to their end.
    pub until_idle: bool,
    pub http: TcpListener,
    /// A folder for the readers' blocks.
    pub scratch: &'a Path,
    /// Asks for a drain.
    pub stop: CancellationToken,
    pub report: Report,
}

pub async fn run(job: Arc<Job>, options: LocalOptions<'_>) -> anyhow::Result<()> {
    let LocalOptions { readers, until_idle, http, scratch, stop, report } = options;
    // Other users of the machine can reach loopback too.
    let key = JobKey::generate()?;
    let rpc = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let mut processes = JoinSet::new();
    let mut receivers = JoinSet::new();
    let leave = CancellationToken::new();
    for index in 0..readers {
        let reader = format!("reader-{index}");
        let driver = rpc.local_addr()?.to_string();
        let scratch = scratch.join(&reader);
        let options = ReaderOptions {
            reader,
            driver,
            key: key.clone(),
            scratch,
            leave: leave.clone(),
            joined: Joined::default(),
        };
        if job.spec.has_receivers() {
            receivers.spawn(weir_receiver::run(job.clone(), options.clone()));
        }
        processes.spawn(executor::run(job.clone(), options, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, None));
    }
    let (_edits, rates) = watch::channel(Rates::of(&job.spec));
    let checkpoint = job.spec.checkpoint.as_ref().and_then(|checkpoint| checkpoint.path.as_ref());
    let resumes = checkpoint.is_some_and(|path| !Path::new(path).starts_with(scratch));
    let mode = Mode::Local { readers, until_idle: until_idle || job.spec.is_backfill(), resumes };
    let options = DriverOptions { rpc, key, http, stop, rates, report, mode };
    // Readers are not asked to leave before the driver has ended, so one that returns has failed.
    let acknowledges =
        job.spec.sources.iter().any(|source| source.connector.capabilities().intake == weir_crds::Intake::SharedQueue);
    let result = tokio::select! {
        biased;
        result = driver::run(job, options) => result,
        Some(result) = processes.join_next() => result?,
        Some(result) = receivers.join_next() => result?,
    };
    // The receivers still have to acknowledge the last commit's messages.
    if acknowledges {
        leave.cancel();
        let _ = tokio::time::timeout(Duration::from_secs(10), receivers.join_all()).await;
    }
    processes.shutdown().await;
    result
}
