//! Writes messages, and one offset of a group, in transactions.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    time::{Duration, Instant},
};

use bytes::BufMut;

use super::{
    Message, Producer, cluster,
    codec::{Get, Put, check},
    connection::{Api, Body},
    produce::Signature,
};

const FIND_COORDINATOR: Api = Api(10, 1);
const INIT_PRODUCER_ID: Api = Api(22, 1);
const ADD_PARTITIONS: Api = Api(24, 1);
const ADD_OFFSETS: Api = Api(25, 1);
const END: Api = Api(26, 1);
const COMMIT_OFFSETS: Api = Api(28, 1);

const TRANSACTION_TIMEOUT_MS: i32 = 60_000;
/// The coordinator is loading, is not there yet, or is still ending the last transaction.
const NOT_YET: [i16; 3] = [14, 15, 51];
/// A broker that has only just been made the coordinator says this too. Later it means that the coordinator has moved.
const NOT_COORDINATOR: i16 = 16;
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// After an error it is of no more use. Its open transaction lasts until the next fence.
pub struct Transactions {
    producer: Producer,
    id: String,
    signature: Signature,
    /// The coordinators of the transactional id, and of the group of the same name.
    coordinators: [String; 2],
    /// The partitions of the open transaction.
    joined: BTreeSet<usize>,
}

impl Transactions {
    /// Shuts out earlier holders of `id`, and ends their transaction.
    pub fn fence(mut producer: Producer, id: &str) -> io::Result<Self> {
        producer.refresh()?;
        let contact = producer.contact.clone();
        let mut find = |kind: u8| {
            let write = |out: &mut Vec<u8>| {
                out.put_string(id);
                out.put_u8(kind);
            };
            call(&mut producer, &contact, FIND_COORDINATOR, write, |body| {
                let code = body.i16()?;
                let _message = body.string()?;
                let _node = body.i32()?;
                Ok((code, cluster::address(body)?))
            })
        };
        let coordinators = [find(1)?, find(0)?];
        let signature = new_signature(&mut producer, &coordinators[0], Some(id))?;
        Ok(Self { producer, id: id.to_owned(), signature, coordinators, joined: BTreeSet::new() })
    }

    pub fn send<'a>(&mut self, messages: impl Iterator<Item = Message<'a>>) -> io::Result<()> {
        self.producer.refresh()?;
        let partitions = self.producer.partition(messages);
        let is_new = |partition: &usize| !partitions[*partition].is_empty() && self.joined.insert(*partition);
        let new: Vec<usize> = (0..partitions.len()).filter(is_new).collect();
        if !new.is_empty() {
            let topic = self.producer.writing.topic.clone();
            let write = |out: &mut Vec<u8>| {
                out.put_count(1);
                out.put_string(&topic);
                out.put_count(new.len());
                new.iter().for_each(|partition| out.put_count(*partition));
            };
            self.tell_coordinator(ADD_PARTITIONS, write, partitions_code)?;
        }
        let mut left: Vec<&[Message<'a>]> = partitions.iter().map(Vec::as_slice).collect();
        while left.iter().any(|messages| !messages.is_empty()) {
            // The next fence ends any doubt.
            self.producer.exchange(&mut left, |_| true, &mut self.signature, &mut BTreeSet::new())?;
        }
        Ok(())
    }

    /// Commits what was sent, and with it `marker` as the group's offset for the topic's first partition.
    pub fn commit(&mut self, marker: i64) -> io::Result<()> {
        let id = self.id.clone();
        let topic = self.producer.writing.topic.clone();
        self.tell_coordinator(ADD_OFFSETS, |out| out.put_string(&id), code)?;
        let write = |out: &mut Vec<u8>| {
            out.put_string(&id);
            sign(out, &self.signature);
            out.put_count(1);
            out.put_string(&topic);
            [1, 0].into_iter().for_each(|count_then_partition| out.put_i32(count_then_partition));
            out.put_i64(marker);
            out.put_string("");
        };
        call(&mut self.producer, &self.coordinators[1], COMMIT_OFFSETS, write, partitions_code)?;
        self.joined.clear();
        self.tell_coordinator(END, |out| out.put_u8(true.into()), code)
    }

    fn tell_coordinator(
        &mut self,
        api: Api,
        write: impl Fn(&mut Vec<u8>),
        read: fn(&mut Body<'_>) -> io::Result<(i16, ())>,
    ) -> io::Result<()> {
        let write = |out: &mut Vec<u8>| {
            sign(out, &self.signature);
            write(out);
        };
        call(&mut self.producer, &self.coordinators[0], api, write, read)
    }
}

/// Any broker can give one that has no transactional id.
pub(super) fn new_signature(
    producer: &mut Producer,
    broker: &str,
    transactional_id: Option<&str>,
) -> io::Result<Signature> {
    let write = |out: &mut Vec<u8>| {
        out.put_optional(transactional_id);
        out.put_i32(TRANSACTION_TIMEOUT_MS);
    };
    call(producer, broker, INIT_PRODUCER_ID, write, |body| {
        let code = body.i16()?;
        let producer = body.i64()?;
        let epoch = body.i16()?;
        let transactional_id = transactional_id.map(str::to_owned);
        Ok((code, Signature { transactional_id, producer, epoch, sequences: BTreeMap::new() }))
    })
}

fn sign(out: &mut Vec<u8>, signature: &Signature) {
    out.put_optional(signature.transactional_id.as_deref());
    out.put_i64(signature.producer);
    out.put_i16(signature.epoch);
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
fn call<T>(
    producer: &mut Producer,
    address: &str,
    api: Api,
    write: impl Fn(&mut Vec<u8>),
    read: impl Fn(&mut Body<'_>) -> io::Result<(i16, T)>,
) -> io::Result<T> {
    let connection = producer.connection(address)?;
    let began = Instant::now();
    loop {
        let (code, answer) = connection.call(api, &write, |body| body.i32().and_then(|_throttle| read(body)))?;
        let is_early = NOT_YET.contains(&code) || code == NOT_COORDINATOR && api == INIT_PRODUCER_ID;
        if !is_early || began.elapsed() > PATIENCE {
            return check(code).map(|()| answer);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}
