//! Steps that place rows by a column of time, and joins that give each match once.
//!
//! - Each batch's rows are stored in panes first. One that is late, or has no time, is turned away instead.
//! - After the batch the watermark moves, and whatever that has made due runs in rounds of its own.
//! - A row is in all of its windows or in none, and a pane is dropped only once no window or match can need it.
//!
//! With windows of 10 s, a batch with the times 3, 14 and 27 fills the panes 10, 20 and 30, and moves the watermark to
//! 27. The windows that end at 10 and 20 then run, and their panes go. A later row with the time 19 is late.

mod advance;
mod carry;
mod equalities;
mod matches;
mod outer;
mod plan;
mod sessions;

use std::collections::{BTreeMap, HashMap};

use futures::future::BoxFuture;
use weir_checkpoint::commit::{EventFiles, Marks, States, StepState};
use weir_protocol::{Millis, Result, Timestamp};

pub use self::{
    advance::{Ending, WatermarkInputs, WatermarkReading},
    matches::{Lookup, StoreKey},
    plan::{Clock, EventPlan, TimeOrigin},
};
use super::{
    BatchEnd, Stage, StateSize,
    changing::{Ages, Operators},
    keyed::KeyedUpdate,
};
use crate::{
    exec::{Admission, Firing, Frame, Pace, Query, Round, Target},
    sql::StorePart,
    state::panes::{PaneCache, PaneRound, PaneStore},
    time::{CLOCK_SKEW, Idleness, Watermark},
    zoned::ZonedFrame,
};

/// What the step does with the rows that it has stored.
#[derive(Clone, Debug)]
enum Operator {
    Windows { one: Box<Query>, several: Option<Box<Query>> },
    Updates(Box<Operators>),
    Matches { lookups: Vec<Lookup> },
    OuterMatches(Box<Query>),
    Zoned { one: Box<Query>, frame: ZonedFrame },
    InOrder { operators: Box<Operators>, gap: Option<Millis> },
    Keyed { update: Box<KeyedUpdate>, timeout: Option<Millis> },
}

/// What a watermark means for a step.
struct Limits {
    /// The earliest time that is not late.
    from: Timestamp,
    /// The last pane that is no longer needed.
    dead_until: Timestamp,
    /// The earliest time of a row that the step may still give.
    floor: Timestamp,
}

impl Limits {
    const NONE: Self = Self { from: Timestamp::MIN, dead_until: Timestamp::MIN, floor: Timestamp::MIN };
}

#[derive(Clone, Debug)]
struct EventStage {
    step: String,
    /// `None` for matches by batch time.
    clock: Option<Clock>,
    input: Pace,
    /// By source.
    idleness: HashMap<String, Idleness>,
    stores: Vec<PaneStore>,
    operator: Operator,
    stored: StoredRows,
    /// Restored from the stored marks when it is first needed.
    watermark: Option<Watermark>,
}

#[derive(Clone, Debug)]
struct StoredRows {
    frame: Frame,
    files: EventFiles,
    /// By store.
    caches: HashMap<String, PaneCache>,
}

impl StoredRows {
    fn panes<'a, 'r>(&'a mut self, store: &'a PaneStore, round: &'a mut Round<'r>) -> PaneRound<'a, 'r> {
        let runs = &mut self.files.stores.entry(store.name.clone()).or_default().runs;
        PaneRound { frame: self.frame, store, round, runs, cache: self.caches.entry(store.name.clone()).or_default() }
    }
}

impl Stage for EventStage {
    fn begin(&self, states: &States) -> Box<dyn Stage> {
        let mut stage = self.clone();
        if let Some(StepState::Event(files)) = states.get(&self.step) {
            stage.stored.files = files.clone();
            stage.warn_of_incomplete_windows();
        }
        Box::new(stage)
    }

    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if let Some(before_edit) = self.stored.files.before_edit
                && round.has_input
            {
                for store in &self.stores {
                    self.stored.panes(store, round).purge(before_edit.dropped_until).await?;
                }
            }
            if round.runs(&self.input) {
                self.drop_updates(round);
                self.absorb(round).await?;
                self.update(round).await?;
            }
            match round.firing.clone() {
                Some(firing) if firing.step == self.step => self.fire(&firing, round).await,
                _ => Ok(()),
            }
        })
    }

    fn save(&self, states: &mut States, sizes: &mut BTreeMap<String, StateSize>) {
        let keys = match &self.operator {
            Operator::Keyed { update, .. } => update.size(self.stored.files.keyed.as_ref()),
            Operator::InOrder { operators, .. } | Operator::Updates(operators) => {
                operators.size(self.stored.files.keyed.as_ref())
            }
            Operator::Windows { .. }
            | Operator::Matches { .. }
            | Operator::OuterMatches(_)
            | Operator::Zoned { .. } => StateSize::default(),
        };
        sizes.insert(self.step.clone(), keys.with_runs(self.stored.files.runs()));
        states.insert(self.step.clone(), StepState::Event(self.stored.files.clone()));
    }

    fn turn_back<'a>(&'a mut self, batch_time_was: Timestamp, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if self.clock.is_some() {
                return Ok(());
            }
            let by = batch_time_was - round.time;
            for store in &self.stores {
                self.stored.panes(store, round).move_back(by).await?;
            }
            Ok(())
        })
    }

    fn advance<'a>(&'a mut self, round: &'a mut Round<'_>, batch: BatchEnd<'a>) -> BoxFuture<'a, Result<Vec<Firing>>> {
        Box::pin(self.move_watermark(round, batch))
    }

    fn settle(&mut self, round: &mut Round<'_>) {
        self.drop_updates(round);
        let Some(watermark) = self.stored.files.watermark else { return };
        let Limits { from, dead_until, .. } = self.limits(watermark);
        self.stored
            .files
            .before_edit
            .take_if(|edit| edit.ran_until <= from && edit.dropped_until <= dead_until.min(from));
        for store in &self.stores {
            self.stored.panes(store, round).drop_until(dead_until);
        }
    }
}

