//! Tells the partition and the order of decoded rows, from the messages that they came from.

use weir_crds::SourceConnector;
use weir_protocol::wire::BlockId;
use weir_receiver::{kafka::partition_name, source::generator};

use super::{Decoder, Origin};
use crate::{event::Place, format::messages::Messages};

/// The rows of one slice of a block, which begins at the message `start`.
pub(super) struct Located<'a> {
    pub decoder: &'a Decoder,
    pub messages: &'a Messages<'a>,
    pub origin: &'a Origin,
    pub block: Option<&'a BlockId>,
    pub start: usize,
    pub skipped: &'a [usize],
}

impl Located<'_> {
    pub fn message(&self, row: usize) -> usize {
        message_of(row, self.skipped)
    }
}

fn message_of(row: usize, skipped: &[usize]) -> usize {
    // The skipped message at place `n` has `skipped[n] - n` rows before it.
    let (mut low, mut high) = (0, skipped.len());
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if skipped[middle] - middle <= row { (middle + 1, high) } else { (low, middle) };
    }
    row + low
}

impl Place for Located<'_> {
    fn key(&self, row: usize) -> u64 {
        let (messages, index) = (self.messages, self.message(row));
        match (&self.decoder.source.connector, messages.topics) {
            (SourceConnector::Generator(_), _) => (messages.offset(index) % generator::PARTITIONS) as u64,
            (_, Some(topics)) => (topics.value(index) as u64) << 32 | messages.partition(index) as u64,
            _ => 0,
        }
    }

    fn partition(&self, row: usize) -> String {
        let (messages, index) = (self.messages, self.message(row));
        match (self.origin, &self.decoder.source.connector) {
            (Origin::File { path, .. }, _) => path.clone(),
            (_, SourceConnector::Kafka(_)) => {
                partition_name(self.decoder.topic(messages, index), messages.partition(index))
            }
            (_, SourceConnector::Generator(_)) => self.key(row).to_string(),
            _ => self.block.map(|block| block.incarnation.clone()).unwrap_or_default(),
        }
    }

    fn order(&self, row: usize) -> i64 {
        match (self.messages.offsets, self.block) {
            (None, Some(block)) => ("", block.sequence).order(self.start + row),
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
