//! Sources that a receiver reads. Each runs on a thread of its own, and may block.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;
use weir_crds::{Job, Source, columns::MessagePart};
use weir_protocol::{
    Error, Result,
    block::BlockBuilder,
    wire::{Assignment, Span},
};

/// How much one read may take.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub records: usize,
    /// Stop once the block is this large.
    pub block_bytes: usize,
    /// The longest wait for a first record.
    pub patience: Duration,
}

impl Demand {
    pub(crate) const ALL: Self = Self { records: usize::MAX, block_bytes: usize::MAX, patience: Duration::ZERO };

    /// Whether a read that has `taken` records may take another.
    pub fn allows(&self, taken: usize, block: &BlockBuilder) -> bool {
        taken < self.records && block.bytes() < self.block_bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    Ended,
}

#[derive(Debug)]
pub enum ReadError {
    /// Named in the status; the next read tries again.
    Passing(String),
    /// Stops the job.
    Fatal(String),
}

impl ReadError {
    pub(crate) fn fatal(cause: impl std::fmt::Display) -> Self {
        Self::Fatal(cause.to_string())
    }
}

/// Tells the source that a block's records are safe. If it is dropped instead, they were not.
pub type Acknowledgement = Box<dyn FnOnce() + Send>;

/// One connection to a source. The receiver calls it only as fast as the driver allows.
///
/// `docs/connectors/your-own.md` has an example.
pub trait Connector {
    /// Appends the records that are at hand, waiting only while there is none.
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError>;

    /// Names the partitions that the next reads should leave alone, since they are far ahead in event time.
    fn hold(&mut self, _partitions: &[String]) {}

    /// The offsets that reads have covered since the last call. A source that cannot be read again has none.
    fn take_spans(&mut self) -> Vec<Span> {
        Vec::new()
    }

    /// How many records the source has lost since the last call.
    fn take_lost(&mut self) -> u64 {
        0
    }

    /// For the records since the last call. It is run once their block is in the log, or else committed.
    fn take_acknowledgement(&mut self) -> Option<Acknowledgement> {
        None
    }

    /// Before closing, appends the records that have left the source and would otherwise be lost.
    fn surrender(&mut self, _block: &mut BlockBuilder) {}
}

/// What a connector is made from.
pub struct Context<'a> {
    pub job: &'a Job,
    pub source: &'a Source,
    pub assignment: &'a Assignment,
    /// Which of the source's instances it is, where the source cannot be read again.
    pub slot: Option<&'a str>,
    pub runtime: &'a Handle,
    /// Work that should end before the process does, such as sending acknowledgements.
    pub shutdown_tasks: &'a TaskTracker,
}

/// The parts of a message that blocks must hold. A dead letter has the key, and a tombstone nothing else.
pub(crate) fn wanted_parts(job: &Job, source: &Source) -> Result<Vec<MessagePart>> {
    let named =
        source.columns().map_err(Error::refused)?.into_iter().filter_map(|column| source.message_part(&column.name));
    let needs_key = job.spec.dead_letter.is_some() || source.changes.is_some() || source.key_format.is_some();
    Ok(named.chain(needs_key.then_some(MessagePart::Key)).collect())
}

/// One partition's position, and where it stood at the last seal.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub partition: String,
    sealed: i64,
    pub next: i64,
    /// For Kafka. It goes with `next`.
    pub leader_epoch: Option<i32>,
    sealed_epoch: Option<i32>,
}

impl Cursor {
    pub fn new(partition: &str, offset: i64) -> Self {
        Self::in_epoch(partition, offset, None)
    }

    pub fn in_epoch(partition: &str, offset: i64, leader_epoch: Option<i32>) -> Self {
        Self { partition: partition.to_owned(), sealed: offset, next: offset, leader_epoch, sealed_epoch: leader_epoch }
    }

    pub fn take_span(&mut self) -> Option<Span> {
        let from = std::mem::replace(&mut self.sealed, self.next);
        let until = self.next;
        let leader_epoch = self.leader_epoch;
        let has_new_epoch = std::mem::replace(&mut self.sealed_epoch, leader_epoch) != leader_epoch;
        (from != until || has_new_epoch).then(|| Span { partition: self.partition.clone(), from, until, leader_epoch })
    }
}
