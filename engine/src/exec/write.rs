//! The root of every plan: hands rows to a sink on the executor that made them, and answers with a receipt.

use std::{fmt, sync::Arc};

use datafusion::{
    arrow::{
        array::{AsArray, RecordBatch, StringArray},
        datatypes::{DataType, Field, Schema},
    },
    common::{DataFusionError, Result, tree_node::TreeNodeRecursion},
    execution::{SendableRecordBatchStream, TaskContext},
    physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr},
    physical_plan::{
        DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
        execution_plan::{Boundedness, EmissionType},
        stream::RecordBatchStreamAdapter,
    },
};
use serde::{Deserialize, Serialize};
use weir_connectors::sink::SinkReceipt;
use weir_protocol::Timestamp;

use super::host::host;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Sink(String),
    /// Files that last until the round ends.
    Round,
    /// Files that last until the driver releases them.
    Lasting,
    /// Files of a window, which go to the checkpoint too. The rows get this pane, or else have their own.
    Panes(Option<Timestamp>),
    /// Files for the round, each with the rows of one peer's key groups. `owners` has a peer's index for each group.
    Owners {
        key: Vec<String>,
        owners: Vec<usize>,
    },
    /// Files for the round, with what this step's program makes of the rows.
    Program(String),
    /// The query runs only to see whether it fails.
    Nowhere,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteSpec {
    pub epoch: u64,
    pub batch: u64,
    pub target: Target,
    /// The last may be that of the rows' ids, which they need not have.
    pub columns: Vec<String>,
    /// The readers that take part in the batch.
    pub readers: Vec<String>,
}

/// What became of one partition's rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    pub reader: String,
    /// For [`Target::Sink`].
    pub sink: SinkReceipt,
    /// For any other target.
    pub files: Vec<KeptFile>,
}

/// Rows that an executor has left in its scratch folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeptFile {
    pub file: String,
    pub rows: u64,
    pub bytes: u64,
    /// For [`Target::Owners`]: the index of the peer that they are for.
    pub owner: usize,
    /// For [`Target::Panes`]: the first and the last among them.
    pub pane_range: (Timestamp, Timestamp),
}

impl Receipt {
    pub(super) fn read_all(batches: &[RecordBatch]) -> Result<Vec<Self>> {
        let texts = batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
        texts.map(|text| serde_json::from_str(text).map_err(|error| DataFusionError::External(error.into()))).collect()
    }
}

#[derive(Debug)]
pub(super) struct WriteExec {
    pub spec: Arc<WriteSpec>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl WriteExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, spec: Arc<WriteSpec>) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("receipt", DataType::Utf8, false)]));
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { spec, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WriteExec: {:?}", self.spec.target)
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(children.pop().unwrap_or_else(|| self.input.clone()), self.spec.clone())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let executor = host(&context)?;
        let spec = self.spec.clone();
        let schema = self.schema();
        let rows = self.input.execute(partition, context)?;
        let receipt = async move {
            let receipt = executor.write(&spec, rows).await?;
            let text = serde_json::to_string(&receipt).map_err(|error| DataFusionError::External(error.into()))?;
            Ok(RecordBatch::try_new(schema, vec![Arc::new(StringArray::from(vec![text]))])?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), futures::stream::once(receipt))))
    }
}
