//! The objects that jobs own: watched, compared, and written by server-side apply.

use std::{
    collections::HashMap,
    fmt::Debug,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use futures::{Stream, StreamExt, stream::BoxStream};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Pod, Secret, Service},
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams},
    runtime::{
        WatchStreamExt, reflector,
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weir_crds::manifest::KIND;

use crate::{
    causes,
    metrics::Metrics,
    resources::{JOB_LABEL, Outdated, REVISION, ROLE_LABEL, Role},
};

pub(crate) const FIELD_MANAGER: &str = "weir-operator";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApplyError {
    /// Only an edit of the job can help.
    #[error("{0}")]
    Refused(String),
    #[error("metadata.name: {0} exists and is not this job's; rename the job")]
    Taken(String),
    #[error("cannot apply {object}: {source}")]
    Api { object: String, source: Box<kube::Error> },
}

/// Hashes of what was last applied of one job's objects, with the version that each then had.
#[derive(Debug, Default)]
pub(crate) struct Applied(HashMap<String, (u64, String)>);

pub(crate) struct Children {
    client: Client,
    metrics: Arc<Metrics>,
    deployments: Store<Deployment>,
    services: Store<Service>,
    config_maps: Store<ConfigMap>,
    pods: Store<Pod>,
}

type JobRefs = BoxStream<'static, ObjectRef<DynamicObject>>;

impl Children {
    /// The stream names a job whenever one of its objects changes. Polling it keeps the caches filled.
    pub fn watch(
        client: Client,
        namespace: Option<&str>,
        job_kind: &ApiResource,
        metrics: Arc<Metrics>,
    ) -> (Self, impl Stream<Item = ObjectRef<DynamicObject>> + use<>) {
        let (deployments, first) = cache(&client, namespace, job_kind);
        let (services, second) = cache(&client, namespace, job_kind);
        let (config_maps, third) = cache(&client, namespace, job_kind);
        let (pods, fourth) = cache(&client, namespace, job_kind);
        (
            Self { client, metrics, deployments, services, config_maps, pods },
            futures::stream::select_all([first, second, third, fourth]),
        )
    }

    /// A cache that has not been filled would make every object look absent.
    pub async fn wait_until_filled(&self) {
        let deployments = self.deployments.wait_until_ready();
        let services = self.services.wait_until_ready();
        let _ = tokio::join!(deployments, services, self.config_maps.wait_until_ready(), self.pods.wait_until_ready());
    }

    /// The job's pods that have not ended. One on a dead node counts as ended, since epochs fence it.
    pub fn pods(&self, namespace: &str, job: &str, role: Role) -> Vec<Arc<Pod>> {
        self.pods_where(namespace, job, role, false)
    }

    /// Those that are past their grace period.
    pub fn stranded(&self, namespace: &str, job: &str, role: Role) -> Vec<Arc<Pod>> {
        self.pods_where(namespace, job, role, true)
    }

    fn pods_where(&self, namespace: &str, job: &str, role: Role, are_stranded: bool) -> Vec<Arc<Pod>> {
        let now = Timestamp::now();
        let mut pods = self.pods.state_filter(|pod| {
            let label = |name| pod.labels().get(name).map(String::as_str);
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            pod.metadata.namespace.as_deref() == Some(namespace)
                && (label(JOB_LABEL), label(ROLE_LABEL)) == (Some(job), Some(role.label()))
                && !matches!(phase, Some("Succeeded" | "Failed"))
                && causes::is_stranded(pod, now) == are_stranded
        });
        pods.sort_by_key(|pod| pod.name_any());
        pods
    }

    /// The driver's.
    pub fn config_map(&self, namespace: &str, job: &str) -> Option<Arc<ConfigMap>> {
        self.config_maps.get(&ObjectRef::new(&Role::Driver.name(job)).within(namespace))
    }

    /// Takes the pods of a role's Deployment away, if it has any.
    pub async fn stop(&self, namespace: &str, job: &str, role: Role) -> Result<(), ApplyError> {
        let replicas = self.deployment(namespace, job, role).and_then(|found| found.spec.as_ref()?.replicas);
        if replicas.unwrap_or(0) == 0 {
            return Ok(());
        }
        let (name, deployments) = (role.name(job), Api::<Deployment>::namespaced(self.client.clone(), namespace));
        self.metrics.wrote("Deployment");
        let stopped =
            deployments.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"replicas": 0}}))).await;
        stopped
            .map(drop)
            .map_err(|error| ApplyError::Api { object: format!("the Deployment {name}"), source: Box::new(error) })
    }

    pub fn deployment(&self, namespace: &str, job: &str, role: Role) -> Option<Arc<Deployment>> {
        self.deployments.get(&ObjectRef::new(&role.name(job)).within(namespace))
    }

    /// That of the driver's Deployment, or else the readers'.
    pub fn revision(&self, namespace: &str, job: &str) -> Option<String> {
        let of = |role| self.deployment(namespace, job, role)?.annotations().get(REVISION).cloned();
        of(Role::Driver).or_else(|| of(Role::Reader))
    }

    pub fn outdated(&self, namespace: &str, job: &str, revision: &str) -> Outdated {
        let is_old = |metadata: &ObjectMeta| {
            metadata.annotations.as_ref().and_then(|all| all.get(REVISION)).is_none_or(|found| found != revision)
        };
        let has_old_pods = |role| self.pods(namespace, job, role).iter().any(|pod| is_old(&pod.metadata));
        Outdated {
            driver_deployment: self
                .deployment(namespace, job, Role::Driver)
                .is_some_and(|driver| is_old(&driver.metadata)),
            driver_pods: has_old_pods(Role::Driver),
            reader_pods: has_old_pods(Role::Reader),
            has_readers: !self.pods(namespace, job, Role::Reader).is_empty(),
            has_stranded_driver: !self.stranded(namespace, job, Role::Driver).is_empty(),
        }
    }

    /// Writes the object, unless neither it nor what is wanted of it has changed since it was last written. Returns
    /// whether that has changed an object which was there.
    pub async fn apply(&self, object: &Value, applied: &mut Applied) -> Result<bool, ApplyError> {
        let (key, _, cached) = self.locate(object);
        let wanted = BuildHasherDefault::<DefaultHasher>::new().hash_one(object);
        let before = cached.as_ref().map(version);
        if applied.0.get(&key).is_some_and(|(last, seen)| *last == wanted && before.as_ref() == Some(seen)) {
            return Ok(false);
        }
        let after = version(&self.write(object, PatchParams::apply(FIELD_MANAGER).force()).await?);
        let has_changed = before.is_some_and(|before| before != after);
        applied.0.insert(key, (wanted, after));
        Ok(has_changed)
    }

    /// Leaves one that exists as it is.
    pub async fn create_secret(&self, secret: Value) -> Result<(), ApplyError> {
        let object = format!("the Secret {}", text(&secret["metadata"]["name"]));
        let secrets: Api<Secret> = Api::namespaced(self.client.clone(), text(&secret["metadata"]["namespace"]));
        self.metrics.wrote("Secret");
        let created = async {
            secrets
                .create(&PostParams::default(), &serde_json::from_value(secret).map_err(kube::Error::SerdeError)?)
                .await
        };
        match created.await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            result => result.map(drop).map_err(|error| ApplyError::Api { object, source: Box::new(error) }),
        }
    }

    /// A kubelet refreshes a pod's mounts when the pod changes, and otherwise only about once a minute.
    pub async fn refresh_mounts(&self, pod: &Pod, version: &str) {
        let pods: Api<Pod> = Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        let patch = json!({"metadata": {"annotations": {"weir.dev/files": version}}});
        self.metrics.wrote("Pod");
        if let Err(error) = pods.patch(&pod.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await {
            tracing::warn!("cannot annotate the pod {}, so its rates follow within a minute: {error}", pod.name_any());
        }
    }

    /// Asks whether the API server would take the object.
    pub async fn rehearse(&self, object: &Value) -> Result<(), ApplyError> {
        self.write(object, PatchParams::apply(FIELD_MANAGER).force().dry_run()).await.map(drop)
    }

    async fn write(&self, object: &Value, parameters: PatchParams) -> Result<ObjectMeta, ApplyError> {
        let (key, api, cached) = self.locate(object);
        let name = text(&object["metadata"]["name"]);
        let job = text(&object["metadata"]["labels"][JOB_LABEL]);
        let failed = |error: kube::Error| match error {
            kube::Error::Api(status) if matches!(status.code, 400 | 422) => {
                ApplyError::Refused(format!("Kubernetes refuses {key}: {}", status.message))
            }
            error => ApplyError::Api { object: key.clone(), source: Box::new(error) },
        };
        // A forced apply would take over a stranger's object of the same name.
        let existing = match cached {
            Some(cached) => Some(cached),
            None => api.get_opt(name).await.map_err(failed)?.map(|found| found.metadata),
        };
        let is_ours = |found: &ObjectMeta| {
            let owned = found.owner_references.iter().flatten().any(|owner| owner.kind == KIND && owner.name == job);
            owned || found.labels.as_ref().and_then(|labels| labels.get(JOB_LABEL)).is_some_and(|label| label == job)
        };
        if existing.is_some_and(|found| !is_ours(&found)) {
            return Err(ApplyError::Taken(key));
        }
        self.metrics.wrote(text(&object["kind"]));
        Ok(api.patch(name, &parameters, &Patch::Apply(object)).await.map_err(failed)?.metadata)
    }

    /// The object's name in messages, its API, and its metadata if it is in the cache.
    fn locate(&self, object: &Value) -> (String, Api<DynamicObject>, Option<ObjectMeta>) {
        fn of<K: Resource<DynamicType = ()> + Clone>(
            store: &Store<K>,
            namespace: &str,
            name: &str,
        ) -> (ApiResource, Option<ObjectMeta>) {
            (
                ApiResource::erase::<K>(&()),
                store.get(&ObjectRef::new(name).within(namespace)).map(|found| found.meta().clone()),
            )
        }
        let kind = text(&object["kind"]);
        let namespace = text(&object["metadata"]["namespace"]);
        let name = text(&object["metadata"]["name"]);
        let (resource, cached) = match kind {
            "Service" => of(&self.services, namespace, name),
            "ConfigMap" => of(&self.config_maps, namespace, name),
            "PodDisruptionBudget" => (ApiResource::erase::<PodDisruptionBudget>(&()), None),
            _ => of(&self.deployments, namespace, name),
        };
        (format!("the {kind} {name}"), Api::namespaced_with(self.client.clone(), namespace, &resource), cached)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Changes with the object's contents. A Deployment's status does not count, as its generation shows.
fn version(metadata: &ObjectMeta) -> String {
    match metadata.generation {
        Some(generation) => {
            format!("{:?} {generation} {:?} {:?}", metadata.uid, metadata.labels, metadata.owner_references)
        }
        None => metadata.resource_version.clone().unwrap_or_default(),
    }
}

fn cache<K>(client: &Client, namespace: Option<&str>, job_kind: &ApiResource) -> (Store<K>, JobRefs)
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
{
    let (store, writer) = reflector::store();
    let api = namespace.map_or(Api::<K>::all(client.clone()), |namespace| Api::namespaced(client.clone(), namespace));
    let events = watcher(api, watcher::Config::default().labels(JOB_LABEL)).default_backoff();
    let job_kind = job_kind.clone();
    let objects = events.modify(|object| object.managed_fields_mut().clear()).reflect(writer).touched_objects();
    let jobs = objects.filter_map(move |object| {
        let object = object.inspect_err(|error| tracing::warn!("cannot watch {}: {error}", K::plural(&()))).ok();
        let job = |object: K| {
            Some(ObjectRef::new_with(object.labels().get(JOB_LABEL)?, job_kind.clone()).within(&object.namespace()?))
        };
        std::future::ready(object.and_then(job))
    });
    (store, jobs.boxed())
}
