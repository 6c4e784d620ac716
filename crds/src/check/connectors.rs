//! Checks that hold for every source and sink: of formats, schemas and delivery.

use super::schemas;
use crate::fields::span;
use crate::{
    CsvOptions, DEAD_LETTER, Delivery, Faults, IdleTimeout, Intake, KeyFormat, Payload, Sink, SinkCapabilities,
    SinkFormat, Source, SourceFormat, Staging,
    columns::{Column, Kind, MessagePart},
};

pub(super) fn source(source: &Source, path: &str, faults: &mut Faults) {
    if let Some(IdleTimeout::After(timeout)) = source.idle_timeout {
        span(Some(timeout), &format!("{path}.idleTimeout"), faults);
    }
    changes(source, path, faults);
    key(source, path, faults);
    source.connector.settings().check(&format!("{path}.{}", source.connector.kind()), faults);
    if source.connector.capabilities().payload == Payload::Rows {
        for (field, given) in [
            ("format", source.format.is_some()),
            ("schema", source.schema.is_some()),
            ("timestamps", source.timestamps.is_some()),
            ("encoding", source.encoding.is_some()),
        ] {
            if given {
                faults.add(format!("{path}.{field}"), "a generator makes the columns id and time; remove this field");
            }
        }
        return;
    }
    format(source, path, faults);
    let problems = match source.columns() {
        Ok(columns) => columns.iter().filter_map(|column| column_problem(source, column, &columns)).collect(),
        Err(_) if source.format.is_none() && source.schema.is_none() => Vec::new(),
        Err(message) => vec![message],
    };
    for message in problems {
        faults.add(format!("{path}.schema"), message);
    }
}

fn changes(source: &Source, path: &str, faults: &mut Faults) {
    if source.changes.is_none() {
        return;
    }
    match source.format {
        Some(SourceFormat::Json | SourceFormat::Avro | SourceFormat::Protobuf) => {}
        Some(SourceFormat::Csv | SourceFormat::Text) if source.changes == Some(crate::ChangeFormat::Upsert) => {}
        _ => faults
            .add(format!("{path}.changes"), "needs the format Json, Avro or Protobuf; Upsert also takes Csv and Text"),
    }
    if source.connector.capabilities().intake == Intake::SharedQueue {
        faults.add(format!("{path}.changes"), "needs each key's records in order, which this source does not keep");
    }
    if source.key.is_empty() {
        faults.add(format!("{path}.key"), "is required with changes; list the columns of the primary key");
    }
}

fn key(source: &Source, path: &str, faults: &mut Faults) {
    let Ok(columns) = source.columns() else { return };
    if source.changes.is_none() && source.key_format.is_none() && !source.key.is_empty() {
        return faults
            .add(format!("{path}.key"), "has no effect without changes or keyFormat; set one, or remove this");
    }
    super::steps::key(&source.key, &columns, path, faults);
    let problem = match source.key_format {
        None => return,
        Some(_) if source.message_part("_key").is_none() => "is for Kafka; remove it",
        Some(_) if source.changes.is_none() && !columns.iter().any(|column| source.is_from_key(column)) => {
            "fills no column; list them in key, or declare _key with the key's type"
        }
        Some(KeyFormat::Text) if source.key.len() > 1 => {
            "Text gives one column, and the key has several; use Json, Avro or Protobuf"
        }
        Some(KeyFormat::Avro) if source.avro.as_ref().is_none_or(|avro| avro.registry.is_none()) => {
            "Avro needs avro.registry"
        }
        Some(KeyFormat::Protobuf) if source.protobuf.as_ref().is_none_or(|protobuf| protobuf.registry.is_none()) => {
            "Protobuf needs protobuf.registry"
        }
        Some(_) => return,
    };
    faults.add(format!("{path}.keyFormat"), problem);
}

fn format(source: &Source, path: &str, faults: &mut Faults) {
    let payload = source.connector.capabilities().payload;
    let is_file = payload == Payload::Files;
    match source.format {
        None => faults.add(format!("{path}.format"), "is required; use Json, Text, Csv, Avro, Protobuf or Parquet"),
        Some(format) if !format.payloads().contains(&payload) => {
            let sources = match format.payloads() {
                [Payload::Files] => "files",
                [Payload::Messages] => "kafka and pubsub",
                _ => "kafka, pubsub and files",
            };
            faults.add(format!("{path}.format"), format!("{format:?} is for {sources}; use another"));
        }
        Some(_) => {}
    }
    csv_input(source.csv.as_ref(), source.format, path, faults);
    encoding(source.encoding.as_deref(), is_file, source.format, path, faults);
    if !is_file && source.csv.as_ref().is_some_and(|csv| csv.header == Some(true)) {
        faults.add(
            format!("{path}.csv.header"),
            "only files have a header; list the schema's columns in the fields' order",
        );
    }
    schemas::of_source(source, path, faults);
}

