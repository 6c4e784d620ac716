//! What a Kafka source's group shows of earlier runs of the job.

use std::{collections::BTreeMap, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use serde::{Deserialize, Serialize};
use weir_checkpoint::store::absolute;
use weir_crds::{Job, KafkaSource};
use weir_kafka::{Config, Endpoint};
use weir_protocol::{
    Result,
    hash::digest,
    partition::{parse_partition, partition_name},
};

use crate::tracker::blocking;

const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Who has committed an offset. It is part of the offset's metadata.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committer {
    job: String,
    /// A digest of where its checkpoint is.
    checkpoint: Option<String>,
}

impl Committer {
    pub fn of(job: &Job) -> Self {
        let claim = job.spec.checkpoint.as_ref().and_then(|checkpoint| checkpoint.volume_claim.as_deref());
        let location = job.checkpoint_location().map(|location| absolute(&location));
        let checkpoint = location.map(|location| digest(&format!("{location}\n{}", claim.unwrap_or_default())));
        Self { job: format!("{}/{}", job.namespace, job.name), checkpoint }
    }

    /// Whether it is the same job as `other`, under another checkpoint. A trial run without one must not keep the
    /// job from starting.
    pub fn is_rival_of(&self, other: &Self) -> bool {
        self.job == other.job && self.checkpoint.is_some() && self.checkpoint != other.checkpoint
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    weir_committer: Committer,
}

#[derive(Clone, Debug)]
pub struct GroupOffset {
    pub offset: i64,
    /// `None` if another consumer has committed it, or the first release.
    pub committer: Option<Committer>,
}

/// By partition. There are none if the job may not read them.
pub async fn offsets(
    job: &Job,
    settings: &KafkaSource,
    partitions: Vec<String>,
) -> Result<BTreeMap<String, GroupOffset>> {
    if partitions.is_empty() {
        return Ok(BTreeMap::new());
    }
    let group = job.kafka_group(settings);
    let config = Config::new(Endpoint::of_source(settings), &[]);
    blocking(move || {
        let consumer = config.consumer(&group)?;
        let mut asked = TopicPartitionList::new();
        for (topic, partition) in partitions.iter().filter_map(|name| parse_partition(name)) {
            asked.add_partition(topic, partition);
        }
        let found = match consumer.committed_offsets(asked, CALL_TIMEOUT) {
            Ok(committed) => Ok(by_partition(&committed)),
            Err(KafkaError::MetadataFetch(Code::GroupAuthorizationFailed)) => Ok(BTreeMap::new()),
            Err(error) => {
                // Connection errors wait in the client's queue, and say more than the call's own.
                while consumer.poll(Duration::from_millis(5)).is_some() {}
                Err(consumer.context().explain(error))
            }
        };
        weir_kafka::close(consumer);
        found
    })
    .await
}

fn by_partition(committed: &TopicPartitionList) -> BTreeMap<String, GroupOffset> {
    let mut offsets = BTreeMap::new();
    for element in committed.elements() {
        if let Offset::Offset(offset) = element.offset() {
            let committer = serde_json::from_str(element.metadata()).ok().map(|found: Metadata| found.weir_committer);
            offsets.insert(partition_name(element.topic(), element.partition()), GroupOffset { offset, committer });
        }
    }
    offsets
}
