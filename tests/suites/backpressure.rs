//! Rate control, from Spark's estimator to what a running job shows.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::{Value, json};
use weir_engine::rate::{Measure, PidEstimator};

use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids, json_lines, pods::Pods, process::Project, repository,
    until, wait,
};

#[test]
fn the_estimator_gives_sparks_rate_at_every_step() {
    let traces = json_lines(&std::fs::read_to_string(repository("tests/vectors/pid.jsonl")).unwrap());
    assert!(!traces.is_empty());
    for trace in traces {
        let millis = |value: &Value| Duration::from_millis(value.as_i64().unwrap().max(0) as u64);
        let gains = serde_json::from_value(trace.clone()).unwrap();
        let mut estimator =
            PidEstimator::new(millis(&trace["batchIntervalMs"]), gains, trace["minRate"].as_f64().unwrap());
        for (index, step) in trace["steps"].as_array().unwrap().iter().enumerate() {
            let rate = estimator.update(Measure {
                at: millis(&step["timeMs"]),
                records: step["records"].as_i64().unwrap().max(0) as u64,
                processing: millis(&step["processingMs"]),
                scheduling_delay: millis(&step["schedulingDelayMs"]),
            });
            assert_eq!(rate, step["rate"].as_f64(), "{}, step {index}", trace["name"]);
        }
    }
}

fn flood(sink: Value, backpressure: Value) -> Value {
    let mut spec = json!({"batchInterval": "100ms", "sources": [{"name": "rows", "generator": {}}], "sinks": [sink], "backpressure": backpressure});
    spec["sinks"][0]["name"] = json!("out");
    spec["sinks"][0]["from"] = json!("rows");
    spec
}

fn batches(project: &Project, count: usize) -> Vec<Value> {
    until("batches", || project.api("batches").as_array().filter(|batches| batches.len() >= count).cloned())
}

#[test]
fn receivers_obey_the_limit_and_batches_fall_on_the_interval() {
    let project = Project::new(flood(json!({"console": {"limit": 0}}), json!({"maxRate": 500})));
    let mut run = project.start(&["--readers", "2"]);
    let batches = batches(&project, 20);
    let times: Vec<i64> = batches.iter().map(|batch| batch["timeMs"].as_i64().unwrap()).collect();
    assert!(times.iter().all(|time| time % 100 == 0) && times.is_sorted_by(|a, b| a < b), "{times:?}");
    assert!(batches.iter().all(|batch| batch["rateLimit"].as_f64().unwrap() <= 1_000.0));
    let records: u64 = batches.iter().map(|batch| batch["records"].as_u64().unwrap()).sum();
    assert!(records > 0 && records <= 100 * batches.len() as u64, "{records} in {} batches", batches.len());

    wait("throttling to be counted", || project.metric(&["weir_source_throttled_seconds_total"]) > 0.0);
    let metrics = http::get(project.address, "/metrics").unwrap();
    for name in [
        "scheduling_delay_seconds",
        "batch_processing_seconds_count",
        "readers",
        "buffered_bytes",
        "last_commit_timestamp_seconds",
        "source_records_total",
        "source_rate_limit",
        "source_partitions",
        "sink_records_total",
        "rejected_records_total",
    ] {
        let line = metrics
            .lines()
            .find(|line| line.starts_with(&format!("weir_{name}{{")))
            .unwrap_or_else(|| panic!("{name}"));
        ["namespace=\"default\"", "streaming_job=\"job\""].iter().for_each(|label| assert_contains(line, label));
    }
    assert!(!metrics.contains("weir_source_backlog_records"), "an endless source has no known backlog");
    assert!(http::get(project.address, "/readyz").is_some() && http::get(project.address, "/healthz").is_some());
    run.drain();
}

/// Runs a flood into a sink that hangs until `while_hung` returns, then drains it, and checks that nothing is skipped.
fn with_hung_sink(mut spec: Value, while_hung: impl FnOnce(&Project)) {
    let address = free_address();
    let gate = Arc::new(Mutex::new(()));
    let closed = gate.lock().unwrap();
    let waiter = gate.clone();
    let server = http::Server::start(address, move |_| waiter.lock().map_or(500, |_| 200));
    spec["sinks"][0]["http"] = json!({"url": format!("http://{address}"), "timeout": "1h"});
    let project = Project::new(spec);
    let mut run = project.start(&[]);
    while_hung(&project);
    drop(closed);
    run.drain();
    let ids = ids(&server.rows());
    assert!(!ids.is_empty());
    assert_each_once(&ids, ids.len() as i64);
}

