//! Joins one batch of a stream's rows with a table's index. The result keeps their order, and comes in pieces.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, UInt32Array, new_null_array},
        compute::take,
        datatypes::SchemaRef,
    },
    common::{Result, internal_datafusion_err},
    physical_plan::ExecutionPlan,
};
use weir_formats::{BATCH_ROWS, types::with_columns};

use super::{
    Kind,
    index::{Fetched, TableIndex},
    node::TableJoinExec,
};

pub(super) struct Probe {
    join: Arc<TableJoinExec>,
    index: Arc<TableIndex>,
    rows: RecordBatch,
    keys: Option<BinaryArray>,
    /// The table's rows for the stream's up to some place, and that place.
    table: Option<(Fetched, usize)>,
    /// The first of the stream's rows that may have more pairs.
    row: usize,
    /// Set if it has had some already: the table's row for its next, and whether any has met the condition.
    resumes_at: Option<u32>,
    has_matched: bool,
}

/// A row of the stream, and one of the table or none.
type Pair = (u32, Option<u32>);

impl Iterator for Probe {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.row < self.rows.num_rows() {
            match self.next_piece() {
                Ok(piece) if piece.num_rows() == 0 => {}
                Ok(piece) => return Some(Ok(piece)),
                Err(error) => {
                    self.row = self.rows.num_rows();
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

impl Probe {
    pub fn new(join: Arc<TableJoinExec>, index: Arc<TableIndex>, rows: RecordBatch) -> Self {
        Self { join, index, rows, keys: None, table: None, row: 0, resumes_at: None, has_matched: false }
    }

    fn next_piece(&mut self) -> Result<RecordBatch> {
        let keys = match &self.keys {
            Some(keys) => keys.clone(),
            None => self.keys.insert(self.index.keys_of(&self.rows, &self.join.spec.stream_key)?).clone(),
        };
        let (table, end) = match self.table.take() {
            Some((table, end)) if self.row < end && (self.resumes_at.is_some() || table.next.is_none()) => (table, end),
            last => {
                let last = last.map(|(table, _)| table);
                // Keys with many rows fill a page soon, and each try with too many keys reads one in vain.
                let count = last.as_ref().map_or(usize::MAX, |last| 2 * last.count).min(keys.len() - self.row);
                let from = last.and_then(|last| last.next);
                let table = self.index.rows_for(&keys.slice(self.row, count), from, self.needs_one())?;
                let end = self.row + table.count;
                (table, end)
            }
        };
        let first = self.row;
        let mut pairs = self.next_pairs(&keys, &table, end);
        let rows = &table.rows.rows;
        self.apply_condition(&mut pairs, rows)?;
        let pairs = self.by_kind(first, pairs);
        let piece = self.combine(&pairs, rows, self.join.spec.output.iter().copied(), self.join.schema());
        self.table = Some((table, end));
        piece
    }

    fn needs_one(&self) -> bool {
        matches!(self.join.spec.kind, Kind::Semi | Kind::Anti) && self.join.condition.is_none()
    }

    fn next_pairs(&mut self, keys: &BinaryArray, table: &Fetched, end: usize) -> Vec<Pair> {
        let needs_one = self.needs_one();
        let mut pairs = Vec::with_capacity((end - self.row).min(BATCH_ROWS));
        while self.row < end && pairs.len() < BATCH_ROWS {
            let first = || if keys.is_valid(self.row) { table.rows.first(keys.value(self.row)) } else { None };
            if let Some(found) = self.resumes_at.or_else(first) {
                pairs.push((self.row as u32, Some(found)));
                self.resumes_at = table.rows.next(found).filter(|_| !needs_one);
            }
            match (self.resumes_at, table.next) {
                (Some(_), _) => {}
                (None, Some(_)) => break,
                (None, None) => self.row += 1,
            }
        }
        pairs
    }

    fn apply_condition(&self, pairs: &mut Vec<Pair>, table: &RecordBatch) -> Result<()> {
        let Some(condition) = self.join.condition.as_ref().filter(|_| !pairs.is_empty()) else { return Ok(()) };
        let both = self.join.both.clone();
        let verdicts = condition.evaluate(&self.combine(pairs, table, 0..both.fields().len(), both)?)?;
        let verdicts = verdicts.into_array(pairs.len())?;
        if verdicts.logical_null_count() == verdicts.len() {
            pairs.clear();
            return Ok(());
        }
        let verdicts =
            verdicts.as_boolean_opt().ok_or_else(|| internal_datafusion_err!("a condition is not boolean"))?;
        let mut verdicts = verdicts.iter();
        pairs.retain(|_| verdicts.next() == Some(Some(true)));
        Ok(())
    }

    /// `matches` are those of the rows from `first` on. Only a row that has had all its pairs can be unmatched.
    fn by_kind(&mut self, first: usize, matches: Vec<Pair>) -> Vec<Pair> {
        let kind = self.join.spec.kind;
        if kind == Kind::Inner {
            return matches;
        }
        let mut matches = matches.into_iter().peekable();
        let mut result = Vec::new();
        for row in first as u32..=self.row as u32 {
            while let Some(pair) = matches.next_if(|(of, _)| *of == row) {
                self.has_matched = true;
                if kind == Kind::Outer {
                    result.push(pair);
                }
            }
            if row < self.row as u32 && std::mem::take(&mut self.has_matched) == (kind == Kind::Semi) {
                result.push((row, None));
            }
        }
        result
    }

    fn combine(
        &self,
        pairs: &[Pair],
        table: &RecordBatch,
        places: impl Iterator<Item = usize>,
        schema: SchemaRef,
    ) -> Result<RecordBatch> {
        let of_stream = UInt32Array::from_iter_values(pairs.iter().map(|(row, _)| *row));
        let of_table: UInt32Array = pairs.iter().map(|(_, row)| *row).collect();
        let is_slice = !pairs.is_empty() && of_stream.values().windows(2).all(|rows| rows[0] + 1 == rows[1]);
        let column = |place: usize| -> Result<ArrayRef> {
            Ok(match place.checked_sub(self.rows.num_columns()) {
                None if is_slice => self.rows.column(place).slice(pairs[0].0 as usize, pairs.len()),
                None => take(self.rows.column(place), &of_stream, None)?,
                Some(place) if table.num_rows() == 0 => new_null_array(table.column(place).data_type(), pairs.len()),
                Some(place) => take(table.column(place), &of_table, None)?,
            })
        };
        with_columns(&schema, places.map(column).collect::<Result<_>>()?, pairs.len())
    }
}
