//! One run of one engine.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use weir_protocol::now_ms;

use crate::{
    broker::{self, Broker, PARTITIONS, Topic},
    data::{Answer, Events},
    engine::{Engine, Running},
    workload::{Row, Tally, Task, Topics, Workload},
};

/// Each by its name in the report.
pub type Figures = Vec<(&'static str, f64)>;

pub const PER_CPU_SECOND: &str = "records/CPU-s";
pub const PER_SECOND: &str = "records/s";
pub const P99: &str = "p99, ms";
pub const MEMORY: [&str; 2] = ["resident MiB", "private MiB"];

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
pub const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy)]
pub struct Mark {
    pub records: u64,
    pub time: Duration,
    pub cpu: Duration,
}

/// A mark for each time that the engine told of progress.
pub struct Course {
    start: Mark,
    marks: Vec<Mark>,
    peak_mebibytes: [f64; 2],
}

impl Course {
    /// Follows the engine until it has processed `records`, or has been at work for `longest`.
    pub fn follow(running: &mut Running, records: u64, longest: Duration) -> Result<Self> {
        let began = Instant::now();
        let start = Mark { records: 0, time: Duration::ZERO, cpu: running.cpu() };
        let mut marks = Vec::<Mark>::new();
        let mut peak_mebibytes = [0_f64; 2];
        for look in 0_u64.. {
            let mark = Mark { records: running.records()?, time: began.elapsed(), cpu: running.cpu() };
            let (last_records, last_time) = marks.last().map_or((0, Duration::ZERO), |last| (last.records, last.time));
            ensure!(mark.time - last_time < PATIENCE, "it is stuck after {last_records} records:\n{}", running.log());
            let is_done = mark.records >= records || mark.time > longest;
            if look % 8 == 0 || is_done {
                peak_mebibytes.iter_mut().zip(running.mebibytes()).for_each(|(peak, now)| *peak = peak.max(now));
            }
            marks.extend((mark.records > last_records).then_some(mark));
            if is_done {
                break;
            }
            sleep(LOOK_INTERVAL);
        }
        Ok(Self { start, marks, peak_mebibytes })
    }

    pub fn peaks(&self) -> impl Iterator<Item = (&'static str, f64)> {
        MEMORY.into_iter().zip(self.peak_mebibytes)
    }

    /// From the last mark within the first half of the records, by which a JVM is warm and a rate limit found.
    pub fn second_half(&self) -> Result<Mark> {
        let last = self.marks.last().context("it has processed nothing")?;
        let from = self.marks.iter().rfind(|mark| mark.records <= last.records / 2).unwrap_or(&self.start);
        Ok(Mark { records: last.records - from.records, time: last.time - from.time, cpu: last.cpu - from.cpu })
    }
}

pub fn per_second(records: u64, time: Duration) -> f64 {
    records as f64 / time.as_secs_f64().max(0.01)
}

/// Has the engine work through a backlog, and holds its output to the answer.
pub fn throughput(
    broker: &Broker,
    engine: Engine,
    workload: Workload,
    (input, records): (&Topic<'_>, u64),
    answer: &Answer,
) -> Result<Figures> {
    let output = broker.topic(PARTITIONS)?;
    let mut topics = Topics::new(broker, input, &output);
    if workload == Workload::YahooTls {
        let (address, certificate) = broker.tls.as_ref().context("it needs --tls-broker")?;
        topics = Topics { broker: address, certificate: Some(certificate), ..topics };
    }
    let mut running = engine.start(&Task { workload, topics })?;
    work_off(&mut running, records, |running| match engine {
        Engine::Bare => Ok(Figures::new()),
        _ => check(running, &output, workload, answer),
    })
}

/// For an engine that has just been started. `check` waits for the right output.
pub fn work_off(
    running: &mut Running,
    records: u64,
    check: impl FnOnce(&mut Running) -> Result<Figures>,
) -> Result<Figures> {
    let course = Course::follow(running, records, Duration::MAX)?;
    let warm = course.second_half()?;
    let mut figures = vec![(PER_SECOND, per_second(warm.records, warm.time))];
    figures.extend(course.peaks());
    figures.extend(check(running)?);
    // weir reads ahead of its batches and publishes after them, so only its whole life is a fair measure.
    let (records, cpu) = if running.is_weir() { (records, running.cpu()) } else { (warm.records, warm.cpu) };
    figures.insert(0, (PER_CPU_SECOND, per_second(records, cpu)));
    Ok(figures)
}

/// Waits until the output adds up to the answer.
pub fn check(running: &mut Running, output: &Topic<'_>, workload: Workload, answer: &Answer) -> Result<Figures> {
    let consumer = output.consumer()?;
    let mut tally = Tally::default();
    let mut first_ms = i64::MAX;
    let mut heard = Instant::now();
    while tally.answer != *answer {
        running.records()?;
        let sums = [&tally.answer, answer].map(|answer| answer.values().sum::<u64>());
        ensure!(
            heard.elapsed() < PATIENCE && sums[0] <= sums[1],
            "the answer is wrong: its numbers add up to {sums:?}"
        );
        let messages = broker::drain(&consumer, |message| {
            first_ms = first_ms.min(message.timestamp().to_millis().unwrap_or(i64::MAX));
            tally.add(workload, message.payload().unwrap_or_default())
        })?;
        heard = if messages > 0 { Instant::now() } else { heard };
    }
    Ok(vec![("first output, s", (first_ms - running.began_ms) as f64 / 1e3)])
}

/// Produces at `rate` for twice `duration`, and takes the time from each record of the second half to its output.
pub fn latency(broker: &Broker, engine: Engine, rate: f64, duration: Duration) -> Result<Figures> {
    const FIRST: u64 = 1_000;
    let input = broker.topic(PARTITIONS)?;
    let output = broker.topic(1)?;
    let mut events = Events::new();
    let mut running =
        engine.start(&Task { workload: Workload::Latency, topics: Topics::new(broker, &input, &output) })?;
    input.fill(FIRST, None, |event| events.next(now_ms(), event))?;
    Course::follow(&mut running, FIRST, Duration::MAX)?;
    let records = (2.0 * rate * duration.as_secs_f64()) as u64;
    let warm_ms = now_ms() + duration.as_millis() as i64;
    input.fill(records, Some(rate), |event| events.next(now_ms(), event))?;
    Course::follow(&mut running, FIRST + records, Duration::MAX)?;
    let mut latencies = Vec::new();
    let [views, ..] = events.answers();
    let expected = views.get("campaign-0").copied().unwrap_or(0);
    let consumer = output.consumer()?;
    let began = Instant::now();
    let mut rows = 0;
    while rows < expected && began.elapsed() < PATIENCE {
        rows += broker::drain(&consumer, |message| {
            let produced_ms = Row::parse(message.payload().unwrap_or_default())?.n as i64;
            if produced_ms >= warm_ms {
                latencies.extend(message.timestamp().to_millis().map(|at_ms| at_ms - produced_ms));
            }
            Ok(())
        })?;
    }
    ensure!(rows == expected, "the answer is wrong: it has {rows} rows, of {expected}");
    ensure!(!latencies.is_empty(), "no row came after the warm-up; raise --rate or --seconds");
    latencies.sort_unstable();
    let percentile = |percent: usize| latencies[latencies.len() * percent / 100] as f64;
    Ok(vec![("records/s sent", rate), ("p50, ms", percentile(50)), (P99, percentile(99))])
}
