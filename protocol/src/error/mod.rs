//! What goes wrong in a running job.
//!
//! An [`Error`] has three parts. Code decides by its [`ErrorKind`], its [`Subject`] says whose error it is, and its
//! message is for people alone. All three survive the way from a reader to the driver, through DataFusion too.
//!
//! ```text
//! refused!("the URL is not valid").about(Subject::Sink("out".into()))   shows as   sink out: the URL is not valid
//! ```

mod query;

use std::{fmt, fmt::Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// A record or a value cannot be decoded, computed or written.
    BadRow,
    /// A smaller batch may fit.
    OutOfMemory,
    /// A reader cannot hold its share of the keyed state, whatever the batch.
    StateTooLarge,
    /// Another system is down, or lacks something for now. The same call may work later.
    Unavailable,
    /// A setting, a query or an edit cannot work as it is.
    Refused,
    /// Something that was stored, in the checkpoint or in a source, is gone or damaged.
    DataLoss,
    /// A reader has left the job, with whatever it held. The job rolls back at once.
    ReaderLost,
    /// A connection between the job's own processes has failed. The job rolls back at once.
    Disconnected,
    /// A reader's scratch disk has no room. A smaller batch may fit, or the same one later.
    DiskFull,
    /// The process's own disk, pipes or programs.
    Local,
    /// A fault in weir.
    Internal,
}

/// The part of a job that an error is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Subject {
    Source(String),
    Table(String),
    Step(String),
    Sink(String),
    Checkpoint,
    Reader(String),
}

impl Subject {
    pub fn name(&self) -> &str {
        match self {
            Self::Source(name) | Self::Table(name) | Self::Step(name) | Self::Sink(name) | Self::Reader(name) => name,
            Self::Checkpoint => "checkpoint",
        }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(name) => write!(f, "source {name}"),
            Self::Table(name) => write!(f, "table {name}"),
            Self::Step(name) => write!(f, "step {name}"),
            Self::Sink(name) => write!(f, "sink {name}"),
            Self::Checkpoint => f.write_str("checkpoint"),
            Self::Reader(name) => write!(f, "reader {name}"),
        }
    }
}

/// It is boxed, since decoders return a `Result` for every value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Parts>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Parts {
    subject: Option<Subject>,
    kind: ErrorKind,
    message: String,
}

/// For each kind, a constructor and a macro that formats its message.
macro_rules! constructors {
    ($dollar:tt $($name:ident: $kind:ident),*) => {$(
        impl Error {
            #[cold]
            pub fn $name(message: impl Display) -> Self {
                Self::new(ErrorKind::$kind, message)
            }
        }

        #[macro_export]
        macro_rules! $name {
            ($dollar($dollar words:tt)*) => { $crate::Error::$name(format_args!($dollar($dollar words)*)) };
        }
    )*};
}

constructors!($
    bad_row: BadRow,
    out_of_memory: OutOfMemory,
    state_too_large: StateTooLarge,
    unavailable: Unavailable,
    refused: Refused,
    data_loss: DataLoss,
    reader_lost: ReaderLost,
    disconnected: Disconnected,
    local: Local,
    internal: Internal
);

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self(Box::new(Parts { subject: None, kind, message: message.to_string() }))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn subject(&self) -> Option<&Subject> {
        self.0.subject.as_ref()
    }

    /// Names the subject, unless the error has one: whoever is nearest to a fault knows best whose it is.
    #[must_use]
    pub fn about(mut self, subject: Subject) -> Self {
        self.0.subject.get_or_insert(subject);
        self
    }

    /// Keeps the subject and the kind, and builds a new message around the old one.
    #[must_use]
    pub fn reword(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        self.0.message = reword(&self.0.message);
        self
    }

    /// Puts `place` and a colon before the message.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        self.reword(|message| format!("{place}: {message}"))
    }

    /// The form in which it crosses the wire.
    pub fn encode(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn decode(encoded: &str) -> Self {
        serde_json::from_str(encoded).unwrap_or_else(|_| Self::internal(encoded))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.subject {
            Some(subject) => write!(f, "{subject}: {}", self.0.message),
            None => f.write_str(&self.0.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(kind_of_io(&error), error))
    }
}

fn kind_of_io(error: &std::io::Error) -> ErrorKind {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    // A kind does not survive every way between processes, and the number in the text does.
    let is_full = matches!(error.kind(), StorageFull | QuotaExceeded) || error.to_string().contains("(os error 28)");
    if is_full { ErrorKind::DiskFull } else { ErrorKind::Local }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::internal(error)
    }
}

/// An error and its causes on one line. Causes that an outer message already quotes are left out.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(error.source(), |cause| cause.source()).fold(error.to_string(), |text, cause| {
        let cause = cause.to_string();
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}
