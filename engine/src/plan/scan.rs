//! The leaf of every plan: one stream's rows for one batch, read where they lie.

use std::{collections::HashMap, fmt, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::datatypes::SchemaRef,
    catalog::{Session, TableProvider},
    common::{
        Column, Result, Statistics, TableReference, internal_datafusion_err,
        stats::Precision,
        tree_node::{Transformed, TreeNodeRecursion},
    },
    datasource::{provider_as_source, source_as_provider},
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType},
    physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr},
    physical_plan::{
        DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, PlanProperties, StatisticsArgs,
        execution_plan::{Boundedness, EmissionType},
        stream::RecordBatchStreamAdapter,
    },
};
use datafusion_distributed::DistributedTaskContext;
use serde::{Deserialize, Serialize};
use weir_protocol::wire::BlockId;

use crate::{event, executor::Executor, format::Origin, window::Frame};

/// An executor that takes part in a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub reader: String,
    pub url: String,
    /// Tells it from an earlier process of the same name, whose files and state it does not have.
    pub session: u64,
}

/// Some of a stream's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// A block in a reader's scratch folder.
    Block { id: BlockId, replays: bool },
    /// A block that only the write-ahead log holds.
    Logged(BlockId),
    /// A block that the peer `holder` has fetched from the source.
    Fetched { holder: usize, file: String, origin: Origin },
    /// Rows in a reader's scratch folder.
    Rows { file: String },
    /// The same, where they are a source's and were never in a block: the `number`th such file of a partition.
    Entered { file: String, partition: String, number: u64 },
    /// Some panes of a window's file in the checkpoint. An executor keeps a copy of those that it reads.
    Panes { file: String, after_ms: i64, until_ms: i64 },
    /// Of such a file, the rows whose `nth` window ends in `(after_ms, until_ms]`, with that end in place of their
    /// pane.
    Windows { file: String, frame: Frame, nth: i64, after_ms: i64, until_ms: i64 },
}

/// What the queries of one batch read. It reaches the planner in the session's configuration.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub epoch: u64,
    pub batch: u64,
    pub peers: Vec<Peer>,
    /// By stream; each piece with the index of the peer that has it, or should read it.
    pub pieces: HashMap<String, Vec<(usize, Piece)>>,
    /// By step: the earliest event time that is not late.
    pub admitted_from_ms: HashMap<String, i64>,
}

impl Inputs {
    pub fn of(session: &dyn Session) -> Result<Arc<Self>> {
        session.config().get_extension().ok_or_else(|| internal_datafusion_err!("no batch"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanSpec {
    pub epoch: u64,
    pub batch: u64,
    pub stream: String,
    pub is_static: bool,
    /// DataFusion plans no shuffle above a single partition, so several tasks need a second one, which stays empty.
    pub partitions: usize,
    pub peers: Vec<Peer>,
    pub pieces: Vec<(usize, Piece)>,
}

#[derive(Clone, Debug)]
pub struct StreamTable {
    /// The name under which a round provides its pieces, which need not be its name in SQL.
    pub name: String,
    pub schema: SchemaRef,
    /// One of the job's `tables`.
    pub is_static: bool,
}

impl StreamTable {
    pub fn new(name: &str, schema: SchemaRef) -> Self {
        Self { name: name.to_owned(), schema, is_static: false }
    }

    /// The table that a node scans.
    pub fn of(node: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    /// Once for each scan.
    pub fn all_in(plan: &LogicalPlan) -> Vec<Self> {
        let mut tables = Vec::new();
        let _ = plan.apply_with_subqueries(|node| {
            tables.extend(Self::of(node));
            Ok(TreeNodeRecursion::Continue)
        });
        tables
    }

    /// Has scans read the pieces of another name, where `rename` gives one.
    pub fn redirect(plan: LogicalPlan, rename: impl Fn(&Self) -> Option<String>) -> Result<LogicalPlan> {
        let redirected = plan.transform_up_with_subqueries(|mut node| {
            let renamed = Self::of(&node).and_then(|table| Some(Self { name: rename(&table)?, ..table }));
            let (LogicalPlan::TableScan(scan), Some(table)) = (&mut node, renamed) else {
                return Ok(Transformed::no(node));
            };
            scan.source = provider_as_source(Arc::new(table));
            Ok(Transformed::yes(node))
        })?;
        Ok(redirected.data)
    }

    pub fn plan(self) -> Result<LogicalPlan> {
        LogicalPlanBuilder::scan(TableReference::bare(self.name.as_str()), provider_as_source(Arc::new(self)), None)?
            .build()
    }

    /// As `SELECT *` would plan it, with each column named.
    pub fn plan_all_columns(self) -> Result<LogicalPlan> {
        let names: Vec<Expr> =
            self.schema.fields().iter().map(|field| Column::new_unqualified(field.name()).into()).collect();
        LogicalPlanBuilder::from(self.plan()?).project(names)?.build()
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let inputs = Inputs::of(session)?;
        let spec = ScanSpec {
            epoch: inputs.epoch,
            batch: inputs.batch,
            stream: self.name.clone(),
            is_static: self.is_static,
            partitions: session.config().target_partitions(),
            peers: inputs.peers.clone(),
            pieces: inputs.pieces.get(&self.name).cloned().unwrap_or_default(),
        };
        Ok(Arc::new(ScanExec::new(datafusion::common::project_schema(&self.schema, projection)?, spec)))
    }
}

/// Each task reads the pieces of "its" peers. However many tasks the planner gives the stage, and wherever it puts
/// them, every piece is read once: one that is not at hand is fetched from its peer.
#[derive(Debug)]
pub(super) struct ScanExec {
    pub spec: Arc<ScanSpec>,
    properties: Arc<PlanProperties>,
}

impl ScanExec {
    pub fn new(schema: SchemaRef, spec: ScanSpec) -> Self {
        let partitioning = Partitioning::UnknownPartitioning(spec.partitions);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { spec: Arc::new(spec), properties: Arc::new(properties) }
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScanExec: {}", self.spec.stream)
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    /// Only the order matters: a join builds its hash table from a static table or from one batch.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let streaming = if self.spec.stream.ends_with(event::NEW) { 1 << 17 } else { 1 << 24 };
        let rows = Precision::Inexact(if self.spec.is_static { 1 << 10 } else { streaming });
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition > 0 {
            return Ok(Box::pin(EmptyRecordBatchStream::new(self.schema())));
        }
        let task = DistributedTaskContext::from_ctx(&context);
        let pieces =
            self.spec.pieces.iter().filter(|(peer, _)| peer % task.task_count == task.task_index).cloned().collect();
        let rows = Executor::of(&context)?.scan(self.spec.clone(), pieces, self.schema());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
