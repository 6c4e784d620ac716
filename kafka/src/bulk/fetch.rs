//! Fetches from one broker, on a thread of its own.

use std::{
    io,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use kafka_protocol::messages::{
    BrokerId, FetchRequest, OffsetForLeaderEpochRequest,
    fetch_request::{FetchPartition, FetchTopic},
    offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
};

use super::{
    Access, batch,
    batch::Batch,
    codec::{Get, text},
    connection::{Body, Connection, LONGEST_IDLE},
    errors::{check, invalid},
};

const NO_REPLICA: BrokerId = BrokerId(-1);
const NO_EPOCH: i32 = -1;
/// Beyond the time for which the broker is asked to wait.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub min_bytes: u64,
    pub max_wait: Duration,
    pub max_bytes: u64,
    pub max_partition_bytes: u64,
    pub reads_committed: bool,
}

pub struct Request {
    /// The broker fills its response in this order.
    pub partitions: Vec<Position>,
    /// How long the broker may wait for records. At most the limits' `max_wait`.
    pub wait: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Position {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: i64,
    /// A leader of any other epoch refuses the fetch, so no change of leader goes unnoticed.
    pub leader_epoch: Option<i32>,
    /// The earlier leader from whose log the offset is, until the present one has confirmed it.
    pub unconfirmed_epoch: Option<i32>,
    /// The size of the batch at that offset, where it is known.
    pub next_bytes: Option<usize>,
}

pub struct Fetched {
    pub topic: String,
    pub partition: i32,
    /// The offset up to which there is something to read.
    pub end: i64,
    pub batches: Vec<Batch>,
    pub next_bytes: Option<usize>,
}

/// With the number of the broker.
pub type Answer = (usize, io::Result<Vec<Fetched>>);

/// The thread answers each request, and ends at the first error or when requests do.
pub fn spawn(
    access: Arc<Access>,
    (broker, address): (usize, String),
    limits: Limits,
    answers: mpsc::Sender<Answer>,
) -> io::Result<mpsc::Sender<Request>> {
    let (sender, requests) = mpsc::channel::<Request>();
    let serve = move |answers: &mpsc::Sender<Answer>| {
        let open = || Connection::open(&access, &address, limits.max_wait + PATIENCE);
        let mut connection = open()?;
        let mut used = Instant::now();
        for request in requests {
            if std::mem::replace(&mut used, Instant::now()).elapsed() > LONGEST_IDLE {
                connection = open()?;
            }
            confirm(&mut connection, &request)?;
            let fetched = connection.call(&fetch_request(&request, limits), |body| read(body, limits))?;
            let _ = answers.send((broker, Ok(fetched)));
        }
        Ok(())
    };
    let run = move || serve(&answers).unwrap_or_else(|error| _ = answers.send((broker, Err(error))));
    std::thread::Builder::new().name("fetch".to_owned()).spawn(run).map(|_| sender)
}

/// Fails if a leader lacks records that lie before a position.
fn confirm(connection: &mut Connection, request: &Request) -> io::Result<()> {
    for position in &request.partitions {
        let Some(earlier_epoch) = position.unconfirmed_epoch else { continue };
        let partition = OffsetForLeaderPartition::default()
            .with_partition(position.partition)
            .with_current_leader_epoch(position.leader_epoch.unwrap_or(NO_EPOCH))
            .with_leader_epoch(earlier_epoch);
        let topic = OffsetForLeaderTopic::default().with_topic(text(&position.topic)).with_partitions(vec![partition]);
        let question = OffsetForLeaderEpochRequest::default().with_replica_id(NO_REPLICA).with_topics(vec![topic]);
        let epoch_end = connection.call(&question, |body| {
            let _topics = body.i32()?;
            let _topic = body.string()?;
            let _partitions = body.i32()?;
            check(body.i16()?)?;
            let _partition = body.i32()?;
            let _epoch = body.i32()?;
            body.i64()
        })?;
        if epoch_end < position.offset {
            return Err(invalid(format!("the leader of {}/{} has another log", position.topic, position.partition)));
        }
    }
    Ok(())
}

fn saturate(number: u64) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

/// It has no session.
fn fetch_request(request: &Request, limits: Limits) -> FetchRequest {
    let topic = |positions: &[Position]| {
        let partitions = positions.iter().map(|position| fetch_partition(position, limits));
        FetchTopic::default().with_topic(text(&positions[0].topic)).with_partitions(partitions.collect())
    };
    FetchRequest::default()
        .with_replica_id(NO_REPLICA)
        .with_max_wait_ms(saturate(request.wait.as_millis() as u64))
        .with_min_bytes(saturate(limits.min_bytes))
        .with_max_bytes(saturate(limits.max_bytes))
        .with_isolation_level(limits.reads_committed.into())
        .with_topics(request.partitions.chunk_by(|one, other| one.topic == other.topic).map(topic).collect())
}

fn fetch_partition(position: &Position, limits: Limits) -> FetchPartition {
    // A batch that is cut short is fetched twice. So a large one is asked for alone, with the size of the next.
    let exact = position.next_bytes.map(|bytes| (bytes + batch::SIZE_BYTES) as u64);
    let exact = exact.filter(|bytes| *bytes > limits.max_partition_bytes / 3);
    FetchPartition::default()
        .with_partition(position.partition)
        .with_current_leader_epoch(position.leader_epoch.unwrap_or(NO_EPOCH))
        .with_fetch_offset(position.offset)
        .with_partition_max_bytes(saturate(exact.unwrap_or(limits.max_partition_bytes)))
}

fn read(body: &mut Body<'_>, limits: Limits) -> io::Result<Vec<Fetched>> {
    let error = body.i16()?;
    let _session = body.i32()?;
    check(error)?;
    let topics = body.list(|body| {
        let topic = body.string()?;
        body.list(|body| {
            let partition = body.i32()?;
            check(body.i16()?)?;
            let high = body.i64()?;
            let stable = body.i64()?;
            let _start = body.i64()?;
            let aborted = body.list(|body| Ok((body.i64()?, body.i64()?)))?;
            let _replica = body.i32()?;
            let (end, aborted) = if limits.reads_committed { (stable, aborted) } else { (high, Vec::new()) };
            let mut bytes = body.sized()?.into();
            let batches =
                batch::split(&mut bytes, aborted).map_err(|cause| invalid(format!("{topic}/{partition}: {cause}")))?;
            Ok(Fetched { topic: topic.clone(), partition, end, batches, next_bytes: batch::size(&bytes) })
        })
    })?;
    Ok(topics.into_iter().flatten().collect())
}
