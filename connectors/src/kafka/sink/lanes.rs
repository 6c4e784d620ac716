//! Publishes staged output in transactions.
//!
//! A lane is a transactional id, and a consumer group of the same name whose one offset is the lane's marker. The name
//! comes from the checkpoint, never from a pod, so any executor can fence the lane and see what it has published.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerGroupMetadata},
    error::{KafkaResult, RDKafkaErrorCode},
    producer::Producer as _,
};
use weir_checkpoint::{
    Checkpoint,
    commit::{LaneStep, LaneWrite},
};
use weir_crds::KafkaSink;
use weir_kafka::{Config, Diagnosis, Endpoint, TRANSACTION_TIMEOUTS, bulk::Transactions};
use weir_protocol::{Error, Result, Trouble, refused, unavailable, wire::PublishRequest};

use super::{
    Encoder, MESSAGE_OVERHEAD, PART_BYTES,
    bulk::{Bulk, Refused},
    producer::{Client, Producer, Transactional},
    sizes::Sizes,
};
use crate::sink::{
    PublishError, Published, Sink, SinkContext, SinkReceipt, WritePosition, staged,
    staged::{Pairs, Stager},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ExactlyOnce {
    context: SinkContext,
    settings: KafkaSink,
    encoder: Encoder,
    checkpoint: Checkpoint,
    bulk: Arc<Bulk>,
    sizes: Arc<Mutex<Sizes>>,
    /// Lanes whose last delivery went well. One that failed is not put back.
    idle: Mutex<HashMap<u32, Lane>>,
}

struct Lane {
    name: String,
    lease: u64,
    write: LaneWrite,
    /// `None` before the fence, and while a call has it.
    writer: Option<Writer>,
}

enum Writer {
    Bulk(Box<Transactions>),
    /// With the lane's group.
    Plain(Arc<Producer>, Arc<ConsumerGroupMetadata>),
}

impl ExactlyOnce {
    pub fn new(context: SinkContext, settings: KafkaSink, encoder: Encoder, checkpoint: Checkpoint) -> Self {
        let context = context.publishing();
        let bulk = Bulk::new(&context, &settings);
        let sizes = Arc::new(Sizes::of(&settings).into());
        Self { context, settings, encoder, checkpoint, bulk, sizes, idle: Mutex::default() }
    }

    /// It never joins its group.
    fn consumer(&self, group: &str) -> Result<weir_kafka::Consumer> {
        let config = Config::new(Endpoint::of_sink(&self.settings), &[("retry.backoff.ms", "20".to_owned())]);
        // The marker is then read only once the transaction that a fence found in progress has ended.
        config.with("isolation.level", "read_committed").consumer(group).map_err(|error| self.context.error(error))
    }

    fn marker(&self, offset: Offset) -> TopicPartitionList {
        let mut marker = TopicPartitionList::new();
        let _ = marker.add_partition_offset(&self.settings.topic, 0, offset);
        marker
    }

    async fn fence(&self, lane: &str) -> Result<Writer, PublishError> {
        if let Some(access) = self.bulk.access() {
            let producer = self.bulk.producer(access);
            let lane = lane.to_owned();
            let fenced = self.in_bulk(move |_| Transactions::fence(producer, &lane)).await;
            return fenced.map(|transactions| Writer::Bulk(Box::new(transactions)));
        }
        let consumer = self.consumer(lane)?;
        let group = consumer.group_metadata().map(Arc::new).ok_or_else(|| unavailable!("the lane has no group"));
        weir_kafka::close(consumer);
        Ok(Writer::Plain(self.fence_plainly(lane).await?, group?))
    }

    async fn fence_plainly(&self, id: &str) -> Result<Arc<Producer>> {
        for timeout in TRANSACTION_TIMEOUTS {
            let producer =
                Producer::new(&self.context, &self.settings, &self.sizes, Some(Transactional { id, timeout }));
            let producer = Arc::new(producer.map_err(|error| self.context.error(error))?);
            let is_accepted = plainly(&producer, |client| match client.init_transactions(CALL_TIMEOUT) {
                Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::InvalidTransactionTimeout) => {
                    Ok(false)
                }
                result => result.map(|()| true),
            });
            if is_accepted.await? {
                return Ok(producer);
            }
        }
        Err(self
            .context
            .error(refused!("the broker allows no transaction of 10 s; raise its transaction.max.timeout.ms")))
    }

    async fn read_marker(&self, lane: &str) -> Result<u64> {
        let consumer = self.consumer(lane)?;
        let wanted = self.marker(Offset::Invalid);
        let diagnosis = Diagnosis::clone(consumer.context());
        let read = move || {
            let marker = read_marker(&consumer, wanted);
            // Its connection errors wait in its queue.
            while consumer.poll(Duration::ZERO).is_some() {}
            weir_kafka::close(consumer);
            marker
        };
        bounded(read).await.map_err(|cause| diagnosis.explain(cause))
    }

    async fn transact(
        &self,
        lane: &mut Lane,
        request: &PublishRequest,
        trouble: &mut Trouble,
    ) -> Result<u64, PublishError> {
        let mut writer = lane.writer.take().ok_or(PublishError::NeedsLease)?;
        if let Writer::Plain(producer, _) = &writer {
            plainly(producer, |client| client.begin_transaction()).await?;
        }
        let mut rejected = 0;
        let sequence = request.sequence as i64;
        let mut parts = staged::read_all(&self.checkpoint, request, self.context.buffer);
        while let Some((messages, _)) = parts.try_next().await? {
            writer = self.send(writer, messages, &mut rejected, trouble).await?;
        }
        self.context.deliver_rejections().await?;
        lane.writer = Some(match writer {
            Writer::Bulk(mut open) => {
                let commit = self.in_bulk(move |_| open.commit(sequence).map(|()| open));
                let transactions = self.bulk.watch(trouble, commit).await?;
                self.bulk.worked();
                Writer::Bulk(transactions)
            }
            Writer::Plain(producer, group) => {
                let marker = self.marker(Offset::Offset(sequence));
                let shared = group.clone();
                let commit = plainly(&producer, move |client| {
                    client.send_offsets_to_transaction(&marker, &shared, CALL_TIMEOUT)?;
                    client.commit_transaction(CALL_TIMEOUT)
                });
                trouble.watch(commit).await?;
                Writer::Plain(producer, group)
            }
        });
        Ok(rejected)
    }

    async fn send(
        &self,
        writer: Writer,
        messages: Vec<Pairs>,
        rejected: &mut u64,
        trouble: &mut Trouble,
    ) -> Result<Writer, PublishError> {
        match writer {
            Writer::Bulk(mut open) => {
                *rejected += self.bulk.reject_large(&messages)?;
                let send = self.in_bulk(move |bulk| Ok((Refused::new(open.send(bulk.fitting(&messages))?), open)));
                let (refused, open) = self.bulk.watch(trouble, send).await?;
                *rejected += self.bulk.reject_refused(&refused)?;
                Ok(Writer::Bulk(open))
            }
            Writer::Plain(producer, group) => {
                for messages in messages.chunks((self.context.buffer / (8_192 * MESSAGE_OVERHEAD)).max(1)) {
                    *rejected += producer.send(messages, trouble).await?;
                }
                Ok(Writer::Plain(producer, group))
            }
        }
    }

    /// After a failure, the next lease fences the lane, through librdkafka unless the failure is routine.
    async fn in_bulk<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Bulk) -> io::Result<T> + Send + 'static,
    ) -> Result<T, PublishError> {
        let bulk = self.bulk.clone();
        let result = tokio::task::spawn_blocking(move || call(&bulk)).await.unwrap_or_else(|crash| Err(crash.into()));
        result.inspect_err(|cause| self.bulk.failed(cause)).map_err(|_| PublishError::NeedsLease)
    }
}

