//! Google's Pub/Sub as a source.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SourceSettings;
use crate::{Faults, Intake, Payload, Positions, SourceCapabilities, columns::MessagePart, fields};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct PubsubSource {
    /// The subscription's project.
    pub project: String,
    /// The subscription's id. It must exist.
    pub subscription: String,
    /// A regional or private endpoint. One with http://, or on this machine, is an emulator, and gets no credentials.
    /// Default: PUBSUB_EMULATOR_HOST, or else Google's.
    pub endpoint: Option<String>,
}

impl PubsubSource {
    pub fn path(&self) -> String {
        format!("projects/{}/subscriptions/{}", self.project, self.subscription)
    }

    pub fn url(&self, emulator: Option<&str>) -> String {
        let is_local = |host: &str| ["localhost:", "127.", "[::1]"].iter().any(|start| host.starts_with(start));
        match (self.endpoint.as_deref(), emulator.filter(|host| !host.is_empty())) {
            (Some(url), _) | (None, Some(url)) if url.contains("://") => url.to_owned(),
            (Some(host), emulator) if !is_local(host) && emulator != Some(host) => format!("https://{host}"),
            (Some(host), _) | (None, Some(host)) => format!("http://{host}"),
            (None, None) => "https://pubsub.googleapis.com".to_owned(),
        }
    }
}

impl SourceSettings for PubsubSource {
    fn kind(&self) -> &'static str {
        "pubsub"
    }

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities {
            intake: Intake::SharedQueue,
            payload: Payload::Messages,
            message_parts: &[MessagePart::Key, MessagePart::Timestamp, MessagePart::Id, MessagePart::Headers],
            seeks_by_time: false,
        }
    }

    fn positions(&self) -> Positions<'_> {
        Positions::None
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.~+%:".contains(c);
        for (field, id) in [("project", &self.project), ("subscription", &self.subscription)] {
            if fields::is_known(id) && (id.is_empty() || !id.chars().all(is_allowed)) {
                let message = "must be the id alone, as in orders, without projects/ or subscriptions/";
                faults.add(format!("{path}.{field}"), message);
            }
        }
        if self.endpoint.as_deref().is_some_and(fields::is_known)
            && !fields::is_url(&self.url(None), &["http", "https"])
        {
            faults.add(format!("{path}.endpoint"), "must be host:port, or an http:// or https:// URL");
        }
    }
}
