use serde_json::{Value, json};
use weir_crds::OnBadRecord;
use weir_crds::SinkFormat;
use weir_protocol::block::BlockBuilder;

use super::*;
use crate::encode;

fn decoder(schema: &str, on_bad_record: OnBadRecord) -> Decoder {
    decoder_of(json!({"format": "Json", "schema": schema}), on_bad_record)
}

pub fn decoder_of(mut source: Value, on_bad_record: OnBadRecord) -> Decoder {
    source["name"] = json!("in");
    source["kafka"] = json!({"brokers": ["b"], "topics": ["t"]});
    let spec: JobSpec = serde_json::from_value(json!({"sources": [source], "onBadRecord": on_bad_record})).unwrap();
    Decoder::new(&spec.sources[0], &spec).unwrap()
}

pub fn decode<T: AsRef<[u8]>>(decoder: &Decoder, records: &[T]) -> Result<Vec<Value>> {
    rows(decoder, &mut block_of(records))
}

pub fn batches<T: AsRef<[u8]>>(decoder: &Decoder, records: &[T]) -> Vec<RecordBatch> {
    decoded(decoder, &mut block_of(records)).unwrap().batches
}

fn block_of<T: AsRef<[u8]>>(records: &[T]) -> BlockBuilder {
    let mut block = BlockBuilder::default();
    for (offset, record) in records.iter().enumerate() {
        block.value(Some(record.as_ref())).topics(&["t".to_owned()].into()).partition(0, 3).offset(offset as i64);
    }
    block
}

fn decoded(decoder: &Decoder, block: &mut BlockBuilder) -> Result<Decoded> {
    let mut decoded = Decoded::default();
    let block = block.finish().unwrap();
    let mut trouble = weir_protocol::Troubles::default().about("test");
    futures::executor::block_on(decoder.decode(
        &block,
        &Origin::Source,
        &decoder.schema,
        &mut decoded,
        &mut trouble,
        |_, _| Ok(()),
    ))?;
    Ok(decoded)
}

fn rows(decoder: &Decoder, block: &mut BlockBuilder) -> Result<Vec<Value>> {
    let encoded: Vec<_> = decoded(decoder, block)?
        .batches
        .iter()
        .map(|batch| encode::records(SinkFormat::Json, batch).unwrap())
        .collect();
    Ok(encoded.iter().flat_map(|rows| rows.iter().map(|row| serde_json::from_slice(row.unwrap()).unwrap())).collect())
}

fn value(kind: &str, text: &str) -> Result<Value> {
    let rows = decode(&decoder(&format!("v {kind}"), OnBadRecord::Fail), &[format!("{{\"v\": {text}}}")])?;
    Ok(rows[0]["v"].clone())
}

