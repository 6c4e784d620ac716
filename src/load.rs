//! Reads a job from its manifest.

use std::{io::Read, path::Path};

use serde_json::Value;
use weir_crds::{Faults, Job, Place, Setting, StreamCheck, manifest, with_excerpts};

/// Several times what Kubernetes would store.
const LARGEST_MANIFEST: u64 = 16 << 20;

/// Up to `most` bytes of a file, or of standard input for `-`.
pub fn bytes(path: &Path, most: u64) -> Result<Vec<u8>, Faults> {
    let file: std::io::Result<Box<dyn Read>> = if path == "-" {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let read = file.and_then(|file| file.take(most).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| Faults::one(path.display().to_string(), format!("cannot be read: {error}")))
}

pub struct Manifest {
    origin: String,
    bytes: Vec<u8>,
    pub object: Value,
}

impl Manifest {
    pub fn read(path: &Path) -> Result<Self, Faults> {
        let origin = path.display().to_string();
        let bytes = bytes(path, LARGEST_MANIFEST)?;
        if bytes.len() as u64 == LARGEST_MANIFEST {
            return Err(Faults::one(origin, "is larger than 16 MiB, so it is no manifest"));
        }
        let object = manifest::read(&bytes, &origin).map_err(|faults| with_excerpts(faults, &bytes, &origin))?;
        crate::warn(&weir_crds::folded_comments(&bytes));
        Ok(Self { origin, bytes, object })
    }

    fn point_at(&self, faults: Faults) -> Faults {
        with_excerpts(faults, &self.bytes, &self.origin)
    }

    /// The job for a command that opens no source or sink, so a `${NAME}` that is not set stays as it is.
    pub fn to_inspect(&self) -> Result<Job, Faults> {
        let environment = |name: &str| variable(&self.object, name).or_else(|| Some(format!("${{{name}}}")));
        let setting =
            Setting { place: Place::ThisMachine, environment: Some(&environment), streams: weir_engine::check_plans };
        Job::parse(&self.object, setting).map_err(|faults| self.point_at(faults))
    }
}

/// Checks the job as a cluster would, so `${NAME}` need not be set.
pub fn validate(path: &Path) -> Result<Job, Faults> {
    let manifest = Manifest::read(path)?;
    let setting = Setting { place: Place::Cluster, environment: None, streams: weir_engine::check_plans };
    let mut job = Job::parse(&manifest.object, setting).map_err(|faults| manifest.point_at(faults))?;
    job.warnings.0.extend(weir_engine::warnings(&job.spec).0);
    Ok(job)
}

/// The job for a process that runs it. A pod's manifest is one line that no user has written.
pub fn to_run(path: &Path, place: Place, streams: StreamCheck) -> Result<Job, Faults> {
    let manifest = Manifest::read(path)?;
    let job = runnable(&manifest.object, place, streams);
    job.map_err(|faults| if place == Place::Cluster { faults } else { manifest.point_at(faults) })
}

pub fn runnable(object: &Value, place: Place, streams: StreamCheck) -> Result<Job, Faults> {
    let job = Job::parse(object, Setting { place, environment: Some(&|name| variable(object, name)), streams })?;
    crate::log::hide(&job.secrets);
    Ok(job)
}

/// See [`Manifest::to_inspect`].
pub fn to_inspect(path: &Path) -> Result<Job, Faults> {
    Manifest::read(path)?.to_inspect().inspect(|job| crate::log::hide(&job.secrets))
}

/// Where the environment lacks a variable, a plain value in `spec.env` stands in.
fn variable(object: &Value, name: &str) -> Option<String> {
    std::env::var(name).ok().or_else(|| {
        let declared = object["spec"]["env"].as_array()?.iter().rfind(|variable| variable["name"] == name)?;
        declared["value"].as_str().map(str::to_owned)
    })
}
