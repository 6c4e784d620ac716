use std::time::Instant;

use serde_json::{Value, json};

use super::*;
use crate::support::{kafka::Kafka, padded};

/// Costly enough that a fifth of a core is far too little for the backlog.
const SLOW_FILTER: &str = "md5(md5(md5(md5(md5(md5(md5(md5(CAST(id AS STRING))))))))) <> ''";

fn batches(job: &str) -> Vec<Value> {
    from_driver(job, "/api/batches").as_array().cloned().unwrap_or_default()
}

/// Records a second over the last batches.
fn throughput(batches: &[Value]) -> f64 {
    let recent = &batches[batches.len() - 7..];
    let millis = recent[6]["timeMs"].as_f64().unwrap() - recent[0]["timeMs"].as_f64().unwrap();
    recent[1..].iter().map(|batch| batch["records"].as_f64().unwrap()).sum::<f64>() * 1e3 / millis
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn a_job_with_a_backlog_scales_up_clears_it_and_scales_down() {
    const RECORDS: i64 = 8_000_000;
    let kafka = Kafka::shared();
    let input = kafka.topic("events", 6);
    let output = kafka.topic("totals", 2);
    kafka.produce(
        &input,
        (0..RECORDS).map(|id| format!(r#"{{"id": {id}, "shard": "s{}", "keep": {}}}"#, id % 7, id % 10 != 0)),
    );
    let release = Release::install(&["--set", &format!("prometheus.url={}", setting("WEIR_TEST_PROMETHEUS"))], false);

    let sql = format!(
        "SELECT shard, count(*) AS records, sum(id) AS ids FROM events WHERE keep AND {SLOW_FILTER} GROUP BY shard"
    );
    let applied = Instant::now();
    apply(
        "totals",
        &json!({
            "sources": [{"name": "events", "kafka": {"brokers": [kafka.0], "topics": [input], "startFrom": "Earliest"},
                "format": "Json", "schema": "id BIGINT, shard STRING, keep BOOLEAN"}],
            "steps": [{"name": "totals", "sql": sql}],
            "sinks": [{"name": "out", "from": "totals", "kafka": {"brokers": [kafka.0], "topic": output, "key": "shard"}}],
            "readers": {
                "autoscale": {"min": 1, "max": 3, "catchUp": "15s", "scaleDownAfter": "20s"},
                "resources": {"limits": {"cpu": "200m", "memory": "256Mi"}},
                "receiverResources": {"limits": {"memory": "256Mi"}},
            },
        }),
    );
    kubectl(&["wait", "sj/totals", "--for", "condition=Ready", "--timeout", "120s"]);
    println!("measured: Ready {:.1} s after the apply", applied.elapsed().as_secs_f64());
    kubectl(&["wait", "pods", "--all", "--for", "condition=Ready"]);
    let reader = &pods("totals", "reader")[0]["spec"];
    assert_eq!(
        (&reader["initContainers"][0]["name"], &reader["containers"][0]["name"]),
        (&json!("receiver"), &json!("executor"))
    );

    wait_for_condition("totals", "Backpressured", "True", "events");
    wait("Prometheus to scrape the delay", || {
        !prometheus(r#"weir_scheduling_delay_seconds{streaming_job="totals"}"#).is_empty()
    });
    wait("the operator to add readers", || status("totals")["desiredReaders"] == 3);
    let on_one = throughput(&batches("totals"));
    wait("the new readers", || from_driver("totals", "/api/status")["readers"] == 3);
    let on_three =
        until("throughput to rise", || Some(throughput(&batches("totals"))).filter(|rate| *rate > 1.8 * on_one));
    println!("measured: {on_one:.0} records a second on one reader, and {on_three:.0} on three");
    println!("{}", kubectl(&["get", "sj"]));
    assert_eq!(get(&["sj", "totals"])["spec"]["readers"]["replicas"], 1);

    wait("the backlog to clear", || status("totals")["backlog"] == 0);
    let decisions = kubectl(&["events", "--for", "sj/totals"]);
    ["ScaledUp", "1 to 3 readers: ", "records a second while busy"]
        .iter()
        .for_each(|text| assert_contains(&decisions, text));
    wait("the page to show that", || from_driver("totals", "/api/overview")["deployed"]["scaling"][0]["to"].is_i64());
    let overview = from_driver("totals", "/api/overview");
    assert_eq!(overview["deployed"]["scaling"][0], status("totals")["scaling"][0]);
    assert_eq!((&overview["generation"], &overview["deployed"]["image"]), (&json!(1), &status("totals")["image"]));
    assert_eq!(overview["sources"][0]["partitions"]["count"], 6);
    assert!(!decisions.contains("is the limit"), "the step up was taken back:\n{decisions}");
    wait("readers to be removed", || status("totals")["desiredReaders"] == 1 && pods("totals", "reader").len() == 1);
    assert_contains(&kubectl(&["events", "--for", "sj/totals"]), "ScaledDown");
    assert_eq!(prometheus(r#"weir_job_phase{streaming_job="totals", phase="Running"}"#), [1.0]);
    // A block that is open at a tick is sealed into the next batch, so limits are compared over the whole run.
    let total = |field: &str| {
        batches("totals")
            .iter()
            .filter(|batch| batch["records"] != 0)
            .map(|batch| batch[field].as_f64().unwrap())
            .sum::<f64>()
    };
    assert_eq!(total("records"), RECORDS as f64);
    assert!(
        total("records") <= total("rateLimit") * 1.05,
        "{} records under limits of {}",
        total("records"),
        total("rateLimit")
    );

    let rows = kafka.rows(&output);
    let sum = |field: &str| rows.iter().map(|row| row[field].as_i64().unwrap()).sum::<i64>();
    let kept = (0..RECORDS).filter(|id| id % 10 != 0);
    assert_eq!((sum("records"), sum("ids")), (kept.clone().count() as i64, kept.sum()));
    assert_eq!(kafka.committed(&format!("weir.{JOBS}.totals"), &input), RECORDS);
    assert!(!kubectl(&["logs", "deployment/totals-driver"]).contains("rolling back"));
    release.delete_job("totals");

    apply(
        "idle",
        &json!({
            "sources": [{"name": "events", "kafka": {"brokers": [kafka.0], "topics": [input]}, "format": "Text"}],
            "sinks": [{"name": "out", "from": "events", "kafka": {"brokers": [kafka.0], "topic": output}}],
        }),
    );
    wait("twenty empty batches", || batches("idle").len() >= 20);
    print_memory();
    run("helm", &["uninstall", "weir", "--namespace", OPERATOR], "").unwrap();
    assert_contains(&kubectl(&["get", "sj"]), "idle");
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn it_scales_from_the_drivers_own_metrics_also_when_prometheus_is_down_and_resumes_at_its_last_count() {
    let release = Release::install(&[], false);
    let spec = json!({
        "sources": [{"name": "rows", "generator": {"rate": 500_000}}],
        "steps": [{"name": "total", "sql": format!("SELECT count(*) AS records FROM rows WHERE {SLOW_FILTER}")}],
        "sinks": [{"name": "out", "from": "total", "console": {}}],
        "readers": {"autoscale": {"max": 2, "scaleUpAfter": "6s"}, "resources": {"limits": {"cpu": "100m"}}},
        "sparkConf": {"spark.streaming.backpressure.enabled": true, "spark.executor.cores": 4},
    });
    apply("flood", &spec);
    wait_for_condition("flood", "Valid", "True", "spark.executor.cores: has no effect");
    wait("a second reader", || status("flood")["readers"] == 2);
    assert_eq!(get(&["sj", "flood"])["spec"]["readers"]["replicas"], 1);
    assert_contains(&kubectl(&["describe", "sj", "flood"]), "1 to 2 readers: ");
    wait("the status to name the limit", || status("flood")["limitedBy"] == "MaxReaders");

    // The upgrade also restarts the operator.
    let generation = || get(&["deployment", "flood-reader"])["metadata"]["generation"].take();
    let before = generation();
    apply("flood", &spec);
    release.upgrade("charts/weir", &["--set", "prometheus.url=http://127.0.0.1:1"]);
    wait_for_condition("flood", "PrometheusUnavailable", "True", "the operator reads the driver instead");
    assert_eq!(wait_for_condition("flood", "ScalingLimited", "True", "needs more than its 2")["desiredReaders"], 2);
    assert_eq!(generation(), before);

    super::edits::suspend("flood", &spec);
    apply("flood", &spec);
    assert_eq!(wait_for_condition("flood", "Valid", "True", "")["desiredReaders"], 2);
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn a_flood_without_backpressure_gets_no_container_killed_under_256_mib() {
    let kafka = Kafka::shared();
    let _release = Release::install(&[], false);
    let small = kafka.topic("small", 6);
    let large = kafka.topic("large", 6);
    kafka.produce(&small, padded(4_000_000, 100));
    kafka.produce(&large, padded(800, 990_000));
    let limits = json!({"limits": {"memory": "256Mi"}});
    let source = json!({"brokers": [kafka.0], "topics": [small, large], "startFrom": "Earliest"});
    apply(
        "flood",
        &json!({
            "sources": [{"name": "rows", "kafka": source, "format": "Text"}],
            "steps": [{"name": "total", "sql": "SELECT sum(length(md5(value))) AS total FROM rows"}],
            "sinks": [{"name": "out", "from": "total", "console": {}}],
            "backpressure": {"enabled": false},
            "readers": {"resources": limits, "receiverResources": limits},
            "driver": {"resources": limits},
        }),
    );
    let restarts = "jsonpath={..restartCount}";
    wait("the backlog to clear", || {
        let counts = kubectl(&["get", "pods", "--output", restarts]);
        assert!(counts.split_whitespace().all(|count| count == "0"), "restarts: {counts}");
        batches("flood").iter().map(|batch| batch["records"].as_u64().unwrap()).sum::<u64>() == 4_000_800
    });
    assert_eq!(kubectl(&["get", "pods", "--output", restarts]), "0 0 0");
    wait("the status to name the source", || status("flood")["limitedBy"] == "Source");
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn an_idle_job_is_ready_without_readers_and_gets_them_for_a_record_or_a_timeout() {
    use super::edits::{apply_and_wait, copying, count_into, wait_for_total};

    let kafka = Kafka::shared();
    let release = Release::install(&[], false);
    let [input, copies, totals, expired] = ["in", "copies", "totals", "expired"].map(|name| kafka.topic(name, 1));
    let mut spec = with(copying(&kafka, &input, &copies), "checkpoint", checkpoint(""));
    count_into(&mut spec, "rows", &kafka, &totals);
    spec["steps"][1]["state"]["timeout"] = json!("35s");
    let sink = json!({"name": "expired", "from": "total_expired", "kafka": {"brokers": [kafka.0], "topic": expired}});
    spec["sinks"].as_array_mut().unwrap().push(sink);
    spec["readers"] = json!({"autoscale": {"min": 0, "idleAfter": "3s"}});
    apply_and_wait("job", &spec);
    let wait_for_rest = || {
        wait_for_condition("job", "Ready", "True", "no work");
        wait("the readers to go", || pods("job", "reader").is_empty());
    };
    for total in [5, 10] {
        wait_for_rest();
        let began = std::time::Instant::now();
        kafka.produce(&input, crate::support::numbers(total - 5..total));
        wait_for_total(&kafka, &totals, total);
        println!("measured: a job without readers published its first record after {:.1?}", began.elapsed());
    }
    wait_for_rest();
    kubectl(&["scale", "sj/job", "--replicas", "3"]);
    wait("a word on replicas", || kubectl(&["events", "--for", "sj/job"]).contains("ReplicasIgnored"));
    release.restart_operator();
    wait_for_passes(3.0);
    assert_eq!(
        (argo_health("job").as_str(), from_driver("job", "/api/status")["schedulingDelayMs"].as_u64() < Some(1_000)),
        ("Healthy", true)
    );
    wait("the timeout", || kafka.rows(&expired) == [json!({"k": "all", "n": 10})]);
}
