//! Moves a step's watermark after a batch, and works out the rounds that this makes due.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use weir_protocol::{commit::EventFiles, wire::Tally};

use super::{EventStage, Work};
use crate::{
    event::{
        Gauge, due,
        lineage::Origin,
        plan::Clock,
        watermark::{Least, Moment, Name, Seen, Standing, Standstill, Watermark},
    },
    executor::Task,
    plan::{Memory, Piece, Round},
    window::{Store, round_up},
};

/// A round costs about as much as merging this many stored rows.
const ROWS_FOR_A_ROUND: u64 = 50_000;

/// What a batch knows of the sources beyond its own rows.
#[derive(Debug, Default)]
pub struct Outlook {
    pub standings: HashMap<String, Standing>,
    /// When the batch began. `None` under a virtual clock, which is the batch's time.
    pub moment: Option<Moment>,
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
    pub(super) after_ms: i64,
    pub until_ms: i64,
}

/// Where a step stands after a batch.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub watermark_ms: Option<i64>,
    /// The partition with the least mark.
    pub holder: Option<Name>,
    pub standstill: Option<Standstill>,
    /// For each source that it reads, the partitions that should wait for the others.
    pub ahead: BTreeMap<String, BTreeSet<String>>,
    /// No row that it still gives has an earlier time.
    floor_ms: Option<i64>,
}

impl EventStage {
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
        let moment = outlook.moment.unwrap_or(Moment { steady_ms: round.time_ms, wall_ms: None });
        let mut reading = self.read(clock, &mut files, memory, moment, &self.seen(clock, outlook, tallies));
        let closing_ms = outlook.ending.zip(self.last_due_ms(&files)).map(|(ending, due_ms)| match ending {
            Ending::ForNow => due_ms.min(round.time_ms.min(moment.wall_ms.unwrap_or(i64::MAX)) - clock.lateness_ms),
            Ending::ForGood => due_ms,
        });
        let before_ms = files.watermark_ms;
        files.watermark_ms = before_ms.max(reading.watermark_ms).max(closing_ms);
        (reading.watermark_ms, reading.floor_ms) =
            (files.watermark_ms, files.watermark_ms.map(|ms| self.limits(ms).floor_ms));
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
        let waits = self.last_due_ms(files).is_some() || files.runs().next().is_some();
        let own = (!seen.is_empty()).then(|| watermark.advance(seen, moment, waits));
        let mut ahead: BTreeMap<String, BTreeSet<String>> =
            seen.iter().map(|seen| (seen.source.to_owned(), BTreeSet::new())).collect();
        for (source, partition) in watermark.ahead(seen) {
            ahead.entry(source).or_default().insert(partition);
        }
        files.marks = watermark.marks();
        let earlier = clock.origins.iter().filter_map(|origin| match origin {
            Origin::Step(step) => memory.readings.get(step).map(|reading| Least {
                mark_ms: reading.floor_ms,
                holder: reading.holder.clone(),
                standstill: reading.standstill,
            }),
            Origin::Source { .. } => None,
        });
        let Least { mark_ms, holder, standstill } = own.into_iter().chain(earlier).min().unwrap_or_default();
        let watermark_ms = mark_ms.map(|mark_ms| mark_ms - clock.lateness_ms);
        Reading { watermark_ms, holder, standstill, ahead, floor_ms: None }
    }

    fn seen<'a>(&self, clock: &'a Clock, outlook: &'a Outlook, tallies: &'a BTreeMap<String, Tally>) -> Vec<Seen<'a>> {
        let seen = |source: &'a str| {
            let times = tallies.get(source).into_iter().flat_map(|tally| &tally.times).filter_map(|(key, times)| {
                let (step, partition) = Gauge::split(key)?;
                (step == self.step).then_some((partition, &times.times_ms[..]))
            });
            Seen {
                source,
                idleness: self.idleness[source],
                standing: outlook.standings.get(source).unwrap_or(&Standing::Unreachable),
                times: times.collect(),
            }
        };
        clock.sources().into_iter().map(seen).collect()
    }

    /// The watermark at which all that the step holds will have come out.
    fn last_due_ms(&self, files: &EventFiles) -> Option<i64> {
        let last_ms = files.runs().map(|run| run.last_pane_ms).max();
        match &self.work {
            Work::Windows { .. } => last_ms.map(|last_ms| self.limits(last_ms - 1 + self.frame.length_ms).from_ms),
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
                let (count, has_totals) = (ends.len() as u64, self.stores.iter().any(Store::has_totals));
                // Together, they read each file once for every window that a row lies in.
                let is_cheaper =
                    frame.overlap() as u64 <= 4 * count && (!has_totals || merged <= ROWS_FOR_A_ROUND * count);
                Ok(match (&ends[..], several) {
                    ([first, .., last], Some(_)) if is_cheaper => vec![(first - frame.slide_ms, *last)],
                    _ => ends.into_iter().map(|end_ms| (end_ms - frame.slide_ms, end_ms)).collect(),
                })
            }
            _ => Ok(Vec::from_iter(files.runs().any(|run| run.first_pane_ms <= until_ms).then_some(moved))),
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
        if let Some(dead_ms) = files.watermark_ms.map(|watermark_ms| self.limits(watermark_ms).dead_ms) {
            self.stores.iter().for_each(|store| self.turn(store, round, &mut files, memory).drop_until(dead_ms));
        }
        self.put_files(memory, files);
    }
}
