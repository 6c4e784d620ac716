//! Logs that a broker has cut or corrupted, in both modes and both clients.

use std::{fs, net::SocketAddr, ops::Range, os::unix::fs::FileExt, path::PathBuf};

use serde_json::{Value, json};

use super::{MODES, clients, console, in_mode, reading, sorted_ids};
use crate::support::{
    assert_contains, free_address, ids, json_lines,
    kafka::Kafka,
    numbers,
    process::{Process, Project},
    proxy::{Proxy, Weather},
    servers::Broker,
    wait,
};

/// Every topic has 200 records, of which the second leader lacks the last 100. Then each gets this many new ones.
const TOPICS: [(&str, i64); 3] = [("longer", 300), ("equal", 100), ("shorter", 30)];

fn records(topic: &str, places: Range<i64>) -> Range<i64> {
    let first = TOPICS.iter().position(|(name, _)| *name == topic).unwrap() as i64 * 1_000;
    first + places.start..first + places.end
}

fn new_records() -> Vec<i64> {
    TOPICS.iter().flat_map(|(topic, count)| records(topic, 200..200 + count)).collect()
}

fn log_file(broker: &Broker, topic: &str, partition: i32) -> PathBuf {
    broker.folder.path().join(format!("data/{topic}-{partition}/{:020}.log", 0))
}

/// Two brokers. The second leads, and the first follows it through a proxy.
struct Replicas {
    follower: Broker,
    leader: Broker,
    replication: Proxy,
}

impl Replicas {
    fn start() -> Self {
        let shared = |plain: SocketAddr, advertised: SocketAddr| {
            format!(
                "advertised.listeners=PLAINTEXT://{plain},INNER://{advertised}\ninter.broker.listener.name=INNER\n\
                 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,INNER:PLAINTEXT\n\
                 unclean.leader.election.enable=true\nreplica.lag.time.max.ms=3000\n"
            )
        };
        let inner = [free_address(), free_address()];
        let follower = Broker::start(|[plain, controller]| {
            let listeners = format!("listeners=PLAINTEXT://{plain},CONTROLLER://{controller},INNER://{}", inner[0]);
            shared(plain, inner[0]) + &listeners
        });
        let replication = Proxy::start(inner[1]);
        let leader = Broker::start(|[plain, _]| {
            let role = format!("node.id=2\nprocess.roles=broker\ncontroller.quorum.voters=1@{}", follower.addresses[1]);
            shared(plain, replication.address) + &format!("listeners=PLAINTEXT://{plain},INNER://{}\n{role}", inner[1])
        });
        Self { follower, leader, replication }
    }
}

struct Job {
    project: Project,
    spec: Value,
}

impl Job {
    fn new(kafka: &Kafka, topics: &[&str], mode: &str, properties: &Value) -> Self {
        let mut spec = in_mode(mode, reading(kafka, topics[0], "Earliest", console()));
        let source = &mut spec["sources"][0]["kafka"];
        source["topics"] = json!(topics);
        source["group"] = json!(fastrand::u64(..).to_string());
        source["properties"] = properties.clone();
        Self { project: Project::new(spec.clone()), spec }
    }

    fn set_to_continue(&mut self) {
        self.spec["sources"][0]["kafka"]["onDataLoss"] = json!("Continue");
        self.project.edit(self.spec.clone());
    }

    fn wait_for_rows(run: &Process, count: usize) {
        wait("the rows", || run.stdout().matches('\n').count() >= count);
    }
}

