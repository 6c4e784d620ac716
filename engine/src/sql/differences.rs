//! What a query in DataFusion's dialect has that Spark takes too, and would answer differently.

use std::{collections::BTreeSet, ops::ControlFlow};

use datafusion::{
    arrow::datatypes::DataType,
    common::{
        DFSchema, ScalarValue,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, utils::merge_schema},
    sql::sqlparser::{
        ast::{self, FunctionArguments, OrderByExpr, OrderByKind, Query, Visit, Visitor, WindowType},
        dialect::GenericDialect,
        parser::Parser,
        tokenizer::Tokenizer,
    },
};

use super::{as_of, habits::name_of};

type Found = BTreeSet<&'static str>;

/// By the names of functions as they are written, and where it matters the number of their arguments.
const CALLS: [(&str, Option<usize>, &str); 22] = [
    ("array_contains", None, "array_contains gives false beside a null item, and not null"),
    ("isnan", None, "isnan of a null is null, and not false"),
    ("nvl2", None, "nvl2 gives its results the type of its test"),
    ("array_agg", None, "array_agg keeps nulls, and gives null for no rows"),
    ("array_position", None, "array_position gives null for an item that is not there, and not 0"),
    ("array_remove", None, "array_remove takes out only the first such item"),
    ("array_sort", None, "array_sort puts nulls first"),
    (
        "array_append array_prepend array_union array_except array_intersect",
        None,
        "a null array counts as an empty one, or as none",
    ),
    (
        "arrays_overlap flatten arrays_zip",
        None,
        "nulls among arrays give no null result, and arrays_zip names its fields otherwise",
    ),
    ("cardinality", None, "cardinality counts the items of nested arrays"),
    ("concat", None, "concat skips nulls"),
    ("element_at", None, "element_at gives a map's value inside an array"),
    ("from_unixtime", Some(1), "from_unixtime gives a TIMESTAMP, and no text"),
    ("get_json_object", None, "get_json_object keeps the spelling of numbers, and reads no single quotes"),
    ("initcap", None, "initcap begins a word after any mark, and not only after a space"),
    ("ln log2 log10", None, "the logarithm of zero or less is not null"),
    ("log", None, "log(x) is to base 10, and the logarithm of zero or less is not null"),
    ("ltrim rtrim", Some(2), "ltrim and rtrim take the text first, and then the letters"),
    ("regexp_replace", None, "regexp_replace replaces only the first match"),
    ("regexp_instr regexp_count", Some(3), "the third argument of a regexp_ function is where to start"),
    ("chr", None, "chr takes a code point, and not a byte"),
    ("median", None, "the median of integers or decimals may be cut off"),
];
const NULLS_LAST: &str = "ORDER BY puts nulls last, and first if it descends";

/// `plan` is that of `sql`, analysed.
pub fn differences_from_spark(sql: &str, plan: &LogicalPlan) -> Found {
    let mut written = Written::default();
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().unwrap_or_default();
    let mut parser =
        Parser::new(&GenericDialect).with_tokens_with_locations(as_of::as_argument(tokens).unwrap_or_default());
    let _ = parser.parse_query().map(|query| query.visit(&mut written));
    let mut found = written.0;
    let _ = plan.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                found.extend(by_type(part, &schema));
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    found
}

#[derive(Default)]
struct Written(Found);

impl Written {
    fn orders<'a>(&mut self, keys: impl IntoIterator<Item = &'a OrderByExpr>) {
        self.0.extend(keys.into_iter().any(|key| key.options.nulls_first.is_none()).then_some(NULLS_LAST));
    }
}

