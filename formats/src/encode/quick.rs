//! Writes the commonest values as arrow-json does, and several times as fast.

use chrono::{DateTime, Datelike, Timelike};
use datafusion::arrow::{
    array::{Array, AsArray, Decimal128Array, Int64Array},
    compute::cast,
    datatypes::{DataType, TimeUnit},
    error::ArrowError,
    json::writer::Encoder,
};
use wide::u8x16;

use crate::times::YEARS;

/// `None` where it has no quicker way.
pub(super) fn encoder(array: &dyn Array) -> Result<Option<Box<dyn Encoder + '_>>, ArrowError> {
    Ok(Some(match array.data_type() {
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            Box::new(Texts(move |row| texts.value(row)))
        }
        DataType::Utf8View => {
            let texts = array.as_string_view();
            Box::new(Texts(move |row| texts.value(row)))
        }
        DataType::Timestamp(TimeUnit::Microsecond, None) => {
            let micros: Int64Array = cast(array, &DataType::Int64)?.as_primitive().clone();
            if !micros.values().iter().all(|micros| YEARS.contains(micros)) {
                return Ok(None);
            }
            Box::new(Times { micros, second: i64::MIN, text: [0; 20] })
        }
        DataType::Decimal128(precision, scale @ 0..=18) => {
            let values: &Decimal128Array = array.as_primitive();
            let limit = 10_u128.pow(u32::from(*precision).min(19));
            if !values.values().iter().all(|value| value.unsigned_abs() < limit) {
                return Ok(None);
            }
            Box::new(Decimals { values, scale: *scale as usize })
        }
        _ => return Ok(None),
    }))
}

struct Texts<F>(F);

impl<'a, F: Fn(usize) -> &'a str> Encoder for Texts<F> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let text = self.0(index);
        if needs_escapes(text.as_bytes()) {
            let _ = serde_json::to_writer(out, text);
            return;
        }
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

#[inline]
fn needs_escapes(text: &[u8]) -> bool {
    let in_chunk = |chunk: &[u8; 16]| {
        let bytes = u8x16::from(*chunk);
        let [quote, backslash, last_control] = [b'"', b'\\', 0x1f].map(u8x16::splat);
        (bytes.simd_eq(quote) | bytes.simd_eq(backslash) | bytes.min(last_control).simd_eq(bytes)).any()
    };
    match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().any(in_chunk) || in_chunk(last),
        None => text.iter().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')),
    }
}

/// In [`super::TIMESTAMP_FORMAT`]. Neighbours mostly share their second.
struct Times {
    micros: Int64Array,
    second: i64,
    /// Of that second, with the opening quote.
    text: [u8; 20],
}

impl Encoder for Times {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let micros = self.micros.value(index);
        let (second, fraction) = (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000) as u32);
        if second != self.second {
            let time = DateTime::from_timestamp(second, 0).unwrap_or_default().naive_utc();
            self.second = second;
            self.text = *b"\"0000-00-00T00:00:00";
            fill(&mut self.text[1..5], time.year() as u32);
            for (at, part) in
                [(6, time.month()), (9, time.day()), (12, time.hour()), (15, time.minute()), (18, time.second())]
            {
                fill(&mut self.text[at..at + 2], part);
            }
        }
        out.extend_from_slice(&self.text);
        if fraction == 0 {
            out.extend_from_slice(b"Z\"");
        } else if fraction % 1_000 == 0 {
            let mut end = *b".000Z\"";
            fill(&mut end[1..4], fraction / 1_000);
            out.extend_from_slice(&end);
        } else {
            let mut end = *b".000000Z\"";
            fill(&mut end[1..7], fraction);
            out.extend_from_slice(&end);
        }
    }
}

#[inline]
fn fill(digits: &mut [u8], mut number: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

/// Of up to 19 digits.
struct Decimals<'a> {
    values: &'a Decimal128Array,
    scale: usize,
}

impl Encoder for Decimals<'_> {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        let value = self.values.value(index);
        let mut digits = [b'0'; 19];
        let mut start = digits.len();
        let mut rest = value.unsigned_abs() as u64;
        while rest > 0 {
            start -= 1;
            digits[start] += (rest % 10) as u8;
            rest /= 10;
        }
        let point = digits.len() - self.scale;
        out.extend((value < 0).then_some(b'-'));
        out.extend_from_slice(&digits[start.min(point - 1)..point]);
        if self.scale > 0 {
            out.push(b'.');
            out.extend_from_slice(&digits[point..]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::{
        array::{ArrayRef, StringArray, StringViewArray, TimestampMicrosecondArray},
        datatypes::Field,
        json::writer::{EncoderOptions, make_encoder},
    };

    use super::*;

    #[test]
    fn whatever_it_writes_arrow_writes_too() {
        let mut random = fastrand::Rng::with_seed(5);
        let options = EncoderOptions::default().with_timestamp_format(crate::encode::TIMESTAMP_FORMAT.to_owned());
        let mut taken = 0;
        for round in 0..4_000 {
            let mut text = || {
                let odd = ['"', '\\', '\0', '\u{1f}', ' ', '\u{7f}', 'é', '😀', '/'];
                (0..random.usize(..40)).map(|_| *odd.get(random.usize(..200)).unwrap_or(&'a')).collect::<String>()
            };
            let texts = [(); 8].map(|()| text());
            let mut number = || {
                (random.i128(..) >> random.u32(62..128)) / [1, 1_000, 1_000_000][round % 3]
                    * [1, 1_000, 1_000_000][round % 3]
            };
            let numbers = [(); 4].map(|()| number());
            let array: ArrayRef = match round % 4 {
                0 => Arc::new(StringArray::from_iter_values(texts)),
                1 => Arc::new(StringViewArray::from_iter_values(texts)),
                2 => {
                    let near = numbers
                        .into_iter()
                        .flat_map(|micros| [0, 1_000].map(|more| (micros >> 6 << 6) as i64 / 64 + more));
                    Arc::new(TimestampMicrosecondArray::from_iter_values(near))
                }
                _ => {
                    let decimals = Decimal128Array::from_iter_values(numbers);
                    Arc::new(decimals.with_precision_and_scale(random.u8(20..=38), random.i8(-1..=19)).unwrap())
                }
            };
            let Some(mut quick) = encoder(&array).unwrap() else { continue };
            let field = Arc::new(Field::new("", array.data_type().clone(), true));
            let mut plain = make_encoder(&field, &array, &options).unwrap();
            for row in 0..array.len() {
                let mut written = [Vec::new(), Vec::new()];
                quick.encode(row, &mut written[0]);
                plain.encode(row, &mut written[1]);
                assert_eq!(String::from_utf8_lossy(&written[0]), String::from_utf8_lossy(&written[1]));
            }
            taken += 1;
        }
        assert!((3_000..4_000).contains(&taken), "{taken}");
    }
}
