//! Reads some panes of a window's files.

use std::{collections::BTreeSet, sync::Arc};

use datafusion::{
    arrow::{
        array::{AsArray, BooleanArray, Int64Array, RecordBatch},
        compute::filter_record_batch,
        datatypes::Int64Type,
    },
    common::{DataFusionError, Result, exec_datafusion_err, internal_err},
};
use weir_protocol::{block, envelope::Kind};

use super::{Executor, epoch::Epoch};
use crate::{
    plan::Piece,
    window::{Frame, PANE, round_up},
};

impl Executor {
    pub(super) async fn panes(&self, epoch: &Epoch, piece: &Piece) -> Result<Vec<RecordBatch>> {
        let (Piece::Panes { file, after_ms, until_ms } | Piece::Windows { file, after_ms, until_ms, .. }) = piece
        else {
            return internal_err!("a piece has no panes");
        };
        let within = |rows: &RecordBatch| {
            let rows = match piece {
                Piece::Windows { frame, nth, .. } => &in_window(rows, *frame, *nth)?,
                _ => rows,
            };
            let is_wanted = BooleanArray::from_unary(panes_of(rows)?, |pane| *after_ms < pane && pane <= *until_ms);
            Ok(filter_record_batch(rows, &is_wanted)?)
        };
        self.stored_rows(epoch, file).await?.iter().map(within).collect()
    }

    /// The ends of the cells of this size that hold any of the pieces' panes.
    pub(super) async fn cells(&self, epoch: &Epoch, pieces: &[Piece], cell_ms: i64) -> Result<BTreeSet<i64>> {
        let (mut cells, mut last) = (BTreeSet::new(), 0..0);
        for piece in pieces {
            for rows in self.panes(epoch, piece).await? {
                for pane_ms in panes_of(&rows)?.values() {
                    if !last.contains(&(pane_ms - 1)) {
                        let end_ms = round_up(*pane_ms, cell_ms);
                        last = end_ms - cell_ms..end_ms;
                        cells.insert(end_ms);
                    }
                }
            }
        }
        Ok(cells)
    }

    async fn stored_rows(&self, epoch: &Epoch, file: &str) -> Result<Vec<RecordBatch>> {
        let copy = self.scratch.read(&epoch.local(file)).ok().and_then(|copy| block::decode(Kind::Rows, &copy).ok());
        if let Some(rows) = copy {
            return Ok(rows);
        }
        let rows = self
            .checkpoint()?
            .read_rows(Kind::Rows, file)
            .await
            .map_err(|damage| DataFusionError::Execution(damage.0))?;
        if let Some(first) = rows.first() {
            // The copy only saves time, and another scan may be making it too.
            let _ = self.scratch.write(&epoch.local(file), &block::encode(Kind::Rows, &first.schema(), &rows)?);
        }
        Ok(rows)
    }
}

fn panes_of(rows: &RecordBatch) -> Result<&Int64Array> {
    let panes = rows.column_by_name(PANE).and_then(|panes| panes.as_primitive_opt::<Int64Type>());
    panes.ok_or_else(|| exec_datafusion_err!("checkpoint: a window's file has no panes"))
}

/// Puts the end of each row's `nth` window in place of its pane. A row with fewer windows gets one that is never
/// wanted.
fn in_window(rows: &RecordBatch, frame: Frame, nth: i64) -> Result<RecordBatch> {
    let ends: Int64Array = panes_of(rows)?.unary(|pane_ms| {
        let end_ms = round_up(pane_ms, frame.slide_ms) + nth * frame.slide_ms;
        if end_ms - frame.length_ms < pane_ms { end_ms } else { i64::MIN }
    });
    let mut columns = rows.columns().to_vec();
    columns[rows.schema_ref().index_of(PANE)?] = Arc::new(ends);
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}
