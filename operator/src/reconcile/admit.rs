//! Decides whether a job's spec is put into effect. Nothing here touches a pod.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use weir_crds::{
    Job,
    manifest::{API_VERSION, KIND},
};

use super::{Error, Pass};
use crate::{
    Platform,
    check::{Question, Refusal},
    children::ApplyError,
    resources::Outdated,
    status,
    status::Observation,
};

/// After this long an edit goes ahead, and it is left to the new driver to refuse it.
const DRIVER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Accepted {
    pub job: Arc<Job>,
    /// As the user wrote it.
    pub spec: Arc<Value>,
    /// Set for a spec that a job may be rolled back to.
    pub platform: Option<Platform>,
}

impl Pass<'_> {
    /// Whether an edit cannot be judged yet, since a running driver has not said what its checkpoint holds.
    pub(super) fn waits_for_driver(&mut self, seen: &Observation) -> bool {
        let is_edited = self.status.observed_generation != seen.generation;
        if is_edited && seen.silence.is_some() && self.memory.stored.is_none() {
            return self.memory.asking_since.get_or_insert_with(Instant::now).elapsed() < DRIVER_PATIENCE;
        }
        self.memory.asking_since = None;
        false
    }

    /// Gives the spec, or notes a refusal, or gives the API server's objection.
    pub(super) async fn admit(
        &mut self,
        seen: &mut Observation,
    ) -> Result<Result<Option<Accepted>, ApplyError>, Error> {
        let accepted = match self.check(seen.generation).await? {
            Ok(accepted) => accepted,
            Err(refusal) => {
                seen.refusal = Some(refusal);
                return Ok(Ok(None));
            }
        };
        Ok(self.rehearse(&accepted, seen).await.map(|()| Some(accepted)))
    }

    async fn check(&mut self, generation: Option<i64>) -> Result<Result<Accepted, Refusal>, Error> {
        if let Some((_, result)) = self.memory.checked.as_ref().filter(|(checked, _)| *checked == generation) {
            return Ok(result.clone());
        }
        let spec = &self.object.data["spec"];
        let stored = self.memory.stored.clone();
        let metadata = json!({"name": self.name, "namespace": self.namespace, "generation": generation});
        let object = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec});
        let checked = match status::refused_edit(&self.status, generation) {
            Some(refusal) if stored.is_none() => Err(refusal),
            _ => self.context.options.checker.check(&Question { object, stored }).await.map_err(Error::Check)?,
        };
        let result = checked.map(|job| Accepted { job: Arc::new(job), spec: Arc::new(spec.clone()), platform: None });
        self.memory.checked = Some((generation, result.clone()));
        Ok(result)
    }

    /// What only the API server can judge, such as a label's form, must not be found out halfway through an edit.
    async fn rehearse(&mut self, accepted: &Accepted, seen: &Observation) -> Result<(), ApplyError> {
        let children = &self.context.children;
        let blueprint = self.blueprint(accepted, seen);
        let revision = blueprint.revision();
        if let Some((_, objection)) = self.memory.rehearsed.as_ref().filter(|(rehearsed, _)| *rehearsed == revision) {
            return objection.clone().map_or(Ok(()), |objection| Err(ApplyError::Refused(objection)));
        }
        if children.revision(&self.namespace, &self.name).as_ref() != Some(&revision) {
            for object in blueprint.objects(1, Outdated::default()) {
                children.rehearse(&object).await.inspect_err(|error| {
                    if let ApplyError::Refused(objection) = error {
                        self.memory.rehearsed = Some((revision.clone(), Some(objection.clone())));
                    }
                })?;
            }
        }
        self.memory.rehearsed = Some((revision, None));
        Ok(())
    }
}
