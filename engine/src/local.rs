//! Runs a job's driver, receivers and executors in one process. They are the same as in pods, and talk over loopback.

use std::{net::Ipv4Addr, path::Path, sync::Arc};

use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;
use weir_crds::Job;
use weir_protocol::link::Joined;
use weir_receiver::ReaderOptions;

use crate::{
    driver::{self, DriverOptions, Mode, Report},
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
    let rpc = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let mut processes = JoinSet::new();
    for index in 0..readers {
        let reader = format!("reader-{index}");
        let (driver, scratch) = (rpc.local_addr()?.to_string(), scratch.join(&reader));
        let options =
            ReaderOptions { reader, driver, scratch, leave: CancellationToken::new(), joined: Joined::default() };
        if job.spec.has_receivers() {
            processes.spawn(weir_receiver::run(job.clone(), options.clone()));
        }
        processes.spawn(executor::run(job.clone(), options, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, None));
    }
    let (_edits, backpressure) = watch::channel(job.spec.backpressure.clone());
    let options = DriverOptions { rpc, http, stop, backpressure, report, mode: Mode::Local { readers, until_idle } };
    // Readers are never asked to leave, so one that returns has failed.
    tokio::select! {
        biased;
        result = driver::run(job, options) => result,
        Some(result) = processes.join_next() => result?,
    }
}
