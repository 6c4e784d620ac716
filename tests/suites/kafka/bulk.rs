//! Holds the bulk client against librdkafka, on a real broker.

use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};
use serde_json::{Value, json};

use super::{MODES, console, in_mode, reading};
use crate::support::{
    assert_each_once, free_address, ids,
    kafka::{Kafka, TIMEOUT, send},
    numbers,
    process::{Process, Project},
    repository,
    servers::{Broker, Certificates},
};

/// The log says this whenever the bulk client is not used.
pub const ASIDE: &str = "using librdkafka";
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Three producers' transactions overlap, and some of each are aborted.
fn write_at_random(kafka: &Kafka, topic: &str, random: &mut fastrand::Rng) {
    let producers = [0, 2, 4].map(|codec| {
        let mut config = kafka.config();
        config.set("transactional.id", format!("{topic}-{codec}")).set("compression.type", CODECS[codec]);
        let producer: BaseProducer = config.set("retry.backoff.ms", "5").create().unwrap();
        producer.init_transactions(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        producer
    });
    for _ in 0..90 {
        let producer = &producers[random.usize(..3)];
        for _ in 0..random.usize(1..60) {
            let mut text = || (random.u8(..5) > 0).then(|| "é".repeat([0, 1, 31, 32, 300][random.usize(..5)]));
            let key = text();
            let payload = text();
            let header = text();
            let headers = (0..random.usize(..3)).fold(OwnedHeaders::new(), |all, index| {
                all.insert(Header { key: ["a", ""][index], value: header.as_ref() })
            });
            let record = BaseRecord::to(topic).partition(random.i32(0..2)).headers(headers);
            send(
                producer,
                BaseRecord { key: key.as_ref(), payload: payload.as_ref(), ..record.timestamp(random.i64(1..1 << 40)) },
            );
        }
        producer.flush(TIMEOUT).unwrap();
        match random.u8(..4) {
            0 => producer.abort_transaction(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap(),
            1 => producer.commit_transaction(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap(),
            _ => {}
        }
    }
    producers.iter().for_each(|producer| producer.commit_transaction(TIMEOUT).unwrap());
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn it_reads_the_rows_that_librdkafka_does() {
    let kafka = Kafka::shared();
    let mut random = fastrand::Rng::with_seed(5);
    let mut counts = Vec::new();
    for (times, isolation) in [("CreateTime", "read_committed"), ("LogAppendTime", "read_uncommitted")] {
        let topic = format!("in-{}", fastrand::u32(..));
        kafka.create_with(&topic, 2, &[("message.timestamp.type", times), ("retention.ms", "-1")]);
        write_at_random(&kafka, &topic, &mut random);
        let read = |mode: &str, is_plain: bool, fetch: Value| {
            let mut spec = in_mode(mode, reading(&kafka, &topic, "Earliest", console()));
            let source = &mut spec["sources"][0];
            source["format"] = json!("Text");
            source["schema"] =
                json!("value STRING, _key STRING, _timestamp TIMESTAMP, _id STRING, _headers MAP<STRING, STRING>");
            source["kafka"]["group"] = json!(fastrand::u64(..).to_string());
            source["kafka"]["fetch"] = fetch;
            source["kafka"]["properties"] = json!({"isolation.level": isolation});
            if is_plain {
                source["kafka"]["properties"]["socket.keepalive.enable"] = json!(true);
            }
            let ended = Project::new(spec).run_to_end(&[]).expect(0);
            assert_eq!(ended.stderr.contains(ASIDE), is_plain, "{}", ended.stderr);
            let mut rows: Vec<String> = ended.rows().iter().map(Value::to_string).collect();
            rows.sort();
            rows
        };
        let expected = read("Receiver", true, json!({}));
        assert!(read("Direct", true, json!({})) == expected);
        for (mode, bytes) in MODES.into_iter().flat_map(|mode| [(mode, "2Ki"), (mode, "1Mi")]) {
            assert!(read(mode, false, json!({"maxPartitionBytes": bytes})) == expected, "{mode}, {bytes}, {isolation}");
        }
        counts.push(expected.len());
    }
    assert!(1_000 < counts[0] && counts[0] < counts[1] * 3 / 4, "{counts:?}");
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn it_reads_what_javas_producer_packs() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let program = repository("tests/testbed/Codecs.java");
    Process::server(&["java", &program.display().to_string(), &kafka.0, &topic]).end().expect(0);
    let ended = Project::new(reading(&kafka, &topic, "Earliest", console())).run_to_end(&[]).expect(0);
    assert!(!ended.stderr.contains(ASIDE), "{}", ended.stderr);
    assert_each_once(&ids(&ended.rows()), 20_000);
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn both_clients_write_every_codec_in_both_deliveries_to_all_partitions() {
    let kafka = Kafka::shared();
    let settings = CODECS.map(|codec| json!({"compression.type": codec, "linger.ms": 1}));
    let settings = settings.into_iter().chain([json!({"socket.keepalive.enable": true})]);
    for (properties, delivery) in settings.flat_map(|each| [(each.clone(), "AtLeastOnce"), (each, "ExactlyOnce")]) {
        let topic = kafka.topic("out", 3);
        let is_plain = properties.get("linger.ms").is_none();
        let sink = json!({"brokers": [kafka.0], "topic": topic, "properties": properties});
        let spec = json!({
            "batchInterval": "200ms",
            "sources": [{"name": "rows", "generator": {"count": 30_000}}],
            "sinks": [{"name": "out", "from": "rows", "kafka": sink, "delivery": delivery}],
        });
        let ended = Project::new(spec).run_to_end(&[]).expect(0);
        assert_eq!(ended.stderr.contains(ASIDE), is_plain, "{}", ended.stderr);
        assert_each_once(&ids(&kafka.rows(&topic)), 30_000);
        assert!(is_plain || kafka.ends(&topic).unwrap().iter().all(|end| *end > 1_000));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn it_shows_a_client_certificate() {
    let certificates = Certificates::make();
    let secure = free_address();
    let [authority, both] = ["ca.pem", "both.pem"].map(|name| certificates.path(name).display().to_string());
    let broker = Broker::start(|[plain, controller]| {
        format!(
            "listeners=PLAINTEXT://{plain},CONTROLLER://{controller},SSL://{secure}\n\
             advertised.listeners=PLAINTEXT://{plain},SSL://{secure}\n\
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL\n\
             ssl.keystore.type=PEM\nssl.keystore.location={both}\nssl.client.auth=required\n\
             ssl.truststore.type=PEM\nssl.truststore.location={authority}"
        )
    });
    let topic = broker.client().topic("in", 2);
    broker.client().produce(&topic, numbers(0..100));
    // A query that reads no column must still count the rows.
    let mut spec = in_mode("Direct", reading(&Kafka(secure.to_string()), &topic, "Earliest", console()));
    spec["steps"] = json!([{"name": "count", "sql": "SELECT count(*) AS id FROM rows"}]);
    spec["sinks"][0]["from"] = json!("count");
    spec["sources"][0]["kafka"]["properties"] = json!({
        "security.protocol": "SSL",
        "ssl.ca.pem": std::fs::read_to_string(authority).unwrap(),
        "ssl.certificate.location": certificates.path("server.pem"),
        "ssl.key.location": certificates.path("server.key"),
    });
    let ended = Project::new(spec).run_to_end(&[]).expect(0);
    assert!(!ended.stderr.contains(ASIDE), "{}", ended.stderr);
    assert_eq!(ids(&ended.rows()).iter().sum::<i64>(), 100);
}
