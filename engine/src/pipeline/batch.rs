//! Runs one batch, as a series of rounds.
//!
//! 1. One round for each window by batch time that is overdue and holds rows, oldest first.
//! 2. The round of the batch's own rows.
//! 3. For each step with a watermark, in order: the rounds that its move has made due.
//!
//! In each round every stage runs in turn, and then all sinks side by side. What they write to the checkpoint is written
//! behind the rounds, and the batch ends only when all of it is durable.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use futures::{TryFutureExt, future::try_join_all};
use weir_checkpoint::commit::{States, StepState};
use weir_crds::DEAD_LETTER;
use weir_protocol::{Millis, Result, Timestamp, wire::Tally};

use super::{Pipeline, SinkQuery, gathering::Gathering};
use crate::{
    exec::{
        InputSplit, Inputs, Peer, Receipt, Round,
        task::{FinishWrites, StoreUse},
    },
    steps::{BatchEnd, Stage, StateSize, WatermarkInputs, WatermarkReading, WindowTimes},
};

/// From so many rounds in a row on, their output is gathered.
const MANY_ROUNDS: i64 = 4;

/// One batch's input, and the executors that are to process it.
#[derive(Debug, Default)]
pub struct BatchPlan {
    pub epoch: u64,
    pub batch: u64,
    pub time: Timestamp,
    /// False for an early part.
    pub is_tick: bool,
    /// So few records that a shuffle would cost more than it brings.
    pub is_small: bool,
    /// It has no input, and runs only the windows that end before its time.
    pub only_catches_up: bool,
    pub peers: Vec<Peer>,
    /// By source; each split with the index of its peer.
    pub splits: HashMap<String, Vec<(usize, InputSplit)>>,
    /// Files on the executors that are needed only for this batch.
    pub release: Vec<String>,
    pub watermark_inputs: WatermarkInputs,
}

/// What one sink did with a round.
#[derive(Debug)]
pub struct Output {
    pub sink: String,
    pub time: Timestamp,
    pub receipts: Vec<Receipt>,
}

#[derive(Debug, Default)]
pub struct BatchOutcome {
    pub outputs: Vec<Output>,
    /// By source, table or step.
    pub tallies: BTreeMap<String, Tally>,
    /// The longest wait of any executor, and what all have fetched.
    pub store: StoreUse,
    pub timings: Timings,
}

/// What a batch's time went to, by name. Sinks write side by side, so their times overlap.
#[derive(Debug, Default)]
pub struct Timings {
    pub streams: BTreeMap<String, Duration>,
    pub sinks: BTreeMap<String, Duration>,
}

fn add_time(times: &mut BTreeMap<String, Duration>, name: &str, time: Duration) {
    *times.entry(name.to_owned()).or_default() += time;
}

/// What is carried from one batch of an epoch to the next. After a batch has failed it is of no more use.
#[derive(Debug)]
pub struct PipelineState {
    stages: Vec<Box<dyn Stage>>,
    /// What commits hold, as of the last batch. It includes the state of steps that no sink depends on.
    pub states: States,
    /// By step.
    pub sizes: BTreeMap<String, StateSize>,
    pub readings: BTreeMap<String, WatermarkReading>,
    /// By source: the files of which the watermarks know how they begin.
    pub previewed: HashMap<String, HashSet<String>>,
    /// The time of the last round that was the first at its tick.
    last_tick: Timestamp,
    batch_time: Timestamp,
    /// Files for the next round to release.
    release: Vec<String>,
    /// One for each sink, during a series of many rounds.
    gatherings: Vec<Gathering>,
}

impl PipelineState {
    /// When the windows by batch time will first show rows that they have not shown yet: one time for each that has any.
    pub fn unshown(&self) -> impl Iterator<Item = Timestamp> {
        self.window_times().filter_map(|times| times.unshown_until)
    }

    pub fn next_window_end(&self) -> Option<Timestamp> {
        self.window_times().filter_map(|times| times.next_with_rows).min()
    }

    fn window_times(&self) -> impl Iterator<Item = WindowTimes> {
        self.stages.iter().filter_map(|stage| stage.window_times(self.last_tick))
    }
}

