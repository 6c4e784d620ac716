//! One pass over one job: observe it, check it, choose its readers, apply its objects, and write its status.

mod admit;
mod deploy;
mod edit;
mod observe;
mod scale;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    runtime::{controller::Action, reflector::Store},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_crds::{
    DriverStatus, Job, JobStatus, Rescaling, RolloutStatus, Stage,
    manifest::{API_VERSION, KIND},
};

use self::admit::Accepted;
use crate::{
    Image, Options,
    autoscale::Autoscaler,
    check::Refusal,
    children::{Applied, ApplyError, Children, FIELD_MANAGER},
    drivers::Drivers,
    events,
    events::News,
    metrics::Metrics,
    status,
    status::Observation,
};

/// Figures change with every batch, and each write wakes every watcher of the job.
const FIGURES_INTERVAL: Duration = Duration::from_secs(10);
const POLL_WHILE_READY: Duration = Duration::from_secs(3);
const POLL_WHILE_STARTING: Duration = Duration::from_secs(1);
const POLL_WITHOUT_PODS: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot run the check: {0}")]
    Check(#[source] std::io::Error),
    #[error(transparent)]
    Apply(ApplyError),
    #[error("cannot write the status: {0}")]
    WriteStatus(#[source] kube::Error),
}

pub(crate) struct Context {
    options: Options,
    client: Client,
    kind: ApiResource,
    children: Children,
    drivers: Drivers,
    jobs: Store<DynamicObject>,
    metrics: Arc<Metrics>,
    /// By uid. The controller never runs two passes of one job at once, so a pass takes its entry and puts it back.
    memories: Mutex<HashMap<String, Memory>>,
    began: Instant,
}

/// What is kept of a job between passes. A restarted operator does without it, and holds the readers for a while.
#[derive(Default)]
struct Memory {
    /// The generation that was last checked, and the result.
    checked: Option<(Option<i64>, Result<Accepted, Refusal>)>,
    /// Since when an edit has waited for the driver to say what its checkpoint holds, and what it last said.
    asking_since: Option<Instant>,
    stored: Option<Value>,
    /// The last revision that the API server has judged, and its objection.
    rehearsed: Option<(String, Option<String>)>,
    /// The job goes on by this while a later edit is refused or checked.
    in_effect: Option<Accepted>,
    /// The last healthy spec, until a later one is proven.
    stable: Option<Accepted>,
    rollout: Option<RolloutStatus>,
    /// What last kept that edit from going on.
    obstacle: Option<String>,
    /// The image that the pods were last given.
    image: Option<Image>,
    /// What has been said of pods on dead nodes.
    stuck: BTreeSet<String>,
    has_budget: bool,
    /// The spec's `replicas` at the last pass.
    replicas: Option<i32>,
    /// Whether the readers have gone for want of work.
    is_resting: Option<bool>,
    unscraped_since: Option<Instant>,
    /// The uids of the pending pods for which the job's key is known to exist.
    keyed: BTreeSet<String>,
    last_crash: Option<Timestamp>,
    /// The uid of a pod that is slow to start, its last warning, and when that was looked up.
    warning: Option<(String, Option<String>, Instant)>,
    applied: Applied,
    autoscaler: Autoscaler,
    /// The autoscaler's choice, which the cached status may not show yet.
    readers: Option<i32>,
    /// Likewise, its last changes.
    scaling: Option<Vec<Rescaling>>,
    /// The readers that the keyed state needs, and the fingerprint of the driver that last said so.
    state_floor: Option<(i32, String)>,
    written: Option<(JobStatus, Instant)>,
    /// The generation whose backfill has ended, which the cached status may not show yet.
    completed: Option<Option<i64>>,
}

impl Context {
    pub fn new(
        options: Options,
        client: Client,
        kind: ApiResource,
        children: Children,
        jobs: Store<DynamicObject>,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        let drivers = Drivers::new(options.prometheus.clone())?;
        Ok(Self {
            options,
            client,
            kind,
            children,
            drivers,
            jobs,
            metrics,
            memories: Mutex::default(),
            began: Instant::now(),
        })
    }

    pub fn forget_deleted(&self) {
        let mut memories = self.memories.lock();
        if memories.len() > self.jobs.len() {
            let uids: HashSet<String> = self.jobs.state().iter().filter_map(|job| job.uid()).collect();
            memories.retain(|uid, _| uids.contains(uid));
        }
    }
}

pub(crate) async fn reconcile(object: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action, Error> {
    // Applying now would bring back what Kubernetes is deleting.
    if object.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    context.children.wait_until_filled().await;
    let uid = object.uid().unwrap_or_default();
    let memory = context.memories.lock().remove(&uid).unwrap_or_default();
    let mut pass = Pass::new(&context, &object, &uid, memory);
    let _timer = context.metrics.reconcile_seconds.start_timer();
    let result = pass.run().await;
    let outcome = if result.is_ok() { "ok" } else { "error" };
    context.metrics.reconciles.with_label_values(&[outcome]).inc();
    context.memories.lock().insert(uid.clone(), pass.memory);
    result
}

pub(crate) fn retry(object: Arc<DynamicObject>, error: &Error, _: Arc<Context>) -> Action {
    tracing::warn!(namespace = object.namespace(), job = object.name_any(), "{error}");
    Action::requeue(POLL_WHILE_READY)
}

/// As a status holds it.
fn now_in_seconds() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

struct Pass<'a> {
    context: &'a Context,
    object: &'a DynamicObject,
    uid: &'a str,
    namespace: String,
    name: String,
    /// As the cache has it.
    status: JobStatus,
    memory: Memory,
}

impl<'a> Pass<'a> {
    fn new(context: &'a Context, object: &'a DynamicObject, uid: &'a str, memory: Memory) -> Self {
        let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
        let status = JobStatus::deserialize(&object.data["status"]).unwrap_or_default();
        Self { context, object, uid, namespace, name, status, memory }
    }

    async fn run(&mut self) -> Result<Action, Error> {
        if self.memory.in_effect.is_none() {
            self.recall();
        }
        let address = self.driver_address();
        let seen = self.observe(address).await;
        self.act(seen, address).await
    }

    async fn act(&mut self, mut seen: Observation, address: Option<IpAddr>) -> Result<Action, Error> {
        if self.waits_for_driver(&seen) {
            return Ok(Action::requeue(POLL_WHILE_STARTING));
        }
        let admitted = self.admit(&mut seen).await?;
        let rolled = match admitted.as_ref().ok().cloned().flatten().or(self.memory.in_effect.clone()) {
            Some(wanted) => self.roll_out(wanted, &mut seen).await,
            None => Ok(()),
        };
        let deployed = match self.memory.in_effect.clone() {
            Some(accepted) => self.keep_running(&accepted, &mut seen, address).await,
            None if self.is_suspended() && seen.deployed => self.stop(&mut seen).await,
            None => Ok(()),
        };
        let result = match admitted.and(rolled).and(deployed) {
            Err(error @ ApplyError::Api { .. }) => {
                seen.pod_problem = Some(error.to_string());
                Err(Error::Apply(error))
            }
            Err(error) => {
                seen.refusal = Some(Refusal::InvalidSpec(error.to_string()));
                Ok(())
            }
            Ok(()) => Ok(()),
        };
        self.write_status(&seen).await?;
        result?;
        Ok(Action::requeue(match &seen.driver {
            _ if seen.suspended || seen.refusal.is_some() && !seen.deployed => POLL_WITHOUT_PODS,
            _ if seen.rollout.as_ref().is_some_and(|edit| edit.stage != Stage::RolledBack) => POLL_WHILE_STARTING,
            Some(DriverStatus { ready: true, .. }) => POLL_WHILE_READY,
            // A change to a pod wakes the job anyway.
            None if address.is_none() => POLL_WHILE_READY,
            _ => POLL_WHILE_STARTING,
        }))
    }

    async fn keep_running(
        &mut self,
        accepted: &Accepted,
        seen: &mut Observation,
        driver: Option<IpAddr>,
    ) -> Result<(), ApplyError> {
        let job = &accepted.job;
        seen.completed = self.has_completed(job, seen);
        let mut blueprint = self.blueprint(accepted, seen);
        seen.warnings = job.warnings.to_string();
        seen.autoscales = job.spec.readers.autoscale.is_some();
        seen.suspending = blueprint.suspend;
        seen.suspended = blueprint.suspend && seen.suspended;
        if blueprint.suspend {
            seen.last_readers = Some(seen.desired_readers).filter(|readers| *readers > 0).or(self.last_readers());
            self.memory.is_resting = Some(false);
        }
        (seen.desired_readers, seen.scaling_limit) =
            if blueprint.suspend { (0, None) } else { self.choose_readers(job, seen, driver).await };
        self.memory.readers = Some(seen.desired_readers);
        self.memory.scaling = Some(seen.scaling.clone());
        blueprint.scaling.clone_from(&seen.scaling);
        let image = &blueprint.platform.image;
        let before = self.memory.image.replace(image.clone()).or(seen.image.replace(image.clone()));
        if let Some(before) = before.filter(|before| before.name != image.name && job.spec.image.is_none()) {
            let note = format!(
                "the job moves from {} to {} as it restarts; set spec.image to choose",
                before.name, image.name
            );
            self.tell(News { is_warning: false, reason: "ImageChanged".to_owned(), note }).await;
        }
        let is_rolling_out = self.deploy(&blueprint, seen).await?;
        seen.updating =
            is_rolling_out || seen.driver.as_ref().is_some_and(|driver| driver.fingerprint != job.fingerprint);
        Ok(())
    }

    /// The cache may not show a write that was only just made.
    fn last_readers(&self) -> Option<i32> {
        self.memory.written.as_ref().map_or(&self.status, |(written, _)| written).last_readers
    }

    async fn tell(&self, news: News) {
        self.context.metrics.wrote("Event");
        events::publish(self.context.client.clone(), self.object.object_ref(&self.context.kind), news).await;
    }

    /// Whether this generation's backfill has ended. While an edit rolls out, an end is that of the earlier spec.
    fn has_completed(&mut self, job: &Job, seen: &Observation) -> bool {
        if seen.rollout.as_ref().is_some_and(|edit| edit.stage != Stage::RolledBack) {
            self.memory.completed = None;
            return false;
        }
        if seen.driver.as_ref().is_some_and(|driver| driver.completed && driver.fingerprint == job.fingerprint) {
            self.memory.completed = Some(seen.generation);
        }
        self.memory.completed == Some(seen.generation) || status::has_completed(&self.status, seen.generation)
    }

    async fn write_status(&mut self, seen: &Observation) -> Result<(), Error> {
        // The cache may not show a write that was only just made.
        let recent =
            self.memory.written.as_ref().filter(|(_, at)| at.elapsed() < FIGURES_INTERVAL).map(|(written, _)| written);
        let previous = recent.unwrap_or(&self.status);
        let next = status::status(seen, previous, &Time(now_in_seconds()));
        if next == *previous || recent.is_some() && !status::differs_beyond_figures(&next, previous) {
            return Ok(());
        }
        let jobs: Api<DynamicObject> =
            Api::namespaced_with(self.context.client.clone(), &self.namespace, &self.context.kind);
        let patch = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"uid": self.uid}, "status": next});
        let news = status::news(previous, &next);
        self.context.metrics.wrote("Status");
        match jobs.patch_status(&self.name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
            result => drop(result.map_err(Error::WriteStatus)?),
        }
        self.memory.written = Some((next, Instant::now()));
        for news in news {
            self.tell(news).await;
        }
        Ok(())
    }
}
