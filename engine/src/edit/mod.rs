//! How an edited job goes on from the checkpoint of the one before it.

mod handover;
mod outline;
mod positions;

use weir_crds::{JobSpec, Reset, ResetState, StartFrom, Step};
use weir_protocol::commit::States;

pub use self::outline::check_edit;
pub(crate) use self::{
    handover::Handover,
    outline::Stored,
    positions::{Followed, follow, rename_in_states},
};

/// The job's reset, unless it is among those that are `done`.
pub(crate) fn pending_reset<'a>(spec: &'a JobSpec, done: &[String]) -> Option<&'a Reset> {
    spec.reset.as_ref().filter(|reset| !done.contains(&reset.id))
}

/// A reset that is yet to be carried out must not replay rows behind a watermark.
pub(crate) fn check_rewind(reset: &Reset, spec: &JobSpec, states: &States) -> Result<(), String> {
    let goes_back = reset.start().is_ok_and(|start| start.is_some_and(|start| start != StartFrom::Latest));
    let has_watermark = |step: &&Step| step.event_time().is_some() && states.contains_key(&step.name);
    match spec.steps.iter().find(has_watermark).filter(|_| goes_back && reset.state == ResetState::Keep) {
        Some(step) => {
            Err(format!("the replayed rows would all be late for the step {}; set reset.state: Drop", step.name))
        }
        None => Ok(()),
    }
}

/// Stands for a text that is only ever compared. It is FNV-1a, which is the same in every build.
pub(crate) fn digest(text: &str) -> String {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// A path or URL in words that mean the same from any working directory.
pub(crate) fn absolute(path: &str) -> String {
    let absolute = match std::path::absolute(path) {
        Ok(local) if !path.contains("://") => local.display().to_string(),
        _ => path.to_owned(),
    };
    absolute.trim_end_matches('/').to_owned()
}
