//! Numbers by their decimal digits, in which Spark rounds and divides.

use std::{fmt, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, AsArray, Decimal128Array, Int64Array},
        compute::cast,
        datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256},
    },
    common::Result,
};

use crate::types::{BIGINT, DOUBLE};

/// So many digits always fit, with room to double a remainder.
const MOST_DIGITS: usize = 75;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    HalfUp,
    HalfEven,
    Down,
    Floor,
    Ceiling,
}

/// `digits` times ten to the power of `-scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exact {
    pub digits: i256,
    pub scale: i32,
}

fn power(exponent: u32) -> Option<i256> {
    10_i128.checked_pow(exponent).map(i256::from_i128).or_else(|| i256::from_i128(10).checked_pow(exponent))
}

/// `None` for a divisor of zero.
pub fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> Option<i256> {
    let quotient = match dividend.to_i128().zip(divisor.to_i128()).and_then(|(a, b)| a.checked_div(b)) {
        Some(quotient) => i256::from_i128(quotient),
        None => dividend.checked_div(divisor)?,
    };
    let rest = (dividend - quotient * divisor).checked_abs()?;
    let other_rest = divisor.checked_abs()? - rest;
    let sign = dividend.signum() * divisor.signum();
    let goes_away = match rounding {
        _ if rest == i256::ZERO => false,
        Rounding::HalfUp => rest >= other_rest,
        Rounding::HalfEven => rest > other_rest || rest == other_rest && quotient.as_i128() & 1 == 1,
        Rounding::Down => false,
        Rounding::Floor => sign.is_negative(),
        Rounding::Ceiling => sign.is_positive(),
    };
    Some(if goes_away { quotient + sign } else { quotient })
}

impl Exact {
    pub fn new(digits: impl Into<i128>, scale: i32) -> Self {
        Self { digits: i256::from_i128(digits.into()), scale }
    }

    /// As in `-1.5e3`.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let significant = all.trim_start_matches('0');
        let kept = &significant[..significant.len().min(MOST_DIGITS)];
        let digits = if kept.is_empty() { i256::ZERO } else { i256::from_string(kept)? };
        let scale =
            fraction.len() as i64 - (significant.len() - kept.len()) as i64 - i64::from(exponent.parse::<i32>().ok()?);
        Some(Self {
            digits: if number.starts_with('-') { -digits } else { digits },
            scale: scale.clamp(-1 << 20, 1 << 20) as i32,
        })
    }

    /// By the shortest digits that read back as it.
    pub fn of_float(float: f64) -> Option<Self> {
        Self::parse(&format!("{float:e}"))
    }

    /// Its digits, with so many decimals.
    pub fn at_scale(self, scale: i32, rounding: Rounding) -> Option<i256> {
        match power(scale.abs_diff(self.scale)) {
            _ if scale == self.scale || self.digits == i256::ZERO => Some(self.digits),
            factor if scale > self.scale => self.digits.checked_mul(factor?),
            Some(factor) => divide(self.digits, factor, rounding),
            None => divide(self.digits.signum(), i256::from_i128(10), rounding),
        }
    }

    pub fn rounded(self, scale: i32, rounding: Rounding) -> Option<Self> {
        if scale >= self.scale { Some(self) } else { Some(Self { digits: self.at_scale(scale, rounding)?, scale }) }
    }

    pub fn to_f64(self) -> f64 {
        match self.digits.to_i128() {
            // Both are exact as floats, so their quotient is the nearest.
            Some(digits) if digits.unsigned_abs() < 1 << 53 && (0..=22).contains(&self.scale) => {
                digits as f64 / 10_i128.pow(self.scale as u32) as f64
            }
            _ => format!("{}e{}", self.digits, -self.scale).parse().unwrap_or(f64::NAN),
        }
    }

    /// Those of integers, decimals and floats. A time counts as its seconds.
    pub fn all(values: &ArrayRef) -> Result<Vec<Option<Self>>> {
        Ok(match values.data_type() {
            DataType::Decimal128(_, scale) => values
                .as_primitive::<Decimal128Type>()
                .iter()
                .map(|digits| Some(Self::new(digits?, i32::from(*scale))))
                .collect(),
            kind if kind.is_floating() => cast(values, &DOUBLE)?
                .as_primitive::<Float64Type>()
                .iter()
                .map(|float| Self::of_float(float?))
                .collect(),
            kind => {
                let scale = if let DataType::Timestamp(..) = kind { 6 } else { 0 };
                cast(values, &BIGINT)?
                    .as_primitive::<Int64Type>()
                    .iter()
                    .map(|whole| Some(Self::new(whole?, scale)))
                    .collect()
            }
        })
    }

    /// As decimals, integers or times. One that does not fit is null.
    pub fn array(numbers: impl Iterator<Item = Option<Self>>, kind: &DataType, rounding: Rounding) -> Result<ArrayRef> {
        if let DataType::Decimal128(digits, scale) = kind {
            let fitting = |number: Option<Self>| {
                number?
                    .at_scale(i32::from(*scale), rounding)?
                    .to_i128()
                    .filter(|value| value.unsigned_abs() < 10_u128.pow(u32::from(*digits)))
            };
            return Ok(Arc::new(numbers.map(fitting).collect::<Decimal128Array>().with_data_type(kind.clone())));
        }
        let scale = if let DataType::Timestamp(..) = kind { 6 } else { 0 };
        let wholes: Int64Array =
            numbers.map(|number| i64::try_from(number?.at_scale(scale, rounding)?.to_i128()?).ok()).collect();
        Ok(cast(&wholes, kind)?)
    }
}

/// Without an exponent.
impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = self.scale.max(0) as usize;
        let zeros = "0".repeat(if self.digits == i256::ZERO { 0 } else { (-self.scale).max(0) as usize });
        let digits = format!("{}{zeros}", self.digits.wrapping_abs());
        let digits = "0".repeat((decimals + 1).saturating_sub(digits.len())) + &digits;
        let (whole, fraction) = digits.split_at(digits.len() - decimals);
        write!(
            f,
            "{}{whole}{}{fraction}",
            if self.digits.is_negative() { "-" } else { "" },
            if decimals > 0 { "." } else { "" }
        )
    }
}
