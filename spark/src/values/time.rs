//! Dates, times and zones as casts read them.

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};
use datafusion::{
    arrow::array::timezone::Tz,
    common::{Result, exec_datafusion_err},
};

use super::Language;

pub const MICROS_IN_A_DAY: i64 = 86_400_000_000;

/// Java's short names that the zone database lacks.
const SHORT_ZONES: [(&str, &str); 10] = [
    ("AET", "Australia/Sydney"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("ECT", "Europe/Paris"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("PST", "America/Los_Angeles"),
];

#[derive(Clone, Copy)]
pub struct Zone(Tz);

impl Language for Zone {
    fn parse(name: &str) -> Result<Self> {
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|base| name.strip_prefix(base)).unwrap_or(name);
        let known = match offset.strip_prefix(['+', '-']) {
            _ if offset.is_empty() && !name.is_empty() || name == "Z" => "+00:00".to_owned(),
            Some(digits) => {
                let (hours, minutes) = digits.split_once(':').or(digits.split_at_checked(2)).unwrap_or((digits, ""));
                format!("{}{hours:0>2}:{minutes:0>2}", &offset[..1])
            }
            None => SHORT_ZONES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long).to_owned(),
        };
        known
            .parse()
            .map(Self)
            .map_err(|_| exec_datafusion_err!("'{name}' is no time zone; write one such as Europe/Berlin or +02:00"))
    }
}

impl Zone {
    fn offset_at(self, utc: NaiveDateTime) -> TimeDelta {
        TimeDelta::seconds(self.0.offset_from_utc_datetime(&utc).fix().local_minus_utc().into())
    }

    pub fn to_local(self, utc: NaiveDateTime) -> Option<NaiveDateTime> {
        utc.checked_add_signed(self.offset_at(utc))
    }

    /// As in Java, a time that the clock shows twice or never is read by the offset from before the change.
    pub fn to_utc(self, local: NaiveDateTime) -> Option<NaiveDateTime> {
        match self.0.from_local_datetime(&local).earliest() {
            Some(time) => Some(time.naive_utc()),
            None => local.checked_sub_signed(self.offset_at(local.checked_sub_signed(TimeDelta::days(1))?)),
        }
    }
}

/// Takes at least `fewest` digits off the text, and as many as `most`.
pub(super) fn digits<'a>(text: &mut &'a str, fewest: usize, most: usize) -> Option<&'a str> {
    let count = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(count);
    *text = rest;
    (count >= fewest).then_some(digits)
}

/// Of the digits after a point.
pub(super) fn micros(fraction: &str) -> Option<u32> {
    format!("{fraction:0<6.6}").parse().ok()
}

/// Takes off the mark and a number of one or two digits. It gives `default` if there is no mark.
fn part(text: &mut &str, mark: char, default: u32) -> Option<u32> {
    let Some(rest) = text.strip_prefix(mark) else { return Some(default) };
    *text = rest;
    digits(text, 1, 2)?.parse().ok()
}

/// `yyyy[-m[-d]]`, and what follows the `T` or the space after a whole date.
fn date(text: &str) -> Option<(NaiveDate, Option<&str>)> {
    let (written, rest) = text.split_once([' ', 'T']).map_or((text, None), |(date, rest)| (date, Some(rest)));
    let mut parts = written.strip_prefix(['+', '-']).unwrap_or(written);
    let is_whole = parts.matches('-').count() == 2;
    let year: i32 = digits(&mut parts, 4, 7)?.parse().ok()?;
    let year = if written.starts_with('-') { -year } else { year };
    let date = NaiveDate::from_ymd_opt(year, part(&mut parts, '-', 1)?, part(&mut parts, '-', 1)?)?;
    (parts.is_empty() && (is_whole || rest.is_none())).then_some((date, rest))
}

pub fn parse_date(text: &str) -> Option<NaiveDate> {
    date(text).map(|(date, _)| date)
}

pub fn parse_time(text: &str) -> Option<NaiveDateTime> {
    let (date, rest) = date(text)?;
    let Some(mut rest) = rest else { return Some(date.into()) };
    let hour = digits(&mut rest, 1, 2)?.parse().ok()?;
    let minute = part(&mut rest, ':', 0)?;
    if !rest.is_empty() && !rest.starts_with(':') {
        return None;
    }
    let second = part(&mut rest, ':', 0)?;
    let mut fraction = "";
    if let Some(after) = rest.strip_prefix('.') {
        rest = after;
        fraction = digits(&mut rest, 0, usize::MAX)?;
    }
    let time = date.and_time(NaiveTime::from_hms_micro_opt(hour, minute, second, micros(fraction)?)?);
    if rest.is_empty() { Some(time) } else { Zone::parse(rest.trim()).ok()?.to_utc(time) }
}
