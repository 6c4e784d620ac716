//! The checks of a job that need the query engine or a client library. None connects to anything.

use std::collections::BTreeMap;

use weir_crds::{Faults, JobSpec, Scalar, SinkConnector, SourceConnector};
use weir_protocol::store;
use weir_receiver::kafka::check_property;

use crate::{
    plan::{self, Pipeline},
    sink,
};

/// Checks SQL, types and client settings. It evaluates no SQL, so an operator can run it on anyone's job.
pub fn check_streams(spec: &JobSpec) -> Faults {
    plan::on_large_stack(|| {
        let mut faults = Faults::default();
        let schemas = plan::check(spec, &mut faults);
        for (index, source) in spec.sources.iter().enumerate() {
            let path = format!("spec.sources[{index}].{}", source.connector.kind());
            match &source.connector {
                SourceConnector::Kafka(kafka) => properties(&kafka.properties, &path, &mut faults),
                SourceConnector::File(_) | SourceConnector::Socket(_) | SourceConnector::Generator(_) => {}
            }
        }
        for (index, sink) in spec.sinks.iter().enumerate() {
            let path = format!("spec.sinks[{index}]");
            match &sink.connector {
                SinkConnector::Kafka(kafka) => properties(&kafka.properties, &format!("{path}.kafka"), &mut faults),
                SinkConnector::File(file) => options(&file.path, &file.options, &format!("{path}.file"), &mut faults),
                SinkConnector::Http(_) | SinkConnector::Console(_) => {}
            }
            sink::check(sink, schemas.get(&sink.from), &path, &mut faults);
        }
        if let Some(checkpoint) = &spec.checkpoint {
            options(
                checkpoint.path.as_deref().unwrap_or_default(),
                &checkpoint.options,
                "spec.checkpoint",
                &mut faults,
            );
        }
        faults
    })
}

/// Also optimises and plans the job's queries, which evaluates their constants. For a user's own machine.
pub fn check_plans(spec: &JobSpec) -> Faults {
    let faults = check_streams(spec);
    let known = |name: &String| {
        spec.sources.iter().any(|source| source.name == *name) || spec.steps.iter().any(|step| step.name == *name)
    };
    if !faults.is_empty()
        || spec.sources.iter().any(|source| source.columns().is_err())
        || !spec.sinks.iter().all(|sink| known(&sink.from))
    {
        return faults;
    }
    plan::on_large_stack(|| Pipeline::compile(spec).and_then(|pipeline| pipeline.rehearse()).err().unwrap_or_default())
}

fn properties(properties: &BTreeMap<String, Scalar>, path: &str, faults: &mut Faults) {
    for (key, value) in properties {
        if let Err(message) = check_property(key, &value.0) {
            faults.add(format!("{path}.properties.{key}"), message);
        }
    }
}

fn options(location: &str, options: &BTreeMap<String, Scalar>, path: &str, faults: &mut Faults) {
    for key in options.keys() {
        if let Err(message) = store::check_option(location, key) {
            faults.add(format!("{path}.options.{key}"), message);
        }
    }
}
