//! Reads the values of TIMESTAMP and DATE columns as `timestamps` says.

use std::{fmt::Write, ops::Range};

use chrono::{
    DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike, format,
    format::{Item, ParseErrorKind, Parsed, StrftimeItems},
};
use datafusion::arrow::{array::timezone::Tz, datatypes::Date32Type};
use weir_crds::{TimestampUnit, Timestamps, columns::Kind};
use weir_protocol::{Result, refused};

use crate::{dates, dates::Written, expectation::expectation, patterns};

/// The years 1 to 9999, in Unix microseconds. Any recent time in milliseconds is beyond them, if taken for seconds.
pub(crate) const YEARS: Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// The same in days.
pub(crate) const DAYS: Range<i64> = -719_162..2_932_897;

#[derive(Debug, Default)]
pub struct Times {
    unit: Option<TimestampUnit>,
    pattern: Option<Pattern>,
    zone: Option<Tz>,
}

impl Times {
    pub fn new(settings: Option<&Timestamps>) -> Result<Self> {
        let Some(settings) = settings else { return Ok(Self::default()) };
        Ok(Self {
            unit: settings.unit,
            pattern: settings.pattern.as_deref().map(Pattern::new).transpose()?,
            zone: settings.time_zone.as_deref().map(zone).transpose()?,
        })
    }

    pub(crate) fn has_unit(&self) -> bool {
        self.unit.is_some()
    }

    pub(crate) fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    pub(crate) fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    /// Unix microseconds. `quoted` tells a JSON string from a bare number.
    pub fn timestamp(&self, text: &str, quoted: bool) -> Option<i64> {
        let is_spelled_in_digits =
            self.unit.is_none() && self.pattern.as_ref().is_some_and(|pattern| pattern.is_digits);
        if !quoted && !is_spelled_in_digits {
            return self.count(text);
        }
        match self.written(text) {
            Some(Written::Utc(time)) => Some(time.and_utc().timestamp_micros()),
            Some(Written::Local(time)) => self.local(time),
            None if is_spelled_in_digits => None,
            // Seconds have 9 or 10 digits. Fewer or more may well be a date, such as 20260131.
            None if self.unit.is_none() && !matches!(text.find('.').unwrap_or(text.len()), 9 | 10) => None,
            None => self.count(text),
        }
    }

    /// As [`Self::timestamp`], but quick, and only for RFC 3339 without an offset.
    #[inline]
    pub(crate) fn usual(&self, text: &[u8]) -> Option<i64> {
        let text =
            text.strip_suffix(b"Z").or(self.zone.is_none().then_some(text)).filter(|_| self.pattern.is_none())?;
        dates::usual_micros(text)
    }

    /// Days since 1970.
    pub(crate) fn date(&self, text: &str, quoted: bool) -> Option<i32> {
        let date = match &self.pattern {
            Some(pattern) => pattern.date(text.trim()).or_else(|| Some(dates::standard(text.trim())?.naive().date())),
            None if quoted => {
                let compact = || if text.len() == 8 { NaiveDate::parse_from_str(text, "%Y%m%d").ok() } else { None };
                dates::parse(text, None).map(|time| time.naive().date()).or_else(compact)
            }
            None => None,
        };
        date.map(Date32Type::from_naive_date)
    }

    /// Why the text is no value of the kind, with the setting that could make it one.
    pub(crate) fn misfit(&self, text: &str, kind: &Kind) -> String {
        let is_count = *kind == Kind::Timestamp && text.parse::<f64>().is_ok();
        match (&self.pattern, self.unit) {
            (_, Some(unit)) if is_count => {
                format!("which as timestamps.unit {unit:?} lies outside the years 1 to 9999")
            }
            (Some(pattern), _) if !is_count || pattern.is_digits => {
                format!("which does not fit timestamps.pattern ({})", pattern.given)
            }
            _ if is_count => {
                "which is not a time in Unix seconds; set timestamps.unit (or timestamps.pattern), or read \
                              it as BIGINT and use to_timestamp_millis"
                    .to_owned()
            }
            _ if dates::is_ambiguous(text) => {
                "whose day and month could be either; set timestamps.pattern, as in dd/MM/yyyy or MM/dd/yyyy".to_owned()
            }
            _ => format!("which is not {}; for another spelling, set timestamps.pattern", expectation(kind)),
        }
    }

    /// With a pattern, no other spelling but the standard one is tried, so none is misread.
    fn written(&self, text: &str) -> Option<Written> {
        match &self.pattern {
            Some(pattern) => pattern.time(text.trim()).or_else(|| dates::standard(text.trim())),
            None => dates::parse(text, None),
        }
    }

