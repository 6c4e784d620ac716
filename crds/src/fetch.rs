//! How a Kafka source fetches, and the most memory that this can take.

use std::time::Duration;

use crate::{JobSpec, KafkaMode, KafkaSource, memory::Budgets};

/// What the bound allows for. librdkafka unpacks and queues a whole response, whatever its queue's limit.
pub const COMPRESSION_RATIO: u64 = 20;
pub const SMALLEST_RECORD: u64 = 200;
/// What librdkafka holds for a queued message, beside its bytes.
const MESSAGE_OVERHEAD: u64 = 400;
/// Bytes in memory for each byte fetched: the response, its records, and their overhead.
const EXPANSION: u64 = 1 + COMPRESSION_RATIO + COMPRESSION_RATIO * MESSAGE_OVERHEAD / SMALLEST_RECORD;
/// A longer queue makes nothing faster.
const MOST_QUEUED: u64 = 16 << 20;
/// Java's `batch.size`. The client raises a lower limit by itself, until a producer's batch fits.
const PRODUCER_BATCH: u64 = 16 << 10;

/// The brokers that a reader fetches from, and the partitions that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    pub brokers: u64,
    pub partitions: u64,
}

/// A source's `fetch`, with its defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPlan {
    pub min_bytes: u64,
    pub max_wait: Duration,
    pub max_partition_bytes: u64,
    pub max_bytes: u64,
    pub max_poll_records: usize,
    /// Fetching stops at either of these: for the consumer or, in `Direct` mode, for each partition.
    pub queue_bytes: u64,
    pub queue_messages: u64,
    /// The most that the client holds.
    pub bound: u64,
}

impl FetchPlan {
    pub fn of(spec: &JobSpec, source: &KafkaSource, spread: Spread) -> Self {
        let budgets = Budgets::of(spec);
        let fetch = &source.fetch;
        let is_direct = source.mode == KafkaMode::Direct;
        let budget = if is_direct { budgets.direct_prefetch } else { budgets.prefetch };
        let brokers = spread.brokers.clamp(1, spread.partitions.max(1));
        let partitions = spread.partitions.max(1);
        let queues = if is_direct { partitions } else { 1 };
        let for_responses = budget / 4 * 3 / EXPANSION;
        let property = |name: &str| source.properties.get(name)?.0.parse::<u64>().ok();
        let max_bytes = fetch.max_bytes.map(|size| size.0).or(property("fetch.max.bytes"));
        let max_bytes = max_bytes.unwrap_or((for_responses / brokers).clamp(PRODUCER_BATCH, 50 << 20));
        // Every partition has room in every response, or those at its end would starve.
        let share = if is_direct { for_responses } else { max_bytes.saturating_mul(brokers) } / partitions;
        let max_partition_bytes =
            fetch.max_partition_bytes.map(|size| size.0).or(property("max.partition.fetch.bytes"));
        let max_partition_bytes = max_partition_bytes.unwrap_or(share.clamp(PRODUCER_BATCH, 1 << 20));

        let queue_bytes = ((budget / 8).min(MOST_QUEUED) / queues).max(1 << 10);
        let queue_bytes = property("queued.max.messages.kbytes").map_or(queue_bytes, |kilobytes| kilobytes << 10);
        let queue_messages = property("queued.min.messages").unwrap_or(queue_bytes / MESSAGE_OVERHEAD);
        let all_partitions = partitions.saturating_mul(max_partition_bytes);
        let fetched = if is_direct { all_partitions } else { all_partitions.min(brokers.saturating_mul(max_bytes)) };
        let queued = queues.saturating_mul(queue_bytes.saturating_add(queue_messages.saturating_mul(MESSAGE_OVERHEAD)));
        Self {
            min_bytes: fetch.min_bytes.map_or(1, |size| size.0),
            // An empty fetch is held this long, and nothing else goes to that broker meanwhile.
            max_wait: fetch.max_wait.map_or_else(|| default_wait(spec, is_direct), |wait| wait.0),
            max_partition_bytes,
            max_bytes,
            max_poll_records: fetch.max_poll_records.map_or(8_192, |records| records as usize),
            queue_bytes,
            queue_messages,
            bound: queued.saturating_add(fetched.saturating_mul(EXPANSION)),
        }
    }
}

/// In `Direct` mode a batch waits for a partition whose queue has run dry, and so for the quiet ones' fetch.
fn default_wait(spec: &JobSpec, is_direct: bool) -> Duration {
    let longest = Duration::from_millis(if is_direct { 20 } else { 500 });
    (spec.batch_interval.0 / 4).clamp(Duration::from_millis(10), longest)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::SourceConnector;

    #[test]
    fn the_defaults_leave_half_of_the_limit_free_however_many_brokers_there_are() {
        for (mode, field, mebibytes) in [("Receiver", "receiverResources", 128), ("Direct", "resources", 1_024)] {
            let source = json!({"name": "in", "kafka": {"brokers": ["b"], "topics": ["t"], "mode": mode}});
            let readers = json!({field: {"limits": {"memory": format!("{mebibytes}Mi")}}});
            let spec: JobSpec = serde_json::from_value(json!({"sources": [source], "readers": readers})).unwrap();
            let SourceConnector::Kafka(kafka) = &spec.sources[0].connector else { unreachable!() };
            for (brokers, partitions) in [(1, 1), (1, 90), (3, 90), (12, 200), (40, 6)] {
                let plan = FetchPlan::of(&spec, kafka, Spread { brokers, partitions });
                assert!(plan.bound <= (mebibytes << 20) / 2, "{mode}, {brokers}, {partitions}: {plan:?}");
            }
        }
    }
}
