//! Keeps up with a folder, at a cost that does not grow with its old files. Every call blocks.
//!
//! A small folder is listed whole each time. A large one is listed whole only now and then, and in between gets a
//! glance: at its folders and its newest files, or in an object store at the names after the last.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use weir_checkpoint::commit::PartitionMap;
use weir_protocol::{Result, unavailable};

use super::{Folder, folder::Found, walk::look_at};
use crate::tracker::Bounds;

/// A folder is listed whole once a second for each so many files.
const FILES_FOR_A_SECOND: usize = 2_000;
/// So many of the files that were written last are looked at each time, since they may grow.
const WATCHED_FILES: usize = 250;

#[derive(Clone, Default)]
pub(super) struct Listing {
    /// Sorted by path. It stays the very same for as long as nothing changes.
    pub files: Arc<Vec<Found>>,
    pub bounds: PartitionMap<Bounds>,
    /// Places in `files`.
    watched: Arc<Vec<usize>>,
    folders: Arc<BTreeMap<PathBuf, Option<Found>>>,
    whole_again_at: Option<Instant>,
}

impl Listing {
    pub fn renewed(&self, folder: &Folder, now: Instant) -> Result<Self> {
        if self.whole_again_at.is_none_or(|due| due <= now) {
            let walk = folder.walk(&[])?;
            let pause = Duration::from_secs((walk.found.len() / FILES_FOR_A_SECOND) as u64);
            let listing = self.with_files(walk.found);
            return Ok(Self { folders: Arc::new(walk.folders), whole_again_at: Some(now + pause), ..listing });
        }
        if !folder.is_local() {
            let new = folder.objects_after(self.files.last().map_or("", |last| &last.path))?;
            return Ok(if new.is_empty() { self.clone() } else { self.with_files([&self.files[..], &new].concat()) });
        }
        let listing = self.with_watched_files()?;
        for (path, before) in self.folders.iter() {
            // A folder's time is coarse, so one that had only just changed may have changed again.
            if before.as_ref().is_some_and(|before| !before.is_settled) || look(path)? != *before {
                let walk = folder.walk(&listing.files)?;
                return Ok(Self { folders: Arc::new(walk.folders), ..listing.with_files(walk.found) });
            }
        }
        Ok(listing)
    }

    fn with_watched_files(&self) -> Result<Self> {
        let mut changed: Option<Vec<Found>> = None;
        for place in self.watched.iter().copied() {
            let before = &self.files[place];
            if let Some(found) = look(Path::new(&before.path))?.filter(|found| found != before) {
                changed.get_or_insert_with(|| self.files.to_vec())[place] = found;
            }
        }
        Ok(changed.map_or_else(|| self.clone(), |files| self.with_files(files)))
    }

    fn with_files(&self, files: Vec<Found>) -> Self {
        if files == *self.files {
            return self.clone();
        }
        let bounds = |found: &Found| {
            (found.path.clone(), Bounds { start: 0, end: Some(found.size as i64), written_at: Some(found.written_at) })
        };
        let mut watched: Vec<usize> = (0..files.len()).collect();
        watched.sort_by_key(|place| (!files[*place].is_settled, files[*place].written_at));
        let count = files.iter().filter(|found| !found.is_settled).count() + WATCHED_FILES;
        let watched = Arc::new(watched.split_off(files.len().saturating_sub(count)));
        Self { bounds: files.iter().map(bounds).collect(), watched, files: Arc::new(files), ..self.clone() }
    }
}

fn look(path: &Path) -> Result<Option<Found>> {
    look_at(path).map_err(|error| unavailable!("cannot list {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::{fs, time::SystemTime};

    use super::*;

    #[test]
    fn a_glance_sees_what_is_new_replaced_or_growing_and_the_next_whole_listing_the_rest() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        let age = |name: &str, seconds: u64| {
            let file = fs::File::open(path(name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        };
        fs::create_dir_all(path("in/day")).unwrap();
        for number in 0..2 * FILES_FOR_A_SECOND as u64 {
            fs::write(path(&format!("in/day/{number:04}")), "").unwrap();
            age(&format!("in/day/{number:04}"), number);
        }
        ["", "in", "in/day"].into_iter().for_each(|name| age(name, 0));
        let files = weir_crds::Files { path: path("in").display().to_string(), options: Default::default() };
        let folder = Folder::new(&files).unwrap();
        let began = Instant::now();
        let mut listing = Listing::default().renewed(&folder, began).unwrap();
        assert!(Arc::ptr_eq(&listing.renewed(&folder, began).unwrap().files, &listing.files));

        let mut filled = |seconds: u64| {
            listing = listing.renewed(&folder, began + Duration::from_secs(seconds)).unwrap();
            let filled = listing.bounds.iter().filter(|(_, bounds)| bounds.end > Some(0));
            filled.map(|(path, _)| path[path.len() - 4..].to_owned()).collect::<Vec<_>>()
        };
        ["0001", "3999"].into_iter().for_each(|name| fs::write(path("in/day").join(name), "more").unwrap());
        assert_eq!(filled(1), ["3999"]);
        fs::write(path("next"), "other").unwrap();
        fs::rename(path("next"), path("in/day/0002")).unwrap();
        fs::write(path("in/day/news"), "new").unwrap();
        assert_eq!(filled(1), ["0002", "3999", "news"]);
        assert_eq!(filled(2), ["0001", "0002", "3999", "news"]);
    }
}
