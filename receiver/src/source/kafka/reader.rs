//! What both Kafka modes share: the positions, and the client that reads from them for now.

use std::io;

use weir_crds::{
    Job, KafkaSource, Source,
    fetch::{FetchPlan, Spread},
};

use super::{
    bulk::{self, Bulk},
    plain::{self, Plain},
    recovery::Recovery,
    taker::Taker,
};
use crate::{
    kafka::{self, audit::Auditor, bulk::Shortcut, positions::Positions},
    source::ReadError,
};

pub(super) enum Client {
    Bulk(Bulk),
    Plain(Plain),
}

pub(super) enum Failure {
    Bulk(io::Error),
    Plain(ReadError),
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
        Self::Plain(error)
    }
}

pub(super) struct Reader {
    pub taker: Taker,
    pub plan: FetchPlan,
    pub client: Option<Client>,
    pub recovery: Recovery,
    shortcut: Shortcut,
    group: String,
    settings: KafkaSource,
}

impl Reader {
    pub fn new(
        job: &Job,
        source: &Source,
        settings: &KafkaSource,
        positions: &Positions,
        brokers: u32,
    ) -> Result<Self, String> {
        let (subject, spread) =
            (format!("source {}", source.name), Spread { brokers: brokers.into(), partitions: positions.len() as u64 });
        let (plan, group) = (FetchPlan::of(&job.spec, settings, spread), job.kafka_group(settings));
        let auditor = Auditor::new(plain::config(settings, plan), &settings.brokers, &group);
        Ok(Self {
            taker: Taker::new(job, source, settings, positions)?,
            plan,
            client: None,
            recovery: Recovery::new(auditor, &source.name, settings.on_data_loss, job.spec.batch_interval.0),
            shortcut: Shortcut::new(subject, &settings.brokers, &settings.properties, &bulk::PROPERTIES),
            group,
            settings: settings.clone(),
        })
    }

    /// Runs `read` with the bulk client if it may, and else, or after its failure, with librdkafka.
    pub fn read(
        &mut self,
        mut read: impl FnMut(&mut Client, &mut Taker) -> Result<(), Failure>,
    ) -> Result<(), ReadError> {
        loop {
            self.recovery.settle(&mut self.taker)?;
            let mut client = self.connect().map_err(ReadError::Fatal)?;
            match read(&mut client, &mut self.taker) {
                Ok(()) => {
                    self.client = Some(client);
                    return Ok(());
                }
                Err(Failure::Plain(error)) => {
                    self.client = Some(client);
                    self.shortcut.postpone();
                    return Err(error);
                }
                Err(Failure::Doubt(cause)) => {
                    kafka::close(client);
                    self.recovery.doubt(cause);
                }
                Err(Failure::Bulk(cause)) => self.shortcut.failed(&cause),
            }
        }
    }

    fn connect(&mut self) -> Result<Client, String> {
        if !matches!(self.client, Some(Client::Bulk(_)))
            && let Some(access) = self.shortcut.access()
        {
            match Bulk::connect(&access, &self.settings, self.plan, &self.taker) {
                Ok(bulk) => {
                    self.shortcut.worked();
                    if let Some(plain) = self.client.replace(Client::Bulk(bulk)) {
                        kafka::close(plain);
                    }
                }
                Err(cause) => self.shortcut.failed(&cause),
            }
        }
        let plain = || Plain::connect(&self.settings, &self.group, self.plan, &self.taker);
        self.client.take().map_or_else(|| plain().map(Client::Plain), Ok)
    }
}
