//! The plan node of a guard: its input's columns, and then its values.

use std::{collections::BTreeMap, fmt, panic::AssertUnwindSafe, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array},
        compute::{concat, filter_record_batch, not},
        datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type},
    },
    catalog::Session,
    common::{DFSchema, DFSchemaRef, Result, Statistics, exec_err, tree_node::TreeNodeRecursion},
    execution::{SendableRecordBatchStream, TaskContext},
    logical_expr::{
        Expr, ExprSchemable, Extension, LogicalPlan, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
        physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::{EquivalenceProperties, PhysicalExpr, split_conjunction},
    physical_plan::{
        ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
        StatisticsArgs, stream::RecordBatchStreamAdapter,
    },
    physical_planner::{ExtensionPlanner, PhysicalPlanner},
};
use futures::{StreamExt, TryStreamExt, stream};
use weir_formats::{
    isolate::{Piece, isolate, piece_of},
    types::with_columns,
};
use weir_protocol::{Error, bad_row};

use super::{Attempt, BadRows, Exploded, Failure, GuardSpec, RowId};
use crate::exec::{Inputs, host::host};

pub(super) fn guarded(input: LogicalPlan, exprs: Vec<Expr>, spec: GuardSpec) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Extension(Extension { node: Arc::new(Guard::new(input, exprs, spec)?) }))
}

pub fn is_guard(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Extension(Extension { node }) if node.as_any().is::<Guard>())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Guard {
    spec: GuardSpec,
    exprs: Vec<Expr>,
    input: LogicalPlan,
    schema: DFSchemaRef,
}

impl Guard {
    fn new(input: LogicalPlan, exprs: Vec<Expr>, spec: GuardSpec) -> Result<Self> {
        let types = exprs.iter().map(|expr| expr.get_type(input.schema())).collect::<Result<_>>()?;
        let schema = Arc::new(input.schema().join(&DFSchema::try_from(Schema::new(value_fields(&spec, types)))?)?);
        Ok(Self { spec, exprs, input, schema })
    }
}

fn value_fields(spec: &GuardSpec, types: Vec<DataType>) -> Vec<Field> {
    spec.values.iter().zip(types).map(|(value, data_type)| Field::new(&value.column, data_type, true)).collect()
}

impl PartialOrd for Guard {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        (&self.spec, &self.exprs, &self.input).partial_cmp(&(&other.spec, &other.exprs, &other.input))
    }
}

impl UserDefinedLogicalNodeCore for Guard {
    fn name(&self) -> &str {
        "Guard"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.exprs.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Guard: {}", self.spec.step)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Self::new(inputs.pop().unwrap_or_else(|| self.input.clone()), exprs, self.spec.clone())
    }
}

pub struct GuardPlanner;

#[async_trait]
impl ExtensionPlanner for GuardPlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        children: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let (Some(guard), [input]) = (node.as_any().downcast_ref::<Guard>(), children) else { return Ok(None) };
        let Inputs { epoch, batch, .. } = *Inputs::of(session)?;
        let attempt = session.config().get_extension::<Attempt>().as_deref().copied().unwrap_or_default();
        let exprs =
            guard.exprs.iter().map(|expr| planner.create_physical_expr(expr, guard.input.schema(), session, context));
        let spec = GuardSpec { epoch, batch, attempt, ..guard.spec.clone() };
        Ok(Some(Arc::new(GuardExec::new(spec, exprs.collect::<Result<_>>()?, input.clone())?)))
    }
}

#[derive(Clone, Debug)]
pub struct GuardExec {
    pub spec: Arc<GuardSpec>,
    pub exprs: Vec<Arc<dyn PhysicalExpr>>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl GuardExec {
    pub fn new(spec: GuardSpec, exprs: Vec<Arc<dyn PhysicalExpr>>, input: Arc<dyn ExecutionPlan>) -> Result<Self> {
        let below = input.schema();
        let types = exprs.iter().map(|expr| expr.data_type(&below)).collect::<Result<_>>()?;
        let fields = below.fields().iter().cloned().chain(value_fields(&spec, types).into_iter().map(Arc::new));
        let schema = Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), below.metadata().clone()));
        // The input's columns keep their places, so all that is known of them still holds.
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema).extend(input.equivalence_properties().clone())?,
            input.output_partitioning().clone(),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Ok(Self { spec: Arc::new(spec), exprs, input, properties: Arc::new(properties) })
    }

    /// The good rows with their values, and the others.
    fn evaluate(&self, rows: &RecordBatch, schema: SchemaRef) -> Result<(RecordBatch, Option<BadRows>)> {
        let mut columns = rows.columns().to_vec();
        let mut failures = BTreeMap::new();
        for (expr, value) in self.exprs.iter().zip(&self.spec.values) {
            let error = match evaluate(expr, rows) {
                Ok(values) => {
                    columns.push(values);
                    continue;
                }
                Err(error) => error,
            };
            if evaluate(expr, &piece_of(rows, 0..0)?)
                .is_err_and(|without_rows| without_rows.to_string() == error.to_string())
            {
                return Err(error);
            }
            let null = new_null_array(schema.field(columns.len()).data_type(), 1);
            let mut pieces = Vec::new();
            for piece in isolate(rows.num_rows(), |range| evaluate(expr, &piece_of(rows, range)?)) {
                pieces.push(match piece {
                    Piece::Good(values) => values,
                    Piece::Bad { row, .. }
                        if self.spec.is_filter && is_ruled_out(expr, &piece_of(rows, row..row + 1)?) =>
                    {
                        null.clone()
                    }
                    Piece::Bad { row, error } => {
                        let id = id_of(rows, value.blames.as_deref(), row);
                        failures
                            .entry(row)
                            .or_insert_with(|| Failure { id, error: Error::bad_row(Error::from(error)) });
                        null.clone()
                    }
                });
            }
            columns.push(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?);
        }
        let all = RecordBatch::try_new(schema, columns)?;
        if failures.is_empty() {
            return Ok((all, None));
        }
        let (is_good, bad) = sort_out(rows, failures)?;
        Ok((filter_record_batch(&all, &is_good)?, Some(bad)))
    }
}

