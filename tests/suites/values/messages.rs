//! Kafka messages as the serializers of a schema registry write them.

use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{BaseRecord, Producer},
};
use serde_json::{Value, json};

use super::{printing, rows};
use crate::support::{
    assert_contains, free_address, http,
    kafka::{Kafka, TIMEOUT},
    process::Project,
};

fn from_start(kafka: &Kafka, topic: &str) -> Value {
    json!({"brokers": [kafka.0], "topics": [topic], "group": topic, "startFrom": "Earliest", "mode": "Direct"})
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_a_union_of_references_is_read_whatever_their_order_and_though_one_is_deleted() {
    let record = |name: &str, fields: Value| {
        json!({"type": "record", "name": name, "namespace": "shop-1", "fields": fields}).to_string()
    };
    let reference = |subject: &str| json!({"name": subject, "subject": subject, "version": 1});
    let address = free_address();
    let _registry = http::Server::answering(address, move |request| {
        let found = match request.head.split(' ').nth(1).unwrap() {
            "/schemas/ids/1" => json!({
                "schema": json!(["shop-1.Sale", "shop-1.Price"]).to_string(),
                "references": [reference("price"), reference("sale")],
            }),
            "/subjects/sale/versions/1" => json!({
                "schema": record("Sale", json!([{"name": "ID", "type": "long"}, {"name": "price", "type": "Price"}])),
                "references": [reference("price")],
            }),
            "/subjects/price/versions/1?deleted=true" => {
                json!({"schema": record("Price", json!([{"name": "cents", "type": "int", "default": null}]))})
            }
            _ => return (404, json!({"error_code": 40_402}).to_string()),
        };
        (200, found.to_string())
    });
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let producer = kafka.producer();
    for datum in [&[0, 2, 4][..], &[2, 6]] {
        producer.send(BaseRecord::<(), _>::to(&topic).payload(&[&[0, 0, 0, 0, 1], datum].concat())).unwrap();
    }
    producer.flush(TIMEOUT).unwrap();
    let source = json!({
        "kafka": from_start(&kafka, &topic), "format": "Avro", "avro": {"registry": format!("http://{address}")},
        "schema": "id BIGINT, price STRUCT<cents: INT>",
    });
    let ended = Project::new(printing(source)).run_to_end(&[]);
    assert_contains(&ended.stderr, "none of the schema's columns; one has the field `cents`");
    assert_eq!(rows(ended), json!([{"id": 1, "price": {"cents": 2}}, {"id": null, "price": null}]));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn on_kafka_framed_json_is_read_and_the_last_of_two_headers_counts() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let producer = kafka.producer();
    let header = |value| Header { key: "hop", value: Some(value) };
    let headers = OwnedHeaders::new().insert(header("first")).insert(header("last"));
    producer.send(BaseRecord::<(), _>::to(&topic).payload(b"\0\0\0\x01\xff{\"id\": 1}").headers(headers)).unwrap();
    producer.flush(TIMEOUT).unwrap();
    let source = json!({"kafka": from_start(&kafka, &topic), "format": "Json", "schema": "id INT, _headers MAP<STRING, STRING>"});
    assert_eq!(
        Project::new(printing(source)).run_to_end(&[]).expect(0).stdout,
        "{\"id\":1,\"_headers\":{\"hop\":\"last\"}}\n"
    );
}
