//! Keeps the last row of each key of a source, since a change need not say what it replaces.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use weir_formats::changes::UNAVAILABLE;
use weir_protocol::{Result, internal};

use super::{
    Output, Turn, VALUES,
    gather::{Fields, Keys, weights},
};
use crate::state::fields::{next_field, write_bytes, write_null};

/// A version's number is that of its batch, and in so many bits its place among its key's records there. A last bit
/// says that the key had no row before it.
const VERSION_BITS: u32 = 26;

struct Record {
    slot: u32,
    /// In the order of the batch's records.
    place: i64,
    batch: usize,
    row: usize,
    /// `None` for a delete that only repeats the one before it.
    deletes: Option<bool>,
}

pub(super) async fn run(
    turn: &mut Turn<'_>,
    width: usize,
    has_placeholders: bool,
    input: &[RecordBatch],
    outputs: &mut [Output<'_>],
) -> Result<()> {
    let mut keys = Keys::default();
    let mut records = Vec::new();
    // By batch: the rows, and when and whether they delete.
    let mut columns = Vec::new();
    let mut row_width = 0;
    for (batch, rows) in input.iter().enumerate() {
        let end = rows.num_columns() - 3;
        let deletes =
            rows.column(end + 1).as_boolean_opt().ok_or_else(|| internal!("changes do not say what they delete"))?;
        row_width = end - width;
        columns.push((Fields::of(&rows.columns()[width..end])?, Fields::after(end, rows)?));
        for (row, (slot, place)) in keys.add(rows, width)?.into_iter().zip(weights(rows)?).enumerate() {
            records.push(Record {
                slot,
                place: *place,
                batch,
                row,
                deletes: deletes.is_valid(row).then(|| deletes.value(row)),
            });
        }
    }
    records.sort_unstable_by_key(|record| (record.slot, record.place));
    let part = keys.part(turn, VALUES);
    let stored = part.values(turn).await?;

    let mut written = Vec::new();
    for records in records.chunk_by(|a, b| a.slot == b.slot) {
        let slot = records[0].slot;
        let old = stored.get(slot);
        // An edit may have added columns.
        let before = old.and_then(|old| completed(old, None, row_width));
        let mut present = before.clone();
        for (Record { batch, row, deletes, .. }, number) in records.iter().zip(turn.batch << VERSION_BITS..) {
            let (fields, marks) = &columns[*batch];
            turn.unknown_deletes += u64::from(*deletes == Some(true) && present.is_none());
            let earlier = present.take();
            if *deletes == Some(false) {
                written.clear();
                fields.write(*row, &mut written);
                present = completed(&written, has_placeholders.then_some(earlier.as_deref()), row_width);
                if present.is_none() {
                    let own: Vec<usize> = (width..width + row_width).collect();
                    turn.incomplete.push(input[*batch].slice(*row, 1).project(&own)?);
                }
            }
            if let Some((versions, version)) = outputs.get_mut(1).zip(present.as_ref().or(earlier.as_ref())) {
                written.clear();
                marks.write(*row, &mut written);
                versions.add(&[version, &written], (number << 1) as i64 | i64::from(earlier.is_none()))?;
            }
        }
        if present != before {
            part.put(turn, slot, old, present.as_deref());
            for (row, weight) in [(before, -1), (present, 1)] {
                row.map_or(Ok(()), |row| outputs[0].add(&[&row], weight))?;
            }
        }
    }
    Ok(())
}

/// The row with `width` fields. With `earlier`, a value that its record has left out comes from that row,
/// and without such a row there is no result.
fn completed(mut row: &[u8], mut earlier: Option<Option<&[u8]>>, width: usize) -> Option<Vec<u8>> {
    let mut whole = Vec::with_capacity(row.len());
    for _ in 0..width {
        let known = earlier.as_mut().map(|earlier| earlier.as_mut().map(next_field));
        let field = match (next_field(&mut row), known) {
            (Some(value), Some(known)) if value == UNAVAILABLE.as_bytes() => known?,
            (field, _) => field,
        };
        match field {
            Some(value) => write_bytes(value, &mut whole),
            None => write_null(&mut whole),
        }
    }
    Some(whole)
}
