//! Leaves rows with the executor, in files small enough to be fetched whole.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array},
        compute::{max, min, take_record_batch},
        datatypes::{Field, Int64Type, Schema},
    },
    execution::SendableRecordBatchStream,
};
use futures::TryStreamExt;
use weir_checkpoint::layout;
use weir_formats::types::with_columns;
use weir_protocol::{Result, Timestamp, block, internal, random_id};

use super::{Executor, epoch::Epoch};
use crate::{
    exec::{KeptFile, PANE, Target, WriteSpec},
    state::keyed::groups_of,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifetime {
    Round,
    /// Until the driver releases the file, which it does with the batch.
    Batch,
    /// Until the driver releases the file.
    Lasting,
    /// Likewise, under a name in the checkpoint.
    Stored,
}

pub(super) struct RowFileWriter<'a> {
    epoch: &'a Epoch,
    batch: u64,
    lifetime: Lifetime,
    file_bytes: u64,
    gathered: Vec<RecordBatch>,
    open: KeptFile,
    files: Vec<KeptFile>,
}

impl<'a> RowFileWriter<'a> {
    pub fn new(executor: &Executor, epoch: &'a Epoch, batch: u64, lifetime: Lifetime) -> Self {
        let file_bytes = executor.budgets.file;
        let open = KeptFile::default();
        Self { epoch, batch, lifetime, file_bytes, gathered: Vec::new(), open, files: Vec::new() }
    }

    pub fn add(&mut self, rows: RecordBatch) -> Result<()> {
        if rows.num_rows() > 0 {
            self.open.rows += rows.num_rows() as u64;
            self.open.bytes += block::size_of_rows(&rows) as u64;
            self.gathered.push(rows);
        }
        if self.open.bytes >= self.file_bytes { self.seal() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Vec<KeptFile>> {
        self.seal().map(|()| self.files)
    }

    fn seal(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.gathered);
        if rows.is_empty() {
            return Ok(());
        }
        let mut kept = std::mem::take(&mut self.open);
        kept.file = if self.lifetime == Lifetime::Stored {
            let panes = rows.iter().filter_map(|rows| rows.column_by_name(PANE)?.as_primitive_opt::<Int64Type>());
            let first = panes.clone().filter_map(min).min().unwrap_or(0);
            let last = panes.filter_map(max).max().unwrap_or(0);
            kept.pane_range = (Timestamp(first), Timestamp(last));
            layout::state(self.epoch.number, self.batch)
        } else {
            format!("{}.rows", random_id())
        };
        match self.lifetime {
            Lifetime::Round | Lifetime::Batch => self.epoch.hold_or_save(&kept.file, &rows)?,
            Lifetime::Lasting | Lifetime::Stored => self.epoch.save(&kept.file, &rows)?,
        }
        if self.lifetime == Lifetime::Round {
            self.epoch.free_after(self.batch, &kept.file);
        }
        self.files.push(kept);
        Ok(())
    }
}

impl Epoch {
    /// Takes one partition of a query whose target is no sink.
    pub(super) async fn keep(
        &self,
        executor: &Executor,
        spec: &WriteSpec,
        mut rows: SendableRecordBatchStream,
    ) -> Result<Vec<KeptFile>> {
        let (lifetime, shares) = match &spec.target {
            Target::Lasting => (Lifetime::Lasting, 1),
            Target::Panes(_) => (Lifetime::Stored, 1),
            Target::Owners { .. } => (Lifetime::Round, spec.readers.len()),
            _ => (Lifetime::Round, 1),
        };
        let writer = || RowFileWriter::new(executor, self, spec.batch, lifetime);
        let file_bytes = (writer().file_bytes / shares as u64).max(64 << 10);
        let mut writers: Vec<RowFileWriter<'_>> =
            (0..shares).map(|_| RowFileWriter { file_bytes, ..writer() }).collect();
        while let Some(batch) = rows.try_next().await? {
            let pane = if let Target::Panes(pane) = spec.target { pane } else { None };
            let batch = named(&batch, &spec.columns, pane)?;
            match &spec.target {
                Target::Nowhere => {}
                Target::Program(step) => {
                    let program = self.programs.get(step).ok_or_else(|| internal!("step {step} has no program"))?;
                    program.map(&batch, |rows| writers[0].add(rows)).await?;
                }
                Target::Owners { key, owners } if shares > 1 => {
                    let by_owner = by_owner(&batch, key, owners, shares)?;
                    writers.iter_mut().zip(by_owner).try_for_each(|(writer, rows)| writer.add(rows))?;
                }
                _ => writers[0].add(batch)?,
            }
        }
        let mut files = Vec::new();
        for (owner, writer) in writers.into_iter().enumerate() {
            files.extend(writer.finish()?.into_iter().map(|kept| KeptFile { owner, ..kept }));
        }
        if lifetime == Lifetime::Stored {
            for kept in &files {
                self.checkpoint()?
                    .write_behind(kept.file.clone(), executor.scratch.read(&self.local(&kept.file))?)
                    .await;
            }
        }
        Ok(files)
    }
}

/// Files are read back by name, and physical plans do not always keep the names that the SQL gave.
fn named(batch: &RecordBatch, names: &[String], pane: Option<Timestamp>) -> Result<RecordBatch> {
    let pane = pane.map(|pane| (PANE, Arc::new(Int64Array::from_value(pane.0, batch.num_rows())) as ArrayRef));
    let columns = names.iter().map(String::as_str).zip(batch.columns().iter().cloned()).chain(pane);
    let (fields, columns): (Vec<Field>, Vec<ArrayRef>) =
        columns.map(|(name, column)| (Field::new(name, column.data_type().clone(), true), column)).unzip();
    Ok(with_columns(&Arc::new(Schema::new(fields)), columns, batch.num_rows())?)
}

fn by_owner(batch: &RecordBatch, key: &[String], owners: &[usize], peers: usize) -> Result<Vec<RecordBatch>> {
    let key = key.iter().map(|name| Ok(batch.column(batch.schema_ref().index_of(name)?).clone()));
    let mut shares = vec![Vec::new(); peers];
    for (row, group) in groups_of(&key.collect::<Result<Vec<_>>>()?)?.into_iter().enumerate() {
        shares[owners[usize::from(group)]].push(row as u32);
    }
    shares.into_iter().map(|rows| Ok(take_record_batch(batch, &UInt32Array::from(rows))?)).collect()
}
