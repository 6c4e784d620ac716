//! Which columns tell a result's rows apart.

use std::collections::BTreeSet;

use datafusion::{
    arrow::datatypes::DataType,
    common::{DFSchema, ScalarValue},
    logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator},
};

/// The places of some columns.
pub(super) type Key = BTreeSet<usize>;

/// Joins and copies of columns multiply keys, and forgetting one only refuses a sink.
const MOST_KEYS: usize = 64;

/// The place of the column, if the expression is no more than one.
pub(super) fn place_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => place_of(&alias.expr, schema),
        _ => schema.maybe_index_of_column(expr.try_as_col()?),
    }
}

/// As [`place_of`], also through exact casts and the arithmetic of a window's bounds, which keep different values apart.
pub(super) fn origin_of(expr: &Expr, schema: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => origin_of(&alias.expr, schema),
        Expr::Cast(Cast { expr, field }) => {
            let (from, into) = (expr.get_type(schema).ok()?, field.data_type());
            let is_exact =
                from == *into || from.is_integer() && (into.is_integer() || matches!(into, DataType::Timestamp(..)));
            origin_of(expr, schema).filter(|_| is_exact)
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, right.as_literal()?) {
            (Operator::Minus, ScalarValue::Int64(Some(_))) | (Operator::Multiply, ScalarValue::Int64(Some(1..))) => {
                origin_of(left, schema)
            }
            _ => None,
        },
        _ => place_of(expr, schema),
    }
}

/// Of groups by these values. Of those with one [origin](origin_of), any will do.
pub(super) fn of_groups(groups: &[Expr], schema: &DFSchema) -> Vec<Key> {
    let alike = |place: usize| match origin_of(&groups[place], schema) {
        Some(origin) => (0..groups.len()).filter(|other| origin_of(&groups[*other], schema) == Some(origin)).collect(),
        None => vec![place],
    };
    through(&[(0..groups.len()).map(|place| alike(place)[0]).collect()], alike)
}

/// The keys that are left where each column becomes any of its `copies`.
pub(super) fn through(keys: &[Key], copies: impl Fn(usize) -> Vec<usize>) -> Vec<Key> {
    let with_column = |keys: Vec<Key>, column: &usize| {
        let copies = copies(*column);
        let longer = keys.iter().flat_map(|key| copies.iter().map(move |copy| key | &Key::from([*copy])));
        longer.take(MOST_KEYS).collect()
    };
    let all: BTreeSet<Key> = keys.iter().flat_map(|key| key.iter().fold(vec![Key::new()], with_column)).collect();
    all.into_iter().take(MOST_KEYS).collect()
}

/// Of a join in which each row of `one` meets rows of `other` that agree with it in the `joined` columns of that.
pub(super) fn of_join(one: &[Key], other: &[Key], joined: &Key) -> Vec<Key> {
    one.iter().flat_map(|one| other.iter().map(move |other| one | &(other - joined))).take(MOST_KEYS).collect()
}
