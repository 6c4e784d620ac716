//! The names of partitions, in assignments, commits and watermarks.

/// A generator's rows are dealt to this many partitions, which are named by their numbers.
pub const GENERATOR_PARTITIONS: i64 = 64;

/// The name of a Kafka partition.
pub fn partition_name(topic: &str, partition: i32) -> String {
    format!("{topic}/{partition}")
}

pub fn parse_partition(name: &str) -> Option<(&str, i32)> {
    let (topic, partition) = name.rsplit_once('/')?;
    Some((topic, partition.parse().ok()?))
}
