//! The entry points of pods.

use std::{
    net::{Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;
use weir_crds::{Deployed, Faults, Job, Place};
use weir_engine::driver::{DriverOptions, Mode, Rates, Report};
use weir_protocol::{JobKey, link::Joined};
use weir_receiver::ReaderOptions;

use crate::{allocator, cli, limits, load, stop_on_signal};

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);
const KEY_INTERVAL: Duration = Duration::from_secs(5);

pub async fn operator(arguments: cli::Operator) -> anyhow::Result<()> {
    let cli::Operator { image, image_pull_policy, prometheus_url, namespace, lease, identity, listen, .. } = arguments;
    let prometheus = prometheus_url.filter(|url| !url.is_empty());
    let prometheus = prometheus.map(|url| weir_operator::Prometheus::new(&url, arguments.prometheus_secret));
    let image = weir_operator::Image { name: image, pull_policy: image_pull_policy };
    let platform = weir_operator::Platform::new(image, &arguments.job_defaults);
    let options = weir_operator::Options {
        platform: platform.map_err(|message| Faults::one("--job-defaults", message))?,
        disruption_budgets: arguments.disruption_budgets,
        prometheus: prometheus.transpose().map_err(|message| Faults::one("--prometheus-url", message))?,
        checker: weir_operator::check::Checker::new(std::env::current_exe()?),
        namespace: namespace.filter(|namespace| !namespace.is_empty()),
        lease,
        identity: identity.unwrap_or_else(weir_protocol::random_id),
    };
    weir_operator::run(options, bind(listen).await?, stop_on_signal()?).await
}

pub async fn driver(arguments: cli::Driver) -> anyhow::Result<()> {
    let stop = stop_on_signal()?;
    let job = Arc::new(load::to_run(&arguments.job, Place::Cluster, weir_engine::check_streams)?);
    allocator::fit(&job.spec.driver.resources);
    let key = follow_key(arguments.key, &stop)?;
    let (edits, rates) = watch::channel(Rates::of(&job.spec));
    let report = Report::new(&job)?;
    tokio::spawn(follow_manifest(arguments.job, job.fingerprint.clone(), edits, report.clone()));
    let rpc = bind(arguments.rpc).await?;
    let http = bind(arguments.listen).await?;
    let version = env!("CARGO_PKG_VERSION");
    let port = http.local_addr()?.port();
    tracing::info!("weir {version} is the driver of {}; its status page is on port {port}", job.name);
    let options = DriverOptions { rpc, key, http, stop, rates, report, mode: Mode::Pod };
    weir_engine::driver::run(job, options).await
}

pub async fn executor(arguments: cli::Executor) -> anyhow::Result<()> {
    let (mut job, options) = reader(arguments.reader, arguments.listen).await?;
    limits::adopt_for_executor(&mut job.spec, 1.0);
    allocator::fit_executor(&job.spec);
    weir_engine::executor::run(Arc::new(job), options, bind(arguments.rpc).await?, arguments.advertise).await
}

pub async fn receiver(arguments: cli::Receiver) -> anyhow::Result<()> {
    let (mut job, options) = reader(arguments.reader, arguments.listen).await?;
    limits::adopt_for_receiver(&mut job.spec, 1.0);
    allocator::fit(&job.spec.readers.receiver_resources);
    weir_receiver::run(Arc::new(job), options).await
}

async fn reader(arguments: cli::Reader, probes: SocketAddr) -> anyhow::Result<(Job, ReaderOptions)> {
    let cli::Reader { job, key, driver, reader, scratch } = arguments;
    let leave = stop_on_signal()?;
    let options =
        ReaderOptions { reader, driver, key: follow_key(key, &leave)?, scratch, leave, joined: Joined::default() };
    let job = without_sql(&job)?;
    tokio::spawn(weir_engine::probes::serve(bind(probes).await?, options.joined.clone()));
    Ok((job, options))
}

/// The driver has checked the SQL, and a reader that did would hold the planner's pages for nothing.
fn without_sql(path: &Path) -> Result<Job, Faults> {
    load::to_run(path, Place::Cluster, |_| Faults::default())
}

/// The kubelet replaces the mounted files when the job's rates are edited, and when it is rescaled.
async fn follow_manifest(path: PathBuf, fingerprint: String, edits: watch::Sender<Rates>, report: Report) {
    loop {
        if let Some(job) = without_sql(&path).ok().filter(|job| job.fingerprint == fingerprint) {
            let deployed = std::fs::read(path.with_file_name(Deployed::FILE)).ok();
            report.deployed(job.generation, deployed.and_then(|file| serde_json::from_slice(&file).ok()));
            let rates = Rates::of(&job.spec);
            if rates != *edits.borrow() {
                tracing::info!("the rates or the snapshots have been edited");
                edits.send_replace(rates);
            }
        }
        tokio::time::sleep(RELOAD_INTERVAL).await;
    }
}

/// Once the job has a new key, the process drains and exits, and the kubelet starts it again.
fn follow_key(folder: PathBuf, stop: &CancellationToken) -> Result<JobKey, Faults> {
    let key = JobKey::read(&folder).map_err(|error| Faults::one("--key", error.to_string()))?;
    let first = key.clone();
    let stop = stop.clone();
    tokio::spawn(async move {
        while !JobKey::read(&folder).is_ok_and(|key| key != first) {
            tokio::time::sleep(KEY_INTERVAL).await;
        }
        tracing::info!("the job has a new key; restarting");
        stop.cancel();
    });
    Ok(key)
}

/// `0.0.0.0` stands for every address, so that pods of either IP family are reached.
pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    if address.ip().is_unspecified()
        && let Ok(listener) = TcpListener::bind((Ipv6Addr::UNSPECIFIED, address.port())).await
    {
        return Ok(listener);
    }
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
