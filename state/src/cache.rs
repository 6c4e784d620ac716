//! What a reader keeps of runs: copies on its volume, and footers in memory. It outlasts epochs, since a run never
//! changes and no name is used twice. Any of it may be dropped at any time.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use weir_checkpoint::{commit::SortedRun, layout};
use weir_protocol::{Error, scratch::Scratch};

use crate::run::Footer;

/// A run that a merge has replaced is needed again after a rollback.
const KEPT_UNUSED: Duration = Duration::from_secs(30);
/// Blocks and spills come and go. Fetching whenever they leave room would fetch the same runs over and over.
const PAUSE_AFTER_EVICTION: Duration = Duration::from_secs(30);
/// The kubelet evicts pods when under 15% of a disk is free.
const FREE_SHARE: u64 = 5;
/// On a smaller volume, half is left to blocks and spills.
const WORKING_BYTES: u64 = 2 << 30;

pub struct Cache {
    scratch: Scratch,
    /// What copies may take, whatever room the disk has.
    most_bytes: u64,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// By step: its runs, oldest first.
    wanted: HashMap<String, Vec<SortedRun>>,
    copies: HashMap<String, LocalCopy>,
    footers: HashMap<String, Arc<Footer>>,
    footer_bytes: usize,
    most_footer_bytes: usize,
    /// What fetching has found wrong with runs in the checkpoint.
    damage: HashMap<String, Error>,
    evicted_at: Option<Instant>,
    has_warned: bool,
}

struct LocalCopy {
    bytes: u64,
    wanted_at: Instant,
}

impl Cache {
    /// Takes over the copies that an earlier process has left on the volume.
    pub fn open(scratch: Scratch) -> std::io::Result<Self> {
        std::fs::create_dir_all(scratch.path(layout::STATE))?;
        let mut contents = Contents::default();
        for file in scratch.list(layout::STATE) {
            let bytes = scratch.path(&file).metadata()?.len();
            contents.copies.insert(file, LocalCopy { bytes, wanted_at: Instant::now() });
        }
        Ok(Self { scratch, most_bytes: u64::MAX, contents: Mutex::new(contents) })
    }

    /// For a volume of this `size`, of which blocks may take `reserved`. An `emptyDir` shows the whole disk of its node,
    /// and its pod is evicted if it goes by that.
    pub fn limit_disk(&mut self, size: u64, reserved: u64) {
        self.most_bytes = room(size, size.saturating_sub(reserved));
    }

    /// Past this, a footer is read again whenever it is needed. Those that fit stay, since every batch needs them all.
    pub fn limit_memory(&self, bytes: usize) {
        let Contents { footers, footer_bytes, most_footer_bytes, .. } = &mut *self.contents.lock();
        *most_footer_bytes = bytes;
        if *footer_bytes > bytes {
            footers.retain(|_, footer| {
                let stays = *footer_bytes <= bytes;
                *footer_bytes -= if stays { 0 } else { footer.memory() };
                stays
            });
        }
    }

    pub(crate) fn footer(&self, file: &str) -> Option<Arc<Footer>> {
        self.contents.lock().footers.get(file).cloned()
    }

    pub(crate) fn has_room_for_footer(&self, run: &SortedRun) -> bool {
        let contents = self.contents.lock();
        contents.footer_bytes + (run.bytes - run.footer_at) as usize <= contents.most_footer_bytes
    }

    pub(crate) fn keep_footer(&self, file: &str, footer: &Arc<Footer>) {
        let mut contents = self.contents.lock();
        let fits = contents.footer_bytes + footer.memory() <= contents.most_footer_bytes;
        if fits && contents.footers.insert(file.to_owned(), footer.clone()).is_none() {
            contents.footer_bytes += footer.memory();
        }
    }

    /// Notes the runs that a step now has. It fails if one of them has been found damaged.
    pub(crate) fn want(&self, step: &str, runs: &[SortedRun]) -> Result<(), Error> {
        let contents = &mut *self.contents.lock();
        let names: HashSet<&str> = runs.iter().map(|run| run.file.as_str()).collect();
        let before = contents.wanted.insert(step.to_owned(), runs.to_vec()).unwrap_or_default();
        for gone in before.iter().filter(|run| !names.contains(run.file.as_str())) {
            contents.footer_bytes -= contents.footers.remove(&gone.file).map_or(0, |footer| footer.memory());
            contents.damage.remove(&gone.file);
        }
        // It is told once, so that the next try looks at the file again.
        contents
            .damage
            .extract_if(|file, _| names.contains(file.as_str()))
            .next()
            .map_or(Ok(()), |(_, error)| Err(error))
    }

    pub(crate) fn note_damage(&self, file: String, error: Error) {
        self.contents.lock().damage.insert(file, error);
    }

    pub(crate) fn copy_of(&self, file: &str) -> Option<PathBuf> {
        self.contents.lock().copies.contains_key(file).then(|| self.scratch.path(file))
    }

