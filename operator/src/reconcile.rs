//! One pass over one job: check it, observe it, choose its readers, apply its objects, and write its status.

use std::{
    collections::{HashMap, HashSet},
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
use serde_json::json;
use weir_crds::{
    DriverStatus, Job, JobStatus, Place, Setting,
    manifest::{API_VERSION, KIND},
};

use crate::{
    Options,
    autoscale::{Autoscaler, Limit},
    children::{Applied, ApplyError, Children, FIELD_MANAGER},
    drivers::Drivers,
    events,
    resources::{Blueprint, Outdated, Role},
    status::{self, Observation},
};

/// Figures change with every batch, and each write wakes every watcher of the job.
const FIGURES_INTERVAL: Duration = Duration::from_secs(10);
const POLL_WHILE_READY: Duration = Duration::from_secs(3);
const POLL_WHILE_STARTING: Duration = Duration::from_secs(1);
const POLL_WHILE_INVALID: Duration = Duration::from_secs(30);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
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
    /// By uid. The controller never runs two passes of one job at once, so a pass takes its entry and puts it back.
    memories: Mutex<HashMap<String, Memory>>,
    began: Instant,
}

/// The job, or its faults.
type Checked = Result<Arc<Job>, String>;

/// What is kept of a job between passes. A restarted operator does without it, and holds the readers for a while.
#[derive(Default)]
struct Memory {
    /// The generation that was last checked, and the result.
    checked: Option<(Option<i64>, Checked)>,
    /// The revision whose objects the API server is known to accept.
    rehearsed: String,
    applied: Applied,
    autoscaler: Autoscaler,
    /// The autoscaler's choice, which the cached status may not show yet.
    readers: Option<i32>,
    written: Option<(JobStatus, Instant)>,
}

impl Context {
    pub fn new(
        options: Options,
        client: Client,
        kind: ApiResource,
        children: Children,
        jobs: Store<DynamicObject>,
    ) -> anyhow::Result<Self> {
        let drivers = Drivers::new(options.prometheus.clone())?;
        Ok(Self { options, client, kind, children, drivers, jobs, memories: Mutex::default(), began: Instant::now() })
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
    let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
    let mut pass = Pass { context: &context, object: &object, uid: &uid, namespace, name, memory };
    let result = pass.run().await;
    context.memories.lock().insert(uid.clone(), pass.memory);
    result
}

pub(crate) fn retry(object: Arc<DynamicObject>, error: &Error, _: Arc<Context>) -> Action {
    tracing::warn!("{}/{}: {error}", object.namespace().unwrap_or_default(), object.name_any());
    Action::requeue(POLL_WHILE_READY)
}

struct Pass<'a> {
    context: &'a Context,
    object: &'a DynamicObject,
    uid: &'a str,
    namespace: String,
    name: String,
    memory: Memory,
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<Action, Error> {
        let stored: JobStatus = serde_json::from_value(self.object.data["status"].clone()).unwrap_or_default();
        let checked = self.check().await;
        let address = self.driver_address();
        let mut seen = self.observe(address).await;
        seen.desired_readers = self.memory.readers.unwrap_or(stored.desired_readers);
        match checked {
            Ok(job) => {
                seen.warnings = job.warnings.to_string();
                seen.autoscales = job.spec.readers.autoscale.is_some();
                (seen.desired_readers, seen.scaling_limit) = self.choose_readers(&job, &seen, address).await;
                self.memory.readers = Some(seen.desired_readers);
                match self.deploy(&job, seen.desired_readers).await {
                    Ok(updating) => {
                        seen.updating =
                            updating || seen.driver.as_ref().is_some_and(|driver| driver.fingerprint != job.fingerprint)
                    }
                    Err(ApplyError::Refused(message)) => seen.invalid = Some(message),
                    Err(error) => {
                        tracing::warn!("{}/{}: {error}", self.namespace, self.name);
                        seen.pod_problem = Some(error.to_string());
                    }
                }
            }
            Err(faults) => seen.invalid = Some(faults),
        }
        self.write_status(&seen, stored).await?;
        Ok(Action::requeue(match &seen.driver {
            _ if seen.invalid.is_some() && !seen.deployed => POLL_WHILE_INVALID,
            Some(DriverStatus { ready: true, .. }) => POLL_WHILE_READY,
            _ => POLL_WHILE_STARTING,
        }))
    }

    /// A check that crashes or hangs is a fault of this job alone.
    async fn check(&mut self) -> Checked {
        let generation = self.object.metadata.generation;
        if let Some((_, result)) = self.memory.checked.as_ref().filter(|(checked, _)| *checked == generation) {
            return result.clone();
        }
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        let object =
            json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": self.object.data["spec"]});
        let streams = self.context.options.streams;
        let check = tokio::task::spawn_blocking(move || {
            Job::parse(&object, Setting { place: Place::Cluster, environment: None, streams })
        });
        let result = match tokio::time::timeout(CHECK_TIMEOUT, check).await {
            Ok(Ok(parsed)) => parsed.map(Arc::new).map_err(|faults| faults.to_string()),
            _ => {
                Err("spec.steps: the SQL could not be checked in 10 s; simplify it, and try `weir validate`".to_owned())
            }
        };
        self.memory.checked = Some((generation, result.clone()));
        result
    }

