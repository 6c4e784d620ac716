//! Writes messages to one topic, and waits until all replicas in sync have them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::BufMut;
use kafka_protocol::{
    ResponseError,
    messages::{ProduceRequest, produce_request::TopicProduceData},
    protocol::Encodable,
};
use weir_crds::KafkaSink;
use weir_protocol::now_ms;

use super::{
    Access, Cluster, Message, batch,
    batch::{Author, RECORD_OVERHEAD},
    codec::{Get, Versioned, text},
    compression,
    connection::{Body, Connection, LONGEST_IDLE},
    errors::{check, invalid},
    fallback::Following,
};

const ALL_REPLICAS: i16 = -1;
const BROKER_TIMEOUT: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(20);
/// Also the most that a batch holds, unless it is one larger record.
const REQUEST_BYTES: usize = 1_000_000;
/// For the request's own fields, or a batch's.
const HEADER_BYTES: usize = 100;
/// Messages without a key move on to the next partition after this much.
const RUN_BYTES: usize = 128 << 10;

/// The leader has the batch, and too few replicas have it so far.
const HALF_WRITTEN: [ResponseError; 2] = [ResponseError::RequestTimedOut, ResponseError::NotEnoughReplicasAfterAppend];
/// The broker cannot take a batch for now.
const NOT_NOW: [ResponseError; 5] = [
    ResponseError::UnknownTopicOrPartition,
    ResponseError::LeaderNotAvailable,
    ResponseError::NotLeaderOrFollower,
    ResponseError::NotEnoughReplicas,
    ResponseError::KafkaStorageError,
];
const TOO_LARGE: [ResponseError; 2] = [ResponseError::MessageTooLarge, ResponseError::RecordListTooLarge];

/// A sink's settings, as far as this client knows them.
#[derive(Clone, Debug)]
pub struct Writing {
    pub(super) topic: String,
    largest: usize,
    codec: u8,
}

impl Writing {
    pub const PROPERTIES: [&str; 3] = ["message.max.bytes", "compression.type", "compression.codec"];

    pub fn of(settings: &KafkaSink) -> Self {
        let [largest, kind, codec] = Self::PROPERTIES.map(|key| settings.properties.get(key).map(|value| &value.0));
        let is_chosen = |name: &&str| kind.or(codec).is_some_and(|chosen| chosen.eq_ignore_ascii_case(name));
        Self {
            topic: settings.topic.clone(),
            largest: largest.and_then(|bytes| bytes.parse().ok()).unwrap_or(1_000_000),
            codec: compression::NAMES.iter().position(is_chosen).unwrap_or(0) as u8,
        }
    }

    /// By librdkafka's rule.
    pub fn fits(&self, message: &Message<'_>) -> bool {
        size(message) <= self.largest
    }
}

fn size((key, value): &Message<'_>) -> usize {
    RECORD_OVERHEAD + key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len)
}

/// After an error it is of no more use.
pub struct Producer {
    pub(super) access: Arc<Access>,
    pub(super) writing: Writing,
    leaders: Vec<String>,
    pub(super) contact: String,
    connections: HashMap<String, Connection>,
    refreshed: Option<Instant>,
    keyless: usize,
    /// By partition, where the topic has refused a larger batch. A batch in doubt must be sent again as it was, so
    /// what one partition has learnt does not hold for another.
    batch_bytes: HashMap<usize, usize>,
}

/// Messages on their way, by partition.
pub(super) struct Outbox<'a> {
    messages: Vec<Vec<Message<'a>>>,
    /// How many of each partition's are settled.
    settled: Vec<usize>,
    /// The partitions whose next batch the broker may have, or may still get.
    pub in_doubt: BTreeSet<usize>,
    /// The topic has refused each of these alone.
    pub too_large: Vec<Message<'a>>,
}

impl<'a> Outbox<'a> {
    pub fn left(&self, partition: usize) -> &[Message<'a>] {
        &self.messages[partition][self.settled[partition]..]
    }

    /// Those that have messages left.
    pub fn partitions(&self) -> impl Iterator<Item = usize> {
        (0..self.messages.len()).filter(|partition| !self.left(*partition).is_empty())
    }

    fn settled(&self) -> usize {
        self.settled.iter().sum()
    }
}

/// What lets the broker tell a batch that it has had before.
pub(super) struct Signature {
    pub transactional_id: Option<String>,
    pub producer: i64,
    pub epoch: i16,
    pub sequences: BTreeMap<usize, i32>,
}

impl Producer {
    /// Connects to nothing yet.
    pub fn new(access: Arc<Access>, writing: Writing) -> Self {
        // Readers begin at different partitions.
        let keyless = weir_protocol::random_id().bytes().map(usize::from).sum();
        Self {
            access,
            writing,
            leaders: Vec::new(),
            contact: String::new(),
            connections: HashMap::new(),
            refreshed: None,
            keyless,
            batch_bytes: HashMap::new(),
        }
    }

