//! The entry points of pods.

use std::{
    net::{Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::{net::TcpListener, sync::watch};
use weir_crds::{Backpressure, Faults, Job, Place};
use weir_engine::driver::{DriverOptions, Mode, Report};
use weir_protocol::link::Joined;
use weir_receiver::ReaderOptions;

use crate::{cli, load, stop_on_signal};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

pub async fn operator(arguments: cli::Operator) -> anyhow::Result<()> {
    let cli::Operator { image, image_pull_policy, prometheus_url, listen } = arguments;
    let prometheus = prometheus_url.filter(|url| !url.is_empty()).map(|url| weir_operator::Prometheus::new(&url));
    let options = weir_operator::Options {
        image: weir_operator::Image { name: image, pull_policy: image_pull_policy },
        prometheus: prometheus.transpose().map_err(|message| Faults::one("--prometheus-url", message))?,
        streams: weir_engine::check_streams,
    };
    weir_operator::run(options, bind(listen).await?, stop_on_signal()?).await
}

pub async fn driver(arguments: cli::Driver) -> anyhow::Result<()> {
    let stop = stop_on_signal()?;
    let job = Arc::new(load::to_run(&arguments.job, Place::Cluster, weir_engine::check_streams)?);
    let (edits, backpressure) = watch::channel(job.spec.backpressure.clone());
    tokio::spawn(follow_rates(arguments.job, job.fingerprint.clone(), edits));
    let (rpc, http) = (bind(arguments.rpc).await?, bind(arguments.listen).await?);
    let options = DriverOptions { rpc, http, stop, backpressure, report: Report::new(&job)?, mode: Mode::Pod };
    weir_engine::driver::run(job, options).await
}

pub async fn executor(arguments: cli::Executor) -> anyhow::Result<()> {
    let (job, options) = reader(arguments.reader, arguments.listen).await?;
    weir_engine::executor::run(job, options, bind(arguments.rpc).await?, arguments.advertise).await
}

pub async fn receiver(arguments: cli::Receiver) -> anyhow::Result<()> {
    let (job, options) = reader(arguments.reader, arguments.listen).await?;
    weir_receiver::run(job, options).await
}

async fn reader(arguments: cli::Reader, probes: SocketAddr) -> anyhow::Result<(Arc<Job>, ReaderOptions)> {
    let cli::Reader { job, driver, reader, scratch } = arguments;
    let options = ReaderOptions { reader, driver, scratch, leave: stop_on_signal()?, joined: Joined::default() };
    let job = without_sql(&job)?;
    tokio::spawn(weir_engine::probes::serve(bind(probes).await?, options.joined.clone()));
    Ok((Arc::new(job), options))
}

/// Only the driver plans SQL, and a reader that did would hold the planner's pages for nothing.
fn without_sql(path: &Path) -> Result<Job, Faults> {
    load::to_run(path, Place::Cluster, |_| Faults::default())
}

/// The kubelet replaces the mounted manifest when the job's rates are edited.
async fn follow_rates(path: PathBuf, fingerprint: String, edits: watch::Sender<Backpressure>) {
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let edited = without_sql(&path).ok().filter(|job| job.fingerprint == fingerprint);
        if let Some(job) = edited.filter(|job| job.spec.backpressure != *edits.borrow()) {
            tracing::info!("the backpressure settings have been edited");
            edits.send_replace(job.spec.backpressure);
        }
    }
}

/// `0.0.0.0` stands for every address, so that pods of either IP family are reached.
async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    if address.ip().is_unspecified()
        && let Ok(listener) = TcpListener::bind((Ipv6Addr::UNSPECIFIED, address.port())).await
    {
        return Ok(listener);
    }
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
