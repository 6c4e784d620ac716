//! From the first release's chart and binary to these.

use super::{
    edits::{apply_and_wait, count_into, wait_for_total},
    *,
};
use crate::{
    faults::judge::Judge,
    support::{assert_each_once, kafka::Kafka},
};

#[test]
#[ignore = "needs a build of the first release: tests/run upgrade"]
fn a_job_of_the_first_release_runs_on_under_this_operator_and_takes_this_engine_with_its_next_edit() {
    let kafka = Kafka::shared();
    let chart = format!("{}/charts/weir", setting("WEIR_TEST_RELEASED"));
    let release = Release::of(&chart, "WEIR_TEST_RELEASED_IMAGE", &[], false);
    let judge = Judge::start(&kafka);
    let totals = kafka.topic("totals", 1);
    let mut spec = json!({"sources": [judge.source()], "sinks": [judge.sink()], "checkpoint": checkpoint("")});
    // The first release does not find the topic's limit out by itself.
    spec["sinks"][0]["kafka"]["properties"] = json!({"message.max.bytes": "20000"});
    count_into(&mut spec, "numbers", &kafka, &totals);
    apply_and_wait("job", &spec);
    judge.wait_for_flow();

    let (running, old_leader) = (containers("job"), until("a leader", leader));
    release.upgrade("charts/weir", &["--set-string", &image_values("WEIR_TEST_IMAGE")]);
    wait("the new operator", || leader().is_some_and(|leader| leader != old_leader));
    wait_for_passes(3.0);
    judge.wait_for_flow();
    assert_eq!(containers("job"), running);
    assert_eq!(argo_health("job"), "Healthy");

    // Readers of the old image join the old driver.
    spec["readers"] = json!({"replicas": 2});
    apply("job", &spec);
    wait("the second reader", || status("job")["readers"] == 2);
    assert_eq!(status("job")["image"], setting("WEIR_TEST_RELEASED_IMAGE"));

    apply_and_wait("job", &with(spec, "restartNonce", json!(1)));
    judge.wait_for_flow();
    assert_eq!(status("job")["image"], setting("WEIR_TEST_IMAGE"));
    let produced = judge.stop_input();
    wait_for_total(&kafka, &totals, produced);
    assert_each_once(&judge.output_ids(), produced);
}
