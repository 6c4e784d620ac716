//! The `file` and `exec` sources, and dead letters.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{job, json_console};
use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids, json_lines, process::Project, rows_in, wait,
};

const ROWS: i64 = 30_000;

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn files(format: &str, schema: &str) -> Value {
    job(
        json!({"file": {"path": "in"}, "format": format, "schema": schema}),
        json!({"file": {"path": "out", "rollInterval": "100ms"}}),
    )
}

/// Kills the job twice on its way through the folder `in`, which holds each id once.
fn read_in_three_runs(project: &Project, format: &str, count: i64) {
    let mut spec = files(format, "id BIGINT, note STRING");
    spec["checkpoint"] = json!({"path": "checkpoint", "interval": "100ms"});
    spec["backpressure"] = json!({"maxRate": count / 6});
    project.edit(spec);
    for (readers, until) in [("2", count / 4), ("1", count / 2)] {
        let _killed = project.start(&["--readers", readers]);
        wait("a part", || rows_in(&project.path("out")).len() as i64 > until);
    }
    project.run_to_end(&["--readers", "3"]).expect(0);
    assert_each_once(&ids(&rows_in(&project.path("out"))), count);
}

#[test]
fn large_files_of_every_kind_are_split_across_batches_and_read_once() {
    let csv = |file: i64| {
        let rows = (file * ROWS..(file + 1) * ROWS).map(|id| format!("\"two\r\nlines; \"\"quoted\"\"\";{id}\r\n"));
        format!("\u{feff}Report\r\n\r\nNote;ID\r\n{}", rows.collect::<String>())
    };
    let project = Project::new(json!({}));
    project.write("in/a.csv", csv(0));
    project.write("in/b.csv.gz", gzip(&csv(1)));
    project.write("in/c/d.csv.zst", zstd::encode_all(csv(2).as_bytes(), 1).unwrap());
    project.write("in/e.csv", csv(3).encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<u8>>());
    read_in_three_runs(&project, "Csv", 4 * ROWS);
    assert!(rows_in(&project.path("out")).iter().all(|row| row["note"] == "two\r\nlines; \"quoted\""));

    let sink = json!({"file": {"path": "in"}, "format": "Parquet"});
    let project = Project::new(job(json!({"generator": {"count": ROWS}}), sink));
    project.run_to_end(&["--readers", "2"]).expect(0);
    read_in_three_runs(&project, "Parquet", ROWS);
}

#[test]
fn a_line_that_is_half_written_waits_for_its_end() {
    let project = Project::new(job(json!({"file": {"path": "in"}, "format": "Text"}), json_console()));
    project.write("in", "whole\nhal");
    let mut file = std::fs::File::options().append(true).open(project.path("in")).unwrap();
    let mut run = project.start(&[]);
    wait("the whole line", || file.set_modified(std::time::SystemTime::now()).is_ok() && !run.stdout().is_empty());
    file.write_all(b"f\nlast").unwrap();
    wait("the other lines", || run.stdout().lines().count() >= 3);
    assert_eq!(run.drain().rows(), ["whole", "half", "last"].map(|value| json!({"value": value})));
}

#[test]
fn a_file_that_cannot_be_read_stops_the_job_even_when_records_are_skipped() {
    let torn = gzip(&"{}\n".repeat(1_000))[..30].to_vec();
    for (format, contents, expected) in [
        ("Json", None, "source rows: in does not exist"),
        ("Json", Some(torn), "source rows: cannot read "),
        ("Json", Some(b"PK\x03\x04".to_vec()), "it is a zip archive or a workbook"),
        ("Parquet", Some(b"{}".to_vec()), "it is not a whole Parquet file"),
        ("Csv", Some(b"ident,name\n1,a\n".to_vec()), "neither a row nor a header with the schema's names (id)"),
    ] {
        let mut spec = files(format, "id BIGINT");
        spec["onBadRecord"] = json!("Skip");
        let project = Project::new(spec);
        contents.into_iter().for_each(|contents| project.write("in", contents));
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, expected);
    }
}

#[test]
fn each_instance_of_a_program_is_read_to_its_end_and_one_that_fails_is_started_again() {
    let script = "mkdir tried$WEIR_INSTANCE 2> /dev/null && { printf 9; echo not yet >&2; exit 3; }; printf '%s,x' $WEIR_INSTANCE";
    let source = json!({"exec": {"command": ["sh", "-c", script], "instances": 3}, "format": "Csv", "schema": "id INT, s STRING"});
    let ended = Project::new(job(source, json_console())).run_to_end(&["--readers", "2"]).expect(0);
    assert_each_once(&ids(&ended.rows()), 3);
    assert_contains(&ended.stderr, "source rows: sh ended (exit status: 3); its standard error ends: not yet");
}

