//! Keeps the last row of each key of a source, since a change need not say what it replaces.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use weir_formats::changes::UNAVAILABLE;
use weir_protocol::{Result, internal};

use super::{
    Output, Turn, VALUES,
    gather::{Fields, Keys, weights},
};
use crate::state::fields::{next_field, write_bytes, write_null};

pub(super) async fn run(
    turn: &mut Turn<'_>,
    width: usize,
    has_placeholders: bool,
    input: &[RecordBatch],
    output: &mut Output<'_>,
) -> Result<()> {
    let mut keys = Keys::default();
    // Each record's slot, its place in the order, its batch and row unless it deletes, and whether it is to be counted.
    let mut records = Vec::new();
    let mut columns = Vec::new();
    let mut row_width = 0;
    for (batch, rows) in input.iter().enumerate() {
        let end = rows.num_columns() - 2;
        let deletes =
            rows.column(end).as_boolean_opt().ok_or_else(|| internal!("changes do not say what they delete"))?;
        row_width = end - width;
        columns.push(Fields::of(&rows.columns()[width..end])?);
        for (row, (slot, place)) in keys.add(rows, width)?.into_iter().zip(weights(rows)?).enumerate() {
            records.push((
                slot,
                *place,
                (deletes.is_valid(row) && !deletes.value(row)).then_some((batch, row)),
                deletes.is_valid(row),
            ));
        }
    }
    records.sort_unstable();
    let part = keys.part(turn, VALUES);
    let stored = part.values(turn).await?;

    let mut written = Vec::new();
    for records in records.chunk_by(|a, b| a.0 == b.0) {
        let slot = records[0].0;
        let old = stored.get(slot);
        // An edit may have added columns.
        let before = old.and_then(|old| completed(old, None, row_width));
        let mut present = before.clone();
        for (.., record, is_counted) in records {
            turn.unknown_deletes += u64::from(*is_counted && record.is_none() && present.is_none());
            let earlier = present.take();
            if let Some((batch, row)) = record {
                written.clear();
                columns[*batch].write(*row, &mut written);
                let earlier = has_placeholders.then_some(earlier.as_deref());
                present = completed(&written, earlier, row_width);
                if present.is_none() {
                    let own: Vec<usize> = (width..width + row_width).collect();
                    turn.incomplete.push(input[*batch].slice(*row, 1).project(&own)?);
                }
            }
        }
        if present != before {
            part.put(turn, slot, old, present.as_deref());
            for (row, weight) in [(before, -1), (present, 1)] {
                row.map_or(Ok(()), |row| output.add(&[&row], weight))?;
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
