//! Checks the settings that say where the schemas of messages come from.

use crate::{Faults, KeyFormat, Payload, Sink, SinkConnector, SinkFormat, Source, SourceFormat, fields::is_url};

pub(super) fn of_source(source: &Source, path: &str, faults: &mut Faults) {
    let is_file = source.connector.capabilities().payload == Payload::Files;
    let is_avro = source.format == Some(SourceFormat::Avro);
    let at = format!("{path}.avro");
    match source.avro.as_ref().filter(|avro| avro.registry.is_some() || avro.schema.is_some()) {
        None if is_avro && !is_file => faults.add(at, "needs registry or schema"),
        None => {}
        Some(_) if !is_avro && source.key_format != Some(KeyFormat::Avro) => faults.add(at, without_effect("Avro")),
        Some(avro) if is_file && avro.registry.is_some() => {
            faults.add(format!("{at}.registry"), "a file holds its own schema; remove this");
        }
        Some(avro) => registry(avro.registry.as_deref(), &at, faults),
    }

    let is_protobuf = source.format == Some(SourceFormat::Protobuf);
    let at = format!("{path}.protobuf");
    match source.protobuf.as_ref().filter(|protobuf| protobuf.registry.is_some() || protobuf.schema.is_some()) {
        None if is_protobuf => faults.add(at, "needs registry or schema"),
        None => {}
        Some(_) if !is_protobuf && source.key_format != Some(KeyFormat::Protobuf) => {
            faults.add(at, without_effect("Protobuf"));
        }
        Some(protobuf) if protobuf.registry.is_some() && (protobuf.schema.is_some() || protobuf.message.is_some()) => {
            faults.add(at, "with registry, each message names its own type; remove schema and message, or registry");
        }
        Some(protobuf) => registry(protobuf.registry.as_deref(), &at, faults),
    }
}

pub(super) fn of_sink(sink: &Sink, path: &str, faults: &mut Faults) {
    let avro = sink.avro.as_ref().map(|avro| (avro.registry.as_deref(), &avro.subject, avro.schema.is_some()));
    let protobuf = (sink.protobuf.as_ref())
        .map(|protobuf| (protobuf.registry.as_deref(), &protobuf.subject, protobuf.schema.is_some()));
    let json = sink.json.as_ref().map(|json| (Some(json.registry.as_str()), &json.subject, false));
    let chosen = sink.format.unwrap_or_default();
    let is_kafka = matches!(sink.connector, SinkConnector::Kafka(_));
    for (field, format, settings) in [
        ("avro", SinkFormat::Avro, avro),
        ("protobuf", SinkFormat::Protobuf, protobuf),
        ("json", SinkFormat::Json, json),
    ] {
        let at = format!("{path}.{field}");
        match settings {
            Some(_) if !is_kafka => faults.add(at, "is for a kafka sink; remove it"),
            Some(_) if format != chosen => faults.add(at, without_effect(&format!("{format:?}"))),
            None | Some((None, _, false)) if is_kafka && format == chosen && format != SinkFormat::Json => {
                faults.add(at, "needs registry or schema");
            }
            Some((None, Some(_), _)) => faults.add(format!("{at}.subject"), "needs registry; set that, or remove this"),
            Some((_, Some(subject), _)) if matches!(subject.as_str(), "" | "." | "..") => {
                faults.add(format!("{at}.subject"), "is no name; write one such as orders-value");
            }
            Some((url, ..)) => registry(url, &at, faults),
            None => {}
        }
    }
}

fn without_effect(format: &str) -> String {
    format!("has no effect without format: {format}; set that, or remove this")
}

fn registry(url: Option<&str>, path: &str, faults: &mut Faults) {
    if url.is_some_and(|url| !is_url(url, &["http", "https"])) {
        faults.add(format!("{path}.registry"), "must be an http:// or https:// URL, with %-escapes in its password");
    }
}
