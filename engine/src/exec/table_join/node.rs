//! The plan nodes of a join with a table. Their inputs are the stream, and then the table.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::datatypes::{FieldRef, Schema, SchemaRef},
    catalog::Session,
    common::{
        DFSchemaRef, Result, Statistics, internal_err,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{
        Expr, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
        physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr},
    physical_plan::{
        ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
        StatisticsArgs, stream::RecordBatchStreamAdapter,
    },
    physical_planner::{ExtensionPlanner, PhysicalPlanner},
};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{Kind, TableJoinSpec, probe::Probe};
use crate::exec::{InputSplit, Inputs, ScanSpec, host::host, scan::ScanExec};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct TableJoin {
    pub spec: TableJoinSpec,
    pub stream: LogicalPlan,
    pub table: LogicalPlan,
    /// What a pair must meet beside the key. It is over `both`.
    pub condition: Option<Expr>,
    pub both: DFSchemaRef,
    pub schema: DFSchemaRef,
}

impl PartialOrd for TableJoin {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        let parts = (&self.spec, &self.stream, &self.table, &self.condition);
        parts.partial_cmp(&(&other.spec, &other.stream, &other.table, &other.condition))
    }
}

impl UserDefinedLogicalNodeCore for TableJoin {
    fn name(&self) -> &str {
        "TableJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.stream, &self.table]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.condition.iter().cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableJoin: {:?}, by an index of {}", self.spec.kind, self.spec.table)
    }

    fn with_exprs_and_inputs(&self, mut exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let Ok([stream, table]) = <[LogicalPlan; 2]>::try_from(inputs) else {
            return internal_err!("a join needs two inputs");
        };
        Ok(Self { stream, table, condition: exprs.pop(), ..self.clone() })
    }
}

pub struct TableJoinPlanner;

#[async_trait]
impl ExtensionPlanner for TableJoinPlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        children: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(join), [stream, table]) = (node.as_any().downcast_ref::<TableJoin>(), children) else {
            return Ok(None);
        };
        let mut spec = TableJoinSpec { epoch: Inputs::of(session)?.epoch, ..join.spec.clone() };
        let table = table.clone().transform_up(|node| {
            let Some(scan) = node.downcast_ref::<ScanExec>() else { return Ok(Transformed::no(node)) };
            if let Some((_, InputSplit::Rows { file })) = scan.spec.input.splits.first() {
                spec.version = Some(file.clone());
            }
            let whole = ScanSpec { is_whole: true, ..scan.spec.as_ref().clone() };
            Ok(Transformed::yes(Arc::new(ScanExec::new(node.schema(), whole)) as Arc<dyn ExecutionPlan>))
        })?;
        let condition =
            join.condition.as_ref().map(|expr| planner.create_physical_expr(expr, &join.both, session, context));
        Ok(Some(Arc::new(TableJoinExec::new(spec, condition.transpose()?, stream.clone(), table.data)?)))
    }
}

#[derive(Clone, Debug)]
pub struct TableJoinExec {
    pub spec: Arc<TableJoinSpec>,
    pub condition: Option<Arc<dyn PhysicalExpr>>,
    pub(super) both: SchemaRef,
    stream: Arc<dyn ExecutionPlan>,
    table: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl TableJoinExec {
    pub fn new(
        spec: TableJoinSpec,
        condition: Option<Arc<dyn PhysicalExpr>>,
        stream: Arc<dyn ExecutionPlan>,
        table: Arc<dyn ExecutionPlan>,
    ) -> Result<Self> {
        let both = Self::schema_of_both(&spec, &stream, &table);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(both.project(&spec.output)?)),
            Partitioning::UnknownPartitioning(stream.output_partitioning().partition_count()),
            stream.pipeline_behavior(),
            stream.boundedness(),
        );
        Ok(Self { spec: Arc::new(spec), condition, both, stream, table, properties: Arc::new(properties) })
    }

    pub fn schema_of_both(
        spec: &TableJoinSpec,
        stream: &Arc<dyn ExecutionPlan>,
        table: &Arc<dyn ExecutionPlan>,
    ) -> SchemaRef {
        let of_table = |field: &FieldRef| {
            Arc::new(field.as_ref().clone().with_nullable(field.is_nullable() || spec.kind == Kind::Outer))
        };
        let mut fields = stream.schema().fields().to_vec();
        fields.extend(table.schema().fields().iter().map(of_table));
        Arc::new(Schema::new(fields))
    }
}

impl DisplayAs for TableJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TableJoinExec: {}", self.spec.table)?;
        self.condition.iter().try_for_each(|condition| write!(f, " where {condition}"))
    }
}

impl ExecutionPlan for TableJoinExec {
    fn name(&self) -> &str {
        "TableJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.stream, &self.table]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false, false]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.condition.as_ref().map_or(Ok(TreeNodeRecursion::Continue), visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let [stream, table] = &children[..] else { return internal_err!("a join needs two inputs") };
        Ok(Arc::new(Self::new(self.spec.as_ref().clone(), self.condition.clone(), stream.clone(), table.clone())?))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition), ChildStats::At(None)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(inputs[0].num_rows.to_inexact())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let host = host(&context)?;
        let rows = self.stream.execute(partition, context.clone())?;
        let join = Arc::new(self.clone());
        let joined = async move {
            let indexes = host.table_indexes(join.spec.epoch).await?;
            let index = indexes.get(&join.spec, &join.table, &context).boxed().await?;
            let probes = rows.map_ok(move |rows| stream::iter(Probe::new(join.clone(), index.clone(), rows)));
            Ok(probes.try_flatten().boxed())
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), joined.try_flatten_stream())))
    }
}
