//! What each connector and format can do.
//!
//! The rest of weir asks here, and names a connector only for a setting that no other has. No answer has a default, so a new connector or
//! format does not compile until it has answered every question. A wrong answer can lose records: a source that is
//! taken for replayable has its uncommitted blocks dropped at each rollback.

use regex::Regex;

use crate::{SinkFormat, SourceFormat, columns::MessagePart};

/// How a source's records reach a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    /// Receivers read the partitions that the driver assigns, from offsets that commits hold.
    Partitioned,
    /// Executors fetch the ranges that the driver cuts, from offsets that commits hold.
    Ranged,
    /// Receivers hold a fixed number of connections, whose records come only once, and wait while they are not read.
    Slots,
    /// Every receiver pulls from one queue, which delivers again what is not acknowledged.
    SharedQueue,
}

impl Intake {
    pub fn needs_receiver(self) -> bool {
        match self {
            Self::Partitioned | Self::Slots | Self::SharedQueue => true,
            Self::Ranged => false,
        }
    }

    /// Whether a record that was taken can be read a second time, from a position that a commit holds.
    pub fn replays(self) -> bool {
        match self {
            Self::Partitioned | Self::Ranged => true,
            Self::Slots | Self::SharedQueue => false,
        }
    }
}

/// What a source gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    /// Each record has a key, a time and an id of its own.
    Messages,
    /// The lines of a stream.
    Lines,
    /// Whole files. Several readers can share one, and one that has been read is not expected to grow.
    Files,
    /// Rows that need no format.
    Rows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceCapabilities {
    pub intake: Intake,
    pub payload: Payload,
    /// What columns such as `_key` can be filled from.
    pub message_parts: &'static [MessagePart],
    /// Whether a reset can move it to a time.
    pub seeks_by_time: bool,
}

/// What a source's stored offsets point into. It decides which of them still hold after an edit or a rename.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Positions<'a> {
    /// Partitions of these topics, in the cluster of these brokers.
    Topics { brokers: &'a [String], topics: Topics<'a> },
    /// The files that this path matches.
    Files { path: &'a str },
    /// Numbers that are made up on this schedule.
    Sequence { rate: Option<f64>, count: Option<i64> },
    /// It cannot be read again, and so stores none.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topics<'a> {
    Listed(&'a [String]),
    /// A regular expression over whole names.
    Matching(&'a str),
}

impl<'a> Topics<'a> {
    /// Tells whether a topic is one of these. No pattern matches Kafka's own topics, and an invalid one matches none.
    pub fn matcher(self) -> impl Fn(&str) -> bool + use<'a> {
        let pattern = if let Self::Matching(pattern) = self { whole_names(pattern).ok() } else { None };
        move |topic| match self {
            Self::Listed(topics) => topics.iter().any(|listed| listed == topic),
            Self::Matching(_) => {
                !topic.starts_with("__") && pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic))
            }
        }
    }
}

pub(crate) fn whole_names(pattern: &str) -> Result<Regex, regex::Error> {
    // Alone first, since `a)|(b` would pass between the brackets.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
}

impl SourceFormat {
    /// The payloads that it can decode.
    pub fn payloads(self) -> &'static [Payload] {
        match self {
            Self::Json | Self::Text | Self::Csv => &[Payload::Messages, Payload::Lines, Payload::Files],
            Self::Avro => &[Payload::Messages, Payload::Files],
            Self::Protobuf => &[Payload::Messages],
            Self::Parquet => &[Payload::Files],
        }
    }
}

/// When a sink's output waits in the checkpoint for its commit, which makes it exactly once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staging {
    Never,
    /// With `delivery: ExactlyOnce`.
    OnRequest,
    /// Whenever the job has a checkpoint. It suits a sink that writes less often than commits come.
    Always,
    /// It cannot write without a checkpoint.
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SinkCapabilities {
    pub staging: Staging,
    pub formats: &'static [SinkFormat],
}
