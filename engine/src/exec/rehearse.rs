//! Tries a job's queries without running them: plans each, and sends it there and back as if to an executor.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, plan_err},
    execution::TaskContext,
    physical_expr::expressions::{CastExpr, Column},
    physical_plan::{
        ExecutionPlan,
        aggregates::AggregateExec,
        displayable,
        projection::{ProjectionExec, ProjectionExpr},
    },
};
use datafusion_proto::{
    bytes::{physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter},
    physical_plan::DeduplicatingProtoConverter,
};
use futures::executor::block_on;
use weir_crds::Faults;

use super::{
    Query, Round, codec::Codec, describe, guard::Attempt, placement, round::Run, window_keys::window_functions,
};

impl Round<'_> {
    /// Plans the query, to find what only physical planning refuses, or an executor would misread.
    pub fn rehearse(&self, query: &Query) -> Result<(), Faults> {
        block_on(rehearse(self, query)).map_err(|error| Faults::one(&query.path, describe(&error)))
    }
}

/// A query is planned in one way for a single task, and in another for several.
async fn rehearse(round: &Round<'_>, query: &Query) -> Result<()> {
    for tasks in [1, 2] {
        let session = round.session_for(query, &query.plan, Run::trial(Attempt::Strict), tasks);
        let plan = query.prepare(&session, false)?;
        crate::sql::check_joined(&plan)?;
        if tasks == 1 {
            crate::sql::check_constants(&session, &plan)?;
        }
        let plan = placement::plan_whole(&session, &plan).await?;
        check_aggregates(&plan)?;
        check_encoding(plan, &session.task_ctx())?;
    }
    Ok(())
}

/// An aggregate looks at its constants and its types only when it begins to run.
fn check_aggregates(node: &Arc<dyn ExecutionPlan>) -> Result<()> {
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        for call in aggregate.aggr_expr() {
            let begun = match aggregate.group_expr().is_empty() || !call.groups_accumulator_supported() {
                true => call.create_accumulator().map(drop),
                false => call.create_groups_accumulator().map(drop),
            };
            if let Err(error) = begun {
                return plan_err!("{}() cannot run: {}", call.fun().name(), describe(&error));
            }
        }
    }
    node.children().into_iter().try_for_each(check_aggregates)
}

fn check_encoding(plan: Arc<dyn ExecutionPlan>, context: &TaskContext) -> Result<()> {
    let encoded =
        physical_plan_to_bytes_with_proto_converter(plan.clone(), &Codec, &DeduplicatingProtoConverter::default())?;
    let converter = DeduplicatingProtoConverter::default();
    let decoded = match physical_plan_from_bytes_with_proto_converter(&encoded, context, &Codec, &converter) {
        Ok(decoded) => decoded,
        Err(error) => {
            // The message begins with the whole path through the plan.
            let cause = describe(&error);
            let cause = cause.rsplit(": ").next().unwrap_or_default();
            return plan_err!("cannot be sent to the readers ({cause}); split it into several steps");
        }
    };
    compare(&plan, &decoded)
}

fn compare(sent: &Arc<dyn ExecutionPlan>, received: &Arc<dyn ExecutionPlan>) -> Result<()> {
    let sent = beneath_no_ops(sent);
    let received = beneath_no_ops(received);
    if meaning(sent) != meaning(received) || sent.children().len() != received.children().len() {
        tracing::debug!("sent {}, and received {}", meaning(sent), meaning(received));
        let part = displayable(sent.as_ref()).one_line().to_string();
        return plan_err!(
            "would change on its way to the readers, in `{}`; write that part in another way",
            part.trim()
        );
    }
    sent.children().into_iter().zip(received.children()).try_for_each(|(sent, received)| compare(sent, received))
}

/// A union that is decoded may put a projection on an input, only to mark its columns as nullable.
fn beneath_no_ops(node: &Arc<dyn ExecutionPlan>) -> &Arc<dyn ExecutionPlan> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return node };
    let is_same_column = |(index, item): (usize, &ProjectionExpr)| {
        let value = item.expr.downcast_ref::<CastExpr>().map_or(&item.expr, CastExpr::expr);
        value.downcast_ref::<Column>().is_some_and(|column| column.index() == index)
    };
    if types(node) == types(projection.input()) && projection.expr().iter().enumerate().all(is_same_column) {
        beneath_no_ops(projection.input())
    } else {
        node
    }
}

fn types(node: &Arc<dyn ExecutionPlan>) -> Vec<DataType> {
    node.schema().fields().iter().map(|field| field.data_type().clone()).collect()
}

/// A node's own text names its expressions. That of a window function leaves out its modifiers.
fn meaning(node: &Arc<dyn ExecutionPlan>) -> String {
    // They are private, and show only here.
    let windows = format!("{:?}", window_functions(node));
    let modifiers = ["filter: Some", "ignore_nulls: true", "is_reversed: true", "is_distinct: true"];
    let modifiers = modifiers.map(|modifier| windows.matches(modifier).count());
    format!("{} {:?} {modifiers:?}", displayable(node.as_ref()).one_line(), types(node))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    /// As DataFusion alone plans them, without weir's rewrites.
    #[tokio::test]
    async fn a_plan_that_changes_on_the_way_is_refused() {
        let context = SessionContext::new();
        for (call, survives) in
            [("lag(v)", true), ("lag(v) IGNORE NULLS", false), ("count(*) FILTER (WHERE v > 1)", false)]
        {
            let sql = format!("SELECT {call} OVER (ORDER BY v) FROM (VALUES (1), (NULL), (2)) AS t (v)");
            let plan = context.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
            let checked = check_encoding(plan, &context.task_ctx()).map_err(|error| describe(&error));
            assert_eq!(checked.is_ok(), survives, "{call}: {checked:?}");
            assert!(checked.err().is_none_or(|message| message.starts_with("would change on its way")));
        }
    }
}
