//! A reader's peak memory against the size of the backlog.

use std::{thread::sleep, time::Duration};

use serde_json::json;

use crate::support::{kafka::Kafka, padded, pods::Pods, wait};

#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn memory_on_a_backlog_and_on_ten_times_that() {
    let kafka = Kafka::shared();
    for (record, bytes) in
        [100, 990_000].into_iter().flat_map(|record| [(record, 100_000_000), (record, 1_000_000_000)])
    {
        let topic = kafka.topic("in", 6);
        let records = bytes / record;
        kafka.produce(&topic, padded(records, record));
        for enabled in [true, false] {
            let source = json!({"brokers": [kafka.0], "topics": [topic], "startFrom": "Earliest", "group": format!("{topic}-{enabled}")});
            let limits = json!({"limits": {"memory": "256Mi"}});
            let pods = Pods::start(
                json!({
                    "sources": [{"name": "rows", "kafka": source, "format": "Text"}],
                    "steps": [{"name": "total", "sql": "SELECT sum(octet_length(value)) AS bytes FROM rows"}],
                    "sinks": [{"name": "out", "from": "total", "console": {"limit": 0}}],
                    "backpressure": {"enabled": enabled},
                    "readers": {"resources": limits, "receiverResources": limits},
                }),
                1,
            );
            let reader = &pods.readers["reader-1"];
            let mut peaks = [0; 2];
            wait("the backlog to clear", || {
                for _ in 0..40 {
                    for (peak, process) in peaks.iter_mut().zip([&reader.receiver, &reader.executor]) {
                        *peak = process.private_mebibytes().max(*peak);
                    }
                    sleep(Duration::from_millis(5));
                }
                pods.project.metric(&["weir_source_records_total"]) == records as f64
            });
            println!(
                "measured: {bytes} bytes in records of {record}, backpressure {enabled}: receiver and executor {peaks:?} MiB"
            );
            assert!(peaks.iter().all(|peak| *peak < 256));
        }
        kafka.delete(&topic);
    }
}
