//! Has the executors fetch a batch's records from a source that has no receiver.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use weir_protocol::commit::Progress;

use crate::{
    executor::{Fetched, Task},
    format::Origin,
    plan::{Piece, Round},
    tracker::{Appetite, Extent, Tracker},
};

const ORDERS_AT_ONCE_FOR_EACH_READER: usize = 4;

/// Ranges are cut when the batch starts, at the rate that the batch before it left.
pub(super) struct Ranged {
    pub tracker: Arc<dyn Tracker>,
    pub from: Progress,
    pub extent: Arc<Extent>,
    pub appetite: Appetite,
}

#[derive(Debug)]
pub(super) struct Intake {
    /// Each with the peer that is to decode it.
    pub pieces: Vec<(usize, Piece)>,
    pub files: Vec<String>,
    pub progress: Progress,
    pub records: u64,
    /// The limit left records behind.
    pub held_back: bool,
    /// The longest that an executor waited for its own decoding.
    pub decoding: Duration,
}

impl Ranged {
    pub async fn fetch(&self, source: &str, columns: &[String], round: &Round<'_>) -> Result<Option<Intake>, String> {
        let cut = self.tracker.cut(&self.from, &self.extent, self.appetite).await;
        let Some(ranges) = cut.map_err(|cause| format!("source {source}: {cause}"))? else { return Ok(None) };
        let peers = round.peers();
        let calls = ranges.orders.into_iter().map(|(peer, order)| async move {
            let task = Task::Fetch { source: source.to_owned(), columns: columns.to_vec(), order };
            Ok::<_, String>((peer, round.perform(&peers[peer], task).await?))
        });
        let answers = stream::iter(calls.collect::<Vec<_>>()).buffered(ORDERS_AT_ONCE_FOR_EACH_READER * peers.len());
        let answers: Vec<(usize, Fetched)> = answers.try_collect().await?;

        let (progress, held_back) = (ranges.progress, ranges.held_back);
        let decoding = answers.iter().map(|(_, fetched)| fetched.decoding).max().unwrap_or_default();
        let (mut intake, mut moved) =
            (Intake { pieces: Vec::new(), files: Vec::new(), progress, records: 0, held_back, decoding }, 0);
        for (holder, fetched) in answers {
            // A large file's blocks are shared out.
            for (index, file) in fetched.blocks.iter().enumerate() {
                let piece = Piece::Fetched { holder, file: file.clone(), origin: fetched.origin.clone() };
                intake.pieces.push(((holder + index) % peers.len(), piece));
            }
            // Kafka's rows were counted as they were decoded.
            let rows = fetched.rows.iter().cloned().zip(0..).map(|(file, number)| match &fetched.origin {
                Origin::File { path, .. } => Piece::Entered { file, partition: path.clone(), number },
                Origin::Source => Piece::Rows { file },
            });
            intake.pieces.extend(rows.map(|piece| (holder, piece)));
            intake.files.extend(fetched.blocks.into_iter().chain(fetched.rows));
            for (partition, offset) in fetched.offsets {
                // An epoch goes only with the offset that it came with.
                intake.progress.leader_epochs.remove(&partition);
                moved += (offset - intake.progress.offsets.insert(partition, offset).unwrap_or(0)).max(0) as u64;
            }
            intake.progress.within.extend(fetched.within);
            intake.progress.leader_epochs.extend(fetched.leader_epochs);
            intake.progress.file_ids.extend(fetched.file_id);
            (intake.records, intake.held_back) =
                (intake.records + fetched.records, intake.held_back || fetched.held_back);
        }
        self.tracker.note_fetch(intake.records, moved);
        Ok(Some(intake))
    }
}
