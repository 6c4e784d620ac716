//! What the driver knows of a source across epochs: its extent, its readers, and its rate.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use weir_crds::{Backpressure, Job, JobSpec, SourceConnector};
use weir_protocol::wire::{Assignment, Limit, to_reader::Message as Down};

use super::{assign::assign, feed::Feed, roster::Roster};
use crate::{
    event::Reading,
    rate::{RateControl, demand, share},
    tracker::{self, Extent, Tracker},
};

/// The settings that are edited while a job runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Rates {
    backpressure: Backpressure,
    /// By source.
    per_partition: BTreeMap<String, f64>,
}

impl Rates {
    pub fn of(spec: &JobSpec) -> Self {
        let per_partition =
            spec.sources.iter().filter_map(|source| Some((source.name.clone(), partition_rate(source)?)));
        Self { backpressure: spec.backpressure.clone(), per_partition: per_partition.collect() }
    }
}

fn partition_rate(source: &weir_crds::Source) -> Option<f64> {
    if let SourceConnector::Kafka(kafka) = &source.connector { kafka.max_rate_per_partition } else { None }
}

pub(super) struct Source {
    pub name: String,
    pub replays: bool,
    pub has_receivers: bool,
    /// Every reader has a connection of its own, named after it.
    is_on_every_reader: bool,
    /// Whether a partition is read by one reader at a time. A file can be shared.
    has_partitions: bool,
    pub tracker: Arc<dyn Tracker>,
    pub extent: Option<Arc<Extent>>,
    pub rate: RateControl,
    partition_rate: Option<f64>,
    /// Its limit left records behind in the last interval.
    pub is_throttled: bool,
    /// Partitions that wait for the others, since they are far ahead in event time.
    pub held: BTreeSet<String>,
    /// Slots that have been read to their end.
    pub ended: BTreeSet<String>,
    /// The highest limit under which the open batch has admitted records.
    pub highest_limit: Option<f64>,
    interval: Duration,
    /// Each partition's reader.
    owners: BTreeMap<String, String>,
    /// What each reader has taken since the last tick.
    usage: BTreeMap<String, Usage>,
    /// Records a second that each reader would like.
    demands: BTreeMap<String, f64>,
    /// The fraction of a record that earlier ranges left over.
    carry: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub records: u64,
    pub throttled_seconds: f64,
}

impl Source {
    pub fn new(job: &Job, settings: &weir_crds::Source, until_end: bool) -> Result<Self, String> {
        Ok(Self {
            name: settings.name.clone(),
            replays: settings.connector.replays(),
            has_receivers: settings.connector.needs_receiver(),
            is_on_every_reader: matches!(settings.connector, SourceConnector::Pubsub(_)),
            has_partitions: !matches!(settings.connector, SourceConnector::Pubsub(_) | SourceConnector::File(_)),
            tracker: tracker::open(job, settings, until_end)
                .map_err(|cause| format!("source {}: {cause}", settings.name))?,
            extent: None,
            rate: RateControl::new(&job.spec.backpressure, job.spec.batch_interval.0),
            partition_rate: partition_rate(settings),
            is_throttled: false,
            held: BTreeSet::new(),
            ended: BTreeSet::new(),
            highest_limit: None,
            interval: job.spec.batch_interval.0,
            owners: BTreeMap::new(),
            usage: BTreeMap::new(),
            demands: BTreeMap::new(),
            carry: 0.0,
        })
    }

    pub fn reconfigure(&mut self, rates: &Rates) {
        self.rate.reconfigure(&rates.backpressure);
        self.partition_rate = rates.per_partition.get(&self.name).copied();
    }

    /// A partition waits only if every step that reads it by event time would have it wait.
    pub fn hold(&mut self, readings: &BTreeMap<String, Reading>) {
        let wishes = readings.values().filter_map(|reading| reading.ahead.get(&self.name)).cloned();
        self.held = wishes.reduce(|all, next| &all & &next).unwrap_or_default();
    }

    /// The most records of one partition in a batch.
    pub fn partition_quota(&self) -> f64 {
        self.partition_rate.map_or(f64::MAX, |rate| rate * self.interval.as_secs_f64())
    }

    pub fn usage(&mut self, reader: &str) -> &mut Usage {
        self.usage.entry(reader.to_owned()).or_default()
    }

    /// Closes an interval's account, and returns the longest that any reader was throttled in it.
    pub fn tick(&mut self) -> f64 {
        let usage = std::mem::take(&mut self.usage);
        let demand =
            |usage: &Usage| demand(usage.records as f64 / self.interval.as_secs_f64(), usage.throttled_seconds > 0.0);
        self.demands = usage.iter().map(|(reader, usage)| (reader.clone(), demand(usage))).collect();
        let longest = usage.values().map(|usage| usage.throttled_seconds).fold(0.0, f64::max);
        self.is_throttled = if self.has_receivers { longest > 0.0 } else { self.is_throttled };
        longest
    }

