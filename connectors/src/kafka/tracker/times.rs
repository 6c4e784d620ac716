//! Finds each partition's first committed record at or after a time. Its calls block.
//!
//! The brokers' index only says where to begin reading, though the first record there is usually the answer:
//!
//! - It also finds aborted records, and transactions' markers, which bear the time of the commit however old the
//!   records are.
//! - It looks in one segment only, and finds nothing if that one's match was deleted or compacted away. So "nothing" is
//!   believed only if the partition's last records agree.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rdkafka::{Message as _, TopicPartitionList, consumer::Consumer as _, error::KafkaError};
use weir_crds::{KafkaSource, StartFrom};
use weir_kafka::{Config, Consumer, Endpoint, positions};
use weir_protocol::{
    Error, Result, Timestamp,
    partition::{parse_partition, partition_name},
    unavailable,
};

use super::brokers::{Brokers, Offsets};

/// A call that has read for this long says how far it has come, and the next goes on from there.
const TURN: Duration = Duration::from_secs(8);
/// Small, since the driver has little memory.
const FETCH_KIBIBYTES: usize = 256;
/// The offsets at a partition's end by which the index is checked.
const TAIL: i64 = 200;

/// A partition's answer lies from `next` to `limit`, and is `limit` if no record before that is late enough.
#[derive(Clone, Copy)]
struct Search {
    next: i64,
    limit: i64,
    /// Set while the last records are read to check the index.
    check: Option<Check>,
}

#[derive(Clone, Copy)]
struct Check {
    earliest: i64,
    has_record: bool,
}

impl Search {
    fn new(indexed: Option<i64>, earliest: i64, readable: i64, limit: i64) -> Self {
        let next = indexed.unwrap_or(readable.min(limit) - TAIL).max(earliest);
        let check = (indexed.is_none() && next > earliest).then_some(Check { earliest, has_record: false });
        Self { next, limit, check }
    }

    fn is_over(self) -> bool {
        self.next >= self.limit
    }

    /// Returns whether the record after this one is wanted.
    fn take(&mut self, offset: i64, is_late_enough: bool) -> bool {
        if offset >= self.limit {
            self.reach(self.limit);
            return false;
        }
        if is_late_enough {
            match self.check.take() {
                Some(check) => self.next = check.earliest,
                None => (self.next, self.limit) = (offset, offset),
            }
            return false;
        }
        self.check = self.check.map(|check| Check { has_record: true, ..check });
        self.next = offset + 1;
        !self.is_over()
    }

    /// There is no further record before `end`.
    fn reach(&mut self, end: i64) {
        self.next = match self.check.take() {
            Some(Check { earliest, has_record: false }) => earliest,
            _ => self.next.max(end),
        };
    }
}

/// Keeps its progress from one call to the next.
pub(super) struct TimeFinder {
    config: Config,
    /// It sees past open transactions, which may hide records from before the time.
    uncommitted: Brokers,
    /// By time and partition.
    searches: BTreeMap<i64, BTreeMap<String, Search>>,
}

impl TimeFinder {
    pub fn new(settings: &KafkaSource, group: String) -> Result<Self> {
        let endpoint = Endpoint::of_source(settings);
        let defaults = [
            ("fetch.wait.max.ms", 10),
            ("fetch.queue.backoff.ms", 1),
            // librdkafka takes the size of a fetch from these two.
            ("queued.max.messages.kbytes", FETCH_KIBIBYTES),
            ("message.max.bytes", FETCH_KIBIBYTES << 10),
        ];
        let config = Config::new(endpoint.clone(), &defaults.map(|(key, value)| (key, value.to_string())))
            .with("enable.partition.eof", "true");
        let uncommitted = Brokers::new(endpoint.with("isolation.level", "read_uncommitted"), group)?;
        Ok(Self { config, uncommitted, searches: BTreeMap::new() })
    }

