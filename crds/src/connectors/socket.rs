//! The source that reads lines from a TCP server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SourceSettings, one};
use crate::{Faults, Intake, Payload, Positions, SourceCapabilities, columns::MessagePart, fields};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct SocketSource {
    /// The server, as host:port.
    pub address: String,
    /// How many connections the job opens. Default: 1.
    #[serde(default = "one")]
    #[schemars(range(min = 1, max = 256))]
    pub instances: i32,
}

impl SourceSettings for SocketSource {
    fn kind(&self) -> &'static str {
        "socket"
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
        let port = self.address.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
        if fields::is_known(&self.address) && port.is_none_or(|(_, port)| port.parse::<u16>().is_err()) {
            faults.add(format!("{path}.address"), "must be host:port, as in localhost:9999");
        }
    }

    fn sender(&self) -> Option<&str> {
        Some(&self.address)
    }
}
