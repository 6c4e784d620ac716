//! Keyed state. Each key group is held in the memory of one executor, and stored as changes and snapshots.
//!
//! In a round the keys with input go to their owners, which recall their rows. The step's query then runs like any
//! other, and its result goes to the owners, which store what has changed.

mod codec;
mod groups;
mod log;
mod plan;
mod store;

use std::collections::HashMap;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use weir_crds::Faults;
use weir_protocol::commit::{GroupFile, Groups, KEY_GROUPS, KeyedFiles, Shape, StepState};

pub use self::{
    groups::{Owners, groups_of},
    plan::KeyedPlan,
    store::Store,
};
use crate::{
    executor::Task,
    plan::{Compiler, Held, KeptFile, Memory, Pace, Query, Round, Stream, Target},
};

/// By event time, the keys with input come with the panes of their first and last rows.
pub const FIRST_PANE: &str = "weir first pane";
pub const LAST_PANE: &str = "weir last pane";

/// The name in plans of a step's table `state`.
pub fn recalled(step: &str) -> String {
    format!("{step}/state")
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Recall {
    pub step: String,
    pub time_ms: i64,
    /// False in an early part of a batch, since the rest of it may have input for a key.
    pub expires: bool,
    pub held: Groups,
    /// Those of `held` that are new to this executor, and their files.
    pub arriving: Groups,
    pub files: Vec<GroupFile>,
    pub keys: Vec<Held>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Recalled {
    pub state: Vec<KeptFile>,
    pub expired: Vec<KeptFile>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settle {
    pub step: String,
    pub result: Vec<Held>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Settled {
    pub whole: Groups,
    pub files: Vec<GroupFile>,
    pub keys: u64,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct KeyedStage {
    step: String,
    shape: Shape,
    pace: Pace,
    keys: Option<Query>,
    result: Query,
}

impl KeyedStage {
    pub fn compile(stream: &Stream, plan: &KeyedPlan, compiler: &mut Compiler<'_>) -> Result<Self, Faults> {
        let keys = plan.keys.as_ref().map(|keys| compiler.compile(stream, keys)).transpose()?;
        let result = compiler.compile(stream, &plan.result)?;
        Ok(Self { step: stream.name.clone(), shape: plan.shape.clone(), pace: stream.pace(), keys, result })
    }

    pub async fn run(&self, round: &mut Round<'_>, memory: &mut Memory) -> Result<(), String> {
        if !round.runs(&self.pace) {
            return Ok(());
        }
        let mut stored = match memory.states.remove(&self.step) {
            Some(StepState::Keyed(stored)) => stored,
            _ => KeyedFiles { shape: self.shape.clone(), files: Vec::new() },
        };
        let size = self.update(round, &mut memory.owners, &mut stored, round.is_tick).await?;
        memory.sizes.insert(self.step.clone(), size);
        if size.0 > 0 {
            memory.states.insert(self.step.clone(), StepState::Keyed(stored));
        }
        Ok(())
    }

    /// Runs the step's query on the round's rows. Returns the keys that the state then has, and their bytes.
    pub async fn update(
        &self,
        round: &mut Round<'_>,
        owners: &mut HashMap<String, Owners>,
        stored: &mut KeyedFiles,
        expires: bool,
    ) -> Result<(u64, u64), String> {
        let (step, peers) = (&self.step, round.peers().to_vec());
        let (owners, moved) = owners.entry(step.clone()).or_default().assign(&peers);
        let to_owners = Target::Owners { key: self.shape.key.clone(), owners: owners.clone() };
        let share =
            |files: &[Held], peer: usize| files.iter().filter(|held| held.kept.owner == peer).cloned().collect();

        let keys = match &self.keys {
            Some(keys) => round.keep(keys, to_owners.clone()).await?,
            None => Vec::new(),
        };
        let recalls = peers.iter().enumerate().map(|(index, peer)| {
            let held: Groups = (0..KEY_GROUPS).filter(|group| owners[*group] == index).collect();
            let arriving = held.within(moved);
            let files = stored.files.iter().filter(|file| !file.groups.within(arriving).is_empty()).cloned().collect();
            let (time_ms, keys) = (round.time_ms, share(&keys, index));
            round.perform(
                peer,
                Task::Recall(Recall { step: step.clone(), time_ms, expires, held, arriving, files, keys }),
            )
        });
        let recalled: Vec<Recalled> = try_join_all(recalls.collect::<Vec<_>>()).await?;
        let (mut state, mut expired) = (Vec::new(), Vec::new());
        for (peer, recalled) in peers.iter().zip(recalled) {
            state.extend(recalled.state.into_iter().map(|kept| Held { peer: peer.clone(), kept }));
            expired.extend(recalled.expired.into_iter().map(|kept| Held { peer: peer.clone(), kept }));
        }
        round.provide_files(&self::recalled(step), &state);
        if !expired.is_empty() {
            round.provide_files(&format!("{step}_expired"), &expired);
        }

        let result = round.keep(&self.result, to_owners).await?;
        let settles = peers.iter().enumerate().map(|(index, peer)| {
            round.perform(peer, Task::Settle(Settle { step: step.clone(), result: share(&result, index) }))
        });
        let settled: Vec<Settled> = try_join_all(settles.collect::<Vec<_>>()).await?;
        round.provide_files(step, &result);

        let size = settled.iter().fold((0, 0), |(keys, bytes), settled| (keys + settled.keys, bytes + settled.bytes));
        settled.into_iter().for_each(|settled| stored.append(settled.whole, settled.files));
        if size.0 == 0 {
            stored.files.clear();
        }
        Ok(size)
    }
}
