//! What messages and letters say of a bad row.

use std::sync::Arc;

use datafusion::{
    arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray},
    parquet::arrow::ArrowWriter,
};
use serde_json::{Value, json};

use super::{job, letters, project, sorted, sql, with_dead_letter};
use crate::support::{assert_contains, ids, kafka::Kafka, process::Project, rows_in};

fn three_rows() -> [Value; 3] {
    [json!({"id": 1, "k": "k0", "x": 5}), json!({"id": 2, "k": "k1", "x": 0}), json!({"id": 3, "k": "k0", "x": -5})]
}

#[test]
fn a_job_that_stops_names_the_step_the_row_and_its_line() {
    for text in ["SELECT sum(100 / x) AS n FROM a", "SELECT id FROM a JOIN names ON a.k = names.k AND weight / x < 9"] {
        let stderr = project(job(sql(text)), &three_rows()).run_to_end(&[]).expect(1).stderr;
        for part in ["step out: Divide by zero", "set deadLetter", r#"The row is {"id":2,"k":"k1","x":0} (line 2 of "#]
        {
            assert_contains(&stderr, part);
        }
    }
}

#[test]
fn each_edit_that_a_window_advises_is_accepted() {
    let window = |text: &str, on_bad_record: &str| {
        let mut spec = job(json!([{"name": "out", "window": {"length": "1h", "slide": "100ms"}, "sql": text}]));
        spec["sources"][0]["file"]["path"] = json!("in");
        spec["checkpoint"] = json!({"path": "checkpoint"});
        spec["onBadRecord"] = json!(on_bad_record);
        spec
    };
    let failing = "SELECT sum(100 / x) AS total FROM a";
    for edited in [window(&format!("{failing} WHERE x <> 0"), "Fail"), window(failing, "Skip")] {
        let project = Project::new(window(failing, "Fail"));
        project.write("in/1.jsonl", "{\"x\": 10}\n");
        project.run_to_end(&[]).expect(0);
        project.write("in/2.jsonl", "{\"x\": 0}\n{\"x\": 20}\n");
        let stderr = project.run_to_end(&[]).expect(1).stderr;
        assert_contains(&stderr, "filter such rows out with WHERE; or set deadLetter or onBadRecord: Skip");
        assert!(!stderr.contains("nullif"), "{stderr}");
        project.edit(edited);
        assert_eq!(project.run_to_end(&[]).expect(0).rows().last(), Some(&json!({"total": 15})));
    }
}

#[test]
fn a_result_that_fails_is_set_aside_as_it_is() {
    let rows = [three_rows().to_vec(), vec![json!({"id": 4, "k": "k1", "x": 4})]].concat();
    let project = project(with_dead_letter(job(sql("SELECT k, 100 / sum(x) AS q FROM a GROUP BY k"))), &rows);
    assert_eq!(project.run_to_end(&[]).expect(0).rows(), [json!({"k": "k1", "q": 25})]);
    let [letter] = &letters(&project)[..] else { panic!("{:?}", letters(&project)) };
    assert_eq!((&letter["payload"]["k"], &letter["position"]), (&json!("k0"), &Value::Null));
    assert_contains(letter["error"].as_str().unwrap(), "No single row is to blame");
}

#[test]
fn a_value_that_makes_no_folder_is_a_bad_record() {
    let mut spec = with_dead_letter(job(sql("SELECT id, k FROM a")));
    spec["sinks"] = json!([{"name": "files", "from": "out", "file": {"path": "out", "partitionBy": ["k"]}}]);
    let mut rows = three_rows();
    rows[1]["k"] = json!("/".repeat(90));
    let project = project(spec, &rows);
    project.run_to_end(&[]).expect(0);
    assert_eq!(ids(&rows_in(&project.path("out"))), [1, 3]);
    let [letter] = &letters(&project)[..] else { panic!("{:?}", letters(&project)) };
    assert_eq!((&letter["origin"], &letter["payload"]["id"]), (&json!("files"), &json!(2)));
}

fn reading_parquet(schema: &str, text: &str, columns: Vec<(&str, ArrayRef)>) -> (Project, Value) {
    let mut spec = job(sql(text));
    spec["sources"] = json!([{"name": "a", "file": {"path": "in.parquet"}, "format": "Parquet", "schema": schema}]);
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    let project = Project::new(spec.clone());
    project.write("in.parquet", writer.into_inner().unwrap());
    (project, spec)
}

#[test]
fn a_parquet_value_that_does_not_fit_is_a_bad_record() {
    let numbers = Int64Array::from_iter_values((0..3_000).map(|id| if id == 2_500 { 1 << 40 } else { id }));
    let texts =
        StringArray::from_iter_values((0..3_000).map(|id| if id == 7 { "x".repeat(17 << 20) } else { String::new() }));
    let columns = vec![("id", Arc::new(numbers) as ArrayRef), ("s", Arc::new(texts))];
    let (project, spec) =
        reading_parquet("id INT, s STRING", "SELECT count(*) AS n FROM a HAVING count(*) > 0", columns);
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "row 8 does not fit: it is larger than 16 MiB");
    project.edit(with_dead_letter(spec));
    assert_eq!(project.run_to_end(&[]).expect(0).rows(), [json!({"n": 2_998})]);
    let found = letters(&project)
        .into_iter()
        .map(|letter| json!([letter["position"].as_str().unwrap().rsplit(':').next(), letter["payload"]["id"]]));
    assert_eq!(sorted(found.collect()), [json!(["2501", 1_i64 << 40]), json!(["8", null])]);
}

#[test]
#[ignore = "needs Kafka"]
fn on_kafka_a_letter_has_its_records_offset_in_either_mode() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("bad-rows", 2);
    kafka.produce_to(&topic, 1, ["no JSON".to_owned()].into_iter().chain(three_rows().map(|row| row.to_string())));
    for mode in ["Receiver", "Direct"] {
        let mut spec = with_dead_letter(job(sql("SELECT id, 100 / x AS q FROM a")));
        let settings =
            json!({"brokers": [kafka.0], "topics": [topic], "startFrom": "Earliest", "mode": mode, "group": mode});
        spec["sources"] = json!([{"name": "a", "kafka": settings, "format": "Json", "schema": "id BIGINT, x BIGINT"}]);
        let project = Project::new(spec);
        assert_eq!(ids(&project.run_to_end(&[]).expect(0).rows()), [1, 3]);
        let found =
            rows_in(&project.path("dead")).into_iter().map(|letter| json!([letter["origin"], letter["position"]]));
        assert_eq!(
            sorted(found.collect()),
            [json!(["a", format!("{topic}/1/0")]), json!(["out", format!("{topic}/1/2")])]
        );
    }
}
