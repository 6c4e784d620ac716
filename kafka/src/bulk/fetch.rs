//! Fetches from one broker, on a thread of its own.

use std::{
    io,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use bytes::BufMut;

use super::{
    Access, batch,
    batch::Batch,
    codec::{Get, Put, check, invalid},
    connection::{Api, Body, Connection, LONGEST_IDLE},
};

const FETCH: Api = Api(1, 11);
const OFFSET_FOR_LEADER_EPOCH: Api = Api(23, 3);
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
            let fetched = connection.call(FETCH, |out| write(out, &request, limits), |body| read(body, limits))?;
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
        let write = |out: &mut Vec<u8>| {
            // This is no replica.
            out.put_i32(-1);
            out.put_count(1);
            out.put_string(&position.topic);
            out.put_count(1);
            out.put_i32(position.partition);
            out.put_i32(position.leader_epoch.unwrap_or(-1));
            out.put_i32(earlier_epoch);
        };
        let epoch_end = connection.call(OFFSET_FOR_LEADER_EPOCH, write, |body| {
            let _throttle = body.i32()?;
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

fn write(out: &mut Vec<u8>, request: &Request, limits: Limits) {
    let small = |number: u64| i32::try_from(number).unwrap_or(i32::MAX);
    let wait_ms = request.wait.as_millis() as u64;
    // The first says that this is no replica.
    [-1, small(wait_ms), small(limits.min_bytes), small(limits.max_bytes)].into_iter().for_each(|n| out.put_i32(n));
    out.put_u8(limits.reads_committed.into());
    // No session.
    [0, -1].into_iter().for_each(|field| out.put_i32(field));
    let topics: Vec<_> = request.partitions.chunk_by(|one, other| one.topic == other.topic).collect();
    out.put_count(topics.len());
    for partitions in topics {
        out.put_string(&partitions[0].topic);
        out.put_count(partitions.len());
        for Position { partition, offset, leader_epoch, next_bytes, .. } in partitions {
            out.put_i32(*partition);
            out.put_i32(leader_epoch.unwrap_or(-1));
            // Only a replica tells the log's start.
            [*offset, -1].into_iter().for_each(|field| out.put_i64(field));
            // A batch that is cut short is fetched twice. So a large one is asked for alone, with the size of the next.
            let exact = next_bytes.map(|bytes| (bytes + batch::SIZE_BYTES) as u64);
            let exact = exact.filter(|bytes| *bytes > limits.max_partition_bytes / 3);
            out.put_i32(small(exact.unwrap_or(limits.max_partition_bytes)));
        }
    }
    // Nothing to forget, and no rack.
    out.put_count(0);
    out.put_string("");
}

fn read(body: &mut Body<'_>, limits: Limits) -> io::Result<Vec<Fetched>> {
    let _throttle = body.i32()?;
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
