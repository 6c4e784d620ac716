//! Runs a changing stream's operators in turn, and leaves its changes in files.

use std::collections::BTreeMap;

use futures::future::{BoxFuture, try_join_all};
use weir_checkpoint::commit::{ChangeFiles, KeyedFiles, States, StepState};
use weir_crds::Faults;
use weir_protocol::{Millis, Result, Timestamp};

use super::{ChangingPlan, DiffsPlan, lower::Planned};
use crate::{
    exec::{
        Compiler, InputSplit, Pace, PeerFile, Query, Round, Target,
        task::{RunOperator, SealChanges},
    },
    sql::StreamId,
    state::changes::Kind,
    steps::{
        Stage, StateSize, Stream,
        owners::{Owners, share},
    },
};

#[derive(Clone, Debug)]
pub(super) struct ChangingStage {
    name: String,
    pace: Pace,
    operators: Operators,
    files: ChangeFiles,
}

/// All that share one store, and the query after them.
#[derive(Clone, Debug)]
pub struct Operators {
    name: String,
    operators: Vec<Compiled>,
    result: Query,
    retention: Option<Millis>,
    owners: Owners,
}

#[derive(Clone, Debug)]
struct Compiled {
    inputs: Vec<Query>,
    /// The columns by which those reach their owners.
    key: Vec<String>,
    outputs: usize,
    is_global: bool,
    /// Its first input has the keys that have changed. Its second may have a row for one whose rows are all gone.
    replaces: bool,
}

/// The time that a round's changes give to their keys, and the time up to which keys are then forgotten.
#[derive(Clone, Copy, Debug)]
pub struct Ages {
    pub now: Timestamp,
    pub forgets_until: Option<Timestamp>,
}

impl ChangingStage {
    pub fn compile(stream: &Stream, plan: &ChangingPlan, compiler: &mut Compiler<'_>) -> Result<Self, Faults> {
        let operators = Operators::compile(stream, plan, compiler)?;
        Ok(Self { name: stream.name.clone(), pace: stream.pace.clone(), operators, files: plan.blank_files() })
    }
}

impl Operators {
    pub fn compile(stream: &Stream, plan: &ChangingPlan, compiler: &mut Compiler<'_>) -> Result<Self, Faults> {
        let mut operators = Vec::new();
        for Planned { operator, inputs, .. } in &plan.operators {
            let key = operator.inputs[0].fields()[..operator.key_width].iter();
            operators.push(Compiled {
                inputs: inputs
                    .iter()
                    .map(|input| compiler.compile_operand(stream.owner(), input))
                    .collect::<Result<_, _>>()?,
                key: key.filter(|field| !field.data_type().is_nested()).map(|field| field.name().clone()).collect(),
                outputs: operator.outputs.len(),
                is_global: operator.is_global(),
                replaces: matches!(operator.kind, Kind::Replace),
            });
        }
        Ok(Self {
            name: stream.name.clone(),
            operators,
            result: compiler.compile_operand(stream.owner(), &plan.result)?,
            retention: plan.retention.map(Millis::from),
            owners: Owners::default(),
        })
    }

    /// Returns the files with the round's result.
    pub async fn run(&mut self, round: &mut Round<'_>, stored: &mut KeyedFiles) -> Result<Vec<PeerFile>> {
        let ages = Ages { now: round.time, forgets_until: self.retention.map(|retention| round.time - retention) };
        self.run_at(ages, round, stored).await
    }

    pub async fn run_at(
        &mut self,
        ages: Ages,
        round: &mut Round<'_>,
        stored: &mut KeyedFiles,
    ) -> Result<Vec<PeerFile>> {
        let keeps_state = !self.operators.is_empty();
        if keeps_state && !self.owners.are_those_of(round) {
            self.owners.open(&self.name, round, stored, &[]).await?;
        }
        for number in 0..self.operators.len() {
            self.operate(number, ages.now, round).await?;
        }
        let files = keep(round, &self.result, Target::Round).await?;
        if keeps_state && round.firing.as_ref().is_none_or(|firing| firing.is_last) {
            self.seal(ages, round, stored).await?;
        }
        Ok(files)
    }