/// The rows in pieces that can be exploded, and those that would take over `most_bytes` alone.
fn cut_to_size(
    exploded: &Exploded,
    rows: &RecordBatch,
    most_bytes: usize,
) -> Result<(Vec<RecordBatch>, Option<BadRows>)> {
    let mut good = Vec::new();
    let mut failures = BTreeMap::new();
    for piece in exploded.pieces(rows)? {
        if piece.bytes <= most_bytes {
            good.push(rows.slice(piece.rows.start, piece.rows.len()));
            continue;
        }
        let error = bad_row!(
            "explode would repeat the row's other columns to {} MiB, and {} MiB is the most; select fewer of them, or \
             raise readers.resources.limits.memory",
            piece.bytes >> 20,
            most_bytes >> 20
        );
        let row = piece.rows.start;
        failures.insert(row, Failure { id: id_of(rows, exploded.blames.as_deref(), row), error });
    }
    Ok((good, if failures.is_empty() { None } else { Some(sort_out(rows, failures)?.1) }))
}

fn id_of(rows: &RecordBatch, column: Option<&str>, row: usize) -> Option<RowId> {
    let ids = rows.column_by_name(column?)?.as_primitive_opt::<UInt64Type>()?;
    ids.is_valid(row).then(|| RowId(ids.value(row)))
}

/// Which rows are good, and the others. `failures` are by row.
fn sort_out(rows: &RecordBatch, failures: BTreeMap<usize, Failure>) -> Result<(BooleanArray, BadRows)> {
    let mut is_good = vec![true; rows.num_rows()];
    failures.keys().for_each(|row| is_good[*row] = false);
    let is_good = BooleanArray::from(is_good);
    let bad = filter_record_batch(&shown(rows)?, &not(&is_good)?)?;
    Ok((is_good, BadRows { rows: bad, failures: failures.into_values().collect() }))
}

/// Whether another part of the condition drops the row. The optimiser merges filters, and orders their parts by cost.
fn is_ruled_out(condition: &Arc<dyn PhysicalExpr>, row: &RecordBatch) -> bool {
    let is_untrue = |value: ArrayRef| value.as_boolean_opt().is_some_and(|value| value.true_count() == 0);
    split_conjunction(condition).into_iter().any(|part| evaluate(part, row).is_ok_and(is_untrue))
}

/// The columns that mean something to the user. Those of a join that share a name are numbered, for JSON's sake.
fn shown(rows: &RecordBatch) -> Result<RecordBatch> {
    let mut fields: Vec<Field> = Vec::new();
    let mut columns = Vec::new();
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        if !field.name().starts_with("weir ") {
            let mut name = field.name().clone();
            for number in 2.. {
                if fields.iter().all(|earlier| *earlier.name() != name) {
                    break;
                }
                name = format!("{}_{number}", field.name());
            }
            fields.push(field.as_ref().clone().with_name(name));
            columns.push(column.clone());
        }
    }
    with_columns(&Arc::new(Schema::new(fields)), columns, rows.num_rows())
}

/// Some of DataFusion's kernels panic on a value that is out of their range.
fn evaluate(expr: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Result<ArrayRef> {
    let values = std::panic::catch_unwind(AssertUnwindSafe(|| expr.evaluate(rows)?.into_array(rows.num_rows())));
    values.unwrap_or_else(|_| exec_err!("a function cannot take its value"))
}

impl DisplayAs for GuardExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exprs: Vec<String> = self.exprs.iter().map(ToString::to_string).collect();
        write!(f, "GuardExec: {}", exprs.join(", "))
    }
}

impl ExecutionPlan for GuardExec {
    fn name(&self) -> &str {
        "GuardExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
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
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.exprs.iter().try_fold(TreeNodeRecursion::Continue, |so_far, expr| so_far.visit_sibling(|| visit(expr)))
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().unwrap_or_else(|| self.input.clone());
        Ok(Arc::new(Self::new(self.spec.as_ref().clone(), self.exprs.clone(), input)?))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(inputs[0].num_rows.to_inexact())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let executor = host(&context)?;
        let guard = Arc::new(self.clone());
        let rows = self.input.execute(partition, context)?.and_then(move |rows| {
            let executor = executor.clone();
            let guard = guard.clone();
            async move {
                let (good, bad) = match &guard.spec.exploded {
                    _ if rows.num_rows() == 0 => (Vec::new(), None),
                    Some(exploded) => cut_to_size(exploded, &rows, executor.largest_row())?,
                    None => guard.evaluate(&rows, guard.schema()).map(|(good, bad)| (vec![good], bad))?,
                };
                if let Some(bad) = bad {
                    executor.set_aside(&guard.spec, bad).await?;
                }
                Ok(stream::iter(good).map(Ok))
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten())))
    }
}
