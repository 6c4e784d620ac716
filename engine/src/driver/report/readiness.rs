//! What the operator needs to know beyond batches: which sinks have been reached, and whether readers have work.

use weir_protocol::{Error, Timestamp};

use super::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
pub(in crate::driver) enum Work {
    /// A source cannot tell its backlog, or has not been looked at yet.
    #[default]
    Unknown,
    Waiting,
    /// Until a record comes, or a window or a timeout is `due`.
    None {
        due: Option<Timestamp>,
    },
}

impl Report {
    pub(in crate::driver) fn work(&self, work: Work, now: Timestamp) {
        let mut state = self.0.state.lock();
        state.idle_since = if let Work::None { .. } = work { state.idle_since.or(Some(now)) } else { None };
        state.work = work;
    }

    pub(in crate::driver) fn await_sinks(&self, sinks: impl Iterator<Item = String>) {
        self.0.state.lock().unreached = sinks.map(|sink| (sink, None)).collect();
    }

    /// Returns whether the sink counts as reached.
    pub(in crate::driver) fn sink_tried(&self, sink: &str, error: Option<Error>) -> bool {
        let unreached = &mut self.0.state.lock().unreached;
        let (Some(known), Some(error)) = (unreached.get_mut(sink), error) else {
            unreached.remove(sink);
            return true;
        };
        if known.replace(error.to_string()) != Some(error.to_string()) {
            tracing::warn!("{error}; retrying");
        }
        false
    }
}
