//! Which broker leads each partition.

use std::{collections::HashMap, io, sync::Arc, time::Instant};

use kafka_protocol::{
    ResponseError,
    messages::{MetadataRequest, metadata_request::MetadataRequestTopic},
};

use super::{
    Access,
    codec::{Get, text},
    connection::{Body, CONNECT_TIMEOUT, Connection},
    errors::{check, from_broker, invalid},
};
use crate::positions;

#[derive(Clone, Debug)]
pub struct Leader {
    pub address: String,
    pub epoch: Option<i32>,
}

pub struct Cluster {
    /// Each partition's, by topic.
    pub leaders: HashMap<String, Vec<Leader>>,
    /// A broker that has answered.
    pub(super) contact: String,
}

impl Cluster {
    pub fn look_up(access: &Arc<Access>, topics: &[String]) -> io::Result<Self> {
        let topics = topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(text(topic))));
        let request =
            MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(false);
        let began = Instant::now();
        let mut found = Err(invalid("there is no broker"));
        for contact in access.brokers.iter().take_while(|_| began.elapsed() <= CONNECT_TIMEOUT * 3 / 2) {
            found = found.or_else(|_| {
                let leaders = Connection::open(access, contact, CONNECT_TIMEOUT)?.call(&request, leaders)?;
                Ok(Self { leaders, contact: contact.clone() })
            });
        }
        found
    }
}

pub(super) fn address(body: &mut Body<'_>) -> io::Result<String> {
    let host = body.string()?;
    let port = body.i32()?;
    Ok(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
}

fn leaders(body: &mut Body<'_>) -> io::Result<HashMap<String, Vec<Leader>>> {
    let brokers = body.list(|body| {
        let node = body.i32()?;
        let address = address(body)?;
        let _rack = body.string()?;
        Ok((node, address))
    })?;
    let brokers: HashMap<i32, String> = brokers.into_iter().collect();
    let _cluster = body.string()?;
    let _controller = body.i32()?;
    let topics = body.list(|body| {
        check(body.i16()?)?;
        let topic = body.string()?;
        let [_is_internal] = body.fixed()?;
        let mut partitions = body.list(|body| {
            // A replica that is down is an error here, and matters only if it leads.
            let _error = body.i16()?;
            let partition = body.i32()?;
            let leader = body.i32()?;
            let epoch = positions::known(body.i32()?);
            let _replicas = body.list(Get::i32)?;
            let _in_sync = body.list(Get::i32)?;
            let _offline = body.list(Get::i32)?;
            let address =
                brokers.get(&leader).cloned().ok_or_else(|| from_broker(ResponseError::LeaderNotAvailable))?;
            Ok((partition, Leader { address, epoch }))
        })?;
        partitions.sort_by_key(|(partition, _)| *partition);
        if partitions.is_empty() || partitions.iter().zip(0..).any(|((partition, _), place)| *partition != place) {
            return Err(invalid("a partition is missing"));
        }
        Ok((topic, partitions.into_iter().map(|(_, leader)| leader).collect()))
    })?;
    Ok(topics.into_iter().collect())
}
