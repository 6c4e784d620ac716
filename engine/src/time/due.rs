//! What a move of the watermark has made due. A cell is a span of panes, named by its end.

use std::collections::{BTreeMap, BTreeSet};

use weir_protocol::{Millis, Timestamp};

use crate::exec::Frame;

/// The ends in `(after, until]` of the windows that hold any of `panes`.
pub fn window_ends(
    frame: Frame,
    panes: &BTreeSet<Timestamp>,
    (mut after, until): (Timestamp, Timestamp),
) -> Vec<Timestamp> {
    let mut ends = Vec::new();
    for pane in panes {
        while let Some(end) = frame.next_showing(*pane, *pane, after).filter(|end| *end <= until) {
            ends.push(end);
            after = end;
        }
    }
    ends
}

/// Spans of `(after, until]` that cover `cells`, each within one. So no two rows of a span are `timeout`
/// apart, and a key can time out only before its first. The last span reaches `until`, for the keys that time out by
/// then. With `most_rows`, neighbours that have no more rows than that are joined.
pub fn slices(
    timeout: Millis,
    mut cells: BTreeMap<Timestamp, u64>,
    (after, until): (Timestamp, Timestamp),
    most_rows: Option<u64>,
) -> Vec<(Timestamp, Timestamp)> {
    cells.entry(until.round_up(timeout)).or_default();
    let mut slices: Vec<(Timestamp, Timestamp)> = Vec::new();
    let mut joined_rows = 0;
    for (cell, rows) in cells {
        let slice = (after.max(cell - timeout), until.min(cell));
        joined_rows += rows;
        match slices.last_mut() {
            _ if slice.0 >= slice.1 => {}
            Some(last) if most_rows.is_some_and(|most| joined_rows <= most) => last.1 = slice.1,
            _ => {
                slices.push(slice);
                joined_rows = rows;
            }
        }
    }
    slices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_windows_and_slices_with_rows_are_due_however_far_time_has_leapt() {
        let frame = Frame { length: Millis(30), slide: Millis(10) };
        let between = |after, until| (Timestamp(after), Timestamp(until));
        let years = 1 << 40;
        assert_eq!(
            window_ends(frame, &[-10, 10, 500, years].map(Timestamp).into(), between(0, years - 1)),
            [10, 20, 30, 500, 510, 520].map(Timestamp)
        );
        let cut = |most_rows| {
            slices(Millis(10), [(Timestamp(10), 6), (Timestamp(50), 5)].into(), between(3, 1_005), most_rows)
        };
        assert_eq!(cut(None), [between(3, 10), between(40, 50), between(1_000, 1_005)]);
        assert_eq!(cut(Some(10)), [between(3, 10), between(40, 1_005)]);
    }
}
