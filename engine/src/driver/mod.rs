//! The driver: cuts batches, sets rates and commits. No record passes through it.
//!
//! Every decision is made in [`machine`], which does no I/O. The [`shell`] turns what happens into its events, and
//! carries out its commands. The tests in `simulation` put a model of the world in the shell's place.

mod batch;
mod fetch;
mod http;
mod lag_probe;
mod load;
mod machine;
mod reach;
mod report;
mod restore;
mod service;
mod shell;
#[cfg(test)]
mod simulation;

use std::sync::Arc;

use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use weir_crds::Job;
use weir_protocol::{JobKey, link, wire::driver_server::DriverServer};

pub use self::{
    machine::{Mode, Rates},
    reach::{Finding, check},
    report::Report,
};
use self::{
    service::Sessions,
    shell::{Inboxes, Shell},
};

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

/// Returns once the job has drained, or with what ended it.
pub async fn run(job: Arc<Job>, options: DriverOptions) -> anyhow::Result<()> {
    let DriverOptions { rpc, key, http, stop, rates, report, mode } = options;
    let mut servers = JoinSet::new();
    let (calls, sessions) = mpsc::channel(1_024);
    let service = DriverServer::new(Sessions { fingerprint: job.fingerprint.clone(), calls, opened: 0.into() });
    let readers =
        link::server(&key)?.add_service(service).serve_with_incoming(TcpIncoming::from(rpc).with_nodelay(Some(true)));
    servers.spawn(async { readers.await.unwrap_or_else(|error| tracing::error!("cannot serve readers: {error}")) });
    servers.spawn(http::serve(http, report.clone()));
    servers.spawn(report.clone().note_troubles());

    let inboxes = Inboxes { sessions, rates, stop: stop.clone() };
    match Shell::new(job.clone(), key, mode, report.clone(), inboxes) {
        Ok(shell) => {
            if mode == Mode::Pod {
                servers.spawn(reach::await_sinks(&job, shell.graph(), report));
            }
            Ok(shell.run().await?)
        }
        // Only an edit can mend this. Staying up lets the job's status say what it is.
        Err(error) if mode == Mode::Pod => {
            tracing::error!("{error}");
            report.failed(Some(error.to_string()));
            stop.cancelled().await;
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}
