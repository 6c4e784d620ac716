//! Finds calls that fail whatever the row, such as `date_part('fortnight', t)`. DataFusion looks at such a constant only
//! when rows come, and each of them would then be taken for a bad record.

use std::{panic::AssertUnwindSafe, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, RecordBatch, StringArray},
        compute::cast,
        datatypes::DataType,
    },
    common::{
        DFSchema, Result, plan_err,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    execution::SessionState,
    logical_expr::{Expr, ExprSchemable, LogicalPlan, expr::ScalarFunction, utils::merge_schema},
};
use weir_protocol::Error;

use super::{rewrite::column, time::name_as_written};

/// Made-up rows. An argument takes the first of a row's texts that is a value of its type.
const SAMPLES: [[&str; 3]; 3] = [
    ["1", "2020-01-02 03:04:05", "1 day"],
    ["12", "1999-12-31 00:00:00", "2 hours"],
    ["3", "2031-07-15 12:30:00", "5 minutes"],
];

/// `plan` is optimised.
pub fn check_constants(session: &SessionState, plan: &LogicalPlan) -> Result<()> {
    let checked = plan.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        node.apply_expressions(|expr| {
            expr.apply(|part| match part {
                Expr::ScalarFunction(call) if let Some(cause) = certain_failure(session, call, &schema) => {
                    plan_err!("{}() would fail on every row: {cause}", name_as_written(&call.func))
                }
                _ => Ok(TreeNodeRecursion::Continue),
            })
        })
    });
    checked.map(drop)
}

/// An error that is the same for every sample is not about the row.
fn certain_failure(session: &SessionState, call: &ScalarFunction, schema: &DFSchema) -> Option<String> {
    let constants = call.args.iter().filter(|argument| argument.as_literal().is_some()).count();
    // Spark's functions have checked their own, and some exist to fail.
    if constants == 0 || constants == call.args.len() || weir_spark::functions::kernels().contains(&call.func) {
        return None;
    }
    let mut failures = SAMPLES.iter().map(|texts| failure_on(texts, session, call, schema));
    let first = failures.next()??;
    failures.all(|other| other.as_ref() == Some(&first)).then_some(first)
}

/// `None` too where an argument has a type without samples.
fn failure_on(texts: &[&str], session: &SessionState, call: &ScalarFunction, schema: &DFSchema) -> Option<String> {
    let mut call = call.clone();
    let mut columns = Vec::new();
    for argument in call.args.iter_mut().filter(|argument| argument.as_literal().is_none()) {
        let name = format!("argument {}", columns.len());
        let value = sample(texts, &argument.get_type(schema).ok()?)?;
        *argument = column(&name);
        columns.push((name, value));
    }
    let row = RecordBatch::try_from_iter(columns).ok()?;
    let call =
        session.create_physical_expr(Expr::ScalarFunction(call), &DFSchema::try_from(row.schema()).ok()?).ok()?;
    let error = std::panic::catch_unwind(AssertUnwindSafe(|| call.evaluate(&row))).ok()?.err()?;
    Some(Error::from(error).to_string())
}

fn sample(texts: &[&str], data_type: &DataType) -> Option<ArrayRef> {
    // A bare number would pass for an interval or a time of day.
    let texts = if data_type.is_temporal() { &texts[1..] } else { texts };
    let of_text = |text: &&str| cast(&(Arc::new(StringArray::from(vec![*text])) as ArrayRef), data_type).ok();
    texts.iter().filter_map(of_text).find(|value| value.is_valid(0) && !data_type.is_nested())
}
