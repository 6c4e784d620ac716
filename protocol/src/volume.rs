//! Short-lived files in the scratch folder: a receiver's blocks, or the rows of an executor's epoch.
//!
//! Writing over a file costs the kernel half as much as finding and clearing pages for a new one. So a freed file is
//! kept for a while, as a spare.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::scratch::Scratch;

/// Linux writes a file out once it has been dirty for 30 s, and these are not worth that.
const LONGEST_USE: Duration = Duration::from_secs(20);

pub struct Volume {
    pub scratch: Scratch,
    /// Whoever owns this folder removes the spares that are left in it.
    spare_folder: String,
    /// What files and spares may take together.
    most_bytes: u64,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    /// With each one's size, and when it was first made.
    in_use: HashMap<String, (u64, Instant)>,
    /// By size and number.
    spares: BTreeMap<(u64, u64), Instant>,
    freed: u64,
    bytes: u64,
}

impl Volume {
    pub fn new(scratch: Scratch, spare_folder: &str, most_bytes: u64) -> Self {
        Self { scratch, spare_folder: spare_folder.to_owned(), most_bytes, files: Mutex::default() }
    }

    pub fn write(&self, file: &str, contents: &[u8], now: Instant) -> io::Result<()> {
        let bytes = contents.len() as u64;
        let mut files = self.files.lock();
        let fitting = files.spares.range((bytes, 0)..).next().or(files.spares.last_key_value()).map(|(key, _)| *key);
        let spare = fitting.and_then(|key| files.spares.remove_entry(&key));
        files.bytes = files.bytes + bytes - spare.map_or(0, |((bytes, _), _)| bytes);
        files.in_use.insert(file.to_owned(), (bytes, spare.map_or(now, |(_, made)| made)));
        if files.bytes > self.most_bytes {
            self.remove_spares(&mut files, |total, _| total > self.most_bytes);
        }
        drop(files);
        let written = match spare {
            Some(((_, number), _)) => self.scratch.write_over(&self.spare_name(number), file, contents),
            None => self.scratch.write(file, contents),
        };
        // The disk may be full of spares.
        written.inspect_err(|_| {
            self.free(file);
            self.remove_spares(&mut self.files.lock(), |_, _| true);
        })
    }

    pub fn free(&self, file: &str) {
        let mut files = self.files.lock();
        let Some((bytes, made)) = files.in_use.remove(file) else { return self.scratch.remove(file) };
        files.freed += 1;
        let number = files.freed;
        if std::fs::rename(self.scratch.path(file), self.scratch.path(&self.spare_name(number))).is_ok() {
            files.spares.insert((bytes, number), made);
        } else {
            files.bytes -= bytes;
            self.scratch.remove(file);
        }
    }

    pub fn remove_old_spares(&self, now: Instant) {
        self.remove_spares(&mut self.files.lock(), |_, made| now.duration_since(made) >= LONGEST_USE);
    }

    /// `chosen` is told the bytes that are still taken, and when the spare was made.
    fn remove_spares(&self, Files { spares, bytes: total, .. }: &mut Files, chosen: impl Fn(u64, Instant) -> bool) {
        spares.retain(|(bytes, number), made| {
            let is_chosen = chosen(*total, *made);
            if is_chosen {
                *total -= bytes;
                self.scratch.remove(&self.spare_name(*number));
            }
            !is_chosen
        });
    }

    fn spare_name(&self, number: u64) -> String {
        format!("{}/spare-{number}", self.spare_folder)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::scratch;

    fn sizes(volume: &Volume) -> Vec<u64> {
        let files = [scratch::REPLAYABLE, scratch::KEPT].into_iter().flat_map(|folder| volume.scratch.list(folder));
        files.map(|file| volume.scratch.path(&file).metadata().unwrap().len()).collect()
    }

    #[test]
    fn a_freed_file_holds_the_next_block_until_it_is_old() {
        let root = tempfile::tempdir().unwrap();
        let start = Instant::now();
        let volume = Volume::new(Scratch::open(root.path()).unwrap(), scratch::REPLAYABLE, 100);
        volume.write("kept/a", b"first", start).unwrap();
        let first = std::fs::File::open(volume.scratch.path("kept/a")).unwrap();
        volume.free("kept/a");
        assert!(volume.scratch.list(scratch::KEPT).is_empty());
        volume.write("kept/b", b"next", start + LONGEST_USE / 2).unwrap();
        assert_eq!(volume.scratch.path("kept/b").metadata().unwrap().ino(), first.metadata().unwrap().ino());
        volume.free("kept/b");
        volume.remove_old_spares(start + LONGEST_USE / 2);
        assert_eq!(sizes(&volume), [4]);
        volume.remove_old_spares(start + LONGEST_USE);
        assert_eq!(sizes(&volume), [0; 0]);
    }

    #[test]
    fn a_write_that_fails_gives_up_the_spares() {
        let root = tempfile::tempdir().unwrap();
        let now = Instant::now();
        let volume = Volume::new(Scratch::open(root.path()).unwrap(), scratch::REPLAYABLE, 100);
        ["kept/a", "kept/b"].iter().for_each(|file| volume.write(file, b"block", now).unwrap());
        ["kept/a", "kept/b"].iter().for_each(|file| volume.free(file));
        assert!(volume.write("nowhere/c", b"block", now).is_err());
        assert_eq!((sizes(&volume), volume.files.lock().bytes), (vec![], 0));
    }

    #[test]
    fn blocks_of_any_sizes_read_back_and_spares_keep_within_the_buffer() {
        const BUFFER: usize = 20_000;
        let root = tempfile::tempdir().unwrap();
        let mut now = Instant::now();
        let mut random = fastrand::Rng::with_seed(3);
        let volume = Volume::new(Scratch::open(root.path()).unwrap(), scratch::REPLAYABLE, BUFFER as u64);
        let mut held = Vec::<(String, Vec<u8>)>::new();
        for number in 0..2_000 {
            // Runs of small blocks leave spares that the large ones must grow.
            let contents = vec![number as u8; random.usize(1..[600, 9_000][number / 100 % 2])];
            if held.iter().map(|(_, contents)| contents.len()).sum::<usize>() + contents.len() > BUFFER {
                for (file, contents) in held.drain(..random.usize(..=held.len())) {
                    assert_eq!(volume.scratch.read(&file).unwrap(), contents);
                    volume.free(&file);
                }
                continue;
            }
            now += Duration::from_millis(random.u64(..100));
            volume.remove_old_spares(now);
            volume.write(&format!("blocks/{number}"), &contents, now).unwrap();
            held.push((format!("blocks/{number}"), contents));
            let taken: u64 = sizes(&volume).iter().sum();
            assert!(taken <= BUFFER as u64 && taken == volume.files.lock().bytes, "{taken}");
        }
    }
}
