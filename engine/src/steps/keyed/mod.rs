//! Steps with `state`.
//!
//! In a round, the keys with input go to their owners, which read their rows into the table `state`. The step's query
//! then runs like any other, and its result goes to the owners, which store what has changed.

mod expired;
mod plan;

use std::collections::BTreeMap;

use datafusion::logical_expr::LogicalPlan;
use futures::future::{BoxFuture, try_join_all};
use weir_checkpoint::commit::{Groups, KEY_GROUPS, KeyedFiles, Shape, States, StepState};
use weir_crds::Faults;
use weir_protocol::Result;

pub use self::{expired::ExpiredPlan, plan::KeyedPlan};
use super::{Compilation, Lineage, Role, Stage, StateSize, StepPlan, Storage, Stream};
use crate::{
    exec::{
        Compiler, Pace, PeerFile, Query, Round, Target,
        task::{ReadState, WriteState},
    },
    sql::{StreamId, StreamTable},
    state::keyed::Owners,
};

impl StepPlan for KeyedPlan {
    fn role(&self) -> Role {
        Role::Step("state")
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        vec![&self.result]
    }

    fn reads(&self) -> Vec<String> {
        self.keys.iter().chain([&self.result]).flat_map(StreamTable::names_in).collect()
    }

    fn explain(&self, when: &str) -> String {
        format!("{}, {when}", self.describe())
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        let update = KeyedUpdate::compile(stream, self, &mut compilation.compiler)?;
        compilation.stages.push(Box::new(KeyedStage { update, pace: stream.pace.clone(), files: None }));
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::Opaque
    }

    fn reruns(&self) -> bool {
        true
    }

    fn may_mix_windows(&self) -> bool {
        false
    }

    fn storage(&self) -> Option<&dyn Storage> {
        Some(self)
    }
}

impl Storage for KeyedPlan {
    fn blank(&self) -> StepState {
        StepState::Keyed(KeyedFiles { shape: self.shape.clone(), ..KeyedFiles::default() })
    }

    fn adopt(&self, mut stored: StepState) -> Result<StepState> {
        if let StepState::Keyed(files) = &mut stored {
            *files = self.adopt_files(files)?;
        }
        Ok(stored)
    }
}

/// By batch time.
#[derive(Clone, Debug)]
struct KeyedStage {
    update: KeyedUpdate,
    pace: Pace,
    /// `None` while it has no keys.
    files: Option<KeyedFiles>,
}

impl Stage for KeyedStage {
    fn begin(&self, states: &States) -> Box<dyn Stage> {
        let mut stage = self.clone();
        if let Some(StepState::Keyed(files)) = states.get(&self.update.step) {
            stage.files = Some(files.clone());
        }
        Box::new(stage)
    }

    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if !round.runs(&self.pace) {
                return Ok(());
            }
            let blank = || KeyedFiles { shape: self.update.shape.clone(), ..KeyedFiles::default() };
            let mut files = self.files.take().unwrap_or_else(blank);
            let size = self.update.run(round, &mut files, round.is_tick).await?;
            if size.entries > 0 {
                self.files = Some(files);
            }
            Ok(())
        })
    }

    fn save(&self, states: &mut States, sizes: &mut BTreeMap<String, StateSize>) {
        let step = &self.update.step;
        sizes.extend(self.update.size.map(|size| (step.clone(), size)));
        match &self.files {
            Some(files) => states.insert(step.clone(), StepState::Keyed(files.clone())),
            None => states.remove(step),
        };
    }
}

/// Runs a step's query over its state, by either kind of time.
#[derive(Clone, Debug)]
pub(super) struct KeyedUpdate {
    step: String,
    shape: Shape,
    keys: Option<Query>,
    result: Query,
    owners: Owners,
    /// Known once it has run.
    pub size: Option<StateSize>,
}

impl KeyedUpdate {
    pub fn compile(stream: &Stream, plan: &KeyedPlan, compiler: &mut Compiler<'_>) -> Result<Self, Faults> {
        Ok(Self {
            step: stream.name.clone(),
            shape: plan.shape.clone(),
            keys: plan.keys.as_ref().map(|keys| compiler.compile_keyed(stream.owner(), keys)).transpose()?,
            result: compiler.compile_keyed(stream.owner(), &plan.result)?,
            owners: Owners::default(),
            size: None,
        })
    }

    /// Runs the query on the round's rows. Keys time out only if it `expires`.
    pub async fn run(&mut self, round: &mut Round<'_>, stored: &mut KeyedFiles, expires: bool) -> Result<StateSize> {
        let step = &self.step;
        let peers = round.peers().to_vec();
        let (owners, mut moved) = self.owners.assign(&peers);
        let to_owners = Target::Owners { key: self.shape.key.clone(), owners: owners.clone() };

        // A bad row's key must not count as having input, so all of this is done again without the row.
        let mut expired = Vec::new();
        let result = loop {
            let mut keys = Vec::new();
            if let Some(query) = &self.keys {
                keys = match round.keep(query, to_owners.clone()).await {
                    Err(error) if round.exclude_bad_rows(query, &error).await? => continue,
                    keys => keys?,
                };
            }
            let reads = peers.iter().enumerate().map(|(index, peer)| {
                let held: Groups = (0..KEY_GROUPS).filter(|group| owners[*group] == index).collect();
                let arriving = held.within(moved);
                let files =
                    stored.files.iter().filter(|file| !file.groups.within(arriving).is_empty()).cloned().collect();
                let keys = share(&keys, index);
                let time = round.time;
                round.perform(peer, ReadState { step: step.clone(), time, expires, held, arriving, files, keys })
            });
            let answers = try_join_all(reads.collect::<Vec<_>>()).await?;
            moved = Groups::default();
            let mut state = Vec::new();
            for (peer, read) in peers.iter().zip(answers) {
                state.extend(read.state.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
                expired.extend(read.expired.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
            }
            round.provide_files(StreamId::State { step: step.clone() }, &state);
            match round.keep(&self.result, to_owners.clone()).await {
                Err(error) if round.exclude_bad_rows(&self.result, &error).await? => {}
                result => break result?,
            }
        };
        round.include_all_rows();
        if !expired.is_empty() {
            round.provide_files(&format!("{step}_expired"), &expired);
        }

        let writes = peers
            .iter()
            .enumerate()
            .map(|(index, peer)| round.perform(peer, WriteState { step: step.clone(), result: share(&result, index) }));
        let answers = try_join_all(writes.collect::<Vec<_>>()).await?;
        round.provide_files(step, &result);

        let mut size = StateSize::default();
        stored.memory_bytes = answers.iter().map(|written| written.least_bytes).sum();
        for written in answers {
            size.entries += written.keys;
            size.bytes += written.bytes;
            stored.append(written.whole, written.files);
        }
        if size.entries == 0 {
            stored.files.clear();
        }
        self.size = Some(size);
        Ok(size)
    }
}

/// The files for the peer of this index.
fn share(files: &[PeerFile], peer: usize) -> Vec<PeerFile> {
    files.iter().filter(|file| file.kept.owner == peer).cloned().collect()
}
