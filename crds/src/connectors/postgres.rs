//! The PostgreSQL sink.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SinkSettings;
use crate::{Faults, SinkCapabilities, SinkFormat, Staging, fields};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresSink {
    /// As in postgres://user:${PASSWORD}@host/database?sslmode=verify-full.
    pub url: String,
    /// The table, perhaps with its schema. It must exist, and have a column for each of the stream's.
    pub table: String,
    /// Columns with a unique index. A row replaces the one with the same values there. Default: rows are inserted.
    #[serde(default)]
    pub upsert_key: Vec<String>,
}

impl SinkSettings for PostgresSink {
    fn kind(&self) -> &'static str {
        "postgres"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities { staging: Staging::OnRequest, formats: &[SinkFormat::Json] }
    }

    fn check(&self, _: Option<SinkFormat>, path: &str, faults: &mut Faults) {
        fields::postgres_url(&self.url, &format!("{path}.url"), faults);
        if self.table.is_empty() {
            faults.add(format!("{path}.table"), "is empty; name a table");
        }
    }
}
