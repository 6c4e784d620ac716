//! Works out a CSV file's dialect from its beginning.

use weir_crds::{
    CsvOptions,
    columns::{Column, Kind},
};

use super::{Dialect, Fields, decimal_mark, is_number};
use crate::format::{column::Builder, dates, records::Records};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How far down a header may stand, below a title.
const HEADER_WITHIN: usize = 20;

struct Line {
    /// Where the next line starts.
    end: u64,
    bytes: Vec<u8>,
    fields: Vec<String>,
}

impl Dialect {
    /// Also returns the offset at which the rows begin. `sample` is whole lines.
    pub fn detect(sample: &[u8], options: &CsvOptions, columns: &[Column]) -> Result<(Self, u64), String> {
        let given = options.delimiter.as_ref().and_then(|text| text.bytes().next());
        // Excel may name the delimiter in a first line.
        let named = sample.strip_prefix(b"sep=").and_then(|rest| rest.first().copied());
        let delimiters = given.or(named).map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
        let readings: Vec<(u8, Vec<Line>)> =
            delimiters.into_iter().map(|delimiter| (delimiter, lines(sample, delimiter, named.is_some()))).collect();

        let headers = readings.iter().filter(|_| options.header != Some(false)).flat_map(|(delimiter, lines)| {
            (0..lines.len().min(HEADER_WITHIN))
                .map(move |index| (*delimiter, &lines[index..], places(&lines[index], columns)))
        });
        let found = |places: &[Option<usize>]| places.iter().flatten().count();
        // Of equals, `min_by_key` keeps the first: the highest line, with the commonest delimiter.
        let header = headers.min_by_key(|(_, _, places)| columns.len() - found(places));
        let header = header.filter(|(_, _, places)| found(places) > 0);
        let (mut dialect, rows, start) = match header {
            Some((delimiter, [header, rows @ ..], places)) => {
                check_header(header, &places, columns)?;
                let places = places.into_iter().flatten().collect();
                (
                    Self {
                        places,
                        width: header.fields.len(),
                        is_padded: is_padded(header),
                        ..Self::plain(delimiter, 0)
                    },
                    rows,
                    header.end,
                )
            }
            _ => {
                let fitting = |lines: &[Line]| lines.iter().filter(|line| line.fields.len() == columns.len()).count();
                let best = readings.iter().min_by_key(|(_, lines)| usize::MAX - fitting(lines));
                let Some((delimiter, rows)) = best else { return Err("there is no delimiter".to_owned()) };
                let start =
                    if named.is_some() { memchr::memchr(b'\n', sample).map_or(0, |at| at as u64 + 1) } else { 0 };
                let is_padded = !rows.is_empty() && rows.iter().all(is_padded);
                (Self { is_padded, ..Self::plain(*delimiter, columns.len()) }, &rows[..], start)
            }
        };
        dialect.learn(rows, columns);
        if let Some(first) =
            rows.first().filter(|first| start == 0 && dialect.is_foreign_header(first, options, columns))
        {
            return Err(format!(
                "its first line ({}) is neither a row nor a header with the schema's names ({}); correct the schema",
                first.fields.join(", ").chars().take(200).collect::<String>(),
                columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "),
            ));
        }
        Ok((dialect, start))
    }

    /// Reads the decimal mark and the order of dates off the rows that prove them.
    fn learn(&mut self, rows: &[Line], columns: &[Column]) {
        let values = |chosen: fn(&Kind) -> bool| {
            let places = columns.iter().zip(&self.places).filter(|(column, _)| chosen(&column.kind));
            let places: Vec<usize> = places.map(|(_, place)| *place).collect();
            let values =
                rows.iter().flat_map(|row| places.iter().filter_map(|place| Some(row.fields.get(*place)?.trim())));
            values.collect::<Vec<_>>()
        };
        let (numbers, times) = (values(is_number), values(|kind| matches!(kind, Kind::Date | Kind::Timestamp)));
        // A semicolon is the delimiter of places that write a decimal comma.
        let usual = (self.delimiter == b';' && numbers.iter().any(|number| number.contains(','))).then_some(',');
        self.decimal_mark = agreed(numbers.into_iter().filter_map(decimal_mark)).or(usual).or(self.decimal_mark);
        self.date_order = agreed(times.into_iter().filter_map(dates::order_of));
    }

    /// A first line of words alone that does not decode is a header, but not one of this schema.
    fn is_foreign_header(&self, line: &Line, options: &CsvOptions, columns: &[Column]) -> bool {
        let mut builders: Vec<Builder> = columns.iter().map(|column| Builder::new(column, "")).collect();
        let is_words = line.fields.iter().all(|field| field.trim().starts_with(char::is_alphabetic));
        let mut decodes = || self.read_record(&line.bytes, &mut Fields::new(self.delimiter), &mut builders).is_ok();
        options.header.unwrap_or_else(|| is_words && !decodes())
    }
}

fn is_padded(line: &Line) -> bool {
    line.fields.len() > 1 && line.fields[1..].iter().all(|field| field.starts_with(' '))
}

fn agreed<T: PartialEq>(mut opinions: impl Iterator<Item = T>) -> Option<T> {
    opinions.next().filter(|first| opinions.all(|other| other == *first))
}

fn lines(sample: &[u8], delimiter: u8, skips_first: bool) -> Vec<Line> {
    let (mut records, mut fields) = (Records::new(sample, Some(delimiter)), Fields::new(delimiter));
    let mut lines = Vec::new();
    while let Ok(Some(record)) = records.next() {
        let bytes = record.bytes.to_vec();
        fields.split(&bytes);
        let fields = fields.iter().map(|field| String::from_utf8_lossy(field).into_owned()).collect();
        lines.push(Line { end: records.position(), bytes, fields });
    }
    lines.drain(..usize::from(skips_first).min(lines.len()));
    lines.retain(|line| line.fields.iter().any(|field| !field.trim().is_empty()));
    lines
}

/// Names match whatever their case, spaces and underscores, but an exact match comes first.
fn places(header: &Line, columns: &[Column]) -> Vec<Option<usize>> {
    let place = |column: &Column| {
        let exact = header.fields.iter().position(|field| *field == column.name);
        let loose = simplify(&column.name);
        exact.or_else(|| header.fields.iter().position(|field| !loose.is_empty() && simplify(field) == loose))
    };
    columns.iter().map(place).collect()
}

fn simplify(name: &str) -> String {
    name.chars().filter(|c| !c.is_whitespace() && !"_-".contains(*c)).flat_map(char::to_lowercase).collect()
}

/// A column that the header lacks would be null in every row, with nobody the wiser.
fn check_header(header: &Line, places: &[Option<usize>], columns: &[Column]) -> Result<(), String> {
    for (column, place) in columns.iter().zip(places) {
        let name = &column.name;
        let Some(place) = place else {
            let hint = weir_crds::suggest(name, header.fields.iter().map(|field| field.trim()).take(50));
            return Err(format!("its header has no column `{name}`; {hint} (or set csv.header: false)"));
        };
        let rivals = header.fields.iter().filter(|field| {
            if header.fields[*place] == *name { *field == name } else { simplify(field) == simplify(name) }
        });
        if rivals.count() > 1 {
            return Err(format!("its header has the column `{name}` twice; rename one"));
        }
    }
    Ok(())
}
