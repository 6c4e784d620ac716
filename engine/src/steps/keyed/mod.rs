//! Steps with `state`.
//!
//! In a round, the keys with input go to their owners, which read their rows into the table `state`. The step's query
//! then runs like any other, and its result goes to the owners, which store what has changed. If the query keeps keys
//! apart, the owners get the whole input instead and run it themselves, so that rows move once and not three times.

mod expired;
mod locality;
mod plan;
mod update;

use std::collections::BTreeMap;

use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use weir_checkpoint::commit::{KeyedFiles, States, StepState};
use weir_crds::Faults;
use weir_protocol::Result;

pub(super) use self::update::{KeyedQueries, KeyedUpdate};
pub use self::{expired::ExpiredPlan, plan::KeyedPlan};
use super::{Compilation, Lineage, Role, Stage, StateSize, StepPlan, Storage, Stream};
use crate::{
    exec::{Pace, Round},
    sql::StreamTable,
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
        let mut update = KeyedUpdate::compile(stream, self, &mut compilation.compiler)?;
        update.run_at_owners_if_possible(stream, &mut compilation.compiler)?;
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
            self.update.run(round, &mut files, false).await?;
            if files.has_keys() {
                self.files = Some(files);
            }
            Ok(())
        })
    }

    fn save(&self, states: &mut States, sizes: &mut BTreeMap<String, StateSize>) {
        let step = &self.update.step;
        sizes.insert(step.clone(), self.update.size(self.files.as_ref()));
        match &self.files {
            Some(files) => states.insert(step.clone(), StepState::Keyed(files.clone())),
            None => states.remove(step),
        };
    }
}
