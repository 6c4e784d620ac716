//! Brings a job's objects to what its spec asks for.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::Value;
use weir_protocol::JobKey;

use super::{Accepted, Pass};
use crate::{
    Platform, causes,
    children::ApplyError,
    resources::{Blueprint, DEFAULTS, Role},
    status::Observation,
};

impl<'a> Pass<'a> {
    /// Even a job whose last edit is refused can be stopped.
    pub(super) fn is_suspended(&self) -> bool {
        self.object.data["spec"]["suspend"] == true
    }

    /// On the platform that the job runs on, unless it restarts anyway.
    pub(super) fn blueprint<'b>(&self, accepted: &'b Accepted, seen: &Observation) -> Blueprint<'b>
    where
        'a: 'b,
    {
        let children = &self.context.children;
        let suspend = self.is_suspended() || seen.completed;
        let on = |mut platform: Platform| {
            platform.image.name = accepted.job.spec.image.clone().unwrap_or(platform.image.name);
            let (job, spec, labels) = (&accepted.job, &accepted.spec, self.object.labels());
            let stable = self.memory.stable.as_ref().map(Accepted::as_stable_file);
            Blueprint { job, uid: self.uid, spec, platform, suspend, labels, stable, scaling: seen.scaling.clone() }
        };
        let driver = children.deployment(&self.namespace, &self.name, Role::Driver);
        let defaults = driver.and_then(|driver| driver.annotations().get(DEFAULTS).cloned());
        let is_fit = defaults.is_some() || !has_newer_live_fields(&accepted.spec);
        let running = if seen.suspended { None } else { children.revision(&self.namespace, &self.name) };
        let kept = seen.image.clone().filter(|_| is_fit).map(|image| on(Platform { image, defaults }));
        let kept = kept.filter(|kept| running == Some(kept.revision()));
        kept.unwrap_or_else(|| on(accepted.platform.as_ref().unwrap_or(&self.context.options.platform).clone()))
    }

    /// For a job of which no spec is known to be in effect. Its driver goes last, as always.
    pub(super) async fn stop(&self, seen: &mut Observation) -> Result<(), ApplyError> {
        (seen.suspending, seen.desired_readers) = (true, 0);
        self.context.children.stop(&self.namespace, &self.name, Role::Reader).await?;
        if self.pods(Role::Reader).is_empty() {
            self.context.children.stop(&self.namespace, &self.name, Role::Driver).await?;
        }
        Ok(())
    }

    /// Returns whether an edit is still being rolled out.
    pub(super) async fn deploy(&mut self, blueprint: &Blueprint<'_>, seen: &Observation) -> Result<bool, ApplyError> {
        self.provide_key(blueprint, seen).await?;
        let children = &self.context.children;
        let outdated = children.outdated(&self.namespace, &self.name, &blueprint.revision());
        let is_rolling_out = outdated.driver_deployment || outdated.driver_pods;
        for object in blueprint.objects(seen.desired_readers, outdated) {
            let has_changed = children.apply(&object, &mut self.memory.applied).await?;
            if has_changed && object["kind"] == "ConfigMap" && !is_rolling_out {
                let version = format!("{:08x}", crc32fast::hash(object["data"].to_string().as_bytes()));
                for driver in self.pods(Role::Driver) {
                    children.refresh_mounts(&driver, &version).await;
                }
            }
        }
        if self.context.options.disruption_budgets && !self.memory.has_budget {
            children.apply(&blueprint.disruption_budget(), &mut self.memory.applied).await?;
            self.memory.has_budget = true;
        }
        Ok(is_rolling_out)
    }

    /// The operator cannot see whether the Secret is still there, so it offers one whenever a new pod needs it.
    async fn provide_key(&mut self, blueprint: &Blueprint<'_>, seen: &Observation) -> Result<(), ApplyError> {
        let pods = [Role::Driver, Role::Reader].into_iter().flat_map(|role| self.pods(role));
        let pending: BTreeSet<String> =
            pods.filter(|pod| causes::is_pending(pod)).filter_map(|pod| pod.uid()).collect();
        if !seen.deployed || !pending.is_subset(&self.memory.keyed) {
            let key = JobKey::generate().map_err(|error| ApplyError::Api {
                object: "the job's key".to_owned(),
                source: Box::new(kube::Error::Service(error.into())),
            })?;
            self.context.children.create_secret(blueprint.secret(&key)).await?;
        }
        self.memory.keyed = pending;
        Ok(())
    }
}

/// These restart no job, but the pods of the first release could not read a manifest that has one.
fn has_newer_live_fields(spec: &Value) -> bool {
    let autoscale = &spec["readers"]["autoscale"];
    let fields = [&spec["snapshot"], &spec["snapshots"], &spec["rollout"], &autoscale["idleAfter"]];
    fields.iter().any(|field| !field.is_null()) || autoscale["min"] == 0
}
