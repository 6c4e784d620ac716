//! Moves a step's watermark after a batch, and works out the rounds that this makes due.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::try_join_all;
use weir_checkpoint::commit::KeyedFiles;
use weir_protocol::{Millis, Result, Timestamp, wire::Tally};

use super::{Clock, EventStage, Operator, TimeOrigin};
use crate::{
    exec::{
        Firing, InputSplit, Round,
        task::{FindCells, Preview},
    },
    state::panes::PaneStore,
    steps::BatchEnd,
    time::{Least, Moment, PartitionId, Seen, SourceLag, Standstill, Watermark, due},
    zoned::ZONED_PANE,
};

/// A round costs about as much as merging this many stored rows.
const ROWS_FOR_A_ROUND: u64 = 50_000;
/// Slices with more rows than this are cheaper in a round each, which need not sort them.
const ROWS_OF_SESSIONS: u64 = 20_000;
const CELLS_OF_A_BACKLOG: i64 = 10_000;

/// What a batch knows of the sources beyond its own rows.
#[derive(Debug, Default)]
pub struct WatermarkInputs {
    pub lags: HashMap<String, SourceLag>,
    pub previews: HashMap<String, Vec<Preview>>,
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

/// Where a step stands after a batch.
#[derive(Clone, Debug, Default)]
pub struct WatermarkReading {
    pub watermark: Option<Timestamp>,
    /// The partition with the least mark.
    pub holder: Option<PartitionId>,
    pub standstill: Option<Standstill>,
    /// For each source that it reads, the partitions that should wait for the others.
    pub ahead: BTreeMap<String, BTreeSet<String>>,
    /// No row that it still gives has an earlier time.
    floor: Option<Timestamp>,
}

/// The times after `.0`, up to `.1`.
type Interval = (Timestamp, Timestamp);

impl EventStage {
    pub(super) async fn move_watermark(&mut self, round: &mut Round<'_>, batch: BatchEnd<'_>) -> Result<Vec<Firing>> {
        let Some(clock) = self.clock.clone() else { return Ok(Vec::new()) };
        let moment = batch.inputs.moment.unwrap_or(Moment { steady: round.time - Timestamp::UNIX_EPOCH, wall: None });
        let mut reading = self.read(&clock, moment, &batch);

        let closing_at = match batch.inputs.ending {
            None => None,
            Some(Ending::ForGood) => self.last_due(),
            Some(Ending::ForNow) => {
                let present = round.time.min(moment.wall.unwrap_or(Timestamp::MAX)) - clock.lateness;
                let last_pane = self.last_pane_until(present, round).await?;
                self.due_after(last_pane).map(|due| due.min(present))
            }
        };
        let before = self.stored.files.watermark;
        let watermark = before.max(reading.watermark).max(closing_at);
        self.stored.files.watermark = watermark;
        reading.watermark = watermark;
        reading.floor = watermark.map(|watermark| self.limits(watermark).floor);
        batch.readings.insert(self.step.clone(), reading);

        let after = before.or(self.stored.files.runs().map(|run| run.first_pane - Millis::ONE).min());
        let due = match after.zip(watermark) {
            Some((after, until)) if after < until => self.due((after, until), round).await?,
            _ => Vec::new(),
        };
        let last = due.last().copied();
        let firing =
            |(after, until)| Firing { step: self.step.clone(), after, until, is_last: last == Some((after, until)) };
        Ok(due.into_iter().map(firing).collect())
    }

    fn read(&mut self, clock: &Clock, moment: Moment, batch: &BatchEnd<'_>) -> WatermarkReading {
        let seen = self.seen(clock, batch.inputs, batch.tallies);
        // With nothing that waits for it, time that ran on would only cost commits, and make rows late.
        let has_open_windows = matches!(self.operator, Operator::Updates(_))
            && self.stored.files.keyed.as_ref().is_some_and(KeyedFiles::has_keys);
        let waits = has_open_windows || self.last_due().is_some() || self.stored.files.runs().next().is_some();
        let watermark = self.watermark.get_or_insert_with(|| Watermark::restore(&self.stored.files.marks));
        let own = (!seen.is_empty()).then(|| watermark.advance(&seen, moment, waits));
        let mut ahead: BTreeMap<String, BTreeSet<String>> =
            seen.iter().map(|seen| (seen.source.to_owned(), BTreeSet::new())).collect();
        for (source, partition) in watermark.ahead(&seen) {
            ahead.entry(source).or_default().insert(partition);
        }
        self.stored.files.marks = watermark.marks();

        let earlier = clock.origins.iter().filter_map(|origin| match origin {
            TimeOrigin::Step(step) => batch.readings.get(step).map(|reading| Least {
                mark: reading.floor,
                holder: reading.holder.clone(),
                standstill: reading.standstill,
            }),
            TimeOrigin::Source { .. } => None,
        });
        let Least { mark, holder, standstill } = own.into_iter().chain(earlier).min().unwrap_or_default();
        WatermarkReading { watermark: mark.map(|mark| mark - clock.lateness), holder, standstill, ahead, floor: None }
    }

