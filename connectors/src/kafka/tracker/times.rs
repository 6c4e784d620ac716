//! Finds each partition's first record at or after a time. Its calls block.
//!
//! The brokers' index only says where to begin reading: it also finds aborted records, and transactions' markers, which
//! bear the time of the commit however old the records are. Usually the first record that is read is the answer.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{Message as _, Offset, TopicPartitionList, consumer::Consumer as _, error::KafkaError};
use weir_crds::{KafkaSource, StartFrom};
use weir_kafka::{Config, Consumer, Endpoint};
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

/// A partition's answer lies from `next` to `limit`, and is `limit` if no record before that is late enough.
#[derive(Clone, Copy)]
struct Search {
    next: i64,
    limit: i64,
}

impl Search {
    fn is_over(self) -> bool {
        self.next >= self.limit
    }
}

pub(super) struct TimeFinder {
    config: Config,
    group: String,
    /// For a backfill: it sees past open transactions.
    uncommitted: Option<Brokers>,
    /// By time and partition.
    searches: Mutex<BTreeMap<i64, BTreeMap<String, Search>>>,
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
        let endpoint = endpoint.with("isolation.level", "read_uncommitted");
        let ends_at_time = matches!(settings.end(), Ok(Some(StartFrom::UnixMillis(_))));
        let uncommitted = ends_at_time.then(|| Brokers::new(endpoint, group.clone())).transpose()?;
        Ok(Self { config, group, uncommitted, searches: Mutex::default() })
    }

    /// A start at an open transaction loses nothing, so it does not wait for one.
    pub fn starts(&self, brokers: &Brokers, partitions: &[String], at: StartFrom) -> Result<Offsets> {
        self.find(brokers, brokers, partitions, at)
    }

    /// An open transaction may hide records from before the time, so this waits for those that it first saw.
    pub fn ends(&self, brokers: &Brokers, partitions: &[String], at: StartFrom) -> Result<Offsets> {
        self.find(brokers, self.uncommitted.as_ref().unwrap_or(brokers), partitions, at)
    }

    pub fn forget(&self) {
        self.searches.lock().clear();
    }

    /// No answer lies beyond the ends that `limiting` gives at the first call.
    fn find(&self, brokers: &Brokers, limiting: &Brokers, partitions: &[String], at: StartFrom) -> Result<Offsets> {
        let StartFrom::UnixMillis(time) = at else { return brokers.offsets(partitions, at) };
        let mut all = self.searches.lock();
        let searches = all.entry(time).or_default();
        let limits = limiting.offsets(partitions, StartFrom::Latest)?;
        let readable = brokers.offsets(partitions, StartFrom::Latest)?;
        // Retention may have passed a search, which the index then moves on.
        for (name, next) in brokers.offsets(partitions, at)? {
            let limit = limits.get(&name).copied().unwrap_or(next);
            let search = searches.entry(name).or_insert(Search { next, limit });
            search.next = search.next.max(next);
        }

        let mut by_topic: BTreeMap<&str, Vec<i32>> = BTreeMap::new();
        let can_go_on = |name: &&String| {
            searches.get(*name).is_some_and(|search| !search.is_over() && readable.get(*name) > Some(&search.next))
        };
        for (topic, number) in partitions.iter().filter(can_go_on).filter_map(|name| parse_partition(name)) {
            by_topic.entry(topic).or_default().push(number);
        }
        for (topic, numbers) in by_topic {
            let consumer = self.config.consumer(&self.group)?;
            let outcome = Reading { consumer: &consumer, topic, time, readable: &readable }.run(numbers, searches);
            weir_kafka::close(consumer);
            outcome?;
        }

        let asked = partitions.iter().filter_map(|name| Some((name, searches.get(name)?)));
        let answer = |(name, search): (&String, &Search)| {
            if search.is_over() {
                return Ok((name.clone(), search.limit));
            }
            let (next, time) = (search.next, Timestamp(time));
            Err(unavailable!(
                "{name} has an open transaction at offset {next}, which may hide records from before {time}; the \
                 backfill waits until it is committed or aborted"
            ))
        };
        asked.map(answer).collect()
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
    /// Reads until each of these partitions has its answer, or has no more to give.
    fn run(&self, numbers: Vec<i32>, searches: &mut BTreeMap<String, Search>) -> Result<()> {
        let mut open: BTreeMap<i32, String> =
            numbers.into_iter().map(|number| (number, partition_name(self.topic, number))).collect();
        let starts = open.iter().filter_map(|(number, name)| Some((*number, searches.get(name)?.next)));
        self.consumer.assign(&self.list(starts)?).map_err(Error::unavailable)?;
        let (began, mut failure) = (Instant::now(), None);
        while let Some(first) = open.values().next() {
            if began.elapsed() > TURN {
                let (Search { next, limit }, time) = (searches[first], Timestamp(self.time));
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
                Some((offset, time)) if time >= Some(self.time) => {
                    *search = Search { next: offset, limit: search.limit.min(offset) };
                }
                Some((offset, _)) => search.next = offset + 1,
                None => search.next = search.next.max(self.readable[name]),
            }
            if search.is_over() || record.is_none() {
                self.consumer.pause(&self.list([(number, search.next)])?).map_err(Error::unavailable)?;
                open.remove(&number);
            }
        }
        Ok(())
    }

    fn list(&self, offsets: impl IntoIterator<Item = (i32, i64)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (number, offset) in offsets {
            list.add_partition_offset(self.topic, number, Offset::Offset(offset)).map_err(Error::internal)?;
        }
        Ok(list)
    }
}
