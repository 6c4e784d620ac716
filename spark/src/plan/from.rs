//! `FROM`: tables, joins and the functions that give rows.

use std::sync::Arc;

use datafusion::{
    common::{
        Column, JoinType, NullHandling, Result, TableReference, UnnestOptions, plan_err, tree_node::TreeNodeRecursion,
    },
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias},
    sql::sqlparser::ast::{
        self, FunctionArg, Ident, JoinConstraint, JoinOperator, ObjectName, Select, TableAlias, TableAliasColumnDef,
        TableFactor, TableWithJoins,
    },
};

use super::{
    Planner,
    expression::Resolver,
    functions::{self, Role, call},
    scope::{Relation, Scope, columns_of, is_same},
    unsupported,
    value::Value,
};
use crate::types;

/// Each use of a `WITH` copies its plan, so a short query could grow without bound.
const MOST_NODES: usize = 2_000;

/// A call that gives any number of rows for each row.
pub struct Generator {
    /// An array, with an item for each row.
    pub rows: Value,
    /// Whether a row that gives none stays, with nulls.
    is_outer: bool,
    /// The name of the column that holds one item.
    column: String,
    pub columns: Vec<Value>,
}

impl Generator {
    pub fn apply(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        let mut values: Vec<Expr> = input.schema().columns().into_iter().map(Expr::Column).collect();
        values.push(self.rows.expr.clone().alias(&self.column));
        let handling = if self.is_outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let with_rows =
            LogicalPlanBuilder::from(LogicalPlan::Projection(Projection::try_new(values, Arc::new(input))?));
        let options = UnnestOptions { null_handling: handling, recursions: Vec::new() };
        with_rows.unnest_column_with_options(Column::new_unqualified(&self.column), options)?.build()
    }

    pub fn gives(&self, column: &Column) -> bool {
        column.name == self.column
    }
}

/// The values under these names, if there are any.
pub fn with_names<'a>(values: Vec<Value>, names: impl ExactSizeIterator<Item = &'a Ident>) -> Result<Vec<Value>> {
    match names.len() {
        0 => Ok(values),
        count if count == values.len() => {
            Ok(values.into_iter().zip(names).map(|(value, name)| value.named(&name.value)).collect())
        }
        count => plan_err!("gives {count} names to {} columns; name each once", values.len()),
    }
}

pub fn renamed(rows: Relation, names: &[TableAliasColumnDef]) -> Result<Relation> {
    Ok(Relation {
        scope: Scope::of(None, with_names(rows.scope.all(), names.iter().map(|column| &column.name))?),
        ..rows
    })
}

