//! Builds Parquet files on the executor's volume, for any number of partitions.
//!
//! A Parquet writer takes far more memory than its rows, so only one is open at a time. The first partition, which is
//! mostly the only one, goes straight to it, and the others wait in a spool.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array},
        compute::take_record_batch,
        datatypes::{DataType, Fields, Float32Type, Float64Type, Schema},
    },
    parquet::{
        arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
        basic::Compression,
        errors::ParquetError,
        file::properties::WriterProperties,
    },
};
use tempfile::{NamedTempFile, TempPath};
use weir_protocol::{Error, Result, chain};

use super::{
    spool::{Groups, RowSpool},
    statistics::{self, Statistics},
};

/// A file's size is looked at after so many rows.
const ROWS_AT_ONCE: usize = 2_048;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub compression: Compression,
    /// What may wait in memory. A row group holds up to twice that.
    pub buffer: usize,
    /// At this size a partition's file is closed, and another begun.
    pub largest_file: usize,
    /// A table has a schema of its own.
    pub has_arrow_schema: bool,
}

pub(crate) struct Built {
    pub partition: usize,
    pub file: TempPath,
    pub bytes: u64,
    pub rows: u64,
    pub statistics: Vec<Statistics>,
}

pub(crate) struct ParquetFiles {
    first: Option<usize>,
    others: RowSpool,
    builder: Builder,
}

impl ParquetFiles {
    pub fn new(folder: &Path, options: Options) -> Self {
        let builder = Builder { folder: folder.to_owned(), options, open: None, built: Vec::new() };
        Self { first: None, others: RowSpool::new(folder, options.buffer), builder }
    }

    /// All batches must have the same columns.
    pub fn add(&mut self, batch: &RecordBatch, mut partitions: Groups) -> Result<()> {
        let largest = || partitions.iter().max_by_key(|(_, rows)| rows.len()).map(|(partition, _)| *partition);
        self.first = self.first.or_else(largest);
        match self.first.and_then(|first| partitions.remove_entry(&first)) {
            Some((first, rows)) if rows.len() == batch.num_rows() => self.builder.write(first, batch)?,
            Some((first, rows)) => self.builder.write(first, &take_record_batch(batch, &UInt32Array::from(rows))?)?,
            None => {}
        }
        self.others.add(batch, partitions)
    }

    pub fn finish(mut self) -> Result<Vec<Built>> {
        self.builder.close()?;
        for partition in self.others.groups() {
            self.others.rows(partition).try_for_each(|rows| self.builder.write(partition, &rows?))?;
            self.builder.close()?;
        }
        Ok(self.builder.built)
    }
}

struct Builder {
    folder: PathBuf,
    options: Options,
    open: Option<OpenFile>,
    built: Vec<Built>,
}

struct OpenFile {
    partition: usize,
    path: TempPath,
    writer: ArrowWriter<File>,
    columns: Fields,
    /// By column. Parquet's bounds leave NaN out, which Spark takes for the largest number.
    has_nan: Vec<bool>,
}

impl Builder {
    fn write(&mut self, partition: usize, rows: &RecordBatch) -> Result<()> {
        for start in (0..rows.num_rows()).step_by(ROWS_AT_ONCE) {
            let rows = rows.slice(start, ROWS_AT_ONCE.min(rows.num_rows() - start));
            let open = match &mut self.open {
                Some(open) => open,
                none => none.insert(OpenFile::new(&self.folder, self.options, partition, rows.schema_ref().fields())?),
            };
            open.has_nan.iter_mut().zip(rows.columns()).for_each(|(seen, column)| *seen |= has_nan(column));
            let writer = &mut open.writer;
            writer.write(&rows).map_err(failure)?;
            // Pages that are still open count in full, so only a flush tells the size. The margin bounds such flushes.
            let (written, pending) = (writer.bytes_written(), writer.in_progress_size());
            let may_be_full =
                written + pending >= self.options.largest_file && pending >= self.options.largest_file / 4;
            if may_be_full || writer.memory_size() > 2 * self.options.buffer {
                writer.flush().map_err(failure)?;
            }
            if writer.bytes_written() >= self.options.largest_file {
                self.close()?;
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let Some(OpenFile { partition, path, writer, columns, has_nan }) = self.open.take() else { return Ok(()) };
        let footer = writer.close().map_err(failure)?;
        if has_nan.contains(&true) {
            statistics::hide_float_bounds(&path, &footer, &columns, &has_nan).map_err(failure)?;
        }
        self.built.push(Built {
            partition,
            bytes: path.metadata()?.len(),
            file: path,
            rows: footer.file_metadata().num_rows() as u64,
            statistics: statistics::of(&footer, &columns, &has_nan),
        });
        Ok(())
    }
}

impl OpenFile {
    fn new(folder: &Path, options: Options, partition: usize, columns: &Fields) -> Result<Self> {
        let (file, path) = NamedTempFile::new_in(folder)?.into_parts();
        let settings = ArrowWriterOptions::new()
            .with_properties(WriterProperties::builder().set_compression(options.compression).build())
            .with_skip_arrow_metadata(!options.has_arrow_schema);
        let schema = Arc::new(Schema::new(columns.clone()));
        let writer = ArrowWriter::try_new_with_options(file, schema, settings).map_err(failure)?;
        Ok(Self { partition, path, writer, columns: columns.clone(), has_nan: vec![false; columns.len()] })
    }
}

fn has_nan(column: &ArrayRef) -> bool {
    match column.data_type() {
        DataType::Float32 => column.as_primitive::<Float32Type>().values().iter().any(|value| value.is_nan()),
        DataType::Float64 => column.as_primitive::<Float64Type>().values().iter().any(|value| value.is_nan()),
        DataType::Struct(_) => column.as_struct().columns().iter().any(has_nan),
        _ => false,
    }
}

/// It keeps the kind of a full disk.
pub(crate) fn failure(error: ParquetError) -> Error {
    std::io::Error::other(chain(&error)).into()
}