impl Visitor for Written {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|order| &order.kind) {
            self.orders(keys);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<()> {
        for ast::NamedWindowDefinition(_, window) in &select.named_window {
            if let ast::NamedWindowExpr::WindowSpec(spec) = window {
                self.orders(&spec.order_by);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        match expr {
            ast::Expr::Function(call) => {
                let name = name_of(call);
                let count = if let FunctionArguments::List(list) = &call.args { list.args.len() } else { 0 };
                let is_it = |(names, wanted, _): &&(&str, Option<usize>, _)| {
                    names.split(' ').any(|known| known == name) && wanted.is_none_or(|wanted| wanted == count)
                };
                self.0.extend(CALLS.iter().find(is_it).map(|(.., difference)| *difference));
                if let Some(WindowType::WindowSpec(spec)) = &call.over {
                    self.orders(&spec.order_by);
                }
            }
            ast::Expr::Value(value) if matches!(&value.value, ast::Value::SingleQuotedString(text) if text.contains('\\')) =>
            {
                self.0.insert(r"a backslash in a string is no escape, and \w and \d are not only ASCII");
            }
            ast::Expr::Struct { .. } => _ = self.0.insert("struct names its fields c0, c1 and so on"),
            ast::Expr::Trim { trim_characters: Some(_), .. } => {
                _ = self.0.insert("trim takes the text first, and then the letters")
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn by_type(expr: &Expr, schema: &DFSchema) -> Option<&'static str> {
    use DataType as T;
    // Before the casts that the analyser has added.
    let given = |value: &Expr| {
        if let Expr::Cast(cast) = value { cast.expr.get_type(schema) } else { value.get_type(schema) }
            .unwrap_or(T::Null)
    };
    let is_fraction = |value: &Expr| matches!(value.as_literal(), Some(ScalarValue::Float64(_)));
    Some(match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (given(left), op, given(right)) {
            (_, Operator::Divide, _) if expr.get_type(schema).ok()?.is_integer() => "/ of integers drops the fraction",
            (_, Operator::Divide, _) if expr.get_type(schema).ok()?.is_decimal() => {
                "a quotient of decimals is cut off, and not rounded"
            }
            (a, _, b)
                if op.is_numerical_operators()
                    && (is_fraction(left) && (is_fraction(right) || !b.is_floating())
                        || is_fraction(right) && !a.is_floating()) =>
            {
                "a number such as 1.1 is a DOUBLE, and no exact DECIMAL"
            }
            (T::Date32, Operator::Minus, T::Date32) => "the difference of two dates is a number, and no interval",
            (T::Date32, Operator::Plus | Operator::Minus, T::Interval(_)) if has_hours(right) => {
                "a date plus hours is a date"
            }
            (a, _, b)
                if op.supports_propagation()
                    && (a.is_string() && b.is_numeric() || a.is_numeric() && b.is_string()) =>
            {
                "a text and a number are compared in another type"
            }
            _ => return None,
        },
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            match (expr.get_type(schema).ok()?, field.data_type()) {
                (T::Timestamp(..), into) if into.is_numeric() => "a TIMESTAMP as a number is not in seconds",
                (from, into)
                    if into.is_string()
                        && (from.is_floating() || from.is_nested() || matches!(from, T::Timestamp(..))) =>
                {
                    "a float, a TIMESTAMP or a nested value is spelled otherwise as a STRING"
                }
                (from, into) if from.is_string() && into.is_numeric() && expr.as_literal().is_none() => {
                    "a text with spaces around it is no number"
                }
                _ => return None,
            }
        }
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("ceil" | "floor", [value]) if !given(value).is_decimal() => "ceil and floor give a DOUBLE, and no BIGINT",
            ("array_element", _) => "an array's first item is [1], and one that is not there is null",
            ("substr", [_, start, ..]) if !matches!(start.as_literal(), Some(ScalarValue::Int64(Some(1..)))) => {
                "substring does not count from the end, and 0 lies before the first letter"
            }
            ("date_part", [Expr::Literal(part, _), _])
                if ["dow", "isodow", "second"].contains(&part.to_string().to_lowercase().as_str()) =>
            {
                "DOW counts from 0, and SECOND has no fraction"
            }
            ("concat_ws" | "reverse", values) if values.iter().any(|value| given(value).is_nested()) => {
                "concat_ws and reverse take an array for its text"
            }
            _ => return None,
        },
        Expr::AggregateFunction(call) if call.func.name() == "avg" && expr.get_type(schema).ok()?.is_decimal() => {
            "a quotient of decimals is cut off, and not rounded"
        }
        _ => return None,
    })
}

fn has_hours(interval: &Expr) -> bool {
    !matches!(interval.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(parts))) if parts.nanoseconds == 0)
}
