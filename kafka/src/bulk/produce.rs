//! Writes messages, and waits until all replicas in sync have them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::BufMut;
use kafka_protocol::{ResponseError, messages::ProduceRequest, protocol::Encodable};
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
    routes::{Route, Routes},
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
    has_topic_column: bool,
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
            has_topic_column: settings.topic_column.is_some(),
            largest: largest.and_then(|bytes| bytes.parse().ok()).unwrap_or(1_000_000),
            codec: compression::NAMES.iter().position(is_chosen).unwrap_or(0) as u8,
        }
    }

    /// By librdkafka's rule.
    pub fn fits(&self, message: &Message<'_>) -> bool {
        size(message) <= self.largest
    }
}

fn size(message: &Message<'_>) -> usize {
    RECORD_OVERHEAD + message.bytes()
}

/// Why a topic has refused a message that travelled alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    TooLarge,
    Timestamp,
}

/// After an error it is of no more use.
pub struct Producer {
    pub(super) access: Arc<Access>,
    pub(super) writing: Writing,
    pub(super) routes: Routes,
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
    /// The most messages in a partition's next batch, while one with a time that the topic refuses is sought.
    most_messages: HashMap<usize, usize>,
    pub refused: Vec<(Message<'a>, Refusal)>,
}

impl<'a> Outbox<'a> {
    pub fn left(&self, partition: usize) -> &[Message<'a>] {
        &self.messages[partition][self.settled[partition]..]
    }

    /// Those that have messages left.
    pub fn partitions(&self) -> impl Iterator<Item = usize> {
        (0..self.messages.len()).filter(|partition| !self.left(*partition).is_empty())
    }

    fn refuse(&mut self, partition: usize, refusal: Refusal) {
        self.refused.push((self.left(partition)[0], refusal));
        self.settled[partition] += 1;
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
            routes: Routes::default(),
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
            self.reconnect([])?;
        }
        Ok(())
    }

    /// Looks up the sink's own topic, and those of the `partitions`.
    pub(super) fn reconnect(&mut self, partitions: impl IntoIterator<Item = usize>) -> io::Result<()> {
        self.connections.clear();
        self.routes.expire();
        let topics = partitions.into_iter().map(|partition| self.routes.get(partition).topic.clone());
        self.look_up(topics.chain([self.writing.topic.clone()]).collect())?;
        self.refreshed = Some(Instant::now());
        Ok(())
    }

    fn look_up(&mut self, topics: BTreeSet<String>) -> io::Result<()> {
        let topics = Vec::from_iter(topics);
        let cluster = Cluster::look_up(&self.access, &topics)?;
        if topics.iter().any(|topic| !cluster.leaders.contains_key(topic)) {
            return Err(invalid("a topic is missing"));
        }
        self.routes.learn(&cluster);
        self.contact = cluster.contact;
        Ok(())
    }

    pub(super) fn connection(&mut self, address: &str) -> io::Result<&mut Connection> {
        open(&mut self.connections, &self.access, address)
    }