    fn seen<'a>(
        &self,
        clock: &'a Clock,
        inputs: &'a WatermarkInputs,
        tallies: &'a BTreeMap<String, Tally>,
    ) -> Vec<Seen<'a>> {
        let seen = |source: &'a str| {
            let times = tallies.get(source).and_then(|tally| tally.times.get(&self.step));
            let times = times.into_iter().flat_map(|times| &times.partitions);
            let previews = inputs.previews.get(source).into_iter().flatten();
            let (in_order, disordered): (Vec<_>, Vec<_>) = previews
                .filter_map(|preview| Some((preview.partition.as_str(), preview.openings.get(&self.step)?)))
                .partition(|(_, opening)| opening.disorder <= clock.lateness);
            Seen {
                source,
                openings: in_order.into_iter().map(|(file, opening)| (file, opening.earliest)).collect(),
                disordered: disordered.into_iter().map(|(file, _)| file).collect(),
                idleness: self.idleness[source],
                lag: inputs.lags.get(source).unwrap_or(&SourceLag::Unreachable),
                times: times.map(|(partition, times)| (partition.as_str(), &times.times_ms[..])).collect(),
            }
        };
        clock.sources().into_iter().map(seen).collect()
    }

    /// The watermark at which all that the step holds will have come out.
    fn last_due(&self) -> Option<Timestamp> {
        self.due_after(self.last_pane())
    }

    fn last_pane(&self) -> Option<Timestamp> {
        self.stored.files.runs().map(|run| run.last_pane).max()
    }

    /// Rows of the future must not draw the watermark up to the present, past rows that a later run may bring.
    async fn last_pane_until(&mut self, present: Timestamp, round: &mut Round<'_>) -> Result<Option<Timestamp>> {
        if self.last_pane() <= Some(present) || matches!(self.operator, Operator::Matches { .. } | Operator::Updates(_))
        {
            return Ok(self.last_pane());
        }
        let after = self.stored.files.watermark.map_or(Timestamp::MIN, |watermark| self.limits(watermark).dead_until);
        Ok(self.cells((after, present), self.stored.frame.pane_length(), round).await?.into_keys().next_back())
    }

    /// The watermark at which the panes up to `last`, and the keys, will have come out.
    fn due_after(&self, last: Option<Timestamp>) -> Option<Timestamp> {
        let files = &self.stored.files;
        match &self.operator {
            Operator::Windows { .. } => {
                last.map(|last| self.limits(last - Millis::ONE + self.stored.frame.length).from)
            }
            Operator::Keyed { timeout: Some(timeout), .. } => {
                let has_keys = files.keyed.as_ref().is_some_and(KeyedFiles::has_keys);
                let newest = if has_keys { last.max(files.watermark) } else { last };
                newest.map(|newest| newest + *timeout)
            }
            Operator::Keyed { .. } => last,
            Operator::Zoned { frame, .. } => last.map(|last| frame.last_showing(last - Millis::ONE)),
            Operator::InOrder { gap, .. } => last.map(|last| last + gap.unwrap_or_default()),
            Operator::OuterMatches(_) => last.map(|last| last + self.stored.frame.length),
            Operator::Matches { .. } | Operator::Updates(_) => None,
        }
    }

    /// The rounds that the watermark's move has made due.
    async fn due(&mut self, moved: Interval, round: &mut Round<'_>) -> Result<Vec<Interval>> {
        let (after, until) = moved;
        if self.last_due().is_none() {
            return Ok(Vec::new());
        }
        match self.operator {
            // Within a slice no key can time out between two of its rows, so the query need not look for gaps.
            Operator::Keyed { timeout: Some(timeout), ref update } => {
                if until - after <= timeout {
                    return Ok(due::slices(timeout, [(after.next_multiple(timeout), 0)].into(), moved, None));
                }
                let most_rows = update.sessions.is_some().then_some(ROWS_OF_SESSIONS);
                Ok(due::slices(timeout, self.cells(moved, timeout, round).await?, moved, most_rows))
            }
            Operator::Windows { ref several, .. } => self.due_windows(moved, several.is_some(), round).await,
            Operator::InOrder { .. } => self.due_portions(moved, round).await,
            Operator::Zoned { ref frame, .. } => {
                let frame = frame.clone();
                let first = frame.next_end(after);
                if first > until {
                    return Ok(Vec::new());
                }
                let panes = self.cells((frame.start_of(first), until), ZONED_PANE, round).await?;
                Ok(frame.windows_with(panes.into_keys(), moved))
            }
            Operator::OuterMatches(_) => {
                let length = self.stored.frame.length;
                let mut runs = self.stored.files.runs();
                let has_rows = runs.any(|run| run.first_pane <= until - length && run.last_pane > after - length);
                Ok(if has_rows { vec![moved] } else { Vec::new() })
            }
            Operator::Keyed { .. } | Operator::Matches { .. } | Operator::Updates(_) => {
                let has_rows = self.stored.files.runs().any(|run| run.first_pane <= until);
                Ok(if has_rows { vec![moved] } else { Vec::new() })
            }
        }
    }

    /// An operator holds a round's rows in memory, so a backlog takes several.
    async fn due_portions(&mut self, moved: Interval, round: &mut Round<'_>) -> Result<Vec<Interval>> {
        let (after, until) = moved;
        let runs = || self.stored.files.runs().filter(|run| run.first_pane <= until);
        let Some((first, last)) = runs().map(|run| run.first_pane).min().zip(runs().map(|run| run.last_pane).max())
        else {
            return Ok(Vec::new());
        };
        if runs().map(|run| run.rows).sum::<u64>() <= ROWS_FOR_A_ROUND {
            return Ok(vec![moved]);
        }
        let cell_length = (last.min(until) - first.max(after)).max(Millis::ZERO) / CELLS_OF_A_BACKLOG + Millis::ONE;
        let mut portions = Vec::new();
        let (mut start, mut rows) = (after, 0);
        for (end, more) in self.cells(moved, cell_length, round).await? {
            rows += more;
            if rows >= ROWS_FOR_A_ROUND && end < until {
                portions.push((start, end));
                (start, rows) = (end, 0);
            }
        }
        portions.push((start, until));
        Ok(portions)
    }

    async fn due_windows(&mut self, moved: Interval, may_mix: bool, round: &mut Round<'_>) -> Result<Vec<Interval>> {
        let (after, until) = moved;
        let frame = self.stored.frame;
        let edges = self.stored.files.runs().flat_map(|run| [run.first_pane, run.last_pane]).collect();
        let mut ends = due::window_ends(frame, &edges, moved);
        // Only the executors know whether the windows between a run's edges have rows.
        if ends.len() as i64 != (until.round_down(frame.slide) - after.round_down(frame.slide)) / frame.slide {
            let panes = self.cells((after - frame.length, until), frame.pane_length(), round).await?;
            ends = due::window_ends(frame, &panes.into_keys().collect(), moved);
        }

        // Together, they read each file once for every window that a row lies in.
        let overlap = frame.overlap() as u64;
        let merged_rows = self.stored.files.runs().map(|run| run.rows).sum::<u64>().saturating_mul(overlap);
        let count = ends.len() as u64;
        let has_totals = self.stores.iter().any(PaneStore::has_totals);
        let is_cheaper_together = overlap <= 4 * count && (!has_totals || merged_rows <= ROWS_FOR_A_ROUND * count);
        Ok(match ends[..] {
            [first, .., last] if may_mix && is_cheaper_together => vec![(first - frame.slide, last)],
            _ => ends.into_iter().map(|end| (end - frame.slide, end)).collect(),
        })
    }

    /// Asks the executors which cells of this size hold any of the interval's panes, and how many rows.
    async fn cells(
        &mut self,
        (after, until): Interval,
        cell_length: Millis,
        round: &mut Round<'_>,
    ) -> Result<BTreeMap<Timestamp, u64>> {
        let mut by_peer: BTreeMap<usize, Vec<InputSplit>> = BTreeMap::new();
        for store in &self.stores {
            for (peer, split) in self.stored.panes(store, round).panes(after, until) {
                by_peer.entry(peer).or_default().push(split);
            }
        }
        let ask = |(peer, splits): (usize, _)| {
            round.perform(&round.peers()[peer], FindCells { step: self.step.clone(), splits, cell_length })
        };
        let mut cells = BTreeMap::new();
        for (end, rows) in try_join_all(by_peer.into_iter().map(ask).collect::<Vec<_>>()).await?.into_iter().flatten() {
            *cells.entry(end).or_default() += rows;
        }
        Ok(cells)
    }
}