#[test]
fn values_read_as_their_producer_meant() {
    for (kind, text, expected) in [
        ("BIGINT", "9007199254740993", json!(9_007_199_254_740_993_i64)),
        ("BIGINT", "\"-12\"", json!(-12)),
        ("INT", "1e3", json!(1_000)),
        ("DOUBLE", "0.1", json!(0.1)),
        ("BOOLEAN", "\"TRUE\"", json!(true)),
        ("DECIMAL(5,2)", "-1.005", json!(-1.01)),
        ("DECIMAL(5,2)", "1.5e2", json!(150.0)),
        ("DECIMAL(5,2)", "1e-300", json!(0.0)),
        ("STRING", r#""a\n\u00e9\ud83d\ude00""#, json!("a\né😀")),
        ("STRING", r#"{"a": [1.50]}"#, json!(r#"{"a": [1.50]}"#)),
        ("BINARY", "\"/wA=\"", json!("/wA=")),
        ("DATE", "\"2026-01-31\"", json!("2026-01-31")),
        ("TIMESTAMP", "\"2026-01-31T10:00:00.25+01:00\"", json!("2026-01-31T09:00:00.250Z")),
        ("TIMESTAMP", "\"2026-01-31 09:00:00\"", json!("2026-01-31T09:00:00Z")),
        ("TIMESTAMP", "1769850000.5", json!("2026-01-31T09:00:00.500Z")),
        ("ARRAY<STRUCT<a: INT, b: STRING>>", r#"[{"a": 1, "x": [[]]}, null]"#, json!([{"a": 1, "b": null}, null])),
        ("MAP<STRING, ARRAY<INT>>", r#"{"k": [1], "l": null}"#, json!({"k": [1], "l": null})),
        ("INT", "1, \"v\": 2", json!(2)),
    ] {
        assert_eq!(value(kind, text), Ok(expected), "{kind} {text}");
    }
}

#[test]
fn times_are_read_as_java_python_and_go_print_them() {
    for text in [
        "2026-03-01T11:00:00+01:00[Europe/Paris]",
        "2026-03-01 10:00:00,000",
        "20260301T100000Z",
        "1772359200",
        "2026-03-01 10:00:00 +0000 UTC",
    ] {
        assert_eq!(value("TIMESTAMP", &format!("{text:?}")), Ok(json!("2026-03-01T10:00:00Z")), "{text}");
    }
}

#[test]
fn an_empty_value_is_a_tombstone_unless_the_format_has_such_a_record() {
    assert_eq!(decode(&decoder("a INT", OnBadRecord::Fail), &[""]), Ok(vec![json!({"a": null})]));
    let text = decoder_of(json!({"format": "Text"}), OnBadRecord::Fail);
    assert_eq!(decode(&text, &[""]), Ok(vec![json!({"value": ""})]));
}

#[test]
fn a_key_is_decoded_into_its_columns() {
    let read = |mut source: Value, key: Option<&[u8]>| {
        source["format"] = json!("Json");
        let mut block = BlockBuilder::default();
        block.value(Some(br#"{"id": 9, "v": 1}"#)).key(key).topics(&["t".to_owned()].into()).partition(0, 0).offset(0);
        rows(&decoder_of(source, OnBadRecord::Fail), &mut block).map(|rows| rows[0].clone())
    };
    let listed = |format| json!({"keyFormat": format, "key": ["id"], "schema": "id INT, v INT"});
    for (source, key, expected) in [
        (listed("Json"), Some(&br#"{"id": 7}"#[..]), json!({"id": 7, "v": 1})),
        (listed("Json"), Some(b"\0\0\0\0\x017"), json!({"id": 7, "v": 1})),
        (listed("Text"), Some(b"7"), json!({"id": 7, "v": 1})),
        (listed("Json"), None, json!({"id": null, "v": 1})),
        (
            json!({"keyFormat": "Json", "schema": "_key STRUCT<a: INT>"}),
            Some(br#"{"a": 2}"#),
            json!({"_key": {"a": 2}}),
        ),
    ] {
        assert_eq!(read(source, key), Ok(expected));
    }
    let error = read(listed("Json"), Some(br#"{"other": 7}"#)).unwrap_err().to_string();
    assert!(error.contains("its key: it has none of the columns of `key`"), "{error}");
}

#[test]
fn a_value_that_does_not_fit_names_its_record_and_column() {
    for (kind, text, expected) in [
        ("BIGINT", "1.5", "`v` is \"1.5\", which is not a whole number"),
        ("BIGINT", "9223372036854775808", "fits BIGINT"),
        ("TINYINT", "128", "fits TINYINT"),
        ("FLOAT", "1e39", "fits FLOAT"),
        ("DECIMAL(3,1)", "99.95", "fits DECIMAL(3,1)"),
        ("TIMESTAMP", "1769850000000", "to_timestamp_millis"),
        ("DATE", "\"01/02/2026\"", "day and month could be either"),
        ("DATE", "\"46035\"", "a date such as"),
        ("INT NOT NULL", "null", "`v` is NOT NULL"),
        ("STRUCT<a: ARRAY<INT>>", r#"{"a": [true]}"#, "`v.a.element` is \"true\""),
        ("ARRAY<INT>", "{}", "`v` is not an array"),
        ("INT", "1} {\"v\": 2", "several JSON values in a row"),
    ] {
        let error = value(kind, text).unwrap_err();
        assert!(error.to_string().starts_with("topic t, partition 3, offset 0 does not decode"), "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn parts_of_the_message_become_columns_and_a_tombstone_is_a_row_of_nulls() {
    let schema = "_key STRING, a INT, _timestamp TIMESTAMP, _topic STRING, _partition INT, _offset BIGINT, _id STRING, \
                  _headers MAP<STRING, STRING>";
    let mut block = BlockBuilder::default();
    block.value(None).key(Some(b"k")).time(Some(1_000)).topics(&["t".to_owned()].into()).partition(0, 2).offset(9);
    block.headers([("h", Some(&b"v"[..]))].into_iter()).unwrap();
    let expected = json!({"_key": "k", "a": null, "_timestamp": "1970-01-01T00:00:01Z", "_topic": "t", "_partition": 2,
        "_offset": 9, "_id": "t/2/9", "_headers": {"h": "v"}});
    assert_eq!(rows(&decoder(schema, OnBadRecord::Fail), &mut block), Ok(vec![expected]));
}

pub fn mutant(good: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut record = good.to_vec();
    for _ in 0..random.usize(..4) {
        let at = random.usize(..record.len());
        let sign = *random.choice(b"{}[]\",;:\\e-./+09\n\xff\x7f\0 ").unwrap();
        match random.u8(..6) {
            0 => record.insert(at, sign),
            1 => record.truncate(at + 1),
            2 => record[at] = random.u8(..),
            3 => drop(record.splice(at..at, [record[at]].repeat(random.usize(..40)))),
            _ => record[at] = sign,
        }
    }
    record
}

pub fn fuzz_rounds() -> usize {
    std::env::var("WEIR_TEST_FUZZ").map_or(300, |rounds| rounds.parse().unwrap())
}

/// Mutates `good` at random. Each mutant must decode to the same among its neighbours as alone, and none may panic.
pub fn fuzz(source: Value, good: &[u8]) {
    let [skipping, failing] = [OnBadRecord::Skip, OnBadRecord::Fail].map(|policy| decoder_of(source.clone(), policy));
    assert_eq!(decode(&failing, &[good]).map(|rows| rows.len()), Ok(1));
    let rounds = fuzz_rounds();
    let mut random = fastrand::Rng::with_seed(3);
    let mut survivors = 0;
    for _ in 0..rounds {
        let records: Vec<Vec<u8>> = (0..20).map(|_| mutant(good, &mut random)).collect();
        let alone: Vec<Value> =
            records.iter().filter_map(|record| decode(&failing, &[record]).ok()).flatten().collect();
        assert_eq!(decode(&skipping, &records).unwrap(), alone);
        survivors += alone.len();
    }
    assert!((rounds..rounds * 19).contains(&survivors), "{survivors}");
}

#[test]
fn a_damaged_record_never_changes_its_neighbours() {
    let schema = "a BIGINT, s STRING, l ARRAY<STRUCT<x: DECIMAL(9,2), b: BINARY>>, m MAP<STRING, DATE>, t TIMESTAMP";
    let good = br#"{"a": 12, "s": "x\ty", "l": [{"x": 1.25e1, "b": "AA=="}, {}], "m": {"k": "2026-01-31"}, "t": "2026-01-31T09:00:00Z"}"#;
    fuzz(json!({"format": "Json", "schema": schema}), good);
    let schema = "a BIGINT, s STRING, x DECIMAL(9,2), f FLOAT, d DATE, t TIMESTAMP";
    let good = "12;\"x;\"\"é\";1.234,5;-0,5;31.01.2026;1/31/2026 9:05 PM +01:00";
    fuzz(json!({"format": "Csv", "csv": {"delimiter": ";"}, "schema": schema}), good.as_bytes());
}

#[test]
fn records_past_the_limits_are_bad_and_those_at_them_are_not() {
    let nested = |depth: usize| {
        format!("{{\"s\": \"{}\", \"x\": {}{}}}", "[".repeat(200), "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    let sized = |bytes: usize| format!("{{\"x\": \"{}\"}}", " ".repeat(bytes - 9));
    let decoder = decoder("a INT", OnBadRecord::Fail);
    assert_eq!(decode(&decoder, &[nested(128), sized(16 << 20)]).map(|rows| rows.len()), Ok(2));
    for (record, expected) in [
        (nested(129), "nested more than 128"),
        (nested(1 << 20), "nested"),
        (sized((16 << 20) + 1), "larger than 16 MiB"),
    ] {
        assert!(decode(&decoder, &[record]).unwrap_err().to_string().contains(expected));
    }
}

#[test]
fn text_that_is_taken_whole_gives_the_rows_and_errors_that_it_does_record_by_record() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut sound = 0;
    for round in 0..200 {
        // Halves of a character that make a whole one with their neighbour, and a tombstone.
        let odd: [&[Option<&[u8]>]; 4] = [&[], &[], &[Some(b"\xc3"), Some(b"\xa9")], &[None]];
        let count = if round % 20 == 0 { BATCH_ROWS + 9 } else { random.usize(1..9) };
        let mut records =
            Vec::from_iter((0..count).map(|_| Some(["", " ", "é", "word"][random.usize(..4)].as_bytes())));
        let at = random.usize(count.saturating_sub(9)..count);
        records.splice(at..at, odd[random.usize(..4)].iter().copied());
        let on_bad_record = if random.bool() { OnBadRecord::Fail } else { OnBadRecord::Skip };
        let value = ["value STRING", "value STRING NOT NULL"][random.usize(..2)];
        let [whole, singly] = [value.to_owned(), format!("{value}, _offset BIGINT")].map(|schema| {
            let decoder = decoder_of(json!({"format": "Text", "schema": schema}), on_bad_record);
            let mut block = BlockBuilder::default();
            assert_eq!(decoder.is_bare_text(), schema == value);
            records.iter().zip(0..).for_each(|(record, offset)| {
                _ = block.value(*record).topics(&["t".to_owned()].into()).partition(0, 0).offset(offset)
            });
            rows(&decoder, &mut block).map(|rows| Vec::from_iter(rows.iter().map(|row| row["value"].clone())))
        });
        assert_eq!(whole, singly);
        sound += usize::from(whole.is_ok());
    }
    assert!((100..190).contains(&sound), "{sound}");
}
