//! A window's stored runs, and what one round does with them.

use std::collections::HashMap;

use weir_crds::Faults;
use weir_protocol::commit::{AggregateInput, Run, Shape};

use super::{Frame, WindowPlan, frame, split};
use crate::plan::{Compiler, Held, Peer, Piece, Query, Round, Stream, Target};

/// By event time, a few rows far ahead keep a run alive whose other panes are long gone. So many are written anew.
const MOST_STALE_RUNS: usize = 4;

#[derive(Debug)]
pub struct Store {
    /// Its names in commits and in plans.
    pub name: String,
    pub stream: String,
    pub(super) shape: Shape,
    pub(super) input: Option<AggregateInput>,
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

impl Store {
    pub fn compile_all(stream: &Stream, plan: &WindowPlan, compiler: &mut Compiler<'_>) -> Result<Vec<Self>, Faults> {
        let compile = |store: &split::StorePlan| {
            Ok(Self {
                name: store.name.clone(),
                stream: store.stream.clone(),
                shape: store.shape.clone(),
                input: store.input.clone(),
                is_aggregate: store.is_aggregate,
                absorb: compiler.compile(stream, &store.absorb)?,
                slide: store.slide.as_ref().map(|slide| compiler.compile(stream, slide)).transpose()?,
                merge: compiler.compile(stream, &store.merge)?,
            })
        };
        plan.stores.iter().map(compile).collect()
    }

    pub fn has_totals(&self) -> bool {
        self.slide.is_some()
    }
}

/// One store's part in one round.
pub struct Turn<'a, 'r> {
    pub frame: Frame,
    pub store: &'a Store,
    pub round: &'a mut Round<'r>,
    pub runs: &'a mut Vec<Run>,
    pub cache: &'a mut Cache,
}

impl Turn<'_, '_> {
    /// `arriving` is the pane of the round's rows, if it has any to store.
    pub(super) async fn run(mut self, arriving: Option<i64>) -> Result<(), String> {
        let (store, end_ms) = (self.store, self.round.time_ms);
        let (fires, start_ms) = (self.round.includes(Some(self.frame.slide_ms)), end_ms - self.frame.length_ms);
        // Running totals still have to subtract a pane when it is out of the window.
        let needed_after_ms = if store.slide.is_some() { start_ms } else { start_ms + self.frame.slide_ms };
        let mut passing = Vec::new();
        match arriving {
            Some(pane_ms) if fires && pane_ms <= needed_after_ms => {
                passing = self.round.keep(&store.absorb, Target::Round).await?;
            }
            Some(pane_ms) => self.add_runs(&store.absorb, Some(pane_ms), false).await?,
            None => {}
        }
        let mut window = Vec::new();
        if fires {
            window = match &store.slide {
                Some(slide) => self.slide_totals(slide).await?,
                None => self.panes(start_ms, end_ms),
            };
            window.extend(self.round.pieces(&passing).unwrap_or_default());
            self.drop_until(needed_after_ms);
        }
        let closed_ms = if self.round.is_tick { end_ms } else { end_ms - 1 };
        if let Some(count) = frame::runs_to_merge(self.runs, store.is_aggregate, closed_ms) {
            let merged = self.runs.split_off(self.runs.len() - count);
            self.merge(merged, i64::MIN, false).await?;
        }
        self.round.provide(&store.stream, window);
        Ok(())
    }

    /// Stores the round's rows, which get `pane_ms` or have their own. Plain rows make a run of each file, so that a
    /// round that wants some of a long batch's panes reads only their files.
    pub async fn absorb_apart(&mut self, pane_ms: Option<i64>) -> Result<(), String> {
        self.add_runs(&self.store.absorb, pane_ms, !self.store.is_aggregate).await
    }

    /// Merges runs whose rows have panes of their own, and leaves out the panes up to `dead_ms`. A run is stale once it
    /// has held dead panes for `span_ms`.
    pub async fn compact(&mut self, dead_ms: i64, span_ms: i64) -> Result<(), String> {
        let is_stale = |run: &Run| run.first_pane_ms <= dead_ms.saturating_sub(span_ms);
        let merged = if self.runs.iter().filter(|run| is_stale(run)).count() >= MOST_STALE_RUNS {
            self.runs.extract_if(.., |run| is_stale(run)).collect()
        } else {
            let Some(count) = frame::overlapping_runs_to_merge(self.runs, self.store.is_aggregate) else {
                return Ok(());
            };
            self.runs.split_off(self.runs.len() - count)
        };
        self.merge(merged, dead_ms, !self.store.is_aggregate).await
    }

    async fn merge(&mut self, merged: Vec<Run>, after_ms: i64, apart: bool) -> Result<(), String> {
        let pieces = place(&merged, (after_ms, i64::MAX), self.cache, self.round.peers());
        self.replace(merged, pieces, apart).await
    }

