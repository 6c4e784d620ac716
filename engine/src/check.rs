//! The checks of a job that need the query engine or a client library. None connects to anything.

use weir_checkpoint::store::check_options;
use weir_connectors::{check_sink, sink::LETTER_SCHEMA, sink_kind, source_kind};
use weir_crds::{
    AvroOptions, CHANGES_SUFFIX, Faults, JobSpec, KafkaSink, ProtobufOptions, SinkConnector, TableOrigin, Timestamps,
};
use weir_formats::{avro::Avro, protobuf::Protobuf, settings, times};

use crate::{
    exec::{Channels, on_large_stack},
    pipeline::{Graph, Pipeline, Sinks},
};

/// Checks SQL, types and client settings. It evaluates no SQL, so an operator can run it on anyone's job.
pub fn check_streams(spec: &JobSpec) -> Faults {
    on_large_stack(|| {
        let mut faults = Faults::default();
        let graph = Graph::of(spec, &mut faults);
        for (index, table) in spec.tables.iter().enumerate() {
            if let TableOrigin::File(file) = &table.origin {
                check_options(&file.path, &file.options, &format!("spec.tables[{index}].file"), &mut faults);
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
            source_kind(source).check(&path, &mut faults);
            decoding(
                source.timestamps.as_ref(),
                source.encoding.as_deref(),
                &format!("spec.sources[{index}]"),
                &mut faults,
            );
            let schema =
                source.avro.as_ref().and_then(|avro| avro.schema.clone()).filter(|schema| !schema.contains("${"));
            if let Err(error) = Avro::new(&AvroOptions { schema, registry: None }, &[]) {
                faults.add(format!("spec.sources[{index}].avro.schema"), error.to_string());
            }
            let protobuf = ProtobufOptions { registry: None, ..source.protobuf.clone().unwrap_or_default() };
            if protobuf.schema.iter().chain(&protobuf.message).all(|text| !text.contains("${"))
                && let Err(error) = Protobuf::new(&protobuf, &[])
            {
                faults.add(format!("spec.sources[{index}].protobuf.schema"), error.to_string());
            }
        }
        for (index, sink) in spec.outlets().iter().enumerate() {
            if index == spec.sinks.len() {
                check_sink(sink, Some(&LETTER_SCHEMA), "spec.deadLetter", &mut faults);
                continue;
            }
            let path = format!("spec.sinks[{index}]");
            let stream = graph.stream(&sink.from);
            let key = sink_kind(sink).key();
            check_sink(sink, stream.map(|stream| stream.sink_schema(key)).as_ref(), &path, &mut faults);
            if let Some(fault) = stream.and_then(|stream| stream.plan.changing()?.key_fault(stream, key)) {
                faults.add(format!("{path}.{}", sink.connector.kind()), fault);
            }
            if let SinkConnector::Kafka(KafkaSink { key: Some(_), topic_column: Some(_), .. }) = &sink.connector
                && stream.is_some_and(|stream| stream.plan.changing().is_some())
            {
                let message =
                    "a row that changes its topic would stay in the old one; give each topic a sink of its own";
                faults.add(format!("{path}.kafka.topicColumn"), message);
            }
            if let Some(plain) = sink.from.strip_suffix(CHANGES_SUFFIX).and_then(|name| graph.stream(name))
                && stream.is_none()
                && plain.plan.changing().is_none()
                && spec.has_changing_stream()
                && spec.steps.iter().all(|step| step.name != sink.from)
            {
                faults
                    .add(format!("{path}.from"), format!("`{}` is no changing stream; write that itself", plain.name));
            }
        }
        if let Some(checkpoint) = &spec.checkpoint {
            check_options(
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
    if !faults.is_empty() || !on_large_stack(is_whole) {
        return faults;
    }
    let rehearse =
        || Pipeline::compile(spec, Sinks::Written, Channels::default()).and_then(|pipeline| pipeline.rehearse());
    on_large_stack(rehearse).err().unwrap_or_default()
}

fn decoding(timestamps: Option<&Timestamps>, encoding: Option<&str>, path: &str, faults: &mut Faults) {
    let is_known = |text: &&str| !text.contains("${");
    let pattern = timestamps.and_then(|timestamps| timestamps.pattern.as_deref());
    if let Some(Err(error)) = pattern.filter(is_known).map(times::Pattern::new) {
        faults.add(format!("{path}.timestamps.pattern"), error.to_string());
    }
    let zone = timestamps.and_then(|timestamps| timestamps.time_zone.as_deref());
    if let Some(Err(error)) = zone.filter(is_known).map(times::zone) {
        faults.add(format!("{path}.timestamps.timeZone"), error.to_string());
    }
    if let Some(Err(error)) = encoding.filter(is_known).map(settings::encoding) {
        faults.add(format!("{path}.encoding"), error.to_string());
    }
}
