//! Reads one value from its text. Nothing is truncated or guessed: what does not fit is an error.

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::{
    compute::kernels::cast_utils::parse_decimal,
    datatypes::{Decimal256Type, i256},
};
use weir_crds::columns::Kind;
use weir_protocol::{Error, Result, bad_row};

use crate::{
    column::{Builder, Values},
    expectation::expectation,
};

impl Builder {
    /// `quoted` tells a JSON string from a bare number or word.
    pub(crate) fn push_text(&mut self, text: &str, quoted: bool) -> Result<()> {
        let pushed = match (&mut self.values, &self.kind) {
            (Values::Bytes { .. }, Kind::String) => {
                let kept = if self.is_wanted { text } else { "" };
                self.push_with(|data| data.extend_from_slice(kept.as_bytes()));
                return Ok(());
            }
            (Values::Bytes { .. }, _) => match self.push_with(|data| BASE64_STANDARD.decode_vec(text, data)) {
                Some(Ok(())) if quoted => return Ok(()),
                _ => None,
            },
            (Values::Booleans(values), _) => boolean(text).map(|value| values.push(value)),
            (Values::Integers(values), Kind::Timestamp) => {
                self.times.timestamp(text, quoted).map(|value| values.push(value))
            }
            (Values::Integers(values), Kind::Date) => {
                self.times.date(text, quoted).map(|days| values.push(days.into()))
            }
            (Values::Integers(values), kind) => integer(text, kind).map(|value| values.push(value)),
            (Values::Floats(values), kind) => float(text, kind).map(|value| values.push(value)),
            (Values::Decimals(values), Kind::Decimal { precision, scale }) => {
                decimal(text, *precision, *scale).map(|value| values.push(value))
            }
            _ => None,
        };
        pushed.map(|()| self.valid.push(true)).ok_or_else(|| self.misfit(text, quoted))
    }

    #[cold]
    fn misfit(&self, text: &str, quoted: bool) -> Error {
        let shown: String = text.chars().take(40).collect();
        let is_base64 = || quoted && text.parse::<f64>().is_err() && BASE64_STANDARD.decode(text).is_ok();
        let cause = match &self.kind {
            Kind::Date | Kind::Timestamp => self.times.misfit(text, &self.kind),
            Kind::Decimal { .. } if !text.is_empty() && is_base64() => format!(
                "which is not {} (if it is Debezium's base64, set decimal.handling.mode=string there)",
                expectation(&self.kind)
            ),
            kind => format!("which is not {}", expectation(kind)),
        };
        bad_row!("`{}` is {shown:?}, {cause}", self.path)
    }
}

fn boolean(text: &str) -> Option<bool> {
    [true, false].into_iter().find(|value| text.eq_ignore_ascii_case(if *value { "true" } else { "false" }))
}

fn integer(text: &str, kind: &Kind) -> Option<i64> {
    // Some producers write whole numbers as 2.0 or 1e3. Past 2^53 a float may have lost digits.
    let whole = || text.parse::<f64>().ok().filter(|number| number.fract() == 0.0 && number.abs() < 2_f64.powi(53));
    let value = text.parse::<i64>().ok().or_else(|| whole().map(|number| number as i64))?;
    let fits = match kind {
        Kind::TinyInt => i8::try_from(value).is_ok(),
        Kind::SmallInt => i16::try_from(value).is_ok(),
        Kind::Int => i32::try_from(value).is_ok(),
        _ => true,
    };
    fits.then_some(value)
}

fn float(text: &str, kind: &Kind) -> Option<f64> {
    let value: f64 = text.parse().ok()?;
    let finite = if *kind == Kind::Float { (value as f32).is_finite() } else { value.is_finite() };
    // "NaN" and "Infinity" are meant; digits that overflow are not.
    (finite || !text.contains(|c: char| c.is_ascii_digit())).then_some(value)
}

/// Rounds half up, as Spark does.
fn decimal(text: &str, precision: u8, scale: u8) -> Option<i128> {
    // arrow's parser counts digits and exponents in small integers.
    let magnitude = text.parse::<f64>().ok().filter(|number| text.len() < 72 && number.abs() <= 1e38)?.abs();
    if magnitude < 1e-40 {
        return Some(0);
    }
    let tenths = parse_decimal::<Decimal256Type>(text, 76, scale as i8 + 1).ok()?;
    let rounded = tenths.checked_add(tenths.signum() * i256::from(5))?.checked_div(i256::from(10))?.to_i128()?;
    (rounded.unsigned_abs() < 10_u128.pow(precision.into())).then_some(rounded)
}
