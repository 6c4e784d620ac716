//! Finds a CSV file's header, and tells it from a row that happens to hold a column's name.

use weir_crds::columns::{Column, Kind};
use weir_protocol::{Result, refused};

use super::{
    Dialect,
    detect::{Line, Reading},
};
use crate::settings::Settings;

/// How far down a header may stand, below a title.
const HEADER_WITHIN: usize = 20;

pub(super) struct Header<'a> {
    pub reading: &'a Reading,
    /// Its place among the reading's lines.
    pub index: usize,
    /// For each column, its place in the header.
    pub places: Vec<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Header,
    Row,
    Either,
}

impl<'a> Header<'a> {
    pub fn find(readings: &'a [Reading], settings: &Settings) -> Result<Option<Self>> {
        if settings.csv.header == Some(false) {
            return Ok(None);
        }
        let candidates = readings.iter().flat_map(|reading| {
            let lines = reading.lines.iter().take(HEADER_WITHIN).enumerate();
            lines.map(move |(index, line)| Self { reading, index, places: places(line, &settings.columns) })
        });
        let judged = candidates.filter(|header| header.found() > 0).map(|header| (header.judge(settings), header));
        // Of equals, `min_by_key` keeps the first: the highest line, with the commonest delimiter.
        let best = judged
            .filter(|(verdict, _)| *verdict != Verdict::Row)
            .min_by_key(|(_, header)| usize::MAX - header.found());
        match best {
            None => Ok(None),
            Some((Verdict::Either, header)) => Err(refused!(
                "its line ({}) may be a header below a title, or a row below others; set csv.header to true or false",
                header.line().shown()
            )),
            Some((_, header)) => header.check(settings).map(|()| Some(header)),
        }
    }

    pub fn line(&self) -> &'a Line {
        &self.reading.lines[self.index]
    }

    fn found(&self) -> usize {
        self.places.iter().flatten().count()
    }

    /// All that stands above a header is dropped, so none of it may look like a row.
    fn judge(&self, settings: &Settings) -> Verdict {
        let line = self.line();
        let lines = &self.reading.lines;
        let headless = Dialect::headless(self.reading, settings);
        let is_wide = |line: &Line| line.fields.len() > headless.width;
        if settings.csv.header == Some(true) || is_wide(line) && lines.get(self.index + 1).is_some_and(is_wide) {
            return Verdict::Header;
        }
        let is_row = |line: &Line| line.fields.len() == headless.width && headless.decodes(line, settings);
        let is_filled = |place: &usize| line.fields.get(*place).is_some_and(|field| !field.trim().is_empty());
        let mut columns = settings.columns.iter().zip(&headless.places);
        let has_typed_value = columns.any(|(column, place)| {
            !matches!(column.kind, Kind::String | Kind::Binary) && place.as_ref().is_some_and(is_filled)
        });
        if self.found() < headless.width && has_typed_value && is_row(line) {
            return Verdict::Row;
        }
        // A spreadsheet pads a title with empty fields to the width of the table.
        let is_full =
            |line: &Line| line.fields.iter().filter(|field| !field.trim().is_empty()).count() >= headless.width.min(2);
        let rows_above = lines[..self.index].iter().filter(|line| is_full(line) && is_row(line)).count();
        let names_several = self.found() >= headless.width.max(2);
        let is_exact = || line.fields.iter().all(|field| settings.columns.iter().any(|column| column.name == *field));
        let may_follow_title = line.follows_gap || self.index == 1 && is_exact();
        match rows_above {
            0 => Verdict::Header,
            // A line of several names that no row could hold is there by no chance.
            _ if names_several && !is_row(line) => {
                if rows_above < self.index {
                    Verdict::Header
                } else {
                    Verdict::Either
                }
            }
            _ if rows_above == self.index && !may_follow_title => Verdict::Row,
            _ => Verdict::Either,
        }
    }

    /// A column that the header lacks would be null in every row, with nobody the wiser.
    fn check(&self, settings: &Settings) -> Result<()> {
        let fields = &self.line().fields;
        for (column, place) in settings.columns.iter().zip(&self.places) {
            let name = &column.name;
            let Some(place) = place else {
                if settings.folder_of(column).is_some() {
                    continue;
                }
                let hint = weir_crds::suggest(name, fields.iter().map(|field| field.trim()).take(50));
                let or_encoding =
                    if fields.iter().any(|field| field.contains('\u{fffd}')) { ", or encoding" } else { "" };
                return Err(refused!(
                    "its header has no column `{name}`; {hint} (or set csv.header: false{or_encoding})"
                ));
            };
            let is_rival = |field: &&String| {
                if fields[*place] == *name { *field == name } else { simplify(field) == simplify(name) }
            };
            if fields.iter().filter(is_rival).count() > 1 {
                return Err(refused!("its header has the column `{name}` twice; rename one"));
            }
        }
        Ok(())
    }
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
