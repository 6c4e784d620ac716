//! Whether an edited job could go on from the checkpoint of the one that runs. The operator asks before it stops that
//! one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_crds::{Faults, Job, JobSpec, Reset, ResetState, Source, StartFrom, Step};
use weir_protocol::commit::{Commit, KeyedFiles, States, StepState};

use crate::plan::{self, Graph, Node};

/// The outline of a checkpoint. A driver writes it and the operator's image reads it, so fields may only be added.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Stored {
    /// The job's `checkpoint_fingerprint`.
    place: String,
    /// Each source's kind.
    sources: BTreeMap<String, String>,
    /// Without their files.
    states: States,
    resets: Vec<String>,
}

impl Stored {
    /// A step that holds nothing yet counts too, since it may by the time that it has drained.
    pub fn of(job: &Job, commit: &Commit, graph: &Graph) -> Self {
        let blanks = graph.streams.iter().filter_map(|stream| {
            let blank = match &stream.node {
                Node::Keyed(plan) => StepState::Keyed(KeyedFiles { shape: plan.shape.clone(), files: Vec::new() }),
                Node::Window { plan, .. } => StepState::Window(plan.blank()),
                Node::Event(plan) => StepState::Event(plan.blank()),
                _ => return None,
            };
            Some((stream.name.clone(), blank))
        });
        let mut states: States = blanks.chain(commit.states.clone()).collect();
        for state in states.values_mut() {
            match state {
                StepState::Keyed(keyed) => keyed.files.clear(),
                StepState::Window(window) => window.stores.values_mut().for_each(|store| store.runs.clear()),
                StepState::Event(event) => {
                    event.stores.values_mut().for_each(|store| store.runs.clear());
                    event.keyed.iter_mut().for_each(|keyed| keyed.files.clear());
                    (event.watermark_ms, event.marks) = Default::default();
                }
            }
        }
        let sources = commit.sources.iter().map(|(name, progress)| (name.clone(), progress.connector.clone()));
        Self {
            place: job.checkpoint_fingerprint.clone(),
            sources: sources.collect(),
            states,
            resets: commit.resets.clone(),
        }
    }
}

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

pub(crate) fn check_kind(source: &Source, stored: &str) -> Result<(), String> {
    if stored == source.connector.kind() {
        return Ok(());
    }
    Err(format!("the checkpoint holds the position of a {stored} source of this name; rename the source"))
}

/// `stored` is from a driver's status. It evaluates no SQL.
pub fn check_edit(job: &Job, stored: &Value) -> Faults {
    // The new driver checks all this again, so an outline that cannot be read need not block the edit.
    let stored = Stored::deserialize(stored).ok().filter(|stored| stored.place == job.checkpoint_fingerprint);
    let (spec, stored, mut faults) = (&job.spec, stored.unwrap_or_default(), Faults::default());
    for (index, source) in spec.sources.iter().enumerate() {
        if let Some(Err(message)) = stored.sources.get(&source.name).map(|kind| check_kind(source, kind)) {
            faults.add(format!("spec.sources[{index}]"), message);
        }
    }
    if let Some(Err(message)) =
        pending_reset(spec, &stored.resets).map(|reset| check_rewind(reset, spec, &stored.states))
    {
        faults.add("spec.reset", message);
    }
    if pending_reset(spec, &stored.resets).is_none_or(|reset| reset.state == ResetState::Keep) {
        plan::on_large_stack(|| {
            for stream in Graph::of(spec, &mut Faults::default()).streams {
                if let Some(Err(message)) = stored.states.get(&stream.name).map(|state| stream.adopt(state)) {
                    faults.add(stream.path.rsplit_once('.').map_or("spec.steps", |(step, _)| step), message);
                }
            }
        });
    }
    faults
}
