//! The columns of JSON objects.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};
use weir_crds::columns::{Column, Kind};

use super::{Guess, counted};
use crate::{
    kinds::{DEEPEST, struct_of},
    names::{list, show},
};

pub(super) type Object = Map<String, Value>;

/// An object with more names than this has data for names.
const MOST_FIELDS: usize = 100;

impl Guess {
    /// `keys` are those of the messages, if the records came in such.
    pub(super) fn read_json(&mut self, records: &[&[u8]], keys: &[Object]) {
        let mut objects = Vec::new();
        let mut others = Vec::new();
        for record in records {
            match serde_json::from_slice::<Object>(record)
                .or_else(|_| serde_json::from_slice(&with_finite_numbers(record)))
            {
                Ok(object) => objects.push(object),
                Err(_) => others.push(record),
            }
        }
        if let Some(other) = others.first() {
            let example = show(&String::from_utf8_lossy(other));
            self.note(format!(
                "{} of {} are no JSON objects, such as {example}",
                others.len(),
                counted(records.len(), "record")
            ));
            self.has_bad_records = true;
        }
        if !self.read_change_events(&objects, keys) {
            let objects: Vec<&Object> = objects.iter().collect();
            self.note_shapes(&objects);
            self.columns = self.columns_of("", &objects, 0);
            // Parsing has sorted the names.
            let place =
                |name: &str| memchr::memmem::find(records.first()?, format!("{}:", Value::from(name)).as_bytes());
            self.columns.sort_by_cached_key(|column| place(&column.name).unwrap_or(usize::MAX));
        }
    }

    pub(super) fn columns_of(&mut self, parent: &str, objects: &[&Object], depth: usize) -> Vec<Column> {
        let mut columns = Vec::new();
        for (name, values) in by_name(objects) {
            if name.is_empty() {
                self.note("a field without a name is left out");
                continue;
            }
            columns.push(Column::new(name, self.kind_of(&format!("{parent}{name}"), values, depth)));
        }
        columns
    }

    fn kind_of(&mut self, path: &str, mut values: Vec<&Value>, depth: usize) -> Kind {
        values.retain(|value| !value.is_null());
        let mut sorts: BTreeMap<&str, usize> = BTreeMap::new();
        values.iter().for_each(|value| *sorts.entry(sort_of(value)).or_default() += 1);
        if sorts.len() != 1 {
            let seen: Vec<String> = sorts.iter().map(|(sort, count)| counted(*count, sort)).collect();
            let seen = if seen.is_empty() { "no value in the sample".to_owned() } else { seen.join(" and ") };
            self.note(format!("{} has {seen}, so it is a STRING, which takes any JSON", show(path)));
            return Kind::String;
        }
        match values[0] {
            Value::Bool(_) => Kind::Boolean,
            Value::Number(_) => self.kind_of_numbers(path, &values),
            Value::String(_) => {
                self.kind_of_texts(path, &Vec::from_iter(values.iter().filter_map(|value| value.as_str())), None)
            }
            Value::Array(_) if depth < DEEPEST => {
                let items = values.iter().filter_map(|value| value.as_array()).flatten().collect();
                Kind::Array(Box::new(self.kind_of(path, items, depth + 1)))
            }
            Value::Object(_) if depth < DEEPEST => {
                let objects: Vec<&Object> = values.iter().filter_map(|value| value.as_object()).collect();
                let names = by_name(&objects).len();
                if names <= MOST_FIELDS {
                    return struct_of(self.columns_of(&format!("{path}."), &objects, depth + 1));
                }
                self.note(format!("{} has {names} different names, so it is a MAP", show(path)));
                let values = objects.iter().flat_map(|object| object.values()).collect();
                Kind::Map(Box::new(Kind::String), Box::new(self.kind_of(path, values, depth + 1)))
            }
            Value::Null | Value::Array(_) | Value::Object(_) => Kind::String,
        }
    }

    fn kind_of_numbers(&mut self, path: &str, values: &[&Value]) -> Kind {
        let numbers: Vec<f64> = values.iter().filter_map(|value| value.as_f64()).collect();
        if self.counts_time(path, &numbers) {
            Kind::Timestamp
        } else if values.iter().all(|value| value.is_i64()) {
            Kind::BigInt
        } else if values
            .iter()
            .zip(&numbers)
            .all(|(value, number)| !value.is_f64() || (9e18..1e38).contains(&number.abs()))
        {
            // A DOUBLE would lose the last digits of such ids.
            Kind::Decimal { precision: 38, scale: 0 }
        } else {
            Kind::Double
        }
    }

    /// Records that differ only in their optional fields have most of those in common.
    fn note_shapes(&mut self, objects: &[&Object]) {
        let mut shapes: BTreeMap<Vec<&str>, usize> = BTreeMap::new();
        for object in objects {
            let mut names: Vec<&str> = object.keys().map(String::as_str).collect();
            names.sort_unstable();
            *shapes.entry(names).or_default() += 1;
        }
        let mut shapes: Vec<(Vec<&str>, usize)> = shapes.into_iter().collect();
        shapes.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        if let [(first, most), (second, next), ..] = &shapes[..] {
            self.note(format!(
                "the records have {} shapes: {most} with {}, and {next} with {}; the schema has the fields of all, and \
                 one that a record lacks is null",
                shapes.len(),
                list(first.iter().copied()),
                list(second.iter().copied()),
            ));
        }
    }
}

/// The source reads Python's bare `NaN` and `Infinity`, and serde does not.
fn with_finite_numbers(record: &[u8]) -> Vec<u8> {
    let text = str::from_utf8(record).unwrap_or_default();
    let replace = |text: String, word| text.replace(word, "0.5");
    // A name or a text may have those words too.
    let mut is_bare = false;
    let mut is_escaped = false;
    let pieces = text.split_inclusive(|letter| {
        let is_quote = letter == '"' && !is_escaped;
        is_escaped = letter == '\\' && !is_escaped;
        is_quote
    });
    let pieces = pieces.map(|piece| {
        is_bare = !is_bare;
        if is_bare { ["NaN", "Infinity"].into_iter().fold(piece.to_owned(), replace) } else { piece.to_owned() }
    });
    String::from_iter(pieces).into_bytes()
}

/// A name that only later objects have comes later.
fn by_name<'a>(objects: &[&'a Object]) -> Vec<(&'a str, Vec<&'a Value>)> {
    let mut places = HashMap::new();
    let mut fields: Vec<(&str, Vec<&Value>)> = Vec::new();
    for (name, value) in objects.iter().copied().flatten() {
        let place = *places.entry(name).or_insert(fields.len());
        if place == fields.len() {
            fields.push((name, Vec::new()));
        }
        fields[place].1.push(value);
    }
    fields
}

fn sort_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
