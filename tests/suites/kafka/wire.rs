//! Codecs, formats, security and the partitioner: what other Kafka clients expect of weir.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use apache_avro::{Schema, to_avro_datum, types::Value as Avro};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::{MODES, console, in_mode, reading};
use crate::support::{
    assert_each_once, free_address, http, ids,
    kafka::{Kafka, TIMEOUT, send},
    numbers,
    process::{Process, Project},
    repository, rows_in,
    servers::{Broker, Certificates},
};

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn every_codec_is_read_even_in_batches_larger_than_a_fetch() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("in", 2);
        for (index, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
            let producer: BaseProducer =
                kafka.config().set("compression.type", codec).set("linger.ms", "200").create().unwrap();
            numbers(index * 5_000..(index + 1) * 5_000)
                .for_each(|record| send(&producer, BaseRecord::to(&topic).payload(&record)));
            producer.flush(TIMEOUT).unwrap();
        }
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Earliest", console()));
        spec["sources"][0]["kafka"]["fetch"] = json!({"maxBytes": "2Ki", "maxPartitionBytes": "1Ki", "maxPollRecords": 7, "maxWait": "5ms", "minBytes": "1"});
        assert_each_once(&ids(&Project::new(spec).run_to_end(&[]).expect(0).rows()), 25_000);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn keys_land_where_javas_producer_would_put_them() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("out", 7);
    let spec = json!({
        "sources": [{"name": "rows", "generator": {"count": 100}}],
        "steps": [{"name": "keyed", "sql": "SELECT repeat('é', id % 5) || id AS k FROM rows"}],
        "sinks": [{"name": "out", "from": "keyed", "kafka": {"brokers": [kafka.0], "topic": topic, "key": "k"}}],
    });
    let project = Project::new(spec);
    project.run_to_end(&[]).expect(0);
    let (partitions, keys): (Vec<String>, Vec<String>) =
        kafka.messages(&topic).into_iter().map(|(partition, key, _)| (partition.to_string(), key.unwrap())).unzip();
    project.write("keys", keys.join("\n"));
    let paths =
        [repository("tests/testbed/Partitions.java"), project.path("keys")].map(|path| path.display().to_string());
    let java = Process::server(&["java", &paths[0], &paths[1], "7"]).end().expect(0).stdout;
    assert_eq!((keys.len(), java.lines().collect::<Vec<_>>()), (100, partitions.iter().map(String::as_str).collect()));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn tls_with_plain_and_scram_works_and_a_wrong_password_is_named_and_not_shown() {
    let certificates = Certificates::make();
    let stranger = Certificates::make();
    let secure = free_address();
    let broker = Broker::start(|[plain, controller]| {
        let login = |mechanism, module| {
            format!("listener.name.sasl_ssl.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{module}")
        };
        [
            format!("listeners=PLAINTEXT://{plain},CONTROLLER://{controller},SASL_SSL://{secure}"),
            format!("advertised.listeners=PLAINTEXT://{plain},SASL_SSL://{secure}"),
            format!("ssl.keystore.type=PEM\nssl.keystore.location={}", certificates.path("both.pem").display()),
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL".to_owned(),
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512".to_owned(),
            login("plain", "plain.PlainLoginModule required user_weir=\"hunter2\";"),
            login("scram-sha-256", "scram.ScramLoginModule required;"),
            login("scram-sha-512", "scram.ScramLoginModule required;"),
        ]
        .join("\n")
    });
    let kafka = broker.client();
    let input = kafka.topic("in", 2);
    kafka.produce(&input, numbers(0..100));
    let start = |mechanism: &str, mode: &str, password: &str, trusts: bool| {
        let output = kafka.topic("out", 1);
        let mut properties = json!({"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism, "sasl.username": "weir", "sasl.password": "${PASSWORD}"});
        properties["ssl.ca.location"] = json!(if trusts { &certificates } else { &stranger }.path("ca.pem"));
        let sink = json!({"kafka": {"brokers": [secure], "topic": output, "properties": properties}, "delivery": "ExactlyOnce"});
        let mut spec = in_mode(mode, reading(&Kafka(secure.to_string()), &input, "Earliest", sink));
        spec["sources"][0]["kafka"]["properties"] = properties;
        spec["sources"][0]["kafka"]["group"] = json!(output);
        let project = Project::new(spec);
        let mut command =
            project.command(&["run", "job.yaml", "--until-idle", "--listen", &project.address.to_string()]);
        (Process::spawn(command.env("PASSWORD", password).env("WEIR_LOG", "weir=debug")), project, output)
    };
    for (mechanism, mode) in [("PLAIN", "Receiver"), ("SCRAM-SHA-256", "Direct"), ("SCRAM-SHA-512", "Receiver")] {
        let (mut run, _project, output) = start(mechanism, mode, "hunter2", true);
        let log = run.end().expect(0).stderr;
        assert!(!log.contains("hunter2") && !log.contains(super::bulk::ASIDE), "{log}");
        assert_each_once(&ids(&kafka.rows(&output)), 100);
    }
    for (password, trusts, expected) in
        [("hunter23", true, "Authentication failed"), ("hunter2", false, "certificate verify failed")]
    {
        let (run, project, _) = start("SCRAM-SHA-256", "Receiver", password, trusts);
        project.wait_for_trouble(expected);
        assert!(!(run.stderr() + &project.api("status").to_string()).contains("hunter2"));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn avro_follows_its_writers_schemas_and_waits_for_the_registry() {
    let record = |fields: Value| json!({"type": "record", "name": "Order", "fields": fields}).to_string();
    let place = json!({"type": "record", "name": "Place", "fields": [{"name": "city", "type": "string"}]}).to_string();
    let old = record(
        json!([{"name": "id", "type": "int"}, {"name": "customer", "type": "string"}, {"name": "dropped", "type": "boolean"}]),
    );
    let new = record(
        json!([{"name": "to", "type": "Place"}, {"name": "buyer", "type": "string"}, {"name": "id", "type": "long"}, {"name": "unit", "type": "string"}]),
    );
    let reader = record(
        json!([{"name": "buyer", "type": "string", "aliases": ["customer"]}, {"name": "unit", "type": "string", "default": "kg"}]),
    );

    let address = free_address();
    let is_up = Arc::new(AtomicBool::new(false));
    let shared = is_up.clone();
    let schemas = [old.clone(), new.clone(), place.clone()];
    let _registry = http::Server::answering(address, move |request| {
        let references = json!([{"name": "Place", "subject": "a/place", "version": 3}]);
        match request.head.split(' ').nth(1).unwrap() {
            _ if !shared.load(Ordering::Relaxed) || !request.head.contains("authorization: basic ") => {
                (503, String::new())
            }
            "/api/schemas/ids/1" => (200, json!({"schema": schemas[0]}).to_string()),
            "/api/schemas/ids/2" => (200, json!({"schema": schemas[1], "references": references}).to_string()),
            "/api/subjects/a%2fplace/versions/3" => (200, json!({"schema": schemas[2]}).to_string()),
            _ => (404, json!({"error_code": 40_403}).to_string()),
        }
    });
    let fields = |fields: Vec<(&str, Avro)>| {
        Avro::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    };
    let first = to_avro_datum(
        &Schema::parse_str(&old).unwrap(),
        fields(vec![("id", 1.into()), ("customer", "ann".into()), ("dropped", true.into())]),
    );
    let whole = Schema::parse_str(&new.replace("\"Place\"", &place)).unwrap();
    let to = fields(vec![("city", "Oslo".into())]);
    let second = to_avro_datum(
        &whole,
        fields(vec![("to", to), ("buyer", "bo".into()), ("id", 2_i64.into()), ("unit", "g".into())]),
    );

    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let dead = kafka.topic("dead", 1);
    let producer = kafka.producer();
    for (id, datum) in [(1, first.unwrap()), (9, vec![0xFF]), (2, second.unwrap())] {
        producer
            .send(BaseRecord::to(&topic).key(&[0xFE_u8][..]).payload(&[&[0, 0, 0, 0, id], &datum[..]].concat()))
            .unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    let mut spec = reading(&kafka, &topic, "Earliest", json!({"file": {"path": "out"}}));
    let source = &mut spec["sources"][0];
    source["format"] = json!("Avro");
    source["avro"] = json!({"registry": format!("http://me:hunter2@{address}/api/"), "schema": reader});
    source["schema"] = json!("id BIGINT, buyer STRING, unit STRING, to STRUCT<city: STRING>");
    spec["deadLetter"] = json!({"kafka": {"brokers": [kafka.0], "topic": dead}});
    let project = Project::new(spec);
    let mut run = project.start(&["--until-idle"]);
    project.wait_for_trouble(&format!("source rows: the registry at http://{address}: it answered 503"));
    is_up.store(true, Ordering::Relaxed);
    assert!(!run.end().expect(0).stderr.contains("hunter2"));
    let expected = json!([{"id": 1, "buyer": "ann", "unit": "kg", "to": null}, {"id": 2, "buyer": "bo", "unit": "g", "to": {"city": "Oslo"}}]);
    assert_eq!(json!(rows_in(&project.path("out"))), expected);
    let letter = json!({"origin": "rows", "position": format!("{topic}/0/1"), "error": "the registry has no schema 9", "key": "/g==", "payload": "AAAAAAn/"});
    assert_eq!(kafka.rows(&dead), [letter]);
}
