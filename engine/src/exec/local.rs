//! Runs a plan that has no shuffle: each executor that takes part gets all of it in one call, and runs it by itself.
//!
//! datafusion-distributed would make two calls of that, and build a session with all its functions for each task.

use std::sync::Arc;

use datafusion::{
    common::Result as PlanResult,
    execution::{SessionState, TaskContext},
    logical_expr::LogicalPlan,
    physical_plan::collect,
};
use datafusion_distributed::DistributedTaskContext;
use datafusion_proto::{
    bytes::{physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter},
    physical_plan::DeduplicatingProtoConverter,
};
use futures::future::try_join_all;
use weir_protocol::{Result, wire::PlanRequest};

use super::{Channels, Peer, Receipt, codec::Codec, placement, table_join::streamed_input};
use crate::sql::StreamTable;

/// Whether the plan's rows are those that it gives for each split alone.
pub(super) fn is_row_by_row(plan: &LogicalPlan) -> bool {
    if let Some(stream) = streamed_input(plan) {
        return is_row_by_row(stream);
    }
    match plan {
        LogicalPlan::TableScan(scan) => StreamTable::of(plan).is_some() && scan.fetch.is_none(),
        // weir's other nodes count, admit or guard rows.
        LogicalPlan::Extension(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Union(_) => plan.inputs().into_iter().all(is_row_by_row),
        _ => false,
    }
}

/// `session` plans for one task, and each of `peers` gets one.
pub(super) async fn send(
    session: &SessionState,
    plan: &LogicalPlan,
    channels: &Channels,
    peers: &[Peer],
) -> Result<Vec<Receipt>> {
    let plan = placement::plan_whole(session, plan).await?;
    let plan = physical_plan_to_bytes_with_proto_converter(plan, &Codec, &DeduplicatingProtoConverter::default())?;
    let tasks = peers.len() as u32;
    let calls =
        peers.iter().zip(0..).map(|(peer, task)| channels.run(peer, PlanRequest { plan: plan.clone(), task, tasks }));
    Ok(try_join_all(calls.collect::<Vec<_>>()).await?.concat())
}

/// An executor's side of it.
pub async fn run_task(
    session: &SessionState,
    PlanRequest { plan, task, tasks }: PlanRequest,
) -> PlanResult<Vec<Receipt>> {
    let share = DistributedTaskContext { task_index: task as usize, task_count: tasks.max(1) as usize };
    let context = Arc::new(
        TaskContext::from(session).with_session_config(session.config().clone().with_extension(Arc::new(share))),
    );
    let plan = physical_plan_from_bytes_with_proto_converter(
        &plan,
        &context,
        &Codec,
        &DeduplicatingProtoConverter::default(),
    )?;
    Receipt::read_all(&collect(plan, context).await?)
}
