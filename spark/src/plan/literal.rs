//! Literal numbers, texts and bytes.

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, ScalarValue, plan_datafusion_err},
    sql::sqlparser::ast,
};

use super::value::Value;
use crate::{
    types::MOST_DIGITS,
    values::number::{Exact, Rounding},
};

pub fn literal(written: &ast::Value) -> Result<Value> {
    let value = match written {
        ast::Value::Number(digits, _) => return number(digits),
        ast::Value::SingleQuotedString(text) => Some(text.as_str().into()),
        ast::Value::Boolean(truth) => Some((*truth).into()),
        ast::Value::Null => return Value::null(&DataType::Null),
        ast::Value::HexStringLiteral(digits) => bytes(digits).map(|bytes| ScalarValue::Binary(Some(bytes))),
        _ => None,
    };
    value
        .map(Value::constant)
        .ok_or_else(|| plan_datafusion_err!("has `{written}`, which is no literal; write its value"))
}

fn bytes(digits: &str) -> Option<Vec<u8>> {
    let digits: Vec<u32> = digits.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    Some(digits.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, digit| byte << 4 | *digit as u8)).collect())
}

/// A whole number is the narrowest of INT, BIGINT and DECIMAL, and a fraction is exact unless it has an exponent.
pub fn number(written: &str) -> Result<Value> {
    let digits = written.trim_end_matches(['Y', 'S', 'L', 'F', 'D', 'B']);
    let decimal = || {
        let number = Exact::parse(digits)?;
        let scale = number.scale.max(0);
        let value = number.at_scale(scale, Rounding::Down)?.to_i128()?;
        let precision = (value.unsigned_abs().to_string().len() as i32).max(scale);
        (precision <= MOST_DIGITS).then_some(ScalarValue::Decimal128(Some(value), precision as u8, scale as i8))
    };
    let value = match &written[digits.len()..] {
        "Y" => digits.parse::<i8>().ok().map(Into::into),
        "S" => digits.parse::<i16>().ok().map(Into::into),
        "L" => digits.parse::<i64>().ok().map(Into::into),
        "F" => digits.parse::<f32>().ok().map(Into::into),
        "BD" => decimal(),
        suffix if suffix == "D" || digits.contains(['e', 'E']) => digits.parse::<f64>().ok().map(Into::into),
        _ => digits.parse::<i32>().map(Into::into).or(digits.parse::<i64>().map(Into::into)).ok().or_else(decimal),
    };
    let value: ScalarValue = value.ok_or_else(|| {
        plan_datafusion_err!("has the number {written}, which does not fit its type; write it with D")
    })?;
    Ok(Value::constant(value).printed(digits))
}
