//! Checks of the job's pods. No setting may give them root, a host's path or another namespace.

use std::path::Path;

use k8s_openapi::api::core::v1::{Affinity, TopologySpreadConstraint};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    ByteSize, CHECKPOINT_MOUNT, Faults, JOB_MOUNT, JobSpec, Mount, PodOptions, Resources, SCRATCH_MOUNT, Span,
    TLS_MOUNT, Verbatim, fields, parse_quantity,
};

/// Below this a container cannot hold the program and its smallest budgets.
const LEAST_MEMORY: ByteSize = ByteSize::mebibytes(32);

pub(super) fn check(spec: &JobSpec, faults: &mut Faults) {
    readers(spec, faults);
    pod(&spec.pod, &[], "spec.pod", faults);
    pod(&spec.driver.pod, &spec.pod.mounts, "spec.driver.pod", faults);
    pod(&spec.readers.pod, &spec.pod.mounts, "spec.readers.pod", faults);
}

fn readers(spec: &JobSpec, faults: &mut Faults) {
    let readers = &spec.readers;
    if readers.buffer_size < ByteSize(64 << 10) {
        faults.add("spec.readers.bufferSize", "must be at least 64Ki");
    }
    if readers.block_interval.is_some_and(|interval| interval < Span::millis(5)) {
        faults.add("spec.readers.blockInterval", "must be at least 5ms");
    }
    if let Some(autoscale) = &readers.autoscale {
        if autoscale.min > autoscale.max {
            faults
                .add("spec.readers.autoscale.min", format!("is above max ({}); lower it or raise max", autoscale.max));
        }
        for (field, span) in [
            ("targetSchedulingDelay", autoscale.target_scheduling_delay),
            ("catchUp", Some(autoscale.catch_up)),
            ("scaleUpAfter", Some(autoscale.scale_up_after)),
            ("scaleDownAfter", Some(autoscale.scale_down_after)),
            ("idleAfter", Some(autoscale.idle_after)),
        ] {
            fields::span(span, &format!("spec.readers.autoscale.{field}"), faults);
        }
    }
    for source in spec.sources.iter().filter(|source| spec.scales_to_zero() && !source.connector.replays()) {
        let message = format!("cannot be 0, since only a reader sees the records of the source {}; use 1", source.name);
        faults.add("spec.readers.autoscale.min", message);
    }
    if readers.scratch.as_ref().is_some_and(|scratch| scratch.size <= readers.buffer_size) {
        faults.add("spec.readers.scratch.size", "must be above bufferSize, which is 1Gi by default; raise it");
    }
    resources(&readers.resources, "spec.readers.resources", faults);
    resources(&readers.receiver_resources, "spec.readers.receiverResources", faults);
    resources(&spec.driver.resources, "spec.driver.resources", faults);
}

fn resources(resources: &Resources, path: &str, faults: &mut Faults) {
    for (section, quantities) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, text) in quantities {
            let path = format!("{path}.{section}.{name}");
            let limit = resources.limits.get(name).and_then(|limit| parse_quantity(&limit.0));
            match parse_quantity(&text.0) {
                None => faults.add(path, format!("`{}` is not a quantity; write it as 250m, 2 or 512Mi", text.0)),
                Some(amount) if limit.is_some_and(|limit| amount > limit) => {
                    faults.add(path, "is above the limit; lower it or raise the limit");
                }
                Some(amount) if section == "limits" && name == "memory" && amount < LEAST_MEMORY.0 as f64 => {
                    faults.add(path, "must be at least 32Mi");
                }
                Some(_) => {}
            }
        }
    }
}

/// `shared` are the mounts that these add to.
fn pod(options: &PodOptions, shared: &[Mount], path: &str, faults: &mut Faults) {
    for (section, keys) in [("labels", &options.labels), ("annotations", &options.annotations)] {
        for key in keys.keys().filter(|key| key.starts_with("weir.dev/")) {
            faults.add(format!("{path}.{section}.{key}"), "the prefix weir.dev/ is the operator's; use another");
        }
    }
    for key in options.annotations.keys().filter(|key| key.contains(".security.") && key.contains(".kubernetes.io/")) {
        faults.add(format!("{path}.annotations.{key}"), "would loosen the pods' confinement; remove it");
    }
    if options.priority_class_name.as_ref().is_some_and(|name| name.starts_with("system-")) {
        faults.add(format!("{path}.priorityClassName"), "is for Kubernetes's own pods; name another class");
    }
    if let Some(affinity) = &options.affinity {
        verbatim::<Affinity>(affinity, &format!("{path}.affinity"), faults);
    }
    for (index, constraint) in options.topology_spread_constraints.iter().enumerate() {
        verbatim::<TopologySpreadConstraint>(constraint, &format!("{path}.topologySpreadConstraints[{index}]"), faults);
    }
    let mut taken = vec![JOB_MOUNT, TLS_MOUNT, SCRATCH_MOUNT, CHECKPOINT_MOUNT];
    taken.extend(shared.iter().map(|mount| mount.mount_path.as_str()));
    for (index, mount) in options.mounts.iter().enumerate() {
        let path = format!("{path}.mounts[{index}].mountPath");
        let at = Path::new(&mount.mount_path);
        if !at.is_absolute() {
            faults.add(path, "must be absolute, as in /data");
        } else if let Some(other) = taken.iter().find(|other| at.starts_with(other) || Path::new(other).starts_with(at))
        {
            faults.add(path, format!("overlaps the mount at {other}; choose another path"));
        }
        taken.push(&mount.mount_path);
    }
}

fn verbatim<T: DeserializeOwned + Serialize>(Verbatim(given): &Verbatim, path: &str, faults: &mut Faults) {
    match serde_path_to_error::deserialize::<_, T>(given) {
        Ok(known) => compare(given, &json!(known), path, faults),
        Err(error) => faults.add(format!("{path}.{}", error.path()), error.inner().to_string()),
    }
}

/// Kubernetes's types pass over a field that they do not know, so it is missing from what they have `known`.
fn compare(given: &Value, known: &Value, path: &str, faults: &mut Faults) {
    for (index, item) in given.as_array().into_iter().flatten().enumerate() {
        compare(item, &known[index], &format!("{path}[{index}]"), faults);
    }
    for (name, value) in given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let path = format!("{path}.{name}");
        match known.get(name) {
            None => faults.add(path, "unknown field; see kubectl explain pod.spec"),
            Some(_) if ["namespaces", "namespaceSelector"].contains(&name.as_str()) && !value.is_string() => {
                faults.add(path, "would reach into other namespaces; remove it");
            }
            Some(known) => compare(value, known, &path, faults),
        }
    }
}
