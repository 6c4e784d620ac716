//! `window_start()` and `window_end()`.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, TimeUnit},
    common::{
        Result, ScalarValue, internal_err,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{
        ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
        expr_rewriter::NamePreserver,
        lit,
        simplify::{ExprSimplifyResult, SimplifyContext},
    },
};
use weir_protocol::{Millis, Timestamp};

use crate::zoned::ZonedFrame;

pub const BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// The functions of a step whose window has this length, or follows a zone's clock.
pub fn bounds(length: Millis, zoned: Option<ZonedFrame>) -> [Arc<ScalarUDF>; 2] {
    let bound = |name, before, zoned| Bound { name, before, zoned, signature: Signature::nullary(Volatility::Stable) };
    [bound(BOUNDS[0], length, zoned), bound(BOUNDS[1], Millis::ZERO, None)].map(|bound| Arc::new(bound.into()))
}

/// Has the functions give these values, in expressions of `node`, which keep their names.
pub fn with_bounds(node: &LogicalPlan, exprs: &[Expr], bounds: &[Expr]) -> Result<Vec<Expr>> {
    let names = NamePreserver::new(node);
    let bind = |expr: &Expr| {
        let bound = expr.clone().transform_up(|expr| match &expr {
            Expr::ScalarFunction(call) if let Some(place) = BOUNDS.iter().position(|name| *name == call.name()) => {
                Ok(Transformed::yes(bounds[place].clone()))
            }
            _ => Ok(Transformed::no(expr)),
        })?;
        Ok(names.save(expr).restore(bound.data))
    };
    exprs.iter().map(bind).collect()
}

/// Like `now()`, it turns into a constant when a round's plan is optimised.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Bound {
    name: &'static str,
    before: Millis,
    zoned: Option<ZonedFrame>,
    signature: Signature,
}

impl ScalarUDFImpl for Bound {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Microsecond, None))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{}() has no value outside a window", self.name)
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let Some(end) = context.query_execution_start_time() else {
            return Ok(ExprSimplifyResult::Original(arguments));
        };
        let end = Timestamp(end.timestamp_millis());
        let micros = self.zoned.as_ref().map_or(end - self.before, |zoned| zoned.start_of(end)).0 * 1_000;
        Ok(ExprSimplifyResult::Simplified(lit(ScalarValue::TimestampMicrosecond(Some(micros), None))))
    }
}
