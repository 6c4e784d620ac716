//! Reads through the bulk client: keeps a little of each partition at hand, still packed.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use weir_crds::{KafkaMode, KafkaSource, fetch::FetchPlan};
use weir_kafka::{
    bulk::{
        Access, Cluster,
        batch::Batch,
        fetch,
        fetch::{Answer, Limits, Position, Request},
    },
    positions,
};
use weir_protocol::block::BlockBuilder;

use super::appender::{BlockAppender, Partition};

pub(super) const PROPERTIES: [&str; 3] = ["isolation.level", "fetch.max.bytes", "max.partition.fetch.bytes"];
/// Larger responses are no faster, unless the broker is far away.
const RESPONSE_BYTES: u64 = 2 << 20;
/// A request for all of a broker's partitions holds nothing up, and is answered at their first record.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// How often `Direct` mode asks for partitions that have nothing new, to learn that their logs still hold the positions.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Bulk {
    /// In the order of the appender's partitions.
    queues: Vec<Queue>,
    brokers: Vec<Broker>,
    answers: mpsc::Receiver<Answer>,
    limits: Limits,
    /// The longest that a partition goes unasked, or that a request for only some of them waits.
    short_wait: Duration,
    /// Whether it looks out for new records. In `Direct` mode the driver says where there are some.
    polls: bool,
    /// The bytes at hand past which only a partition that is waited for is fetched.
    budget: usize,
    /// Whether anything has happened that may allow a request.
    is_changed: bool,
    checked: Instant,
}

#[derive(Default)]
struct Queue {
    /// After the last batch.
    fetched: Position,
    batches: VecDeque<Batch>,
    bytes: usize,
    /// The offset up to which the broker is known to have more.
    end: i64,
    is_awaited: bool,
    is_held: bool,
}

struct Broker {
    requests: mpsc::Sender<Request>,
    /// Its queues; the one that has gone longest without records first.
    turns: Vec<usize>,
    is_busy: bool,
    has_answered: bool,
    asked: Instant,
}

impl Bulk {
    pub fn connect(
        access: &Arc<Access>,
        settings: &KafkaSource,
        plan: FetchPlan,
        appender: &BlockAppender,
    ) -> io::Result<Self> {
        let is_set = settings.fetch.max_bytes.is_some() || settings.properties.contains_key(PROPERTIES[1]);
        let isolation = settings.properties.get(PROPERTIES[0]);
        let polls = settings.mode != KafkaMode::Direct;
        let waits_long = polls && settings.fetch.max_wait.is_none() && plan.min_bytes <= 1;
        let limits = Limits {
            min_bytes: plan.min_bytes,
            max_wait: if waits_long { QUIET_WAIT } else { plan.max_wait },
            max_bytes: if is_set { plan.max_bytes } else { plan.max_bytes.min(RESPONSE_BYTES) },
            max_partition_bytes: plan.max_partition_bytes,
            reads_committed: isolation.is_none_or(|level| !level.0.eq_ignore_ascii_case("read_uncommitted")),
        };
        let cluster = Cluster::look_up(access, &appender.topics)?;
        let (sender, answers) = mpsc::channel();
        let mut queues = Vec::new();
        let mut addresses = Vec::new();
        let mut brokers = Vec::<Broker>::new();
        for partition in &appender.partitions {
            let topic = appender.topics[partition.topic].as_str();
            let number = partition.number;
            let leader = cluster.leaders.get(topic).and_then(|leaders| leaders.get(number as usize));
            let leader = leader.ok_or_else(|| io::Error::other("a partition is missing"))?;
            let broker = addresses.iter().position(|known| *known == &leader.address).unwrap_or(addresses.len());
            if broker == addresses.len() {
                let requests = fetch::spawn(access.clone(), (broker, leader.address.clone()), limits, sender.clone())?;
                let asked = Instant::now();
                brokers.push(Broker { requests, turns: Vec::new(), is_busy: false, has_answered: false, asked });
                addresses.push(&leader.address);
            }
            brokers[broker].turns.push(queues.len());
            let is_of_another_leader = |epoch: &i32| leader.epoch.is_some_and(|present| present != *epoch);
            let fetched = Position {
                topic: topic.into(),
                partition: number,
                offset: partition.cursor.next,
                leader_epoch: leader.epoch,
                unconfirmed_epoch: partition.cursor.leader_epoch.filter(is_of_another_leader),
                next_bytes: None,
            };
            // The first fetch shows whether the position is still there.
            queues.push(Queue { fetched, end: i64::MAX, ..Queue::default() });
        }
        let short_wait = plan.max_wait;
        let budget = limits.max_bytes as usize * brokers.len();
        Ok(Self {
            queues,
            brokers,
            answers,
            limits,
            short_wait,
            polls,
            budget,
            is_changed: true,
            checked: Instant::now(),
        })
    }

    /// Says which partitions are waited for, each with an offset up to which it has records.
    pub fn await_only(&mut self, partitions: impl Iterator<Item = (usize, i64)>) {
        self.queues.iter_mut().for_each(|queue| queue.is_awaited = false);
        if self.checked.elapsed() > CHECK_INTERVAL {
            self.checked = Instant::now();
            self.queues.iter_mut().for_each(|queue| queue.end = i64::MAX);
        }
        for (index, end) in partitions {
            let queue = &mut self.queues[index];
            queue.is_awaited = true;
            queue.end = queue.end.max(end);
        }
        self.is_changed = true;
    }

