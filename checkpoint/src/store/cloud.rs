//! A store in S3, Google Cloud Storage or Azure Blob Storage.

use std::{collections::BTreeMap, ffi::OsString, ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::{
    Error as CloudError, GetOptions, ObjectStore, ObjectStoreExt, PutMode, buffered::BufWriter, path::Path,
};
use tokio::io::AsyncWriteExt;
use weir_crds::Scalar;
use weir_protocol::{Result, chain, refused};

use super::{Store, StoreError, clients};

#[derive(Debug)]
pub struct Cloud {
    store: Arc<dyn ObjectStore>,
    location: String,
    prefix: String,
}

/// An entry of a listing.
#[derive(Debug)]
pub struct Object {
    /// From the top of the bucket.
    pub name: String,
    pub size: u64,
    pub etag: Option<String>,
    pub modified_ms: i64,
}

impl Cloud {
    /// Connects to nothing yet.
    pub fn open(
        location: &str,
        options: &BTreeMap<String, Scalar>,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let location = location.trim_end_matches('/');
        let (scheme, rest) = location.split_once("://").unwrap_or_default();
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let store = clients::open(scheme, bucket, options, environment).map_err(|error| error.within(location))?;
        Path::parse(prefix).map_err(|error| refused!("{location}: {error}"))?;
        Ok(Self { store, location: location.to_owned(), prefix: prefix.to_owned() })
    }

    /// `None` if the object is gone, or no longer has this `etag`.
    pub async fn read_range(
        &self,
        file: &str,
        etag: Option<&str>,
        range: Range<u64>,
    ) -> Result<Option<Bytes>, StoreError> {
        let options = GetOptions::new().with_range(Some(range)).with_if_match(etag);
        match async { self.store.get_opts(&self.path(file), options).await?.bytes().await }.await {
            Ok(contents) => Ok(Some(contents)),
            Err(CloudError::NotFound { .. } | CloudError::Precondition { .. }) => Ok(None),
            Err(error) => Err(self.error("read", file, &error)),
        }
    }

    /// All objects at any depth below `name`, or else the one of that name.
    /// With `after`, only those whose names sort after that.
    pub async fn walk(&self, name: &str, after: Option<&str>) -> Result<Vec<Object>, StoreError> {
        let listed = match after {
            Some(after) => self.store.list_with_offset(Some(&self.path(name)), &self.path(after)),
            None => self.store.list(Some(&self.path(name))),
        };
        let mut objects = listed.try_collect::<Vec<_>>().await.map_err(|error| self.error("list", name, &error))?;
        if objects.is_empty() && !name.is_empty() && after.is_none() {
            match self.store.head(&self.path(name)).await {
                Ok(object) => objects.push(object),
                Err(CloudError::NotFound { .. }) => {}
                Err(error) => return Err(self.error("look for", name, &error)),
            }
        }
        let objects = objects.into_iter().map(|object| Object {
            name: object.location.into(),
            size: object.size,
            etag: object.e_tag,
            modified_ms: object.last_modified.timestamp_millis(),
        });
        Ok(objects.collect())
    }

    /// Names are taken as they are: encoding them again would change `%` in partition folders.
    fn path(&self, file: &str) -> Path {
        let full = format!("{}/{file}", self.prefix);
        Path::parse(&full).unwrap_or_else(|_| Path::from(full))
    }

    fn error(&self, action: &'static str, file: &str, error: &(dyn std::error::Error + 'static)) -> StoreError {
        let refused = matches!(
            error.downcast_ref(),
            Some(
                CloudError::PermissionDenied { .. } | CloudError::Unauthenticated { .. } | CloudError::NotFound { .. }
            )
        );
        let way_out = match error.downcast_ref() {
            Some(CloudError::InvalidPath { .. }) => {
                "rename or delete that object, since no folder that has it can be listed"
            }
            _ if refused => "check the bucket and the credentials",
            _ => "check that the store is up",
        };
        StoreError { action, file: self.locate(file), cause: format!("{}; {way_out}", tidy(&chain(error))), refused }
    }
}

/// Drops a URL's query, which can hold a signature, and what differs between two tries: timings and request ids.
fn tidy(message: &str) -> String {
    let (head, body) = message.split_once("<?xml").unwrap_or((message, ""));
    let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
    let words = head.split_whitespace().map(|word| word.split_once('?').map_or(word, |(url, _)| url));
    let text = words.chain([code]).collect::<Vec<_>>().join(" ");
    let cause = text.split_once(" - ").filter(|(request, _)| request.contains("Error performing"));
    cause.map_or(text.as_str(), |(_, cause)| cause).trim().to_owned()
}

#[async_trait]
impl Store for Cloud {
    fn locate(&self, file: &str) -> String {
        format!("{}/{file}", self.location)
    }

