//! Aggregates and window functions. Each comes down to DataFusion's, and where it can to `count`, `sum`, `min` and `max`,
//! which windows and `continuous` steps keep as totals.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, exec_err, plan_err},
    functions_aggregate::{
        array_agg, average, bit_and_or_xor, bool_and_or, correlation, count, covariance, first_last, min_max, regr,
        stddev, sum, variance,
    },
    functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number},
    logical_expr::{
        AggregateUDF, Expr, WindowFrame, WindowFunctionDefinition, WindowUDF,
        expr::{AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams},
    },
};

use super::{Call, Functions, Modifiers, Role, call, call_with, rows::row, signature::Signature, sql, sql_with, typed};
use crate::{
    plan::value::{Order, Value},
    types::{self, BIGINT, BOOLEAN, DOUBLE, INT},
};

/// Stands for `grouping_id` of its arguments, until the sets are known.
pub const GROUPING: &str = "spark__grouping";
const BITMAP_BYTES: usize = 4_096;

pub fn add(f: &mut Functions) {
    add_helpers(f);
    f.role = Role::Aggregate;
    add_totals(f);
    add_choices(f);
    add_collections(f);
    add_statistics(f);
    f.sql("grouping_id()", "_grouping()");
    f.rewrite("grouping_id(keys...)", |of| call("_grouping", &of.arguments));
    f.sql("grouping(key)", "tinyint(_grouping(key))");
}

impl Functions {
    /// One of DataFusion's. Its type is `kind`, or else its first argument's.
    fn aggregate(&mut self, signature: &'static str, function: Arc<AggregateUDF>, kind: Option<DataType>) {
        self.add(Signature::parse(signature), move |call| {
            aggregated(&function, &call.arguments, kind.as_ref().unwrap_or(&call[0].kind), call.modifiers)
        });
    }
}

fn aggregated(
    function: &Arc<AggregateUDF>,
    arguments: &[Value],
    kind: &DataType,
    modifiers: &Modifiers,
) -> Result<Value> {
    if modifiers.ignores_nulls || !modifiers.within.is_empty() {
        return plan_err!("has IGNORE NULLS or WITHIN GROUP with an aggregate that takes none; remove it");
    }
    let filter = modifiers.filter.as_ref().map(|condition| Box::new(condition.expr.clone()));
    typed(arguments, kind, |arguments| match &modifiers.over {
        Some(_) => windowed(WindowFunctionDefinition::AggregateUDF(function.clone()), arguments, modifiers),
        None => Expr::AggregateFunction(AggregateFunction::new_udf(
            function.clone(),
            arguments,
            modifiers.is_distinct,
            filter.clone(),
            Vec::new(),
            None,
        )),
    })
}

fn windowed(fun: WindowFunctionDefinition, args: Vec<Expr>, modifiers: &Modifiers) -> Expr {
    let mut call = WindowFunction::new(fun, args);
    if let Some(over) = modifiers.over.clone() {
        call.params = WindowFunctionParams {
            partition_by: over.partition,
            order_by: over.order,
            window_frame: over.frame,
            filter: modifiers.filter.as_ref().map(|condition| Box::new(condition.expr.clone())),
            null_treatment: modifiers.ignores_nulls.then_some(NullTreatment::IgnoreNulls),
            distinct: modifiers.is_distinct,
            ..call.params
        };
    }
    call.into()
}

/// For the rows in which `value` is not null.
fn without_nulls(modifiers: &Modifiers, value: &Value) -> Result<Modifiers> {
    let is_there = call("isnotnull", [value])?;
    let filter = modifiers.filter.iter().try_fold(is_there, |is_there, filter| call("and", [filter, &is_there]))?;
    Ok(Modifiers { filter: Some(filter), ignores_nulls: false, ..modifiers.clone() })
}

