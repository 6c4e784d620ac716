//! A call as it is written: its arguments, and what follows them.

use datafusion::{
    arrow::datatypes::{DataType, IntervalMonthDayNano},
    common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err},
    logical_expr::{ExprSchemable, WindowFrame, WindowFrameBound, WindowFrameUnits, utils::find_window_exprs},
    sql::sqlparser::ast::{
        self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
        NamedWindowDefinition, NamedWindowExpr, NullTreatment, OrderByExpr, WindowSpec, WindowType,
    },
};

use super::{
    expression::{Resolver, check_single_row},
    functions::{self, Modifiers, Over, Role},
    interval,
    scope::is_same,
    select::order,
    unsupported,
    value::{Order, Value, listed, upper},
};
use crate::{
    syntax::{CAST, INTERVAL, TRY_CAST},
    types::{self, DATE, TIMESTAMP},
    values::time::MICROS_IN_A_DAY,
};

/// Their last argument may be `map('name', 'value', …)`, whose texts they get one by one.
const WITH_OPTIONS: [(&str, usize); 4] = [("from_json", 2), ("from_csv", 2), ("to_json", 1), ("to_csv", 1)];

impl Resolver<'_> {
    pub fn call(&self, written: &ast::Function) -> Result<Value> {
        let name = written.name.to_string().to_lowercase();
        let (arguments, list) = match &written.args {
            FunctionArguments::None => (&[][..], None),
            FunctionArguments::List(list) if written.parameters == FunctionArguments::None => {
                (&list.args[..], Some(list))
            }
            _ => return Err(unsupported(&format!("`{:.60}`", written.to_string()), "give it one list of values")),
        };
        let role = functions::role(&name).filter(|_| self.planner.is_none() || !name.starts_with('_'));
        if let Some(modifiers) = self.modifiers.filter(|_| matches!(role, Some(Role::Aggregate | Role::Window))) {
            return functions::call_with(&name, self.arguments(arguments)?, modifiers);
        }
        let modifiers = self.modifiers(written, list)?;
        if modifiers.is_any() && !matches!(role, Some(Role::Aggregate | Role::Window)) {
            return plan_err!(
                "has DISTINCT, FILTER, OVER or their like with {name}, which is no aggregate; put it directly after the aggregate"
            );
        }
        if let Some(value) = self.with_lambda(&name, arguments)? {
            return Ok(value);
        }
        match role {
            _ if [CAST, TRY_CAST, INTERVAL].contains(&name.as_str()) => special(&name, &self.arguments(arguments)?),
            None => {
                let function = self.planner.ok_or_else(|| functions::unknown(&name))?.catalog.function(&name)?;
                let arguments = self.arguments(arguments)?;
                let expr = function.call(arguments.iter().map(|value| value.expr.clone()).collect());
                let kind = function
                    .call(arguments.iter().map(|value| Ok(Value::null(&value.kind)?.expr)).collect::<Result<_>>()?)
                    .get_type(&DFSchema::empty())?;
                Ok(Value::new(expr, kind).printed(format!("{name}({})", listed(&arguments))))
            }
            Some(Role::Generator) if self.planner.is_some() => {
                plan_err!("has {name}(…) inside an expression; select it on its own, or in a LATERAL VIEW")
            }
            Some(Role::Aggregate | Role::Window) => self.aggregate(&name, arguments, &modifiers),
            Some(_) => functions::call(&name, &self.arguments(&with_options(&name, arguments))?),
        }
    }

    pub fn arguments(&self, written: &[FunctionArg]) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for argument in written {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => values.push(self.resolve(value)?),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => values.extend(self.star(None)?),
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => values.extend(self.star(Some(name))?),
                _ => {
                    return Err(unsupported(
                        &format!("the argument `{argument}`"),
                        "give the arguments in their order, without names",
                    ));
                }
            }
        }
        Ok(values)
    }

    fn aggregate(&self, name: &str, written: &[FunctionArg], modifiers: &Modifiers) -> Result<Value> {
        let arguments = match written {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" && !modifiers.is_distinct => {
                vec![Value::constant(1_i64)]
            }
            _ => Resolver { prefers_aliases: false, ..self.clone() }.arguments(written)?,
        };
        for argument in &arguments {
            // A function with OVER may work on the results of aggregates.
            if modifiers.over.is_none() || !find_window_exprs([&argument.expr]).is_empty() {
                check_single_row(argument, "an aggregate")?;
            }
        }
        let value = functions::call_with(name, arguments, modifiers)?;
        let text = if modifiers.is_distinct { value.text.replacen('(', "(DISTINCT ", 1) } else { value.text.clone() };
        let filter = modifiers.filter.as_ref().map(|condition| format!(" FILTER (WHERE {})", condition.text));
        let over = modifiers.over.as_ref().map(|over| format!(" OVER ({})", over.text));
        Ok(value.printed(text + &filter.unwrap_or_default() + &over.unwrap_or_default()))
    }

    fn modifiers(&self, written: &ast::Function, list: Option<&ast::FunctionArgumentList>) -> Result<Modifiers> {
        let inside = Resolver { prefers_aliases: false, ..self.clone() };
        let mut nulls = written.null_treatment;
        for clause in list.iter().flat_map(|list| &list.clauses) {
            let FunctionArgumentClause::IgnoreOrRespectNulls(treatment) = clause else {
                return Err(unsupported(
                    &format!("`{clause}` among the arguments of {}", written.name),
                    "write min_by, max_by or sort_array(…); listagg takes WITHIN GROUP (ORDER BY …)",
                ));
            };
            nulls = Some(*treatment);
        }
        Ok(Modifiers {
            is_distinct: list.is_some_and(|list| list.duplicate_treatment == Some(DuplicateTreatment::Distinct)),
            ignores_nulls: nulls == Some(NullTreatment::IgnoreNulls),
            filter: written.filter.as_ref().map(|condition| inside.condition(condition, "FILTER")).transpose()?,
            within: inside.orders(&written.within_group)?,
            over: written.over.as_ref().map(|over| inside.over(self.window(over)?)).transpose()?,
        })
    }

    fn orders(&self, written: &[OrderByExpr]) -> Result<Vec<Order>> {
        written.iter().map(|key| Ok(order(self.resolve(&key.expr)?, key.options))).collect()
    }

    fn window<'w>(&'w self, written: &'w WindowType) -> Result<&'w WindowSpec> {
        let mut name = match written {
            WindowType::NamedWindow(name) => name,
            WindowType::WindowSpec(spec @ WindowSpec { window_name: None, .. }) => return Ok(spec),
            WindowType::WindowSpec(WindowSpec {
                window_name: Some(name),
                partition_by,
                order_by,
                window_frame: None,
            }) if partition_by.is_empty() && order_by.is_empty() => name,
            WindowType::WindowSpec(_) => return Err(unsupported("a window that adds to a named one", "write it out")),
        };
        for _ in self.windows {
            match self.windows.iter().find(|NamedWindowDefinition(known, _)| is_same(&known.value, &name.value)) {
                Some(NamedWindowDefinition(
                    _,
                    NamedWindowExpr::WindowSpec(spec @ WindowSpec { window_name: None, .. }),
                )) => return Ok(spec),
                Some(NamedWindowDefinition(_, NamedWindowExpr::NamedWindow(other))) => name = other,
                _ => break,
            }
        }
        plan_err!("has OVER {name}, and no such window; write WINDOW {name} AS (PARTITION BY … ORDER BY …)")
    }

    fn over(&self, spec: &WindowSpec) -> Result<Over> {
        let partition = self
            .resolve_all(&spec.partition_by)?
            .iter()
            .map(|key| Ok(key.comparable()?.expr))
            .collect::<Result<_>>()?;
        let keys = self.orders(&spec.order_by)?;
        let frame = match &spec.window_frame {
            None => WindowFrame::new((!keys.is_empty()).then_some(false)),
            Some(ast::WindowFrame { units, start_bound, end_bound }) => {
                let units = match units {
                    ast::WindowFrameUnits::Rows => WindowFrameUnits::Rows,
                    ast::WindowFrameUnits::Range if !keys.is_empty() => WindowFrameUnits::Range,
                    _ => return Err(unsupported("GROUPS, or RANGE without an order", "write ROWS")),
                };
                let bound = |bound: &ast::WindowFrameBound| self.bound(bound, units, &keys);
                WindowFrame::new_bounds(
                    units,
                    bound(start_bound)?,
                    end_bound.as_ref().map_or(Ok(WindowFrameBound::CurrentRow), bound)?,
                )
            }
        };
        Ok(Over {
            partition,
            order: keys.iter().map(Order::sort).collect::<Result<_>>()?,
            frame,
            text: spec.to_string(),
        })
    }

    fn bound(
        &self,
        written: &ast::WindowFrameBound,
        units: WindowFrameUnits,
        keys: &[Order],
    ) -> Result<WindowFrameBound> {
        let distance = |written: &Option<Box<ast::Expr>>| {
            let Some(written) = written else { return Ok(ScalarValue::UInt64(None)) };
            let distance = distance(&self.resolve(written)?, units, keys);
            distance.ok_or_else(|| {
                plan_datafusion_err!(
                    "has a frame of `{written}`; write a number, or for a RANGE over one time an INTERVAL, and no minus"
                )
            })
        };
        Ok(match written {
            ast::WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
            ast::WindowFrameBound::Preceding(written) => WindowFrameBound::Preceding(distance(written)?),
            ast::WindowFrameBound::Following(written) => WindowFrameBound::Following(distance(written)?),
        })
    }
}

