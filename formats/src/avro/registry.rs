//! Looks up writers' schemas in a registry with Confluent's API.

use std::{collections::HashMap, sync::Arc, time::Duration};

use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::Mutex;
use weir_protocol::{Error, Result, Trouble, bad_row, chain, refused, unavailable};

use super::Writer;

const MOST_SCHEMAS: usize = 1_000;
const MOST_REFERENCES: usize = 1_000;
const LARGEST_ANSWER: usize = 4 << 20;

#[derive(Debug)]
pub(super) struct Registry {
    url: Url,
    client: Client,
    /// An id that is unknown is not kept, since it may yet be registered.
    known: Mutex<HashMap<u32, Arc<Writer>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Reference {
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct ErrorAnswer {
    error_code: u32,
}

impl Registry {
    pub fn new(url: &str) -> Result<Self> {
        let client = Client::builder().user_agent("weir").timeout(Duration::from_secs(10)).build();
        let url = url.parse().map_err(|error| refused!("the registry's URL is not valid: {error}"))?;
        Ok(Self { url, client: client.map_err(|error| Error::local(chain(&error)))?, known: Mutex::default() })
    }

    /// The error makes a bad record of each message with this id. `parse` gets the schema and those that it refers to.
    pub async fn writer(
        &self,
        id: u32,
        trouble: &mut Trouble,
        parse: impl Fn(&str, &[String]) -> Result<Writer>,
    ) -> Result<Arc<Writer>> {
        let mut known = self.known.lock().await;
        if let Some(writer) = known.get(&id) {
            return Ok(writer.clone());
        }
        let path = ["schemas".to_owned(), "ids".to_owned(), id.to_string()];
        let found = trouble
            .persist(|| self.get(&path, None))
            .await
            .ok_or_else(|| bad_row!("the registry has no schema {id}"))?;
        if let Some(kind) = found.schema_type.filter(|kind| kind != "AVRO") {
            return Err(bad_row!("its schema {id} is {kind}, not Avro"));
        }
        let mut wanted = found.references;
        let mut references = Vec::new();
        while references.len() < MOST_REFERENCES
            && let Some(Reference { subject, version }) = wanted.get(references.len()).cloned()
        {
            let path = ["subjects".to_owned(), subject, "versions".to_owned(), version.to_string()];
            let found = trouble
                .persist(|| self.reference(&path))
                .await
                .ok_or_else(|| bad_row!("the registry lacks a part of schema {id}"))?;
            let new: Vec<Reference> =
                found.references.into_iter().filter(|reference| !wanted.contains(reference)).collect();
            wanted.extend(new);
            references.push(found.schema);
        }
        let writer = Arc::new(parse(&found.schema, &references)?);
        if known.len() >= MOST_SCHEMAS {
            known.clear();
        }
        known.insert(id, writer.clone());
        Ok(writer)
    }

    /// A schema goes on using a version that has been soft-deleted, which the registry shows only when asked.
    async fn reference(&self, path: &[String]) -> Result<Option<Registered>> {
        match self.get(path, None).await? {
            None => self.get(path, Some("deleted=true")).await,
            found => Ok(found),
        }
    }

    /// `None` only if the registry itself says that there is no such thing. A wrong URL must not make records bad.
    async fn get(&self, path: &[String], query: Option<&str>) -> Result<Option<Registered>> {
        let failure =
            |cause: String| unavailable!("the registry at {}: {cause}", self.url.origin().ascii_serialization());
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| failure("its URL has no path".to_owned()))?.pop_if_empty().extend(path);
        if query.is_some() {
            url.set_query(query);
        }
        let mut response = self.client.get(url).send().await.map_err(|error| failure(chain(&error.without_url())))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| failure(chain(&error.without_url())))?
            && body.len() < LARGEST_ANSWER
        {
            body.extend_from_slice(&chunk);
        }
        let code = serde_json::from_slice::<ErrorAnswer>(&body).map_or(0, |answer| answer.error_code);
        match response.status() {
            StatusCode::OK => {
                serde_json::from_slice(&body).map(Some).map_err(|_| failure("its answer is not a schema".to_owned()))
            }
            StatusCode::NOT_FOUND if matches!(code, 40_401..=40_404 | 40_406) => Ok(None),
            status => Err(failure(format!("it answered {status}"))),
        }
    }
}
