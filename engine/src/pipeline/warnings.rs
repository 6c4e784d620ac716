//! Steps that are valid, and probably not what was meant.

use std::collections::HashSet;

use datafusion::{
    arrow::datatypes::DataType,
    common::{
        Column, DFSchema,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Join, LogicalPlan, Operator, utils::merge_schema},
};
use weir_connectors::{sink_kind, source_kind};
use weir_crds::{Faults, JobSpec, Source, StepWork};

use super::Graph;
use crate::{
    exec::{Pace, on_large_stack},
    sql::{StreamTable, differences_from_spark},
    steps::{ChangingPlan, Clock, Lineage, Role, Stream},
};

const OVER_BY_TIME: &str = "has OVER (ORDER BY a time), and sees one batch, so it starts afresh in every batch; give \
     the step continuous: {eventTime: COLUMN}";
const JOIN_BY_TIME: &str = "joins streams by time, and sees one batch, so rows of different batches never meet; give \
     the step window: {length, eventTime, emit: New}";

/// It evaluates no SQL.
pub fn warnings(spec: &JobSpec) -> Faults {
    on_large_stack(|| {
        let mut warnings = Faults::default();
        for (index, source) in spec.sources.iter().enumerate() {
            source_kind(source).warn(&format!("spec.sources[{index}].{}", source.connector.kind()), &mut warnings);
        }
        for (index, sink) in spec.outlets().iter().enumerate() {
            let path =
                if index < spec.sinks.len() { format!("spec.sinks[{index}]") } else { "spec.deadLetter".to_owned() };
            sink_kind(sink).warn(&format!("{path}.{}", sink.connector.kind()), &mut warnings);
        }
        let Graph { streams, queries } = Graph::of(spec, &mut Faults::default());
        for stream in streams {
            let mut messages = Vec::new();
            for plan in stream.plan.plans() {
                let _ = plan.apply_with_subqueries(|node| {
                    messages.extend(doubts(&stream, node));
                    Ok(TreeNodeRecursion::Continue)
                });
            }
            let unbounded = stream.plan.changing().map(ChangingPlan::unbounded).unwrap_or_default();
            if !unbounded.is_empty() && stream.plan.role() == Role::Step("continuous") {
                let kept = unbounded.join("; ");
                messages.push(format!(
                    "keeps state without bound ({kept}); if new keys never stop coming, set continuous.retention"
                ));
            }
            if stream.plan.changing().is_some_and(ChangingPlan::may_forget_what_goes) {
                messages.push(
                    "has a retention, and totals of rows that can go; one that goes after its group was forgotten is taken \
                     from the group's new total, so keep it longer than any row lives"
                        .to_owned(),
                );
            }
            messages.extend(silent_versions(&stream, spec));
            messages.sort();
            messages.dedup();
            messages.into_iter().for_each(|message| warnings.add(&stream.path, message));
        }
        for (index, plan) in queries.iter().filter(|_| spec.dialect.is_none()) {
            let StepWork::Sql(sql) = &spec.steps[*index].work else { continue };
            for difference in differences_from_spark(sql, plan) {
                let message = format!(
                    "{difference}; set dialect: Spark for Spark's answer, or dialect: DataFusion to keep this one"
                );
                warnings.add(format!("spec.steps[{index}].sql"), message);
            }
        }
        warnings
    })
}

/// Rates and prices seldom change, and their silence holds the watermark of the join that reads them.
fn silent_versions(stream: &Stream, spec: &JobSpec) -> Vec<String> {
    let watched = stream.plan.clock().map(Clock::sources).unwrap_or_default();
    let holds = |source: &&Source| {
        source.changes.is_some() && source.idle_timeout.is_none() && watched.contains(source.name.as_str())
    };
    let warn = |source: &Source| {
        format!("gives no row while `{}` has no changes; set idleTimeout on that source", source.name)
    };
    spec.sources.iter().filter(holds).map(warn).collect()
}

