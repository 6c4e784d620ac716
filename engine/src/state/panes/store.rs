//! A window's stored runs, and what one round does with them.

use std::collections::HashMap;

use weir_checkpoint::commit::{AggregateInput, Run, Shape};
use weir_crds::Faults;
use weir_protocol::{Millis, Result, Timestamp, hash::place_of};

use super::{WindowPlan, merging, split::StorePlan};
use crate::{
    exec::{Compiler, Frame, InputSplit, Peer, PeerFile, Query, QueryOwner, Round, Target, task::KeptSplit},
    sql::{StorePart, StreamId},
};

/// By event time, a few rows far ahead keep a run alive whose other panes are long gone. So many are written anew.
const MOST_STALE_RUNS: usize = 4;

#[derive(Clone, Debug)]
pub struct PaneStore {
    /// Its names in commits and in plans.
    pub name: String,
    pub stream: StreamId,
    pub shape: Shape,
    pub input: Option<AggregateInput>,
    is_aggregate: bool,
    absorb: Query,
    merge: Query,
    slide: Option<Query>,
}

/// What the executors hold of one store. All of it can be made again from the checkpoint.
#[derive(Clone, Debug, Default)]
pub struct PaneCache {
    /// Who has a copy of each stored file.
    holders: HashMap<String, Peer>,
    /// The sums of the window that ended at this time.
    totals: Option<(Timestamp, Vec<PeerFile>)>,
}

impl PaneStore {
    pub fn compile_all(
        stream: QueryOwner<'_>,
        plan: &WindowPlan,
        compiler: &mut Compiler<'_>,
    ) -> Result<Vec<Self>, Faults> {
        let compile = |store: &StorePlan| {
            Ok(Self {
                name: store.name.clone(),
                stream: store.stream.clone(),
                shape: store.shape.clone(),
                input: store.input.clone(),
                is_aggregate: store.is_aggregate,
                absorb: compiler.compile_stored(stream, &store.absorb)?,
                slide: store.slide.as_ref().map(|slide| compiler.compile_stored(stream, slide)).transpose()?,
                merge: compiler.compile_stored(stream, &store.merge)?,
            })
        };
        plan.stores.iter().map(compile).collect()
    }

    pub fn has_totals(&self) -> bool {
        self.slide.is_some()
    }
}

/// One store's part in one round.
pub struct PaneRound<'a, 'r> {
    pub frame: Frame,
    pub store: &'a PaneStore,
    pub round: &'a mut Round<'r>,
    pub runs: &'a mut Vec<Run>,
    pub cache: &'a mut PaneCache,
}

impl PaneRound<'_, '_> {
    /// `arriving` is the pane of the round's rows, if it has any to store.
    pub async fn run(mut self, arriving: Option<Timestamp>) -> Result<()> {
        let store = self.store;
        let end = self.round.time;
        let fires = self.round.includes(Some(self.frame.slide));
        let start = end - self.frame.length;
        // Running totals still have to subtract a pane when it is out of the window.
        let needed_after = if store.slide.is_some() { start } else { start + self.frame.slide };
        let mut passing = Vec::new();
        match arriving {
            Some(pane) if fires && pane <= needed_after => {
                passing = self.round.keep(&store.absorb, Target::Round).await?;
            }
            Some(pane) => self.add_runs(&store.absorb, Some(pane), false).await?,
            None => {}
        }
        let mut window = Vec::new();
        let rows = rows_in(self.runs) + passing.iter().map(|held| held.kept.rows).sum::<u64>();
        if fires {
            window = match &store.slide {
                Some(slide) => self.slide_totals(slide).await?,
                None => self.panes(start, end),
            };
            window.extend(self.round.splits(&passing).unwrap_or_default());
            self.drop_until(needed_after);
        }
        let closed_until = if self.round.is_tick { end } else { end - Millis::ONE };
        if let Some(count) = merging::runs_to_merge(self.runs, store.is_aggregate, closed_until) {
            let merged = self.runs.split_off(self.runs.len() - count);
            self.merge(merged, Timestamp::MIN, false).await?;
        }
        self.round.provide_counted(store.stream.clone(), window, rows);
        Ok(())
    }

    /// Stores the round's rows, which get `pane` or have their own. Plain rows make a run of each file, so that a
    /// round that wants some of a long batch's panes reads only their files.
    pub async fn absorb_apart(&mut self, pane: Option<Timestamp>) -> Result<()> {
        self.add_runs(&self.store.absorb, pane, !self.store.is_aggregate).await
    }

