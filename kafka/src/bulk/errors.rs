//! The broker's errors, and which failures are routine.

use std::{fmt, io, io::ErrorKind};

use kafka_protocol::ResponseError;

/// A leader or a coordinator has moved, or is about to.
const MOVING: [ResponseError; 12] = [
    ResponseError::LeaderNotAvailable,
    ResponseError::NotLeaderOrFollower,
    ResponseError::ReplicaNotAvailable,
    ResponseError::FencedLeaderEpoch,
    ResponseError::UnknownLeaderEpoch,
    ResponseError::OffsetNotAvailable,
    ResponseError::NotEnoughReplicas,
    ResponseError::NotEnoughReplicasAfterAppend,
    ResponseError::NotCoordinator,
    ResponseError::CoordinatorNotAvailable,
    ResponseError::CoordinatorLoadInProgress,
    ResponseError::ConcurrentTransactions,
];
/// What a broker that restarts does to its connections.
const CLOSED: [ErrorKind; 5] = [
    ErrorKind::ConnectionRefused,
    ErrorKind::ConnectionReset,
    ErrorKind::ConnectionAborted,
    ErrorKind::BrokenPipe,
    ErrorKind::UnexpectedEof,
];

#[derive(Debug)]
struct BrokerError(ResponseError);

impl fmt::Display for BrokerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the broker's error {} ({})", self.0.code(), self.0)
    }
}

impl std::error::Error for BrokerError {}

pub(super) fn invalid(what: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.into())
}

pub(super) fn from_broker(error: ResponseError) -> io::Error {
    io::Error::other(BrokerError(error))
}

pub(super) fn check(code: i16) -> io::Result<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |error| Err(from_broker(error)))
}

pub(super) fn broker_error(error: &io::Error) -> Option<ResponseError> {
    Some(error.get_ref()?.downcast_ref::<BrokerError>()?.0)
}

/// Whether looking up the leaders and connecting anew may well mend it.
pub(super) fn is_routine(error: &io::Error) -> bool {
    CLOSED.contains(&error.kind()) || broker_error(error).is_some_and(|error| MOVING.contains(&error))
}
