//! Literal intervals, which are of years and months, or of days and less.

use datafusion::common::{Result, ScalarValue, plan_datafusion_err};

use super::value::Value;
use crate::values::number::{Exact, Rounding};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

const SECOND: i64 = 1_000_000;
/// Each with its length in months, or in microseconds.
const UNITS: [(&str, Unit, i64); 9] = [
    ("year", Unit::Year, 12),
    ("month", Unit::Month, 1),
    ("day", Unit::Day, 86_400 * SECOND),
    ("hour", Unit::Hour, 3_600 * SECOND),
    ("minute", Unit::Minute, 60 * SECOND),
    ("second", Unit::Second, SECOND),
    ("week", Unit::Day, 7 * 86_400 * SECOND),
    ("millisecond", Unit::Second, 1_000),
    ("microsecond", Unit::Second, 1),
];

impl Unit {
    pub fn length(self) -> i64 {
        UNITS[self as usize].2
    }
}

/// As in `1 day 2 hours`, or `1 02:00 day to minute`.
pub fn literal(written: &str) -> Result<Value> {
    let value = parse(&written.to_lowercase()).ok_or_else(|| {
        plan_datafusion_err!(
            "has the interval '{written}'; write one such as INTERVAL 1 DAY 2 HOURS, and add months apart from days"
        )
    })?;
    Ok(value.printed(format!("INTERVAL {written}")))
}

fn parse(written: &str) -> Option<Value> {
    let unit = |word: &str| UNITS.into_iter().find(|(name, ..)| *name == word.trim_end_matches('s'));
    let words: Vec<&str> = written.strip_prefix("interval").unwrap_or(written).split_whitespace().collect();
    let mut sign = 1;
    let amounts: Vec<(&str, (&str, Unit, i64))> = match &words[..] {
        [amounts @ .., first, "to", last] => {
            let units = UNITS.get(unit(first)?.1 as usize..=unit(last)?.1 as usize)?;
            sign = if written.starts_with('-') { -1 } else { 1 };
            let amounts: Vec<&str> =
                amounts.iter().flat_map(|part| part.trim_start_matches(['-', '+']).split([':', '-'])).collect();
            (amounts.len() == units.len()).then(|| amounts.into_iter().zip(units.iter().copied()).collect())?
        }
        _ => words.chunks(2).map(|pair| Some((pair[0], unit(pair.get(1)?)?))).collect::<Option<_>>()?,
    };
    let mut total = 0_i64;
    for (amount, (name, _, length)) in &amounts {
        let part = match *name {
            "second" => i64::try_from(Exact::parse(amount)?.at_scale(6, Rounding::Down)?.to_i128()?).ok()?,
            _ => amount.parse::<i64>().ok()?.checked_mul(*length)?,
        };
        total = total.checked_add(part.checked_mul(sign)?)?;
    }
    let units = || amounts.iter().map(|(_, (_, unit, _))| *unit);
    let units = [units().min()?, units().max()?];
    let value = match units.map(|unit| unit < Unit::Day) {
        [true, true] => ScalarValue::IntervalYearMonth(Some(total.try_into().ok()?)),
        [false, false] => ScalarValue::DurationMicrosecond(Some(total)),
        _ => return None,
    };
    Some(Value { units: Some(units), ..Value::constant(value) })
}
