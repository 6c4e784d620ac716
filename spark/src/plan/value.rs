//! An expression with its type, and the casts that Spark adds to one.

use datafusion::{
    arrow::datatypes::DataType,
    common::{
        Result, ScalarValue, plan_datafusion_err, plan_err,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, SortExpr, cast, lit},
};

use super::{
    functions::{call, sql},
    interval::Unit,
};
use crate::{
    types::{self, BIGINT, DAY_TIME, DOUBLE, STRING},
    values,
};

/// An alias or a rewrite repeats its parts, so a short query could grow without bound.
const MOST_PARTS: usize = 30_000;

#[derive(Clone, Debug)]
pub struct Value {
    pub expr: Expr,
    pub kind: DataType,
    /// As Spark prints it, which is the name of a column without an alias.
    pub text: String,
    /// Of a column or a field.
    pub name: Option<String>,
    /// An interval's first unit and its last, where those are known.
    pub units: Option<[Unit; 2]>,
}

/// One key of an order.
#[derive(Clone, Debug)]
pub struct Order {
    pub value: Value,
    pub is_ascending: bool,
    pub nulls_first: bool,
}

impl Order {
    pub fn sort(&self) -> Result<SortExpr> {
        Ok(self.value.comparable()?.expr.sort(self.is_ascending, self.nulls_first))
    }
}

impl Value {
    pub fn new(expr: Expr, kind: DataType) -> Self {
        Self { expr, kind, text: String::new(), name: None, units: None }
    }

    pub fn constant(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self::new(lit(value.clone()), value.data_type()).printed(value.to_string())
    }

    pub fn null(kind: &DataType) -> Result<Self> {
        ScalarValue::try_from(kind).map(Self::constant)
    }

    pub fn printed(self, text: impl Into<String>) -> Self {
        Self { text: text.into(), name: None, ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { text: name.to_owned(), name: Some(name.to_owned()), ..self }
    }

    pub fn column_name(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.text)
    }

    pub fn as_text(&self) -> Option<&str> {
        self.expr.as_literal()?.try_as_str()?
    }

    pub fn as_whole(&self) -> Option<i64> {
        self.expr.as_literal().filter(|_| self.kind.is_integer())?.cast_to(&BIGINT).ok()?.try_into().ok()
    }

    pub fn is_true(&self) -> bool {
        self.expr == lit(true)
    }

    pub fn check_size(self) -> Result<Self> {
        let mut parts = 0;
        self.expr.apply(|_| {
            parts += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if parts > MOST_PARTS || self.text.len() > 100 * MOST_PARTS {
            return plan_err!("has an expression that is too large; work out its parts in a subquery");
        }
        Ok(self)
    }

    /// `CAST`, or `try_cast`.
    pub fn cast(&self, into: &DataType, is_try: bool) -> Result<Self> {
        let from = &self.kind;
        let expr = match (&self.expr, self.units) {
            _ if from == into => return Ok(self.clone()),
            (_, Some([_, last])) if into.is_integer() => {
                let count = if *from == DAY_TIME { "_micros(x) div unit" } else { "_months(x) div unit" };
                return sql(count, &[("x", self), ("unit", &Self::constant(last.length()))])?.cast(into, is_try);
            }
            (_, Some([Unit::Day, Unit::Second])) if *into == STRING => return call("_day_to_second", [self]),
            (_, Some([Unit::Day, Unit::Day])) if *into == STRING => {
                return sql(r"'INTERVAL \'' || CAST(x AS BIGINT) || '\' DAY'", &[("x", self)]);
            }
            _ if !types::casts_to(from, into) => {
                return plan_err!("cannot cast `{}` from {} to {}", self.text, upper(from), upper(into));
            }
            (Expr::Literal(value, _), _) if let Ok(cast) = values::cast::cast(&value.to_array()?, into, is_try) => {
                lit(ScalarValue::try_from_array(&cast, 0)?)
            }
            _ if is_widening(from, into) => cast(self.expr.clone(), into.clone()),
            _ => call(if is_try { "_try_cast" } else { "_cast" }, [self, &Self::null(into)?])?.expr,
        };
        Ok(Self { expr, kind: into.clone(), units: None, ..self.clone() })
    }

    /// With the cast that Spark would add, where `taker` wants this type.
    pub fn passed_as(&self, into: &DataType, taker: &str) -> Result<Self> {
        if !types::passes_for(&self.kind, into) {
            return plan_err!("{taker} needs {}, and `{}` is {}; cast it", upper(into), self.text, upper(&self.kind));
        }
        self.cast(into, false)
    }

    /// In a form that DataFusion compares as Spark does. Inside a nested value, a null is the least, and equals a null.
    pub fn comparable(&self) -> Result<Self> {
        if types::has_part(&self.kind, &|part| matches!(part, DataType::Map(..))) {
            return plan_err!("compares `{}`, and maps have no order; compare sort_array(map_entries(…))", self.text);
        }
        if self.kind.is_nested() { call("_ordered", [self]) } else { Ok(self.clone()) }
    }
}

pub fn upper(kind: &DataType) -> String {
    weir_formats::types::sql_type(kind)
}

/// Whether DataFusion's own cast does the same, and cannot fail.
fn is_widening(from: &DataType, into: &DataType) -> bool {
    match types::digits_of(from).zip(types::digits_of(into)) {
        Some(((p1, s1), (p2, s2))) => s1 <= s2 && p1 - s1 <= p2 - s2 && (into.is_decimal() || from.is_integer()),
        None => *into == DOUBLE && (from.is_integer() || from.is_floating()) || *into == STRING && from.is_integer(),
    }
}

/// The type in which all meet, for `taker`.
pub fn common_type<'a>(kinds: impl IntoIterator<Item = &'a DataType>, taker: &str) -> Result<DataType> {
    kinds.into_iter().try_fold(DataType::Null, |common, kind| {
        types::wider(&common, kind)
            .ok_or_else(|| plan_datafusion_err!("{taker} mixes {} and {}; cast either", upper(&common), upper(kind)))
    })
}

pub fn in_common_type(values: &[Value], taker: &str) -> Result<Vec<Value>> {
    let common = common_type(values.iter().map(|value| &value.kind), taker)?;
    values.iter().map(|value| value.cast(&common, false)).collect()
}

pub fn listed<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().map(|value| value.text.as_str()).collect::<Vec<_>>().join(", ")
}
