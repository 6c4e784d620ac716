//! Parquet as other writers leave it.

use std::sync::Arc;

use datafusion::{
    arrow::{
        datatypes::{DataType, Field, Fields, Schema, TimeUnit},
        json::ReaderBuilder,
    },
    parquet::{
        arrow::ArrowWriter,
        data_type::{Int96, Int96Type},
        file::writer::SerializedFileWriter,
        schema::parser::parse_message_type,
    },
};
use serde_json::{Value, json};

use super::{read, rows};
use crate::support::assert_contains;

fn file(fields: Vec<Field>, rows: Value) -> Vec<u8> {
    let schema = Arc::new(Schema::new(fields));
    let mut decoder = ReaderBuilder::new(schema.clone()).build_decoder().unwrap();
    decoder.serialize(rows.as_array().unwrap()).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None).unwrap();
    writer.write(&decoder.flush().unwrap().unwrap()).unwrap();
    writer.into_inner().unwrap()
}

fn field(name: &str, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

fn source(schema: &str) -> Value {
    json!({"format": "Parquet", "schema": schema})
}

#[test]
fn int96_holds_the_years_1_to_9999_at_any_depth() {
    let schema = parse_message_type("message m { required int96 t; required group g { required int96 t; } }").unwrap();
    let mut writer = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::default()).unwrap();
    // Nanoseconds of the day, in two halves, and the Julian day.
    let times = [vec![0, 0, 1_721_426], vec![1_000_000_000, 0, 5_373_484]].map(Int96::from);
    let mut group = writer.next_row_group().unwrap();
    while let Some(mut column) = group.next_column().unwrap() {
        column.typed::<Int96Type>().write_batch(&times, None, None).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    let expected = ["0001-01-01T00:00:00Z", "9999-12-31T00:00:01Z"].map(|time| json!({"t": time, "g": {"t": time}}));
    assert_eq!(
        rows(read(source("t TIMESTAMP, g STRUCT<t: TIMESTAMP>"), writer.into_inner().unwrap())),
        json!(expected)
    );
}

#[test]
fn the_row_groups_say_how_many_rows_there_are() {
    let written = json!([{"id": 1}, {"id": 2}, {"id": 3}]);
    let mut bytes = file(vec![field("id", DataType::Int64)], written.clone());
    // In Thrift: the footer's count, which is 3 as a zigzag, and then its list of one row group.
    let count = bytes.windows(4).rposition(|window| window == [0x16, 6, 0x19, 0x1C]).unwrap() + 1;
    bytes[count] = 0;
    assert_eq!(rows(read(source("id BIGINT"), bytes)), written);
}

#[test]
fn nested_fields_match_by_name() {
    let point = DataType::Struct(Fields::from_iter(["Y", "unread", "x"].map(|name| field(name, DataType::Int32))));
    let fields = vec![
        field("one", point.clone()),
        Field::new_large_list("many", field("item", point.clone()), true),
        Field::new_map(
            "named",
            "entries",
            Field::new("key", DataType::Utf8, false),
            field("value", point),
            false,
            true,
        ),
    ];
    let stored = json!({"x": 1, "Y": 2, "unread": 3});
    let bytes = file(fields, json!([{"one": stored, "many": [stored, null], "named": {"k": stored}}, {}]));
    let kind = "STRUCT<x: BIGINT NOT NULL, y: INT, z: STRING>";
    let point = json!({"x": 1, "y": 2, "z": null});
    assert_eq!(
        rows(read(source(&format!("one {kind}, many ARRAY<{kind}>, named MAP<STRING, {kind}>")), &bytes)),
        json!([{"one": point, "many": [point, null], "named": {"k": point}}, {"one": null, "many": null, "named": null}])
    );
    for (schema, expected) in [
        ("one STRUCT<a: INT>", "`one` has none of the schema's fields"),
        ("many ARRAY<STRUCT<x: DATE>>", "its column `many.element.x` is INT"),
        ("one STRUCT<x: INT, z: INT NOT NULL>", "`one.z` is NOT NULL"),
    ] {
        assert_contains(&read(source(schema), &bytes).expect(1).stderr, expected);
    }
}

#[test]
fn every_type_has_a_declaration_that_reads_it() {
    let fields = vec![
        field("clock", DataType::Time64(TimeUnit::Microsecond)),
        field("small", DataType::Decimal32(9, 2)),
        field("wide", DataType::Decimal256(50, 2)),
        field("ms", DataType::Int64),
        field("huge", DataType::Float64),
        field("local", DataType::Timestamp(TimeUnit::Millisecond, None)),
    ];
    let bytes = file(
        fields,
        json!([{"clock": "17:45:00", "small": "1.25", "wide": "2.5", "ms": 1_000, "huge": 1e300, "local": 0}]),
    );
    assert_contains(&read(source("clock INT"), &bytes).expect(1).stderr, "is TIME; declare STRING for it");
    assert_contains(&read(source("ms TIMESTAMP"), &bytes).expect(1).stderr, "or set timestamps.unit");
    assert_contains(&read(source("huge FLOAT"), &bytes).expect(1).stderr, "1e300 does not fit FLOAT");
    let mut source = source("clock STRING, small DECIMAL(9,2), wide STRING, ms TIMESTAMP, local TIMESTAMP");
    source["timestamps"] = json!({"unit": "Millis", "timeZone": "-01:00"});
    let expected = json!({"clock": "17:45:00", "small": 1.25, "wide": "2.50", "ms": "1970-01-01T00:00:01Z", "local": "1970-01-01T01:00:00Z"});
    assert_eq!(rows(read(source, bytes)), json!([expected]));
}
