//! Avro, Protobuf and framed JSON, held against Confluent's own serializers in both directions.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{MODES, console, in_mode, reading};
use crate::developing::{init, preview};
use crate::support::{
    assert_contains, free_address, http,
    kafka::Kafka,
    process::{Process, Project},
    rows_in, wait,
};

const MONEY: &str = "STRUCT<currency: STRING, cents: BIGINT>";

/// Those of `tests/confluent/samples.py`.
fn columns(format: &str) -> String {
    let own = match format {
        "Json" => return "id BIGINT, name STRING".to_owned(),
        "Avro" => "ticket STRING, fee DECIMAL(9,2)",
        _ => "big DECIMAL(20,0), loose ARRAY<INT>, card STRING, account BIGINT, count BIGINT, took STRING",
    };
    format!(
        "id BIGINT, name STRING, rank INT, gift BOOLEAN, weight DOUBLE, share FLOAT, raw BINARY, state STRING, at TIMESTAMP, \
         lines ARRAY<STRUCT<item: STRING, sizes: ARRAY<INT>, price: {MONEY}>>, totals MAP<STRING, {MONEY}>, day DATE, \
         price DECIMAL(9,2), {own}"
    )
}

struct Confluent {
    kafka: Kafka,
    address: SocketAddr,
    _registry: Process,
}

impl Confluent {
    fn start() -> Self {
        Self::start_at(free_address())
    }

    fn start_at(address: SocketAddr) -> Self {
        let registry = Process::server(&["confluent", "registry.py", &address.port().to_string()]);
        wait("the registry", || http::get(address, "/subjects").is_some());
        Self { kafka: Kafka::shared(), address, _registry: registry }
    }

    #[track_caller]
    fn client(&self, command: &str, format: &str, rest: &[&str]) -> Vec<Value> {
        let registry = format!("http://{}", self.address);
        let arguments = [&["confluent", "client.py", command, format, &self.kafka.0, &registry], rest].concat();
        Process::server(&arguments).end().expect(0).rows()
    }

    #[track_caller]
    fn read(&self, format: &str, topic: &str) -> Vec<Value> {
        by_id(self.client("read", format, &[topic]))
    }

    fn reading(&self, format: &str, topic: &str, sink: Value) -> Value {
        let mut spec = reading(&self.kafka, topic, "Earliest", sink);
        let source = &mut spec["sources"][0];
        (source["format"], source["schema"]) = (json!(format), json!(columns(format)));
        if format != "Json" {
            source[format.to_lowercase()] = json!({"registry": format!("http://{}", self.address)});
        }
        spec
    }
}

fn writing(registry: SocketAddr, format: &str, topic: &str) -> Value {
    let kafka = json!({"brokers": [Kafka::shared().0], "topic": topic});
    json!({"kafka": kafka, "format": format, format.to_lowercase(): {"registry": format!("http://{registry}")}})
}

fn generating(sql: &str, count: i64, mut sink: Value) -> Value {
    (sink["name"], sink["from"]) = (json!("out"), json!("shaped"));
    json!({
        "batchInterval": "100ms",
        "sources": [{"name": "rows", "generator": {"count": count}}],
        "steps": [{"name": "shaped", "sql": sql}],
        "sinks": [sink],
    })
}

fn by_id(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(|row| row["id"].as_i64());
    rows
}

