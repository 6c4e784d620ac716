//! Encodes a field's default as a writer would have, so that it is read as any other value is.

use serde_json::Value;
use weir_protocol::varint;

use super::schema::{Schema, Type};

/// A record's default may be made of its fields' defaults, and so of itself.
const DEEPEST: usize = 16;

/// `None` for a default that does not fit its type.
pub(super) fn encode(schema: &Schema, kind: &Type, default: &Value) -> Option<Vec<u8>> {
    let mut encoder = Encoder { schema, bytes: Vec::new() };
    encoder.value(kind, default, 0).map(|()| encoder.bytes)
}

struct Encoder<'a> {
    schema: &'a Schema,
    bytes: Vec<u8>,
}

impl Encoder<'_> {
    fn value(&mut self, kind: &Type, value: &Value, depth: usize) -> Option<()> {
        if depth > DEEPEST {
            return None;
        }
        // Each character of such a default stands for one byte.
        let raw = || value.as_str()?.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<u8>>>();
        let float = || value.as_f64().or_else(|| value.as_str()?.parse().ok());
        match self.schema.resolve(kind) {
            Type::Null | Type::Named(_) => value.as_null()?,
            Type::Boolean => self.bytes.push(value.as_bool()?.into()),
            Type::Int | Type::Long | Type::Time(_) => self.long(value.as_i64()?),
            Type::Float => self.bytes.extend((float()? as f32).to_le_bytes()),
            Type::Double => self.bytes.extend(float()?.to_le_bytes()),
            Type::String | Type::UuidText => self.sized(value.as_str()?.as_bytes()),
            Type::Bytes | Type::Opaque | Type::Decimal { size: None, .. } => self.sized(&raw()?),
            Type::Fixed(size) | Type::Decimal { size: Some(size), .. } => {
                self.bytes.extend(raw().filter(|bytes| bytes.len() == *size)?)
            }
            Type::Uuid => self.bytes.extend(raw().filter(|bytes| bytes.len() == 16)?),
            Type::Enum(symbols) => self.long(symbols.iter().position(|symbol| value == symbol)? as i64),
            Type::Array(items) => {
                for item in value.as_array()? {
                    self.long(1);
                    self.value(items, item, depth + 1)?;
                }
                self.long(0);
            }
            Type::Map(values) => {
                for (key, item) in value.as_object()? {
                    self.long(1);
                    self.sized(key.as_bytes());
                    self.value(values, item, depth + 1)?;
                }
                self.long(0);
            }
            Type::Record(_, fields) => {
                let given = value.as_object()?;
                for field in fields {
                    self.value(&field.kind, given.get(&field.name).or(field.default.as_ref())?, depth + 1)?;
                }
            }
            Type::Union(branches) => {
                let start = self.bytes.len();
                branches.iter().zip(0..).find_map(|(branch, index)| {
                    self.bytes.truncate(start);
                    self.long(index);
                    self.value(branch, value, depth + 1)
                })?;
            }
        }
        Some(())
    }

    fn long(&mut self, number: i64) {
        varint::write_signed(&mut self.bytes, number);
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.bytes.extend_from_slice(bytes);
    }
}
