//! Brings a job's objects to what its spec asks for.

use std::collections::BTreeSet;

use kube::ResourceExt;
use weir_protocol::JobKey;

use super::{Accepted, Pass};
use crate::{
    Image, causes,
    children::ApplyError,
    resources::{Blueprint, Role},
    status::Observation,
};

impl<'a> Pass<'a> {
    /// A job keeps its image for as long as nothing else restarts it, so that an upgrade of the operator does not.
    pub(super) fn blueprint<'b>(&self, accepted: &'b Accepted, seen: &Observation) -> Blueprint<'b>
    where
        'a: 'b,
    {
        // Even a job whose last edit is refused can be stopped.
        let suspend = self.object.data["spec"]["suspend"] == true || seen.completed;
        let with = |image: Image| {
            let image = Image { name: accepted.job.spec.image.clone().unwrap_or(image.name), ..image };
            Blueprint { job: &accepted.job, uid: self.uid, spec: &accepted.spec, image, suspend }
        };
        let running = if seen.suspended { None } else { self.context.children.revision(&self.namespace, &self.name) };
        let kept = seen.image.clone().map(with).filter(|kept| running == Some(kept.revision()));
        kept.unwrap_or_else(|| with(self.context.options.image.clone()))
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
                for driver in self.pods(Role::Driver) {
                    children.refresh_mounts(&driver, seen.generation).await;
                }
            }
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
