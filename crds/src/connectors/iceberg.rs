//! The Iceberg sink.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    SinkSettings,
    file::{check_roll, default_roll_interval, default_roll_size},
};
use crate::{ByteSize, Faults, Scalar, SinkCapabilities, SinkFormat, Span, Staging, fields};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IcebergSink {
    /// The URL of a REST catalog, without /v1.
    pub catalog: String,
    /// As in namespace.name. The table and its namespace are created if they are absent.
    pub table: String,
    /// The catalog's properties, by Iceberg's names, such as warehouse, token, credential and s3.endpoint.
    #[serde(default)]
    pub properties: BTreeMap<String, Scalar>,
    /// Columns, or year(t), month(t), day(t), hour(t), bucket(16, id) and truncate(4, name). Default: the table's
    /// partitioning, and none for a new one.
    #[serde(default)]
    pub partition_by: Vec<String>,
    /// A row replaces the one with the same values in these columns. Default: rows are appended.
    #[serde(default)]
    pub upsert_key: Vec<String>,
    /// The longest that rows wait for their commit. Default: 1m.
    #[serde(default = "default_roll_interval")]
    pub roll_interval: Span,
    /// The size of a file at which rows are committed sooner. Default: 128Mi.
    #[serde(default = "default_roll_size")]
    pub roll_size: ByteSize,
}

impl SinkSettings for IcebergSink {
    fn kind(&self) -> &'static str {
        "iceberg"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities { staging: Staging::Required, formats: &[SinkFormat::Parquet] }
    }

    fn check(&self, _: Option<SinkFormat>, path: &str, faults: &mut Faults) {
        if !fields::is_url(&self.catalog, &["http", "https"]) {
            faults.add(format!("{path}.catalog"), "must be the http:// or https:// URL of a REST catalog");
        }
        if fields::is_known(&self.table) && (!self.table.contains('.') || self.table.split('.').any(str::is_empty)) {
            faults.add(format!("{path}.table"), "must be a namespace and a name, as in shop.orders");
        }
        check_roll(self.roll_interval, self.roll_size, path, faults);
    }
}
