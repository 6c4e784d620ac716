//! What every connector must do: keep order, obey the limit, wait out an outage, and lose nothing to a drain or a crash.

use std::{
    fs,
    io::Write,
    ops::Range,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use crate::support::{
    assert_each_once, free_address, http, ids, json_lines, listen, lost_and_doubled, numbers,
    process::{Minio, Process, Project},
    proxy::{Proxy, Weather},
    rows_in, s3_options,
    servers::{Broker, Emulator, Postgres},
    wait,
};

const RATE: i64 = 1_000;
/// The records of each part of a trial.
const PART: i64 = 1_500;

#[derive(Clone, Copy, PartialEq)]
enum Promise {
    ExactlyOnce,
    AtLeastOnce,
    /// What weir has not read yet is gone when it stops.
    WhatWasRead,
}

struct Source<'a> {
    settings: Value,
    feed: &'a dyn Fn(&Project, Range<i64>),
    set_down: &'a dyn Fn(&Project, bool),
    keeps_order: bool,
    promise: Promise,
}

struct Sink<'a> {
    settings: Value,
    /// In the order in which they arrived.
    rows: &'a dyn Fn(&Project) -> Vec<Value>,
    set_down: &'a dyn Fn(&Project, bool),
    promise: Promise,
}

fn project(mut source: Value, mut sink: Value) -> Project {
    source["name"] = json!("rows");
    sink["name"] = json!("out");
    sink["from"] = json!("rows");
    Project::new(json!({
        "batchInterval": "100ms",
        "backpressure": {"maxRate": RATE, "initialRate": RATE},
        "sources": [source],
        "sinks": [sink],
        "checkpoint": {"path": "checkpoint", "interval": "100ms", "writeAheadLog": true},
    }))
}

fn weather(proxy: &Proxy) -> impl Fn(&Project, bool) {
    |_, is_down| proxy.set(if is_down { Weather::Down } else { Weather::Clear })
}

fn marker(project: &Project, is_down: bool) {
    if is_down { project.write("down", "") } else { drop(fs::remove_file(project.path("down"))) }
}

fn lines(ids: Range<i64>) -> String {
    numbers(ids).map(|line| line + "\n").collect()
}

/// A bucket holds one interval's tokens, so that is all that a run may take beyond its time's worth.
fn assert_within_rate(project: &Project) {
    let batches = project.api("batches");
    let full: Vec<&Value> = batches.as_array().unwrap().iter().filter(|batch| batch["records"] != 0).collect();
    let span_ms = full[full.len() - 1]["timeMs"].as_i64().unwrap() - full[0]["timeMs"].as_i64().unwrap();
    let records: i64 = full.iter().map(|batch| batch["records"].as_i64().unwrap()).sum();
    assert!(records <= RATE * (span_ms + 400) / 1_000, "{records} records in {span_ms} ms");
}

fn try_source(Source { mut settings, feed, set_down, keeps_order, promise }: Source<'_>) {
    settings["format"] = json!("Json");
    settings["schema"] = json!("id BIGINT");
    let project = project(settings, json!({"file": {"path": "out", "rollInterval": "100ms"}}));
    let out = || ids(&rows_in(&project.path("out")));
    let wait_for = |count: i64| wait("the records", || lost_and_doubled(&out(), count).0 == 0);
    let mut run = project.start(&[]);
    feed(&project, 0..PART);
    wait_for(PART);
    assert_within_rate(&project);

    let outage = || {
        set_down(&project, true);
        project.wait_for_trouble("source rows: ");
        set_down(&project, false);
    };
    outage();
    let mut fed = PART;
    for stop in [|run: &mut Process| drop(run.drain()), Process::kill] {
        feed(&project, fed..fed + PART);
        wait("some more", || out().len() as i64 > fed);
        fed += PART;
        if promise == Promise::WhatWasRead {
            wait_for(fed);
        }
        stop(&mut run);
        run = project.start(&[]);
        wait("the start", || project.api("status")["ready"] == true);
        outage();
        wait_for(fed);
        // Only a crash may repeat anything.
        assert!(fed > 2 * PART && promise == Promise::AtLeastOnce || lost_and_doubled(&out(), fed).1 == 0);
    }
    run.drain();
    assert!(!keeps_order || out().is_sorted());
}

