//! Checks of a well-formed spec: ranges, names, and fields that depend on each other.

use crate::fields;
use std::{collections::HashSet, path::Path};

use super::{connectors, steps};
use crate::{
    ByteSize, CHANGES_SUFFIX, CHECKPOINT_MOUNT, Checkpoint, DEAD_LETTER, Delivery, Faults, JOB_MOUNT, JobSpec,
    KafkaSource, Place, Reset, ResetState, Resources, SCRATCH_MOUNT, STATE_TABLE, Sink, SinkConnector, SourceConnector,
    Span, StartFrom, TLS_MOUNT, limits, parse_quantity, suggest,
};

/// Below this a container cannot hold the program and its smallest budgets.
const LEAST_MEMORY: ByteSize = ByteSize::mebibytes(32);

pub(crate) fn meaning(spec: &JobSpec, place: Place) -> Faults {
    let mut faults = Faults::default();
    if !(Span::millis(50)..=Span::seconds(3600)).contains(&spec.batch_interval) {
        faults.add("spec.batchInterval", "must be from 50ms to 1h");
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
    if let Some(settings) = &spec.reset {
        reset(settings, spec, &mut faults);
    }
    readers(spec, &mut faults);
    pod(spec, &mut faults);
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
                _ => false,
            };
            if !path.is_empty() && spec.outlets().iter().any(inside) {
                faults.add(PATH, "holds a sink's output; give the checkpoint a folder of its own");
            }
        }
        _ => {}
    }
}

fn reset(reset: &Reset, spec: &JobSpec, faults: &mut Faults) {
    const START: &str = "spec.reset.startFrom";
    if !(1..=limits::NAME).contains(&reset.id.chars().count()) {
        faults.add("spec.reset.id", format!("must have 1 to {} characters, as in replay-1", limits::NAME));
    }
    let mut movable = spec.sources.iter().filter(|source| source.connector.replays()).peekable();
    match reset.start() {
        Err(message) => faults.add(START, message),
        Ok(None) if reset.state == ResetState::Keep => {
            faults.add("spec.reset", "would change nothing; set startFrom, or state: Drop");
        }
        Ok(Some(_)) if movable.peek().is_none() => {
            faults.add(START, "only Kafka, file and generator sources can be moved, and the job has none; remove this");
        }
        Ok(Some(start)) if start != StartFrom::Earliest => {
            for source in movable.filter(|source| !source.connector.capabilities().seeks_by_time) {
                if start != StartFrom::Latest {
                    faults.add(START, format!("the source {} has no times; use Earliest or Latest", source.name));
                } else if spec.checkpoint.is_none() {
                    faults
                        .add(START, format!("the source {} keeps no position; set spec.checkpoint.path", source.name));
                }
            }
        }
        Ok(_) => {}
    }
}

fn readers(spec: &JobSpec, faults: &mut Faults) {
    let readers = &spec.readers;
    if readers.buffer_size < ByteSize(64 << 10) {
        faults.add("spec.readers.bufferSize", "must be at least 64Ki");
    }
    if readers.block_interval.is_some_and(|interval| interval < Span::millis(5)) {
        faults.add("spec.readers.blockInterval", "must be at least 5ms");
    }
    if let Some(autoscale) = &readers.autoscale {
        if autoscale.min > autoscale.max {
            faults
                .add("spec.readers.autoscale.min", format!("is above max ({}); lower it or raise max", autoscale.max));
        }
        for (field, span) in [
            ("targetSchedulingDelay", autoscale.target_scheduling_delay),
            ("catchUp", Some(autoscale.catch_up)),
            ("scaleUpAfter", Some(autoscale.scale_up_after)),
            ("scaleDownAfter", Some(autoscale.scale_down_after)),
        ] {
            fields::span(span, &format!("spec.readers.autoscale.{field}"), faults);
        }
    }
    resources(&readers.resources, "spec.readers.resources", faults);
    resources(&readers.receiver_resources, "spec.readers.receiverResources", faults);
    resources(&spec.driver.resources, "spec.driver.resources", faults);
}

fn resources(resources: &Resources, path: &str, faults: &mut Faults) {
    for (section, quantities) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, text) in quantities {
            let path = format!("{path}.{section}.{name}");
            let limit = resources.limits.get(name).and_then(|limit| parse_quantity(&limit.0));
            match parse_quantity(&text.0) {
                None => faults.add(path, format!("`{}` is not a quantity; write it as 250m, 2 or 512Mi", text.0)),
                Some(amount) if limit.is_some_and(|limit| amount > limit) => {
                    faults.add(path, "is above the limit; lower it or raise the limit");
                }
                Some(amount) if section == "limits" && name == "memory" && amount < LEAST_MEMORY.0 as f64 => {
                    faults.add(path, "must be at least 32Mi");
                }
                Some(_) => {}
            }
        }
    }
}

fn pod(spec: &JobSpec, faults: &mut Faults) {
    for (section, keys) in [("labels", &spec.pod.labels), ("annotations", &spec.pod.annotations)] {
        for key in keys.keys().filter(|key| key.starts_with("weir.dev/")) {
            faults.add(format!("spec.pod.{section}.{key}"), "the prefix weir.dev/ is the operator's; use another");
        }
    }
    for key in spec.pod.annotations.keys().filter(|key| key.contains(".security.") && key.contains(".kubernetes.io/")) {
        faults.add(format!("spec.pod.annotations.{key}"), "would loosen the pods' confinement; remove it");
    }
    let mut taken = vec![JOB_MOUNT, TLS_MOUNT, SCRATCH_MOUNT, CHECKPOINT_MOUNT];
    for (index, mount) in spec.pod.mounts.iter().enumerate() {
        let path = format!("spec.pod.mounts[{index}].mountPath");
        let at = Path::new(&mount.mount_path);
        if !at.is_absolute() {
            faults.add(path, "must be absolute, as in /data");
        } else if let Some(other) = taken.iter().find(|other| at.starts_with(other) || Path::new(other).starts_with(at))
        {
            faults.add(path, format!("overlaps the mount at {other}; choose another path"));
        }
        taken.push(&mount.mount_path);
    }
}
