//! Mends what the parser binds wrongly, and what DataFusion parses and then ignores.

mod named_windows;
mod precedence;
mod using;

use std::{mem::replace, ops::ControlFlow};

use datafusion::{
    functions_window::all_default_window_functions,
    sql::sqlparser::ast::{
        DataType, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr,
        GroupByWithModifier, OrderBy, Query, Select, SelectItem, SetExpr, Statement, TableFactor, Value, VisitMut,
        VisitorMut,
    },
};
use weir_protocol::{Error, Result, refused};

use super::habits;

/// The error names a clause that would have no effect, and what to write in its place.
pub fn mend(statement: &mut Statement) -> Result<()> {
    statement.visit(&mut Mender).break_value().map_or(Ok(()), Err)
}

struct Mender;

fn refuse(clause: &str, way_out: &str) -> ControlFlow<Error> {
    ControlFlow::Break(refused!("has {clause}, which weir cannot run; {way_out}"))
}

impl VisitorMut for Mender {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if query.for_clause.is_some() {
            return refuse("FOR JSON, XML or BROWSE", "set the sink's format");
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        resolve_names(&mut query.body, query.order_by.as_mut()).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if !select.connect_by.is_empty() {
            return refuse("CONNECT BY", "write a join for each level");
        }
        if select.prewhere.is_some() {
            return refuse("PREWHERE", "write WHERE");
        }
        if select.exclude.is_some() {
            return refuse("EXCLUDE after the SELECT list", "write * EXCLUDE (column)");
        }
        apply_group_modifiers(select)
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                refuse("TABLESAMPLE", "write WHERE random() < 0.1 for a tenth of the rows")
            }
            TableFactor::Table { version: Some(_), .. } => refuse("AS OF", "write JOIN b FOR SYSTEM_TIME AS OF a.time"),
            TableFactor::Table { with_ordinality: true, .. } | TableFactor::Function { with_ordinality: true, .. } => {
                refuse("WITH ORDINALITY", "select row_number() OVER (ORDER BY …)")
            }
            TableFactor::Table { partitions, .. } if !partitions.is_empty() => refuse("PARTITION", "write WHERE"),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Function(Function { name, parameters: FunctionArguments::List(_), .. }) => {
                return refuse(&format!("two lists of arguments for {name}"), "write one");
            }
            Expr::Function(call) if (call.filter.is_some() || call.over.is_some()) && !takes_rows(call) => {
                let way_out = "put it directly after the aggregate, as in round(sum(v) OVER (…))";
                return refuse(&format!("FILTER or OVER after {}", call.name), way_out);
            }
            Expr::Function(call) if has_distinct_wildcard(call) => {
                return refuse(&format!("DISTINCT * in {}", call.name), "list the columns, as in count(DISTINCT a, b)");
            }
            // DataFusion would read a number in the unit of the precision. By way of TIMESTAMP it is seconds.
            Expr::Cast { expr: value, data_type: DataType::Timestamp(Some(3 | 6), zone), kind, .. } => {
                **value = Expr::Cast {
                    kind: kind.clone(),
                    expr: Box::new(take(value)),
                    data_type: DataType::Timestamp(None, *zone),
                    array: false,
                    format: None,
                };
            }
            _ => *expr = precedence::rebind(take(expr)),
        }
        ControlFlow::Continue(())
    }
}

/// A query's `ORDER BY` sees the names of its `SELECT`, unless that is one side of a set operation.
fn resolve_names(body: &mut SetExpr, mut order: Option<&mut OrderBy>) -> Result<()> {
    match body {
        SetExpr::Select(select) => {
            named_windows::resolve_definitions(&mut select.named_window)?;
            let named = select.named_window.clone();
            named_windows::resolve(select, &named)?;
            order.iter_mut().try_for_each(|order| named_windows::resolve(*order, &named))?;
            using::resolve(select, order)
        }
        SetExpr::SetOperation { left, right, .. } => {
            resolve_names(left, None).and_then(|()| resolve_names(right, None))
        }
        _ => Ok(()),
    }
}

fn takes_rows(call: &Function) -> bool {
    let name = habits::name_of(call);
    habits::AGGREGATES.contains(&name) || all_default_window_functions().iter().any(|function| function.name() == name)
}

/// DataFusion would take the `*` for a constant, of which there is one distinct value.
fn has_distinct_wildcard(call: &Function) -> bool {
    let FunctionArguments::List(list) = &call.args else { return false };
    let is_wildcard = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(value) => !matches!(value, FunctionArgExpr::Expr(_)),
        _ => false,
    };
    list.duplicate_treatment == Some(DuplicateTreatment::Distinct) && list.args.iter().any(is_wildcard)
}

fn take(expr: &mut Expr) -> Expr {
    replace(expr, Expr::value(Value::Null))
}

/// Turns `GROUP BY a, b WITH ROLLUP` into `GROUP BY ROLLUP (a, b)`, and likewise its kin.
fn apply_group_modifiers(select: &mut Select) -> ControlFlow<Error> {
    let (keys, modifiers) = match &mut select.group_by {
        GroupByExpr::Expressions(keys, modifiers) => (keys, modifiers),
        GroupByExpr::All(modifiers) if modifiers.is_empty() => return ControlFlow::Continue(()),
        GroupByExpr::All(_) => return refuse("a modifier after GROUP BY ALL", "list the columns"),
    };
    let members = || keys.iter().map(|key| vec![by_position(key, &select.projection).clone()]).collect();
    let sets = match &modifiers[..] {
        [] => return ControlFlow::Continue(()),
        [GroupByWithModifier::Rollup] => Expr::Rollup(members()),
        [GroupByWithModifier::Cube] => Expr::Cube(members()),
        [GroupByWithModifier::GroupingSets(sets)] => sets.clone(),
        _ => return refuse("WITH TOTALS, or two modifiers of GROUP BY", "write GROUP BY GROUPING SETS ((a, b), ())"),
    };
    *keys = vec![sets];
    modifiers.clear();
    ControlFlow::Continue(())
}

/// Inside a set, DataFusion would take `1` for a constant.
fn by_position<'a>(key: &'a Expr, items: &'a [SelectItem]) -> &'a Expr {
    let Expr::Value(literal) = key else { return key };
    let Value::Number(digits, _) = &literal.value else { return key };
    match digits.parse::<usize>().ok().and_then(|position| items.get(position.checked_sub(1)?)) {
        Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) => expr,
        _ => key,
    }
}
