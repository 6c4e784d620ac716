//! A case of `weir test`: batches of input, and the rows that are expected of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use weir_crds::{
    Faults, Job, Source, SourceFormat, TableOrigin,
    columns::{Column, MessagePart},
    suggest,
};
use weir_formats::{rows::Rows, settings::Settings};
use weir_protocol::Error;

use super::{Emitted, Script, compare};
use crate::{exec::on_large_stack, pipeline::Graph};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    inputs: BTreeMap<String, Vec<Vec<Value>>>,
    #[serde(default)]
    tables: BTreeMap<String, Vec<Value>>,
    /// By sink, or else by stream. `None` for a batch in which that must not run.
    #[serde(default)]
    expected: BTreeMap<String, Vec<Option<Vec<Value>>>>,
    /// All rows of the run, once the input has ended; of a changing stream, those that are left.
    #[serde(default, rename = "final")]
    last: BTreeMap<String, Vec<Value>>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// How many results were compared with the case's.
    pub checked: usize,
    /// One text for each that differed.
    pub differences: Vec<String>,
    /// What the case would have to expect for this run to pass. Each row is a JSON object.
    pub expected: BTreeMap<String, Vec<Option<Vec<String>>>>,
    pub last: BTreeMap<String, Vec<String>>,
}

impl Case {
    /// `origin` names the file in messages. A case that `is_blank` only names what it is to expect, by default each sink.
    pub fn parse(bytes: Vec<u8>, origin: &str, job: &Job, is_blank: bool) -> Result<Self, Faults> {
        let text = weir_formats::records::text(std::io::Cursor::new(bytes)).map_err(Error::refused);
        let case = text.and_then(|text| Self::read(text).map_err(Error::refused));
        let shape = r#"a case is {"inputs": {"SOURCE": [[row, …], …]}, "final": {"SINK or STEP": [row, …]}, "expected": {"SINK or STEP": [[row, …] or null, …]}}"#;
        let mut case = case.map_err(|cause| Faults::one(origin, format!("{cause}; {shape}")))?;
        let mut faults = Faults::default();
        let mut find = |section: &str, name: &str, names: Vec<&str>| {
            let found = names.iter().position(|known| *known == name);
            if found.is_none() {
                faults.add(
                    format!("{origin}: {section}.{name}"),
                    format!("the job has none such; {}", suggest(name, names)),
                );
            }
            found
        };
        let spec = &job.spec;
        let mut refusals = Vec::new();
        for (name, batches) in &mut case.inputs {
            let Some(index) = find("inputs", name, spec.sources.iter().map(|source| source.name.as_str()).collect())
            else {
                continue;
            };
            let source = &spec.sources[index];
            let mut offsets = 0..;
            let settings = Settings::of_source(source).unwrap_or_default();
            if source.changes.is_none() {
                warn_of_unknown_fields(name, batches, &settings.columns);
            }
            for (batch, rows) in batches.iter_mut().enumerate() {
                let time_ms = (batch as i64 + 1) * spec.batch_interval.as_millis();
                rows.iter_mut()
                    .zip(&mut offsets)
                    .for_each(|(row, offset)| complete(row, source, &settings.columns, offset, time_ms));
                refusals.extend(
                    first_bad_row(rows, Rows::of_case(source).ok())
                        .map(|(row, cause)| (format!("inputs.{name}[{batch}][{row}]"), cause)),
                );
            }
        }
        for (name, rows) in &case.tables {
            let Some(index) = find("tables", name, spec.tables.iter().map(|table| table.name.as_str()).collect())
            else {
                continue;
            };
            let settings = Settings::of_table(&spec.tables[index]).unwrap_or_default();
            let bad = first_bad_row(rows, Some(Rows::json_with(&settings.columns, &settings.times)));
            refusals.extend(bad.map(|(row, cause)| (format!("tables.{name}[{row}]"), cause)));
        }
        let graph = on_large_stack(|| Graph::of(spec, &mut Faults::default()));
        let streams = graph.visible().filter(|stream| !stream.is_table()).map(|stream| stream.name.as_str());
        let outputs: BTreeSet<&str> = spec.sinks.iter().map(|sink| sink.name.as_str()).chain(streams).collect();
        if is_blank {
            let batches = case.batches();
            case.expected.values_mut().for_each(|expected| expected.resize(batches, None));
            if case.expected.is_empty() && case.last.is_empty() {
                case.last = spec.sinks.iter().map(|sink| (sink.name.clone(), Vec::new())).collect();
            }
        }
        for name in case.last.keys() {
            find("final", name, outputs.iter().copied().collect());
        }
        for (name, batches) in &case.expected {
            find("expected", name, outputs.iter().copied().collect());
            if batches.len() < case.batches() {
                let message =
                    format!("has {} batches, and the case {}; give one entry for each", batches.len(), case.batches());
                refusals.push((format!("expected.{name}"), message));
            }
        }
        refusals.into_iter().for_each(|(path, message)| faults.add(format!("{origin}: {path}"), message));
        if faults.is_empty() { Ok(case) } else { Err(faults) }
    }

    fn read(text: impl std::io::Read) -> serde_json::Result<Self> {
        let text = std::io::read_to_string(text).map_err(serde_json::Error::io)?;
        // This has the line of a fault, and bounds the depth.
        serde_json::from_str::<Self>(&text)?;
        serde_json::from_value(compare::exact(serde_json::from_str(&text)?)?)
    }

    fn batches(&self) -> usize {
        self.inputs.values().map(Vec::len).chain(self.expected.values().map(Vec::len)).max().unwrap_or(0)
    }

