//! A source's `idleTimeout`.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{Scalar, Span};

pub(crate) const IDLE_PATTERN: &str = r"^(Never|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$";

/// How long a quiet partition holds the watermark back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdleTimeout {
    After(Span),
    Never,
}

impl IdleTimeout {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "Never" => Ok(Self::Never),
            _ => Span::parse(text).map(Self::After).map_err(|cause| format!("{cause}, or Never")),
        }
    }
}

impl Serialize for IdleTimeout {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::After(span) => span.serialize(serializer),
            Self::Never => serializer.serialize_str("Never"),
        }
    }
}

impl<'de> Deserialize<'de> for IdleTimeout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Scalar::deserialize(deserializer)?.0).map_err(D::Error::custom)
    }
}

impl JsonSchema for IdleTimeout {
    fn schema_name() -> Cow<'static, str> {
        "IdleTimeout".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": IDLE_PATTERN})
    }
}
