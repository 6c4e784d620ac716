//! Runs a step with `eventTime` or `emit: New`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use weir_crds::Faults;
use weir_protocol::{
    commit::{EventFiles, Run, StepState},
    wire::Tally,
};

use super::{
    Gauge, due,
    lineage::Origin,
    plan::{self, Clock, EventPlan},
    watermark::{Moment, Name, Seen, Standing, Watermark},
};
use crate::{
    executor::Task,
    plan::{Compiler, Memory, Pace, Piece, Query, Round, Stream, Target},
    state::KeyedStage,
    window::{Frame, Store, Turn, round_up},
};

/// A partition with nothing to read is idle after the longer of these.
const IDLE_MS: i64 = 10_000;
const IDLE_BATCHES: i64 = 3;
/// A round costs about as much as merging this many stored rows.
const ROWS_FOR_A_ROUND: u64 = 50_000;

/// What a batch knows of the sources beyond its own rows.
#[derive(Debug, Default)]
pub struct Outlook {
    pub standings: HashMap<String, Standing>,
    /// `None` under a virtual clock.
    pub wall_ms: Option<i64>,
    pub ending: Option<Ending>,
}

/// The sources have been read to their end, and the job is about to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A later run may bring rows for the windows that reach into the present, so those stay open.
    ForNow,
    ForGood,
}

/// A round of a step's own: for the windows that end in `(after_ms, until_ms]`, or else for the rows of those panes.
#[derive(Clone, Debug)]
pub struct Firing {
    pub step: String,
    after_ms: i64,
    pub until_ms: i64,
}

/// Where a step stands after a batch.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub watermark_ms: Option<i64>,
    /// The partition with the least mark.
    pub holder: Option<Name>,
    /// For each source that it reads, the partitions that should wait for the others.
    pub ahead: BTreeMap<String, BTreeSet<String>>,
    /// No row that it still gives has an earlier time.
    floor_ms: Option<i64>,
}

#[derive(Debug)]
enum Work {
    Windows { one: Box<Query>, several: Option<Box<Query>> },
    Matches,
    Keyed { stage: Box<KeyedStage>, timeout_ms: Option<i64> },
}

#[derive(Debug)]
pub struct EventStage {
    step: String,
    clock: Option<Clock>,
    input: Pace,
    frame: Frame,
    idle_ms: i64,
    blank: EventFiles,
    stores: Vec<Store>,
    work: Work,
}

