//! The Delta Lake sink.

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
pub struct DeltaSink {
    /// The table's directory, or its s3://, gs:// or az:// URL. The table is created if it is absent.
    pub path: String,
    /// Settings of the object store, such as endpoint, region and access_key_id.
    #[serde(default)]
    pub options: BTreeMap<String, Scalar>,
    /// The partition columns. Default: those of the table, and none for a new one.
    #[serde(default)]
    pub partition_by: Vec<String>,
    /// The longest that rows wait for their commit. Default: 1m.
    #[serde(default = "default_roll_interval")]
    pub roll_interval: Span,
    /// The size of a file at which rows are committed sooner. Default: 128Mi.
    #[serde(default = "default_roll_size")]
    pub roll_size: ByteSize,
}

impl SinkSettings for DeltaSink {
    fn kind(&self) -> &'static str {
        "delta"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities { staging: Staging::Required, formats: &[SinkFormat::Parquet] }
    }

    fn check(&self, _: Option<SinkFormat>, path: &str, faults: &mut Faults) {
        fields::location(&self.path, &format!("{path}.path"), faults);
        check_roll(self.roll_interval, self.roll_size, path, faults);
    }
}
