//! Intervals, and the arithmetic of times.

use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta, Timelike};
use datafusion::{
    arrow::datatypes::{DataType, IntervalMonthDayNano},
    common::{Result, plan_err},
};

use super::{
    Call, Functions, call,
    rows::{Months, out_of_range, row},
    sql,
};
use crate::{
    plan::{
        interval::Unit,
        value::{Value, upper},
    },
    types::{self, DATE, DAY_TIME, STRING, TIMESTAMP, YEAR_MONTH},
    values::{text::of_time, time::MICROS_IN_A_DAY},
};

pub fn add(f: &mut Functions) {
    f.by_row("_micros(length)", row!(|length: TimeDelta| length.num_microseconds()));
    f.by_row("_months(length)", row!(|length: Months| length.0));
    f.by_row("_of_micros(micros)", row!(|micros: i64| TimeDelta::microseconds(micros)));
    f.by_row("_of_months(months)", row!(|months: i32| Months(months)));
    f.by_row(
        "_day_to_second(length)",
        row!(|length: TimeDelta| {
            let (days, sign) = (length.abs().num_days(), if length < TimeDelta::zero() { "-" } else { "" });
            let clock = of_time(NaiveDateTime::default() + (length.abs() - TimeDelta::days(days)));
            format!("INTERVAL '{sign}{days} {}' DAY TO SECOND", clock.split(' ').next_back().unwrap_or_default())
        }),
    );
    f.rewrite("make_dt_interval(days INT = 0, hours INT = 0, minutes INT = 0, seconds DECIMAL(18,6) = 0)", |call| {
        let length =
            call.sql("_of_micros(((days * 24L + hours) * 60 + minutes) * 60000000 + bigint(seconds * 1000000))")?;
        Ok(Value { units: Some([Unit::Day, Unit::Second]), ..length })
    });
    f.rewrite("make_ym_interval(years INT = 0, months INT = 0)", |call| {
        Ok(Value { units: Some([Unit::Year, Unit::Month]), ..call.sql("_of_months(years * 12 + months)")? })
    });
    f.by_row_or_null(
        "_calendar(months, days, micros)",
        "_try_calendar",
        row!(|months: i64, days: i64, micros: f64| {
            let parts =
                i32::try_from(months).ok().zip(i32::try_from(days).ok()).zip((micros as i64).checked_mul(1_000));
            parts
                .map(|((months, days), nanos)| IntervalMonthDayNano::new(months, days, nanos))
                .ok_or_else(out_of_range)?
        }),
    );
    f.rewrite("make_interval(years INT = 0, months INT = 0, weeks INT = 0, days INT = 0, hours INT = 0, minutes INT = 0, seconds DECIMAL(18,6) = 0)", |call| {
        let function = if call.name() == "make_interval" { "_calendar" } else { "_try_calendar" };
        call.sql(&format!("{function}(years * 12L + months, weeks * 7L + days, ((hours * 60L + minutes) * 60 + seconds) * 1000000)"))
    });
    f.also("make_interval", &["try_make_interval"]);
    for signature in ["negative(x DAY_TIME)", "negative(x YEAR_MONTH)"] {
        f.rewrite(signature, |call| Ok(Value { units: call[0].units, ..call.sql("x * -1")? }));
    }
    f.by_row("negative(x)", row!(|x: IntervalMonthDayNano| x.checked_neg().ok_or_else(out_of_range)?));
    f.rewrite("abs(x DAY_TIME)", |call| Ok(Value { units: call[0].units, ..call.sql("_of_micros(abs(_micros(x)))")? }));

    f.by_row(
        "_later(time, by)",
        row!(|time: NaiveDateTime, by: TimeDelta| time.checked_add_signed(by).ok_or_else(out_of_range)?),
    );
    f.by_row(
        "_later(time, by)",
        row!(|time: NaiveDateTime, by: Months| months_later(time.date(), by.0)?.and_time(time.time())),
    );
    f.by_row(
        "_later(time, by)",
        row!(|time: NaiveDateTime, by: IntervalMonthDayNano| {
            let rest = TimeDelta::days(by.days.into()) + TimeDelta::nanoseconds(by.nanoseconds);
            months_later(time.date(), by.months)?
                .and_time(time.time())
                .checked_add_signed(rest)
                .ok_or_else(out_of_range)?
        }),
    );
    f.by_row("add_months(date, months)", row!(|date: NaiveDate, months: i32| months_later(date, months)?));
    f.sql("date_add(date DATE, days INT)", "date_from_unix_date(unix_date(date) + days)");
    f.sql("date_sub(date DATE, days INT)", "date_from_unix_date(unix_date(date) - days)");
    f.sql("datediff(later DATE, earlier DATE)", "unix_date(later) - unix_date(earlier)");
    f.rewrite("timestampadd(unit STRING, count BIGINT, time TIMESTAMP)", |call| {
        call.sql(&format!("time + count * {}", unit(call)?))
    });
    f.rewrite("timestampdiff(unit STRING, earlier TIMESTAMP, later TIMESTAMP)", |call| {
        let unit = unit(call)?;
        call.sql(&if unit.ends_with("MONTHS") {
            format!("_whole_months(earlier, later) div int({unit})")
        } else {
            format!("_micros(later - earlier) div _micros({unit})")
        })
    });
    f.also("timestampadd", &["date_add"]);
    f.also("date_add", &["dateadd"]);
    f.also("timestampdiff", &["timediff", "datediff"]);
    f.also("datediff", &["date_diff"]);
    f.by_row(
        "_whole_months(earlier, later)",
        row!(|earlier: NaiveDateTime, later: NaiveDateTime| {
            let (months, rest) = (
                month_of(later) - month_of(earlier),
                (later.day(), later.time()).cmp(&(earlier.day(), earlier.time())) as i32,
            );
            if months.signum() == -rest { months + rest } else { months }
        }),
    );
    f.by_row(
        "months_between(later, earlier, rounds = true)",
        row!(|later: NaiveDateTime, earlier: NaiveDateTime, rounds: bool| {
            let months = months_between(later, earlier);
            if rounds { (months * 1e8 + 0.5).floor() / 1e8 } else { months }
        }),
    );
    f.sql(
        "time_bucket(size DAY_TIME, time TIMESTAMP, origin TIMESTAMP = TIMESTAMP '1970-01-01')",
        "time - _of_micros(pmod(_micros(time - origin), _micros(size)))",
    );
}

