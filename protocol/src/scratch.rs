//! The folder that a reader's receiver and executor share. It lasts as long as their pod.

use std::{
    fs,
    fs::File,
    io,
    io::Write,
    path::{Component, Path, PathBuf},
};

use bytes::Bytes;

/// Blocks that their source can give again. A new epoch drops them.
pub const REPLAYABLE: &str = "blocks";
/// Blocks that their source cannot give again. Only a commit frees them.
pub const KEPT: &str = "kept";
/// The executor's own files: shared streams, spills and gathered output.
pub const WORK: &str = "work";

pub fn block_folder(replays: bool) -> &'static str {
    if replays { REPLAYABLE } else { KEPT }
}

#[derive(Clone, Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn open(root: &Path) -> io::Result<Self> {
        for folder in [REPLAYABLE, KEPT, WORK] {
            let folder = root.join(folder);
            fs::create_dir_all(&folder).map_err(|error| named(&folder, &error))?;
        }
        Ok(Self(root.to_owned()))
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.join(file)
    }

    /// The file appears whole or not at all. It is not synced: it dies with the node anyway.
    pub fn write(&self, file: &str, contents: &[u8]) -> io::Result<()> {
        let partial = format!("{file}.{}.partial", crate::random_id());
        self.write_over(&partial, file, contents)
    }

    /// Likewise, through the file `spare`, whose pages it takes over.
    pub(crate) fn write_over(&self, spare: &str, file: &str, contents: &[u8]) -> io::Result<()> {
        let path = self.path(file);
        let spare = self.path(spare);
        let write = || {
            let mut out = File::options().write(true).create(true).truncate(false).open(&spare)?;
            out.write_all(contents)?;
            if out.metadata()?.len() > contents.len() as u64 {
                out.set_len(contents.len() as u64)?;
            }
            fs::rename(&spare, &path)
        };
        write().map_err(|error| {
            let _ = fs::remove_file(&spare);
            named(&path, &error)
        })
    }

    /// Peers choose `file`, so it may not lead out of the folder.
    pub fn read(&self, file: &str) -> io::Result<Bytes> {
        if !Path::new(file).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("{file} is not in the scratch folder")));
        }
        let path = self.path(file);
        // A file that has lost its name meanwhile may have been written over.
        let contents = fs::read(&path).and_then(|contents| fs::metadata(&path).map(|_| contents));
        contents.map(Bytes::from).map_err(|error| named(&path, &error))
    }

    pub fn remove(&self, file: &str) {
        match fs::remove_file(self.path(file)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => tracing::warn!("cannot remove {file}: {error}"),
            _ => {}
        }
    }

    /// The files in `folder`, sorted, named as the other methods take them.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut files: Vec<String> = entries.map(|entry| format!("{folder}/{}", entry.file_name().display())).collect();
        files.sort();
        files
    }
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_becomes_a_spare_while_it_is_read_is_missing() {
        let root = tempfile::tempdir().unwrap();
        let scratch = Scratch::open(root.path()).unwrap();
        // A pipe holds the reader in the middle of its read.
        assert!(std::process::Command::new("mkfifo").arg(scratch.path("kept/a")).status().unwrap().success());
        std::thread::scope(|scope| {
            let reading = scope.spawn(|| scratch.read("kept/a"));
            let mut pipe = File::options().write(true).open(scratch.path("kept/a")).unwrap();
            fs::rename(scratch.path("kept/a"), scratch.path("blocks/spare")).unwrap();
            pipe.write_all(b"another block").unwrap();
            drop(pipe);
            assert_eq!(reading.join().unwrap().unwrap_err().kind(), io::ErrorKind::NotFound);
        });
    }

    #[test]
    fn a_peer_cannot_read_outside_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let secret = root.path().join("secret");
        fs::write(&secret, "x").unwrap();
        let scratch = Scratch::open(&root.path().join("reader")).unwrap();
        scratch.write("kept/a", b"block").unwrap();
        assert_eq!(scratch.read("kept/a").unwrap(), "block");
        for file in ["../secret", "kept/../../secret", secret.to_str().unwrap()] {
            assert_eq!(scratch.read(file).unwrap_err().kind(), io::ErrorKind::InvalidInput);
        }
    }
}
