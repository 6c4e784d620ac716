//! An aggregate over a frame that moves, which never subtracts.
//!
//! DataFusion takes a row out of a frame by subtracting it. With floats that leaves a trace of the row: after one NaN
//! every later sum is NaN, and a variance can fall below zero. Many aggregates cannot subtract at all.
//!
//! Here the frame is a queue of two stacks, and its result is the merge of two partial results:
//!
//! ```text
//! rows      a    b    c  |  d  e      when `a` leaves, `abc` is dropped
//! states  abc   bc    c  |   de       when `c` has left too, `d e` become the older rows
//! ```

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::ArrayRef,
        datatypes::{DataType, FieldRef, Schema},
    },
    common::{Result, ScalarValue, internal_err},
    logical_expr::{Accumulator, AggregateUDF, function::AccumulatorArgs},
    physical_expr::PhysicalExpr,
};

type State = Vec<ScalarValue>;

/// Whether DataFusion's own way gives the same result as a frame's rows alone would.
pub(super) fn subtracts_exactly(function: &str, argument: Option<&DataType>) -> bool {
    match function {
        "count" | "min" | "max" | "array_agg" | "median" | "percentile_cont" => true,
        "sum" | "avg" => !argument.is_some_and(DataType::is_floating),
        _ => false,
    }
}

#[derive(Debug)]
pub(super) struct SlidingAccumulator {
    call: Call,
    /// For each of the older rows, the state of it and the older rows after it. The oldest is on top.
    older: Vec<State>,
    /// The newer rows as they came, and the state of them all.
    newer_rows: Vec<Vec<ArrayRef>>,
    newer: Option<State>,
}

/// What it takes to make an accumulator of no rows.
#[derive(Debug)]
struct Call {
    function: Arc<AggregateUDF>,
    return_field: FieldRef,
    schema: Schema,
    ignore_nulls: bool,
    is_distinct: bool,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    expr_fields: Vec<FieldRef>,
}

impl Call {
    fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        self.function.accumulator(AccumulatorArgs {
            return_field: self.return_field.clone(),
            schema: &self.schema,
            ignore_nulls: self.ignore_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: self.is_distinct,
            exprs: &self.exprs,
            expr_fields: &self.expr_fields,
        })
    }
}

fn merge(accumulator: &mut dyn Accumulator, state: Option<&State>) -> Result<()> {
    let Some(state) = state else { return Ok(()) };
    accumulator.merge_batch(&state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?)
}

fn row_count(columns: &[ArrayRef]) -> usize {
    columns.first().map_or(0, |column| column.len())
}

impl SlidingAccumulator {
    pub fn new(function: Arc<AggregateUDF>, arguments: &AccumulatorArgs) -> Self {
        let call = Call {
            function,
            return_field: arguments.return_field.clone(),
            schema: arguments.schema.clone(),
            ignore_nulls: arguments.ignore_nulls,
            is_distinct: arguments.is_distinct,
            exprs: arguments.exprs.to_vec(),
            expr_fields: arguments.expr_fields.to_vec(),
        };
        Self { call, older: Vec::new(), newer_rows: Vec::new(), newer: None }
    }

    fn make_newer_rows_older(&mut self) -> Result<()> {
        self.newer = None;
        for columns in std::mem::take(&mut self.newer_rows).into_iter().rev() {
            for row in (0..row_count(&columns)).rev() {
                let mut accumulator = self.call.accumulator()?;
                accumulator.update_batch(&columns.iter().map(|column| column.slice(row, 1)).collect::<Vec<_>>())?;
                merge(accumulator.as_mut(), self.older.last())?;
                self.older.push(accumulator.state()?);
            }
        }
        Ok(())
    }
}

impl Accumulator for SlidingAccumulator {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if row_count(columns) == 0 {
            return Ok(());
        }
        let mut accumulator = self.call.accumulator()?;
        merge(accumulator.as_mut(), self.newer.as_ref())?;
        accumulator.update_batch(columns)?;
        self.newer = Some(accumulator.state()?);
        self.newer_rows.push(columns.to_vec());
        Ok(())
    }

    /// Rows leave in the order in which they came, so only their number matters.
    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for _ in 0..row_count(columns) {
            if self.older.is_empty() {
                self.make_newer_rows_older()?;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.call.accumulator()?;
        merge(accumulator.as_mut(), self.older.last())?;
        merge(accumulator.as_mut(), self.newer.as_ref())?;
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.older.iter().chain(&self.newer).map(ScalarValue::size_of_vec).sum::<usize>()
    }

    fn state(&mut self) -> Result<State> {
        internal_err!("a window function has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window function has no partial state")
    }
}