fn months_later(date: NaiveDate, months: i32) -> Result<NaiveDate> {
    let count = chrono::Months::new(months.unsigned_abs());
    if months < 0 { date.checked_sub_months(count) } else { date.checked_add_months(count) }.ok_or_else(out_of_range)
}

fn month_of(time: NaiveDateTime) -> i32 {
    12 * time.year() + time.month() as i32
}

/// Whole between equal days and between last days. Otherwise a month has 31 days.
fn months_between(later: NaiveDateTime, earlier: NaiveDateTime) -> f64 {
    let months = f64::from(month_of(later) - month_of(earlier));
    let is_last = |time: NaiveDateTime| time.day() == u32::from(time.num_days_in_month());
    let seconds = |time: NaiveDateTime| f64::from(86_400 * time.day() + time.num_seconds_from_midnight());
    if later.day() == earlier.day() || is_last(later) && is_last(earlier) {
        months
    } else {
        months + (seconds(later) - seconds(earlier)) / (31.0 * 86_400.0)
    }
}

/// As an interval in SQL.
fn unit(call: &Call<'_>) -> Result<String> {
    let length = match call.literal_text(0)?.to_uppercase().as_str() {
        "YEAR" => "12 MONTHS".to_owned(),
        "QUARTER" => "3 MONTHS".to_owned(),
        "DAYOFYEAR" => "1 DAYS".to_owned(),
        unit @ ("MONTH" | "WEEK" | "DAY" | "HOUR" | "MINUTE" | "SECOND" | "MILLISECOND" | "MICROSECOND") => {
            format!("1 {unit}S")
        }
        other => return plan_err!("{} has no unit {other}; name one such as MONTH, DAY or SECOND", call.name()),
    };
    Ok(format!("INTERVAL {length}"))
}

