//! Keeps the rows that later ones can have in their frames. Rows come in the order of their time, and never go.

use datafusion::arrow::{array::RecordBatch, compute::SortOptions, datatypes::DataType};
use weir_protocol::Result;

use super::{
    Output, Trail, Turn, VALUES,
    gather::{Keys, RowChanges},
    order,
};
use crate::state::fields::{next_field, read_whole};

const ROWS: u8 = VALUES + 1;
const NEWEST_FIRST: SortOptions = SortOptions { descending: true, nulls_first: false };

pub(super) async fn run(
    turn: &mut Turn<'_>,
    width: usize,
    trail: Option<Trail>,
    input: &[RecordBatch],
    output: &mut Output<'_>,
) -> Result<()> {
    let mut keys = Keys::default();
    let mut new = RowChanges::default();
    for (slot, fields, weight) in RowChanges::of(input, width, &mut keys)?.iter() {
        output.add(&[fields], weight)?;
        new.push(slot, weight, |out| {
            let start = out.len();
            order::write(fields, &DataType::Int64, NEWEST_FIRST, out);
            let fields_at = out.len();
            out.extend_from_slice(fields);
            order::end_row(start, fields_at, out);
        });
    }
    let part = keys.part(turn, ROWS);
    let mut give = |_, row: &[u8], count| (0..count).try_for_each(|_| output.add(&[order::fields_of(row)], 0));
    part.rows(turn, keys.all().collect(), u64::MAX, &mut give).await?;
    part.change(turn, &new).await?;

    let Some(trail) = trail else { return Ok(()) };
    let mut walks = vec![Walk::default(); keys.len()];
    let mut needless = RowChanges::default();
    part.rows(turn, keys.all().collect(), u64::MAX, &mut |slot, row, count| {
        let time = next_field(&mut order::fields_of(row)).map_or(0, read_whole);
        if !walks[slot].keeps(time, count, trail) {
            needless.push(slot as u32, -(count as i64), |out| out.extend_from_slice(row));
        }
        Ok(())
    })
    .await?;
    part.change(turn, &needless).await.map(drop)
}

/// Goes through a key's rows, from the newest.
#[derive(Clone, Default)]
struct Walk {
    rows: u64,
    /// Those of the newest row, and of the last that is kept.
    times: Option<(i128, i128)>,
}

impl Walk {
    /// Rows of one time stay or go together, since the query may order them by further columns.
    fn keeps(&mut self, time: i128, count: u64, trail: Trail) -> bool {
        let (newest, last) = self.times.unwrap_or((time, time));
        let is_kept = time == last || self.rows < trail.rows || newest - time <= i128::from(trail.micros);
        self.rows += count;
        self.times = Some((newest, if is_kept { time } else { last }));
        is_kept
    }
}
