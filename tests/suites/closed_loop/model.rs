//! A job under a virtual clock. Only its sources and its cost are made up: the limits, their division, the token
//! buckets and the autoscaler are the product's. The interval is 1 s, and every setting is the default.

use std::time::Duration;

use weir_connectors::LagShares;
use weir_crds::{Autoscale, Backpressure};
use weir_engine::rate::{Governor, Measure, Part, RateControl, demand, share};
use weir_operator::autoscale::{Autoscaler, Sample};
use weir_receiver::bucket::TokenBucket;

use super::batches::Batch;

pub const INTERVAL: Duration = Duration::from_secs(1);
const STEPS: u64 = 20;
const PARTITIONS: usize = 32;
/// In seconds: how often Prometheus scrapes and the operator looks, and how long a new pod takes.
const SCRAPE: u64 = 15;
const POLL: u64 = 3;
const POD_START: u64 = 10;
/// In seconds, the time for which the kernel enforces a CPU limit.
const CPU_PERIOD: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Receiver,
    Direct,
}

struct Receiver {
    bucket: TokenBucket,
    quota: u64,
    admitted: u64,
    /// Since the last tick.
    taken: u64,
    throttled: bool,
    demand: f64,
}

pub struct Source {
    /// Records a second, and the share of them that goes to the first partition before the rest is spread.
    pub arrivals: f64,
    pub hot_share: f64,
    pub lags: [f64; PARTITIONS],
    pub control: RateControl,
    pub processed: u64,
    receivers: Vec<Receiver>,
    shares: LagShares,
    throttled: bool,
}

impl Source {
    pub fn new(arrivals: f64, backlog: f64) -> Self {
        Self {
            arrivals,
            hot_share: 0.0,
            lags: [backlog / PARTITIONS as f64; PARTITIONS],
            control: RateControl::new(&Backpressure::default(), INTERVAL),
            processed: 0,
            receivers: Vec::new(),
            shares: LagShares::default(),
            throttled: false,
        }
    }

    pub fn backlog(&self) -> f64 {
        self.lags.iter().map(|lag| lag.floor()).sum()
    }

    fn publish(&mut self, readers: usize, now: Duration) {
        let idle = || Receiver {
            bucket: TokenBucket::new(0.0, INTERVAL, now),
            quota: 0,
            admitted: 0,
            taken: 0,
            throttled: false,
            demand: 0.0,
        };
        self.receivers.resize_with(readers, idle);
        let demands: Vec<f64> = self.receivers.iter().map(|receiver| receiver.demand).collect();
        let rates = share(self.control.limit(readers).unwrap(), &demands, self.control.settings().min_rate, f64::MAX);
        for (receiver, rate) in self.receivers.iter_mut().zip(rates) {
            receiver.bucket.set_rate(rate, now);
            receiver.quota = rate.ceil() as u64;
        }
    }

    fn receive(&mut self, now: Duration) {
        let readers = self.receivers.len();
        for (index, receiver) in self.receivers.iter_mut().enumerate() {
            let room = receiver.bucket.available(now).min(receiver.quota.saturating_sub(receiver.admitted));
            let mut left = room;
            // Its partitions take turns, so the short ones are read to their end.
            let mut own: Vec<&mut f64> = self.lags.iter_mut().skip(index).step_by(readers).collect();
            own.sort_by(|a, b| b.total_cmp(a));
            while let Some(lag) = own.pop() {
                let taken = (left / (own.len() as u64 + 1)).min(*lag as u64);
                *lag -= taken as f64;
                left -= taken;
                receiver.throttled |= *lag >= 1.0;
            }
            receiver.bucket.spend(room - left, now);
            receiver.admitted += room - left;
            receiver.taken += room - left;
        }
    }

    fn tick(&mut self) {
        self.throttled = self.receivers.iter().any(|receiver| receiver.throttled);
        for receiver in &mut self.receivers {
            receiver.demand = demand(std::mem::take(&mut receiver.taken) as f64, receiver.throttled);
            receiver.throttled = false;
        }
    }

