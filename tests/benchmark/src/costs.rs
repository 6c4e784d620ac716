//! What weir alone is measured for: idling, the log, more readers, more data, the shuffle, and event time.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};

use crate::{
    broker::{Broker, PARTITIONS, Topic},
    data::Events,
    engine::Running,
    measure::{Course, Figures, PER_SECOND, per_second},
    replay,
    report::{Report, median},
    workload::{Task, Topics, Workload},
};

const READER_CORES: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Cost {
    Idle,
    Log,
    Readers,
    Growth,
    Shuffle,
    Spread,
    Replay,
    Formats,
}

pub struct Costs<'a> {
    pub broker: &'a Broker,
    pub events: &'a Topic<'a>,
    pub records: u64,
    pub duration: Duration,
}

impl Costs<'_> {
    pub fn measure(&self, cost: Cost, report: &mut Report) -> Result<()> {
        let output = self.broker.topic(PARTITIONS)?;
        let empty = self.broker.topic(PARTITIONS)?;
        let job = |workload, input: &Topic<'_>, mode| {
            Task { workload, topics: Topics::new(self.broker, input, &output) }.spec(mode)
        };
        match cost {
            Cost::Idle => ["Receiver", "Direct"].into_iter().try_for_each(|mode| {
                self.idle(job(Workload::Yahoo, &empty, mode)).map(|figures| report.add("idle", mode, figures))
            }),
            Cost::Log => [("no log", false), ("log", true)].into_iter().try_for_each(|(row, logs)| {
                let figures = self.socket(job(Workload::Yahoo, &empty, ""), logs);
                figures.map(|figures| report.add("write-ahead log", row, figures))
            }),
            Cost::Readers => [1, 4].into_iter().try_for_each(|readers| {
                let figures = self.limited(job(Workload::Yahoo, self.events, "Receiver"), readers);
                figures.map(|figures| report.add("readers under CPU limits", &readers.to_string(), figures))
            }),
            Cost::Growth => self.growth(job, report),
            Cost::Shuffle => [1, 2, 4, 8, 16].into_iter().try_for_each(|readers| {
                shuffle(readers).map(|figures| report.add("shuffle", &format!("{readers} readers"), figures))
            }),
            Cost::Spread => {
                let cpu = |readers| cost_on(job(Workload::Totals, self.events, "Receiver"), self.records, readers);
                let (one, eight) = (cpu(1)?, cpu(8)?);
                let ratio = eight[0].1 / one[0].1;
                report.add("totals on several readers", "1", one);
                report.add("totals on several readers", "8", [eight, vec![("CPU ÷ one reader", ratio)]].concat());
                Ok(())
            }
            Cost::Replay => replay::measure(self.broker, self.records, report),
            Cost::Formats => crate::formats::measure(self.broker, self.records, report),
        }
    }

    fn growth(&self, job: impl Fn(Workload, &Topic<'_>, &'static str) -> Value, report: &mut Report) -> Result<()> {
        let tenth = self.records / 10;
        for (row, partitions) in
            [("a tenth of the records", PARTITIONS), ("those in ten times the partitions", 10 * PARTITIONS)]
        {
            let input = self.broker.topic(partitions)?;
            let mut events = Events::new();
            input.fill(tenth, None, |event| events.next(0, event))?;
            report.add("growth", row, cost(job(Workload::Yahoo, &input, "Receiver"), tenth)?);
        }
        report.add("growth", "all records", cost(job(Workload::Yahoo, self.events, "Receiver"), self.records)?);
        for (row, digits) in [("totals of 100,000 keys", 5), ("totals of a million keys", 6)] {
            let mut spec = job(Workload::Totals, self.events, "Receiver");
            spec["steps"][0]["sql"] = json!(format!("SELECT left(user_id, {digits}) AS key FROM events"));
            report.add("growth", row, cost(spec, self.records)?);
        }
        Ok(())
    }

    fn idle(&self, spec: Value) -> Result<Figures> {
        let mut running = Running::weir(spec, 1)?;
        wait_for_batches(&mut running, 2)?;
        let before = running.cpu();
        sleep(self.duration);
        Ok(vec![("% of a core", (running.cpu() - before).div_duration_f64(self.duration) * 100.0)])
    }

    /// A source that cannot be read again, and sends as fast as it is read.
    fn socket(&self, mut spec: Value, logs: bool) -> Result<Figures> {
        let server = TcpListener::bind("127.0.0.1:0")?;
        let mut events = Events::new();
        let mut lines = String::new();
        for _ in 0..10_000 {
            events.next(0, &mut lines);
            lines.push('\n');
        }
        let record_bytes = lines.len() as f64 / 1e4;
        spec["sources"][0]["kafka"] = Value::Null;
        spec["sources"][0]["socket"] = json!({"address": server.local_addr()?});
        spec["checkpoint"]["writeAheadLog"] = json!(logs);
        std::thread::spawn(move || {
            server.accept().map(|(mut client, _)| while client.write_all(lines.as_bytes()).is_ok() {})
        });
        let mut figures = self.steady(&mut Running::weir(spec, 1)?, u64::MAX)?;
        if logs {
            let [log, disk] = [figures[0].1 * record_bytes, synced_bytes_per_second(self.duration / 2)?];
            figures.extend([("log, MB/s", log / 1e6), ("disk, MB/s", disk / 1e6), ("log ÷ disk", log / disk)]);
        }
        Ok(figures)
    }

    fn limited(&self, spec: Value, readers: usize) -> Result<Figures> {
        // Declared first, so that they are removed after their processes.
        let limits = (0..readers).map(|_| CpuLimit::new(READER_CORES)).collect::<Result<Vec<_>>>()?;
        let mut running = Running::weir(spec, readers)?;
        for (limit, ids) in limits.iter().zip(running.ids()[1..].chunks(2)) {
            ids.iter().try_for_each(|id| fs::write(limit.0.join("cgroup.procs"), id.to_string()))?;
        }
        self.steady(&mut running, self.records * 3 / 4)
    }

    fn steady(&self, running: &mut Running, most_records: u64) -> Result<Figures> {
        let course = Course::follow(running, most_records, 2 * self.duration)?.second_half()?;
        Ok(vec![(PER_SECOND, per_second(course.records, course.time))])
    }
}

