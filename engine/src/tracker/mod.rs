//! The driver's side of each source connector: where a source starts, what it holds, and how it is acknowledged.

mod file;
mod generator;
pub mod group;
mod kafka;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use weir_crds::{Job, Source, SourceConnector, StartFrom};
use weir_protocol::commit::Progress;

use crate::executor::Order;

/// An error is named in the job's status, and the call is made again, unless a method says otherwise.
#[async_trait]
pub trait Tracker: Send + Sync {
    /// The position to start from, given what the checkpoint has, if anything.
    async fn begin(&self, stored: Progress, _rewind: Option<Rewind<'_>>) -> Result<Progress, String> {
        Ok(stored)
    }

    /// What the source holds now. `from` is a position that `begin` gave.
    async fn survey(&self, from: &Progress) -> Result<Extent, String>;

    /// Where to go on from, if `extent` shows that `progress` has lost its meaning. An error stops the job.
    fn reconcile(&self, _progress: &Progress, _extent: &Extent) -> Result<Option<Progress>, String> {
        Ok(None)
    }

    /// Tells the source that everything before `progress` is committed and published.
    async fn acknowledge(&self, _progress: &Progress) -> Result<(), String> {
        Ok(())
    }

    /// For a source that executors read by range: says what each is to fetch. An error stops the job.
    async fn cut(&self, _from: &Progress, _extent: &Extent, _appetite: Appetite) -> Result<Option<Ranges>, String> {
        Ok(None)
    }

    /// The last cut gave this many records, and moved the offsets by this much.
    fn note_fetch(&self, _records: u64, _offsets: u64) {}
}

/// A reset that outranks the stored position. Without a checkpoint it is offered at every start.
#[derive(Clone, Copy, Debug)]
pub struct Rewind<'a> {
    pub id: &'a str,
    pub to: StartFrom,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extent {
    pub partitions: BTreeMap<String, Bounds>,
    /// More is certain to come, so reaching the ends is not the end of the source.
    pub continues: bool,
    /// For offsets that count bytes: about how many make a record.
    pub bytes_per_record: Option<f64>,
    /// For Kafka: how many brokers there are, and the topics' ids.
    pub brokers: u32,
    pub topic_ids: BTreeMap<String, String>,
    /// The driver sets this for a cut: the partitions that should give nothing.
    pub held: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// Where a partition that the job has not seen before starts.
    pub start: i64,
    /// `None` where the source cannot tell.
    pub end: Option<i64>,
}

impl Extent {
    /// The records that lie beyond `offsets`.
    pub fn backlog(&self, offsets: &BTreeMap<String, i64>) -> Option<u64> {
        let left = |(name, bounds): (&String, &Bounds)| {
            Some((bounds.end? - offsets.get(name).unwrap_or(&bounds.start)).max(0) as f64)
        };
        let left: f64 = self.partitions.iter().map(left).sum::<Option<f64>>()?;
        Some((left / self.bytes_per_record.unwrap_or(1.0)).ceil() as u64)
    }
}

/// How much one batch may take of a source that is read by range.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    pub records: u64,
    pub bytes: u64,
    pub readers: usize,
    /// The most records of one partition.
    pub per_partition: f64,
}

#[derive(Debug)]
pub struct Ranges {
    /// Each with the index of the peer that is to carry it out.
    pub orders: Vec<(usize, Order)>,
    /// The position that their results add to.
    pub progress: Progress,
    /// More was there than the appetite allowed.
    pub held_back: bool,
}

/// Connects to nothing yet. With `until_end`, the job stops once its sources are read.
pub fn open(job: &Job, source: &Source, until_end: bool) -> Result<Arc<dyn Tracker>, String> {
    Ok(match &source.connector {
        SourceConnector::Kafka(settings) => Arc::new(kafka::Kafka::new(job, &source.name, settings)?),
        SourceConnector::Generator(settings) => Arc::new(settings.clone()),
        SourceConnector::Socket(settings) => Arc::new(Instances(settings.instances)),
        SourceConnector::Exec(settings) => Arc::new(Instances(settings.instances)),
        SourceConnector::Pubsub(_) => Arc::new(Instances(0)),
        SourceConnector::File(settings) => Arc::new(file::Files::open(settings, until_end)?),
    })
}

/// A source that is no more to the driver than a number of connections to share out.
struct Instances(i32);

#[async_trait]
impl Tracker for Instances {
    async fn survey(&self, _: &Progress) -> Result<Extent, String> {
        let partitions = (0..self.0).map(|slot| (slot.to_string(), Bounds::default())).collect();
        Ok(Extent { partitions, ..Extent::default() })
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
