//! A fast path for JSON objects of scalars without escapes, and of structs of those. It takes a record only if the
//! plain path would give the same row, and leaves every other, and so every error, to that.

use weir_crds::columns::Kind;
use wide::i8x16;

use crate::{
    column::{Builder, Matched, Values},
    names,
    names::Found,
};

/// Bounds what a record with endless fields can make it hold.
const MOST_FIELDS: usize = 1_024;

/// The fields of the last record. A producer writes the same ones in the same order, so names are rarely parsed.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    fields: Vec<Field>,
    /// Whether any field has had `yields_to`.
    has_rivals: bool,
}

#[derive(Debug)]
struct Field {
    /// All that lies between the value before and this field's, as in `, "id": `.
    lead: Box<[u8]>,
    /// Its first 16 bytes and their mask, which are compared at once.
    head: (u128, u128),
    column: Option<usize>,
    is_exact: bool,
    /// It is passed over, since another field seemed to have this column's name exactly, as `e` has beside `E`.
    yields_to: Option<usize>,
    /// For a struct.
    inner: Layout,
}

/// A record, while it is being read.
#[derive(Clone, Copy)]
struct Record<'a> {
    bytes: &'a [u8],
    /// The [`stops`] of its last 16 bytes, or 0 if it is shorter.
    last_stops: u32,
}

impl Layout {
    /// Appends row number `row`. After `None` the caller must truncate the columns.
    #[inline]
    pub fn read(&mut self, record: &[u8], columns: &mut [Builder], row: usize) -> Option<Matched> {
        let mut rest = record;
        let record = Record { bytes: record, last_stops: record.last_chunk().map_or(0, stops) };
        let matched = self.read_object(&mut rest, record, columns, row)?;
        (rest.is_empty() || is_end(rest)).then_some(matched)
    }

    /// Takes an object off the front of `text`.
    fn read_object(
        &mut self,
        text: &mut &[u8],
        record: Record<'_>,
        columns: &mut [Builder],
        row: usize,
    ) -> Option<Matched> {
        let mut rest = *text;
        let mut filled = 0;
        for index in 0..MOST_FIELDS {
            if !self.fields.get(index).is_some_and(|field| field.leads(rest)) {
                if index > 0
                    && let Some(after) = rest.strip_prefix(b"}").or_else(|| skip_spaces(rest).strip_prefix(b"}"))
                {
                    if self.has_rivals && !yielded_rightly(&self.fields[..index]) {
                        return None;
                    }
                    let missing = columns.len() - filled;
                    let unfilled = columns.iter_mut().filter(|column| column.len() == row);
                    unfilled.take(missing).try_for_each(Builder::push_missing).ok()?;
                    *text = after;
                    return Some(if filled > 0 { Matched::Yes } else { Matched::No });
                }
                let field = Field::parse(rest, if index == 0 { b"{" } else { b"," }, columns, record.bytes)?;
                self.has_rivals |= field.yields_to.is_some();
                match self.fields.get_mut(index) {
                    Some(old) => *old = field,
                    None => self.fields.push(field),
                }
            }
            let Field { lead, column, inner, .. } = &mut self.fields[index];
            rest = &rest[lead.len()..];
            let Some(column) = column else {
                (_, _, rest) = split_value(rest, record.last_stops)?;
                continue;
            };
            let column = columns.get_mut(*column).filter(|column| column.len() == row)?;
            if rest.first() == Some(&b'{') && matches!(column.values, Values::Fields(_)) {
                inner.read_object(&mut rest, record, column.children(), row)?;
                column.close();
            } else {
                let (value, is_quoted);
                (value, is_quoted, rest) = split_value(rest, record.last_stops)?;
                push(column, value, is_quoted)?;
            }
            filled += 1;
        }
        None
    }
}

fn yielded_rightly(fields: &[Field]) -> bool {
    let is_named = |column| fields.iter().any(|field| field.is_exact && field.column == Some(column));
    fields.iter().filter_map(|field| field.yields_to).all(is_named)
}

impl Field {
    #[cold]
    fn parse(text: &[u8], opener: &[u8], columns: &[Builder], record: &[u8]) -> Option<Self> {
        let quoted = skip_spaces(skip_spaces(text).strip_prefix(opener)?).strip_prefix(b"\"")?;
        let name = any_string(quoted)?;
        let rest = skip_spaces(skip_spaces(&quoted[name.len() + 1..]).strip_prefix(b":")?);
        let lead = &text[..text.len() - rest.len()];
        let mut head = [0; 16];
        let mut mask = [0; 16];
        lead.iter().zip(head.iter_mut().zip(&mut mask)).for_each(|(byte, (head, mask))| (*head, *mask) = (*byte, 0xff));
        let head = (u128::from_ne_bytes(head), u128::from_ne_bytes(mask));
        let unread =
            Self { lead: lead.into(), head, column: None, is_exact: false, yields_to: None, inner: Layout::default() };
        let is_in_record = |name: &str| memchr::memmem::find(record, format!("\"{name}\":").as_bytes()).is_some();
        Some(match names::find(std::str::from_utf8(name).ok()?, columns.iter().map(|column| column.name.as_str())) {
            Some(Found::Exact(column)) => Self { column: Some(column), is_exact: true, ..unread },
            Some(Found::OtherCase(column)) if is_in_record(&columns[column].name) => {
                Self { yields_to: Some(column), ..unread }
            }
            Some(Found::OtherCase(column)) => Self { column: Some(column), ..unread },
            None => unread,
        })
    }

