//! Java's patterns of dates, as Spark prints and reads by them. Reading is strict about each field's digits, which chrono's
//! is not.

use std::fmt::Write;

use chrono::{Datelike, Month, NaiveDate, NaiveDateTime, Timelike};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::{
    Language,
    time::{Zone, digits, micros},
};

/// Each letter, and how often it may be repeated.
const LETTERS: [(&str, usize); 6] = [("Fa", 1), ("dhKkHmsV", 2), ("D", 3), ("GMLQqEzO", 4), ("XxZ", 5), ("yS", 9)];
const NUMBERS: &str = "yMLdDhKkHms";
const DEEPEST: usize = 16;

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Field(char, usize),
    Optional(Vec<Part>),
}

pub struct Pattern(Vec<Part>);

/// One that has only fields which Spark can read.
pub struct ReadingPattern {
    parts: Vec<Part>,
    text: String,
}

impl Language for Pattern {
    fn parse(pattern: &str) -> Result<Self> {
        let mut open = vec![Vec::new()];
        let mut rest = pattern;
        while let Some(first) = rest.chars().next() {
            let count = if first.is_ascii_alphabetic() {
                rest.len() - rest.trim_start_matches(first).len()
            } else {
                first.len_utf8()
            };
            let run;
            (run, rest) = rest.split_at(count);
            let part = match first {
                '[' if open.len() < DEEPEST => {
                    open.push(Vec::new());
                    continue;
                }
                ']' if open.len() > 1 => Part::Optional(open.pop().unwrap_or_default()),
                '\'' => {
                    let quoted;
                    (quoted, rest) = rest
                        .split_once('\'')
                        .ok_or_else(|| exec_datafusion_err!("a quote in '{pattern}' is not closed"))?;
                    // Two quotes stand for one, inside a quoted text too.
                    Part::Text(quoted.to_owned() + if quoted.is_empty() || rest.starts_with('\'') { "'" } else { "" })
                }
                _ if LETTERS.iter().any(|(letters, most)| letters.contains(first) && count <= *most) => {
                    Part::Field(first, count)
                }
                _ if first.is_ascii_alphabetic() || "[]{}#".contains(first) => {
                    return exec_err!(
                        "the pattern '{pattern}' has `{run}`, which Spark does not take; write one such as yyyy-MM-dd HH:mm:ss"
                    );
                }
                _ => Part::Text(run.to_owned()),
            };
            open.last_mut().into_iter().for_each(|parts| parts.push(part.clone()));
        }
        Ok(Self(
            open.into_iter()
                .rev()
                .reduce(|inner, outer| [outer, vec![Part::Optional(inner)]].concat())
                .unwrap_or_default(),
        ))
    }
}

impl Pattern {
    pub fn print(&self, time: NaiveDateTime) -> String {
        let mut text = String::new();
        print(&self.0, time, &mut text);
        text
    }
}

fn print(parts: &[Part], time: NaiveDateTime, out: &mut String) {
    for part in parts {
        match part {
            Part::Text(text) => out.push_str(text),
            Part::Optional(parts) => print(parts, time, out),
            Part::Field(letter, count) => match number(*letter, *count, time) {
                Some(number) => _ = write!(out, "{number:0count$}"),
                None => out.push_str(&word(*letter, *count, time)),
            },
        }
    }
}

fn number(letter: char, count: usize, time: NaiveDateTime) -> Option<i64> {
    Some(i64::from(match (letter, count) {
        ('y', 2) => time.year().unsigned_abs() % 100,
        ('y', _) => return Some(time.year().into()),
        ('M' | 'L', 1 | 2) => time.month(),
        ('Q' | 'q', 1 | 2) => time.quarter(),
        ('D', _) => time.ordinal(),
        ('d', _) => time.day(),
        ('F', _) => time.day0() % 7 + 1,
        ('H', _) => time.hour(),
        ('k', _) => (time.hour() + 23) % 24 + 1,
        ('K', _) => time.hour() % 12,
        ('h', _) => time.hour12().1,
        ('m', _) => time.minute(),
        ('s', _) => time.second(),
        ('S', _) => time.nanosecond() / 10_u32.pow(9 - count as u32),
        _ => return None,
    }))
}

fn word(letter: char, count: usize, time: NaiveDateTime) -> String {
    let code = match (letter, count) {
        ('M' | 'L', 3) => "%b",
        ('M' | 'L', _) => "%B",
        ('E', 4) => "%A",
        ('E', _) => "%a",
        ('a', _) => "%p",
        ('Q' | 'q', 3) => "Q%q",
        ('Q' | 'q', _) => ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"][time.month0() as usize / 3],
        ('G', 4) => "Anno Domini",
        ('G', _) => "AD",
        ('z', 4) => "Coordinated Universal Time",
        ('V' | 'z', _) => "UTC",
        ('O', _) | ('Z', 4) => "GMT",
        ('X', _) | ('Z', 5) => "Z",
        ('x', 1) => "+00",
        ('x', 3 | 5) => "+00:00",
        _ => "+0000",
    };
    time.format(code).to_string()
}

impl Language for ReadingPattern {
    fn parse(pattern: &str) -> Result<Self> {
        fn unreadable(parts: &[Part]) -> Option<char> {
            parts.iter().find_map(|part| match part {
                Part::Field(letter, _) if "EFQqGO".contains(*letter) => Some(*letter),
                Part::Optional(parts) => unreadable(parts),
                _ => None,
            })
        }
        let Pattern(parts) = Pattern::parse(pattern)?;
        match unreadable(&parts) {
            Some(letter) => exec_err!(
                "the pattern '{pattern}' has `{letter}`, which can only be printed; cut that part off the text"
            ),
            None => Ok(Self { parts, text: pattern.to_owned() }),
        }
    }
}