    /// Looks up the topics that are new to it.
    pub(super) fn partition<'a>(
        &mut self,
        messages: impl Iterator<Item = Message<'a>> + Clone,
    ) -> io::Result<Outbox<'a>> {
        if self.writing.has_topic_column {
            let named: BTreeSet<&str> = messages.clone().filter_map(|message| message.topic).collect();
            let new = named.into_iter().filter(|topic| self.routes.of_topic(topic).is_empty());
            let new: BTreeSet<String> = new.map(str::to_owned).collect();
            if !new.is_empty() {
                self.look_up(new)?;
            }
        }
        let mut partitions = vec![Vec::new(); self.routes.len()];
        let own = self.routes.of_topic(&self.writing.topic);
        let mut run = RUN_BYTES;
        for message in messages {
            let hash = message.key.map(|key| (murmur2(key) & 0x7fff_ffff) as usize).unwrap_or_else(|| {
                if run >= RUN_BYTES {
                    self.keyless += 1;
                    run = 0;
                }
                run += size(&message);
                self.keyless
            });
            let places = message.topic.map_or(own, |topic| self.routes.of_topic(topic));
            let place = hash.checked_rem(places.len()).ok_or_else(|| invalid("a topic is missing"))?;
            partitions[places[place]].push(message);
        }
        let settled = vec![0; partitions.len()];
        let (in_doubt, most_messages, refused) = Default::default();
        Ok(Outbox { messages: partitions, settled, in_doubt, most_messages, refused })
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
            let connected = if has_failed { self.reconnect(outbox.partitions()) } else { Ok(()) };
            if outbox.partitions().any(|partition| self.routes.get(partition).leader.is_none()) {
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
        let codec = self.writing.codec;
        let mut result = Ok(());
        let mut under_way = Vec::new();
        for (leader, batches) in self.next_requests(outbox, chosen) {
            match open(&mut self.connections, &self.access, &leader) {
                Ok(connection) => {
                    let sent = connection
                        .send::<ProduceRequest>(|out| write(out, codec, &self.routes, outbox, &batches, signature));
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
                let Route { topic, number, .. } = self.routes.get(batch.partition);
                let code = codes.get(topic).and_then(|codes| codes.get(number)).copied();
                result = result.and(self.settle(batch, code, outbox, signature));
            }
        }
        result
    }

    fn receive(&mut self, leader: &str) -> io::Result<Codes> {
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
                outbox.most_messages.entry(partition).and_modify(|most| *most = most.saturating_mul(2));
                let sequence = signature.sequences.entry(partition).or_default();
                *sequence = sequence.wrapping_add(messages as i32) & i32::MAX;
            }
            Some(error) if TOO_LARGE.contains(&error) && messages > 1 => {
                self.batch_bytes.insert(partition, bytes / 2);
            }
            Some(error) if TOO_LARGE.contains(&error) => outbox.refuse(partition, Refusal::TooLarge),
            Some(ResponseError::InvalidTimestamp) if messages > 1 => {
                outbox.most_messages.insert(partition, messages / 2);
            }
            Some(ResponseError::InvalidTimestamp) if outbox.left(partition)[0].time_ms.is_some() => {
                outbox.refuse(partition, Refusal::Timestamp);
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
            let Some(leader) = &self.routes.get(partition).leader else { continue };
            let filled = filled.entry(leader).or_default();
            if *filled > room / 2 {
                continue;
            }
            let most = self.batch_bytes.get(&partition).copied().unwrap_or(room.saturating_sub(HEADER_BYTES));
            let mut batch = NextBatch { partition, messages: 0, bytes: 0 };
            let most_messages = outbox.most_messages.get(&partition).copied().unwrap_or(usize::MAX);
            for message in outbox.left(partition).iter().take(most_messages) {
                if batch.messages > 0 && batch.bytes + size(message) > most {
                    break;
                }
                batch.messages += 1;
                batch.bytes += size(message);
            }
            let bytes = HEADER_BYTES + self.routes.get(partition).topic.len() + batch.bytes;
            if *filled == 0 || *filled + bytes <= room {
                *filled += bytes;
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

fn open<'a>(
    connections: &'a mut HashMap<String, Connection>,
    access: &Arc<Access>,
    address: &str,
) -> io::Result<&'a mut Connection> {
    Ok(match connections.entry(address.to_owned()) {
        Entry::Occupied(open) => open.into_mut(),
        Entry::Vacant(place) => place.insert(Connection::open(access, address, PATIENCE)?),
    })
}

fn write(
    out: &mut Vec<u8>,
    codec: u8,
    routes: &Routes,
    outbox: &Outbox<'_>,
    batches: &[NextBatch],
    signature: &Signature,
) -> io::Result<()> {
    let request = ProduceRequest::default()
        .with_transactional_id(signature.transactional_id.as_deref().map(text))
        .with_acks(ALL_REPLICAS)
        .with_timeout_ms(BROKER_TIMEOUT.as_millis() as i32);
    request.encode(out, ProduceRequest::VERSION).map_err(io::Error::other)?;
    let mut by_topic = BTreeMap::<&str, Vec<&NextBatch>>::new();
    batches.iter().for_each(|batch| by_topic.entry(&routes.get(batch.partition).topic).or_default().push(batch));
    // That ends with the count of topics. They are written in place, which spares a copy of every record.
    out.truncate(out.len() - 4);
    out.put_i32(by_topic.len() as i32);
    for (topic, batches) in by_topic {
        out.put_i16(topic.len() as i16);
        out.put_slice(topic.as_bytes());
        out.put_i32(batches.len() as i32);
        for &NextBatch { partition, messages, .. } in batches {
            let author = Author {
                producer: signature.producer,
                epoch: signature.epoch,
                sequence: signature.sequences.get(&partition).copied().unwrap_or(0),
                is_in_transaction: signature.transactional_id.is_some(),
            };
            out.put_i32(routes.get(partition).number);
            out.put_i32(0);
            let start = out.len();
            batch::write(out, &outbox.left(partition)[..messages], now_ms(), codec, author);
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
    Ok(())
}

/// Error codes, by topic and partition.
type Codes = HashMap<String, HashMap<i32, i16>>;

fn read(body: &mut Body<'_>) -> io::Result<Codes> {
    let topics = body.list(|body| {
        let topic = body.string()?;
        let codes = body.list(|body| {
            let partition = body.i32()?;
            let code = body.i16()?;
            let _offsets_and_time = body.fixed::<24>()?;
            Ok((partition, code))
        })?;
        Ok((topic, codes.into_iter().collect()))
    })?;
    Ok(topics.into_iter().collect())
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
