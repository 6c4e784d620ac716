//! What the operator gives a job's pods, where the job does not say.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_crds::{Driver, PodOptions, Readers};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Image {
    pub name: String,
    pub pull_policy: String,
}

/// A job keeps it for as long as nothing else restarts it, so that an upgrade of the operator does not.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Platform {
    pub(crate) image: Image,
    /// [`Defaults`] as JSON, whose text is part of a revision. The pods of the first release have none.
    pub(crate) defaults: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub(super) struct Defaults {
    pub pod: PodOptions,
    pub driver: Driver,
    /// Of these, only `pod`, `resources`, `receiverResources` and `scratch` count.
    pub readers: Readers,
    /// The cluster gives pods their user and group, as OpenShift does.
    pub assigned_ids: bool,
}

impl Platform {
    pub fn new(image: Image, defaults: &str) -> Result<Self, String> {
        let mut defaults: Value = serde_json::from_str(defaults).map_err(|error| error.to_string())?;
        Defaults::deserialize(&defaults).map_err(|error| error.to_string())?;
        defaults.sort_all_objects();
        Ok(Self { image, defaults: Some(defaults.to_string()) })
    }

    pub(super) fn defaults(&self) -> Defaults {
        self.defaults.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}
