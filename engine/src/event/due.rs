//! What a move of the watermark has made due. A cell is a span of panes, named by its end.

use std::collections::BTreeSet;

use crate::window::{Frame, round_up};

/// The ends in `(after_ms, until_ms]` of the windows that hold any of `panes`.
pub(super) fn window_ends(frame: Frame, panes: &BTreeSet<i64>, (mut after_ms, until_ms): (i64, i64)) -> Vec<i64> {
    let mut ends = Vec::new();
    for pane_ms in panes {
        while let Some(end_ms) = frame.next_showing(*pane_ms, *pane_ms, after_ms).filter(|end_ms| *end_ms <= until_ms) {
            ends.push(end_ms);
            after_ms = end_ms;
        }
    }
    ends
}

/// Spans of `(after_ms, until_ms]` that cover `cells`, each within one. So no two rows of a span are `timeout_ms`
/// apart, and a key can time out only before its first. The last span reaches `until_ms`, for the keys that time out by
/// then.
pub(super) fn slices(timeout_ms: i64, cells: &BTreeSet<i64>, (after_ms, until_ms): (i64, i64)) -> Vec<(i64, i64)> {
    let mut cells = cells.clone();
    cells.insert(round_up(until_ms, timeout_ms));
    let slices = cells.into_iter().map(|cell_ms| (after_ms.max(cell_ms - timeout_ms), until_ms.min(cell_ms)));
    slices.filter(|(after_ms, until_ms)| after_ms < until_ms).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_windows_and_slices_with_rows_are_due_however_far_time_has_leapt() {
        let (frame, years) = (Frame { length_ms: 30, slide_ms: 10 }, 1 << 40);
        assert_eq!(window_ends(frame, &[-10, 10, 500, years].into(), (0, years - 1)), [10, 20, 30, 500, 510, 520]);
        assert_eq!(slices(10, &[10, 50].into(), (3, 1_005)), [(3, 10), (40, 50), (1_000, 1_005)]);
    }
}
