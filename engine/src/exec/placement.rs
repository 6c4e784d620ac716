//! Spreads a query over the executors: task `i` of every stage runs on peer `i`, and no row passes the driver.

use std::sync::Arc;

use datafusion::{
    catalog::Session,
    common::{Result, internal_datafusion_err},
    execution::{SessionState, context::QueryPlanner},
    logical_expr::LogicalPlan,
    physical_plan::{ExecutionPlan, ExecutionPlanProperties, coalesce_partitions::CoalescePartitionsExec},
    physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner},
};
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt, NetworkBoundary,
    NetworkBoundaryExt, NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse, SessionStateBuilderExt, Stage,
    WorkerResolver,
};
use futures::future::BoxFuture;
use url::Url;

use super::{
    Channels,
    admit::AdmitPlanner,
    count::CountPlanner,
    guard::GuardPlanner,
    scan::{Inputs, ScanExec},
    table_join::TableJoinPlanner,
    window_keys,
    write::{WriteExec, WriteSpec},
};
use crate::sql::{Precision, Scans};

/// What to do with one query's rows.
#[derive(Debug)]
pub(super) struct Destination {
    pub write: Arc<WriteSpec>,
    /// The sink needs all rows in one place.
    pub gathers: bool,
}

/// The driver's session. Each query runs in a copy, made by [`prepare`].
pub fn driver_session(precision: Precision, channels: &Channels) -> Result<SessionState> {
    let mut builder = super::session(channels);
    builder.config().get_or_insert_default().set_extension(Arc::new(precision));
    Ok(builder
        .with_optimizer_rules(crate::sql::optimizer_rules())
        .with_query_planner(Arc::new(WritePlanner))
        .with_distributed_planner()
        .with_distributed_desired_task_count_handler(one_task_for_each_peer)
        .with_distributed_route_tasks_handler(route)
        // An isolating union would give each branch only some of the tasks, away from its blocks.
        .with_distributed_children_isolator_unions(false)?
        .with_distributed_metrics_collection(false)?
        .with_distributed_worker_connection_buffer_budget_bytes(4 << 20)?
        .build())
}

pub(super) fn prepare(
    session: &SessionState,
    inputs: Arc<Inputs>,
    tasks: usize,
    destination: Destination,
) -> SessionState {
    let mut session = session.clone();
    set_tasks(&mut session, tasks);
    let config = session.config_mut();
    config.set_distributed_worker_resolver(Workers(inputs.clone()));
    config.set_extension(Arc::new(Scans(inputs.clone())));
    config.set_extension(inputs);
    config.set_extension(Arc::new(destination));
    session
}

pub(super) fn set_tasks(session: &mut SessionState, tasks: usize) {
    session.config_mut().options_mut().execution.target_partitions = tasks.clamp(1, 2);
}

/// `plan` is optimised, and for several tasks. A physical plan runs only once, so each batch needs a new one.
pub(super) async fn place(session: &SessionState, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = session.query_planner().create_physical_plan(plan, session).await?;
    let head = if plan.is::<DistributedExec>() { plan.children()[0].clone() } else { plan.clone() };
    if writes_in_place(&head) { send_whole(head) } else { Ok(plan) }
}

/// The plan before it is cut into stages.
pub(super) async fn plan_whole(session: &SessionState, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    WritePlanner.create_physical_plan(plan, session).await
}

/// Whether the write would run on the driver, as it does above a global sort, limit or aggregate.
fn writes_in_place(head: &Arc<dyn ExecutionPlan>) -> bool {
    head.is::<WriteExec>() || !head.is_network_boundary() && head.children().into_iter().any(writes_in_place)
}

/// Makes `plan` a stage of one task. The stock planner would fold such a stage into the driver.
fn send_whole(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let boundary = NetworkCoalesceExec::try_new(plan, 1, 1)?;
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        stage.query_id = uuid::Uuid::new_v4();
    }
    Ok(Arc::new(DistributedExec::new(Arc::new(CoalescePartitionsExec::new(boundary.with_input_stage(stage)?)))))
}

/// Adds the write after physical optimisation, which would drop a sort beneath it.
#[derive(Debug)]
struct WritePlanner;

/// This is `async_trait`'s signature. With a plain function's future in it, it compiles seconds faster.
impl QueryPlanner for WritePlanner {
    fn create_physical_plan<'planner: 'future, 'plan: 'future, 'session: 'future, 'future>(
        &'planner self,
        plan: &'plan LogicalPlan,
        session: &'session dyn Session,
    ) -> BoxFuture<'future, Result<Arc<dyn ExecutionPlan>>> {
        plan_write(plan, session)
    }
}

fn plan_write<'a>(plan: &'a LogicalPlan, session: &'a dyn Session) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
    Box::pin(async move {
        let destination = session.config().get_extension::<Destination>();
        let destination = destination.ok_or_else(|| internal_datafusion_err!("a query has no destination"))?;
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            Arc::new(CountPlanner),
            Arc::new(AdmitPlanner),
            Arc::new(GuardPlanner),
            Arc::new(TableJoinPlanner),
        ]);
        let mut rows = planner.create_physical_plan(plan, session).await?;
        if session.config().target_partitions() > 1 {
            rows = window_keys::sort_by_every_key(rows)?;
        }
        if destination.gathers && rows.output_partitioning().partition_count() > 1 {
            rows = Arc::new(CoalescePartitionsExec::new(rows));
        }
        Ok(Arc::new(WriteExec::new(rows, destination.write.clone())) as _)
    })
}

struct Workers(Arc<Inputs>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        self.0.peers.iter().map(|peer| peer.url.parse().map_err(|error| internal_datafusion_err!("{error}"))).collect()
    }
}

fn one_task_for_each_peer(event: DesiredTaskCountEvent<'_>) -> Option<Result<DesiredTaskCountEventResponse>> {
    Some(Ok(DesiredTaskCountEventResponse::desired(event.plan.downcast_ref::<ScanExec>()?.spec.peers.len())))
}

fn route(event: RouteTasksEvent<'_>) -> Option<Result<RouteTasksEventResponse>> {
    let inputs = event.task_ctx.session_config().get_extension::<Inputs>()?;
    let urls = Workers(inputs).get_urls();
    Some(urls.map(|urls| RouteTasksEventResponse::new(urls.into_iter().cycle().take(event.task_count).collect())))
}
