//! Counts the rows of a step that runs as part of a later query.
//!
//! No filter is pushed beneath it, since the count must be that of the rows which the step's own SQL gives.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    catalog::Session,
    common::{DFSchemaRef, Result, Statistics, tree_node::TreeNodeRecursion},
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{
        Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
        physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::PhysicalExpr,
    physical_plan::{
        ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
        stream::RecordBatchStreamAdapter,
    },
    physical_planner::{ExtensionPlanner, PhysicalPlanner},
};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{host::host, scan::Inputs};

pub(super) fn counted(step: &str, input: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(Count { step: step.to_owned(), input }) })
}

/// The step whose rows the node counts. All beneath it, up to the next such node, is that step's.
pub(super) fn counted_step(node: &LogicalPlan) -> Option<&str> {
    let LogicalPlan::Extension(Extension { node }) = node else { return None };
    Some(&node.as_any().downcast_ref::<Count>()?.step)
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct Count {
    step: String,
    input: LogicalPlan,
}

impl UserDefinedLogicalNodeCore for Count {
    fn name(&self) -> &str {
        "Step"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Step: {}", self.step)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { step: self.step.clone(), input: inputs.pop().unwrap_or_else(|| self.input.clone()) })
    }

    fn necessary_children_exprs(&self, columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![columns.to_vec()])
    }
}

pub(super) struct CountPlanner;

#[async_trait]
impl ExtensionPlanner for CountPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        children: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(count), [input]) = (node.as_any().downcast_ref::<Count>(), children) else { return Ok(None) };
        let inputs = Inputs::of(session)?;
        let spec = CountSpec { epoch: inputs.epoch, batch: inputs.batch, step: count.step.clone() };
        Ok(Some(Arc::new(CountExec { spec, input: input.clone() })))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CountSpec {
    epoch: u64,
    batch: u64,
    step: String,
}

#[derive(Debug)]
pub(super) struct CountExec {
    pub spec: CountSpec,
    pub input: Arc<dyn ExecutionPlan>,
}

impl DisplayAs for CountExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CountExec: {}", self.spec.step)
    }
}

impl ExecutionPlan for CountExec {
    fn name(&self) -> &str {
        "CountExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { spec: self.spec.clone(), input: children.pop().unwrap_or_else(|| self.input.clone()) }))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    /// Exact figures would let the optimiser answer a `count(*)` without running the step.
    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(inputs[0].as_ref().clone().to_inexact()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let executor = host(&context)?;
        let CountSpec { epoch, batch, step } = self.spec.clone();
        let rows = self.input.execute(partition, context)?;
        let rows = rows.inspect_ok(move |rows| executor.count(epoch, batch, &step, rows.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
