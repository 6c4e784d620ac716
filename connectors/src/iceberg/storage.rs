//! The files of a table, which its metadata names by their full locations.

use std::sync::Arc;

use bytes::Bytes;
use weir_checkpoint::store::{self, Store};
use weir_protocol::{Result, refused};

use super::properties::Properties;

/// A location as weir's stores spell it.
pub(super) fn plain(location: &str) -> String {
    let plain = match location.split_once(':') {
        Some(("file", path)) => format!("/{}", path.trim_start_matches('/')),
        Some(("s3a" | "s3n", rest)) => format!("s3:{rest}"),
        _ => location.to_owned(),
    };
    plain.trim_end_matches('/').to_owned()
}

#[derive(Clone)]
pub(super) struct Storage {
    /// The table's, without a `/` at its end.
    pub location: String,
    pub options: Properties,
    pub store: Arc<dyn Store>,
}

impl Storage {
    pub fn open(location: &str, options: Properties) -> Result<Self> {
        let own = plain(location);
        if !own.starts_with(['/']) && !own.starts_with("s3://") {
            return Err(refused!(
                "it lies at {location}, and weir writes Iceberg tables only on S3 and at absolute paths"
            ));
        }
        Ok(Self { location: location.trim_end_matches('/').to_owned(), store: store::open(&own, &options)?, options })
    }

    pub fn locate(&self, file: &str) -> String {
        format!("{}/{file}", self.location)
    }

    /// The name within the table's folder, of what lies there.
    pub fn within(&self, location: &str) -> Option<String> {
        Some(plain(location).strip_prefix(&plain(&self.location))?.strip_prefix('/')?.to_owned())
    }

    pub async fn read(&self, location: &str) -> Result<Option<Bytes>> {
        if let Some(file) = self.within(location) {
            return Ok(self.store.read(&file).await?);
        }
        let elsewhere = plain(location);
        let (folder, file) = elsewhere.rsplit_once('/').unwrap_or_default();
        Ok(store::open(folder, &self.options)?.read(file).await?)
    }
}
