//! `weir run`.

use std::{io::IsTerminal, net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::net::TcpListener;
use weir_connectors::terminal;
use weir_crds::{Bottleneck, DRIVER_HTTP_PORT, DriverStatus, Faults, Job, JobSpec, Place};
use weir_engine::{
    driver::Report,
    local::{self, LocalOptions},
};

use crate::{allocator, cli, limits, load, stop_on_signal};

const LIVE_INTERVAL: Duration = Duration::from_millis(250);

pub async fn run(arguments: cli::Run) -> anyhow::Result<()> {
    let mut job = load::to_run(&arguments.job, Place::ThisMachine, weir_engine::check_plans)?;
    crate::warn(&job.warnings);
    crate::warn(&weir_engine::warnings(&job.spec));
    let scratch = tempfile::Builder::new().prefix("weir-").tempdir().context("cannot make a temporary folder")?;
    place_checkpoint(&mut job, arguments.checkpoint, scratch.path())?;
    let http = listen(arguments.listen.as_deref()).await?;
    tracing::info!("{} is running; its status page is at http://{}/", job.name, http.local_addr()?);

    let stop = stop_on_signal()?;
    let report = Report::new(&job)?;
    if let Some(duration) = arguments.duration {
        let stop = stop.clone();
        tokio::spawn(async move {
            tokio::time::sleep(duration.0).await;
            stop.cancel();
        });
    }
    let readers = arguments.readers.map_or(job.spec.readers.replicas.max(1) as usize, usize::from);
    fit_to_this_process(&mut job.spec, readers);
    let options = LocalOptions {
        readers,
        until_idle: arguments.until_idle,
        http,
        scratch: scratch.path(),
        stop,
        report: report.clone(),
    };
    tokio::select! {
        result = local::run(Arc::new(job), options) => result,
        never = show_live_line(&report), if std::io::stderr().is_terminal() => never,
    }
}

/// All of the job's containers are this one process.
pub fn fit_to_this_process(spec: &mut JobSpec, readers: usize) {
    limits::adopt_for_executor(spec, 0.75 / readers as f64);
    limits::adopt_for_receiver(spec, 0.25 / readers as f64);
    allocator::fit_executor(spec);
}

fn place_checkpoint(job: &mut Job, chosen: Option<String>, scratch: &Path) -> Result<(), Faults> {
    if chosen.as_deref() == Some("") {
        return Err(Faults::one("--checkpoint", "is empty; name a directory"));
    }
    let spec = &mut job.spec;
    let has_path = spec.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.path.is_some());
    let needs_one = spec.checkpoint.is_some() || spec.remembers() || spec.sinks.iter().any(|sink| spec.stages(sink));
    let temporary = (needs_one && !has_path && chosen.is_none()).then(|| {
        tracing::warn!(
            "the job needs a checkpoint, and gets a temporary one; pass --checkpoint DIR to resume from it later"
        );
        scratch.join("checkpoint").display().to_string()
    });
    if let Some(path) = chosen.or(temporary) {
        let checkpoint = spec.checkpoint.get_or_insert_default();
        checkpoint.path = Some(path);
        checkpoint.volume_claim = None;
    }
    Ok(())
}

async fn listen(address: Option<&str>) -> anyhow::Result<TcpListener> {
    if let Some(address) = address {
        let refused =
            |error| Faults::one("--listen", format!("cannot listen on {address}: {error}; give a free host:port"));
        return Ok(TcpListener::bind(address).await.map_err(refused)?);
    }
    match TcpListener::bind((Ipv4Addr::LOCALHOST, DRIVER_HTTP_PORT)).await {
        Ok(listener) => Ok(listener),
        Err(_) => Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?),
    }
}

async fn show_live_line(report: &Report) -> anyhow::Result<()> {
    loop {
        terminal::show(&live_line(&report.status()));
        tokio::time::sleep(LIVE_INTERVAL).await;
    }
}

fn live_line(status: &DriverStatus) -> String {
    let limit = status.rate_limit.map_or("none".to_owned(), |limit| format!("{}/s", grouped(limit as u64)));
    let backlog = status.backlog.map_or("unknown".to_owned(), grouped);
    let state = match status.troubles.first() {
        Some(trouble) => format!("  {}", trouble.replace(char::is_control, " ")),
        None if status.throttled.is_empty() => String::new(),
        None => format!("  limited by {}", status.bottleneck.as_ref().map_or("its start", Bottleneck::name)),
    };
    format!(
        "rate {}/s  limit {limit}  delay {} ms  backlog {backlog}{state}",
        grouped(status.input_rate as u64),
        status.scheduling_delay_ms
    )
}

fn grouped(number: u64) -> String {
    if number < 1_000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1_000), number % 1_000) }
}