#[test]
fn a_hung_batch_shows_as_rising_delay_and_stops_intake() {
    with_hung_sink(flood(json!({}), json!({"initialRate": 1_000})), |project| {
        wait("the delay to rise", || project.metric(&["weir_scheduling_delay_seconds"]) > 2.0);
        let buffered = project.metric(&["weir_buffered_bytes"]);
        wait("the delay to rise further", || project.metric(&["weir_scheduling_delay_seconds"]) > 3.0);
        assert_eq!(project.metric(&["weir_buffered_bytes"]), buffered);
    });
}

#[test]
fn without_backpressure_the_buffer_still_bounds_intake() {
    let mut spec = flood(json!({}), json!({"enabled": false}));
    spec["readers"] = json!({"bufferSize": "1Mi"});
    with_hung_sink(spec, |project| {
        wait("a full buffer", || {
            project.metric(&["weir_buffered_bytes"]) > 800_000.0
                && project.metric(&["weir_scheduling_delay_seconds"]) > 1.0
        });
        assert!(project.metric(&["weir_buffered_bytes"]) <= 1_048_576.0);
    });
}

#[test]
fn a_half_full_buffer_cuts_early_parts_of_a_long_batch() {
    let mut spec = flood(json!({"console": {}, "format": "Json"}), json!({"enabled": false}));
    spec["batchInterval"] = json!("1h");
    spec["readers"] = json!({"bufferSize": "128Ki"});
    spec["sources"][0]["generator"]["count"] = json!(50_000);
    assert_each_once(&ids(&Project::new(spec).run_to_end(&[]).expect(0).rows()), 50_000);
}

#[test]
fn an_edited_rate_reaches_a_running_driver() {
    let pods = Pods::start(flood(json!({"console": {"limit": 0}}), json!({"maxRate": 200})), 1);
    wait("the first limit", || pods.project.metric(&["weir_source_rate_limit"]) == 200.0);
    pods.project.edit(flood(json!({"console": {"limit": 0}}), json!({"maxRate": 50})));
    wait("the new limit", || pods.project.metric(&["weir_source_rate_limit"]) == 50.0);
}

#[test]
fn a_fixed_cost_above_the_interval_is_named_and_the_batches_grow() {
    let address = free_address();
    http::Server::start(address, |_| {
        std::thread::sleep(Duration::from_millis(150));
        200
    });
    let mut spec = flood(json!({"http": {"url": format!("http://{address}")}}), json!({}));
    spec["steps"] = json!([{"name": "total", "sql": "SELECT count(*) AS records FROM rows"}]);
    spec["sinks"][0]["from"] = json!("total");
    let project = Project::new(spec);
    let run = project.start(&[]);
    run.wait_for_log("however small it is; lengthen batchInterval");
    wait("the status to say so", || project.api("status")["bottleneck"]["fixedCost"].is_string());
    wait("large batches", || batches(&project, 1).iter().any(|batch| batch["records"].as_u64() > Some(10_000)));
}

#[test]
fn the_status_names_the_sink_or_the_setting_that_limits_a_job() {
    let address = free_address();
    http::Server::start(address, |request| {
        std::thread::sleep(Duration::from_millis(request.body.lines().count() as u64));
        200
    });
    let sink = json!({"http": {"url": format!("http://{address}")}});
    for (backpressure, expected) in [(json!({}), json!({"sink": "out"})), (json!({"maxRate": 50}), json!("maxRate"))] {
        let project = Project::new(flood(sink.clone(), backpressure));
        let _run = project.start(&[]);
        batches(&project, 20);
        wait("the bottleneck", || project.api("status")["bottleneck"] == expected);
    }
}

#[test]
fn sparks_names_set_the_limit_and_a_needless_one_is_explained() {
    let mut spec = flood(json!({"console": {"limit": 0}}), json!({}));
    spec["sparkConf"] = json!({"spark.streaming.receiver.maxRate": 70, "spark.streaming.driver.writeAheadLog.closeFileAfterWrite": true});
    let project = Project::new(spec);
    assert_contains(&project.weir(&["validate", "job.yaml"]).expect(0).stderr, "closeFileAfterWrite: has no effect: ");
    let run = project.start(&[]);
    run.wait_for_log("warning: spec.sparkConf.");
    wait("the limit", || project.metric(&["weir_source_rate_limit"]) == 70.0);
}
