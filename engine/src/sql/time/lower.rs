//! Turns every nanosecond of a plan into a microsecond: in its scans, its casts and its functions.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit},
    common::{DFSchema, DFSchemaRef, Result, ScalarValue, tree_node::Transformed},
    datasource::provider_as_source,
    logical_expr::{
        Cast, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, TryCast, cast, expr::ScalarFunction, lit,
    },
};

use super::{MICROS, calendar, casts, parse};
use crate::sql::{StreamTable, rewrite};

pub(super) fn node(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_lowered = node.schema().fields().iter().any(|field| lower_field(field) != *field);
    if is_lowered {
        let table = StreamTable::of(&node);
        match (&mut node, table) {
            (LogicalPlan::TableScan(scan), Some(mut table)) => {
                table.schema = Arc::new(Schema::new(table.schema.fields().iter().map(lower_field).collect::<Vec<_>>()));
                scan.source = provider_as_source(Arc::new(table));
                scan.projected_schema = lower_schema(&scan.projected_schema)?;
            }
            // A table function, such as a series of times, gives what it gives.
            (LogicalPlan::TableScan(scan), None) => {
                let lowered = scan.projected_schema.iter().map(|(table, field)| {
                    let value = cast(Expr::Column((table, field).into()), lower_type(field.data_type()));
                    value.alias_qualified(table.cloned(), field.name())
                });
                let lowered: Vec<Expr> = lowered.collect();
                return LogicalPlanBuilder::from(node).project(lowered)?.build().map(Transformed::yes);
            }
            (LogicalPlan::Values(values), _) => values.schema = lower_schema(&values.schema)?,
            _ => {}
        }
    }
    let mut lowered = rewrite::expressions_of(node, &mut expression)?;
    lowered.transformed |= is_lowered;
    Ok(lowered)
}

fn expression(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let field = match &mut expr {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            // A date plus a time of day goes through a number that counts nanoseconds.
            if matches!(field.data_type(), DataType::Duration(_)) && value.get_type(schema)?.is_numeric() {
                return Ok(Transformed::yes(cast(expr, DataType::Duration(TimeUnit::Microsecond))));
            }
            field
        }
        Expr::OuterReferenceColumn(field, _) => field,
        Expr::ScalarFunction(call) => {
            return match far_reaching(call, schema)? {
                Some(replacement) => Ok(Transformed::yes(replacement)),
                None => lower_result(expr, schema),
            };
        }
        Expr::Literal(..) => return lower_result(expr, schema),
        _ => return Ok(Transformed::no(expr)),
    };
    let lowered = lower_field(field);
    let is_lowered = lowered != *field;
    *field = lowered;
    Ok(Transformed::new_transformed(expr, is_lowered))
}

/// For `now()` and its like, which always lie within reach of nanoseconds.
fn lower_result(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let data_type = expr.get_type(schema)?;
    let lowered = lower_type(&data_type);
    Ok(if lowered == data_type { Transformed::no(expr) } else { Transformed::yes(cast(expr, lowered)) })
}

/// What stands in for a function that works in nanoseconds inside, whatever it is given.
fn far_reaching(call: &ScalarFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    let arguments = &call.args;
    let types = arguments.iter().map(|argument| argument.get_type(schema)).collect::<Result<Vec<_>>>()?;
    let parsed = |unit| cast(parse::PARSE_TIME.call(arguments.clone()), DataType::Timestamp(unit, None));
    let in_micros = |time: &Expr, zone: &Option<Arc<str>>| {
        cast(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
    };
    Ok(Some(match (call.name(), &types[..]) {
        ("to_timestamp" | "to_timestamp_micros", [text, ..]) if text.is_string() => parsed(TimeUnit::Microsecond),
        ("to_timestamp_millis", [text, ..]) if text.is_string() => parsed(TimeUnit::Millisecond),
        ("to_timestamp_seconds", [text, ..]) if text.is_string() => parsed(TimeUnit::Second),
        ("to_unixtime", [text, ..]) if text.is_string() => cast(parsed(TimeUnit::Second), DataType::Int64),
        ("to_timestamp", [number, ..]) if number.is_numeric() => {
            cast(casts::FROM_SECONDS.call(vec![arguments[0].clone()]), MICROS)
        }
        ("to_timestamp", [_, ..]) => cast(arguments[0].clone(), MICROS),
        // Before 1970, cutting off the fraction would give the second after.
        ("to_unixtime", [DataType::Timestamp(_, zone)]) => {
            let second = calendar::TRUNCATE.call(vec![lit("second"), in_micros(&arguments[0], zone)]);
            cast(cast(second, DataType::Timestamp(TimeUnit::Second, zone.clone())), DataType::Int64)
        }
        // These stay within reach of nanoseconds. The casts make another time an error, where it would give null.
        ("range" | "generate_series", [DataType::Timestamp(_, zone), ..]) => {
            let mut call = call.clone();
            for bound in call.args.iter_mut().take(2) {
                *bound = cast(bound.clone(), DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()));
            }
            lower_result(Expr::ScalarFunction(call), schema)?.data
        }
        ("date_trunc", [_, time @ DataType::Timestamp(_, zone)]) => {
            cast(calendar::TRUNCATE.call(vec![arguments[0].clone(), in_micros(&arguments[1], zone)]), time.clone())
        }
        ("date_bin", [_, time @ DataType::Timestamp(_, zone), ..]) => {
            let origin = match (arguments.get(2), types.get(2)) {
                (Some(origin), Some(DataType::Timestamp(_, zone))) => in_micros(origin, zone),
                _ => lit(ScalarValue::TimestampMicrosecond(Some(0), None)),
            };
            cast(calendar::BIN.call(vec![arguments[0].clone(), in_micros(&arguments[1], zone), origin]), time.clone())
        }
        _ => return Ok(None),
    }))
}

fn lower_schema(schema: &DFSchema) -> Result<DFSchemaRef> {
    let fields = schema.iter().map(|(table, field)| (table.cloned(), lower_field(field)));
    DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone()).map(Arc::new)
}

fn lower_field(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(lower_type(field.data_type())))
}

fn lower_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Duration(TimeUnit::Nanosecond) => DataType::Duration(TimeUnit::Microsecond),
        DataType::List(item) => DataType::List(lower_field(item)),
        DataType::LargeList(item) => DataType::LargeList(lower_field(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(lower_field(item), *length),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(lower_field).collect()),
        DataType::Map(entries, is_sorted) => DataType::Map(lower_field(entries), *is_sorted),
        other => other.clone(),
    }
}
