//! Finds the files below local paths. Every call blocks.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use weir_protocol::Timestamp;

use super::folder::Found;

/// A local file may be half written, until it has been left alone for this long.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Walk<'a> {
    /// Sorted by path.
    known: &'a [Found],
    pub found: Vec<Found>,
    /// Those in which it has looked, each as it was just before.
    pub folders: BTreeMap<PathBuf, Option<Found>>,
}

pub(super) fn is_hidden(name: &[u8]) -> bool {
    matches!(name.first(), Some(b'.' | b'_'))
}

/// `None` if it is gone.
fn metadata(path: &Path) -> io::Result<Option<fs::Metadata>> {
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// A file or a folder as it is now.
pub(super) fn look_at(path: &Path) -> io::Result<Option<Found>> {
    metadata(path)?.map(|metadata| describe(path.display().to_string(), &metadata)).transpose()
}

fn describe(path: String, metadata: &fs::Metadata) -> io::Result<Found> {
    // Unlike the time of modification, that of the last change cannot be set back.
    let traits = [metadata.len(), metadata.ino(), metadata.ctime() as u64, metadata.ctime_nsec() as u64];
    Ok(Found {
        path,
        size: metadata.len(),
        written_at: Timestamp(metadata.mtime().saturating_mul(1_000) + metadata.mtime_nsec() / 1_000_000),
        is_settled: metadata.modified()?.elapsed().ok().is_none_or(|age| age >= SETTLED_AFTER),
        stamp: crc32c::crc32c(traits.map(u64::to_le_bytes).as_flattened()),
        etag: None,
        inode: metadata.ino(),
    })
}

impl<'a> Walk<'a> {
    pub fn new(known: &'a [Found]) -> Self {
        Self { known, found: Vec::new(), folders: BTreeMap::new() }
    }

    pub fn add_root(&mut self, path: &Path) -> io::Result<()> {
        // A glob finds its next match there.
        if let Some(parent) = path.parent().filter(|parent| !self.folders.contains_key(*parent)) {
            self.folders.insert(parent.to_owned(), look_at(parent)?);
        }
        self.add(path, true)
    }

    fn add(&mut self, path: &Path, is_root: bool) -> io::Result<()> {
        let Some(metadata) = metadata(path)? else { return Ok(()) };
        if metadata.is_file() {
            let name =
                path.to_str().ok_or_else(|| io::Error::other(format!("{} is not UTF-8; rename it", path.display())))?;
            self.found.push(describe(name.to_owned(), &metadata)?);
        } else if metadata.is_dir() && (is_root || !path.is_symlink()) {
            // A linked folder could lead back to its parent.
            self.folders.insert(path.to_owned(), Some(describe(path.display().to_string(), &metadata)?));
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                if is_hidden(entry.file_name().as_encoded_bytes()) {
                    continue;
                }
                let path = entry.path();
                match self.known(&path).filter(|known| known.inode == entry.ino()) {
                    Some(known) => self.found.push(known.clone()),
                    None => self.add(&path, false)?,
                }
            }
        }
        Ok(())
    }

    fn known(&self, path: &Path) -> Option<&'a Found> {
        let path = path.to_str()?;
        Some(&self.known[self.known.binary_search_by(|known| known.path.as_str().cmp(path)).ok()?])
    }
}