    /// No answer lies beyond the ends that the first call saw, so it waits only for transactions that were open then.
    pub fn find(&mut self, brokers: &Brokers, partitions: &[String], time: i64) -> Result<Offsets> {
        // The ends come first, so that a record that arrives between the calls is not passed over.
        let limits = self.uncommitted.offsets(partitions, StartFrom::Latest)?;
        let readable = brokers.offsets(partitions, StartFrom::Latest)?;
        let indexed = brokers.offsets(partitions, StartFrom::UnixMillis(time))?;
        let searches = self.searches.entry(time).or_default();
        for (name, earliest) in brokers.offsets(partitions, StartFrom::Earliest)? {
            let Some((readable, limit)) = readable.get(&name).zip(limits.get(&name)) else { continue };
            let new = Search::new(indexed.get(&name).copied(), earliest, *readable, *limit);
            let search = searches.entry(name).or_insert(new);
            // Retention may have passed it since the last call.
            search.next = search.next.max(earliest);
        }

        let can_go_on = |searches: &BTreeMap<String, Search>, name: &String| {
            searches.get(name).is_some_and(|search| !search.is_over() && readable.get(name) > Some(&search.next))
        };
        loop {
            let mut open =
                partitions.iter().filter(|name| can_go_on(searches, name)).filter_map(|name| parse_partition(name));
            let Some((topic, first)) = open.next() else { break };
            let numbers = open.filter(|(other, _)| *other == topic).map(|(_, number)| number).chain([first]).collect();
            let consumer = self.config.consumer(&brokers.group)?;
            let outcome = Reading { consumer: &consumer, topic, time, readable: &readable }.run(numbers, searches);
            weir_kafka::close(consumer);
            outcome?;
        }

        let answer = |(name, search): (&String, &Search)| {
            if search.is_over() {
                return Ok((name.clone(), search.limit));
            }
            let (next, time) = (search.next, Timestamp(time));
            Err(unavailable!(
                "{name} has an open transaction at offset {next}, which may hide records from before {time}; the job \
                 waits until it is committed or aborted"
            ))
        };
        partitions.iter().filter_map(|name| searches.get_key_value(name)).map(answer).collect()
    }
}

/// Of one topic, since the news of a partition's end names none.
struct Reading<'a> {
    consumer: &'a Consumer,
    topic: &'a str,
    time: i64,
    /// Where committed records ended before the reading began.
    readable: &'a Offsets,
}

impl Reading<'_> {
    /// Reads until each of these partitions has its answer, has no more to give, or has to begin elsewhere.
    fn run(&self, numbers: Vec<i32>, searches: &mut BTreeMap<String, Search>) -> Result<()> {
        let mut open: BTreeMap<i32, String> =
            numbers.into_iter().map(|number| (number, partition_name(self.topic, number))).collect();
        let starts = open.values().filter_map(|name| Some((name.clone(), searches.get(name)?.next))).collect();
        self.consumer.assign(&list(&starts)?).map_err(Error::unavailable)?;
        let (began, mut failure) = (Instant::now(), None);
        while let Some(first) = open.values().next() {
            if began.elapsed() > TURN {
                let (Search { next, limit, .. }, time) = (searches[first], Timestamp(self.time));
                return Err(failure.unwrap_or_else(|| {
                    unavailable!("{first} is searched record by record for {time}, at offset {next} of {limit}")
                }));
            }
            let (number, record) = match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => (record.partition(), Some((record.offset(), record.timestamp().to_millis()))),
                Some(Err(KafkaError::PartitionEOF(number))) => (number, None),
                Some(Err(error)) => {
                    failure = Some(self.consumer.context().explain(error));
                    continue;
                }
                None => continue,
            };
            let Some(name) = open.get(&number) else { continue };
            let Some(search) = searches.get_mut(name) else { continue };
            match record {
                Some((offset, time)) if search.take(offset, time >= Some(self.time)) => continue,
                Some(_) => {}
                None => search.reach(self.readable[name]),
            }
            self.consumer.pause(&list(&[(name.clone(), search.next)].into())?).map_err(Error::unavailable)?;
            open.remove(&number);
        }
        Ok(())
    }
}

fn list(offsets: &Offsets) -> Result<TopicPartitionList> {
    positions::to_list(&positions::join(offsets, &BTreeMap::new())).map_err(Error::internal)
}
