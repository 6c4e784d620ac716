//! The operator: turns each StreamingJob into a driver and readers, and scales the readers.
//!
//! It guarantees that an invalid job changes no pod, that one job's trouble holds up no other, and that it connects
//! to no address that a job names. It assumes that no other release watches its jobs, and that Kubernetes deletes what
//! a job owns. Nothing else needs cleaning up, so jobs have no finalizer, and a deletion never waits for the operator.

pub mod autoscale;
mod causes;
pub mod check;
mod children;
mod drivers;
mod events;
mod leader;
mod metrics;
mod reconcile;
mod resources;
mod rollout;
mod server;
mod status;

use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{Controller, WatchStreamExt, controller, reflector::store::Writer, watcher},
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use weir_crds::StreamingJob;

pub use self::{
    drivers::Prometheus,
    resources::{Image, Platform},
};
use self::{leader::Election, metrics::Metrics};

pub struct Options {
    pub platform: Platform,
    pub disruption_budgets: bool,
    /// Without it, the operator reads each driver's metrics itself.
    pub prometheus: Option<Prometheus>,
    pub checker: check::Checker,
    /// Without it, the operator watches all.
    pub namespace: Option<String>,
    /// The name of the Lease, in the operator's own namespace.
    pub lease: String,
    /// Tells this process from the other candidates.
    pub identity: String,
}

/// Serves probes and metrics on `listener`, and reconciles from when it is elected until `stop`.
pub async fn run(options: Options, listener: TcpListener, stop: CancellationToken) -> anyhow::Result<()> {
    let client = Client::try_default().await.context("cannot find a cluster")?;
    // Jobs are watched untyped, so that one which does not parse cannot stop the watch for all.
    let jobs = Writer::new(ApiResource::erase::<StreamingJob>(&()));
    let metrics = Arc::new(Metrics::new(jobs.as_reader())?);
    tokio::spawn(server::serve(listener, metrics.clone()));

    let mut election = Election::new(client.clone(), &options.lease, &options.identity);
    if stop.run_until_cancelled(election.win(|| metrics.stand_by())).await.is_none() {
        return Ok(());
    }
    metrics.lead();
    tokio::select! {
        biased;
        () = election.hold() => return Err(anyhow!("the lease could not be renewed, so another operator may lead")),
        () = stop.cancelled() => {}
        result = lead(options, client, jobs, metrics) => result?,
    }
    election.resign().await;
    Ok(())
}

async fn lead(
    options: Options,
    client: Client,
    jobs: Writer<DynamicObject>,
    metrics: Arc<Metrics>,
) -> anyhow::Result<()> {
    let kind = ApiResource::erase::<StreamingJob>(&());
    let store = jobs.as_reader();
    let namespace = options.namespace.clone();
    let api: Api<DynamicObject> = match &namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    };
    let events = watcher(api, watcher::Config::default()).default_backoff().modify(|job| {
        job.managed_fields_mut().clear();
        job.annotations_mut().clear();
    });
    let controller = Controller::for_stream_with(events.reflect(jobs).applied_objects(), store.clone(), kind.clone());
    let (children, changes) = children::Children::watch(client.clone(), namespace.as_deref(), &kind, metrics.clone());
    let context = Arc::new(reconcile::Context::new(options, client, kind, children, store, metrics)?);
    tracing::info!("leading, and watching StreamingJobs in {}", namespace.as_deref().unwrap_or("every namespace"));
    let reconciled = controller.reconcile_on(changes).run(reconcile::reconcile, reconcile::retry, context.clone());
    reconciled
        .for_each(async |result| match result {
            Err(controller::Error::QueueError(error)) => {
                tracing::warn!("cannot watch jobs: {error}; is the CRD installed?")
            }
            _ => context.forget_deleted(),
        })
        .await;
    Ok(())
}