fn add_totals(f: &mut Functions) {
    f.rewrite("count(first, others...)", |of| {
        let values = of
            .arguments
            .iter()
            .map(|value| if of.modifiers.is_distinct { value.comparable() } else { Ok(value.clone()) });
        aggregated(&count::count_udaf(), &values.collect::<Result<Vec<_>>>()?, &BIGINT, of.modifiers)
    });
    f.sql("count_if(condition BOOLEAN)", "count(if(condition, 1, NULL))");
    f.rewrite("approx_count_distinct(x, error DOUBLE = 0.05)", |of| {
        call_with("count", vec![of[0].clone()], &Modifiers { is_distinct: true, ..of.modifiers.clone() })
    });
    f.rewrite("sum(x NUMERIC)", |of| {
        let (given, kind) = match types::digits_of(&of[0].kind) {
            Some((digits, scale)) if of[0].kind.is_decimal() => {
                (of[0].kind.clone(), types::decimal(digits + 10, scale))
            }
            Some(_) => (BIGINT, BIGINT),
            None => (DOUBLE, DOUBLE),
        };
        aggregated(&sum::sum_udaf(), &[of[0].cast(&given, false)?], &kind, of.modifiers)
    });
    f.rewrite("sum(x DAY_TIME)", |of| Ok(Value { units: of[0].units, ..of.sql("_of_micros(sum(_micros(x)))")? }));
    f.sql("try_sum(x INTEGRAL)", "try_cast(sum(CAST(x AS DECIMAL(20,0))) AS BIGINT)");
    f.sql("try_sum(x NUMERIC)", "sum(x)");
    f.aggregate("avg(x DOUBLE)", average::avg_udaf(), Some(DOUBLE));
    f.rewrite("avg(x DECIMAL)", |of| {
        let (digits, scale) = types::digits_of(&of[0].kind).unwrap_or_default();
        let example = Value::null(&types::decimal(digits + 4, scale + 4))?;
        sql_with("_exact('/', sum(x), count(x), false, example)", &[("x", &of[0]), ("example", &example)], of.modifiers)
    });
    f.sql("avg(x DAY_TIME)", "sum(x) / count(x)");
    f.also("avg", &["mean", "try_avg"]);
    f.aggregate("bool_and(condition BOOLEAN)", bool_and_or::bool_and_udaf(), Some(BOOLEAN));
    f.also("bool_and", &["every"]);
    f.aggregate("bool_or(condition BOOLEAN)", bool_and_or::bool_or_udaf(), Some(BOOLEAN));
    f.also("bool_or", &["any", "some"]);
    f.aggregate("bit_and(x INTEGRAL)", bit_and_or_xor::bit_and_udaf(), None);
    f.aggregate("bit_or(x INTEGRAL)", bit_and_or_xor::bit_or_udaf(), None);
    f.aggregate("bit_xor(x INTEGRAL)", bit_and_or_xor::bit_xor_udaf(), None);
}

fn add_choices(f: &mut Functions) {
    f.rewrite("min(x)", |of| {
        let function = if of.name() == "min" { min_max::min_udaf() } else { min_max::max_udaf() };
        let value = of[0].comparable()?;
        let result = aggregated(&function, std::slice::from_ref(&value), &value.kind, of.modifiers)?;
        if of[0].kind.is_nested() {
            call("_restored", [&result, &Value::null(&of[0].kind)?])
        } else {
            Ok(Value { units: of[0].units, ..result })
        }
    });
    f.also("min", &["max"]);
    f.sql("min_by(x, by)", "_restored(min(if(by IS NULL, NULL, _bytes(struct(by, x)))), _like(struct(by, x))).x");
    f.sql("max_by(x, by)", "_restored(max(if(by IS NULL, NULL, _bytes(struct(by, x)))), _like(struct(by, x))).x");
    f.rewrite("first(x, ignores_nulls BOOLEAN = false)", |of| {
        let is_last = of.name().starts_with("last");
        let modifiers =
            Modifiers { ignores_nulls: of.modifiers.ignores_nulls || of[1].is_true(), ..of.modifiers.clone() };
        if modifiers.over.is_some() && modifiers.filter.is_none() {
            let function = if is_last { nth_value::last_value_udwf() } else { nth_value::first_value_udwf() };
            return positional(function, &of.arguments[..1], &of[0].kind, &modifiers);
        }
        let function = if is_last { first_last::last_value_udaf() } else { first_last::first_value_udaf() };
        let modifiers = if modifiers.ignores_nulls { without_nulls(&modifiers, &of[0])? } else { modifiers };
        aggregated(&function, &of.arguments[..1], &of[0].kind, &modifiers)
    });
    f.also("first", &["first_value", "any_value", "last", "last_value"]);
}

