//! Looks up the revision of a topic's Avro schema that a message was published under.

use std::{collections::HashMap, sync::Arc, time::Duration};

use google_cloud_auth::credentials::{CacheableResource, Credentials};
use google_cloud_pubsub::model::Message;
use reqwest::{Client, StatusCode, Url};
use serde_json::Value;
use tokio::sync::Mutex;
use weir_protocol::{Error, Result, chain, refused, unavailable};

const MOST_REVISIONS: usize = 1_000;

pub(super) struct Revisions {
    endpoint: Url,
    client: Client,
    known: Mutex<HashMap<String, Option<Arc<str>>>>,
}

impl Revisions {
    pub fn new(endpoint: &str) -> Result<Self> {
        let client = Client::builder().user_agent("weir").timeout(Duration::from_secs(10)).build();
        Ok(Self {
            endpoint: endpoint.parse().map_err(|error| refused!("the endpoint is not valid: {error}"))?,
            client: client.map_err(|error| Error::local(chain(&error)))?,
            known: Mutex::default(),
        })
    }

    /// `None` if the message names none, or the job may not read it. `avro.schema` then stands for it.
    pub async fn of(&self, message: &Message, credentials: &Credentials) -> Result<Option<Arc<str>>> {
        let attribute = |name| message.attributes.get(name);
        let Some((schema, revision)) = attribute("googclient_schemaname").zip(attribute("googclient_schemarevisionid"))
        else {
            return Ok(None);
        };
        let name = format!("{schema}@{revision}");
        let mut known = self.known.lock().await;
        if let Some(definition) = known.get(&name) {
            return Ok(definition.clone());
        }
        let definition =
            self.fetch(&name, credentials).await.map_err(|error| error.within(format_args!("the schema {name}")))?;
        if known.len() >= MOST_REVISIONS {
            known.clear();
        }
        known.insert(name, definition.clone());
        Ok(definition)
    }

    async fn fetch(&self, name: &str, credentials: &Credentials) -> Result<Option<Arc<str>>> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .map_err(|()| refused!("the endpoint has no path"))?
            .pop_if_empty()
            .push("v1")
            .extend(name.split('/'));
        let mut request = self.client.get(url).query(&[("view", "FULL")]);
        let headers =
            credentials.headers(Default::default()).await.map_err(|error| Error::unavailable(chain(&error)))?;
        if let CacheableResource::New { data, .. } = headers {
            request = request.headers(data);
        }
        let failure = |error: reqwest::Error| Error::unavailable(chain(&error.without_url()));
        let response = request.send().await.map_err(failure)?;
        match response.status() {
            StatusCode::OK => {
                Ok(response.json::<Value>().await.map_err(failure)?["definition"].as_str().map(Arc::from))
            }
            status @ (StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
                tracing::warn!(
                    "the schema {name} cannot be read ({status}), so its messages are taken for those of avro.schema; \
                     grant pubsub.schemas.get"
                );
                Ok(None)
            }
            status => Err(unavailable!("it answered {status}")),
        }
    }
}
