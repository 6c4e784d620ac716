//! Finds the rows to blame when work on a whole batch has failed.

use std::ops::Range;

use datafusion::arrow::{
    array::{RecordBatch, UInt32Array},
    compute::take_record_batch,
    error::ArrowError,
};

/// Where one row in a hundred is bad, half of the pieces of this size are good.
const FIRST_PIECE_ROWS: usize = 64;

pub enum Piece<T, E> {
    /// What some rows in a run have given.
    Good(T),
    Bad {
        row: usize,
        error: E,
    },
}

/// Does `work` on pieces of `0..rows`, and halves each that fails. The pieces come in the order of their rows.
///
/// None need be bad: work may fail on rows together that it takes one by one.
pub fn isolate<T, E>(rows: usize, mut work: impl FnMut(Range<usize>) -> Result<T, E>) -> Vec<Piece<T, E>> {
    let first_pieces = (0..rows).step_by(FIRST_PIECE_ROWS).map(|start| start..rows.min(start + FIRST_PIECE_ROWS));
    let mut pending: Vec<Range<usize>> = first_pieces.rev().collect();
    let mut pieces = Vec::new();
    while let Some(range) = pending.pop() {
        match work(range.clone()) {
            Ok(result) => pieces.push(Piece::Good(result)),
            Err(error) if range.len() == 1 => pieces.push(Piece::Bad { row: range.start, error }),
            Err(_) => {
                let middle = range.start.midpoint(range.end);
                pending.extend([middle..range.end, range.start..middle]);
            }
        }
    }
    pieces
}

/// These rows alone. A mere slice of a list still holds the other rows' items, and a cast would meet those.
pub fn piece_of(batch: &RecordBatch, rows: Range<usize>) -> Result<RecordBatch, ArrowError> {
    if batch.schema_ref().fields().iter().any(|field| field.data_type().is_nested()) {
        take_record_batch(batch, &UInt32Array::from_iter_values(rows.map(|row| row as u32)))
    } else {
        Ok(batch.slice(rows.start, rows.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_comes_once_and_in_order_and_few_bad_ones_cost_few_passes() {
        let mut random = fastrand::Rng::with_seed(1);
        for (rows, one_in) in [(0, 1), (1, 1), (65, 1), (1_000, 7), (8_192, 100)] {
            let is_bad: Vec<bool> = (0..rows).map(|_| random.usize(..one_in) == 0).collect();
            let mut rows_tried = 0;
            let pieces = isolate(rows, |range| {
                rows_tried += range.len();
                if is_bad[range.clone()].contains(&true) { Err(()) } else { Ok(range) }
            });
            let found = pieces.into_iter().flat_map(|piece| match piece {
                Piece::Good(range) => range.map(|row| (row, false)).collect(),
                Piece::Bad { row, .. } => vec![(row, true)],
            });
            assert!(found.eq(is_bad.into_iter().enumerate()));
            assert!(one_in < 100 || rows_tried < 3 * rows, "{rows_tried}");
        }
    }
}
