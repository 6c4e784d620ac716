//! Windows over batch time.
//!
//! Each batch adds a run of rows or partial aggregates, which the executor that made it keeps on its volume and in the
//! checkpoint. Runs are only ever added, merged and dropped whole, so any executor can take one over.

mod adopt;
mod bounds;
mod frame;
mod label;
mod partial;
mod split;
mod turn;

use weir_crds::Faults;
use weir_protocol::commit::{Run, Slides, StepState, WindowFiles};

pub use self::{
    adopt::rename_streams,
    bounds::{BOUNDS, bounds},
    frame::{Frame, round_up},
    label::Newest,
    split::{WindowPlan, is_nested, is_row_wise, varies_by_batch},
    turn::{Cache, Store, Turn},
};
pub(crate) use self::{
    partial::column,
    split::{columns, pane_field},
};
use crate::plan::{Compiler, Memory, Round, Stream};

/// The column of a stored row that names its pane.
pub const PANE: &str = "weir pane";

#[derive(Debug)]
pub struct WindowStage {
    step: String,
    frame: Frame,
    input_slide_ms: Option<i64>,
    stores: Vec<Store>,
}

impl WindowStage {
    pub fn compile(
        stream: &Stream,
        plan: &WindowPlan,
        input_slide_ms: Option<i64>,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Faults> {
        let stores = Store::compile_all(stream, plan, compiler)?;
        Ok(Self { step: stream.name.clone(), frame: plan.frame, input_slide_ms, stores })
    }

    fn runs<'a>(&self, memory: &'a Memory) -> impl Iterator<Item = &'a Run> {
        let files = memory.states.get(&self.step).into_iter();
        files
            .filter_map(|state| if let StepState::Window(files) = state { Some(files) } else { None })
            .flat_map(WindowFiles::runs)
    }

    /// The end of the next window that holds rows.
    pub fn next_with_rows_ms(&self, memory: &Memory, ticked_ms: i64) -> Option<i64> {
        self.runs(memory)
            .filter_map(|run| self.frame.next_showing(run.first_pane_ms, run.last_pane_ms, ticked_ms))
            .min()
    }

    /// When the newest rows will first be in a window, unless they have been.
    pub fn unshown_until_ms(&self, memory: &Memory, ticked_ms: i64) -> Option<i64> {
        let newest = self.runs(memory).map(|run| run.last_pane_ms).max()?;
        self.frame.next_showing(newest, newest, 0).filter(|end_ms| *end_ms > ticked_ms)
    }

    pub fn slide_ms(&self) -> i64 {
        self.frame.slide_ms
    }

    /// Batch time has gone back to the round's. The window that was to run next, at or after `due_ms`, becomes the next
    /// from here, so each stored row is still in as many windows as it would have been.
    pub async fn turn_back(&self, due_ms: i64, round: &mut Round<'_>, memory: &mut Memory) -> Result<(), String> {
        let Some(StepState::Window(files)) = memory.states.get_mut(&self.step) else { return Ok(()) };
        let next_ms = round_up(round.time_ms, self.frame.slide_ms);
        let by_ms = round_up(due_ms, self.frame.slide_ms) - next_ms;
        files.fired_ms = next_ms - self.frame.slide_ms;
        for store in &self.stores {
            let Some(Slides { runs, .. }) = files.stores.get_mut(&store.name) else { continue };
            let cache = memory.windows.entry(store.stream.clone()).or_default();
            Turn { frame: self.frame, store, round, runs, cache }.move_back(by_ms).await?;
        }
        Ok(())
    }

    pub async fn run(&self, round: &mut Round<'_>, memory: &mut Memory, ticked_ms: i64) -> Result<(), String> {
        let mut files = match memory.states.remove(&self.step) {
            Some(StepState::Window(files)) => files,
            _ => WindowFiles { fired_ms: ticked_ms, ..WindowFiles::default() },
        };
        // A clock that has gone back repeats a batch time. Its rows go to the next window, since theirs has run.
        let pane_ms = self.frame.pane_of(round.time_ms.max(ticked_ms + 1));
        let is_ever_shown = self.frame.next_showing(pane_ms, pane_ms, 0).is_some();
        let arriving = Some(pane_ms).filter(|_| is_ever_shown && round.includes(self.input_slide_ms));
        for store in &self.stores {
            let new = || Slides { shape: store.shape.clone(), input: store.input.clone(), runs: Vec::new() };
            let runs = &mut files.stores.entry(store.name.clone()).or_insert_with(new).runs;
            let cache = memory.windows.entry(store.stream.clone()).or_default();
            Turn { frame: self.frame, store, round, runs, cache }.run(arriving).await?;
        }
        if round.includes(Some(self.frame.slide_ms)) {
            files.fired_ms = round.time_ms;
        }
        let size = files.runs().fold((0, 0), |(rows, bytes), run| (rows + run.rows, bytes + run.bytes));
        memory.sizes.insert(self.step.clone(), size);
        if files.runs().next().is_some() {
            memory.states.insert(self.step.clone(), StepState::Window(files));
        }
        Ok(())
    }
}
