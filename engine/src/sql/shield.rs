//! Hides expressions from those of DataFusion's simplifications that would change their value.
//!
//! | It would turn | Into | Though |
//! | --- | --- | --- |
//! | `x IN (1, 2) AND x IN (y, 3)` | `false` | `y` may be 1, and a null `x` gives null |
//! | `CAST(price AS INT) = 1` | `price = 1.00` | 1.20 is cast to 1 too |
//! | `price % 1` | `0` | a decimal has a fraction |
//! | `(x # y) # x` | `y` | a null `x` gives null |
//! | `s ~ '.*'`, `s ~ 'a\\b'` | `s IS NOT NULL`, `s LIKE '%a\b%'` | a null gives null, and `LIKE` drops the backslash |

use std::sync::{Arc, LazyLock};

use datafusion::{
    arrow::datatypes::DataType,
    common::{DFSchema, Result, ScalarValue, tree_node::Transformed},
    logical_expr::{
        BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, TryCast, binary_expr, expr::InList,
    },
};

use super::{kernel::identity, rewrite};

/// `shielded(value)` is the value.
pub(super) static SHIELDED: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| identity("shielded"));

pub(super) fn apply(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = rewrite::expressions(plan, shield)?;
    let with_open_conditions = rewrite::nodes(plan, |node| match node {
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
            node.map_expressions(|condition| Ok(Transformed::yes(open_condition(condition))))
        }
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(with_open_conditions.data)
}

fn shielded(value: Expr) -> Expr {
    SHIELDED.call(vec![value])
}

fn shield(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{And, BitwiseXor, Modulo, Or, RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match &mut expr {
        Expr::InList(_) => expr = shielded(expr),
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })
            if value.as_literal().is_none() && may_change_value(&value.get_type(schema)?, field.data_type()) =>
        {
            expr = shielded(expr);
        }
        // Equalities under OR are made into lists too. Chains lean left, so this does not deepen them.
        Expr::BinaryExpr(BinaryExpr { op: And | Or | BitwiseXor, right, .. }) => {
            **right = shielded(std::mem::take(right));
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Modulo, .. }) if left.get_type(schema)?.is_decimal() => {
            **left = shielded(std::mem::take(left));
        }
        Expr::BinaryExpr(BinaryExpr {
            op: RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch, right, ..
        }) => group_pattern(right),
        Expr::ScalarFunction(call) if call.name() == "regexp_like" && call.args.len() > 1 => {
            group_pattern(&mut call.args[1]);
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

/// Of the casts that DataFusion takes out of a comparison with a constant.
fn may_change_value(from: &DataType, into: &DataType) -> bool {
    let is_exact = |data_type: &DataType| data_type.is_integer() || data_type.is_decimal() || data_type.is_temporal();
    let is_wider_integer =
        from.is_integer() && into.is_signed_integer() && from.primitive_width() < into.primitive_width();
    is_exact(from) && is_exact(into) && from != into && !is_wider_integer
}

/// A pattern that is one group as a whole stays a regular expression.
fn group_pattern(pattern: &mut Expr) {
    match pattern {
        Expr::Cast(cast) => group_pattern(&mut cast.expr),
        Expr::Literal(ScalarValue::Utf8(Some(text)), _) if text == ".*" || text.contains(['\\', '(']) => {
            *text = format!("({text})");
        }
        _ => {}
    }
}

/// The optimiser must see a condition's parts, to push them down and to find the keys of a join. That is safe, since
/// there null and false come to the same.
fn open_condition(condition: Expr) -> Expr {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let right = match *right {
                Expr::ScalarFunction(mut call) if call.func == *SHIELDED => call.args.swap_remove(0),
                other => other,
            };
            binary_expr(open_condition(*left), op, open_condition(right))
        }
        Expr::ScalarFunction(ref call)
            if call.func == *SHIELDED
                && let [Expr::InList(InList { expr, list, negated: false })] = &call.args[..]
                && let [only] = &list[..] =>
        {
            binary_expr(expr.as_ref().clone(), Operator::Eq, only.clone())
        }
        other => other,
    }
}
