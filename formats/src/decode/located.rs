//! Tells the partition and the order of decoded rows, from the messages that they came from.

use weir_crds::{Payload, Positions, Topics};
use weir_protocol::{
    partition::{GENERATOR_PARTITIONS, partition_name},
    wire::BlockId,
};

use super::{Decoder, Origin};
use crate::messages::Messages;

/// Where rows lie in their source.
pub trait RowPositions {
    /// Equal for the rows of one partition.
    fn key(&self, row: usize) -> u64;
    fn partition(&self, row: usize) -> String;
    /// Rises within a partition.
    fn order(&self, row: usize) -> i64;
}

/// Rows of one partition that have no offsets. Runs are numbered in the partition's order.
pub struct RowRun<'a> {
    pub partition: &'a str,
    pub number: u64,
}

impl RowPositions for RowRun<'_> {
    fn key(&self, _: usize) -> u64 {
        0
    }

    fn partition(&self, _: usize) -> String {
        self.partition.to_owned()
    }

    fn order(&self, row: usize) -> i64 {
        (self.number << 24) as i64 + row as i64
    }
}

/// The rows of one slice of a block, which begins at the message `start`.
pub struct Located<'a> {
    pub(super) decoder: &'a Decoder,
    pub(super) messages: &'a Messages<'a>,
    pub(super) origin: &'a Origin,
    pub(super) block: Option<&'a BlockId>,
    pub(super) start: usize,
    pub(super) skipped: &'a [usize],
}

impl Located<'_> {
    /// Names the row's record for a message.
    pub fn name(&self, row: usize) -> String {
        self.decoder.name_briefly(self.messages, self.message(row), self.origin)
    }

    pub fn topic(&self, row: usize) -> &str {
        self.messages.topic(self.message(row))
    }

    /// Whether the number of a topic in [`RowPositions::key`] is its place in the source's list.
    pub fn has_listed_topics(&self) -> bool {
        !matches!(
            self.decoder.source.connector.settings().positions(),
            Positions::Topics { topics: Topics::Matching(_), .. }
        )
    }

    /// The place of the row's record in its block.
    pub fn record(&self, row: usize) -> usize {
        self.start + self.message(row)
    }

    fn message(&self, row: usize) -> usize {
        message_of(row, self.skipped)
    }
}

fn message_of(row: usize, skipped: &[usize]) -> usize {
    // The skipped message at place `n` has `skipped[n] - n` rows before it.
    let mut low = 0;
    let mut high = skipped.len();
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if skipped[middle] - middle <= row { (middle + 1, high) } else { (low, middle) };
    }
    row + low
}

impl RowPositions for Located<'_> {
    fn key(&self, row: usize) -> u64 {
        let messages = self.messages;
        let index = self.message(row);
        match (self.decoder.payload, messages.topics) {
            (Payload::Rows, _) => (messages.offset(index) % GENERATOR_PARTITIONS) as u64,
            (_, Some(topics)) => (topics.value(index) as u64) << 32 | messages.partition(index) as u64,
            _ => 0,
        }
    }

    fn partition(&self, row: usize) -> String {
        let messages = self.messages;
        let index = self.message(row);
        match (self.origin, self.decoder.source.connector.settings().positions()) {
            (Origin::File { path, .. }, _) => path.clone(),
            (_, Positions::Topics { .. }) => partition_name(messages.topic(index), messages.partition(index)),
            (_, Positions::Sequence { .. }) => self.key(row).to_string(),
            (_, Positions::Files { .. } | Positions::None) => {
                self.block.map(|block| block.incarnation.clone()).unwrap_or_default()
            }
        }
    }

    fn order(&self, row: usize) -> i64 {
        match (self.messages.offsets, self.block) {
            (None, Some(block)) => RowRun { partition: "", number: block.sequence }.order(self.start + row),
            _ => self.messages.offset(self.message(row)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_finds_its_message_past_those_that_were_skipped() {
        assert_eq!([0, 1, 2, 3].map(|row| message_of(row, &[0, 1, 3, 6])), [2, 4, 5, 7]);
    }
}
