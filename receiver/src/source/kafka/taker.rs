//! Copies records into blocks, and keeps each partition's position.

use std::collections::BTreeMap;

use weir_crds::{Job, KafkaSource, Source, columns::MessagePart};
use weir_protocol::block::BlockBuilder;

use crate::{
    kafka::{self, bulk::Message},
    source::{Cursor, wanted_parts},
};

pub(super) struct Partition {
    /// Its place in the source's list.
    pub topic: usize,
    pub number: i32,
    pub cursor: Cursor,
    pub is_held: bool,
}

pub(super) struct Taker {
    pub topics: Vec<String>,
    /// Sorted by topic and number. Others know a partition by its place here.
    pub partitions: Vec<Partition>,
    keeps_keys: bool,
    keeps_times: bool,
    keeps_headers: bool,
}

impl Taker {
    pub fn new(
        job: &Job,
        source: &Source,
        settings: &KafkaSource,
        offsets: &BTreeMap<String, i64>,
    ) -> Result<Self, String> {
        let partition = |(name, offset): (&String, &i64)| {
            let unknown = || format!("the driver assigned the unknown partition {name}");
            let (topic, number) = kafka::parse_partition(name).ok_or_else(unknown)?;
            let topic = settings.topics.iter().position(|known| known == topic).ok_or_else(unknown)?;
            Ok(Partition { topic, number, cursor: Cursor::new(name, *offset), is_held: false })
        };
        let mut partitions = offsets.iter().map(partition).collect::<Result<Vec<_>, String>>()?;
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
        kafka::parse_partition(name).and_then(|(topic, number)| self.find(topic, number))
    }

    /// Moves a partition on over offsets that hold no record.
    pub fn pass(&mut self, index: usize, offset: i64) {
        let cursor = &mut self.partitions[index].cursor;
        cursor.next = cursor.next.max(offset);
    }

    /// Returns false for a record that lies before the partition's position.
    #[inline]
    pub fn take<'a, H: Iterator<Item = (&'a str, Option<&'a [u8]>)>>(
        &mut self,
        (index, offset): (usize, i64),
        (key, value): Message<'_>,
        time_ms: impl FnOnce() -> Option<i64>,
        headers: impl FnOnce() -> H,
        block: &mut BlockBuilder,
    ) -> Result<bool, String> {
        let partition = &mut self.partitions[index];
        if offset < partition.cursor.next {
            return Ok(false);
        }
        partition.cursor.next = offset + 1;
        block.value(value).partition(partition.topic as i32, partition.number).offset(offset);
        if self.keeps_keys {
            block.key(key);
        }
        if self.keeps_times {
            block.time(time_ms());
        }
        if self.keeps_headers {
            block.headers(headers()).map_err(|error| error.to_string())?;
        }
        Ok(true)
    }
}
