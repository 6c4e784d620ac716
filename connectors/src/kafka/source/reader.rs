//! What both Kafka modes share: the positions, and the client that reads from them for now.

use std::{io, time::Instant};

use weir_crds::{
    Job, KafkaSource, Source,
    fetch::{FetchPlan, Spread},
};
use weir_kafka::{Endpoint, audit::Auditor, bulk::BulkFallback};
use weir_protocol::{Result, Subject};

use super::{
    appender::{BlockAppender, Share},
    bulk,
    bulk::Bulk,
    librdkafka,
    librdkafka::Librdkafka,
    recovery::Recovery,
};
use crate::source::ReadError;

pub(super) enum Client {
    Bulk(Bulk),
    Librdkafka(Librdkafka),
}

pub(super) enum Failure {
    Bulk(io::Error),
    Librdkafka(ReadError),
    /// librdkafka cannot read on from a position, or would skip a batch.
    Doubt(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Bulk(error)
    }
}

impl From<ReadError> for Failure {
    fn from(error: ReadError) -> Self {
        Self::Librdkafka(error)
    }
}

pub(super) struct Reader {
    pub appender: BlockAppender,
    pub plan: FetchPlan,
    pub client: Option<Client>,
    pub recovery: Recovery,
    fallback: BulkFallback,
    group: String,
    settings: KafkaSource,
}

impl Reader {
    pub fn new(job: &Job, source: &Source, settings: &KafkaSource, share: &Share) -> Result<Self> {
        let subject = Subject::Source(source.name.clone());
        let spread = Spread { brokers: share.brokers.into(), partitions: share.positions.len() as u64 };
        let plan = FetchPlan::of(&job.spec, settings, spread);
        let group = job.kafka_group(settings);
        let auditor = Auditor::new(librdkafka::config(settings, plan), &settings.brokers, &group);
        Ok(Self {
            appender: BlockAppender::new(job, source, settings, share)?,
            plan,
            client: None,
            recovery: Recovery::new(auditor, &source.name, settings.on_data_loss, job.spec.batch_interval.0),
            fallback: BulkFallback::new(subject, Endpoint::of_source(settings), &bulk::PROPERTIES),
            group,
            settings: settings.clone(),
        })
    }

    /// Runs `read` with the bulk client if it may, and else, or once that has stepped aside, with librdkafka.
    pub fn read(
        &mut self,
        mut read: impl FnMut(&mut Client, &mut BlockAppender) -> Result<(), Failure>,
    ) -> Result<(), ReadError> {
        loop {
            self.recovery.settle(&mut self.appender)?;
            let mut client = self.connect().map_err(ReadError::fatal)?;
            match read(&mut client, &mut self.appender) {
                Ok(()) => {
                    if matches!(&client, Client::Bulk(bulk) if bulk.has_heard_from_all()) {
                        self.fallback.worked();
                    }
                    self.client = Some(client);
                    return Ok(());
                }
                Err(Failure::Librdkafka(error)) => {
                    match client {
                        Client::Librdkafka(old) if old.has_old_credentials() => weir_kafka::close(old),
                        client => self.client = Some(client),
                    }
                    self.fallback.postpone(Instant::now());
                    return Err(error);
                }
                Err(Failure::Doubt(cause)) => {
                    weir_kafka::close(client);
                    self.recovery.doubt(cause);
                }
                Err(Failure::Bulk(cause)) => std::thread::sleep(self.fallback.failed(&cause, Instant::now())),
            }
        }
    }

    fn connect(&mut self) -> Result<Client> {
        while !matches!(self.client, Some(Client::Bulk(_)))
            && let Some(access) = self.fallback.access(Instant::now())
        {
            match Bulk::connect(&access, &self.settings, self.plan, &self.appender) {
                Ok(bulk) => {
                    if let Some(librdkafka) = self.client.replace(Client::Bulk(bulk)) {
                        weir_kafka::close(librdkafka);
                    }
                }
                Err(cause) => std::thread::sleep(self.fallback.failed(&cause, Instant::now())),
            }
        }
        let librdkafka = || Librdkafka::connect(&self.settings, &self.group, self.plan, &self.appender);
        self.client.take().map_or_else(|| librdkafka().map(Client::Librdkafka), Ok)
    }
}
