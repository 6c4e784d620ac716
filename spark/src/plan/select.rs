//! One `SELECT`. All its clauses are resolved over the columns of `FROM`, and then read what the nodes below them give.

use std::sync::Arc;

use datafusion::{
    common::{
        Result, plan_datafusion_err, plan_err,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{
        Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Sort,
        utils::{find_aggregate_exprs, find_window_exprs},
    },
    sql::sqlparser::ast::{
        self, Distinct, OrderBy, OrderByKind, OrderByOptions, Select, SelectItem, SelectItemQualifiedWildcardKind,
    },
};

use super::{
    Planner,
    expression::Resolver,
    from::{Generator, with_names},
    grouping, project,
    scope::{Relation, Scope, is_same},
    unsupported,
    value::{Order, Value},
};
use crate::syntax::{CAST, TRY_CAST};

/// What the `SELECT` list gives.
#[derive(Default)]
struct Outputs {
    values: Vec<Value>,
    /// Those with `AS`, which later ones may name.
    aliases: Vec<Value>,
    generators: Vec<Generator>,
}

impl Planner<'_> {
    pub fn select(&self, select: &Select, order: Option<&OrderBy>, outer: Option<&Scope>) -> Result<Relation> {
        if select.top.is_some()
            || select.into.is_some()
            || !select.connect_by.is_empty()
            || matches!(select.distinct, Some(Distinct::On(_)))
        {
            return Err(unsupported("TOP, INTO, CONNECT BY or DISTINCT ON", "write LIMIT, a sink, joins or QUALIFY"));
        }
        if !(select.sort_by.is_empty() && select.cluster_by.is_empty() && select.distribute_by.is_empty()) {
            return Err(unsupported("SORT, CLUSTER or DISTRIBUTE BY", "remove it, since weir places rows itself"));
        }
        let Relation { mut plan, scope } = self.from(select, outer)?;
        let resolver = Resolver { outer, windows: &select.named_window, ..Resolver::new(Some(self), &scope) };
        if let Some(condition) = &select.selection {
            plan = filtered(plan, resolver.condition(condition, "WHERE")?)?;
        }

        let Outputs { mut values, aliases, mut generators } = resolver.outputs(&select.projection)?;
        let with_aliases = Resolver { aliases: &aliases, ..resolver.clone() };
        let grouping = with_aliases.grouping(&select.group_by, &values)?;
        let ungrouped: Vec<Value> =
            aliases.iter().filter(|alias| !grouping.has_column(alias.column_name())).cloned().collect();
        let for_having = Resolver { aliases: &ungrouped, prefers_aliases: true, ..resolver.clone() };
        let mut having = select.having.as_ref().map(|condition| for_having.truth(condition, "HAVING")).transpose()?;
        let mut qualify =
            select.qualify.as_ref().map(|condition| with_aliases.truth(condition, "QUALIFY")).transpose()?;
        let mut keys =
            Resolver { aliases: &values, prefers_aliases: true, ..resolver.clone() }.order_of(order, &values)?;

        // `having` comes first, since it may not see the functions with OVER.
        let has_having = having.is_some();
        let mut all: Vec<&mut Expr> = (having.iter_mut().chain(&mut values).chain(&mut qualify))
            .chain(keys.iter_mut().map(|key| &mut key.value))
            .chain(generators.iter_mut().map(|generator| &mut generator.rows))
            .map(|value| &mut value.expr)
            .collect();
        let is_grouped =
            has_having || !grouping.is_empty() || !find_aggregate_exprs(all.iter().map(|expr| &**expr)).is_empty();
        if is_grouped {
            plan = grouping.apply(plan, &mut all)?;
        }
        if has_having {
            plan = LogicalPlan::Filter(Filter::try_new(all.remove(0).clone(), Arc::new(plan))?);
        }
        let is_there = |column: &&_| {
            plan.schema().has_column(column) || generators.iter().any(|generator| generator.gives(column))
        };
        let used = values
            .iter()
            .chain(&qualify)
            .chain(keys.iter().map(|key| &key.value))
            .chain(generators.iter().map(|generator| &generator.rows));
        if let Some(column) = used.flat_map(|value| value.expr.column_refs()).filter(|column| !is_there(column)).min() {
            return Err(grouping::ungrouped(column));
        }
        if !find_window_exprs(generators.iter().map(|generator| &generator.rows.expr)).is_empty() {
            return Err(unsupported("OVER inside a generator", "work it out in a subquery"));
        }
        // The functions with OVER see the rows that the generators give, unless there are groups.
        let generate = |plan, generators: &[Generator]| generators.iter().try_fold(plan, |plan, each| each.apply(plan));
        let (before, after) = generators.split_at(if is_grouped { 0 } else { generators.len() });
        plan = generate(plan, before)?;
        let users = values.iter_mut().chain(&mut qualify).chain(keys.iter_mut().map(|key| &mut key.value));
        plan = grouping::over(plan, &mut users.map(|value| &mut value.expr).collect::<Vec<_>>())?;
        plan = generate(qualify.into_iter().try_fold(plan, filtered)?, after)?;
        finish(plan, values, select.distinct == Some(Distinct::Distinct), keys)
    }
}

fn filtered(input: LogicalPlan, condition: Value) -> Result<LogicalPlan> {
    Filter::try_new(condition.expr, Arc::new(input)).map(LogicalPlan::Filter)
}