fn add_collections(f: &mut Functions) {
    f.rewrite("collect_list(x)", |of| {
        let kind = types::list(of[0].kind.clone());
        let modifiers = without_nulls(
            &Modifiers { is_distinct: of.modifiers.is_distinct && of.modifiers.over.is_none(), ..of.modifiers.clone() },
            &of[0],
        )?;
        let items = aggregated(&array_agg::array_agg_udaf(), &of.arguments, &kind, &modifiers)?;
        sql(
            if of.modifiers.is_distinct {
                "array_distinct(coalesce(items, array()))"
            } else {
                "coalesce(items, array())"
            },
            &[("items", &items)],
        )
    });
    f.also("collect_list", &["array_agg"]);
    f.rewrite("collect_set(x)", |of| {
        call_with("collect_list", of.arguments.clone(), &Modifiers { is_distinct: true, ..of.modifiers.clone() })
    });
    f.sql("collect_union(items ARRAY)", "array_compact(array_distinct(flatten(collect_set(items))))");
    f.rewrite("listagg(x STRING, separator STRING = '')", |of| {
        let items = in_order(&of[0], of.modifiers)?;
        sql(
            "if(size(items) = 0, NULL, array_join(items, coalesce(separator, '')))",
            &[("items", &items), ("separator", &of[1])],
        )
    });
    f.also("listagg", &["string_agg"]);
    f.sql("mode(x, is_least BOOLEAN = true)", "_most_frequent(sort_array(collect_list(x)))");
    f.rewrite("mode()", |of| call("_most_frequent", [&in_order(&ordered_by(of)?.value, of.modifiers)?]));
    f.sql("bitmap_construct_agg(place BIGINT)", "_bitmap(collect_set(place))");
    f.sql("bitmap_or_agg(bitmap BINARY)", "_merged_bitmaps(collect_set(bitmap), false)");
    f.sql("bitmap_and_agg(bitmap BINARY)", "_merged_bitmaps(collect_set(bitmap), true)");
}

fn ordered_by<'a>(of: &'a Call<'_>) -> Result<&'a Order> {
    if let [order] = &of.modifiers.within[..] {
        Ok(order)
    } else {
        plan_err!("{} needs WITHIN GROUP (ORDER BY …) with one value", of.name())
    }
}

/// The values that are not null, in the order of `WITHIN GROUP`.
fn in_order(value: &Value, modifiers: &Modifiers) -> Result<Value> {
    let plain = without_nulls(&Modifiers { within: Vec::new(), ..modifiers.clone() }, value)?;
    let key = |order: &Order| {
        call(
            "_sort_key",
            [
                &call("_bytes", [&order.value])?,
                &Value::constant(order.is_ascending),
                &Value::constant(order.nulls_first),
            ],
        )
    };
    let mut parts = modifiers.within.iter().map(key).collect::<Result<Vec<_>>>()?;
    if parts.is_empty() {
        return call_with("collect_list", vec![value.clone()], &plain);
    }
    parts.push(value.clone().named("x"));
    sql_with("sort_array(collect_list(row)).x", &[("row", &call("struct", &parts)?)], &plain)
}

