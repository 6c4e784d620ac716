//! Whether an edited job could go on from the checkpoint of the one that runs. The operator asks before it stops that
//! one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_checkpoint::commit::{Commit, KeyedFiles, Run, States, StepState};
use weir_crds::{Faults, Job, JobSpec, Positions, Reset, ResetState, Source, Topics};
use weir_protocol::{Timestamp, hash::digest};

use super::{
    check_rewind, pending_reset,
    positions::{Renames, check_kind, rename_in_states, unambiguous},
};
use crate::{exec::on_large_stack, pipeline::Graph, steps::Storage};

/// The outline of a checkpoint. A driver writes it and the operator's image reads it, so fields may only be added.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Stored {
    /// The job's `checkpoint_fingerprint`.
    place: String,
    /// Each source's kind.
    sources: BTreeMap<String, String>,
    /// A digest of what each of the job's sources reads. A driver of the first release gives none.
    reads: BTreeMap<String, String>,
    /// Without their files. One run stands for all of a store's, and has the store's name for a file.
    states: States,
    resets: Vec<String>,
    /// The operator adds this where `reads` is missing: the spec that the driver runs.
    #[serde(skip_serializing)]
    running_spec: Option<Value>,
}

impl Stored {
    /// A step that holds nothing yet counts too, since it may by the time that it has drained. Its panes count only in
    /// a job that `takes_records`, or an edit that has failed could not be undone.
    pub fn of(job: &Job, commit: &Commit, states: &States, graph: &Graph, takes_records: bool) -> Self {
        let sources = commit.sources.iter().map(|(name, progress)| (name.clone(), progress.connector.clone()));
        Self {
            place: job.checkpoint_fingerprint.clone(),
            sources: sources.collect(),
            reads: reads_of(&job.spec),
            states: outline(states, graph, takes_records),
            resets: commit.resets.clone(),
            running_spec: None,
        }
    }

    /// Works out what a driver of the first release does not say. Returns whether it has.
    fn complete(&mut self) -> bool {
        let Some(spec) = self.running_spec.take().and_then(|spec| JobSpec::deserialize(spec).ok()) else {
            return false;
        };
        let graph = Graph::of(&spec, &mut Faults::default());
        graph.label(&mut self.states, Timestamp::UNIX_EPOCH);
        self.states = outline(&self.states, &graph, true);
        self.reads = reads_of(&spec);
        true
    }

    fn renames(&self, spec: &JobSpec) -> Renames {
        let before = &self.reads;
        let after = reads_of(spec);
        let mut pairs = BTreeSet::new();
        for (old, read) in before.iter().filter(|(old, read)| after.get(*old) != Some(*read)) {
            let heirs = after.iter().filter(|(new, reads)| *reads == read && before.get(*new) != Some(read));
            pairs.extend(heirs.map(|(new, _)| (old.as_str(), new.as_str())));
        }
        unambiguous(&pairs, |name| before.contains_key(name))
    }
}

fn reads_of(spec: &JobSpec) -> BTreeMap<String, String> {
    let read = |source: &Source| match source.connector.settings().positions() {
        Positions::Topics { brokers, topics: Topics::Listed(topics) } => format!("{:?}", [brokers, topics]),
        Positions::Topics { brokers, topics: Topics::Matching(pattern) } => format!("{brokers:?} {pattern}"),
        Positions::Files { path } => path.to_owned(),
        Positions::Sequence { .. } => String::new(),
        // Nothing ties it to an earlier name.
        Positions::None => source.name.clone(),
    };
    let entry =
        |source: &Source| (source.name.clone(), digest(&format!("{} {}", source.connector.kind(), read(source))));
    spec.sources.iter().map(entry).collect()
}

fn outline(stored: &States, graph: &Graph, takes_records: bool) -> States {
    let blanks = graph.streams.iter().filter_map(|stream| Some((stream.name.clone(), stream.plan.storage()?.blank())));
    let mut states: States = blanks.chain(stored.clone()).collect();
    for (step, state) in &mut states {
        let storage = graph.stream(step).and_then(|stream| stream.plan.storage());
        let planned_length = if takes_records { storage.and_then(Storage::pane_length) } else { None };
        for (name, store) in state.stores_mut().into_iter().flatten() {
            let lengths = store.runs.iter().filter_map(|run| run.pane_length);
            let pane_length = lengths.chain(planned_length).max();
            store.runs = vec![Run { pane_length, files: vec![name.clone()], ..Run::default() }];
        }
        match state {
            StepState::Keyed(keyed) => forget_files(keyed),
            StepState::Window(_) => {}
            StepState::Changes(changes) => forget_files(&mut changes.keyed),
            StepState::Event(event) => {
                event.keyed.iter_mut().for_each(forget_files);
                (event.watermark, event.marks) = Default::default();
            }
        }
    }
    states
}

fn forget_files(keyed: &mut KeyedFiles) {
    keyed.files.clear();
    keyed.manifest.runs.clear();
}

/// `stored` is from a driver's status. It evaluates no SQL.
pub fn check_edit(job: &Job, stored: &Value) -> Faults {
    // The new driver checks all this again, so an outline that cannot be read need not block the edit.
    let stored = Stored::deserialize(stored).ok().filter(|stored| stored.place == job.checkpoint_fingerprint);
    let spec = &job.spec;
    let stored = stored.unwrap_or_default();
    let mut faults = Faults::default();
    for (index, source) in spec.sources.iter().enumerate() {
        if let Some(Err(error)) = stored.sources.get(&source.name).map(|kind| check_kind(source, kind)) {
            faults.add(format!("spec.sources[{index}]"), error.to_string());
        }
    }
    let reset = pending_reset(spec, &stored.resets);
    // The state that it goes back to is not in the outline, so the edit's check holds the steps against that.
    if reset.is_some_and(Reset::restores) {
        return Faults::default();
    }
    if let Some(Err(error)) = reset.map(|reset| check_rewind(reset, spec, &stored.states)) {
        faults.add("spec.reset", error.to_string());
    }
    if reset.is_none_or(|reset| reset.state == ResetState::Keep) {
        on_large_stack(|| check_steps(spec, stored, &mut faults));
    }
    faults
}

fn check_steps(spec: &JobSpec, mut stored: Stored, faults: &mut Faults) {
    let is_of_first_release = stored.complete();
    let graph = Graph::of(spec, &mut Faults::default());
    let renames = stored.renames(spec);
    rename_in_states(&mut stored.states, &renames);
    graph.label(&mut stored.states, Timestamp::UNIX_EPOCH);
    for stream in &graph.streams {
        let path = stream.path.rsplit_once('.').map_or("spec.steps", |(step, _)| step);
        match stored.states.get(&stream.name).map(|state| stream.adopt(state)) {
            Some(Err(error)) => faults.add(path, error.to_string()),
            None if let Err(error) = graph.check_start(stream, &stored.states) => faults.add(path, error.to_string()),
            Some(Ok(adopted)) if is_of_first_release && moves_aggregates(adopted.clone()) => faults.add(
                path,
                "its aggregates change places, and the release that runs it knows them only by their place; first \
                 suspend and resume the job, which upgrades it",
            ),
            _ => {}
        }
    }
}

fn moves_aggregates(mut adopted: StepState) -> bool {
    let mut stores = adopted.stores_mut().into_iter().flatten();
    stores.any(|(name, store)| store.input.is_some() && store.runs.iter().any(|run| !run.files.contains(name)))
}
