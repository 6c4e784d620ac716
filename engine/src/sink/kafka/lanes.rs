//! Publishes staged output in transactions.
//!
//! A lane is a transactional id, and a consumer group of the same name whose one offset is the lane's marker. The name
//! comes from the checkpoint, never from a pod, so any executor can fence the lane and see what it has published.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use datafusion::{common::Result, execution::SendableRecordBatchStream};
use futures::TryStreamExt;
use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::KafkaResult,
    producer::Producer as _,
};
use weir_crds::{KafkaSink, SinkFormat};
use weir_protocol::{
    Checkpoint, Trouble,
    commit::{LaneStep, LaneWrite},
    wire::PublishRequest,
};
use weir_receiver::kafka::{self, Diagnosis};

use super::{MESSAGE_OVERHEAD, messages, producer::Producer};
use crate::{
    plan::Receipt,
    sink::{
        Outlet, Sink, SinkError, Turn,
        staged::{self, Stager},
    },
};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ExactlyOnce {
    outlet: Outlet,
    settings: KafkaSink,
    format: SinkFormat,
    checkpoint: Checkpoint,
    /// Lanes whose last delivery went well. One that failed is not put back.
    idle: Mutex<HashMap<u32, Lane>>,
}

struct Lane {
    lease: u64,
    write: LaneWrite,
    clients: Arc<Clients>,
}

struct Clients {
    producer: Producer,
    /// Reads the marker. It never joins its group.
    consumer: BaseConsumer<Diagnosis>,
}

impl ExactlyOnce {
    pub fn new(outlet: Outlet, settings: KafkaSink, format: SinkFormat, checkpoint: Checkpoint) -> Self {
        Self { outlet: outlet.publishing(), settings, format, checkpoint, idle: Mutex::default() }
    }

    fn open_lane(&self, request: &PublishRequest) -> Result<Lane, SinkError> {
        let name = format!("weir.{}.{}.{}", request.checkpoint, self.outlet.name, request.lane);
        let fatal = |cause: String| SinkError::Fatal(self.outlet.failure(cause));
        let producer = Producer::new(&self.outlet, &self.settings, Some(&name)).map_err(fatal)?;
        let mut config =
            kafka::config(&self.settings.brokers, &[("retry.backoff.ms", "20".to_owned())], &self.settings.properties);
        // The marker is then read only once the transaction that a fence found in progress has ended.
        config.set("isolation.level", "read_committed");
        let consumer = kafka::consumer(config, &name).map_err(fatal)?;
        Ok(Lane {
            lease: request.lease,
            write: LaneWrite::default(),
            clients: Arc::new(Clients { producer, consumer }),
        })
    }

    fn marker(&self, offset: Offset) -> TopicPartitionList {
        let mut marker = TopicPartitionList::new();
        let _ = marker.add_partition_offset(&self.settings.topic, 0, offset);
        marker
    }

    async fn transact(&self, lane: &Lane, request: &PublishRequest, trouble: &mut Trouble) -> Result<u64, SinkError> {
        lane.call(|clients| clients.producer.client().begin_transaction()).await?;
        let mut rejected = 0;
        for file in &request.parts {
            let (messages, _) = staged::read(&self.checkpoint, file).await?;
            let per_send = (self.outlet.buffer / (8_192 * MESSAGE_OVERHEAD)).max(1);
            for messages in messages.chunks(per_send) {
                rejected += lane.clients.producer.send(messages, trouble).await?;
            }
        }
        self.outlet.deliver_rejections().await?;
        let marker = self.marker(Offset::Offset(request.sequence as i64));
        let commit = lane.call(move |Clients { producer, consumer }| {
            let group = consumer.group_metadata().ok_or(rdkafka::error::KafkaError::Canceled)?;
            producer.client().send_offsets_to_transaction(&marker, &group, CALL_TIMEOUT)?;
            producer.client().commit_transaction(CALL_TIMEOUT)
        });
        trouble.watch(commit).await.map(|()| rejected)
    }
}

impl Lane {
    /// The client's transaction calls block.
    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Clients) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T, SinkError> {
        let clients = self.clients.clone();
        let result = tokio::task::spawn_blocking(move || {
            // The consumer's connection errors would otherwise pile up in its queue.
            while clients.consumer.poll(Duration::ZERO).is_some() {}
            call(&clients)
        });
        let producer = &self.clients.producer;
        // Not all of them keep to their time-out. One that ends later does no harm, since the next lease fences it.
        let result = tokio::time::timeout(3 * CALL_TIMEOUT, result).await.map_err(|_| producer.passing("no answer"))?;
        result.map_err(|error| producer.passing(error))?.map_err(|error| producer.passing(error))
    }

    fn close(self) {
        tokio::task::spawn_blocking(move || drop(self));
    }
}

#[async_trait]
impl Sink for ExactlyOnce {
    async fn write(&self, mut rows: SendableRecordBatchStream, turn: Turn) -> Result<Receipt> {
        let mut stager = Stager::new(&self.checkpoint, turn, self.outlet.buffer, HashMap::new());
        while let Some(batch) = rows.try_next().await? {
            let messages = messages(&self.settings, self.format, &batch).map_err(|error| self.outlet.error(error))?;
            stager.add(messages, batch.num_rows()).await?;
        }
        Ok(Receipt { staged: stager.finish().await?, ..Receipt::default() })
    }

    async fn publish(&self, request: &PublishRequest) -> Result<u64, SinkError> {
        let idle = self.idle.lock().remove(&request.lane);
        let mut lane = match idle {
            Some(lane) if lane.lease == request.lease => lane,
            stale => {
                stale.into_iter().for_each(Lane::close);
                self.open_lane(request)?
            }
        };
        let (mut trouble, mut rejected) = (self.outlet.trouble(), 0);
        let result = async {
            loop {
                match lane.write.step(request.sequence) {
                    LaneStep::Fence => {
                        trouble
                            .watch(lane.call(|clients| clients.producer.client().init_transactions(CALL_TIMEOUT)))
                            .await?;
                        lane.write.fenced();
                    }
                    LaneStep::ReadMarker => {
                        let wanted = self.marker(Offset::Invalid);
                        let marker =
                            trouble.watch(lane.call(move |clients| read_marker(&clients.consumer, wanted))).await?;
                        lane.write.marker_is(marker);
                    }
                    LaneStep::Transact => {
                        rejected = self.transact(&lane, request, &mut trouble).await?;
                        lane.write.marker_is(request.sequence);
                    }
                    LaneStep::Done => return Ok(()),
                }
            }
        };
        let result = result.await;
        if result.is_ok() {
            self.idle.lock().insert(request.lane, lane);
        } else {
            lane.close();
        }
        result.map(|()| rejected)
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