    /// Connects anew from time to time, which also finds new partitions.
    pub(super) fn refresh(&mut self) -> io::Result<()> {
        if self.refreshed.is_none_or(|refreshed| refreshed.elapsed() > LONGEST_IDLE) {
            self.reconnect()?;
        }
        Ok(())
    }

    pub(super) fn reconnect(&mut self) -> io::Result<()> {
        self.connections.clear();
        let topic = &self.writing.topic;
        let Cluster { mut leaders, contact } = Cluster::look_up(&self.access, std::slice::from_ref(topic))?;
        let leaders = leaders.remove(topic).ok_or_else(|| invalid("the topic is missing"))?;
        self.leaders = leaders.into_iter().map(|leader| leader.address).collect();
        self.contact = contact;
        self.refreshed = Some(Instant::now());
        Ok(())
    }

    pub(super) fn partitions(&self) -> usize {
        self.leaders.len()
    }

    pub(super) fn connection(&mut self, address: &str) -> io::Result<&mut Connection> {
        Ok(match self.connections.entry(address.to_owned()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => place.insert(Connection::open(&self.access, address, PATIENCE)?),
        })
    }

    pub(super) fn partition<'a>(&mut self, messages: impl Iterator<Item = Message<'a>>) -> Outbox<'a> {
        let mut partitions = vec![Vec::new(); self.leaders.len()];
        let mut run = RUN_BYTES;
        for message in messages {
            let hash = message.0.map(|key| (murmur2(key) & 0x7fff_ffff) as usize).unwrap_or_else(|| {
                if run >= RUN_BYTES {
                    self.keyless += 1;
                    run = 0;
                }
                run += size(&message);
                self.keyless
            });
            partitions[hash % self.leaders.len()].push(message);
        }
        let settled = vec![0; partitions.len()];
        Outbox { messages: partitions, settled, in_doubt: BTreeSet::new(), too_large: Vec::new() }
    }

    /// Follows leaders that move meanwhile. It sends nothing more once `is_wanted` says no.
    pub(super) fn send_all(
        &mut self,
        outbox: &mut Outbox<'_>,
        signature: &mut Signature,
        is_wanted: impl Fn() -> bool,
    ) -> io::Result<()> {
        let mut following = Following::default();
        let mut has_failed = false;
        while is_wanted() && outbox.partitions().next().is_some() {
            let settled = outbox.settled();
            let connected = if has_failed { self.reconnect() } else { Ok(()) };
            if outbox.partitions().any(|partition| partition >= self.partitions()) {
                return Err(invalid("the topic has lost partitions"));
            }
            let result = connected.and_then(|()| self.exchange(outbox, |_| true, signature));
            has_failed = result.is_err();
            if outbox.settled() > settled {
                following = Following::default();
            }
            if let Err(cause) = result {
                std::thread::sleep(following.delay_after(&cause, Instant::now()).ok_or(cause)?);
            }
        }
        Ok(())
    }

    /// Sends the next batch of `chosen` partitions, and settles those that are acknowledged. All brokers work at once.
    pub(super) fn exchange(
        &mut self,
        outbox: &mut Outbox<'_>,
        chosen: impl Fn(usize) -> bool,
        signature: &mut Signature,
    ) -> io::Result<()> {
        let writing = self.writing.clone();
        let mut result = Ok(());
        let mut under_way = Vec::new();
        for (leader, batches) in self.next_requests(outbox, chosen) {
            let messages = |batch: &NextBatch| (batch.partition, &outbox.left(batch.partition)[..batch.messages]);
            let messages: Vec<_> = batches.iter().map(messages).collect();
            match self.connection(&leader) {
                Ok(connection) => {
                    let sent = connection.send::<ProduceRequest>(|out| write(out, &writing, &messages, signature));
                    under_way.push((leader, batches, sent));
                }
                Err(error) => result = Err(error),
            }
        }
        // Every answer is read, even after an error, so that nothing that was taken is sent again.
        for (leader, batches, sent) in under_way {
            let codes = sent.and_then(|()| self.receive(&leader)).unwrap_or_else(|error| {
                result = Err(error);
                HashMap::new()
            });
            for batch in batches {
                let code = codes.get(&(batch.partition as i32)).copied();
                result = result.and(self.settle(batch, code, outbox, signature));
            }
        }
        result
    }

    /// The error code of each partition.
    fn receive(&mut self, leader: &str) -> io::Result<HashMap<i32, i16>> {
        let connection = self.connection(leader)?;
        let (codes, throttle_ms) = connection.receive(|body| Ok((read(body)?, body.i32()?)))?;
        connection.throttle(throttle_ms);
        Ok(codes)
    }

    /// `code` is `None` where no answer came.
    fn settle(
        &mut self,
        NextBatch { partition, messages, bytes }: NextBatch,
        code: Option<i16>,
        outbox: &mut Outbox<'_>,
        signature: &mut Signature,
    ) -> io::Result<()> {
        let Some(code) = code else {
            outbox.in_doubt.insert(partition);
            return Err(invalid("a partition has no answer"));
        };
        match ResponseError::try_from_code(code) {
            None | Some(ResponseError::DuplicateSequenceNumber) => {
                outbox.settled[partition] += messages;
                let sequence = signature.sequences.entry(partition).or_default();
                *sequence = sequence.wrapping_add(messages as i32) & i32::MAX;
            }
            Some(error) if TOO_LARGE.contains(&error) && messages > 1 => {
                self.batch_bytes.insert(partition, bytes / 2);
            }
            Some(error) if TOO_LARGE.contains(&error) => {
                outbox.too_large.push(outbox.left(partition)[0]);
                outbox.settled[partition] += 1;
            }
            Some(error) if HALF_WRITTEN.contains(&error) => {
                outbox.in_doubt.insert(partition);
                return check(code);
            }
            // This says nothing of an earlier request with the same batch.
            Some(error) if NOT_NOW.contains(&error) => return check(code),
            // The broker would refuse an earlier one likewise.
            Some(_) => {
                outbox.in_doubt.remove(&partition);
                return check(code);
            }
        }
        outbox.in_doubt.remove(&partition);
        Ok(())
    }

    /// By leader, a batch for each of as many partitions as fit in a request. The same messages give the same batch.
    fn next_requests(&self, outbox: &Outbox<'_>, chosen: impl Fn(usize) -> bool) -> BTreeMap<String, Vec<NextBatch>> {
        let mut requests = BTreeMap::<String, Vec<NextBatch>>::new();
        let mut filled = HashMap::<&str, usize>::new();
        let room = REQUEST_BYTES.min(self.writing.largest).saturating_sub(HEADER_BYTES);
        for partition in outbox.partitions().filter(|partition| chosen(*partition)) {
            let leader = &self.leaders[partition];
            let filled = filled.entry(leader).or_default();
            if *filled > room / 2 {
                continue;
            }
            let most = self.batch_bytes.get(&partition).copied().unwrap_or(room.saturating_sub(HEADER_BYTES));
            let mut batch = NextBatch { partition, messages: 0, bytes: 0 };
            for message in outbox.left(partition) {
                if batch.messages > 0 && batch.bytes + size(message) > most {
                    break;
                }
                batch.messages += 1;
                batch.bytes += size(message);
            }
            if *filled == 0 || *filled + HEADER_BYTES + batch.bytes <= room {
                *filled += HEADER_BYTES + batch.bytes;
                requests.entry(leader.clone()).or_default().push(batch);
            }
        }
        requests
    }
}