    #[inline]
    fn leads(&self, text: &[u8]) -> bool {
        let begins = match text.first_chunk() {
            Some(first) => {
                u128::from_ne_bytes(*first) & self.head.1 == self.head.0
                    && (self.lead.len() <= 16 || text.starts_with(&self.lead))
            }
            None if text.first() == Some(&b'}') => false,
            None => text.starts_with(&self.lead),
        };
        begins && text.get(self.lead.len()).is_some_and(|next| *next != b' ')
    }
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| **byte == b' ').count()..]
}

fn is_end(text: &[u8]) -> bool {
    matches!(skip_spaces(text), b"" | b"\n")
}

/// The scalar that `text` begins with, whether it is a string, and the rest.
#[inline(always)]
fn split_value(text: &[u8], last_stops: u32) -> Option<(&[u8], bool, &[u8])> {
    if let Some(rest) = text.strip_prefix(b"\"") {
        return string(rest, last_stops).map(|string| (string, true, &rest[string.len() + 1..]));
    }
    if let Some(rest) = text.strip_prefix(b"null") {
        return Some((b"null", false, rest));
    }
    let word = || [&b"true"[..], b"false"].into_iter().find(|word| text.starts_with(word));
    let (value, rest) = text.split_at(number_length(text).or_else(|| word().map(<[u8]>::len))?);
    Some((value, false, rest))
}

/// As `any_string`, but 16 bytes at a time. `text` ends a record, and `last_stops` are those of that record's last 16
/// bytes, or 0 if it is shorter.
#[inline(always)]
fn string(text: &[u8], last_stops: u32) -> Option<&[u8]> {
    let (chunks, tail) = text.as_chunks();
    let first = chunks.iter().map(stops).enumerate().find(|(_, stops)| *stops != 0);
    let (chunk, stops) = first.unwrap_or((chunks.len(), last_stops >> (16 - tail.len())));
    let at = chunk * 16 + stops.trailing_zeros() as usize;
    if text.get(at) == Some(&b'"') { Some(&text[..at]) } else { any_string(text) }
}

/// A bit for each byte that is a quote, a backslash, a control character or, being negative, not ASCII.
#[inline]
fn stops(chunk: &[u8; 16]) -> u32 {
    let bytes = i8x16::from_array(chunk.map(u8::cast_signed));
    let [quote, backslash, space] = [b'"', b'\\', b' '].map(|byte| i8x16::splat(byte.cast_signed()));
    (bytes.simd_eq(quote) | bytes.simd_eq(backslash) | bytes.simd_lt(space)).to_bitmask()
}

/// What comes before the next quote, if that is UTF-8 without escapes and control characters.
fn any_string(text: &[u8]) -> Option<&[u8]> {
    let end = text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    Some(&text[..end]).filter(|string| text[end] == b'"' && (string.is_ascii() || std::str::from_utf8(string).is_ok()))
}