fn assert_truncated(log: &str, topic: &str) {
    assert_contains(log, &format!("the log of {topic}/0 was truncated at offset 100"));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn an_unclean_election_stops_the_job_or_it_goes_on_where_the_logs_diverge() {
    let mut replicas = Replicas::start();
    let kafka = replicas.follower.client();
    let topics = TOPICS.map(|(topic, _)| topic);
    topics.iter().for_each(|topic| kafka.create_on(topic, &[&[2, 1]]));
    kafka.create_on("__consumer_offsets", &[&[1], &[1]]);
    topics.iter().for_each(|topic| kafka.produce(topic, numbers(records(topic, 0..100))));
    for topic in topics {
        let size = |broker: &Broker| fs::metadata(log_file(broker, topic, 0)).map(|file| file.len()).ok();
        wait("the follower", || size(&replicas.follower) == size(&replicas.leader));
    }
    replicas.replication.set(Weather::Down);
    topics.iter().for_each(|topic| kafka.produce(topic, numbers(records(topic, 100..200))));

    let mut failing = Vec::new();
    let mut continuing = Vec::new();
    let mut stopped = Vec::new();
    for (mode, properties) in MODES.into_iter().flat_map(|mode| clients().map(|properties| (mode, properties))) {
        let job = Job::new(&kafka, &["longer"], mode, &properties);
        failing.push((job.project.start(&[]), job));
        let mut job = Job::new(&kafka, &topics, mode, &properties);
        job.set_to_continue();
        continuing.push((job.project.start(&[]), job));
    }
    // The longer log would be read on without an error, and the others seem to be read to their ends.
    let [bulk, plain] = clients();
    for (topic, mode, properties, flags) in [
        ("longer", "Receiver", &bulk, &["--checkpoint", "state"][..]),
        ("longer", "Direct", &plain, &["--checkpoint", "state"]),
        ("longer", "Direct", &bulk, &[]),
        ("equal", "Direct", &bulk, &["--checkpoint", "state"]),
        ("shorter", "Receiver", &plain, &["--checkpoint", "state"]),
    ] {
        let job = Job::new(&kafka, &[topic], mode, properties);
        assert_eq!(job.project.run_to_end(flags).expect(0).rows().len(), 200);
        stopped.push((job, topic, flags));
    }
    // It has read no record, and so has seen no epoch in one.
    let mut latest = Job::new(&kafka, &["longer"], "Receiver", &bulk);
    latest.spec["sources"][0]["kafka"]["startFrom"] = json!("Latest");
    latest.project.edit(latest.spec.clone());
    latest.project.run_to_end(&["--checkpoint", "state"]).expect(0);
    stopped.push((latest, "longer", &["--checkpoint", "state"]));
    let mut rewound = Job::new(&kafka, &["longer"], "Direct", &bulk);
    rewound.project.run_to_end(&["--checkpoint", "state"]).expect(0);
    failing.iter().for_each(|(run, _)| Job::wait_for_rows(run, 200));
    continuing.iter().for_each(|(run, _)| Job::wait_for_rows(run, 600));

    // As on a busy topic, the new log passes the jobs' positions before they fetch again.
    failing.iter_mut().chain(&mut continuing).for_each(|(run, _)| run.signal("STOP"));
    replicas.leader.process.kill();
    for (topic, count) in TOPICS {
        wait("the election", || kafka.ends(topic) == Some(vec![100]));
        kafka.produce(topic, numbers(records(topic, 200..200 + count)));
    }
    failing.iter_mut().chain(&mut continuing).for_each(|(run, _)| run.signal("CONT"));

    for (mut run, _job) in failing {
        let ended = run.end().expect(1);
        assert_truncated(&ended.stderr, "longer");
        assert_contains(&ended.stderr, "set onDataLoss: Continue");
        assert!(ids(&ended.rows()).iter().all(|id| *id < 200));
    }
    for (mut run, job) in continuing {
        let is_new = |id: &i64| id % 1_000 >= 200;
        wait("the new records", || {
            let whole_lines = run.stdout().rsplit_once('\n').map(|(lines, _)| json_lines(lines)).unwrap_or_default();
            ids(&whole_lines).into_iter().filter(is_new).count() >= new_records().len()
        });
        wait("the count", || job.project.metric(&["weir_source_lost_records_total"]) >= 300.0);
        let ended = run.drain();
        topics.iter().for_each(|topic| assert_truncated(&ended.stderr, topic));
        assert_eq!(sorted_ids(&ended.rows()).into_iter().filter(is_new).collect::<Vec<_>>(), new_records());
    }
    for (mut job, topic, flags) in stopped {
        // The second start shows that the first has kept the epoch.
        for _ in 0..if flags.is_empty() { 2 } else { 1 } {
            let ended = job.project.run_to_end(flags).expect(1);
            assert_truncated(&ended.stderr, topic);
            assert_eq!(ended.stdout, "");
        }
        job.set_to_continue();
        let expected: Vec<i64> = new_records().into_iter().filter(|id| records(topic, 0..1_000).contains(id)).collect();
        assert_eq!(ids(&job.project.run_to_end(flags).expect(0).rows()), expected);
    }
    // The old epoch, with the new offset, would look like a truncation.
    rewound.spec["reset"] = json!({"id": "skip", "startFrom": "Latest"});
    rewound.project.edit(rewound.spec.clone());
    kafka.produce("longer", numbers(0..1));
    rewound.project.run_to_end(&["--checkpoint", "state"]).expect(0);
    kafka.produce("longer", numbers(1..2));
    assert_eq!(ids(&rewound.project.run_to_end(&["--checkpoint", "state"]).expect(0).rows()), [1]);

    a_corrupt_batch_stops_the_job(&replicas.follower);
}

/// It shares the other test's broker, which takes long to start.
fn a_corrupt_batch_stops_the_job(broker: &Broker) {
    let kafka = broker.client();
    kafka.create_on("corrupt", &[&[1], &[1]]);
    kafka.produce_to("corrupt", 1, numbers(0..5));
    // After a wrong CRC, librdkafka parses on from a place within the batch. Amid text that ends in an error, where amid
    // a header it can end in an abort.
    let long_record = json!({"id": 7_000_000, "padding": "x".repeat(4_000)});
    kafka.produce_to("corrupt", 1, [long_record.to_string()].into_iter());
    kafka.produce_to("corrupt", 1, numbers(5..10));
    let log = log_file(broker, "corrupt", 1);
    let at = fs::read(&log).unwrap().windows(7).position(|bytes| bytes == b"7000000").unwrap();
    fs::File::options().write(true).open(log).unwrap().write_at(b"9", at as u64).unwrap();
    let mut runs = Vec::new();
    for (mode, properties) in MODES.into_iter().flat_map(|mode| clients().map(|properties| (mode, properties))) {
        let mut job = Job::new(&kafka, &["corrupt"], mode, &properties);
        job.set_to_continue();
        runs.push((job.project.start(&["--until-idle"]), job));
    }
    for (mut run, _job) in runs {
        let ended = run.end().expect(1);
        assert_contains(&ended.stderr, "the batch at offset 5 of corrupt/1 is corrupt");
        assert_eq!(ids(&ended.rows()), [0, 1, 2, 3, 4]);
    }
}
