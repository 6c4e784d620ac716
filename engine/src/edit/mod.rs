//! How an edited job goes on from the checkpoint of the one before it.

mod handover;
mod outline;
mod positions;

use weir_checkpoint::commit::States;
use weir_crds::{JobSpec, Reset, ResetState, StartFrom, Step};
use weir_protocol::{Result, refused};

pub use self::outline::check_edit;
pub(crate) use self::{
    handover::Handover,
    outline::Stored,
    positions::{Followed, Renames, follow, rename_in_states},
};

/// The job's reset, unless it is among those that are `done`.
pub(crate) fn pending_reset<'a>(spec: &'a JobSpec, done: &[String]) -> Option<&'a Reset> {
    spec.reset.as_ref().filter(|reset| !done.contains(&reset.id))
}

/// A reset that is yet to be carried out must not replay rows behind a watermark.
pub(crate) fn check_rewind(reset: &Reset, spec: &JobSpec, states: &States) -> Result<()> {
    let goes_back = reset.start().is_ok_and(|start| start.is_some_and(|start| start != StartFrom::Latest));
    let has_watermark = |step: &&Step| step.event_time().is_some() && states.contains_key(&step.name);
    match spec.steps.iter().find(has_watermark) {
        Some(step) if goes_back && reset.state == ResetState::Keep => {
            Err(refused!("the replayed rows would all be late for the step {}; set reset.state: Drop", step.name))
        }
        _ => Ok(()),
    }
}
