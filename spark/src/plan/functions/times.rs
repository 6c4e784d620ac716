//! Dates and times. The session's zone is UTC, so `TIMESTAMP` and `TIMESTAMP_NTZ` are one type.

use std::rc::Rc;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use datafusion::{
    common::{Result, config::ConfigOptions, exec_datafusion_err, plan_err},
    functions::datetime,
};
use datafusion_spark::function::datetime as library;

use super::{
    Call, Functions, intervals,
    rows::{out_of_range, row},
};
use crate::{
    plan::value::Value,
    types::{self, DATE, TIMESTAMP},
    values::{
        time::Zone,
        time_pattern::{Pattern, ReadingPattern},
    },
};

/// What `extract` knows, each under its names.
const FIELDS: [(&str, &str); 12] = [
    ("year y years yr yrs", "year(source)"),
    ("yearofweek", "_year_of_week(source)"),
    ("quarter qtr", "quarter(source)"),
    ("month mon mons months", "month(source)"),
    ("week w weeks", "weekofyear(source)"),
    ("day d days", "day(source)"),
    ("dayofweek dow", "dayofweek(source)"),
    ("dayofweek_iso dow_iso", "weekday(source) + 1"),
    ("doy", "dayofyear(source)"),
    ("hour h hours hr hrs", "hour(source)"),
    ("minute m min mins minutes", "minute(source)"),
    ("second s sec seconds secs", "CAST(pmod(unix_micros(source), 60000000) * 0.000001 AS DECIMAL(8,6))"),
];

pub fn add(f: &mut Functions) {
    f.builtin("now()", datetime::now(&ConfigOptions::default()), TIMESTAMP);
    f.also("now", &["current_timestamp", "localtimestamp", "batch_time"]);
    f.sql("current_date()", "date(now())");
    f.also("current_date", &["curdate"]);
    f.sql("current_timezone()", "'UTC'");
    add_fields(f);
    add_texts(f);
    add_numbers(f);

    f.by_row("date_trunc(unit, time)", row!(|unit: &str, time: NaiveDateTime| truncated(unit, time)));
    f.sql(
        "trunc(date DATE, unit STRING)",
        "if(lower(unit) IN ('year', 'yyyy', 'yy', 'quarter', 'month', 'mon', 'mm', 'week'), date(date_trunc(unit, date)), NULL)",
    );
    f.library("last_day(date DATE)", library::last_day(), DATE);
    f.library("_next_day(date DATE, weekday STRING)", library::next_day(), DATE);
    f.sql(
        "next_day(date DATE, weekday STRING)",
        "CASE WHEN date IS NOT NULL AND weekday IS NOT NULL THEN coalesce(_next_day(date, weekday), raise_error(weekday || ' is no day of the week')) END",
    );
    f.by_row(
        "from_utc_timestamp(time, zone)",
        row!(|time: NaiveDateTime, zone: Rc<Zone>| zone.to_local(time).ok_or_else(out_of_range)?),
    );
    f.by_row(
        "to_utc_timestamp(time, zone)",
        row!(|time: NaiveDateTime, zone: Rc<Zone>| zone.to_utc(time).ok_or_else(out_of_range)?),
    );
    f.sql("convert_timezone(zone STRING, time TIMESTAMP)", "from_utc_timestamp(time, zone)");
    f.sql(
        "convert_timezone(source STRING, target STRING, time TIMESTAMP)",
        "from_utc_timestamp(to_utc_timestamp(time, source), target)",
    );
}

