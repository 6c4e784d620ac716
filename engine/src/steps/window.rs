//! Windows over batch time. Each batch adds a run to the step's panes, and at each slide the query reads a window of them.

use std::{collections::BTreeMap, fmt};

use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use weir_checkpoint::commit::{PaneRuns, Run, States, StepState, WindowFiles};
use weir_crds::Faults;
use weir_protocol::{Millis, Result, Timestamp};

use super::{Compilation, Lineage, Role, Stage, StateSize, StepPlan, Storage, Stream, WindowTimes};
use crate::{
    exec::{Frame, Round},
    state::panes::{Newest, PaneCache, PaneRound, PaneStore, WindowPlan},
};

/// The name of a window of one batch, in which a stream waits for the tick before it meets a window in `step`. The rows
/// of a batch's early parts would otherwise meet nothing. It also names the versions that `step` reads of a changing
/// stream. Commits store it as `STEP/STREAM`.
#[derive(Clone, Copy, Debug)]
pub struct WaitingName<'a> {
    pub step: &'a str,
    pub stream: &'a str,
}

impl<'a> WaitingName<'a> {
    /// `None` for any name that a user can give.
    pub fn parse(name: &'a str) -> Option<Self> {
        name.split_once('/').map(|(step, stream)| Self { step, stream })
    }
}

impl fmt::Display for WaitingName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.step, self.stream)
    }
}

#[derive(Debug)]
pub struct BatchWindowPlan {
    pub stored: WindowPlan,
    pub input_slide: Option<Millis>,
    /// Its rows only [wait for a tick](WaitingName), so an edit need not keep to its panes.
    pub only_waits: bool,
}

impl StepPlan for BatchWindowPlan {
    fn role(&self) -> Role {
        Role::Step("window")
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        self.stored.plans()
    }

    fn explain(&self, when: &str) -> String {
        let length = self.stored.frame.length;
        format!("a window of {length}, {when}; keeps {}", self.stored.describe())
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        let stores = PaneStore::compile_all(stream.owner(), &self.stored, &mut compilation.compiler)?;
        compilation.stages.push(Box::new(WindowStage {
            step: stream.name.clone(),
            frame: self.stored.frame,
            input_slide: self.input_slide,
            caches: vec![PaneCache::default(); stores.len()],
            stores,
            files: None,
        }));
        compilation.define(stream, &self.stored.result)
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::None
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn Storage> {
        Some(self)
    }
}

impl Storage for BatchWindowPlan {
    fn panes(&self) -> Option<&WindowPlan> {
        Some(&self.stored)
    }

    fn done_until(&self, stored: &StepState, _: Timestamp) -> Option<Timestamp> {
        let StepState::Window(files) = stored else { return None };
        Some(self.stored.frame.next_start(files.fired_at))
    }

    fn blank(&self) -> StepState {
        StepState::Window(self.stored.blank())
    }

    fn adopt(&self, mut stored: StepState) -> Result<StepState> {
        if let StepState::Window(files) = &mut stored {
            files.stores = self.stored.adopt_stores(&files.stores)?;
            if !self.only_waits {
                self.stored.check_panes(&files.stores)?;
            }
        }
        Ok(stored)
    }

    fn label(&self, step: &str, stored: &mut StepState, batch_time: Timestamp) {
        if let StepState::Window(files) = stored {
            self.stored.label(step, &mut files.stores, Newest::Batch { time: batch_time });
        }
    }

    fn pane_length(&self) -> Option<Millis> {
        (!self.only_waits).then(|| self.stored.frame.pane_length())
    }
}

#[derive(Clone, Debug)]
struct WindowStage {
    step: String,
    frame: Frame,
    input_slide: Option<Millis>,
    stores: Vec<PaneStore>,
    /// One for each store.
    caches: Vec<PaneCache>,
    /// `None` while it holds no rows.
    files: Option<WindowFiles>,
}

impl WindowStage {
    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.files.iter().flat_map(WindowFiles::runs)
    }
}

impl Stage for WindowStage {
    fn begin(&self, states: &States) -> Box<dyn Stage> {
        let mut stage = self.clone();
        if let Some(StepState::Window(files)) = states.get(&self.step) {
            stage.files = Some(files.clone());
        }
        Box::new(stage)
    }

    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if round.firing.is_some() {
                return Ok(());
            }
            let mut files =
                self.files.take().unwrap_or(WindowFiles { fired_at: round.last_tick, ..WindowFiles::default() });
            // A clock that has gone back repeats a batch time. Its rows go to the next window, since theirs has run.
            let pane = self.frame.pane_of(round.time.max(round.last_tick + Millis::ONE));
            let is_ever_shown = self.frame.next_showing(pane, pane, Timestamp::UNIX_EPOCH).is_some();
            let arriving = (is_ever_shown && round.includes(self.input_slide)).then_some(pane);
            for (store, cache) in self.stores.iter().zip(&mut self.caches) {
                let new = || PaneRuns { shape: store.shape.clone(), input: store.input.clone(), runs: Vec::new() };
                let runs = &mut files.stores.entry(store.name.clone()).or_insert_with(new).runs;
                PaneRound { frame: self.frame, store, round, runs, cache }.run(arriving).await?;
            }
            if round.includes(Some(self.frame.slide)) {
                files.fired_at = round.time;
            }
            if files.runs().next().is_some() {
                self.files = Some(files);
            }
            Ok(())
        })
    }

    fn save(&self, states: &mut States, sizes: &mut BTreeMap<String, StateSize>) {
        sizes.insert(self.step.clone(), StateSize::default().with_runs(self.runs()));
        match &self.files {
            Some(files) => states.insert(self.step.clone(), StepState::Window(files.clone())),
            None => states.remove(&self.step),
        };
    }

    /// The window that was to run next becomes the next from here, so each stored row is still in as many windows as
    /// it would have been.
    fn turn_back<'a>(&'a mut self, batch_time_was: Timestamp, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Some(files) = &mut self.files else { return Ok(()) };
            let was_due = batch_time_was.max(round.last_tick + Millis::ONE).round_up(self.frame.slide);
            let next = round.time.round_up(self.frame.slide);
            files.fired_at = next - self.frame.slide;
            for (store, cache) in self.stores.iter().zip(&mut self.caches) {
                let Some(PaneRuns { runs, .. }) = files.stores.get_mut(&store.name) else { continue };
                PaneRound { frame: self.frame, store, round, runs, cache }.move_back(was_due - next).await?;
            }
            Ok(())
        })
    }

    fn window_times(&self, last_tick: Timestamp) -> Option<WindowTimes> {
        let next_showing = |run: &Run| self.frame.next_showing(run.first_pane, run.last_pane, last_tick);
        let newest = self.runs().map(|run| run.last_pane).max();
        let first_showing = newest.and_then(|newest| self.frame.next_showing(newest, newest, Timestamp::UNIX_EPOCH));
        Some(WindowTimes {
            slide: self.frame.slide,
            next_with_rows: self.runs().filter_map(next_showing).min(),
            unshown_until: first_showing.filter(|end| *end > last_tick),
        })
    }
}
