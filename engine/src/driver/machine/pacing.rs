//! Feeds finished batches to rate control, and names what holds the job back.

use std::time::Duration;

use weir_crds::{Bottleneck, Span};
use weir_protocol::Timestamp;

use super::{Finished, source::Source};
use crate::rate::{Governor, Measure, Part, TimeSpent};

pub(super) struct Pacing {
    governor: Governor,
    spent: TimeSpent,
    /// Since when the next batch has been held back by output that waits to be published.
    held_since: Option<Timestamp>,
    /// A fixed cost near the interval comes and goes. The status follows it, and the log has it once.
    has_warned: bool,
}

impl Pacing {
    pub fn new(interval: Duration) -> Self {
        Self { governor: Governor::new(interval), spent: TimeSpent::default(), held_since: None, has_warned: false }
    }

    pub fn hold(&mut self, now: Timestamp) {
        self.held_since.get_or_insert(now);
    }

    pub fn account(&mut self, sources: &[Source], batch: &Finished, now: Timestamp) {
        let Finished { processing, ref taken, ref outputs, store, .. } = *batch;
        let total = self.held_since.take().map_or(processing, |since| now.duration_since(since).max(processing));
        let fetches =
            sources.iter().zip(taken).map(|(source, taken)| (Bottleneck::Source(source.name.clone()), taken.fetching));
        // A sink's partitions wait side by side.
        let writes = outputs.iter().map(|output| {
            let longest = output.receipts.iter().map(|receipt| receipt.sink.waited).max();
            (Bottleneck::Sink(output.sink.clone()), longest.unwrap_or_default())
        });
        let others = [(Bottleneck::Store, store.waited), (Bottleneck::Publishing, total - processing)];
        self.spent.record(total, fetches.chain(writes).chain(others));
    }

    /// `records` are each source's.
    pub fn observe(&mut self, sources: &mut [Source], batch: Measure, records: &[u64], readers: usize) {
        let parts = sources.iter_mut().zip(records).map(|(source, records)| Part {
            records: *records,
            readers: source.readers(readers),
            throttled: source.is_throttled,
            control: &mut source.rate,
        });
        self.governor.observe(batch, &mut parts.collect::<Vec<Part<'_>>>());
        if let Some(cost) = self.fixed_cost()
            && !std::mem::replace(&mut self.has_warned, true)
        {
            tracing::warn!("{cost}");
        }
    }

    pub fn bottleneck(&self, sources: &[Source], readers: usize) -> Option<Bottleneck> {
        let throttled: Vec<&Source> = sources.iter().filter(|source| source.is_throttled).collect();
        let is_capped =
            !throttled.is_empty() && throttled.iter().all(|source| source.rate.is_at_ceiling(source.readers(readers)));
        match self.spent.largest() {
            // A slow store is a fixed cost too, and its name says more.
            Some(Bottleneck::Store) if !is_capped => Some(Bottleneck::Store),
            largest => self.fixed_cost().or(is_capped.then_some(Bottleneck::MaxRate)).or(largest),
        }
    }

    fn fixed_cost(&self) -> Option<Bottleneck> {
        let cost = self.governor.excessive_fixed_cost()?;
        Some(Bottleneck::FixedCost(Span::millis((cost.as_millis() as u64).next_multiple_of(10))))
    }
}
