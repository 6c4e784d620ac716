//! A fast path for JSON objects of scalars without escapes. It takes a record only if the plain path would give the
//! same row, and leaves every other, and so every error, to that.

use super::column::Builder;

/// Bounds what a record with endless fields can make it hold.
const MOST_FIELDS: usize = 1_024;

/// The fields of the last record. A producer writes the same ones in the same order, so names are rarely parsed.
#[derive(Debug, Default)]
pub(super) struct Layout(Vec<Field>);

#[derive(Debug)]
struct Field {
    /// All that lies between the value before and this field's, as in `, "id": `.
    lead: Box<[u8]>,
    column: Option<usize>,
}

impl Layout {
    /// Appends row number `row`. After `None` the caller must truncate the columns.
    pub fn read(&mut self, record: &[u8], columns: &mut [Builder], row: usize) -> Option<()> {
        let record = record.strip_suffix(b"\n").unwrap_or(record);
        // Without an early exit, this compiles to vector instructions.
        let unusual = record.iter().fold(0, |found, byte| found | u8::from(*byte < b' ' || *byte == b'\\'));
        let text = std::str::from_utf8(record).ok().filter(|_| unusual == 0)?;
        let mut at = 0;
        for index in 0..MOST_FIELDS {
            let after_lead = self.0.get(index).and_then(|field| record[at..].strip_prefix(&*field.lead)?.first());
            if after_lead.is_none_or(|next| *next == b' ') {
                if index > 0 && text[at..].trim_ascii() == "}" {
                    return columns
                        .iter_mut()
                        .filter(|column| column.len() == row)
                        .try_for_each(Builder::push_null)
                        .ok();
                }
                let field = Field::parse(&text[at..], if index == 0 { '{' } else { ',' }, columns)?;
                match self.0.get_mut(index) {
                    Some(old) => *old = field,
                    None => self.0.push(field),
                }
            }
            let Field { lead, column } = &self.0[index];
            let (value, is_quoted) = value(&text[at + lead.len()..])?;
            at += lead.len() + value.len() + 2 * usize::from(is_quoted);
            if let Some(column) = column {
                push(columns.get_mut(*column).filter(|column| column.len() == row)?, value, is_quoted)?;
            }
        }
        None
    }
}

impl Field {
    fn parse(text: &str, opener: char, columns: &[Builder]) -> Option<Self> {
        let name = text.trim_ascii_start().strip_prefix(opener)?.trim_ascii_start().strip_prefix('"')?;
        let (name, rest) = name.split_once('"')?;
        let rest = rest.trim_ascii_start().strip_prefix(':')?.trim_ascii_start();
        let column = columns.iter().position(|column| column.name == name);
        Some(Self { lead: text.as_bytes()[..text.len() - rest.len()].into(), column })
    }
}

/// The scalar that `text` begins with, and whether it is a string.
fn value(text: &str) -> Option<(&str, bool)> {
    if let Some(rest) = text.strip_prefix('"') {
        return Some((&rest[..memchr::memchr(b'"', rest.as_bytes())?], true));
    }
    let word = || ["null", "true", "false"].into_iter().find(|word| text.starts_with(word));
    Some((number_length(text.as_bytes()).map(|length| &text[..length]).or_else(word)?, false))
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

fn push(column: &mut Builder, value: &str, is_quoted: bool) -> Option<()> {
    match value {
        "null" if !is_quoted => column.push_null().ok(),
        _ => column.push_text(value, is_quoted).ok(),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use weir_crds::columns;

    use super::*;
    use crate::format::json;

    const SCHEMA: &str = "s STRING, i INT NOT NULL, d DOUBLE, b BOOLEAN, t TIMESTAMP, x BINARY, a ARRAY<INT>";

    fn record(random: &mut Rng) -> Vec<u8> {
        let usual = [
            ("s", "\"é\""),
            ("i", "7"),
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
        ];
        let (mut text, space) = (String::new(), ["", "", " ", "\t"][random.usize(..4)]);
        for (position, field) in usual.into_iter().enumerate().filter(|_| random.u8(..9) > 0).collect::<Vec<_>>() {
            let name = if random.u8(..30) == 0 { usual[random.usize(..=position)].0 } else { field.0 };
            let value = if random.u8(..12) == 0 { odd[random.usize(..odd.len())] } else { field.1 };
            text += &format!("{}{space}\"{name}\":{space}{value}", if text.is_empty() { '{' } else { ',' });
        }
        let mut bytes = (text + ["}", "}", " } ", "}\n"][random.usize(..4)]).into_bytes();
        if random.u8(..5) == 0 {
            let (at, marks) = (random.usize(..bytes.len()), b"\"{}:, 0\xff\x7f");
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
