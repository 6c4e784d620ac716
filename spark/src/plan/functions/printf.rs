//! `format_string`, by Java's rules. The format is a literal, so the call becomes a `concat` of its parts.
//!
//! `datafusion-spark`'s prints a decimal without its point, and pads by bytes.

use std::rc::Rc;

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, exec_err, plan_err},
};

use super::{Call, Functions, call, rows::row, sql};
use crate::{
    plan::value::{Value, upper},
    values::{
        Language, check_size,
        number::{Exact, Rounding},
    },
};

pub fn add(f: &mut Functions) {
    f.rewrite("format_string(format STRING, values...)", format);
    f.also("format_string", &["printf"]);
    f.by_row("_printed_text(text, field)", row!(|text: Option<&str>, field: Rc<Field>| field.text(text)));
    f.by_row(
        "_printed_whole(x, field)",
        row!(|x: Option<i64>, field: Rc<Field>| x.map_or(field.text(None), |x| field.whole(x))),
    );
    f.by_row(
        "_printed_float(x, field)",
        row!(|x: Option<f64>, field: Rc<Field>| x.map_or(Some(field.text(None)), |x| field.float(x))),
    );
}

fn format(of: &Call<'_>) -> Result<Value> {
    let mut rest = of.literal_text(0)?;
    let mut parts = Vec::new();
    let mut next = 0;
    while let Some((text, after)) = rest.split_once('%') {
        let length =
            after.find(|letter: char| letter.is_ascii_alphabetic() || letter == '%').map_or(after.len(), |end| end + 1);
        let written;
        (written, rest) = after.split_at(length);
        parts.push(Value::constant(text));
        let (place, written) = match written.split_once('$') {
            _ if ["%", "n"].contains(&written) => {
                parts.push(Value::constant(if written == "n" { "\n" } else { written }));
                continue;
            }
            Some((place, written)) => (place.parse().unwrap_or(0), written),
            None => {
                next += 1;
                (next, written)
            }
        };
        let Some(value) = of.arguments.get(place).filter(|_| place > 0) else {
            return plan_err!("{} has no value for %{written}", of.name());
        };
        parts.push(printed(value, written)?);
    }
    parts.push(Value::constant(rest));
    call("concat", &parts)
}

fn printed(value: &Value, written: &str) -> Result<Value> {
    let kind = &value.kind;
    let body = match Field::parse(written)?.letter.to_ascii_lowercase() {
        's' if !kind.is_nested() && !kind.is_temporal() && !kind.is_binary() => "_printed_text(string(x), field)",
        'b' if *kind == DataType::Boolean => "_printed_text(coalesce(x, false), field)",
        'd' if kind.is_integer() || kind.is_null() => "_printed_whole(x, field)",
        'x' | 'o' if *kind == DataType::Int64 => "_printed_whole(x, field)",
        'x' | 'o' if *kind == DataType::Int32 => "_printed_whole(x & 4294967295, field)",
        'f' | 'e' if kind.is_floating() || kind.is_null() => "_printed_float(x, field)",
        _ => {
            return plan_err!(
                "%{written} cannot print `{}`, which is {}; cast it to a STRING, a BIGINT or a DOUBLE",
                value.text,
                upper(kind)
            );
        }
    };
    sql(body, &[("x", value), ("field", &Value::constant(written))])
}

/// What follows a `%`.
struct Field {
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

impl Language for Field {
    fn parse(written: &str) -> Result<Self> {
        let parsed = || {
            let letter = written.chars().last().filter(|letter| "sSbBdxXofeE".contains(*letter))?;
            let sizes = written[..written.len() - 1].trim_start_matches(['-', '+', ' ', '0', ',']);
            let (width, precision) =
                sizes.split_once('.').map_or((sizes, None), |(width, precision)| (width, Some(precision)));
            let size = |digits: &str| check_size(digits.parse().ok()?).ok();
            let precision = precision.map_or(Some(None), |digits| size(digits).map(Some))?;
            let flags = written[..written.len() - 1 - sizes.len()].to_owned();
            Some(Self { flags, width: if width.is_empty() { 0 } else { size(width)? }, precision, letter })
        };
        parsed().map_or_else(
            || exec_err!("a format has %{written}; write s, b, d, x, o, f or e, with flags, a width and a precision"),
            Ok,
        )
    }
}

impl Field {
    fn padded(&self, text: &str) -> String {
        let text = if self.letter.is_uppercase() { text.to_uppercase() } else { text.to_owned() };
        let spaces = " ".repeat(self.width.saturating_sub(text.encode_utf16().count()));
        if self.flags.contains('-') { text + &spaces } else { spaces + &text }
    }

    fn text(&self, text: Option<&str>) -> String {
        self.padded(&text.unwrap_or("null").chars().take(self.precision.unwrap_or(usize::MAX)).collect::<String>())
    }

    fn whole(&self, number: i64) -> String {
        match self.letter {
            'd' => self.signed(number < 0, &number.unsigned_abs().to_string(), ""),
            'o' => self.signed(false, &format!("{number:o}"), ""),
            _ => self.signed(false, &format!("{number:x}"), ""),
        }
    }

    /// Java rounds the shortest digits of a float, half up.
    fn float(&self, float: f64) -> Option<String> {
        let Some(mut number) = Exact::of_float(float.abs()) else {
            return Some(self.padded(&weir_formats::encode::java_float(float)));
        };
        let decimals = self.precision.unwrap_or(6);
        let mut exponent = String::new();
        if self.letter != 'f' {
            let power = |number: Exact| {
                if float == 0.0 { 0 } else { number.digits.to_string().len() as i32 - 1 - number.scale }
            };
            number = number.rounded(decimals as i32 - power(number), Rounding::HalfUp)?;
            exponent = format!("e{:+03}", power(number));
            number.scale += power(number);
        }
        let text = number.rounded(decimals as i32, Rounding::HalfUp)?.to_string();
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        let point = if decimals > 0 { "." } else { "" };
        Some(self.signed(
            float.is_sign_negative(),
            whole,
            &format!("{point}{fraction}{}{exponent}", "0".repeat(decimals - fraction.len())),
        ))
    }

    fn signed(&self, is_negative: bool, digits: &str, rest: &str) -> String {
        let sign = if is_negative {
            "-"
        } else {
            ["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or_default()
        };
        let groups = digits.as_bytes().rchunks(if self.flags.contains(',') { 3 } else { usize::MAX });
        let number = groups.rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",") + rest;
        let zeros = if self.flags.contains('0') { self.width.saturating_sub(sign.len() + number.len()) } else { 0 };
        self.padded(&format!("{sign}{}{number}", "0".repeat(zeros)))
    }
}
