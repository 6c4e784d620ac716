//! Plans a query.

mod call;
mod expression;
mod from;
pub mod functions;
mod grouping;
mod interval;
mod lambda;
mod lazy;
pub mod lent;
mod literal;
mod pivot;
mod scope;
mod select;
mod value;

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use datafusion::{
    common::{DataFusionError, Result, plan_datafusion_err, plan_err},
    logical_expr::{LogicalPlan, LogicalPlanBuilder, Projection, ScalarUDF},
    sql::sqlparser::ast::{Expr, LimitClause, OrderBy, Query, SetExpr, SetOperator, SetQuantifier, Values},
};

use self::{
    expression::Resolver,
    scope::{Relation, Scope},
    value::{Value, common_type, in_common_type},
};

/// What a query may name, beside Spark's functions.
pub trait Catalog {
    /// Its scan, whatever the case of the name.
    fn table(&self, name: &str) -> Result<LogicalPlan>;

    /// One of the step's own. It is asked for each name that is not Spark's.
    fn function(&self, name: &str) -> Result<Arc<ScalarUDF>>;
}

/// It evaluates nothing but the casts of literals. The plan is still to be analysed.
pub fn plan(query: &Query, catalog: &dyn Catalog) -> Result<LogicalPlan> {
    let planner = Planner { catalog, named: RefCell::default(), aliases: RefCell::default() };
    let Relation { plan, scope } = planner.query(query, None)?;
    let values = scope.all();
    let mut names = HashSet::new();
    if let Some(twice) = values.iter().find(|value| !names.insert(value.column_name())) {
        return plan_err!("gives two columns named `{}`; rename one with AS", twice.column_name());
    }
    let is_named =
        plan.schema().fields().iter().map(|field| field.name().as_str()).eq(values.iter().map(Value::column_name));
    if is_named { Ok(plan) } else { Ok(project(plan, &values)?.plan) }
}

struct Planner<'a> {
    catalog: &'a dyn Catalog,
    /// By `WITH`, the innermost last.
    named: RefCell<Vec<(String, Relation)>>,
    /// How often each name has been given to a table. No two have the same in a plan.
    aliases: RefCell<HashMap<String, usize>>,
}

fn unsupported(what: &str, way_out: &str) -> DataFusionError {
    plan_datafusion_err!("has {what}, which weir cannot run as Spark does; {way_out}")
}

/// Names that repeat are told apart in the plan alone.
fn project(input: LogicalPlan, values: &[Value]) -> Result<Relation> {
    let mut taken = HashSet::new();
    let mut columns = Vec::new();
    for value in values {
        let mut name = value.column_name().to_owned();
        while !taken.insert(name.clone()) {
            name.push('\'');
        }
        let is_as_it_is = value.expr.try_as_col().is_some_and(|column| column.name == name);
        columns.push(if is_as_it_is { value.expr.clone() } else { value.expr.clone().alias(name) });
    }
    Ok(Relation::like(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(input))?), values))
}

