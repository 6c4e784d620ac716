//! Has the executors fetch a batch's records from a source that has no receiver.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use weir_connectors::{ranges::Fetched, tracker::Tracker};
use weir_formats::Origin;
use weir_protocol::{Error, Result, Subject};

use super::machine::{Input, RangeTaken};
use crate::exec::{
    InputSplit, Round,
    task::{FetchRange, RangeFetched},
};

const ORDERS_AT_ONCE_FOR_EACH_READER: usize = 4;

#[derive(Debug)]
pub(super) struct SourceFetched {
    /// Each with the peer that is to decode it.
    pub splits: Vec<(usize, InputSplit)>,
    pub files: Vec<String>,
    pub taken: RangeTaken,
    /// The longest that an executor waited for its own decoding.
    pub decoding: Duration,
}

/// `None` if the batch takes no ranges of the source.
pub(super) async fn fetch(
    input: &Input,
    tracker: &dyn Tracker,
    columns: &[String],
    round: &Round<'_>,
) -> Result<Option<SourceFetched>> {
    let Some(request) = &input.ranges else { return Ok(None) };
    let cut = tracker.cut(&request.from, &request.survey, request.budget).await;
    let Some(ranges) = cut.map_err(|error| error.about(Subject::Source(input.source.clone())))? else {
        return Ok(None);
    };
    let peers = round.peers();
    let calls = ranges.orders.into_iter().map(|(peer, order)| async move {
        let task = FetchRange { source: input.source.clone(), columns: columns.to_vec(), order };
        Ok::<_, Error>((peer, round.perform(&peers[peer], task).await?))
    });
    let answers = stream::iter(calls.collect::<Vec<_>>()).buffered(ORDERS_AT_ONCE_FOR_EACH_READER * peers.len());
    let answers: Vec<(usize, RangeFetched)> = answers.try_collect().await?;

    let taken = RangeTaken { progress: ranges.progress, records: 0, held_back: ranges.held_back };
    let mut all = SourceFetched { splits: Vec::new(), files: Vec::new(), taken, decoding: Duration::ZERO };
    let mut moved = 0;
    for (holder, RangeFetched { fetched, blocks, rows, decoding }) in answers {
        // A large file's blocks are shared out.
        for (index, file) in blocks.iter().enumerate() {
            let split = InputSplit::Fetched { holder, file: file.clone(), origin: fetched.origin.clone() };
            all.splits.push(((holder + index) % peers.len(), split));
        }
        for (file, number) in rows.iter().cloned().zip(0..) {
            let split = match &fetched.origin {
                Origin::File { path, .. } => InputSplit::Entered { file, partition: path.clone(), number },
                // These were counted as they were decoded.
                Origin::Source => InputSplit::Rows { file },
            };
            all.splits.push((holder, split));
        }
        all.files.extend(blocks.into_iter().chain(rows));
        all.decoding = all.decoding.max(decoding);
        moved += advance(&mut all.taken, fetched);
    }
    tracker.note_fetch(all.taken.records, moved);
    Ok(Some(all))
}

/// Returns by how much the offsets have moved.
fn advance(taken: &mut RangeTaken, fetched: Fetched) -> u64 {
    let progress = &mut taken.progress;
    let mut moved = 0;
    for (partition, offset) in fetched.offsets {
        // An epoch goes only with the offset that it came with.
        progress.leader_epochs.remove(&partition);
        moved += (offset - progress.offsets.get(&partition).unwrap_or(&0)).max(0) as u64;
        progress.offsets.set(partition, offset);
    }
    fetched.within.into_iter().for_each(|(file, within)| progress.within.set(file, within));
    progress.leader_epochs.extend(fetched.leader_epochs);
    fetched.file_id.into_iter().for_each(|(file, id)| progress.file_ids.set(file, id));
    taken.records += fetched.records;
    taken.held_back |= fetched.held_back;
    moved
}