    /// Keeps a copy, in place of older runs if need be. It blocks.
    pub(crate) fn keep(&self, file: &str, run: &[u8]) {
        let bytes = run.len() as u64;
        if self.make_room(bytes) && self.scratch.write(file, run).is_ok() {
            self.contents.lock().copies.insert(file.to_owned(), LocalCopy { bytes, wanted_at: Instant::now() });
        }
    }

    pub(crate) fn discard(&self, file: &str) {
        if self.contents.lock().copies.remove(file).is_some() {
            self.scratch.remove(file);
        }
    }

    /// The newest run that has no copy, if there is room for one.
    pub(crate) fn next_to_fetch(&self, now: Instant) -> Option<SortedRun> {
        let contents = self.contents.lock();
        if contents.evicted_at.is_some_and(|evicted_at| now < evicted_at + PAUSE_AFTER_EVICTION) {
            return None;
        }
        let lacks =
            |run: &&SortedRun| !contents.copies.contains_key(&run.file) && !contents.damage.contains_key(&run.file);
        let run = contents.wanted.values().find_map(|runs| runs.iter().rev().find(lacks))?.clone();
        drop(contents);
        if self.shortage(run.bytes) > 0 {
            self.warn_of_shortage();
            return None;
        }
        Some(run)
    }

    /// Drops the copies that nothing has wanted for a while, and more if the volume has filled. It blocks.
    pub(crate) fn tidy(&self, now: Instant) {
        let unused: Vec<String> = {
            let Contents { wanted, copies, footers, footer_bytes, .. } = &mut *self.contents.lock();
            for run in wanted.values().flatten() {
                copies.get_mut(&run.file).into_iter().for_each(|copy| copy.wanted_at = now);
            }
            let unused = copies.iter().filter(|(_, copy)| now >= copy.wanted_at + KEPT_UNUSED);
            let unused: Vec<String> = unused.map(|(file, _)| file.clone()).collect();
            *footer_bytes -= unused.iter().filter_map(|file| Some(footers.remove(file)?.memory())).sum::<usize>();
            unused
        };
        unused.iter().for_each(|file| self.discard(file));
        self.make_room(0);
    }

    /// Evicts unused copies first, and then the oldest runs, which the fewest lookups reach.
    fn make_room(&self, bytes: u64) -> bool {
        let mut shortage = self.shortage(bytes);
        if shortage == 0 {
            return true;
        }
        let mut victims: Vec<(bool, String, u64)> = {
            let contents = self.contents.lock();
            let wanted: HashSet<&String> = contents.wanted.values().flatten().map(|run| &run.file).collect();
            contents.copies.iter().map(|(file, copy)| (wanted.contains(file), file.clone(), copy.bytes)).collect()
        };
        victims.sort();
        for (is_wanted, file, bytes) in victims {
            if shortage == 0 {
                break;
            }
            self.discard(&file);
            shortage = shortage.saturating_sub(bytes);
            if is_wanted {
                self.contents.lock().evicted_at = Some(Instant::now());
                self.warn_of_shortage();
            }
        }
        shortage == 0
    }

    /// How much has to go before so many bytes may be added.
    fn shortage(&self, bytes: u64) -> u64 {
        let Ok(volume) = rustix::fs::statvfs(self.scratch.path(layout::STATE)) else { return 0 };
        let cached: u64 = self.contents.lock().copies.values().map(|copy| copy.bytes).sum();
        let free = volume.f_bavail * volume.f_frsize;
        (cached + bytes).saturating_sub(room(volume.f_blocks * volume.f_frsize, free + cached).min(self.most_bytes))
    }

    fn warn_of_shortage(&self) {
        let mut contents = self.contents.lock();
        if !std::mem::replace(&mut contents.has_warned, true) {
            let wanted: u64 = contents.wanted.values().flatten().map(|run| run.bytes).sum();
            tracing::warn!(
                "{} has no room for all {} MiB of this reader's keyed state, and the rest is read from the checkpoint, \
                 which is slower; give the volume {} MiB of free space, or add readers",
                self.scratch.path("").display(),
                wanted.div_ceil(1 << 20),
                (wanted + wanted.min(WORKING_BYTES) + wanted / 4).div_ceil(1 << 20),
            );
        }
    }
}

/// What copies may take of a volume of this size, of which so much is theirs or free. On a disk that others have
/// filled, a small state still gets its copies.
fn room(size: u64, available: u64) -> u64 {
    let left_free = (size / FREE_SHARE).max(WORKING_BYTES.min(size / 2));
    available.saturating_sub(left_free).max(available / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_stay_within_a_volume_that_shows_a_larger_disk() {
        let folder = tempfile::tempdir().unwrap();
        let mut cache = Cache::open(Scratch::open(folder.path()).unwrap()).unwrap();
        assert_eq!(cache.shortage(4 << 10), 0);
        cache.limit_disk(8 << 10, 1 << 10);
        assert_eq!([3 << 10, 4 << 10].map(|bytes| cache.shortage(bytes)), [0, 1 << 10]);
    }
}