    /// Merges runs whose rows have panes of their own, and leaves out the panes up to `dead_until`. A run is stale once it
    /// has held dead panes for `span`.
    pub async fn compact(&mut self, dead_until: Timestamp, span: Millis) -> Result<()> {
        let is_stale = |run: &Run| run.first_pane <= dead_until.saturating_sub(span);
        let merged = if self.runs.iter().filter(|run| is_stale(run)).count() >= MOST_STALE_RUNS {
            self.runs.extract_if(.., |run| is_stale(run)).collect()
        } else {
            let Some(count) = merging::overlapping_runs_to_merge(self.runs, self.store.is_aggregate) else {
                return Ok(());
            };
            self.runs.split_off(self.runs.len() - count)
        };
        self.merge(merged, dead_until, !self.store.is_aggregate).await
    }

    async fn merge(&mut self, merged: Vec<Run>, after: Timestamp, apart: bool) -> Result<()> {
        let splits = place(&merged, (after, Timestamp::MAX), self.cache, self.round.peers());
        self.replace(merged, splits, apart).await
    }

    /// Writes anew the runs that still hold panes up to `dead_until`, without those.
    pub async fn purge(&mut self, dead_until: Timestamp) -> Result<()> {
        let stale: Vec<Run> = self.runs.extract_if(.., |run| run.first_pane <= dead_until).collect();
        if stale.is_empty() {
            return Ok(());
        }
        self.merge(stale, dead_until, !self.store.is_aggregate).await
    }

    /// Writes every run anew, with panes that are so much earlier.
    pub async fn move_back(&mut self, by: Millis) -> Result<()> {
        if let Some((_, totals)) = self.cache.totals.take() {
            self.round.release.extend(totals.into_iter().map(|held| held.kept.file));
        }
        // With windows of one millisecond, a row's nth window ends n milliseconds from its pane.
        let frame = Frame { length: Millis::ONE, slide: Millis::ONE };
        let nth = -by.0;
        for run in std::mem::take(self.runs) {
            let run = vec![run];
            let mut splits = place(&run, (Timestamp::MIN, Timestamp::MAX), self.cache, self.round.peers());
            for (_, split) in &mut splits {
                if let InputSplit::Panes { file, after, until } = split {
                    *split = InputSplit::Windows { file: file.clone(), frame, nth, after: *after, until: *until };
                }
            }
            self.replace(run, splits, false).await?;
        }
        Ok(())
    }

    /// Stores `splits` of the `old` runs in their stead.
    async fn replace(&mut self, old: Vec<Run>, splits: Vec<(usize, InputSplit)>, apart: bool) -> Result<()> {
        let first_new = self.runs.len();
        self.round.provide_counted(self.store.stream.clone(), splits, rows_in(&old));
        self.add_runs(&self.store.merge, None, apart).await?;
        for run in &mut self.runs[first_new..] {
            run.pane_length = old.iter().filter_map(|old| old.pane_length).max();
        }
        self.release(old);
        Ok(())
    }

    async fn add_runs(&mut self, query: &Query, pane: Option<Timestamp>, apart: bool) -> Result<()> {
        let files = self.round.keep(query, Target::Panes(pane)).await?;
        for files in files.chunks(if apart { 1 } else { usize::MAX }) {
            let pane_length = Some(self.frame.pane_length());
            let mut run = Run { first_pane: Timestamp::MAX, last_pane: Timestamp::MIN, pane_length, ..Run::default() };
            for PeerFile { peer, kept } in files {
                run.first_pane = run.first_pane.min(kept.pane_range.0);
                run.last_pane = run.last_pane.max(kept.pane_range.1);
                run.rows += kept.rows;
                run.bytes += kept.bytes;
                run.files.push(kept.file.clone());
                self.cache.holders.insert(kept.file.clone(), peer.clone());
            }
            self.runs.push(run);
        }
        Ok(())
    }

    pub fn drop_until(&mut self, pane: Timestamp) {
        let dead = self.runs.extract_if(.., |run| run.last_pane <= pane).collect();
        self.release(dead);
    }

