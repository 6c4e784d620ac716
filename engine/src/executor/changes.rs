//! Feeds the operators of changing streams from this executor's peers.

use std::{collections::HashMap, sync::Arc};

use datafusion::arrow::{
    array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array},
    compute::take_record_batch,
    datatypes::Int64Type,
};
use weir_checkpoint::commit::Groups;
use weir_crds::DIFF_COLUMN;
use weir_formats::types::conform;
use weir_protocol::{Result, block, internal, out_of_memory, wire::Tally};
use weir_state::{Sealed, Store};

use super::{
    Executor,
    epoch::Epoch,
    keep::{Lifetime, RowFileWriter},
    records::with_more_columns,
};
use crate::{
    exec::{
        KeptFile,
        task::{RunOperator, SealChanges},
    },
    state::{
        changes::{Output, Turn, WEIGHT, has_rows},
        keyed::groups_of,
    },
};

/// By stream, each with the groups that it holds.
pub(super) type ChangeStores = HashMap<String, (Store, Groups)>;

/// An operator holds its input as columns and as bytes, and about this much more for each row.
const ROW_OVERHEAD: u64 = 150;

impl Executor {
    pub(super) async fn run_operator(
        &self,
        epoch: &Epoch,
        batch: u64,
        task: RunOperator,
    ) -> Result<Vec<Vec<KeptFile>>> {
        let operator = epoch.operators.get(&task.step).and_then(|operators| operators.get(task.number));
        let operator = operator.ok_or_else(|| internal!("it has no such operator"))?;
        let mut stores = epoch.change_stores.lock().await;
        let (store, held) = stores.get_mut(&task.step).ok_or_else(|| internal!("its state is not open"))?;
        let bytes: u64 =
            task.inputs.iter().flatten().map(|file| 2 * file.kept.bytes + ROW_OVERHEAD * file.kept.rows).sum();
        // No query runs meanwhile.
        let budget = self.budgets.query_pool + self.budgets.state / 4;
        if bytes > budget {
            return Err(out_of_memory!(
                "the changes of one batch take more than the {} MiB that a reader has for them; raise \
                 readers.resources.limits.memory, or add readers",
                budget >> 20
            ));
        }
        let mut inputs = Vec::new();
        for (files, schema) in task.inputs.iter().zip(&operator.inputs) {
            let mut batches = Vec::new();
            for held in files {
                for rows in self.rows_of(epoch, &held.peer, &held.kept.file).await? {
                    batches.push(conform(&rows, schema)?);
                }
                // Nothing else reads it, and the operator's output can take its room.
                if held.peer.reader == self.reader {
                    epoch.free(&held.kept.file);
                }
            }
            inputs.push(batches);
        }

        store.begin_batch(batch);
        let constant = groups_of(&[Arc::new(Int64Array::from(vec![0]))])?;
        let owns_constant = held.contains(usize::from(constant[0]));
        let mut turn = Turn {
            store,
            number: task.number as u8,
            batch,
            time: task.time,
            owns_constant,
            unknown_deletes: 0,
            incomplete: Vec::new(),
        };
        let mut writers: Vec<RowFileWriter<'_>> =
            operator.outputs.iter().map(|_| RowFileWriter::new(self, epoch, batch, Lifetime::Round)).collect();
        let mut outputs = Vec::new();
        for (schema, writer) in operator.outputs.iter().zip(&mut writers) {
            outputs.push(Output::new(schema.clone(), |rows| writer.add(rows)));
        }
        operator.run(&mut turn, &inputs, &mut outputs).await?;
        outputs.into_iter().try_for_each(|mut output| output.flush())?;
        if turn.unknown_deletes > 0 {
            epoch.count(batch, &task.step, Tally { unknown_deletes: turn.unknown_deletes, ..Tally::default() });
        }
        if !turn.incomplete.is_empty() {
            self.set_changes_aside(epoch, batch, &task.step, &turn.incomplete)?;
        }
        store.spill().await?;
        writers.into_iter().map(RowFileWriter::finish).collect()
    }

    pub(super) async fn seal_changes(&self, epoch: &Epoch, batch: u64, task: SealChanges) -> Result<Option<Sealed>> {
        let mut stores = epoch.change_stores.lock().await;
        let (store, _) = stores.get_mut(&task.step).ok_or_else(|| internal!("its state is not open"))?;
        store.begin_batch(batch);
        if let Some(until) = task.forgets_until {
            store.forget(until, task.time, has_rows).await?;
        }
        store.seal(task.waste).await
    }

    /// Each change as often as its weight says, with the sign of that.
    pub(super) fn diffs(&self, batches: Vec<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let mut room = self.budgets.query_pool;
        let diffs = |mut rows: RecordBatch| {
            let weights = rows.column_by_name(WEIGHT).and_then(|weights| weights.as_primitive_opt::<Int64Type>());
            let weights = weights.ok_or_else(|| internal!("changes have no weights"))?.values().clone();
            let count = weights.iter().fold(0_u64, |count, weight| count.saturating_add(weight.unsigned_abs()));
            if count > weights.len() as u64 {
                let bytes = count.saturating_mul((block::size_of_rows(&rows) / weights.len()) as u64);
                room = room.checked_sub(bytes).ok_or_else(|| {
                    out_of_memory!("a batch repeats its rows too often; raise readers.resources.limits.memory")
                })?;
                let copies = |(weight, row): (&i64, u32)| std::iter::repeat_n(row, weight.unsigned_abs() as usize);
                rows =
                    take_record_batch(&rows, &UInt32Array::from_iter_values(weights.iter().zip(0..).flat_map(copies)))?;
            }
            let weights = rows.remove_column(rows.schema_ref().index_of(WEIGHT)?);
            let signs: ArrayRef = Arc::new(weights.as_primitive::<Int64Type>().unary::<_, Int64Type>(i64::signum));
            with_more_columns(rows, vec![(DIFF_COLUMN, signs)])
        };
        batches.into_iter().map(diffs).collect()
    }
}
