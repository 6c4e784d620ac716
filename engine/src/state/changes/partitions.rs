//! The two ends of a query that is worked out anew for each key that has changed.
//!
//! Its earlier results are stored, and not worked out again, since ties and floats need not come out the same twice.

use datafusion::arrow::{array::RecordBatch, compute::SortOptions};
use weir_protocol::Result;

use super::{
    Output, Turn, VALUES,
    gather::{Fields, Keys, RowChanges, canonical, slots_of, weights},
    order,
};

pub(super) const ROWS: u8 = VALUES + 1;

pub(super) struct Partitions<'a> {
    pub width: usize,
    pub order: &'a [SortOptions],
    /// The query needs no more of a key's rows than so many.
    pub first: Option<u64>,
    pub retracts: bool,
    pub is_global: bool,
}

impl Partitions<'_> {
    pub async fn run(&self, turn: &mut Turn<'_>, input: &[RecordBatch], outputs: &mut [Output<'_>]) -> Result<()> {
        let mut keys = Keys::default();
        if self.is_global && turn.owns_constant {
            keys.add_constant()?;
        }
        let changes = ordered(input, self.width, self.order, &mut keys)?;
        let part = keys.part(turn, ROWS);
        let mut changed = slots_of(&part.change(turn, &changes).await?);
        // Its row for no rows may not have been given yet.
        if self.is_global && keys.len() > 0 && changed.is_empty() && !part.are_filled(turn, vec![0]).await?[0] {
            changed.push(0);
        }
        changed.iter().try_for_each(|slot| outputs[1].add(&[keys.fields(*slot)], 1))?;

        // Where no row ever goes, those behind the first can never be needed.
        let first = self.first.unwrap_or(u64::MAX);
        let most = if self.retracts { first } else { u64::MAX };
        let mut left = vec![first; keys.len()];
        let mut needless = RowChanges::default();
        part.rows(turn, changed, most, &mut |slot, row, count| {
            let given = count.min(left[slot]);
            left[slot] -= given;
            if given < count {
                needless.push(slot as u32, given as i64 - count as i64, |out| out.extend_from_slice(row));
            }
            (0..given).try_for_each(|_| outputs[0].add(&[keys.fields(slot as u32), order::fields_of(row)], 1))
        })
        .await?;
        part.change(turn, &needless).await.map(drop)
    }
}

/// The rows without their keys, each after the bytes of its order. The columns of that follow the key.
pub(super) fn ordered(
    input: &[RecordBatch],
    width: usize,
    options: &[SortOptions],
    keys: &mut Keys,
) -> Result<RowChanges> {
    let mut changes = RowChanges::for_rows_of(input);
    let mut field = Vec::new();
    for rows in input {
        let by = &rows.columns()[width..][..options.len()];
        let by_fields = by.iter().map(|column| Fields::of(&[canonical(column)?])).collect::<Result<Vec<_>>>()?;
        let fields = Fields::after(width + by.len(), rows)?;
        for (row, (slot, weight)) in keys.add(rows, width)?.into_iter().zip(weights(rows)?).enumerate() {
            changes.push(slot, *weight, |out| {
                let start = out.len();
                for ((column, by_field), options) in by.iter().zip(&by_fields).zip(options) {
                    field.clear();
                    by_field.write(row, &mut field);
                    order::write(&field, column.data_type(), *options, out);
                }
                let fields_at = out.len();
                fields.write(row, out);
                order::end_row(start, fields_at, out);
            });
        }
    }
    Ok(changes)
}

pub(super) async fn replace(
    turn: &mut Turn<'_>,
    width: usize,
    inputs: &[Vec<RecordBatch>],
    output: &mut Output<'_>,
) -> Result<()> {
    let mut keys = Keys::default();
    for changed in &inputs[0] {
        keys.add(changed, width)?;
    }
    let changed = keys.all();
    let mut changes = RowChanges::of(&inputs[1], width, &mut keys)?;
    // An aggregate without GROUP BY gives a row even if nothing has changed.
    changes.retain(|slot| changed.contains(&slot));
    let part = keys.part(turn, ROWS);
    part.rows(turn, changed.collect(), u64::MAX, &mut |slot, row, count| {
        changes.push(slot as u32, -(count as i64), |out| out.extend_from_slice(row));
        Ok(())
    })
    .await?;
    part.change(turn, &changes).await?.iter().try_for_each(|change| output.add(&[change.row], change.weight()))
}
