//! Checks of a well-formed spec: ranges, names, and fields that depend on each other.

use crate::fields;
use std::{collections::HashSet, path::Path};

use super::{connectors, edits, pods, steps};
use crate::{
    CHANGES_SUFFIX, Checkpoint, DEAD_LETTER, Delivery, Faults, JobSpec, KafkaSource, Place, STATE_TABLE, Sink,
    SinkConnector, SourceConnector, Span, Staging, limits, suggest,
};

pub(crate) fn meaning(spec: &JobSpec, place: Place) -> Faults {
    let mut faults = Faults::default();
    if !(Span::millis(10)..=Span::seconds(3600)).contains(&spec.batch_interval) {
        faults.add("spec.batchInterval", "must be from 10ms to 1h");
    }
    let lengths = [spec.sources.len(), spec.tables.len(), spec.steps.len(), spec.sinks.len()];
    for ((list, most), length) in limits::LISTS.into_iter().zip(lengths).filter(|((_, most), length)| length > most) {
        faults.add(format!("spec.{list}"), format!("has {length} entries, and a job may have {most}; split the job"));
    }
    names(spec, &mut faults);
    for (index, source) in spec.sources.iter().enumerate() {
        connectors::source(source, &format!("spec.sources[{index}]"), &mut faults);
    }
    for (index, table) in spec.tables.iter().enumerate() {
        steps::table(table, &format!("spec.tables[{index}]"), &mut faults);
    }
    for (index, step) in spec.steps.iter().enumerate() {
        steps::step(step, spec, place, &format!("spec.steps[{index}]"), &mut faults);
    }
    for (index, sink) in spec.sinks.iter().enumerate() {
        let path = format!("spec.sinks[{index}]");
        connectors::sink(sink, &path, &mut faults);
        if place == Place::Cluster && sink.delivery == Some(Delivery::ExactlyOnce) && spec.checkpoint.is_none() {
            faults.add(format!("{path}.delivery"), "ExactlyOnce needs a checkpoint; set spec.checkpoint.path");
        } else if place == Place::Cluster
            && sink.connector.capabilities().staging == Staging::Required
            && spec.checkpoint.is_none()
        {
            faults.add(format!("{path}.{}", sink.connector.kind()), "needs a checkpoint; set spec.checkpoint.path");
        }
    }
    if let Some(dead_letter) = &spec.dead_letter {
        connectors::sink(&dead_letter.as_sink(), "spec.deadLetter", &mut faults);
    }
    shared_offsets(spec, &mut faults);
    feedback(spec, &mut faults);
    let rates = &spec.backpressure;
    for (field, rate) in
        [("minRate", Some(rates.min_rate)), ("maxRate", rates.max_rate), ("initialRate", rates.initial_rate)]
    {
        fields::rate(rate, &format!("spec.backpressure.{field}"), &mut faults);
    }
    if let Some(settings) = &spec.checkpoint {
        checkpoint(settings, spec, place, &mut faults);
    }
    edits::check(spec, place, &mut faults);
    pods::check(spec, &mut faults);
    if place == Place::Cluster && spec.checkpoint.is_none() {
        for (index, _) in spec.sources.iter().enumerate().filter(|(_, source)| source.changes.is_some()) {
            let message = "needs a checkpoint to survive a restart; set spec.checkpoint.path";
            faults.add(format!("spec.sources[{index}].changes"), message);
        }
    }
    faults
}

fn names(spec: &JobSpec, faults: &mut Faults) {
    if spec.sources.is_empty() {
        faults.add("spec.sources", "the job has no source; add one, such as {name: rows, generator: {rate: 10}}");
    }
    let expired: Vec<String> = spec.steps.iter().filter_map(|step| step.expired_stream()).collect();
    let mut streams: Vec<&str> = expired.iter().map(String::as_str).collect();
    let mut taken = streams.clone();
    taken.extend(spec.steps.iter().any(|step| step.state.is_some()).then_some(STATE_TABLE));
    let tables = spec.tables.iter().enumerate().map(|(index, table)| ("tables", index, &table.name));
    let sources = spec.sources.iter().enumerate().map(|(index, source)| ("sources", index, &source.name));
    let steps = spec.steps.iter().enumerate().map(|(index, step)| ("steps", index, &step.name));
    for (list, index, name) in sources.chain(tables).chain(steps) {
        check_name(name, taken.contains(&name.as_str()), &format!("spec.{list}[{index}].name"), faults);
        taken.push(name);
        streams.extend((list != "tables").then_some(name.as_str()));
    }
    if spec.sinks.is_empty() {
        let from = streams.last().copied().unwrap_or("STREAM");
        faults.add(
            "spec.sinks",
            format!("the job has no sink; add one, such as {{name: out, from: {from}, console: {{}}}}"),
        );
    }
    let mut sinks = HashSet::from([DEAD_LETTER]);
    for (index, sink) in spec.sinks.iter().enumerate() {
        check_name(&sink.name, !sinks.insert(sink.name.as_str()), &format!("spec.sinks[{index}].name"), faults);
        // Only planning knows which streams are changing.
        let changing = sink.from.strip_suffix(CHANGES_SUFFIX).filter(|_| spec.has_changing_stream());
        if !streams.iter().any(|stream| *stream == sink.from || Some(*stream) == changing) {
            let hint = suggest(&sink.from, streams.iter().copied());
            faults.add(format!("spec.sinks[{index}].from"), format!("unknown stream `{}`; {hint}", sink.from));
        }
    }
}