fn column_problem(source: &Source, column: &Column, all: &[Column]) -> Option<String> {
    let name = &column.name;
    match source.message_part(name) {
        _ if source.is_from_key(column) => None,
        Some(MessagePart::Key | MessagePart::Timestamp) if column.required => {
            Some(format!("a message may lack `{name}`; remove NOT NULL"))
        }
        Some(part) => part.accepts(&column.kind).err().map(|expected| format!("`{name}` must be {expected}")),
        None if source.connector.capabilities().payload == Payload::Files
            && may_be_folder(source.format, column, all) =>
        {
            None
        }
        None => unreadable(source.format, column),
    }
}

/// Beside the `value` of a Text file, the names of its folders can give columns.
pub(super) fn may_be_folder(format: Option<SourceFormat>, column: &Column, all: &[Column]) -> bool {
    format == Some(SourceFormat::Text) && column.name != "value" && all.iter().any(|other| other.name == "value")
}

pub(super) fn encoding(
    label: Option<&str>,
    is_file: bool,
    format: Option<SourceFormat>,
    path: &str,
    faults: &mut Faults,
) {
    if label.is_some() && (!is_file || matches!(format, Some(SourceFormat::Parquet | SourceFormat::Avro))) {
        faults.add(format!("{path}.encoding"), "is for files of Json, Csv or Text; remove it");
    }
}

pub(super) fn csv_input(options: Option<&CsvOptions>, format: Option<SourceFormat>, path: &str, faults: &mut Faults) {
    csv(options, format == Some(SourceFormat::Csv), path, faults);
    if options.is_some_and(|csv| csv.escape_formulas.is_some()) {
        faults.add(format!("{path}.csv.escapeFormulas"), "is for sinks; remove it");
    }
}

/// Why the format cannot give the column.
pub(super) fn unreadable(format: Option<SourceFormat>, Column { name, kind, .. }: &Column) -> Option<String> {
    match (format?, kind) {
        (SourceFormat::Text, Kind::String | Kind::Binary) if name == "value" => None,
        (SourceFormat::Text, _) => {
            Some(format!("Text gives only `value`, as STRING or BINARY; remove `{name}`, or use Json"))
        }
        (SourceFormat::Csv, Kind::Array(_) | Kind::Struct(_) | Kind::Map(..)) => {
            Some(format!("Csv has no nested values; declare `{name}` STRING, or use Json"))
        }
        (
            SourceFormat::Csv
            | SourceFormat::Json
            | SourceFormat::Avro
            | SourceFormat::Parquet
            | SourceFormat::Protobuf,
            _,
        ) => None,
    }
}

pub(super) fn sink(sink: &Sink, path: &str, faults: &mut Faults) {
    let kind = sink.connector.kind();
    sink.connector.settings().check(sink.format, &format!("{path}.{kind}"), faults);
    let SinkCapabilities { staging, formats } = sink.connector.capabilities();
    if sink.format.is_some_and(|format| !formats.contains(&format)) {
        let names: Vec<String> = formats.iter().map(|format| format!("{format:?}")).collect();
        let message = match formats {
            [_] => format!("the {kind} sink has no choice of format; remove this"),
            _ => format!("a {kind} sink writes {}; use one of those", names.join(" or ")),
        };
        faults.add(format!("{path}.format"), message);
    }
    if sink.delivery == Some(Delivery::ExactlyOnce) && staging == Staging::Never {
        faults.add(format!("{path}.delivery"), format!("a {kind} sink cannot be ExactlyOnce; use AtLeastOnce"));
    }
    if staging == Staging::Required && sink.name == DEAD_LETTER {
        faults.add(
            format!("{path}.{kind}"),
            "cannot take dead letters, which may come outside a commit; use file or kafka",
        );
    } else if staging == Staging::Required && sink.delivery == Some(Delivery::AtLeastOnce) {
        faults.add(format!("{path}.delivery"), format!("the {kind} sink is always ExactlyOnce; remove this"));
    }
    schemas::of_sink(sink, path, faults);
    csv(sink.csv.as_ref(), sink.format == Some(SinkFormat::Csv), path, faults);
}

fn csv(options: Option<&CsvOptions>, is_csv: bool, path: &str, faults: &mut Faults) {
    if let Some(csv) = options {
        if !is_csv {
            faults.add(format!("{path}.csv"), "has no effect without format: Csv; set that, or remove this");
        }
        if csv.delimiter.as_deref().is_some_and(|text| text.len() != 1 || text.contains(['"', '\r', '\n'])) {
            faults.add(format!("{path}.csv.delimiter"), "must be one ASCII character, such as \";\" or \"\\t\"");
        }
    }
}
