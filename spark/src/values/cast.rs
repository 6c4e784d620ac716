//! `CAST` and `try_cast`.

use std::{str::FromStr, sync::Arc};

use datafusion::{
    arrow::{
        array::{
            Array, ArrayRef, AsArray, BooleanArray, Date32Array, Float32Array, Float64Array, Int64Array, StringArray,
            StructArray, TimestampMicrosecondArray, new_null_array,
        },
        compute::cast as arrow_cast,
        datatypes::{DataType, Date32Type, Float64Type, Int64Type, TimestampMicrosecondType},
    },
    common::{Result, exec_err},
};

use super::{
    lists::{Lists, members},
    number::{Exact, Rounding},
    text::{shown, texts, trimmed},
    time::{self, MICROS_IN_A_DAY},
};
use crate::types::{self, BIGINT, DOUBLE};

/// A value that has no such form is an error, or null if the cast `is_try`.
pub fn cast(values: &ArrayRef, into: &DataType, is_try: bool) -> Result<ArrayRef> {
    let result = match into {
        _ if values.data_type() == into => return Ok(values.clone()),
        _ if values.data_type().is_null() => return Ok(new_null_array(into, values.len())),
        DataType::List(_) | DataType::Map(..) => {
            let lists = Lists::of(values)?;
            return lists.with_items(cast(&lists.items, &types::item_of(into), is_try)?, into);
        }
        DataType::Struct(fields) => {
            let parts =
                members(values)?.into_iter().zip(fields).map(|(part, field)| cast(&part, field.data_type(), is_try));
            return Ok(Arc::new(StructArray::try_new(
                fields.clone(),
                parts.collect::<Result<_>>()?,
                values.nulls().cloned(),
            )?));
        }
        _ => or_null(values, into)?,
    };
    if !is_try
        && result.null_count() > values.null_count()
        && let Some(row) = (0..values.len()).find(|row| result.is_null(*row) && values.is_valid(*row))
    {
        return exec_err!(
            "'{}' cannot be cast to {}; use try_cast to get a null",
            shown(values, row),
            types::name(into).to_uppercase()
        );
    }
    Ok(result)
}

fn or_null(values: &ArrayRef, into: &DataType) -> Result<ArrayRef> {
    use DataType as T;
    let from = values.data_type();
    Ok(match (from, into) {
        (_, T::Utf8) => Arc::new(texts(values)?),
        (T::Utf8, _) => parsed(values.as_string(), into)?,
        (T::Timestamp(..), T::Date32) => {
            let times = values.as_primitive::<TimestampMicrosecondType>();
            Arc::new(times.unary::<_, Date32Type>(|micros| micros.div_euclid(MICROS_IN_A_DAY) as i32))
        }
        (T::Date32, T::Timestamp(..)) => {
            let days = values.as_primitive::<Date32Type>();
            Arc::new(days.unary_opt::<_, TimestampMicrosecondType>(|days| i64::from(days).checked_mul(MICROS_IN_A_DAY)))
        }
        (T::Decimal128(..), T::Boolean) => or_null(&or_null(values, &DOUBLE)?, into)?,
        (T::Decimal128(..) | T::Timestamp(..), T::Float32 | T::Float64) => arrow_cast(
            &Exact::all(values)?.into_iter().map(|number| number.map(Exact::to_f64)).collect::<Float64Array>(),
            into,
        )?,
        (T::Float32 | T::Float64, T::Timestamp(..)) => {
            let micros = arrow_cast(values, &DOUBLE)?
                .as_primitive::<Float64Type>()
                .unary::<_, Float64Type>(|seconds| seconds * 1e6);
            Arc::new(
                arrow_cast(&micros, &BIGINT)?
                    .as_primitive::<Int64Type>()
                    .reinterpret_cast::<TimestampMicrosecondType>(),
            )
        }
        (_, T::Decimal128(..)) => Exact::array(Exact::all(values)?.into_iter(), into, Rounding::HalfUp)?,
        (T::Timestamp(..), _) => Exact::array(Exact::all(values)?.into_iter(), into, Rounding::Floor)?,
        (T::Decimal128(..), _) | (_, T::Timestamp(..)) => {
            Exact::array(Exact::all(values)?.into_iter(), into, Rounding::Down)?
        }
        _ => arrow_cast(values, into)?,
    })
}

fn parsed(texts: &StringArray, into: &DataType) -> Result<ArrayRef> {
    let each = texts.iter().map(|text| text.map(trimmed));
    Ok(match into {
        DataType::Binary => arrow_cast(texts, into)?,
        DataType::Boolean => Arc::new(each.map(|text| truth(text?)).collect::<BooleanArray>()),
        DataType::Float32 => Arc::new(each.map(|text| float(text?)).collect::<Float32Array>()),
        DataType::Float64 => Arc::new(each.map(|text| float(text?)).collect::<Float64Array>()),
        DataType::Decimal128(..) => Exact::array(each.map(|text| Exact::parse(text?)), into, Rounding::HalfUp)?,
        DataType::Date32 => {
            Arc::new(each.map(|text| time::parse_date(text?).map(Date32Type::from_naive_date)).collect::<Date32Array>())
        }
        DataType::Timestamp(..) => Arc::new(
            each.map(|text| Some(time::parse_time(text?)?.and_utc().timestamp_micros()))
                .collect::<TimestampMicrosecondArray>(),
        ),
        _ => arrow_cast(&each.map(|text| text?.parse::<i64>().ok()).collect::<Int64Array>(), into)?,
    })
}

fn truth(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["t", "true", "y", "yes", "1"]);
    (is_true || is_among(["f", "false", "n", "no", "0"])).then_some(is_true)
}

/// Java also reads `1.5d` and `1.5f`.
fn float<F: FromStr>(text: &str) -> Option<F> {
    let without_letter = text
        .strip_suffix(['d', 'D', 'f', 'F'])
        .filter(|rest| rest.ends_with(|last: char| last.is_ascii_digit() || last == '.'));
    without_letter.unwrap_or(text).parse().ok()
}