impl EventStage {
    fn limits(&self, watermark: Timestamp) -> Limits {
        let Frame { length, slide } = self.stored.frame;
        match &self.operator {
            Operator::Windows { .. } | Operator::Updates(_) => {
                // A row is in all of its windows or in none. Running totals have to subtract the pane that has left.
                let ran_until = watermark.round_down(slide);
                let start = self.stored.frame.next_start(watermark);
                let has_totals = self.stores.iter().any(PaneStore::has_totals);
                let dead_until = if has_totals { start - slide } else { start };
                Limits { from: ran_until, dead_until, floor: start }
            }
            Operator::Matches { .. } => {
                Limits { from: watermark, dead_until: watermark - length, floor: watermark - length }
            }
            Operator::OuterMatches(_) => {
                let oldest = watermark - length - length;
                Limits { from: watermark, dead_until: oldest, floor: oldest }
            }
            Operator::Zoned { frame, .. } => {
                let start = frame.start_of(frame.next_end(watermark));
                Limits { from: frame.last_end(watermark), dead_until: start, floor: start }
            }
            Operator::InOrder { gap, .. } => {
                let oldest = watermark - gap.unwrap_or_default();
                Limits { from: watermark, dead_until: oldest, floor: oldest }
            }
            Operator::Keyed { timeout, .. } => {
                Limits { from: watermark, dead_until: watermark, floor: watermark - timeout.unwrap_or_default() }
            }
        }
    }

    fn warn_of_incomplete_windows(&self) {
        let EventFiles { before_edit: Some(edit), watermark: Some(watermark), .. } = self.stored.files else { return };
        if self.limits(watermark).floor < edit.dropped_until {
            tracing::warn!(
                "step {}: its windows lack the rows before {}, which were no longer kept when the window was edited",
                self.step,
                edit.dropped_until
            );
        }
    }

    async fn absorb(&mut self, round: &mut Round<'_>) -> Result<()> {
        let watermark = self.stored.files.watermark;
        let batch_time = self.clock.is_none().then_some(round.time);
        let Limits { from, dead_until, .. } = batch_time.or(watermark).map_or(Limits::NONE, |time| self.limits(time));
        let from = match self.stored.files.before_edit {
            Some(edit) => from.max(edit.ran_until).max(edit.dropped_until),
            None => from,
        };
        let spared_before = spared_before(watermark, round.wall);
        round.admit(&self.step, Admission { from, spared_before });
        let span = self.stored.frame.length + self.clock.as_ref().map_or(Millis::ZERO, |clock| clock.lateness);
        let live_after = if spared_before.is_some() { Timestamp::MIN } else { dead_until };
        let mut has_spared_rows = false;
        let mut parts = HashMap::new();
        for store in &self.stores {
            let mut panes = self.stored.panes(store, round);
            panes.drop_until(dead_until);
            panes.compact(dead_until, span).await?;
            if spared_before.is_some() {
                // Rows that have had their windows must not have them again if the watermark goes back.
                panes.purge(dead_until).await?;
            }
            let old_files = panes.panes(live_after, Timestamp::MAX).len();
            let old_runs = panes.runs.len();
            panes.absorb_apart(batch_time).await?;
            has_spared_rows |=
                spared_before.is_some() && panes.runs[old_runs..].iter().any(|run| run.first_pane <= from);
            if matches!(self.operator, Operator::Matches { .. }) {
                let mut old = panes.counted_panes(live_after);
                parts.insert(store.stream.part(StorePart::New), matches::Rows(old.split_off(old_files)));
                parts.insert(store.stream.part(StorePart::Old), matches::Rows(old));
            }
        }
        if let Operator::Matches { lookups } = &self.operator {
            matches::provide(&self.step, lookups, parts, round).await?;
        }
        if has_spared_rows {
            tracing::warn!(
                "step {}: its watermark was ahead of the clock, and starts anew from the rows that come now; windows \
                 that it closed too early may run again",
                self.step
            );
            self.stored.files.watermark = None;
            self.stored.files.before_edit = None;
            self.stored.files.marks = Marks::default();
            self.watermark = None;
        }
        Ok(())
    }

