//! Chooses the spec that a job's objects are made from, while an edit is checked, proven or rolled back.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_crds::{DriverStatus, Faults, Job, Place, RolloutStatus, Setting, Stage};

use super::{Accepted, Pass, now_in_seconds};
use crate::{
    Platform, causes,
    children::ApplyError,
    resources::{DIGEST, JOB_FILE, REVISION, Role, STABLE_FILE, digest, manifest},
    rollout,
    rollout::Facts,
    status,
    status::Observation,
};

/// The contents of [`STABLE_FILE`].
#[derive(Deserialize, Serialize)]
struct Stable {
    manifest: Value,
    platform: Option<Platform>,
}

impl Accepted {
    /// Its SQL was checked when it was first accepted.
    fn recalled(manifest: &Value, platform: Option<Platform>) -> Option<Self> {
        let setting = Setting { place: Place::Cluster, environment: None, streams: |_| Faults::default() };
        Some(Self {
            job: Arc::new(Job::parse(manifest, setting).ok()?),
            spec: Arc::new(manifest["spec"].clone()),
            platform,
        })
    }

    pub(super) fn as_stable_file(&self) -> String {
        json!(Stable { manifest: manifest(&self.job, &self.spec), platform: self.platform.clone() }).to_string()
    }
}

impl Pass<'_> {
    /// Reads back what an earlier operator had put into effect.
    pub(super) fn recall(&mut self) -> Option<()> {
        let children = &self.context.children;
        let files: BTreeMap<String, String> = children.config_map(&self.namespace, &self.name)?.data.clone()?;
        let driver = children.deployment(&self.namespace, &self.name, Role::Driver)?;
        driver.annotations().get(DIGEST).filter(|known| **known == digest(self.uid, &json!(files)))?;
        self.memory.in_effect = Some(Accepted::recalled(&serde_json::from_str(files.get(JOB_FILE)?).ok()?, None)?);
        self.memory.rollout = self.status.rollout.clone();
        let stable: Stable = serde_json::from_str(files.get(STABLE_FILE)?).ok()?;
        self.memory.stable = Accepted::recalled(&stable.manifest, stable.platform);
        Some(())
    }

    /// Takes the job a step towards the `wanted` spec.
    pub(super) async fn roll_out(&mut self, wanted: Accepted, seen: &mut Observation) -> Result<(), ApplyError> {
        let running = self.memory.in_effect.get_or_insert_with(|| wanted.clone()).clone();
        let revision = self.blueprint(&wanted, seen).revision();
        let mut checks = self.pods(Role::Check);
        checks.retain(|pod| pod.annotations().get(REVISION) == Some(&revision));
        let is_in_effect = running.job.fingerprint == wanted.job.fingerprint;
        let own_driver =
            seen.driver.as_ref().filter(|driver| is_in_effect && driver.fingerprint == wanted.job.fingerprint);
        let facts = Facts {
            is_in_effect,
            is_healthy: status::is_ready(&self.status) || seen.driver.as_ref().is_some_and(|driver| driver.ready),
            has_passed_check: checks.iter().any(|pod| causes::is_ready(pod) || causes::is_too_old_to_check(pod)),
            is_proven: own_driver.is_some_and(|driver| is_proof(driver, seen.ready_readers)),
            is_suspended: self.is_suspended(),
            has_stable: self.memory.stable.is_some(),
        };
        let rollout = rollout::advance(self.memory.rollout.take(), &wanted.job, facts, now_in_seconds());
        self.memory.rollout = rollout.clone();
        match rollout.as_ref().map(|rollout| (rollout.stage, rollout.was_healthy)) {
            None => (self.memory.in_effect, self.memory.stable) = (Some(wanted.clone()), None),
            Some((Stage::Checking, _)) => {}
            Some((Stage::Proving, was_healthy)) => {
                if was_healthy && !is_in_effect && self.memory.stable.is_none() {
                    let platform = Some(self.blueprint(&running, seen).platform);
                    let job = Arc::new(Job { generation: Some(0), ..Job::clone(&running.job) });
                    self.memory.stable = Some(Accepted { job, platform, ..running.clone() });
                }
                self.memory.in_effect = Some(wanted.clone());
            }
            Some((Stage::RolledBack, _)) => {
                self.memory.in_effect = self.memory.stable.clone().or(Some(running.clone()))
            }
        }

        let children = &self.context.children;
        if rollout.as_ref().is_some_and(|rollout| rollout.stage == Stage::Checking) && !facts.is_suspended {
            let has_changed = |role: &str| running.spec[role]["pod"] != wanted.spec[role]["pod"];
            let like = if has_changed("driver") && !has_changed("readers") { Role::Driver } else { Role::Reader };
            for object in self.blueprint(&wanted, seen).check(like) {
                children.apply(&object, &mut self.memory.applied).await?;
            }
            self.memory.obstacle = self.obstacle_to_check(&checks).await;
        } else {
            children.stop(&self.namespace, &self.name, Role::Check).await?;
        }
        if rollout.as_ref().is_some_and(|rollout| rollout.stage == Stage::Proving) {
            let of_driver = own_driver.and_then(|driver| driver.failure.clone().or(driver.troubles.first().cloned()));
            let earlier = self.memory.obstacle.take().filter(|_| is_in_effect);
            self.memory.obstacle = of_driver.or(seen.pod_problem.clone()).or(earlier);
        }
        seen.pending_edit = rollout.as_ref().map(|rollout| self.explain(rollout, &wanted.job));
        seen.rollout = rollout;
        Ok(())
    }

    async fn obstacle_to_check(&mut self, pods: &[Arc<Pod>]) -> Option<String> {
        if let Some(address) = pods.iter().find_map(|pod| causes::address(pod))
            && let Ok(status) = self.context.drivers.status(address).await
        {
            return Some(status.troubles.join("; ")).filter(|troubles| !troubles.is_empty());
        }
        let deployment = self.context.children.deployment(&self.namespace, &self.name, Role::Check);
        self.pod_problem(pods).await.or(deployment.and_then(|deployment| causes::refusal_of_pods(&deployment)))
    }

    /// The reason and the message of the condition EditPending.
    fn explain(&self, rollout: &RolloutStatus, wanted: &Job) -> (&'static str, String) {
        let deadline = wanted.spec.rollout.deadline;
        let (reason, what) = match (rollout.stage, rollout::is_overdue(rollout, wanted, now_in_seconds())) {
            (Stage::Checking, false) => ("Checking", "the earlier spec runs on while a pod checks the edit".to_owned()),
            (Stage::Checking, true) => (
                status::HELD,
                format!(
                    "the earlier spec runs on, since the edit has not passed its check in {deadline}; mend the cause, \
                     undo the edit, or set rollout.check: false"
                ),
            ),
            (Stage::Proving, false) => ("Proving", "the edit has not completed a batch yet".to_owned()),
            (Stage::Proving, true) => {
                (status::HELD, format!("the edit has completed no batch in {deadline}, and goes on trying"))
            }
            (Stage::RolledBack, _) => (
                status::ROLLED_BACK,
                format!(
                    "the earlier spec runs, since the edit failed for {deadline}; undo it, or change restartNonce to try again"
                ),
            ),
        };
        match (&self.memory.obstacle, status::kept_message(&self.status, reason)) {
            (Some(obstacle), _) => (reason, format!("{obstacle} ({what})")),
            // Only an earlier operator has seen the cause.
            (None, Some(message)) if rollout.stage == Stage::RolledBack => (reason, message),
            (None, _) => (reason, what),
        }
    }
}

/// An empty batch proves little while records wait. A short backfill may end before a kubelet calls its readers ready.
fn is_proof(driver: &DriverStatus, ready_readers: i32) -> bool {
    let has_run_a_batch = driver.ready && (driver.input_rate > 0.0 || driver.backlog.unwrap_or(0) == 0);
    driver.completed || has_run_a_batch && ready_readers > 0
}
