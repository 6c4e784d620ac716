//! A job that has passed its checks.

use std::cell::RefCell;

use serde_json::{Value, json};

use crate::{
    CHECKPOINT_MOUNT, Fault, Faults, JobSpec, KafkaSource, Place, Secrets, check,
    expand::{Environment, expand_spec},
    spark_conf,
};

/// Checks what needs the query engine: SQL, types and client settings. It connects to nothing.
pub type StreamCheck = fn(&JobSpec) -> Faults;

/// What a job is checked against.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub place: Place,
    /// Only the job's own processes have one. Elsewhere `${NAME}` stays as it is.
    pub environment: Option<Environment<'a>>,
    pub streams: StreamCheck,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub namespace: String,
    pub name: String,
    pub spec: JobSpec,
    /// Kubernetes counts edits from 1. The operator gives 0 to a spec that it has rolled back to.
    pub generation: Option<u64>,
    /// Equal for specs whose pods can work together. Rates, reader counts, snapshots, `rollout` and `suspend` are no
    /// part of it.
    pub fingerprint: String,
    /// Equal for specs that name one checkpoint in the same words.
    pub checkpoint_fingerprint: String,
    /// Settings that are accepted, but have no effect.
    pub warnings: Faults,
    pub secrets: Secrets,
    /// Its sources then go by no group's offsets, and acknowledge nothing.
    pub is_preview: bool,
}

impl Job {
    /// Checks a StreamingJob object, and reports all the faults that it can find.
    pub fn parse(object: &Value, setting: Setting<'_>) -> Result<Self, Faults> {
        let mut faults = Faults::default();
        check::object(object, &mut faults);

        let mut raw = object.get("spec").filter(|spec| !spec.is_null()).cloned().unwrap_or(json!({}));
        let readable = check::shape(&mut raw, &mut faults);
        let mapped = if readable { spark_conf::apply(&mut raw, &mut faults) } else { spark_conf::Mapped::default() };
        let checkpoint_fingerprint = hash(&json!([raw["checkpoint"]["path"], raw["checkpoint"]["volumeClaim"]]));
        let fingerprint = fingerprint(raw.clone());
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let secrets = expand(&mut raw, (namespace, name), setting.environment, &mut faults);
        let spec: JobSpec = match serde_path_to_error::deserialize(&raw) {
            Ok(spec) if readable => spec,
            Err(error) if faults.is_empty() => {
                return Err(Faults::one(format!("spec.{}", error.path()), error.inner().to_string()));
            }
            _ => return Err(faults),
        };

        // A field that was dropped for its shape would be reported again as missing.
        let later = check::meaning(&spec, setting.place).0.into_iter().chain((setting.streams)(&spec).0);
        let later = later.map(|fault| Fault {
            path: mapped.origin(fault.path),
            message: secrets.redact(&fault.message).into_owned(),
        });
        let later: Vec<_> = later.filter(|fault| faults.0.iter().all(|known| known.path != fault.path)).collect();
        faults.0.extend(later);
        if !faults.is_empty() {
            return Err(faults);
        }
        let namespace = namespace.to_owned();
        let name = name.to_owned();
        let (generation, warnings) = (object["metadata"]["generation"].as_u64(), mapped.warnings);
        Ok(Self {
            namespace,
            name,
            spec,
            generation,
            fingerprint,
            checkpoint_fingerprint,
            warnings,
            secrets,
            is_preview: false,
        })
    }

    pub fn kafka_group(&self, kafka: &KafkaSource) -> String {
        kafka.group.clone().unwrap_or_else(|| format!("weir.{}.{}", self.namespace, self.name))
    }

    /// The directory or URL of the checkpoint. Jobs may share a claim, so each has a folder on it.
    pub fn checkpoint_location(&self) -> Option<String> {
        let checkpoint = self.spec.checkpoint.as_ref()?;
        let on_claim = || checkpoint.volume_claim.as_ref().map(|_| format!("{CHECKPOINT_MOUNT}/{}", self.name));
        checkpoint.path.clone().or_else(on_claim)
    }
}

/// Any variable may come from a Secret, unless the spec itself gives its value.
fn expand(
    spec: &mut Value,
    (namespace, job): (&str, &str),
    environment: Option<Environment<'_>>,
    faults: &mut Faults,
) -> Secrets {
    let declared = spec["env"].as_array().cloned().unwrap_or_default();
    let secrets = RefCell::new(Secrets::default());
    let look_up = |name: &str| match name {
        "WEIR_NAMESPACE" => Some(namespace.to_owned()),
        "WEIR_JOB" => Some(job.to_owned()),
        _ => environment?(name).inspect(|value| {
            if !declared.iter().any(|variable| variable["name"] == name && variable["value"] == *value) {
                secrets.borrow_mut().add(value, &format!("${{{name}}}"));
            }
        }),
    };
    expand_spec(spec, environment.and(Some(&look_up)), faults);
    let mut secrets = secrets.into_inner();
    secrets.find_in(spec);
    secrets
}

/// A change to this would restart every job when the operator is upgraded.
fn fingerprint(mut spec: Value) -> String {
    if let Some(spec) = spec.as_object_mut() {
        spec.retain(|field, _| {
            !["backpressure", "rollout", "snapshot", "snapshots", "suspend"].contains(&field.as_str())
        });
        for source in spec.get_mut("sources").and_then(Value::as_array_mut).into_iter().flatten() {
            source.get_mut("kafka").and_then(Value::as_object_mut).map(|kafka| kafka.remove("maxRatePerPartition"));
        }
        if let Value::Object(readers) = spec.entry("readers").or_insert(json!({})) {
            readers.remove("replicas");
            readers.remove("autoscale");
        }
    }
    spec.sort_all_objects();
    hash(&spec)
}

/// FNV-1a: unlike the standard hasher, it is the same in every build.
fn hash(value: &Value) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:016x}", value.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
