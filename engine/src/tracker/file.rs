//! Files: which there are, and which of them the next batch goes on with. The driver reads none of their bytes.

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use weir_crds::StartFrom;
use weir_protocol::commit::Progress;

use super::{Appetite, Bounds, Extent, Ranges, Rewind, Tracker, blocking};
use crate::{
    executor::{FileOrder, Order},
    files::{Folder, Found},
};

/// A local file may be half written, until it has been left alone for this long.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
const MOST_FILES_IN_A_BATCH: usize = 2_000;
/// Until records have been counted. A low guess takes too few files, where a high one would take too many records.
const FIRST_BYTES_PER_RECORD: f64 = 8.0;

pub(super) struct Files {
    folder: Folder,
    until_end: bool,
    bytes_per_record: Mutex<Option<f64>>,
}

impl Files {
    /// A job that runs on waits for its path to appear. One that is to stop at the end has nothing to wait for.
    pub fn open(settings: &weir_crds::Files, until_end: bool) -> Result<Self, String> {
        let folder = Folder::new(settings)?;
        if until_end && folder.is_local() {
            folder.list()?;
        }
        Ok(Self { folder, until_end, bytes_per_record: Mutex::default() })
    }
}

#[async_trait]
impl Tracker for Files {
    async fn begin(&self, stored: Progress, rewind: Option<Rewind<'_>>) -> Result<Progress, String> {
        let Some(rewind) = rewind else { return Ok(stored) };
        let folder = self.folder.clone();
        let passed =
            if rewind.to == StartFrom::Earliest { Vec::new() } else { blocking(move || folder.list()).await? };
        let offsets = passed.into_iter().map(|found| (found.path, found.size as i64)).collect();
        Ok(Progress { connector: stored.connector, offsets, ..Progress::default() })
    }

    async fn survey(&self, _: &Progress) -> Result<Extent, String> {
        let (folder, mut extent) = (self.folder.clone(), Extent::default());
        for Found { path, size, modified } in blocking(move || folder.list()).await? {
            if !self.until_end && modified.is_some_and(|time| time.elapsed().is_ok_and(|age| age < SETTLED_AFTER)) {
                extent.unsettled.insert(path.clone());
            }
            extent.partitions.insert(path, Bounds { start: 0, end: Some(size as i64) });
        }
        extent.bytes_per_record = Some(self.bytes_per_record.lock().unwrap_or(100.0));
        Ok(extent)
    }

    async fn cut(&self, from: &Progress, extent: &Extent, appetite: Appetite) -> Result<Option<Ranges>, String> {
        cut(from.clone(), extent, appetite, self.bytes_per_record.lock().unwrap_or(FIRST_BYTES_PER_RECORD)).map(Some)
    }

    fn note_fetch(&self, records: u64, offsets: u64) {
        if records > 0 && offsets > 0 {
            *self.bytes_per_record.lock() = Some(offsets as f64 / records as f64);
        }
    }
}

fn cut(mut progress: Progress, extent: &Extent, appetite: Appetite, bytes_per_record: f64) -> Result<Ranges, String> {
    // An empty listing may be a volume that is not mounted yet, so it makes nothing forgotten.
    if !extent.partitions.is_empty() {
        progress.offsets.retain(|path, _| extent.partitions.contains_key(path));
        progress.within.retain(|path, _| extent.partitions.contains_key(path));
    }
    let (Appetite { mut records, mut bytes, readers, .. }, mut orders, mut held_back) = (appetite, Vec::new(), false);
    for (path, bounds) in &extent.partitions {
        let (offset, size) = (progress.offsets.get(path).copied().unwrap_or(0) as u64, bounds.end.unwrap_or(0) as u64);
        if offset > size {
            return Err(format!(
                "{path} is shorter than the {offset} bytes already read; give new contents a new name"
            ));
        }
        if offset == size {
            continue;
        }
        if records == 0 || bytes == 0 || orders.len() == MOST_FILES_IN_A_BATCH {
            held_back = true;
            break;
        }
        let (within, is_settled) = (progress.within.get(path).copied(), !extent.unsettled.contains(path));
        // A file stays with one executor, which keeps it open between batches.
        let peer = path.bytes().map(usize::from).sum::<usize>() % readers;
        orders.push((
            peer,
            Order::File(FileOrder { path: path.clone(), size, is_settled, offset, within, records, bytes }),
        ));
        records = records.saturating_sub(((size - offset) as f64 / bytes_per_record).ceil() as u64);
        bytes = bytes.saturating_sub(size - offset);
    }
    Ok(Ranges { orders, progress, held_back })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_taken_in_order_as_far_as_the_appetite_goes() {
        let sizes = [("done", 50), ("next", 300), ("then", 900), ("waits", 10)];
        let partitions = sizes.map(|(path, size)| (path.to_owned(), Bounds { start: 0, end: Some(size) })).into();
        let extent = Extent { partitions, ..Extent::default() };
        let at = |done: i64| Progress {
            offsets: [("done".into(), done), ("next".into(), 100), ("gone".into(), 5)].into(),
            ..Progress::default()
        };
        let appetite = Appetite { records: 50, bytes: 1 << 20, readers: 2, per_partition: f64::MAX };
        let ranges = cut(at(50), &extent, appetite, 10.0).unwrap();
        let orders = ranges.orders.iter().map(|(_, order)| match order {
            Order::File(order) => (order.path.as_str(), order.offset, order.records),
            Order::Kafka { .. } => unreachable!(),
        });
        assert_eq!(orders.collect::<Vec<_>>(), [("next", 100, 50), ("then", 0, 30)]);
        assert!(ranges.held_back && !ranges.progress.offsets.contains_key("gone"));
        assert!(cut(at(51), &extent, appetite, 10.0).unwrap_err().contains("done is shorter"));
    }
}
