//! What brokers do every day: leaders move, logins expire, quotas throttle, and topics have limits.

use serde_json::{Value, json};

use super::{MODES, bulk::ASIDE, clients, console, in_mode, reading};
use crate::support::{
    assert_contains, assert_each_once, ids,
    kafka::Kafka,
    kafka_admin::Traffic,
    lost_and_doubled, numbers,
    process::Project,
    servers::{Broker, BrokerPair},
    wait,
};

fn client_metric(project: &Project, client: &str) -> f64 {
    project.metric(&["weir_kafka_client", &format!("client=\"{client}\"")])
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn the_bulk_client_follows_leaders_and_logs_in_again_and_leaves_only_an_outage_to_librdkafka() {
    let mut brokers = BrokerPair::start();
    let kafka = brokers.first.client();
    let topics = ["in", "once", "often"].map(|prefix| kafka.topic(prefix, 4));
    let [input, once, often] = &topics;
    let sink = |name: &str, from: &str, topic: &str, delivery: &str| json!({"name": name, "from": from, "kafka": {"topic": topic, "key": "id"}, "delivery": delivery});
    let mut spec = reading(&kafka, input, "Earliest", console());
    spec["sources"] = MODES
        .iter()
        .map(|mode| {
            let mut source = in_mode(mode, spec.clone())["sources"][0].take();
            source["name"] = json!(mode.to_lowercase());
            source["kafka"]["group"] = json!(mode);
            source
        })
        .collect();
    spec["sinks"] =
        json!([sink("once", "receiver", once, "ExactlyOnce"), sink("often", "direct", often, "AtLeastOnce")]);
    let project = Project::new(brokers.with_login(spec));
    let mut run = project.start(&[]);
    let mut sent = 0;
    let mut pass_on = |coordinator: &mut Broker| {
        kafka.produce(input, numbers(sent..sent + 100));
        sent += 100;
        wait("the output", || {
            coordinator.restart_if_stuck();
            project.metric(&["weir_sink_records_total"]) == 2.0 * sent as f64
        });
    };
    // The connections outlive their first login.
    wait("two lifetimes of a login", || {
        pass_on(&mut brokers.first);
        project.metric(&["weir_batch_processing_seconds_count"]) > 45.0
    });
    for _ in 0..3 {
        topics.iter().for_each(|topic| kafka.swap_leaders(topic));
        pass_on(&mut brokers.first);
    }
    brokers.second.process.signal("TERM");
    brokers.second.process.end();
    pass_on(&mut brokers.first);
    assert!(!run.stderr().contains(ASIDE), "{}", run.stderr());
    assert_eq!((client_metric(&project, "bulk"), client_metric(&project, "librdkafka")), (4.0, 0.0));

    brokers.first.process.kill();
    wait("librdkafka", || client_metric(&project, "librdkafka") > 0.0);
    brokers.first.restart();
    wait("the bulk client", || {
        pass_on(&mut brokers.first);
        client_metric(&project, "bulk") == 4.0
    });
    run.drain();
    [once, often].iter().for_each(|topic| assert_each_once(&ids(&kafka.rows(topic)), sent));
}

/// One delivery of `rows` records, each of a little over 1,000 bytes.
fn one_delivery(kafka: &Kafka, topic: &str, rows: i64, properties: Value) -> Project {
    let sink = json!({"brokers": [kafka.0], "topic": topic, "properties": properties});
    let project = Project::new(json!({
        "backpressure": {"enabled": false},
        "sources": [{"name": "rows", "file": {"path": "in"}, "format": "Json", "schema": "id BIGINT"}],
        "steps": [{"name": "padded", "sql": "SELECT id, repeat('x', 1000) AS padding FROM rows"}],
        "sinks": [{"name": "out", "from": "padded", "kafka": sink, "delivery": "ExactlyOnce"}],
    }));
    project.write("in", numbers(0..rows).map(|row| row + "\n").collect::<String>());
    project
}

/// The broker looks for transactions that have timed out every 10 s.
#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_delivery_that_a_quota_holds_up_for_over_a_minute_commits_at_its_first_try() {
    const ROWS: i64 = 20_000;
    let kafka = Kafka::shared();
    let runs = clients().map(|mut properties| {
        let topic = kafka.topic("out", 1);
        properties["client.id"] = json!(topic);
        kafka.set_quota(&topic, Traffic::Produced, Some(220_000));
        let project = one_delivery(&kafka, &topic, ROWS, properties);
        (project.start(&["--until-idle"]), project, topic)
    });
    for (index, (mut run, _project, topic)) in runs.into_iter().enumerate() {
        let log = run.end().expect(0).stderr;
        if index == 0 {
            assert_contains(&log, "a quota throttles the client");
            assert!(!log.contains(ASIDE) && !log.contains("retrying"), "{log}");
        }
        assert_each_once(&ids(&kafka.rows(&topic)), ROWS);
        wait("the transaction's marker", || kafka.ends(&topic) == Some(vec![ROWS + 1]));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn both_clients_settle_for_the_transaction_timeout_that_the_broker_allows() {
    let broker = Broker::start(|_| "transaction.max.timeout.ms=60000".to_owned());
    let kafka = broker.client();
    for properties in clients() {
        let topic = kafka.topic("out", 1);
        let ended = one_delivery(&kafka, &topic, 10, properties).run_to_end(&[]).expect(0);
        assert!(!ended.stderr.contains("using librdkafka for"), "{}", ended.stderr);
        assert_each_once(&ids(&kafka.rows(&topic)), 10);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn batches_shrink_to_a_topics_limit_and_only_a_record_above_it_is_a_dead_letter() {
    const ROWS: i64 = 5_000;
    let kafka = Kafka::shared();
    // Only five requests are under way at a time, so with this, messages are still queued when the first is refused.
    let in_turn = json!({"batch.num.messages": "200"});
    for (index, properties) in clients().into_iter().chain([in_turn]).enumerate() {
        for delivery in ["AtLeastOnce", "ExactlyOnce"] {
            let topic = kafka.topic_with("out", 2, &[("max.message.bytes", "20000")]);
            let sql = "SELECT id, repeat('x', CASE id WHEN 2500 THEN 30000 WHEN 2600 THEN 19000 ELSE 100 END) AS padding FROM rows";
            let sink = json!({"brokers": [kafka.0], "topic": topic, "key": "id", "properties": properties});
            let project = Project::new(json!({
                "batchInterval": "200ms",
                "backpressure": {"enabled": false},
                "sources": [{"name": "rows", "generator": {"count": ROWS}}],
                "steps": [{"name": "padded", "sql": sql}],
                "sinks": [{"name": "out", "from": "padded", "kafka": sink, "delivery": delivery}],
                "deadLetter": {"console": {}},
            }));
            let letters = project.run_to_end(&[]).expect(0).rows();
            assert_eq!(letters.len(), 1, "{delivery}, {properties}");
            assert_contains(&letters[0]["error"].to_string(), "the topic's max.message.bytes");
            let written = ids(&kafka.rows(&topic));
            let (lost, doubled) = lost_and_doubled(&written, ROWS);
            let may_repeat = index > 0 && delivery == "AtLeastOnce";
            assert!(
                lost == 1 && !written.contains(&2_500) && (doubled == 0 || may_repeat),
                "{lost} lost, {doubled} doubled"
            );
        }
    }
}