impl Planner<'_> {
    pub fn from(&self, select: &Select, outer: Option<&Scope>) -> Result<Relation> {
        let mut rows = None;
        for tables in &select.from {
            rows = Some(self.joins(rows, tables, outer)?);
        }
        let mut rows = rows.map_or_else(one_row, Ok)?;
        for view in &select.lateral_views {
            let Some(mut generator) = Resolver::new(Some(self), &rows.scope).generator(&view.lateral_view)? else {
                return plan_err!(
                    "has a LATERAL VIEW of `{}`, which gives no rows; call explode or one of its kin",
                    view.lateral_view
                );
            };
            generator.is_outer |= view.outer;
            let columns = with_names(generator.columns.clone(), view.lateral_col_alias.iter())?;
            rows.scope.0.extend(Scope::of(Some(&view.lateral_view_name.to_string()), columns).0);
            rows.plan = generator.apply(rows.plan)?;
        }
        Ok(rows)
    }

    fn joins(&self, before: Option<Relation>, tables: &TableWithJoins, outer: Option<&Scope>) -> Result<Relation> {
        // A comma binds less than JOIN, but a function may read the tables before it.
        let (before, mut rows) = match function_of(&tables.relation) {
            Some(function) => (None, self.generate(before.map_or_else(one_row, Ok)?, function)?),
            None => (before, self.table(&tables.relation, outer)?),
        };
        for join in &tables.joins {
            use JoinOperator as J;
            let (kind, constraint) = match &join.join_operator {
                J::Join(on) | J::Inner(on) | J::CrossJoin(on) => (JoinType::Inner, on),
                J::Left(on) | J::LeftOuter(on) => (JoinType::Left, on),
                J::Right(on) | J::RightOuter(on) => (JoinType::Right, on),
                J::FullOuter(on) => (JoinType::Full, on),
                J::Semi(on) | J::LeftSemi(on) => (JoinType::LeftSemi, on),
                J::Anti(on) | J::LeftAnti(on) => (JoinType::LeftAnti, on),
                _ => return Err(unsupported("a kind of join", "write INNER, LEFT, RIGHT, FULL, SEMI or ANTI")),
            };
            rows = match (function_of(&join.relation), kind, constraint) {
                (Some(function), JoinType::Inner, JoinConstraint::None) => self.generate(rows, function)?,
                (Some(_), ..) => {
                    return Err(unsupported("a join with a function, by a condition", "write LATERAL VIEW [OUTER]"));
                }
                // Spark would pivot the whole join.
                _ if matches!(join.relation, TableFactor::Pivot { .. }) => {
                    return Err(unsupported("a PIVOT after JOIN", "put what it reads in a subquery"));
                }
                (None, ..) => self.join(rows, kind, self.table(&join.relation, outer)?, constraint)?,
            };
        }
        match before {
            Some(before) => self.join(before, JoinType::Inner, rows, &JoinConstraint::None),
            None => Ok(rows),
        }
    }

    fn generate(&self, mut rows: Relation, (name, arguments, alias): TableFunction<'_>) -> Result<Relation> {
        let resolver = Resolver::new(Some(self), &rows.scope);
        let Some(generator) = resolver.generator_of(&name.to_string().to_lowercase(), arguments)? else {
            return plan_err!(
                "reads `{name}(…)`, which gives no rows; name a stream, or call explode or one of its kin"
            );
        };
        let names = alias.map_or(&[][..], |alias| &alias.columns);
        let columns = with_names(generator.columns.clone(), names.iter().map(|column| &column.name))?;
        rows.scope.0.extend(Scope::of(alias.map(|alias| alias.name.value.as_str()), columns).0);
        Ok(Relation { plan: generator.apply(rows.plan)?, ..rows })
    }

    fn table(&self, table: &TableFactor, outer: Option<&Scope>) -> Result<Relation> {
        let (rows, name, alias) = match table {
            TableFactor::Table {
                name,
                alias,
                with_hints,
                version: None,
                with_ordinality: false,
                partitions,
                sample: None,
                ..
            } if with_hints.is_empty() && partitions.is_empty() => {
                let name: Vec<&str> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
                (self.named_table(&name.join("."))?, Some(name.join(".")), alias)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery, outer)?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joins(None, table_with_joins, outer);
            }
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source: ast::PivotValueSource::List(values),
                default_on_null: None,
                alias,
            } if let [column] = &value_column[..] => {
                (self.pivot(self.table(table, outer)?, aggregate_functions, column, values)?, None, alias)
            }
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
                return Err(unsupported(
                    "UNPIVOT, or a PIVOT of several columns",
                    "write stack(…), or aggregates with FILTER (WHERE …)",
                ));
            }
            _ => {
                return Err(unsupported(
                    &format!("`{:.60}`", table.to_string()),
                    "read a stream, a subquery or a LATERAL VIEW",
                ));
            }
        };
        let name = alias.as_ref().map(|alias| alias.name.value.clone()).or(name);
        let Relation { plan, scope } = renamed(rows, alias.as_ref().map_or(&[], |alias| &alias.columns))?;
        let own = TableReference::bare(self.unique(name.as_deref().unwrap_or("subquery")));
        let plan = match plan {
            LogicalPlan::TableScan(ref scan) if scan.table_name == own => plan,
            _ => LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(plan), own)?),
        };
        let rows = Relation::like(plan, &scope.all());
        Ok(Relation { scope: Scope::of(name.as_deref(), rows.scope.all()), ..rows })
    }

    fn named_table(&self, name: &str) -> Result<Relation> {
        let Some((_, rows)) = self.named.borrow().iter().rfind(|(known, _)| is_same(known, name)).cloned() else {
            let plan = self.catalog.table(name)?;
            return Ok(Relation { scope: Scope::of(None, columns_of(&plan)), plan });
        };
        let mut nodes = 0;
        rows.plan.apply_with_subqueries(|_| {
            nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if nodes > MOST_NODES { plan_err!("`{name}` is too large; make it a step of its own") } else { Ok(rows) }
    }

    fn unique(&self, name: &str) -> String {
        let mut aliases = self.aliases.borrow_mut();
        let uses = aliases.entry(name.to_owned()).or_default();
        *uses += 1;
        if *uses == 1 { name.to_owned() } else { format!("{name} {uses}") }
    }

    fn join(&self, left: Relation, kind: JoinType, right: Relation, constraint: &JoinConstraint) -> Result<Relation> {
        let mut scope = Scope([&left.scope.0[..], &right.scope.0].concat());
        let mut conditions = Vec::new();
        let shared: Vec<Ident> = match constraint {
            JoinConstraint::On(condition) => {
                conditions.push(Resolver::new(Some(self), &scope).condition(condition, "ON")?.expr);
                Vec::new()
            }
            JoinConstraint::Using(names) => {
                names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect()
            }
            JoinConstraint::Natural => {
                let names = left.scope.all().into_iter().map(|value| Ident::new(value.column_name()));
                names.filter(|name| right.scope.get(name).is_ok()).collect()
            }
            JoinConstraint::None => Vec::new(),
        };
        let mut merged = Vec::new();
        for name in &shared {
            let (own, other) = (left.scope.get(name)?, right.scope.get(name)?);
            conditions.push(call("=", [&own, &other])?.expr);
            let spelled = scope.all().into_iter().find(|value| value.expr == own.expr).unwrap_or(own.clone());
            scope.0.iter_mut().for_each(|column| column.is_hidden |= is_same(column.value.column_name(), &name.value));
            let value = match kind {
                JoinType::Right => other,
                JoinType::Full => call("coalesce", [&own, &other])?,
                _ => own,
            };
            merged.push(value.named(spelled.column_name()));
        }
        if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
            scope.0.truncate(left.scope.0.len());
        }
        scope.0.splice(..0, Scope::of(None, merged).0);
        let joined = LogicalPlanBuilder::from(left.plan);
        let joined = match conditions.into_iter().reduce(Expr::and) {
            None if kind == JoinType::Inner => joined.cross_join(right.plan)?,
            condition => {
                joined.join_on(right.plan, kind, [condition.unwrap_or(datafusion::logical_expr::lit(true))])?
            }
        };
        Ok(Relation { plan: joined.build()?, scope })
    }
}

