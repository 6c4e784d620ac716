//! Files, local or in an object store.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SinkSettings, SourceSettings};
use crate::{
    ByteSize, Faults, Intake, Payload, Positions, Scalar, SinkCapabilities, SinkFormat, SourceCapabilities, Span,
    Staging, fields,
};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Files {
    /// A file, a directory or a glob: local, or an s3://, gs:// or az:// URL. On a cluster, mount local files
    /// through pod.mounts.
    pub path: String,
    /// Settings of the object store, as in checkpoint.options.
    #[serde(default)]
    pub options: BTreeMap<String, Scalar>,
}

impl SourceSettings for Files {
    fn kind(&self) -> &'static str {
        "file"
    }

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { intake: Intake::Ranged, payload: Payload::Files, message_parts: &[], seeks_by_time: false }
    }

    fn positions(&self) -> Positions<'_> {
        Positions::Files { path: &self.path }
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        fields::location(&self.path, &format!("{path}.path"), faults);
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileSink {
    /// A directory, or an s3://, gs:// or az:// URL. Names in it that begin with _ or . are not output.
    pub path: String,
    /// Settings of the object store, such as endpoint, region and access_key_id.
    #[serde(default)]
    pub options: BTreeMap<String, Scalar>,
    /// Columns that become folders, as in day=2026-01-31/, and are left out of the files.
    #[serde(default)]
    pub partition_by: Vec<String>,
    /// The longest that rows wait for their file. Default: 1m.
    #[serde(default = "default_roll_interval")]
    pub roll_interval: Span,
    /// The amount of waiting rows, before compression, at which files are written sooner. Default: 128Mi.
    #[serde(default = "default_roll_size")]
    pub roll_size: ByteSize,
}

pub(super) fn default_roll_interval() -> Span {
    Span::seconds(60)
}

pub(super) fn default_roll_size() -> ByteSize {
    ByteSize::mebibytes(128)
}

impl SinkSettings for FileSink {
    fn kind(&self) -> &'static str {
        "file"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities {
            staging: Staging::Always,
            formats: &[SinkFormat::Json, SinkFormat::Text, SinkFormat::Csv, SinkFormat::Parquet],
        }
    }

    fn check(&self, _: Option<SinkFormat>, path: &str, faults: &mut Faults) {
        fields::location(&self.path, &format!("{path}.path"), faults);
        check_roll(self.roll_interval, self.roll_size, path, faults);
    }
}

pub(super) fn check_roll(interval: Span, size: ByteSize, path: &str, faults: &mut Faults) {
    fields::span(Some(interval), &format!("{path}.rollInterval"), faults);
    if size.0 < 1024 {
        faults.add(format!("{path}.rollSize"), "must be at least 1Ki");
    }
}
