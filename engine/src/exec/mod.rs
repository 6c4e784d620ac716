//! Runs queries on the executors. It knows nothing of steps.
//!
//! A [`Query`] is compiled once. In each [`Round`] it is planned anew over that round's [`InputSplit`]s, cut into stages
//! by datafusion-distributed if it has a shuffle, and sent to the executors. Its leaves scan, its root writes, and only
//! [`Receipt`]s come back: no row passes through the driver.
//!
//! ```text
//! WriteExec  ─ to a sink, or to files on the executor ─▶ Receipt
//!   …DataFusion's operators, GuardExec, CountExec, AdmitExec, TableJoinExec…
//!     ScanExec ─ blocks, files of rows, panes
//! ```
//!
//! Work that is no query, such as a fetch or a look-up in keyed state, is a [`Task`].

mod admit;
pub mod advice;
mod channels;
mod codec;
mod count;
mod frame;
pub mod guard;
mod host;
mod local;
mod narrow;
mod placement;
mod query;
mod reach;
mod rehearse;
mod rerun;
mod round;
pub mod row_index;
mod scan;
mod session;
mod table_join;
pub mod task;
mod window_keys;
mod write;

pub use self::{
    admit::{Admission, AdmitSpec, event_times_ms},
    channels::Channels,
    frame::{Frame, PANE, pane_field},
    host::{Host, set_host},
    local::run_task,
    narrow::narrow_structs,
    placement::driver_session,
    query::{BadRowPolicy, Compiler, Query, QueryOwner, columns_read, mentioned_columns},
    round::{Firing, Pace, PeerFile, Round},
    scan::{InputSplit, Inputs, Peer, ScanSpec},
    session::{PLANNING_STACK, configure, describe, evaluator, on_large_stack, session},
    table_join::TableIndexes,
    task::Task,
    write::{KeptFile, Receipt, Target, WriteSpec},
};

/// Names the epoch and the batch in every log line within it.
pub fn batch_span(epoch: u64, batch: u64) -> tracing::Span {
    // At the level of errors, so that no filter on the log takes the span away.
    tracing::error_span!(parent: None, "batch", epoch, batch)
}
