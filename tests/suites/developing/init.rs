//! `weir init` on files. Each manifest that it prints is run.

use std::io::Write;

use serde_json::{Value, json};

use super::{blank, init, preview, sorted};
use crate::support::{assert_contains, process::Project};

fn schema(project: &Project) -> String {
    let manifest = weir_crds::manifest::read(&std::fs::read(project.path("job.yaml")).unwrap(), "job").unwrap();
    manifest["spec"]["sources"][0]["schema"].as_str().unwrap().to_owned()
}

fn with_file(name: &str, contents: impl AsRef<[u8]>) -> Project {
    let project = blank();
    project.write(name, contents);
    project
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn json_gets_the_types_of_all_its_records_and_its_times_are_noticed() {
    let rows = [
        json!({"id": 1, "price": 2, "createdAt": 1_767_225_600_000_i64, "day": "2026-01-01", "user": {"tags": ["a"]}, "count": 1_767_225_600_000_i64}),
        json!({"id": 2, "price": 2.5, "seen": "2026-01-01T01:00:00+01:00", "user": {"age": 3}, "any": 1, "big": u64::MAX}),
        json!({"id": 3, "any": "one", "none": null}),
    ];
    let project = with_file("2026 Orders.v1.jsonl", lines(&rows));
    let ended = init(&project, &["2026 Orders.v1.jsonl"]);
    assert_eq!(
        schema(&project),
        "count BIGINT, createdAt TIMESTAMP, day DATE, id BIGINT, price DOUBLE, user STRUCT<tags ARRAY<STRING>, age BIGINT>, \
         any STRING, big DECIMAL(38,0), seen TIMESTAMP, none STRING"
    );
    assert_contains(&ended.stdout, "name: orders");
    for note in ["`createdAt` looks like a time in Unix millis", "`any` has 1 number and 1 string", "have 3 shapes"] {
        assert_contains(&ended.stderr, note);
    }
    let read = preview(&project);
    assert_eq!([&read[0]["createdAt"], &read[1]["seen"]], ["2026-01-01T00:00:00Z"; 2]);
    assert_eq!(read[1]["big"], u64::MAX);
    assert_contains(&project.run_to_end(&[]).expect(0).stdout, "3 rows");
}

#[test]
fn csv_reads_alike_however_it_was_saved() {
    let clean = "Order ID,zip,price,day,ip,paid\n1,01234,1234.5,2026-01-31,10.100.200.250,true\n2,99999,0.25,2026-02-01,10.100.200.251,false\n";
    let german = "Report;;;;;\r\n;;;;;\r\nOrder ID;zip;price;day;ip;paid\r\n1;01234;1.234,50;31.01.2026;10.100.200.250;TRUE\r\n2;99999;0,25;01.02.2026;10.100.200.251;FALSE\r\n";
    let american = "\u{feff}Order ID,zip,price,day,ip,paid\r1,01234,\"1,234.50\",1/31/2026,10.100.200.250,true\r2,99999,0.25,2/1/2026,10.100.200.251,false";
    let utf16: Vec<u8> =
        format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut compressed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    compressed.write_all(clean.as_bytes()).unwrap();
    let expected = [
        json!({"Order ID": 1, "zip": "01234", "price": 1234.5, "day": "2026-01-31", "ip": "10.100.200.250", "paid": true}),
        json!({"Order ID": 2, "zip": "99999", "price": 0.25, "day": "2026-02-01", "ip": "10.100.200.251", "paid": false}),
    ];
    let grouped = format!("Order,,Payment,,Client,\n{clean}");
    for contents in [clean.into(), grouped.into(), german.into(), american.into(), utf16, compressed.finish().unwrap()]
    {
        let project = with_file("export", contents);
        init(&project, &["export"]);
        assert_eq!(preview(&project), expected);
    }

    let project = with_file("names.csv", b"name,n\nJos\xe9,1\n");
    assert_contains(&project.weir(&["init", "names.csv"]).expect(1).stderr, "line 2 is not UTF-8; name its encoding");
    init(&project, &["names.csv", "--encoding", "windows-1252"]);
    assert_eq!(preview(&project), [json!({"name": "José", "n": 1})]);

    let project = with_file("bare.csv", "1,a\n2,b\n");
    assert_contains(&init(&project, &["bare.csv"]).stderr, "no header");
    assert_eq!(preview(&project)[0], json!({"column1": 1, "column2": "a"}));
}

#[test]
fn a_name_stays_a_name() {
    let names = [
        "a b",
        "it's",
        "\"quoted\"",
        "`tick`",
        "x INT, y",
        "; DROP TABLE t --",
        "a: b # c",
        "${HOME}",
        "select",
        "größe",
        "two  spaces",
    ];
    for more in [&[][..], &["line\nbreak", "\u{85}\u{2028}\u{7f}"]] {
        let row: Value = names.iter().chain(more).zip(0..).map(|(name, number)| (*name, json!(number))).collect();
        let project = with_file("${no} 'such': #folder/yes", lines(std::slice::from_ref(&row)));
        init(&project, &["${no} 'such': #folder/yes"]);
        assert_eq!(preview(&project), [row]);
    }
}

#[test]
fn a_folder_gives_the_columns_of_its_files_and_of_their_folders() {
    let sql = "SELECT id, CAST(id AS DECIMAL(9,2)) AS fee, [named_struct('n', id)] AS items, id % 2 AS half FROM rows";
    let writer = Project::new(json!({
        "sources": [{"name": "rows", "generator": {"count": 4}}],
        "steps": [{"name": "shaped", "sql": sql}],
        "sinks": [{"name": "out", "from": "shaped", "format": "Parquet", "file": {"path": "out", "partitionBy": ["half"]}}],
    }));
    let written = sorted(preview(&writer));
    writer.run_to_end(&[]).expect(0);
    init(&writer, &["out"]);
    assert_eq!(schema(&writer), "id BIGINT, fee DECIMAL(9,2), items ARRAY<STRUCT<n BIGINT>>, half BIGINT");
    assert_eq!(sorted(preview(&writer)), written);
}

#[test]
fn debeziums_events_make_a_changing_stream() {
    let fields = json!([
        {"field": "id", "type": "int64"},
        {"field": "fee", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2", "connect.decimal.precision": "9"}},
        {"field": "due", "type": "int32", "name": "io.debezium.time.Date"},
    ]);
    let event = json!({"before": null, "after": {"id": 1, "fee": "BNI=", "due": 20_454}, "op": "c"});
    let wrapped =
        json!({"schema": {"fields": [{"field": "after", "type": "struct", "fields": fields}]}, "payload": event});
    for (record, row) in [
        (wrapped, json!({"id": 1, "fee": 12.34, "due": "2026-01-01", "_diff": 1})),
        (event, json!({"id": 1, "fee": "BNI=", "due": 20_454, "_diff": 1})),
    ] {
        let project = with_file("events", lines(&[record]));
        assert_contains(&init(&project, &["events"]).stderr, "which is a guess");
        assert_eq!(preview(&project), [row]);
    }
}

#[test]
fn what_cannot_be_read_is_described() {
    let mut random = fastrand::Rng::with_seed(1);
    let junk: Vec<u8> = [1, 2].into_iter().chain((0..5_000).map(|_| random.u8(..))).collect();
    for (contents, expected) in [
        (junk, "it is binary, and neither Parquet nor Avro; it begins with 01 02"),
        (b" \n".to_vec(), "it is empty"),
        (b"[{\"a\": 1}]".to_vec(), "jq -c '.[]'"),
        (b"{\n  \"a\": 1\n}".to_vec(), "several lines"),
        (b"{}\n".to_vec(), "no record has a field"),
        (b"PAR1 and no more".to_vec(), "not a whole Parquet file"),
        (b"PK\x03\x04".to_vec(), "save it as CSV"),
    ] {
        let ended = with_file("data", contents).weir(&["init", "data"]).expect(1);
        assert_contains(&ended.stderr, expected);
        assert_eq!(ended.stdout, "");
    }
    let project = with_file("in/a", "{\"a\": 1}\nstarting up\n{\"a\": 2}\n");
    assert_contains(&init(&project, &["in"]).stderr, "1 of 3 records are no JSON objects, such as `starting up`");
    assert_eq!(preview(&project), [json!({"a": 1}), json!({"a": 2})]);
    project.write("in/b", "a,b\n1,2\n");
    assert_contains(&project.weir(&["init", "in"]).expect(1).stderr, "in/a is Json, and in/b is Csv");
    assert_contains(&project.weir(&["init", "absent"]).expect(1).stderr, "does not exist");
    assert_contains(&project.weir(&["init", "kafka://broker"]).expect(2).stderr, "kafka://HOST:PORT/TOPIC");
}

#[test]
fn files_that_differ_give_a_job_that_reads_them_all() {
    let project = with_file("in/a.csv", "id,day\n1,31/01/2026\n");
    project.write("in/b.csv", "id,day,more\n2,01/02/2026,x\n");
    assert_contains(&init(&project, &["in"]).stderr, "`more` is not in every file");
    assert_eq!(
        sorted(preview(&project)),
        [json!({"id": 1, "day": "2026-01-31"}), json!({"id": 2, "day": "2026-02-01"})]
    );

    let project = blank();
    for select in [
        "CAST(id AS INT) AS n, 1 AS x, named_struct('k', 1, 'a', 2)",
        "id AS n, 'a' AS x, named_struct('k', 1, 'b', 3)",
    ] {
        project.edit(json!({
            "sources": [{"name": "rows", "generator": {"count": 1}}],
            "steps": [{"name": "shaped", "sql": format!("SELECT {select} AS s FROM rows")}],
            "sinks": [{"name": "out", "from": "shaped", "format": "Parquet", "file": {"path": "out"}}],
        }));
        project.run_to_end(&[]).expect(0);
    }
    assert_contains(&init(&project, &["out"]).stderr, "so it is left out");
    let row = |a: Value, b: Value| json!({"n": 0, "s": {"k": 1, "a": a, "b": b}});
    assert_eq!(sorted(preview(&project)), sorted(vec![row(json!(2), Value::Null), row(Value::Null, json!(3))]));
}

#[test]
fn what_only_resembles_a_format_or_a_time_is_not_taken_for_it() {
    for (contents, expected) in [
        (r#"{"NaN \" NaN": NaN, "b": -Infinity}"#, "`NaN \" NaN` DOUBLE, b DOUBLE"),
        (r#"{"version": "10.4.1001", "a": 1}"#, "version STRING, a BIGINT"),
        (r#"{"after": {"a": 1}, "op": "rename"}"#, "after STRUCT<a BIGINT>, op STRING"),
        ("it has begun, at last\nit has ended, too\n", "value STRING"),
    ] {
        let project = with_file("data", contents);
        init(&project, &["data"]);
        assert_eq!(schema(&project).split_whitespace().collect::<Vec<_>>().join(" "), expected);
        assert_eq!(preview(&project).len(), contents.lines().count());
    }
}