fn try_sink(Sink { settings, rows, set_down, promise }: Sink<'_>) {
    let project = project(json!({"generator": {"count": 4 * PART}}), settings);
    let out = || ids(&rows(&project));
    let read = || project.metric(&["weir_source_records_total"]);
    let wait_for_more = || {
        let before = out().len();
        wait("more rows", || out().len() > before + 200);
    };
    let mut run = project.start(&[]);
    wait_for_more();

    set_down(&project, true);
    project.wait_for_trouble("sink out: ");
    wait("intake to stop", || project.metric(&["weir_scheduling_delay_seconds"]) > 1.0);
    assert!(read() < (4 * PART) as f64, "a sink that is down must hold the source back");
    set_down(&project, false);
    wait_for_more();
    assert_within_rate(&project);
    run.drain();
    let drained = out();

    run = project.start(&[]);
    wait_for_more();
    assert_eq!(out()[drained.len()], drained.iter().max().unwrap() + 1, "a drain repeats and skips nothing");
    run.kill();
    project.run_to_end(&[]).expect(0);
    let mut firsts = out();
    let mut seen = std::collections::HashSet::new();
    firsts.retain(|id| seen.insert(*id) || promise == Promise::ExactlyOnce);
    assert_each_once(&firsts, 4 * PART);
    assert!(firsts.is_sorted());
}

/// A broker that clients reach only through the proxy.
fn proxied_broker() -> (Broker, Proxy) {
    let proxy = Proxy::start(free_address());
    let broker = Broker::start(|[address, _]| {
        proxy.point_at(address);
        format!("advertised.listeners=PLAINTEXT://{}", proxy.address)
    });
    (broker, proxy)
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn kafka_as_source_and_sink() {
    let (broker, proxy) = proxied_broker();
    let kafka = broker.client();
    let set_down = &weather(&proxy);
    for mode in ["Receiver", "Direct"] {
        let topic = kafka.topic("in", 1);
        let settings =
            json!({"kafka": {"brokers": [proxy.address], "topics": [topic], "startFrom": "Earliest", "mode": mode}});
        let feed = &|_: &Project, ids| kafka.produce(&topic, numbers(ids));
        try_source(Source { settings, feed, set_down, keeps_order: true, promise: Promise::ExactlyOnce });
    }
    for (delivery, promise) in [("AtLeastOnce", Promise::AtLeastOnce), ("ExactlyOnce", Promise::ExactlyOnce)] {
        let topic = kafka.topic("out", 1);
        let settings = json!({"kafka": {"brokers": [proxy.address], "topic": topic}, "delivery": delivery});
        try_sink(Sink { settings, rows: &|_| kafka.rows(&topic), set_down, promise });
    }
}

#[test]
#[ignore = "needs the emulator: tests/run pubsub"]
fn pubsub_as_source() {
    let emulator = Emulator::start();
    emulator.create("numbers");
    try_source(Source {
        settings: json!({"pubsub": {"project": "test", "subscription": "numbers", "endpoint": emulator.address}}),
        feed: &|_, ids| emulator.publish("numbers", numbers(ids).map(Emulator::message)),
        set_down: &|_, is_down| emulator.refuse_streams("numbers", is_down),
        keeps_order: false,
        promise: Promise::AtLeastOnce,
    });
}

#[test]
#[ignore = "needs MinIO: tests/run s3"]
fn s3_as_source() {
    let minio = Minio::start();
    let proxy = Proxy::start(minio.address);
    try_source(Source {
        settings: json!({"file": {"path": "s3://weir/in/*.zst", "options": s3_options(proxy.address)}}),
        feed: &|_, ids| {
            minio.put(&format!("in/{:05}.zst", ids.start), zstd::encode_all(lines(ids).as_bytes(), 1).unwrap())
        },
        set_down: &weather(&proxy),
        keeps_order: true,
        promise: Promise::ExactlyOnce,
    });
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn postgres_as_sink() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.address);
    for (delivery, promise) in [("AtLeastOnce", Promise::AtLeastOnce), ("ExactlyOnce", Promise::ExactlyOnce)] {
        server.run(&format!("CREATE TABLE {delivery} (arrival serial, id bigint, time timestamptz)"));
        let settings =
            json!({"postgres": {"url": Postgres::url(proxy.address), "table": delivery}, "delivery": delivery});
        let rows = &|_: &Project| server.rows(&format!("SELECT id FROM {delivery} ORDER BY arrival"));
        try_sink(Sink { settings, rows, set_down: &weather(&proxy), promise });
    }
}

