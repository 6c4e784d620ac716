//! Times from the year 1 to 9999, and their meaning beside numbers and intervals.
//!
//! DataFusion's `TIMESTAMP` counts nanoseconds, which reach only from 1677 to 2262, and it casts a source's
//! microseconds to that wherever the two meet. Types are still checked its way. The plan is then lowered: whatever
//! would be nanoseconds becomes microseconds.

mod calendar;
mod casts;
mod format;
mod lower;
mod parse;
mod zones;

use std::{ops::ControlFlow, sync::Arc};

use datafusion::{
    arrow::{
        array::{ArrayRef, AsArray, TimestampMicrosecondArray},
        datatypes::{DataType, TimeUnit, TimestampMicrosecondType},
    },
    common::Result,
    logical_expr::{LogicalPlan, ScalarUDF},
    sql::sqlparser::{ast, ast::Statement},
};

pub(super) use self::{
    calendar::name_as_written,
    casts::{length, nanoseconds},
};
use super::rewrite;

const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// What a job's times count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Microseconds,
    /// For a job that asks for them by name, and would otherwise lose their digits.
    Nanoseconds,
}

impl Precision {
    pub fn of(statement: &Statement) -> Self {
        let asks_for_nanoseconds = |expr: &ast::Expr| match expr {
            ast::Expr::Cast { data_type, .. } | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => {
                matches!(data_type, ast::DataType::Timestamp(Some(9), _))
            }
            ast::Expr::Function(call) => match call.name.to_string().to_lowercase().as_str() {
                "to_timestamp_nanos" => true,
                "arrow_cast" | "arrow_try_cast" => {
                    ["(ns", "(Nanosecond"].iter().any(|unit| call.args.to_string().contains(unit))
                }
                _ => false,
            },
            _ => false,
        };
        let found = ast::visit_expressions(statement, |expr| {
            if asks_for_nanoseconds(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if found.is_break() { Self::Nanoseconds } else { Self::Microseconds }
    }
}

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let kernels = [
        &casts::FROM_SECONDS,
        &casts::TRY_FROM_SECONDS,
        &casts::NANOSECONDS,
        &parse::PARSE_TIME,
        &calendar::TRUNCATE,
        &calendar::BIN,
    ];
    kernels.into_iter().map(|kernel| Arc::clone(kernel)).chain(zones::functions()).chain([format::function()])
}

pub(super) fn rewrite(plan: LogicalPlan, precision: Precision) -> Result<LogicalPlan> {
    let plan = rewrite::expressions(plan, casts::rewrite)?;
    match precision {
        Precision::Microseconds => Ok(rewrite::nodes(plan, lower::node)?.data),
        Precision::Nanoseconds => Ok(plan),
    }
}

fn micros(times: &ArrayRef) -> &TimestampMicrosecondArray {
    times.as_primitive::<TimestampMicrosecondType>()
}
