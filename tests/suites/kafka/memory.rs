//! Holds a reader's memory against the bound that `weir explain` prints.

use std::{collections::HashSet, time::Duration};

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::{in_mode, reading};
use crate::support::{
    all_files, free_address, http,
    kafka::{TIMEOUT, send},
    pods::Pods,
    servers::Broker,
    wait,
};

const PARTITIONS: i32 = 90;
const EACH: i64 = 20_000;

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn the_printed_bound_holds_on_90_compressed_partitions_behind_a_slow_sink_and_none_starves() {
    let broker = Broker::start(|_| String::new());
    let kafka = broker.client();
    let topic = kafka.topic("in", PARTITIONS);
    let mut random = fastrand::Rng::with_seed(1);
    let mut bytes = 0;
    let mut config = kafka.config();
    let producer: BaseProducer =
        config.set("compression.type", "zstd").set("batch.size", "200000").set("linger.ms", "100").create().unwrap();
    for (partition, id) in (0..PARTITIONS).flat_map(|partition| (0..EACH).map(move |id| (partition, id))) {
        let record = format!(r#"{{"id": {id}, "noise": "{:07x}", "padding": "{:178}"}}"#, random.u64(..1 << 28), "");
        bytes += record.len() as u64;
        send(&producer, BaseRecord::to(&topic).partition(partition).payload(&record));
    }
    producer.flush(TIMEOUT).unwrap();
    let logs = all_files(broker.folder.path())
        .into_iter()
        .filter(|file| file.to_string_lossy().contains(&topic) && file.extension().is_some_and(|end| end == "log"));
    let ratio = bytes as f64 / logs.map(|file| file.metadata().unwrap().len()).sum::<u64>() as f64;
    assert!((17.0..=22.0).contains(&ratio), "{ratio}");

    for (client, mode, field, limit) in [
        ("bulk", "Receiver", "receiverResources", "32Mi"),
        ("bulk", "Direct", "resources", "512Mi"),
        ("librdkafka", "Receiver", "receiverResources", "256Mi"),
        ("librdkafka", "Direct", "resources", "512Mi"),
    ] {
        let address = free_address();
        let server = http::Server::start(address, |_| 200);
        let sink = json!({"http": {"url": format!("http://{address}"), "maxRecords": 1, "maxRequestsPerSecond": 500}});
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Earliest", sink));
        spec["sources"][0]["schema"] = json!("id BIGINT, _partition INT");
        spec["sources"][0]["kafka"]["group"] = json!(format!("{client}{mode}"));
        if client == "librdkafka" {
            spec["sources"][0]["kafka"]["properties"] = json!({"check.crcs": true});
        }
        // A hundredth of the records take 2 ms each, so the sink allows 50,000 a second.
        spec["steps"] = json!([{"name": "some", "sql": "SELECT _partition FROM rows WHERE id % 100 = 0"}]);
        spec["sinks"][0]["from"] = json!("some");
        spec["readers"] = json!({field: {"limits": {"memory": limit}}});
        let pods = Pods::start(spec, 1);
        let explained = pods.project.weir(&["explain", "job.yaml", "--partitions", "90"]).expect(0).stdout;
        let container = if mode == "Direct" { "MiB  executor: " } else { "MiB  receiver: " };
        // These queries and this sink hold next to nothing, so their budgets are left out.
        let parts = explained
            .lines()
            .filter(|line| line.contains(container) && !line.contains("queries") && !line.contains("sinks"));
        let bound: u64 = parts.map(|line| line.split_whitespace().next().unwrap().parse::<u64>().unwrap()).sum();

        let reader = &pods.readers["reader-1"];
        let process = if mode == "Direct" { &reader.executor } else { &reader.receiver };
        let mut peak = 0;
        let read = || pods.project.metric(&["weir_source_records_total"]) as i64;
        wait("a quarter of the records", || {
            for _ in 0..20 {
                peak = peak.max(process.private_mebibytes());
                std::thread::sleep(Duration::from_millis(5));
            }
            read() > i64::from(PARTITIONS) * EACH / 4
        });
        let served: HashSet<Value> = server.rows().into_iter().collect();
        let batches = pods.project.api("batches");
        let full = batches
            .as_array()
            .unwrap()
            .iter()
            .filter(|batch| batch["records"] != 0)
            .map(|batch| batch["timeMs"].as_i64().unwrap());
        let empty = batches
            .as_array()
            .unwrap()
            .iter()
            .skip_while(|batch| batch["records"] == 0)
            .filter(|batch| batch["records"] == 0)
            .count();
        println!(
            "measured: {client}, {mode} under {limit} at {ratio:.1}:1: {peak} MiB of {bound}; {empty} of {} batches of 200 ms were empty",
            empty + full.count()
        );
        assert!(peak <= bound, "{mode} under {limit}: {peak} MiB, and the bound is {bound}");
        // Under the smallest limit a response has no room for a batch of each partition, so they take turns.
        let least = if limit == "32Mi" { PARTITIONS / 3 } else { PARTITIONS };
        assert!(served.len() >= least as usize, "{mode} under {limit}: {} partitions", served.len());
    }
}
