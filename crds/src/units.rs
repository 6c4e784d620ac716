//! Durations, sizes and loosely typed values, as manifests spell them.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

pub(crate) const SPAN_PATTERN: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+$";
pub(crate) const SIZE_PATTERN: &str = r"^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$";

/// Keeps every sum of a time and a duration far from overflow.
const LONGEST_SPAN: Duration = Duration::from_secs(3650 * 86_400);

/// A duration in whole milliseconds, written `200ms` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub fn as_millis(self) -> i64 {
        self.0.as_millis() as i64
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        // humantime also knows spaces, and `M` for months: the CRD's pattern allows neither.
        let known_units = text.starts_with(|c: char| c.is_ascii_digit())
            && text
                .split(|c: char| c.is_ascii_digit() || c == '.')
                .all(|unit| ["", "ms", "s", "m", "h", "d"].contains(&unit))
            && text.ends_with(char::is_alphabetic);
        match humantime::parse_duration(text) {
            Ok(span) if known_units && span > LONGEST_SPAN => Err(format!("`{text}` is too long; use 3650d at most")),
            Ok(span) if known_units && span.subsec_nanos() % 1_000_000 == 0 => Ok(Self(span)),
            _ => Err(format!("`{text}` is not a duration; write whole milliseconds as 200ms, 5s, 10m or 1h30m")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.as_millis();
        let units = [(3_600_000, "h"), (60_000, "m"), (1_000, "s")];
        match units.into_iter().find(|(size, _)| millis > 0 && millis % size == 0) {
            Some((size, unit)) => write!(f, "{}{unit}", millis / size),
            None => write!(f, "{millis}ms"),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Scalar::deserialize(deserializer)?.0).map_err(D::Error::custom)
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": SPAN_PATTERN})
    }
}

/// Reads a Kubernetes quantity such as `250m`, `1.5` or `64Mi`. Negative ones are refused.
pub fn parse_quantity(text: &str) -> Option<f64> {
    const KIBI: f64 = 1024.0;
    const SUFFIXES: [(&str, f64); 12] = [
        ("Ki", KIBI),
        ("Mi", KIBI * KIBI),
        ("Gi", KIBI * KIBI * KIBI),
        ("Ti", KIBI * KIBI * KIBI * KIBI),
        ("Pi", KIBI * KIBI * KIBI * KIBI * KIBI),
        ("m", 1e-3),
        ("k", 1e3),
        ("M", 1e6),
        ("G", 1e9),
        ("T", 1e12),
        ("P", 1e15),
        ("", 1.0),
    ];
    let (number, factor) = SUFFIXES.iter().find_map(|(suffix, factor)| Some((text.strip_suffix(suffix)?, factor)))?;
    let value = number.parse::<f64>().ok()? * factor;
    (value.is_finite() && value >= 0.0).then_some(value)
}

/// A number of bytes, written `64Mi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub const fn mebibytes(count: u64) -> Self {
        Self(count << 20)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        // `64m` is a valid quantity, but it means thousandths of a byte.
        match parse_quantity(text) {
            Some(bytes) if !text.ends_with('m') => Ok(Self(bytes as u64)),
            _ => Err(format!("`{text}` is not a size; write it as 512Ki, 64Mi or 1Gi")),
        }
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Scalar::deserialize(deserializer)?.0).map_err(D::Error::custom)
    }
}

impl JsonSchema for ByteSize {
    fn schema_name() -> Cow<'static, str> {
        "ByteSize".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true, "pattern": SIZE_PATTERN})
    }
}

/// A string that a manifest may also give as an unquoted number or boolean.
#[derive(Clone, PartialEq, Eq, Serialize)]
pub struct Scalar(pub String);

/// Passwords travel in these, so they never print.
impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            value @ (Value::Bool(_) | Value::Number(_)) => Ok(Self(value.to_string())),
            _ => Err(D::Error::custom("expected a string, a number or a boolean")),
        }
    }
}

impl JsonSchema for Scalar {
    fn schema_name() -> Cow<'static, str> {
        "Scalar".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_documented() {
        for (text, millis) in [("200ms", 200), ("10m", 600_000), ("1h30m", 5_400_000), ("1.5s", 1_500), ("0s", 0)] {
            assert_eq!(Span::parse(text), Ok(Span::millis(millis)), "{text}");
        }
        for text in ["", "0", "5", "1M", "1 s", "-1s", "1sec", "0.5ms", "s", "9999d", "99999999999999999999h"] {
            assert!(Span::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_printed_duration_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let span = Span::millis(random.u64(..1_000) * [1, 1_000, 60_000][random.usize(..3)]);
            assert_eq!(Span::parse(&span.to_string()), Ok(span));
        }
    }

    #[test]
    fn sizes_are_kubernetes_quantities() {
        for (text, bytes) in [("64Mi", 64 << 20), ("1.5Gi", 3 << 29), ("2k", 2_000), ("1024", 1_024)] {
            assert_eq!(ByteSize::parse(text), Ok(ByteSize(bytes)), "{text}");
        }
        for text in ["64MB", "64m", "-1", "NaN", "inf", ""] {
            assert!(ByteSize::parse(text).is_err(), "{text}");
        }
    }
}