/// What has been read so far.
#[derive(Clone, Copy, Default)]
struct Fields {
    /// By their places in [`NUMBERS`].
    numbers: [Option<u32>; NUMBERS.len()],
    micros: u32,
    is_afternoon: Option<bool>,
    zone: Option<Zone>,
}

impl ReadingPattern {
    pub fn read(&self, text: &str) -> Result<NaiveDateTime> {
        let mut rest = text;
        let fields = read(&self.parts, &mut rest, Fields::default()).filter(|_| rest.is_empty());
        fields.and_then(Fields::time).ok_or_else(|| {
            exec_datafusion_err!(
                "'{text:.100}' is no time of the pattern '{}'; use try_to_timestamp to get a null",
                self.text
            )
        })
    }
}

fn read(parts: &[Part], text: &mut &str, mut fields: Fields) -> Option<Fields> {
    for (place, part) in parts.iter().enumerate() {
        match *part {
            Part::Text(ref expected) => skip(text, expected)?,
            Part::Optional(ref parts) => {
                let mut rest = *text;
                if let Some(more) = read(parts, &mut rest, fields) {
                    (*text, fields) = (rest, more);
                }
            }
            Part::Field('M' | 'L', count @ 3..) => {
                let name = |month: u8| {
                    Month::try_from(month)
                        .map_or("", |month| if count == 3 { &month.name()[..3] } else { month.name() })
                };
                fields.set('M', (1..=12).find(|month| skip(text, name(*month)).is_some())?.into())?;
            }
            Part::Field('a', _) => {
                fields.is_afternoon = Some(["AM", "PM"].iter().position(|half| skip(text, half).is_some())? == 1)
            }
            Part::Field('S', count) => fields.micros = micros(digits(text, 1, count)?)?,
            Part::Field(letter, count) if NUMBERS.contains(letter) => {
                // A field of any width leaves their digits to the fixed ones that follow it at once.
                let fixed = parts[place + 1..].iter().map_while(|next| match next {
                    Part::Field(letter, 2) if NUMBERS.contains(*letter) => Some(2),
                    _ => None,
                });
                let spare = text.bytes().take_while(u8::is_ascii_digit).count().saturating_sub(fixed.sum());
                let most = if count == 1 || matches!((letter, count), ('y', 3) | ('D', 2)) { spare } else { count };
                let number: u32 = digits(text, count, most)?.parse().ok()?;
                fields.set(letter, if (letter, count) == ('y', 2) { 2_000 + number } else { number })?;
            }
            Part::Field(letter, count) => fields.zone = Some(zone(letter, count, text)?),
        }
    }
    Some(fields)
}

fn skip(text: &mut &str, expected: &str) -> Option<()> {
    *text = text.split_at_checked(expected.len()).filter(|(start, _)| start.eq_ignore_ascii_case(expected))?.1;
    Some(())
}

fn zone(letter: char, count: usize, text: &mut &str) -> Option<Zone> {
    let start = *text;
    match (letter, count) {
        ('V' | 'z', _) | ('Z', 4) => {
            *text = text.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || "/_+-:".contains(letter))
        }
        ('X', _) | ('Z', 5) if skip(text, "Z").is_some() => return Zone::parse("Z").ok(),
        _ => {
            *text = text.strip_prefix(['+', '-'])?;
            digits(text, 2, 2)?;
            if count == 5 || count == 3 && letter != 'Z' {
                skip(text, ":")?;
            }
            digits(text, if count == 1 && letter != 'Z' { 0 } else { 2 }, 2)?;
        }
    }
    Zone::parse(&start[..start.len() - text.len()]).ok()
}

impl Fields {
    fn set(&mut self, letter: char, number: u32) -> Option<()> {
        let earlier = self.numbers[NUMBERS.find(letter)?].replace(number);
        earlier.is_none_or(|earlier| earlier == number).then_some(())
    }

    fn time(self) -> Option<NaiveDateTime> {
        let [year, month, month_alone, day, ordinal, clock_hour, half_hour, hour_from_one, hour, minute, second] =
            self.numbers;
        let year = i32::try_from(year.unwrap_or(1970)).ok()?;
        let date = match ordinal {
            Some(ordinal) => NaiveDate::from_yo_opt(year, ordinal)?,
            None => NaiveDate::from_ymd_opt(year, month.or(month_alone).unwrap_or(1), day.unwrap_or(1))?,
        };
        let afternoon = if self.is_afternoon == Some(true) { 12 } else { 0 };
        let hour = match (hour, hour_from_one, clock_hour, half_hour) {
            (Some(hour), ..) if self.is_afternoon.is_none_or(|is_afternoon| is_afternoon == (hour >= 12)) => hour,
            (None, Some(hour @ 1..=24), ..) => hour % 24,
            (None, None, Some(hour @ 1..=12), _) | (None, None, None, Some(hour @ 0..12)) => hour % 12 + afternoon,
            (None, None, None, None) => afternoon,
            _ => return None,
        };
        let time = date.and_hms_micro_opt(hour, minute.unwrap_or(0), second.unwrap_or(0), self.micros)?;
        self.zone.map_or(Some(time), |zone| zone.to_utc(time))
    }
}
