//! Gives an expression its columns, its type and its casts.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, Field},
    common::{Result, Spans, plan_err},
    logical_expr::{
        Case, Expr, Subquery,
        expr::{Exists, InSubquery},
        utils::{find_aggregate_exprs, find_window_exprs},
    },
    sql::sqlparser::ast::{
        self, AccessExpr, BinaryOperator, CaseWhen, Ident, NamedWindowDefinition, ObjectName, Query, Subscript,
        UnaryOperator,
    },
};

use super::{
    Planner,
    functions::{self, Modifiers, call},
    lazy::lazy,
    literal::{literal, number},
    project,
    scope::{Scope, only},
    unsupported,
    value::{Value, common_type, in_common_type, listed},
};
use crate::types::{self, BOOLEAN};

#[derive(Clone)]
pub struct Resolver<'a> {
    /// `None` in the body of one of weir's own functions, which may call the hidden ones.
    pub planner: Option<&'a Planner<'a>>,
    pub scope: &'a Scope,
    /// The columns of the query around a subquery.
    pub outer: Option<&'a Scope>,
    pub aliases: &'a [Value],
    /// Over columns of the same name, outside aggregates.
    pub prefers_aliases: bool,
    /// Of lambdas and of such a body, the innermost last.
    pub variables: Vec<Value>,
    pub windows: &'a [NamedWindowDefinition],
    /// In such a body: those of the call.
    pub modifiers: Option<&'a Modifiers>,
}

impl<'a> Resolver<'a> {
    pub fn new(planner: Option<&'a Planner<'a>>, scope: &'a Scope) -> Self {
        Self {
            planner,
            scope,
            outer: None,
            aliases: &[],
            prefers_aliases: false,
            variables: Vec::new(),
            windows: &[],
            modifiers: None,
        }
    }

    pub fn resolve_all(&self, written: &[ast::Expr]) -> Result<Vec<Value>> {
        written.iter().map(|part| self.resolve(part)).collect()
    }

    pub fn truth(&self, written: &ast::Expr, taker: &str) -> Result<Value> {
        self.resolve(written)?.passed_as(&BOOLEAN, taker)
    }

    /// One that sees a single row.
    pub fn condition(&self, written: &ast::Expr, taker: &str) -> Result<Value> {
        let value = self.truth(written, taker)?;
        check_single_row(&value, taker).map(|()| value)
    }