/// In the type that DataFusion wants for a frame over these keys.
fn distance(value: &Value, units: WindowFrameUnits, keys: &[Order]) -> Option<ScalarValue> {
    let interval = |months: i32, days: i64, micros: i64| {
        let parts = IntervalMonthDayNano::new(months, days.try_into().ok()?, micros * 1_000);
        Some(ScalarValue::IntervalMonthDayNano(Some(parts)))
    };
    let written = value
        .expr
        .as_literal()
        .filter(|written| ScalarValue::new_zero(&value.kind).is_ok_and(|zero| **written >= zero))?;
    match (keys, written) {
        _ if units == WindowFrameUnits::Rows => Some(ScalarValue::UInt64(Some(value.as_whole()?.try_into().ok()?))),
        ([key], _) if key.value.kind.is_numeric() && value.kind.is_numeric() => {
            value.cast(&key.value.kind, false).ok()?.expr.as_literal().cloned()
        }
        ([key], _) if ![DATE, TIMESTAMP].contains(&key.value.kind) => None,
        ([_], ScalarValue::DurationMicrosecond(Some(micros))) => {
            interval(0, micros / MICROS_IN_A_DAY, micros % MICROS_IN_A_DAY)
        }
        ([_], ScalarValue::IntervalYearMonth(Some(months))) => interval(*months, 0, 0),
        ([key], _) if key.value.kind == DataType::Date32 => interval(0, value.as_whole()?, 0),
        _ => None,
    }
}

