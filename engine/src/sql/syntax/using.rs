//! The key of an outer join with `USING`, which has the value of whichever side has a row.
//!
//! DataFusion takes a bare name for the left side's column, and `*` for that of the table whose name sorts first. In
//! `WHERE` it calls the bare name ambiguous, after any kind of join.

use std::{collections::BTreeMap, ops::ControlFlow};

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, ObjectNamePart, OrderBy, Query, ReplaceSelectElement, ReplaceSelectItem,
    Select, SelectItem, TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut, visit_expressions,
};
use weir_protocol::{Result, refused};

use weir_spark::call;

const WRITE_ON: &str = "write ON, and select coalesce(a.key, b.key) for the key";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Left,
    Right,
    Both,
}

struct Key {
    value: Expr,
    /// Whether the leftmost column may be null where the key is not.
    is_merged: bool,
    /// Whether `*` may take a column that is.
    misleads_wildcard: bool,
}

#[derive(Default)]
struct Keys {
    by_name: BTreeMap<String, Key>,
    /// How many subqueries the visit is inside.
    depth: usize,
    is_in_where: bool,
}

pub(super) fn resolve(select: &mut Select, order: Option<&mut OrderBy>) -> Result<()> {
    let has_wildcard = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let has_bare_name = visit_expressions(select, |expr| match expr {
        Expr::Identifier(_) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    let mut keys = Keys::default();
    for from in &mut select.from {
        keys.gather(from, has_wildcard, has_bare_name.is_break())?;
    }
    if keys.by_name.is_empty() {
        return Ok(());
    }
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && keys.by_name.get(&name.value).is_some_and(|key| key.is_merged)
        {
            *item = SelectItem::ExprWithAlias { expr: Expr::Identifier(name.clone()), alias: name.clone() };
        }
    }
    let _ = select.visit(&mut keys);
    keys.is_in_where = true;
    let _ = select.selection.visit(&mut keys);
    keys.is_in_where = false;
    for item in &mut select.projection {
        if let SelectItem::Wildcard(options) = item
            && keys.by_name.values().any(|key| key.misleads_wildcard)
        {
            keys.replace_in(options.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() }));
        }
    }
    // There, a name of the result comes before a column.
    if let Some(order) = order
        && !has_wildcard
    {
        let is_selected = |name: &String| {
            select
                .projection
                .iter()
                .any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == *name))
        };
        keys.by_name.retain(|name, _| !is_selected(name));
        let _ = order.visit(&mut keys);
    }
    Ok(())
}

impl Keys {
    fn gather(&mut self, from: &mut TableWithJoins, has_wildcard: bool, has_bare_name: bool) -> Result<()> {
        if let TableFactor::NestedJoin { table_with_joins, alias: None } = &mut from.relation {
            self.gather(table_with_joins, has_wildcard, has_bare_name)?;
        }
        for (index, join) in from.joins.iter_mut().enumerate() {
            if let TableFactor::NestedJoin { table_with_joins, alias: None } = &mut join.relation {
                self.gather(table_with_joins, has_wildcard, has_bare_name)?;
            }
            let (side, constraint) = match &join.join_operator {
                JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (None, constraint),
                JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (Some(Side::Left), constraint),
                JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => {
                    (Some(Side::Right), constraint)
                }
                JoinOperator::FullOuter(constraint) => (Some(Side::Both), constraint),
                _ => continue,
            };
            if !matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural) {
                continue;
            }
            let left = if index == 0 { name_of(&mut from.relation, "left") } else { None };
            let right = name_of(&mut join.relation, &format!("right{index}"));
            let JoinConstraint::Using(names) = constraint else {
                let is_misread = match side {
                    None => false,
                    Some(Side::Left) => has_wildcard && right_sorts_first(left.as_ref(), right.as_ref()),
                    Some(Side::Right | Side::Both) => has_wildcard || has_bare_name,
                };
                if is_misread {
                    return Err(refused!("has a NATURAL outer join, whose key weir cannot select; write USING (key)"));
                }
                continue;
            };
            for name in names.iter().filter_map(|name| name.0.last().and_then(ObjectNamePart::as_ident)) {
                self.join(name, side, left.as_ref(), right.as_ref())?;
            }
        }
        Ok(())
    }

    fn join(&mut self, name: &Ident, side: Option<Side>, left: Option<&Ident>, right: Option<&Ident>) -> Result<()> {
        let of = |table: &Ident| Expr::CompoundIdentifier(vec![table.clone(), name.clone()]);
        let right_sorts_first = right_sorts_first(left, right);
        let mut key = match self.by_name.remove(&name.value) {
            Some(Key { is_merged: true, .. }) => {
                return Err(refused!("joins USING ({name}) again after a RIGHT or FULL JOIN; {WRITE_ON}"));
            }
            Some(earlier) => earlier,
            None => Key {
                // Both sides of an inner join have the same value.
                value: left.or(right.filter(|_| side.is_none())).map_or(Expr::Identifier(name.clone()), of),
                is_merged: false,
                misleads_wildcard: false,
            },
        };
        match side {
            None => {}
            Some(Side::Left) => key.misleads_wildcard |= right_sorts_first,
            Some(Side::Right | Side::Both) => {
                let right =
                    right.map(of).ok_or_else(|| refused!("has USING ({name}) after joins in brackets; {WRITE_ON}"))?;
                let value = if side == Some(Side::Right) { right } else { call("coalesce", vec![key.value, right]) };
                key = Key { value, is_merged: true, misleads_wildcard: true };
            }
        }
        self.by_name.insert(name.value.clone(), key);
        Ok(())
    }

    fn replace_in(&self, replacements: &mut ReplaceSelectItem) {
        for (name, key) in &self.by_name {
            if key.misleads_wildcard && replacements.items.iter().all(|item| item.column_name.value != *name) {
                let column_name = Ident::with_quote('"', name);
                replacements.items.push(Box::new(ReplaceSelectElement {
                    expr: key.value.clone(),
                    column_name,
                    as_keyword: true,
                }));
            }
        }
    }
}

/// Or may, since a name is not known.
fn right_sorts_first(left: Option<&Ident>, right: Option<&Ident>) -> bool {
    left.zip(right).is_none_or(|(left, right)| right.value < left.value)
}

/// A subquery without a name gets `spare`.
fn name_of(table: &mut TableFactor, spare: &str) -> Option<Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::NestedJoin { alias: Some(alias), .. } => {
            Some(alias.name.clone())
        }
        TableFactor::Table { name, .. } => name.0.last()?.as_ident().cloned(),
        TableFactor::Derived { alias, .. } => {
            let name = Ident::new(spare);
            Some(alias.get_or_insert(TableAlias { explicit: true, name, columns: Vec::new(), at: None }).name.clone())
        }
        _ => None,
    }
}

impl VisitorMut for Keys {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (0, Expr::Identifier(name)) = (self.depth, &*expr)
            && let Some(key) = self.by_name.get(&name.value).filter(|key| key.is_merged || self.is_in_where)
        {
            *expr = key.value.clone();
        }
        ControlFlow::Continue(())
    }
}
