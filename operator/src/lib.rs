//! The operator: turns each StreamingJob into a driver and readers, and scales the readers.
//!
//! It guarantees that an invalid job changes no pod, that one job's trouble holds up no other, and that it connects
//! to no address that a job names. It assumes that it is the only operator, and that Kubernetes deletes what a job owns.

pub mod autoscale;
mod children;
mod drivers;
mod events;
mod reconcile;
mod resources;
mod server;
mod status;

use std::sync::Arc;

use anyhow::Context as _;
use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    runtime::{Controller, controller, watcher},
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use weir_crds::{StreamCheck, StreamingJob};

pub use self::{drivers::Prometheus, resources::Image};

pub struct Options {
    /// For jobs that name none.
    pub image: Image,
    /// Without it, the operator reads each driver's metrics itself.
    pub prometheus: Option<Prometheus>,
    pub streams: StreamCheck,
}

/// Serves probes and metrics on `listener`, and reconciles until `stop`.
pub async fn run(options: Options, listener: TcpListener, stop: CancellationToken) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster")?;
    // Jobs are watched untyped, so that one which does not parse cannot stop the watch for all.
    let kind = ApiResource::erase::<StreamingJob>(&());
    let jobs: Api<DynamicObject> = Api::all_with(client.clone(), &kind);
    let controller = Controller::new_with(jobs, watcher::Config::default(), kind.clone());
    tokio::spawn(server::serve(listener, controller.store()));

    let (children, changes) = children::Children::watch(client.clone(), &kind);
    let context = Arc::new(reconcile::Context::new(options, client, kind, children, controller.store())?);
    let reconciled = controller.reconcile_on(changes).run(reconcile::reconcile, reconcile::retry, context.clone());
    let reconciled = reconciled.for_each(async |result| match result {
        Err(controller::Error::QueueError(error)) => {
            tracing::warn!("cannot watch jobs: {error}; is the CRD installed?")
        }
        _ => context.forget_deleted(),
    });
    tracing::info!("watching StreamingJobs");
    stop.run_until_cancelled(reconciled).await;
    Ok(())
}
