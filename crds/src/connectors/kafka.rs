//! Kafka as source and sink.

use std::collections::{BTreeMap, HashSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{KafkaAuth, SinkSettings, SourceSettings};
use crate::{
    ByteSize, Faults, Intake, Payload, Positions, Scalar, SinkCapabilities, SinkFormat, SourceCapabilities, Span,
    Staging, Topics, capabilities::whole_names, columns::MessagePart, fields,
};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaSource {
    /// Bootstrap servers, each as host:port.
    #[schemars(length(min = 1))]
    pub brokers: Vec<String>,
    /// The topics to read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1))]
    pub topics: Vec<String>,
    /// In place of topics: a regular expression over whole names. A topic that appears later is read from its beginning.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_pattern: Option<String>,
    /// Receiver (the default): a sidecar of each reader consumes under a rate limit. Direct: the executors
    /// fetch the ranges that the driver chooses, and there is no sidecar.
    #[serde(default)]
    pub mode: KafkaMode,
    /// The group whose offsets show the job's progress. Default: weir.NAMESPACE.NAME.
    pub group: Option<String>,
    /// Where to begin when neither a checkpoint nor the group has a position: Latest (the default), Earliest, or a
    /// time such as 2026-01-31T09:00:00Z.
    pub start_from: Option<String>,
    /// Where a backfill ends: before a time such as 2026-02-01T00:00:00Z, or at Latest, the ends that its first start
    /// finds. A job whose sources have all ended is Completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_at: Option<String>,
    /// When the records at the job's position are gone: Fail (the default), or Continue with what is there.
    #[serde(default)]
    pub on_data_loss: OnDataLoss,
    /// In Direct mode, the most records a second from one partition. Default: no limit.
    pub max_rate_per_partition: Option<f64>,
    /// How much is fetched at a time. The defaults follow the memory limit; weir explain shows the result.
    #[serde(default)]
    pub fetch: Fetch,
    /// How to log in, other than by a password in properties. security.protocol then defaults to SASL_SSL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<KafkaAuth>,
    /// Client settings, by librdkafka's names.
    #[serde(default)]
    pub properties: BTreeMap<String, Scalar>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum KafkaMode {
    #[default]
    Receiver,
    Direct,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum OnDataLoss {
    #[default]
    Fail,
    Continue,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fetch {
    /// A broker answers once it has this much, or after maxWait. Default: 1.
    pub min_bytes: Option<ByteSize>,
    /// The longest that a broker holds a fetch. Default: a quarter of a batch interval, up to 500ms (20ms in Direct mode).
    pub max_wait: Option<Span>,
    /// The most compressed bytes of one partition in one answer. A larger batch of records still comes.
    pub max_partition_bytes: Option<ByteSize>,
    /// The most compressed bytes in one broker's answer.
    pub max_bytes: Option<ByteSize>,
    /// The most records that are taken from the client in one run. Default: 8192.
    #[schemars(range(min = 1))]
    pub max_poll_records: Option<i32>,
}

/// The parsed form of a `startFrom`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFrom {
    Latest,
    Earliest,
    UnixMillis(i64),
}

impl StartFrom {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match text {
            "Latest" => Ok(Self::Latest),
            "Earliest" => Ok(Self::Earliest),
            _ => chrono::DateTime::parse_from_rfc3339(text)
                .map(|time| Self::UnixMillis(time.timestamp_millis().max(0)))
                .map_err(|_| format!("`{text}` is not Latest, Earliest or a time such as 2026-01-31T09:00:00Z")),
        }
    }
}

impl KafkaSource {
    pub fn start(&self) -> Result<StartFrom, String> {
        self.start_from.as_deref().map_or(Ok(StartFrom::Latest), StartFrom::parse)
    }

    /// The first position that is not read.
    pub fn end(&self) -> Result<Option<StartFrom>, String> {
        let parse = |text: &str| StartFrom::parse(text).ok().filter(|end| *end != StartFrom::Earliest);
        let refusal = |text| format!("`{text}` is not Latest or a time such as 2026-01-31T09:00:00Z");
        self.end_at.as_deref().map(|text| parse(text).ok_or_else(|| refusal(text))).transpose()
    }

    pub fn subscription(&self) -> Topics<'_> {
        self.topic_pattern.as_deref().map_or(Topics::Listed(&self.topics), Topics::Matching)
    }

    fn check_topics(&self, path: &str, faults: &mut Faults) {
        let mut seen = HashSet::new();
        for (index, name) in self.topics.iter().enumerate() {
            let path = format!("{path}.topics[{index}]");
            topic(name, &path, faults);
            if !seen.insert(name) {
                faults.add(path, "is listed twice; remove one");
            }
        }
        match (self.topics.is_empty(), self.topic_pattern.as_deref()) {
            (true, None) => faults.add(format!("{path}.topics"), "is required; add it, or topicPattern"),
            (false, Some(_)) => faults.add(path, "has topics and topicPattern; keep one"),
            (true, Some("")) => faults.add(format!("{path}.topicPattern"), "is empty; write one such as orders-.*"),
            (true, Some(pattern)) if fields::is_known(pattern) && whole_names(pattern).is_err() => faults.add(
                format!("{path}.topicPattern"),
                "is not a regular expression without look-around; write one such as orders-.*",
            ),
            _ => {}
        }
    }

    fn check_bounds(&self, path: &str, faults: &mut Faults) {
        let is_known = |field: &Option<String>| field.as_deref().is_some_and(fields::is_known);
        match (self.start(), self.end()) {
            (Err(message), _) if is_known(&self.start_from) => faults.add(format!("{path}.startFrom"), message),
            (_, Err(message)) if is_known(&self.end_at) => faults.add(format!("{path}.endAt"), message),
            (Ok(StartFrom::UnixMillis(start)), Ok(Some(StartFrom::UnixMillis(end)))) if end <= start => {
                faults.add(format!("{path}.endAt"), "must be later than startFrom");
            }
            _ => {}
        }
    }
}

impl SourceSettings for KafkaSource {
    fn kind(&self) -> &'static str {
        "kafka"
    }

    fn capabilities(&self) -> SourceCapabilities {
        let intake = match self.mode {
            KafkaMode::Receiver => Intake::Partitioned,
            KafkaMode::Direct => Intake::Ranged,
        };
        SourceCapabilities {
            intake,
            payload: Payload::Messages,
            message_parts: &[
                MessagePart::Key,
                MessagePart::Timestamp,
                MessagePart::Topic,
                MessagePart::Partition,
                MessagePart::Offset,
                MessagePart::Id,
                MessagePart::Headers,
            ],
            seeks_by_time: true,
        }
    }

    fn positions(&self) -> Positions<'_> {
        Positions::Topics { brokers: &self.brokers, topics: self.subscription() }
    }

    fn check(&self, path: &str, faults: &mut Faults) {
        brokers(&self.brokers, &format!("{path}.brokers"), faults);
        self.check_topics(path, faults);
        self.check_bounds(path, faults);
        self.auth.iter().for_each(|auth| auth.check(&format!("{path}.auth"), faults));
        fetching(self, path, faults);
        if self.group.as_deref() == Some("") {
            faults.add(format!("{path}.group"), "is empty; name a group, or remove the field");
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaSink {
    /// Bootstrap servers, each as host:port.
    #[schemars(length(min = 1))]
    pub brokers: Vec<String>,
    /// The topic to write. It must exist.
    pub topic: String,
    /// The column to use as the message key. Default: no key.
    pub key: Option<String>,
    /// A STRING column that names each row's topic, and is left out of its value. A null stands for topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic_column: Option<String>,
    /// A MAP column that gives the message's headers, and is left out of its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub headers_column: Option<String>,
    /// A TIMESTAMP column that gives the message's time, and is left out of its value. Default: when it is sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_column: Option<String>,
    /// How to log in, other than by a password in properties. security.protocol then defaults to SASL_SSL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auth: Option<KafkaAuth>,
    /// Client settings, by librdkafka's names.
    #[serde(default)]
    pub properties: BTreeMap<String, Scalar>,
}

impl SinkSettings for KafkaSink {
    fn kind(&self) -> &'static str {
        "kafka"
    }

    fn capabilities(&self) -> SinkCapabilities {
        SinkCapabilities {
            staging: Staging::OnRequest,
            formats: &[SinkFormat::Json, SinkFormat::Text, SinkFormat::Avro, SinkFormat::Protobuf],
        }
    }

    fn check(&self, _: Option<SinkFormat>, path: &str, faults: &mut Faults) {
        brokers(&self.brokers, &format!("{path}.brokers"), faults);
        topic(&self.topic, &format!("{path}.topic"), faults);
        self.auth.iter().for_each(|auth| auth.check(&format!("{path}.auth"), faults));
    }
}

fn fetching(kafka: &KafkaSource, path: &str, faults: &mut Faults) {
    fields::rate(kafka.max_rate_per_partition, &format!("{path}.maxRatePerPartition"), faults);
    if kafka.max_rate_per_partition.is_some() && kafka.mode != KafkaMode::Direct {
        faults.add(format!("{path}.maxRatePerPartition"), "needs mode: Direct; set that, or use backpressure.maxRate");
    }
    let fetch = &kafka.fetch;
    for (field, size, least, most) in [
        ("minBytes", fetch.min_bytes, 1, 64),
        ("maxPartitionBytes", fetch.max_partition_bytes, 1 << 10, 512),
        ("maxBytes", fetch.max_bytes, 1 << 10, 512),
    ] {
        if size.is_some_and(|size| !(least..=most << 20).contains(&size.0)) {
            faults.add(format!("{path}.fetch.{field}"), format!("must be from {least} bytes to {most}Mi"));
        }
    }
    if fetch.max_wait.is_some_and(|wait| !(Span::millis(1)..=Span::seconds(30)).contains(&wait)) {
        faults.add(format!("{path}.fetch.maxWait"), "must be from 1ms to 30s");
    }
}

fn brokers(brokers: &[String], path: &str, faults: &mut Faults) {
    for (index, broker) in brokers.iter().enumerate() {
        if broker.trim().is_empty() || broker.contains('\0') {
            faults.add(format!("{path}[{index}]"), "must be host:port, as in kafka:9092");
        }
    }
}

pub fn is_topic_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(is_allowed) && !matches!(name, "." | "..")
}

fn topic(name: &str, path: &str, faults: &mut Faults) {
    if fields::is_known(name) && !is_topic_name(name) {
        faults.add(path, "is not a topic's name; use letters, digits, `.`, `_` and `-`");
    }
}
