//! Comparisons, logic, choices among values, and casts by name.

use std::sync::Arc;

use datafusion::{
    arrow::{array::AsArray, datatypes::DataType},
    common::{Result, exec_err},
    functions::core,
    logical_expr::{Expr, Operator, binary_expr},
};
use weir_formats::types::convert;

use super::{Call, Functions, call, rows::row, type_of_first, type_of_last};
use crate::{
    plan::value::Value,
    types::{self, BINARY, BOOLEAN},
    values::{cast::cast, ordered},
};

pub fn add(f: &mut Functions) {
    for signature in
        ["=(a T, b T)", "<>(a T, b T)", "<(a T, b T)", "<=(a T, b T)", ">(a T, b T)", ">=(a T, b T)", "<=>(a T, b T)"]
    {
        f.rewrite(signature, compare);
    }
    f.sql("equal_null(a, b)", "a <=> b");
    f.sql("between(x, low, high)", "x >= low AND x <= high");
    f.rewrite("in(x T, values T...)", |call| {
        let mut values = comparable(call)?;
        Ok(Value::new(values.remove(0).in_list(values, false), BOOLEAN))
    });
    f.rewrite("and(a BOOLEAN, b BOOLEAN)", |call| {
        Ok(Value::new(call[0].expr.clone().and(call[1].expr.clone()), BOOLEAN))
    });
    f.rewrite("or(a BOOLEAN, b BOOLEAN)", |call| {
        Ok(Value::new(call[0].expr.clone().or(call[1].expr.clone()), BOOLEAN))
    });
    f.rewrite("not(a BOOLEAN)", |call| Ok(Value::new(!call[0].expr.clone(), BOOLEAN)));

    f.sql("if(condition BOOLEAN, a, b)", "CASE WHEN condition THEN a ELSE b END");
    f.rewrite("coalesce(first T, others T...)", |call| {
        Ok(Value { units: call[0].units, ..Value::new(core::coalesce().call(call.exprs()), call[0].kind.clone()) })
    });
    f.sql("nvl(a, b)", "coalesce(a, b)");
    f.also("nvl", &["ifnull"]);
    f.sql("nvl2(test, a, b)", "if(test IS NOT NULL, a, b)");
    f.sql("nullif(a, b)", "if(a = b, NULL, a)");
    f.sql("nullifzero(x)", "nullif(x, 0)");
    f.sql("zeroifnull(x)", "coalesce(x, 0)");
    f.sql("isnull(x)", "x IS NULL");
    f.sql("isnotnull(x)", "x IS NOT NULL");
    f.by_row("isnan(x)", row!(|x: Option<f64>| x.is_some_and(f64::is_nan)));
    f.sql("nanvl(a DOUBLE, b DOUBLE)", "if(isnan(a), b, a)");
    f.sql("nanvl(a FLOAT, b FLOAT)", "if(isnan(a), b, a)");
    f.rewrite("greatest(a T, b T, others T...)", extreme);
    f.rewrite("least(a T, b T, others T...)", extreme);
    f.by_row("_fail(message)", row!(|message: Option<&str>| fail(message)?));
    f.sql("raise_error(message STRING)", "_cast(_fail(message), NULL)");
    f.sql(
        "assert_true(condition BOOLEAN, message STRING = 'an assertion failed')",
        "if(condition, NULL, raise_error(message))",
    );

    f.kernel("_cast(x, example)", type_of_last, |columns, kind| cast(&columns[0], kind, false));
    f.kernel("_try_cast(x, example)", type_of_last, |columns, kind| cast(&columns[0], kind, true));
    f.kernel("_as_declared(x)", type_of_first, |columns, kind| convert(&columns[0], kind));
    f.rewrite("_like(x)", |call| Value::null(&call[0].kind));
    for signature in [
        "boolean(x)",
        "tinyint(x)",
        "smallint(x)",
        "int(x)",
        "bigint(x)",
        "float(x)",
        "double(x)",
        "decimal(x)",
        "string(x)",
        "binary(x)",
        "date(x)",
        "timestamp(x)",
    ] {
        f.rewrite(signature, |call| call[0].cast(&types::parse(call.name())?, false));
    }
    f.rewrite("typeof(x)", |call| {
        let mut units: Vec<String> =
            call[0].units.iter().flatten().map(|unit| format!("{unit:?}").to_lowercase()).collect();
        units.dedup();
        Ok(Value::constant(format!("{} {}", types::name(&call[0].kind), units.join(" to ")).trim_end()))
    });

    f.kernel("_bytes(x)", |_| BINARY, |columns, _| Ok(Arc::new(ordered::encode(&columns[0])?)));
    f.sql("_ordered(x)", "if(x IS NULL, NULL, _bytes(x))");
    f.kernel("_restored(bytes BINARY, example)", type_of_last, |columns, kind| {
        ordered::decode(
            &mut columns[0].as_binary::<i32>().iter().map(Option::unwrap_or_default).collect::<Vec<_>>(),
            kind,
        )
    });

    f.sql("current_catalog()", "'spark_catalog'");
    f.sql("current_database()", "'default'");
    f.also("current_database", &["current_schema"]);
}

fn fail(message: Option<&str>) -> Result<String> {
    exec_err!("the query raises the error: {:.200}", message.unwrap_or("null"))
}

fn comparable(call: &Call<'_>) -> Result<Vec<Expr>> {
    let kind = if call[0].kind.is_null() { &BOOLEAN } else { &call[0].kind };
    call.arguments.iter().map(|value| Ok(value.cast(kind, false)?.comparable()?.expr)).collect()
}

fn compare(call: &Call<'_>) -> Result<Value> {
    let operator = match call.name() {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        _ => Operator::IsNotDistinctFrom,
    };
    let mut values = comparable(call)?;
    Ok(Value::new(binary_expr(values.remove(0), operator, values.remove(0)), BOOLEAN))
}

fn extreme(of: &Call<'_>) -> Result<Value> {
    let is_greatest = of.name() == "greatest";
    match &of[0].kind {
        DataType::Null => Ok(of[0].clone()),
        kind if kind.is_nested() => {
            call(if is_greatest { "array_max" } else { "array_min" }, [&call("array", &of.arguments)?])
        }
        kind => {
            Ok(Value::new(if is_greatest { core::greatest() } else { core::least() }.call(of.exprs()), kind.clone()))
        }
    }
}
