//! Windows over batch time.
//!
//! Each batch adds a run of rows or partial aggregates, which the executor that made it keeps on its volume and in the
//! checkpoint. Runs are only ever added, merged and dropped whole, so any executor can take one over.

mod bounds;
mod frame;
mod partial;
mod split;

use std::collections::HashMap;

use weir_crds::Faults;
use weir_protocol::commit::{Run, Shape, Slides, StepState, WindowFiles};

pub use self::{
    bounds::{BOUNDS, bounds},
    frame::Frame,
    split::WindowPlan,
};
use crate::plan::{Compiler, Held, Memory, Peer, Piece, Query, Round, Stream, Target};

/// The column of a stored row that names its pane.
pub const PANE: &str = "weir pane";

#[derive(Debug)]
pub struct WindowStage {
    step: String,
    frame: Frame,
    input_slide_ms: Option<i64>,
    stores: Vec<Store>,
}

#[derive(Debug)]
struct Store {
    name: String,
    stream: String,
    shape: Shape,
    is_aggregate: bool,
    absorb: Query,
    merge: Query,
    slide: Option<Query>,
}

/// What the executors hold of one store. All of it can be made again from the checkpoint.
#[derive(Debug, Default)]
pub struct Cache {
    /// Who has a copy of each stored file.
    holders: HashMap<String, Peer>,
    /// The sums of the window that ended at this time.
    totals: Option<(i64, Vec<Held>)>,
}

