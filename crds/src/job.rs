//! A job that has passed its checks.

use serde_json::{Value, json};

use crate::{
    CHECKPOINT_MOUNT, Fault, Faults, JobSpec, KafkaSource, check,
    expand::{Environment, expand_spec},
    spark_conf,
};

/// Checks what needs the query engine: SQL, types and client settings. It connects to nothing.
pub type StreamCheck = fn(&JobSpec) -> Faults;

/// Where a job is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Cluster,
    /// `weir run`, which makes a temporary checkpoint for a job that needs one.
    ThisMachine,
}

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
    /// Equal for specs whose pods can work together. Rates and reader counts are no part of it.
    pub fingerprint: String,
    /// Settings that are accepted, but have no effect.
    pub warnings: Faults,
}

impl Job {
    /// Checks a StreamingJob object, and reports all the faults that it can find.
    pub fn parse(object: &Value, setting: Setting<'_>) -> Result<Self, Faults> {
        let mut faults = Faults::default();
        check::object(object, &mut faults);

        let mut raw = object.get("spec").filter(|spec| !spec.is_null()).cloned().unwrap_or(json!({}));
        let readable = check::shape(&mut raw, &mut faults);
        let mapped = if readable { spark_conf::apply(&mut raw, &mut faults) } else { spark_conf::Mapped::default() };
        let fingerprint = fingerprint(raw.clone());
        expand_spec(&mut raw, setting.environment, &mut faults);
        let spec: JobSpec = match serde_path_to_error::deserialize(&raw) {
            Ok(spec) if readable => spec,
            Err(error) if faults.is_empty() => {
                return Err(Faults::one(format!("spec.{}", error.path()), error.inner().to_string()));
            }
            _ => return Err(faults),
        };

        // A field that was dropped for its shape would be reported again as missing.
        let later = check::meaning(&spec, setting.place).0.into_iter().chain((setting.streams)(&spec).0);
        let later = later.map(|fault| Fault { path: mapped.origin(fault.path), ..fault });
        let later: Vec<_> = later.filter(|fault| faults.0.iter().all(|known| known.path != fault.path)).collect();
        faults.0.extend(later);
        if !faults.is_empty() {
            return Err(faults);
        }
        let metadata = &object["metadata"];
        Ok(Self {
            namespace: metadata["namespace"].as_str().unwrap_or("default").to_owned(),
            name: metadata["name"].as_str().unwrap_or_default().to_owned(),
            spec,
            fingerprint,
            warnings: mapped.warnings,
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

fn fingerprint(mut spec: Value) -> String {
    if let Some(spec) = spec.as_object_mut() {
        spec.remove("backpressure");
        if let Value::Object(readers) = spec.entry("readers").or_insert(json!({})) {
            readers.remove("replicas");
            readers.remove("autoscale");
        }
    }
    spec.sort_all_objects();
    // FNV-1a: unlike the standard hasher, it is the same in every build.
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:016x}", spec.to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
