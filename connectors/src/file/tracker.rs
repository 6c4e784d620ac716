//! Files: which there are, and which of them the next batch goes on with.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use parking_lot::Mutex;
use weir_checkpoint::commit::Progress;
use weir_crds::StartFrom;
use weir_protocol::{Result, hash::place_of, now_ms, unavailable};

use super::{Folder, folder::Found, identity::Identity, listing::Listing, ranges::FileOrder};
use crate::{
    ranges::FetchOrder,
    tracker::{FetchBudget, Ranges, Rewind, SourceBounds, Tracker, blocking},
};

/// A file that is missing may be on a volume that is away, or in the middle of a move.
const FORGOTTEN_AFTER_SECONDS: i64 = 3_600;
const LOOKING_AT_PASSED_FILES: Duration = Duration::from_secs(5);
const MOST_FILES_IN_A_BATCH: usize = 2_000;
/// So many records in a row are not in order by chance.
const PREVIEW_RECORDS: u64 = 64;
const PREVIEW_BYTES: u64 = 1 << 20;
/// Until records have been counted. A low guess takes too few files, where a high one would take too many records.
const FIRST_BYTES_PER_RECORD: f64 = 8.0;

pub(super) struct FileTracker {
    folder: Folder,
    until_end: bool,
    /// That of the last survey. It says more of each file than its bounds do.
    listing: Mutex<Listing>,
    /// The files and the position of the last cut, if that found nothing to do.
    idle: Mutex<Option<(Arc<Vec<Found>>, Progress)>>,
    bytes_per_record: Mutex<Option<f64>>,
}

impl FileTracker {
    /// A job that runs on waits for its path to appear. One that is to stop at the end has nothing to wait for.
    pub fn open(settings: &weir_crds::Files, until_end: bool) -> Result<Self> {
        let folder = Folder::new(settings)?;
        if until_end && folder.is_local() {
            folder.list()?;
        }
        Ok(Self {
            folder,
            until_end,
            listing: Mutex::default(),
            idle: Mutex::default(),
            bytes_per_record: Mutex::default(),
        })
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
        let start = Progress { connector: stored.connector, ..Progress::default() };
        if rewind.to == StartFrom::Earliest { Ok(start) } else { blocking(move || pass_over(start, &folder)).await }
    }

    async fn survey(&self, _: &Progress) -> Result<SourceBounds> {
        let folder = self.folder.clone();
        let last = self.listing.lock().clone();
        let listing = blocking(move || last.renewed(&folder, Instant::now())).await?;
        let partitions = listing.bounds.clone();
        *self.listing.lock() = listing;
        Ok(SourceBounds {
            partitions,
            bytes_per_record: Some(self.bytes_per_record.lock().unwrap_or(100.0)),
            ..SourceBounds::default()
        })
    }

    async fn cut(&self, from: &Progress, _: &SourceBounds, budget: FetchBudget) -> Result<Option<Ranges>> {
        let mut progress = from.clone();
        let files = self.listing.lock().files.clone();
        let mut idle = self.idle.lock();
        if idle.as_ref().is_some_and(|(listed, read)| Arc::ptr_eq(listed, &files) && read == from) {
            return Ok(Some(Ranges { orders: Vec::new(), progress, held_back: false }));
        }
        let is_any_missing = forget_late(&mut progress, &files, now_ms() / 1_000);
        let bytes_per_record = self.bytes_per_record.lock().unwrap_or(FIRST_BYTES_PER_RECORD);
        let ranges = cut(progress, &files, budget, bytes_per_record, self.until_end);
        *idle = (ranges.orders.is_empty() && !ranges.held_back && !is_any_missing)
            .then(|| (files, ranges.progress.clone()));
        Ok(Some(ranges))
    }

