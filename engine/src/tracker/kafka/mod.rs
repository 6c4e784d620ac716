//! The driver's side of a Kafka source.

mod client;
mod epochs;
mod resets;
mod topic_ids;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use weir_crds::{Job, KafkaSource, OnDataLoss};
use weir_protocol::commit::Progress;
use weir_receiver::{kafka::parse_partition, source::kafka::Range};

use self::{client::Client, epochs::Epochs};
use super::{Appetite, Extent, Ranges, Rewind, Tracker, blocking};
use crate::{executor::Order, rate::LagShares};

pub(super) struct Kafka {
    client: Arc<Client>,
    epochs: Arc<Epochs>,
    shares: Mutex<LagShares>,
}

impl Kafka {
    pub fn new(job: &Job, source: &str, settings: &KafkaSource) -> Result<Self, String> {
        let (client, epochs) = (Client::new(job, source, settings)?, Epochs::new(job, settings));
        Ok(Self { client: Arc::new(client), epochs: Arc::new(epochs), shares: Mutex::default() })
    }
}

#[async_trait]
impl Tracker for Kafka {
    async fn begin(&self, mut stored: Progress, rewind: Option<Rewind<'_>>) -> Result<Progress, String> {
        if rewind.is_some() {
            stored.leader_epochs.clear();
        }
        let (client, rewind) = (self.client.clone(), rewind.map(|rewind| (rewind.id.to_owned(), rewind.to)));
        let epochs = self.epochs.clone();
        blocking(move || Ok(epochs.complete(client.begin(stored, rewind)?))).await
    }

    async fn survey(&self, from: &Progress) -> Result<Extent, String> {
        let client = self.client.clone();
        let mut extent = blocking(move || client.survey()).await?;
        if !self.epochs.has_audited() {
            let (epochs, from, extent) = (self.epochs.clone(), from.clone(), extent.clone());
            blocking(move || epochs.audit(&from, &extent)).await?;
        }
        extent.continues = self.epochs.has_unsound();
        Ok(extent)
    }

    fn reconcile(&self, progress: &Progress, extent: &Extent) -> Result<Option<Progress>, String> {
        self.epochs.note(progress);
        let is_new =
            |(topic, id): &(&String, &String)| progress.topic_ids.get(*topic).is_some_and(|known| known != *id);
        let new: Vec<&String> = extent.topic_ids.iter().filter(is_new).map(|(topic, _)| topic).collect();
        let Some(topic) = new.first() else { return Ok(None) };
        if self.client.settings.on_data_loss == OnDataLoss::Fail {
            return Err(format!(
                "the topic {topic} was deleted and made anew, so the job's offsets mean nothing in it; set onDataLoss: \
                 Continue to read it from its beginning"
            ));
        }
        let (mut progress, is_of_new) = (progress.clone(), |name: &str| {
            parse_partition(name).is_some_and(|(topic, _)| new.iter().any(|new| *new == topic))
        });
        progress.offsets.retain(|name, _| !is_of_new(name));
        progress.leader_epochs.retain(|name, _| !is_of_new(name));
        let starts = extent.partitions.iter().filter(|(name, _)| is_of_new(name));
        progress.offsets.extend(starts.map(|(name, bounds)| (name.clone(), bounds.start)));
        progress.topic_ids.extend(extent.topic_ids.clone());
        Ok(Some(progress))
    }

    async fn acknowledge(&self, progress: &Progress) -> Result<(), String> {
        let (client, progress) = (self.client.clone(), progress.clone());
        blocking(move || client.commit(&progress.offsets, &progress.leader_epochs)).await
    }

    /// A partition stays with one executor for as long as the readers and the partitions stay the same.
    async fn cut(&self, from: &Progress, extent: &Extent, appetite: Appetite) -> Result<Option<Ranges>, String> {
        // The survey may be a second old. If the brokers are away, it says so, and this batch takes nothing.
        let (client, surveyed) = (self.client.clone(), extent.partitions.clone());
        let Ok(partitions) = blocking(move || client.with_ends(surveyed)).await else { return Ok(None) };
        let mut ranges: Vec<Range> = Vec::new();
        for (name, bounds) in partitions {
            let leader_epoch = from.leader_epochs.get(&name).copied();
            let from = from.offsets.get(&name).copied().unwrap_or(bounds.start);
            ranges.push(Range { partition: name, from, leader_epoch, end: bounds.end.unwrap_or(from), records: 0 });
        }
        let lag =
            |range: &Range| if extent.held.contains(&range.partition) { 0 } else { (range.end - range.from).max(0) };
        let lags: Vec<(&str, u64)> = ranges.iter().map(|range| (range.partition.as_str(), lag(range) as u64)).collect();
        let quotas = self.shares.lock().divide(appetite.records, &lags, appetite.per_partition);
        let held_back = lags.iter().zip(&quotas).any(|((_, lag), quota)| quota < lag);
        ranges.iter_mut().zip(quotas).for_each(|(range, quota)| range.records = quota);
        let orders = (0..appetite.readers).map(|peer| {
            let ranges = ranges.iter().skip(peer).step_by(appetite.readers).cloned().collect();
            (peer, Order::Kafka { ranges, brokers: extent.brokers, bytes: appetite.bytes / appetite.readers as u64 })
        });
        Ok(Some(Ranges { orders: orders.collect(), progress: from.clone(), held_back }))
    }
}