    /// The window that ends at the round's time, where windows before it may have been left out.
    pub async fn next_window(&mut self) -> Result<Vec<(usize, InputSplit)>> {
        let end = self.round.time;
        let Frame { length, slide } = self.frame;
        let Some(slide_query) = &self.store.slide else { return Ok(self.panes(end - length, end)) };
        // The panes that older totals would have to subtract are gone.
        if let Some((totals_end, _)) = self.cache.totals.as_mut().filter(|(totals_end, _)| *totals_end != end - slide) {
            *totals_end = Timestamp::MIN;
        }
        self.slide_totals(slide_query).await
    }

    /// The rows of all windows that end in `(after, until]`, each with its window's end in place of its pane.
    pub fn windows(&mut self, after: Timestamp, until: Timestamp) -> Vec<(usize, InputSplit)> {
        let frame = self.frame;
        let each_window = |(peer, panes): (usize, InputSplit)| {
            let file = if let InputSplit::Panes { file, .. } = panes { file } else { String::new() };
            (0..frame.overlap())
                .map(move |nth| (peer, InputSplit::Windows { file: file.clone(), frame, nth, after, until }))
        };
        self.panes(after - frame.length, until).into_iter().flat_map(each_window).collect()
    }

    /// Moves the totals on to this window: from the last ones if they are at hand and recent, or else from every pane.
    async fn slide_totals(&mut self, slide: &Query) -> Result<Vec<(usize, InputSplit)>> {
        let end = self.round.time;
        let length = self.frame.length;
        let (totals_end, last) = self.cache.totals.take().unwrap_or((Timestamp::MIN, Vec::new()));
        let (adding, leaving) = match self.round.splits(&last) {
            Some(totals) if totals_end > end - length / 2 => {
                let arrived = self.panes(totals_end, end);
                let leaving = self.panes(totals_end - length, end - length);
                if arrived.is_empty() && leaving.is_empty() {
                    self.cache.totals = Some((end, last));
                    return Ok(totals);
                }
                ([totals, arrived].concat(), leaving)
            }
            _ => (self.panes(end - length, end), Vec::new()),
        };
        let rows = rows_in(self.runs) + last.iter().map(|held| held.kept.rows).sum::<u64>();
        self.round.provide_counted(self.store.stream.clone(), adding, rows);
        self.round.provide_counted(self.store.stream.part(StorePart::Leaving), leaving, rows);
        let totals = self.round.keep(slide, Target::Lasting).await?;
        self.round.release.extend(last.into_iter().map(|held| held.kept.file));
        let splits = self.round.splits(&totals).unwrap_or_default();
        self.cache.totals = Some((end, totals));
        Ok(splits)
    }

    pub fn panes(&mut self, after: Timestamp, until: Timestamp) -> Vec<(usize, InputSplit)> {
        place(self.runs, (after, until), self.cache, self.round.peers())
    }

    /// As [`Self::panes`], each with about how many rows its file has.
    pub fn counted_panes(&mut self, after: Timestamp) -> Vec<(usize, KeptSplit)> {
        let mut counted = Vec::new();
        for run in self.runs.iter() {
            let rows = run.rows.div_ceil(run.files.len().max(1) as u64);
            let splits = place(std::slice::from_ref(run), (after, Timestamp::MAX), self.cache, self.round.peers());
            counted.extend(splits.into_iter().map(|(peer, split)| (peer, KeptSplit { split, rows })));
        }
        counted
    }

    fn release(&mut self, runs: Vec<Run>) {
        for file in runs.into_iter().flat_map(|run| run.files) {
            self.cache.holders.remove(&file);
            self.round.release.push(file);
        }
    }
}

fn rows_in(runs: &[Run]) -> u64 {
    runs.iter().map(|run| run.rows).sum()
}

/// Each file is read by the executor that has a copy. Those of one that is gone are dealt out to the rest.
fn place(
    runs: &[Run],
    (after, until): (Timestamp, Timestamp),
    cache: &mut PaneCache,
    peers: &[Peer],
) -> Vec<(usize, InputSplit)> {
    let files = runs.iter().filter(|run| run.last_pane > after && run.first_pane <= until).flat_map(|run| &run.files);
    let place = |file: &String| {
        let holder = cache.holders.get(file).and_then(|holder| peers.iter().position(|peer| peer == holder));
        let peer = holder.unwrap_or_else(|| place_of(file, peers.len()));
        cache.holders.insert(file.clone(), peers[peer].clone());
        (peer, InputSplit::Panes { file: file.clone(), after, until })
    };
    files.map(place).collect()
}