    /// Under `emit: Updates`, adds the rows that have just been stored to their windows.
    async fn update(&mut self, round: &mut Round<'_>) -> Result<()> {
        let Operator::Updates(operators) = &mut self.operator else { return Ok(()) };
        let watermark = self.stored.files.watermark;
        let after = self.stored.files.runs().map(|run| run.first_pane - Millis::ONE).min().unwrap_or(round.time);
        let until = self.stored.files.runs().map(|run| run.last_pane + self.stored.frame.length).max();
        for store in &self.stores {
            let splits = self.stored.panes(store, round).windows(after, until.unwrap_or(after));
            round.provide(store.stream.clone(), splits);
        }
        // A key counts as touched when the last of the round's windows ends, so the watermark forgets only closed ones.
        let ages = Ages {
            now: until.max(watermark.map(|time| time + Millis::ONE)).unwrap_or(after),
            forgets_until: watermark,
        };
        let changes = operators.run_at(ages, round, self.stored.files.keyed.get_or_insert_default()).await?;
        operators.provide_changes(changes, round);
        Ok(())
    }

    fn drop_updates(&mut self, round: &mut Round<'_>) {
        if let Operator::Updates(_) = self.operator {
            self.stores.iter().for_each(|store| self.stored.panes(store, round).drop_until(Timestamp::MAX));
        }
    }

    async fn fire(&mut self, &Firing { after, until, .. }: &Firing, round: &mut Round<'_>) -> Result<()> {
        let is_one = until - after <= self.stored.frame.slide;
        let length = self.stored.frame.length;
        for store in &self.stores {
            let mut panes = self.stored.panes(store, round);
            let splits = match &self.operator {
                Operator::OuterMatches(_) => {
                    let driving = panes.panes(after - length, until - length);
                    panes.round.provide(store.stream.part(StorePart::New), driving);
                    panes.panes(after - length - length, until)
                }
                Operator::InOrder { gap: Some(gap), .. } => {
                    let earlier = panes.panes(after - *gap, until - *gap);
                    panes.round.provide(store.stream.part(StorePart::Old), earlier);
                    panes.panes(after, until)
                }
                Operator::Zoned { frame, .. } => panes.panes(frame.start_of(until), until),
                Operator::Windows { .. } if is_one => panes.next_window().await?,
                Operator::Windows { .. } => panes.windows(after, until),
                Operator::Keyed { .. } | Operator::Matches { .. } | Operator::InOrder { .. } | Operator::Updates(_) => {
                    panes.panes(after, until)
                }
            };
            let rows = panes.runs.iter().map(|run| run.rows).sum::<u64>();
            let copies = if is_one { 1 } else { self.stored.frame.overlap() as u64 };
            round.provide_counted(store.stream.clone(), splits, rows.saturating_mul(copies));
        }
        match &mut self.operator {
            Operator::Windows { one, several } => {
                let query = match several {
                    Some(several) if !is_one => several,
                    _ => one,
                };
                let rows = round.keep_good_rows(query, Target::Round).await?;
                round.provide_files(&self.step, &rows);
            }
            Operator::Keyed { update, timeout } => {
                let has_sessions = timeout.is_some_and(|timeout| after.next_multiple(timeout) < until);
                update.run(round, self.stored.files.keyed.get_or_insert_default(), has_sessions).await?;
            }
            Operator::OuterMatches(query) | Operator::Zoned { one: query, .. } => {
                let rows = round.keep_good_rows(query, Target::Round).await?;
                round.provide_files(&self.step, &rows);
            }
            Operator::InOrder { operators, .. } => {
                let rows = operators.run(round, self.stored.files.keyed.get_or_insert_default()).await?;
                round.provide_files(&self.step, &rows);
            }
            Operator::Matches { .. } | Operator::Updates(_) => {}
        }
        Ok(())
    }
}

/// Where a watermark is ahead of the clock, one of the two is wrong, and only rows can tell which. One that lies nearer
/// to the clock speaks for the clock.
fn spared_before(watermark: Option<Timestamp>, wall: Option<Timestamp>) -> Option<Timestamp> {
    let watermark = watermark?;
    let limit = wall? + CLOCK_SKEW;
    (watermark > limit).then(|| limit + (watermark - limit) / 2)
}