    fn count(&self, text: &str) -> Option<i64> {
        let nanos_each: i64 = match self.unit.unwrap_or(TimestampUnit::Seconds) {
            TimestampUnit::Seconds => 1_000_000_000,
            TimestampUnit::Millis => 1_000_000,
            TimestampUnit::Micros => 1_000,
            TimestampUnit::Nanos => 1,
        };
        let micros = match text.parse::<i64>() {
            Ok(nanos) if nanos_each == 1 => nanos.div_euclid(1_000),
            Ok(count) => count.checked_mul(nanos_each / 1_000)?,
            Err(_) => {
                let count = text.parse::<f64>().ok().filter(|count| count.abs() < 1e21)?;
                let whole = (count.trunc() as i128 * i128::from(nanos_each)).div_euclid(1_000);
                i64::try_from(whole + (count.fract() * nanos_each as f64 / 1e3).round() as i128).ok()?
            }
        };
        YEARS.contains(&micros).then_some(micros)
    }

    /// As in Java and Spark, a time that the zone's clocks showed twice or skipped has the offset from before.
    pub(crate) fn local(&self, time: NaiveDateTime) -> Option<i64> {
        let Some(zone) = &self.zone else { return Some(time.and_utc().timestamp_micros()) };
        let offset = match zone.offset_from_local_datetime(&time).earliest() {
            Some(offset) => offset,
            None => zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?),
        };
        Some(time.checked_sub_offset(offset.fix())?.and_utc().timestamp_micros())
    }
}

pub fn zone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| refused!("`{name}` is not a time zone; use one such as Europe/Berlin or +01:00"))
}

#[derive(Debug)]
pub struct Pattern {
    given: String,
    items: Vec<Item<'static>>,
    /// Its times look like numbers, as those of `yyyyMMdd` do.
    is_digits: bool,
}

impl Pattern {
    pub fn new(given: &str) -> Result<Self> {
        let refusal = |cause: &dyn std::fmt::Display| refused!("`{given}` cannot be used: {cause}");
        // Java's X reads `Z` or an offset. chrono can read that too, but not write it, so SQL has no such letter.
        let before_offset = if given.contains('%') { given } else { given.trim_end_matches('X') };
        let mut codes = patterns::translate(before_offset).map_err(|cause| refusal(&cause))?;
        if before_offset != given {
            codes.push_str("%#z");
        }
        if codes.contains("%Z") {
            return Err(refusal(&"a zone's abbreviation does not tell its offset; spell it out, and set timeZone"));
        }
        let items = StrftimeItems::new(&codes).parse_to_owned().map_err(|error| refusal(&error))?;

        // 2026-11-23T21:45:56Z, which must survive the round trip.
        let trial = DateTime::from_timestamp(1_795_470_356, 0).unwrap_or_default();
        let mut sample = String::new();
        write!(sample, "{}", trial.format(&codes.replace("%#z", "%z"))).map_err(|error| refusal(&error))?;
        let pattern = Self { given: given.to_owned(), items, is_digits: sample.parse::<f64>().is_ok() };
        match pattern.time(&sample).map(Written::naive) {
            Some(time) if time.year() == trial.year() && [0, trial.hour()].contains(&time.hour()) => Ok(pattern),
            _ => Err(refusal(&"it does not fix a time; it needs the year, and `a` beside `hh`")),
        }
    }

    fn time(&self, text: &str) -> Option<Written> {
        let mut parsed = Parsed::new();
        format::parse(&mut parsed, text, self.items.iter()).ok()?;
        if parsed.timestamp().is_some() {
            return Some(Written::Utc(parsed.to_datetime().ok()?.naive_utc()));
        }
        // What the pattern leaves out is the least that it can be. Setting a field that has a value changes nothing.
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok()?;
        }
        let _ = parsed.set_minute(0);
        if parsed.to_naive_date().is_err_and(|error| error.kind() == ParseErrorKind::NotEnough) {
            let _ = parsed.set_month(1);
            let _ = parsed.set_day(1);
        }
        if !has_whole_year(&parsed, text) {
            return None;
        }
        match parsed.offset() {
            Some(_) => Some(Written::Utc(parsed.to_datetime().ok()?.naive_utc())),
            None => parsed.to_naive_datetime_with_offset(0).ok().map(Written::Local),
        }
    }

    /// One pattern serves a source's dates and its times, so a date may end where the pattern goes on.
    fn date(&self, text: &str) -> Option<NaiveDate> {
        let mut parsed = Parsed::new();
        let date = match format::parse(&mut parsed, text, self.items.iter()) {
            Ok(()) => parsed.to_naive_date().ok().or_else(|| Some(self.time(text)?.naive().date())),
            Err(error) if error.kind() == ParseErrorKind::TooShort => parsed.to_naive_date().ok(),
            Err(_) => None,
        };
        if has_whole_year(&parsed, text) { date } else { None }
    }
}

/// chrono would read the `26` of `31/01/26` as a year of the first century.
fn has_whole_year(parsed: &Parsed, text: &str) -> bool {
    parsed
        .year()
        .is_none_or(|year| (1_000..=9_999).contains(&year) || year < 1_000 && text.contains(&format!("{year:04}")))
}