/// By JSON's grammar, which is stricter than Rust's.
#[inline(always)]
fn number_length(text: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        Some(from + text.get(from..)?.iter().take_while(|byte| byte.is_ascii_digit()).count()).filter(|end| *end > from)
    };
    let start = usize::from(text.first() == Some(&b'-'));
    let mut end = if text.get(start) == Some(&b'0') { start + 1 } else { digits(start)? };
    if text.get(end) == Some(&b'.') {
        end = digits(end + 1)?;
    }
    if matches!(text.get(end), Some(b'e' | b'E')) {
        end = digits(end + 1 + usize::from(matches!(text.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}

#[inline]
fn push(column: &mut Builder, value: &[u8], is_quoted: bool) -> Option<()> {
    match (&mut column.values, &column.kind) {
        _ if !is_quoted && value == b"null" => return column.push_null().ok(),
        (Values::Bytes { ends, data }, Kind::String) => {
            if column.is_wanted {
                data.extend_from_slice(value);
            }
            ends.push(data.len() as i32);
        }
        (Values::Integers(numbers), Kind::BigInt) if let Some(number) = plain_digits(value) => numbers.push(number),
        (Values::Integers(numbers), Kind::Int) if let Some(number @ ..=0x7fff_ffff) = plain_digits(value) => {
            numbers.push(number)
        }
        (Values::Integers(times), Kind::Timestamp) if let Some(micros) = column.times.usual(value) => {
            times.push(micros)
        }
        _ => return column.push_text(std::str::from_utf8(value).ok()?, is_quoted).ok(),
    }
    column.valid.push(true);
    Some(())
}

/// Up to 18 digits, which cannot overflow.
#[inline]
fn plain_digits(text: &[u8]) -> Option<i64> {
    let add = |number: i64, byte: &u8| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0'));
    (1..=18).contains(&text.len()).then(|| text.iter().try_fold(0, add))?
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use weir_crds::columns;

    use super::*;
    use crate::json;

    const SCHEMA: &str = "s STRING, i INT NOT NULL, a_rather_long_name BIGINT, d DOUBLE, b BOOLEAN, t TIMESTAMP, x BINARY, a ARRAY<INT>, \
        n STRUCT<s: STRING, t: TIMESTAMP, n: STRUCT<i: INT>>";

    fn record(random: &mut Rng) -> Vec<u8> {
        let usual = [
            ("s", "\"é\""),
            ("i", "7"),
            ("a_rather_long_name", "\"01234567890\""),
            ("other", "-1.5e+3"),
            ("d", "\"2\""),
            ("b", "true"),
            ("t", "0"),
            ("x", "\"AA==\""),
            ("a", "null"),
            ("S", "\"upper\""),
            ("n", r#"{"s":"inner","t":"2026-02-28 23:59:59.25","n":{"i":2147483647}}"#),
        ];
        let odd = [
            "null",
            "\"null\"",
            "\"\"",
            "01",
            "-",
            "-0",
            "1.",
            ".5",
            "1e",
            "1E2",
            "+1",
            "truex",
            "NaN",
            "1e999",
            "[1]",
            "{}",
            r#"{"n":null,"S":"","other":1 }"#,
            r#"{"n":{"i":2147483648}}"#,
            r#"{"s":"a","s":"b"}"#,
            "\"a\\n\"",
            "\"a,b}\"",
            "\"\t\"",
            "99999999999",
            "9999999999999999999",
            "\"exactly sixteen!\"",
            "\"more than sixteen bytes, é, and more\"",
            "\"more than sixteen bytes, \\\", and more\"",
        ];
        let mut text = String::new();
        let space = ["", "", " ", "\t"][random.usize(..4)];
        for (position, field) in usual.into_iter().enumerate().filter(|_| random.u8(..9) > 0).collect::<Vec<_>>() {
            let name = if random.u8(..50) == 0 { usual[random.usize(..=position)].0 } else { field.0 };
            let value = if random.u8(..20) == 0 { odd[random.usize(..odd.len())] } else { field.1 };
            let name = if random.u8(..25) == 0 { name.to_uppercase() } else { name.to_owned() };
            text += &format!("{}{space}\"{name}\":{space}{value}", if text.is_empty() { '{' } else { ',' });
        }
        let mut bytes = (text + ["}", "}", " } ", "}\n"][random.usize(..4)]).into_bytes();
        if random.u8(..5) == 0 {
            let at = random.usize(..bytes.len());
            let marks = b"\"{}:, 0\xff\x7f\x1f\\\n";
            bytes.splice(at..at + random.usize(..2), random.bool().then(|| marks[random.usize(..marks.len())]));
        }
        bytes
    }

    #[test]
    fn whatever_it_takes_it_reads_as_the_plain_path_does() {
        let builders = || {
            columns::parse(SCHEMA)
                .unwrap()
                .iter()
                .map(|column| Builder::new(column, &Default::default()))
                .collect::<Vec<_>>()
        };
        let mut random = Rng::with_seed(8);
        let mut layout = Layout::default();
        let mut taken = 0;
        let mut fast = builders();
        let mut plain = builders();
        let rounds = std::env::var("WEIR_TEST_FUZZ").map_or(100_000, |rounds| rounds.parse().unwrap());
        for _ in 0..rounds {
            let record = record(&mut random);
            if let Some(matched) = layout.read(&record, &mut fast, taken) {
                assert_eq!(
                    json::read_record(&record, &mut plain, taken, &mut Default::default()),
                    Ok(matched),
                    "{}",
                    String::from_utf8_lossy(&record)
                );
                taken += 1;
            }
            fast.iter_mut().for_each(|column| column.truncate(taken));
        }
        assert!((rounds / 5..rounds * 3 / 4).contains(&taken), "{taken}");
        let finish =
            |builders: Vec<Builder>| builders.into_iter().map(|column| column.finish().unwrap()).collect::<Vec<_>>();
        assert!(finish(fast) == finish(plain));
    }
}