fn special(name: &str, arguments: &[Value]) -> Result<Value> {
    match (arguments, arguments.last().and_then(Value::as_text)) {
        ([_], Some(written)) if name == INTERVAL => interval::literal(written),
        ([value], _) if name == INTERVAL => {
            Err(unsupported(&format!("an interval of `{}`", value.text), "write n * INTERVAL 1 DAY"))
        }
        ([_, _], Some(kind)) if kind.to_lowercase().starts_with(INTERVAL) => {
            Err(unsupported("a cast to an interval", "write n * INTERVAL 1 SECOND"))
        }
        ([value, _], Some(kind)) => {
            let kind = types::parse(kind)?;
            let cast = value.cast(&kind, name == TRY_CAST)?;
            Ok(Value {
                text: format!("{}({} AS {})", name.to_uppercase(), value.text, upper(&kind)),
                name: None,
                ..cast
            })
        }
        _ => plan_err!("has {name}(…) in an unknown form; write CAST(value AS TYPE), or INTERVAL 1 DAY"),
    }
}

fn with_options(name: &str, arguments: &[FunctionArg]) -> Vec<FunctionArg> {
    match arguments {
        [before @ .., FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Function(options)))]
            if WITH_OPTIONS.contains(&(name, before.len()))
                && options.name.to_string() == "map"
                && let FunctionArguments::List(list) = &options.args =>
        {
            [before, &list.args].concat()
        }
        _ => arguments.to_vec(),
    }
}
