//! What both Kafka modes share: the positions, and the client that reads from them for now.

use std::{collections::BTreeMap, io};

use weir_crds::{
    Job, KafkaSource, Source,
    fetch::{FetchPlan, Spread},
};

use super::{
    bulk::{self, Bulk},
    plain::Plain,
    taker::Taker,
};
use crate::{
    kafka::{self, bulk::Shortcut},
    source::ReadError,
};

pub(super) enum Client {
    Bulk(Bulk),
    Plain(Plain),
}

pub(super) enum Failure {
    Bulk(io::Error),
    Plain(ReadError),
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
    shortcut: Shortcut,
    source: String,
    group: String,
    settings: KafkaSource,
}

impl Reader {
    pub fn new(
        job: &Job,
        source: &Source,
        settings: &KafkaSource,
        offsets: &BTreeMap<String, i64>,
        brokers: u32,
    ) -> Result<Self, String> {
        let (subject, spread) =
            (format!("source {}", source.name), Spread { brokers: brokers.into(), partitions: offsets.len() as u64 });
        Ok(Self {
            taker: Taker::new(job, source, settings, offsets)?,
            plan: FetchPlan::of(&job.spec, settings, spread),
            client: None,
            shortcut: Shortcut::new(subject, &settings.brokers, &settings.properties, &bulk::PROPERTIES),
            source: source.name.clone(),
            group: job.kafka_group(settings),
            settings: settings.clone(),
        })
    }

    /// Runs `read` with the bulk client if it may, and else, or after its failure, with librdkafka.
    pub fn read(
        &mut self,
        mut read: impl FnMut(&mut Client, &mut Taker) -> Result<(), Failure>,
    ) -> Result<(), ReadError> {
        loop {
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
        let plain = || Plain::connect(&self.source, &self.settings, &self.group, self.plan, &self.taker);
        self.client.take().map_or_else(|| plain().map(Client::Plain), Ok)
    }
}
