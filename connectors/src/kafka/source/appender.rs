//! Copies records into blocks, and keeps each partition's position.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use weir_crds::{Job, KafkaSource, Source, columns::MessagePart};
use weir_kafka::positions::{Position, Positions};
use weir_protocol::{Error, Result, block::BlockBuilder, internal, partition::parse_partition};

use crate::source::{Cursor, wanted_parts};

pub(super) struct Partition {
    /// Its place among the appender's.
    pub topic: usize,
    pub number: i32,
    pub cursor: Cursor,
    pub is_held: bool,
    /// The first offset that is not to be read.
    end: i64,
}

impl Partition {
    /// Whether nothing is to be taken from it for now.
    pub fn is_paused(&self) -> bool {
        self.is_held || self.cursor.next >= self.end
    }
}

/// What a reader is to read.
pub(super) struct Share {
    pub positions: Positions,
    /// For a backfill.
    pub ends: BTreeMap<String, i64>,
    /// How many hold the partitions.
    pub brokers: u32,
}

pub(super) struct BlockAppender {
    /// The source's list, or else those of the partitions.
    pub topics: Arc<[String]>,
    /// Sorted by topic and number. Others know a partition by its place here.
    pub partitions: Vec<Partition>,
    keeps_keys: bool,
    keeps_times: bool,
    keeps_headers: bool,
}

impl BlockAppender {
    pub fn new(job: &Job, source: &Source, settings: &KafkaSource, share: &Share) -> Result<Self> {
        let Share { positions, ends, .. } = share;
        let topics: Arc<[String]> = if settings.topic_pattern.is_some() {
            let topics: BTreeSet<&str> = positions.keys().filter_map(|name| Some(parse_partition(name)?.0)).collect();
            topics.into_iter().map(str::to_owned).collect()
        } else {
            settings.topics.as_slice().into()
        };
        let partition = |(name, position): (&String, &Position)| {
            let unknown = || internal!("the driver assigned the unknown partition {name}");
            let (topic, number) = parse_partition(name).ok_or_else(unknown)?;
            let topic = topics.iter().position(|known| known == topic).ok_or_else(unknown)?;
            let cursor = Cursor::in_epoch(name, position.offset, position.leader_epoch);
            Ok(Partition { topic, number, cursor, is_held: false, end: ends.get(name).copied().unwrap_or(i64::MAX) })
        };
        let mut partitions = positions.iter().map(partition).collect::<Result<Vec<_>>>()?;
        partitions.sort_by_key(|partition| (partition.topic, partition.number));
        let parts = wanted_parts(job, source)?;
        let [keeps_keys, keeps_times, keeps_headers] =
            [MessagePart::Key, MessagePart::Timestamp, MessagePart::Headers].map(|part| parts.contains(&part));
        Ok(Self { topics, partitions, keeps_keys, keeps_times, keeps_headers })
    }

    pub fn find(&self, topic: &str, number: i32) -> Option<usize> {
        let wanted = (self.topics.iter().position(|known| known == topic)?, number);
        self.partitions.binary_search_by_key(&wanted, |partition| (partition.topic, partition.number)).ok()
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        parse_partition(name).and_then(|(topic, number)| self.find(topic, number))
    }

    pub fn positions(&self) -> Positions {
        let position = |cursor: &Cursor| Position { offset: cursor.next, leader_epoch: cursor.leader_epoch };
        self.partitions.iter().map(|Partition { cursor, .. }| (cursor.partition.clone(), position(cursor))).collect()
    }

    /// Moves a partition, forward or back, to where its log goes on.
    pub fn move_to(&mut self, name: &str, position: Position) {
        if let Some(index) = self.named(name) {
            let cursor = &mut self.partitions[index].cursor;
            cursor.next = position.offset;
            cursor.leader_epoch = position.leader_epoch;
        }
    }

    /// Moves a partition on over offsets that hold no record.
    pub fn pass(&mut self, index: usize, position: Position) {
        let Partition { cursor, end, .. } = &mut self.partitions[index];
        if position.offset > *end {
            cursor.next = cursor.next.max(*end);
        } else if position.offset > cursor.next {
            cursor.next = position.offset;
            cursor.leader_epoch = position.leader_epoch;
        }
    }

    /// Returns false for a record that lies before the partition's position, or past its end.
    #[inline]
    pub fn take<'a, H: Iterator<Item = (&'a str, Option<&'a [u8]>)>>(
        &mut self,
        index: usize,
        Position { offset, leader_epoch }: Position,
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        time_ms: impl FnOnce() -> Option<i64>,
        headers: impl FnOnce() -> H,
        block: &mut BlockBuilder,
    ) -> Result<bool> {
        let partition = &mut self.partitions[index];
        if offset < partition.cursor.next {
            return Ok(false);
        }
        if offset >= partition.end {
            partition.cursor.next = partition.cursor.next.max(partition.end);
            return Ok(false);
        }
        partition.cursor.next = offset + 1;
        partition.cursor.leader_epoch = leader_epoch;
        block.value(value).topics(&self.topics).partition(partition.topic as i32, partition.number).offset(offset);
        if self.keeps_keys {
            block.key(key);
        }
        if self.keeps_times {
            block.time(time_ms());
        }
        if self.keeps_headers {
            block.headers(headers()).map_err(Error::bad_row)?;
        }
        Ok(true)
    }
}
