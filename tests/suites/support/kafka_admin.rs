//! What Kafka's administrators do, and librdkafka cannot: quotas and moves of leaders.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use kafka_protocol::{
    messages::{
        AlterClientQuotasRequest, AlterClientQuotasResponse, AlterPartitionReassignmentsRequest,
        AlterPartitionReassignmentsResponse, ApiKey, ElectLeadersRequest, ElectLeadersResponse, FetchRequest,
        FetchResponse, ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader,
        alter_client_quotas_request::{EntityData, EntryData, OpData},
        alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic},
    },
    protocol::{Decodable, Encodable, HeaderVersion, Message, StrBytes},
};

use super::{kafka::Kafka, until, wait};

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// What a quota limits.
#[derive(Clone, Copy)]
pub enum Traffic {
    Produced,
    Fetched,
}

impl Kafka {
    fn ask<R: Encodable + HeaderVersion + Message, A: Decodable + HeaderVersion>(&self, key: ApiKey, request: &R) -> A {
        self.ask_as("admin", key, request)
    }

    /// In the request's first version.
    fn ask_as<R, A>(&self, client: &str, key: ApiKey, request: &R) -> A
    where
        R: Encodable + HeaderVersion + Message,
        A: Decodable + HeaderVersion,
    {
        let version = R::VERSIONS.min;
        let header = RequestHeader::default().with_request_api_key(key as i16).with_request_api_version(version);
        let mut bytes = Vec::new();
        header.with_client_id(Some(text(client))).encode(&mut bytes, R::header_version(version)).unwrap();
        request.encode(&mut bytes, version).unwrap();
        let mut broker = TcpStream::connect(&self.0).unwrap();
        broker.write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).unwrap();
        let mut length = [0; 4];
        broker.read_exact(&mut length).unwrap();
        let mut answer = vec![0; u32::from_be_bytes(length) as usize];
        broker.read_exact(&mut answer).unwrap();
        let mut answer = &answer[..];
        ResponseHeader::decode(&mut answer, A::header_version(version)).unwrap();
        A::decode(&mut answer, version).unwrap()
    }

    pub fn set_quota(&self, client: &str, traffic: Traffic, bytes_a_second: Option<u32>) {
        let entity = EntityData::default().with_entity_type(text("client-id")).with_entity_name(Some(text(client)));
        let key = match traffic {
            Traffic::Produced => "producer_byte_rate",
            Traffic::Fetched => "consumer_byte_rate",
        };
        let quota = OpData::default().with_key(text(key)).with_value(bytes_a_second.unwrap_or(0).into());
        let quota = quota.with_remove(bytes_a_second.is_none());
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![quota]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        wait("the quota", || {
            let answer: AlterClientQuotasResponse = self.ask(ApiKey::AlterClientQuotas, &request);
            answer.entries[0].error_code == 0
        });
    }

    /// Whether the broker has an empty request of this client wait.
    pub fn throttles(&self, client: &str, traffic: Traffic) -> bool {
        let wait_ms = match traffic {
            Traffic::Produced => {
                let request = ProduceRequest::default().with_acks(1);
                self.ask_as::<_, ProduceResponse>(client, ApiKey::Produce, &request).throttle_time_ms
            }
            Traffic::Fetched => {
                self.ask_as::<_, FetchResponse>(client, ApiKey::Fetch, &FetchRequest::default()).throttle_time_ms
            }
        };
        wait_ms > 0
    }

    /// Gives each of the topic's partitions to its other replica, of the brokers 1 and 2.
    pub fn swap_leaders(&self, topic: &str) {
        let leaders = || {
            let metadata = self.metadata(Some(topic))?;
            let mut leaders: Vec<_> =
                metadata.topics()[0].partitions().iter().map(|each| (each.id(), each.leader())).collect();
            leaders.sort_unstable();
            leaders.iter().all(|(_, leader)| *leader > 0).then_some(leaders)
        };
        let swapped: Vec<_> = until("the leaders", leaders).into_iter().map(|(id, leader)| (id, 3 - leader)).collect();
        let partitions = swapped.iter().map(|&(id, leader)| {
            let replicas = vec![leader.into(), (3 - leader).into()];
            ReassignablePartition::default().with_partition_index(id).with_replicas(Some(replicas))
        });
        let topics =
            vec![ReassignableTopic::default().with_name(text(topic).into()).with_partitions(partitions.collect())];
        let reassignment = AlterPartitionReassignmentsRequest::default().with_topics(topics);
        wait("the new leaders", || {
            let _: AlterPartitionReassignmentsResponse = self.ask(ApiKey::AlterPartitionReassignments, &reassignment);
            let _: ElectLeadersResponse =
                self.ask(ApiKey::ElectLeaders, &ElectLeadersRequest::default().with_topic_partitions(None));
            leaders().as_ref() == Some(&swapped)
        });
    }
}