    /// The last files come first, since the others may be read before their turn comes.
    fn previews(&self, from: &Progress, is_wanted: &dyn Fn(&str) -> bool) -> Vec<(String, FetchOrder)> {
        let files = self.listing.lock().files.clone();
        let is_unread = |found: &&Found| found.size as i64 > from.offsets.get(&found.path).copied().unwrap_or(0);
        let unread = files.iter().rev().filter(|found| is_wanted(&found.path)).filter(is_unread);
        let order = |found: &Found| {
            let order = FileOrder {
                found: found.clone(),
                is_settled: true,
                is_preview: true,
                records: PREVIEW_RECORDS,
                bytes: PREVIEW_BYTES,
                ..FileOrder::default()
            };
            (found.path.clone(), FetchOrder::new(&order))
        };
        unread.filter(|found| found.is_settled || self.until_end).take(MOST_FILES_IN_A_BATCH).map(order).collect()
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

/// Takes all files for read. It blocks.
fn pass_over(mut progress: Progress, folder: &Folder) -> Result<Progress> {
    let listing = folder.list()?;
    let began = Instant::now();
    for found in listing {
        // Batches look into the rest, at far more cost for each.
        if began.elapsed() < LOOKING_AT_PASSED_FILES
            && let Ok(identity) = folder.open(&found).and_then(|file| Identity::of(&file, &found))
        {
            progress.file_ids.set(found.path.clone(), identity.to_string());
        }
        progress.offsets.set(found.path, found.size as i64);
    }
    Ok(progress)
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

/// Notes when a file went missing, and drops its position once it has stayed away. Returns whether any is missing.
fn forget_late(progress: &mut Progress, listing: &[Found], now_seconds: i64) -> bool {
    // An empty listing may be a volume that is not mounted yet, so it makes nothing forgotten.
    if listing.is_empty() {
        return false;
    }
    let mut listed = listing.iter().map(|found| &found.path).peekable();
    let is_missing = |path: &&String| {
        while listed.next_if(|listed| listed < path).is_some() {}
        listed.peek() != Some(path)
    };
    let missing: Vec<String> = progress.offsets.keys().filter(is_missing).cloned().collect();
    for path in &missing {
        let mut identity = identity_in(progress, path).unwrap_or_default();
        if now_seconds - *identity.missing_since.get_or_insert(now_seconds) < FORGOTTEN_AFTER_SECONDS {
            progress.file_ids.set(path.clone(), identity.to_string());
        } else {
            progress.offsets.remove(path);
            progress.within.remove(path);
            progress.file_ids.remove(path);
        }
    }
    !missing.is_empty()
}

/// A job that runs `until_end` takes every file for settled.
fn cut(
    mut progress: Progress,
    listing: &[Found],
    budget: FetchBudget,
    bytes_per_record: f64,
    until_end: bool,
) -> Ranges {
    // An executor can only set a position, so it leaves these two at 0 for a file that was replaced.
    let is_replaced =
        |path: &String, within: &u64| *within == 0 && progress.offsets.get(path).is_none_or(|offset| *offset == 0);
    if progress.within.iter().any(|(path, within)| is_replaced(path, within)) {
        progress.within.retain(|path, within| !is_replaced(path, within));
    }
    let (offsets, file_ids) = (progress.offsets.clone(), progress.file_ids.clone());
    let mut offset_of = offsets.in_order();
    let mut id_of = file_ids.in_order();
    let FetchBudget { mut records, mut bytes, readers, .. } = budget;
    let mut orders = Vec::new();
    let mut held_back = false;
    for found in listing {
        let path = &found.path;
        let known = id_of(path).and_then(|id| Identity::parse(id));
        let offset = offset_of(path).copied().unwrap_or(0) as u64;
        let is_unchanged = known.map_or(offset == 0, |known| known.is_current(found) && known.missing_since.is_none());
        if offset == found.size && is_unchanged {
            continue;
        }
        if records == 0 || bytes == 0 || orders.len() == MOST_FILES_IN_A_BATCH {
            held_back = true;
            break;
        }
        let within = progress.within.get(path).copied();
        let is_settled = found.is_settled || until_end;
        // A file stays with one executor, which keeps it open between batches.
        let peer = place_of(path, readers);
        let order =
            FileOrder { found: found.clone(), known, is_settled, is_preview: false, offset, within, records, bytes };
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
        let ranges = cut(progress, &listing, budget, 10.0, false);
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