impl Pipeline {
    /// `states` have been adopted, and are those after a batch of this time.
    pub fn begin(&self, states: States, batch_time: Timestamp) -> PipelineState {
        let fired = states.values().filter_map(|state| match state {
            StepState::Window(files) => Some(files.fired_at),
            StepState::Keyed(_) | StepState::Event(_) | StepState::Changes(_) => None,
        });
        PipelineState {
            stages: self.stages.iter().map(|stage| stage.begin(&states)).collect(),
            last_tick: fired.max().unwrap_or(Timestamp::UNIX_EPOCH),
            states,
            sizes: BTreeMap::new(),
            readings: BTreeMap::new(),
            previewed: HashMap::new(),
            batch_time,
            release: Vec::new(),
            gatherings: Vec::new(),
        }
    }

    /// A round without input, for tasks or to build on.
    pub fn round(&self, plan: &BatchPlan, time: Timestamp) -> Round<'_> {
        let inputs = Inputs { epoch: plan.epoch, batch: plan.batch, peers: plan.peers.clone(), ..Inputs::default() };
        let mut round = Round::new(&self.session, &self.channels, inputs, time);
        round.small_sources = plan.is_small.then(Vec::new);
        round.wall = plan.watermark_inputs.moment.and_then(|moment| moment.wall);
        round
    }

    pub async fn run(&self, mut plan: BatchPlan, state: &mut PipelineState) -> Result<BatchOutcome> {
        let mut outcome = BatchOutcome::default();
        if plan.time < state.batch_time {
            self.turn_back(&plan, state).await?;
        }
        state.batch_time = plan.time;
        let overdue_slides =
            state.next_window_end().zip(self.shortest_slide()).map(|(due, slide)| (plan.time - due) / slide);
        self.begin_series(overdue_slides.unwrap_or(0), state);
        while let Some(overdue_at) = state.next_window_end().filter(|due| *due < plan.time) {
            self.run_round(self.round(&plan, overdue_at), state, &mut outcome).await?;
        }
        self.end_series(&plan, state, &mut outcome).await?;
        if !plan.only_catches_up {
            self.run_input(&mut plan, state, &mut outcome).await?;
        }
        for stage in &state.stages {
            stage.save(&mut state.states, &mut state.sizes);
        }
        let mut receipts = outcome.outputs.iter().flat_map(|output| &output.receipts);
        if !state.states.is_empty() || receipts.any(|receipt| !receipt.sink.staged.is_empty()) {
            outcome.store = self.finish_writes(&plan).await?;
        }
        Ok(outcome)
    }

    async fn run_input(
        &self,
        plan: &mut BatchPlan,
        state: &mut PipelineState,
        outcome: &mut BatchOutcome,
    ) -> Result<()> {
        let mut round = self.round(plan, plan.time);
        round.has_input = true;
        round.is_tick = plan.is_tick && plan.time > state.last_tick;
        round.release.append(&mut plan.release);
        round.release.append(&mut state.release);
        round.small_sources = plan.is_small.then(|| plan.splits.keys().cloned().collect());
        for (source, splits) in plan.splits.drain() {
            round.provide(&source, splits);
        }
        self.run_round(round, state, outcome).await?;

        for stage in 0..state.stages.len() {
            self.follow_watermark(stage, plan, state, outcome).await?;
        }
        Ok(())
    }

    async fn finish_writes(&self, plan: &BatchPlan) -> Result<StoreUse> {
        let round = self.round(plan, plan.time);
        let calls: Vec<_> = plan.peers.iter().map(|peer| round.perform(peer, FinishWrites)).collect();
        match try_join_all(calls).await {
            Ok(uses) => Ok(StoreUse {
                waited: uses.iter().map(|each| each.waited).max().unwrap_or_default(),
                fetched_bytes: uses.iter().map(|each| each.fetched_bytes).sum(),
            }),
            Err(error) => Err(round.fail(error).await),
        }
    }

    async fn turn_back(&self, plan: &BatchPlan, state: &mut PipelineState) -> Result<()> {
        let mut round = self.round(plan, plan.time);
        round.last_tick = state.last_tick;
        for stage in &mut state.stages {
            if let Err(error) = stage.turn_back(state.batch_time, &mut round).await {
                return Err(round.fail(error).await);
            }
        }
        state.last_tick = plan.time - Millis::ONE;
        round.finish().await.map(drop)
    }

    async fn follow_watermark(
        &self,
        stage: usize,
        plan: &BatchPlan,
        state: &mut PipelineState,
        outcome: &mut BatchOutcome,
    ) -> Result<()> {
        let began = Instant::now();
        let mut between = self.round(plan, plan.time);
        let batch =
            BatchEnd { inputs: &plan.watermark_inputs, tallies: &outcome.tallies, readings: &mut state.readings };
        let firings = match state.stages[stage].advance(&mut between, batch).await {
            Ok(firings) => firings,
            Err(error) => return Err(between.fail(error).await),
        };
        add_time(&mut outcome.timings.streams, &self.staged_streams[stage], began.elapsed());
        self.begin_series(firings.len() as i64, state);
        for firing in firings {
            let mut round = self.round(plan, firing.until);
            round.is_tick = false;
            round.firing = Some(firing);
            self.run_round(round, state, outcome).await?;
        }
        self.end_series(plan, state, outcome).await?;
        state.stages[stage].settle(&mut between);
        state.release.append(&mut between.release);
        Ok(())
    }

    fn begin_series(&self, rounds: i64, state: &mut PipelineState) {
        if rounds >= MANY_ROUNDS {
            state.gatherings.resize_with(self.sinks.len(), Gathering::default);
        }
    }

    /// Writes what is still gathered, in a round in which no stage runs.
    async fn end_series(&self, plan: &BatchPlan, state: &mut PipelineState, outcome: &mut BatchOutcome) -> Result<()> {
        let mut gatherings = std::mem::take(&mut state.gatherings);
        if gatherings.iter().all(Gathering::is_empty) {
            return Ok(());
        }
        let mut round = self.round(plan, plan.time);
        let outputs = self.end_round(&mut round, &mut gatherings, |gathering| !gathering.is_empty()).await;
        finish(round, outputs, outcome).await
    }

    async fn run_round(
        &self,
        mut round: Round<'_>,
        state: &mut PipelineState,
        outcome: &mut BatchOutcome,
    ) -> Result<()> {
        round.last_tick = state.last_tick;
        let outputs = self.run_stages(&mut round, state, &mut outcome.timings).await;
        if round.is_tick {
            state.last_tick = round.time;
        }
        finish(round, outputs, outcome).await
    }

    async fn run_stages(
        &self,
        round: &mut Round<'_>,
        state: &mut PipelineState,
        timings: &mut Timings,
    ) -> Result<Vec<Output>> {
        for (stage, stream) in state.stages.iter_mut().zip(&self.staged_streams) {
            let began = Instant::now();
            stage.run(round).await?;
            add_time(&mut timings.streams, stream, began.elapsed());
        }
        let began = Instant::now();
        let mut gatherings = state.gatherings.iter_mut();
        let mut writes = Vec::new();
        for sink in &self.sinks {
            let gathering = gatherings.next().filter(|gathering| sink.gathered.is_some() && gathering.is_open());
            if round.runs(&sink.pace) {
                writes.push(write(sink, gathering, round).map_ok(move |output| (sink, output, began.elapsed())));
            }
        }
        let mut outputs = Vec::new();
        for (sink, output, time) in try_join_all(writes).await? {
            add_time(&mut timings.sinks, &sink.sink, time);
            outputs.extend(output);
        }
        outputs.extend(self.end_round(round, &mut state.gatherings, Gathering::is_full).await?);
        Ok(outputs)
    }

    /// Writes the gatherings that are due, and then the round's dead letters.
    async fn end_round(
        &self,
        round: &mut Round<'_>,
        gatherings: &mut [Gathering],
        is_due: fn(&Gathering) -> bool,
    ) -> Result<Vec<Output>> {
        let mut outputs = Vec::new();
        for (sink, gathering) in self.sinks.iter().zip(gatherings) {
            if is_due(gathering) {
                let receipts = gathering.write(sink, round).await?;
                outputs.push(Output { sink: sink.sink.clone(), time: round.time, receipts });
            }
        }
        if self.has_dead_letter {
            let receipts = round.write_dead_letters().await?;
            outputs.push(Output { sink: DEAD_LETTER.to_owned(), time: round.time, receipts });
        }
        Ok(outputs)
    }
}

async fn write(sink: &SinkQuery, gathering: Option<&mut Gathering>, round: &Round<'_>) -> Result<Option<Output>> {
    if let Some(gathering) = gathering {
        return gathering.add(sink, round).await.map(|()| None);
    }
    let receipts = round.write(&sink.query, sink.target.clone(), sink.gathers).await?;
    Ok(Some(Output { sink: sink.sink.clone(), time: round.time, receipts }))
}

async fn finish(round: Round<'_>, outputs: Result<Vec<Output>>, outcome: &mut BatchOutcome) -> Result<()> {
    match outputs {
        Ok(outputs) => outcome.outputs.extend(outputs),
        Err(error) => return Err(round.fail(error).await),
    }
    for (stream, tally) in round.finish().await? {
        outcome.tallies.entry(stream).or_default().add(tally);
    }
    Ok(())
}