    pub fn resolve(&self, written: &ast::Expr) -> Result<Value> {
        use ast::Expr as E;
        let test = |value: &ast::Expr, words: &str, test: fn(Expr) -> Expr| {
            let value = if words.ends_with("NULL") { self.resolve(value)? } else { self.truth(value, words)? };
            Ok::<_, datafusion::error::DataFusionError>(
                Value::new(test(value.expr), BOOLEAN).printed(format!("({} {words})", value.text)),
            )
        };
        let negated = |is_negated: &bool, value: Value| if *is_negated { not(&value) } else { Ok(value) };
        let mut value = match written {
            E::Value(value) => literal(&value.value)?,
            E::Identifier(name) => self.column(std::slice::from_ref(name))?,
            E::CompoundIdentifier(names) => self.column(names)?,
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            E::Nested(inner) => self.resolve(inner)?,
            E::Function(function) => self.call(function)?,
            E::Struct { values, .. } | E::Tuple(values) => self.structure(values)?,
            E::UnaryOp { op, expr } => self.unary(op, expr)?,
            E::BinaryOp { left, op, right } => binary(&self.resolve(left)?, op, &self.resolve(right)?)?,
            E::IsNull(value) => test(value, "IS NULL", Expr::is_null)?,
            E::IsNotNull(value) => test(value, "IS NOT NULL", Expr::is_not_null)?,
            E::IsTrue(value) => test(value, "IS TRUE", Expr::is_true)?,
            E::IsNotTrue(value) => test(value, "IS NOT TRUE", Expr::is_not_true)?,
            E::IsFalse(value) => test(value, "IS FALSE", Expr::is_false)?,
            E::IsNotFalse(value) => test(value, "IS NOT FALSE", Expr::is_not_false)?,
            E::IsUnknown(value) => test(value, "IS UNKNOWN", Expr::is_null)?,
            E::IsNotUnknown(value) => test(value, "IS NOT UNKNOWN", Expr::is_not_null)?,
            E::Between { expr, negated: not, low, high } => {
                negated(not, call("between", [&self.resolve(expr)?, &self.resolve(low)?, &self.resolve(high)?])?)?
            }
            E::InList { expr, list, negated: not } => {
                let values = [vec![self.resolve(expr)?], self.resolve_all(list)?].concat();
                negated(
                    not,
                    call("in", &values)?.printed(format!("({} IN ({}))", values[0].text, listed(&values[1..]))),
                )?
            }
            E::Like { negated: not, any, expr, pattern, escape_char }
            | E::ILike { negated: not, any, expr, pattern, escape_char } => {
                let name = if let E::Like { .. } = written { "like" } else { "ilike" };
                let escape = escape_char.as_ref().map(|letter| literal(&letter.value)).transpose()?;
                self.like(name, self.resolve(expr)?, (*any, pattern), escape, *not)?
            }
            E::RLike { negated: not, expr, pattern, .. } => {
                negated(not, call("rlike", [&self.resolve(expr)?, &self.resolve(pattern)?])?)?
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            E::Subquery(query) => {
                let (subquery, columns) = self.subquery(query, None)?;
                let [column] = &columns[..] else {
                    return plan_err!("has a subquery that gives {} columns as a value; select one", columns.len());
                };
                Value::new(Expr::ScalarSubquery(subquery), column.kind.clone()).printed("scalarsubquery()")
            }
            E::Exists { subquery, negated } => {
                Value::new(Expr::Exists(Exists::new(self.subquery(subquery, None)?.0, *negated)), BOOLEAN)
                    .printed("exists()")
            }
            E::InSubquery { expr, subquery, negated } => {
                let value = self.resolve(expr)?;
                let (subquery, columns) = self.subquery(subquery, Some(&value.kind))?;
                let test = InSubquery::new(Box::new(value.cast(&columns[0].kind, false)?.expr), subquery, *negated);
                Value::new(Expr::InSubquery(test), BOOLEAN).printed(format!("({} IN (listquery()))", value.text))
            }
            _ => {
                return Err(unsupported(
                    &format!("`{:.60}`", written.to_string()),
                    "see docs/spark.md for what is left out",
                ));
            }
        };
        if self.planner.is_none() {
            return Ok(value);
        }
        if value.kind == BOOLEAN && !self.variables.is_empty() {
            value.expr = lazy(value.expr);
        }
        value.check_size()
    }

    fn column(&self, names: &[Ident]) -> Result<Value> {
        let (first, rest) = (&names[0].value, &names[1..]);
        let variable =
            only(self.variables.iter().rfind(|known| super::scope::is_same(&known.text, first)).into_iter(), first)?;
        let alias = || match only(self.aliases.iter(), first)? {
            Some(value) if value.expr.is_volatile() && !self.prefers_aliases => {
                Err(unsupported(&format!("a second use of the random `{first}`"), "work it out in a subquery"))
            }
            found => Ok(found.map(|value| (value, rest))),
        };
        let outer = || {
            self.outer.map_or(Ok(None), |outer| {
                outer.find(names)?.map(|(value, rest)| Ok((from_outside(value)?, rest))).transpose()
            })
        };
        let mut found = variable.map(|value| (value, rest));
        let is_qualified = names.len() > 1 && !self.scope.of_table(first).is_empty();
        if found.is_none() && self.prefers_aliases && !is_qualified {
            found = alias()?;
        }
        for next in [&|| self.scope.find(names), &alias, &outer] as [&dyn Fn() -> Result<_>; 3] {
            found = if found.is_some() { found } else { next()? };
        }
        let Some((value, fields)) = found else { return Err(self.scope.unknown(names)) };
        fields.iter().try_fold(value, |value, field| functions::field(&value, &field.value))
    }

    fn access(&self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Value> {
        let name = |step: &AccessExpr| {
            if let AccessExpr::Dot(ast::Expr::Identifier(name)) = step { Some(name.clone()) } else { None }
        };
        let (mut value, rest) = match root {
            ast::Expr::Identifier(first) => {
                let names: Vec<Ident> = [first.clone()].into_iter().chain(chain.iter().map_while(name)).collect();
                (self.column(&names)?, &chain[names.len() - 1..])
            }
            _ => (self.resolve(root)?, chain),
        };
        for step in rest {
            value = match step {
                _ if let Some(name) = name(step) => functions::field(&value, &name.value)?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let index = self.resolve(index)?;
                    let is_of_structs = matches!(value.kind, DataType::Struct(_))
                        || matches!(types::item_of(&value.kind), DataType::Struct(_));
                    match index.as_text().filter(|_| is_of_structs && !matches!(value.kind, DataType::Map(..))) {
                        Some(name) => functions::field(&value, name)?,
                        None => {
                            let text = format!("{}[{}]", value.text, index.text);
                            let name = index.as_text().map(str::to_owned);
                            Value { text, name, ..call("_subscript", [&value, &index])? }
                        }
                    }
                }
                _ => return Err(unsupported(&format!("`{step}`"), "write .field, [index] or slice(…)")),
            };
        }
        Ok(value)
    }

    /// What `*` gives after the name of a table or a struct, or alone.
    pub fn star(&self, name: Option<&ObjectName>) -> Result<Vec<Value>> {
        let Some(name) = name else { return Ok(self.scope.all()) };
        let names: Vec<Ident> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
        match &names[..] {
            [table] if !self.scope.of_table(&table.value).is_empty() => Ok(self.scope.of_table(&table.value)),
            _ => functions::members(&self.column(&names)?),
        }
    }

    fn structure(&self, written: &[ast::Expr]) -> Result<Value> {
        let mut members = Vec::new();
        for member in written {
            match member {
                ast::Expr::Wildcard(_) => members.extend(self.star(None)?),
                ast::Expr::QualifiedWildcard(name, _) => members.extend(self.star(Some(name))?),
                ast::Expr::Named { expr, name } => members.push(self.resolve(expr)?.named(&name.value)),
                _ => members.push(self.resolve(member)?),
            }
        }
        call("struct", &members)
    }

    fn unary(&self, operator: &UnaryOperator, written: &ast::Expr) -> Result<Value> {
        match (operator, written) {
            (UnaryOperator::Minus, ast::Expr::Value(value)) if let ast::Value::Number(digits, _) = &value.value => {
                number(&format!("-{digits}"))
            }
            (UnaryOperator::Not | UnaryOperator::BangNot, _) => not(&self.resolve(written)?),
            _ => {
                let value = self.resolve(written)?;
                let name = match operator {
                    UnaryOperator::Minus => "negative",
                    UnaryOperator::Plus => "positive",
                    _ => &operator.to_string(),
                };
                Ok(call(name, [&value])?.printed(format!("({operator} {})", value.text)))
            }
        }
    }

    /// With `ANY`, `SOME` or `ALL`, the pattern is a list.
    fn like(
        &self,
        name: &str,
        text: Value,
        (is_any, pattern): (bool, &ast::Expr),
        escape: Option<Value>,
        is_negated: bool,
    ) -> Result<Value> {
        let (patterns, operator) = match pattern {
            ast::Expr::Tuple(patterns) if is_any => (self.resolve_all(patterns)?, "or"),
            ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. })
                if ["all", "some"].contains(&name.to_string().as_str()) =>
            {
                (self.arguments(&list.args)?, if name.to_string() == "all" { "and" } else { "or" })
            }
            _ => (vec![self.resolve(pattern)?], "or"),
        };
        let test = |pattern: &Value| {
            let test = call(name, [&text, pattern].into_iter().chain(&escape))?;
            let test = test.printed(format!("{} {} {}", text.text, name.to_uppercase(), pattern.text));
            if is_negated { not(&test) } else { Ok(test) }
        };
        let all = patterns.iter().map(test).reduce(|all, next| call(operator, [&all?, &next?]));
        all.unwrap_or_else(|| plan_err!("has LIKE without a pattern"))
    }

    fn case(&self, operand: Option<&ast::Expr>, branches: &[CaseWhen], otherwise: Option<&ast::Expr>) -> Result<Value> {
        let operand = operand.map(|operand| self.resolve(operand)).transpose()?;
        let mut conditions = Vec::new();
        for CaseWhen { condition, .. } in branches {
            conditions.push(match &operand {
                Some(operand) => binary(operand, &BinaryOperator::Eq, &self.resolve(condition)?)?,
                None => self.truth(condition, "WHEN")?,
            });
        }
        let results = branches.iter().map(|branch| &branch.result).chain(otherwise).map(|result| self.resolve(result));
        let mut results = in_common_type(&results.collect::<Result<Vec<_>>>()?, "CASE")?;
        let kind = results[0].kind.clone();
        let otherwise = results.split_off(branches.len()).pop();
        let words: String = conditions
            .iter()
            .zip(&results)
            .map(|(when, then)| format!(" WHEN {} THEN {}", when.text, then.text))
            .collect();
        let text = format!(
            "CASE{words}{} END",
            otherwise.as_ref().map(|value| format!(" ELSE {}", value.text)).unwrap_or_default()
        );
        let branches =
            conditions.into_iter().zip(results).map(|(when, then)| (Box::new(when.expr), Box::new(then.expr)));
        let case = Case::new(None, branches.collect(), otherwise.map(|value| Box::new(value.expr)));
        Ok(Value::new(Expr::Case(case), kind).printed(text))
    }

    /// One whose values are `compared` with another has one column, in the type of both.
    fn subquery(&self, query: &Query, compared: Option<&DataType>) -> Result<(Subquery, Vec<Value>)> {
        let Some(planner) = self.planner.filter(|_| self.variables.is_empty()) else {
            return Err(unsupported("a subquery in a lambda", "work it out before"));
        };
        let mut rows = planner.query(query, Some(self.scope))?;
        if let Some(kind) = compared {
            let ([column], false) = (&rows.scope.all()[..], kind.is_nested()) else {
                return Err(unsupported("IN with a subquery of several values", "write EXISTS"));
            };
            let common = common_type([kind, &column.kind], "IN")?;
            if common != column.kind {
                rows = project(rows.plan, &[column.cast(&common, false)?])?;
            }
        }
        let outer_ref_columns = rows.plan.all_out_ref_exprs();
        Ok((Subquery { subquery: Arc::new(rows.plan), outer_ref_columns, spans: Spans::new() }, rows.scope.all()))
    }
}

