use serde_json::{Value, json};
use weir_crds::OnBadRecord;
use weir_protocol::Result;

use super::{json::to_message, schema};
use crate::{
    decode::tests::{decode, decoder_of, fuzz},
    registry::Document,
};

const EVERY_TYPE: &str = r#"
    syntax = "proto3";
    import "google/protobuf/any.proto";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    import "google/protobuf/wrappers.proto";
    import "validate/validate.proto";
    message Row {
      enum Suit { NONE = 0; HEARTS = 1; }
      message Point { float x = 1; Point next = 2; }
      sint64 id = 1 [(validate.rules).sint64.gt = 0];
      string user_name = 2;
      optional uint64 big = 3;
      Suit suit = 4;
      repeated Point points = 5;
      repeated int32 sizes = 6;
      map<int32, string> names = 7;
      oneof payment { string card = 8; Point place = 9; bool cash = 10; }
      google.protobuf.Timestamp at = 11;
      google.protobuf.BoolValue flag = 12;
      google.protobuf.Struct extra = 13;
      google.protobuf.Any any = 14;
    }"#;
const COLUMNS: &str = "id BIGINT, userName STRING, big DECIMAL(20,0), suit STRING, points ARRAY<STRUCT<x: DOUBLE, next: STRING>>, \
    sizes ARRAY<INT>, names MAP<STRING, STRING>, card STRING, place STRUCT<x: FLOAT>, at TIMESTAMP, flag BOOLEAN, \
    extra STRUCT<n: INT>, absent INT";

fn source(schema: &str, columns: &str) -> Value {
    json!({"format": "Protobuf", "protobuf": {"schema": schema}, "schema": columns})
}

/// As prost-reflect writes it.
fn message(fields: Value) -> Vec<u8> {
    let file = schema::compile(&Document { text: EVERY_TYPE.to_owned(), ..Document::default() }).unwrap();
    to_message(&schema::choose(&file, None).unwrap(), &fields.to_string()).unwrap()
}

fn read(schema: &str, columns: &str, message: &[u8]) -> Result<Value> {
    decode(&decoder_of(source(schema, columns), OnBadRecord::Fail), &[message]).map(|rows| rows[0].clone())
}

fn full() -> Vec<u8> {
    message(json!({
        "id": -7, "user_name": "é", "big": "1", "suit": "HEARTS", "points": [{"x": 0.5, "next": {"x": 1}}, {}],
        "sizes": [-1, 300], "names": {"3": "c"}, "card": "", "at": "1969-12-31T23:59:59.500Z", "flag": false, "extra": {"n": 2},
    }))
}

fn sized(field: u8, bytes: &[u8]) -> Vec<u8> {
    let mut message = vec![field << 3 | 2];
    weir_protocol::varint::write(&mut message, bytes.len() as u64);
    [&message, bytes].concat()
}

#[test]
fn every_type_reads_as_it_was_written() {
    let expected = json!({
        "id": -7, "userName": "é", "big": 1, "suit": "HEARTS", "points": [{"x": 0.5, "next": "{\"x\":1.0}"}, {"x": 0.0, "next": null}],
        "sizes": [-1, 300], "names": {"3": "c"}, "card": "", "place": null, "at": "1969-12-31T23:59:59.500Z", "flag": false,
        "extra": {"n": 2}, "absent": null,
    });
    assert_eq!(read(EVERY_TYPE, COLUMNS, &full()), Ok(expected));
}

#[test]
fn a_field_that_is_absent_is_null_where_the_schema_can_tell() {
    let expected = json!({
        "id": 0, "userName": "", "big": null, "suit": "NONE", "points": [], "sizes": [], "names": {}, "card": null, "place": null,
        "at": null, "flag": null, "extra": null, "absent": null,
    });
    assert_eq!(read(EVERY_TYPE, COLUMNS, &[]), Ok(expected));
    let second = r#"syntax = "proto2"; message Row { optional int32 a = 1; optional string b = 2 [default = "kg"]; }"#;
    assert_eq!(read(second, "a INT, b STRING", &[]), Ok(json!({"a": null, "b": "kg"})));
}