    /// Writes anew the runs that still hold panes up to `dead_ms`, without those.
    pub async fn purge(&mut self, dead_ms: i64) -> Result<(), String> {
        let stale: Vec<Run> = self.runs.extract_if(.., |run| run.first_pane_ms <= dead_ms).collect();
        if stale.is_empty() {
            return Ok(());
        }
        self.merge(stale, dead_ms, !self.store.is_aggregate).await
    }

    /// Writes every run anew, with panes that are so much earlier.
    pub async fn move_back(&mut self, by_ms: i64) -> Result<(), String> {
        if let Some((_, totals)) = self.cache.totals.take() {
            self.round.release.extend(totals.into_iter().map(|held| held.kept.file));
        }
        // With windows of one millisecond, a row's nth window ends n milliseconds from its pane.
        let (frame, nth) = (Frame { length_ms: 1, slide_ms: 1 }, -by_ms);
        for run in std::mem::take(self.runs) {
            let run = vec![run];
            let mut pieces = place(&run, (i64::MIN, i64::MAX), self.cache, self.round.peers());
            for (_, piece) in &mut pieces {
                if let Piece::Panes { file, after_ms, until_ms } = piece {
                    *piece =
                        Piece::Windows { file: file.clone(), frame, nth, after_ms: *after_ms, until_ms: *until_ms };
                }
            }
            self.replace(run, pieces, false).await?;
        }
        Ok(())
    }

    /// Stores `pieces` of the `old` runs in their stead.
    async fn replace(&mut self, old: Vec<Run>, pieces: Vec<(usize, Piece)>, apart: bool) -> Result<(), String> {
        let first_new = self.runs.len();
        self.round.provide(&self.store.stream, pieces);
        self.add_runs(&self.store.merge, None, apart).await?;
        for run in &mut self.runs[first_new..] {
            run.pane_length_ms = old.iter().filter_map(|old| old.pane_length_ms).max();
        }
        self.release(old);
        Ok(())
    }

    async fn add_runs(&mut self, query: &Query, pane_ms: Option<i64>, apart: bool) -> Result<(), String> {
        let files = self.round.keep(query, Target::Panes(pane_ms)).await?;
        for files in files.chunks(if apart { 1 } else { usize::MAX }) {
            let pane_length_ms = Some(self.frame.pane_ms());
            let mut run = Run { first_pane_ms: i64::MAX, last_pane_ms: i64::MIN, pane_length_ms, ..Run::default() };
            for Held { peer, kept } in files {
                run.first_pane_ms = run.first_pane_ms.min(kept.panes_ms.0);
                run.last_pane_ms = run.last_pane_ms.max(kept.panes_ms.1);
                (run.rows, run.bytes) = (run.rows + kept.rows, run.bytes + kept.bytes);
                run.files.push(kept.file.clone());
                self.cache.holders.insert(kept.file.clone(), peer.clone());
            }
            self.runs.push(run);
        }
        Ok(())
    }

    pub fn drop_until(&mut self, pane_ms: i64) {
        let dead = self.runs.extract_if(.., |run| run.last_pane_ms <= pane_ms).collect();
        self.release(dead);
    }

    /// The window that ends at the round's time, where windows before it may have been left out.
    pub async fn next_window(&mut self) -> Result<Vec<(usize, Piece)>, String> {
        let (end_ms, Frame { length_ms, slide_ms }) = (self.round.time_ms, self.frame);
        let Some(slide) = &self.store.slide else { return Ok(self.panes(end_ms - length_ms, end_ms)) };
        // The panes that older totals would have to subtract are gone.
        if let Some((last_ms, _)) = self.cache.totals.as_mut().filter(|(last_ms, _)| *last_ms != end_ms - slide_ms) {
            *last_ms = i64::MIN;
        }
        self.slide_totals(slide).await
    }

    /// The rows of all windows that end in `(after_ms, until_ms]`, each with its window's end in place of its pane.
    pub fn windows(&mut self, after_ms: i64, until_ms: i64) -> Vec<(usize, Piece)> {
        let frame = self.frame;
        let each_window = |(peer, panes): (usize, Piece)| {
            let file = if let Piece::Panes { file, .. } = panes { file } else { String::new() };
            (0..frame.overlap())
                .map(move |nth| (peer, Piece::Windows { file: file.clone(), frame, nth, after_ms, until_ms }))
        };
        self.panes(after_ms - frame.length_ms, until_ms).into_iter().flat_map(each_window).collect()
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

    pub fn panes(&mut self, after_ms: i64, until_ms: i64) -> Vec<(usize, Piece)> {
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