impl EventStage {
    /// `may_mix` says whether later steps give the same rows for several windows at once as for each in turn.
    pub fn compile(
        (stream, plan): (&Stream, &EventPlan),
        interval_ms: i64,
        may_mix: bool,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Faults> {
        let stores = Store::compile_all(stream, &plan.stored, compiler)?;
        let work = match &plan.work {
            plan::Work::Windows { several } => {
                let mut compile = |plan| compiler.compile(stream, plan).map(Box::new);
                let one = compile(&plan.stored.result)?;
                Work::Windows { one, several: several.as_ref().filter(|_| may_mix).map(compile).transpose()? }
            }
            plan::Work::Matches => Work::Matches,
            plan::Work::Keyed { plan, timeout_ms } => {
                Work::Keyed { stage: Box::new(KeyedStage::compile(stream, plan, compiler)?), timeout_ms: *timeout_ms }
            }
        };
        let (step, clock, input) = (stream.name.clone(), plan.clock.clone(), plan.input.clone());
        let idle_ms = IDLE_MS.max(IDLE_BATCHES * interval_ms);
        Ok(Self { step, clock, input, frame: plan.stored.frame, idle_ms, blank: plan.blank(), stores, work })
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

    /// Under this watermark: the earliest time that is not late, the last pane that is no longer needed, and the earliest
    /// time of a row that the step may still give.
    fn limits(&self, watermark_ms: i64) -> [i64; 3] {
        let Frame { length_ms, slide_ms } = self.frame;
        match &self.work {
            Work::Windows { .. } => {
                // A row is in all of its windows or in none. Running totals have to subtract the pane that has left.
                let ran_ms = round_up(watermark_ms + 1, slide_ms) - slide_ms;
                let start_ms = ran_ms + slide_ms - length_ms;
                let has_totals = self.stores.iter().any(Store::has_totals);
                [ran_ms, if has_totals { start_ms - slide_ms } else { start_ms }, start_ms]
            }
            Work::Matches => [watermark_ms, watermark_ms - length_ms, watermark_ms - length_ms],
            Work::Keyed { timeout_ms, .. } => [watermark_ms, watermark_ms, watermark_ms - timeout_ms.unwrap_or(0)],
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
        let [from_ms, dead_ms, _] =
            batch_ms.or(files.watermark_ms).map_or([i64::MIN; 3], |time_ms| self.limits(time_ms));
        round.admit_from(&self.step, from_ms);
        let span_ms = self.frame.length_ms + self.clock.as_ref().map_or(0, |clock| clock.lateness_ms);
        for store in &self.stores {
            let mut turn = self.turn(store, round, files, memory);
            turn.drop_until(dead_ms);
            turn.compact(dead_ms, span_ms).await?;
            let old = turn.panes(dead_ms, i64::MAX);
            turn.absorb_apart(batch_ms).await?;
            if matches!(self.work, Work::Matches) {
                let all = turn.panes(dead_ms, i64::MAX);
                round.provide(&format!("{}{}", store.stream, plan::NEW), all[old.len()..].to_vec());
                round.provide(&format!("{}{}", store.stream, plan::OLD), old);
                round.provide(&store.stream, all);
            }
        }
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

    /// Moves the watermark after a batch, and returns the rounds that are due. [`Self::settle`] must follow those.
    pub async fn advance(
        &self,
        round: &mut Round<'_>,
        memory: &mut Memory,
        outlook: &Outlook,
        tallies: &BTreeMap<String, Tally>,
    ) -> Result<Vec<Firing>, String> {
        let Some(clock) = &self.clock else { return Ok(Vec::new()) };
        let mut files = self.take_files(memory);
        let moment = Moment { batch_ms: round.time_ms, wall_ms: outlook.wall_ms, idle_ms: self.idle_ms };
        let mut reading = self.read(clock, &mut files, memory, moment, &seen(&self.step, clock, outlook, tallies));
        let closing_ms = outlook.ending.zip(self.last_due_ms(&files)).map(|(ending, due_ms)| match ending {
            Ending::ForNow => due_ms.min(round.time_ms - clock.lateness_ms),
            Ending::ForGood => due_ms,
        });
        let before_ms = files.watermark_ms;
        files.watermark_ms = before_ms.max(reading.watermark_ms).max(closing_ms);
        (reading.watermark_ms, reading.floor_ms) =
            (files.watermark_ms, files.watermark_ms.map(|ms| self.limits(ms)[2]));
        memory.readings.insert(self.step.clone(), reading);

        let after_ms = before_ms.or(files.runs().map(|run| run.first_pane_ms - 1).min());
        let spans = match after_ms.zip(files.watermark_ms).filter(|(after_ms, until_ms)| after_ms < until_ms) {
            Some(moved) => self.due(moved, round, &mut files, memory).await?,
            None => Vec::new(),
        };
        self.put_files(memory, files);
        Ok(spans
            .into_iter()
            .map(|(after_ms, until_ms)| Firing { step: self.step.clone(), after_ms, until_ms })
            .collect())
    }

    fn read(
        &self,
        clock: &Clock,
        files: &mut EventFiles,
        memory: &mut Memory,
        moment: Moment,
        seen: &[Seen<'_>],
    ) -> Reading {
        let watermark = memory.watermarks.entry(self.step.clone()).or_insert_with(|| Watermark::restore(&files.marks));
        // With nothing that waits for it, time that ran on would only cost commits, and make rows late.
        let flows = self.last_due_ms(files).is_some() || files.runs().next().is_some();
        let own = (!seen.is_empty()).then(|| watermark.advance(seen, moment, flows));
        let mut ahead: BTreeMap<String, BTreeSet<String>> =
            seen.iter().map(|seen| (seen.source.to_owned(), BTreeSet::new())).collect();
        for (source, partition) in watermark.ahead(seen) {
            ahead.entry(source).or_default().insert(partition);
        }
        files.marks = watermark.marks();
        let earlier = clock.origins.iter().filter_map(|origin| match origin {
            Origin::Step(step) => memory.readings.get(step).map(|reading| (reading.floor_ms, reading.holder.clone())),
            Origin::Source { .. } => None,
        });
        let (mark_ms, holder) = own.into_iter().chain(earlier).min().unwrap_or_default();
        Reading { watermark_ms: mark_ms.map(|mark_ms| mark_ms - clock.lateness_ms), holder, ahead, floor_ms: None }
    }

    /// The watermark at which all that the step holds will have come out.
    fn last_due_ms(&self, files: &EventFiles) -> Option<i64> {
        let last_ms = files.runs().map(|run| run.last_pane_ms).max();
        match &self.work {
            Work::Windows { .. } => last_ms.map(|last_ms| self.limits(last_ms - 1 + self.frame.length_ms)[0]),
            Work::Keyed { timeout_ms: Some(timeout_ms), .. } => {
                let has_keys = files.keyed.as_ref().is_some_and(|keyed| !keyed.files.is_empty());
                last_ms.max(files.watermark_ms.filter(|_| has_keys)).map(|last_ms| last_ms + timeout_ms)
            }
            Work::Keyed { .. } => last_ms,
            Work::Matches => None,
        }
    }

    async fn due(
        &self,
        moved: (i64, i64),
        round: &mut Round<'_>,
        files: &mut EventFiles,
        memory: &mut Memory,
    ) -> Result<Vec<(i64, i64)>, String> {
        let (frame, (after_ms, until_ms)) = (self.frame, moved);
        match &self.work {
            _ if self.last_due_ms(files).is_none() => Ok(Vec::new()),
            Work::Keyed { timeout_ms: Some(timeout_ms), .. } => {
                let cells = match until_ms - after_ms <= *timeout_ms {
                    true => [round_up(after_ms + 1, *timeout_ms)].into(),
                    false => self.cells(moved, *timeout_ms, round, files, memory).await?,
                };
                Ok(due::slices(*timeout_ms, &cells, moved))
            }
            Work::Windows { several, .. } => {
                let edges = files.runs().flat_map(|run| [run.first_pane_ms, run.last_pane_ms]).collect();
                let mut ends = due::window_ends(frame, &edges, moved);
                if ends.len() as i64 != until_ms.div_euclid(frame.slide_ms) - after_ms.div_euclid(frame.slide_ms) {
                    let panes = (after_ms - frame.length_ms, until_ms);
                    ends = due::window_ends(
                        frame,
                        &self.cells(panes, frame.pane_ms(), round, files, memory).await?,
                        moved,
                    );
                }
                let merged = files.runs().map(|run| run.rows).sum::<u64>().saturating_mul(frame.overlap() as u64);
                let is_cheaper =
                    !self.stores.iter().any(Store::has_totals) || merged <= ROWS_FOR_A_ROUND * ends.len() as u64;
                Ok(match (&ends[..], several) {
                    ([first, .., last], Some(_)) if is_cheaper => vec![(first - frame.slide_ms, *last)],
                    _ => ends.into_iter().map(|end_ms| (end_ms - frame.slide_ms, end_ms)).collect(),
                })
            }
            _ => Ok(Vec::from_iter(files.runs().any(|run: &Run| run.first_pane_ms <= until_ms).then_some(moved))),
        }
    }

    /// Asks the executors which cells of this size hold any of the panes in `(after_ms, until_ms]`.
    async fn cells(
        &self,
        (after_ms, until_ms): (i64, i64),
        cell_ms: i64,
        round: &mut Round<'_>,
        files: &mut EventFiles,
        memory: &mut Memory,
    ) -> Result<BTreeSet<i64>, String> {
        let mut by_peer: BTreeMap<usize, Vec<Piece>> = BTreeMap::new();
        for store in &self.stores {
            for (peer, piece) in self.turn(store, round, files, memory).panes(after_ms, until_ms) {
                by_peer.entry(peer).or_default().push(piece);
            }
        }
        let ask = |(peer, pieces): (usize, _)| round.perform(&round.peers()[peer], Task::Cells { pieces, cell_ms });
        let cells: Vec<Vec<i64>> = try_join_all(by_peer.into_iter().map(ask).collect::<Vec<_>>()).await?;
        Ok(cells.into_iter().flatten().collect())
    }

    /// Drops the runs that the watermark has left behind.
    pub fn settle(&self, round: &mut Round<'_>, memory: &mut Memory) {
        let mut files = self.take_files(memory);
        if let Some([_, dead_ms, _]) = files.watermark_ms.map(|watermark_ms| self.limits(watermark_ms)) {
            self.stores.iter().for_each(|store| self.turn(store, round, &mut files, memory).drop_until(dead_ms));
        }
        self.put_files(memory, files);
    }
}

fn seen<'a>(step: &str, clock: &'a Clock, outlook: &'a Outlook, tallies: &'a BTreeMap<String, Tally>) -> Vec<Seen<'a>> {
    let sources: BTreeSet<&str> = (clock.origins.iter())
        .filter_map(|origin| if let Origin::Source { source, .. } = origin { Some(source.as_str()) } else { None })
        .collect();
    let seen = |source: &'a str| {
        let times = tallies.get(source).into_iter().flat_map(|tally| &tally.times).filter_map(|(key, times)| {
            Gauge::split(key).filter(|(own, _)| *own == step).map(|(_, partition)| (partition, &times.times_ms[..]))
        });
        Seen {
            source,
            standing: outlook.standings.get(source).unwrap_or(&Standing::Unreachable),
            times: times.collect(),
        }
    };
    sources.into_iter().map(seen).collect()
}
