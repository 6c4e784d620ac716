//! A message's topic, time and headers, from columns.

use rdkafka::{Message, message::Headers};
use serde_json::{Value, json};

use super::{bulk::ASIDE, clients};
use crate::support::{assert_contains, kafka::Kafka, process::Project, rows_in};

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn the_topic_the_time_and_the_headers_come_from_columns() {
    let kafka = Kafka::shared();
    for (client, delivery) in
        clients().into_iter().flat_map(|client| [(client.clone(), "AtLeastOnce"), (client, "ExactlyOnce")])
    {
        let [usual, other] = [("usual", 3), ("other", 2)].map(|(prefix, partitions)| kafka.topic(prefix, partitions));
        let sql = format!(
            "SELECT id, CASE WHEN id = 7 THEN 'no topic' WHEN id % 3 = 0 THEN '{other}' END AS target, \
             to_timestamp_millis(CASE id WHEN 8 THEN -1 ELSE 1769850000000 - id END) AS at, \
             CASE WHEN id % 2 = 0 THEN map(['trace', 'none'], ['é' || id, NULL]) END AS tags FROM rows"
        );
        let sink = json!({
            "brokers": [kafka.0], "topic": usual, "key": "id", "properties": client,
            "topicColumn": "target", "timestampColumn": "at", "headersColumn": "tags",
        });
        let project = Project::new(json!({
            "batchInterval": "100ms",
            "sources": [{"name": "rows", "generator": {"count": 3_000}}],
            "steps": [{"name": "routed", "sql": sql}],
            "sinks": [{"name": "out", "from": "routed", "kafka": sink, "delivery": delivery}],
            "deadLetter": {"file": {"path": "dead"}},
        }));
        let log = project.run_to_end(&["--readers", "2"]).expect(0).stderr;
        assert!(client != json!({}) || !log.contains(ASIDE), "{log}");

        let mut seen: Vec<Value> = Vec::new();
        for message in [&usual, &other].into_iter().flat_map(|topic| kafka.whole_messages(topic)) {
            let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8(bytes.into()).unwrap());
            let headers = message.headers().into_iter().flat_map(Headers::iter);
            let headers: Vec<Value> = headers.map(|header| json!([header.key, text(header.value)])).collect();
            let time = message.timestamp().to_millis();
            seen.push(json!([time, message.topic(), text(message.key()), text(message.payload()), headers]));
        }
        seen.sort_by_key(|message| -message[0].as_i64().unwrap());
        let expected = (0..3_000_i64).filter(|id| ![7, 8].contains(id)).map(|id| {
            let headers = if id % 2 == 0 { json!([["trace", format!("é{id}")], ["none", null]]) } else { json!([]) };
            let topic = if id % 3 == 0 { &other } else { &usual };
            json!([1_769_850_000_000 - id, topic, id.to_string(), json!({"id": id}).to_string(), headers])
        });
        assert_eq!(seen.len(), 2_998);
        seen.into_iter().zip(expected).for_each(|(seen, expected)| assert_eq!(seen, expected));
        let letters = json!(rows_in(&project.path("dead"))).to_string();
        ["is not a topic's name", "not after the start of 1970"]
            .iter()
            .for_each(|cause| assert_contains(&letters, cause));
    }
}
