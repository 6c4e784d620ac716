//! Which columns tell a result's rows apart.

use std::collections::BTreeSet;

use datafusion::{common::DFSchema, logical_expr::Expr};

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
