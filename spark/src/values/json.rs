//! JSON as Spark reads it: it also takes single quotes and a bare `NaN`, and stops after the first value.

use std::{borrow::Cow, cell::Cell, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use datafusion::{arrow::datatypes::DataType, common::Result};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::{json, value::RawValue};
use weir_formats::encode::java_float;

use super::{
    Language,
    number::{Exact, Rounding},
    text::trimmed,
    time,
    time_pattern::ReadingPattern,
};
use crate::types;

const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// One sound value, as it is written.
#[derive(Clone, Copy)]
pub struct Json<'a>(&'a str);

/// How `from_json` reads, and what it has met.
pub struct Reading {
    pub times: Option<ReadingPattern>,
    /// Whether a field did not fit, and became null.
    pub has_misfit: Cell<bool>,
}

/// Gives `read` the first value of the text, if it has one.
pub fn with_json<T>(text: &str, read: impl FnOnce(Json<'_>) -> Option<T>) -> Option<T> {
    fn first(text: &str) -> Option<Json<'_>> {
        <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(text)).ok().map(|value| Json(value.get()))
    }
    match first(text) {
        Some(value) => read(value),
        None => read(first(&strict(text))?),
    }
}

/// Strings with their quotes, runs of other letters, and single marks.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let length = match *text.as_bytes().first()? {
            quote @ (b'"' | b'\'') => {
                let mut is_escaped = false;
                let closes = |byte: u8| {
                    let closes = byte == quote && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    closes
                };
                text.bytes().skip(1).position(closes).map_or(text.len(), |end| end + 2)
            }
            _ => text
                .find(|letter: char| "{}[]:,\"'".contains(letter) || letter.is_ascii_whitespace())
                .unwrap_or(text.len())
                .max(1),
        };
        let token;
        (token, text) = text.split_at(length);
        Some(token)
    })
}

fn strict(text: &str) -> String {
    let token = |token: &str| match token.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(inner) => format!("\"{}\"", inner.replace("\\'", "'").replace("\\\"", "\"").replace('"', "\\\"")),
        None if NOT_FINITE.contains(&token) => format!("\"{token}\""),
        None => format!("{token} "),
    };
    tokens(text).map(token).collect()
}

/// In order, with any repeats.
struct Members<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            self.0.push((Json(name.get()).text(), Json(value.get())));
        }
        Ok(self)
    }
}

impl<'a> Json<'a> {
    pub fn members(self) -> Option<Vec<(Cow<'a, str>, Self)>> {
        serde_json::Deserializer::from_str(self.0).deserialize_map(Members(Vec::new())).ok().map(|members| members.0)
    }

    pub fn items(self) -> Option<Vec<Self>> {
        Some(serde_json::from_str::<Vec<&RawValue>>(self.0).ok()?.into_iter().map(|item| Self(item.get())).collect())
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    fn string(self) -> Option<Cow<'a, str>> {
        let inner = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inner.contains('\\') { serde_json::from_str(self.0).ok().map(Cow::Owned) } else { Some(inner.into()) }
    }

