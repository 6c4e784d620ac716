//! JSON and CSV: names, headers, times and encodings.

use serde_json::json;

use super::{printing, printing_table, read, rows};
use crate::support::{assert_contains, process::Project, wait};

#[test]
fn a_name_matches_in_any_case_unless_another_matches_exactly() {
    let source = json!({"format": "Json", "schema": "id INT, größe INT, at STRUCT<x: INT>"});
    let lines = [
        r#"{"ID": 1, "GRÖßE": 2}"#,
        r#"{"Id": 2, "AT": {"X": 3}}"#,
        r#"{"ID": "no number", "id": 3}"#,
        r#"{"id": 4, "ID": 0}"#,
        r#"{"ID": 5}"#,
    ];
    let plain = |id: i32| json!({"id": id, "größe": null, "at": null});
    let expected = json!([
        {"id": 1, "größe": 2, "at": null},
        {"id": 2, "größe": null, "at": {"x": 3}},
        plain(3), plain(4), plain(5),
    ]);
    assert_eq!(rows(read(source.clone(), lines.join("\n"))), expected);
    assert_contains(&read(source, r#"{"ID": 1, "Id": 2}"#).expect(1).stderr, "`id` could be the field `ID` or `Id`");
}

#[test]
fn records_with_none_of_the_columns_are_counted_and_their_fields_named() {
    let source = json!({"format": "Json", "schema": "id INT"});
    let project = Project::new(printing(source.clone()));
    project.write("in/a", "{\"meta\": {}, \"body\": {\"id\": 1}}\n{\"id\": null}\n{\"ident\": 2}\n{\"ID\": 3}\n");
    let mut run = project.start(&[]);
    wait("the count", || project.metric(&["weir_source_unmatched_records_total"]) > 0.0);
    assert_eq!(project.metric(&["weir_source_unmatched_records_total"]), 2.0);
    let message = "2 records have none of the schema's columns; one has the fields `body`, `meta`";
    assert_contains(&run.drain().stderr, &format!("source rows: {message}"));

    project.edit(printing_table(source));
    assert_contains(&project.run_to_end(&[]).expect(0).stderr, message);
}

#[test]
fn json_as_other_tools_write_it_is_read_or_its_fault_named() {
    let source = json!({"format": "Json", "schema": "x DOUBLE, s STRING, m MAP<STRING, INT>, d DECIMAL(38,0)"});
    let nines = "9".repeat(38);
    let line =
        format!(r#"{{"x": -Infinity, "s": "a \" NaN", "y": [NaN], "m": {{"k": 1, "l": 2, "k": 3}}, "d": {nines}}}"#);
    let expected = format!(r#"{{"x":"-Infinity","s":"a \" NaN","m":{{"l":2,"k":3}},"d":{nines}}}"#);
    assert_eq!(read(source.clone(), line).expect(0).stdout.trim(), expected);
    for (text, expected) in [
        (r#"{"x": 1}{"x": 2}"#, "several JSON values in a row"),
        (r#"[{"x": 1}]"#, "it is an array"),
        (r#"{"s": "\ud83d"}"#, "half of a surrogate pair"),
        (r#"{"d": "BNI="}"#, "decimal.handling.mode=string"),
    ] {
        assert_contains(&read(source.clone(), text).expect(1).stderr, expected);
    }
}

#[test]
fn a_file_whose_json_takes_several_lines_is_refused_even_when_records_are_skipped() {
    let mut spec = printing(json!({"format": "Json", "schema": "id INT"}));
    spec["onBadRecord"] = json!("Skip");
    let project = Project::new(spec);
    for (text, expected) in
        [("[\n{\"id\": 1},\n{\"id\": 2}\n]", "one JSON array"), ("{\"a\":\n{\"id\": 1}\n}", "several lines")]
    {
        project.write("in/a", text);
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, expected);
    }
    project.write("in/a", "{\"id\":\n{\"id\": 1}\n{\"id\": 2}\n");
    assert_eq!(rows(project.run_to_end(&[])), json!([{"id": 1}, {"id": 2}]));
}

#[test]
fn a_row_is_not_taken_for_a_header() {
    for (schema, text, count) in [
        ("word STRING", "fig\nplum\nWord\npear\n", 4),
        ("word STRING", "fig\n\"word, spoken\"\npear\n", 3),
        ("name STRING, n INT", "name,1\nb,2\n", 2),
        ("name STRING, n INT", "a,1\nN,2\n", 2),
        ("key STRING, value STRING", "a,b\nc,d\nkey,value\n", 3),
        // These have one.
        ("word STRING", "Word\nword\n", 1),
        ("word STRING", "Glossary\nid,word\n1,fig\n", 1),
        ("key STRING, value STRING", "Settings,\nkey,value\nc,d\n", 1),
        ("n INT", "Counts\nn\n1\n", 1),
    ] {
        assert_eq!(read(json!({"format": "Csv", "schema": schema}), text).expect(0).rows().len(), count, "{text}");
    }
    for doubtful in ["Glossary\n\nWord\nfig\n", "Glossary\nword\nfig\n"] {
        let mut source = json!({"format": "Csv", "schema": "word STRING"});
        assert_contains(&read(source.clone(), doubtful).expect(1).stderr, "set csv.header to true or false");
        source["csv"] = json!({"header": true});
        assert_eq!(rows(read(source, doubtful)), json!([{"word": "fig"}]));
    }
}

#[test]
fn timestamps_says_how_times_are_written() {
    let berlin = json!({"timeZone": "Europe/Berlin"});
    for (timestamps, values, expected) in [
        (
            json!({"unit": "Millis"}),
            json!([86_400_001, "-1000", 1.5]),
            json!(["1970-01-02T00:00:00.001Z", "1969-12-31T23:59:59Z", "1970-01-01T00:00:00.001500Z"]),
        ),
        (json!({"unit": "Micros"}), json!([253_402_300_799_999_999_i64]), json!(["9999-12-31T23:59:59.999999Z"])),
        (json!({"unit": "Nanos"}), json!([1_700_000_000_123_456_789_i64]), json!(["2023-11-14T22:13:20.123456Z"])),
        (json!({}), json!(["1700000000"]), json!(["2023-11-14T22:13:20Z"])),
        (
            json!({"pattern": "dd/MM/yyyy HH:mm"}),
            json!(["02/01/2026 03:04", "2026-05-06T07:08:09Z"]),
            json!(["2026-01-02T03:04:00Z", "2026-05-06T07:08:09Z"]),
        ),
        (json!({"pattern": "%m/%d/%y", "timeZone": "-05:00"}), json!(["02/01/26"]), json!(["2026-02-01T05:00:00Z"])),
        (
            json!({"pattern": "yyyyMMddHH"}),
            json!([2_026_010_203, "2026010204"]),
            json!(["2026-01-02T03:00:00Z", "2026-01-02T04:00:00Z"]),
        ),
        (
            json!({"pattern": "d MMM yyyy h:mm a XXX"}),
            json!(["2 Jan 2026 3:04 PM +01:00", "2 Jan 2026 3:04 AM Z"]),
            json!(["2026-01-02T14:04:00Z", "2026-01-02T03:04:00Z"]),
        ),
        (
            berlin.clone(),
            json!(["2026-07-01 12:00:00", "1.1.2026 12:00", "2026-07-01T12:00:00Z", 0]),
            json!(["2026-07-01T10:00:00Z", "2026-01-01T11:00:00Z", "2026-07-01T12:00:00Z", "1970-01-01T00:00:00Z"]),
        ),
        // The clocks skipped the first, and showed the second twice.
        (
            berlin,
            json!(["2026-03-29 02:30:00", "2026-10-25 02:30:00"]),
            json!(["2026-03-29T01:30:00Z", "2026-10-25T00:30:00Z"]),
        ),
    ] {
        let source = json!({"format": "Json", "schema": "t ARRAY<TIMESTAMP>", "timestamps": timestamps});
        assert_eq!(rows(read(source, json!({"t": values}).to_string())), json!([{"t": expected}]));
    }
}

#[test]
fn a_doubtful_time_names_the_setting_that_decides_it() {
    for (timestamps, value, expected) in [
        (json!({}), json!("02/01/2026"), "could be either; set timestamps.pattern"),
        (json!({}), json!(1_700_000_000_000_i64), "set timestamps.unit"),
        (json!({}), json!("202601020304"), "timestamps.pattern"),
        (json!({"unit": "Millis"}), json!(1_700_000_000_000_000_i64), "as timestamps.unit Millis lies outside"),
        (json!({"pattern": "dd/MM/yyyy"}), json!("01/31/2026"), "does not fit timestamps.pattern (dd/MM/yyyy)"),
        (json!({"pattern": "dd/MM/yyyy"}), json!("31/01/26"), "does not fit timestamps.pattern"),
    ] {
        let source = json!({"format": "Json", "schema": "t TIMESTAMP", "timestamps": timestamps});
        assert_contains(&read(source, json!({"t": value}).to_string()).expect(1).stderr, expected);
    }
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let mut spec = printing(json!({"format": "Csv", "schema": "t TIMESTAMP", "encoding": "ebcdic"}));
    spec["sources"][0]["timestamps"] = json!({"pattern": "yyyy-MM-dd hh:mm", "timeZone": "Mars/Olympus"});
    spec["sources"][0]["csv"] = json!({"escapeFormulas": true});
    spec["tables"] = json!([{"name": "t", "inline": "a", "format": "Text", "encoding": "latin1"}]);
    let stderr = Project::new(spec).weir(&["validate", "job.yaml"]).expect(2).stderr;
    for field in ["timestamps.pattern", "timestamps.timeZone", "encoding", "csv.escapeFormulas"] {
        assert_contains(&stderr, &format!("spec.sources[0].{field}: "));
    }
    assert_contains(&stderr, "spec.tables[0].encoding: ");
}

#[test]
fn sources_and_tables_read_the_encoding_that_they_name() {
    let settings = json!({
        "format": "Csv", "schema": "café STRING, day DATE, t TIMESTAMP", "encoding": "latin1",
        "timestamps": {"pattern": "MM/dd/yyyy HH:mm", "timeZone": "Asia/Tokyo"},
    });
    let expected = json!([{"café": "3 €", "day": "2026-02-01", "t": "2026-02-01T00:00:00Z"}]);
    let legacy = b"caf\xe9;day;t\n3 \x80;02/01/2026;02/01/2026 09:00\n";
    let marked = "\u{feff}café;day;t\n3 €;02/01/2026;02/01/2026 09:00\n";
    for contents in [legacy.to_vec(), zstd::encode_all(&legacy[..], 1).unwrap(), marked.into()] {
        for spec in [printing(settings.clone()), printing_table(settings.clone())] {
            let project = Project::new(spec);
            project.write("in/a", &contents);
            assert_eq!(rows(project.run_to_end(&[])), expected);
        }
    }
    let text = |encoding: &str| json!({"format": "Text", "encoding": encoding});
    assert_eq!(rows(read(text("shift_jis"), b"\x95\x5c\n")), json!([{"value": "表"}]));
    assert_eq!(rows(read(text("utf-16be"), b"\x88\x68\x88\x68\0\n")), json!([{"value": "表表"}]));
    assert_contains(&read(text("shift_jis"), b"a\n\x95\n").expect(1).stderr, "line 2 of");
    assert_contains(
        &read(json!({"format": "Csv", "schema": "a STRING"}), b"a\n\xe9\n").expect(1).stderr,
        "set encoding",
    );
}
