//! What a commit holds, for people and for scripts.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;
use weir_checkpoint::commit::{Commit, StepState};
use weir_formats::types::sql_columns;

use super::tables::Table;
use crate::pipeline::Graph;

/// So many of a source's positions are shown as text.
const MOST_POSITIONS: usize = 12;

#[derive(Debug, Serialize)]
#[serde(tag = "part", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Part {
    Commit {
        job: String,
        number: u64,
        batch: u64,
        time: String,
        format_version: u32,
    },
    /// Each partition's next offset, or each file's next byte.
    Source {
        name: String,
        connector: String,
        positions: BTreeMap<String, i64>,
    },
    /// `entries` are keys and stored rows. `tables` have their columns.
    Step {
        name: String,
        kind: String,
        entries: u64,
        bytes: u64,
        watermark: Option<String>,
        tables: BTreeMap<String, String>,
    },
    Sink {
        name: String,
        unpublished_rows: u64,
    },
    Snapshot {
        name: String,
        commit: u64,
        time: String,
    },
}

pub(super) fn parts(commit: &Commit, graph: &Graph, tables: &[Table<'_>]) -> Vec<Part> {
    let mut parts = vec![Part::Commit {
        job: format!("{}/{}", commit.identity.namespace, commit.identity.name),
        number: commit.number,
        batch: commit.batch,
        time: commit.batch_time.to_string(),
        format_version: commit.version(),
    }];
    parts.extend(commit.sources.iter().filter(|(_, progress)| !progress.is_retired).map(|(name, progress)| {
        Part::Source {
            name: name.clone(),
            connector: progress.connector.clone(),
            positions: progress.offsets.iter().map(|(partition, offset)| (partition.clone(), *offset)).collect(),
        }
    }));
    // A step that holds nothing has no entry, and a step that has left the job no plan.
    let blank = |name: &str| graph.stream(name)?.plan.storage().map(|storage| storage.blank());
    let mut states: BTreeMap<String, StepState> =
        tables.iter().filter_map(|table| Some((table.step.clone(), blank(&table.step)?))).collect();
    states.extend(commit.states.clone());
    for (name, mut state) in states {
        let own = tables.iter().filter(|table| table.step == name);
        let tables: BTreeMap<String, String> =
            own.map(|table| (table.name.clone(), sql_columns(&table.schema))).collect();
        let (mut entries, mut bytes) =
            state.keyed().map_or((0, 0), |keyed| (keyed.manifest.keys(), keyed.manifest.live_bytes()));
        for run in state.stores_mut().into_iter().flatten().flat_map(|(_, store)| &store.runs) {
            (entries, bytes) = (entries + run.rows, bytes + run.bytes);
        }
        let watermark =
            if let StepState::Event(event) = &state { event.watermark.map(|time| time.to_string()) } else { None };
        let kind = state.kind().split(" [").next().unwrap_or_default().to_owned();
        if entries > 0 || !tables.is_empty() {
            parts.push(Part::Step { name, kind, entries, bytes, watermark, tables });
        }
    }
    parts.extend(
        commit.outputs.iter().map(|(name, outbox)| Part::Sink { name: name.clone(), unpublished_rows: outbox.rows() }),
    );
    parts.extend(commit.snapshots.iter().map(|snapshot| Part::Snapshot {
        name: snapshot.name.clone(),
        commit: snapshot.commit,
        time: snapshot.taken_at.to_string(),
    }));
    parts
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit { job, number, batch, time, format_version } => {
                writeln!(f, "job {job}: commit {number}, after batch {batch} at {time}, in format {format_version}")
            }
            Self::Source { name, connector, positions } => {
                writeln!(f, "source {name}: {connector}")?;
                let unit = if connector == "file" { "byte" } else { "offset" };
                for (partition, position) in positions.iter().take(MOST_POSITIONS) {
                    writeln!(f, "  {} goes on at {unit} {position}", partition.replace(char::is_control, " "))?;
                }
                match positions.len().saturating_sub(MOST_POSITIONS) {
                    0 => Ok(()),
                    more => writeln!(f, "  and {more} more, which --json lists"),
                }
            }
            Self::Step { name, kind, entries, bytes, watermark, tables } => {
                let watermark = watermark.as_ref().map(|time| format!(", watermark {time}")).unwrap_or_default();
                writeln!(f, "step {name}: {kind}; {entries} entries, {bytes} bytes{watermark}")?;
                if tables.is_empty() {
                    writeln!(
                        f,
                        "  no table: the manifest lacks the step, or its result also needs rows that it does not store"
                    )?;
                }
                tables.iter().try_for_each(|(table, columns)| writeln!(f, "  table {table} ({columns})"))
            }
            Self::Sink { name, unpublished_rows } => {
                writeln!(f, "sink {name}: up to {unpublished_rows} rows wait to be published")
            }
            Self::Snapshot { name, commit, time } => writeln!(f, "snapshot {name}: commit {commit}, taken at {time}"),
        }
    }
}
