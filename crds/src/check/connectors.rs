//! Checks of single sources and sinks. Messages never repeat an address, which may hold a secret.

use std::collections::HashSet;

use crate::{
    CsvOptions, Delivery, Faults, HttpBody, IdleTimeout, KafkaMode, KafkaSource, Payload, Sink, SinkCapabilities,
    SinkConnector, SinkFormat, Source, SourceConnector, SourceFormat, Span, Staging,
    columns::{Column, Kind, MessagePart},
};

/// A string with a reference is checked once the job's own process has expanded it.
fn is_known(text: &str) -> bool {
    !text.contains("${")
}

pub(super) fn source(source: &Source, path: &str, faults: &mut Faults) {
    let at = |field: &str| format!("{path}.{}.{field}", source.connector.kind());
    if let Some(IdleTimeout::After(timeout)) = source.idle_timeout {
        span(Some(timeout), &format!("{path}.idleTimeout"), faults);
    }
    match &source.connector {
        SourceConnector::Kafka(kafka) => {
            brokers(&kafka.brokers, &at("brokers"), faults);
            let mut seen = HashSet::new();
            for (index, name) in kafka.topics.iter().enumerate() {
                topic(name, &at(&format!("topics[{index}]")), faults);
                if !seen.insert(name) {
                    faults.add(at(&format!("topics[{index}]")), "is listed twice; remove one");
                }
            }
            if let (Err(message), true) = (kafka.start(), kafka.start_from.as_deref().is_some_and(is_known)) {
                faults.add(at("startFrom"), message);
            }
            fetching(kafka, &format!("{path}.kafka"), faults);
            if kafka.group.as_deref() == Some("") {
                faults.add(at("group"), "is empty; name a group, or remove the field");
            }
        }
        SourceConnector::Socket(socket) => {
            let port = socket.address.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
            if is_known(&socket.address) && port.is_none_or(|(_, port)| port.parse::<u16>().is_err()) {
                faults.add(at("address"), "must be host:port, as in localhost:9999");
            }
        }
        SourceConnector::Pubsub(pubsub) => {
            for (field, id) in [("project", &pubsub.project), ("subscription", &pubsub.subscription)] {
                if is_known(id)
                    && (id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~+%:".contains(c)))
                {
                    faults.add(at(field), "must be the id alone, as in orders, without projects/ or subscriptions/");
                }
            }
            if pubsub.endpoint.as_deref().is_some_and(is_known) && !is_url(&pubsub.url(None), &["http", "https"]) {
                faults.add(at("endpoint"), "must be host:port, or an http:// or https:// URL");
            }
        }
        SourceConnector::Exec(exec) => command(&exec.command, &at("command"), faults),
        SourceConnector::File(file) => location(&file.path, &at("path"), faults),
        SourceConnector::Generator(generator) => {
            rate(generator.rate, &at("rate"), faults);
            for (field, given) in [
                ("format", source.format.is_some()),
                ("schema", source.schema.is_some()),
                ("timestamps", source.timestamps.is_some()),
                ("encoding", source.encoding.is_some()),
            ] {
                if given {
                    faults
                        .add(format!("{path}.{field}"), "a generator makes the columns id and time; remove this field");
                }
            }
            return;
        }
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

fn fetching(kafka: &KafkaSource, path: &str, faults: &mut Faults) {
    rate(kafka.max_rate_per_partition, &format!("{path}.maxRatePerPartition"), faults);
    if kafka.max_rate_per_partition.is_some() && kafka.mode != KafkaMode::Direct {
        faults.add(format!("{path}.maxRatePerPartition"), "needs mode: Direct; set that, or use backpressure.maxRate");
    }
    let fetch = &kafka.fetch;
    for (field, size, least, most) in [
        ("minBytes", fetch.min_bytes, 1, 64),
        ("maxPartitionBytes", fetch.max_partition_bytes, 1 << 10, 512),
        ("maxBytes", fetch.max_bytes, 1 << 10, 512),
    ] {
        if size.is_some_and(|size| !(least..=most << 20).contains(&size.0)) {
            faults.add(format!("{path}.fetch.{field}"), format!("must be from {least} bytes to {most}Mi"));
        }
    }
    if fetch.max_wait.is_some_and(|wait| !(Span::millis(1)..=Span::seconds(30)).contains(&wait)) {
        faults.add(format!("{path}.fetch.maxWait"), "must be from 1ms to 30s");
    }
}

fn format(source: &Source, path: &str, faults: &mut Faults) {
    let payload = source.connector.capabilities().payload;
    let is_file = payload == Payload::Files;
    let is_avro = source.format == Some(SourceFormat::Avro);
    match source.format {
        None => faults.add(format!("{path}.format"), "is required; use Json, Text, Csv, Avro or Parquet"),
        Some(format) if !format.payloads().contains(&payload) => {
            let sources = if format.payloads().contains(&Payload::Files) { "files" } else { "kafka and pubsub" };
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
    match source.avro.as_ref().filter(|avro| avro.registry.is_some() || avro.schema.is_some()) {
        None if is_avro => faults.add(format!("{path}.avro"), "needs registry or schema"),
        Some(_) if !is_avro => {
            faults.add(format!("{path}.avro"), "has no effect without format: Avro; set that, or remove this")
        }
        Some(avro) if avro.registry.as_deref().is_some_and(|url| !is_url(url, &["http", "https"])) => {
            faults.add(
                format!("{path}.avro.registry"),
                "must be an http:// or https:// URL, with %-escapes in its password",
            );
        }
        _ => {}
    }
}

fn is_url(text: &str, schemes: &[&str]) -> bool {
    !is_known(text) || url::Url::parse(text).is_ok_and(|url| schemes.contains(&url.scheme()))
}

pub(super) fn postgres_url(url: &str, path: &str, faults: &mut Faults) {
    if !is_url(url, &["postgres", "postgresql"]) {
        faults.add(
            path,
            "must be a URL such as postgres://user:password@host/database, without jdbc: and with %-escapes",
        );
    }
}

fn column_problem(source: &Source, column: &Column, all: &[Column]) -> Option<String> {
    let name = &column.name;
    match source.message_part(name) {
        Some(MessagePart::Key | MessagePart::Timestamp) if column.required => {
            Some(format!("a message may lack `{name}`; remove NOT NULL"))
        }
        Some(part) => part.accepts(&column.kind).err().map(|expected| format!("`{name}` must be {expected}")),
        None if matches!(source.connector, SourceConnector::File(_)) && may_be_folder(source.format, column, all) => {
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
    if label.is_some() && (!is_file || format == Some(SourceFormat::Parquet)) {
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
        _ => None,
    }
}

pub(super) fn sink(sink: &Sink, path: &str, faults: &mut Faults) {
    let kind = sink.connector.kind();
    let at = |field: &str| format!("{path}.{kind}.{field}");
    match &sink.connector {
        SinkConnector::Console(_) => {}
        SinkConnector::File(file) => {
            location(&file.path, &at("path"), faults);
            span(Some(file.roll_interval), &at("rollInterval"), faults);
            if file.roll_size.0 < 1024 {
                faults.add(at("rollSize"), "must be at least 1Ki");
            }
        }
        SinkConnector::Kafka(kafka) => {
            brokers(&kafka.brokers, &at("brokers"), faults);
            topic(&kafka.topic, &at("topic"), faults);
        }
        SinkConnector::Postgres(postgres) => {
            postgres_url(&postgres.url, &at("url"), faults);
            if postgres.table.is_empty() {
                faults.add(at("table"), "is empty; name a table");
            }
        }
        SinkConnector::Exec(exec) => {
            command(&exec.command, &at("command"), faults);
            span(Some(exec.timeout), &at("timeout"), faults);
        }
        SinkConnector::Http(http) => {
            if !is_url(&http.url, &["http", "https"]) {
                faults.add(at("url"), "must be an http:// or https:// URL");
            }
            span(Some(http.timeout), &at("timeout"), faults);
            if http.body == HttpBody::Array && sink.format == Some(SinkFormat::Text) {
                faults.add(at("body"), "Array needs the format Json; use Lines for text");
            }
        }
    }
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
    csv(sink.csv.as_ref(), sink.format == Some(SinkFormat::Csv), path, faults);
}

pub(super) fn command(command: &[String], path: &str, faults: &mut Faults) {
    if command.first().is_some_and(String::is_empty) || command.iter().any(|word| word.contains('\0')) {
        faults.add(path, "is no command; list the program and its arguments, as in [python3, clean.py]");
    }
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

fn brokers(brokers: &[String], path: &str, faults: &mut Faults) {
    for (index, broker) in brokers.iter().enumerate() {
        if broker.trim().is_empty() || broker.contains('\0') {
            faults.add(format!("{path}[{index}]"), "must be host:port, as in kafka:9092");
        }
    }
}

fn topic(name: &str, path: &str, faults: &mut Faults) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if is_known(name) && !((1..=249).contains(&name.len()) && name.chars().all(allowed)) {
        faults.add(path, "is not a topic's name; use letters, digits, `.`, `_` and `-`");
    }
}

/// A directory or a place in an object store.
pub(super) fn location(text: &str, path: &str, faults: &mut Faults) {
    let fits = match text.split_once("://") {
        Some((scheme, rest)) => matches!(scheme, "s3" | "gs" | "az") && !rest.is_empty() && !rest.starts_with('/'),
        None => !text.is_empty(),
    };
    if is_known(text) && !fits {
        faults.add(path, "must be a directory, or an s3://, gs:// or az:// URL with a bucket");
    }
}

pub(super) fn rate(rate: Option<f64>, path: &str, faults: &mut Faults) {
    if rate.is_some_and(|rate| !(1e-3..=1e12).contains(&rate)) {
        faults.add(
            path,
            "must be from 0.001 to 1e12 records a second; zero never means unlimited, so remove it for that",
        );
    }
}

pub(super) fn span(span: Option<Span>, path: &str, faults: &mut Faults) {
    if span.is_some_and(|span| span.0.is_zero()) {
        faults.add(path, "must be longer than zero");
    }
}
