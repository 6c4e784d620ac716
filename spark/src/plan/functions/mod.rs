//! Spark's functions. Each is a signature and a body: SQL over other functions, a rewrite that goes by types, one of
//! DataFusion's where that does just the same, or a kernel. A name that begins with `_` is for those bodies alone.
//!
//! A window stores its aggregates under the names of their expressions. So a kernel keeps its name, and a further form of
//! a function comes after those that it has.

mod aggregates;
mod arithmetic;
mod arrays;
mod bytes;
mod conditions;
mod csv;
mod fold;
mod generators;
mod hashes;
mod intervals;
mod json;
mod kernel;
mod maps;
mod math;
mod printf;
mod regexes;
mod rows;
mod signature;
mod sort_by;
mod strings;
mod times;
mod unknown;
mod urls;

use std::{
    collections::BTreeMap,
    ops::Index,
    sync::{Arc, LazyLock},
};

use datafusion::{
    arrow::datatypes::DataType,
    common::{DFSchema, Result, plan_datafusion_err, plan_err},
    logical_expr::{Expr, ExprSchemable, ScalarUDF, SortExpr, Volatility, WindowFrame, cast},
};

pub(super) use self::{
    aggregates::GROUPING,
    maps::{field, members},
};
pub use self::{fold::FOLD, sort_by::SORT_BY, unknown::unknown};
use self::{
    kernel::{Kernel, OverArrays},
    rows::ByRow,
    signature::Signature,
};
use super::{
    expression::Resolver,
    scope::Scope,
    value::{Order, Value, listed},
};
use crate::syntax::parse_expression;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Scalar,
    Aggregate,
    /// It needs `OVER`.
    Window,
    /// Its value is an array with an item for each row that it gives.
    Generator,
}

/// What follows an aggregate's arguments.
#[derive(Clone, Debug, Default)]
pub(super) struct Modifiers {
    pub is_distinct: bool,
    pub ignores_nulls: bool,
    pub filter: Option<Value>,
    pub within: Vec<Order>,
    pub over: Option<Over>,
}

#[derive(Clone, Debug)]
pub(super) struct Over {
    pub partition: Vec<Expr>,
    pub order: Vec<SortExpr>,
    pub frame: WindowFrame,
    pub text: String,
}

impl Modifiers {
    pub fn is_any(&self) -> bool {
        self.is_distinct
            || self.ignores_nulls
            || self.filter.is_some()
            || !self.within.is_empty()
            || self.over.is_some()
    }
}

/// A call whose arguments have their defaults and their casts.
struct Call<'a> {
    signature: &'a Signature,
    arguments: Vec<Value>,
    modifiers: &'a Modifiers,
}

impl Index<usize> for Call<'_> {
    type Output = Value;

    fn index(&self, place: usize) -> &Value {
        &self.arguments[place]
    }
}

impl Call<'_> {
    fn name(&self) -> &'static str {
        self.signature.name
    }

    fn exprs(&self) -> Vec<Expr> {
        self.arguments.iter().map(|value| value.expr.clone()).collect()
    }

    /// In which the arguments have their parameters' names.
    fn sql(&self, body: &str) -> Result<Value> {
        let named =
            self.signature.parameters.iter().zip(&self.arguments).map(|(parameter, value)| (parameter.name, value));
        sql_with(body, &named.collect::<Vec<_>>(), self.modifiers)
    }

    fn literal_text(&self, place: usize) -> Result<&str> {
        self[place].as_text().ok_or_else(|| self.not_literal(place))
    }

    fn literal_whole(&self, place: usize) -> Result<i64> {
        self[place].as_whole().ok_or_else(|| self.not_literal(place))
    }

    fn not_literal(&self, place: usize) -> datafusion::error::DataFusionError {
        plan_datafusion_err!("{} needs a literal where it has `{}`; write its value", self.name(), self[place].text)
    }
}

