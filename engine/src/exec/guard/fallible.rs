//! Tells which expressions can fail on a row. A wrong "can" costs a little time, so all that is not listed can.

use datafusion::{
    arrow::datatypes::DataType,
    common::{DFSchema, JoinType, ScalarValue, tree_node::TreeNode},
    logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, utils::merge_schema},
};

use super::Exploded;
use crate::sql::{StreamTable, any_node};

const NEVER_FAIL: [&str; 26] = [
    "btrim",
    "canonical",
    "character_length",
    "coalesce",
    "concat",
    "concat_ws",
    "contains",
    "ends_with",
    "float_of_rank",
    "float_rank",
    "get_field",
    "lower",
    "ltrim",
    "make_array",
    "md5",
    "named_struct",
    "now",
    "nullif",
    "opaque",
    "random",
    "rtrim",
    "shielded",
    "spark__field",
    "spark__struct",
    "starts_with",
    "upper",
];

/// An aggregate or a window function counts only by its arguments.
pub(super) fn can_fail(expr: &Expr, schema: &DFSchema) -> bool {
    expr.exists(|part| Ok(can_fail_itself(part, schema))).unwrap_or(true)
}

fn can_fail_itself(expr: &Expr, schema: &DFSchema) -> bool {
    use Expr as E;
    match expr {
        E::Column(_) | E::Literal(..) | E::Alias(_) | E::OuterReferenceColumn(..) | E::TryCast(_) | E::Case(_) => false,
        E::Not(_) | E::IsNull(_) | E::IsNotNull(_) | E::Between(_) | E::InList(_) | E::Like(_) => false,
        E::IsTrue(_) | E::IsNotTrue(_) | E::IsFalse(_) | E::IsNotFalse(_) | E::IsUnknown(_) | E::IsNotUnknown(_) => {
            false
        }
        E::AggregateFunction(_) | E::WindowFunction(_) | E::GroupingSet(_) => false,
        E::Exists(_) | E::InSubquery(_) | E::SetComparison(_) => false,
        E::ScalarFunction(call) => !NEVER_FAIL.contains(&call.name()),
        E::Cast(Cast { expr, field }) => !expr.get_type(schema).is_ok_and(|from| always_fits(&from, field.data_type())),
        E::BinaryExpr(BinaryExpr { op, right, .. }) => {
            expr.get_type(schema).map_or(true, |result| operator_can_fail(*op, right, &result))
        }
        _ => true,
    }
}

fn operator_can_fail(operator: Operator, right: &Expr, result: &DataType) -> bool {
    use Operator as O;
    match operator {
        O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::IsDistinctFrom | O::IsNotDistinctFrom => false,
        O::And | O::Or | O::BitwiseAnd | O::BitwiseOr | O::BitwiseXor | O::StringConcat => false,
        _ if result.is_floating() => false,
        O::Divide | O::Modulo if result.is_integer() => {
            !matches!(right.as_literal(), Some(ScalarValue::Int64(Some(1..))))
        }
        _ => true,
    }
}

fn always_fits(from: &DataType, into: &DataType) -> bool {
    let is_text = |data_type: &DataType| matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
    match into {
        _ if from == into || from.is_null() => true,
        _ if is_text(into) => is_text(from) || from.is_numeric() || *from == DataType::Boolean,
        DataType::Float64 => from.is_numeric(),
        DataType::Decimal128(digits, scale) => from.is_integer() && i16::from(*digits) - i16::from(*scale) >= 20,
        _ => from.is_integer() && into.is_signed_integer() && from.primitive_width() < into.primitive_width(),
    }
}

fn has_fallible_expression(node: &LogicalPlan) -> bool {
    if let LogicalPlan::Unnest(unnest) = node {
        return Exploded::of(unnest).is_some();
    }
    let schema = merge_schema(&node.inputs());
    !node.inputs().is_empty() && node.expressions().iter().any(|expr| can_fail(expr, &schema))
}

pub fn has_fallible_part(plan: &LogicalPlan) -> bool {
    any_node(plan, has_fallible_expression)
}

/// Whether a row that a guard leaves out may already have had an effect on others, or be in the result in another way.
pub fn needs_rerun(plan: &LogicalPlan) -> bool {
    let mut streams: Vec<_> = StreamTable::all_in(plan).into_iter().filter(|table| !table.is_static).collect();
    streams.sort_by(|one, other| one.id.cmp(&other.id));
    let reads_twice = streams.windows(2).any(|pair| pair[0].id == pair[1].id);
    let comes_too_late = |node: &LogicalPlan| {
        let is_joined = matches!(node, LogicalPlan::Join(_)) && mixes_rows(node);
        reads_twice || is_joined || node.inputs().into_iter().any(mixes_rows)
    };
    any_node(plan, |node| has_fallible_expression(node) && comes_too_late(node))
}

/// Whether the plan's rows still have ids, though one of them may depend on another, or share its id.
fn mixes_rows(plan: &LogicalPlan) -> bool {
    let has_stream = |side: &LogicalPlan| StreamTable::all_in(side).iter().any(|table| !table.is_static);
    let mixes = match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => return false,
        LogicalPlan::Window(_) | LogicalPlan::Limit(_) | LogicalPlan::Unnest(_) => true,
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner => has_stream(&join.left) && has_stream(&join.right),
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => has_stream(&join.right),
            _ => true,
        },
        _ => false,
    };
    mixes || plan.inputs().into_iter().any(mixes_rows)
}
