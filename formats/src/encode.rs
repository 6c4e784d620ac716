//! Encodes rows for sinks.

mod json;
mod quick;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray},
    compute::{CastOptions, cast, cast_with_options},
    csv,
    datatypes::DataType,
    error::ArrowError,
    util::{display::FormatOptions, pretty::pretty_format_batches_with_options},
};
use weir_crds::{CsvOptions, SinkFormat};

pub use self::json::{as_spark, java_float};
use crate::{printable, types::sql_type};

/// A time without a zone is UTC, and says so.
const TIMESTAMP_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.fZ";

const DISPLAY: FormatOptions<'static> =
    FormatOptions::new().with_display_error(false).with_timestamp_format(Some(TIMESTAMP_FORMAT));

/// One record for each row: a JSON object or, for `Text`, the only column.
pub fn records(format: SinkFormat, batch: &RecordBatch) -> Result<BinaryArray, ArrowError> {
    printable::check(batch)?;
    match (format, batch.columns()) {
        (SinkFormat::Text, [column]) => bytes(column),
        (SinkFormat::Text, columns) => Err(ArrowError::InvalidArgumentError(format!(
            "Text writes one column, and there are {}; select one in a step, or use Json",
            columns.len()
        ))),
        (SinkFormat::Json, _) => json::rows(batch),
        (SinkFormat::Csv | SinkFormat::Parquet, _) => {
            Err(ArrowError::InvalidArgumentError(format!("{format:?} is for files")))
        }
        (SinkFormat::Avro | SinkFormat::Protobuf, _) => {
            Err(ArrowError::InvalidArgumentError(format!("{format:?} is for kafka")))
        }
    }
}

/// The rows as JSON, without weir's own columns, for a dead letter or a message. A time that cannot be printed is given as its number.
pub fn evidence(batch: &RecordBatch) -> Result<BinaryArray, ArrowError> {
    let is_the_users = |place: &usize| !batch.schema_ref().field(*place).name().starts_with("weir ");
    let batch = &batch.project(&(0..batch.num_columns()).filter(is_the_users).collect::<Vec<_>>())?;
    if printable::check(batch).is_ok() {
        return json::rows(batch);
    }
    let rows = (0..batch.num_rows()).map(|row| json::rows(&printable::with_numbers(&batch.slice(row, 1))?));
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    Ok(BinaryArray::from_iter_values(rows.iter().map(|row| row.value(0))))
}

/// For a terminal, which would obey the control characters of a value.
pub fn table(batches: &[RecordBatch]) -> Result<String, ArrowError> {
    batches.iter().try_for_each(printable::check)?;
    let table = pretty_format_batches_with_options(batches, &DISPLAY)?.to_string();
    Ok(table.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}"))
}

/// Binary values as they are, and others as text.
pub fn bytes(column: &ArrayRef) -> Result<BinaryArray, ArrowError> {
    printable::check_column("a value", column)?;
    let options = CastOptions { safe: false, format_options: DISPLAY };
    let text = if is_binary(column.data_type()) {
        column.clone()
    } else {
        cast_with_options(column, &DataType::Utf8, &options)?
    };
    let bytes = cast_with_options(&text, &DataType::Binary, &options)?;
    let bytes: &BinaryArray = bytes.as_binary();
    // A function such as nullif leaves the old value beneath its null, where `value` would still find it.
    let hides_bytes = |row| bytes.is_null(row) && bytes.value_length(row) > 0;
    Ok(if bytes.null_count() > 0 && (0..bytes.len()).any(hides_bytes) { bytes.iter().collect() } else { bytes.clone() })
}

/// Each record, then a newline. A null is an empty line.
pub fn lines(records: &BinaryArray) -> Vec<u8> {
    let offsets = records.value_offsets();
    let mut text = Vec::with_capacity((offsets[records.len()] - offsets[0]) as usize + records.len());
    for record in records {
        text.extend_from_slice(record.unwrap_or_default());
        text.push(b'\n');
    }
    text
}

pub fn csv(batch: &RecordBatch, options: &CsvOptions, header: bool) -> Result<Vec<u8>, ArrowError> {
    printable::check(batch)?;
    let escapes = options.escape_formulas == Some(true);
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let mut name = field.name().clone();
        let mut column = column.clone();
        if is_binary(column.data_type()) {
            let texts: StringArray = bytes(&column)?.iter().map(|value| Some(BASE64_STANDARD.encode(value?))).collect();
            column = Arc::new(texts);
        }
        if escapes {
            name = no_formula(&name);
        }
        if escapes && sql_type(column.data_type()) == "STRING" {
            let texts = cast(&column, &DataType::Utf8)?;
            column =
                Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(no_formula)).collect::<StringArray>());
        }
        columns.push((name, column));
    }
    let mut writer = csv::WriterBuilder::new()
        .with_header(header)
        .with_delimiter(options.delimiter.as_ref().and_then(|text| text.bytes().next()).unwrap_or(b','))
        .with_timestamp_format(TIMESTAMP_FORMAT.to_owned())
        .build(Vec::new());
    writer.write(&RecordBatch::try_from_iter(columns)?)?;
    Ok(writer.into_inner())
}

/// A spreadsheet takes a cell that begins with an apostrophe for text.
fn no_formula(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

fn is_binary(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_binary(values),
        _ => matches!(
            data_type,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_)
        ),
    }
}
