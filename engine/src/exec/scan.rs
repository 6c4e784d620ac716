//! The leaf of every plan: one stream's rows for one batch, read where they lie.

use std::{collections::HashMap, fmt, sync::Arc};

use datafusion::{
    arrow::datatypes::SchemaRef,
    catalog::Session,
    common::{Result, Statistics, internal_datafusion_err, stats::Precision, tree_node::TreeNodeRecursion},
    execution::{SendableRecordBatchStream, TaskContext},
    physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr},
    physical_plan::{
        DisplayAs, DisplayFormatType, EmptyRecordBatchStream, ExecutionPlan, PlanProperties, StatisticsArgs,
        execution_plan::{Boundedness, EmissionType},
        stream::RecordBatchStreamAdapter,
    },
};
use datafusion_distributed::DistributedTaskContext;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use weir_formats::Origin;
use weir_protocol::{Timestamp, wire::BlockId};

use super::{Admission, Frame, guard::RowId, host::host};
use crate::sql::{ScanPlanner, StorePart, StreamId, StreamTable};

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
pub enum InputSplit {
    /// A block in a reader's scratch folder.
    Block { id: BlockId, replays: bool },
    /// A block that only the write-ahead log holds.
    Logged(BlockId),
    /// A block that the peer `holder` has fetched from the source.
    Fetched { holder: usize, file: String, origin: Origin },
    /// Rows in a reader's scratch folder.
    Rows { file: String },
    /// Such a file of changes, with each row as often as its weight says, and the sign of that in `_diff`.
    Diffs { file: String },
    /// Rows again, where they are a source's and were never in a block: the `number`th such file of a partition.
    Entered { file: String, partition: String, number: u64 },
    /// Some panes of a window's file in the checkpoint. An executor keeps a copy of those that it reads.
    Panes { file: String, after: Timestamp, until: Timestamp },
    /// Of such a file, the rows whose `nth` window ends in `(after, until]`, with that end in place of their
    /// pane.
    Windows { file: String, frame: Frame, nth: i64, after: Timestamp, until: Timestamp },
}

/// One stream's rows in a round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Input {
    /// Tells it from all other inputs of the round, earlier ones of the same stream too.
    pub number: u16,
    /// Each with the index of the peer that has it, or should read it.
    pub splits: Vec<(usize, InputSplit)>,
}

/// What the queries of one batch read. It reaches the planner in the session's configuration.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    pub epoch: u64,
    pub batch: u64,
    pub peers: Vec<Peer>,
    pub streams: HashMap<StreamId, Input>,
    /// How many inputs the round has had.
    pub provided: u16,
    /// Bad rows that the scans leave out, in order.
    pub excluded: Vec<RowId>,
    /// By step.
    pub admissions: HashMap<String, Admission>,
}

impl Inputs {
    pub fn of(session: &dyn Session) -> Result<Arc<Self>> {
        session.config().get_extension().ok_or_else(|| internal_datafusion_err!("no batch"))
    }
}

impl ScanPlanner for Inputs {
    fn plan_scan(&self, table: &StreamTable, schema: SchemaRef, partitions: usize) -> Arc<dyn ExecutionPlan> {
        let spec = ScanSpec {
            epoch: self.epoch,
            batch: self.batch,
            stream: table.id.clone(),
            is_static: table.is_static,
            is_whole: false,
            partitions,
            peers: self.peers.clone(),
            input: self.streams.get(&table.id).cloned().unwrap_or_default(),
            excluded: if table.is_static { Vec::new() } else { self.excluded.clone() },
        };
        Arc::new(ScanExec::new(schema, spec))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanSpec {
    pub epoch: u64,
    pub batch: u64,
    pub stream: StreamId,
    pub is_static: bool,
    /// Every task reads all splits.
    pub is_whole: bool,
    /// DataFusion plans no shuffle above a single partition, so several tasks need a second one, which stays empty.
    pub partitions: usize,
    pub peers: Vec<Peer>,
    pub input: Input,
    pub excluded: Vec<RowId>,
}

/// Each task reads the splits of "its" peers. However many tasks the planner gives the stage, and wherever it puts
/// them, every split is read once: one that is not at hand is fetched from its peer.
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
        let rows = Precision::Inexact(match self.spec.stream {
            _ if self.spec.is_static => 1 << 10,
            StreamId::Store { part: StorePart::New, .. } => 1 << 17,
            _ => 1 << 24,
        });
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if partition > 0 {
            return Ok(Box::pin(EmptyRecordBatchStream::new(self.schema())));
        }
        let task = DistributedTaskContext::from_ctx(&context);
        let all = &self.spec.input.splits;
        let is_own = |split: &usize| self.spec.is_whole || all[*split].0 % task.task_count == task.task_index;
        let splits = (0..all.len()).filter(is_own).collect();
        let rows = host(&context)?.scan(self.spec.clone(), splits, self.schema()).err_into();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}
