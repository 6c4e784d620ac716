//! Functions of numbers. Outside its domain a logarithm is null, and any other is NaN.

use std::{f64::consts, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, Float64Array, StringArray},
        compute::cast,
        datatypes::{DataType, Float64Type, Int32Type},
    },
    common::{Result, exec_datafusion_err, exec_err, plan_err},
    functions::math,
};
use datafusion_spark::function::math as library;

use super::{
    Call, Functions, call,
    rows::{Items, row},
    type_of_last,
};
use crate::{
    plan::value::{Value, upper},
    types::{self, BIGINT, DOUBLE, MOST_DIGITS, STRING},
    values::{
        Language,
        number::{Exact, Rounding},
        number_format::{DecimalFormat, NumberFormat},
        text::shown,
    },
};

const ROUNDINGS: [(&str, Rounding); 5] = [
    ("round", Rounding::HalfUp),
    ("bround", Rounding::HalfEven),
    ("floor", Rounding::Floor),
    ("ceil", Rounding::Ceiling),
    ("ceiling", Rounding::Ceiling),
];

pub fn add(f: &mut Functions) {
    f.rewrite("abs(x NUMERIC)", |call| Ok(Value::new(math::abs().call(call.exprs()), call[0].kind.clone())));
    f.by_row("sign(x)", row!(|x: f64| if x == 0.0 { x } else { x.signum() }));
    f.also("sign", &["signum"]);
    f.by_row("sqrt(x)", row!(|x: f64| x.sqrt()));
    f.by_row(
        "pow(x, exponent)",
        row!(|x: f64, y: f64| if y.is_nan() || x.abs() == 1.0 && y.is_infinite() { f64::NAN } else { x.powf(y) }),
    );
    f.also("pow", &["power"]);
    for (signature, function) in [
        ("exp(x DOUBLE)", math::exp()),
        ("cbrt(x DOUBLE)", math::cbrt()),
        ("sin(x DOUBLE)", math::sin()),
        ("cos(x DOUBLE)", math::cos()),
        ("tan(x DOUBLE)", math::tan()),
        ("cot(x DOUBLE)", math::cot()),
        ("asin(x DOUBLE)", math::asin()),
        ("acos(x DOUBLE)", math::acos()),
        ("atan(x DOUBLE)", math::atan()),
        ("sinh(x DOUBLE)", math::sinh()),
        ("cosh(x DOUBLE)", math::cosh()),
        ("tanh(x DOUBLE)", math::tanh()),
        ("asinh(x DOUBLE)", math::asinh()),
        ("acosh(x DOUBLE)", math::acosh()),
        ("atanh(x DOUBLE)", math::atanh()),
        ("degrees(x DOUBLE)", math::degrees()),
        ("radians(x DOUBLE)", math::radians()),
    ] {
        f.builtin(signature, function, DOUBLE);
    }
    for (signature, function) in [
        ("atan2(y DOUBLE, x DOUBLE)", library::atan2()),
        ("csc(x DOUBLE)", library::csc()),
        ("sec(x DOUBLE)", library::sec()),
        ("expm1(x DOUBLE)", library::expm1()),
        ("hypot(x DOUBLE, y DOUBLE)", library::hypot()),
        ("rint(x DOUBLE)", library::rint()),
    ] {
        f.library(signature, function, DOUBLE);
    }
    f.by_row("ln(x)", row!(|x: f64| positive(x).map(f64::ln)));
    f.sql("log(x DOUBLE)", "ln(x)");
    f.by_row(
        "log(base, x)",
        row!(|base: f64, x: f64| positive(base).zip(positive(x)).map(|(base, x)| x.ln() / base.ln())),
    );
    f.by_row("log2(x)", row!(|x: f64| positive(x).map(|x| x.ln() / consts::LN_2)));
    f.by_row("log10(x)", row!(|x: f64| positive(x).map(f64::log10)));
    f.by_row("log1p(x)", row!(|x: f64| positive(x + 1.0).map(|_| x.ln_1p())));
    f.rewrite("e()", |_| Ok(Value::constant(consts::E)));
    f.rewrite("pi()", |_| Ok(Value::constant(consts::PI)));
    f.library("factorial(n INT)", library::factorial(), BIGINT);
    f.library("bin(x BIGINT)", library::bin(), STRING);
    f.library("width_bucket(x DOUBLE, low DOUBLE, high DOUBLE, buckets BIGINT)", library::width_bucket(), BIGINT);
    f.by_row("conv(digits, from, to)", row!(|digits: &str, from: i32, to: i32| convert(digits.trim(), from, to)?));

    f.rewrite("round(x NUMERIC, scale INT = 0)", |call| rounded(call, &call[0], call.literal_whole(1)?));
    f.also("round", &["bround"]);
    f.rewrite(
        "floor(x NUMERIC)",
        |call| if call[0].kind.is_decimal() { rounded(call, &call[0], 0) } else { whole(call) },
    );
    f.rewrite("floor(x NUMERIC, scale INT)", |call| {
        let (digits, scale) =
            types::digits_of(&call[0].kind).unwrap_or(if call[0].kind == DOUBLE { (30, 15) } else { (14, 7) });
        rounded(call, &call[0].cast(&types::decimal(digits, scale), false)?, call.literal_whole(1)?)
    });
    f.also("floor", &["ceil", "ceiling"]);
    f.by_row("_floor(x)", row!(|x: f64| x.floor() as i64));
    f.by_row("_ceil(x)", row!(|x: f64| x.ceil() as i64));
    f.kernel("_round(x, scale INT, rounding STRING, example)", type_of_last, round);

    add_formats(f);
    add_random(f);
    add_vectors(f);
}

