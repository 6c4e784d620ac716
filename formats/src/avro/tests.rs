use apache_avro::{Decimal, Schema, to_avro_datum, types::Value as Avro};
use serde_json::{Value, json};
use weir_crds::OnBadRecord;
use weir_protocol::Result;

use crate::decode::tests::{decode, decoder_of, fuzz, fuzz_rounds, mutant};

fn source(fields: Value, columns: &str) -> Value {
    let schema = json!({"type": "record", "name": "Row", "namespace": "test", "fields": fields}).to_string();
    json!({"format": "Avro", "avro": {"schema": schema}, "schema": columns})
}

/// A message of every type, as the library writes it.
fn every_type() -> (Value, Vec<u8>, Value) {
    let logical = |kind: &str, name: &str| json!({"type": kind, "logicalType": name});
    let point = json!({"type": "record", "name": "Point", "fields": [{"name": "x", "type": "float"}]});
    let at = |x: f32| Avro::Record(vec![("x".into(), x.into())]);
    let fields: [(&str, Value, Avro, &str, Value); 13] = [
        ("big", json!("long"), i64::MIN.into(), "BIGINT", json!(i64::MIN)),
        ("widened", json!("int"), 7.into(), "DOUBLE", json!(7.0)),
        ("text", json!(["null", "string"]), Avro::Union(1, Box::new("é\"".into())), "STRING", json!("é\"")),
        ("raw", json!("bytes"), Avro::Bytes(vec![0, 255]), "BINARY", json!("AP8=")),
        (
            "suit",
            json!({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}),
            Avro::Enum(1, "B".into()),
            "STRING",
            json!("B"),
        ),
        ("first", point, at(0.5), "STRUCT<x: DOUBLE>", json!({"x": 0.5})),
        (
            "more",
            json!({"type": "array", "items": "Point"}),
            Avro::Array(vec![at(1.0)]),
            "ARRAY<STRUCT<x: FLOAT>>",
            json!([{"x": 1.0}]),
        ),
        (
            "flags",
            json!({"type": "map", "values": "boolean"}),
            Avro::Map([("on".into(), true.into())].into()),
            "MAP<STRING, BOOLEAN>",
            json!({"on": true}),
        ),
        ("unused", json!("string"), "skipped".into(), "", Value::Null),
        ("day", logical("int", "date"), Avro::Date(1), "DATE", json!("1970-01-02")),
        (
            "time",
            logical("long", "timestamp-millis"),
            Avro::TimestampMillis(-500),
            "TIMESTAMP",
            json!("1969-12-31T23:59:59.500Z"),
        ),
        (
            "id",
            logical("string", "uuid"),
            Avro::Uuid(uuid::Uuid::nil()),
            "STRING",
            json!(uuid::Uuid::nil().to_string()),
        ),
        (
            "price",
            json!({"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}),
            Avro::Decimal(Decimal::from((-1_205_i16).to_be_bytes())),
            "DECIMAL(6,2)",
            json!(-12.05),
        ),
    ];
    let used = || fields.iter().filter(|field| !field.3.is_empty());
    let columns: Vec<String> = used().map(|(name, _, _, kind, _)| format!("{name} {kind}")).collect();
    let source = source(
        fields.iter().map(|(name, kind, ..)| json!({"name": name, "type": kind})).collect(),
        &columns.join(", "),
    );
    let schema = Schema::parse_str(source["avro"]["schema"].as_str().unwrap()).unwrap();
    let message = to_avro_datum(
        &schema,
        Avro::Record(fields.iter().map(|field| (field.0.to_owned(), field.2.clone())).collect()),
    );
    (source, message.unwrap(), used().map(|field| (field.0, field.4.clone())).collect())
}

#[test]
fn every_type_reads_as_it_was_written() {
    let (source, message, expected) = every_type();
    assert_eq!(decode(&decoder_of(source, OnBadRecord::Fail), &[message]), Ok(vec![expected]));
}

#[test]
fn a_damaged_message_never_changes_its_neighbours() {
    let (source, message, _) = every_type();
    fuzz(source, &message);
}

#[test]
fn a_message_reads_straight_into_columns_as_it_does_through_json() {
    let (source, message, _) = every_type();
    let columns = weir_crds::columns::parse(source["schema"].as_str().unwrap()).unwrap();
    let avro = super::Avro::new(&serde_json::from_value(source["avro"].clone()).unwrap(), &columns).unwrap();
    let writer = avro.given.unwrap();
    assert!(writer.records().all(|record| record.plan.is_some()));
    let of_json = decoder_of(json!({"format": "Json", "schema": source["schema"]}), OnBadRecord::Fail);
    let direct = decoder_of(source, OnBadRecord::Fail);
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..fuzz_rounds() * 20 {
        let message = mutant(&message, &mut random);
        let mut json = Vec::new();
        let through_json = writer.transcode(&message, &mut json).ok().and_then(|_| decode(&of_json, &[json]).ok());
        assert_eq!(decode(&direct, &[&message]).ok(), through_json, "{message:?}");
    }
}

#[test]
fn a_container_is_read_from_any_record_and_damage_never_adds_one() {
    let (source, message, _) = every_type();
    let schema = Schema::parse_str(source["avro"]["schema"].as_str().unwrap()).unwrap();
    let record = apache_avro::from_avro_datum(&schema, &mut &message[..], None).unwrap();
    let records = |file: &[u8], skipped| {
        let mut container = super::container::Container::open(file, skipped)?;
        std::iter::from_fn(|| container.next_record().map(|record| record.map(Vec::from)).transpose())
            .collect::<std::io::Result<Vec<_>>>()
    };
    let mut random = fastrand::Rng::with_seed(4);
    for codec in [apache_avro::Codec::Null, apache_avro::Codec::Deflate(Default::default())] {
        let mut writer = apache_avro::Writer::with_codec(&schema, Vec::new(), codec);
        for _ in 0..4 {
            writer.extend(vec![record.clone(); 5]).unwrap();
        }
        let file = writer.into_inner().unwrap();
        for skipped in [0, 5, 7, 20] {
            assert_eq!(records(&file, skipped).unwrap(), vec![message.clone(); 20 - skipped as usize]);
        }
        assert!(records(&file[..file.len() - 1], 0).unwrap_err().to_string().contains("cut short"));
        for _ in 0..fuzz_rounds() * 5 {
            assert!(records(&mutant(&file, &mut random), 0).map_or(0, |records| records.len()) <= 20);
        }
    }
}

#[test]
fn a_small_message_can_claim_neither_endless_items_nor_endless_depth() {
    let endless = [0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F].to_vec();
    for (kind, message, expected) in [
        (json!({"type": "array", "items": "null"}), endless.clone(), "larger than 32 MiB"),
        (json!("string"), endless, "ends before its Avro schema does"),
        (json!(["null", "Row"]), vec![2; 1 << 20], "nested more than 128"),
        (json!("int"), vec![0, 0, 0, 0, 1, 2], "another schema or a registry's framing"),
    ] {
        let decoder = decoder_of(source(json!([{"name": "x", "type": kind}]), "a INT"), OnBadRecord::Fail);
        let error = decode(&decoder, &[message]).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

fn read(fields: Value, columns: &str, message: &[u8]) -> Result<Value> {
    decode(&decoder_of(source(fields, columns), OnBadRecord::Fail), &[message]).map(|rows| rows[0].clone())
}

#[test]
fn schemas_that_java_reads_are_read() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1});
    let fixed =
        json!({"type": "fixed", "name": "a-b.Sum", "size": 1, "logicalType": "decimal", "precision": 2, "scale": 1});
    let twin = |kind: &str| json!({"type": "record", "name": "Twin", "fields": [{"name": "v", "type": kind}]});
    for (fields, columns, message, expected) in [
        (json!([{"name": "a", "type": decimal, "default": "\0"}]), "a DECIMAL(4,1)", &[2, 15][..], json!({"a": 1.5})),
        (
            json!([{"name": "a", "type": {"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}}]),
            "a STRING",
            &[0x1f; 16],
            json!({"a": "1f1f1f1f-1f1f-1f1f-1f1f-1f1f1f1f1f1f"}),
        ),
        (json!([{"name": "a-1", "type": "string", "default": null}]), "`a-1` STRING", b"\x02x", json!({"a-1": "x"})),
        (
            json!([{"name": "a", "type": fixed}, {"name": "b", "type": "a-b.Sum"}]),
            "b DECIMAL(2,1)",
            &[1, 25],
            json!({"b": 2.5}),
        ),
        (
            json!([{"name": "a", "type": twin("int")}, {"name": "b", "type": twin("boolean")}]),
            "a STRING, b STRING",
            &[2, 1],
            json!({"a": "{\"v\":1}", "b": "{\"v\":true}"}),
        ),
        (
            json!([{"name": "a", "type": "bytes"}, {"name": "b", "type": "string"}]),
            "a STRING, b BINARY",
            b"\x02x\x02x",
            json!({"a": "x", "b": "eA=="}),
        ),
        (
            json!([{"name": "ID", "type": "int"}, {"name": "At", "type": twin("int")}]),
            "id INT, at STRUCT<V: INT>",
            &[2, 4],
            json!({"id": 1, "at": {"V": 2}}),
        ),
        (
            json!([{"name": "id", "type": "int"}, {"name": "ID", "type": "string"}]),
            "id INT",
            b"\x02\x02\xff",
            json!({"id": 1}),
        ),
    ] {
        assert_eq!(read(fields, columns, message), Ok(expected));
    }
}

#[test]
fn only_a_value_that_the_job_reads_can_be_bad() {
    let never = [0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 1];
    for (kind, value, column) in [
        (json!({"type": "long", "logicalType": "timestamp-millis"}), &never[..], "TIMESTAMP"),
        (json!({"type": "bytes", "logicalType": "decimal", "precision": 200, "scale": 127}), &[2, 1], "DOUBLE"),
        (json!("string"), &[2, 0xFF], "STRING"),
    ] {
        let fields = json!([{"name": "odd", "type": kind}, {"name": "id", "type": "int"}]);
        let nested = json!([{"name": "in", "type": {"type": "record", "name": "In", "fields": fields}}]);
        let message = [value, &[2]].concat();
        assert_eq!(read(fields.clone(), "id INT", &message), Ok(json!({"id": 1})));
        assert_eq!(read(nested, "in STRUCT<id: INT>", &message), Ok(json!({"in": {"id": 1}})));
        assert!(read(fields, &format!("odd {column}"), &message).unwrap_err().to_string().contains("in `odd`, it has"));
    }
}

#[test]
fn the_given_schema_has_defaults_of_every_kind_for_what_a_writer_lacks() {
    let record = |name: &str, fields: Value| json!({"type": "record", "name": name, "fields": fields});
    let given = record(
        "Row",
        json!([
            {"name": "sum", "type": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 1}, "default": "\u{ff}"},
            {"name": "day", "type": ["null", {"type": "int", "logicalType": "date"}], "default": 365},
            {"name": "at", "type": record("At", json!([{"name": "x", "type": {"type": "array", "items": "float"}, "default": [0.5]}])), "default": {}},
            {"name": "misfit", "type": "string", "default": 1},
        ]),
    );
    let columns = weir_crds::columns::parse("sum DOUBLE, day DATE, at STRING, misfit STRING").unwrap();
    let avro = super::Avro::new(&weir_crds::AvroOptions { schema: Some(given.to_string()), registry: None }, &columns)
        .unwrap();
    let defaults = String::from_utf8(avro.defaults("Any", &[])).unwrap();
    assert_eq!(defaults, r#""sum":"-0.1","day":"1971-01-01","at":{"x":[0.5]},"#);
}

#[test]
fn each_record_of_a_given_union_has_its_own_defaults() {
    let record = |name: &str| json!({"type": "record", "name": name, "fields": [{"name": "kind", "type": "string", "default": name}]});
    let options =
        weir_crds::AvroOptions { schema: Some(json!([record("A"), record("B")]).to_string()), registry: None };
    let avro = super::Avro::new(&options, &weir_crds::columns::parse("kind STRING").unwrap()).unwrap();
    let defaults = ["A", "B", "C"].map(|name| String::from_utf8(avro.defaults(name, &[])).unwrap());
    assert_eq!(defaults, [r#""kind":"A","#, r#""kind":"B","#, ""]);
}
