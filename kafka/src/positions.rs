//! Positions with their leader epochs, to and from librdkafka. rdkafka has no safe calls for epochs.

use std::{collections::BTreeMap, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList, bindings as raw,
    consumer::{BaseConsumer, Consumer},
    error::KafkaResult,
    message::BorrowedMessage,
};
use weir_protocol::partition::{parse_partition, partition_name};

use super::Diagnosis;

/// A seek waits only for a thread of the client, and not for a broker.
const SEEK_TIMEOUT: Duration = Duration::from_secs(60);

/// An offset alone does not name a place: a new leader that lacks some records gives their offsets to others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The next to be read.
    pub offset: i64,
    /// A leader whose log held all that lies before the offset: mostly the one that wrote the last record.
    pub leader_epoch: Option<i32>,
}

/// By the partition's name.
pub type Positions = BTreeMap<String, Position>;

pub fn join(offsets: &BTreeMap<String, i64>, leader_epochs: &BTreeMap<String, i32>) -> Positions {
    let position = |name: &String, offset: i64| Position { offset, leader_epoch: leader_epochs.get(name).copied() };
    offsets.iter().map(|(name, offset)| (name.clone(), position(name, *offset))).collect()
}

/// Kafka writes -1 for an epoch that is not known.
pub fn known(leader_epoch: i32) -> Option<i32> {
    (leader_epoch >= 0).then_some(leader_epoch)
}

#[expect(unsafe_code, reason = "only librdkafka's own interface has this call")]
pub fn leader_epoch(message: &BorrowedMessage<'_>) -> Option<i32> {
    // SAFETY: the message is alive while it is borrowed, and the call only reads it.
    known(unsafe { raw::rd_kafka_message_leader_epoch(message.ptr()) })
}

/// Leaves out the partitions that have no offset.
#[expect(unsafe_code, reason = "only librdkafka's own interface has this call")]
pub fn from_list(list: &TopicPartitionList) -> Positions {
    let mut positions = Positions::new();
    for (index, element) in list.elements().iter().enumerate() {
        if let Offset::Offset(offset) = element.offset() {
            // SAFETY: the list has an element at this index, and the call only reads it.
            let epoch = unsafe { raw::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index)) };
            let name = partition_name(element.topic(), element.partition());
            positions.insert(name, Position { offset, leader_epoch: known(epoch) });
        }
    }
    positions
}

#[expect(unsafe_code, reason = "only librdkafka's own interface has this call")]
pub fn to_list(positions: &Positions) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (name, position) in positions {
        let Some((topic, partition)) = parse_partition(name) else { continue };
        list.add_partition(topic, partition).set_offset(Offset::Offset(position.offset))?;
        if let Some(epoch) = position.leader_epoch {
            // SAFETY: the last element has just been added, and nothing else borrows the list.
            unsafe { raw::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(list.count() - 1), epoch) };
        }
    }
    Ok(list)
}

/// Has a new consumer read from `positions`, once their leaders have confirmed them.
pub fn assign(consumer: &BaseConsumer<Diagnosis>, positions: &Positions) -> KafkaResult<()> {
    consumer.assign(&to_list(positions)?)?;
    // librdkafka checks an epoch after a seek and after a change of leader, but not after an assignment.
    let mut with_epochs = positions.clone();
    with_epochs.retain(|_, position| position.leader_epoch.is_some());
    if with_epochs.is_empty() {
        return Ok(());
    }
    let sought = consumer.seek_partitions(to_list(&with_epochs)?, SEEK_TIMEOUT)?;
    sought.elements().iter().try_for_each(|element| element.error())
}
