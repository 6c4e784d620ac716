//! Conditions that work out their right side only where the left one leaves them open, as in `x <> 0 AND 10 / x > 1`.
//!
//! DataFusion works out both, and turns a `CASE` of truths into `AND` and `OR`. A row that fails for that is tried again alone, and
//! then passes. The items of one array cannot be, so a lambda has a `CASE` of numbers.

use datafusion::{
    arrow::datatypes::DataType,
    logical_expr::{BinaryExpr, Case, Expr, Operator, cast, lit},
};

pub fn lazy(condition: Expr) -> Expr {
    let number = |truth: Expr| Box::new(cast(truth, DataType::Int8));
    let constant = |truth: bool| Box::new(lit(i8::from(truth)));
    let case = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let decisive = op == Operator::Or;
            let decided = (constant(decisive), constant(decisive));
            let after_null = Expr::Case(Case::new(Some(number(*right.clone())), vec![decided.clone()], None));
            Case::new(
                Some(number(*left)),
                vec![decided, (constant(!decisive), number(*right))],
                Some(after_null.into()),
            )
        }
        Expr::Case(Case { expr, when_then_expr, else_expr }) => {
            let branches = when_then_expr.into_iter().map(|(when, then)| (when, number(*then)));
            Case::new(expr, branches.collect(), else_expr.map(|otherwise| number(*otherwise)))
        }
        Expr::ScalarFunction(mut call) if call.name() == "coalesce" => {
            call.args = call.args.into_iter().map(|truth| *number(truth)).collect();
            return cast(Expr::ScalarFunction(call), DataType::Boolean);
        }
        other => return other,
    };
    cast(Expr::Case(case), DataType::Boolean)
}
