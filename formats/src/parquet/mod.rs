//! Reads Parquet files under a job's own schema.

mod fit;
mod memory;
mod stored;

use std::{ops::Range, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, new_empty_array},
        datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit},
    },
    parquet::{
        arrow::{
            ProjectionMask,
            arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
        },
        basic::Type as Physical,
        errors::ParquetError,
        file::{
            metadata::{FileMetaData, ParquetMetaData},
            reader::ChunkReader,
        },
    },
};
use weir_crds::{columns::Column, suggest};
use weir_protocol::{Error, Result, refused};

pub use self::{
    fit::fit_rows,
    stored::{Misfit, StoredRows},
};
use self::{
    fit::{Fit, place_of},
    memory::{Metered, OpenPages},
    stored::{Layout, Supply},
};
use super::settings::Settings;

const BATCH_ROWS: u64 = 2_048;
const BATCH_BYTES: u64 = 4 << 20;

pub struct Parquet<F: ChunkReader + 'static> {
    builder: ParquetRecordBatchReaderBuilder<Metered<F>>,
    pages: Arc<OpenPages>,
}

impl<F: ChunkReader + 'static> Parquet<F> {
    /// Reading fails where it would take more than `budget` bytes at a time.
    pub fn open(file: F, budget: u64) -> Result<Self> {
        let footer = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).and_then(|footer| corrected(&footer));
        let footer = footer.map_err(|error| refused!("it is not a whole Parquet file ({error})"))?;
        let pages = Arc::new(OpenPages::new(footer.metadata(), budget));
        let file = Metered { file, pages: pages.clone() };
        Ok(Self { builder: ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer), pages })
    }

    pub fn rows(&self) -> u64 {
        self.builder.metadata().file_metadata().num_rows().max(0) as u64
    }

    /// Those that read all of it.
    pub(crate) fn columns(&self) -> Vec<Column> {
        fit::columns_for(self.builder.schema().fields())
    }

    /// Columns are matched by name, in any case. One that the file lacks is null, as after a change of schema.
    pub fn read(
        self,
        rows: Range<u64>,
        settings: &Settings,
    ) -> Result<impl Iterator<Item = Result<StoredRows>> + Send + use<F>> {
        let Self { builder, pages } = self;
        let settings = settings.clone();
        let stored = builder.schema().fields().clone();
        let places = settings.columns.iter().map(|column| place_of(&column.name, &stored));
        let places = places.collect::<Result<Vec<Option<usize>>>>()?;
        let in_no_folder = settings.columns.iter().find(|column| settings.folder_of(column).is_none());
        if let Some(column) = in_no_folder
            && places.iter().all(Option::is_none)
        {
            let hint = suggest(&column.name, stored.iter().map(|field| field.name().as_str()));
            return Err(refused!("it has none of the schema's columns, such as `{}`; {hint}", column.name));
        }
        let longest = (rows.end - rows.start).min(BATCH_ROWS) as usize;
        let mut supplies = Vec::new();
        for (column, place) in settings.columns.iter().zip(&places) {
            supplies.push(match place.map(|place| &stored[place]) {
                // Even a file without rows must have the right types.
                Some(field) => {
                    Fit::new(column, &settings.times).column(&new_empty_array(field.data_type()), column)?;
                    Supply::Stored(field.name().clone())
                }
                None => Supply::Constant(constant(column, &settings, longest)?),
            });
        }
        let mask = ProjectionMask::roots(builder.parquet_schema(), places.into_iter().flatten());

        // Whole row groups ahead of the range are left out, so that their bytes are not even fetched.
        let mut skipped = 0;
        let groups = builder.metadata().row_groups();
        let ahead = groups.iter().take_while(|group| {
            let is_ahead = skipped + group.num_rows() as u64 <= rows.start;
            skipped += if is_ahead { group.num_rows() as u64 } else { 0 };
            is_ahead
        });
        let chosen = ahead.count()..groups.len();
        let row_bytes = groups[chosen.clone()].iter().map(|group| memory::row_bytes(group, &mask)).max().unwrap_or(0);
        if row_bytes > pages.budget {
            return Err(memory::too_large(pages.budget));
        }
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS) as usize;
        let reader = builder.with_projection(mask).with_row_groups(chosen.collect()).with_batch_size(batch_rows);
        let reader = reader.with_offset((rows.start - skipped) as usize).with_limit((rows.end - rows.start) as usize);
        let batches = reader.build().map_err(Error::refused)?;
        let layout = Arc::new(Layout { settings, supplies });
        Ok(batches.flat_map(move |batch| match batch {
            Ok(batch) => StoredRows::cut(batch, layout.clone()),
            Err(error) => vec![Err(pages.refusal().unwrap_or_else(|| Error::refused(error)))],
        }))
    }
}

fn constant(column: &Column, settings: &Settings, rows: usize) -> Result<ArrayRef> {
    let mut builder = settings.builder(column);
    (0..rows).try_for_each(|_| builder.push_missing())?;
    builder.finish().map_err(Error::refused)
}

/// Early writers left the footer's count of rows at 0, and the reader goes by it. And it would take INT96, which is
/// Spark's timestamp, for nanoseconds, which wrap outside the years 1677 to 2262.
fn corrected(footer: &ArrowReaderMetadata) -> Result<ArrowReaderMetadata, ParquetError> {
    let mut metadata = footer.metadata().clone();
    let file = footer.metadata().file_metadata();
    let groups = footer.metadata().row_groups();
    let rows =
        groups.iter().try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()).filter(|sum| *sum >= rows));
    let rows = rows.ok_or_else(|| ParquetError::General("a row group has no valid count of rows".to_owned()))?;
    if rows != file.num_rows() {
        let file = FileMetaData::new(
            file.version(),
            rows,
            file.created_by().map(str::to_owned),
            file.key_value_metadata().cloned(),
            file.schema_descr_ptr(),
            file.column_orders().cloned(),
        );
        metadata = Arc::new(ParquetMetaData::new(file, groups.to_vec()));
    }
    let mut leaves = footer.parquet_schema().columns().iter().map(|column| column.physical_type());
    let fields: Fields = footer.schema().fields().iter().map(|field| as_read(field, &mut leaves)).collect();
    let mut options = ArrowReaderOptions::new();
    if fields != *footer.schema().fields() {
        options = options.with_schema(Arc::new(Schema::new(fields)));
    }
    ArrowReaderMetadata::try_new(metadata, options)
}

/// Texts are read as views, so that one which a dictionary repeats takes no memory until its rows have been cut to size.
/// `leaves` are the types of the file's columns, from this field's first on.
fn as_read(field: &FieldRef, leaves: &mut dyn Iterator<Item = Physical>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| as_read(field, leaves)).collect()),
        DataType::List(item) => DataType::List(as_read(item, leaves)),
        DataType::LargeList(item) => DataType::LargeList(as_read(item, leaves)),
        DataType::ListView(item) => DataType::ListView(as_read(item, leaves)),
        DataType::LargeListView(item) => DataType::LargeListView(as_read(item, leaves)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(as_read(item, leaves), *size),
        DataType::Map(entries, sorted) => DataType::Map(as_read(entries, leaves), *sorted),
        leaf => match (leaves.next(), leaf) {
            (Some(Physical::INT96), _) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            (Some(Physical::BYTE_ARRAY), _) => as_view(leaf),
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn as_view(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::Dictionary(_, values) if as_view(values) != **values => as_view(values),
        other => other.clone(),
    }
}
