//! The header and the columns of delimited text.

use std::collections::{BTreeSet, HashMap};

use weir_crds::{
    CsvOptions,
    columns::{Column, Kind},
};

use super::{Guess, counted};
use crate::{
    csv::{DELIMITERS, agreed, decimal_mark, fields_of_lines, plain_number},
    dates,
    dates::Order,
    names::show,
};

/// One file's lines, cut at the delimiter that fits them best.
pub(super) struct Table {
    delimiter: u8,
    header: Option<Vec<String>>,
    rows: Vec<Vec<String>>,
    width: usize,
}

impl Table {
    /// Unless its name says that it `is_csv`, nearly all lines must have one number of fields, and more than one.
    pub fn of(text: &[u8], is_csv: bool) -> Option<Self> {
        let read = |delimiter: u8| {
            let lines = fields_of_lines(text, delimiter);
            let mut widths: HashMap<usize, usize> = HashMap::new();
            lines.iter().for_each(|line| *widths.entry(line.len()).or_default() += 1);
            let (width, count) = widths.into_iter().max_by_key(|(width, count)| (*count, *width))?;
            Some((delimiter, lines, width, count))
        };
        // Of equals, `max_by_key` keeps the last.
        let readings = DELIMITERS.into_iter().rev().filter_map(read);
        let (delimiter, mut rows, width, count) =
            readings.max_by_key(|(.., width, count)| (*width > 1, *count, *width))?;
        if !is_csv && (width == 1 || count < 2 || count * 10 < rows.len() * 9) {
            return None;
        }
        // Sentences have a space after each comma.
        let is_prose =
            |line: &Vec<String>| line[0].trim().contains(' ') && line[1..].iter().all(|part| part.starts_with(' '));
        if !is_csv && rows.iter().filter(|line| line.len() == width).all(is_prose) {
            return None;
        }
        // A spreadsheet pads a title to the width of the table.
        let filled = |line: &[String]| line.iter().filter(|field| !field.trim().is_empty()).count();
        let first = rows.iter().position(|line| line.len() == width && filled(line) >= width.min(2).max(width / 2))?;
        rows.drain(..first);
        rows.retain(|line| line.len() == width);
        let is_typed = |field: &String| is_number(field.trim()) || dates::parse(field, Some(Order::DayFirst)).is_some();
        // Above the header, a line may name groups of its columns.
        if let [groups, names, values, ..] = &rows[..]
            && filled(groups) < filled(names)
            && !groups.iter().chain(names).any(is_typed)
            && values.iter().any(is_typed)
        {
            rows.remove(0);
        }
        let names_typed_values = |place: usize| {
            let name = &rows[0][place];
            !name.trim().is_empty()
                && !is_typed(name)
                && rows.len() > 1
                && rows[1..].iter().all(|row| is_typed(&row[place]))
        };
        let has_header = !rows[0].iter().any(is_typed) || (0..width).any(names_typed_values);
        let header = has_header.then(|| rows.remove(0));
        Some(Self { delimiter, header, rows, width })
    }

    fn names(&self) -> Vec<String> {
        match &self.header {
            Some(header) => header.iter().map(|name| name.trim().to_owned()).collect(),
            None => (1..=self.width).map(|place| format!("column{place}")).collect(),
        }
    }

    fn values(&self, name: &str) -> Option<impl Iterator<Item = &str>> {
        let place = self.names().iter().position(|known| known == name)?;
        Some(self.rows.iter().map(move |row| row[place].trim()).filter(|value| !value.is_empty()))
    }
}