fn add_statistics(f: &mut Functions) {
    for (signature, function) in [
        ("stddev_samp(x DOUBLE)", stddev::stddev_udaf()),
        ("stddev_pop(x DOUBLE)", stddev::stddev_pop_udaf()),
        ("var_samp(x DOUBLE)", variance::var_samp_udaf()),
        ("var_pop(x DOUBLE)", variance::var_pop_udaf()),
        ("covar_samp(x DOUBLE, y DOUBLE)", covariance::covar_samp_udaf()),
        ("covar_pop(x DOUBLE, y DOUBLE)", covariance::covar_pop_udaf()),
        ("corr(x DOUBLE, y DOUBLE)", correlation::corr_udaf()),
        ("regr_avgx(y DOUBLE, x DOUBLE)", regr::regr_avgx_udaf()),
        ("regr_avgy(y DOUBLE, x DOUBLE)", regr::regr_avgy_udaf()),
        ("regr_slope(y DOUBLE, x DOUBLE)", regr::regr_slope_udaf()),
        ("regr_intercept(y DOUBLE, x DOUBLE)", regr::regr_intercept_udaf()),
        ("regr_sxx(y DOUBLE, x DOUBLE)", regr::regr_sxx_udaf()),
        ("regr_syy(y DOUBLE, x DOUBLE)", regr::regr_syy_udaf()),
        ("regr_sxy(y DOUBLE, x DOUBLE)", regr::regr_sxy_udaf()),
    ] {
        f.aggregate(signature, function, Some(DOUBLE));
    }
    f.also("stddev_samp", &["stddev", "std"]);
    f.also("var_samp", &["variance"]);
    f.sql("regr_count(y DOUBLE, x DOUBLE)", "count_if(y IS NOT NULL AND x IS NOT NULL)");
    f.sql(
        "regr_r2(y DOUBLE, x DOUBLE)",
        "CASE WHEN regr_sxx(y, x) = 0 THEN NULL WHEN regr_syy(y, x) = 0 THEN 1D ELSE pow(corr(y, x), 2) END",
    );
    f.sql("skewness(x DOUBLE)", "_moment(collect_list(x), 3)");
    f.sql("kurtosis(x DOUBLE)", "_moment(collect_list(x), 4) - 3");

    f.sql("percentile(x DOUBLE, share DOUBLE)", "_percentile(collect_list(x), share)");
    f.sql(
        "percentile(x DOUBLE, shares ARRAY<DOUBLE>)",
        "if(count(x) = 0, NULL, transform(shares, share -> _percentile(collect_list(x), share)))",
    );
    f.sql("median(x DOUBLE)", "percentile(x, 0.5D)");
    f.sql(
        "percentile_approx(x, share DOUBLE, accuracy INT = 10000)",
        "get(sort_array(collect_list(x)), _rank(share, count(x)))",
    );
    f.sql(
        "percentile_approx(x, shares ARRAY<DOUBLE>, accuracy INT = 10000)",
        "if(count(x) = 0, NULL, transform(shares, share -> percentile_approx(x, share)))",
    );
    f.also("percentile_approx", &["approx_percentile"]);
    f.rewrite("percentile_cont(share DOUBLE)", |of| {
        let order = ordered_by(of)?;
        let body = if order.is_ascending { "percentile(x, share)" } else { "percentile(x, 1 - share)" };
        sql_with(
            body,
            &[("x", &order.value), ("share", &of[0])],
            &Modifiers { within: Vec::new(), ..of.modifiers.clone() },
        )
    });
    f.rewrite("percentile_disc(share DOUBLE)", |of| {
        let items = in_order(&ordered_by(of)?.value.passed_as(&DOUBLE, of.name())?, of.modifiers)?;
        sql("get(items, _rank(share, size(items)))", &[("items", &items), ("share", &of[0])])
    });
}

fn add_helpers(f: &mut Functions) {
    f.kernel(
        "_grouping(keys...)",
        |_| BIGINT,
        |_, _| plan_err!("has grouping(…) without ROLLUP, CUBE or GROUPING SETS"),
    );
    f.by_row(
        "_sort_key(bytes, is_ascending, nulls_first)",
        row!(|bytes: &[u8], is_ascending: bool, nulls_first: bool| {
            let rest = bytes[1..].iter().map(|byte| if is_ascending { *byte } else { !byte });
            std::iter::once(bytes[0] ^ u8::from(!nulls_first)).chain(rest).collect::<Vec<u8>>()
        }),
    );
    f.by_row(
        "_rank(share, count)",
        row!(|share: f64, count: i64| ((checked(share)? * count as f64).ceil() as i32 - 1).max(0)),
    );
    f.by_row(
        "_percentile(values, share)",
        row!(|values: Vec<f64>, share: f64| {
            let mut values = values;
            values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())));
            let place = (values.len() as f64 - 1.0) * checked(share)?;
            let around = values.get(place.floor() as usize).zip(values.get(place.ceil() as usize));
            around.map(
                |(low, high)| {
                    if low == high { *low } else { (place.ceil() - place) * low + (place - place.floor()) * high }
                },
            )
        }),
    );
    f.by_row(
        "_moment(values, degree)",
        row!(|values: Vec<f64>, degree: i32| {
            let count = values.len() as f64;
            let mean = values.iter().sum::<f64>() / count;
            let moment = |degree| values.iter().map(|value| (value - mean).powi(degree)).sum::<f64>() / count;
            values.iter().any(|value| *value != values[0]).then(|| moment(degree) / moment(2).sqrt().powi(degree))
        }),
    );
    f.by_row(
        "_bitmap(places)",
        row!(|places: Vec<i64>| {
            let mut bitmap = vec![0_u8; BITMAP_BYTES];
            for place in places {
                let Some(byte) = bitmap.get_mut(place.div_euclid(8) as usize) else {
                    return exec_err!("a bitmap has no place {place}; use bitmap_bit_position");
                };
                *byte |= 1 << (place % 8);
            }
            bitmap
        }),
    );
    f.by_row(
        "_merged_bitmaps(bitmaps, is_and)",
        row!(|bitmaps: Vec<&[u8]>, is_and: bool| {
            let bytes = |place: usize| bitmaps.iter().map(move |bitmap| bitmap.get(place).copied().unwrap_or(0));
            let merged =
                |place| if is_and { bytes(place).fold(255, |a, b| a & b) } else { bytes(place).fold(0, |a, b| a | b) };
            (0..BITMAP_BYTES).map(merged).collect::<Vec<u8>>()
        }),
    );
}

