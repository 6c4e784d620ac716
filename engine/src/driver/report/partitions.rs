//! How far behind each of a source's partitions is, and how evenly they are filled.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};
use weir_protocol::{Millis, Timestamp};

use super::Report;

/// Those that lag most are shown.
const MOST_SHOWN: usize = 12;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::driver) struct PartitionFigures {
    pub name: String,
    /// Whose receiver has it.
    pub reader: Option<String>,
    /// The next to be processed.
    pub offset: i64,
    pub lag: Option<i64>,
    /// It is ahead of the others in event time.
    pub is_paused: bool,
}

#[derive(Default)]
pub(super) struct Partitions {
    noted_at: Option<Timestamp>,
    /// Each with the offset at which this driver first saw it.
    all: Vec<(PartitionFigures, i64)>,
}

impl Partitions {
    pub fn shown(&self) -> Value {
        let records =
            |(figures, first): &(PartitionFigures, i64)| (figures.offset - first).max(0) + figures.lag.unwrap_or(0);
        let total: i64 = self.all.iter().map(records).sum();
        let most = self.all.iter().map(records).max().unwrap_or(0);
        let mut sorted: Vec<_> = self.all.iter().collect();
        sorted.sort_by_key(|partition| {
            (std::cmp::Reverse((partition.0.lag, records(partition))), partition.0.name.len())
        });
        let shown = sorted.into_iter().take(MOST_SHOWN).map(|partition| {
            let mut shown = json!(partition.0);
            shown["share"] = json!((total > 0).then(|| records(partition) as f64 / total as f64));
            shown
        });
        // How many times the mean the fullest has.
        let skew = (total > 0).then(|| most as f64 * self.all.len() as f64 / total as f64);
        json!({"count": self.all.len(), "skew": skew, "shown": Vec::from_iter(shown)})
    }
}

impl Report {
    /// It asks once a second, however often it is called.
    pub(in crate::driver) fn partitions(
        &self,
        source: &str,
        now: Timestamp,
        ask: impl FnOnce() -> Vec<PartitionFigures>,
    ) {
        let mut state = self.0.state.lock();
        let Some(known) = state.sources.get_mut(source).map(|figures| &mut figures.partitions) else { return };
        let is_fresh = |at: Timestamp| (Millis::ZERO..Millis::seconds(1)).contains(&(now - at));
        if known.noted_at.is_some_and(is_fresh) && !known.all.is_empty() {
            return;
        }
        let firsts: HashMap<String, i64> = known.all.drain(..).map(|(figures, first)| (figures.name, first)).collect();
        let with_first = |figures: PartitionFigures| {
            let first = firsts.get(&figures.name).copied().unwrap_or(figures.offset);
            (figures, first)
        };
        *known = Partitions { noted_at: Some(now), all: ask().into_iter().map(with_first).collect() };
    }
}
