//! The columns that an expression can name. Names match in any case.

use datafusion::{
    common::{Result, plan_datafusion_err, plan_err},
    logical_expr::{Expr, LogicalPlan},
    sql::sqlparser::ast::Ident,
};
use weir_crds::suggest;

use super::value::Value;

pub fn is_same(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

#[derive(Clone, Debug)]
pub struct Column {
    pub table: Option<String>,
    pub value: Value,
    /// One side's column of a `USING`, which needs its table's name.
    pub is_hidden: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Scope(pub Vec<Column>);

/// A plan and its columns. Those of a join may also be worked out.
#[derive(Clone, Debug)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub scope: Scope,
}

/// The plan's columns, under the plan's own names.
pub fn columns_of(plan: &LogicalPlan) -> Vec<Value> {
    let value = |(table, field): (_, &datafusion::arrow::datatypes::FieldRef)| {
        Value::new(Expr::Column((table, field).into()), field.data_type().clone()).named(field.name())
    };
    plan.schema().iter().map(value).collect()
}

impl Relation {
    /// The plan's columns, with the names and the units of `like`.
    pub fn like(plan: LogicalPlan, like: &[Value]) -> Self {
        let values = columns_of(&plan)
            .into_iter()
            .zip(like)
            .map(|(own, like)| Value { units: like.units, ..own.named(like.column_name()) });
        Self { scope: Scope::of(None, values), plan }
    }
}

impl Scope {
    pub fn of(table: Option<&str>, values: impl IntoIterator<Item = Value>) -> Self {
        Self(
            values
                .into_iter()
                .map(|value| Column { table: table.map(str::to_owned), value, is_hidden: false })
                .collect(),
        )
    }

    /// What `*` gives.
    pub fn all(&self) -> Vec<Value> {
        self.0.iter().filter(|column| !column.is_hidden).map(|column| column.value.clone()).collect()
    }

    pub fn of_table(&self, table: &str) -> Vec<Value> {
        let is_its = |column: &&Column| column.table.as_ref().is_some_and(|own| is_same(own, table));
        self.0.iter().filter(is_its).map(|column| column.value.clone()).collect()
    }

    /// The column that a dotted name begins with, as it is spelled there, and the names of fields that follow.
    pub fn find<'a>(&self, names: &'a [Ident]) -> Result<Option<(Value, &'a [Ident])>> {
        if let [table, column, fields @ ..] = names
            && let Some(value) = only(self.of_table(&table.value).iter(), &column.value)?
        {
            return Ok(Some((value, fields)));
        }
        let visible = self.0.iter().filter(|column| !column.is_hidden).map(|column| &column.value);
        Ok(only(visible, &names[0].value)?.map(|value| (value, &names[1..])))
    }

    pub fn get(&self, name: &Ident) -> Result<Value> {
        let names = std::slice::from_ref(name);
        self.find(names)?.map(|(value, _)| value).ok_or_else(|| self.unknown(names))
    }

    pub fn unknown(&self, names: &[Ident]) -> datafusion::error::DataFusionError {
        let written: Vec<&str> = names.iter().map(|name| name.value.as_str()).collect();
        let with_table = |column: &Column| match column.table.as_ref().filter(|_| names.len() > 1) {
            Some(table) => format!("{table}.{}", column.value.column_name()),
            None => column.value.column_name().to_owned(),
        };
        let known: Vec<String> = self.0.iter().map(with_table).collect();
        let name = written.join(".");
        let place = names.first().map(|first| first.span.start.to_string()).unwrap_or_default();
        plan_datafusion_err!("unknown column `{name}`; {}{place}", suggest(&name, known.iter().map(String::as_str)))
    }
}

/// The value of this name, if there is one.
pub fn only<'a>(values: impl Iterator<Item = &'a Value>, name: &str) -> Result<Option<Value>> {
    let mut named = values.filter(|value| is_same(value.column_name(), name));
    let Some(first) = named.next() else { return Ok(None) };
    if named.any(|other| other.expr != first.expr) {
        return plan_err!("`{name}` is the name of several columns; put its table's name before it, or rename one");
    }
    Ok(Some(first.clone().named(name)))
}