fn positive(number: f64) -> Option<f64> {
    (number > 0.0 || number.is_nan()).then_some(number)
}

fn whole(of: &Call<'_>) -> Result<Value> {
    if of[0].kind.is_integer() {
        of[0].cast(&BIGINT, false)
    } else {
        call(if of.name() == "floor" { "_floor" } else { "_ceil" }, [&of[0]])
    }
}

fn rounded(of: &Call<'_>, number: &Value, decimals: i64) -> Result<Value> {
    let decimals = decimals.clamp(-1_000, 1_000) as i32;
    let kind = match (&number.kind, types::digits_of(&number.kind)) {
        (DataType::Decimal128(..), Some((digits, scale))) if decimals < 0 => {
            types::decimal((digits - scale).max(-decimals) + 1, 0)
        }
        (DataType::Decimal128(..), Some((digits, scale))) => {
            types::decimal((digits - scale + 1 + scale.min(decimals)).min(MOST_DIGITS), scale.min(decimals))
        }
        (kind, _) => kind.clone(),
    };
    call("_round", [number, &Value::constant(decimals), &Value::constant(of.name()), &Value::null(&kind)?])
}

/// A float is rounded by the digits that it prints as.
fn round(columns: &[ArrayRef], kind: &DataType) -> Result<ArrayRef> {
    let (numbers, decimals) = (&columns[0], columns[1].as_primitive::<Int32Type>().value(0));
    let name = columns[2].as_string::<i32>().value(0);
    let rounding =
        ROUNDINGS.iter().find(|(known, _)| *known == name).map_or(Rounding::HalfUp, |(_, rounding)| *rounding);
    let rounded = Exact::all(numbers)?.into_iter().map(|number| number?.rounded(decimals, rounding));
    if kind.is_floating() {
        let floats = cast(numbers, &DOUBLE)?;
        let each = floats.as_primitive::<Float64Type>().iter().zip(rounded);
        return Ok(cast(
            &each.map(|(float, rounded)| rounded.map(Exact::to_f64).or(float)).collect::<Float64Array>(),
            kind,
        )?);
    }
    let results = Exact::array(rounded, kind, rounding)?;
    match (0..results.len()).find(|row| results.is_null(*row) && numbers.is_valid(*row)) {
        Some(row) => exec_err!(
            "overflow: rounded, {} does not fit {}; CAST it to a wider type first",
            shown(numbers, row),
            upper(kind)
        ),
        None => Ok(results),
    }
}