impl Resolver<'_> {
    /// `None` for any other expression.
    pub fn generator(&self, written: &ast::Expr) -> Result<Option<Generator>> {
        match written {
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) => {
                self.generator_of(&name.to_string(), &list.args)
            }
            _ => Ok(None),
        }
    }

    fn generator_of(&self, name: &str, arguments: &[FunctionArg]) -> Result<Option<Generator>> {
        let Some(planner) = self.planner.filter(|_| functions::role(name) == Some(Role::Generator)) else {
            return Ok(None);
        };
        let arguments = self.arguments(arguments)?;
        let rows = call(name, &arguments)?;
        let column = planner.unique("weir item");
        let item = Value::new(Expr::Column(Column::new_unqualified(&column)), types::item_of(&rows.kind));
        let is_plain = name.starts_with("explode") && rows.kind == arguments[0].kind;
        let columns = if is_plain { vec![item.named("col")] } else { functions::members(&item)? };
        Ok(Some(Generator { rows, is_outer: name.ends_with("_outer"), column, columns }))
    }
}

type TableFunction<'a> = (&'a ObjectName, &'a [FunctionArg], Option<&'a TableAlias>);

fn function_of(table: &TableFactor) -> Option<TableFunction<'_>> {
    match table {
        TableFactor::Table { name, alias, args: Some(arguments), with_ordinality: false, .. } => {
            Some((name, &arguments.args, alias.as_ref()))
        }
        TableFactor::Function { name, args, alias, with_ordinality: false, .. } => Some((name, args, alias.as_ref())),
        _ => None,
    }
}

fn one_row() -> Result<Relation> {
    Ok(Relation { plan: LogicalPlanBuilder::empty(true).build()?, scope: Scope::default() })
}
