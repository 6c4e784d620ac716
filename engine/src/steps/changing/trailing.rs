//! Functions `OVER` event time, whose frames only look back. Each row is worked out once, among its key's earlier rows.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, IntervalUnit, TimeUnit},
    common::{DFSchema, Result, ScalarValue, plan_err},
    logical_expr::{
        Expr, ExprSchemable, LogicalPlan, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, cast,
        expr::{NullTreatment, WindowFunction},
        lit,
    },
};
use weir_protocol::Millis;

use super::{
    as_of::VERSION,
    keys::place_of,
    lower::{Changes, Lowering, as_columns_of, by, filtered, routable, trials, types_of, weight_of},
};
use crate::{
    sql::{StreamTable, project},
    state::{
        changes::{Kind, Trail},
        panes::{column, columns},
    },
};

const IS_NEW: &str = "weir is new";
const MICROS_IN_A_DAY: i64 = 86_400_000_000;

impl Lowering<'_> {
    /// `key` is what the partitions of all `calls` have in common, and `time` the step's `eventTime`.
    pub fn trailing(
        &mut self,
        window: &Window,
        calls: &[WindowFunction],
        input: &Changes,
        key: Vec<Expr>,
        time: &str,
    ) -> Result<Changes> {
        let mut trail = Some(Trail::default());
        for call in calls {
            let order = call.params.order_by.first();
            if !order.is_some_and(|order| order.asc && is_column(&order.expr, &window.input, time)) {
                return plan_err!(
                    "has {}(…) OVER another order than that of its eventTime; write ORDER BY {time}",
                    call.fun
                );
            }
            let own = trail_of(call)?.filter(|own| own.rows == 0 || call.params.partition_by.len() == key.len());
            trail = trail.zip(own).map(|(a, b)| Trail { rows: a.rows.max(b.rows), micros: a.micros.max(b.micros) });
        }

        let below = input.plan.schema();
        let names: Vec<&str> = window.input.schema().fields().iter().map(|field| field.name().as_str()).collect();
        let keeps = format!("{} of ({}){}", describe(trail), names.join(", "), by(&key));
        let mut feed = input.feed(routable(key, below)?);
        feed.others.insert(0, in_micros(&calls[0].params.order_by[0].expr, below)?);
        for call in calls {
            feed.others.extend(trials(&call.params.args, call.params.filter.as_deref())?);
        }
        let types = types_of(&feed.others, below)?;
        let rows = self.add(Kind::Trailing { trail }, keeps, vec![feed], vec![types])?.remove(0);

        let mut values = as_columns_of(window.input.schema(), &rows, columns(&rows).split_off(1))?;
        values.push(weight_of(&rows).alias(IS_NEW));
        let rows = LogicalPlan::Window(Window::try_new(window.window_expr.clone(), Arc::new(project(rows, values)?))?);
        let mut own = columns(&rows);
        own.remove(names.len());
        let new = filtered(rows, column(IS_NEW).eq(lit(1_i64)))?;
        let plan = self.restore(&window.schema, new, own, lit(1_i64))?;
        Ok(Changes { plan, keys: Vec::new(), only_grows: true, is_net: true })
    }
}

/// An operator sees a time as a bare number, so all that it compares need one unit.
pub(super) fn in_micros(time: &Expr, schema: &DFSchema) -> Result<Expr> {
    let unit = TimeUnit::Microsecond;
    Ok(match time.get_type(schema)? {
        DataType::Timestamp(own, zone) if own != unit => cast(time.clone(), DataType::Timestamp(unit, zone)),
        _ => time.clone(),
    })
}

/// Whether `expr` is, unchanged, the column of this name in rows that come in its order.
pub(super) fn is_column(expr: &Expr, plan: &LogicalPlan, name: &str) -> bool {
    let Some(place) = place_of(expr, plan.schema()) else { return false };
    let at_place = |input: &LogicalPlan| is_column(&columns(input)[place], input, name);
    match plan {
        LogicalPlan::TableScan(_) => {
            let is_in_order = |table: StreamTable| !table.is_static && table.schema.index_of(VERSION).is_err();
            plan.schema().field(place).name() == name && StreamTable::of(plan).is_some_and(is_in_order)
        }
        LogicalPlan::Projection(projection) => is_column(&projection.expr[place], &projection.input, name),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => plan.inputs().into_iter().all(at_place),
        _ => plan.inputs().into_iter().any(|input| is_column(expr, input, name)),
    }
}

/// `None` if the call can need every earlier row.
fn trail_of(call: &WindowFunction) -> Result<Option<Trail>> {
    let params = &call.params;
    let looks_ahead = || {
        plan_err!(
            "has {}(…) OVER later rows, and each row comes out once; look back only, or remove continuous.eventTime",
            call.fun
        )
    };
    if let WindowFunctionDefinition::WindowUDF(function) = &call.fun {
        match function.name() {
            "row_number" | "rank" | "dense_rank" => return Ok(None),
            "first_value" | "last_value" | "nth_value" => {}
            "lag" => {
                let offset = params.args.get(1).map_or(Some(1), whole_number);
                let Some(offset) = offset else {
                    return plan_err!("has lag(…) by an offset that is worked out; write a number");
                };
                let Ok(rows) = u64::try_from(offset) else { return looks_ahead() };
                let skips_nulls = params.null_treatment == Some(NullTreatment::IgnoreNulls);
                return Ok((!skips_nulls).then_some(Trail { rows, micros: 0 }));
            }
            _ => return looks_ahead(),
        }
    }
    let frame = &params.window_frame;
    if matches!(frame.end_bound, WindowFrameBound::Following(_)) {
        return looks_ahead();
    }
    let WindowFrameBound::Preceding(start) = &frame.start_bound else { return Ok(Some(Trail::default())) };
    Ok(match (frame.units, start) {
        (WindowFrameUnits::Rows, ScalarValue::UInt64(Some(rows))) => Some(Trail { rows: *rows, micros: 0 }),
        (WindowFrameUnits::Range, start) => longest_micros(start).map(|micros| Trail { rows: 0, micros }),
        _ => None,
    })
}

pub(super) fn whole_number(expr: &Expr) -> Option<i64> {
    match expr.as_literal().filter(|value| value.data_type().is_integer())?.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(number)) => number,
        _ => None,
    }
}

fn longest_micros(interval: &ScalarValue) -> Option<i64> {
    let interval = interval.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).ok()?;
    let ScalarValue::IntervalMonthDayNano(Some(parts)) = interval else { return None };
    let days = 31 * i64::from(parts.months) + i64::from(parts.days);
    days.checked_mul(MICROS_IN_A_DAY)?.checked_add(parts.nanoseconds / 1_000)
}

/// Commits store these words.
fn describe(trail: Option<Trail>) -> String {
    let Some(Trail { rows, micros }) = trail else { return "all rows".to_owned() };
    let time = Millis(micros / 1_000 + i64::from(micros % 1_000 > 0));
    match (rows, micros) {
        (_, 0) => format!("the last {rows} rows"),
        (0, _) => format!("the last {time}"),
        _ => format!("the last {rows} rows and {time}"),
    }
}
