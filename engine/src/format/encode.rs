//! Encodes rows for sinks.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, StructArray},
    buffer::OffsetBuffer,
    compute::{CastOptions, cast_with_options},
    csv,
    datatypes::{DataType, Field, FieldRef},
    error::ArrowError,
    json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder},
    util::display::FormatOptions,
};
use weir_crds::{CsvOptions, SinkFormat};

/// A time without a zone is UTC, and says so.
const TIMESTAMP_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.fZ";

pub const DISPLAY: FormatOptions<'static> = FormatOptions::new().with_timestamp_format(Some(TIMESTAMP_FORMAT));

/// One record for each row: a JSON object or, for `Text`, the only column.
pub fn records(format: SinkFormat, batch: &RecordBatch) -> Result<BinaryArray, ArrowError> {
    match (format, batch.columns()) {
        (SinkFormat::Text, [column]) => bytes(column),
        (SinkFormat::Text, columns) => Err(ArrowError::InvalidArgumentError(format!(
            "Text writes one column, and there are {}; select one in a step, or use Json",
            columns.len()
        ))),
        _ => json(batch),
    }
}

/// Binary values as they are, and others as text.
pub fn bytes(column: &ArrayRef) -> Result<BinaryArray, ArrowError> {
    let options = CastOptions { safe: false, format_options: DISPLAY };
    let text = if is_binary(column.data_type()) {
        column.clone()
    } else {
        cast_with_options(column, &DataType::Utf8, &options)?
    };
    Ok(cast_with_options(&text, &DataType::Binary, &options)?.as_binary().clone())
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
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, column)| {
        let base64 = || {
            let texts: StringArray = bytes(column)?.iter().map(|value| Some(BASE64_STANDARD.encode(value?))).collect();
            Ok::<ArrayRef, ArrowError>(Arc::new(texts))
        };
        Ok((field.name(), if is_binary(column.data_type()) { base64()? } else { column.clone() }))
    });
    let batch = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>, ArrowError>>()?)?;
    let mut writer = csv::WriterBuilder::new()
        .with_header(header)
        .with_delimiter(options.delimiter.as_ref().and_then(|text| text.bytes().next()).unwrap_or(b','))
        .with_timestamp_format(TIMESTAMP_FORMAT.to_owned())
        .build(Vec::new());
    writer.write(&batch)?;
    Ok(writer.into_inner())
}

fn json(batch: &RecordBatch) -> Result<BinaryArray, ArrowError> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_timestamp_format(TIMESTAMP_FORMAT.to_owned())
        .with_encoder_factory(Arc::new(Base64));
    let mut encoder = make_encoder(&field, &rows, &options)?;
    let (mut data, mut ends) = (Vec::new(), Vec::with_capacity(rows.len() + 1));
    ends.push(0);
    for row in 0..rows.len() {
        encoder.encode(row, &mut data);
        ends.push(i32::try_from(data.len()).map_err(|_| ArrowError::OffsetOverflowError(data.len()))?);
    }
    BinaryArray::try_new(OffsetBuffer::new(ends.into()), data.into(), None)
}

fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_))
}

/// Writes binary values as base64, as Spark does and as weir reads them. arrow-json would write hex.
#[derive(Debug)]
struct Base64;

struct Base64Values(BinaryArray);

impl EncoderFactory for Base64 {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !is_binary(array.data_type()) {
            return Ok(None);
        }
        let values = Base64Values(bytes(&array.slice(0, array.len()))?);
        Ok(Some(NullableEncoder::new(Box::new(values), array.nulls().cloned())))
    }
}

impl Encoder for Base64Values {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let value = self.0.value(index);
        out.push(b'"');
        let start = out.len();
        out.resize(start + value.len().div_ceil(3) * 4, 0);
        let _ = BASE64_STANDARD.encode_slice(value, &mut out[start..]);
        out.push(b'"');
    }
}