/// Where standard SQL has null for a selected `IN (SELECT …)` or its negation, Spark has false.
fn with_in_never_null(expr: Expr, is_negated: bool) -> Result<Expr> {
    let is_negated = match &expr {
        Expr::InSubquery(_) => return Ok(if is_negated { expr.is_not_false() } else { expr.is_true() }),
        Expr::Not(_) => !is_negated,
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => is_negated,
        _ => false,
    };
    Ok(expr.map_children(|part| with_in_never_null(part, is_negated).map(Transformed::yes))?.data)
}

/// Gives the values, in their order. A key that is none of them is a column too, until the rows are sorted.
fn finish(input: LogicalPlan, mut values: Vec<Value>, is_distinct: bool, mut keys: Vec<Order>) -> Result<Relation> {
    let width = values.len();
    let mut places = Vec::new();
    for key in &keys {
        places.push(values.iter().position(|value| value.expr == key.value.expr).unwrap_or_else(|| {
            values.push(key.value.clone().named("weir order"));
            values.len() - 1
        }));
    }
    let selected = |key: &Value| {
        key.expr
            .column_refs()
            .iter()
            .all(|column| values[..width].iter().any(|value| value.expr.try_as_col() == Some(column)))
    };
    if is_distinct && !values[width..].iter().all(selected) {
        return plan_err!("has DISTINCT, and an ORDER BY of something that it does not select; select that too");
    }
    let mut rows = project(input, &values)?;
    if is_distinct {
        rows.plan = LogicalPlanBuilder::from(rows.plan).distinct()?.build()?;
    }
    let columns = rows.scope.all();
    keys.iter_mut().zip(places).for_each(|(key, place)| key.value = columns[place].clone());
    let rows = sorted(rows, &keys)?;
    if columns.len() == width { Ok(rows) } else { project(rows.plan, &columns[..width]) }
}

pub fn sorted(rows: Relation, keys: &[Order]) -> Result<Relation> {
    if keys.is_empty() {
        return Ok(rows);
    }
    let expr = keys.iter().map(Order::sort).collect::<Result<_>>()?;
    Ok(Relation { plan: LogicalPlan::Sort(Sort { expr, input: Arc::new(rows.plan), fetch: None }), ..rows })
}

/// Nulls are the least, unless the query says otherwise.
pub fn order(value: Value, options: OrderByOptions) -> Order {
    let is_ascending = options.asc.unwrap_or(true);
    Order { value, is_ascending, nulls_first: options.nulls_first.unwrap_or(is_ascending) }
}

impl Resolver<'_> {
    fn outputs(&self, items: &[SelectItem]) -> Result<Outputs> {
        let mut outputs = Outputs::default();
        for item in items {
            let resolver = Resolver { aliases: &outputs.aliases, ..self.clone() };
            let (written, names) = match item {
                SelectItem::UnnamedExpr(written) => (written, &[][..]),
                SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
                SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
                    let mut values = match item {
                        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                            self.star(Some(name))?
                        }
                        SelectItem::Wildcard(_) => self.star(None)?,
                        _ => return Err(unsupported(".* after an expression", "name that in a subquery")),
                    };
                    for name in options
                        .opt_except
                        .iter()
                        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements))
                    {
                        Scope::of(None, values.clone()).get(name)?;
                        values.retain(|value| !is_same(value.column_name(), &name.value));
                    }
                    outputs.values.append(&mut values);
                    continue;
                }
            };
            let generator = resolver.generator(written)?;
            let values = match &generator {
                Some(generator) => generator.columns.clone(),
                None => vec![resolver.output(written)?],
            };
            let values = with_names(values, names.iter())?;
            outputs.generators.extend(generator);
            outputs.aliases.extend(values.iter().take(names.len()).cloned());
            outputs.values.extend(values);
        }
        if outputs.values.is_empty() { plan_err!("gives no columns; select at least one") } else { Ok(outputs) }
    }

    /// The cast of a column has that column's name, and `m['key']` is named by its text.
    fn output(&self, written: &ast::Expr) -> Result<Value> {
        let mut value = self.resolve(written)?;
        value.expr = with_in_never_null(value.expr, false)?;
        match written {
            ast::Expr::CompoundFieldAccess { access_chain, .. }
                if matches!(access_chain.last(), Some(ast::AccessExpr::Subscript(_))) =>
            {
                Ok(Value { name: None, ..value })
            }
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if [CAST, TRY_CAST].contains(&name.to_string().as_str()) =>
            {
                Ok(Value { name: self.arguments(&list.args)?.remove(0).name, ..value })
            }
            _ => Ok(value),
        }
    }

    pub fn order_of(&self, written: Option<&OrderBy>, outputs: &[Value]) -> Result<Vec<Order>> {
        match written.map(|written| &written.kind) {
            None => Ok(Vec::new()),
            Some(OrderByKind::All(options)) => Ok(outputs.iter().map(|value| order(value.clone(), *options)).collect()),
            Some(OrderByKind::Expressions(keys)) => {
                keys.iter().map(|key| Ok(order(self.key(&key.expr, outputs)?, key.options))).collect()
            }
        }
    }

    /// Of an order or of groups, where a number is a place among the outputs.
    pub fn key(&self, written: &ast::Expr, outputs: &[Value]) -> Result<Value> {
        let value = self.resolve(written)?;
        let Some(place) = value.as_whole().filter(|_| matches!(written, ast::Expr::Value(_))) else { return Ok(value) };
        let output = usize::try_from(place - 1).ok().and_then(|place| outputs.get(place));
        output.cloned().ok_or_else(|| plan_datafusion_err!("names the column {place}, and selects {}", outputs.len()))
    }
}
