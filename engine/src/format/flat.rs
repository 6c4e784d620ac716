//! A fast path for JSON objects of scalars without escapes. It takes a record only if the plain path would give the
//! same row, and leaves every other, and so every error, to that.

use weir_crds::columns::Kind;

use super::column::{Builder, Values};

/// Bounds what a record with endless fields can make it hold.
const MOST_FIELDS: usize = 1_024;

/// The fields of the last record. A producer writes the same ones in the same order, so names are rarely parsed.
#[derive(Debug, Default)]
pub(super) struct Layout(Vec<Field>);

#[derive(Debug)]
struct Field {
    /// All that lies between the value before and this field's, as in `, "id": `.
    lead: Box<[u8]>,
    /// Its first 16 bytes and their mask, which are compared at once.
    head: (u128, u128),
    column: Option<usize>,
}

impl Layout {
    /// Appends row number `row`. After `None` the caller must truncate the columns.
    #[inline]
    pub fn read(&mut self, record: &[u8], columns: &mut [Builder], row: usize) -> Option<()> {
        let (mut rest, mut filled) = (record, 0);
        for index in 0..MOST_FIELDS {
            if !self.0.get(index).is_some_and(|field| field.leads(rest)) {
                if index > 0 && (rest == b"}" || skip_spaces(rest).strip_prefix(b"}").is_some_and(is_end)) {
                    let missing = columns.len() - filled;
                    let unfilled = columns.iter_mut().filter(|column| column.len() == row);
                    return unfilled.take(missing).try_for_each(Builder::push_null).ok();
                }
                let field = Field::parse(rest, if index == 0 { b"{" } else { b"," }, columns)?;
                match self.0.get_mut(index) {
                    Some(old) => *old = field,
                    None => self.0.push(field),
                }
            }
            let Field { lead, column, .. } = &self.0[index];
            let (value, is_quoted) = value(&rest[lead.len()..])?;
            rest = &rest[lead.len() + value.len() + 2 * usize::from(is_quoted)..];
            if let Some(column) = column {
                push(columns.get_mut(*column).filter(|column| column.len() == row)?, value, is_quoted)?;
                filled += 1;
            }
        }
        None
    }
}

impl Field {
    #[cold]
    fn parse(text: &[u8], opener: &[u8], columns: &[Builder]) -> Option<Self> {
        let quoted = skip_spaces(skip_spaces(text).strip_prefix(opener)?).strip_prefix(b"\"")?;
        let name = string(quoted)?;
        let rest = skip_spaces(skip_spaces(&quoted[name.len() + 1..]).strip_prefix(b":")?);
        let (lead, mut head, mut mask) = (&text[..text.len() - rest.len()], [0; 16], [0; 16]);
        lead.iter().zip(head.iter_mut().zip(&mut mask)).for_each(|(byte, (head, mask))| (*head, *mask) = (*byte, 0xff));
        let column = columns.iter().position(|column| column.name.as_bytes() == name);
        Some(Self { lead: lead.into(), head: (u128::from_ne_bytes(head), u128::from_ne_bytes(mask)), column })
    }

    #[inline]
    fn leads(&self, text: &[u8]) -> bool {
        let begins = match text.first_chunk().filter(|_| self.lead.len() <= 16) {
            Some(first) => u128::from_ne_bytes(*first) & self.head.1 == self.head.0,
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

/// The scalar that `text` begins with, and whether it is a string.
#[inline]
fn value(text: &[u8]) -> Option<(&[u8], bool)> {
    if let Some(rest) = text.strip_prefix(b"\"") {
        return Some((string(rest)?, true));
    }
    let word = || [&b"null"[..], b"true", b"false"].into_iter().find(|word| text.starts_with(word));
    Some((number_length(text).map(|length| &text[..length]).or_else(word)?, false))
}

/// What comes before the next quote, if that is UTF-8 without escapes and control characters.
#[inline]
fn string(text: &[u8]) -> Option<&[u8]> {
    const ONES: u64 = u64::MAX / 0xff;
    for (index, word) in text.as_chunks().0.iter().enumerate() {
        // A byte's top bit is set if it is a quote, a backslash, a control character or not ASCII. Only the first such
        // byte is certain, since a borrow runs on from it.
        let word = u64::from_le_bytes(*word);
        let equals = |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES);
        let found = (equals(b'"') | equals(b'\\') | word.wrapping_sub(ONES * 0x20) | word) & (ONES << 7);
        if found != 0 {
            let at = index * 8 + found.trailing_zeros() as usize / 8;
            return if text[at] == b'"' { Some(&text[..at]) } else { any_string(text) };
        }
    }
    any_string(text)
}

fn any_string(text: &[u8]) -> Option<&[u8]> {
    let end = text.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
    Some(&text[..end]).filter(|string| text[end] == b'"' && (string.is_ascii() || std::str::from_utf8(string).is_ok()))
}

/// By JSON's grammar, which is stricter than Rust's.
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
    use crate::format::json;

    const SCHEMA: &str =
        "s STRING, i INT NOT NULL, a_rather_long_name BIGINT, d DOUBLE, b BOOLEAN, t TIMESTAMP, x BINARY, a ARRAY<INT>";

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
            "\"a\\n\"",
            "\"a,b}\"",
            "\"\t\"",
            "99999999999",
            "9999999999999999999",
            "\"more than eight é, and more\"",
            "\"more than eight \\\", and more\"",
        ];
        let (mut text, space) = (String::new(), ["", "", " ", "\t"][random.usize(..4)]);
        for (position, field) in usual.into_iter().enumerate().filter(|_| random.u8(..9) > 0).collect::<Vec<_>>() {
            let name = if random.u8(..30) == 0 { usual[random.usize(..=position)].0 } else { field.0 };
            let value = if random.u8(..12) == 0 { odd[random.usize(..odd.len())] } else { field.1 };
            text += &format!("{}{space}\"{name}\":{space}{value}", if text.is_empty() { '{' } else { ',' });
        }
        let mut bytes = (text + ["}", "}", " } ", "}\n"][random.usize(..4)]).into_bytes();
        if random.u8(..5) == 0 {
            let (at, marks) = (random.usize(..bytes.len()), b"\"{}:, 0\xff\x7f\x1f\\\n");
            bytes.splice(at..at + random.usize(..2), random.bool().then(|| marks[random.usize(..marks.len())]));
        }
        bytes
    }

    #[test]
    fn whatever_it_takes_it_reads_as_the_plain_path_does() {
        let builders =
            || columns::parse(SCHEMA).unwrap().iter().map(|column| Builder::new(column, "")).collect::<Vec<_>>();
        let (mut random, mut layout, mut taken) = (Rng::with_seed(8), Layout::default(), 0);
        let (mut fast, mut plain) = (builders(), builders());
        let rounds = std::env::var("WEIR_TEST_FUZZ").map_or(100_000, |rounds| rounds.parse().unwrap());
        for _ in 0..rounds {
            let record = record(&mut random);
            if layout.read(&record, &mut fast, taken).is_some() {
                assert_eq!(
                    json::read_record(&record, &mut plain, taken),
                    Ok(()),
                    "{}",
                    String::from_utf8_lossy(&record)
                );
                taken += 1;
            }
            fast.iter_mut().for_each(|column| column.truncate(taken));
        }
        assert!((rounds / 4..rounds * 3 / 4).contains(&taken), "{taken}");
        let finish =
            |builders: Vec<Builder>| builders.into_iter().map(|column| column.finish().unwrap()).collect::<Vec<_>>();
        assert!(finish(fast) == finish(plain));
    }
}
