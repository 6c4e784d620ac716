//! Dates and times as people and spreadsheets write them.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Utc};
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;

/// Which comes first in a date such as 01/02/2026.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

const PLAIN: [&str; 10] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d/%B/%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%A, %B %d, %Y",
];
const DAY_FIRST: [&str; 2] = ["%d/%m/%Y", "%d-%m-%Y"];
const MONTH_FIRST: [&str; 2] = ["%m/%d/%Y", "%m-%d-%Y"];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

/// As Java, Python and Go print a time, and ISO 8601's basic form.
const LOGGED: [&str; 2] = ["%Y-%m-%d %H:%M:%S,%3f", "%Y%m%dT%H%M%S%.f"];
const LOGGED_WITH_OFFSET: [&str; 3] = ["%Y%m%dT%H%M%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f %z %Z", "%Y-%m-%dT%H:%M%#z"];

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// It named a zone, and is now in UTC.
    Utc(NaiveDateTime),
    Local(NaiveDateTime),
}

impl Written {
    pub fn naive(self) -> NaiveDateTime {
        let (Self::Utc(time) | Self::Local(time)) = self;
        time
    }
}

/// `None` for a text that is no time, or whose day and month could be either way round.
pub fn parse(text: &str, order: Option<Order>) -> Option<Written> {
    let text = text.trim();
    let mail = || DateTime::parse_from_rfc2822(text).ok().map(|time| Written::Utc(time.naive_utc()));
    let by_order = || match (order, parse_as(text, &DAY_FIRST), parse_as(text, &MONTH_FIRST)) {
        (Some(Order::DayFirst), time, _) | (Some(Order::MonthFirst), _, time) => time,
        (None, Some(one), Some(other)) if one != other => None,
        (None, one, other) => one.or(other),
    };
    standard(text).or_else(|| parse_as(text, &PLAIN)).or_else(mail).or_else(by_order).or_else(|| logged(text))
}

/// RFC 3339, whose time and zone may be left out.
pub(crate) fn standard(text: &str) -> Option<Written> {
    let time = string_to_datetime(&Utc, text).ok()?.naive_utc();
    let clock = text.get("2026-01-31T".len()..).unwrap_or_default();
    let has_zone = clock.bytes().rev().any(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.'));
    Some(if has_zone { Written::Utc(time) } else { Written::Local(time) })
}

/// Reads `2026-01-31T21:05:00`, with up to six decimals, as UTC.
#[inline]
pub(crate) fn usual_micros(text: &[u8]) -> Option<i64> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + u32::from(digit - b'0')))
    };
    let (whole, fraction) = text.split_first_chunk::<19>()?;
    let [_, _, _, _, b'-', _, _, b'-', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _] = whole else { return None };
    let micros = match fraction {
        [] => 0,
        [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
            number(digits)? * [100_000, 10_000, 1_000, 100, 10, 1][digits.len() - 1]
        }
        _ => return None,
    };
    let pair = |at: usize| number(&whole[at..at + 2]);
    let date = NaiveDate::from_ymd_opt(number(&whole[..4])? as i32, pair(5)?, pair(8)?)?;
    Some(date.and_hms_micro_opt(pair(11)?, pair(14)?, pair(17)?, micros)?.and_utc().timestamp_micros())
}

fn logged(text: &str) -> Option<Written> {
    // Java names the zone after its offset, as in `+01:00[Europe/Paris]`.
    let zoned = text.strip_suffix(']').and_then(|text| text.rsplit_once('[')).map_or(text, |(time, _)| time);
    let with_offset = LOGGED_WITH_OFFSET.iter().find_map(|format| DateTime::parse_from_str(zoned, format).ok());
    match with_offset.or_else(|| DateTime::parse_from_rfc3339(zoned).ok()) {
        Some(time) => Some(Written::Utc(time.naive_utc())),
        None => LOGGED.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok()).map(Written::Local),
    }
    .filter(|time| time.naive().year() >= 1000)
}

pub(crate) fn is_ambiguous(text: &str) -> bool {
    parse(text, None).is_none() && parse(text, Some(Order::DayFirst)).is_some()
}

/// The order that the text proves, if it can be read only one way.
pub(crate) fn order_of(text: &str) -> Option<Order> {
    match (parse_as(text.trim(), &DAY_FIRST), parse_as(text.trim(), &MONTH_FIRST)) {
        (Some(_), None) => Some(Order::DayFirst),
        (None, Some(_)) => Some(Order::MonthFirst),
        _ => None,
    }
}

fn parse_as(text: &str, formats: &[&str]) -> Option<Written> {
    // chrono would read a year of two digits as one of the first century.
    let has_century = |date: &NaiveDate| date.year() >= 1000;
    formats.iter().find_map(|format| {
        let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok().filter(|(date, _)| has_century(date))?;
        if rest.is_empty() {
            return Some(Written::Local(date.into()));
        }
        let rest = rest.strip_prefix([' ', 'T', ',', ':'])?.trim_start();
        TIMES.iter().find_map(|format| {
            let (time, zone) = NaiveTime::parse_and_remainder(rest, format).ok()?;
            let offset = match zone.trim() {
                "" => return Some(Written::Local(date.and_time(time))),
                "Z" | "UTC" | "GMT" => chrono::FixedOffset::east_opt(0)?,
                zone if zone.len() <= 6 => zone.parse().ok()?,
                _ => return None,
            };
            date.and_time(time).checked_sub_offset(offset).map(Written::Utc)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_reads_a_time_as_the_standard_one_does() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut taken = 0;
        for _ in 0..50_000 {
            let mut text = b"2024-02-29T23:59:59.1234567"[..random.usize(18..=27)].to_vec();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..text.len());
                text[at] = random.choice(*b"0001234569 T-:.+").unwrap();
            }
            if let Some(micros) = usual_micros(&text) {
                let time = standard(std::str::from_utf8(&text).unwrap());
                assert_eq!(time, Some(Written::Local(DateTime::from_timestamp_micros(micros).unwrap().naive_utc())));
                taken += 1;
            }
        }
        assert!((10_000..30_000).contains(&taken), "{taken}");
    }

    #[test]
    fn common_spellings_give_one_time_and_doubtful_ones_none() {
        for text in [
            "2026-01-31T21:05:00Z",
            "2026-01-31 21:05",
            "2026/1/31 21:05:00",
            "31.01.2026 22:05:00 +01:00",
            "31/01/2026 21:05",
            "1/31/2026 9:05 PM",
            "Jan 31, 2026, 9:05:00 PM",
            "31-Jan-2026 21:05 UTC",
            "Sat, 31 Jan 2026 21:05:00 GMT",
            "2026-01-31T22:05:00+01:00[Europe/Oslo]",
            "2026-01-31T22:05+01:00[Europe/Oslo]",
            "2026-01-31 21:05:00,000",
            "20260131T210500Z",
            "2026-01-31 16:05:00 -0500 EST",
        ] {
            assert_eq!(
                parse(text, None).map(|time| time.naive().to_string()).as_deref(),
                Some("2026-01-31 21:05:00"),
                "{text}"
            );
        }
        for text in ["01/02/2026", "31/01/26", "31.01.26", "2026-01-31 21:05 EST", "2026-02-30", "soon"] {
            assert_eq!(parse(text, None), None, "{text}");
        }
        assert_eq!(parse("01/02/2026", Some(Order::DayFirst)).unwrap().naive().to_string(), "2026-02-01 00:00:00");
    }
}