pub fn extract(field: &str, interval: &Value) -> Result<Value> {
    let body = match (field, &interval.kind) {
        ("year", &YEAR_MONTH) => "int(_months(x) div 12)",
        ("month", &YEAR_MONTH) => "tinyint(_months(x) % 12)",
        ("day", &DAY_TIME) => "int(_micros(x) div 86400000000)",
        ("hour", &DAY_TIME) => "tinyint(_micros(x) div 3600000000 % 24)",
        ("minute", &DAY_TIME) => "tinyint(_micros(x) div 60000000 % 60)",
        ("second", &DAY_TIME) => "CAST(_micros(x) % 60000000 * 0.000001 AS DECIMAL(8,6))",
        _ => return plan_err!("cannot extract {field} from the interval `{}`", interval.text),
    };
    sql(body, &[("x", interval)])
}

/// Where either is a date, a time or an interval.
pub fn calculate(operator: &str, a: &Value, b: &Value) -> Result<Value> {
    let is_time = |value: &Value| [DATE, TIMESTAMP, STRING].contains(&value.kind);
    let body = |body: &str| sql(body, &[("a", a), ("b", b)]);
    let with_units = |value: Result<Value>, units| Ok(Value { units, ..value? });
    let is_interval = |value: &Value| types::is_interval(&value.kind);
    if let Some((count, of, widest)) = counted(&a.kind) {
        let joint = a.units.zip(b.units).map(|([a1, a2], [b1, b2])| [a1.min(b1), a2.max(b2)]);
        match operator {
            "+" | "-" if a.kind == b.kind => {
                return with_units(body(&format!("{of}({count}(a) {operator} {count}(b))")), joint);
            }
            "div" if a.kind == b.kind => return body(&format!("{count}(a) {operator} {count}(b)")),
            "*" if b.kind.is_integer() => return with_units(body(&format!("{of}({count}(a) * b)")), Some(widest)),
            "*" | "/" if b.kind.is_numeric() => {
                return with_units(body(&format!("{of}(round({count}(a) {operator} b))")), Some(widest));
            }
            _ => {}
        }
    }
    match (operator, &a.kind, &b.kind) {
        ("+", ..) if is_time(b) && !is_time(a) => calculate(operator, b, a),
        ("*", ..) if is_interval(b) && a.kind.is_numeric() => calculate(operator, b, a),
        ("-", &DATE, &DATE | &STRING) | ("-", &STRING, &DATE) => {
            with_units(body(&format!("_of_micros(datediff(a, b) * {MICROS_IN_A_DAY})")), Some([Unit::Day; 2]))
        }
        ("-", ..) if is_time(a) && is_time(b) => {
            with_units(body("_of_micros(unix_micros(a) - unix_micros(b))"), Some([Unit::Day, Unit::Second]))
        }
        ("-", ..) if is_time(a) && (is_interval(b) || b.kind.is_integer()) => {
            calculate("+", a, &call("negative", [b])?)
        }
        ("+", &DATE, kind) if kind.is_integer() => body("date_add(a, b)"),
        ("+", &DATE, &DAY_TIME) => match b.units {
            Some([_, Unit::Day]) => body("date(_later(a, b))"),
            Some(_) => body("_later(a, b)"),
            None => plan_err!(
                "adds `{}` to a date, and cannot tell whether that is of whole days; cast the date to TIMESTAMP, or call date_add",
                b.text
            ),
        },
        ("+", &DATE, _) if is_interval(b) => body("date(_later(a, b))"),
        ("+", ..) if is_time(a) && is_interval(b) => body("_later(a, b)")?.cast(&a.kind, false),
        _ => plan_err!(
            "cannot work out `{} {operator} {}`, of {} and {}; add an INTERVAL, as in n * INTERVAL 1 SECOND",
            a.text,
            b.text,
            upper(&a.kind),
            upper(&b.kind)
        ),
    }
}

/// The functions that turn such an interval into a number and back, and all its units.
fn counted(kind: &DataType) -> Option<(&'static str, &'static str, [Unit; 2])> {
    match *kind {
        DAY_TIME => Some(("_micros", "_of_micros", [Unit::Day, Unit::Second])),
        YEAR_MONTH => Some(("_months", "_of_months", [Unit::Year, Unit::Month])),
        _ => None,
    }
}