    /// What is at hand of the held partitions may fill the budget, so the others then count as awaited.
    pub fn hold(&mut self, appender: &BlockAppender) {
        let is_any_held = appender.partitions.iter().any(Partition::is_paused);
        for (queue, partition) in self.queues.iter_mut().zip(&appender.partitions) {
            let is_held = partition.is_paused();
            self.is_changed |= queue.is_held != is_held;
            (queue.is_held, queue.is_awaited) = (is_held, is_any_held && !is_held);
        }
    }

    /// Takes in what has been fetched, after waiting for `patience` at most, and asks for more.
    pub fn serve(&mut self, appender: &BlockAppender, mut patience: Duration) -> io::Result<()> {
        if !patience.is_zero() {
            self.ask();
            patience = patience.min(self.short_wait.max(Duration::from_millis(1)));
        }
        while let Ok((broker, fetched)) = self.answers.recv_timeout(std::mem::take(&mut patience)) {
            let mut served = vec![false; self.queues.len()];
            for fetched in fetched? {
                let index = appender.find(&fetched.topic, fetched.partition);
                let index = index.ok_or_else(|| io::Error::other("a partition came unasked"))?;
                let queue = &mut self.queues[index];
                queue.end = fetched.end;
                served[index] = !fetched.batches.is_empty();
                queue.fetched.unconfirmed_epoch = None;
                if let Some(last) = fetched.batches.last() {
                    queue.fetched.offset = last.end.max(queue.fetched.offset);
                    queue.fetched.next_bytes = None;
                }
                queue.fetched.next_bytes = fetched.next_bytes.or(queue.fetched.next_bytes);
                queue.bytes += fetched.batches.iter().map(Batch::bytes).sum::<usize>();
                queue.batches.extend(fetched.batches);
            }
            self.brokers[broker].turns.sort_by_key(|index| served[*index]);
            self.brokers[broker].is_busy = false;
            self.brokers[broker].has_answered = true;
            self.is_changed = true;
        }
        if self.is_changed {
            self.ask();
        }
        Ok(())
    }

    fn ask(&mut self) {
        self.is_changed = false;
        let has_room = self.queues.iter().map(|queue| queue.bytes).sum::<usize>() <= self.budget;
        for broker in self.brokers.iter_mut().filter(|broker| !broker.is_busy) {
            let is_due = |queue: &&Queue| {
                let is_starved = queue.is_awaited && queue.bytes == 0;
                (is_starved || has_room && (queue.bytes as u64) < self.limits.max_partition_bytes / 2)
                    && (self.polls || queue.fetched.offset < queue.end)
            };
            let due: Vec<&Queue> = broker.turns.iter().map(|index| &self.queues[*index]).filter(is_due).collect();
            // A request for quiet partitions alone must not wait, or it would hold up the busy ones.
            let wait = match due.iter().any(|queue| queue.fetched.offset < queue.end) {
                _ if due.len() == broker.turns.len() => Some(self.limits.max_wait),
                true => Some(self.short_wait),
                false => (broker.asked.elapsed() >= self.short_wait).then_some(Duration::ZERO),
            };
            if let Some(wait) = wait
                && !due.is_empty()
            {
                let partitions = due.iter().map(|queue| queue.fetched.clone()).collect();
                // A thread that has ended has said why.
                let _ = broker.requests.send(Request { partitions, wait });
                broker.is_busy = true;
                broker.asked = Instant::now();
            }
        }
    }

    pub fn has_heard_from_all(&self) -> bool {
        self.brokers.iter().all(|broker| broker.has_answered)
    }

    pub fn has(&self, index: usize) -> bool {
        !self.queues[index].batches.is_empty() && !self.queues[index].is_held
    }

    /// Takes records of the partition's first batch, until `goes_on` says no after one. Returns whether that is used
    /// up.
    pub fn take(
        &mut self,
        index: usize,
        appender: &mut BlockAppender,
        block: &mut BlockBuilder,
        mut goes_on: impl FnMut(&mut BlockBuilder) -> bool,
    ) -> io::Result<bool> {
        let queue = &mut self.queues[index];
        let Some(batch) = queue.batches.front_mut() else { return Ok(true) };
        queue.bytes -= batch.bytes();
        let leader_epoch = batch.leader_epoch;
        let at = |offset| positions::Position { offset, leader_epoch };
        batch.read(|record| {
            let message = (record.key, record.value);
            let is_new =
                appender.take(index, at(record.offset), message, || record.time_ms, || record.headers(), block);
            Ok(!is_new.map_err(io::Error::other)? || goes_on(block))
        })?;
        if !batch.is_read() {
            queue.bytes += batch.bytes();
            return Ok(false);
        }
        appender.pass(index, at(batch.end));
        queue.batches.pop_front();
        self.is_changed |= queue.bytes == 0;
        Ok(true)
    }
}
