//! The Pub/Sub source: on Google's emulator, and on a fake for what the emulator does not enforce.

mod fake;

use serde_json::{Value, json};

use self::fake::{Fake, Mischief};
use crate::support::{
    assert_each_once, ids, lost_and_doubled, numbers,
    pods::Pods,
    process::Project,
    proxy::{Proxy, Weather},
    rows_in,
    servers::Emulator,
    wait,
};

fn pulling(endpoint: impl serde::Serialize, name: &str) -> Value {
    let pubsub = json!({"project": "test", "subscription": name, "endpoint": endpoint});
    json!({
        "batchInterval": "200ms",
        "sources": [{"name": "rows", "pubsub": pubsub, "format": "Json", "schema": "id BIGINT"}],
        "sinks": [{"name": "out", "from": "rows", "console": {}, "format": "Json"}],
    })
}

#[test]
#[ignore = "needs the emulator: tests/run pubsub"]
fn readers_share_a_subscription_and_a_second_run_gets_only_what_is_new() {
    let emulator = Emulator::start();
    let project = Project::new(pulling(Value::Null, "shared"));
    let start = || {
        let mut command = project.command(&[
            "run",
            "job.yaml",
            "--until-idle",
            "--readers",
            "3",
            "--listen",
            &project.address.to_string(),
        ]);
        crate::support::process::Process::spawn(command.env("PUBSUB_EMULATOR_HOST", emulator.address.to_string()))
    };
    let mut run = start();
    project.wait_for_trouble("projects/test/subscriptions/shared at http://127.0.0.1");
    project.wait_for_trouble("NOT_FOUND");
    run.drain();
    emulator.create("shared");
    emulator.publish("shared", numbers(0..10_000).map(Emulator::message));
    assert_each_once(&ids(&start().end().expect(0).rows()), 10_000);
    emulator.refuse_streams("shared", true);
    let mut run = start();
    project.wait_for_trouble("source rows: ");
    emulator.refuse_streams("shared", false);
    emulator.publish("shared", numbers(10_000..11_000).map(Emulator::message));
    wait("the new messages", || run.stdout().lines().count() >= 1_000 || !run.is_running());
    assert_each_once(&ids(&run.drain().rows()).iter().map(|id| id - 10_000).collect::<Vec<_>>(), 1_000);
}

#[test]
#[ignore = "needs the emulator: tests/run pubsub"]
fn attributes_and_ids_are_columns_and_a_message_of_9_mb_is_read() {
    let emulator = Emulator::start();
    emulator.create("rich");
    let mut message = Emulator::message(json!({"pad": "x".repeat(9_000_000)}).to_string());
    message["attributes"] = json!({"b": "2", "a": "1"});
    message["orderingKey"] = json!("k");
    emulator.publish("rich", [message, Emulator::message("not json")].into_iter());
    let mut spec = pulling(emulator.address, "rich");
    spec["sources"][0]["schema"] =
        json!("pad STRING, _id STRING, _key STRING, _timestamp TIMESTAMP, _headers MAP<STRING, STRING>");
    let sql =
        "SELECT length(pad) AS size, _id, _key, _headers, _timestamp > now() - INTERVAL '1 hour' AS recent FROM rows";
    spec["steps"] = json!([{"name": "seen", "sql": sql}]);
    spec["sinks"][0]["from"] = json!("seen");
    spec["deadLetter"] = json!({"file": {"path": "dead"}});
    let project = Project::new(spec);
    let expected =
        json!({"size": 9_000_000, "_id": "1", "_key": "k", "_headers": {"a": "1", "b": "2"}, "recent": true});
    assert_eq!(project.run_to_end(&[]).expect(0).rows(), [expected]);
    assert_eq!(rows_in(&project.path("dead"))[0]["position"], "2");
}

#[test]
#[ignore = "needs the emulator: tests/run pubsub"]
fn an_avro_message_is_read_by_the_revision_that_it_was_published_under() {
    let emulator = Emulator::start();
    let schema = |names: [&str; 2]| {
        let fields = names.map(|name| json!({"name": name, "type": "long", "default": 0}));
        json!({"type": "record", "name": "Row", "fields": fields}).to_string()
    };
    emulator.call("POST", "schemas?schemaId=rows", json!({"type": "AVRO", "definition": schema(["other", "id"])}));
    let settings = json!({"schema": "projects/test/schemas/rows", "encoding": "BINARY"});
    emulator.call("PUT", "topics/typed", json!({"schemaSettings": settings}));
    emulator.call("PUT", "subscriptions/typed", json!({"topic": "projects/test/topics/typed"}));
    emulator.publish("typed", [Emulator::message([2, 14])].into_iter());
    let mut spec = pulling(emulator.address, "typed");
    spec["sources"][0]["format"] = json!("Avro");
    spec["sources"][0]["avro"] = json!({"schema": schema(["id", "other"])});
    let project = Project::new(spec);
    project.weir(&["check", "job.yaml"]).expect(0);
    assert_eq!(project.run_to_end(&[]).expect(0).rows(), [json!({"id": 7})]);
    project.edit(pulling(emulator.address, "absent"));
    assert!(project.weir(&["check", "job.yaml"]).expect(1).stdout.contains("subscriptions/absent; create it"));
}

