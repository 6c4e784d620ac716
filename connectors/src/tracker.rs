//! The driver's side of each source connector: where a source starts, what it holds, and how it is acknowledged.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use weir_checkpoint::commit::{PartitionMap, Progress};
use weir_crds::StartFrom;
use weir_protocol::{Result, Timestamp};

use crate::ranges::FetchOrder;

/// An error is named in the job's status, and the call is made again, unless a method says otherwise.
#[async_trait]
pub trait Tracker: Send + Sync {
    /// The position to start from, given what the checkpoint has, if anything.
    async fn begin(&self, stored: Progress, _rewind: Option<Rewind<'_>>) -> Result<Progress> {
        Ok(stored)
    }

    /// Holds a start against what was last acknowledged to the source. `stored` is what the checkpoint has, and `begun`
    /// what [`Self::begin`] has made of it.
    async fn compare(&self, _stored: &Progress, _begun: &Progress) -> Result<Comparison> {
        Ok(Comparison::default())
    }

    /// What the source holds now. `from` is a position that `begin` gave.
    async fn survey(&self, from: &Progress) -> Result<SourceBounds>;

    /// Where to go on from, if `survey` shows that `progress` has lost its meaning. It does no I/O, and
    /// an error stops the job.
    fn reconcile(&self, _progress: &Progress, _survey: &SourceBounds) -> Result<Option<Progress>> {
        Ok(None)
    }

    /// Tells the source that everything before `progress` is committed and published.
    async fn acknowledge(&self, _progress: &Progress) -> Result<()> {
        Ok(())
    }

    /// For a source that executors read by range: says what each is to fetch. An error stops the job.
    async fn cut(&self, _from: &Progress, _survey: &SourceBounds, _budget: FetchBudget) -> Result<Option<Ranges>> {
        Ok(None)
    }

    /// For a source that reads its partitions one after another: orders for the first records of some that are wanted,
    /// and that `from` has not finished.
    fn previews(&self, _from: &Progress, _is_wanted: &dyn Fn(&str) -> bool) -> Vec<(String, FetchOrder)> {
        Vec::new()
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

/// What a consumer group's offsets say about a start.
#[derive(Debug, Default)]
pub struct Comparison {
    pub group: String,
    /// The checkpoint has no position in some partition, so the source takes the group's, and passes over records.
    pub begins_midway: bool,
    /// The partitions that the same job has read further, under another checkpoint, with their offsets.
    pub overtaken: Vec<(String, i64)>,
    /// The group is ahead for some other reason, as after a restore from a backup.
    pub goes_back: bool,
}

/// What a survey has found in a source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceBounds {
    pub partitions: PartitionMap<Bounds>,
    /// More is certain to come, so reaching the ends is not the end of the source.
    pub continues: bool,
    /// For offsets that count bytes: about how many make a record.
    pub bytes_per_record: Option<f64>,
    /// For Kafka: how many brokers there are, and the topics' ids.
    pub brokers: u32,
    pub topic_ids: BTreeMap<String, String>,
    /// The driver sets this for a cut: the partitions that should give nothing.
    pub paused: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// Where a partition that the job has not seen before starts.
    pub start: i64,
    /// `None` where the source cannot tell.
    pub end: Option<i64>,
    /// Of a file.
    pub written_at: Option<Timestamp>,
}

impl SourceBounds {
    /// Keeps the ids of the topics that have appeared.
    pub fn note_topics(&self, progress: &mut Progress) {
        for (topic, id) in &self.topic_ids {
            if !progress.topic_ids.contains_key(topic) {
                progress.topic_ids.insert(topic.clone(), id.clone());
            }
        }
        if progress.topic_pattern.is_some() {
            let ends = self.partitions.iter().filter_map(|(name, bounds)| Some((name.clone(), bounds.end?)));
            progress.seen_ends.extend(ends);
        }
    }

    /// The records that lie beyond `offsets`.
    pub fn backlog(&self, offsets: &PartitionMap<i64>) -> Option<u64> {
        let mut offset_of = offsets.in_order();
        let left = |(name, bounds): (&String, &Bounds)| {
            Some((bounds.end? - offset_of(name).unwrap_or(&bounds.start)).max(0) as f64)
        };
        let left: f64 = self.partitions.iter().map(left).sum::<Option<f64>>()?;
        Some((left / self.bytes_per_record.unwrap_or(1.0)).ceil() as u64)
    }
}

/// How much one batch may take of a source that is read by range.
#[derive(Clone, Copy, Debug)]
pub struct FetchBudget {
    pub records: u64,
    pub bytes: u64,
    pub readers: usize,
    /// The most records of one partition.
    pub per_partition: f64,
}

#[derive(Debug)]
pub struct Ranges {
    /// Each with the index of the peer that is to carry it out.
    pub orders: Vec<(usize, FetchOrder)>,
    /// The position that their results add to.
    pub progress: Progress,
    /// More was there than the budget allowed.
    pub held_back: bool,
}

/// A source that is no more to the driver than a number of connections to share out.
pub(crate) struct Instances(pub i32);

#[async_trait]
impl Tracker for Instances {
    async fn survey(&self, _: &Progress) -> Result<SourceBounds> {
        let partitions = (0..self.0).map(|slot| (slot.to_string(), Bounds::default())).collect();
        Ok(SourceBounds { partitions, ..SourceBounds::default() })
    }
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
