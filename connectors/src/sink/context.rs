//! What every sink is given: its name, its budget, and what to do with trouble and with records that are refused.

use std::{path::PathBuf, sync::Arc};

use weir_crds::{DEAD_LETTER, OnBadRecord, Secrets};
use weir_protocol::{Error, ErrorKind, Result, Subject, Trouble, Troubles, Warnings, bad_row};

use super::{
    WritePosition,
    letters::{DeadLetters, Letter},
    refusals::Refusals,
};

const MOST_UPLOADS_AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct SinkContext {
    pub name: String,
    pub on_bad_record: OnBadRecord,
    pub dead_letters: Option<Arc<DeadLetters>>,
    pub refusals: Arc<Refusals>,
    /// Its records have been committed already.
    pub is_publishing: bool,
    /// The bytes that it may hold in memory.
    pub buffer: usize,
    pub troubles: Troubles,
    pub warnings: Arc<Warnings>,
    /// A destination may echo one into a dead letter.
    pub secrets: Secrets,
    /// For temporary files.
    pub folder: PathBuf,
    /// The id of the manifest's reset.
    pub reset: Option<String>,
}

impl SinkContext {
    pub(crate) fn publishing(self) -> Self {
        Self { is_publishing: true, ..self }
    }

    /// For records that are rejected before they are staged, whose letters are committed with their batch.
    pub(crate) fn in_batch(&self) -> Self {
        Self { is_publishing: false, ..self.clone() }
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject::Sink(self.name.clone())
    }

    pub(crate) fn trouble(&self) -> Trouble {
        self.troubles.about(self.subject())
    }

    /// Names the sink as the error's subject.
    pub(crate) fn error(&self, error: impl Into<Error>) -> Error {
        error.into().about(self.subject())
    }

    /// As [`Self::error`], with the folder if the fault is the disk's.
    pub(crate) fn build_error(&self, error: Error) -> Error {
        self.error(match error.kind() {
            ErrorKind::Local | ErrorKind::DiskFull => {
                error.within(format!("cannot build a file in {}", self.folder.display()))
            }
            _ => error,
        })
    }

    /// How many files of these sizes may be on their way at a time.
    pub(crate) fn uploads_at_once(&self, sizes: impl Iterator<Item = u64>) -> usize {
        (self.buffer / sizes.max().unwrap_or(0).max(1) as usize).clamp(1, MOST_UPLOADS_AT_ONCE)
    }

    /// A record that the destination refuses for good stops the job, unless the job has a way for such records.
    pub(crate) fn check_tolerates(&self, record: &[u8], reason: &str) -> Result<()> {
        let way_out = match self.on_bad_record {
            _ if self.name == DEAD_LETTER => "give deadLetter a destination that takes it",
            OnBadRecord::Fail if self.dead_letters.is_none() => "filter it out, or set deadLetter or onBadRecord: Skip",
            _ => return Ok(()),
        };
        let shown = String::from_utf8_lossy(&record[..record.len().min(80)]);
        Err(self.error(bad_row!("the record {shown:?} ({} bytes) is refused: {reason}; {way_out}", record.len())))
    }

    pub(crate) fn reject(&self, key: Option<&[u8]>, record: &[u8], reason: &str) -> Result<()> {
        self.check_tolerates(record, reason)?;
        self.refusals.add(reason);
        let Some(letters) = &self.dead_letters else { return Ok(()) };
        let key = key.map(<[u8]>::to_vec);
        let payload = Some(record.to_vec());
        let letter = Letter { origin: self.name.clone(), position: None, error: reason.to_owned(), key, payload };
        let mailbox = if self.is_publishing { &letters.of_publishing } else { &letters.of_batch };
        mailbox.post(letter).map_err(|error| self.error(error))
    }

    /// A publisher calls this before it commits its transaction, after which the records could not be rejected again.
    pub(crate) async fn deliver_rejections(&self) -> Result<()> {
        let Some(letters) = &self.dead_letters else { return Ok(()) };
        let sink = letters.at_once.lock().await;
        let position = WritePosition { epoch: 0, batch: 0, reader: 0, readers: 1 };
        letters.of_publishing.empty_into(sink.as_ref(), position).await?;
        sink.flush().await
    }
}