#[test]
#[ignore = "needs the emulator: tests/run pubsub"]
fn killed_readers_lose_nothing_with_the_log_or_without() {
    const COUNT: i64 = 12_000;
    let emulator = Emulator::start();
    // Side by side, since each waits for the dead readers' leases to run out.
    std::thread::scope(|scope| {
        for (name, logs) in [("logged", true), ("unlogged", false)] {
            emulator.create(name);
            let mut spec = pulling(emulator.address, name);
            let emulator = &emulator;
            spec["sinks"][0] = json!({"name": "out", "from": "rows", "file": {"path": "out", "rollInterval": "200ms"}});
            spec["checkpoint"] = json!({"path": "checkpoint", "writeAheadLog": logs});
            spec["backpressure"] = json!({"maxRate": 1_000});
            scope.spawn(move || {
                let mut pods = Pods::start(spec, 2);
                for part in 0..3 {
                    emulator.publish(name, numbers(part * COUNT / 3..(part + 1) * COUNT / 3).map(Emulator::message));
                    let before = rows_in(&pods.project.path("out")).len();
                    wait("more rows", || rows_in(&pods.project.path("out")).len() > before);
                    pods.destroy_reader(&pods.names()[0]);
                    pods.add_reader();
                }
                emulator.refuse_streams(name, true);
                pods.project.wait_for_trouble("source rows: ");
                emulator.refuse_streams(name, false);
                wait("every message", || lost_and_doubled(&ids(&rows_in(&pods.project.path("out"))), COUNT).0 == 0);
            });
        }
    });
}

#[test]
fn broken_streams_are_reopened_and_every_limit_of_the_service_is_kept() {
    let fake = Fake::start(0..20_000, Mischief::Resets);
    let mut spec = pulling(fake.address, "fake");
    spec["backpressure"] = json!({"initialRate": 50_000});
    assert_each_once(&ids(&Project::new(spec).run_to_end(&["--readers", "2"]).expect(0).rows()), 20_000);
    let seen = fake.seen();
    assert!(seen.streams > 6 && seen.acknowledged == 20_000 && seen.violations.is_empty(), "{seen:?}");
}

#[test]
fn messages_that_wait_are_leased_and_bounded_and_none_is_acknowledged_before_its_commit() {
    let fake = Fake::start(0..100_000, Mischief::None);
    let mut spec = pulling(fake.address, "fake");
    spec["sinks"][0] =
        json!({"name": "out", "from": "rows", "http": {"url": format!("http://{}", crate::support::free_address())}});
    spec["readers"] = json!({"receiverResources": {"limits": {"memory": "32Mi"}}});
    let project = Project::new(spec);
    let _run = project.start(&[]);
    project.wait_for_trouble("sink out");
    wait("a lease on all that was sent", || fake.seen().sent > 1_000 && fake.seen().extended == fake.seen().sent);
    let seen = fake.seen();
    assert!(seen.sent <= 8_388 && seen.acknowledged == 0 && seen.violations.is_empty(), "{seen:?}");
}

#[test]
fn a_service_that_is_out_of_reach_is_named_and_is_not_taken_for_an_empty_one() {
    let fake = Fake::start(0..100, Mischief::None);
    let proxy = Proxy::start(fake.address);
    proxy.set(Weather::Down);
    let project = Project::new(pulling(proxy.address, "fake"));
    let mut run = project.start(&["--until-idle"]);
    project.wait_for_trouble(&format!("subscriptions/fake at http://{}", proxy.address));
    proxy.set(Weather::Clear);
    assert_each_once(&ids(&run.end().expect(0).rows()), 100);
}

#[test]
fn a_stream_that_goes_silent_gets_another_beside_it() {
    let fake = Fake::start(0..100, Mischief::FirstStreamHangs);
    let project = Project::new(pulling(fake.address, "fake"));
    let mut run = project.start(&[]);
    wait("the messages", || fake.seen().acknowledged == 100);
    assert_each_once(&ids(&run.drain().rows()), 100);
}