impl Guess {
    pub(super) fn read_tables(&mut self, tables: &[Table]) {
        let first = &tables[0];
        let delimiter = char::from(first.delimiter);
        let rows = counted(tables.iter().map(|table| table.rows.len()).sum(), "row");
        self.note(match first.header {
            Some(_) => {
                format!(
                    "the format is CSV, with the delimiter {delimiter:?}, by a line that looks like a header and {rows}"
                )
            }
            None => format!(
                "the format is CSV, with the delimiter {delimiter:?} and no header, by {rows}; rename the columns"
            ),
        });
        let is_shared = tables.iter().all(|table| table.delimiter == first.delimiter);
        let delimiter = is_shared.then(|| delimiter.to_string());
        self.csv = Some(CsvOptions { delimiter, header: Some(first.header.is_some()), escape_formulas: None });

        let mut columns: Vec<(String, Vec<&str>)> = Vec::new();
        let names = first.names();
        for (place, name) in names.iter().enumerate() {
            let values: Option<Vec<_>> = tables.iter().map(|table| table.values(name)).collect();
            let cause = match values {
                _ if name.is_empty() => "has no name",
                _ if names.iter().filter(|other| *other == name).count() > 1 => "shares its name with another",
                None => "is not in every file",
                Some(values) => {
                    columns.push((name.clone(), values.into_iter().flatten().collect()));
                    continue;
                }
            };
            self.note(format!("column {} ({}) {cause}, and is left out", place + 1, show(name)));
        }

        for name in BTreeSet::from_iter(tables.iter().flat_map(Table::names).filter(|name| !names.contains(name))) {
            self.note(format!("the column {} is not in every file, and is left out", show(&name)));
        }

        // The reader learns these two in the same way.
        let all = |is_fit: fn(&str) -> bool| {
            let fitting = columns.iter().filter(move |(_, values)| values.iter().all(|value| is_fit(value)));
            fitting.flat_map(|(_, values)| values.iter().copied())
        };
        let usual =
            if first.delimiter == b';' && all(is_number).any(|number| number.contains(',')) { ',' } else { '.' };
        let mark = agreed(all(is_number).filter_map(decimal_mark)).unwrap_or(usual);
        let order = agreed(all(|_| true).filter_map(dates::order_of));
        if mark == ',' {
            self.note("numbers have a decimal comma");
        } else if let Some(number) = all(is_number).find(|number| number.contains(',')) {
            self.note(format!("in a number such as {}, the comma is taken to separate thousands", show(number)));
        }
        self.columns = columns
            .iter()
            .map(|(name, values)| Column::new(name, self.kind_of_fields(name, values, mark, order)))
            .collect();
        if let Some(order) = order {
            let is_time = |column: &Column| matches!(column.kind, Kind::Date | Kind::Timestamp);
            let times = self.columns.iter().zip(&columns).filter(|(column, _)| is_time(column));
            self.fix_order(order, &Vec::from_iter(times.flat_map(|(_, (_, values))| values.iter().copied())));
        }
    }

    pub(super) fn kind_of_fields(&mut self, name: &str, values: &[&str], mark: char, order: Option<Order>) -> Kind {
        if values.is_empty() {
            self.note(format!("{} has no value in the sample, so it is a STRING", show(name)));
            return Kind::String;
        }
        if values.iter().all(|value| ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word))) {
            return Kind::Boolean;
        }
        let plain = |value: &&str| {
            plain_number(value, Some(mark))
                .filter(|plain| is_number(value) && plain.parse::<f64>().is_ok())
                .map(String::from)
        };
        let numbers: Vec<String> = values.iter().filter_map(plain).collect();
        if let Some(other) = values.iter().find(|value| plain(value).is_none()) {
            if numbers.len() * 2 > values.len() {
                self.note(format!("{} is mostly numbers, and has {}, so it is a STRING", show(name), show(other)));
            }
            return self.kind_of_texts(name, values, order);
        }
        let counts: Vec<f64> = values.iter().filter_map(|value| value.parse().ok()).collect();
        if counts.len() == values.len() && self.counts_time(name, &counts) {
            Kind::Timestamp
        } else if numbers.iter().all(|number| number.parse::<i64>().is_ok()) {
            Kind::BigInt
        } else if numbers.iter().all(|number| number.bytes().all(|byte| byte.is_ascii_digit())) {
            // Ids, whose last digits a DOUBLE would lose.
            Kind::String
        } else {
            Kind::Double
        }
    }
}

/// Postcodes, phone numbers and IP addresses are none.
fn is_number(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_code = digits.starts_with('0') && digits[1..].starts_with(|next: char| next.is_ascii_digit());
    let is_address = digits.matches('.').count() > 1 && !digits.contains(',');
    let reads =
        |mark| plain_number(text, Some(mark)).is_some_and(|plain| plain.parse::<f64>().is_ok_and(f64::is_finite));
    !is_code && !is_address && !text.contains(' ') && !text.starts_with('+') && (reads('.') || reads(','))
}
