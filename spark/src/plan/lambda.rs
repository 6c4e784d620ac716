//! Functions that take a lambda. All but `aggregate` and `array_sort` come down to DataFusion's `array_transform`.

use std::{collections::BTreeMap, sync::Arc};

use datafusion::{
    arrow::datatypes::{DataType, Field},
    common::{
        Result, plan_err,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    functions_nested::array_transform::array_transform_higher_order_function,
    logical_expr::{
        Expr,
        expr::{HigherOrderFunction, Lambda, LambdaVariable},
    },
    sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, LambdaFunction},
};

use super::{
    expression::Resolver,
    functions::{self, FOLD, SORT_BY, call, sql},
    value::{Value, listed, upper},
};
use crate::types::{self, BOOLEAN};

/// Each function, with what its lambda runs over, and its result given the lambda's `results`. The former is an array of
/// structs with the lambda's parameters, unless there is only one.
const FORMS: [(&str, [usize; 2], &str, &str); 11] = [
    ("transform", [1, 1], "a", "results"),
    ("transform", [1, 2], "arrays_zip(a, _places(a))", "results"),
    ("filter", [1, 1], "a", "_keep(a, results)"),
    ("filter", [1, 2], "arrays_zip(a, _places(a))", "_keep(a, results)"),
    ("exists", [1, 1], "a", "array_contains(results, true)"),
    ("forall", [1, 1], "a", "NOT array_contains(results, false)"),
    ("zip_with", [2, 2], "arrays_zip(a, b)", "results"),
    ("map_filter", [1, 2], "map_entries(a)", "map_from_entries(_keep(map_entries(a), results))"),
    ("transform_keys", [1, 2], "map_entries(a)", "map_from_arrays(results, map_values(a))"),
    ("transform_values", [1, 2], "map_entries(a)", "map_from_arrays(map_keys(a), results)"),
    (
        "map_zip_with",
        [2, 3],
        "transform(array_union(map_keys(a), map_keys(b)), k -> struct(k, a[k], b[k]))",
        "map_from_arrays(array_union(map_keys(a), map_keys(b)), results)",
    ),
];
const FOLDS: [&str; 2] = ["aggregate", "reduce"];
const TESTS: [&str; 4] = ["filter", "exists", "forall", "map_filter"];

pub fn signatures() -> BTreeMap<&'static str, Vec<String>> {
    let mut all: BTreeMap<_, Vec<_>> =
        FOLDS.map(|name| (name, vec![format!("{name}(a, start, (total, x) -> …, total -> …)")])).into();
    all.insert("array_sort", vec!["array_sort(a, (x, y) -> …)".to_owned()]);
    for (name, [values, parameters], over, _) in FORMS {
        let parameters = match (parameters, over) {
            (1, _) => "x",
            (3, _) => "(key, x, y)",
            (_, "map_entries(a)") => "(key, x)",
            _ if values == 2 => "(x, y)",
            _ => "(x, index)",
        };
        all.entry(name).or_default().push(format!("{name}({}, {parameters} -> …)", ["a", "b"][..values].join(", ")));
    }
    all
}

fn names() -> impl Iterator<Item = &'static str> {
    FORMS.iter().map(|(name, ..)| *name).chain(FOLDS)
}

