//! Writes rows as JSON, with arrow-json but for the values that Spark spells otherwise.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::{
    array::{Array, AsArray, BinaryArray, Float64Array, MapArray, RecordBatch, StringArray, StructArray},
    buffer::OffsetBuffer,
    compute::cast,
    datatypes::{DataType, Decimal128Type, Field, FieldRef, Float32Type, Float64Type},
    error::ArrowError,
    json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder},
};

use super::{TIMESTAMP_FORMAT, bytes, is_binary, quick};

const SAMPLED_ROWS: usize = 64;
const MOST_RESERVED: usize = 4 << 20;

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
        // A buffer that grows by doubling is copied again and again.
        if row == SAMPLED_ROWS {
            data.reserve((data.len() / row * rows.len()).min(MOST_RESERVED));
        }
        encoder.encode(row, &mut data);
        ends.push(i32::try_from(data.len()).map_err(|_| ArrowError::OffsetOverflowError(data.len()))?);
    }
    BinaryArray::try_new(OffsetBuffer::new(ends.into()), data.into(), None)
}

/// Each value as Spark's `to_json` gives it. Its times and the keys of its maps must be text.
pub fn as_spark(values: &dyn Array, omits_nulls: bool) -> Result<StringArray, ArrowError> {
    let field = Arc::new(Field::new("", values.data_type().clone(), true));
    let options =
        EncoderOptions::default().with_explicit_nulls(!omits_nulls).with_encoder_factory(Arc::new(SparkSpellings));
    let mut encoder = make_encoder(&field, values, &options)?;
    let text = |row: usize| {
        let mut text = Vec::new();
        values.is_valid(row).then(|| encoder.encode(row, &mut text))?;
        String::from_utf8(text).ok()
    };
    Ok((0..values.len()).map(text).collect())
}

/// As Java prints it: with an exponent below a thousandth, and from ten million on.
pub fn java_float<F: fmt::Display + fmt::LowerExp>(float: F) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    match format!("{float:e}").split_once('e') {
        None => float.to_string().replace("inf", "Infinity"),
        Some((_, "-3" | "-2" | "-1" | "0" | "1" | "2" | "3" | "4" | "5" | "6")) => with_point(&float.to_string()),
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
    }
}

#[derive(Debug)]
struct SparkSpellings;

impl EncoderFactory for SparkSpellings {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let number = |text: String| {
            if text.ends_with(|last: char| last.is_ascii_digit()) { text } else { format!("\"{text}\"") }
        };
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            DataType::Float32 => {
                Box::new(Spelled(move |row| number(java_float(array.as_primitive::<Float32Type>().value(row)))))
            }
            DataType::Float64 => {
                Box::new(Spelled(move |row| number(java_float(array.as_primitive::<Float64Type>().value(row)))))
            }
            DataType::Decimal128(_, scale) => Box::new(Spelled(move |row| {
                let decimals = array.as_primitive::<Decimal128Type>();
                let digits = decimals.value(row).unsigned_abs().to_string();
                match (digits.len() as i32 - 1 - i32::from(*scale), digits.split_at(1)) {
                    (-6.., _) => decimals.value_as_string(row),
                    (exponent, (first, rest)) => {
                        let sign = if decimals.value(row) < 0 { "-" } else { "" };
                        format!("{sign}{first}{}{rest}E{exponent}", if rest.is_empty() { "" } else { "." })
                    }
                }
            })),
            _ => return Spellings.make_default_encoder(field, array, options),
        };
        Ok(Some(NullableEncoder::new(encoder, array.logical_nulls())))
    }
}

struct Spelled<F>(F);

impl<F: Fn(usize) -> String> Encoder for Spelled<F> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0(index).as_bytes());
    }
}

/// arrow-json would leave out the nulls of a map along with those of a struct, and takes only text for its keys.
struct Entries<'a> {
    maps: &'a MapArray,
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let [start, end] = [index, index + 1].map(|place| self.maps.offsets()[place] as usize);
        out.push(b'{');
        for entry in start..end {
            out.extend((entry > start).then_some(b','));
            let key = out.len();
            self.keys.encode(entry, out);
            if out.get(key) != Some(&b'"') {
                let text = serde_json::Value::from(String::from_utf8_lossy(&out.split_off(key)));
                out.extend_from_slice(text.to_string().as_bytes());
            }
            out.push(b':');
            if self.values.is_null(entry) { out.extend_from_slice(b"null") } else { self.values.encode(entry, out) }
        }
        out.push(b'}');
    }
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
        } else if let Some(maps) = array.as_map_opt() {
            let [keys, values] = [maps.keys(), maps.values()].map(|part| make_encoder(field, part, options));
            Box::new(Entries { maps, keys: keys?, values: values? })
        } else if let Some(dictionary) =
            array.as_any_dictionary_opt().filter(|dictionary| dictionary.values().null_count() > 0)
        {
            Box::new(Dictionary {
                keys: dictionary.normalized_keys(),
                values: make_encoder(field, dictionary.values(), options)?,
            })
        } else if let Some(encoder) = quick::encoder(array)? {
            encoder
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
