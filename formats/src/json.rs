//! Reads one JSON object straight into column builders, with serde_json as the parser.
//!
//! arrow-json does not serve here: it fails a whole batch for one record, and reads 1.5 as the BIGINT 1.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use weir_crds::{columns::Kind, memory::MAX_NESTING};
use weir_protocol::{Error, Result, bad_row};

use crate::{
    column::{Builder, Matched},
    expectation::expectation,
    names,
    names::Found,
    records::NOT_UTF8,
    room::{Room, width},
};

/// What Python and Jackson write for floats that JSON has no number for.
const BARE_WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

const FRAMED: &str = "it begins with a zero byte, as a registry's framing does; set format: Avro or Protobuf";

/// Appends row number `row` to `columns`. After an error the caller must truncate them.
pub(crate) fn read_record(record: &[u8], columns: &mut [Builder], row: usize, room: &mut Room) -> Result<Matched> {
    if is_too_deep(record) {
        return Err(bad_row!("it is nested more than {MAX_NESTING} deep"));
    }
    let text = std::str::from_utf8(record).map_err(|error| match record[0] {
        0 => Error::bad_row(FRAMED),
        _ => bad_row!("it is not UTF-8 ({error}); {NOT_UTF8}"),
    })?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut result = parse(text, columns, row, room);
    if result.as_ref().is_err_and(serde_json::Error::is_syntax)
        && let Some(quoted) = quote_bare_words(text)
    {
        columns.iter_mut().for_each(|column| column.truncate(row));
        result = parse(&quoted, columns, row, room);
    }
    result.map_err(|error| Error::bad_row(explain(&error, text)))
}

fn parse(text: &str, columns: &mut [Builder], row: usize, room: &mut Room) -> serde_json::Result<Matched> {
    let mut parser = serde_json::Deserializer::from_str(text);
    let matched = parser.deserialize_map(Record { columns, row, room });
    matched.and_then(|matched| parser.end().map(|()| matched)).inspect_err(|_| room.forget_record())
}

/// Appends any one JSON value to a column. After an error the caller must truncate it.
pub(crate) fn read_value(json: &[u8], column: &mut Builder, room: &mut Room) -> Result<()> {
    if is_too_deep(json) {
        return Err(bad_row!("it is nested more than {MAX_NESTING} deep"));
    }
    let mut parser = serde_json::Deserializer::from_slice(json);
    let read = Cell { column, room }.deserialize(&mut parser).and_then(|()| parser.end());
    read.map_err(|error| Error::bad_row(without_place(&error)))
}

fn explain(error: &serde_json::Error, text: &str) -> String {
    let cause: String = without_place(error).chars().take(300).collect();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match text.trim_start().bytes().next() {
        None => "it is empty".to_owned(),
        Some(0) => FRAMED.to_owned(),
        Some(b'[') => "it is an array, not one JSON object; make each of its items a record".to_owned(),
        _ if error.is_data() => cause,
        _ if matches!((values.next(), values.next()), (Some(Ok(_)), Some(Ok(_)))) => {
            "it is several JSON values in a row; put a newline after each".to_owned()
        }
        _ => format!("it is not JSON: {cause} at byte {}", error.column()),
    }
}

fn without_place(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

/// `None` if the text has no such word outside its strings.
fn quote_bare_words(text: &str) -> Option<String> {
    let mut quoted = String::new();
    let mut copied = 0;
    let mut in_string = false;
    let mut escaped = false;
    for (at, character) in text.char_indices() {
        match character {
            _ if at < copied => {}
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            _ if !in_string && let Some(word) = BARE_WORDS.iter().find(|word| text[at..].starts_with(**word)) => {
                quoted.extend([&text[copied..at], "\"", word, "\""]);
                copied = at + word.len();
            }
            _ => {}
        }
    }
    (copied > 0).then(|| quoted + &text[copied..])
}

/// The names of a record's own fields, for a message.
pub(crate) fn list_fields(record: &[u8]) -> String {
    let text = String::from_utf8_lossy(record);
    let text = text.trim_start_matches('\u{feff}');
    let quoted = quote_bare_words(text);
    let fields: BTreeMap<String, IgnoredAny> =
        serde_json::from_str(quoted.as_deref().unwrap_or(text)).unwrap_or_default();
    names::list(fields.keys().map(String::as_str))
}

/// Refuses a file that begins with a value of several lines. A line from within it could pass for a record.
pub fn check_lines(sample: &[u8], is_cut: bool) -> Result<()> {
    let sample = sample.trim_ascii_start();
    let mut values = serde_json::Deserializer::from_slice(sample).into_iter::<IgnoredAny>();
    let first = match values.next() {
        Some(Ok(_)) => &sample[..values.byte_offset()],
        Some(Err(error)) if error.is_eof() && is_cut => sample,
        _ => return Ok(()),
    };
    if !first.contains(&b'\n') {
        Ok(())
    } else if first.starts_with(b"[") {
        Err(bad_row!("it is one JSON array; write an object on each line, as `jq -c '.[]'` does"))
    } else {
        Err(bad_row!("its JSON objects take several lines each; write an object on each line, as `jq -c .` does"))
    }
}

fn is_too_deep(record: &[u8]) -> bool {
    if record.len() <= MAX_NESTING || memchr::memchr2_iter(b'[', b'{', record).nth(MAX_NESTING).is_none() {
        return false;
    }
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut escaped = false;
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
    room: &'a mut Room,
}

/// A field whose name differs from its column's in case.
struct Loose<'de> {
    column: usize,
    name: String,
    value: &'de RawValue,
}

