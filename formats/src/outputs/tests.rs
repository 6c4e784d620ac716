use serde_json::{Value, json};
use weir_crds::OnBadRecord;

use super::*;
use crate::decode::tests::{batches, decode, decoder_of};

fn rows(columns: &str, row: &Value) -> RecordBatch {
    batches(&decoder_of(json!({"format": "Json", "schema": columns}), OnBadRecord::Fail), &[row.to_string()]).remove(0)
}

fn with_schema(format: &str, schema: &str) -> Value {
    json!({"format": format, format.to_lowercase(): {"schema": schema}})
}

fn write(format: &str, schema: &str, rows: &RecordBatch) -> Result<Vec<u8>> {
    let mut sink = with_schema(format, schema);
    sink.as_object_mut().unwrap().extend([
        ("name".to_owned(), json!("out")),
        ("from".to_owned(), json!("in")),
        ("kafka".to_owned(), json!({"brokers": ["b"], "topic": "t"})),
    ]);
    let outputs = Outputs::new(&serde_json::from_value(sink).unwrap(), None, vec!["at".to_owned()])?.unwrap();
    let mut trouble = weir_protocol::Troubles::default().about("test");
    let output = futures::executor::block_on(outputs.of_topic("t", rows, &mut trouble))?;
    Ok(outputs.encode(rows, &[output], |_| Some(0))?.value(0).to_vec())
}

fn avro_field(kind: Value) -> (&'static str, String) {
    ("Avro", json!({"type": "record", "name": "Row", "fields": [{"name": "v", "type": kind}]}).to_string())
}

fn protobuf_fields(body: &str) -> (&'static str, String) {
    ("Protobuf", format!("syntax = \"proto3\"; message Row {{ {body} }}"))
}

#[test]
fn a_schema_that_is_made_for_the_columns_holds_every_value() {
    let columns = "a BIGINT, b TINYINT, c STRING, d BINARY, e DECIMAL(38,2), f DATE, g TIMESTAMP, h FLOAT, i BOOLEAN, \
                   j ARRAY<STRUCT<x: DOUBLE, j: STRUCT<y: INT>>>, k MAP<STRING, STRUCT<x: INT>>";
    let full = json!({"a": i64::MIN, "b": 0, "c": "", "d": "AP8=", "e": -1.28, "f": "0001-01-01", "g": "1969-12-31T23:59:59.999999Z",
        "h": 0.5, "i": false, "j": [{"x": null, "j": {"y": 0}}], "k": {"": {"x": null}}});
    let mut empty = Value::from_iter(full.as_object().unwrap().keys().map(|name| (name, Value::Null)));
    (empty["j"], empty["k"]) = (json!([]), json!({}));
    for row in [full, empty] {
        let rows = rows(columns, &row);
        let cells = Cells::of_rows(&rows).unwrap();
        for (format, schema) in
            [("Avro", avro::derive::schema(&cells)), ("Protobuf", protobuf::derive::schema(&cells, None))]
        {
            let mut source = with_schema(format, schema.as_ref().unwrap());
            source["schema"] = json!(columns);
            let message = write(format, &schema.unwrap(), &rows).unwrap();
            assert_eq!(decode(&decoder_of(source, OnBadRecord::Fail), &[message]), Ok(vec![row.clone()]), "{format}");
        }
    }
}

#[test]
fn a_value_or_a_column_that_does_not_fit_is_named() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 3, "scale": 1});
    for ((format, schema), columns, row, expected) in [
        (avro_field(json!("int")), "v BIGINT", json!({"v": 1_i64 << 31}), "`v` is 2147483648, too large for an int"),
        (avro_field(json!("int")), "v INT", json!({}), "`v` is null"),
        (avro_field(decimal), "v DECIMAL(5,2)", json!({"v": 1.25}), "round it in a step"),
        (avro_field(json!("float")), "v DOUBLE", json!({"v": 1e300}), "`v` is"),
        (
            avro_field(json!({"type": "enum", "name": "E", "symbols": ["A"]})),
            "v STRING",
            json!({"v": "B"}),
            "no symbol",
        ),
        (avro_field(json!({"type": "string", "logicalType": "uuid"})), "v STRING", json!({"v": "nope"}), "no UUID"),
        (avro_field(json!("long")), "v STRING", json!({}), "a long"),
        (avro_field(json!("long")), "v INT, w INT", json!({}), "`w`"),
        (protobuf_fields("uint32 v = 1;"), "v INT", json!({"v": -1}), "`v` is -1, which does not fit"),
        (protobuf_fields("repeated int32 v = 1;"), "v ARRAY<INT>", json!({"v": [null]}), "no repeated field"),
        (
            protobuf_fields("oneof o { bool a = 1; bool b = 2; }"),
            "a BOOLEAN, b BOOLEAN",
            json!({"a": true, "b": false}),
            "one oneof",
        ),
        (protobuf_fields("string v = 1;"), "v DATE", json!({}), "`v`"),
    ] {
        let error = write(format, &schema, &rows(columns, &row)).unwrap_err().to_string();
        assert!(error.contains(expected), "{columns}: {error}");
    }
}

#[test]
fn a_field_keeps_its_number_through_edits_and_a_revert_gives_the_same_schema() {
    let derive = |columns: &str, earlier: Option<&String>| {
        let earlier = earlier.map(|text| Document { text: text.clone(), ..Document::default() });
        let earlier = earlier.map(|document| protobuf::schema::compile(&document).unwrap());
        protobuf::derive::schema(&Cells::of_rows(&rows(columns, &json!({}))).unwrap(), earlier.as_ref()).unwrap()
    };
    let columns = "a TIMESTAMP, s ARRAY<STRUCT<x: INT>>, m MAP<STRING, DATE>";
    let second = derive("b STRING, s ARRAY<STRUCT<y: INT>>", Some(&derive(columns, None)));
    for field in ["Timestamp a = 1;", "repeated Row_s s = 2;", "Date> m = 3;", "string b = 4;", "x = 1;", "y = 2;"] {
        assert!(second.contains(field), "{field} in {second}");
    }
    assert_eq!(derive(columns, Some(&second)), second);
}

#[test]
fn a_field_keeps_its_type_unless_the_new_one_is_wider() {
    let derive = |columns: &str, earlier: &str| {
        let earlier = protobuf::schema::compile(&Document { text: earlier.to_owned(), ..Document::default() })?;
        protobuf::derive::schema(&Cells::of_rows(&rows(columns, &json!({})))?, Some(&earlier))
    };
    let first = derive("a INT", "syntax = \"proto3\";").unwrap();
    let wider = derive("a BIGINT", &first).unwrap();
    assert!(wider.contains("int64 a = 1;") && derive("a INT", &wider) == Ok(wider));
    for (columns, expected) in [("a BOOLEAN", "`a` was `optional int32`"), ("b_c INT, bC INT", "rename one")] {
        assert!(derive(columns, &first).unwrap_err().to_string().contains(expected));
    }
}

#[test]
fn a_column_of_the_envelope_is_in_the_value_only_if_the_schema_asks_for_it() {
    let rows = rows("v INT, at INT", &json!({"v": 1, "at": 2}));
    for (body, expected) in [("int32 v = 1;", &[8, 1][..]), ("int32 v = 1; int32 at = 2;", &[8, 1, 16, 2])] {
        let (format, schema) = protobuf_fields(body);
        assert_eq!(write(format, &schema, &rows).unwrap(), expected);
    }
}
