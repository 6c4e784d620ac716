//! Pod templates. They pass the `restricted` security level, and a job can change only the fields that it is offered.
//!
//! A change to what these give for an existing job would restart its pods when the operator is upgraded, unless it
//! depends on the [platform](super::Platform), which a job keeps.

use serde_json::{Value, json};
use weir_crds::{
    CHECKPOINT_MOUNT, DRIVER_HTTP_PORT, DRIVER_RPC_PORT, Driver, EXECUTOR_HTTP_PORT, EXECUTOR_RPC_PORT, JOB_MOUNT,
    MountedVolume, PodOptions, RECEIVER_HTTP_PORT, Readers, Resources, SCRATCH_MOUNT, Scratch, TLS_MOUNT,
};

use super::{Blueprint, JOB_FILE, JOB_LABEL, REVISION, ROLE_LABEL, Role};

const USER: i32 = 65_532;
/// Longer than an executor waits for its drain.
const GRACE_SECONDS: i64 = 60;
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "50m"), ("memory", "64Mi")];
const DISK: &str = "ephemeral-storage";
/// Without it, the cluster autoscaler keeps a node for the sake of a pod's emptyDir.
const EVICTABLE: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

impl Blueprint<'_> {
    /// It has the settings of the role `like`, which differs only for a check.
    pub(super) fn pod(&self, role: Role, like: Role) -> Value {
        let spec = &self.job.spec;
        let defaults = self.platform.defaults();
        let of_role = |driver: &Driver, readers: &Readers| {
            if like == Role::Driver { driver.pod.clone() } else { readers.pod.clone() }
        };
        let options = defaults.pod.clone().under(&of_role(&defaults.driver, &defaults.readers));
        let options = &options.under(&spec.pod).under(&of_role(&spec.driver, &spec.readers));
        let scratch =
            spec.readers.scratch.as_ref().or(defaults.readers.scratch.as_ref()).filter(|_| role == Role::Reader);
        let (mut volumes, mounts): (Vec<Value>, Vec<Value>) = self.volumes(role, options, scratch).into_iter().unzip();
        let mut labels = json!(options.labels);
        labels[JOB_LABEL] = json!(self.job.name);
        labels[ROLE_LABEL] = json!(role.label());
        let mut annotations = json!(options.annotations);
        annotations[REVISION] = json!(self.revision());
        if self.platform.defaults.is_some() && !options.annotations.contains_key(EVICTABLE) {
            annotations[EVICTABLE] = json!("scratch");
        }
        volumes.sort_by_key(|volume| volume["name"].to_string());
        volumes.dedup();
        let mut pod = json!({
            "automountServiceAccountToken": options.service_account_name.is_some(),
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": security(options, defaults.assigned_ids),
            "nodeSelector": options.node_selector,
            "tolerations": options.tolerations,
            "imagePullSecrets": options.image_pull_secrets,
            "volumes": volumes,
        });
        for (field, value) in [
            ("serviceAccountName", json!(options.service_account_name)),
            ("priorityClassName", json!(options.priority_class_name)),
            ("affinity", json!(options.affinity)),
            ("topologySpreadConstraints", json!(options.topology_spread_constraints)),
        ] {
            if !value.is_null() && value != json!([]) {
                pod[field] = value;
            }
        }
        let of_driver = with_defaults(&spec.driver.resources, &defaults.driver.resources);
        match role {
            Role::Driver => {
                for (name, value) in
                    [("prometheus.io/scrape", "true".to_owned()), ("prometheus.io/port", DRIVER_HTTP_PORT.to_string())]
                {
                    annotations[name] = json!(options.annotations.get(name).unwrap_or(&value));
                }
                let ports = [("http", DRIVER_HTTP_PORT), ("readers", DRIVER_RPC_PORT)];
                pod["containers"] = json!([self.container("driver", &[], &ports, of_driver, &mounts)]);
            }
            Role::Check => {
                let mut check = self.container("check", &[], &[("check", DRIVER_HTTP_PORT)], of_driver, &mounts);
                check["command"] = json!(["weir", "check", format!("{JOB_MOUNT}/{JOB_FILE}")]);
                check["args"] = json!([
                    format!("--listen=0.0.0.0:{DRIVER_HTTP_PORT}"),
                    format!("--fingerprint={}", self.job.fingerprint)
                ]);
                pod["containers"] = json!([check]);
                pod["terminationGracePeriodSeconds"] = json!(1);
            }
            Role::Reader => {
                let driver = format!("--driver={}:{DRIVER_RPC_PORT}", Role::Driver.name(&self.job.name));
                let mut arguments =
                    vec![driver, "--reader=$(WEIR_POD_NAME)".to_owned(), format!("--scratch={SCRATCH_MOUNT}")];
                if spec.has_receivers() {
                    let mut receiver = self.container(
                        "receiver",
                        &arguments,
                        &[("receiver", RECEIVER_HTTP_PORT)],
                        with_defaults(&spec.readers.receiver_resources, &defaults.readers.receiver_resources),
                        &mounts,
                    );
                    // This makes it a native sidecar, which outlives the executor and so can seal its blocks in a drain.
                    receiver["restartPolicy"] = json!("Always");
                    pod["initContainers"] = json!([receiver]);
                }
                arguments.push("--advertise=$(WEIR_POD_IP)".to_owned());
                let ports = [("executor", EXECUTOR_HTTP_PORT), ("tasks", EXECUTOR_RPC_PORT)];
                let mut resources = with_defaults(&spec.readers.resources, &defaults.readers.resources);
                if let Some(Scratch { size, storage_class_name: None }) = scratch
                    && !spec.readers.resources.limits.contains_key(DISK)
                    && resources["requests"][DISK].is_null()
                {
                    resources["requests"][DISK] = json!(size.0.to_string());
                }
                pod["containers"] = json!([self.container("executor", &arguments, &ports, resources, &mounts)]);
            }
        }
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod})
    }

    /// The first of `ports` serves the probes.
    fn container(
        &self,
        name: &str,
        arguments: &[String],
        ports: &[(&str, u16)],
        resources: Value,
        mounts: &[Value],
    ) -> Value {
        let spec = &self.job.spec;
        let own = [("WEIR_POD_NAME", "metadata.name"), ("WEIR_POD_IP", "status.podIP")];
        let users = spec
            .env
            .iter()
            .filter(|variable| own.iter().all(|(name, _)| variable.name != *name))
            .map(|variable| json!(variable));
        let env = own
            .iter()
            .map(|(name, field)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}))
            .chain(users);
        let probe = |path: &str, period: i64, failures: i64| json!({"httpGet": {"path": path, "port": ports[0].1}, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures});
        json!({
            "name": name,
            "image": self.platform.image.name,
            "imagePullPolicy": self.platform.image.pull_policy,
            "command": ["weir", name, format!("{JOB_MOUNT}/{JOB_FILE}"), format!("--key={TLS_MOUNT}")],
            "args": arguments,
            "env": env.collect::<Vec<_>>(),
            "envFrom": spec.env_from,
            "ports": ports.iter().map(|(name, port)| json!({"name": name, "containerPort": port})).collect::<Vec<_>>(),
            "resources": resources,
            "readinessProbe": probe("/readyz", 2, 3),
            "livenessProbe": probe("/healthz", 10, 6),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        })
    }

    /// Each volume, with its mount.
    fn volumes(&self, role: Role, options: &PodOptions, scratch: Option<&Scratch>) -> Vec<(Value, Value)> {
        let spec = &self.job.spec;
        let claim = |name: &str| ("persistentVolumeClaim", json!({"claimName": name}));
        // A scratch volume in memory would count against the receiver's limit, and outlive its restart.
        let scratch = match scratch {
            None => ("emptyDir", json!({})),
            Some(Scratch { size, storage_class_name: None }) => ("emptyDir", json!({"sizeLimit": size.0.to_string()})),
            Some(Scratch { size, storage_class_name }) => {
                let resources = json!({"requests": {"storage": size.0.to_string()}});
                let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class_name, "resources": resources});
                ("ephemeral", json!({"volumeClaimTemplate": {"spec": claim}}))
            }
        };
        let manifest = if role == Role::Check { Role::Check } else { Role::Driver }.name(&self.job.name);
        let mut volumes = vec![
            ("job".to_owned(), ("configMap", json!({"name": manifest})), JOB_MOUNT, true),
            (
                "key".to_owned(),
                ("secret", json!({"secretName": self.key_name(), "defaultMode": 0o440})),
                TLS_MOUNT,
                true,
            ),
            ("scratch".to_owned(), scratch, SCRATCH_MOUNT, false),
        ];
        if let Some(name) = spec.checkpoint.as_ref().and_then(|checkpoint| checkpoint.volume_claim.as_ref()) {
            volumes.push(("checkpoint".to_owned(), claim(name), CHECKPOINT_MOUNT, false));
        }
        for (index, mount) in options.mounts.iter().enumerate() {
            let source = match &mount.volume {
                MountedVolume::Secret(name) => ("secret", json!({"secretName": name})),
                MountedVolume::ConfigMap(name) => ("configMap", json!({"name": name})),
                MountedVolume::Claim(name) => claim(name),
            };
            volumes.push((format!("mount-{index}"), source, &mount.mount_path, mount.read_only));
        }
        let mut built: Vec<(Value, Value)> = Vec::new();
        for (name, (kind, source), path, read_only) in volumes {
            // A pod that names one claim in two volumes never starts, so its mounts share the first.
            let same = built
                .iter()
                .map(|(volume, _)| volume)
                .find(|volume| kind == "persistentVolumeClaim" && volume[kind] == source);
            let volume = same.cloned().unwrap_or(json!({"name": name, kind: source}));
            let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": read_only});
            built.push((volume, mount));
        }
        built
    }
}

fn security(options: &PodOptions, has_assigned_ids: bool) -> Value {
    let mut security = json!({"runAsNonRoot": true, "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"}});
    for (field, id) in
        [("runAsUser", options.run_as_user), ("runAsGroup", options.run_as_group), ("fsGroup", options.fs_group)]
    {
        if let Some(id) = id.or((!has_assigned_ids).then_some(USER)) {
            security[field] = json!(id);
        }
    }
    security
}

/// A resource that a job names takes no default, which could contradict it. Kubernetes makes a limit alone the request.
fn with_defaults(own: &Resources, defaults: &Resources) -> Value {
    let mut all = own.clone();
    let is_open = |resources: &Resources, name: &str| {
        !resources.requests.contains_key(name) && !resources.limits.contains_key(name)
    };
    for (section, defaults) in [(&mut all.requests, &defaults.requests), (&mut all.limits, &defaults.limits)] {
        section.extend(defaults.clone().into_iter().filter(|(name, _)| is_open(own, name)));
    }
    let mut requests = json!(all.requests);
    for (name, amount) in DEFAULT_REQUESTS.into_iter().filter(|(name, _)| is_open(&all, name)) {
        requests[name] = json!(amount);
    }
    json!({"requests": requests, "limits": all.limits})
}
