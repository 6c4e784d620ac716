//! A temporary checkpoint with copies of another's files of state. No job deletes them there, and stores may write.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::Path,
    sync::Arc,
};

use anyhow::Context;
use bytes::Bytes;
use tempfile::TempDir;
use weir_checkpoint::{
    Checkpoint,
    commit::{Groups, Manifest},
    layout, store,
};
use weir_protocol::{Error, Result, Troubles, envelope::FileDamage, scratch::Scratch};
use weir_state::{Cache, Files, Store};

/// For a store's changes, and as much again for the footers of its runs.
pub(super) const STORE_MEMORY: usize = 128 << 20;

pub(super) struct LocalCopy {
    pub checkpoint: Checkpoint,
    files: Arc<Files>,
    copied: HashSet<String>,
    folder: TempDir,
}

pub(super) struct FetchError {
    pub is_missing: bool,
    pub cause: Error,
}

impl LocalCopy {
    pub async fn new() -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("weir-").tempdir().context("cannot make a temporary folder")?;
        let store = store::open(&folder.path().join("checkpoint").display().to_string(), &BTreeMap::new())?;
        let checkpoint = Checkpoint::new(store, Troubles::default());
        checkpoint.probe().await?;
        let cache = Cache::open(Scratch::open(&folder.path().join("scratch"))?)?;
        cache.limit_memory(STORE_MEMORY);
        let files = Arc::new(Files::new(Arc::new(cache), checkpoint.clone(), 0));
        Ok(Self { checkpoint, files, copied: HashSet::new(), folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A file never changes, so one that an earlier call has copied is passed over.
    pub async fn fetch(&mut self, from: &Checkpoint, files: impl Iterator<Item = &str>) -> Result<(), FetchError> {
        let given_up = from.given_up_state().await;
        let wanted: BTreeSet<&str> = files.filter(|file| !self.copied.contains(*file)).collect();
        // The newest are the smallest, and the first to be merged.
        for file in wanted.into_iter().rev() {
            if given_up.contains(file) {
                self.checkpoint.write(&format!("{file}{}", layout::SKIP_SUFFIX), Bytes::new()).await;
            } else {
                let failure = |damage| FetchError {
                    is_missing: matches!(damage, FileDamage::Missing),
                    cause: from.lost(file, &damage),
                };
                self.checkpoint.write(file, from.read_state(file).await.map_err(failure)?).await;
            }
            self.copied.insert(file.to_owned());
        }
        Ok(())
    }

    pub async fn open(&self, name: &str, manifest: &Manifest) -> Result<Store> {
        Store::open(name, self.files.clone(), manifest, Groups::ALL, STORE_MEMORY).await
    }
}