    /// Calls `print` with a line for each batch in which a sink's stream ran, or another that the case names.
    pub async fn run(
        &self,
        mut job: Job,
        readers: usize,
        mut print: impl FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<Outcome> {
        for table in &mut job.spec.tables {
            if let Some(rows) = self.tables.get(&table.name) {
                table.schema = table.schema.take().or(Some("value STRING".to_owned()));
                table.origin = TableOrigin::Inline(rows.iter().map(|row| format!("{row}\n")).collect());
                table.format = Some(SourceFormat::Json);
                table.encoding = None;
            }
        }
        let interval_ms = job.spec.batch_interval.as_millis();
        let own_sinks = job.spec.sinks.len();
        for name in self.expected.keys().chain(self.last.keys()) {
            if job.spec.sinks.iter().all(|sink| sink.name != *name) {
                job.spec.sinks.push(serde_json::from_value(json!({"name": name, "from": name, "console": {}}))?);
            }
        }
        let sinks = job.spec.sinks.clone();
        let mut script = Script::start(job, readers).await?;
        let mut outcome = Outcome::default();
        let mut given: Vec<Vec<Option<Vec<String>>>> = vec![Vec::new(); sinks.len()];
        for batch in 1..=self.batches() + usize::from(!self.last.is_empty()) {
            let time_ms = batch as i64 * interval_ms;
            let emitted = if batch <= self.batches() {
                let inputs = self.inputs.iter();
                let inputs =
                    inputs.filter_map(|(source, batches)| Some((source.clone(), batches.get(batch - 1)?.clone())));
                let entered = script.enter(time_ms, true, inputs.collect()).await?;
                script.run(entered).await
            } else {
                script.close(time_ms).await
            };
            let emitted = emitted.map_err(|failure| failure.context(format!("batch {batch}")))?;
            for (place, sink) in sinks.iter().enumerate() {
                let rows = rows_of(&sink.name, &emitted);
                if let Some(rows) = &rows {
                    let role = if place < own_sinks { "sink" } else { "step" };
                    print(&format!(
                        "{{\"batch\":{batch},\"{role}\":{},\"rows\":[{}]}}\n",
                        json!(sink.name),
                        rows.join(",")
                    ))?;
                }
                given[place].push(rows);
            }
        }

        for (place, (sink, mut given)) in sinks.iter().zip(given).enumerate() {
            let Some(stream) = script.pipeline.graph.stream(&sink.from) else { continue };
            let subject = format!("{} {}", if place < own_sinks { "sink" } else { "step" }, sink.name);
            if let Some(expected) = self.last.get(&sink.name) {
                let all: Vec<String> = given.iter().flatten().flatten().cloned().collect();
                let all = if stream.plan.changing().is_some() { compare::remaining(&all) } else { all };
                outcome.check(
                    format!("at the end, {subject}"),
                    compare::difference(Some(expected), Some(&all), &stream.schema),
                );
                outcome.last.insert(sink.name.clone(), all);
            }
            if let Some(expected) = self.expected.get(&sink.name) {
                given.truncate(self.batches());
                for ((expected, rows), batch) in expected.iter().zip(&given).zip(1..) {
                    let difference =
                        compare::difference(expected.as_deref(), rows.as_deref(), &stream.sink_schema(&[]));
                    outcome.check(format!("batch {batch}, {subject}"), difference);
                }
                outcome.expected.insert(sink.name.clone(), given);
            }
        }
        Ok(outcome)
    }
}

impl Outcome {
    fn check(&mut self, what: String, difference: Option<String>) {
        self.checked += 1;
        self.differences.extend(difference.map(|text| format!("{what}:{text}")));
    }
}

/// `None` if its stream has not run. By event time, that may run several times in one batch.
fn rows_of(sink: &str, emitted: &[Emitted]) -> Option<Vec<String>> {
    let runs: Vec<&Emitted> = emitted.iter().filter(|emitted| emitted.sink == sink).collect();
    (!runs.is_empty()).then(|| runs.iter().flat_map(|run| &run.rows).cloned().collect())
}

/// A misspelled one would be a null, and the case would test something else.
fn warn_of_unknown_fields(source: &str, batches: &[Vec<Value>], columns: &[Column]) {
    let fields: BTreeSet<&String> =
        batches.iter().flatten().filter_map(Value::as_object).flat_map(|row| row.keys()).collect();
    for field in
        fields.into_iter().filter(|field| columns.iter().all(|column| !column.name.eq_ignore_ascii_case(field)))
    {
        tracing::warn!("inputs.{source}: the schema has no column `{field}`, so that field is ignored");
    }
}

/// Fills in the parts of a message that the row leaves out. A line of Text may be given as a bare string.
fn complete(row: &mut Value, source: &Source, columns: &[Column], offset: i64, time_ms: i64) {
    if row.is_string() && source.format == Some(SourceFormat::Text) {
        *row = json!({"value": row});
    }
    let Some(fields) = row.as_object_mut() else { return };
    for name in columns.iter().map(|column| &column.name) {
        let value = match source.message_part(name) {
            Some(MessagePart::Offset) => json!(offset),
            Some(MessagePart::Partition) => json!(0),
            Some(MessagePart::Timestamp) => json!(chrono::DateTime::from_timestamp_millis(time_ms)),
            Some(MessagePart::Topic) => json!(source.name),
            Some(MessagePart::Id) => json!(format!("{}/0/{offset}", source.name)),
            Some(MessagePart::Key | MessagePart::Headers) | None => continue,
        };
        fields.entry(name).or_insert(value);
    }
}

fn first_bad_row(rows: &[Value], decoded: Option<Rows>) -> Option<(usize, String)> {
    let mut decoded = decoded?;
    rows.iter()
        .enumerate()
        .find_map(|(index, row)| Some((index, decoded.push(row.to_string().as_bytes()).err()?.to_string())))
}
