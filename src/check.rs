//! `weir check`.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::anyhow;
use tokio::sync::watch;
use weir_crds::{DriverStatus, Place};
use weir_engine::driver::{Finding, check as reach};

use crate::{cli, load, pods, print, stop_on_signal};

const BETWEEN_TRIES: Duration = Duration::from_secs(2);

pub async fn check(cli::Check { job, listen, fingerprint }: cli::Check) -> anyhow::Result<()> {
    if let (Some(listen), Some(fingerprint)) = (listen, fingerprint) {
        return serve(&job, listen, &fingerprint).await;
    }
    let findings = reach(&load::to_run(&job, Place::ThisMachine, weir_engine::check_plans)?).await;
    let line =
        |Finding { subject, problem }: &Finding| problem.clone().unwrap_or_else(|| format!("{subject}: ok")) + "\n";
    print(&findings.iter().map(line).collect::<String>())?;
    match findings.iter().filter(|finding| finding.problem.is_some()).count() {
        0 => Ok(()),
        failed => Err(anyhow!("{failed} of {} checks have failed", findings.len())),
    }
}

/// Checks until all is well, and is ready from then on.
async fn serve(path: &Path, listen: SocketAddr, fingerprint: &str) -> anyhow::Result<()> {
    let stop = stop_on_signal()?;
    let (status, shown) = watch::channel(Arc::new(DriverStatus::default()));
    tokio::spawn(weir_engine::probes::serve_check(pods::bind(listen).await?, shown));
    let checks = async {
        while !status.borrow().ready {
            let troubles = match load::to_run(path, Place::Cluster, weir_engine::check_plans) {
                Ok(job) if job.fingerprint != fingerprint => {
                    vec!["the kubelet has not brought the edit yet".to_owned()]
                }
                Ok(job) => reach(&job).await.into_iter().filter_map(|finding| finding.problem).collect(),
                Err(faults) => vec![faults.to_string()],
            };
            if troubles != status.borrow().troubles {
                troubles.iter().for_each(|trouble| tracing::warn!("{trouble}"));
            }
            status.send_replace(Arc::new(DriverStatus {
                ready: troubles.is_empty(),
                troubles,
                ..DriverStatus::default()
            }));
            tokio::time::sleep(BETWEEN_TRIES).await;
        }
    };
    stop.run_until_cancelled(checks).await;
    stop.cancelled().await;
    Ok(())
}