impl<'de> Visitor<'de> for Record<'_> {
    type Value = Matched;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Matched, A::Error> {
        let Self { columns, row, room } = self;
        let mut matched = Matched::No;
        let mut loose = Vec::new();
        let mut loose_name = String::new();
        loop {
            let find = |name: &str| {
                let found = names::find(name, columns.iter().map(|column| column.name.as_str()));
                if let Some(Found::OtherCase(_)) = found {
                    name.clone_into(&mut loose_name);
                }
                found
            };
            let Some(found) = object.next_key_seed(Text(find))? else { break };
            match found {
                None => {
                    object.next_value::<IgnoredAny>()?;
                    continue;
                }
                Some(Found::Exact(index)) => {
                    let column = &mut columns[index];
                    // Of two fields with one name, the later counts.
                    if column.len() > row {
                        column.truncate(row);
                    }
                    object.next_value_seed(Cell { column, room })?;
                }
                // It waits, since the exact name may yet come.
                Some(Found::OtherCase(column)) => {
                    loose.push(Loose { column, name: std::mem::take(&mut loose_name), value: object.next_value()? });
                }
            }
            matched = Matched::Yes;
        }
        for (index, column) in columns.iter_mut().enumerate().filter(|(_, column)| column.len() == row) {
            fill(column, loose.iter().filter(|field| field.column == index), room).map_err(A::Error::custom)?;
        }
        Ok(matched)
    }
}

/// For a column that no field has named exactly.
fn fill<'a>(
    column: &mut Builder,
    mut fields: impl DoubleEndedIterator<Item = &'a Loose<'a>>,
    room: &mut Room,
) -> Result<()> {
    let Some(last) = fields.next_back() else { return column.push_missing() };
    if let Some(rival) = fields.find(|field| field.name != last.name) {
        return Err(bad_row!(
            "`{}` could be the field `{}` or `{}`; name one exactly",
            column.path,
            rival.name,
            last.name
        ));
    }
    Cell { column, room }
        .deserialize(&mut serde_json::Deserializer::from_str(last.value.get()))
        .map_err(|error| Error::bad_row(without_place(&error)))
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

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        Ok(self.0(text))
    }
}

/// One value of one column.
struct Cell<'a> {
    column: &'a mut Builder,
    room: &'a mut Room,
}

impl<'de> DeserializeSeed<'de> for Cell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if matches!(self.column.kind, Kind::Array(_) | Kind::Struct(_) | Kind::Map(..)) {
            return parser.deserialize_any(self);
        }
        let column = self.column;
        // The raw text keeps a number's digits, and lets a STRING hold an object, as in Spark.
        let raw = <&RawValue>::deserialize(parser)?.get();
        let pushed = match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(text) if !text.contains('\\') => column.push_text(text, true),
            Some(_) => Text(|text: &str| column.push_text(text, true))
                .deserialize(&mut serde_json::Deserializer::from_str(raw))
                .unwrap_or_else(|_| {
                    Err(bad_row!(
                        "`{}` has half of a surrogate pair, as where a text was cut inside an emoji",
                        column.path
                    ))
                }),
            None if raw == "null" => column.push_null(),
            None => column.push_text(raw, false),
        };
        pushed.map_err(D::Error::custom)
    }
}

impl Cell<'_> {
    fn mismatch<E: serde::de::Error>(&self) -> E {
        E::custom(format_args!("`{}` is not {}", self.column.path, expectation(&self.column.kind)))
    }
}

impl<'de> Visitor<'de> for Cell<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in `{}`", expectation(&self.column.kind), self.column.path)
    }

    fn visit_unit<E: serde::de::Error>(self) -> Result<(), E> {
        self.column.push_null().map_err(E::custom)
    }

    fn visit_str<E: serde::de::Error>(self, _: &str) -> Result<(), E> {
        Err(self.mismatch())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let Kind::Array(item) = &self.column.kind else { return Err(self.mismatch()) };
        let width = width(item);
        while array.next_element_seed(Cell { column: &mut self.column.children()[0], room: self.room })?.is_some() {
            self.room.take(width).map_err(A::Error::custom)?;
        }
        self.column.close();
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let row = self.column.len();
        match self.column.kind {
            Kind::Struct(_) => {
                _ = Record { columns: self.column.children(), row, room: self.room }.visit_map(object)?
            }
            Kind::Map(..) => {
                let entries = self.column.children();
                let width = entries.iter().map(|half| width(&half.kind)).sum();
                while let Some(pushed) = object.next_key_seed(Text(|key: &str| entries[0].push_text(key, true)))? {
                    pushed.map_err(A::Error::custom)?;
                    object.next_value_seed(Cell { column: &mut entries[1], room: self.room })?;
                    self.room.take(width).map_err(A::Error::custom)?;
                }
            }
            _ => return Err(self.mismatch()),
        }
        self.column.close();
        Ok(())
    }
}
