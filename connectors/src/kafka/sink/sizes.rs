//! Learns a topic's `max.message.bytes` from what it refuses of librdkafka's batches. Asking for it takes a right that a
//! sink need not have.

use weir_crds::KafkaSink;

/// librdkafka's default.
const BATCH_BYTES: usize = 1_000_000;
/// What a batch holds for a message, beside its key and value, at most.
const OVERHEAD: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizes {
    /// For the property `batch.size`. A message of this size or more travels alone.
    pub batch: usize,
    /// The smallest message that the topic has refused alone.
    pub too_large: usize,
}

impl Sizes {
    pub fn of(settings: &KafkaSink) -> Self {
        let batch = settings.properties.get("batch.size").and_then(|bytes| bytes.0.parse().ok());
        Self { batch: batch.unwrap_or(BATCH_BYTES), too_large: usize::MAX }
    }

    /// `refused` are the sizes of the messages in the refused batches of a client that had `tried`.
    pub fn learn(&mut self, tried: Self, refused: &[usize]) {
        let (alone, together): (Vec<usize>, Vec<usize>) = refused.iter().partition(|bytes| **bytes >= tried.batch);
        self.too_large = alone.into_iter().fold(self.too_large, usize::min);
        if !together.is_empty() {
            let bytes: usize = together.into_iter().map(|bytes| bytes + OVERHEAD).sum();
            self.batch = (bytes.min(tried.batch) / 2).clamp(1, self.batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_message_that_travelled_alone_is_too_large() {
        let mut sizes = Sizes { batch: BATCH_BYTES, too_large: usize::MAX };
        let first = sizes;
        sizes.learn(first, &[100, 30_000, 100]);
        assert_eq!(sizes, Sizes { batch: 15_160, too_large: usize::MAX });
        // A client that was made earlier fails later.
        sizes.learn(first, &[20_000, 20_000]);
        assert_eq!(sizes, Sizes { batch: 15_160, too_large: usize::MAX });
        sizes.learn(sizes, &[30_000]);
        assert_eq!(sizes, Sizes { batch: 15_160, too_large: 30_000 });
    }
}
