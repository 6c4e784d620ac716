//! What every sink is given: its name, its budget, and what to do with trouble and with records that are refused.

use std::{path::PathBuf, sync::Arc};

use datafusion::common::DataFusionError;
use weir_crds::{DEAD_LETTER, OnBadRecord};
use weir_protocol::{Trouble, Troubles};

use super::{
    SinkError, Turn,
    letters::{DeadLetters, Letter},
    refusals::Refusals,
};
use crate::plan::describe;

#[derive(Clone)]
pub struct Outlet {
    pub name: String,
    pub on_bad_record: OnBadRecord,
    pub dead_letters: Option<Arc<DeadLetters>>,
    pub refusals: Arc<Refusals>,
    /// Its records have been committed already.
    pub is_publishing: bool,
    /// The bytes that it may hold in memory.
    pub buffer: usize,
    pub troubles: Troubles,
    /// For temporary files.
    pub folder: PathBuf,
}

impl Outlet {
    pub(super) fn publishing(self) -> Self {
        Self { is_publishing: true, ..self }
    }

    /// For records that are rejected before they are staged, whose letters are committed with their batch.
    pub(super) fn in_batch(&self) -> Self {
        Self { is_publishing: false, ..self.clone() }
    }

    pub(super) fn trouble(&self) -> Trouble {
        self.troubles.about(format!("sink {}", self.name))
    }

    pub(super) fn failure(&self, cause: impl std::fmt::Display) -> String {
        format!("sink {}: {cause}", self.name)
    }

    pub(super) fn error(&self, cause: impl std::fmt::Display) -> DataFusionError {
        DataFusionError::Execution(self.failure(cause))
    }

    /// A record that the destination refuses for good stops the job, unless the job has a way for such records.
    pub(super) fn check_tolerates(&self, record: &[u8], reason: &str) -> Result<(), String> {
        let way_out = match self.on_bad_record {
            _ if self.name == DEAD_LETTER => "give deadLetter a destination that takes it",
            OnBadRecord::Fail if self.dead_letters.is_none() => "filter it out, or set deadLetter or onBadRecord: Skip",
            _ => return Ok(()),
        };
        let shown = String::from_utf8_lossy(&record[..record.len().min(80)]);
        Err(self.failure(format_args!("the record {shown:?} ({} bytes) is refused: {reason}; {way_out}", record.len())))
    }

    pub(super) fn reject(&self, key: Option<&[u8]>, record: &[u8], reason: &str) -> Result<(), String> {
        self.check_tolerates(record, reason)?;
        self.refusals.add(reason);
        let Some(letters) = &self.dead_letters else { return Ok(()) };
        let (key, payload) = (key.map(<[u8]>::to_vec), Some(record.to_vec()));
        let letter = Letter { origin: self.name.clone(), position: None, error: reason.to_owned(), key, payload };
        let mailbox = if self.is_publishing { &letters.of_publishing } else { &letters.of_batch };
        mailbox.post(letter).map_err(|error| self.failure(describe(&error)))
    }

    /// A publisher calls this before it commits its transaction, after which the records could not be rejected again.
    pub(super) async fn deliver_rejections(&self) -> Result<(), SinkError> {
        let Some(letters) = &self.dead_letters else { return Ok(()) };
        let (sink, turn) = (letters.at_once.lock().await, Turn { epoch: 0, batch: 0, reader: 0, readers: 1 });
        letters
            .of_publishing
            .empty_into(sink.as_ref(), turn)
            .await
            .map_err(|error| SinkError::Fatal(describe(&error)))?;
        sink.flush().await
    }
}
