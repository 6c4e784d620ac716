//! Change data in files, in the shapes that Debezium and Kafka Connect give it.

use serde_json::{Value, json};

use crate::support::{assert_contains, process::Project, rows_in};

fn spec(schema: &str) -> Value {
    let source = json!({"name": "t", "file": {"path": "in"}, "format": "Json", "changes": "Debezium", "key": ["id"], "schema": schema});
    json!({"sources": [source], "sinks": [{"name": "out", "from": "t", "console": {}, "format": "Json"}]})
}

fn project(schema: &str, records: &[Value]) -> Project {
    let project = Project::new(spec(schema));
    project.write("in/1", records.iter().map(|record| format!("{record}\n")).collect::<String>());
    project
}

#[test]
fn an_envelopes_schema_says_what_its_numbers_mean() {
    let field = |field: &str, name: &str| json!({"field": field, "name": name, "parameters": {"scale": "2"}});
    let fields = [
        field("price", "org.apache.kafka.connect.data.Decimal"),
        field("day", "io.debezium.time.Date"),
        field("at", "io.debezium.time.MicroTimestamp"),
        field("coarse", "io.debezium.time.Timestamp"),
        field("clock", "io.debezium.time.MicroTime"),
    ];
    let after = json!({"id": 1, "price": "+y4=", "any": {"scale": 3, "value": "BNI="}, "day": 20_484, "at": -1, "coarse": 1_500, "clock": 3_600_000_001_i64});
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    let record = json!({"schema": schema, "payload": {"op": "r", "before": null, "after": after}});
    let columns = "id INT, price DECIMAL(9,3), any DOUBLE, day DATE, at TIMESTAMP, coarse TIMESTAMP, clock STRING";
    let expected = json!({"id": 1, "price": -12.34, "any": 1.234, "day": "2026-01-31", "at": "1969-12-31T23:59:59.999999Z",
        "coarse": "1970-01-01T00:00:01.500Z", "clock": "01:00:00.000001", "_diff": 1});
    assert_eq!(project(columns, &[record]).run_to_end(&[]).expect(0).rows(), [expected]);
}

#[test]
fn the_last_change_of_a_key_counts_and_an_unchanged_large_value_stays() {
    let upsert =
        |id: i64, v: i64, text: &str| json!({"op": "u", "before": null, "after": {"id": id, "v": v, "text": text}});
    let schema = "id INT, v INT NOT NULL, text STRING";
    let delete = |id: i64| json!({"op": "d", "before": {"id": id, "v": 0}, "after": null});
    let project = project(schema, &[upsert(1, 1, "long"), upsert(2, 1, "gone"), delete(2), Value::Null, delete(3)]);
    let row = |v: i64, diff: i64| json!({"id": 1, "v": v, "text": "long", "_diff": diff});
    assert_eq!(project.run_to_end(&["--checkpoint", "state"]).expect(0).rows(), [row(1, 1)]);
    project.write("in/2", upsert(1, 2, "__debezium_unavailable_value").to_string());
    assert_eq!(
        project.run_to_end(&["--checkpoint", "state", "--readers", "2"]).expect(0).rows(),
        [row(1, -1), row(2, 1)]
    );
}

#[test]
fn what_a_record_does_not_say_is_refused_with_the_setting_to_change() {
    let created = |after: Value| json!({"op": "c", "after": after});
    for (record, expected) in [
        (created(json!({"id": 1, "price": "BNI="})), "decimal.handling.mode=string"),
        (created(json!({"id": 1, "at": 1_769_850_000_000_000_i64})), "timestamps.unit"),
        (created(json!({"id": 1, "text": "__debezium_unavailable_value"})), "REPLICA IDENTITY FULL"),
        (created(json!({"text": "x"})), "it is a change with no key"),
        (json!({"id": 1}), "set changes: Upsert"),
        (json!({"op": "u", "before": {"id": 1}, "after": {"id": 2}}), "the table's primary key"),
    ] {
        let project = project("id INT, price DECIMAL(9,2), at TIMESTAMP, text STRING", &[record]);
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, expected);
    }
}

#[test]
fn a_repeated_update_of_a_deleted_row_that_lacks_its_large_value_is_a_bad_record() {
    let event = |op: &str, id: i64, text: &str| json!({"op": op, "after": {"id": id, "text": text}});
    let update = event("u", 1, "__debezium_unavailable_value");
    let delete = json!({"op": "d", "before": {"id": 1}});
    let records = [event("c", 1, "long"), update.clone(), delete.clone(), update, delete, event("c", 2, "stays")];
    let project = project("id INT, text STRING", &records);
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, r#"onBadRecord: Skip. The row is {"id":1,"#);

    let mut spec = spec("id INT, text STRING");
    spec["deadLetter"] = json!({"file": {"path": "letters"}});
    project.edit(spec);
    assert_eq!(project.run_to_end(&[]).expect(0).rows(), [json!({"id": 2, "text": "stays", "_diff": 1})]);
    let letters = rows_in(&project.path("letters"));
    assert_eq!(letters.len(), 1);
    assert_contains(&letters[0].to_string(), "REPLICA IDENTITY FULL");
}

#[test]
fn an_event_is_not_taken_for_an_upsert() {
    let project = project("", &[json!({"op": "c", "after": {"id": 1}})]);
    let mut spec = spec("id INT");
    spec["sources"][0]["changes"] = json!("Upsert");
    project.edit(spec);
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "set changes: Debezium");
}

#[test]
fn upserts_come_in_csv_too() {
    let mut spec = spec("id INT, name STRING");
    (spec["sources"][0]["format"], spec["sources"][0]["changes"]) = (json!("Csv"), json!("Upsert"));
    let project = Project::new(spec);
    project.write("in/1", "name,id\nold,1\nnew,1\n");
    assert_eq!(project.run_to_end(&[]).expect(0).rows(), [json!({"id": 1, "name": "new", "_diff": 1})]);
    project.write("in/2", "name,id\nkeyless,\n");
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "`id`");
}
