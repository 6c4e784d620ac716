//! Keeps the rows of each key's open sessions, and gives them when the watermark has closed one.
//!
//! A key's value has the first and the last pane of each open session, as little-endian numbers of eight bytes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use weir_protocol::{Millis, Result};

use super::{
    Output, Turn, VALUES,
    gather::{Fields, Keys, RowChanges},
};
use crate::state::fields::{next_field, read_whole};

const ROWS: u8 = VALUES + 1;

/// Its first pane, and its last.
type Session = [i64; 2];

/// The turn's time is the watermark.
pub(super) async fn run(
    turn: &mut Turn<'_>,
    width: usize,
    gap: Millis,
    inputs: &[Vec<RecordBatch>],
    output: &mut Output<'_>,
) -> Result<()> {
    let mut keys = Keys::default();
    let new = RowChanges::of(&inputs[0], width, &mut keys)?;
    for due in &inputs[1] {
        keys.add(due, width)?;
    }
    let (values, rows) = (keys.part(turn, VALUES), keys.part(turn, ROWS));
    rows.change(turn, &new).await?;

    let stored = values.values(turn).await?;
    let mut sessions: Vec<Vec<Session>> = keys.all().map(|slot| decode(stored.get(slot).unwrap_or_default())).collect();
    new.iter().for_each(|(slot, row, _)| sessions[slot as usize].push([pane_of(row); 2]));
    for (slot, sessions) in keys.all().zip(&mut sessions) {
        merge(sessions, gap);
        let open = sessions.split_off(sessions.partition_point(|[_, last]| last + gap.0 <= turn.time.0));
        let value: Vec<u8> = open.iter().flatten().flat_map(|pane| pane.to_le_bytes()).collect();
        let value = Some(&value[..]).filter(|value| !value.is_empty());
        if value != stored.get(slot) {
            values.put(turn, slot, stored.get(slot), value);
        }
    }

    let closed = sessions;
    let bounds = Bounds::of(&closed)?;
    let mut given = RowChanges::default();
    let closing = keys.all().filter(|slot| !closed[*slot as usize].is_empty()).collect();
    let mut written = Vec::new();
    rows.rows(turn, closing, u64::MAX, &mut |slot, row, count| {
        let pane = pane_of(row);
        let place = closed[slot].partition_point(|[_, last]| *last < pane);
        if place == closed[slot].len() {
            return Ok(());
        }
        given.push(slot as u32, -(count as i64), |out| out.extend_from_slice(row));
        written.clear();
        bounds.fields.write(bounds.first_of_slot[slot] + place, &mut written);
        (0..count).try_for_each(|_| output.add(&[&written, row], 1))
    })
    .await?;
    rows.change(turn, &given).await.map(drop)
}

/// The sessions of all slots, as two columns.
struct Bounds {
    fields: Fields,
    first_of_slot: Vec<usize>,
}

impl Bounds {
    fn of(sessions: &[Vec<Session>]) -> Result<Self> {
        let column = |end: usize| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(sessions.iter().flatten().map(|session| session[end])))
        };
        let first_of_slot =
            sessions.iter().scan(0, |next, of_slot| Some(std::mem::replace(next, *next + of_slot.len())));
        Ok(Self { fields: Fields::of(&[column(0), column(1)])?, first_of_slot: first_of_slot.collect() })
    }
}

fn pane_of(mut row: &[u8]) -> i64 {
    next_field(&mut row).map_or(0, read_whole) as i64
}

fn decode(value: &[u8]) -> Vec<Session> {
    let panes: Vec<i64> = value.as_chunks().0.iter().map(|pane| i64::from_le_bytes(*pane)).collect();
    panes.as_chunks().0.to_vec()
}

fn merge(sessions: &mut Vec<Session>, gap: Millis) {
    sessions.sort_unstable();
    sessions.dedup_by(|[first, last], [_, end]| {
        let joins = *first - *end <= gap.0;
        *end = if joins { (*end).max(*last) } else { *end };
        joins
    });
}
