//! Reads Parquet files under a job's own schema.

use std::{ops::Range, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, RecordBatch, new_null_array},
        datatypes::SchemaRef,
    },
    parquet::{
        arrow::{ProjectionMask, arrow_reader::ParquetRecordBatchReaderBuilder},
        file::reader::ChunkReader,
    },
};
use weir_crds::{columns::Column, suggest};

use super::types;

const BATCH_ROWS: usize = 2_048;

pub struct Parquet<F: ChunkReader + 'static>(ParquetRecordBatchReaderBuilder<F>);

impl<F: ChunkReader + 'static> Parquet<F> {
    pub fn open(file: F) -> Result<Self, String> {
        let opened = ParquetRecordBatchReaderBuilder::try_new(file);
        opened.map(Self).map_err(|error| format!("it is not a whole Parquet file ({error})"))
    }

    pub fn rows(&self) -> u64 {
        self.0.metadata().file_metadata().num_rows().max(0) as u64
    }

    /// Columns are matched by name, in any case. One that the file lacks is null, as after a change of schema.
    pub fn read(
        self,
        rows: Range<u64>,
        columns: &[Column],
    ) -> Result<impl Iterator<Item = Result<RecordBatch, String>> + Send + use<F>, String> {
        let (schema, stored) = (super::schema(columns), self.0.schema().clone());
        let find = |name: &str| {
            let loosely = || stored.fields().iter().position(|field| field.name().eq_ignore_ascii_case(name));
            stored.index_of(name).ok().or_else(loosely)
        };
        let places: Vec<Option<usize>> = columns.iter().map(|column| find(&column.name)).collect();
        if let Some(column) = columns.first().filter(|_| places.iter().all(Option::is_none)) {
            let hint = suggest(&column.name, stored.fields().iter().map(|field| field.name().as_str()));
            return Err(format!("it has none of the schema's columns, such as `{}`; {hint}", column.name));
        }
        for (field, place) in schema.fields().iter().zip(&places) {
            let found = place.map(|place| stored.field(place).data_type());
            if let Some(found) = found.filter(|found| !types::fits(found, field.data_type())) {
                return Err(format!(
                    "its column `{}` is {}; declare that in the schema",
                    field.name(),
                    types::sql_type(found)
                ));
            }
        }
        let names: Vec<Option<String>> =
            places.iter().map(|place| Some(stored.field((*place)?).name().clone())).collect();
        let required: Vec<bool> = columns.iter().map(|column| column.required).collect();
        let mask = ProjectionMask::roots(self.0.parquet_schema(), places.into_iter().flatten());

        // Whole row groups ahead of the range are left out, so that their bytes are not even fetched.
        let (mut skipped, groups) = (0, self.0.metadata().row_groups());
        let ahead = groups.iter().take_while(|group| {
            let is_ahead = skipped + group.num_rows() as u64 <= rows.start;
            skipped += if is_ahead { group.num_rows() as u64 } else { 0 };
            is_ahead
        });
        let chosen = (ahead.count()..groups.len()).collect();
        let reader = self.0.with_projection(mask).with_row_groups(chosen).with_batch_size(BATCH_ROWS);
        let reader = reader.with_offset((rows.start - skipped) as usize).with_limit((rows.end - rows.start) as usize);
        let batches = reader.build().map_err(|error| error.to_string())?;
        Ok(batches.map(move |batch| conform(&batch.map_err(|error| error.to_string())?, &schema, &names, &required)))
    }
}

fn conform(
    batch: &RecordBatch,
    schema: &SchemaRef,
    names: &[Option<String>],
    required: &[bool],
) -> Result<RecordBatch, String> {
    let columns = schema.fields().iter().zip(names).zip(required).map(|((field, name), required)| {
        let column = match name.as_ref().and_then(|name| batch.column_by_name(name)) {
            Some(column) => types::convert(column, field.data_type()),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        };
        match column.map_err(|error| format!("`{}`: {}", field.name(), error.strip_backtrace()))? {
            column if *required && column.null_count() > 0 => {
                Err(format!("`{}` is NOT NULL, but has no value", field.name()))
            }
            column => Ok(column),
        }
    });
    RecordBatch::try_new(Arc::clone(schema), columns.collect::<Result<_, _>>()?).map_err(|error| error.to_string())
}
