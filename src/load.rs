//! Reads a job from its manifest.

use std::{io::Read, path::Path};

use serde_json::Value;
use weir_crds::{Faults, Job, Place, Setting, StreamCheck, manifest};

/// Several times what Kubernetes would store.
const LARGEST_MANIFEST: u64 = 16 << 20;

fn read(path: &Path) -> Result<Value, Faults> {
    let origin = path.display().to_string();
    let file: std::io::Result<Box<dyn Read>> = if origin == "-" {
        Ok(Box::new(std::io::stdin()))
    } else {
        std::fs::File::open(path).map(|file| Box::new(file) as _)
    };
    let mut bytes = Vec::new();
    let length = file.and_then(|file| file.take(LARGEST_MANIFEST).read_to_end(&mut bytes));
    if length.map_err(|error| Faults::one(&origin, format!("cannot be read: {error}")))? as u64 == LARGEST_MANIFEST {
        return Err(Faults::one(origin, "is larger than 16 MiB, so it is no manifest"));
    }
    manifest::read(&bytes, &origin)
}

/// Checks the job as a cluster would, so `${NAME}` need not be set.
pub fn validate(path: &Path) -> Result<Job, Faults> {
    Job::parse(&read(path)?, Setting { place: Place::Cluster, environment: None, streams: weir_engine::check_plans })
}

/// The job for a process that runs it. Where the environment lacks a variable, a plain value in `spec.env` stands in.
pub fn to_run(path: &Path, place: Place, streams: StreamCheck) -> Result<Job, Faults> {
    let object = read(path)?;
    let declared = |name: &str| {
        let variable = object["spec"]["env"].as_array()?.iter().rfind(|variable| variable["name"] == name)?;
        variable["value"].as_str().map(str::to_owned)
    };
    let environment = |name: &str| std::env::var(name).ok().or_else(|| declared(name));
    Job::parse(&object, Setting { place, environment: Some(&environment), streams })
}