fn add_fields(f: &mut Functions) {
    f.by_row("year(date)", row!(|date: NaiveDate| date.year()));
    f.by_row("quarter(date)", row!(|date: NaiveDate| date.quarter() as i32));
    f.by_row("month(date)", row!(|date: NaiveDate| date.month() as i32));
    f.by_row("day(date)", row!(|date: NaiveDate| date.day() as i32));
    f.also("day", &["dayofmonth"]);
    f.by_row("dayofyear(date)", row!(|date: NaiveDate| date.ordinal() as i32));
    f.by_row("dayofweek(date)", row!(|date: NaiveDate| date.weekday().number_from_sunday() as i32));
    f.by_row("weekday(date)", row!(|date: NaiveDate| date.weekday().num_days_from_monday() as i32));
    f.by_row("weekofyear(date)", row!(|date: NaiveDate| date.iso_week().week() as i32));
    f.by_row("_year_of_week(date)", row!(|date: NaiveDate| date.iso_week().year()));
    f.by_row("hour(time)", row!(|time: NaiveDateTime| time.hour() as i32));
    f.by_row("minute(time)", row!(|time: NaiveDateTime| time.minute() as i32));
    f.by_row("second(time)", row!(|time: NaiveDateTime| time.second() as i32));
    f.sql("dayname(date DATE)", "date_format(date, 'EEE')");
    f.sql("monthname(date DATE)", "date_format(date, 'MMM')");
    f.rewrite("extract(field STRING, source)", extract);
    f.also("extract", &["date_part", "datepart"]);
}

fn extract(call: &Call<'_>) -> Result<Value> {
    let written = call.literal_text(0)?.to_lowercase();
    let Some((names, body)) = FIELDS.iter().find(|(names, _)| names.split(' ').any(|name| name == written)) else {
        return plan_err!(
            "{} has no field `{written}`; name one such as YEAR, DOW or SECOND, or for the epoch call unix_timestamp",
            call.name()
        );
    };
    if types::is_interval(&call[1].kind) {
        intervals::extract(names.split(' ').next().unwrap_or_default(), &call[1])
    } else {
        call.sql(body)
    }
}

fn add_texts(f: &mut Functions) {
    f.by_row("date_format(time, pattern)", row!(|time: NaiveDateTime, pattern: Rc<Pattern>| pattern.print(time)));
    f.rewrite("to_char(x, format STRING)", |call| {
        match (&call[0].kind, call[1].as_text().map(str::to_lowercase).as_deref()) {
            (&DATE | &TIMESTAMP, _) => call.sql("date_format(x, format)"),
            (&types::BINARY, Some("hex")) => call.sql("hex(x)"),
            (&types::BINARY, Some("base64")) => call.sql("base64(x)"),
            (&types::BINARY, Some("utf-8")) => call.sql("decode(x, 'UTF-8')"),
            _ => call.sql("_number_to_char(x, format)"),
        }
    });
    f.also("to_char", &["to_varchar"]);
    f.sql(
        "from_unixtime(seconds BIGINT, pattern STRING = 'yyyy-MM-dd HH:mm:ss')",
        "date_format(timestamp(seconds), pattern)",
    );

    f.sql("to_timestamp(x)", "timestamp(x)");
    f.sql("try_to_timestamp(x)", "try_cast(x AS TIMESTAMP)");
    f.by_row_or_null(
        "to_timestamp(text, pattern)",
        "try_to_timestamp",
        row!(|text: &str, pattern: Rc<ReadingPattern>| pattern.read(text)?),
    );
    // What is a time already needs no pattern.
    f.sql("to_timestamp(time TIMESTAMP, pattern STRING)", "time");
    f.sql("to_timestamp(date DATE, pattern STRING)", "timestamp(date)");
    f.sql("try_to_timestamp(time TIMESTAMP, pattern STRING)", "time");
    f.sql("try_to_timestamp(date DATE, pattern STRING)", "timestamp(date)");
    f.also("to_timestamp", &["to_timestamp_ltz"]);
    // Where a text names its zone, Spark would leave that out of a time without one.
    f.sql(
        "to_timestamp_ntz(text STRING)",
        r"timestamp(regexp_replace(text, r'(:\d\d?:\d\d?(?:\.\d*)?) ?[-+A-Za-z].*', '$1'))",
    );
    f.sql("to_date(x)", "date(x)");
    f.sql("to_date(x, pattern STRING)", "date(to_timestamp(x, pattern))");
    f.sql("try_to_date(x)", "try_cast(x AS DATE)");
    f.sql("try_to_date(x, pattern STRING)", "date(try_to_timestamp(x, pattern))");
    f.sql(
        "to_unix_timestamp(x, pattern STRING = 'yyyy-MM-dd HH:mm:ss')",
        "unix_micros(to_timestamp(x, pattern)) div 1000000",
    );
    f.also("to_unix_timestamp", &["unix_timestamp"]);
    f.sql("unix_timestamp()", "unix_seconds(now())");
}

