//! Says whether the job could do without readers, and until when.

use weir_crds::{IdleTimeout, JobSpec, Step};
use weir_protocol::{Millis, Timestamp};

use super::Epoch;
use crate::{
    driver::{machine::shared::Shared, report::Work},
    pipeline::PipelineState,
};

impl Epoch {
    pub(super) fn report_work(&self, shared: &Shared) {
        let sources = shared.sources.iter().zip(&self.progress);
        let backlog: Option<u64> = sources.map(|(source, progress)| source.backlog(&progress.processed.offsets)).sum();
        let work = match (backlog, &self.state) {
            _ if self.commits.ledger.has_unpublished() => Work::Waiting,
            (None, _) => Work::Unknown,
            (Some(1..), _) => Work::Waiting,
            (Some(0), Some(state)) => Work::None { due: next_due(&shared.job.spec, state) },
            // A batch has the state.
            (Some(0), None) => return,
        };
        shared.report.work(work, shared.now.wall);
    }
}

/// When a window or a timeout would give rows, though no record had come.
fn next_due(spec: &JobSpec, state: &PipelineState) -> Option<Timestamp> {
    let follows_clock = spec.sources.iter().any(|source| matches!(source.idle_timeout, Some(IdleTimeout::After(_))));
    let of_step = |step: &Step| {
        let stored = state.states.get(&step.name)?;
        if step.event_time().is_some() {
            return (follows_clock && !stored.files().is_empty()).then_some(Timestamp::UNIX_EPOCH);
        }
        let timeout = Millis::from(step.state.as_ref()?.timeout?);
        Some(stored.keyed()?.manifest.runs.iter().filter_map(|run| run.next_timer).min()? + timeout)
    };
    spec.steps.iter().filter_map(of_step).chain(state.next_window_end()).min()
}
