use apache_avro::{Decimal, Schema, to_avro_datum, types::Value as Avro};
use serde_json::{Value, json};
use weir_crds::OnBadRecord;

use crate::format::decode::tests::{decode, decoder_of, fuzz};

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
        assert!(error.contains(expected), "{error}");
    }
}
