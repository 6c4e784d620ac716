//! The console sink.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SinkSettings;
use crate::{Faults, SinkCapabilities, SinkFormat, Staging};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct ConsoleSink {
    /// The rows of each batch that the table shows. Default: 10.
    #[schemars(range(min = 0, max = 100_000))]
    pub limit: i32,
}

impl Default for ConsoleSink {
    fn default() -> Self {
        Self { limit: 10 }
    }
}

impl SinkSettings for ConsoleSink {
    fn kind(&self) -> &'static str {
        "console"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities { staging: Staging::Never, formats: &[SinkFormat::Json, SinkFormat::Text] }
    }

    fn check(&self, _: Option<SinkFormat>, _: &str, _: &mut Faults) {}
}
