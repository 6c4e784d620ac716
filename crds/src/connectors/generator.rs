//! The source that makes up its rows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SourceSettings;
use crate::{Faults, Intake, Payload, Positions, SourceCapabilities, fields};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct GeneratorSource {
    /// Rows that fall due each second, for the whole job. Default: all are due at once.
    pub rate: Option<f64>,
    /// How many rows to make in all. Default: no end.
    #[schemars(range(min = 0))]
    pub count: Option<i64>,
}

impl SourceSettings for GeneratorSource {
    fn kind(&self) -> &'static str {
        "generator"
    }

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities {
            intake: Intake::Partitioned,
            payload: Payload::Rows,
            message_parts: &[],
            seeks_by_time: false,
        }
    }

    fn positions(&self) -> Positions<'_> {
        Positions::Sequence { rate: self.rate, count: self.count }
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        fields::rate(self.rate, &format!("{path}.rate"), faults);
    }
}
