//! What the state machine is told, and what it asks for.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use weir_checkpoint::commit::{Commit, Progress, Sources, Verdict};
use weir_connectors::{
    sink::{PublishError, Published},
    tracker::{FetchBudget, SourceBounds},
};
use weir_protocol::{
    Error, Millis, Result, Timestamp,
    wire::{Hello, PublishRequest, Tally, ToDriver, to_reader::Message as Down},
};

use super::{QueuedBlock, Rates};
use crate::{
    exec::{Peer, task::StoreUse},
    pipeline::{BatchPlan, Output, PipelineState, Timings},
    time::SourceLag,
};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Unix time. It can step either way.
    pub wall: Timestamp,
    /// Since the driver started. It never steps.
    pub steady: Duration,
}

pub enum Event {
    /// Nothing has happened but time.
    Woke,
    Session(SessionEvent),
    /// A source is named by its place in the job.
    Surveyed {
        source: usize,
        bounds: SourceBounds,
    },
    RatesEdited(Rates),
    /// All that the driver's own I/O is retrying at present.
    Troubles(Vec<String>),
    StopAsked,
    /// A task has panicked, and will not answer.
    Crashed(Error),
    Loaded(Result<Box<Start>>),
    CommitWritten(Verdict),
    BatchEnded(Result<Box<Finished>>),
    Flushed(Result<()>),
    /// A success has the number of records that the sink skipped.
    Published {
        lane: Lane,
        outcome: Result<Published, PublishError>,
    },
    Acknowledged,
    /// With the files that are left in the write-ahead log.
    Swept(Vec<String>),
}

pub enum SessionEvent {
    Opened {
        session: u64,
        hello: Hello,
    },
    Said {
        session: u64,
        message: ToDriver,
    },
    Closed {
        session: u64,
    },
    /// It has stopped reading its orders, and has missed one.
    Unresponsive {
        session: u64,
    },
}

pub enum Command {
    Send {
        session: u64,
        order: Down,
    },
    /// Ends a session, which makes its process stop its work and join again.
    Disconnect {
        session: u64,
    },
    /// Answered by [`Event::Loaded`].
    Load,
    /// Answered by [`Event::CommitWritten`], however long that takes.
    WriteCommit {
        commit: Box<Commit>,
        with_identity: bool,
    },
    /// From then on, [`Event::Surveyed`] comes about once a second for each source.
    StartSurveys(Sources),
    /// Answered by [`Event::BatchEnded`].
    RunBatch(Box<BatchOrder>),
    CancelBatch,
    /// Answered by [`Event::Flushed`].
    Flush {
        epoch: u64,
        peers: Vec<Peer>,
    },
    /// One attempt, after `delay`. Answered by [`Event::Published`].
    Publish {
        peer: Peer,
        request: PublishRequest,
        delay: Duration,
    },
    /// Tries until it has succeeded. Answered by [`Event::Acknowledged`].
    Acknowledge(Vec<(usize, Progress)>),
    /// The same, with one brief try.
    Renew(Vec<(usize, Progress)>),
    /// Deletes what the commit has made needless. Answered by [`Event::Swept`].
    Sweep(Box<Commit>),
    /// Puts the wall clock forward by so much, for a preview that would else wait for a window's end.
    Skip(Millis),
    /// Gives up all work but the write of a commit. None of it may answer afterwards.
    CancelEpoch,
    /// Always the last command.
    Exit(Result<()>),
}

/// What a new driver goes on from.
pub struct Start {
    pub last: Commit,
    pub lacks_identity: bool,
    /// For the log, once the driver has the checkpoint.
    pub notes: Vec<String>,
}

/// One of a sink's series of transactions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub sink: String,
    pub number: u32,
}

pub struct BatchOrder {
    /// It has no splits yet.
    pub plan: BatchPlan,
    /// By source, in the job's order.
    pub inputs: Vec<Input>,
    /// With up to this many records, the batch is small.
    pub small_batch: Option<u64>,
    pub state: PipelineState,
}

/// One source's part in a batch.
pub struct Input {
    pub source: String,
    pub replays: bool,
    pub blocks: Vec<QueuedBlock>,
    /// For a source that is read by range.
    pub ranges: Option<RangeRequest>,
    /// For a source that a watermark follows.
    pub lag_probe: Option<LagProbe>,
}

/// Ranges are cut when the batch starts, at the rate that the batch before it left.
pub struct RangeRequest {
    pub from: Progress,
    pub survey: Arc<SourceBounds>,
    pub backlog: Option<u64>,
    pub budget: FetchBudget,
}

/// How to find out what a source still holds after a batch's records.
pub enum LagProbe {
    /// With the position before the batch.
    Survey {
        before: Box<Progress>,
        files: Option<FileProbe>,
    },
    Known(SourceLag),
}

#[derive(Clone, Copy)]
pub struct FileProbe {
    /// Whether the files that earlier batches have finished still matter.
    pub lists_all: bool,
    /// How long a batch may spend on the first records of files that it does not take.
    pub preview_time: Duration,
}

#[derive(Debug)]
pub struct Finished {
    pub processing: Duration,
    /// By source, in the job's order.
    pub taken: Vec<Taken>,
    pub tallies: BTreeMap<String, Tally>,
    pub outputs: Vec<Output>,
    pub store: StoreUse,
    pub timings: Timings,
    pub state: PipelineState,
}

#[derive(Debug)]
pub struct Taken {
    pub records: u64,
    pub rejected: u64,
    /// How long its ranges took to fetch.
    pub fetching: Duration,
    pub ranged: Option<RangeTaken>,
}

#[derive(Debug)]
pub struct RangeTaken {
    /// The position after the batch.
    pub progress: Progress,
    pub records: u64,
    /// The limit left records behind.
    pub held_back: bool,
}