fn doubts(stream: &Stream, node: &LogicalPlan) -> Vec<String> {
    let schema = merge_schema(&node.inputs());
    let mut doubts = Vec::new();
    let sees_one_batch = matches!(stream.plan.lineage(), Lineage::Query(_))
        && stream.pace == Pace::Batches(None)
        && stream.plan.changing().is_none();
    if sees_one_batch && joins_by_time(node) {
        doubts.push(JOIN_BY_TIME.to_owned());
    }
    for part in parts(&node.expressions()) {
        if sees_one_batch && orders_by_time(part, &schema) && reads_stream(node) {
            doubts.push(OVER_BY_TIME.to_owned());
        }
        if let Some(zone) = relabelled_zone(part, &schema) {
            doubts.push(format!(
                "AT TIME ZONE '{zone}' takes a UTC time for a local one, and does not convert it; write \
                 from_utc_timestamp(t, '{zone}') for the local time, or to_utc_timestamp(t, '{zone}') if t is one"
            ));
        }
    }
    doubts
}

fn parts(expressions: &[Expr]) -> Vec<&Expr> {
    let mut parts = Vec::new();
    for expr in expressions {
        let _ = expr.apply(|part| {
            parts.push(part);
            Ok(TreeNodeRecursion::Continue)
        });
    }
    parts
}

fn reads_stream(plan: &LogicalPlan) -> bool {
    !StreamTable::are_static(plan)
}

fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
}

/// Whether it is a time, or is worked out from one.
fn involves_time(expr: &Expr, schema: &DFSchema) -> bool {
    expr.exists(|part| Ok(part.get_type(schema).is_ok_and(|data_type| is_time(&data_type)))).unwrap_or(false)
}

fn orders_by_time(expr: &Expr, schema: &DFSchema) -> bool {
    let Expr::WindowFunction(call) = expr else { return false };
    call.params.order_by.first().is_some_and(|order| involves_time(&order.expr, schema))
}

fn relabelled_zone<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a str> {
    let Expr::Cast(Cast { expr: value, field }) = expr else { return None };
    let DataType::Timestamp(_, Some(zone)) = field.data_type() else { return None };
    let is_utc = ["UTC", "Etc/UTC", "GMT", "+00:00", "+00"].contains(&zone.as_ref());
    // A literal is written in the zone that follows it.
    let is_plain_time = matches!(value.get_type(schema), Ok(DataType::Timestamp(_, None)))
        && value.exists(|part| Ok(matches!(part, Expr::Column(_) | Expr::ScalarFunction(_)))).unwrap_or(false);
    (is_plain_time && !is_utc).then_some(zone)
}

fn joins_by_time(node: &LogicalPlan) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    if !matches!(node, LogicalPlan::Join(_) | LogicalPlan::Filter(_)) {
        return false;
    }
    let schema = merge_schema(&node.inputs());
    let compares_streams = |comparison: &&Expr| {
        let is_range =
            matches!(comparison, Expr::Between(_) | Expr::BinaryExpr(BinaryExpr { op: Lt | LtEq | Gt | GtEq, .. }));
        if !is_range {
            return false;
        }
        let mut times = comparison.column_refs();
        times.retain(|column| involves_time(&Expr::Column((*column).clone()), &schema));
        let is_outer_time =
            |part: &Expr| Ok(matches!(part, Expr::OuterReferenceColumn(field, _) if is_time(field.data_type())));
        let meets_outer_row =
            !times.is_empty() && comparison.exists(is_outer_time).unwrap_or(false) && reads_stream(node);
        meets_outer_row
            || node.exists(|below| Ok(matches!(below, LogicalPlan::Join(join) if spans(join, &times)))).unwrap_or(false)
    };
    parts(&node.expressions()).iter().any(compares_streams)
}

/// Whether the columns come from streams on both sides of the join.
fn spans(join: &Join, columns: &HashSet<&Column>) -> bool {
    [&join.left, &join.right]
        .into_iter()
        .all(|side| reads_stream(side) && columns.iter().any(|column| side.schema().has_column(column)))
}