/// It reads the digits up to the first that is none. Unless `to` is negative, the number has no sign, and 64 bits.
fn convert(digits: &str, from: i32, to: i32) -> Result<Option<String>> {
    if digits.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&to.unsigned_abs()) {
        return Ok(None);
    }
    let (from, radix) = (from as u32, u64::from(to.unsigned_abs()));
    let mut values = digits.strip_prefix('-').unwrap_or(digits).chars().map_while(|digit| digit.to_digit(from));
    let number = values.try_fold(0_u64, |number, digit| number.checked_mul(from.into())?.checked_add(digit.into()));
    let mut number = number
        .ok_or_else(|| exec_datafusion_err!("overflow: '{digits:.100}' does not fit 64 bits; convert a part of it"))?;
    let (mut is_negative, is_high) = (digits.starts_with('-'), number.cast_signed() < 0);
    if to > 0 && is_negative {
        number = if is_high { u64::MAX } else { number.wrapping_neg() };
    } else if to < 0 && is_high {
        (number, is_negative) = (number.wrapping_neg(), true);
    }
    let rests = std::iter::successors(Some(number), |rest| Some(rest / radix).filter(|rest| *rest > 0));
    let reversed: String = rests
        .filter_map(|rest| char::from_digit((rest % radix) as u32, 36))
        .chain((is_negative && to < 0).then_some('-'))
        .collect();
    Ok(Some(reversed.to_uppercase().chars().rev().collect()))
}

fn add_formats(f: &mut Functions) {
    f.sql(
        "format_number(x NUMERIC, decimals INT)",
        "if(decimals < 0, NULL, format_number(x, '#,##0.' || repeat('0', decimals)))",
    );
    f.rewrite("format_number(x NUMERIC, format STRING)", |of| {
        of[1].as_text().map(DecimalFormat::parse).transpose()?;
        call("_format_number", &of.arguments)
    });
    f.kernel("_format_number(x, format)", |_| STRING, format_numbers);

    f.rewrite("_number_to_char(x NUMERIC, format STRING)", |of| {
        NumberFormat::parse(of.literal_text(1)?)?;
        let (digits, scale) = types::digits_of(&of[0].kind).unwrap_or((30, 15));
        call("_print_number", [&of[0].cast(&types::decimal(digits, scale), false)?, &of[1]])
    });
    f.kernel(
        "_print_number(x, format)",
        |_| STRING,
        |columns, _| {
            let format = NumberFormat::parse(columns[1].as_string::<i32>().value(0))?;
            Ok(Arc::new(
                Exact::all(&columns[0])?.into_iter().map(|number| Some(format.print(number?))).collect::<StringArray>(),
            ))
        },
    );
    f.rewrite("to_number(text STRING, format STRING)", |of| {
        let (digits, scale) = NumberFormat::parse(of.literal_text(1)?)?.digits();
        call(if of.name() == "to_number" { "_read_number" } else { "_try_read_number" }, &of.arguments)?
            .cast(&types::decimal(digits, scale), false)
    });
    f.also("to_number", &["try_to_number"]);
    f.by_row_or_null(
        "_read_number(text, format)",
        "_try_read_number",
        row!(|text: &str, format: std::rc::Rc<NumberFormat>| {
            let number = format.read(text).ok_or_else(|| {
                exec_datafusion_err!("'{text:.100}' does not match its format; use try_to_number to get a null")
            });
            number?.to_string()
        }),
    );
}

