//! What a step with `eventTime` or `emit: New` does in a round.

mod advance;

use std::collections::HashMap;

use weir_crds::{Faults, JobSpec};
use weir_protocol::commit::{EventFiles, StepState};

pub use self::advance::{Ending, Firing, Outlook, Reading};
use super::{
    admit::spared,
    plan::{self, Clock, EventPlan},
    watermark::{CLOCK_SKEW_MS, Idleness},
};
use crate::{
    plan::{Compiler, Memory, Pace, Query, Round, Stream, Target},
    state::KeyedStage,
    window::{Frame, Store, Turn, round_up},
};

#[derive(Debug)]
enum Work {
    Windows { one: Box<Query>, several: Option<Box<Query>> },
    Matches,
    Keyed { stage: Box<KeyedStage>, timeout_ms: Option<i64> },
}

/// What a watermark means for a step.
struct Limits {
    /// The earliest time that is not late.
    from_ms: i64,
    /// The last pane that is no longer needed.
    dead_ms: i64,
    /// The earliest time of a row that the step may still give.
    floor_ms: i64,
}

impl Limits {
    const NONE: Self = Self { from_ms: i64::MIN, dead_ms: i64::MIN, floor_ms: i64::MIN };
}

#[derive(Debug)]
pub struct EventStage {
    step: String,
    clock: Option<Clock>,
    input: Pace,
    frame: Frame,
    /// By source.
    idleness: HashMap<String, Idleness>,
    blank: EventFiles,
    stores: Vec<Store>,
    work: Work,
}

