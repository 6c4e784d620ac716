//! The precedence of `IS DISTINCT FROM`.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};

use super::take;

/// The parser gives `IS DISTINCT FROM` all that follows it as its right side, so `a IS DISTINCT FROM b AND c` comes as
/// `a IS DISTINCT FROM (b AND c)`. Brackets that the user wrote are nodes of their own. So wherever the right side of
/// an operator is one that binds more loosely, the two are the wrong way round, and are rotated.
pub(super) fn rebind(mut expr: Expr) -> Expr {
    let Some((strength, right_side)) = right_side(&mut expr) else { return expr };
    match take(right_side) {
        Expr::BinaryOp { left, op, right } if logical_strength(&op).is_some_and(|inner| inner < strength) => {
            *right_side = *left;
            Expr::BinaryOp { left: Box::new(rebind(expr)), op, right }
        }
        sound => {
            *right_side = sound;
            expr
        }
    }
}

/// With how strongly the operator binds.
fn right_side(expr: &mut Expr) -> Option<(u8, &mut Expr)> {
    match expr {
        Expr::BinaryOp { op, right, .. } => Some((logical_strength(op)?, right)),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => Some((3, expr)),
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => Some((4, right)),
        _ => None,
    }
}

fn logical_strength(operator: &BinaryOperator) -> Option<u8> {
    match operator {
        BinaryOperator::Or => Some(1),
        BinaryOperator::And => Some(2),
        _ => None,
    }
}