/// Without a checkpoint, one source's offsets would make a restarted other one skip records.
fn shared_offsets(spec: &JobSpec, faults: &mut Faults) {
    if spec.checkpoint.is_some() {
        return;
    }
    let mut earlier: Vec<&KafkaSource> = Vec::new();
    for (index, source) in spec.sources.iter().enumerate() {
        let SourceConnector::Kafka(kafka) = &source.connector else { continue };
        let lists_one_of = |listing: &KafkaSource, other: &KafkaSource| {
            listing.topics.iter().map(String::as_str).any(other.subscription().matcher())
        };
        let overlaps = |other: &&KafkaSource| {
            let is_same_pattern = kafka.topic_pattern.is_some() && kafka.topic_pattern == other.topic_pattern;
            (&kafka.brokers, &kafka.group) == (&other.brokers, &other.group)
                && (is_same_pattern || lists_one_of(kafka, other) || lists_one_of(other, kafka))
        };
        if earlier.iter().any(overlaps) {
            let message = "an earlier source reads the same topic in the same group; name another group";
            faults.add(format!("spec.sources[{index}].kafka.group"), message);
        }
        earlier.push(kafka);
    }
}

/// A pattern that takes in the job's own output would have it copy that without end.
fn feedback(spec: &JobSpec, faults: &mut Faults) {
    for (index, source) in spec.sources.iter().enumerate() {
        let SourceConnector::Kafka(kafka @ KafkaSource { topic_pattern: Some(_), .. }) = &source.connector else {
            continue;
        };
        let matches = kafka.subscription().matcher();
        for sink in spec.outlets() {
            if let SinkConnector::Kafka(output) = &sink.connector
                && output.brokers.iter().any(|broker| kafka.brokers.contains(broker))
                && matches(&output.topic)
            {
                let message = format!("matches the topic that `{}` writes; narrow it", sink.name);
                faults.add(format!("spec.sources[{index}].kafka.topicPattern"), message);
            }
        }
    }
}

/// Names end up in SQL, in file names and in metric labels.
fn check_name(name: &str, taken: bool, path: &str, faults: &mut Faults) {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        || !name.chars().all(allowed)
        || name.len() > limits::NAME
    {
        faults.add(path, "use up to 63 letters, digits, `_` and `-`, and begin with a letter");
    } else if taken {
        faults.add(path, format!("`{name}` is already taken; choose another name"));
    }
}

fn checkpoint(checkpoint: &Checkpoint, spec: &JobSpec, place: Place, faults: &mut Faults) {
    const PATH: &str = "spec.checkpoint.path";
    match (&checkpoint.path, &checkpoint.volume_claim) {
        (Some(_), Some(_)) => faults.add("spec.checkpoint", "has path and volumeClaim; keep one"),
        (None, None) if place == Place::Cluster => faults.add(PATH, "is required; set it, or volumeClaim"),
        (Some(path), None) => {
            fields::location(path, PATH, faults);
            let inside = |sink: &Sink| match &sink.connector {
                SinkConnector::File(file) => Path::new(&file.path).starts_with(path),
                SinkConnector::Delta(table) => Path::new(&table.path).starts_with(path),
                _ => false,
            };
            if !path.is_empty() && spec.outlets().iter().any(inside) {
                faults.add(PATH, "holds a sink's output; give the checkpoint a folder of its own");
            }
            let holds = |sink: &Sink| match &sink.connector {
                SinkConnector::Delta(table) => Path::new(path).starts_with(&table.path) && *path != table.path,
                _ => false,
            };
            let is_hidden = path.rsplit('/').any(|folder| folder.starts_with('_'));
            if !is_hidden && spec.sinks.iter().any(holds) {
                faults.add(
                    PATH,
                    "lies in a Delta table, whose VACUUM would delete it; move it, or begin its name with _",
                );
            }
        }
        _ => {}
    }
}
