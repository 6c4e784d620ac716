//! `explode` repeats a row's other columns for each item, so a small row can take more memory than there is.

use std::ops::Range;

use datafusion::{
    arrow::array::{Array, AsArray, RecordBatch},
    common::Result,
    logical_expr::Unnest,
};
use serde::{Deserialize, Serialize};
use weir_formats::isolate::piece_of;
use weir_protocol::block::size_of_rows;

/// Several rows are exploded together only while their repeats take no more.
const PIECE_BYTES: usize = 4 << 20;

/// The columns of an `explode`'s input, by their names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Exploded {
    lists: Vec<String>,
    /// Only those whose values have no fixed size. The others make a row's repeats a few times as large as its list.
    repeated: Vec<String>,
    /// The column with the id of the row.
    pub blames: Option<String>,
}

/// Rows to explode together.
pub(super) struct Piece {
    pub rows: Range<usize>,
    /// What their repeats take, at most. For a single row it is exact.
    pub bytes: usize,
}

impl Exploded {
    /// `None` where repeats cannot grow large.
    pub(super) fn of(unnest: &Unnest) -> Option<Self> {
        let mut exploded = Self { lists: Vec::new(), repeated: Vec::new(), blames: None };
        for (place, field) in unnest.input.schema().fields().iter().enumerate() {
            if unnest.list_type_columns.iter().any(|(list, _)| *list == place) {
                exploded.lists.push(field.name().clone());
            } else if field.data_type().primitive_width().is_none() {
                exploded.repeated.push(field.name().clone());
            }
        }
        Some(exploded).filter(|exploded| !exploded.lists.is_empty() && !exploded.repeated.is_empty())
    }

    pub(super) fn pieces(&self, rows: &RecordBatch) -> Result<Vec<Piece>> {
        let named = |names: &[String]| {
            let fields = rows.schema_ref().fields().iter().enumerate();
            rows.project(
                &fields.filter(|(_, field)| names.contains(field.name())).map(|(place, _)| place).collect::<Vec<_>>(),
            )
        };
        let mut items = vec![1; rows.num_rows()];
        for list in named(&self.lists)?.columns().iter().filter_map(|list| list.as_list_opt::<i32>()) {
            for (row, length) in list.offsets().lengths().enumerate().filter(|(row, _)| list.is_valid(*row)) {
                items[row] = length.max(items[row]);
            }
        }
        let mut pieces = Vec::new();
        cut(&piece_of(&named(&self.repeated)?, 0..items.len())?, &items, 0, &mut pieces)?;
        Ok(pieces)
    }
}

/// `first` is the place of these rows in their batch.
fn cut(repeated: &RecordBatch, items: &[usize], first: usize, pieces: &mut Vec<Piece>) -> Result<()> {
    let rows = items.len();
    let bytes = size_of_rows(repeated).saturating_mul(items.iter().copied().max().unwrap_or(0));
    if rows <= 1 || bytes <= PIECE_BYTES {
        pieces.push(Piece { rows: first..first + rows, bytes });
        return Ok(());
    }
    for half in [0..rows / 2, rows / 2..rows] {
        cut(&piece_of(repeated, half.clone())?, &items[half.clone()], first + half.start, pieces)?;
    }
    Ok(())
}
