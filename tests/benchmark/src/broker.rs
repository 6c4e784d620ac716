//! Fills topics, and reads what engines write.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::executor::block_on;
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    message::BorrowedMessage,
    producer::{BaseProducer, BaseRecord, Producer},
};

pub const PARTITIONS: i32 = 8;
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Broker {
    pub address: String,
    /// The address of its listener for TLS, and the file of that one's certificate.
    pub tls: Option<(String, String)>,
}

/// It is deleted when it is dropped.
pub struct Topic<'a> {
    broker: &'a Broker,
    pub name: String,
    partitions: i32,
    codec: &'static str,
}

impl Broker {
    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address).set("log_level", "2");
        config
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.config().create()?)
    }

    /// Its messages have the broker's times.
    pub fn topic(&self, partitions: i32) -> Result<Topic<'_>> {
        let name = format!("benchmark-{}", weir_protocol::random_id());
        let topic =
            NewTopic::new(&name, partitions, TopicReplication::Fixed(1)).set("message.timestamp.type", "LogAppendTime");
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
        let admin = self.admin()?;
        // A broker that is still starting refuses it, and an attempt whose answer was lost may have made it.
        persist(|| match block_on(admin.create_topics([&topic], &options))?.remove(0) {
            Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => Ok(()),
            Err((_, code)) => Err(anyhow!("cannot make the topic {name}: {code}")),
        })?;
        // A producer that comes before the partitions have their leader waits for a second.
        let consumer = self.consumer(&name, partitions)?;
        for partition in 0..partitions {
            persist(|| consumer.fetch_watermarks(&name, partition, TIMEOUT).context("a new topic has no leader"))?;
        }
        Ok(Topic { broker: self, name, partitions, codec: "none" })
    }

    pub fn consumer(&self, topic: &str, partitions: i32) -> Result<BaseConsumer> {
        let mut config = self.config();
        config.set("group.id", "benchmark").set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        let consumer: BaseConsumer = config.set("fetch.queue.backoff.ms", "10").create()?;
        let mut all = TopicPartitionList::new();
        (0..partitions).try_for_each(|partition| all.add_partition_offset(topic, partition, Offset::Beginning))?;
        consumer.assign(&all)?;
        Ok(consumer)
    }
}

impl Topic<'_> {
    /// It is then filled with batches that are compressed in this way.
    pub fn compressed(mut self, codec: &'static str) -> Self {
        self.codec = codec;
        self
    }

    /// `next` writes a message. With a `rate`, they are spread over time.
    pub fn fill<T>(&self, records: u64, rate: Option<f64>, mut next: impl FnMut(&mut String) -> T) -> Result<()> {
        self.fill_with(records, rate, |index, message| {
            next(message);
            (index % self.partitions as u64) as i32
        })
    }

    /// `next` also gets the message's number, and returns its partition.
    pub fn fill_with(
        &self,
        records: u64,
        rate: Option<f64>,
        mut next: impl FnMut(u64, &mut String) -> i32,
    ) -> Result<()> {
        let mut text = String::new();
        self.fill_with_bytes(records, rate, |index, message| {
            text.clear();
            let partition = next(index, &mut text);
            message.extend_from_slice(text.as_bytes());
            Ok(partition)
        })
    }

    pub fn fill_with_bytes(
        &self,
        records: u64,
        rate: Option<f64>,
        mut next: impl FnMut(u64, &mut Vec<u8>) -> Result<i32>,
    ) -> Result<()> {
        let mut config = self.broker.config();
        let producer: BaseProducer =
            config.set("enable.idempotence", "true").set("compression.type", self.codec).create()?;
        let began = Instant::now();
        let mut message = Vec::new();
        for index in 0..records {
            if index % 100 == 0 {
                let due = Duration::from_secs_f64(rate.map_or(0.0, |rate| index as f64 / rate));
                std::thread::sleep(due.saturating_sub(began.elapsed()));
                producer.poll(Duration::ZERO);
            }
            message.clear();
            let partition = next(index, &mut message)?;
            while producer.send(BaseRecord::<(), _>::to(&self.name).partition(partition).payload(&message)).is_err() {
                producer.poll(Duration::from_millis(5));
            }
        }
        producer.flush(TIMEOUT).context("the broker does not take the input")
    }

    pub fn consumer(&self) -> Result<BaseConsumer> {
        self.broker.consumer(&self.name, self.partitions)
    }
}

impl Drop for Topic<'_> {
    fn drop(&mut self) {
        let _ = self.broker.admin().map(|admin| block_on(admin.delete_topics(&[&self.name], &AdminOptions::new())));
    }
}

fn persist<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed() < TIMEOUT => std::thread::sleep(Duration::from_millis(50)),
            result => return result,
        }
    }
}

/// The client also reports errors that it goes on to mend, such as a coordinator that is not yet there.
pub fn poll(consumer: &BaseConsumer) -> Result<Option<BorrowedMessage<'_>>> {
    match consumer.poll(Duration::from_millis(20)).transpose() {
        Err(KafkaError::MessageConsumption(code)) => {
            eprintln!("a consumer met: {code}");
            Ok(None)
        }
        result => Ok(result?),
    }
}

/// Hands over the messages that have come, and returns their number.
pub fn drain(consumer: &BaseConsumer, mut take: impl FnMut(&BorrowedMessage<'_>) -> Result<()>) -> Result<u64> {
    let mut messages = 0;
    while let Some(message) = poll(consumer)? {
        take(&message)?;
        messages += 1;
    }
    Ok(messages)
}
