//! Files: which there are, and which of them the next batch goes on with.

use std::{io, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use weir_checkpoint::commit::Progress;
use weir_crds::StartFrom;
use weir_protocol::{Result, hash::place_of, now_ms, unavailable};

use super::{Folder, folder::Found, identity::Identity, ranges::FileOrder};
use crate::{
    ranges::FetchOrder,
    tracker::{Bounds, FetchBudget, Ranges, Rewind, SourceBounds, Tracker, blocking},
};

/// A local file may be half written, until it has been left alone for this long.
const SETTLED_AFTER: Duration = Duration::from_secs(2);
/// A file that is missing may be on a volume that is away, or in the middle of a move.
const FORGOTTEN_AFTER_SECONDS: i64 = 3_600;
const MOST_FILES_IN_A_BATCH: usize = 2_000;
/// Until records have been counted. A low guess takes too few files, where a high one would take too many records.
const FIRST_BYTES_PER_RECORD: f64 = 8.0;

pub(super) struct FileTracker {
    folder: Folder,
    until_end: bool,
    /// That of the last survey, sorted by path. It says more of each file than an extent does.
    listing: Mutex<Arc<Vec<Found>>>,
    bytes_per_record: Mutex<Option<f64>>,
}

impl FileTracker {
    /// A job that runs on waits for its path to appear. One that is to stop at the end has nothing to wait for.
    pub fn open(settings: &weir_crds::Files, until_end: bool) -> Result<Self> {
        let folder = Folder::new(settings)?;
        if until_end && folder.is_local() {
            folder.list()?;
        }
        Ok(Self { folder, until_end, listing: Mutex::default(), bytes_per_record: Mutex::default() })
    }
}

#[async_trait]
impl Tracker for FileTracker {
    async fn begin(&self, stored: Progress, rewind: Option<Rewind<'_>>) -> Result<Progress> {
        let folder = self.folder.clone();
        let Some(rewind) = rewind else {
            // If no file is longer than its position, such a job ends before any executor has looked at one.
            let must_look = self.until_end && !stored.offsets.is_empty();
            return if must_look { blocking(move || rewind_replaced(stored, &folder)).await } else { Ok(stored) };
        };
        let passed =
            if rewind.to == StartFrom::Earliest { Vec::new() } else { blocking(move || folder.list()).await? };
        let offsets = passed.into_iter().map(|found| (found.path, found.size as i64)).collect();
        Ok(Progress { connector: stored.connector, offsets, ..Progress::default() })
    }

    async fn survey(&self, _: &Progress) -> Result<SourceBounds> {
        let folder = self.folder.clone();
        let mut listing = blocking(move || folder.list()).await?;
        if self.until_end {
            listing.iter_mut().for_each(|found| found.age = None);
        }
        let bounds = |found: &Found| (found.path.clone(), Bounds { start: 0, end: Some(found.size as i64) });
        let partitions = listing.iter().map(bounds).collect();
        *self.listing.lock() = Arc::new(listing);
        Ok(SourceBounds {
            partitions,
            bytes_per_record: Some(self.bytes_per_record.lock().unwrap_or(100.0)),
            ..SourceBounds::default()
        })
    }

    async fn cut(&self, from: &Progress, _: &SourceBounds, budget: FetchBudget) -> Result<Option<Ranges>> {
        let mut progress = from.clone();
        let listing = self.listing.lock().clone();
        forget_late(&mut progress, &listing, now_ms() / 1_000);
        Ok(Some(cut(progress, &listing, budget, self.bytes_per_record.lock().unwrap_or(FIRST_BYTES_PER_RECORD))))
    }

    fn note_fetch(&self, records: u64, offsets: u64) {
        if records > 0 && offsets > 0 {
            *self.bytes_per_record.lock() = Some(offsets as f64 / records as f64);
        }
    }
}

fn identity_in(progress: &Progress, path: &str) -> Option<Identity> {
    Identity::parse(progress.file_ids.get(path)?)
}

/// Looks into the files that have changed since they were read. It blocks.
fn rewind_replaced(mut progress: Progress, folder: &Folder) -> Result<Progress> {
    for found in folder.list()? {
        let known = identity_in(&progress, &found.path);
        let Some(offset) = progress.offsets.get_mut(&found.path) else { continue };
        if known.is_some_and(|known| known.is_current(&found)) {
            continue;
        }
        let looked = folder.open(&found).and_then(|file| {
            if Identity::notice_replacement(known, *offset as u64, &file, &found)? {
                *offset = 0;
                progress.within.remove(&found.path);
            }
            Identity::of(&file, &found)
        });
        match looked {
            Ok(identity) => _ = progress.file_ids.insert(found.path, identity.to_string()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(unavailable!("cannot read {}: {error}", found.path)),
        }
    }
    Ok(progress)
}

/// Notes when a file went missing, and drops its position once it has stayed away.
fn forget_late(progress: &mut Progress, listing: &[Found], now_seconds: i64) {
    // An empty listing may be a volume that is not mounted yet, so it makes nothing forgotten.
    if listing.is_empty() {
        return;
    }
    let Progress { offsets, within, file_ids, .. } = progress;
    let mut listed = listing.iter().map(|found| &found.path).peekable();
    offsets.retain(|path, _| {
        while listed.next_if(|listed| *listed < path).is_some() {}
        if listed.peek().is_some_and(|listed| *listed == path) {
            return true;
        }
        let mut identity = file_ids.get(path).and_then(|text| Identity::parse(text)).unwrap_or_default();
        if now_seconds - *identity.missing_since.get_or_insert(now_seconds) < FORGOTTEN_AFTER_SECONDS {
            file_ids.insert(path.clone(), identity.to_string());
            return true;
        }
        within.remove(path);
        file_ids.remove(path);
        false
    });
}

fn cut(mut progress: Progress, listing: &[Found], budget: FetchBudget, bytes_per_record: f64) -> Ranges {
    // An executor can only set a position, so it leaves these two at 0 for a file that was replaced.
    progress.within.retain(|path, within| *within > 0 || progress.offsets.get(path).is_some_and(|offset| *offset > 0));
    let FetchBudget { mut records, mut bytes, readers, .. } = budget;
    let mut orders = Vec::new();
    let mut held_back = false;
    for found in listing {
        let path = &found.path;
        let known = identity_in(&progress, &found.path);
        let offset = progress.offsets.get(path).copied().unwrap_or(0) as u64;
        let is_unchanged = known.map_or(offset == 0, |known| known.is_current(found) && known.missing_since.is_none());
        if offset == found.size && is_unchanged {
            continue;
        }
        if records == 0 || bytes == 0 || orders.len() == MOST_FILES_IN_A_BATCH {
            held_back = true;
            break;
        }
        let within = progress.within.get(path).copied();
        let is_settled = found.age.is_none_or(|age| age >= SETTLED_AFTER);
        // A file stays with one executor, which keeps it open between batches.
        let peer = place_of(path, readers);
        let order = FileOrder { found: found.clone(), known, is_settled, offset, within, records, bytes };
        orders.push((peer, FetchOrder::new(&order)));
        let left = found.size.saturating_sub(offset);
        records = records.saturating_sub((left as f64 / bytes_per_record).ceil() as u64);
        bytes = bytes.saturating_sub(left);
    }
    Ranges { orders, progress, held_back }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(sizes: &[(&str, u64)]) -> Vec<Found> {
        sizes
            .iter()
            .map(|(path, size)| Found { path: (*path).to_owned(), size: *size, stamp: 7, ..Found::default() })
            .collect()
    }

    #[test]
    fn files_are_taken_in_order_as_far_as_the_budget_goes() {
        let listing = listing(&[("changed", 20), ("done", 50), ("next", 300), ("then", 900), ("waits", 10)]);
        let progress = Progress {
            offsets: [("changed".into(), 20), ("done".into(), 50), ("next".into(), 100)].into(),
            file_ids: [("changed".into(), "6:20:0".into()), ("done".into(), "7:50:0".into())].into(),
            ..Progress::default()
        };
        let budget = FetchBudget { records: 50, bytes: 1 << 20, readers: 2, per_partition: f64::MAX };
        let ranges = cut(progress, &listing, budget, 10.0);
        let orders: Vec<FileOrder> = ranges.orders.into_iter().map(|(_, order)| order.read().unwrap()).collect();
        let orders = orders.iter().map(|order| (order.found.path.as_str(), order.offset, order.records));
        assert_eq!(orders.collect::<Vec<_>>(), [("changed", 20, 50), ("next", 100, 50), ("then", 0, 30)]);
        assert!(ranges.held_back);
    }

    #[test]
    fn a_missing_file_is_forgotten_only_after_an_hour_in_which_others_were_listed() {
        let mut progress = Progress { offsets: [("a".into(), 5), ("b".into(), 5)].into(), ..Progress::default() };
        for (now_seconds, listed) in [(100, &[("b", 5)][..]), (3_699, &[("b", 5)]), (9_000, &[])] {
            forget_late(&mut progress, &listing(listed), now_seconds);
            assert_eq!(progress.offsets.len(), 2);
        }
        forget_late(&mut progress, &listing(&[("b", 5)]), 3_700);
        assert_eq!(progress, Progress { offsets: [("b".into(), 5)].into(), ..Progress::default() });
    }
}
