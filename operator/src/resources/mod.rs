//! The objects that a job should have. Nothing here talks to Kubernetes.

mod pod;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use weir_crds::{
    DRIVER_HTTP_PORT, DRIVER_RPC_PORT, Job,
    manifest::{API_VERSION, KIND},
};
use weir_protocol::JobKey;

pub(crate) const JOB_LABEL: &str = "weir.dev/job";
pub(crate) const ROLE_LABEL: &str = "weir.dev/role";
/// On Deployments and pods: the version of the job that they run.
pub(crate) const REVISION: &str = "weir.dev/revision";
const JOB_FILE: &str = "job.json";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub name: String,
    pub pull_policy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Driver,
    Reader,
}

impl Role {
    pub fn label(self) -> &'static str {
        match self {
            Self::Driver => "driver",
            Self::Reader => "reader",
        }
    }

    /// The name of the role's Deployment. The driver's Service and ConfigMap share the driver's.
    pub fn name(self, job: &str) -> String {
        format!("{job}-{}", self.label())
    }

    pub fn selector(self, job: &str) -> String {
        format!("{JOB_LABEL}={job},{ROLE_LABEL}={}", self.label())
    }
}

/// Builds a valid job's objects.
pub(crate) struct Blueprint<'a> {
    pub job: &'a Job,
    pub uid: &'a str,
    /// The spec as the user wrote it, with its `${NAME}`s.
    pub spec: &'a Value,
    pub image: Image,
    pub suspend: bool,
}

/// What stands in the way of running the present revision.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outdated {
    pub driver_deployment: bool,
    pub driver_pods: bool,
    pub reader_pods: bool,
    /// Of any revision. It matters only to a job that is being suspended.
    pub has_readers: bool,
}

impl Blueprint<'_> {
    /// Pods of different revisions never work together. A job that is made anew has a new key, and so a new revision.
    pub fn revision(&self) -> String {
        let rest = format!("{} {} {}", self.uid, self.image.name, self.image.pull_policy);
        format!("{}-{:08x}", self.job.fingerprint, crc32fast::hash(rest.as_bytes()))
    }

    /// The objects to apply now, in order.
    ///
    /// An edit drains the readers to zero while their driver is still there to commit, then replaces the driver, and
    /// then starts readers. Suspending removes the driver last too.
    pub fn objects(&self, readers: i32, outdated: Outdated) -> Vec<Value> {
        if outdated.driver_deployment && outdated.reader_pods {
            return vec![self.deployment(Role::Reader, 0)];
        }
        let readers = if self.suspend || outdated.driver_deployment || outdated.driver_pods { 0 } else { readers };
        vec![
            self.config_map(),
            self.service(),
            self.deployment(Role::Driver, (!self.suspend || outdated.has_readers).into()),
            self.deployment(Role::Reader, readers),
        ]
    }

    /// The operator cannot read Secrets, so the name must be one that no earlier job or stranger has taken.
    fn key_name(&self) -> String {
        format!("{}-key-{:08x}", self.job.name, crc32fast::hash(self.uid.as_bytes()))
    }

    pub fn secret(&self, key: &JobKey) -> Value {
        let mut metadata = self.metadata(Role::Driver);
        metadata["name"] = json!(self.key_name());
        let data: serde_json::Map<String, Value> =
            key.files().map(|(name, pem)| (name.to_owned(), json!(pem))).collect();
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "kubernetes.io/tls", "stringData": data})
    }

    fn labels(&self, role: Role) -> Value {
        json!({JOB_LABEL: self.job.name, ROLE_LABEL: role.label()})
    }

    fn metadata(&self, role: Role) -> Value {
        let mut labels = self.labels(role);
        labels["app.kubernetes.io/managed-by"] = json!("weir");
        let owner = json!({"apiVersion": API_VERSION, "kind": KIND, "name": self.job.name, "uid": self.uid, "controller": true});
        json!({"name": role.name(&self.job.name), "namespace": self.job.namespace, "labels": labels, "ownerReferences": [owner]})
    }

    fn config_map(&self) -> Value {
        let metadata = json!({"name": self.job.name, "namespace": self.job.namespace});
        let manifest = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": self.spec});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(Role::Driver), "data": {JOB_FILE: manifest.to_string()}})
    }

    fn service(&self) -> Value {
        let ports = [("http", DRIVER_HTTP_PORT), ("readers", DRIVER_RPC_PORT)]
            .map(|(name, port)| json!({"name": name, "port": port}));
        // Readers must reach a driver that is not ready yet, or that is draining.
        let spec = json!({"selector": self.labels(Role::Driver), "ports": ports, "publishNotReadyAddresses": true});
        json!({"apiVersion": "v1", "kind": "Service", "metadata": self.metadata(Role::Driver), "spec": spec})
    }

    fn deployment(&self, role: Role, replicas: i32) -> Value {
        let mut metadata = self.metadata(role);
        metadata["annotations"] = json!({REVISION: self.revision()});
        let spec = json!({
            "replicas": replicas,
            "revisionHistoryLimit": 0,
            "selector": {"matchLabels": self.labels(role)},
            "strategy": {"type": if role == Role::Driver { "Recreate" } else { "RollingUpdate" }},
            "template": self.pod(role),
        });
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    }
}
