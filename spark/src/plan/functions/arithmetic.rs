//! Operators on numbers, in which decimals are exact, and overflow and division by zero are errors.

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray},
        datatypes::{DataType, i256},
    },
    common::{Result, exec_err, plan_err},
    logical_expr::{Expr, Operator, binary_expr},
};
use datafusion_spark::function::bitwise;

use super::{Call, Functions, call, intervals, rows::row, sql, type_of_last};
use crate::{
    plan::value::{Value, common_type, upper},
    types::{self, BIGINT, DOUBLE, INT},
    values::{
        number::{Exact, Rounding, divide},
        text::shown,
    },
};

const BY_ZERO: &str = "division by zero; use try_divide or try_mod to get a null";

pub fn add(f: &mut Functions) {
    for signature in ["+(a, b)", "-(a, b)", "*(a, b)", "/(a, b)", "%(a, b)", "div(a, b)", "pmod(a, b)"] {
        f.rewrite(signature, |call| calculate(call.name(), call, false));
    }
    f.sql("mod(a, b)", "a % b");
    f.rewrite("try_add(a, b)", |call| calculate("+", call, true));
    f.rewrite("try_subtract(a, b)", |call| calculate("-", call, true));
    f.rewrite("try_multiply(a, b)", |call| calculate("*", call, true));
    f.rewrite("try_divide(a, b)", |call| calculate("/", call, true));
    f.rewrite("try_mod(a, b)", |call| calculate("%", call, true));
    f.sql("positive(x NUMERIC)", "x");
    f.rewrite("negative(x NUMERIC)", |call| {
        Ok(Value::new(Expr::Negative(Box::new(call[0].expr.clone())), call[0].kind.clone()))
    });
    f.kernel("_exact(operator STRING, a, b, is_try BOOLEAN, example)", type_of_last, exact);
    f.by_row_or_null("_divide(a, b)", "_try_divide", row!(|a: f64, b: f64| a / divisor(b)?));
    f.by_row_or_null("_remainder(a, b)", "_try_remainder", row!(|a: f64, b: f64| a % divisor(b)?));
    f.by_row("_modulus(a, b)", row!(|a: f64, b: f64| if a % divisor(b)? < 0.0 { (a % b + b) % b } else { a % b }));

    for signature in ["&(a INTEGRAL, b INTEGRAL)", "|(a INTEGRAL, b INTEGRAL)", "^(a INTEGRAL, b INTEGRAL)"] {
        f.rewrite(signature, bits);
    }
    f.sql("~(x INTEGRAL)", "x ^ -1Y");
    for (signatures, function) in [
        (["shiftleft(x INT, bits INT)", "shiftleft(x BIGINT, bits INT)"], bitwise::shiftleft()),
        (["shiftright(x INT, bits INT)", "shiftright(x BIGINT, bits INT)"], bitwise::shiftright()),
        (
            ["shiftrightunsigned(x INT, bits INT)", "shiftrightunsigned(x BIGINT, bits INT)"],
            bitwise::shiftrightunsigned(),
        ),
    ] {
        f.library(signatures[0], function.clone(), INT);
        f.library(signatures[1], function, BIGINT);
    }
    f.library("bit_count(x INTEGRAL)", bitwise::bit_count(), INT);
    f.sql("bit_count(x BOOLEAN)", "CAST(x AS INT)");
    f.library("bit_get(x INTEGRAL, place INT)", bitwise::bit_get(), DataType::Int8);
    f.also("bit_get", &["getbit"]);
}

fn divisor(number: f64) -> Result<f64> {
    if number == 0.0 { exec_err!("{BY_ZERO}") } else { Ok(number) }
}

fn bits(call: &Call<'_>) -> Result<Value> {
    let kind = common_type([&call[0].kind, &call[1].kind], call.name())?;
    let operator = match call.name() {
        "&" => Operator::BitwiseAnd,
        "|" => Operator::BitwiseOr,
        _ => Operator::BitwiseXor,
    };
    Ok(Value::new(binary_expr(call[0].cast(&kind, false)?.expr, operator, call[1].cast(&kind, false)?.expr), kind))
}