    /// Each reader's records.
    fn fetch(&mut self, readers: usize, names: &[String]) -> Vec<u64> {
        let lags: Vec<(&str, u64)> = names.iter().map(String::as_str).zip(self.lags.map(|lag| lag as u64)).collect();
        let quotas = self.shares.divide(self.control.limit(readers).unwrap() as u64, &lags, f64::MAX);
        self.lags.iter_mut().zip(&quotas).for_each(|(lag, quota)| *lag -= *quota as f64);
        self.throttled = self.backlog() > 0.0;
        (0..readers).map(|reader| quotas.iter().skip(reader).step_by(readers).sum()).collect()
    }
}

/// Records by source and reader.
type Load = Vec<Vec<u64>>;

pub struct Model {
    pub sources: Vec<Source>,
    /// Seconds a batch, and records a second of one reader and of the sink.
    pub fixed_cost: f64,
    pub speed: f64,
    pub sink: f64,
    /// The share of a core that gives that speed.
    cpu_limit: f64,
    /// The standard deviation of a batch's time, as a share of it.
    pub noise: f64,
    /// Seconds that the next batch takes on top.
    pub stall: f64,
    pub autoscale: Option<Autoscale>,
    pub knows_backlog: bool,
    pub readers: usize,

    pub batches: Vec<Batch>,
    /// Each of the autoscaler's changes, from and to.
    pub changes: Vec<(usize, usize)>,
    pub limited: Option<&'static str>,
    pub reader_seconds: f64,
    pub governor: Governor,

    mode: Mode,
    random: fastrand::Rng,
    names: Vec<String>,
    step: u64,
    waiting: Option<(f64, Load)>,
    running: Option<(Batch, Load)>,
    autoscaler: Autoscaler,
    /// The count that is asked for, and the second at which it is there.
    desired: (usize, u64),
    counters: Sample,
    scraped: Sample,
}

impl Model {
    pub fn new(mode: Mode, seed: u64, source: Source) -> Self {
        Self {
            sources: vec![source],
            fixed_cost: 0.1,
            speed: 10_000.0,
            sink: f64::MAX,
            cpu_limit: 1.0,
            noise: 0.05,
            stall: 0.0,
            autoscale: None,
            knows_backlog: true,
            readers: 1,
            batches: Vec::new(),
            changes: Vec::new(),
            limited: None,
            reader_seconds: 0.0,
            governor: Governor::new(INTERVAL),
            mode,
            random: fastrand::Rng::with_seed(seed),
            names: (0..PARTITIONS).map(|partition| partition.to_string()).collect(),
            step: 0,
            waiting: None,
            running: None,
            autoscaler: Autoscaler::default(),
            desired: (1, 0),
            counters: Sample { partitions: Some(PARTITIONS as i32), ..Sample::default() },
            scraped: Sample::default(),
        }
    }

    pub fn limit_cpu(&mut self, cores: f64) {
        self.cpu_limit = cores;
        for source in &mut self.sources {
            source.control = source.control.clone().with_cpu_limit(Some(cores));
        }
    }

    /// Records a second in batches that just fill the interval.
    pub fn capacity(&self) -> f64 {
        self.speed * self.readers as f64 * (1.0 - self.fixed_cost)
    }

    /// Returns the batches that finished in that time.
    pub fn run(&mut self, seconds: u64) -> Vec<Batch> {
        let before = self.batches.len();
        (0..seconds * STEPS).for_each(|_| self.advance());
        self.batches[before..].to_vec()
    }

    fn advance(&mut self) {
        self.step += 1;
        let now = self.step as f64 / STEPS as f64;
        let clock = INTERVAL * self.step as u32 / STEPS as u32;
        for source in &mut self.sources {
            let arrived = source.arrivals / STEPS as f64;
            source.lags.iter_mut().for_each(|lag| *lag += arrived * (1.0 - source.hot_share) / PARTITIONS as f64);
            source.lags[0] += arrived * source.hot_share;
            source.receive(clock);
        }
        if let Some((batch, load)) = self.running.take_if(|(batch, _)| batch.end() <= now) {
            self.finish(batch, &load, clock);
            self.start(batch.end());
        }
        if self.step.is_multiple_of(STEPS) {
            self.tick(now, clock);
            self.start(now);
            self.scale(clock);
        }
    }

