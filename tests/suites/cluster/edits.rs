//! Changing a job while it runs.

use super::*;
use crate::{
    faults::judge::Judge,
    support::{assert_each_once, ids, kafka::Kafka, numbers},
};

const TOTAL: &str =
    "SELECT k, sum(n) AS n FROM (SELECT k, 1 AS n FROM keyed UNION ALL SELECT k, n FROM state) GROUP BY k";

/// Counts the rows of `source` in state, and writes the total to `topic`.
pub(super) fn count_into(spec: &mut Value, source: &str, kafka: &Kafka, topic: &str) {
    spec["steps"] = json!([
        {"name": "keyed", "sql": format!("SELECT 'all' AS k FROM {source}")},
        {"name": "total", "state": {"key": ["k"], "schema": "k STRING, n INT"}, "sql": TOTAL},
    ]);
    let sink = json!({"name": "total", "from": "total", "kafka": {"brokers": [kafka.0], "topic": topic}, "delivery": "ExactlyOnce"});
    spec["sinks"].as_array_mut().unwrap().push(sink);
}

#[track_caller]
pub(super) fn wait_for_total(kafka: &Kafka, topic: &str, total: i64) {
    wait(&format!("a total of {total}"), || kafka.rows(topic).last().is_some_and(|row| row["n"] == total));
}

pub(super) fn suspend(job: &str, spec: &Value) {
    apply(job, &with(spec.clone(), "suspend", json!(true)));
    kubectl(&["wait", &format!("sj/{job}"), "--for", "jsonpath={.status.phase}=Suspended", "--timeout", "180s"]);
    assert!(pods(job, "driver").iter().chain(&pods(job, "reader")).all(|pod| pod["status"]["phase"] == "Succeeded"));
}

