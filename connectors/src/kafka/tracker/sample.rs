//! Reads some of a topic's oldest and newest messages. It joins no group, and commits nothing.

use std::time::{Duration, Instant};

use rdkafka::{Message as _, Offset, TopicPartitionList, consumer::Consumer as _, error::KafkaError};
use weir_crds::{KafkaSource, StartFrom};
use weir_formats::infer::Message;
use weir_kafka::{Config, Endpoint};
use weir_protocol::{Error, Result, partition::parse_partition, refused};

use super::brokers::Brokers;

const GROUP: &str = "weir.init";
const MOST_PARTITIONS: usize = 16;
/// From each end.
const MESSAGES: usize = 1_000;
const MOST_BYTES: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// It blocks.
pub(crate) fn sample(settings: &KafkaSource) -> Result<Vec<Message>> {
    let endpoint = Endpoint::of_source(settings);
    let brokers = Brokers::new(endpoint.clone(), GROUP.to_owned())?;
    let partitions: Vec<String> = brokers.partitions(settings.subscription())?.into_values().flatten().collect();
    let ends = brokers.offsets(&partitions, StartFrom::Latest)?;
    let starts = brokers.offsets(&partitions, StartFrom::Earliest)?;
    let filled = ends.iter().filter_map(|(name, end)| Some((parse_partition(name)?, *starts.get(name)?, *end)));
    let filled: Vec<_> = filled.filter(|(_, start, end)| start < end).take(MOST_PARTITIONS).collect();
    if filled.is_empty() {
        return Err(refused!("its {} partitions hold no message; write one first", partitions.len()));
    }
    let share = (MESSAGES / filled.len()) as i64;
    let oldest = filled.iter().map(|&(partition, start, end)| (partition, start..end.min(start + share)));
    let newest = filled.iter().map(|&(partition, start, end)| (partition, (end - share).max(start + share)..end));
    let config = Config::new(endpoint, &[("fetch.wait.max.ms", "50".to_owned())]).with("enable.partition.eof", "true");
    let mut messages = read(&config, oldest.collect())?;
    messages.extend(read(&config, newest.collect())?);
    Ok(messages)
}

/// The ranges are of one topic.
fn read(config: &Config, mut ranges: Vec<((&str, i32), std::ops::Range<i64>)>) -> Result<Vec<Message>> {
    ranges.retain(|(_, range)| !range.is_empty());
    let consumer = config.consumer(GROUP)?;
    let mut assigned = TopicPartitionList::new();
    for ((topic, partition), range) in &ranges {
        assigned.add_partition_offset(topic, *partition, Offset::Offset(range.start)).map_err(Error::internal)?;
    }
    consumer.assign(&assigned).map_err(Error::unavailable)?;
    let (began, mut bytes) = (Instant::now(), 0);
    let (mut messages, mut failure) = (Vec::new(), None);
    while !ranges.is_empty() && bytes < MOST_BYTES && began.elapsed() < PATIENCE {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) if ranges.iter().any(|((_, partition), _)| *partition == message.partition()) => {
                bytes += message.payload_len();
                messages.push(Message { key: message.key().map(Vec::from), value: message.payload().map(Vec::from) });
                ranges.retain(|((_, partition), range)| {
                    *partition != message.partition() || message.offset() + 1 < range.end
                });
            }
            Some(Err(KafkaError::PartitionEOF(ended))) => ranges.retain(|((_, partition), _)| *partition != ended),
            Some(Err(error)) => failure = Some(consumer.context().explain(error)),
            Some(Ok(_)) | None => {}
        }
    }
    weir_kafka::close(consumer);
    failure.filter(|_| messages.is_empty()).map_or(Ok(messages), Err)
}