type Body = Box<dyn Fn(&Call<'_>) -> Result<Value> + Send + Sync>;

struct Function {
    signature: Signature,
    family: &'static str,
    role: Role,
    body: Body,
}

#[derive(Default)]
struct Functions {
    /// By name, each with its forms.
    all: BTreeMap<&'static str, Vec<Function>>,
    kernels: Vec<Arc<ScalarUDF>>,
    /// Of the functions that are being added.
    family: &'static str,
    role: Role,
}

static FUNCTIONS: LazyLock<Functions> = LazyLock::new(|| {
    type Family = (&'static str, fn(&mut Functions));
    let families: [Family; 18] = [
        ("Arithmetic", arithmetic::add),
        ("Conditions and casts", conditions::add),
        ("Mathematics", math::add),
        ("Strings", strings::add),
        ("Strings", printf::add),
        ("Regular expressions", regexes::add),
        ("Bytes", bytes::add),
        ("URLs", urls::add),
        ("Hashes", hashes::add),
        ("Dates and times", times::add),
        ("Intervals", intervals::add),
        ("JSON", json::add),
        ("CSV", csv::add),
        ("Arrays", arrays::add),
        ("Maps and structs", maps::add),
        ("Generators", generators::add),
        ("Aggregates", aggregates::add),
        ("Window functions", aggregates::add_windows),
    ];
    let mut functions = Functions::default();
    for (family, add) in families {
        (functions.family, functions.role) = (family, Role::Scalar);
        add(&mut functions);
    }
    functions
});

impl Functions {
    fn add(&mut self, signature: Signature, body: impl Fn(&Call<'_>) -> Result<Value> + Send + Sync + 'static) {
        let function = Function { signature, family: self.family, role: self.role, body: Box::new(body) };
        self.all.entry(function.signature.name).or_default().push(function);
    }

    fn rewrite(&mut self, signature: &'static str, body: fn(&Call<'_>) -> Result<Value>) {
        self.add(Signature::parse(signature), body);
    }

    fn sql(&mut self, signature: &'static str, body: &'static str) {
        self.add(Signature::parse(signature), |call| call.sql(body));
    }

    /// Other names for all forms of a function.
    fn also(&mut self, function: &'static str, names: &[&'static str]) {
        for name in names {
            for place in 0..self.all[function].len() {
                let signature = Signature { name, ..self.all[function][place].signature.clone() };
                self.add(signature, move |call| (FUNCTIONS.all[function][place].body)(call));
            }
        }
    }

    /// One of DataFusion's own functions.
    fn builtin(&mut self, signature: &'static str, function: Arc<ScalarUDF>, kind: DataType) {
        self.add(Signature::parse(signature), move |call| {
            typed(&call.arguments, &kind, |arguments| function.call(arguments))
        });
    }

    /// One of `datafusion-spark`'s.
    fn library(&mut self, signature: &'static str, function: Arc<ScalarUDF>, kind: DataType) {
        self.fixed(Signature::parse(signature), kind, Volatility::Immutable, kernel::of_library(function));
    }

    /// Its parameters have the types of the closure's.
    fn by_row(&mut self, signature: &'static str, body: ByRow) {
        self.fixed(body.signature(signature), body.kind.clone(), body.volatility, body.into_run(false));
    }

    /// With a second function, which gives a null where the first fails.
    fn by_row_or_null(&mut self, signature: &'static str, name: &'static str, body: ByRow) {
        self.by_row(signature, body.clone());
        self.fixed(
            Signature { name, ..body.signature(signature) },
            body.kind.clone(),
            body.volatility,
            body.into_run(true),
        );
    }

    fn fixed(&mut self, signature: Signature, kind: DataType, volatility: Volatility, run: kernel::Run) {
        let function = self.register(signature.name, Some(kind.clone()), volatility, run);
        self.add(signature, move |call| Ok(Value::new(function.call(call.exprs()), kind.clone())));
    }

    /// One whose type follows from its arguments'.
    fn kernel(&mut self, signature: &'static str, kind: fn(&[Value]) -> DataType, run: OverArrays) {
        let signature = Signature::parse(signature);
        let volatility = if signature.name == "shuffle" { Volatility::Volatile } else { Volatility::Immutable };
        let function = self.register(signature.name, None, volatility, kernel::over_arrays(run));
        self.add(signature, move |call| {
            let kind = kind(&call.arguments);
            Ok(Value::new(function.call([call.exprs(), vec![Value::null(&kind)?.expr]].concat()), kind))
        });
    }

    fn register(
        &mut self,
        name: &str,
        kind: Option<DataType>,
        volatility: Volatility,
        run: kernel::Run,
    ) -> Arc<ScalarUDF> {
        let form = self.all.get(name).map(|forms| format!("_{}", forms.len() + 1)).unwrap_or_default();
        self.kernels.push(Arc::new(Kernel::new(format!("spark_{name}{form}"), kind, volatility, run).into()));
        self.kernels[self.kernels.len() - 1].clone()
    }
}

/// Casts what one of DataFusion's functions gives, if that is of another type.
fn typed(arguments: &[Value], kind: &DataType, call: impl Fn(Vec<Expr>) -> Expr) -> Result<Value> {
    let examples = arguments.iter().map(|value| Ok(Value::null(&value.kind)?.expr)).collect::<Result<_>>()?;
    let expr = call(arguments.iter().map(|value| value.expr.clone()).collect());
    let is_as_it_is = call(examples).get_type(&DFSchema::empty())? == *kind;
    Ok(Value::new(if is_as_it_is { expr } else { cast(expr, kind.clone()) }, kind.clone()))
}

fn type_of_first(arguments: &[Value]) -> DataType {
    arguments[0].kind.clone()
}

fn type_of_last(arguments: &[Value]) -> DataType {
    arguments[arguments.len() - 1].kind.clone()
}

/// Plans call these by name, so whoever runs one must know them.
pub fn kernels() -> &'static [Arc<ScalarUDF>] {
    &FUNCTIONS.kernels
}