pub fn check_single_row(value: &Value, taker: &str) -> Result<()> {
    if find_aggregate_exprs([&value.expr]).is_empty() && find_window_exprs([&value.expr]).is_empty() {
        return Ok(());
    }
    plan_err!(
        "has an aggregate or OVER in {taker}, in `{}`; work it out in a subquery, or write HAVING or QUALIFY",
        value.text
    )
}

/// As a subquery sees it.
fn from_outside(value: Value) -> Result<Value> {
    let Expr::Column(column) = value.expr.clone() else {
        return Err(unsupported(
            &format!("a subquery that names `{}` of a FULL JOIN or a LATERAL VIEW", value.text),
            "select that in a subquery first",
        ));
    };
    let field = Arc::new(Field::new(&column.name, value.kind.clone(), true));
    Ok(Value { expr: Expr::OuterReferenceColumn(field, column), ..value })
}

fn not(value: &Value) -> Result<Value> {
    Ok(call("not", [value])?.printed(format!("(NOT {})", value.text)))
}

fn binary(left: &Value, operator: &BinaryOperator, right: &Value) -> Result<Value> {
    match operator {
        BinaryOperator::StringConcat => call("concat", [left, right]),
        BinaryOperator::NotEq => {
            Ok(call("<>", [left, right])?.printed(format!("(NOT ({} = {}))", left.text, right.text)))
        }
        _ => Ok(call(&operator.to_string().to_lowercase(), [left, right])?
            .printed(format!("({} {operator} {})", left.text, right.text))),
    }
}