async fn plainly<T: Send + 'static>(
    producer: &Arc<Producer>,
    call: impl FnOnce(&Client) -> KafkaResult<T> + Send + 'static,
) -> Result<T> {
    let shared = producer.clone();
    bounded(move || call(shared.client())).await.map_err(|cause| producer.passing(cause))
}

/// Not all of librdkafka's calls keep to their time-out. One that ends later does no harm: the next lease fences it.
async fn bounded<T: Send + 'static>(call: impl FnOnce() -> KafkaResult<T> + Send + 'static) -> Result<T> {
    let result = tokio::time::timeout(3 * CALL_TIMEOUT, tokio::task::spawn_blocking(call)).await;
    result.map_err(|_| unavailable!("no answer"))?.map_err(Error::unavailable)?.map_err(Error::unavailable)
}

#[async_trait]
impl Sink for ExactlyOnce {
    async fn write(&self, mut rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt> {
        let mut stager = Stager::new(&self.checkpoint, position, self.context.buffer.min(PART_BYTES), HashMap::new());
        let context = self.context.in_batch();
        let mut rejected = 0;
        while let Some(batch) = rows.try_next().await? {
            let (messages, rows) = self.encoder.encode(&context, batch, &mut rejected).await?;
            stager.add(messages, rows).await?;
        }
        Ok(SinkReceipt { staged: stager.finish().await?, rejected, ..SinkReceipt::default() })
    }

    async fn publish(&self, request: &PublishRequest) -> Result<Published, PublishError> {
        let idle = self.idle.lock().remove(&request.lane);
        let mut lane = idle.filter(|lane| lane.lease == request.lease).unwrap_or_else(|| Lane {
            name: format!("weir.{}.{}.{}", request.checkpoint, self.context.name, request.lane),
            lease: request.lease,
            write: LaneWrite::default(),
            writer: None,
        });
        // Going back to the bulk client takes a fence, and so a new lease.
        if matches!(lane.writer, Some(Writer::Plain(..))) && self.bulk.access().is_some() {
            return Err(PublishError::NeedsLease);
        }
        let mut trouble = self.context.trouble();
        let mut rejected = 0;
        loop {
            match lane.write.step(request.sequence) {
                LaneStep::Fence => {
                    lane.writer = Some(trouble.watch(self.fence(&lane.name)).await?);
                    lane.write.fenced();
                }
                LaneStep::ReadMarker => lane.write.marker_is(trouble.watch(self.read_marker(&lane.name)).await?),
                LaneStep::Transact => {
                    rejected = self.transact(&mut lane, request, &mut trouble).await?;
                    lane.write.marker_is(request.sequence);
                }
                LaneStep::Done => break,
            }
        }
        self.idle.lock().insert(request.lane, lane);
        Ok(Published { rejected, ..Published::default() })
    }
}

/// 0 for a lane that has published nothing.
fn read_marker(consumer: &BaseConsumer<Diagnosis>, wanted: TopicPartitionList) -> KafkaResult<u64> {
    let found = consumer.committed_offsets(wanted, CALL_TIMEOUT)?;
    found.elements().iter().try_fold(0, |_, element| {
        element.error()?;
        Ok(if let Offset::Offset(sequence) = element.offset() { sequence as u64 } else { 0 })
    })
}
