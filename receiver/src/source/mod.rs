//! Source connectors. Each runs on a thread of its own, and may block.

pub mod generator;
mod kafka;
mod socket;

use std::time::Duration;

use weir_crds::{Job, Source, SourceConnector, columns::MessagePart};
use weir_protocol::{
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
    /// Whether a read that has `taken` records may take another.
    fn allows(&self, taken: usize, block: &BlockBuilder) -> bool {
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

pub trait Connector {
    /// Appends the records that are at hand, waiting only while there is none.
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError>;

    /// The offsets that reads have covered since the last call. A source that cannot be read again has none.
    fn take_spans(&mut self) -> Vec<Span> {
        Vec::new()
    }

    /// Before closing, appends the records that have left the source and would otherwise be lost.
    fn surrender(&mut self, _block: &mut BlockBuilder) {}
}

pub(crate) fn connect(job: &Job, source: &Source, assignment: &Assignment) -> Result<Box<dyn Connector>, String> {
    let columns = source.columns()?;
    let parts: Vec<MessagePart> = columns.iter().filter_map(|column| source.message_part(&column.name)).collect();
    Ok(match &source.connector {
        SourceConnector::Kafka(settings) => Box::new(kafka::Kafka::connect(job, settings, &parts, assignment)?),
        SourceConnector::Socket(settings) => Box::new(socket::Socket::new(&settings.address, assignment.until_end)),
        SourceConnector::Generator(settings) => Box::new(generator::Generator::new(settings, assignment)),
        SourceConnector::File(_) => return Err("files are read by the executors".to_owned()),
    })
}

/// One partition's position, and where it stood at the last seal.
#[derive(Clone, Debug)]
struct Cursor {
    partition: String,
    sealed: i64,
    next: i64,
}

impl Cursor {
    fn new(partition: &str, offset: i64) -> Self {
        Self { partition: partition.to_owned(), sealed: offset, next: offset }
    }

    fn take_span(&mut self) -> Option<Span> {
        let from = std::mem::replace(&mut self.sealed, self.next);
        (from != self.next).then(|| Span { partition: self.partition.clone(), from, until: self.next })
    }
}
