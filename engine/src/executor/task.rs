//! Work that the driver gives to one executor, outside any query.

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_crds::DEAD_LETTER;
use weir_protocol::envelope::Kind;

use super::{
    Executor, Order,
    epoch::Epoch,
    keep::{Keeper, Lifetime},
};
use crate::{
    format::{encode, rows::Rows, settings::Settings},
    plan::{KeptFile, Piece, Receipt, describe},
    sink::Turn,
    state::{Recall, Settle},
    table,
};

#[derive(Debug, Serialize, Deserialize)]
pub enum Task {
    Fetch {
        source: String,
        /// Those that the job reads.
        columns: Vec<String>,
        order: Order,
    },
    /// With the executor's place among the round's readers.
    WriteDeadLetters {
        reader: usize,
        readers: usize,
    },
    LoadTable(String),
    Recall(Recall),
    Settle(Settle),
    Cells {
        pieces: Vec<Piece>,
        cell_ms: i64,
    },
    /// For `weir test`: keeps a source's rows, given as JSON, in a file.
    Enter {
        source: String,
        rows: Vec<Value>,
    },
    /// For `weir test`: gives a file's rows as JSON, and deletes it.
    Collect(String),
}

impl Executor {
    /// The error is for the user.
    pub(super) async fn perform(self: &Arc<Self>, epoch: &Arc<Epoch>, batch: u64, task: Task) -> Result<Value, String> {
        let (subject, result) = match task {
            Task::Fetch { source, columns, order } => (
                format!("source {source}"),
                self.fetch(epoch, batch, (source, columns), order).await.map(|fetched| json!(fetched)),
            ),
            Task::WriteDeadLetters { reader, readers } => {
                let written = epoch.write_dead_letters(Turn { epoch: epoch.number, batch, reader, readers }).await;
                (
                    format!("sink {DEAD_LETTER}"),
                    written.map(|receipt| json!(Receipt { reader: self.reader.clone(), ..receipt })),
                )
            }
            Task::LoadTable(name) => {
                (format!("table {name}"), self.load_table(epoch, batch, name).await.map(|files| json!(files)))
            }
            Task::Recall(task) => {
                (format!("step {}", task.step), self.recall(epoch, batch, task).await.map(|files| json!(files)))
            }
            Task::Settle(task) => {
                (format!("step {}", task.step), self.settle(epoch, batch, task).await.map(|files| json!(files)))
            }
            Task::Cells { pieces, cell_ms } => {
                ("a window".to_owned(), self.cells(epoch, &pieces, cell_ms).await.map(|cells| json!(cells)))
            }
            Task::Enter { source, rows } => {
                (format!("source {source}"), self.enter(epoch, batch, &source, &rows).map(|files| json!(files)))
            }
            Task::Collect(file) => ("a sink".to_owned(), self.collect(epoch, &file)),
        };
        result.map_err(|error| match describe(&error) {
            cause if cause.starts_with("checkpoint: ") || cause.starts_with(&subject) => cause,
            cause => format!("{subject}: {cause}"),
        })
    }

    async fn load_table(self: &Arc<Self>, epoch: &Arc<Epoch>, batch: u64, name: String) -> Result<Vec<KeptFile>> {
        let (executor, epoch) = (self.clone(), epoch.clone());
        let load = move || {
            let Some(settings) = executor.job.spec.tables.iter().find(|table| table.name == name) else {
                return exec_err!("it is unknown");
            };
            let mut keeper = Keeper::new(&executor, &epoch, batch, Lifetime::Lasting);
            let read = table::read(settings, |rows| keeper.add(rows).map_err(|error| describe(&error)));
            let files = keeper.finish()?;
            if read.is_err() {
                files.iter().for_each(|kept| epoch.free(&kept.file));
            }
            read.map(|()| files).map_err(DataFusionError::Execution)
        };
        tokio::task::spawn_blocking(load).await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }

    fn enter(&self, epoch: &Epoch, batch: u64, source: &str, records: &[Value]) -> Result<Vec<KeptFile>> {
        let known = self.job.spec.sources.iter().find(|known| known.name == source);
        let known = known.ok_or_else(|| exec_datafusion_err!("it is unknown"))?;
        let settings = Settings::of_source(known).map_err(DataFusionError::Execution)?;
        let mut rows = Rows::json_with(&settings.columns, &settings.times);
        let mut keeper = Keeper::new(self, epoch, batch, Lifetime::Lasting);
        for records in records.chunks(crate::format::BATCH_ROWS) {
            records
                .iter()
                .try_for_each(|record| rows.push(record.to_string().as_bytes()))
                .map_err(DataFusionError::Execution)?;
            keeper.add(rows.take().map_err(DataFusionError::Execution)?)?;
        }
        rows.unmatched.warn(&format!("source {source}"));
        keeper.finish()
    }

    fn collect(&self, epoch: &Epoch, file: &str) -> Result<Value> {
        let batches = weir_protocol::block::decode(Kind::Rows, &self.scratch.read(&epoch.local(file))?);
        epoch.free(file);
        let mut lines = Vec::new();
        for batch in batches.map_err(|flaw| exec_datafusion_err!("{file} {flaw}"))? {
            let records = encode::records(weir_crds::SinkFormat::Json, &batch)?;
            lines.extend(records.iter().flatten().map(|record| String::from_utf8_lossy(record).into_owned()));
        }
        Ok(json!(lines))
    }
}
