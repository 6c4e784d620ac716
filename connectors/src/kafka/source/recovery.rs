//! Carries out `onDataLoss`, once librdkafka has met a position that it cannot read on from.

use std::time::{Duration, Instant};

use weir_crds::OnDataLoss;
use weir_kafka::audit::{Auditor, Harm};

use super::appender::BlockAppender;
use crate::source::ReadError;

/// A log that is replaced mostly means a new topic, which the driver notices within this time.
const REPLACED_PATIENCE: Duration = Duration::from_secs(15);
/// Between two audits that have settled nothing.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Recovery {
    auditor: Auditor,
    source: String,
    on_data_loss: OnDataLoss,
    /// librdkafka's error, until it has been looked into.
    doubt: Option<String>,
    replaced_since: Option<Instant>,
    damaged_since: Option<Instant>,
    /// Long enough for the records before a corrupt batch to be processed. The way out deletes them too.
    damaged_patience: Duration,
    lost: u64,
}

impl Recovery {
    pub fn new(auditor: Auditor, source: &str, on_data_loss: OnDataLoss, batch_interval: Duration) -> Self {
        Self {
            auditor,
            source: source.to_owned(),
            on_data_loss,
            doubt: None,
            replaced_since: None,
            damaged_since: None,
            damaged_patience: 2 * batch_interval + Duration::from_secs(3),
            lost: 0,
        }
    }

    pub fn doubt(&mut self, cause: String) {
        self.doubt = Some(cause);
    }

    /// The offsets that were lost since the last call.
    pub fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    /// `Ok` if reading can go on from the appender's positions, which may have moved.
    pub fn settle(&mut self, appender: &mut BlockAppender) -> Result<(), ReadError> {
        if self.doubt.is_none() {
            return Ok(());
        }
        let result = self.look_into(appender);
        if matches!(result, Err(ReadError::Passing(_))) {
            std::thread::sleep(PAUSE);
        }
        result
    }

    fn look_into(&mut self, appender: &mut BlockAppender) -> Result<(), ReadError> {
        let findings =
            self.auditor.audit(&appender.positions()).map_err(|error| ReadError::Passing(error.to_string()))?;
        if let Some(damage) = findings.iter().find(|finding| finding.harm == Harm::Damaged) {
            if self.damaged_since.get_or_insert_with(Instant::now).elapsed() < self.damaged_patience {
                return Err(ReadError::Passing(damage.to_string()));
            }
            return Err(ReadError::Fatal(format!(
                "{damage}; make a sound replica the leader, or delete the records up to the next batch and set \
                 onDataLoss: Continue"
            )));
        }
        self.damaged_since = None;
        let Some(first) = findings.first() else {
            self.replaced_since = None;
            return self.doubt.take().map_or(Ok(()), |cause| Err(ReadError::Passing(cause)));
        };
        if self.on_data_loss == OnDataLoss::Fail {
            return Err(ReadError::Fatal(format!("{first}; set onDataLoss: Continue to go on with what is there")));
        }
        if let Some(replaced) = findings.iter().find(|finding| matches!(finding.harm, Harm::Replaced { .. }))
            && self.replaced_since.get_or_insert_with(Instant::now).elapsed() < REPLACED_PATIENCE
        {
            return Err(ReadError::Passing(replaced.to_string()));
        }
        for finding in findings {
            tracing::warn!("source {}: {finding}; going on from offset {}", self.source, finding.resume.offset);
            self.lost += finding.lost();
            appender.move_to(&finding.partition, finding.resume);
        }
        self.doubt = None;
        self.replaced_since = None;
        Ok(())
    }
}
