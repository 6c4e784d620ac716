//! What the driver knows of a source across epochs: what it holds, its readers, and its rate.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use weir_checkpoint::commit::{PartitionMap, SnapshotPolicy};
use weir_connectors::tracker::{SourceBounds, Tracker};
use weir_crds::{Backpressure, Intake, JobSpec, Payload, SourceCapabilities, SourceConnector};
use weir_protocol::wire::{Assignment, Limit, to_reader::Message as Down};

use super::{assign::assign, members::Members, progress::SourceProgress};
use crate::{
    driver::report::PartitionFigures,
    rate::{RateControl, demand, share},
    steps::WatermarkReading,
};

/// The settings that are edited while a job runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Rates {
    backpressure: Backpressure,
    /// By source.
    per_partition: BTreeMap<String, f64>,
    pub(super) snapshots: SnapshotPolicy,
}

impl Rates {
    pub fn of(spec: &JobSpec) -> Self {
        let per_partition =
            spec.sources.iter().filter_map(|source| Some((source.name.clone(), partition_rate(source)?)));
        Self {
            backpressure: spec.backpressure.clone(),
            per_partition: per_partition.collect(),
            snapshots: SnapshotPolicy::of(spec),
        }
    }
}

fn partition_rate(source: &weir_crds::Source) -> Option<f64> {
    if let SourceConnector::Kafka(kafka) = &source.connector { kafka.max_rate_per_partition } else { None }
}

pub(super) struct Source {
    pub name: String,
    pub intake: Intake,
    pub payload: Payload,
    pub tracker: Arc<dyn Tracker>,
    pub survey: Option<Arc<SourceBounds>>,
    pub rate: RateControl,
    partition_rate: Option<f64>,
    /// Its limit left records behind in the last interval.
    pub is_throttled: bool,
    /// Partitions that wait for the others, since they are far ahead in event time.
    pub paused: BTreeSet<String>,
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
    /// The last that was worked out, which takes a pass over all files of a folder.
    backlog: Cell<Option<Backlog>>,
}

struct Backlog {
    survey: Arc<SourceBounds>,
    offsets: PartitionMap<i64>,
    records: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub records: u64,
    pub throttled_seconds: f64,
}

impl Source {
    pub fn new(spec: &JobSpec, settings: &weir_crds::Source, tracker: Arc<dyn Tracker>) -> Self {
        let SourceCapabilities { intake, payload, .. } = settings.connector.capabilities();
        Self {
            name: settings.name.clone(),
            intake,
            payload,
            tracker,
            survey: None,
            rate: RateControl::new(&spec.backpressure, spec.batch_interval.0)
                .with_cpu_limit(spec.readers.resources.cpu_limit()),
            partition_rate: partition_rate(settings),
            is_throttled: false,
            paused: BTreeSet::new(),
            ended: BTreeSet::new(),
            highest_limit: None,
            interval: spec.batch_interval.0,
            owners: BTreeMap::new(),
            usage: BTreeMap::new(),
            demands: BTreeMap::new(),
            carry: 0.0,
            backlog: Cell::default(),
        }
    }

    /// Records a second over all readers, when `present` are in the job.
    pub fn limit(&self, present: usize) -> Option<f64> {
        self.rate.limit(self.readers(present))
    }

    pub fn reconfigure(&mut self, rates: &Rates) {
        self.rate.reconfigure(&rates.backpressure);
        self.partition_rate = rates.per_partition.get(&self.name).copied();
    }

    /// A partition waits only if every step that reads it by event time would have it wait.
    pub fn pause_ahead(&mut self, readings: &BTreeMap<String, WatermarkReading>) {
        let wishes = readings.values().filter_map(|reading| reading.ahead.get(&self.name)).cloned();
        self.paused = wishes.reduce(|all, next| &all & &next).unwrap_or_default();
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
        if self.intake.needs_receiver() {
            self.is_throttled = longest > 0.0;
        }
        longest
    }

    /// The readers that take records of this source, when `present` are in the job.
    pub fn readers(&self, present: usize) -> usize {
        if self.intake.needs_receiver() {
            self.owners.values().collect::<BTreeSet<_>>().len()
        } else {
            present.min(self.partitions().unwrap_or(present))
        }
    }

    /// How many readers the source can keep busy, where there is a limit.
    pub fn partitions(&self) -> Option<usize> {
        if self.intake == Intake::SharedQueue || self.payload == Payload::Files {
            return None;
        }
        self.survey.as_ref().map(|survey| survey.partitions.len())
    }

    /// A receiver that joins with a connection keeps it, if that is still free.
    pub fn claim(&mut self, reader: &str, slot: &str) {
        self.owners.entry(slot.to_owned()).or_insert_with(|| reader.to_owned());
    }

