//! The leaf of every plan: one stream's rows for one batch, read where they lie.

use std::{collections::HashMap, fmt, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::datatypes::SchemaRef,
    catalog::{Session, TableProvider},
    common::{Result, internal_datafusion_err, tree_node::TreeNodeRecursion},
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{Expr, TableType},
    physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr},
    physical_plan::{
        DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, PlanProperties,
        execution_plan::{Boundedness, EmissionType},
        stream::RecordBatchStreamAdapter,
    },
};
use datafusion_distributed::DistributedTaskContext;
use serde::{Deserialize, Serialize};
use weir_protocol::wire::BlockId;

use crate::executor::Executor;

/// An executor that takes part in a batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub reader: String,
    pub url: String,
}

/// Some of a stream's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// A block in a reader's scratch folder.
    Block { id: BlockId, replays: bool },
    /// A block that only the write-ahead log holds.
    Logged(BlockId),
    /// Whole lines of a file that every executor can open.
    Lines { path: String, start: u64, end: u64 },
    /// Rows of a shared stream, in a reader's scratch folder.
    Rows { file: String },
}

/// What the queries of one batch read. It reaches the planner in the session's configuration.
#[derive(Clone, Debug, Default)]
pub(super) struct Inputs {
    pub epoch: u64,
    pub batch: u64,
    pub peers: Vec<Peer>,
    /// By stream; each piece with the index of the peer that has it, or should read it.
    pub pieces: HashMap<String, Vec<(usize, Piece)>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanSpec {
    pub epoch: u64,
    pub batch: u64,
    pub stream: String,
    pub projection: Vec<usize>,
    pub peers: Vec<Peer>,
    pub pieces: Vec<(usize, Piece)>,
}

#[derive(Debug)]
pub(super) struct StreamTable {
    name: String,
    schema: SchemaRef,
}

impl StreamTable {
    pub fn new(name: &str, schema: SchemaRef) -> Self {
        Self { name: name.to_owned(), schema }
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
        let inputs = session.config().get_extension::<Inputs>().ok_or_else(|| internal_datafusion_err!("no batch"))?;
        let spec = ScanSpec {
            epoch: inputs.epoch,
            batch: inputs.batch,
            stream: self.name.clone(),
            projection: projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect()),
            peers: inputs.peers.clone(),
            pieces: inputs.pieces.get(&self.name).cloned().unwrap_or_default(),
        };
        Ok(Arc::new(ScanExec::new(Arc::new(self.schema.project(&spec.projection)?), spec)))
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
        // DataFusion plans no shuffle above a single partition, so several peers need a second one, which stays empty.
        let partitioning = Partitioning::UnknownPartitioning(spec.peers.len().clamp(1, 2));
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
