//! Reads the times of each partition's last records, as a source's rows are decoded.
//!
//! Only there are a row's partition and order known. So the expression of the time is traced back to the source.

use std::{collections::HashMap, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, RecordBatch, UInt32Array},
        compute::take_record_batch,
        datatypes::SchemaRef,
    },
    common::{DFSchema, Result},
    logical_expr::Expr,
    physical_expr::{PhysicalExpr, expressions::Column},
};
use weir_formats::RowPositions;
use weir_protocol::{
    Millis, Timestamp,
    wire::{Tally, Times},
};

use crate::exec::{evaluator, event_times_ms, task::Opening};

/// One step's event time in one source.
#[derive(Debug)]
pub struct TimeSampler {
    step: String,
    time: Arc<dyn PhysicalExpr>,
}

impl TimeSampler {
    /// `time` is the step's event time, as an expression of the source's columns.
    pub fn new(step: &str, time: Expr, source: &SchemaRef) -> Result<Self> {
        Ok(Self { step: step.to_owned(), time: evaluator(time, DFSchema::try_from(source.clone())?)? })
    }

    /// `rows` have all the source's columns.
    pub fn read(&self, rows: &RecordBatch, place: &impl RowPositions, tally: &mut Tally) -> Result<()> {
        let mut last: HashMap<u64, Vec<u32>> = HashMap::new();
        let mut full = None;
        for row in (0..rows.num_rows()).rev() {
            let key = place.key(row);
            if full != Some(key) {
                let chosen = last.entry(key).or_default();
                if chosen.len() < Times::KEPT {
                    chosen.push(row as u32);
                }
                full = (chosen.len() == Times::KEPT).then_some(key);
            }
        }
        let chosen = take_record_batch(rows, &last.values().flatten().copied().collect::<UInt32Array>())?;
        // A row on which the expression fails may be one that a filter drops. If not, the query says so.
        let one_by_one = |_| (0..chosen.num_rows()).map(|row| self.times(&chosen.slice(row, 1)).ok()?.pop()?).collect();
        let mut times = self.times(&chosen).unwrap_or_else(one_by_one).into_iter();
        for rows in last.values() {
            let timed = rows.iter().zip(&mut times).filter_map(|(row, time)| Some((place.order(*row as usize), time?)));
            let (orders, times_ms): (Vec<i64>, Vec<i64>) = timed.unzip();
            if !orders.is_empty() {
                tally.add_times(&self.step, place.partition(rows[0] as usize), Times { orders, times_ms });
            }
        }
        Ok(())
    }

    /// With the step. `batches` are a partition's first rows, in order.
    pub fn opening(&self, batches: &[RecordBatch]) -> Option<(String, Opening)> {
        let times = batches.iter().map(|rows| self.times(rows).ok()).collect::<Option<Vec<_>>>()?;
        let mut times = times.into_iter().flatten().flatten().map(Timestamp);
        let mut latest = times.next()?;
        let mut opening = Opening { earliest: latest, disorder: Millis::ZERO };
        for time in times {
            latest = latest.max(time);
            opening = Opening { earliest: opening.earliest.min(time), disorder: opening.disorder.max(latest - time) };
        }
        Some((self.step.clone(), opening))
    }

    fn times(&self, rows: &RecordBatch) -> Result<Vec<Option<i64>>> {
        Ok(event_times_ms(&self.time.evaluate(rows)?.into_array(rows.num_rows())?)?.iter().collect())
    }

    /// With the step, the first row without a time, where the time is a plain column.
    pub fn first_timeless(&self, rows: &RecordBatch) -> Option<(&str, usize)> {
        let nulls = rows.column(self.time.downcast_ref::<Column>()?.index()).nulls()?;
        Some((&self.step, nulls.iter().position(|is_valid| !is_valid)?))
    }
}
