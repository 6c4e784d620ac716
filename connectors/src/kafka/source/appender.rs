//! Copies records into blocks, and keeps each partition's position.

use weir_crds::{Job, KafkaSource, Source, columns::MessagePart};
use weir_kafka::{
    bulk::Message,
    positions::{Position, Positions},
};
use weir_protocol::{Error, Result, block::BlockBuilder, internal, partition::parse_partition};

use crate::source::{Cursor, wanted_parts};

pub(super) struct Partition {
    /// Its place in the source's list.
    pub topic: usize,
    pub number: i32,
    pub cursor: Cursor,
    pub is_held: bool,
}

pub(super) struct BlockAppender {
    pub topics: Vec<String>,
    /// Sorted by topic and number. Others know a partition by its place here.
    pub partitions: Vec<Partition>,
    keeps_keys: bool,
    keeps_times: bool,
    keeps_headers: bool,
}

impl BlockAppender {
    pub fn new(job: &Job, source: &Source, settings: &KafkaSource, positions: &Positions) -> Result<Self> {
        let partition = |(name, position): (&String, &Position)| {
            let unknown = || internal!("the driver assigned the unknown partition {name}");
            let (topic, number) = parse_partition(name).ok_or_else(unknown)?;
            let topic = settings.topics.iter().position(|known| known == topic).ok_or_else(unknown)?;
            let cursor = Cursor::in_epoch(name, position.offset, position.leader_epoch);
            Ok(Partition { topic, number, cursor, is_held: false })
        };
        let mut partitions = positions.iter().map(partition).collect::<Result<Vec<_>>>()?;
        partitions.sort_by_key(|partition| (partition.topic, partition.number));
        let parts = wanted_parts(job, source)?;
        let [keeps_keys, keeps_times, keeps_headers] =
            [MessagePart::Key, MessagePart::Timestamp, MessagePart::Headers].map(|part| parts.contains(&part));
        Ok(Self { topics: settings.topics.clone(), partitions, keeps_keys, keeps_times, keeps_headers })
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
        let cursor = &mut self.partitions[index].cursor;
        if position.offset > cursor.next {
            cursor.next = position.offset;
            cursor.leader_epoch = position.leader_epoch;
        }
    }

    /// Returns false for a record that lies before the partition's position.
    #[inline]
    pub fn take<'a, H: Iterator<Item = (&'a str, Option<&'a [u8]>)>>(
        &mut self,
        index: usize,
        Position { offset, leader_epoch }: Position,
        (key, value): Message<'_>,
        time_ms: impl FnOnce() -> Option<i64>,
        headers: impl FnOnce() -> H,
        block: &mut BlockBuilder,
    ) -> Result<bool> {
        let partition = &mut self.partitions[index];
        if offset < partition.cursor.next {
            return Ok(false);
        }
        partition.cursor.next = offset + 1;
        partition.cursor.leader_epoch = leader_epoch;
        block.value(value).partition(partition.topic as i32, partition.number).offset(offset);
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
