//! Reads some panes of a window's files.

use std::{collections::BTreeMap, sync::Arc};

use datafusion::arrow::{
    array::{AsArray, BooleanArray, Int64Array, RecordBatch},
    compute::filter_record_batch,
    datatypes::Int64Type,
};
use weir_protocol::{ErrorKind, Millis, Result, Subject, Timestamp, block, data_loss, envelope::Kind, internal};

use super::{Executor, epoch::Epoch};
use crate::exec::{Frame, InputSplit, PANE, Peer};

impl Executor {
    /// `holder` is the peer that the split was meant for.
    pub(super) async fn panes(
        &self,
        epoch: &Epoch,
        holder: Option<&Peer>,
        split: &InputSplit,
    ) -> Result<Vec<RecordBatch>> {
        let (InputSplit::Panes { file, after, until } | InputSplit::Windows { file, after, until, .. }) = split else {
            return Err(internal!("a split has no panes"));
        };
        let within = |rows: &RecordBatch| {
            let rows = match split {
                InputSplit::Windows { frame, nth, .. } => &in_window(rows, *frame, *nth)?,
                _ => rows,
            };
            let is_wanted = BooleanArray::from_unary(panes_of(rows)?, |pane| after.0 < pane && pane <= until.0);
            Ok(filter_record_batch(rows, &is_wanted)?)
        };
        self.stored_rows(epoch, holder, file).await?.iter().map(within).collect()
    }

    /// The cells of this size that hold any of the splits' panes: the rows of each, by its end.
    pub(super) async fn cells(
        &self,
        epoch: &Epoch,
        splits: &[InputSplit],
        cell_length: Millis,
    ) -> Result<BTreeMap<Timestamp, u64>> {
        let mut cells = BTreeMap::new();
        for split in splits {
            for rows in self.panes(epoch, None, split).await? {
                let mut panes = &panes_of(&rows)?.values()[..];
                while let Some(first) = panes.first() {
                    let end = Timestamp(*first).round_up(cell_length);
                    let count =
                        panes.iter().take_while(|pane| (end - cell_length).0 < **pane && **pane <= end.0).count();
                    *cells.entry(end).or_default() += count as u64;
                    panes = &panes[count.max(1)..];
                }
            }
        }
        Ok(cells)
    }

    pub(super) async fn stored_rows(
        &self,
        epoch: &Epoch,
        holder: Option<&Peer>,
        file: &str,
    ) -> Result<Vec<RecordBatch>> {
        let copy = self.scratch.read(&epoch.local(file)).ok().and_then(|copy| block::decode(Kind::Rows, &copy).ok());
        if let Some(rows) = copy {
            return Ok(rows);
        }
        // A file of this batch may not be in the checkpoint yet. Then its holder has written it, and has a copy.
        if let Some(holder) = holder.filter(|holder| holder.reader != self.reader) {
            match self.rows_of(epoch, holder, file.rsplit('/').next().unwrap_or_default()).await {
                Err(error) if error.kind() == ErrorKind::Local => {}
                rows => return rows,
            }
        }
        let checkpoint = epoch.checkpoint()?;
        let rows = checkpoint.timed(checkpoint.read_rows(Kind::Rows, file)).await?;
        if !rows.is_empty() {
            // The copy only saves time, and another scan may be making it too.
            let _ = self.scratch.write(&epoch.local(file), &block::encode_rows(&rows)?);
        }
        Ok(rows)
    }
}

pub(super) fn panes_of(rows: &RecordBatch) -> Result<&Int64Array> {
    let panes = rows.column_by_name(PANE).and_then(|panes| panes.as_primitive_opt::<Int64Type>());
    panes.ok_or_else(|| data_loss!("a window's file has no panes").about(Subject::Checkpoint))
}

/// Puts the end of each row's `nth` window in place of its pane. A row with fewer windows gets one that is never
/// wanted.
fn in_window(rows: &RecordBatch, frame: Frame, nth: i64) -> Result<RecordBatch> {
    let ends: Int64Array = panes_of(rows)?.unary(|pane| {
        let pane = Timestamp(pane);
        let end = pane.round_up(frame.slide) + frame.slide * nth;
        if end - frame.length < pane { end.0 } else { Timestamp::MIN.0 }
    });
    let mut columns = rows.columns().to_vec();
    columns[rows.schema_ref().index_of(PANE)?] = Arc::new(ends);
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}
