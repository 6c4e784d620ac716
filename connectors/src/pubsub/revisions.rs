//! Looks up the revision of a topic's Avro schema that a message was published under.

use std::{collections::HashMap, sync::Arc};

use google_cloud_auth::credentials::Credentials;
use google_cloud_pubsub::model::Message;
use reqwest::StatusCode;
use serde_json::Value;
use tokio::sync::Mutex;
use weir_protocol::{Result, unavailable};

use super::rest::{Rest, failure};

const MOST_REVISIONS: usize = 1_000;

pub(super) struct Revisions {
    rest: Rest,
    known: Mutex<HashMap<String, Option<Arc<str>>>>,
}

impl Revisions {
    pub fn new(endpoint: &str) -> Result<Self> {
        Ok(Self { rest: Rest::new(endpoint)?, known: Mutex::default() })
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
        let response = self.rest.get(name, &[("view", "FULL")], credentials).await?;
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
