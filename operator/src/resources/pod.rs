//! Pod templates. They pass the `restricted` security level, and a job can change only the fields that it is offered.
//!
//! A change to what these give for an existing job would restart its pods when the operator is upgraded.

use serde_json::{Value, json};
use weir_crds::{
    CHECKPOINT_MOUNT, DRIVER_HTTP_PORT, DRIVER_RPC_PORT, EXECUTOR_HTTP_PORT, EXECUTOR_RPC_PORT, JOB_MOUNT,
    MountedVolume, RECEIVER_HTTP_PORT, Resources, SCRATCH_MOUNT, TLS_MOUNT,
};

use super::{Blueprint, JOB_FILE, JOB_LABEL, REVISION, ROLE_LABEL, Role};

const USER: i64 = 65_532;
/// Longer than an executor waits for its drain.
const GRACE_SECONDS: i64 = 60;
const DEFAULT_REQUESTS: [(&str, &str); 2] = [("cpu", "50m"), ("memory", "64Mi")];

impl Blueprint<'_> {
    pub(super) fn pod(&self, role: Role) -> Value {
        let spec = &self.job.spec;
        let options = &self.job.spec.pod;
        let mut labels = json!(options.labels);
        labels[JOB_LABEL] = json!(self.job.name);
        labels[ROLE_LABEL] = json!(role.label());
        let mut annotations = json!(options.annotations);
        annotations[REVISION] = json!(self.revision());
        let mut volumes: Vec<Value> = self.volumes().into_iter().map(|(volume, _)| volume).collect();
        volumes.sort_by_key(|volume| volume["name"].to_string());
        volumes.dedup();
        let mut pod = json!({
            "automountServiceAccountToken": options.service_account_name.is_some(),
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "fsGroup": USER,
                "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": {"type": "RuntimeDefault"},
            },
            "nodeSelector": options.node_selector,
            "tolerations": options.tolerations,
            "imagePullSecrets": options.image_pull_secrets,
            "volumes": volumes,
        });
        if let Some(account) = &options.service_account_name {
            pod["serviceAccountName"] = json!(account);
        }
        match role {
            Role::Driver => {
                for (name, value) in
                    [("prometheus.io/scrape", "true".to_owned()), ("prometheus.io/port", DRIVER_HTTP_PORT.to_string())]
                {
                    annotations[name] = json!(options.annotations.get(name).unwrap_or(&value));
                }
                let ports = [("http", DRIVER_HTTP_PORT), ("readers", DRIVER_RPC_PORT)];
                pod["containers"] = json!([self.container("driver", &[], &ports, &spec.driver.resources)]);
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
                        &spec.readers.receiver_resources,
                    );
                    // This makes it a native sidecar, which outlives the executor and so can seal its blocks in a drain.
                    receiver["restartPolicy"] = json!("Always");
                    pod["initContainers"] = json!([receiver]);
                }
                arguments.push("--advertise=$(WEIR_POD_IP)".to_owned());
                let ports = [("executor", EXECUTOR_HTTP_PORT), ("tasks", EXECUTOR_RPC_PORT)];
                pod["containers"] = json!([self.container("executor", &arguments, &ports, &spec.readers.resources)]);
            }
        }
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": pod})
    }

    /// The first of `ports` serves the probes.
    fn container(&self, name: &str, arguments: &[String], ports: &[(&str, u16)], resources: &Resources) -> Value {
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
            "image": self.image.name,
            "imagePullPolicy": self.image.pull_policy,
            "command": ["weir", name, format!("{JOB_MOUNT}/{JOB_FILE}"), format!("--key={TLS_MOUNT}")],
            "args": arguments,
            "env": env.collect::<Vec<_>>(),
            "envFrom": spec.env_from,
            "ports": ports.iter().map(|(name, port)| json!({"name": name, "containerPort": port})).collect::<Vec<_>>(),
            "resources": with_default_requests(resources),
            "readinessProbe": probe("/readyz", 2, 3),
            "livenessProbe": probe("/healthz", 10, 6),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": self.volumes().into_iter().map(|(_, mount)| mount).collect::<Vec<_>>(),
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        })
    }

    /// Each volume, with its mount.
    fn volumes(&self) -> Vec<(Value, Value)> {
        let spec = &self.job.spec;
        let claim = |name: &str| ("persistentVolumeClaim", json!({"claimName": name}));
        // A scratch volume in memory would count against the receiver's limit, and outlive its restart.
        let mut volumes = vec![
            ("job".to_owned(), ("configMap", json!({"name": Role::Driver.name(&self.job.name)})), JOB_MOUNT, true),
            (
                "key".to_owned(),
                ("secret", json!({"secretName": self.key_name(), "defaultMode": 0o440})),
                TLS_MOUNT,
                true,
            ),
            ("scratch".to_owned(), ("emptyDir", json!({})), SCRATCH_MOUNT, false),
        ];
        if let Some(name) = spec.checkpoint.as_ref().and_then(|checkpoint| checkpoint.volume_claim.as_ref()) {
            volumes.push(("checkpoint".to_owned(), claim(name), CHECKPOINT_MOUNT, false));
        }
        for (index, mount) in spec.pod.mounts.iter().enumerate() {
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

/// Where a job gives only a limit, Kubernetes makes that the request.
fn with_default_requests(resources: &Resources) -> Value {
    let mut requests = json!(resources.requests);
    for (name, amount) in DEFAULT_REQUESTS {
        if !resources.requests.contains_key(name) && !resources.limits.contains_key(name) {
            requests[name] = json!(amount);
        }
    }
    json!({"requests": requests, "limits": resources.limits})
}
