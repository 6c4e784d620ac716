//! The checks of a job that need the query engine or a client library. None connects to anything.

use std::collections::BTreeMap;

use weir_crds::{AvroOptions, Faults, JobSpec, Scalar, SinkConnector, SourceConnector, TableOrigin, Timestamps};
use weir_protocol::store;
use weir_receiver::kafka::check_property;

use crate::{
    channels::Channels,
    format::{avro::Avro, settings, times},
    plan::{self, Graph, Pipeline, Sinks},
    sink,
};

/// Checks SQL, types and client settings. It evaluates no SQL, so an operator can run it on anyone's job.
pub fn check_streams(spec: &JobSpec) -> Faults {
    plan::on_large_stack(|| {
        let mut faults = Faults::default();
        let graph = Graph::of(spec, &mut faults);
        for (index, table) in spec.tables.iter().enumerate() {
            if let TableOrigin::File(file) = &table.origin {
                options(&file.path, &file.options, &format!("spec.tables[{index}].file"), &mut faults);
            }
            decoding(
                table.timestamps.as_ref(),
                table.encoding.as_deref(),
                &format!("spec.tables[{index}]"),
                &mut faults,
            );
        }
        for (index, source) in spec.sources.iter().enumerate() {
            let path = format!("spec.sources[{index}].{}", source.connector.kind());
            match &source.connector {
                SourceConnector::Kafka(kafka) => properties(&kafka.properties, &path, &mut faults),
                SourceConnector::File(file) => options(&file.path, &file.options, &path, &mut faults),
                _ => {}
            }
            decoding(
                source.timestamps.as_ref(),
                source.encoding.as_deref(),
                &format!("spec.sources[{index}]"),
                &mut faults,
            );
            let schema =
                source.avro.as_ref().and_then(|avro| avro.schema.clone()).filter(|schema| !schema.contains("${"));
            if let Err(message) = Avro::new(&AvroOptions { schema, registry: None }, &[]) {
                faults.add(format!("spec.sources[{index}].avro.schema"), message);
            }
        }
        for (index, sink) in spec.outlets().iter().enumerate() {
            let (path, schema) = match index < spec.sinks.len() {
                true => (format!("spec.sinks[{index}]"), graph.stream(&sink.from).map(|stream| &stream.schema)),
                false => ("spec.deadLetter".to_owned(), Some(&*sink::LETTER_SCHEMA)),
            };
            match &sink.connector {
                SinkConnector::Kafka(kafka) => properties(&kafka.properties, &format!("{path}.kafka"), &mut faults),
                SinkConnector::File(file) => options(&file.path, &file.options, &format!("{path}.file"), &mut faults),
                _ => {}
            }
            sink::check(sink, schema, &path, &mut faults);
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
    let is_whole = || {
        let graph = Graph::of(spec, &mut Faults::default());
        spec.sinks.iter().all(|sink| graph.stream(&sink.from).is_some())
    };
    if !faults.is_empty() || !plan::on_large_stack(is_whole) {
        return faults;
    }
    let rehearse =
        || Pipeline::compile(spec, Sinks::Written, Channels::default()).and_then(|pipeline| pipeline.rehearse());
    plan::on_large_stack(rehearse).err().unwrap_or_default()
}

fn decoding(timestamps: Option<&Timestamps>, encoding: Option<&str>, path: &str, faults: &mut Faults) {
    let is_known = |text: &&str| !text.contains("${");
    let pattern = timestamps.and_then(|timestamps| timestamps.pattern.as_deref());
    if let Some(Err(message)) = pattern.filter(is_known).map(times::Pattern::new) {
        faults.add(format!("{path}.timestamps.pattern"), message);
    }
    let zone = timestamps.and_then(|timestamps| timestamps.time_zone.as_deref());
    if let Some(Err(message)) = zone.filter(is_known).map(times::zone) {
        faults.add(format!("{path}.timestamps.timeZone"), message);
    }
    if let Some(Err(message)) = encoding.filter(is_known).map(settings::encoding) {
        faults.add(format!("{path}.encoding"), message);
    }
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