    async fn prepare(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn create(&self, file: &str, contents: Bytes) -> Result<bool, StoreError> {
        match self.store.put_opts(&self.path(file), contents.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(CloudError::AlreadyExists { .. } | CloudError::Precondition { .. }) => Ok(false),
            Err(error) => Err(self.error("write", file, &error)),
        }
    }

    async fn upload(&self, file: &str, local: &std::path::Path) -> Result<(), StoreError> {
        let mut writer = BufWriter::with_capacity(self.store.clone(), self.path(file), 8 << 20).with_max_concurrency(2);
        let copied = async { tokio::io::copy(&mut tokio::fs::File::open(local).await?, &mut writer).await }.await;
        let result = match copied {
            Ok(_) => writer.shutdown().await,
            Err(error) => {
                let _ = writer.abort().await;
                Err(error)
            }
        };
        result.map_err(|error| self.error("write", file, &error))
    }

    async fn read(&self, file: &str) -> Result<Option<Bytes>, StoreError> {
        match async { self.store.get(&self.path(file)).await?.bytes().await }.await {
            Ok(contents) => Ok(Some(contents)),
            Err(CloudError::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.error("read", file, &error)),
        }
    }

    async fn read_part(&self, file: &str, range: Range<u64>) -> Result<Option<Bytes>, StoreError> {
        match self.read_range(file, None, range.clone()).await {
            // A range that begins past the end is refused like any bad request.
            Err(_) if self.store.head(&self.path(file)).await.is_ok_and(|object| object.size <= range.start) => {
                Ok(Some(Bytes::new()))
            }
            read => read,
        }
    }

    async fn size(&self, file: &str) -> Result<Option<u64>, StoreError> {
        match self.store.head(&self.path(file)).await {
            Ok(object) => Ok(Some(object.size)),
            Err(CloudError::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.error("look for", file, &error)),
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>, StoreError> {
        let listing = self.store.list_with_delimiter(Some(&self.path(folder))).await;
        let objects = listing.map_err(|error| self.error("list", folder, &error))?.objects;
        let mut names: Vec<String> =
            objects.iter().filter_map(|object| Some(format!("{folder}/{}", object.location.filename()?))).collect();
        names.sort();
        Ok(names)
    }

    async fn delete(&self, files: &[String]) -> Result<(), StoreError> {
        let paths: Vec<Result<Path, CloudError>> = files.iter().map(|file| Ok(self.path(file))).collect();
        let results = self.store.delete_stream(futures::stream::iter(paths).boxed());
        let failures = results.filter(|result| std::future::ready(!matches!(result, Err(CloudError::NotFound { .. }))));
        let deleted = failures.try_for_each(|_| std::future::ready(Ok(()))).await;
        deleted.map_err(|error| self.error("delete", files.first().map_or("", String::as_str), &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(location: &str, options: &[(&str, &str)], environment: &[(&str, &str)]) -> Result<Cloud> {
        let options = options.iter().map(|(key, value)| (key.to_string(), Scalar(value.to_string()))).collect();
        Cloud::open(location, &options, environment.iter().map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn the_nodes_credentials_are_never_used_unasked() {
        for location in ["s3://bucket/a", "gs://bucket/a", "az://container/a"] {
            for options in [&[][..], &[("skip_signature", "false")], &[("skip_signature", "0")]] {
                assert!(open(location, options, &[]).unwrap_err().to_string().contains("has no credentials"));
            }
        }
        let keys = [("AWS_ACCESS_KEY_ID", "a"), ("AWS_SECRET_ACCESS_KEY", "b")];
        assert_eq!(open("s3://bucket/a/", &[], &keys).unwrap().path("k=a%2Fb/f").as_ref(), "a/k=a%2Fb/f");
    }

    #[test]
    fn half_given_credentials_name_what_they_lack_though_the_nodes_are_allowed() {
        for (location, given, lacking) in [
            ("s3://b", &["AWS_WEB_IDENTITY_TOKEN_FILE"][..], "aws_role_arn"),
            ("s3://b", &["AWS_SECRET_ACCESS_KEY"], "aws_access_key_id"),
            ("s3://b", &["AWS_CONTAINER_CREDENTIALS_FULL_URI"], "aws_container_authorization_token_file"),
            ("az://c", &["AZURE_CLIENT_SECRET", "AZURE_CLIENT_ID"], "azure_storage_tenant_id"),
            ("az://c", &["AZURE_FEDERATED_TOKEN_FILE", "AZURE_TENANT_ID"], "azure_storage_client_id"),
        ] {
            let environment: Vec<_> = given.iter().map(|name| (*name, "x")).collect();
            for options in [&[][..], &[("ambient_credentials", "true")]] {
                let error = open(location, options, &environment).unwrap_err().to_string();
                assert!(error.contains(&format!("lack {lacking}")), "{error}");
            }
        }
    }

    #[test]
    fn messages_lose_signatures_and_timings() {
        let message = "Generic error: Error performing PUT http://h/f?sig=SECRET in 3.2ms - Server returned 403 for \
                       http://h/f?sig=SECRET <?xml?><Error><Code>Denied</Code><RequestId>7</RequestId></Error>";
        assert_eq!(tidy(message), "Server returned 403 for http://h/f Denied");
    }
}