impl EventStage {
    /// `may_mix` says whether later steps give the same rows for several windows at once as for each in turn.
    pub fn compile(
        (stream, plan): (&Stream, &EventPlan),
        spec: &JobSpec,
        may_mix: bool,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Faults> {
        let stores = Store::compile_all(stream, &plan.stored, compiler)?;
        let work = match &plan.work {
            plan::Work::Windows { several } => {
                let mut compile = |plan| compiler.compile(stream, plan).map(Box::new);
                let one = compile(&plan.stored.result)?;
                Work::Windows { one, several: several.as_deref().filter(|_| may_mix).map(compile).transpose()? }
            }
            plan::Work::Matches => Work::Matches,
            plan::Work::Keyed { plan, timeout_ms } => {
                Work::Keyed { stage: Box::new(KeyedStage::compile(stream, plan, compiler)?), timeout_ms: *timeout_ms }
            }
        };
        let (step, clock, input) = (stream.name.clone(), plan.clock.clone(), plan.input.clone());
        let interval_ms = spec.batch_interval.as_millis();
        let idleness =
            spec.sources.iter().map(|source| (source.name.clone(), Idleness::new(source.idle_timeout, interval_ms)));
        let idleness = idleness.collect();
        Ok(Self { step, clock, input, frame: plan.stored.frame, idleness, blank: plan.blank(), stores, work })
    }

    fn take_files(&self, memory: &mut Memory) -> EventFiles {
        match memory.states.remove(&self.step) {
            Some(StepState::Event(files)) => files,
            _ => self.blank.clone(),
        }
    }

    fn put_files(&self, memory: &mut Memory, files: EventFiles) {
        let keys = memory.keyed_sizes.get(&self.step).copied().unwrap_or_default();
        let size = files.runs().fold(keys, |(rows, bytes), run| (rows + run.rows, bytes + run.bytes));
        memory.sizes.insert(self.step.clone(), size);
        memory.states.insert(self.step.clone(), StepState::Event(files));
    }

    fn turn<'a, 'r>(
        &'a self,
        store: &'a Store,
        round: &'a mut Round<'r>,
        files: &'a mut EventFiles,
        memory: &'a mut Memory,
    ) -> Turn<'a, 'r> {
        let runs = &mut files.stores.entry(store.name.clone()).or_default().runs;
        Turn { frame: self.frame, store, round, runs, cache: memory.windows.entry(store.stream.clone()).or_default() }
    }

    fn limits(&self, watermark_ms: i64) -> Limits {
        let Frame { length_ms, slide_ms } = self.frame;
        match &self.work {
            Work::Windows { .. } => {
                // A row is in all of its windows or in none. Running totals have to subtract the pane that has left.
                let ran_ms = round_up(watermark_ms + 1, slide_ms) - slide_ms;
                let start_ms = ran_ms + slide_ms - length_ms;
                let has_totals = self.stores.iter().any(Store::has_totals);
                let dead_ms = if has_totals { start_ms - slide_ms } else { start_ms };
                Limits { from_ms: ran_ms, dead_ms, floor_ms: start_ms }
            }
            Work::Matches => {
                Limits { from_ms: watermark_ms, dead_ms: watermark_ms - length_ms, floor_ms: watermark_ms - length_ms }
            }
            Work::Keyed { timeout_ms, .. } => Limits {
                from_ms: watermark_ms,
                dead_ms: watermark_ms,
                floor_ms: watermark_ms - timeout_ms.unwrap_or(0),
            },
        }
    }

    pub async fn run(&self, round: &mut Round<'_>, memory: &mut Memory) -> Result<(), String> {
        let mut files = self.take_files(memory);
        if round.runs(&self.input) {
            self.absorb(round, &mut files, memory).await?;
        }
        if let Some(firing) = round.firing.clone().filter(|firing| firing.step == self.step) {
            self.fire(&firing, round, &mut files, memory).await?;
        }
        self.put_files(memory, files);
        Ok(())
    }

    async fn absorb(&self, round: &mut Round<'_>, files: &mut EventFiles, memory: &mut Memory) -> Result<(), String> {
        let batch_ms = self.clock.is_none().then_some(round.time_ms);
        let Limits { from_ms, dead_ms, .. } =
            batch_ms.or(files.watermark_ms).map_or(Limits::NONE, |time_ms| self.limits(time_ms));
        round.admit_from(&self.step, from_ms);
        let span_ms = self.frame.length_ms + self.clock.as_ref().map_or(0, |clock| clock.lateness_ms);
        let spared_before_ms = spared_before_ms(files.watermark_ms, memory.wall_ms);
        if let Some(time_ms) = spared_before_ms {
            round.admit_from(&spared(&self.step), time_ms);
        }
        let live_after_ms = if spared_before_ms.is_some() { i64::MIN } else { dead_ms };
        let mut has_spared_rows = false;
        for store in &self.stores {
            let mut turn = self.turn(store, round, files, memory);
            turn.drop_until(dead_ms);
            turn.compact(dead_ms, span_ms).await?;
            if spared_before_ms.is_some() {
                // Rows that have had their windows must not have them again if the watermark goes back.
                turn.purge(dead_ms).await?;
            }
            let (old, old_runs) = (turn.panes(live_after_ms, i64::MAX), turn.runs.len());
            turn.absorb_apart(batch_ms).await?;
            has_spared_rows |=
                spared_before_ms.is_some() && turn.runs[old_runs..].iter().any(|run| run.first_pane_ms <= from_ms);
            if matches!(self.work, Work::Matches) {
                let all = turn.panes(live_after_ms, i64::MAX);
                round.provide(&format!("{}{}", store.stream, plan::NEW), all[old.len()..].to_vec());
                round.provide(&format!("{}{}", store.stream, plan::OLD), old);
                round.provide(&store.stream, all);
            }
        }
        if has_spared_rows {
            tracing::warn!(
                "step {}: its watermark was ahead of the clock, and starts anew from the rows that come now; windows \
                 that it closed too early may run again",
                self.step
            );
            (files.watermark_ms, files.marks) = Default::default();
            memory.watermarks.remove(&self.step);
        }
        Ok(())
    }

    /// Batch time has gone back by this much, and takes the rows of matches by batch time along.
    pub async fn turn_back(&self, by_ms: i64, round: &mut Round<'_>, memory: &mut Memory) -> Result<(), String> {
        if self.clock.is_some() {
            return Ok(());
        }
        let mut files = self.take_files(memory);
        for store in &self.stores {
            self.turn(store, round, &mut files, memory).move_back(by_ms).await?;
        }
        self.put_files(memory, files);
        Ok(())
    }

    async fn fire(
        &self,
        &Firing { after_ms, until_ms, .. }: &Firing,
        round: &mut Round<'_>,
        files: &mut EventFiles,
        memory: &mut Memory,
    ) -> Result<(), String> {
        let is_one = until_ms - after_ms <= self.frame.slide_ms;
        for store in &self.stores {
            let mut turn = self.turn(store, round, files, memory);
            let pieces = match &self.work {
                Work::Windows { .. } if is_one => turn.next_window().await?,
                Work::Windows { .. } => turn.windows(after_ms, until_ms),
                _ => turn.panes(after_ms, until_ms),
            };
            round.provide(&store.stream, pieces);
        }
        match &self.work {
            Work::Windows { one, several } => {
                let rows = round.keep(several.as_ref().filter(|_| !is_one).unwrap_or(one), Target::Round).await?;
                round.provide_files(&self.step, &rows);
            }
            Work::Keyed { stage, .. } => {
                let size = stage.update(round, &mut memory.owners, files.keyed.get_or_insert_default(), true).await?;
                memory.keyed_sizes.insert(self.step.clone(), size);
            }
            Work::Matches => {}
        }
        Ok(())
    }
}

/// Where a watermark is ahead of the clock, one of the two is wrong, and only rows can tell which. One that lies nearer
/// to the clock speaks for the clock.
fn spared_before_ms(watermark_ms: Option<i64>, wall_ms: Option<i64>) -> Option<i64> {
    let (watermark_ms, limit_ms) = (watermark_ms?, wall_ms? + CLOCK_SKEW_MS);
    (watermark_ms > limit_ms).then(|| limit_ms.midpoint(watermark_ms))
}
