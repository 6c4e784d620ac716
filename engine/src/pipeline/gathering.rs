//! Gathers the output of many small rounds, so that a sink stages one part for them and not one for each.

use weir_protocol::Result;

use super::SinkQuery;
use crate::exec::{PeerFile, Receipt, Round, Target};

/// A round that gives this much is worth a part of its own, and is better written by all readers.
const LARGE_ROUND_BYTES: u64 = 256 << 10;
const MOST_BYTES: u64 = 4 << 20;
const MOST_FILES: usize = 1_000;

/// For one sink, over one series of rounds.
#[derive(Debug, Default)]
pub(super) struct Gathering {
    files: Vec<PeerFile>,
    has_met_large_round: bool,
}

impl Gathering {
    pub fn is_open(&self) -> bool {
        !self.has_met_large_round
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn is_full(&self) -> bool {
        !self.is_empty()
            && (self.has_met_large_round || bytes(&self.files) >= MOST_BYTES || self.files.len() >= MOST_FILES)
    }

    /// Leaves the round's rows for the sink on the executors.
    pub async fn add(&mut self, sink: &SinkQuery, round: &Round<'_>) -> Result<()> {
        let files = round.keep(&sink.query, Target::Lasting).await?;
        self.has_met_large_round = bytes(&files) >= LARGE_ROUND_BYTES;
        self.files.extend(files);
        Ok(())
    }

    /// One task writes them, so the rounds keep their order.
    pub async fn write(&mut self, sink: &SinkQuery, round: &mut Round<'_>) -> Result<Vec<Receipt>> {
        let files = std::mem::take(&mut self.files);
        let Some((stream, query)) = &sink.gathered else { return Ok(Vec::new()) };
        round.provide(stream, round.splits(&files).unwrap_or_default());
        round.release.extend(files.into_iter().map(|file| file.kept.file));
        round.write_in_order(query, sink.target.clone()).await
    }
}

fn bytes(files: &[PeerFile]) -> u64 {
    files.iter().map(|file| file.kept.bytes).sum()
}
