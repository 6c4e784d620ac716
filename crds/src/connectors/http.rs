//! The HTTP sink.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SinkSettings, default_timeout};
use crate::{Faults, Scalar, SinkCapabilities, SinkFormat, Span, Staging, fields};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpSink {
    /// An http:// or https:// URL.
    pub url: String,
    /// Headers of every request.
    #[serde(default)]
    pub headers: BTreeMap<String, Scalar>,
    /// Lines (the default): a row a line. Array: one JSON array. Object: a request for each row.
    #[serde(default)]
    pub body: HttpBody,
    /// The most rows in one request. Default: 500.
    #[serde(default = "default_max_records")]
    #[schemars(range(min = 1))]
    pub max_records: i32,
    /// The most requests that one reader has in flight. Default: 4.
    #[serde(default = "default_concurrency")]
    #[schemars(range(min = 1, max = 1024))]
    pub concurrency: i32,
    /// The most requests a second, for the whole job. Default: no limit.
    #[schemars(range(min = 0.001))]
    pub max_requests_per_second: Option<f64>,
    /// How long a request may take before it is tried again. Default: 30s.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    /// For a server that reports errors in the JSON of a 2xx answer: the field, as a JSON pointer such as /errors. The
    /// records are refused unless it is absent, null, false, 0 or empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_field: Option<String>,
}

fn default_max_records() -> i32 {
    500
}

fn default_concurrency() -> i32 {
    4
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum HttpBody {
    #[default]
    Lines,
    Array,
    Object,
}

impl SinkSettings for HttpSink {
    fn kind(&self) -> &'static str {
        "http"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities { staging: Staging::Never, formats: &[SinkFormat::Json, SinkFormat::Text] }
    }

    fn check(&self, format: Option<SinkFormat>, path: &str, faults: &mut Faults) {
        if !fields::is_url(&self.url, &["http", "https"]) {
            faults.add(format!("{path}.url"), "must be an http:// or https:// URL");
        }
        fields::span(Some(self.timeout), &format!("{path}.timeout"), faults);
        if self.error_field.as_deref().is_some_and(|field| fields::is_known(field) && !field.starts_with('/')) {
            faults.add(format!("{path}.errorField"), "must be a JSON pointer, such as /errors");
        }
        if self.body == HttpBody::Array && format == Some(SinkFormat::Text) {
            faults.add(format!("{path}.body"), "Array needs the format Json; use Lines for text");
        }
    }
}