fn add_numbers(f: &mut Functions) {
    f.by_row("unix_micros(time)", row!(|time: NaiveDateTime| time.and_utc().timestamp_micros()));
    f.by_row("unix_millis(time)", row!(|time: NaiveDateTime| time.and_utc().timestamp_millis()));
    f.by_row("unix_seconds(time)", row!(|time: NaiveDateTime| time.and_utc().timestamp()));
    f.by_row("unix_date(date)", row!(|date: NaiveDate| date.to_epoch_days()));
    f.by_row("date_from_unix_date(days)", row!(|days: i32| NaiveDate::from_epoch_days(days).ok_or_else(out_of_range)?));
    f.by_row(
        "timestamp_micros(micros)",
        row!(|micros: i64| chrono::DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?.naive_utc()),
    );
    f.by_row(
        "timestamp_millis(millis)",
        row!(|millis: i64| chrono::DateTime::from_timestamp_millis(millis).ok_or_else(out_of_range)?.naive_utc()),
    );
    f.sql("timestamp_seconds(seconds NUMERIC)", "timestamp(seconds)");

    f.by_row("make_date(year, month, day)", row!(|year: i32, month: i32, day: i32| date_of(year, month, day)?));
    f.by_row_or_null(
        "_make_timestamp(year, month, day, hour, minute, micros)",
        "_try_make_timestamp",
        row!(|year: i32, month: i32, day: i32, hour: i32, minute: i32, micros: i64| {
            let start = NaiveTime::from_hms_opt(hour.cast_unsigned(), minute.cast_unsigned(), 0)
                .filter(|_| (0..=60_000_000).contains(&micros));
            let start = start.ok_or_else(|| {
                exec_datafusion_err!("there is no such time of day; use try_make_timestamp to get a null")
            })?;
            date_of(year, month, day)?.and_time(start).checked_add_signed(TimeDelta::microseconds(micros))
        }),
    );
    f.rewrite(
        "make_timestamp(year INT, month INT, day INT, hour INT, minute INT, second DECIMAL(16,6), zone STRING = 'UTC')",
        |call| {
            let function = if call.name().starts_with("try") { "_try_make_timestamp" } else { "_make_timestamp" };
            call.sql(&format!("to_utc_timestamp({function}(year, month, day, hour, minute, second * 1000000), zone)"))
        },
    );
    f.also(
        "make_timestamp",
        &[
            "make_timestamp_ltz",
            "make_timestamp_ntz",
            "try_make_timestamp",
            "try_make_timestamp_ltz",
            "try_make_timestamp_ntz",
        ],
    );
}

fn date_of(year: i32, month: i32, day: i32) -> Result<NaiveDate> {
    let date = NaiveDate::from_ymd_opt(year, month.cast_unsigned(), day.cast_unsigned());
    date.ok_or_else(|| {
        exec_datafusion_err!("there is no date {year}-{month}-{day}; use try_make_timestamp to get a null")
    })
}

/// `None` for an unknown unit.
fn truncated(unit: &str, time: NaiveDateTime) -> Option<NaiveDateTime> {
    let is = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(unit));
    let date = time.date();
    let start = match () {
        _ if is(&["microsecond"]) => return Some(time),
        _ if is(&["millisecond"]) => return time.with_nanosecond(time.nanosecond() / 1_000_000 * 1_000_000),
        _ if is(&["second"]) => return time.with_nanosecond(0),
        _ if is(&["minute"]) => return date.and_hms_opt(time.hour(), time.minute(), 0),
        _ if is(&["hour"]) => return date.and_hms_opt(time.hour(), 0, 0),
        _ if is(&["day", "dd"]) => Some(date),
        _ if is(&["week"]) => date.week(chrono::Weekday::Mon).checked_first_day(),
        _ if is(&["month", "mon", "mm"]) => date.with_day(1),
        _ if is(&["quarter"]) => date.with_day(1)?.with_month0(date.month0() / 3 * 3),
        _ if is(&["year", "yyyy", "yy"]) => date.with_ordinal(1),
        _ => None,
    };
    start.map(Into::into)
}