#[test]
fn what_a_later_schema_has_added_is_passed_over_or_kept_as_a_number() {
    // Field 15 as a number, eight bytes, a length, a group and four bytes; then the suit 9, and an item that is not packed.
    let unknown: [&[u8]; 6] =
        [&[0x78, 1], &[0x79; 9], &[0x7A, 1, 0], &[0x7B, 8, 1, 0x7C], &[0x7D; 5], &[0x20, 9, 0x30, 4]];
    let expected = json!({"id": 0, "suit": "9", "sizes": [4]});
    assert_eq!(read(EVERY_TYPE, "id INT, suit STRING, sizes ARRAY<INT>", &unknown.concat()), Ok(expected));
}

#[test]
fn two_messages_that_were_joined_read_as_their_merger() {
    let first = message(json!({"id": 1, "sizes": [1], "card": "visa", "names": {"1": "a"}}));
    for (second, expected) in [
        (json!({"id": 2, "sizes": [2]}), json!({"id": 2, "sizes": [1, 2], "card": "visa", "names": {"1": "a"}})),
        (json!({"cash": true}), json!({"id": 1, "sizes": [1], "card": null, "names": {"1": "a"}})),
        (json!({"names": {"1": "b"}}), json!({"id": 1, "sizes": [1], "card": "visa", "names": {"1": "b"}})),
    ] {
        let joined = [first.clone(), message(second)].concat();
        let columns = "id INT, sizes ARRAY<INT>, card STRING, names MAP<STRING, STRING>";
        assert_eq!(read(EVERY_TYPE, columns, &joined), Ok(expected));
    }
}

#[test]
fn a_damaged_message_never_changes_its_neighbours() {
    fuzz(source(EVERY_TYPE, COLUMNS), &full());
    fuzz(source(EVERY_TYPE, "points STRING, names STRING, extra STRING, at STRING, sizes ARRAY<STRING>"), &full());
}

#[test]
fn a_hostile_message_is_a_bad_record() {
    let nested = |wrap: &dyn Fn(&[u8]) -> Vec<u8>| (0..2_000).fold(Vec::new(), |inner, _| wrap(&inner));
    let any = |inner: &[u8]| [sized(1, b"type.googleapis.com/google.protobuf.Any"), sized(2, inner)].concat();
    let wide: String = (0..40).map(|field| format!(", absent{field}: DOUBLE")).collect();
    let wide = format!("points ARRAY<STRUCT<x: DOUBLE{wide}>>");
    for (columns, message, expected) in [
        ("id INT", vec![0x12, 0xFF, 0xFF, 0xFF, 0xFF, 0x0F], "cut short"),
        ("id INT", vec![0x7B; 1 << 20], "cut short"),
        ("id INT", vec![0, 0, 0, 0, 1, 0, 8, 2], "set protobuf.registry"),
        ("id INT", sized(1, b"x"), "another schema"),
        ("id TINYINT", message(json!({"id": 300})), "fits TINYINT"),
        ("user_name STRING", sized(2, &[0xFF]), "UTF-8"),
        ("at TIMESTAMP", sized(11, &[8, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F]), "years 1 to 9999"),
        ("points STRING", sized(5, &nested(&|inner| sized(2, inner))), "recursion limit"),
        ("any STRING", sized(14, &nested(&any)), "nested more than 32"),
        (&wide, sized(5, &[]).repeat(1 << 20), "MiB"),
    ] {
        let error = read(EVERY_TYPE, columns, &message).map(drop).unwrap_err().to_string();
        assert!(error.contains(expected), "{columns}: {error}");
    }
}

#[test]
fn a_schema_that_cannot_be_used_is_refused_with_its_cause() {
    for (text, expected) in [
        ("syntax = \"proto3\";\nmessage A { int32 = 1; }".to_owned(), "not valid in line 2"),
        ("edition = \"2023\"; message A {}".to_owned(), "has an edition"),
        ("syntax = \"proto3\"; message A {} message B {}".to_owned(), "set `message` to one of: A, B"),
        ("syntax = \"proto3\"; import \"b.proto\"; message A { B b = 1; }".to_owned(), "weir has no b.proto"),
        ("message A {".repeat(10_000), "nested more than 64"),
        (
            "syntax = \"proto3\"; message A { message E { option map_entry = true; } repeated E e = 1; }".to_owned(),
            "not valid",
        ),
    ] {
        let options = weir_crds::ProtobufOptions { schema: Some(text), ..Default::default() };
        let columns = weir_crds::columns::parse("e MAP<STRING, STRING>").unwrap();
        let error = super::Protobuf::new(&options, &columns).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
