//! A store in a directory.
//!
//! object_store's local store does not serve here. It never syncs, and its listing drops names that vanish while it
//! runs, which would let a driver that was paused in a listing miss every later commit.

use std::{
    fs,
    fs::File,
    io,
    io::{ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use weir_protocol::random_id;

use super::{Store, StoreError};

const PARTIAL_PREFIX: &str = ".weir-partial-";
/// A partial file that has not changed for this long belongs to a dead process.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Directory(PathBuf);

impl Directory {
    pub(super) fn new(root: &str) -> Self {
        Self(root.into())
    }

    /// Runs `work` on the root and the file's path, off the async threads.
    async fn run<T: Send + 'static>(
        &self,
        action: &'static str,
        file: &str,
        work: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let root = self.0.clone();
        let path = self.0.join(file);
        let result = tokio::task::spawn_blocking(move || work(&root, &path)).await;
        result.unwrap_or_else(|error| Err(io::Error::other(error))).map_err(|error| {
            let (way_out, refused) = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => ("free some space or enlarge the volume", false),
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::Unsupported => {
                    ("use a folder that weir may write to, on a file system with hard links", true)
                }
                ErrorKind::NotADirectory | ErrorKind::AlreadyExists => ("a file is in the way of the folder", true),
                _ => ("check that the volume is mounted and healthy", false),
            };
            StoreError { action, file: self.locate(file), cause: format!("{error}; {way_out}"), refused }
        })
    }
}

#[async_trait]
impl Store for Directory {
    fn locate(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }

    async fn prepare(&self) -> Result<(), StoreError> {
        self.run("make", "", |root, _| {
            let root = std::path::absolute(root)?;
            make_folders(Path::new("/"), &root)?;
            for entry in fs::read_dir(&root)?.flatten() {
                let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
                if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) && age() > Some(ABANDONED_AFTER) {
                    let _ = fs::remove_file(entry.path());
                }
            }
            Ok(())
        })
        .await
    }

    async fn create(&self, file: &str, contents: Bytes) -> Result<bool, StoreError> {
        self.run("write", file, move |root, path| {
            Partial::write(root, |out| out.write_all(&contents))?.link(root, path)
        })
        .await
    }

    async fn create_in_turn(&self, file: &str, contents: Bytes, turn: BoxFuture<'_, ()>) -> Result<bool, StoreError> {
        let partial =
            self.run("write", file, move |root, _| Partial::write(root, |out| out.write_all(&contents))).await?;
        turn.await;
        self.run("write", file, move |root, path| partial.link(root, path)).await
    }

    async fn upload(&self, file: &str, local: &Path) -> Result<(), StoreError> {
        let local = local.to_owned();
        self.run("write", file, move |root, path| {
            let copy = |partial: &mut File| io::copy(&mut File::open(local)?, partial).map(drop);
            Partial::write(root, copy)?.name(root, path, |partial| fs::rename(partial, path))
        })
        .await
    }

    async fn read(&self, file: &str) -> Result<Option<Bytes>, StoreError> {
        self.run("read", file, |root, path| Ok(unless_absent(root, fs::read(path))?.map(Bytes::from))).await
    }

    async fn read_part(&self, file: &str, range: Range<u64>) -> Result<Option<Bytes>, StoreError> {
        self.run("read", file, move |root, path| {
            let Some(mut file) = unless_absent(root, File::open(path))? else { return Ok(None) };
            let length = range.end - range.start;
            let mut contents = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut contents)?;
            Ok(Some(contents.into()))
        })
        .await
    }

    async fn size(&self, file: &str) -> Result<Option<u64>, StoreError> {
        self.run("look for", file, |root, path| Ok(unless_absent(root, fs::metadata(path))?.map(|file| file.len())))
            .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let prefix = format!("{folder}/");
        self.run("list", folder, move |root, path| {
            let entries = unless_absent(root, fs::read_dir(path))?.into_iter().flatten();
            let names = entries.map(|entry| Ok(format!("{prefix}{}", entry?.file_name().display())));
            let mut names = names.collect::<io::Result<Vec<String>>>()?;
            names.sort();
            Ok(names)
        })
        .await
    }

    async fn delete(&self, files: &[String]) -> Result<(), StoreError> {
        for file in files {
            self.run("delete", file, |root, path| unless_absent(root, fs::remove_file(path))).await?;
        }
        Ok(())
    }
}

/// A file counts as absent only while the root is there.
fn unless_absent<T>(root: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound && root.is_dir() => Ok(None),
        result => result.map(Some),
    }
}

/// A hidden file that is whole and synced. It loses that name when it is dropped.
struct Partial(PathBuf);

impl Partial {
    fn write(root: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Self> {
        let partial = Self(root.join(format!("{PARTIAL_PREFIX}{}", random_id())));
        let mut file = File::create_new(&partial.0)?;
        fill(&mut file)?;
        file.sync_all().map(|()| partial)
    }

    /// Has `name` give it its place, and syncs the folder.
    fn name<T>(self, root: &Path, path: &Path, name: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let folder = path.parent().unwrap_or(root);
        make_folders(root, folder)?;
        let named = name(&self.0)?;
        drop(self);
        File::open(folder)?.sync_all().map(|()| named)
    }

    /// Unlike a rename, a link fails if the name is taken.
    fn link(self, root: &Path, path: &Path) -> io::Result<bool> {
        self.name(root, path, |partial| match fs::hard_link(partial, path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        })
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Makes the folders below `root`, and never `root` itself.
fn make_folders(root: &Path, folder: &Path) -> io::Result<()> {
    if folder == root || folder.is_dir() {
        return Ok(());
    }
    let Some(parent) = folder.parent() else { return Ok(()) };
    make_folders(root, parent)?;
    match fs::create_dir(folder) {
        Err(error) if !folder.is_dir() => Err(error),
        _ => File::open(parent)?.sync_all(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_is_created_once_and_leaves_no_partial_file() {
        let root = tempfile::tempdir().unwrap();
        let store = Directory::new(root.path().to_str().unwrap());
        assert!(store.create("a/b", "first".into()).await.unwrap());
        assert!(!store.create("a/b", "second".into()).await.unwrap());
        assert_eq!(store.read("a/b").await.unwrap().unwrap(), "first");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[tokio::test]
    async fn a_file_is_written_ahead_of_its_turn_and_appears_only_then() {
        let root = tempfile::tempdir().unwrap();
        let store = Directory::new(root.path().to_str().unwrap());
        let turn = Box::pin(async {
            let files: Vec<PathBuf> = fs::read_dir(root.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
            assert_eq!((files.len(), fs::read_to_string(&files[0]).unwrap()), (1, "block".to_owned()));
            assert!(!store.exists("log/1").await.unwrap());
        });
        assert!(store.create_in_turn("log/1", "block".into(), turn).await.unwrap());
        assert_eq!(store.read("log/1").await.unwrap().unwrap(), "block");
    }

    #[tokio::test]
    async fn a_root_that_vanished_is_an_outage_and_not_an_empty_store() {
        let parent = tempfile::tempdir().unwrap();
        let root = parent.path().join("a/checkpoint");
        let store = Directory::new(root.to_str().unwrap());
        store.prepare().await.unwrap();
        assert_eq!(store.list("commits").await.unwrap(), Vec::<String>::new());
        fs::remove_dir(&root).unwrap();
        assert!(store.list("commits").await.is_err() && store.read("x").await.is_err());
        assert!(store.create("commits/1", Bytes::new()).await.is_err() && !root.exists());
    }
}