/// The first messages that a partition has left.
#[derive(Clone, Copy)]
struct NextBatch {
    partition: usize,
    messages: usize,
    bytes: usize,
}

fn write(
    out: &mut Vec<u8>,
    writing: &Writing,
    batches: &[(usize, &[Message<'_>])],
    signature: &Signature,
) -> io::Result<()> {
    let request = ProduceRequest::default()
        .with_transactional_id(signature.transactional_id.as_deref().map(text))
        .with_acks(ALL_REPLICAS)
        .with_timeout_ms(BROKER_TIMEOUT.as_millis() as i32)
        .with_topic_data(vec![TopicProduceData::default().with_name(text(&writing.topic))]);
    request.encode(out, ProduceRequest::VERSION).map_err(io::Error::other)?;
    // That ends with the count of partitions. They are written in place, which spares a copy of every record.
    out.truncate(out.len() - 4);
    out.put_i32(batches.len() as i32);
    for (partition, messages) in batches {
        let author = Author {
            producer: signature.producer,
            epoch: signature.epoch,
            sequence: signature.sequences.get(partition).copied().unwrap_or(0),
            is_in_transaction: signature.transactional_id.is_some(),
        };
        out.put_i32(*partition as i32);
        out.put_i32(0);
        let start = out.len();
        batch::write(out, messages, now_ms(), writing.codec, author);
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
    Ok(())
}

/// Each partition, with its error code.
fn read(body: &mut Body<'_>) -> io::Result<HashMap<i32, i16>> {
    let topics = body.list(|body| {
        body.string()?;
        body.list(|body| {
            let partition = body.i32()?;
            let code = body.i16()?;
            let _offsets_and_time = body.fixed::<24>()?;
            Ok((partition, code))
        })
    })?;
    Ok(topics.into_iter().flatten().collect())
}

/// MurmurHash2 with the seed of Java's producer.
fn murmur2(key: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = key.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}
