//! Spark's reading of a name in HAVING that is both a column and an alias, as in `sum(v) AS v … HAVING sum(v) > 0`.
//!
//! Inside an aggregate it is the column, and outside it is the alias. DataFusion takes one or the other throughout.

use std::{
    collections::HashSet,
    ops::ControlFlow,
    sync::{Arc, LazyLock},
};

use datafusion::{
    functions_aggregate::all_default_aggregate_functions,
    sql::sqlparser::ast::{
        Expr, GroupByExpr, Ident, Query, Select, SelectItem, TableAlias, TableFactor, VisitMut, VisitorMut,
    },
};

pub(crate) static AGGREGATES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let functions = all_default_aggregate_functions().into_iter().chain(weir_spark::lent::aggregates().map(Arc::new));
    functions.flat_map(|function| [function.aliases(), &[function.name().to_owned()]].concat()).collect()
});

pub(super) fn resolve(select: &mut Select) {
    let Some(having) = &mut select.having else { return };
    let is_grouped = |alias: &Ident| match &select.group_by {
        GroupByExpr::Expressions(groups, _) => groups.contains(&Expr::Identifier(alias.clone())),
        GroupByExpr::All(_) => false,
    };
    let aliases = select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } if !is_grouped(alias) => Some((alias, expr)),
        _ => None,
    });
    let _ = having.visit(&mut Aliases { aliases: aliases.collect(), depth: 0 });

    // DataFusion takes a column without a table's name for the alias.
    let tables = select.from.iter_mut().flat_map(|from| {
        std::iter::once(&mut from.relation).chain(from.joins.iter_mut().map(|join| &mut join.relation))
    });
    for (index, table) in tables.enumerate() {
        if let TableFactor::Derived { alias: alias @ None, .. } = table {
            *alias = Some(TableAlias {
                explicit: true,
                name: Ident::new(format!("subquery{index}")),
                columns: Vec::new(),
                at: None,
            });
        }
    }
}

struct Aliases<'a> {
    aliases: Vec<(&'a Ident, &'a Expr)>,
    /// How many aggregates and subqueries the visit is inside.
    depth: usize,
}

fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(function) if AGGREGATES.contains(&super::name_of(function)))
}

impl VisitorMut for Aliases<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth += usize::from(is_aggregate(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.depth -= usize::from(is_aggregate(expr));
        if let (0, Expr::Identifier(name)) = (self.depth, &*expr)
            && let Some((_, meant)) = self.aliases.iter().find(|(alias, _)| alias.value == name.value)
        {
            *expr = Expr::Nested(Box::new((*meant).clone()));
        }
        ControlFlow::Continue(())
    }
}