fn cost(spec: Value, records: u64) -> Result<Figures> {
    cost_on(spec, records, 1)
}

/// Its first figure is the CPU time.
fn cost_on(spec: Value, records: u64, readers: usize) -> Result<Figures> {
    let mut running = Running::weir(spec, readers)?;
    let course = Course::follow(&mut running, records, Duration::MAX)?;
    Ok([("CPU-s", running.cpu().as_secs_f64())].into_iter().chain(course.peaks()).collect())
}

/// Of four threads that each write and sync one new file of 4 MiB after another. More threads gain nothing.
fn synced_bytes_per_second(duration: Duration) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    let contents = vec![7; 4 << 20];
    let began = Instant::now();
    let write = || {
        let mut bytes = 0;
        while began.elapsed() < duration {
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&contents).and_then(|()| file.as_file().sync_all())?;
            bytes += contents.len();
        }
        anyhow::Ok(bytes)
    };
    let bytes = std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(write));
        threads.into_iter().map(|thread| thread.join().ok().context("a writer has crashed")?).sum::<Result<usize>>()
    })?;
    Ok(bytes as f64 / began.elapsed().as_secs_f64())
}

/// The time of a batch of 200 rows.
fn shuffle(readers: usize) -> Result<Figures> {
    let time = |sql: &str, window: Value| {
        let spec = json!({
            "batchInterval": "200ms",
            "sources": [{"name": "rows", "generator": {"rate": 1_000}}],
            "steps": [{"name": "result", "sql": sql, "window": window}],
            "sinks": [{"name": "out", "from": "result", "console": {"limit": 0}, "format": "Json"}],
            "checkpoint": {"path": "checkpoint"},
        });
        let batches = wait_for_batches(&mut Running::weir(spec, readers)?, 20)?;
        Ok::<_, anyhow::Error>(median(
            batches[10..].iter().filter_map(|batch| batch["processingMs"].as_f64()).collect(),
        ))
    };
    let sql = "SELECT id % 100 AS key, count(*) AS n FROM rows GROUP BY key";
    Ok(vec![
        ("GROUP BY, ms", time(sql, Value::Null)?),
        ("in a sliding window, ms", time(sql, json!({"length": "1s", "slide": "200ms"}))?),
    ])
}

fn wait_for_batches(running: &mut Running, count: usize) -> Result<Vec<Value>> {
    for _ in 0..600 {
        running.records()?;
        match running.batches() {
            batches if batches.len() >= count => return Ok(batches),
            _ => sleep(Duration::from_millis(100)),
        }
    }
    anyhow::bail!("its batches do not complete:\n{}", running.log())
}

/// A cgroup, as a container's CPU limit makes one.
struct CpuLimit(PathBuf);

impl CpuLimit {
    fn new(cores: f64) -> Result<Self> {
        let first_version = Path::new("/sys/fs/cgroup/cpu");
        let quota = (cores * 1e5) as u64;
        let (root, file) = match first_version.exists() {
            true => (first_version, "cpu.cfs_quota_us"),
            false => (Path::new("/sys/fs/cgroup"), "cpu.max"),
        };
        let limit = Self(root.join(format!("weir-benchmark-{}", weir_protocol::random_id())));
        let made = fs::create_dir(&limit.0).and_then(|()| fs::write(limit.0.join(file), quota.to_string()));
        made.context("cannot make a cgroup; run as root, or pass --no-costs").map(|()| limit)
    }
}

impl Drop for CpuLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