    /// Makes a result with weights the round's rows of the stream, and of `NAME_changes`.
    pub fn provide_changes(&self, files: Vec<PeerFile>, round: &mut Round<'_>) {
        round.provide_files(&self.name, &files);
        let diffs = round.splits(&files).into_iter().flatten().zip(files);
        let diffs = diffs.map(|((peer, _), file)| (peer, InputSplit::Diffs { file: file.kept.file })).collect();
        round.provide(&DiffsPlan::name(&self.name), diffs);
    }

    pub fn size(&self, stored: Option<&KeyedFiles>) -> StateSize {
        self.owners.size(stored)
    }

    async fn operate(&self, number: usize, time: Timestamp, round: &mut Round<'_>) -> Result<()> {
        let operator = &self.operators[number];
        let mut inputs: Vec<Vec<PeerFile>> = Vec::new();
        for query in &operator.inputs {
            let target = self.owners.target(operator.key.clone());
            let is_due = operator.replaces && inputs.first().is_some_and(|keys| !keys.is_empty());
            inputs.push(if is_due { round.keep(query, target).await? } else { keep(round, query, target).await? });
        }
        let mut calls = Vec::new();
        for (index, peer) in round.peers().iter().enumerate() {
            let inputs: Vec<Vec<PeerFile>> = inputs.iter().map(|files| share(files, index)).collect();
            if operator.is_global || inputs.iter().any(|files| !files.is_empty()) {
                let call = round.perform(peer, RunOperator { step: self.name.clone(), number, time, inputs });
                calls.push(async move { Ok::<_, weir_protocol::Error>((peer.clone(), call.await?)) });
            }
        }
        let mut outputs = vec![Vec::new(); operator.outputs];
        for (peer, answer) in try_join_all(calls).await? {
            for (output, files) in outputs.iter_mut().zip(answer) {
                output.extend(files.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
            }
        }
        for (output, files) in outputs.iter().enumerate() {
            round.provide_files(StreamId::Operator { step: self.name.clone(), number, output }, files);
        }
        Ok(())
    }

    async fn seal(
        &mut self,
        Ages { now, forgets_until }: Ages,
        round: &Round<'_>,
        stored: &mut KeyedFiles,
    ) -> Result<()> {
        let waste = self.owners.waste(stored);
        let seals = round
            .peers()
            .iter()
            .map(|peer| round.perform(peer, SealChanges { step: self.name.clone(), time: now, forgets_until, waste }));
        let sealed = try_join_all(seals.collect::<Vec<_>>()).await?;
        self.owners.take_in(sealed, stored);
        Ok(())
    }
}

/// Without changes, a query gives none.
async fn keep(round: &Round<'_>, query: &Query, target: Target) -> Result<Vec<PeerFile>> {
    if round.has_rows_for(query) { round.keep(query, target).await } else { Ok(Vec::new()) }
}

impl Stage for ChangingStage {
    fn begin(&self, states: &States) -> Box<dyn Stage> {
        let mut stage = self.clone();
        if let Some(StepState::Changes(files)) = states.get(&self.name) {
            stage.files = files.clone();
        }
        Box::new(stage)
    }

    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if !round.runs(&self.pace) {
                return Ok(());
            }
            let files = self.operators.run(round, &mut self.files.keyed).await?;
            self.operators.provide_changes(files, round);
            Ok(())
        })
    }

    fn save(&self, states: &mut States, sizes: &mut BTreeMap<String, StateSize>) {
        sizes.insert(self.name.clone(), self.operators.size(Some(&self.files.keyed)));
        states.insert(self.name.clone(), StepState::Changes(self.files.clone()));
    }
}