    /// The address comes from the kubelet, never from the job.
    fn driver_address(&self) -> Option<IpAddr> {
        let pods = self.context.children.pods(&self.namespace, &self.name, Role::Driver);
        let pod = pods.iter().find(|pod| pod.metadata.deletion_timestamp.is_none())?;
        pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
    }

    async fn observe(&self, driver: Option<IpAddr>) -> Observation {
        let (children, roles) = (&self.context.children, [Role::Driver, Role::Reader]);
        let [drivers, readers] = roles.map(|role| children.pods(&self.namespace, &self.name, role));
        let deployments = roles.map(|role| children.deployment(&self.namespace, &self.name, role));
        let conditions = deployments
            .iter()
            .flatten()
            .flat_map(|deployment| &deployment.status)
            .flat_map(|status| &status.conditions);
        let refused = conditions
            .flatten()
            .find(|condition| condition.type_ == "ReplicaFailure")
            .and_then(|condition| condition.message.clone());
        Observation {
            generation: self.object.metadata.generation,
            deployed: deployments[0].is_some(),
            driver: match driver {
                Some(address) => self.context.drivers.status(address).await.ok(),
                None => None,
            },
            pod_problem: drivers.iter().chain(&readers).find_map(|pod| status::pod_problem(pod)).or(refused),
            ready_readers: readers.iter().filter(|pod| status::is_ready(pod)).count() as i32,
            selector: Role::Reader.selector(&self.name),
            ..Observation::default()
        }
    }

    /// The choice goes to the status, never to the spec, which belongs to the user's GitOps tool.
    async fn choose_readers(&mut self, job: &Job, seen: &Observation, driver: Option<IpAddr>) -> (i32, Option<Limit>) {
        let autoscaler = &mut self.memory.autoscaler;
        let Some(policy) = &job.spec.readers.autoscale else {
            *autoscaler = Autoscaler::default();
            return (job.spec.readers.replicas, None);
        };
        let current = if seen.desired_readers > 0 { seen.desired_readers } else { job.spec.readers.replicas };
        // More readers would not bring back a sink that is down.
        let is_well =
            |status: &DriverStatus| status.failure.is_none() && status.troubles.is_empty() && status.readers > 0;
        let Some(driver) = driver.filter(|_| seen.driver.as_ref().is_some_and(is_well)) else {
            autoscaler.pause();
            return (current.clamp(policy.min, policy.max), None);
        };
        let reading = self.context.drivers.sample(&self.namespace, &self.name, driver).await;
        let decision =
            autoscaler.decide(policy, job.spec.batch_interval.0, current, reading, self.context.began.elapsed());
        if let Some(why) = &decision.why {
            let job = self.object.object_ref(&self.context.kind);
            events::scaled(self.context.client.clone(), job, current, decision.readers, why).await;
        }
        (decision.readers, decision.limit)
    }

    /// Returns whether an edit is still being rolled out.
    async fn deploy(&mut self, job: &Job, readers: i32) -> Result<bool, ApplyError> {
        let children = &self.context.children;
        let blueprint = Blueprint {
            job,
            uid: self.uid,
            spec: &self.object.data["spec"],
            default_image: &self.context.options.image,
        };
        let revision = blueprint.revision();
        // What only the API server can judge, such as a label's form, must not be found out halfway through an edit.
        if self.memory.rehearsed != revision {
            for object in blueprint.objects(readers, Outdated::default()) {
                children.rehearse(&object).await?;
            }
            self.memory.rehearsed.clone_from(&revision);
        }
        let outdated = children.outdated(&self.namespace, &self.name, &revision);
        for object in blueprint.objects(readers, outdated) {
            children.apply(&object, &mut self.memory.applied).await?;
        }
        Ok(outdated.driver_deployment || outdated.driver_pods)
    }

    async fn write_status(&mut self, seen: &Observation, stored: JobStatus) -> Result<(), Error> {
        // The cache may not show a write that was only just made.
        let recent =
            self.memory.written.as_ref().filter(|(_, at)| at.elapsed() < FIGURES_INTERVAL).map(|(written, _)| written);
        let previous = recent.unwrap_or(&stored);
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
        let next = status::status(seen, previous, &Time(now));
        if next == *previous || recent.is_some() && !status::differs_beyond_figures(&next, previous) {
            return Ok(());
        }
        let jobs: Api<DynamicObject> =
            Api::namespaced_with(self.context.client.clone(), &self.namespace, &self.context.kind);
        let patch = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"uid": self.uid}, "status": next});
        match jobs.patch_status(&self.name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(patch)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            result => drop(result.map_err(Error::WriteStatus)?),
        }
        self.memory.written = Some((next, Instant::now()));
        Ok(())
    }
}
