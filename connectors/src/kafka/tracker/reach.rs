//! Finds out whether a job's topics are there for it.

use weir_crds::{KafkaSink, KafkaSource, Topics};
use weir_kafka::Endpoint;
use weir_protocol::Result;

use super::brokers::Brokers;
use crate::tracker::blocking;

pub(in crate::kafka) async fn reach_source(settings: KafkaSource, group: String) -> Result<()> {
    blocking(move || {
        let brokers = Brokers::new(Endpoint::of_source(&settings), group)?;
        let partitions: Vec<String> = brokers.partitions(settings.subscription())?.into_values().flatten().collect();
        brokers.committed(&partitions).map(drop)
    })
    .await
}

pub(in crate::kafka) async fn reach_sink(settings: KafkaSink) -> Result<()> {
    blocking(move || {
        let is_made_on_demand =
            settings.properties.get("allow.auto.create.topics").is_some_and(|value| value.0 == "true");
        let topics = if is_made_on_demand {
            Topics::Matching("")
        } else {
            Topics::Listed(std::slice::from_ref(&settings.topic))
        };
        Brokers::new(Endpoint::of_sink(&settings), "weir.check".to_owned())?.partitions(topics).map(drop)
    })
    .await
}
