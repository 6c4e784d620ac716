//! Works out a CSV file's dialect from its beginning.

use weir_crds::columns::Kind;
use weir_protocol::{Result, refused};

use super::{Dialect, Fields, decimal_mark, header::Header, is_number};
use crate::{
    dates, records,
    records::{Declared, Records},
    settings::Settings,
};

pub(crate) const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// The sample, cut at one delimiter.
pub(super) struct Reading {
    delimiter: u8,
    /// Without the empty ones.
    pub lines: Vec<Line>,
    /// Whether its lines leave out the columns that the file's folders give.
    lacks_folders: bool,
}

pub(super) struct Line {
    /// Where the next line starts.
    end: u64,
    bytes: Vec<u8>,
    pub fields: Vec<String>,
    /// An empty line stands before it.
    pub follows_gap: bool,
}

impl Dialect {
    /// Also returns the offset at which the rows begin. `sample` is whole lines, in `encoding`.
    pub fn detect(sample: &[u8], encoding: Declared, settings: &Settings) -> Result<(Self, u64)> {
        let given = settings.csv.delimiter.as_ref().and_then(|text| text.bytes().next());
        // Excel may name the delimiter in a first line.
        let named = sample.strip_prefix(b"sep=").and_then(|rest| rest.first().copied());
        let delimiters = given.or(named).map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
        let read = |delimiter| Reading::new(sample, delimiter, encoding, named.is_some(), settings);
        let readings: Vec<Reading> = delimiters.into_iter().map(read).collect();

        if let Some(header) = Header::find(&readings, settings)? {
            let line = header.line();
            let mut dialect = Self {
                places: header.places,
                width: line.fields.len(),
                is_padded: line.is_padded(),
                ..Self::plain(header.reading.delimiter, 0)
            };
            dialect.learn(&header.reading.lines[header.index + 1..], settings);
            return Ok((dialect, line.end));
        }

        if settings.folders.len() == settings.columns.len() {
            return Err(refused!("its folders give every column of the schema; add one that the file has"));
        }
        let fitting = |reading: &Reading| reading.lines_of(Self::places_in_order(reading, settings).1);
        let best = readings.iter().min_by_key(|reading| usize::MAX - fitting(reading));
        let best = best.ok_or_else(|| refused!("there is no delimiter"))?;
        let dialect = Self::headless(best, settings);
        if named.is_some() {
            return Ok((dialect, memchr::memchr(b'\n', sample).map_or(0, |at| at as u64 + 1)));
        }
        if let Some(first) = best.lines.first().filter(|first| dialect.is_foreign_header(first, settings)) {
            return Err(refused!(
                "its first line ({}) is neither a row nor a header with the schema's names ({}); correct the schema, \
                 or set csv.header or encoding",
                first.shown(),
                settings.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "),
            ));
        }
        Ok((dialect, 0))
    }

    /// The dialect that the file has if all its lines are rows.
    pub(super) fn headless(reading: &Reading, settings: &Settings) -> Self {
        let (places, width) = Self::places_in_order(reading, settings);
        let is_padded = !reading.lines.is_empty() && reading.lines.iter().all(Line::is_padded);
        let mut dialect = Self { places, is_padded, ..Self::plain(reading.delimiter, width) };
        dialect.learn(&reading.lines, settings);
        dialect
    }

    /// Each column's place in a line without a header, and the number of fields there.
    fn places_in_order(reading: &Reading, settings: &Settings) -> (Vec<Option<usize>>, usize) {
        let mut places = Vec::new();
        let mut width = 0;
        for column in &settings.columns {
            let is_in_file = !reading.lacks_folders || settings.folder_of(column).is_none();
            places.push(is_in_file.then_some(width));
            width += usize::from(is_in_file);
        }
        (places, width)
    }

    /// Reads the decimal mark and the order of dates off the rows that prove them.
    fn learn(&mut self, rows: &[Line], settings: &Settings) {
        let values = |chosen: fn(&Kind) -> bool| {
            let places = settings.columns.iter().zip(&self.places).filter(|(column, _)| chosen(&column.kind));
            let places: Vec<usize> = places.filter_map(|(_, place)| *place).collect();
            let values =
                rows.iter().flat_map(|row| places.iter().filter_map(|place| Some(row.fields.get(*place)?.trim())));
            values.collect::<Vec<_>>()
        };
        let numbers = values(is_number);
        let times = values(|kind| matches!(kind, Kind::Date | Kind::Timestamp));
        // A semicolon is the delimiter of places that write a decimal comma.
        let usual = (self.delimiter == b';' && numbers.iter().any(|number| number.contains(','))).then_some(',');
        self.decimal_mark = agreed(numbers.into_iter().filter_map(decimal_mark)).or(usual).or(self.decimal_mark);
        if !settings.times.has_pattern() {
            self.date_order = agreed(times.into_iter().filter_map(dates::order_of));
        }
    }

    pub(super) fn decodes(&self, line: &Line, settings: &Settings) -> bool {
        self.read_record(&line.bytes, &mut Fields::new(self.delimiter), &mut settings.builders()).is_ok()
    }

    /// A first line of words alone that does not decode is a header, but not one of this schema.
    fn is_foreign_header(&self, line: &Line, settings: &Settings) -> bool {
        let is_words = line.fields.iter().all(|field| field.trim().starts_with(char::is_alphabetic));
        settings.csv.header.unwrap_or_else(|| is_words && !self.decodes(line, settings))
    }
}

impl Reading {
    fn new(sample: &[u8], delimiter: u8, encoding: Declared, skips_first: bool, settings: &Settings) -> Self {
        let mut records = Records::new(sample, Some(delimiter));
        let mut fields = Fields::new(delimiter);
        if skips_first {
            let _ = records.next_record();
        }
        let mut lines = Vec::new();
        let mut follows_gap = false;
        while let Ok(Some(record)) = records.next_record() {
            let bytes = records::to_utf8(record.bytes, encoding).unwrap_or(record.bytes.into()).into_owned();
            fields.split(&bytes);
            let fields: Vec<String> = fields.iter().map(|field| String::from_utf8_lossy(field).into_owned()).collect();
            let is_empty = fields.iter().all(|field| field.trim().is_empty());
            if !is_empty {
                lines.push(Line { end: records.position(), bytes, fields, follows_gap });
            }
            follows_gap = is_empty;
        }
        let mut reading = Self { delimiter, lines, lacks_folders: false };
        let all = settings.columns.len();
        reading.lacks_folders = reading.lines_of(all - settings.folders.len()) >= reading.lines_of(all);
        reading
    }

    fn lines_of(&self, width: usize) -> usize {
        self.lines.iter().filter(|line| line.fields.len() == width).count()
    }
}

/// Of the lines that are not empty.
pub(crate) fn fields_of_lines(sample: &[u8], delimiter: u8) -> Vec<Vec<String>> {
    let reading = Reading::new(sample, delimiter, None, sample.starts_with(b"sep="), &Settings::default());
    reading.lines.into_iter().map(|line| line.fields).collect()
}

impl Line {
    fn is_padded(&self) -> bool {
        self.fields.len() > 1 && self.fields[1..].iter().all(|field| field.starts_with(' '))
    }

    pub fn shown(&self) -> String {
        self.fields.join(", ").chars().take(200).collect()
    }
}

pub(crate) fn agreed<T: PartialEq>(mut opinions: impl Iterator<Item = T>) -> Option<T> {
    opinions.next().filter(|first| opinions.all(|other| other == *first))
}
