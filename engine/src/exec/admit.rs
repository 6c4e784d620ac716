//! The plan node that gives each row its pane, and turns away those that are late or have no time.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch},
        compute::{cast, filter_record_batch, not},
        datatypes::{DataType, Int64Type, Schema, TimeUnit},
    },
    catalog::Session,
    common::{DFSchema, DFSchemaRef, Result, Statistics, tree_node::TreeNodeRecursion},
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{
        Expr, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
        physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr},
    physical_plan::{
        ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
        StatisticsArgs, stream::RecordBatchStreamAdapter,
    },
    physical_planner::{ExtensionPlanner, PhysicalPlanner},
};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use weir_protocol::{Millis, Timestamp};

use super::{Inputs, host::host, pane_field};

/// Which rows a step takes in a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Admission {
    /// A row before this is late.
    pub from: Timestamp,
    /// While the watermark is ahead of the clock, a row before this is not late after all.
    pub spared_before: Option<Timestamp>,
}

impl Default for Admission {
    fn default() -> Self {
        Self { from: Timestamp::MIN, spared_before: None }
    }
}

impl Admission {
    fn admits(self, time: Option<Timestamp>) -> bool {
        time.is_some_and(|time| time >= self.from || Some(time) < self.spared_before)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct AdmitSpec {
    pub step: String,
    pub column: String,
    pub pane_length: Millis,
    /// Only one of a step's scans of a stream counts the rows that it turns away.
    pub reports: bool,
    /// A late row goes into the first open pane. Dropping a version would leave its key wrong for good.
    pub takes_late_rows: bool,
    /// Dead letters hold whole rows.
    pub keeps_columns: bool,
    /// These are set for each round.
    pub epoch: u64,
    pub batch: u64,
    pub admission: Admission,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Admit {
    spec: AdmitSpec,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

impl AdmitSpec {
    /// The input's columns, and then the pane.
    pub fn above(self, input: LogicalPlan) -> Result<LogicalPlan> {
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Admit::new(self, input)?) }))
    }
}

impl Admit {
    fn new(spec: AdmitSpec, input: LogicalPlan) -> Result<Self> {
        let schema = Arc::new(input.schema().join(&DFSchema::try_from(Schema::new(vec![pane_field()]))?)?);
        Ok(Self { spec, input, schema })
    }
}

impl PartialOrd for Admit {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (&self.spec, &self.input).partial_cmp(&(&other.spec, &other.input))
    }
}

impl UserDefinedLogicalNodeCore for Admit {
    fn name(&self) -> &str {
        "EventTime"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EventTime: {}", self.spec.column)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(self.spec.clone(), inputs.pop().unwrap_or_else(|| self.input.clone()))
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let fields = self.input.schema().fields();
        let is_needed = |index: &usize| {
            self.spec.keeps_columns || wanted.contains(index) || *fields[*index].name() == self.spec.column
        };
        Some(vec![(0..fields.len()).filter(is_needed).collect()])
    }
}

pub struct AdmitPlanner;

#[async_trait]
impl ExtensionPlanner for AdmitPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        children: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(admit), [input]) = (node.as_any().downcast_ref::<Admit>(), children) else { return Ok(None) };
        let inputs = Inputs::of(session)?;
        let admission = inputs.admissions.get(&admit.spec.step).copied().unwrap_or_default();
        let spec = AdmitSpec { epoch: inputs.epoch, batch: inputs.batch, admission, ..admit.spec.clone() };
        Ok(Some(Arc::new(AdmitExec::new(spec, input.clone()))))
    }
}

#[derive(Debug)]
pub struct AdmitExec {
    pub spec: AdmitSpec,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl AdmitExec {
    pub fn new(spec: AdmitSpec, input: Arc<dyn ExecutionPlan>) -> Self {
        let fields: Vec<_> = input.schema().fields().iter().cloned().chain([Arc::new(pane_field())]).collect();
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(Schema::new(fields))),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { spec, input, properties: Arc::new(properties) }
    }
}

impl DisplayAs for AdmitExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AdmitExec: {}", self.spec.column)
    }
}

impl ExecutionPlan for AdmitExec {
    fn name(&self) -> &str {
        "AdmitExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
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
        Ok(Arc::new(Self::new(self.spec.clone(), children.pop().unwrap_or_else(|| self.input.clone()))))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(inputs[0].num_rows.to_inexact())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let executor = host(&context)?;
        let spec = self.spec.clone();
        let schema = self.schema();
        let rows = self.input.execute(partition, context)?.map(move |rows| {
            let rows = rows?;
            let mut times = event_times_ms(rows.column(rows.schema_ref().index_of(&spec.column)?))?;
            if spec.takes_late_rows {
                times = times.unary(|time| time.max(spec.admission.from.0));
            }
            let columns = rows.columns().iter().cloned().chain([panes(&times, spec.pane_length)]);
            let placed = RecordBatch::try_new(schema.clone(), columns.collect())?;
            if times.null_count() == 0 && times.values().iter().all(|time| Timestamp(*time) >= spec.admission.from) {
                return Ok(placed);
            }
            let times = || times.iter().map(|time| time.map(Timestamp));
            let is_admitted: BooleanArray = times().map(|time| spec.admission.admits(time)).collect();
            if spec.reports && is_admitted.false_count() > 0 {
                let refused: Vec<_> = times().filter(|time| !spec.admission.admits(*time)).collect();
                executor.reject(&spec, &filter_record_batch(&rows, &not(&is_admitted)?)?, &refused)?;
            }
            Ok(filter_record_batch(&placed, &is_admitted)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows)))
    }
}

/// A pane holds the times from its start up to, and without, its end.
fn panes(times: &Int64Array, pane_length: Millis) -> ArrayRef {
    let mut end = Timestamp::UNIX_EPOCH;
    // Neighbours mostly share a pane, which saves a division.
    let pane = |time: Timestamp| {
        if !(end - pane_length..end).contains(&time) {
            end = time.next_multiple(pane_length);
        }
        end.0
    };
    Arc::new(Int64Array::from_iter_values(times.iter().map(Option::unwrap_or_default).map(Timestamp).map(pane)))
}

/// The years 1 to 9999, in Unix milliseconds.
const USABLE_MS: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// Event time is counted in whole milliseconds. A time that is not usable is null.
pub fn event_times_ms(times: &ArrayRef) -> Result<Int64Array> {
    let numbers = cast(times, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    let times: Int64Array = match times.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => numbers.unary(|time| time.saturating_mul(1_000)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => numbers.unary(|time| time.div_euclid(1_000)),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => numbers.unary(|time| time.div_euclid(1_000_000)),
        _ => numbers.clone(),
    };
    if times.values().iter().all(|time| USABLE_MS.contains(time)) {
        return Ok(times);
    }
    Ok(times.unary_opt(|time| USABLE_MS.contains(&time).then_some(time)))
}
