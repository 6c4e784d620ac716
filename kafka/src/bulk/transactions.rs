//! Writes messages, and one offset of a group, in transactions.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::{Duration, Instant},
};

use kafka_protocol::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, ApiKey, EndTxnRequest, FindCoordinatorRequest,
        InitProducerIdRequest, TxnOffsetCommitRequest,
        add_partitions_to_txn_request::AddPartitionsToTxnTopic,
        txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic},
    },
};

use super::{
    Message, Producer, Refusal, cluster,
    codec::{Get, Versioned, text},
    connection::Body,
    errors::{broker_error, check, from_broker},
    produce::Signature,
};
use crate::TRANSACTION_TIMEOUTS;

/// What a coordinator is asked for by.
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

/// The coordinator is loading, is not there yet, or is still ending the last transaction.
const NOT_YET: [ResponseError; 3] = [
    ResponseError::CoordinatorLoadInProgress,
    ResponseError::CoordinatorNotAvailable,
    ResponseError::ConcurrentTransactions,
];
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// After an error it is of no more use. Its open transaction lasts until the next fence.
pub struct Transactions {
    producer: Producer,
    id: String,
    signature: Signature,
    coordinator: String,
    /// That of the group whose name is the transactional id.
    group_coordinator: String,
    /// The partitions of the open transaction.
    joined: BTreeSet<usize>,
}

impl Transactions {
    /// Shuts out earlier holders of `id`, and ends their transaction.
    pub fn fence(mut producer: Producer, id: &str) -> io::Result<Self> {
        producer.refresh()?;
        let contact = producer.contact.clone();
        let mut find = |key_type: i8| {
            let request = FindCoordinatorRequest::default().with_key(text(id)).with_key_type(key_type);
            call(&mut producer, &contact, &request, |body| {
                let code = body.i16()?;
                let _message = body.string()?;
                let _node = body.i32()?;
                Ok((code, cluster::address(body)?))
            })
        };
        let coordinator = find(TRANSACTION_KEY)?;
        let group_coordinator = find(GROUP_KEY)?;
        let signature = new_signature(&mut producer, &coordinator, Some(id))?;
        Ok(Self { producer, id: id.to_owned(), signature, coordinator, group_coordinator, joined: BTreeSet::new() })
    }

    /// Returns the messages that their topic refuses.
    pub fn send<'a>(
        &mut self,
        messages: impl Iterator<Item = Message<'a>> + Clone,
    ) -> io::Result<Vec<(Message<'a>, Refusal)>> {
        self.producer.refresh()?;
        let mut outbox = self.producer.partition(messages)?;
        let mut new = BTreeMap::<&str, Vec<i32>>::new();
        for partition in outbox.partitions().filter(|partition| self.joined.insert(*partition)) {
            let route = self.producer.routes.get(partition);
            new.entry(&route.topic).or_default().push(route.number);
        }
        if !new.is_empty() {
            let topics = new.into_iter().map(|(name, numbers)| {
                AddPartitionsToTxnTopic::default().with_name(text(name)).with_partitions(numbers)
            });
            let request = AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(text(&self.id))
                .with_v3_and_below_producer_id(self.signature.producer.into())
                .with_v3_and_below_producer_epoch(self.signature.epoch)
                .with_v3_and_below_topics(topics.collect());
            call(&mut self.producer, &self.coordinator, &request, partitions_code)?;
        }
        // After a failure, the next fence ends any doubt.
        self.producer.send_all(&mut outbox, &mut self.signature, || true)?;
        Ok(outbox.refused)
    }

    /// Commits what was sent, and with it `marker` as the group's offset for the topic's first partition.
    pub fn commit(&mut self, marker: i64) -> io::Result<()> {
        let Signature { producer, epoch, .. } = self.signature;
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
            .with_group_id(text(&self.id));
        call(&mut self.producer, &self.coordinator, &request, code)?;

        let offset = TxnOffsetCommitRequestPartition::default().with_partition_index(0).with_committed_offset(marker);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&self.producer.writing.topic))
            .with_partitions(vec![offset]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_group_id(text(&self.id))
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![topic]);
        call(&mut self.producer, &self.group_coordinator, &request, partitions_code)?;

        self.joined.clear();
        let request = EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(producer.into())
            .with_producer_epoch(epoch)
            .with_committed(true);
        call(&mut self.producer, &self.coordinator, &request, code)
    }
}

/// Any broker can give one that has no transactional id.
pub(super) fn new_signature(
    producer: &mut Producer,
    broker: &str,
    transactional_id: Option<&str>,
) -> io::Result<Signature> {
    for timeout in TRANSACTION_TIMEOUTS {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(transactional_id.map(text))
            .with_transaction_timeout_ms(timeout.as_millis() as i32);
        let signature = call(producer, broker, &request, |body| {
            let code = body.i16()?;
            let producer = body.i64()?;
            let epoch = body.i16()?;
            let transactional_id = transactional_id.map(str::to_owned);
            Ok((code, Signature { transactional_id, producer, epoch, sequences: BTreeMap::new() }))
        });
        if signature.as_ref().err().and_then(broker_error) != Some(ResponseError::InvalidTransactionTimeout) {
            return signature;
        }
    }
    Err(from_broker(ResponseError::InvalidTransactionTimeout))
}

fn code(body: &mut Body<'_>) -> io::Result<(i16, ())> {
    Ok((body.i16()?, ()))
}

/// The first error of any partition.
fn partitions_code(body: &mut Body<'_>) -> io::Result<(i16, ())> {
    let topics = body.list(|body| body.string().and_then(|_| body.list(|body| body.i32().and_then(|_| body.i16()))))?;
    Ok((topics.concat().into_iter().find(|code| *code != 0).unwrap_or(0), ()))
}

/// `read` gives an error code, and the answer.
fn call<R: Versioned, T>(
    producer: &mut Producer,
    address: &str,
    request: &R,
    read: impl Fn(&mut Body<'_>) -> io::Result<(i16, T)>,
) -> io::Result<T> {
    let connection = producer.connection(address)?;
    let began = Instant::now();
    loop {
        let (code, answer) = connection.call(request, &read)?;
        let is_early = match ResponseError::try_from_code(code) {
            // A broker that has only just been made the coordinator says so too. Later it means that the coordinator has moved.
            Some(ResponseError::NotCoordinator) => R::KEY == ApiKey::InitProducerId,
            Some(error) => NOT_YET.contains(&error),
            None => false,
        };
        if !is_early || began.elapsed() > PATIENCE {
            return check(code).map(|()| answer);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}
