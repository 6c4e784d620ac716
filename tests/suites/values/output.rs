//! What sinks write for values that their formats have trouble with.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{printing, read, rows};
use crate::support::{assert_contains, free_address, http, output_files, process::Project, rows_in};

fn writing(schema: &str, sql: &str, mut sink: Value) -> Value {
    let mut spec = printing(json!({"format": "Json", "schema": schema}));
    sink["name"] = json!("out");
    sink["from"] = json!("shaped");
    spec["steps"] = json!([{"name": "shaped", "sql": sql}]);
    spec["sinks"] = json!([sink]);
    spec
}

#[test]
fn floats_that_are_not_finite_are_written_as_sparks_words_and_read_back() {
    let row = json!({"d": "NaN", "f": "-Infinity", "l": [0.1, "Infinity", null], "m": {"k": {"x": "NaN"}}});
    let schema = "d DOUBLE, f FLOAT, l ARRAY<FLOAT>, m MAP<STRING, STRUCT<x: DOUBLE>>";
    assert_eq!(rows(read(json!({"format": "Json", "schema": schema}), row.to_string())), json!([row]));
}

#[test]
fn a_time_that_is_out_of_range_is_a_bad_record_in_every_format() {
    let plain = "to_timestamp_millis(n) AS t";
    let nested = "[named_struct('at', to_timestamp_millis(n))] AS t";
    for (columns, sink) in [
        (plain, json!({"console": {}})),
        (nested, json!({"console": {}, "format": "Json"})),
        (nested, json!({"console": {}, "format": "Text"})),
        (plain, json!({"file": {"path": "out"}, "format": "Csv"})),
        (plain, json!({"file": {"path": "out"}, "format": "Parquet"})),
        (&format!("n, {plain}"), json!({"file": {"path": "out", "partitionBy": ["t"]}})),
    ] {
        let mut spec = writing("n BIGINT", &format!("SELECT {columns} FROM rows"), sink);
        let project = Project::new(spec.clone());
        project.write("in/a", "{\"n\": 0}\n{\"n\": 9000000000000000}\n");
        assert_contains(
            &project.run_to_end(&[]).expect(1).stderr,
            "`t` has a time that is out of range (9000000000000000)",
        );

        spec["deadLetter"] = json!({"file": {"path": "dead"}});
        project.edit(spec);
        let printed = project.run_to_end(&[]).expect(0).stdout;
        assert_eq!(printed.matches("1970-01-01").count() + output_files(&project.path("out")).len(), 1, "{printed}");
        let [letter] = &rows_in(&project.path("dead"))[..] else { panic!("not one letter") };
        let payload = BASE64_STANDARD.decode(letter["payload"].as_str().unwrap()).unwrap();
        assert_contains(std::str::from_utf8(&payload).unwrap(), ":9000000000000000}");
    }
}

#[test]
fn what_lies_beneath_a_null_is_neither_sent_nor_kept() {
    let address = free_address();
    let _server = http::Server::start(address, |request| if request.body.trim().is_empty() { 400 } else { 200 });
    for body in ["Lines", "Object"] {
        let sink =
            json!({"http": {"url": format!("http://{address}"), "body": body, "maxRecords": 1}, "format": "Text"});
        let mut spec = writing("s STRING", "SELECT nullif(s, 'hidden') AS value FROM rows", sink);
        spec["deadLetter"] = json!({"console": {}});
        let project = Project::new(spec);
        project.write("in/a", "{\"s\": \"shown\"}\n{\"s\": \"hidden\"}\n");
        let letters = project.run_to_end(&[]).expect(0).rows();
        assert_eq!(letters.iter().map(|letter| &letter["payload"]).collect::<Vec<_>>(), [""]);
    }
}

#[test]
fn a_formula_stays_text_when_that_is_asked_for() {
    let sink = json!({"file": {"path": "out"}, "format": "Csv", "csv": {"escapeFormulas": true}});
    let project = Project::new(writing("s STRING, n INT", "SELECT s AS \"=s\", n FROM rows", sink));
    let texts = ["=A1", "+1", "-1", "@x", "\t=1", " =1", "a=1", "=\"a\",1"];
    project.write("in/a", texts.map(|text| json!({"s": text, "n": -1}).to_string()).join("\n"));
    project.run_to_end(&[]).expect(0);
    assert_eq!(
        fs::read_to_string(&output_files(&project.path("out"))[0]).unwrap(),
        "'=s,n\n'=A1,-1\n'+1,-1\n'-1,-1\n'@x,-1\n'\t=1,-1\n' =1,-1\na=1,-1\n\"'=\"\"a\"\",1\",-1\n"
    );
}

#[test]
fn the_consoles_table_passes_no_escape_to_the_terminal() {
    let project = Project::new(writing("s STRING", "SELECT s FROM rows", json!({"console": {}})));
    project.write("in/a", json!({"s": "\u{1b}[2Jx"}).to_string());
    assert_contains(&project.run_to_end(&[]).expect(0).stdout, "| \u{fffd}[2Jx");
}