fn calculate(operator: &str, operands: &Call<'_>, is_try: bool) -> Result<Value> {
    let (a, b) = (&operands[0], &operands[1]);
    if (a.kind.is_temporal() || b.kind.is_temporal()) && !is_try {
        return intervals::calculate(operator, a, b);
    }
    let kind = match types::wider(&a.kind, &b.kind) {
        Some(DataType::Null) => DOUBLE,
        Some(kind) if kind.is_numeric() && !(operator == "div" && kind.is_floating()) => kind,
        _ => {
            return plan_err!(
                "cannot work out `{} {operator} {}`, of {} and {}; cast them",
                a.text,
                b.text,
                upper(&a.kind),
                upper(&b.kind)
            );
        }
    };
    let exact = |a: &Value, b: &Value, kind: &DataType| {
        call("_exact", [&Value::constant(operator), a, b, &Value::constant(is_try), &Value::null(kind)?])
    };
    if kind.is_decimal() {
        let [a, b] =
            [a, b].map(|value| if value.kind.is_null() { value.cast(&kind, false) } else { Ok(value.clone()) });
        let (a, b) = (a?, b?);
        return exact(&a, &b, &decimal_type(operator, digits(&a), digits(&b)));
    }
    let (a, b) = (a.cast(&kind, false)?, b.cast(&kind, false)?);
    let own = |operator| Ok(Value::new(binary_expr(a.expr.clone(), operator, b.expr.clone()), kind.clone()));
    match (operator, kind.is_integer()) {
        ("/", _) => call(if is_try { "_try_divide" } else { "_divide" }, [&a, &b]),
        ("%", false) => call(if is_try { "_try_remainder" } else { "_remainder" }, [&a, &b])?.cast(&kind, false),
        ("pmod", false) => call("_modulus", [&a, &b])?.cast(&kind, false),
        ("div", _) => exact(&a, &b, &BIGINT),
        (_, true) if is_try || operator == "pmod" => exact(&a, &b, &kind),
        ("%", _) if b.as_whole().is_some_and(|divisor| divisor > 0) => own(Operator::Modulo),
        ("%", _) => sql("_exact('%', a, b, false, _like(a))", &[("a", &a), ("b", &b)]),
        ("+", _) => own(Operator::Plus),
        ("-", _) => own(Operator::Minus),
        _ => own(Operator::Multiply),
    }
}

/// A literal integer has only the digits that it needs.
fn digits(value: &Value) -> (i32, i32) {
    let of_literal = value
        .as_whole()
        .filter(|_| value.kind != DataType::Int8)
        .map(|whole| (whole.unsigned_abs().to_string().len() as i32, 0));
    of_literal.or(types::digits_of(&value.kind)).unwrap_or_default()
}

fn decimal_type(operator: &str, (p1, s1): (i32, i32), (p2, s2): (i32, i32)) -> DataType {
    let scale = s1.max(s2);
    match operator {
        "div" => BIGINT,
        "+" | "-" => types::adjusted_decimal((p1 - s1).max(p2 - s2) + scale + 1, scale),
        "*" => types::adjusted_decimal(p1 + p2 + 1, s1 + s2),
        "/" => {
            let scale = (s1 + p2 + 1).max(6);
            types::adjusted_decimal(p1 - s1 + s2 + scale, scale)
        }
        _ => types::adjusted_decimal((p1 - s1).min(p2 - s2) + scale, scale),
    }
}

/// Of integers and decimals.
fn exact(columns: &[ArrayRef], kind: &DataType) -> Result<ArrayRef> {
    let (operator, is_try) = (columns[0].as_string::<i32>().value(0), columns[3].as_boolean().value(0));
    let (_, scale) = types::digits_of(kind).unwrap_or_default();
    let (left, right) = (Exact::all(&columns[1])?, Exact::all(&columns[2])?);
    let results = Exact::array(
        left.iter().zip(&right).map(|(a, b)| result(operator, (*a)?, (*b)?, scale)),
        kind,
        Rounding::HalfUp,
    )?;
    match (0..results.len()).find(|row| !is_try && left[*row].and(right[*row]).is_some() && results.is_null(*row)) {
        None => Ok(results),
        Some(row) if !"+-*".contains(operator) && right[row].is_some_and(|divisor| divisor.digits == i256::ZERO) => {
            exec_err!("{BY_ZERO}")
        }
        Some(row) => {
            exec_err!(
                "overflow: {} {operator} {} does not fit {}; CAST a value to DOUBLE first",
                shown(&columns[1], row),
                shown(&columns[2], row),
                upper(kind)
            )
        }
    }
}

/// A quotient has `decimals`.
fn result(operator: &str, a: Exact, b: Exact, decimals: i32) -> Option<Exact> {
    let scale = a.scale.max(b.scale);
    let aligned = || a.at_scale(scale, Rounding::Down).zip(b.at_scale(scale, Rounding::Down));
    let (digits, scale) = match operator {
        "*" => (a.digits.checked_mul(b.digits), a.scale + b.scale),
        "/" => {
            let scale = a.scale.max(decimals + b.scale);
            (
                divide(
                    a.at_scale(scale, Rounding::Down)?,
                    b.at_scale(scale - decimals, Rounding::Down)?,
                    Rounding::HalfUp,
                ),
                decimals,
            )
        }
        "div" => (aligned().and_then(|(a, b)| divide(a, b, Rounding::Down)), 0),
        "+" => (aligned().and_then(|(a, b)| a.checked_add(b)), scale),
        "-" => (aligned().and_then(|(a, b)| a.checked_sub(b)), scale),
        _ => {
            let (a, b) = aligned()?;
            let rest = a.checked_rem(b)?;
            (if operator == "pmod" && rest.is_negative() { (rest + b).checked_rem(b) } else { Some(rest) }, scale)
        }
    };
    Some(Exact { digits: digits?, scale })
}
