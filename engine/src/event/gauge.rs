//! Reads the times of each partition's last records, as a source's rows are decoded.

use std::{collections::HashMap, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, RecordBatch, UInt32Array},
        compute::take_record_batch,
    },
    common::{DFSchema, Result},
    logical_expr::Expr,
    physical_expr::{PhysicalExpr, expressions::Column},
};
use weir_crds::JobSpec;
use weir_protocol::wire::{Tally, Times};

use super::{lineage::Origin, millis};
use crate::plan::{self, Graph, Node};

/// One step's event time in one source.
#[derive(Debug)]
pub struct Gauge {
    step: String,
    time: Arc<dyn PhysicalExpr>,
}

/// Where rows lie in their source.
pub trait Place {
    /// Equal for the rows of one partition.
    fn key(&self, row: usize) -> u64;
    fn partition(&self, row: usize) -> String;
    /// Rises within a partition.
    fn order(&self, row: usize) -> i64;
}

impl Gauge {
    /// By source.
    pub fn all_of(spec: &JobSpec) -> Result<HashMap<String, Vec<Self>>> {
        let mut gauges: HashMap<String, Vec<Self>> = HashMap::new();
        if !spec.has_event_time() {
            return Ok(gauges);
        }
        plan::on_large_stack(|| {
            let graph = Graph::of(spec, &mut Default::default());
            for stream in &graph.streams {
                let Node::Event(plan) = &stream.node else { continue };
                for origin in plan.clock.iter().flat_map(|clock| &clock.origins) {
                    let Origin::Source { source, time } = origin else { continue };
                    let Some(rows) = graph.stream(source) else { continue };
                    let time = plan::evaluator(Expr::clone(time), DFSchema::try_from(rows.schema.clone())?)?;
                    gauges.entry(source.clone()).or_default().push(Self { step: stream.name.clone(), time });
                }
            }
            Ok(gauges)
        })
    }

    /// The key of a step's times for one partition, in a source's tally.
    pub(super) fn split(key: &str) -> Option<(&str, &str)> {
        key.split_once('\n')
    }

    /// `rows` have all the source's columns.
    pub fn read(&self, rows: &RecordBatch, place: &impl Place, tally: &mut Tally) -> Result<()> {
        let mut last: HashMap<u64, Vec<u32>> = HashMap::new();
        let mut full = None;
        for row in (0..rows.num_rows()).rev() {
            let key = place.key(row);
            if full != Some(key) {
                let chosen = last.entry(key).or_default();
                chosen.extend((chosen.len() < Times::KEPT).then_some(row as u32));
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
                let key = format!("{}\n{}", self.step, place.partition(rows[0] as usize));
                tally.times.entry(key).or_default().add(Times { orders, times_ms });
            }
        }
        Ok(())
    }

    fn times(&self, rows: &RecordBatch) -> Result<Vec<Option<i64>>> {
        Ok(millis(&self.time.evaluate(rows)?.into_array(rows.num_rows())?)?.iter().collect())
    }

    /// With the step, the first row without a time, where the time is a plain column.
    pub fn first_timeless(&self, rows: &RecordBatch) -> Option<(&str, usize)> {
        let nulls = rows.column(self.time.downcast_ref::<Column>()?.index()).nulls()?;
        Some((&self.step, nulls.iter().position(|is_valid| !is_valid)?))
    }
}

/// A run of one partition's rows: its name, and the number of the run.
impl Place for (&str, u64) {
    fn key(&self, _: usize) -> u64 {
        0
    }

    fn partition(&self, _: usize) -> String {
        self.0.to_owned()
    }

    fn order(&self, row: usize) -> i64 {
        (self.1 << 24) as i64 + row as i64
    }
}