    fn publish(&mut self, clock: Duration) {
        if self.mode == Mode::Receiver {
            self.sources.iter_mut().for_each(|source| source.publish(self.readers, clock));
        }
    }

    fn tick(&mut self, now: f64, clock: Duration) {
        if self.mode == Mode::Receiver {
            self.sources.iter_mut().for_each(Source::tick);
        }
        if self.waiting.is_none() {
            let cut = |source: &mut Source| {
                source.receivers.iter_mut().map(|receiver| std::mem::take(&mut receiver.admitted)).collect()
            };
            self.waiting = Some((now, self.sources.iter_mut().map(cut).collect()));
            if self.autoscale.is_some() && clock.as_secs() >= self.desired.1 {
                self.readers = self.desired.0;
            }
            self.publish(clock);
        }
    }

    fn start(&mut self, now: f64) {
        let Some((time, mut load)) = self.waiting.take_if(|_| self.running.is_none()) else { return };
        if self.mode == Mode::Direct {
            load = self.sources.iter_mut().map(|source| source.fetch(self.readers, &self.names)).collect();
        }
        let records = load.iter().flatten().sum::<u64>() as f64;
        let busiest =
            (0..load[0].len()).map(|reader| load.iter().map(|of_source| of_source[reader]).sum::<u64>()).max();
        let work = (busiest.unwrap_or(0) as f64 / self.speed).max(records / self.sink);
        // The quota of one or two periods is spent at a whole core's speed.
        let burst = CPU_PERIOD * (1 + self.batches.len() % 2) as f64;
        let work = work - work.min(burst) * (1.0 - self.cpu_limit);
        let normal = (0..12).map(|_| self.random.f64()).sum::<f64>() - 6.0;
        let processing =
            (self.fixed_cost + work) * (1.0 + self.noise * normal).max(0.2) + std::mem::take(&mut self.stall);
        self.counters.delay = now - time;
        self.running = Some((Batch { time, records, delay: now - time, processing }, load));
    }

    fn finish(&mut self, batch: Batch, load: &Load, clock: Duration) {
        let parts = self.sources.iter_mut().zip(load).map(|(source, records)| {
            let records = records.iter().sum();
            source.processed += records;
            Part { control: &mut source.control, records, readers: self.readers, throttled: source.throttled }
        });
        let measure = Measure {
            at: clock,
            records: batch.records as u64,
            processing: Duration::from_secs_f64(batch.processing),
            scheduling_delay: Duration::from_secs_f64(batch.delay),
        };
        self.governor.observe(measure, &mut parts.collect::<Vec<_>>());
        self.publish(clock);
        self.counters.records += batch.records;
        self.counters.processing += batch.processing;
        self.batches.push(batch);
    }

    fn scale(&mut self, clock: Duration) {
        let Some(policy) = &self.autoscale else { return };
        let now = clock.as_secs_f64();
        let source = &self.sources[0];
        self.reader_seconds += self.desired.0 as f64;
        self.counters.throttled += f64::from(u8::from(source.throttled));
        if clock.as_secs() % SCRAPE == 1 {
            let running = self.running.as_ref().map_or(0.0, |(batch, _)| now - batch.time - batch.delay);
            self.scraped = Sample {
                time: now,
                busy: self.counters.processing + running,
                batches: Some(self.batches.len() as f64),
                backlog: self.knows_backlog.then(|| source.backlog()),
                limit: source.control.limit(self.readers),
                readers: self.readers as i32,
                ..self.counters
            };
        }
        if clock.as_secs().is_multiple_of(POLL) {
            let decision = self.autoscaler.decide(policy, INTERVAL, self.desired.0 as i32, Ok(self.scraped), clock);
            let from = self.desired.0;
            let to = decision.readers as usize;
            self.limited = decision.limit.map(|limit| limit.reason);
            if from != to {
                self.changes.push((from, to));
                self.desired = (to, clock.as_secs() + if to > from { POD_START } else { 0 });
            }
        }
    }
}
