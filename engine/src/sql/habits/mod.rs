//! Spark's SQL habits, on top of DataFusion's dialect.

mod having;
mod json;
mod split;

use std::{ops::ControlFlow, sync::Arc};

use datafusion::{
    arrow::{
        array::{AsArray, StringArray, timezone::Tz},
        datatypes::DataType,
    },
    common::Result,
    logical_expr::{ColumnarValue, ScalarUDF},
    sql::sqlparser::{
        ast,
        ast::{
            BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Select, SelectItem,
            Statement, UnaryOperator, Value, VisitMut, VisitorMut,
        },
    },
};
use weir_formats::patterns;
use weir_protocol::{Error, refused};
use weir_spark::call;

pub(crate) use self::having::AGGREGATES;

/// The functions that DataFusion lacks. The driver and the executors must both know them.
pub fn functions() -> [Arc<ScalarUDF>; 2] {
    [Arc::new(split::Split::new().into()), Arc::new(json::function())]
}

/// Rewrites what DataFusion would refuse or misread.
pub fn translate(statement: &mut Statement) -> Result<(), Error> {
    statement.visit(&mut Translator).break_value().map_or(Ok(()), Err)
}

struct Translator;

impl VisitorMut for Translator {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if !select.lateral_views.is_empty() {
            return ControlFlow::Break(refused!(
                "has a LATERAL VIEW; set dialect: Spark, or write explode(…) AS name in the SELECT list"
            ));
        }
        having::resolve(select);
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr @ Expr::Function(_)) = item
                && matches!(expr, Expr::Function(function) if name_of(function) == "explode")
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new("col") };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let replacement = match expr {
            Expr::RLike { negated, expr, pattern, .. } => regex(pattern).map(|pattern| {
                let matches = call("regexp_like", vec![(**expr).clone(), pattern]);
                Some(if *negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(matches) } } else { matches })
            }),
            Expr::Function(function) => translate_call(function),
            _ => Ok(None),
        };
        match replacement {
            Ok(Some(replacement)) => *expr = replacement,
            Ok(None) => {}
            Err(message) => return ControlFlow::Break(message),
        }
        ControlFlow::Continue(())
    }
}

fn translate_call(function: &Function) -> Result<Option<Expr>, Error> {
    let name = name_of(function);
    let Some(arguments) = arguments(function) else { return Ok(None) };
    let pattern = |expr: &Expr| {
        let text =
            literal(expr).ok_or_else(|| refused!("{name} takes its pattern as a literal, such as 'yyyy-MM-dd'"))?;
        patterns::translate(text).map_err(|cause| refused!("{name} cannot use the pattern '{text}': {cause}"))
    };
    Ok(Some(match (name.as_str(), &arguments[..]) {
        ("explode", [list]) => call("unnest", vec![(*list).clone()]),
        ("split", [text, separator, limit @ ..]) => {
            let limit = limit.iter().copied().cloned();
            call("split", [(*text).clone(), regex(separator)?].into_iter().chain(limit).collect())
        }
        ("get_json_object", [_, path]) => {
            literal(path).map(json::parse_path).transpose()?;
            return Ok(None);
        }
        ("date_format" | "to_char", [time, format]) => call("to_char", vec![(*time).clone(), text(pattern(format)?)]),
        // DataFusion's second argument is a time zone.
        ("from_unixtime", [seconds, format]) if literal(format).is_none_or(|zone| zone.parse::<Tz>().is_err()) => {
            call("to_char", vec![call("from_unixtime", vec![(*seconds).clone()]), text(pattern(format)?)])
        }
        ("from_utc_timestamp" | "to_utc_timestamp", [time, zone]) => {
            let data_type = ast::DataType::Timestamp(Some(6), ast::TimezoneInfo::None);
            let expr = Box::new((*time).clone());
            let time = Expr::Cast { kind: ast::CastKind::Cast, expr, data_type, array: false, format: None };
            call(&name, vec![time, (*zone).clone()])
        }
        ("unix_timestamp", [time]) => call("to_unixtime", vec![(*time).clone()]),
        ("unix_timestamp", [time, format]) => parse_time("to_unixtime", time, pattern(format)?),
        (_, [time, formats @ ..]) if !formats.is_empty() && is_time_parser(&name) => match formats {
            [format] => parse_time(&name, time, pattern(format)?),
            _ => {
                let formats = formats.iter().map(|format| pattern(format).map(text));
                call(&name, std::iter::once(Ok((*time).clone())).chain(formats).collect::<Result<_, _>>()?)
            }
        },
        _ => return Ok(None),
    }))
}

fn is_time_parser(name: &str) -> bool {
    name.starts_with("to_timestamp") || matches!(name, "to_date" | "to_unixtime" | "to_time")
}

/// Java fills in the fields that a pattern leaves out, where chrono would fail.
fn parse_time(function: &str, time: &Expr, pattern: String) -> Expr {
    let (values, fields) = if function == "to_time" { Default::default() } else { patterns::missing_fields(&pattern) };
    if fields.is_empty() {
        return call(function, vec![time.clone(), text(pattern)]);
    }
    let left = Box::new(Expr::Nested(Box::new(time.clone())));
    let right = Box::new(text(values));
    call(function, vec![Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right }, text(pattern + &fields)])
}

/// Spark's strings halve their backslashes and DataFusion's do not, so `'\\s'` and `'\s'` must both mean a space.
fn regex(pattern: &Expr) -> Result<Expr, Error> {
    let Some(written) = literal(pattern) else { return Ok(pattern.clone()) };
    let halved = written.replace(r"\\", r"\");
    let is_spark_spelling = !written.replace(r"\\", "").contains('\\') && split::compile(&halved).is_ok();
    let meant = if is_spark_spelling { halved } else { written.to_owned() };
    split::compile(&meant).map(|_| text(meant))
}

pub(crate) fn name_of(function: &Function) -> String {
    function.name.to_string().to_lowercase()
}

fn arguments(function: &Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &function.args else { return None };
    let plain = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

fn literal(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(value) if let Value::SingleQuotedString(text) = &value.value => Some(text),
        _ => None,
    }
}

fn text(value: String) -> Expr {
    Expr::value(Value::SingleQuotedString(value))
}

pub(crate) fn strings(argument: &ColumnarValue, rows: usize) -> Result<StringArray> {
    Ok(argument.cast_to(&DataType::Utf8, None)?.into_array(rows)?.as_string().clone())
}