fn format_numbers(columns: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let floats = cast(&columns[0], &DOUBLE)?;
    let each = Exact::all(&columns[0])?
        .into_iter()
        .zip(floats.as_primitive::<Float64Type>())
        .zip(columns[1].as_string::<i32>());
    let texts = each.map(|((number, float), pattern)| {
        let Some((float, pattern)) = float.zip(pattern) else { return Ok(None) };
        let format = DecimalFormat::parse(pattern)?;
        let number = match number {
            None => return Ok(Some(float.to_string().replace("inf", "∞"))),
            // A float that prints as a tie lies to one side of it.
            Some(number)
                if columns[0].data_type().is_floating() && number.scale as usize == format.most_decimals + 1 =>
            {
                Exact::parse(&format!("{float:.*}", format.most_decimals))
            }
            number => number,
        };
        Ok(number.and_then(|number| format.print(number, float.is_sign_negative())))
    });
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}

/// With a seed, Spark's numbers depend on how it has partitioned the rows. So none takes one.
fn add_random(f: &mut Functions) {
    f.builtin("rand()", math::random(), DOUBLE);
    f.also("rand", &["random"]);
    f.sql("randn()", "sqrt(-2 * ln(1 - rand())) * cos(2 * pi() * rand())");
    f.rewrite("uniform(low NUMERIC, high NUMERIC)", |call| {
        let Some(kind) = types::wider(&call[0].kind, &call[1].kind) else {
            return plan_err!("uniform needs two numbers");
        };
        call.sql("low + (CAST(high AS DOUBLE) - low) * rand()")?.cast(&kind, false)
    });
    f.by_row(
        "randstr(length)",
        row!(|length: i32| std::iter::repeat_with(fastrand::alphanumeric)
            .take(crate::values::check_size(length.max(0) as usize)?)
            .collect::<String>())
        .random(),
    );
}

type Vector = Vec<Option<f32>>;

fn add_vectors(f: &mut Functions) {
    f.by_row("vector_inner_product(a, b)", row!(|a: Vector, b: Vector| total(&a, &b, |a, b| a * b)?));
    f.by_row(
        "vector_l2_distance(a, b)",
        row!(|a: Vector, b: Vector| total(&a, &b, |a, b| (a - b) * (a - b))?.map(f32::sqrt)),
    );
    f.by_row(
        "vector_cosine_similarity(a, b)",
        row!(|a: Vector, b: Vector| {
            let lengths = total(&a, &a, |a, b| a * b)?.zip(total(&b, &b, |a, b| a * b)?).map(|(a, b)| (a * b).sqrt());
            total(&a, &b, |a, b| a * b)?
                .zip(lengths.filter(|lengths| *lengths != 0.0))
                .map(|(product, lengths)| product / lengths)
        }),
    );
    f.by_row("vector_norm(a, degree = 2.0F)", row!(|a: Vector, degree: f32| norm(&a, degree)?));
    f.by_row(
        "vector_normalize(a, degree = 2.0F)",
        row!(|a: Vector, degree: f32| {
            let norm = norm(&a, degree)?.filter(|norm| *norm != 0.0 || a.is_empty());
            norm.map(|norm| a.iter().map(|part| part.map(|part| part / norm)).collect::<Items<f32>>())
        }),
    );
}

fn total(a: &[Option<f32>], b: &[Option<f32>], term: fn(f32, f32) -> f32) -> Result<Option<f32>> {
    if a.len() != b.len() {
        return exec_err!("two vectors have {} and {} items; filter such rows out by size()", a.len(), b.len());
    }
    Ok(a.iter().zip(b).try_fold(0.0, |sum, (a, b)| Some(sum + term((*a)?, (*b)?))))
}

fn norm(vector: &[Option<f32>], degree: f32) -> Result<Option<f32>> {
    match degree {
        1.0 => total(vector, vector, |part, _| part.abs()),
        2.0 => Ok(total(vector, vector, |a, b| a * b)?.map(f32::sqrt)),
        f32::INFINITY => Ok(vector.iter().try_fold(0.0_f32, |most, part| Some(most.max((*part)?.abs())))),
        _ => exec_err!("a norm has the degree {degree}; use 1, 2 or float('inf')"),
    }
}
