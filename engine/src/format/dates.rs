//! Dates and times as people and spreadsheets write them.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};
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

/// The time in UTC. `None` for a text that is no time, or whose day and month could be either way round.
pub fn parse(text: &str, order: Option<Order>) -> Option<NaiveDateTime> {
    let text = text.trim();
    let standard = || string_to_datetime(&Utc, text).ok().map(|time| time.naive_utc());
    let mail = || DateTime::parse_from_rfc2822(text).ok().map(|time| time.naive_utc());
    standard().or_else(|| parse_as(text, &PLAIN)).or_else(mail).or_else(|| {
        match (order, parse_as(text, &DAY_FIRST), parse_as(text, &MONTH_FIRST)) {
            (Some(Order::DayFirst), time, _) | (Some(Order::MonthFirst), _, time) => time,
            (None, Some(one), Some(other)) if one != other => None,
            (None, one, other) => one.or(other),
        }
    })
}

pub(super) fn is_ambiguous(text: &str) -> bool {
    parse(text, None).is_none() && parse(text, Some(Order::DayFirst)).is_some()
}

/// The order that the text proves, if it can be read only one way.
pub(super) fn order_of(text: &str) -> Option<Order> {
    match (parse_as(text.trim(), &DAY_FIRST), parse_as(text.trim(), &MONTH_FIRST)) {
        (Some(_), None) => Some(Order::DayFirst),
        (None, Some(_)) => Some(Order::MonthFirst),
        _ => None,
    }
}

fn parse_as(text: &str, formats: &[&str]) -> Option<NaiveDateTime> {
    // chrono would read a year of two digits as one of the first century.
    let has_century = |date: &NaiveDate| chrono::Datelike::year(date) >= 1000;
    formats.iter().find_map(|format| {
        let (date, rest) = NaiveDate::parse_and_remainder(text, format).ok().filter(|(date, _)| has_century(date))?;
        if rest.is_empty() {
            return Some(date.into());
        }
        let rest = rest.strip_prefix([' ', 'T', ',', ':'])?.trim_start();
        TIMES.iter().find_map(|format| {
            let (time, zone) = NaiveTime::parse_and_remainder(rest, format).ok()?;
            let offset = match zone.trim() {
                "" | "Z" | "UTC" | "GMT" => chrono::FixedOffset::east_opt(0)?,
                zone if zone.len() <= 6 => zone.parse().ok()?,
                _ => return None,
            };
            date.and_time(time).checked_sub_offset(offset)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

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
        ] {
            assert_eq!(
                parse(text, None).map(|time| time.to_string()).as_deref(),
                Some("2026-01-31 21:05:00"),
                "{text}"
            );
        }
        for text in ["01/02/2026", "31/01/26", "31.01.26", "2026-01-31 21:05 EST", "2026-02-30", "soon"] {
            assert_eq!(parse(text, None), None, "{text}");
        }
        assert_eq!(parse("01/02/2026", Some(Order::DayFirst)).unwrap().to_string(), "2026-02-01 00:00:00");
    }
}
