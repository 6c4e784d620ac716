//! Gaps, lost records and new topics, in both modes.

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use super::{MODES, console, in_mode, reading};
use crate::support::{
    assert_contains, assert_each_once, ids,
    kafka::{Kafka, TIMEOUT, send},
    numbers,
    process::Project,
    wait,
};

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn transaction_markers_and_aborted_records_are_passed_over_and_leave_no_lag() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("in", 1);
        let producer: BaseProducer = kafka.config().set("transactional.id", &topic).create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        for (ids, commit) in [(100..110, false), (0..5, true), (110..120, false), (5..10, true), (120..130, false)] {
            producer.begin_transaction().unwrap();
            numbers(ids)
                .for_each(|record| send(&producer, BaseRecord::to(&topic).payload(&record).key(&"k".to_owned())));
            producer.flush(TIMEOUT).unwrap();
            if commit { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
        }
        wait("the last marker", || kafka.ends(&topic) == Some(vec![45]));
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Earliest", console()));
        spec["sources"][0]["schema"] = json!("id BIGINT, _key STRING, _offset BIGINT, _topic STRING");
        // One record a batch, so that a gap falls at the start and at the end of some.
        spec["backpressure"] = json!({"maxRate": 5});
        let project = Project::new(spec);
        let mut run = project.start(&[]);
        wait("no lag", || kafka.committed(&topic, &topic) == 45);
        assert_eq!(project.api("status")["backlog"], 0);
        let rows = run.drain().rows();
        assert!(ids(&rows).into_iter().eq(0..10));
        assert_eq!(rows[0], json!({"id": 0, "_key": "k", "_offset": 11, "_topic": topic}));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_compacted_topic_gives_what_is_left_with_its_tombstones() {
    let kafka = Kafka::shared();
    let topic = format!("compacted-{}", fastrand::u32(..));
    kafka.create_with(
        &topic,
        1,
        &[("cleanup.policy", "compact"), ("segment.ms", "50"), ("min.cleanable.dirty.ratio", "0")],
    );
    let producer = kafka.producer();
    let put = |key: &str, id: Option<i64>| {
        let key = key.to_owned();
        let value = id.map(|id| json!({"id": id}).to_string());
        send(&producer, BaseRecord { payload: value.as_ref(), ..BaseRecord::to(&topic).key(&key) });
    };
    (0..3_000).for_each(|id| put(["early", "middle", "gone"][id as usize / 1_000], Some(id)));
    put("gone", None);
    // Only a later record closes the segment, and only closed ones are compacted.
    wait("compaction", || {
        put("filler", Some(-1));
        producer.flush(TIMEOUT).is_ok() && kafka.rows(&topic).len() < 500
    });
    for mode in MODES {
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Earliest", console()));
        spec["sources"][0]["schema"] = json!("_key STRING, id BIGINT");
        spec["sources"][0]["kafka"]["group"] = json!(format!("{topic}{mode}"));
        let mut rows = Project::new(spec).run_to_end(&[]).expect(0).rows();
        rows.retain(|row| row["_key"] != "filler");
        assert_eq!(
            json!(rows),
            json!([{"_key": "early", "id": 999}, {"_key": "middle", "id": 1_999}, {"_key": "gone", "id": null}])
        );
    }
}

fn with_checkpoint(kafka: &Kafka, mode: &str, topic: &str, on_data_loss: &str) -> Value {
    let mut spec = in_mode(mode, reading(kafka, topic, "Earliest", console()));
    spec["checkpoint"] = json!({"path": "checkpoint"});
    spec["sources"][0]["kafka"]["onDataLoss"] = json!(on_data_loss);
    spec
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn records_lost_to_retention_stop_the_job_unless_it_is_told_to_continue() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("in", 1);
        let project = Project::new(with_checkpoint(&kafka, mode, &topic, "Fail"));
        kafka.produce(&topic, numbers(0..10));
        project.run_to_end(&[]).expect(0);
        kafka.produce(&topic, numbers(10..50));
        kafka.delete_before(&topic, 30);
        let expected = format!("offsets 10 to 29 of {topic}/0 are gone");
        assert_contains(
            &project.run_to_end(&[]).expect(1).stderr,
            &format!("{expected}, to retention or deletion; set onDataLoss"),
        );
        project.edit(with_checkpoint(&kafka, mode, &topic, "Continue"));
        let mut run = project.start(&[]);
        wait("the rest", || project.metric(&["weir_source_records_total"]) == 20.0);
        wait("the count", || project.metric(&["weir_source_lost_records_total"]) == 20.0);
        let ended = run.drain();
        assert_contains(&ended.stderr, &expected);
        assert!(ids(&ended.rows()).into_iter().eq(30..50));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_topic_that_is_made_anew_is_noticed_even_when_it_is_longer() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("in", 2);
        let remake = |partitions, ids| {
            kafka.delete(&topic);
            kafka.create(&topic, partitions);
            kafka.produce(&topic, numbers(ids));
        };
        let project = Project::new(with_checkpoint(&kafka, mode, &topic, "Fail"));
        kafka.produce(&topic, numbers(900..920));
        project.run_to_end(&[]).expect(0);
        remake(2, 0..100);
        let ended = project.run_to_end(&[]).expect(1);
        assert_contains(&ended.stderr, "was deleted and recreated");
        assert_eq!(ended.stdout, "");

        project.edit(with_checkpoint(&kafka, mode, &topic, "Continue"));
        let mut run = project.start(&[]);
        wait("the second topic", || kafka.committed(&topic, &topic) == 100);
        remake(1, 100..130);
        wait("the third topic", || run.stdout().lines().count() >= 130);
        assert_each_once(&ids(&run.drain().rows()), 130);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn direct_mode_shares_the_rate_by_lag_under_the_cap() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 3);
    let producer = kafka.producer();
    for (partition, count) in [(0, 60_000), (1, 3_000), (2, 1_000)] {
        numbers(0..count)
            .for_each(|record| send(&producer, BaseRecord::to(&topic).partition(partition).payload(&record)));
    }
    producer.flush(TIMEOUT).unwrap();
    let mut spec = in_mode("Direct", reading(&kafka, &topic, "Earliest", console()));
    spec["sources"][0]["schema"] = json!("_partition INT");
    spec["sources"][0]["kafka"]["maxRatePerPartition"] = json!(300);
    spec["backpressure"] = json!({"maxRate": 500, "minRate": 500});
    spec["sinks"][0]["from"] = json!("counts");
    let counts = (0..3)
        .map(|partition| format!("count(*) FILTER (WHERE _partition = {partition})"))
        .collect::<Vec<_>>()
        .join(", ");
    spec["steps"] =
        json!([{"name": "counts", "sql": format!("SELECT [{counts}] AS counts FROM rows HAVING count(*) = 100")}]);
    let project = Project::new(spec);
    let mut run = project.start(&[]);
    wait("some full batches", || run.stdout().lines().count() >= 5);
    assert_eq!(project.metric(&["weir_source_partitions"]), 3.0);
    assert!(run.drain().rows().iter().all(|row| row["counts"] == json!([60, 30, 10])));
}
