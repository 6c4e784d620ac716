//! Writes Kafka topics: at once, or staged and then in transactions.

mod bulk;
mod lanes;
mod messages;
mod producer;
mod sizes;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::{arrow::array::Array, execution::SendableRecordBatchStream};
use futures::{StreamExt, TryStreamExt, future::try_join, stream::Fuse};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_checkpoint::Checkpoint;
use weir_crds::KafkaSink;
use weir_kafka::bulk::{Idempotent, Message};
use weir_protocol::{Backoff, ErrorKind, Result};

pub(super) use self::messages::Encoder;
use self::{bulk::Bulk, producer::Producer, sizes::Sizes};
use crate::sink::{Sink, SinkContext, SinkReceipt, WritePosition, staged::Pairs};

/// What the client holds for a queued message, beside its bytes.
const MESSAGE_OVERHEAD: usize = 200;
const ABOVE_PROPERTY: &str = "it is larger than the property message.max.bytes";
const ABOVE_TOPIC_LIMIT: &str = "it is larger than the topic's max.message.bytes";
const OUTSIDE_TOPIC_TIMES: &str =
    "its timestamp is further from the present than the topic's message.timestamp.before.max.ms or after.max.ms allows";
/// The most that is staged in one part, or sent while the next is encoded. More would only hold memory.
const PART_BYTES: usize = 4 << 20;

pub(super) fn open(
    context: SinkContext,
    settings: &KafkaSink,
    encoder: Encoder,
    staging: Option<Checkpoint>,
) -> Box<dyn Sink> {
    let settings = settings.clone();
    match staging {
        Some(checkpoint) => Box::new(lanes::ExactlyOnce::new(context, settings, encoder, checkpoint)),
        None => Box::new(AtLeastOnce {
            bulk: Bulk::new(&context, &settings),
            idle: Mutex::default(),
            producer: Mutex::default(),
            sizes: Arc::new(Sizes::of(&settings).into()),
            context,
            settings,
            encoder,
        }),
    }
}

/// Returns how many they are.
fn reject_all<'a>(context: &SinkContext, mut messages: impl Iterator<Item = Message<'a>>, reason: &str) -> Result<u64> {
    messages.try_fold(0, |count, Message { key, value, .. }| {
        context.reject(key, value.unwrap_or_default(), reason).map(|()| count + 1)
    })
}

struct AtLeastOnce {
    context: SinkContext,
    settings: KafkaSink,
    encoder: Encoder,
    bulk: Arc<Bulk>,
    /// As many as have been at work at once.
    idle: Mutex<Vec<Idempotent>>,
    producer: Mutex<Option<Arc<Producer>>>,
    sizes: Arc<Mutex<Sizes>>,
}

impl AtLeastOnce {
    /// Encodes the next rows. There are no more if it gives nothing.
    async fn gather(
        &self,
        rows: &mut Fuse<SendableRecordBatchStream>,
        receipt: &mut SinkReceipt,
    ) -> Result<Vec<Pairs>> {
        let mut gathered = Vec::new();
        let mut bytes = 0;
        while bytes < (self.context.buffer / 2).min(PART_BYTES)
            && let Some(batch) = rows.try_next().await?
        {
            receipt.written += batch.num_rows() as u64;
            let (pairs, _) = self.encoder.encode(&self.context, batch, &mut receipt.rejected).await?;
            bytes += pairs.bytes() + pairs.values.len() * MESSAGE_OVERHEAD;
            gathered.push(pairs);
        }
        Ok(gathered)
    }

    /// Sends until the broker has acknowledged everything, and returns how many records were refused.
    async fn deliver(&self, messages: Vec<Pairs>) -> Result<u64> {
        if messages.iter().all(|pairs| pairs.values.is_empty()) {
            return Ok(0);
        }
        let Some(access) = self.bulk.access() else { return self.deliver_plainly(&messages).await };
        let mut rejected = self.bulk.reject_large(&messages)?;
        let producer = self.idle.lock().pop().unwrap_or_else(|| Idempotent::new(self.bulk.producer(access)));
        // The thread outlives a batch that is rolled back, and must not go on writing behind the next.
        let bulk = self.bulk.clone();
        let abandoned = CancellationToken::new();
        let _guard = abandoned.clone().drop_guard();
        let sent = tokio::task::spawn_blocking(move || bulk.send(producer, &messages, &abandoned));
        let sent = self.bulk.watch(&mut self.context.trouble(), sent).await;
        let sent = sent.map_err(|error| self.context.error(error))?;
        rejected += self.bulk.reject_refused(&sent.refused)?;
        match sent.rest {
            Ok(producer) => {
                self.idle.lock().push(producer);
                self.producer.lock().take();
            }
            Err(unsent) => {
                self.idle.lock().clear();
                rejected += self.deliver_plainly(&[*unsent]).await?;
            }
        }
        Ok(rejected)
    }

    async fn deliver_plainly(&self, messages: &[Pairs]) -> Result<u64> {
        let mut trouble = self.context.trouble();
        let mut backoff = Backoff::quick();
        loop {
            let producer = match &mut *self.producer.lock() {
                Some(producer) => producer.clone(),
                none => {
                    let fresh = Producer::new(&self.context, &self.settings, &self.sizes, None);
                    none.insert(Arc::new(fresh.map_err(|cause| self.context.error(cause))?)).clone()
                }
            };
            match producer.send(messages, &mut trouble).await {
                Ok(rejected) => {
                    trouble.clear();
                    return Ok(rejected);
                }
                Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                    trouble.raise(cause);
                    // A new client has nothing queued, and has forgotten whatever the old one was stuck on.
                    self.producer.lock().take();
                }
                Err(failure) => return Err(failure),
            }
            tokio::time::sleep(backoff.delay()).await;
        }
    }
}

#[async_trait]
impl Sink for AtLeastOnce {
    async fn write(&self, rows: SendableRecordBatchStream, _: WritePosition) -> Result<SinkReceipt> {
        let mut rows = rows.fuse();
        let mut receipt = SinkReceipt::default();
        let mut gathered = self.gather(&mut rows, &mut receipt).await?;
        while !gathered.is_empty() {
            let refused;
            (refused, gathered) = try_join(self.deliver(gathered), self.gather(&mut rows, &mut receipt)).await?;
            receipt.rejected += refused;
        }
        receipt.written -= receipt.rejected;
        Ok(receipt)
    }
}
