//! The socket source, the console and HTTP sinks, bad records, and drains.

mod contract;
mod reading;

use std::{
    io::Write,
    net::TcpListener,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};

use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids, json_lines, pods::Pods, process::Project, wait,
};

fn job(source: Value, sink: Value) -> Value {
    let mut spec = json!({"batchInterval": "100ms", "sources": [source], "sinks": [sink]});
    spec["sources"][0]["name"] = json!("rows");
    spec["sinks"][0]["name"] = json!("out");
    spec["sinks"][0]["from"] = json!("rows");
    spec
}

fn json_console() -> Value {
    json!({"console": {}, "format": "Json"})
}

#[test]
fn a_socket_is_retried_until_it_answers_and_read_in_order_to_its_end() {
    let address = free_address();
    let project =
        Project::new(job(json!({"socket": {"address": address.to_string()}, "format": "Text"}), json_console()));
    let mut run = project.start(&["--until-idle"]);
    project.wait_for_trouble(&format!("source rows: {address}"));
    let lines: Vec<String> = (0..5_000).map(|line| format!("line {line}")).collect();
    TcpListener::bind(address).unwrap().accept().unwrap().0.write_all(lines.join("\r\n").as_bytes()).unwrap();
    assert!(run.end().expect(0).rows().iter().map(|row| row["value"].as_str().unwrap()).eq(&lines));
}

#[test]
fn a_bad_record_stops_the_job_and_is_named_or_is_counted() {
    let mut spec = job(json!({"file": {"path": "in"}, "format": "Json", "schema": "id BIGINT"}), json_console());
    let project = Project::new(spec.clone());
    project.write("in/a.jsonl", "\u{feff}{\"id\": 0}\r\n\r\n{\"id\": \"x\"}\n{\"id\": 1}");
    let stderr = project.run_to_end(&[]).expect(1).stderr;
    assert_contains(
        &stderr,
        &format!("source rows: line 3 of {} does not decode: `id` is \"x\"", project.path("in/a.jsonl").display()),
    );

    spec["onBadRecord"] = json!("Skip");
    project.edit(spec);
    let mut run = project.start(&[]);
    project.write("in/b.jsonl", "{\"id\": 2}\nnot json\n");
    wait("all records", || project.metric(&["weir_source_records_total"]) == 6.0);
    assert_eq!(project.metric(&["weir_rejected_records_total", "origin=\"rows\""]), 2.0);
    assert_each_once(&ids(&run.drain().rows()), 3);
}

#[test]
fn the_console_shows_the_first_rows_of_each_batch_as_one_table() {
    let mut spec = job(json!({"file": {"path": "in"}, "format": "Text"}), json!({"console": {"limit": 2}}));
    spec["backpressure"] = json!({"enabled": false});
    let project = Project::new(spec);
    project.write("in", "a\nb\nc\n");
    let stdout = project.run_to_end(&["--readers", "2"]).expect(0).stdout;
    assert!(
        stdout.ends_with(": 3 rows\n+-------+\n| value |\n+-------+\n| a     |\n| b     |\n+-------+\n"),
        "{stdout}"
    );
}

#[test]
fn an_http_sink_that_is_down_is_named_without_its_secrets_and_skips_nothing() {
    let address = free_address();
    let sink = json!({"url": format!("http://{address}/hook?key=${{KEY}}"), "headers": {"Authorization": "${KEY}"}, "body": "Array", "maxRecords": 7});
    let mut spec = job(json!({"generator": {"count": 300}}), json!({"http": sink}));
    spec["env"] = json!([{"name": "KEY", "value": "hunter2"}]);
    spec["onBadRecord"] = json!("Skip");
    let project = Project::new(spec);
    let mut run = project.start(&["--until-idle"]);
    project.wait_for_trouble(&format!("sink out: http://{address}"));
    assert!(!project.api("status").to_string().contains("hunter2"));

    let answered = AtomicUsize::new(0);
    let server = http::Server::start(address, move |_| {
        *[503, 401, 302, 429].get(answered.fetch_add(1, Ordering::Relaxed)).unwrap_or(&200)
    });
    assert!(!run.end().expect(0).stderr.contains("hunter2"));
    let bodies: Vec<Vec<Value>> =
        server.accepted().iter().map(|request| serde_json::from_str(&request.body).unwrap()).collect();
    assert!(bodies.iter().all(|rows| rows.len() <= 7));
    assert_each_once(&ids(&bodies.concat()), 300);
    assert_contains(&server.accepted()[0].head, "authorization: hunter2");
}