#[test]
fn a_program_that_floods_is_held_back_by_its_pipe_and_a_drain_takes_all_that_it_printed() {
    let script = "trap 'echo $n > printed; exit' TERM; n=0; while :; do n=$((n + 1)); echo $n; done";
    let mut spec =
        job(json!({"exec": {"command": ["sh", "-c", script]}, "format": "Csv", "schema": "id INT"}), json_console());
    spec["backpressure"] = json!({"maxRate": 100});
    let project = Project::new(spec);
    let mut run = project.start(&[]);
    wait("a second of it", || run.stdout().lines().count() >= 100);
    let read = ids(&run.drain().rows());
    let printed: usize = std::fs::read_to_string(project.path("printed")).unwrap().trim().parse().unwrap();
    assert!(
        read.iter().copied().eq(1..=read.len() as i64) && read.len() + 1 >= printed && printed < 30_000,
        "{printed}"
    );
}

#[test]
fn bad_records_reach_the_dead_letter_byte_for_byte_and_take_no_neighbour() {
    let address = free_address();
    let server =
        http::Server::start(address, |request| if ids(&json_lines(&request.body)).contains(&3) { 422 } else { 200 });
    let deep = format!("{{\"x\": {}}}", "[".repeat(200));
    let bad: [&[u8]; 4] = [b"{\"id\": \"x\"}", b"\xff\xfe\0\r not text", b"{\"id\": 1", deep.as_bytes()];
    let mut text = Vec::new();
    for (id, record) in bad.iter().enumerate() {
        text.extend([format!("{{\"id\": {id}}}\n").as_bytes(), record, b"\n"].concat());
    }
    for checkpoint in [&[][..], &["--checkpoint", "checkpoint"]] {
        let mut spec = files("Json", "id BIGINT");
        spec["sinks"][0] = json!({"name": "out", "from": "rows", "http": {"url": format!("http://{address}")}});
        spec["deadLetter"] = json!({"file": {"path": "dead"}});
        let project = Project::new(spec);
        project.write("in", &text);
        project.run_to_end(&[&["--readers", "2"], checkpoint].concat()).expect(0);
        let mut letters = rows_in(&project.path("dead"));
        let refused = letters.remove(letters.iter().position(|letter| letter["origin"] == "out").unwrap());
        assert_eq!(refused["payload"], BASE64_STANDARD.encode("{\"id\":3}"));
        assert_contains(refused["error"].as_str().unwrap(), "answered 422");
        assert!(
            letters
                .iter()
                .map(|letter| letter["payload"].as_str().unwrap())
                .eq(bad.map(|record| BASE64_STANDARD.encode(record)))
        );
        let position = format!("{}:10", project.path("in").display());
        let error = "`id` is \"x\", which is not a whole number that fits BIGINT";
        assert_eq!(
            letters[0],
            json!({"origin": "rows", "position": position, "error": error, "key": null, "payload": letters[0]["payload"]})
        );
    }
    assert_eq!(ids(&server.rows()), [0, 1, 2, 0, 1, 2]);
}

#[test]
fn a_flood_of_bad_records_and_an_endless_line_are_all_accounted_for() {
    let mut spec = files("Csv", "id BIGINT, s STRING");
    spec["deadLetter"] = json!({"console": {}});
    spec["backpressure"] = json!({"enabled": false});
    let project = Project::new(spec);
    let bad = "x,y\n".repeat(20_000);
    project.write("in", format!("id,s\n0,a\n9,\"open\n1,\"b\"\n{bad}9,{}\n2,c\n", "x".repeat(40 << 20)));
    let letters = project.run_to_end(&[]).expect(0).rows();
    assert_each_once(&ids(&rows_in(&project.path("out"))), 3);
    assert_eq!((letters.len(), &letters[20_001]["error"]), (20_002, &json!("it is larger than 16 MiB")));
}

#[test]
fn an_http_sink_keeps_to_its_request_rate_and_to_retry_after() {
    let address = free_address();
    let arrivals = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let shared = arrivals.clone();
    let server = http::Server::start(address, move |_| {
        let mut arrivals = shared.lock().unwrap();
        arrivals.push(std::time::Instant::now());
        if arrivals.len() == 1 { 429 } else { 200 }
    });
    let sink =
        json!({"url": format!("http://{address}"), "body": "Object", "concurrency": 1, "maxRequestsPerSecond": 20});
    Project::new(job(json!({"generator": {"count": 21}}), json!({"http": sink}))).run_to_end(&[]).expect(0);
    assert!(ids(&server.rows()).into_iter().eq(0..21) && server.accepted().len() == 21);
    let arrivals = arrivals.lock().unwrap();
    assert!((arrivals[1] - arrivals[0]).as_millis() >= 1_000 && (arrivals[21] - arrivals[0]).as_millis() >= 2_000);
}
