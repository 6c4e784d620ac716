//! Decides when a job has drained, or has read and shown all that there is.

use weir_protocol::{Millis, Timestamp};

use super::Epoch;
use crate::{
    driver::machine::{Command, EpochEnd, Mode, shared::Shared},
    pipeline::PipelineState,
};

/// How long a job that has read its sources to their end waits for a window.
const LAST_WINDOW: Millis = Millis::seconds(60);

impl Epoch {
    /// Whether every record that has been taken is processed.
    pub(super) fn is_quiet(&self, shared: &Shared) -> bool {
        self.is_idle() && !shared.members.any_stopping() && !self.has_queued_blocks()
    }

    fn has_queued_blocks(&self) -> bool {
        self.progress.iter().any(|progress| !progress.waiting.is_empty())
    }

    pub(super) fn is_read_to_end(&self, shared: &Shared) -> bool {
        let mut sources = shared.sources.iter().zip(&self.progress);
        self.commits.has_listed_log() && sources.all(|(source, progress)| source.is_read_to_end(progress))
    }

    /// Whether every row has been in a window, or will not be soon.
    pub(super) fn has_shown_all(&mut self, shared: &mut Shared) -> bool {
        if !shared.job.spec.steps.iter().any(|step| step.window.is_some() || step.event_time().is_some()) {
            return true;
        }
        let has_cut_blocks = self.waiting.iter().flat_map(|batch| &batch.blocks).any(|blocks| !blocks.is_empty());
        if self.running.is_some() || has_cut_blocks || self.has_queued_blocks() {
            return false;
        }
        let now = shared.now.wall;
        let exhausted_at = now.min(*self.exhausted_at.get_or_insert(now));
        let latest = if shared.job.is_preview { now } else { exhausted_at + LAST_WINDOW };
        let unshown: Vec<Timestamp> = self.state.iter().flat_map(PipelineState::unshown).collect();
        if unshown.iter().any(|due| *due <= latest) {
            return false;
        }
        if let Some(last) = unshown.into_iter().max() {
            if shared.job.is_preview {
                shared.command(Command::Skip(last - now));
                return false;
            }
            let seconds = (last - now) / Millis::seconds(1);
            tracing::warn!("some rows wait for a window that ends in {seconds} s; they stay in the checkpoint");
        }
        true
    }

    /// A pod that ended would only be started again, so there the operator has to learn of it first.
    pub(super) fn close_job(&mut self, shared: &mut Shared) {
        self.has_closed = shared.job.spec.is_backfill();
        shared.is_draining |= shared.mode != Mode::Pod;
    }

    /// With a checkpoint, a group's offsets and the clean-up are not worth waiting out an outage for.
    fn is_tidy(&self, shared: &Shared) -> bool {
        self.commits.is_tidy() || shared.job.spec.checkpoint.is_some() && shared.has_troubles()
    }

    pub(super) fn is_settled(&self, shared: &Shared) -> bool {
        self.commits.is_published() && self.is_tidy(shared)
    }

    pub(super) fn end(&mut self, shared: &Shared) -> Option<EpochEnd> {
        let is_tidy = self.is_tidy(shared);
        let is_settled = self.is_settled(shared);
        if self.failure.is_some() {
            let failure = self.failure.take_if(|failure| is_settled || shared.now.steady >= failure.settles_until);
            return failure.map(|failure| failure.end);
        }
        // Without readers, logged blocks and committed output wait in the checkpoint for the next start.
        let is_deserted =
            shared.members.whole() == 0 && !shared.mode.stops_at_end() && !self.commits.is_behind() && is_tidy;
        let is_drained = shared.is_draining && (is_deserted || is_settled && self.is_quiet(shared));
        is_drained.then_some(EpochEnd::Drained)
    }
}
