//! The driver's side of a Kafka source.

mod brokers;
mod client;
mod epochs;
mod group;
mod lag;
mod reach;
mod resets;
mod sample;
mod times;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use weir_checkpoint::commit::Progress;
use weir_crds::{Job, KafkaSource, OnDataLoss};
use weir_protocol::{Result, data_loss, partition::parse_partition};

pub use self::lag::LagShares;
pub(super) use self::reach::{reach_sink, reach_source};
pub(crate) use self::sample::sample;
use self::{client::Client, epochs::Epochs, group::Committer};
use super::{ranges::KafkaOrder, source::Range};
use crate::{
    ranges::FetchOrder,
    tracker::{Comparison, FetchBudget, Ranges, Rewind, SourceBounds, Tracker, blocking},
};

pub(super) struct KafkaTracker {
    job: Job,
    client: Arc<Client>,
    epochs: Arc<Epochs>,
    shares: Mutex<LagShares>,
}

impl KafkaTracker {
    pub fn new(job: &Job, source: &str, settings: &KafkaSource) -> Result<Self> {
        let client = Client::new(job, source, settings)?;
        let epochs = Epochs::new(job, settings);
        Ok(Self { job: job.clone(), client: Arc::new(client), epochs: Arc::new(epochs), shares: Mutex::default() })
    }
}

/// A topic that a pattern has matched may go, once it is read.
fn check_read(progress: &Progress, is_gone: impl Fn(&str) -> bool) -> Result<()> {
    for (name, end) in progress.seen_ends.iter().filter(|(name, _)| is_gone(name)) {
        if let Some(offset) = progress.offsets.get(name).filter(|offset| *offset < end) {
            return Err(data_loss!(
                "{name} is gone, with its offsets {offset} to {} unread; set onDataLoss: Continue to go on without them",
                end - 1
            ));
        }
    }
    Ok(())
}

#[async_trait]
impl Tracker for KafkaTracker {
    async fn begin(&self, mut stored: Progress, rewind: Option<Rewind<'_>>) -> Result<Progress> {
        if rewind.is_some() {
            stored.leader_epochs.clear();
        }
        let client = self.client.clone();
        let rewind = rewind.map(|rewind| (rewind.id.to_owned(), rewind.to));
        let epochs = self.epochs.clone();
        blocking(move || Ok(epochs.complete(client.begin(stored, rewind)?))).await
    }

    async fn compare(&self, stored: &Progress, begun: &Progress) -> Result<Comparison> {
        let settings = &self.client.settings;
        let own = Committer::of(&self.job);
        let mut comparison = Comparison { group: self.job.kafka_group(settings), ..Comparison::default() };
        for (partition, found) in group::offsets(&self.job, settings, begun.offsets.keys().cloned().collect()).await? {
            match stored.offsets.get(&partition) {
                None => comparison.begins_midway |= found.offset > 0,
                Some(offset) if found.offset <= *offset => {}
                Some(_) if found.committer.is_some_and(|committer| committer.is_rival_of(&own)) => {
                    comparison.overtaken.push((partition, found.offset));
                }
                Some(_) => comparison.goes_back = true,
            }
        }
        Ok(comparison)
    }

    async fn survey(&self, from: &Progress) -> Result<SourceBounds> {
        let client = self.client.clone();
        let ends = from.ends.clone();
        let mut survey = blocking(move || client.survey(ends.as_ref())).await?;
        if !self.epochs.has_audited() {
            let epochs = self.epochs.clone();
            let from = from.clone();
            let survey = survey.clone();
            blocking(move || epochs.audit(&from, &survey)).await?;
        }
        survey.continues = self.epochs.has_unsound();
        Ok(survey)
    }

    fn reconcile(&self, progress: &Progress, survey: &SourceBounds) -> Result<Option<Progress>> {
        self.epochs.note(progress);
        let is_new =
            |(topic, id): &(&String, &String)| progress.topic_ids.get(*topic).is_some_and(|known| known != *id);
        let new: Vec<&String> = survey.topic_ids.iter().filter(is_new).map(|(topic, _)| topic).collect();
        let is_of_new =
            |name: &str| parse_partition(name).is_some_and(|(topic, _)| new.iter().any(|new| *new == topic));
        let fails = self.client.settings.on_data_loss == OnDataLoss::Fail;
        if fails {
            check_read(progress, |name| is_of_new(name) || !survey.partitions.contains_key(name))?;
        }
        let Some(topic) = new.first() else { return Ok(None) };
        if fails && progress.topic_pattern.is_none() {
            return Err(data_loss!(
                "the topic {topic} was deleted and recreated, so the job's offsets mean nothing in it; set onDataLoss: \
                 Continue to read it from its beginning"
            ));
        }
        let mut progress = progress.clone();
        progress.seen_ends.retain(|name, _| !is_of_new(name));
        progress.offsets.retain(|name, _| !is_of_new(name));
        progress.leader_epochs.retain(|name, _| !is_of_new(name));
        let starts = survey.partitions.iter().filter(|(name, _)| is_of_new(name));
        progress.offsets.extend(starts.map(|(name, bounds)| (name.clone(), bounds.start)));
        progress.topic_ids.extend(survey.topic_ids.clone());
        Ok(Some(progress))
    }

    async fn acknowledge(&self, progress: &Progress) -> Result<()> {
        let client = self.client.clone();
        let progress = progress.clone();
        blocking(move || client.commit(&progress.offsets, &progress.leader_epochs)).await
    }

    /// A partition stays with one executor for as long as the readers and the partitions stay the same.
    async fn cut(&self, from: &Progress, survey: &SourceBounds, budget: FetchBudget) -> Result<Option<Ranges>> {
        // The survey may be a second old. If the brokers are away, it says so, and this batch takes nothing.
        let client = self.client.clone();
        let surveyed = survey.partitions.clone();
        let ends = from.ends.clone();
        let Ok(partitions) = blocking(move || client.with_ends(surveyed, ends.as_ref())).await else { return Ok(None) };
        let mut ranges: Vec<Range> = Vec::new();
        for (name, bounds) in &partitions {
            let leader_epoch = from.leader_epochs.get(name).copied();
            let limit = from.ends.as_ref().and_then(|ends| ends.offsets.get(name).copied());
            let from = from.offsets.get(name).copied().unwrap_or(bounds.start);
            ranges.push(Range {
                partition: name.clone(),
                from,
                leader_epoch,
                end: bounds.end.unwrap_or(from),
                records: 0,
                limit,
            });
        }
        let lag =
            |range: &Range| if survey.paused.contains(&range.partition) { 0 } else { (range.end - range.from).max(0) };
        let lags: Vec<(&str, u64)> = ranges.iter().map(|range| (range.partition.as_str(), lag(range) as u64)).collect();
        let quotas = self.shares.lock().divide(budget.records, &lags, budget.per_partition);
        let held_back = lags.iter().zip(&quotas).any(|((_, lag), quota)| quota < lag);
        ranges.iter_mut().zip(quotas).for_each(|(range, quota)| range.records = quota);
        let orders = (0..budget.readers).map(|peer| {
            let ranges = ranges.iter().skip(peer).step_by(budget.readers).cloned().collect();
            (
                peer,
                FetchOrder::new(&KafkaOrder {
                    ranges,
                    brokers: survey.brokers,
                    bytes: budget.bytes / budget.readers as u64,
                }),
            )
        });
        let mut progress = from.clone();
        survey.note_topics(&mut progress);
        Ok(Some(Ranges { orders: orders.collect(), progress, held_back }))
    }
}