impl Planner<'_> {
    /// `outer` has the columns of the query around a subquery.
    fn query(&self, query: &Query, outer: Option<&Scope>) -> Result<Relation> {
        if query.fetch.is_some()
            || query.for_clause.is_some()
            || !query.locks.is_empty()
            || query.with.as_ref().is_some_and(|with| with.recursive)
        {
            return Err(unsupported("FETCH, FOR or RECURSIVE", "write LIMIT, or a join for each level"));
        }
        let known = self.named.borrow().len();
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            let rows = from::renamed(self.query(&named.query, outer)?, &named.alias.columns)?;
            self.named.borrow_mut().push((named.alias.name.value.clone(), rows));
        }
        let mut rows = self.body(&query.body, query.order_by.as_ref(), outer)?;
        self.named.borrow_mut().truncate(known);

        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            let count = |written: &Expr| {
                let count = Resolver::new(Some(self), &Scope::default()).resolve(written)?.as_whole();
                count
                    .and_then(|count| usize::try_from(count).ok())
                    .ok_or_else(|| unsupported("a LIMIT or an OFFSET that is worked out", "write a number"))
            };
            let skip = offset.as_ref().map_or(Ok(0), |offset| count(&offset.value))?;
            rows.plan =
                LogicalPlanBuilder::from(rows.plan).limit(skip, limit.as_ref().map(count).transpose()?)?.build()?;
        }
        Ok(rows)
    }

    fn body(&self, body: &SetExpr, order: Option<&OrderBy>, outer: Option<&Scope>) -> Result<Relation> {
        let rows = match body {
            SetExpr::Select(select) => return self.select(select, order, outer),
            SetExpr::Query(query) => self.query(query, outer)?,
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                combine(self.body(left, None, outer)?, *op, *set_quantifier, self.body(right, None, outer)?)?
            }
            _ => return plan_err!("is not a plain SELECT; only a sink can write"),
        };
        let keys = Resolver::new(Some(self), &rows.scope).order_of(order, &rows.scope.all())?;
        select::sorted(rows, &keys)
    }

    fn values(&self, written: &Values) -> Result<Relation> {
        let scope = Scope::default();
        let resolver = Resolver::new(Some(self), &scope);
        let rows = written.rows.iter().map(|row| resolver.resolve_all(&row.content)).collect::<Result<Vec<_>>>()?;
        let width = rows.first().map_or(0, Vec::len);
        if rows.iter().any(|row| row.len() != width) {
            return plan_err!("has VALUES with rows of different lengths; fill them with NULL");
        }
        let column =
            |place: usize| in_common_type(&rows.iter().map(|row| row[place].clone()).collect::<Vec<_>>(), "VALUES");
        let columns = (0..width).map(column).collect::<Result<Vec<_>>>()?;
        let cells =
            (0..rows.len()).map(|row| columns.iter().map(|column| column[row].expr.clone()).collect()).collect();
        let names: Vec<Value> =
            columns.iter().zip(1..).map(|(column, place)| column[0].clone().named(&format!("col{place}"))).collect();
        Ok(Relation::like(LogicalPlanBuilder::values(cells)?.build()?, &names))
    }
}

fn combine(left: Relation, operator: SetOperator, quantifier: SetQuantifier, right: Relation) -> Result<Relation> {
    let (names, others) = (left.scope.all(), right.scope.all());
    if names.len() != others.len() {
        return plan_err!(
            "has {operator} of {} columns with {}; select as many on each side",
            names.len(),
            others.len()
        );
    }
    let is_all = match quantifier {
        SetQuantifier::All => true,
        SetQuantifier::None | SetQuantifier::Distinct => false,
        _ => return Err(unsupported("BY NAME", "list the columns in one order")),
    };
    let kinds = names.iter().zip(&others).map(|(a, b)| common_type([&a.kind, &b.kind], &operator.to_string()));
    let kinds = kinds.collect::<Result<Vec<_>>>()?;
    let side = |rows: Relation, alias: &str| {
        let values = rows.scope.all().into_iter().zip(&kinds).zip(&names);
        let values = values.map(|((value, kind), name)| Ok(value.cast(kind, false)?.named(name.column_name())));
        let plan = project(rows.plan, &values.collect::<Result<Vec<_>>>()?)?.plan;
        if operator == SetOperator::Union { Ok(plan) } else { LogicalPlanBuilder::from(plan).alias(alias)?.build() }
    };
    let (left, right) = (side(left, "left side")?, side(right, "right side")?);
    let plan = match operator {
        SetOperator::Union if is_all => LogicalPlanBuilder::from(left).union(right)?.build()?,
        SetOperator::Union => LogicalPlanBuilder::from(left).union_distinct(right)?.build()?,
        SetOperator::Intersect => LogicalPlanBuilder::intersect(left, right, is_all)?,
        SetOperator::Except | SetOperator::Minus => LogicalPlanBuilder::except(left, right, is_all)?,
    };
    let mut rows = Relation::like(plan, &names);
    rows.scope
        .0
        .iter_mut()
        .zip(&others)
        .filter(|(own, other)| own.value.units != other.units)
        .for_each(|(own, _)| own.value.units = None);
    Ok(rows)
}