pub fn role(name: &str) -> Option<Role> {
    FUNCTIONS.all.get(name).map(|forms| forms[0].role)
}

fn is_public(name: &str) -> bool {
    !name.starts_with('_')
}

pub(super) fn names_of(role: Role) -> impl Iterator<Item = &'static str> {
    FUNCTIONS.all.iter().filter(move |(name, forms)| forms[0].role == role && is_public(name)).map(|(name, _)| *name)
}

/// Each function's family, its name and its signatures.
pub fn listing() -> Vec<(&'static str, &'static str, Vec<String>)> {
    let public = FUNCTIONS.all.iter().filter(|(name, _)| is_public(name));
    let own = public
        .map(|(name, forms)| (forms[0].family, *name, forms.iter().map(|form| form.signature.to_string()).collect()));
    own.chain(super::lambda::signatures().into_iter().map(|(name, forms)| ("Lambdas", name, forms))).collect()
}

/// `docs/functions.md`.
pub fn page() -> String {
    let mut families: BTreeMap<&str, String> = BTreeMap::new();
    for (family, _, forms) in listing().into_iter().filter(|(_, name, _)| name.starts_with(char::is_alphabetic)) {
        *families.entry(family).or_default() += &format!("- `{}`\n", forms.join("`, `"));
    }
    let sections: String = families.into_iter().map(|(family, lines)| format!("\n## {family}\n\n{lines}")).collect();
    format!(
        "# Functions\n\nThese are the functions of [`dialect: Spark`](spark.md), and each means what Spark's manual says. A value \
         of another\ntype is cast as in Spark. `weir functions` writes this page.\n{sections}"
    )
}

pub(super) fn call<'a>(name: &str, arguments: impl IntoIterator<Item = &'a Value>) -> Result<Value> {
    call_with(name, arguments.into_iter().cloned().collect(), &Modifiers::default())
}

/// Of the forms that can take the arguments, it calls the first with the fewest casts.
pub(super) fn call_with(name: &str, arguments: Vec<Value>, modifiers: &Modifiers) -> Result<Value> {
    let forms = FUNCTIONS.all.get(name).ok_or_else(|| unknown(name))?;
    let fitting = forms.iter().filter_map(|form| Some((form.signature.casts_for(&arguments)?, form)));
    let Some((_, Function { signature, body, .. })) = fitting.min_by_key(|(casts, _)| *casts) else {
        let given: Vec<String> = arguments.iter().map(|value| super::value::upper(&value.kind)).collect();
        let forms: Vec<String> =
            forms.iter().map(|form| form.signature.to_string().trim_start_matches('_').to_owned()).collect();
        return plan_err!(
            "{} cannot take ({}), as `{}` are; write {}",
            name.trim_start_matches('_'),
            given.join(", "),
            listed(&arguments),
            forms.join(" or ")
        );
    };
    let call = Call { signature, arguments: signature.bind(arguments)?, modifiers };
    Ok(body(&call)?.printed(format!("{name}({})", listed(&call.arguments))))
}

pub(super) fn sql(body: &str, values: &[(&str, &Value)]) -> Result<Value> {
    sql_with(body, values, &Modifiers::default())
}

fn sql_with(body: &str, values: &[(&str, &Value)], modifiers: &Modifiers) -> Result<Value> {
    let scope = Scope::default();
    let variables = values.iter().map(|(name, value)| (*value).clone().named(name)).collect();
    Resolver { variables, modifiers: Some(modifiers), ..Resolver::new(None, &scope) }.resolve(&parse_expression(body)?)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn no_two_kernels_have_one_name() {
        let mut names = HashSet::new();
        assert_eq!(super::kernels().iter().map(|kernel| kernel.name()).find(|name| !names.insert(*name)), None);
    }
}