    /// The readers that take records of this source, when `present` are in the job.
    pub fn readers(&self, present: usize) -> usize {
        if self.has_receivers {
            self.owners.values().collect::<BTreeSet<_>>().len()
        } else {
            present.min(self.partitions().unwrap_or(present))
        }
    }

    /// How many readers the source can keep busy, where there is a limit.
    pub fn partitions(&self) -> Option<usize> {
        self.extent.as_ref().filter(|_| self.has_partitions).map(|extent| extent.partitions.len())
    }

    /// A receiver that joins with a connection keeps it, if that is still free.
    pub fn claim(&mut self, reader: &str, slot: &str) {
        self.owners.entry(slot.to_owned()).or_insert_with(|| reader.to_owned());
    }

    /// Shares the partitions among `readers`, and tells them if anything has changed. Returns whether it has.
    ///
    /// Every change starts all receivers of a replayable source afresh from the accepted offsets. Their blocks hold
    /// several partitions, so refusing one block of a partition that moved would leave gaps in the others.
    pub fn rebalance(&mut self, feed: &mut Feed, readers: &[String], roster: &Roster, until_end: bool) -> bool {
        let partitions: Vec<String> = match (&self.extent, self.replays) {
            (_, true) => feed.accepted.keys().cloned().collect(),
            (Some(extent), false) => {
                extent.partitions.keys().filter(|slot| !self.ended.contains(*slot)).cloned().collect()
            }
            (None, false) => return false,
        };
        let own_slots = || {
            readers.iter().filter(|reader| !self.ended.contains(*reader)).map(|reader| (reader.clone(), reader.clone()))
        };
        let owners =
            if self.is_on_every_reader { own_slots().collect() } else { assign(&partitions, readers, &self.owners) };
        let brokers = self.extent.as_ref().map_or(0, |extent| extent.brokers);
        if readers.is_empty() || owners == self.owners && feed.generation > 0 {
            // With nobody to take them, partitions wait without an owner, and the next reader gets them all.
            self.owners.retain(|_, owner| readers.contains(owner));
            return false;
        }
        self.owners = owners;
        feed.generation += 1;
        for reader in readers {
            let own = self.owners.iter().filter(|(_, owner)| *owner == reader);
            let partitions: BTreeMap<String, i64> =
                own.map(|(name, _)| (name.clone(), feed.accepted.get(name).copied().unwrap_or_default())).collect();
            let mut leader_epochs = feed.accepted_epochs.clone();
            leader_epochs.retain(|name, _| partitions.contains_key(name));
            let (source, generation, schedule) = (self.name.clone(), feed.generation, feed.processed.schedule);
            roster.tell_receiver(
                reader,
                Down::Assignment(Assignment {
                    source,
                    generation,
                    partitions,
                    leader_epochs,
                    schedule,
                    until_end,
                    brokers,
                }),
            );
        }
        true
    }

    /// Tells each reader its share of the rate. `open_batch` changes with each cut.
    pub fn publish_limits(&mut self, roster: &Roster, open_batch: u64) {
        let readers: Vec<&String> = self.owners.values().collect::<BTreeSet<_>>().into_iter().collect();
        let (total, settings) = (self.rate.limit(readers.len()), self.rate.settings());
        let demands: Vec<f64> =
            readers.iter().map(|reader| self.demands.get(*reader).copied().unwrap_or_default()).collect();
        let floor = if settings.enabled { settings.min_rate } else { f64::MAX };
        let shares = total.map(|total| share(total, &demands, floor, settings.max_rate.unwrap_or(f64::MAX)));
        for (index, reader) in readers.iter().enumerate() {
            let rate = shares.as_ref().map(|shares| shares[index]);
            let quota =
                rate.filter(|_| settings.enabled).map(|rate| (rate * self.interval.as_secs_f64()).ceil() as u64);
            let (source, held) = (self.name.clone(), self.held.iter().cloned().collect());
            roster.tell_receiver(reader, Down::Limit(Limit { source, rate, quota, open_batch, held }));
        }
        self.highest_limit = total.map(|total| total.max(self.highest_limit.unwrap_or_default()));
    }

    /// The records that the next batch may take by range.
    pub fn range_quota(&mut self, readers: usize) -> u64 {
        let Some(rate) = self.rate.limit(self.readers(readers)) else { return u64::MAX };
        let records = rate * self.interval.as_secs_f64() + self.carry;
        self.carry = records.fract();
        records as u64
    }

    /// Whether nothing is left beyond `feed`'s position, and nothing more is due.
    pub fn is_read_to_end(&self, feed: &Feed) -> bool {
        self.extent.as_ref().is_some_and(|extent| match (self.replays, self.has_receivers) {
            _ if self.is_on_every_reader => {
                !self.ended.is_empty() && self.owners.keys().all(|slot| self.ended.contains(slot))
            }
            (false, _) => extent.partitions.keys().all(|slot| self.ended.contains(slot)),
            (true, true) => !extent.continues && extent.backlog(&feed.accepted) == Some(0),
            (true, false) => !extent.continues && extent.backlog(&feed.processed.offsets) == Some(0),
        })
    }
}