impl WindowStage {
    pub fn compile(
        stream: &Stream,
        plan: &WindowPlan,
        input_slide_ms: Option<i64>,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Faults> {
        let stores = plan.stores.iter().map(|store| {
            Ok(Store {
                name: store.name.clone(),
                stream: store.stream.clone(),
                shape: store.shape.clone(),
                is_aggregate: store.is_aggregate,
                absorb: compiler.compile(stream, &store.absorb)?,
                slide: store.slide.as_ref().map(|slide| compiler.compile(stream, slide)).transpose()?,
                merge: compiler.compile(stream, &store.merge)?,
            })
        });
        let stores = stores.collect::<Result<_, Faults>>()?;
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
            let new = || Slides { shape: store.shape.clone(), runs: Vec::new() };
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

/// One store's part in one round.
struct Turn<'a, 'r> {
    frame: Frame,
    store: &'a Store,
    round: &'a mut Round<'r>,
    runs: &'a mut Vec<Run>,
    cache: &'a mut Cache,
}

impl Turn<'_, '_> {
    /// `arriving` is the pane of the round's rows, if it has any to store.
    async fn run(mut self, arriving: Option<i64>) -> Result<(), String> {
        let (store, end_ms) = (self.store, self.round.time_ms);
        let (fires, start_ms) = (self.round.includes(Some(self.frame.slide_ms)), end_ms - self.frame.length_ms);
        // Running totals still have to subtract a pane when it is out of the window.
        let needed_after_ms = if store.slide.is_some() { start_ms } else { start_ms + self.frame.slide_ms };
        let mut passing = Vec::new();
        match arriving {
            Some(pane_ms) if fires && pane_ms <= needed_after_ms => {
                passing = self.round.keep(&store.absorb, Target::Round).await?;
            }
            Some(pane_ms) => self.add_run(&store.absorb, Some(pane_ms)).await?,
            None => {}
        }
        let mut window = Vec::new();
        if fires {
            window = match &store.slide {
                Some(slide) => self.slide_totals(slide).await?,
                None => self.panes(start_ms, end_ms),
            };
            window.extend(self.round.pieces(&passing).unwrap_or_default());
            let expired = self.runs.extract_if(.., |run| run.last_pane_ms <= needed_after_ms).collect();
            self.release(expired);
        }
        let closed_ms = if self.round.is_tick { end_ms } else { end_ms - 1 };
        if let Some(count) = frame::runs_to_merge(self.runs, store.is_aggregate, closed_ms) {
            let merged = self.runs.split_off(self.runs.len() - count);
            let pieces = place(&merged, (i64::MIN, i64::MAX), self.cache, self.round.peers());
            self.round.provide(&store.stream, pieces);
            self.add_run(&store.merge, None).await?;
            self.release(merged);
        }
        self.round.provide(&store.stream, window);
        Ok(())
    }

    async fn add_run(&mut self, query: &Query, pane_ms: Option<i64>) -> Result<(), String> {
        let files = self.round.keep(query, Target::Panes(pane_ms)).await?;
        let mut run = Run { first_pane_ms: i64::MAX, last_pane_ms: i64::MIN, rows: 0, bytes: 0, files: Vec::new() };
        for Held { peer, kept } in files {
            run.first_pane_ms = run.first_pane_ms.min(kept.panes_ms.0);
            run.last_pane_ms = run.last_pane_ms.max(kept.panes_ms.1);
            (run.rows, run.bytes) = (run.rows + kept.rows, run.bytes + kept.bytes);
            run.files.push(kept.file.clone());
            self.cache.holders.insert(kept.file, peer);
        }
        self.runs.extend((run.rows > 0).then_some(run));
        Ok(())
    }

    /// Moves the totals on to this window: from the last ones if they are at hand and recent, or else from every pane.
    async fn slide_totals(&mut self, slide: &Query) -> Result<Vec<(usize, Piece)>, String> {
        let (end_ms, length_ms) = (self.round.time_ms, self.frame.length_ms);
        let (last_ms, last) = self.cache.totals.take().unwrap_or((i64::MIN, Vec::new()));
        let (adding, leaving) = match self.round.pieces(&last).filter(|_| last_ms > end_ms - length_ms / 2) {
            Some(totals) => {
                let (arrived, leaving) =
                    (self.panes(last_ms, end_ms), self.panes(last_ms - length_ms, end_ms - length_ms));
                if arrived.is_empty() && leaving.is_empty() {
                    self.cache.totals = Some((end_ms, last));
                    return Ok(totals);
                }
                ([totals, arrived].concat(), leaving)
            }
            None => (self.panes(end_ms - length_ms, end_ms), Vec::new()),
        };
        self.round.provide(&self.store.stream, adding);
        self.round.provide(&split::leaving(&self.store.stream), leaving);
        let totals = self.round.keep(slide, Target::Lasting).await?;
        self.round.release.extend(last.into_iter().map(|held| held.kept.file));
        let pieces = self.round.pieces(&totals).unwrap_or_default();
        self.cache.totals = Some((end_ms, totals));
        Ok(pieces)
    }

    fn panes(&mut self, after_ms: i64, until_ms: i64) -> Vec<(usize, Piece)> {
        place(self.runs, (after_ms, until_ms), self.cache, self.round.peers())
    }

    fn release(&mut self, runs: Vec<Run>) {
        for file in runs.into_iter().flat_map(|run| run.files) {
            self.cache.holders.remove(&file);
            self.round.release.push(file);
        }
    }
}

/// Each file is read by the executor that has a copy. Those of one that is gone are dealt out to the rest.
fn place(runs: &[Run], (after_ms, until_ms): (i64, i64), cache: &mut Cache, peers: &[Peer]) -> Vec<(usize, Piece)> {
    let files = runs
        .iter()
        .filter(|run| run.last_pane_ms > after_ms && run.first_pane_ms <= until_ms)
        .flat_map(|run| &run.files);
    let place = |file: &String| {
        let holder = cache.holders.get(file).and_then(|holder| peers.iter().position(|peer| peer == holder));
        let peer = holder.unwrap_or_else(|| file.bytes().map(usize::from).sum::<usize>() % peers.len());
        cache.holders.insert(file.clone(), peers[peer].clone());
        (peer, Piece::Panes { file: file.clone(), after_ms, until_ms })
    };
    files.map(place).collect()
}
