//! A job's checkpoint against its Kafka group: new ones, old ones, temporary ones, and a group that forgets.

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
};
use serde_json::{Value, json};

use super::{counting, last_total, run};
use crate::support::{assert_contains, copy_folder, kafka::Kafka, numbers, process::Project, wait};

const INCOMPLETE: &str = "reset: {id: NEW, startFrom: Earliest, state: Drop}";

/// The group is named after the topic.
fn counting_topic(kafka: &Kafka, topic: &str, checkpoint: &str) -> Value {
    let settings = json!({"brokers": [kafka.0], "topics": [topic], "group": topic, "startFrom": "Earliest"});
    let mut spec = counting(json!({"name": "rows", "kafka": settings, "format": "Text"}));
    spec["checkpoint"]["path"] = json!(checkpoint);
    spec
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_new_checkpoint_says_what_its_state_lacks_and_an_old_one_repeats_nothing_unasked() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 2);
    let project = Project::new(json!({}));
    let [mut old, mut new] = ["old", "new"].map(|path| counting_topic(&kafka, &topic, path));
    kafka.produce(&topic, numbers(0..20));
    let first = run(&project, &old);
    assert_contains(&first.stderr, "so it begins at startFrom: Earliest");
    assert!(!first.stderr.contains(INCOMPLETE));
    assert_eq!(last_total(first), Some(20));

    kafka.produce(&topic, numbers(0..5));
    let moved = run(&project, &new);
    assert_contains(&moved.stderr, INCOMPLETE);
    assert_eq!(last_total(moved), Some(5));
    let mut restarted = project.start(&[]);
    wait("the notice", || project.api("status")["stateIncomplete"].to_string().contains(INCOMPLETE));
    restarted.drain();
    new["reset"] = json!({"id": "replay", "startFrom": "Earliest", "state": "Drop"});
    let replayed = run(&project, &new);
    assert!(!replayed.stderr.contains(INCOMPLETE));
    assert_eq!(last_total(replayed), Some(25));

    kafka.produce(&topic, numbers(0..3));
    let refused = run(&project, &old).expect(1);
    assert_contains(&refused.stderr, "has read further under another checkpoint.path");
    assert_eq!(refused.stdout, "");
    old["reset"] = json!({"id": "on", "state": "Drop"});
    assert_eq!(last_total(run(&project, &old)), Some(3));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_backup_goes_on_in_its_own_place_and_a_copy_that_was_left_behind_does_not() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let project = Project::new(json!({}));
    let [spec, mut copy] = ["state", "backup"].map(|path| counting_topic(&kafka, &topic, path));
    kafka.produce(&topic, numbers(0..20));
    run(&project, &spec).expect(0);
    copy_folder(&project.path("state"), &project.path("backup"));
    kafka.produce(&topic, numbers(0..5));
    run(&project, &spec).expect(0);

    copy_folder(&project.path("backup"), &project.path("state"));
    let restored = run(&project, &spec);
    assert_contains(&restored.stderr, "as after a restore from a backup");
    assert_eq!(last_total(restored), Some(25));

    assert_contains(&run(&project, &copy).expect(1).stderr, "giving the source another `group`");
    copy["sources"][0]["kafka"]["group"] = json!(format!("{topic}-other"));
    assert_eq!(last_total(run(&project, &copy)), Some(25));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_run_with_a_temporary_checkpoint_leaves_the_group_alone() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let project = Project::new(json!({}));
    let mut spec = counting_topic(&kafka, &topic, "");
    spec["checkpoint"] = Value::Null;
    kafka.produce(&topic, numbers(0..20));
    assert_eq!([(); 2].map(|()| last_total(run(&project, &spec))), [Some(20); 2]);
    assert_eq!(kafka.committed(&topic, &topic), 0);
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_quiet_job_commits_its_offsets_again_while_it_runs_and_as_it_drains() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("in", 1);
    let mut spec = counting_topic(&kafka, &topic, "");
    spec["checkpoint"] = Value::Null;
    spec["steps"] = json!([]);
    spec["sinks"][0]["from"] = json!("rows");
    // This stands in for the broker's expiry, which takes minutes at the least.
    let forget = || {
        let consumer: BaseConsumer = kafka.config().set("group.id", &topic).create().unwrap();
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&topic, 0, Offset::Offset(0)).unwrap();
        consumer.commit(&start, CommitMode::Sync).unwrap();
    };
    kafka.produce(&topic, numbers(0..20));
    let project = Project::new(spec);
    let mut running = project.start(&[]);
    for _ in 0..2 {
        wait("the offsets", || kafka.committed(&topic, &topic) == 20);
        forget();
    }
    running.drain();
    assert_eq!(kafka.committed(&topic, &topic), 20);
}
