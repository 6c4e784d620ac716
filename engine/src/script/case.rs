//! A case of `weir test`: batches of input, and the rows that are expected of them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_crds::{
    Faults, Job, Source, SourceFormat, TableOrigin,
    columns::{Column, MessagePart},
    suggest,
};
use weir_formats::{rows::Rows, settings::Settings};
use weir_protocol::Error;

use super::{Script, compare};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    inputs: BTreeMap<String, Vec<Vec<Value>>>,
    #[serde(default)]
    tables: BTreeMap<String, Vec<Value>>,
    /// `None` for a batch in which the sink's stream must not run.
    #[serde(default)]
    expected: BTreeMap<String, Vec<Option<Vec<Value>>>>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// How many of the sinks' batches were held against the case.
    pub checked: usize,
    /// One text for each that differed.
    pub differences: Vec<String>,
}

impl Case {
    /// `origin` names the file in messages.
    pub fn parse(bytes: Vec<u8>, origin: &str, job: &Job) -> Result<Self, Faults> {
        let text = weir_formats::records::text(std::io::Cursor::new(bytes)).map_err(Error::refused);
        let case = text.and_then(|text| serde_json::from_reader::<_, Self>(text).map_err(Error::refused));
        let shape = r#"a case is {"inputs": {"SOURCE": [[row, …], …]}, "expected": {"SINK": [[row, …] or null, …]}}"#;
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
        for (name, batches) in &case.expected {
            find("expected", name, spec.sinks.iter().map(|sink| sink.name.as_str()).collect());
            if batches.len() < case.batches() {
                let message =
                    format!("has {} batches, and the case {}; give one entry for each", batches.len(), case.batches());
                refusals.push((format!("expected.{name}"), message));
            }
        }
        refusals.into_iter().for_each(|(path, message)| faults.add(format!("{origin}: {path}"), message));
        if faults.is_empty() { Ok(case) } else { Err(faults) }
    }

    fn batches(&self) -> usize {
        self.inputs.values().map(Vec::len).chain(self.expected.values().map(Vec::len)).max().unwrap_or(0)
    }

    /// Calls `print` with a line for each batch in which a sink's stream ran.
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
        let sinks = job.spec.sinks.clone();
        let mut script = Script::start(job, readers).await?;
        let mut outcome = Outcome::default();
        for (index, batch) in (1..=self.batches()).enumerate() {
            let inputs =
                self.inputs.iter().filter_map(|(source, batches)| Some((source.clone(), batches.get(index)?.clone())));
            let entered = script.enter(batch as i64 * interval_ms, true, inputs.collect()).await?;
            let emitted = script.run(entered).await.map_err(|failure| failure.context(format!("batch {batch}")))?;
            for sink in &sinks {
                // By event time, a stream may run several times in one batch.
                let runs =
                    emitted.iter().filter(|emitted| emitted.sink == sink.name).map(|emitted| emitted.rows.clone());
                let rows = runs.reduce(|mut all, more| {
                    all.extend(more);
                    all
                });
                let rows = rows.as_deref();
                if let Some(rows) = rows {
                    print(&format!(
                        "{{\"batch\":{batch},\"sink\":{},\"rows\":[{}]}}\n",
                        json!(sink.name),
                        rows.join(",")
                    ))?;
                }
                if let (Some(expected), Some(stream)) =
                    (self.expected.get(&sink.name), script.pipeline.graph.stream(&sink.from))
                {
                    let difference = compare::difference(expected[index].as_deref(), rows, &stream.sink_schema(&[]));
                    outcome.checked += 1;
                    outcome
                        .differences
                        .extend(difference.map(|text| format!("batch {batch}, sink {}:{text}", sink.name)));
                }
            }
        }
        Ok(outcome)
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
