//! Finds out which positions cannot be read on from, and why.
//!
//! rdkafka's errors name neither a partition nor an offset. So each position is tried anew, with a queue of its own.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use rdkafka::{
    Message, Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
    message::BorrowedMessage,
};
use weir_protocol::{Result, partition::parse_partition, unavailable};

use super::{
    Config, positions,
    positions::{Position, Positions},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// A partition that is silent for this long, as one without a leader is, gets no finding.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub partition: String,
    /// Where the job is.
    pub offset: i64,
    pub harm: Harm,
    /// The first record that is there and has not been read.
    pub resume: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// The log starts after the position.
    Expired,
    /// A later leader lacks records before the position.
    Truncated,
    /// The log does not lead to the position, and no change of leader explains that.
    Replaced { end: i64 },
    /// The next batch cannot be read.
    Damaged,
}

impl Finding {
    /// How many offsets are lost, where that can be known.
    pub fn lost(&self) -> u64 {
        match self.harm {
            Harm::Expired | Harm::Truncated => self.offset.abs_diff(self.resume.offset),
            Harm::Replaced { .. } | Harm::Damaged => 0,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.partition;
        let offset = self.offset;
        let resume = self.resume.offset;
        match self.harm {
            Harm::Expired => {
                write!(f, "offsets {offset} to {} of {name} are gone, to retention or deletion", resume - 1)
            }
            Harm::Truncated if resume < offset => write!(
                f,
                "the log of {name} was truncated at offset {resume}, as by an unclean leader election, so the records \
                 that the job read at offsets {resume} to {} are gone",
                offset - 1
            ),
            Harm::Truncated => {
                write!(f, "the log of {name} was truncated before offset {offset}, as by an unclean leader election")
            }
            Harm::Replaced { end } if end < offset => {
                write!(f, "{name} ends at offset {end}, before the job's {offset}; it was truncated or recreated")
            }
            Harm::Replaced { .. } => {
                write!(
                    f,
                    "{name} is not the log that the job read up to offset {offset}; it was truncated or recreated"
                )
            }
            Harm::Damaged => {
                write!(
                    f,
                    "the batch at offset {offset} of {name} is corrupt: it fails its CRC check, or does not unpack"
                )
            }
        }
    }
}

/// What reading from a position gives first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum First {
    Record(i64),
    End,
    /// The position is not in the log.
    Refusal,
    /// librdkafka would pass over this batch, and go on with the next.
    Corruption,
}

impl First {
    /// `None` for an error that librdkafka sees through by itself.
    pub fn of_error(error: &KafkaError) -> Option<Self> {
        match (error, error.rdkafka_error_code()) {
            (KafkaError::PartitionEOF(_), _) => Some(Self::End),
            (_, Some(Code::AutoOffsetReset | Code::OffsetOutOfRange)) => Some(Self::Refusal),
            (_, Some(Code::BadMessage | Code::BadCompression | Code::NotImplemented)) => Some(Self::Corruption),
            _ => None,
        }
    }

    fn of(polled: KafkaResult<BorrowedMessage<'_>>) -> Option<Self> {
        match polled {
            Ok(message) => Some(Self::Record(message.offset())),
            Err(error) => Self::of_error(&error),
        }
    }
}

/// Connects only while it is asked something. Its calls block.
pub struct Auditor {
    config: Config,
    brokers: Vec<String>,
    group: String,
}

impl Auditor {
    pub fn new(config: Config, brokers: &[String], group: &str) -> Self {
        let config = config
            .with("enable.partition.eof", "true")
            .with("queued.min.messages", "1")
            .with("fetch.min.bytes", "1")
            .with("fetch.wait.max.ms", "10");
        Self { config, brokers: brokers.to_vec(), group: group.to_owned() }
    }

    /// Each partition's end, with the epoch of its present leader.
    pub fn ends(&self, partitions: &Positions) -> Result<Positions> {
        self.bounds(partitions, Offset::End)
    }

    /// Nothing is found for a position that is sound.
    pub fn audit(&self, positions: &Positions) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let mut refused = Positions::new();
        for (partition, first) in self.read_first(positions, "error")? {
            let position = positions[&partition];
            match first {
                First::Record(_) | First::End => {}
                First::Refusal => _ = refused.insert(partition, position),
                First::Corruption => {
                    findings.push(Finding { partition, offset: position.offset, harm: Harm::Damaged, resume: position })
                }
            }
        }
        if refused.is_empty() {
            return Ok(findings);
        }
        // The ends come first, so that a record that arrives meanwhile is not passed over.
        let starts = self.bounds(&refused, Offset::Beginning)?;
        let ends = self.ends(&refused)?;
        // With this setting librdkafka goes back to where the logs diverge.
        let firsts = self.read_first(&refused, "earliest")?;
        for (partition, position) in refused {
            let unanswered = || unavailable!("Kafka at {}: {partition} does not answer", self.brokers.join(","));
            let (start, end) = starts.get(&partition).zip(ends.get(&partition)).ok_or_else(unanswered)?;
            let has_new_leader = position.leader_epoch.is_some() && position.leader_epoch < end.leader_epoch;
            let (harm, offset) = match firsts.get(&partition) {
                _ if position.offset < start.offset => (Harm::Expired, start.offset),
                _ if !has_new_leader => (Harm::Replaced { end: end.offset }, start.offset),
                Some(First::Record(offset)) => (Harm::Truncated, position.offset.min(*offset)),
                Some(First::End) => (Harm::Truncated, position.offset.min(end.offset)),
                Some(First::Refusal | First::Corruption) | None => return Err(unanswered()),
            };
            let resume = Position { offset, leader_epoch: end.leader_epoch };
            findings.push(Finding { partition, offset: position.offset, harm, resume });
        }
        Ok(findings)
    }

    fn bounds(&self, partitions: &Positions, at: Offset) -> Result<Positions> {
        let consumer = self.config.consumer(&self.group)?;
        let ask = || {
            let mut list = TopicPartitionList::new();
            for (topic, partition) in partitions.keys().filter_map(|name| parse_partition(name)) {
                list.add_partition_offset(topic, partition, at)?;
            }
            consumer.offsets_for_times(list, CALL_TIMEOUT)
        };
        let found = ask().map(|list| positions::from_list(&list)).map_err(|error| consumer.context().explain(error));
        super::close(consumer);
        found
    }

    /// `reset` is librdkafka's `auto.offset.reset`.
    fn read_first(&self, positions: &Positions, reset: &str) -> Result<BTreeMap<String, First>> {
        let consumer = self.config.resetting_consumer(&self.group, reset)?;
        let mut waiting = Vec::new();
        for name in positions.keys() {
            let queue = parse_partition(name).and_then(|(topic, number)| consumer.split_partition_queue(topic, number));
            waiting.push((name, queue.ok_or_else(|| unavailable!("{name} has no queue"))?));
        }
        positions::assign(&consumer, positions).map_err(|error| consumer.context().explain(error))?;

        let began = Instant::now();
        let mut firsts = BTreeMap::new();
        while firsts.len() < waiting.len() && began.elapsed() < PATIENCE {
            // The consumer's own queue has the connections' errors.
            let _ = consumer.poll(Duration::from_millis(5));
            for (name, queue) in &waiting {
                if !firsts.contains_key(*name)
                    && let Some(first) = queue.poll(Duration::ZERO).and_then(First::of)
                {
                    firsts.insert((*name).clone(), first);
                }
            }
        }
        drop(waiting);
        super::close(consumer);
        Ok(firsts)
    }
}
