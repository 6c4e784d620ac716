//! Reads CSV records into column builders.

mod detect;
mod header;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use csv_core::{ReadRecordResult, ReaderBuilder};
use weir_crds::columns::Kind;
use weir_protocol::{Result, bad_row};

pub(crate) use self::detect::{DELIMITERS, agreed, fields_of_lines};
use super::{
    column::Builder,
    dates,
    dates::{Order, Written},
    records::NOT_UTF8,
};
use crate::records::Quoting;

/// How the records of one file, or of one source's messages, are written.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    /// For each column, its place in a record. One without a place is in the name of the file's folder.
    places: Vec<Option<usize>>,
    /// The number of fields in a record.
    width: usize,
    /// A space follows each delimiter, and is no part of the value.
    is_padded: bool,
    /// `None` where nothing shows whether `1,234` is a fraction.
    decimal_mark: Option<char>,
    date_order: Option<Order>,
}

/// Splits records into fields, with the same buffers each time.
#[derive(Debug)]
pub(super) struct Fields {
    parser: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
    count: usize,
}

impl Fields {
    pub fn new(delimiter: u8) -> Self {
        Self {
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            text: Vec::new(),
            ends: vec![0; 16],
            count: 0,
        }
    }

    /// `false` if the bytes hold more than one record.
    fn split(&mut self, mut record: &[u8]) -> bool {
        self.parser.reset();
        self.text.resize(self.text.len().max(record.len() + 1), 0);
        let mut written = 0;
        self.count = 0;
        loop {
            let (result, read, bytes, fields) =
                self.parser.read_record(record, &mut self.text[written..], &mut self.ends[self.count..]);
            record = &record[read..];
            written += bytes;
            self.count += fields;
            match result {
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::InputEmpty => {}
                _ => return record.trim_ascii().is_empty(),
            }
        }
    }

    fn get(&self, place: usize) -> &[u8] {
        let start = place.checked_sub(1).and_then(|before| self.ends.get(before)).copied().unwrap_or(0);
        if place < self.count { &self.text[start..self.ends[place]] } else { &[] }
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.count).map(|place| self.get(place))
    }
}

impl Dialect {
    /// For messages, which have no header: the fields are the columns, in order.
    pub fn plain(delimiter: u8, columns: usize) -> Self {
        let decimal_mark = (delimiter == b',').then_some('.');
        Self {
            delimiter,
            places: (0..columns).map(Some).collect(),
            width: columns,
            is_padded: false,
            decimal_mark,
            date_order: None,
        }
    }

    /// A spreadsheet writes an empty row as its delimiters. Where folders give columns, such a row still has values.
    pub fn is_blank(&self, record: &[u8]) -> bool {
        let is_bare = record.iter().all(|byte| *byte == self.delimiter || byte.is_ascii_whitespace());
        is_bare && (record.is_empty() || !self.places.contains(&None))
    }

    /// Appends one row. After an error the caller must truncate the columns.
    pub(super) fn read_record(&self, record: &[u8], fields: &mut Fields, columns: &mut [Builder]) -> Result<()> {
        let record = record.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(record);
        if !quotes_close(record, self.delimiter) {
            return Err(bad_row!("a quoted field is not closed; write a quote inside one as \"\""));
        }
        if !fields.split(&self.unpadded(record)) {
            return Err(bad_row!("it has more than one line; send one record in each message"));
        }
        let needed = self.places.iter().flatten().max().map_or(0, |last| last + 1);
        if fields.count < needed || fields.iter().skip(self.width).any(|field| !field.trim_ascii().is_empty()) {
            return Err(bad_row!("it has {} fields, and {} are expected", fields.count, self.width));
        }
        for (column, place) in columns.iter_mut().zip(&self.places) {
            let Some(place) = place else {
                column.push_missing()?;
                continue;
            };
            let field = std::str::from_utf8(fields.get(*place));
            let field = field.map_err(|_| bad_row!("`{}` is not UTF-8; {NOT_UTF8}", column.path))?;
            match if column.kind == Kind::String { field } else { field.trim() } {
                "" => column.push_null()?,
                text => self.push(column, text)?,
            }
        }
        Ok(())
    }

    fn unpadded<'a>(&self, record: &'a [u8]) -> Cow<'a, [u8]> {
        let mut state = Quoting::FieldStart;
        let is_kept = |byte: &u8| {
            state = state.after(&[*byte], self.delimiter);
            *byte != b' ' || state != Quoting::FieldStart
        };
        if self.is_padded { record.iter().copied().filter(is_kept).collect() } else { record.into() }
    }

    fn push(&self, column: &mut Builder, text: &str) -> Result<()> {
        match column.kind {
            Kind::Date | Kind::Timestamp => match self.date_order.and_then(|order| dates::parse(text, Some(order))) {
                Some(Written::Utc(time)) => column.push_text(&format!("{time}Z"), true),
                Some(Written::Local(time)) => column.push_text(&time.to_string(), true),
                None => column.push_text(text, column.kind == Kind::Date || text.parse::<f64>().is_err()),
            },
            _ if is_number(&column.kind) => {
                let is_whole = !matches!(column.kind, Kind::Float | Kind::Double | Kind::Decimal { .. });
                let mark = self.decimal_mark.or(is_whole.then_some('.')).or_else(|| decimal_mark(text));
                let number = plain_number(text, mark).ok_or_else(|| {
                    bad_row!(
                        "`{}` is {text:?}, whose comma may mark thousands or a fraction; write a point",
                        column.path
                    )
                })?;
                column.push_text(&number, true)
            }
            _ => column.push_text(text, true),
        }
    }
}

fn is_number(kind: &Kind) -> bool {
    use Kind::{BigInt, Decimal, Double, Float, Int, SmallInt, TinyInt};
    matches!(kind, TinyInt | SmallInt | Int | BigInt | Float | Double | Decimal { .. })
}

/// The decimal mark that a number proves. `1,234` proves none.
pub(crate) fn decimal_mark(text: &str) -> Option<char> {
    let at = text.rfind([',', '.'])?;
    let (last, other) = if text[at..].starts_with(',') { (',', '.') } else { ('.', ',') };
    match is_grouped(text, last) {
        false => Some(last),
        true if text.matches(last).count() > 1 => Some(other),
        true => None,
    }
}

/// Whether the text is digits in groups of three, as in `-12,345,678`.
fn is_grouped(text: &str, separator: char) -> bool {
    let mut groups = text.trim_start_matches(['-', '+']).split(separator);
    let digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && digits(first) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3 && digits(group))
}

/// The number with a decimal point and no separators, or as it is if it has no such form.
pub(crate) fn plain_number(text: &str, mark: Option<char>) -> Option<Cow<'_, str>> {
    const SEPARATORS: [char; 6] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\''];
    let Some(mark) = mark else { return (!text.contains(',')).then_some(text.into()) };
    let (whole, fraction) = text.rsplit_once(mark).unwrap_or((text, ""));
    let separator = SEPARATORS.into_iter().find(|sign| *sign != mark && whole.contains(*sign));
    let whole = match separator {
        Some(separator) if is_grouped(whole, separator) => whole.replace(separator, ""),
        None if mark == ',' => whole.to_owned(),
        _ => return Some(text.into()),
    };
    Some(if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") }.into())
}

fn quotes_close(record: &[u8], delimiter: u8) -> bool {
    memchr::memchr(b'"', record).is_none()
        || !matches!(Quoting::FieldStart.after(record, delimiter), Quoting::Quoted | Quoting::Broken)
}
