//! Rows as a Parquet file has them, on their way into the job's schema.

use std::{ops::Range, sync::Arc};

use datafusion::arrow::{
    array::{ArrayRef, RecordBatch},
    compute::concat_batches,
};
use weir_crds::memory::MAX_RECORD_BYTES;
use weir_protocol::{Error, Result, bad_row, block};

use super::fit::Fit;
use crate::{
    encode,
    isolate::{Piece, isolate, piece_of},
    settings::Settings,
};

/// A chunk of several rows holds no more.
const CHUNK_BYTES: usize = 2 << 20;

pub(super) struct Layout {
    pub settings: Settings,
    /// One for each of the schema's columns.
    pub supplies: Vec<Supply>,
}

/// Where a column's values are.
pub(super) enum Supply {
    /// In the file, under this name.
    Stored(String),
    /// A batch's worth of its folder's value, or of nulls.
    Constant(ArrayRef),
}

#[derive(Clone)]
pub struct StoredRows {
    batch: RecordBatch,
    layout: Arc<Layout>,
}

/// A row that does not fit the schema.
pub struct Misfit {
    pub row: usize,
    pub error: Error,
    /// As JSON, unless it is too large or has a type that JSON lacks.
    pub values: Option<Vec<u8>>,
}

impl StoredRows {
    pub(super) fn cut(batch: RecordBatch, layout: Arc<Layout>) -> Vec<Result<Self>> {
        let rows = batch.num_rows();
        if rows <= 1 || block::size_of_rows(&batch) <= CHUNK_BYTES {
            return vec![Ok(Self { batch, layout })];
        }
        let cut = |half| match piece_of(&batch, half) {
            Ok(half) => Self::cut(half, layout.clone()),
            Err(error) => vec![Err(error.into())],
        };
        [0..rows / 2, rows / 2..rows].into_iter().flat_map(cut).collect()
    }

    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn part(&self, rows: Range<usize>) -> Result<Self> {
        let batch = if rows.len() == self.rows() { self.batch.clone() } else { piece_of(&self.batch, rows)? };
        Ok(Self { batch, layout: self.layout.clone() })
    }

    /// Fails if any row does not fit.
    pub fn fit(&self) -> Result<RecordBatch> {
        if self.is_too_large() {
            return Err(bad_row!("it is larger than 16 MiB"));
        }
        let Layout { settings, supplies } = &*self.layout;
        let columns = settings.columns.iter().zip(supplies).map(|(column, supply)| match supply {
            Supply::Stored(name) => Fit::new(column, &settings.times).column(&self.batch[name.as_str()], column),
            Supply::Constant(values) => Ok(values.slice(0, self.rows())),
        });
        let columns = columns.collect::<Result<_, _>>()?;
        RecordBatch::try_new(crate::schema(&settings.columns), columns).map_err(Error::refused)
    }

    /// The rows that fit, and the others.
    pub fn sort_out(&self) -> Result<(RecordBatch, Vec<Misfit>)> {
        if let Ok(rows) = self.fit() {
            return Ok((rows, Vec::new()));
        }
        let mut good = Vec::new();
        let mut misfits = Vec::new();
        for piece in isolate(self.rows(), |range| self.part(range)?.fit()) {
            match piece {
                Piece::Good(rows) => good.push(rows),
                Piece::Bad { row, error } => {
                    let json =
                        if self.is_too_large() { None } else { encode::evidence(&self.batch.slice(row, 1)).ok() };
                    misfits.push(Misfit { row, error, values: json.map(|json| json.value(0).to_vec()) });
                }
            }
        }
        Ok((concat_batches(&crate::schema(&self.layout.settings.columns), &good)?, misfits))
    }

    fn is_too_large(&self) -> bool {
        self.rows() == 1 && block::size_of_rows(&self.batch) > MAX_RECORD_BYTES
    }
}
