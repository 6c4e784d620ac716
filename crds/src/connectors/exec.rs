//! Programs as sources and sinks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SinkSettings, SourceSettings, default_timeout, one};
use crate::{
    Faults, Intake, Payload, Positions, SinkCapabilities, SinkFormat, SourceCapabilities, Span, Staging,
    columns::MessagePart, fields,
};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ExecSource {
    /// The program and its arguments. No shell reads them. It is started again whenever it ends.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// How many of it the job runs. Each finds its number, from 0, in WEIR_INSTANCE. Default: 1.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 256))]
    pub instances: i32,
}

impl SourceSettings for ExecSource {
    fn kind(&self) -> &'static str {
        "exec"
    }

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities {
            intake: Intake::Slots,
            payload: Payload::Lines,
            message_parts: &[MessagePart::Timestamp],
            seeks_by_time: false,
        }
    }

    fn positions(&self) -> Positions<'_> {
        Positions::None
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        fields::command(&self.command, &format!("{path}.command"), faults);
    }
}

/// The program reads JSON lines, with an empty line after each chunk, and prints an empty line once the chunk is safe.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ExecSink {
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// How long it may take over one chunk, before it is started again. Default: 30s.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
}

impl SinkSettings for ExecSink {
    fn kind(&self) -> &'static str {
        "exec"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities { staging: Staging::Never, formats: &[SinkFormat::Json] }
    }

    fn check(&self, _: Option<SinkFormat>, path: &str, faults: &mut Faults) {
        fields::command(&self.command, &format!("{path}.command"), faults);
        fields::span(Some(self.timeout), &format!("{path}.timeout"), faults);
    }
}