#[test]
fn files_as_source() {
    let away = |project: &Project, is_down: bool| {
        let [from, to] = if is_down { ["in", "away"] } else { ["away", "in"] };
        fs::rename(project.path(from), project.path(to)).unwrap();
    };
    let append = |project: &Project, ids| {
        fs::create_dir_all(project.path("in")).unwrap();
        let mut file = fs::File::options().create(true).append(true).open(project.path("in/log")).unwrap();
        file.write_all(lines(ids).as_bytes()).unwrap();
    };
    let settings = json!({"file": {"path": "in"}});
    try_source(Source { settings, feed: &append, set_down: &away, keeps_order: true, promise: Promise::ExactlyOnce });
}

#[test]
fn files_as_sink() {
    // A file in the way of the sink's folder stands for a volume that is gone.
    let block = |project: &Project, is_down: bool| {
        let _ = std::os::unix::fs::symlink(if is_down { "job.yaml" } else { "volume" }, project.path("next"));
        fs::rename(project.path("next"), project.path("mount")).unwrap();
    };
    let rows = |project: &Project| {
        if fs::create_dir(project.path("volume")).is_ok() {
            block(project, false);
        }
        rows_in(&project.path("volume/out"))
    };
    let settings = json!({"file": {"path": "mount/out", "rollInterval": "100ms"}});
    try_sink(Sink { settings, rows: &rows, set_down: &block, promise: Promise::ExactlyOnce });
}

#[test]
fn a_socket_as_source() {
    let address = free_address();
    let listener = Mutex::new(Some(listen(address)));
    let send = |_: &Project, ids| {
        // A run that has ended may have left a connection waiting.
        let listener = listener.lock().unwrap();
        let is_open =
            |stream: &std::net::TcpStream| stream.set_nonblocking(true).is_ok() && stream.peek(&mut [0]).is_err();
        let mut stream = listener.as_ref().unwrap().incoming().flatten().find(is_open).unwrap();
        stream.set_nonblocking(false).and_then(|()| stream.write_all(lines(ids).as_bytes())).unwrap();
    };
    let set_down = &|_: &Project, is_down: bool| *listener.lock().unwrap() = (!is_down).then(|| listen(address));
    let settings = json!({"socket": {"address": address}});
    try_source(Source { settings, feed: &send, set_down, keeps_order: true, promise: Promise::WhatWasRead });
}

#[test]
fn a_program_as_source() {
    let script =
        "while test ! -e down && kill -0 $PPID; do mv queue taken 2> /dev/null && cat taken; sleep 0.05; done; exit 1";
    try_source(Source {
        settings: json!({"exec": {"command": ["sh", "-c", script]}}),
        feed: &|project, ids| project.write("queue", lines(ids)),
        set_down: &marker,
        keeps_order: true,
        promise: Promise::WhatWasRead,
    });
}

#[test]
fn a_program_as_sink() {
    let script =
        "while read -r row && test ! -e down; do if test \"$row\"; then echo \"$row\" >> out; else echo; fi; done";
    try_sink(Sink {
        settings: json!({"exec": {"command": ["sh", "-c", script]}}),
        rows: &|project| json_lines(&fs::read_to_string(project.path("out")).unwrap_or_default()),
        set_down: &marker,
        promise: Promise::AtLeastOnce,
    });
}

#[test]
fn http_as_sink() {
    let address = free_address();
    let is_down = Arc::new(Mutex::new(false));
    let shared = is_down.clone();
    let server = http::Server::start(address, move |_| if *shared.lock().unwrap() { 503 } else { 200 });
    try_sink(Sink {
        settings: json!({"http": {"url": format!("http://{address}"), "concurrency": 1}}),
        rows: &|_| server.rows(),
        set_down: &|_, down| *is_down.lock().unwrap() = down,
        promise: Promise::AtLeastOnce,
    });
    assert!(server.connections() <= 3, "connections must last across batches");
}
