//! Keeps state as the earlier spec left it until the present one has taken records, so that an edit can be undone.

use weir_checkpoint::commit::{States, StepState};
use weir_protocol::Result;

use crate::{pipeline::Graph, steps::WaitingName};

#[derive(Debug)]
pub struct Handover {
    stored: States,
    /// What the present steps make of it.
    pub adopted: States,
}

impl Handover {
    /// The error names an edit that the stored state cannot follow.
    pub fn new(stored: &States, graph: &Graph) -> Result<Self> {
        Ok(Self { adopted: graph.adopt(stored)?, stored: stored.clone() })
    }

    /// The steps that the job no longer has, and whose state is worth a word.
    pub fn gone_steps(&self) -> Vec<String> {
        let gone = self
            .stored
            .iter()
            .filter(|(step, _)| !self.adopted.contains_key(*step) && WaitingName::parse(step).is_none());
        gone.filter(|(_, state)| !state.files().is_empty()).map(|(step, _)| step.clone()).collect()
    }

    /// What to commit after a batch without records. A step that has moved on all the same, as when a window has run,
    /// cannot go back, or it would repeat its output.
    pub fn after_empty_batch(&self, present: &States) -> States {
        let mut states = self.stored.clone();
        states.retain(|step, _| present.contains_key(step) || !self.adopted.contains_key(step));
        for (step, state) in present {
            let has_moved = match self.adopted.get(step) {
                Some(adopted) => adopted != state,
                // A changing stream that had no entry would be taken for one that has missed its input.
                None => !state.files().is_empty() || matches!(state, StepState::Changes(_)),
            };
            if has_moved {
                states.insert(step.clone(), state.clone());
            }
        }
        states
    }
}