pub(super) fn apply_and_wait(job: &str, spec: &Value) {
    apply(job, spec);
    kubectl(&["wait", &format!("sj/{job}"), "--for", "condition=Ready", "--timeout", "180s"]);
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn edits_and_suspension_lose_nothing_and_a_refused_edit_stops_nothing() {
    let kafka = Kafka::shared();
    let release = Release::install(&[], false);
    let judge = Judge::start(&kafka);
    let totals = kafka.topic("totals", 1);
    let mut spec = json!({"sources": [judge.source()], "sinks": [judge.sink()], "checkpoint": checkpoint("")});
    // Only a drain keeps this sink from repeating.
    spec["sinks"][0]["delivery"] = json!("AtLeastOnce");
    spec["sources"][0]["kafka"]["mode"] = json!("Direct");
    count_into(&mut spec, "numbers", &kafka, &totals);
    apply_and_wait("job", &spec);
    assert_eq!(argo_health("job"), "Healthy");

    let first = containers("job");
    let mut retyped = spec.clone();
    let mut mislabelled = spec.clone();
    let mut replaced = spec.clone();
    retyped["steps"][1]["state"]["schema"] = json!("k STRING, n DOUBLE");
    mislabelled["pod"] = json!({"labels": {"a b": "c"}});
    replaced["sources"][0] = json!({"name": "numbers", "generator": {}});
    for (edit, expected) in [
        (&mislabelled, "Kubernetes refuses"),
        (&replaced, "spec.sources[0]: the checkpoint holds the position of a kafka source"),
        (
            &retyped,
            "spec.steps[1]: its stored state cannot be read after this edit, since `n` was INT and is now DOUBLE",
        ),
    ] {
        apply("job", edit);
        wait_for_condition("job", "Valid", "False", expected);
        judge.wait_for_flow();
    }
    release.restart_operator();
    wait_for_passes(3.0);
    assert_eq!(
        wait_for_condition(
            "job",
            "Valid",
            "False",
            "rename the step to start it with no state, or drop all state with reset"
        )["phase"],
        "Running"
    );
    assert_eq!((argo_health("job").as_str(), containers("job")), ("Degraded", first.clone()));

    apply("job", &with(spec.clone(), "backpressure", json!({"maxRate": 300})));
    wait("the new limit", || status("job")["rateLimit"] == 300);
    let mut capped = spec.clone();
    capped["sources"][0]["kafka"]["maxRatePerPartition"] = json!(11);
    apply("job", &capped);
    wait("the partitions' limit", || {
        from_driver("job", "/api/batches").as_array().unwrap().last().unwrap()["records"] == 44
    });
    assert_eq!(containers("job"), first);

    spec["steps"][1]["state"]["schema"] = json!("k STRING, n BIGINT, note STRING");
    spec["steps"][1]["sql"] = json!(TOTAL.replacen("AS n", "AS n, 'new' AS note", 1));
    apply_and_wait("job", &spec);
    assert_ne!(containers("job"), first);
    judge.wait_for_flow();

    suspend("job", &spec);
    assert_eq!(argo_health("job"), "Suspended");
    apply_and_wait("job", &spec);
    let produced = judge.stop_input();
    wait_for_total(&kafka, &totals, produced);
    assert_each_once(&judge.output_ids(), produced);
    let events = kubectl(&["events", "--for", "sj/job"]);
    ["IncompatibleEdit", "Updating", "Suspended"].iter().for_each(|reason| assert_contains(&events, reason));
}

pub(super) fn copying(kafka: &Kafka, input: &str, output: &str) -> Value {
    let source = json!({"brokers": [kafka.0], "topics": [input], "startFrom": "Earliest"});
    json!({
        "sources": [{"name": "rows", "kafka": source, "format": "Json", "schema": "id BIGINT"}],
        "sinks": [{"name": "out", "from": "rows", "kafka": {"brokers": [kafka.0], "topic": output}}],
    })
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn a_backfill_ends_without_its_pods_and_an_edit_takes_it_further() {
    let kafka = Kafka::shared();
    let release = Release::install(&[], false);
    let [input, output] = ["in", "out"].map(|name| kafka.topic(name, 1));
    let mut spec = with(copying(&kafka, &input, &output), "checkpoint", checkpoint(""));
    for count in [100, 200] {
        kafka.produce(&input, numbers(count - 100..count));
        spec["sources"][0]["kafka"]["endAt"] = json!(weir_protocol::Timestamp::now().to_string());
        apply("backfill", &spec);
        wait("the copies", || kafka.rows(&output).len() as i64 >= count);
        assert_eq!(wait_for_condition("backfill", "Completed", "True", "")["phase"], "Completed");
        wait("the pods to go", || pods("backfill", "driver").is_empty() && pods("backfill", "reader").is_empty());
        release.restart_operator();
        wait_for_passes(1.0);
        assert_eq!((argo_health("backfill").as_str(), pods("backfill", "driver").len()), ("Healthy", 0));
        assert_each_once(&ids(&kafka.rows(&output)), count);
    }
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn a_reset_rewinds_once_with_a_checkpoint_or_without() {
    let kafka = Kafka::shared();
    let release = Release::install(&[], false);
    let [input, copies, plain_copies, totals] = ["in", "copies", "plain", "totals"].map(|name| kafka.topic(name, 1));
    let mut plain = copying(&kafka, &input, &plain_copies);
    let mut stateful = with(copying(&kafka, &input, &copies), "checkpoint", checkpoint(""));
    count_into(&mut stateful, "rows", &kafka, &totals);
    let mut produced = 0;
    // Each turn adds ten records, which show that both jobs have come to the end of the topic.
    let mut turn = |stateful: &Value, plain: &Value, copied: usize, total: i64| {
        apply("stateful", stateful);
        apply_and_wait("plain", plain);
        wait_for_condition("stateful", "Ready", "True", "");
        kafka.produce(&input, numbers(produced..produced + 10));
        produced += 10;
        for topic in [&copies, &plain_copies] {
            let ids = until("the new records", || {
                Some(ids(&kafka.rows(topic))).filter(|ids| ids.last() == Some(&(produced - 1)))
            });
            assert_eq!(ids.len(), copied, "{topic}");
        }
        wait_for_total(&kafka, &totals, total);
    };
    turn(&stateful, &plain, 10, 10);

    let reset = |id: &str, state: &str| json!({"id": id, "startFrom": "Earliest", "state": state});
    (stateful["reset"], plain["reset"]) = (reset("a", "Keep"), reset("a", "Keep"));
    turn(&stateful, &plain, 10 + 20, 10 + 20);

    // Dropping the state is a way out of an edit that could not read it.
    stateful["steps"][1]["state"]["schema"] = json!("k STRING, n SMALLINT");
    (stateful["reset"], plain["reset"]) = (reset("b", "Drop"), reset("b", "Drop"));
    turn(&stateful, &plain, 30 + 30, 30);

    ["stateful", "plain"].into_iter().for_each(|job| release.delete_job(job));
    (stateful["reset"], plain["reset"]) = (reset("a", "Keep"), reset("a", "Keep"));
    turn(&stateful, &plain, 60 + 10, 40);

    // A new checkpoint goes on from the group with empty state, and a renamed step starts empty. Each is told.
    stateful["checkpoint"] = checkpoint("/moved");
    stateful.as_object_mut().unwrap().remove("reset");
    turn_after_edit(&kafka, &input, &stateful, 40..45);
    wait_for_total(&kafka, &totals, 5);
    wait_for_condition("stateful", "StateIncomplete", "True", "startFrom: Earliest, state: Drop");
    stateful["steps"][1]["name"] = json!("renamed");
    stateful["sinks"][1]["from"] = json!("renamed");
    turn_after_edit(&kafka, &input, &stateful, 45..48);
    wait_for_total(&kafka, &totals, 3);
    wait_for_condition("stateful", "StateDropped", "True", "no step `total`");
    for reason in ["StateIncomplete", "StateDropped"] {
        wait(reason, || kubectl(&["events", "--for", "sj/stateful", "--types", "Warning"]).contains(reason));
    }
}

/// The records come only once the edited job runs.
fn turn_after_edit(kafka: &Kafka, input: &str, spec: &Value, ids: std::ops::Range<i64>) {
    apply("stateful", spec);
    wait_for_condition("stateful", "Ready", "True", "");
    kafka.produce(input, numbers(ids));
}

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn one_manifest_in_two_namespaces_shares_nothing() {
    let kafka = Kafka::shared();
    let _release = Release::install(&[], false);
    create_namespace(OTHER);
    let input = kafka.topic("in", 2);
    let output = kafka.topic("out", 2);
    kafka.produce(&input, numbers(0..100));
    let mut apart = with(copying(&kafka, &input, &output), "checkpoint", checkpoint("/${WEIR_NAMESPACE}/${WEIR_JOB}"));
    apart["sinks"][0]["delivery"] = json!("ExactlyOnce");
    let clashing = with(ticking(), "checkpoint", checkpoint(""));
    apply_and_wait("clashing", &clashing);
    apply_in(OTHER, "clashing", &clashing);
    [JOBS, OTHER].into_iter().for_each(|namespace| apply_in(namespace, "apart", &apart));

    for namespace in [JOBS, OTHER] {
        wait("each group's offsets", || kafka.committed(&format!("weir.{namespace}.apart"), &input) == 100);
    }
    let mut copied = ids(&kafka.rows(&output));
    copied.sort_unstable();
    assert_eq!(copied, (0..200).map(|twice| twice / 2).collect::<Vec<_>>());
    wait("the second job to be refused its checkpoint", || {
        get(&["sj", "clashing", "--namespace", OTHER])["status"]
            .to_string()
            .contains(&format!("belongs to the job {JOBS}/clashing"))
    });
    wait_for_condition("clashing", "Ready", "True", "");
    kubectl(&["delete", "namespace", OTHER, "--timeout", "180s"]);
}