#[track_caller]
fn assert_same(rows: Vec<Value>, expected: &[Value]) {
    assert_eq!(rows.len(), expected.len());
    by_id(rows).iter().zip(expected).for_each(|(row, expected)| assert_eq!(row, expected));
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn what_confluents_serializers_write_is_read_and_what_weir_writes_they_read() {
    let confluent = Confluent::start();
    for (format, mode) in ["Avro", "Protobuf", "Json"].into_iter().zip(MODES.into_iter().cycle()) {
        let [input, derived, agreed] = ["in", "derived", "agreed"].map(|prefix| confluent.kafka.topic(prefix, 1));
        confluent.client("write", format, &[&input, "300"]);
        let expected = confluent.read(format, &input);
        assert_eq!(expected.len(), 300);

        let mut spec = in_mode(mode, confluent.reading(format, &input, console()));
        let mut sinks = vec![("derived", &derived, "AtLeastOnce")];
        if format != "Json" {
            confluent.client("declare", format, &[&agreed]);
            sinks.push(("agreed", &agreed, "ExactlyOnce"));
        }
        for (name, topic, delivery) in &sinks {
            let mut sink = writing(confluent.address, format, topic);
            (sink["name"], sink["from"], sink["delivery"]) = (json!(name), json!("rows"), json!(delivery));
            if (*name, format) == ("agreed", "Protobuf") {
                sink["protobuf"]["message"] = json!("Events.Order");
            }
            spec["sinks"].as_array_mut().unwrap().push(sink);
        }
        assert_same(Project::new(spec).run_to_end(&["--readers", "2"]).expect(0).rows(), &expected);
        sinks.iter().for_each(|(_, topic, _)| assert_same(confluent.read(format, topic), &expected));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn keys_of_each_format_are_decoded_and_so_are_schemas_that_were_registered_compiled() {
    let confluent = Confluent::start();
    for (writer, format, kind) in
        [("Avro", "Avro", "BIGINT"), ("CompiledProtobuf", "Protobuf", "STRUCT<id: BIGINT>"), ("Json", "Json", "INT")]
    {
        let topic = confluent.kafka.topic("in", 1);
        confluent.client("write", writer, &[&topic, "20"]);
        let mut spec = confluent.reading(format, &topic, console());
        spec["sources"][0]["keyFormat"] = json!(format);
        spec["sources"][0]["schema"] = json!(format!("_key {kind}, id BIGINT"));
        let row = |id| json!({"id": id, "_key": if format == "Protobuf" { json!({"id": id}) } else { json!(id) }});
        assert_same(Project::new(spec).run_to_end(&[]).expect(0).rows(), &Vec::from_iter((0..20).map(row)));
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn an_output_schema_follows_an_edit_and_its_revert_and_one_that_is_incompatible_writes_nothing() {
    let (kafka, address) = (Kafka::shared(), free_address());
    let topic = kafka.topic("out", 1);
    let job = |sql, count| generating(sql, count, writing(address, "Avro", &topic));
    let project = Project::new(job("SELECT id FROM rows", 1));
    let mut run = project.start(&["--until-idle", "--checkpoint", "state"]);
    project.wait_for_trouble(&format!("sink out: the registry at http://{address}"));
    let confluent = Confluent::start_at(address);
    run.end().expect(0);
    let run = |sql, count| {
        project.edit(job(sql, count));
        project.run_to_end(&["--checkpoint", "state"])
    };
    run("SELECT id, 'new' AS note FROM rows", 2).expect(0);
    let refused = run("SELECT CAST(id AS STRING) AS id FROM rows", 3).expect(1).stderr;
    assert_contains(&refused, &format!("the subject {topic}-value: the registry refuses the schema"));
    run("SELECT id FROM rows", 3).expect(0);
    assert_eq!(json!(confluent.read("Avro", &topic)), json!([{"id": 0}, {"id": 1, "note": "new"}, {"id": 2}]));

    let agreed = kafka.topic("agreed", 1);
    confluent.client("declare", "Avro", &[&agreed]);
    let ended = Project::new(generating("SELECT id FROM rows", 1, writing(address, "Avro", &agreed))).run_to_end(&[]);
    assert_contains(&ended.expect(1).stderr, "the field `name` of the schema's Order has no default");
    assert_eq!(kafka.ends(&agreed), Some(vec![0]));

    let theirs = kafka.topic("theirs", 1);
    confluent.client("write", "Json", &[&theirs, "1"]);
    let ended = Project::new(generating("SELECT id FROM rows", 1, writing(address, "Json", &theirs))).run_to_end(&[]);
    assert_contains(&ended.expect(1).stderr, "has a JSON Schema that weir has not made");
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_row_that_does_not_fit_the_schema_is_a_dead_letter_alone() {
    let confluent = Confluent::start();
    let avro = json!({"type": "record", "name": "Row", "fields": [{"name": "id", "type": "int"}]}).to_string();
    for delivery in ["AtLeastOnce", "ExactlyOnce"] {
        let topic = confluent.kafka.topic("out", 1);
        let mut sink = writing(confluent.address, "Avro", &topic);
        (sink["avro"]["schema"], sink["delivery"]) = (json!(avro), json!(delivery));
        let mut spec =
            generating("SELECT CASE id WHEN 1 THEN NULL WHEN 3 THEN 5000000000 ELSE id END AS id FROM rows", 5, sink);
        spec["deadLetter"] = json!({"file": {"path": "dead"}});
        let project = Project::new(spec);
        project.run_to_end(&[]).expect(0);
        assert_eq!(json!(confluent.read("Avro", &topic)), json!([{"id": 0}, {"id": 2}, {"id": 4}]));
        let letters = rows_in(&project.path("dead"));
        assert_eq!(letters.len(), 2);
        assert_contains(&json!(letters).to_string(), "`id` is 5000000000, too large for an int");
    }
}

#[test]
#[ignore = "needs Confluent's client: tests/run kafka"]
fn avro_files_of_every_codec_are_read_once_through_a_kill_and_as_a_table() {
    for codec in ["null", "deflate", "snappy", "zstandard"] {
        let file = json!({"name": "orders", "file": {"path": "in"}, "format": "Avro", "schema": columns("Avro")});
        let project = Project::new(json!({
            "batchInterval": "100ms",
            "backpressure": {"maxRate": 1_500},
            "sources": [file],
            "sinks": [{"name": "out", "from": "orders", "file": {"path": "out", "rollInterval": "100ms"}}],
            "checkpoint": {"path": "state", "interval": "100ms"},
        }));
        project.write("in/a.avro", "");
        let path = project.path("in/a.avro").display().to_string();
        let expected =
            Process::server(&["confluent", "client.py", "file", codec, &path, "2000"]).end().expect(0).rows();
        let killed = project.start(&[]);
        wait("the first rows", || !rows_in(&project.path("out")).is_empty());
        drop(killed);
        project.run_to_end(&["--readers", "2"]).expect(0);
        assert_same(rows_in(&project.path("out")), &expected);

        let mut spec = generating("SELECT orders.* FROM rows CROSS JOIN orders", 1, console());
        spec["tables"] = json!([file]);
        project.edit(spec);
        assert_same(project.run_to_end(&[]).expect(0).rows(), &expected);
    }
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn init_finds_the_columns_that_read_what_confluents_serializers_write() {
    let confluent = Confluent::start();
    for format in ["Avro", "Protobuf"] {
        let topic = confluent.kafka.topic("in", 1);
        confluent.client("write", format, &[&topic, "50"]);
        let project = Project::new(json!({}));
        let address = format!("kafka://{}/{topic}", confluent.kafka.0);
        assert_contains(&project.weir(&["init", &address]).expect(1).stderr, "--registry URL");
        init(&project, &[&address, "--registry", &format!("http://{}", confluent.address)]);
        let (rows, expected) = (by_id(preview(&project)), confluent.read(format, &topic));
        assert_eq!(rows.len(), 50);
        for (row, expected) in rows.iter().zip(&expected) {
            for column in ["id", "name", "rank", "gift", "weight", "raw", "state", "at", "lines", "totals", "day"] {
                assert_eq!(row[column], expected[column], "{format}: {column}");
            }
        }
    }
}
