//! Tells times from other texts and numbers.

use chrono::Datelike;
use weir_crds::{TimestampUnit, Timestamps, columns::Kind};

use super::Guess;
use crate::{dates, dates::Order, names::show, times::Times};

/// The years 2000 to 2099, in Unix seconds.
const LIKELY: std::ops::Range<f64> = 946_684_800.0..4_102_444_800.0;
const WORDS: [&str; 12] =
    ["at", "created", "date", "datetime", "epoch", "modified", "on", "time", "timestamp", "ts", "updated", "when"];

impl Guess {
    /// `order` is that of days and months, where the reader will know it.
    pub(super) fn kind_of_texts(&mut self, path: &str, texts: &[&str], order: Option<Order>) -> Kind {
        // A version such as 10.4.1001 is none.
        let is_likely = |time: dates::Written| !(1000..1800).contains(&time.naive().year());
        let are_times = |order| texts.iter().all(|text| dates::parse(text, order).is_some_and(is_likely));
        if are_times(order) {
            let is_day =
                |text: &&str| !text.contains(':') && !text.trim_start_matches(char::is_numeric).starts_with('T');
            let kind = if texts.iter().all(is_day) { Kind::Date } else { Kind::Timestamp };
            let is_local = matches!(dates::parse(texts[0], order), Some(dates::Written::Local(_)));
            let zone =
                if is_local && kind == Kind::Timestamp { ", in UTC unless you set timestamps.timeZone" } else { "" };
            self.note(format!("{} looks like a {kind}, as in {}{zone}", show(path), show(texts[0])));
            return kind;
        }
        if are_times(Some(Order::DayFirst)) || are_times(Some(Order::MonthFirst)) {
            self.note(format!(
                "{} stays a STRING, since the day and the month of its times could be either way round; change its \
                 type, and set timestamps.pattern, as in dd/MM/yyyy",
                show(path)
            ));
        }
        Kind::String
    }

    /// The reader learns the order of day and month from each file alone, and a later one may not show it.
    pub(super) fn fix_order(&mut self, order: Order, texts: &[&str]) {
        let date = if order == Order::DayFirst { "d/M/yyyy" } else { "M/d/yyyy" };
        let dates = [date.to_owned(), date.replace('/', "-")];
        let mut patterns = dates.iter().flat_map(|date| ["", " H:mm", " H:mm:ss"].map(|time| format!("{date}{time}")));
        self.pattern = patterns.find(|pattern| {
            let times = Times::new(Some(&Timestamps { pattern: Some(pattern.clone()), ..Timestamps::default() }));
            times.is_ok_and(|times| texts.iter().all(|text| times.timestamp(text, true).is_some()))
        });
    }

    /// Whether the column is to be a `TIMESTAMP`. A source has one unit for all of those.
    pub(super) fn counts_time(&mut self, path: &str, numbers: &[f64]) -> bool {
        let units = [
            (TimestampUnit::Seconds, 1.0),
            (TimestampUnit::Millis, 1e3),
            (TimestampUnit::Micros, 1e6),
            (TimestampUnit::Nanos, 1e9),
        ];
        let fits = |(_, each): &(TimestampUnit, f64)| numbers.iter().all(|number| LIKELY.contains(&(number / each)));
        let Some((unit, _)) = units.into_iter().find(fits).filter(|_| names_a_time(path)) else { return false };
        let counted = format!("{} looks like a time in Unix {}", show(path), format!("{unit:?}").to_lowercase());
        let is_taken = *self.unit.get_or_insert(unit) == unit;
        self.note(if is_taken {
            counted
        } else {
            format!("{counted}, and stays a number, since another has timestamps.unit")
        });
        is_taken
    }
}

fn names_a_time(path: &str) -> bool {
    let mut words = String::new();
    let mut follows_lower = false;
    for letter in path.rsplit('.').next().unwrap_or_default().chars() {
        if follows_lower && letter.is_uppercase() {
            words.push(' ');
        }
        follows_lower = letter.is_lowercase();
        words.extend(letter.to_lowercase());
    }
    words.split(|letter: char| !letter.is_alphabetic()).any(|word| WORDS.contains(&word) || word.ends_with("time"))
}
