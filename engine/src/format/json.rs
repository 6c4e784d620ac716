//! Reads one JSON object straight into column builders, with serde_json as the parser.
//!
//! arrow-json does not serve here: it fails a whole batch for one record, and reads 1.5 as the BIGINT 1.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use weir_crds::{columns::Kind, memory::MAX_NESTING};

use super::{column::Builder, scalar::expectation};

/// Appends row number `row` to `columns`. After an error the caller must truncate them.
pub(super) fn read_record(record: &[u8], columns: &mut [Builder], row: usize) -> Result<(), String> {
    if is_too_deep(record) {
        return Err(format!("it is nested more than {MAX_NESTING} deep"));
    }
    let text = std::str::from_utf8(record).map_err(|error| format!("it is not UTF-8 ({error})"))?;
    let mut parser = serde_json::Deserializer::from_str(text.strip_prefix('\u{feff}').unwrap_or(text));
    let result = parser.deserialize_map(Record { columns, row }).and_then(|()| parser.end());
    result.map_err(|error| {
        let message = error.to_string();
        let cause: String =
            message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).chars().take(300).collect();
        if error.is_data() { cause } else { format!("it is not JSON: {cause} at byte {}", error.column()) }
    })
}

fn is_too_deep(record: &[u8]) -> bool {
    if record.len() <= MAX_NESTING || memchr::memchr2_iter(b'[', b'{', record).nth(MAX_NESTING).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    record.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_NESTING
    })
}

struct Record<'a> {
    columns: &'a mut [Builder],
    row: usize,
}

impl<'de> Visitor<'de> for Record<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let Self { columns, row } = self;
        while let Some(found) =
            object.next_key_seed(Text(|name: &str| columns.iter().position(|column| column.name == name)))?
        {
            let Some(index) = found else {
                object.next_value::<IgnoredAny>()?;
                continue;
            };
            let column = &mut columns[index];
            // Of two fields with one name, the later counts.
            if column.len() > row {
                column.truncate(row);
            }
            object.next_value_seed(Cell(column))?;
        }
        columns
            .iter_mut()
            .filter(|column| column.len() == row)
            .try_for_each(Builder::push_null)
            .map_err(A::Error::custom)
    }
}

/// Hands a string to a function without copying it.
struct Text<F>(F);

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Text<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<T, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}

/// One value of one column.
struct Cell<'a>(&'a mut Builder);

impl<'de> DeserializeSeed<'de> for Cell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        let column = self.0;
        if matches!(column.kind, Kind::Array(_) | Kind::Struct(_) | Kind::Map(..)) {
            return parser.deserialize_any(Cell(column));
        }
        // The raw text keeps a number's digits, and lets a STRING hold an object, as in Spark.
        let raw = <&RawValue>::deserialize(parser)?.get();
        let pushed = match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !text.contains('\\') => column.push_text(text, true),
            Some(_) => Text(|text: &str| column.push_text(text, true))
                .deserialize(&mut serde_json::Deserializer::from_str(raw))
                .unwrap_or_else(|_| Err(format!("`{}` has an escape that is no character", column.path))),
            None if raw == "null" => column.push_null(),
            None => column.push_text(raw, false),
        };
        pushed.map_err(D::Error::custom)
    }
}

impl Cell<'_> {
    fn mismatch<E: Error>(&self) -> E {
        E::custom(format_args!("`{}` is not {}", self.0.path, expectation(&self.0.kind)))
    }
}

impl<'de> Visitor<'de> for Cell<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in `{}`", expectation(&self.0.kind), self.0.path)
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.0.push_null().map_err(E::custom)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Err(self.mismatch())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        if !matches!(self.0.kind, Kind::Array(_)) {
            return Err(self.mismatch());
        }
        while array.next_element_seed(Cell(&mut self.0.children()[0]))?.is_some() {}
        self.0.close();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let row = self.0.len();
        match self.0.kind {
            Kind::Struct(_) => Record { columns: self.0.children(), row }.visit_map(object)?,
            Kind::Map(..) => {
                let entries = self.0.children();
                while let Some(pushed) = object.next_key_seed(Text(|key: &str| entries[0].push_text(key, true)))? {
                    pushed.map_err(A::Error::custom)?;
                    object.next_value_seed(Cell(&mut entries[1]))?;
                }
            }
            _ => return Err(self.mismatch()),
        }
        self.0.close();
        Ok(())
    }
}
