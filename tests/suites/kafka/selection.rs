//! Which records a source reads: topics by a pattern.

use serde_json::{Value, json};

use super::{MODES, console, in_mode, reading};
use crate::support::{assert_contains, assert_each_once, ids, kafka::Kafka, numbers, process::Project, wait};

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn topics_that_come_to_match_are_read_whole_and_one_that_goes_stops_nothing() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let prefix = format!("pattern{}", fastrand::u32(..));
        let fill = |suffix: &str, ids| {
            let topic = format!("{prefix}{suffix}");
            kafka.create(&topic, 2);
            kafka.produce(&topic, numbers(ids));
            topic
        };
        let mut spec = in_mode(mode, reading(&kafka, &prefix, "Latest", console()));
        spec["sources"][0]["kafka"]["topics"] = Value::Null;
        spec["sources"][0]["kafka"]["topicPattern"] = json!(format!("{prefix}-[a-z]"));
        let project = Project::new(spec);
        let first = fill("-a", 5_000..5_100);
        let mut run = project.start(&["--checkpoint", "state", "--readers", "2"]);
        wait("the start", || project.api("status")["ready"] == true);
        fill("-too-long", 6_000..6_100);
        kafka.produce(&first, numbers(0..100));
        fill("-b", 100..200);
        wait("the commits", || {
            [&first, &format!("{prefix}-b")].map(|topic| kafka.committed(&prefix, topic)) == [200, 100]
        });
        kafka.delete(&first);
        fill("-c", 200..300);
        wait("the third topic", || project.metric(&["weir_source_records_total"]) >= 300.0);
        let mut rows = run.drain().rows();
        fill("-a", 300..350);
        fill("-d", 350..400);
        rows.extend(project.run_to_end(&["--checkpoint", "state"]).expect(0).rows());
        assert_each_once(&ids(&rows), 400);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_matching_topic_that_goes_unread_while_the_job_is_down_stops_it() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = kafka.topic("unread", 1);
        kafka.produce(&topic, numbers(0..10_000));
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Earliest", console()));
        spec["sources"][0]["kafka"]["topics"] = Value::Null;
        spec["sources"][0]["kafka"]["topicPattern"] = json!(topic);
        spec["backpressure"] = json!({"maxRate": 100});
        let project = Project::new(spec);
        let mut run = project.start(&["--checkpoint", "state"]);
        wait("the first records", || project.metric(&["weir_source_records_total"]) > 0.0);
        run.drain();
        kafka.delete(&topic);
        assert_contains(&project.run_to_end(&["--checkpoint", "state"]).expect(1).stderr, "to 9999 unread");
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_pattern_that_matches_nothing_waits_for_a_topic() {
    let kafka = Kafka::shared();
    for mode in MODES {
        let topic = format!("later{}", fastrand::u32(..));
        let mut spec = in_mode(mode, reading(&kafka, &topic, "Latest", console()));
        spec["sources"][0]["kafka"]["topics"] = Value::Null;
        spec["sources"][0]["kafka"]["topicPattern"] = json!(format!("{topic}.*"));
        let project = Project::new(spec);
        let mut run = project.start(&[]);
        run.wait_for_log("topicPattern");
        kafka.create(&topic, 1);
        kafka.produce(&topic, numbers(0..50));
        wait("the records", || project.metric(&["weir_source_records_total"]) >= 50.0);
        assert_each_once(&ids(&run.drain().rows()), 50);
    }
}
