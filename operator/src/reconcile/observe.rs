//! Looks at a job's pods, Deployments and driver.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::ResourceExt;
use serde_json::{Value, json};
use weir_crds::DriverStatus;

use super::Pass;
use crate::{Image, causes, events, events::News, resources::Role, status::Observation};

const WARNING_AGE: Duration = Duration::from_secs(15);

impl Pass<'_> {
    pub(super) fn pods(&self, role: Role) -> Vec<Arc<Pod>> {
        self.context.children.pods(&self.namespace, &self.name, role)
    }

    pub(super) fn driver_address(&self) -> Option<IpAddr> {
        self.pods(Role::Driver).iter().find_map(|pod| causes::address(pod))
    }

    pub(super) async fn observe(&mut self, driver: Option<IpAddr>) -> Observation {
        let roles = [Role::Driver, Role::Reader];
        let [drivers, readers] = roles.map(|role| self.pods(role));
        let deployments = roles.map(|role| self.context.children.deployment(&self.namespace, &self.name, role));
        let refused = deployments.iter().flatten().find_map(|deployment| causes::refusal_of_pods(deployment));
        let answer = match driver {
            Some(address) => Some(self.context.drivers.status(address).await),
            None => None,
        };
        let silence = answer.as_ref().and_then(|answer| answer.as_ref().err().map(ToString::to_string));
        let mut driver = answer.and_then(Result::ok);
        if let Some(driver) = &mut driver {
            self.remember_outline(driver);
        }
        let pods = [drivers.as_slice(), &readers].concat();
        self.tell_of_crash(&pods).await;
        self.tell_of_stuck_pods().await;
        let ending = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_some());
        let wanted_drivers = deployments[0].as_ref().and_then(|driver| driver.spec.as_ref()?.replicas);
        let image = self.status.image.clone().zip(self.status.image_pull_policy.clone());
        Observation {
            generation: self.object.metadata.generation,
            deployed: deployments[0].is_some(),
            suspended: wanted_drivers == Some(0) && pods.is_empty(),
            image: image.map(|(name, pull_policy)| Image { name, pull_policy }),
            driver,
            silence: if drivers.iter().any(|pod| causes::is_ready(pod)) { silence } else { None },
            pod_problem: self.pod_problem(&pods).await.or(refused),
            ready_readers: readers.iter().filter(|pod| causes::is_ready(pod)).count() as i32,
            desired_readers: self.memory.readers.unwrap_or(self.status.desired_readers),
            scaling: self.memory.scaling.clone().unwrap_or_else(|| self.status.scaling.clone()),
            ending: ending.map(|pod| pod.name_any()).collect(),
            selector: Role::Reader.selector(&self.name),
            ..Observation::default()
        }
    }

    /// A driver of the first release says too little of its checkpoint. The spec that it runs makes up for that.
    fn remember_outline(&mut self, driver: &mut DriverStatus) {
        let Some(Value::Object(mut outline)) = driver.stored.take() else { return };
        let running = self.memory.in_effect.as_ref().filter(|accepted| accepted.job.fingerprint == driver.fingerprint);
        if let Some(running) = running
            && !outline.contains_key("reads")
        {
            outline.insert("runningSpec".to_owned(), json!(running.job.spec));
        }
        self.memory.stored = Some(Value::Object(outline));
    }

    pub(super) async fn pod_problem(&mut self, pods: &[Arc<Pod>]) -> Option<String> {
        let now = Timestamp::now();
        if let Some(problem) = pods.iter().find_map(|pod| causes::problem(pod, now)) {
            return Some(problem);
        }
        let pod = pods.iter().find(|pod| causes::is_slow_to_start(pod, now))?;
        let uid = pod.uid()?;
        if self.memory.warning.as_ref().is_none_or(|(known, _, at)| *known != uid || at.elapsed() > WARNING_AGE) {
            self.memory.warning =
                Some((uid, events::last_warning(self.context.client.clone(), pod).await, Instant::now()));
        }
        Some(causes::of_pod(pod, self.memory.warning.as_ref()?.1.as_ref()?))
    }

    async fn tell_of_stuck_pods(&mut self) {
        let stranded =
            [Role::Driver, Role::Reader].map(|role| self.context.children.stranded(&self.namespace, &self.name, role));
        let stuck = stranded.iter().flatten().filter_map(|pod| causes::stuck(pod, Timestamp::now())).collect();
        let told = std::mem::replace(&mut self.memory.stuck, stuck);
        for note in self.memory.stuck.difference(&told) {
            self.tell(News { is_warning: true, reason: "PodStuck".to_owned(), note: note.clone() }).await;
        }
    }

    /// The job may be ready again before anyone looks.
    async fn tell_of_crash(&mut self, pods: &[Arc<Pod>]) {
        let told = *self.memory.last_crash.get_or_insert_with(Timestamp::now);
        if let Some((at, note)) =
            pods.iter().filter_map(|pod| causes::last_crash(pod)).max().filter(|(at, _)| *at > told)
        {
            self.memory.last_crash = Some(at);
            self.tell(News { is_warning: true, reason: "ContainerCrashed".to_owned(), note }).await;
        }
    }
}