impl Resolver<'_> {
    /// `None` for a call without a lambda.
    pub fn with_lambda(&self, name: &str, written: &[FunctionArg]) -> Result<Option<Value>> {
        let lambda = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda))) => Some(lambda.clone()),
            _ => None,
        };
        let lambdas: Vec<LambdaFunction> = written.iter().filter_map(lambda).collect();
        if lambdas.is_empty() && !names().any(|known| known == name) {
            return Ok(None);
        }
        let values = self.arguments(&written[..written.len() - lambdas.len()])?;
        let form = |lambda: &LambdaFunction| {
            FORMS.iter().find(|form| (form.0, form.1) == (name, [values.len(), lambda.params.len()]))
        };
        let result = match (&values[..], &lambdas[..]) {
            ([items, start], [step, finish @ ..]) if FOLDS.contains(&name) && finish.len() < 2 => {
                let total = self.fold(items, start, step)?;
                let result = finish.iter().try_fold(total, |total, finish| self.body(finish, vec![total]))?;
                sql("if(a IS NULL, NULL, result)", &[("a", items), ("result", &result)])?
            }
            (_, [lambda]) if let Some((_, _, over, result)) = form(lambda) => {
                let mut named: Vec<(&str, &Value)> = ["a", "b"].into_iter().zip(&values).collect();
                let results = self.each(&sql(over, &named)?, lambda, TESTS.contains(&name))?;
                named.push(("results", &results));
                sql(result, &named)?
            }
            ([items], [comparator]) if name == "array_sort" => self.sort(items, comparator)?,
            _ => {
                return plan_err!(
                    "{name} cannot take these arguments; a lambda comes last, as in transform(items, x -> x + 1)"
                );
            }
        };
        Ok(Some(result.printed(format!("{name}({}, {})", listed(&values), lambdas[0]))))
    }

    fn each(&self, items: &Value, lambda: &LambdaFunction, is_test: bool) -> Result<Value> {
        let items = &call("_array", [items])?;
        let [item] = self.variables_of([types::item_of(&items.kind)])?;
        let parameters = if lambda.params.len() == 1 { vec![item.clone()] } else { functions::members(&item)? };
        let mut body = self.body(lambda, parameters)?;
        if is_test {
            body = body.passed_as(&BOOLEAN, "the lambda")?;
        }
        let arguments = vec![items.expr.clone(), Expr::Lambda(Lambda::new(vec![item.text], body.expr))];
        let results =
            Expr::HigherOrderFunction(HigherOrderFunction::new(array_transform_higher_order_function(), arguments));
        // DataFusion's type also says whether an item can be null.
        call("_as_declared", [&Value::new(results, types::list(body.kind))])
    }

    fn fold(&self, items: &Value, start: &Value, step: &LambdaFunction) -> Result<Value> {
        let items = call("_array", [items])?;
        let variables = self.variables_of([start.kind.clone(), types::item_of(&items.kind)])?;
        let names = variables.iter().map(|variable| variable.text.clone()).collect();
        let body = self.body(step, variables.into())?;
        if body.kind != start.kind {
            return plan_err!(
                "aggregate starts from {}, and its lambda gives {}; cast the start",
                upper(&start.kind),
                upper(&body.kind)
            );
        }
        let arguments = vec![items.expr, start.expr.clone(), Expr::Lambda(Lambda::new(names, body.expr))];
        Ok(Value::new(Expr::HigherOrderFunction(HigherOrderFunction::new(FOLD.clone(), arguments)), body.kind))
    }

    fn sort(&self, items: &Value, comparator: &LambdaFunction) -> Result<Value> {
        let items = call("_array", [items])?;
        let variables = self.variables_of([(); 2].map(|()| types::item_of(&items.kind)))?;
        let names = variables.iter().map(|variable| variable.text.clone()).collect();
        let body = self.body(comparator, variables.into())?;
        if body.kind != types::INT {
            return plan_err!("array_sort needs its lambda to give INT, and it gives {}; cast that", upper(&body.kind));
        }
        let arguments = vec![items.expr, Expr::Lambda(Lambda::new(names, body.expr))];
        Ok(Value::new(Expr::HigherOrderFunction(HigherOrderFunction::new(SORT_BY.clone(), arguments)), items.kind))
    }

    /// Their names differ from all that the body can see, and are the same whenever the query is planned.
    fn variables_of<const N: usize>(&self, kinds: [DataType; N]) -> Result<[Value; N]> {
        let mut last = 0;
        for known in &self.variables {
            known.expr.apply(|part| {
                if let Expr::LambdaVariable(variable) = part {
                    last = last.max(variable.name.trim_start_matches("item ").parse().unwrap_or(0));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(kinds.map(|kind| {
            last += 1;
            let name = format!("item {last}");
            let field = Arc::new(Field::new(&name, kind.clone(), true));
            Value::new(Expr::LambdaVariable(LambdaVariable::new(name.clone(), Some(field))), kind).printed(name)
        }))
    }

    fn body(&self, lambda: &LambdaFunction, parameters: Vec<Value>) -> Result<Value> {
        if lambda.params.len() != parameters.len() {
            return plan_err!("has the lambda `{lambda}`, which needs {} parameters there", parameters.len());
        }
        let mut inner = self.clone();
        inner.variables.extend(
            parameters
                .into_iter()
                .zip(lambda.params.iter())
                .map(|(value, parameter)| value.named(&parameter.name.value)),
        );
        inner.resolve(&lambda.body)
    }
}