fn checked(share: f64) -> Result<f64> {
    if (0.0..=1.0).contains(&share) { Ok(share) } else { exec_err!("a percentile is {share}; write it from 0 to 1") }
}

fn positional(function: Arc<WindowUDF>, arguments: &[Value], kind: &DataType, modifiers: &Modifiers) -> Result<Value> {
    let needs_order = !function.name().ends_with("st_value");
    if modifiers.over.as_ref().is_none_or(|over| over.order.is_empty() && needs_order)
        || modifiers.is_distinct
        || modifiers.filter.is_some()
    {
        return plan_err!("{} needs OVER with an ORDER BY, and takes no DISTINCT or FILTER", function.name());
    }
    // Only the functions that give a value of a frame look at it, and DataFusion has no RANGE over some types.
    let modifiers = &mut modifiers.clone();
    modifiers
        .over
        .iter_mut()
        .filter(|_| !function.name().ends_with("_value"))
        .for_each(|over| over.frame = WindowFrame::new(Some(true)));
    typed(arguments, kind, |arguments| {
        windowed(WindowFunctionDefinition::WindowUDF(function.clone()), arguments, modifiers)
    })
}

pub fn add_windows(f: &mut Functions) {
    f.role = Role::Window;
    for (signature, function, kind) in [
        ("row_number()", row_number::row_number_udwf(), INT),
        ("rank()", rank::rank_udwf(), INT),
        ("dense_rank()", rank::dense_rank_udwf(), INT),
        ("percent_rank()", rank::percent_rank_udwf(), DOUBLE),
        ("cume_dist()", cume_dist::cume_dist_udwf(), DOUBLE),
    ] {
        f.add(Signature::parse(signature), move |of| positional(function.clone(), &[], &kind, of.modifiers));
    }
    f.rewrite("ntile(parts INT)", |of| {
        positional(ntile::ntile_udwf(), &[Value::constant(of.literal_whole(0)?)], &INT, of.modifiers)
    });
    f.rewrite("nth_value(x, place INT)", |of| {
        positional(
            nth_value::nth_value_udwf(),
            &[of[0].clone(), Value::constant(of.literal_whole(1)?)],
            &of[0].kind,
            of.modifiers,
        )
    });
    f.rewrite("lag(x, offset INT = 1, default = NULL)", |of| {
        let function = if of.name() == "lag" { lead_lag::lag_udwf() } else { lead_lag::lead_udwf() };
        let shifted = |value: &Value| {
            positional(
                function.clone(),
                &[value.clone(), Value::constant(of.literal_whole(1)?)],
                &value.kind,
                of.modifiers,
            )
        };
        let value = shifted(&of[0])?;
        // DataFusion takes only a constant for the default.
        let default = of[2].passed_as(&of[0].kind, of.name())?;
        match default.expr.as_literal() {
            Some(default) if default.is_null() => Ok(value),
            _ if of.modifiers.ignores_nulls => call("coalesce", [&value, &default]),
            _ => sql(
                "if(is_there IS NULL, default, x)",
                &[("is_there", &shifted(&call("isnull", [&of[0]])?)?), ("default", &default), ("x", &value)],
            ),
        }
    });
    f.also("lag", &["lead"]);
}
