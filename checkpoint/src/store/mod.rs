//! Durable storage for checkpoints and output files: a directory, or an object store.

mod clients;
mod cloud;
mod directory;

use std::{collections::BTreeMap, fmt::Debug, ops::Range, path::Path, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
pub use object_store::aws::{AwsCredential, AwsCredentialProvider};
use weir_crds::Scalar;
use weir_protocol::{Error, ErrorKind, Result};

pub use self::{
    clients::{aws_credentials, check_options},
    cloud::{Cloud, Object},
};

/// An operation that failed, and may or may not have taken effect.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {action} {file}: {cause}")]
pub struct StoreError {
    pub action: &'static str,
    pub file: String,
    pub cause: String,
    /// Waiting is unlikely to help: the place or the credentials are wrong.
    pub refused: bool,
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::new(if error.refused { ErrorKind::Refused } else { ErrorKind::Unavailable }, error)
    }
}

/// Files are named with `/` between folders. A write is durable on return, and appears whole or not at all.
#[async_trait]
pub trait Store: Debug + Send + Sync {
    /// The file's full path or URL, for messages.
    fn locate(&self, file: &str) -> String;

    /// Makes the place itself where that is needed. No other call does, so a volume that vanished is noticed.
    async fn prepare(&self) -> Result<(), StoreError>;

    /// Writes the file unless it exists. `false` proves no rival: a retried request can meet its own write.
    async fn create(&self, file: &str, contents: Bytes) -> Result<bool, StoreError>;

    /// As [`Self::create`], but the file does not appear before `turn` has come. Its bytes may be written meanwhile.
    async fn create_in_turn(&self, file: &str, contents: Bytes, turn: BoxFuture<'_, ()>) -> Result<bool, StoreError> {
        turn.await;
        self.create(file, contents).await
    }

    /// Copies a local file of any size, replacing one of the same name.
    async fn upload(&self, file: &str, local: &Path) -> Result<(), StoreError>;

    async fn read(&self, file: &str) -> Result<Option<Bytes>, StoreError>;

    /// Fewer bytes come back if the file ends before the range does.
    async fn read_part(&self, file: &str, range: Range<u64>) -> Result<Option<Bytes>, StoreError>;

    async fn size(&self, file: &str) -> Result<Option<u64>, StoreError>;

    async fn exists(&self, file: &str) -> Result<bool, StoreError> {
        Ok(self.size(file).await?.is_some())
    }

    /// The files directly in `folder`, sorted.
    async fn list(&self, folder: &str) -> Result<Vec<String>, StoreError>;

    /// A file that is already gone is no error.
    async fn delete(&self, files: &[String]) -> Result<(), StoreError>;
}

/// Opens a directory or an `s3://`, `gs://` or `az://` URL, without connecting.
pub fn open(location: &str, options: &BTreeMap<String, Scalar>) -> Result<Arc<dyn Store>> {
    if location.contains("://") {
        Ok(Arc::new(cloud::Cloud::open(location, options, std::env::vars_os())?))
    } else {
        Ok(Arc::new(directory::Directory::new(location)))
    }
}

/// A path or URL in words that mean the same from any working directory.
pub fn absolute(path: &str) -> String {
    let absolute = match std::path::absolute(path) {
        Ok(local) if !path.contains("://") => local.display().to_string(),
        _ => path.to_owned(),
    };
    absolute.trim_end_matches('/').to_owned()
}