    /// A string's value, and any other as JSON.
    pub fn text(self) -> Cow<'a, str> {
        self.string().unwrap_or_else(|| self.copy().into())
    }

    /// As Spark writes it out again: without spaces, and with fractions as doubles.
    fn copy(self) -> String {
        let token = |token: &'a str| match token.parse::<f64>() {
            Ok(float) if token.contains(['.', 'e', 'E']) => java_float(float).into(),
            _ if token.contains('\\') => json!(Json(token).string()).to_string().into(),
            _ => Cow::Borrowed(token),
        };
        tokens(self.0).map(token).collect()
    }

    /// Writes what `from_json` makes of it, in a form that the decoder of sources reads as just that. `None` if it is not
    /// of this type; `out` then has to be cut back.
    pub fn conform(self, kind: &DataType, reading: &Reading, out: &mut String) -> Option<()> {
        let string = self.string();
        let is_number = self.0.starts_with(|first: char| first == '-' || first.is_ascii_digit());
        let stamp = |time: chrono::NaiveDateTime| Some(time.format("\"%Y-%m-%dT%H:%M:%S%.6fZ\"").to_string());
        let value: Cow<'_, str> = match kind {
            _ if self.is_null() => self.0.into(),
            DataType::Struct(_) | DataType::List(_) | DataType::Map(..) => {
                return self.conform_parts(kind, reading, out);
            }
            DataType::Utf8 if string.is_some() => self.0.into(),
            DataType::Utf8 => json!(self.copy()).to_string().into(),
            DataType::Boolean => ["true", "false"].contains(&self.0).then_some(self.0)?.into(),
            DataType::Binary => {
                json!(BASE64_STANDARD.encode(BASE64_STANDARD.decode(&*string?).ok()?)).to_string().into()
            }
            DataType::Float32 | DataType::Float64 => {
                (is_number || NOT_FINITE.contains(&&*string?)).then_some(self.0)?.into()
            }
            DataType::Decimal128(digits, scale) => {
                let number = if is_number { Exact::parse(self.0) } else { Exact::parse(&string?.replace(',', "")) };
                let scaled = number?.at_scale((*scale).into(), Rounding::HalfUp)?.to_i128()?;
                (scaled.unsigned_abs() < 10_u128.pow((*digits).into()))
                    .then(|| Exact::new(scaled, (*scale).into()).to_string())?
                    .into()
            }
            DataType::Date32 => format!("\"{}\"", time::parse_date(trimmed(&string?))?).into(),
            DataType::Timestamp(..) if is_number => {
                stamp(chrono::DateTime::from_timestamp(self.0.parse().ok()?, 0)?.naive_utc())?.into()
            }
            DataType::Timestamp(..) => match &reading.times {
                Some(pattern) => stamp(pattern.read(&string?).ok()?)?.into(),
                None => stamp(time::parse_time(trimmed(&string?))?)?.into(),
            },
            _ => {
                let highest = i64::MAX >> (64 - 8 * kind.primitive_width()?);
                (!highest..=highest).contains(&self.0.parse().ok()?).then_some(self.0)?.into()
            }
        };
        out.push_str(&value);
        Some(())
    }

    /// A field that does not fit is null. An item that does not fit spoils its array or its map.
    fn conform_parts(self, kind: &DataType, reading: &Reading, out: &mut String) -> Option<()> {
        let name = |name: &str, out: &mut String| *out += &format!("{}:", json!(name));
        out.push(if let DataType::List(_) = kind { '[' } else { '{' });
        match kind {
            DataType::Struct(fields) => {
                let members = self.members()?;
                for field in fields {
                    name(field.name(), out);
                    let start = out.len();
                    let value = members.iter().rfind(|(name, _)| name == field.name());
                    if value.and_then(|(_, value)| value.conform(field.data_type(), reading, out)).is_none() {
                        out.replace_range(start.., "null");
                        reading.has_misfit.set(reading.has_misfit.get() || value.is_some());
                    }
                    out.push(',');
                }
            }
            DataType::List(item) => {
                for value in self.items()? {
                    value.conform(item.data_type(), reading, out)?;
                    out.push(',');
                }
            }
            _ => {
                let [_, value_kind] = types::entry_of(kind);
                for (key, value) in self.members()? {
                    name(&key, out);
                    value.conform(&value_kind, reading, out)?;
                    out.push(',');
                }
            }
        }
        out.truncate(out.trim_end_matches(',').len());
        out.push(if let DataType::List(_) = kind { ']' } else { '}' });
        Some(())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Step<Name = String> {
    Field(Name),
    Index(usize),
    Each,
}

/// `None` for a text that is no path.
pub fn steps_of<'a, Name: From<&'a str>>(path: &'a str) -> Option<Vec<Step<Name>>> {
    let mut rest = path.strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let (step, after) = if let Some(field) = rest.strip_prefix('.') {
            let (name, after) = field.split_at(field.find(['.', '[']).unwrap_or(field.len()));
            (Step::Field(Some(name).filter(|name| !["", "*"].contains(name))?.into()), after)
        } else if let Some(quoted) = rest.strip_prefix("['") {
            quoted.split_once("']").map(|(name, after)| (Step::Field(name.into()), after))?
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            (if index == "*" { Step::Each } else { Step::Index(index.parse().ok()?) }, after)
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

/// `None` for a text that is no path, which finds nothing.
pub struct Path(Option<Vec<Step>>);

/// How a step writes what it finds.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// A string has no quotes.
    Bare,
    Quoted,
    /// An array gives its items.
    Flat,
}

impl Language for Path {
    fn parse(path: &str) -> Result<Self> {
        Ok(Self(steps_of(path)))
    }
}

impl Path {
    pub fn find(&self, text: &str) -> Option<String> {
        with_json(text, |value| follow(value, self.0.as_ref()?, Style::Bare, 0))
    }
}

fn follow(value: Json<'_>, steps: &[Step], style: Style, depth: usize) -> Option<String> {
    const DEEPEST: usize = 100;
    let depth = Some(depth + 1).filter(|depth| *depth < DEEPEST)?;
    let each = |rest, style| {
        let found: Vec<String> =
            value.items()?.into_iter().filter_map(|item| follow(item, rest, style, depth)).collect();
        (!found.is_empty()).then_some(found)
    };
    let listed = |found: Vec<String>| format!("[{}]", found.join(","));
    match steps {
        [] if style == Style::Bare => Some(value.text().into_owned()),
        [] if style == Style::Flat && value.0.starts_with('[') => Some(each(steps, style)?.join(",")),
        [] => Some(value.copy()),
        [Step::Field(name), rest @ ..] => {
            let mut named = value.members()?.into_iter().filter(|(known, value)| known == name && !value.is_null());
            named.find_map(|(_, value)| follow(value, rest, style, depth))
        }
        [Step::Each, Step::Each, rest @ ..] => each(rest, Style::Flat).map(listed),
        [Step::Each, rest @ ..] => match each(rest, if style == Style::Flat { style } else { Style::Quoted })? {
            mut one if one.len() == 1 && style != Style::Quoted => one.pop(),
            found => Some(listed(found)),
        },
        [Step::Index(index), rest @ ..] => {
            let style = if let [Step::Each, ..] = rest { Style::Quoted } else { style };
            follow(*value.items()?.get(*index)?, rest, style, depth)
        }
    }
}
