//! The keyed topics of the judged job, and the verdict on the order of each key's rows.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::kafka::Kafka;

pub struct KeyedTopics {
    kafka: Kafka,
    /// One row for each key and batch, from whichever reader has the key's state.
    totals: String,
    loose_totals: String,
    /// Each key comes from every reader, with its batch's time.
    stamped: String,
}

impl KeyedTopics {
    pub fn create(kafka: &Kafka) -> Self {
        let [totals, loose_totals, stamped] = ["totals", "loose", "stamped"].map(|prefix| kafka.topic(prefix, 2));
        Self { kafka: kafka.clone(), totals, loose_totals, stamped }
    }

    pub fn step() -> Value {
        json!({"name": "stamped", "sql": "SELECT k, CAST(date_part('epoch', now()) * 1000 AS BIGINT) AS at FROM keyed"})
    }

    pub fn sinks(&self) -> [Value; 3] {
        let sink = |topic: &str, from: &str, delivery: &str| {
            let kafka = json!({"brokers": [self.kafka.0], "topic": topic, "key": "k"});
            json!({"name": topic, "from": from, "kafka": kafka, "delivery": delivery})
        };
        [
            sink(&self.totals, "totals", "ExactlyOnce"),
            sink(&self.loose_totals, "totals", "AtLeastOnce"),
            sink(&self.stamped, "stamped", "ExactlyOnce"),
        ]
    }

    pub fn judge(&self, produced: i64) {
        let [totals, loose_totals, stamped] =
            [&self.totals, &self.loose_totals, &self.stamped].map(|topic| self.kafka.rows(topic));
        let reordered = [behind_newer(&totals, "n"), behind_newer(&stamped, "at")];
        println!("of {} keyed rows, {reordered:?} came after a newer one of their key", totals.len() + stamped.len());
        assert_eq!((reordered, stamped.len() as i64), ([0, 0], produced), "reordered, and stamped");
        for rows in [totals, loose_totals] {
            assert_eq!(compacted(&rows, "n").values().sum::<i64>(), produced, "the totals that compaction would keep");
        }
    }
}

/// How many rows come after a row of their key `k` with a higher `version`.
pub fn behind_newer(rows: &[Value], version: &str) -> usize {
    let mut newest = BTreeMap::new();
    let mut behind = 0;
    for row in rows {
        let version = row[version].as_i64().unwrap();
        let newest = newest.entry(row["k"].to_string()).or_insert(version);
        behind += usize::from(version < *newest);
        *newest = version.max(*newest);
    }
    behind
}

fn compacted(rows: &[Value], field: &str) -> BTreeMap<String, i64> {
    rows.iter().map(|row| (row["k"].to_string(), row[field].as_i64().unwrap())).collect()
}

#[test]
fn a_row_behind_a_newer_one_of_its_own_key_is_noticed() {
    let mut rows = [(1, 5), (2, 1), (1, 6), (2, 2)].map(|(k, n)| json!({"k": k, "n": n}));
    assert_eq!((behind_newer(&rows, "n"), compacted(&rows, "n")["1"]), (0, 6));
    rows.swap(0, 2);
    assert_eq!((behind_newer(&rows, "n"), compacted(&rows, "n")["1"]), (1, 5));
}
