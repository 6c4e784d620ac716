//! Turns the staged rows of one roll into a table's files, on the executor's volume.

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use tempfile::TempPath;
use weir_protocol::Result;

use super::{
    DataFile, Written,
    fit::{Fit, Rows},
    partitions::Partitions,
    upserts::LastChanges,
};
use crate::sink::{
    SinkContext,
    parquet::{Built, Options, ParquetFiles},
    staged::Batches,
};

pub(super) struct Roll {
    pub context: SinkContext,
    pub fit: Fit,
    pub table_id: String,
    pub claim: String,
    pub staged_bytes: u64,
    pub roll_size: usize,
}

/// The list of a roll's files, and where each lies for now: the data files, and then the deletes.
pub(super) struct Files {
    pub written: Written,
    pub local: Vec<TempPath>,
}

impl Roll {
    pub fn build(self, first: RecordBatch, mut rest: Batches) -> Result<Files> {
        let Self { context, fit, .. } = &self;
        let options = Options {
            compression: fit.table.compression,
            buffer: context.buffer,
            // A roll is a little over its size, and what is over is no file of its own.
            largest_file: self.roll_size.saturating_add(self.roll_size / 4),
            has_arrow_schema: false,
        };
        let mut data = ParquetFiles::new(&context.folder, options);
        let mut deletes = ParquetFiles::new(&context.folder, options);
        let mut partitions = Partitions::default();
        let mut write = |staged: &RecordBatch| {
            if !fit.key.is_empty() {
                deletes.add(&fit.keys(staged)?, [(0, (0..staged.num_rows() as u32).collect())].into())?;
            }
            let Rows { rows, partition } = fit.live_rows(staged)?;
            data.add(&fit.contents(&rows)?, partitions.group(&rows, &fit.table.partitioning, &partition)?)
        };
        let mut changes = LastChanges::new(fit.key.clone(), &context.folder, context.buffer, self.staged_bytes);
        let mut rejected = 0;
        let mut next = Some(first);
        while let Some(staged) = next {
            // The table may have become stricter since the rows were staged.
            let (staged, _) = context.encode(staged, &mut rejected, |rows| fit.check(rows).map(|()| rows.clone()))?;
            if fit.key.is_empty() { write(&staged) } else { changes.add(&staged) }?;
            next = rest.next_batch()?;
        }
        changes.finish(write)?;
        let (data, deletes) = (data.finish()?, deletes.finish()?);
        Ok(self.list(data, deletes, &partitions, rejected))
    }

    fn list(self, data: Vec<Built>, deletes: Vec<Built>, partitions: &Partitions, rejected: u64) -> Files {
        let Fit { table, columns, key, .. } = self.fit;
        let mut local = Vec::new();
        let mut describe = |built: Built, is_data: bool| {
            let partition = is_data.then(|| &partitions.all[built.partition]);
            let (folder, stem) = partition.map_or(("", "deletes"), |partition| (&partition.folder, "part"));
            let path = format!("{}{folder}{stem}-{}-{}.parquet", table.data_folder, self.claim, local.len());
            local.push(built.file);
            let partition = partition.map(|partition| partition.values.clone()).unwrap_or_default();
            DataFile { path, bytes: built.bytes, rows: built.rows, partition, statistics: built.statistics }
        };
        let data = data.into_iter().map(|built| describe(built, true)).collect();
        let deletes = deletes.into_iter().map(|built| describe(built, false)).collect();
        let written = Written {
            table_id: self.table_id,
            location: table.location,
            spec_id: table.spec_id,
            partitioning: table.partitioning,
            columns,
            key,
            data,
            deletes,
            claim: self.claim,
            rejected,
        };
        Files { written, local }
    }
}

impl Written {
    pub(super) fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.data.iter().chain(&self.deletes)
    }

    pub(super) fn largest_partition_bytes(&self) -> u64 {
        let mut bytes: BTreeMap<&str, u64> = BTreeMap::new();
        for file in &self.data {
            *bytes.entry(file.path.rsplit_once('/').map_or("", |(folder, _)| folder)).or_default() += file.bytes;
        }
        bytes.into_values().max().unwrap_or(0)
    }
}