#[test]
fn a_record_that_an_http_sink_refuses_does_not_take_its_neighbours() {
    let address = free_address();
    let server =
        http::Server::start(address, |request| if ids(&json_lines(&request.body)).contains(&99) { 400 } else { 200 });
    let mut spec = job(json!({"generator": {"count": 100}}), json!({"http": {"url": format!("http://{address}")}}));
    spec["onBadRecord"] = json!("Skip");
    Project::new(spec.clone()).run_to_end(&[]).expect(0);
    assert_each_once(&ids(&server.rows()), 99);
    spec["onBadRecord"] = json!("Fail");
    assert_contains(&Project::new(spec).run_to_end(&[]).expect(1).stderr, r#"sink out: the record "{\"id\":99,"#);
}

#[test]
fn errors_in_an_answer_of_200_refuse_a_record_and_its_dead_letter_holds_that_answer() {
    let address = free_address();
    let server = http::Server::answering(address, |request| {
        let errors = if ids(&json_lines(&request.body)).contains(&19) { json!(["no such index"]) } else { json!([]) };
        (200, json!({"result": {"errors": errors}}).to_string())
    });
    let sink = json!({"http": {"url": format!("http://{address}"), "errorField": "/result/errors"}});
    let mut spec = job(json!({"generator": {"count": 20}}), sink);
    spec["deadLetter"] = json!({"console": {}});
    let letters = Project::new(spec).run_to_end(&[]).expect(0).rows();
    assert_eq!(letters.len(), 1);
    assert_contains(letters[0]["error"].as_str().unwrap(), r#"200 OK: {"result":{"errors":["no such index"]}}"#);
    let taken = server.accepted().into_iter().map(|request| ids(&json_lines(&request.body)));
    assert_each_once(&taken.filter(|ids| !ids.contains(&19)).flatten().collect::<Vec<_>>(), 19);
}

#[test]
fn a_time_limit_drains_the_job() {
    let project = Project::new(job(json!({"generator": {"rate": 1_000}}), json_console()));
    let ids = ids(&project.start(&["--for", "2s"]).end().expect(0).rows());
    assert_each_once(&ids, ids.len() as i64);
}

#[test]
fn ctrl_c_hands_on_what_a_receiver_has_taken_without_waiting_for_the_tick() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = json!({"socket": {"address": listener.local_addr().unwrap().to_string()}, "format": "Json", "schema": "id BIGINT"});
    let mut spec = job(source, json!({"file": {"path": "out", "rollInterval": "1h"}}));
    spec["batchInterval"] = json!("1h");
    let project = Project::new(spec);
    let mut run = project.start(&[]);
    let (mut connection, _) = listener.accept().unwrap();
    connection.write_all((0..500).map(|id| format!("{{\"id\": {id}}}\n")).collect::<String>().as_bytes()).unwrap();
    wait("a first block", || project.metric(&["weir_buffered_bytes"]) > 0.0);
    run.signal("INT");
    run.end().expect(0);
    assert_each_once(&ids(&crate::support::rows_in(&project.path("out"))), 500);
}

#[test]
fn rescaling_without_a_checkpoint_loses_and_repeats_nothing() {
    let address = free_address();
    let server = http::Server::start(address, |_| 200);
    let mut pods = Pods::start(
        job(json!({"generator": {"rate": 2_000}}), json!({"http": {"url": format!("http://{address}")}})),
        1,
    );
    for grow in [true, true, false, false, true, false] {
        if grow {
            pods.add_reader()
        } else {
            pods.drain_reader(&pods.names()[0])
        }
        pods.wait_for_readers();
        let written = pods.project.metric(&["weir_sink_records_total"]);
        wait("more output", || pods.project.metric(&["weir_sink_records_total"]) > written + 500.0);
    }
    assert!(!pods.driver.drain().stderr.contains("rolling back"));
    // Each of the generator's 64 partitions must have come out without a gap.
    let ids = ids(&server.rows());
    for partition in 0..64 {
        let offsets: Vec<i64> = ids.iter().filter(|id| *id % 64 == partition).map(|id| id / 64).collect();
        assert_each_once(&offsets, offsets.len() as i64);
    }
}

#[test]
fn the_driver_refuses_a_reader_of_another_spec() {
    let mut pods = Pods::start(job(json!({"generator": {"rate": 1}}), json_console()), 1);
    pods.project.edit(job(json!({"generator": {"rate": 2}}), json_console()));
    pods.add_reader();
    pods.readers.get_mut("reader-2").unwrap().executor.wait_for_log("another version of the job's spec");
    assert_eq!(pods.project.api("status")["readers"], 1);
}