    /// Shares the partitions among `readers`, and tells them if anything has changed. Returns whether it has.
    ///
    /// Every change starts all receivers of a replayable source afresh from the accepted offsets. Their blocks hold
    /// several partitions, so refusing one block of a partition that moved would leave gaps in the others.
    pub fn rebalance(
        &mut self,
        progress: &mut SourceProgress,
        readers: &[String],
        members: &mut Members,
        until_end: bool,
    ) -> bool {
        let partitions: Vec<String> = match (&self.survey, self.intake.replays()) {
            // A topic that has gone keeps its position, in case it has only been hidden.
            (Some(survey), true) if progress.processed.topic_pattern.is_some() => {
                progress.accepted.keys().filter(|name| survey.partitions.contains_key(*name)).cloned().collect()
            }
            (_, true) => progress.accepted.keys().cloned().collect(),
            (Some(survey), false) => {
                survey.partitions.keys().filter(|slot| !self.ended.contains(*slot)).cloned().collect()
            }
            (None, false) => return false,
        };
        let own_slots = || {
            readers.iter().filter(|reader| !self.ended.contains(*reader)).map(|reader| (reader.clone(), reader.clone()))
        };
        let owners = if self.intake == Intake::SharedQueue {
            own_slots().collect()
        } else {
            assign(&partitions, readers, &self.owners)
        };
        let brokers = self.survey.as_ref().map_or(0, |survey| survey.brokers);
        if readers.is_empty() || owners == self.owners && progress.generation > 0 {
            // With nobody to take them, partitions wait without an owner, and the next reader gets them all.
            self.owners.retain(|_, owner| readers.contains(owner));
            return false;
        }
        self.owners = owners;
        progress.generation += 1;
        for reader in readers {
            let own = self.owners.iter().filter(|(_, owner)| *owner == reader);
            let partitions: BTreeMap<String, i64> =
                own.map(|(name, _)| (name.clone(), progress.accepted.get(name).copied().unwrap_or_default())).collect();
            let mut leader_epochs = progress.accepted_epochs.clone();
            leader_epochs.retain(|name, _| partitions.contains_key(name));
            let mut ends = progress.processed.ends.as_ref().map(|ends| ends.offsets.clone()).unwrap_or_default();
            ends.retain(|name, _| partitions.contains_key(name));
            let source = self.name.clone();
            let generation = progress.generation;
            let schedule = progress.processed.schedule;
            members.tell_receiver(
                reader,
                Down::Assignment(Assignment {
                    source,
                    generation,
                    partitions,
                    leader_epochs,
                    schedule,
                    until_end,
                    brokers,
                    ends,
                }),
            );
        }
        true
    }

    /// Tells each reader its share of the rate. `open_batch` changes with each cut.
    pub fn send_limits(&mut self, members: &mut Members, open_batch: u64) {
        let readers: Vec<&String> = self.owners.values().collect::<BTreeSet<_>>().into_iter().collect();
        let total = self.rate.limit(readers.len());
        let settings = self.rate.settings();
        let demands: Vec<f64> =
            readers.iter().map(|reader| self.demands.get(*reader).copied().unwrap_or_default()).collect();
        let floor = if settings.enabled { settings.min_rate } else { f64::MAX };
        let ceiling = settings.max_rate.unwrap_or(f64::MAX);
        let shares = total.map(|total| share(total, &demands, floor.min(total / readers.len() as f64), ceiling));
        for (index, reader) in readers.iter().enumerate() {
            let rate = shares.as_ref().map(|shares| shares[index]);
            let quota = if settings.enabled {
                rate.map(|rate| (rate * self.interval.as_secs_f64()).ceil() as u64)
            } else {
                None
            };
            let source = self.name.clone();
            let held = self.paused.iter().cloned().collect();
            members.tell_receiver(reader, Down::Limit(Limit { source, rate, quota, open_batch, held }));
        }
        self.highest_limit = total.map(|total| total.max(self.highest_limit.unwrap_or_default()));
    }

    /// The records that the next batch may take by range.
    pub fn range_quota(&mut self, readers: usize) -> u64 {
        let Some(rate) = self.limit(readers) else { return u64::MAX };
        let records = rate * self.interval.as_secs_f64() + self.carry;
        self.carry = records.fract();
        records as u64
    }

    /// The records that lie beyond `offsets`, where that is known.
    pub fn backlog(&self, offsets: &PartitionMap<i64>) -> Option<u64> {
        let survey = self.survey.clone()?;
        let last = self.backlog.take().filter(|last| last.survey == survey && last.offsets == *offsets);
        let records = last.map_or_else(|| survey.backlog(offsets), |last| last.records);
        self.backlog.set(Some(Backlog { survey, offsets: offsets.clone(), records }));
        records
    }

    /// Files are none: they may be very many, and are read one after another.
    pub fn partition_figures(&self, offsets: &PartitionMap<i64>) -> Vec<PartitionFigures> {
        let survey = self.survey.iter().filter(|_| self.intake.replays() && self.payload != Payload::Files);
        let figures = survey.flat_map(|survey| survey.partitions.iter()).map(|(name, bounds)| {
            let offset = offsets.get(name).copied().unwrap_or(bounds.start);
            PartitionFigures {
                name: name.clone(),
                reader: self.owners.get(name).cloned(),
                offset,
                lag: bounds.end.map(|end| (end - offset).max(0)),
                is_paused: self.paused.contains(name),
            }
        });
        figures.collect()
    }

    /// Whether nothing is left beyond `progress`'s position, and nothing more is due.
    pub fn is_read_to_end(&self, progress: &SourceProgress) -> bool {
        self.survey.as_ref().is_some_and(|survey| match self.intake {
            Intake::SharedQueue => !self.ended.is_empty() && self.owners.keys().all(|slot| self.ended.contains(slot)),
            Intake::Slots => survey.partitions.keys().all(|slot| self.ended.contains(slot)),
            Intake::Partitioned => !survey.continues && self.backlog(&progress.accepted) == Some(0),
            Intake::Ranged => !survey.continues && self.backlog(&progress.processed.offsets) == Some(0),
        })
    }
}
