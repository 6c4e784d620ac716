//! The objects that a job should have. Nothing here talks to Kubernetes.

mod platform;
mod pod;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use weir_crds::{
    DRIVER_HTTP_PORT, DRIVER_RPC_PORT, Deployed, Job, Rescaling,
    manifest::{API_VERSION, KIND},
};
use weir_protocol::JobKey;

pub use self::platform::{Image, Platform};

pub(crate) const JOB_LABEL: &str = "weir.dev/job";
pub(crate) const ROLE_LABEL: &str = "weir.dev/role";
/// On Deployments and pods: the version of the job that they run.
pub(crate) const REVISION: &str = "weir.dev/revision";
pub(crate) const JOB_FILE: &str = "job.json";
/// While an edit is unproven: the spec to roll back to.
pub(crate) const STABLE_FILE: &str = "stable.json";
/// On the driver's Deployment: the platform's defaults, and a digest of the ConfigMap.
pub(crate) const DEFAULTS: &str = "weir.dev/defaults";
pub(crate) const DIGEST: &str = "weir.dev/digest";
/// Tools that apply manifests know their own objects by these labels, and would prune a job's.
const TRACKING_LABELS: [&str; 6] = [
    "app.kubernetes.io/instance",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "kapp.k14s.io/",
    "toolkit.fluxcd.io/",
    "weir.dev/",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Driver,
    Reader,
    /// It proves that an edit starts and reaches what it needs.
    Check,
}

impl Role {
    pub fn label(self) -> &'static str {
        match self {
            Self::Driver => "driver",
            Self::Reader => "reader",
            Self::Check => "check",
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
    pub platform: Platform,
    pub suspend: bool,
    /// The job's own.
    pub labels: &'a BTreeMap<String, String>,
    /// The contents of [`STABLE_FILE`].
    pub stable: Option<String>,
    /// The autoscaler's last changes.
    pub scaling: Vec<Rescaling>,
}

/// What stands in the way of running the present revision.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outdated {
    pub driver_deployment: bool,
    pub driver_pods: bool,
    pub reader_pods: bool,
    /// Of any revision. It matters only to a job that is being suspended.
    pub has_readers: bool,
    /// A driver is past its grace period, so its node may be dead.
    pub has_stranded_driver: bool,
}

/// Whoever may write ConfigMaps alone must not choose a job's pods, so the operator trusts only one that has this.
pub(crate) fn digest(uid: &str, files: &Value) -> String {
    let text = json!([uid, files[JOB_FILE], files[STABLE_FILE]]).to_string();
    ring::digest::digest(&ring::digest::SHA256, text.as_bytes())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// As a job's pods read it.
pub(crate) fn manifest(job: &Job, spec: &Value) -> Value {
    let metadata = json!({"name": job.name, "namespace": job.namespace, "generation": job.generation});
    json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec})
}

impl Blueprint<'_> {
    /// Pods of different revisions never work together. A job that is made anew has a new key, and so a new revision.
    pub fn revision(&self) -> String {
        let Platform { image, defaults } = &self.platform;
        let rest =
            format!("{} {} {}{}", self.uid, image.name, image.pull_policy, defaults.as_deref().unwrap_or_default());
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
        let config_map = self.config_map(Role::Driver);
        let mut driver = self.deployment(Role::Driver, (!self.suspend || outdated.has_readers).into());
        driver["metadata"]["annotations"][DIGEST] = json!(digest(self.uid, &config_map["data"]));
        if let Some(defaults) = &self.platform.defaults {
            driver["metadata"]["annotations"][DEFAULTS] = json!(defaults);
        }
        // Recreate would wait for it without end. The checkpoint fences it.
        if outdated.has_stranded_driver {
            driver["spec"]["strategy"] =
                json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        }
        vec![config_map, self.service(), driver, self.deployment(Role::Reader, readers)]
    }

    /// The objects that check this revision, in a pod that is placed as those of the role `like` are.
    pub fn check(&self, like: Role) -> [Value; 2] {
        let mut deployment = self.deployment(Role::Check, 1);
        deployment["spec"]["template"] = self.pod(Role::Check, like);
        [self.config_map(Role::Check), deployment]
    }

    pub fn disruption_budget(&self) -> Value {
        let selector = json!({"matchLabels": self.labels(Role::Reader)});
        let spec = json!({"selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": self.metadata(Role::Reader), "spec": spec})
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
        for (name, value) in
            self.labels.iter().filter(|(name, _)| !TRACKING_LABELS.iter().any(|label| name.contains(label)))
        {
            labels[name] = json!(value);
        }
        labels["app.kubernetes.io/managed-by"] = json!("weir");
        let owner = json!({"apiVersion": API_VERSION, "kind": KIND, "name": self.job.name, "uid": self.uid, "controller": true});
        json!({"name": role.name(&self.job.name), "namespace": self.job.namespace, "labels": labels, "ownerReferences": [owner]})
    }

    fn config_map(&self, role: Role) -> Value {
        let mut data = json!({JOB_FILE: manifest(self.job, self.spec).to_string()});
        if role == Role::Driver {
            let deployed = Deployed { image: self.platform.image.name.clone(), scaling: self.scaling.clone() };
            data[Deployed::FILE] = json!(json!(deployed).to_string());
        }
        if let Some(stable) = &self.stable {
            data[STABLE_FILE] = json!(stable);
        }
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": self.metadata(role), "data": data})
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
            "template": self.pod(role, role),
        });
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
    }
}
