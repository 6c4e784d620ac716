//! Writes rows as JSON, with arrow-json but for the values that Spark spells otherwise.

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::{
    array::{Array, AsArray, BinaryArray, Float64Array, RecordBatch, StructArray},
    buffer::OffsetBuffer,
    compute::cast,
    datatypes::{DataType, Field, FieldRef},
    error::ArrowError,
    json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder},
};

use super::{TIMESTAMP_FORMAT, bytes, is_binary};

/// Without the spellings below.
static PLAIN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

pub(super) fn rows(batch: &RecordBatch) -> Result<BinaryArray, ArrowError> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_timestamp_format(TIMESTAMP_FORMAT.to_owned())
        .with_encoder_factory(Arc::new(Spellings));
    let mut encoder = make_encoder(&field, &rows, &options)?;
    let mut data = Vec::new();
    let mut ends = Vec::with_capacity(rows.len() + 1);
    ends.push(0);
    for row in 0..rows.len() {
        encoder.encode(row, &mut data);
        ends.push(i32::try_from(data.len()).map_err(|_| ArrowError::OffsetOverflowError(data.len()))?);
    }
    BinaryArray::try_new(OffsetBuffer::new(ends.into()), data.into(), None)
}

#[derive(Debug)]
struct Spellings;

impl EncoderFactory for Spellings {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = if is_binary(array.data_type()) {
            Box::new(Base64(bytes(&array.slice(0, array.len()))?))
        } else if array.data_type().is_floating() {
            let values: Float64Array = cast(array, &DataType::Float64)?.as_primitive().clone();
            if values.values().iter().all(|value| value.is_finite()) {
                return Ok(None);
            }
            Box::new(Floats { values, finite: make_encoder(field, array, &PLAIN)? })
        } else if let Some(dictionary) =
            array.as_any_dictionary_opt().filter(|dictionary| dictionary.values().null_count() > 0)
        {
            Box::new(Dictionary {
                keys: dictionary.normalized_keys(),
                values: make_encoder(field, dictionary.values(), options)?,
            })
        } else {
            return Ok(None);
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

/// arrow-json would write hex.
struct Base64(BinaryArray);

impl Encoder for Base64 {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let value = self.0.value(index);
        out.push(b'"');
        let start = out.len();
        out.resize(start + value.len().div_ceil(3) * 4, 0);
        let _ = BASE64_STANDARD.encode_slice(value, &mut out[start..]);
        out.push(b'"');
    }
}

/// arrow-json would write null for a float that is not finite.
struct Floats<'a> {
    values: Float64Array,
    finite: NullableEncoder<'a>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        match self.values.value(index) {
            f64::INFINITY => out.extend_from_slice(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend_from_slice(b"\"-Infinity\""),
            value if value.is_nan() => out.extend_from_slice(b"\"NaN\""),
            _ => self.finite.encode(index, out),
        }
    }
}

/// arrow-json would write what lies beneath a null among a dictionary's values.
struct Dictionary<'a> {
    keys: Vec<usize>,
    values: NullableEncoder<'a>,
}

impl Encoder for Dictionary<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        self.values.encode(self.keys[index], out);
    }
}
