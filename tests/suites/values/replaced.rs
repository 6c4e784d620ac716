//! Files that are replaced under their names, or go missing for a while.

use std::{fs, ops::Range};

use serde_json::{Value, json};
use weir_checkpoint::store;

use super::printing;
use crate::support::{
    assert_contains, ids, json_lines, numbers,
    process::{Minio, Project},
    s3_options, wait,
};

fn lines(ids: Range<i64>) -> Vec<u8> {
    numbers(ids).map(|line| line + "\n").collect::<String>().into_bytes()
}

fn job(file: Value) -> Value {
    let mut spec = printing(json!({"file": file, "format": "Json", "schema": "id BIGINT"}));
    spec["checkpoint"] = json!({"path": "checkpoint", "interval": "50ms"});
    spec
}

/// One file's contents in turn, each with the ids that are new in it.
fn versions() -> Vec<(Vec<u8>, Range<i64>)> {
    let packed = |ids| zstd::encode_all(&lines(ids)[..], 1).unwrap();
    vec![
        (lines(10..15), 10..15),
        (lines(20..28), 20..28),
        (lines(30..38), 30..38),
        (lines(40..41), 40..41),
        (lines(40..41), 0..0),
        (lines(40..43), 41..43),
        (packed(50..55), 50..55),
        ([packed(50..55), packed(55..57)].concat(), 55..57),
        (lines(60..70), 60..70),
    ]
}

fn replace_between_runs(project: &Project, put: impl Fn(&[u8])) {
    for (contents, new) in versions() {
        put(&contents);
        assert_eq!(ids(&project.run_to_end(&[]).expect(0).rows()), Vec::from_iter(new));
    }
}

fn replace_while_running(project: &Project, put: impl Fn(&[u8])) {
    let mut run = project.start(&["--readers", "2"]);
    let mut expected = Vec::new();
    for (contents, new) in versions() {
        put(&contents);
        expected.extend(new);
        wait("the new rows", || run.stdout().lines().count() >= expected.len());
    }
    let ended = run.drain();
    assert_eq!(ids(&ended.rows()), expected);
    assert_contains(&ended.stderr, "log was replaced, and is read from its beginning");
}

#[test]
fn a_file_with_new_contents_is_read_from_its_beginning_and_a_copy_is_not() {
    let project = Project::new(job(json!({"path": "log"})));
    replace_between_runs(&project, |contents| fs::write(project.path("log"), contents).unwrap());

    let project = Project::new(job(json!({"path": "log"})));
    replace_while_running(&project, |contents| {
        // It is old, and so settled, from the start.
        project.write("next", contents);
        fs::File::options()
            .write(true)
            .open(project.path("next"))
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
        fs::rename(project.path("next"), project.path("log")).unwrap();
    });
}

#[test]
#[ignore = "needs MinIO: tests/run s3"]
fn s3_as_source_of_an_object_that_is_replaced() {
    let minio = Minio::start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let bucket = store::open("s3://weir", &serde_json::from_value(s3_options(minio.address)).unwrap()).unwrap();
    for is_running in [false, true] {
        let project =
            Project::new(job(json!({"path": format!("s3://weir/{is_running}"), "options": s3_options(minio.address)})));
        let put = |contents: &[u8]| {
            project.write("next", contents);
            runtime.block_on(bucket.upload(&format!("{is_running}/log"), &project.path("next"))).unwrap();
        };
        if is_running { replace_while_running(&project, put) } else { replace_between_runs(&project, put) }
    }
}

#[test]
fn a_large_file_is_known_by_its_end_too() {
    let project = Project::new(job(json!({"path": "log"})));
    let padding = " ".repeat(600 << 10) + "\n";
    for new in [10..12, 20..23] {
        project.write("log", [padding.as_bytes(), &lines(new.clone())].concat());
        assert_eq!(ids(&project.run_to_end(&[]).expect(0).rows()), Vec::from_iter(new));
    }
}

#[test]
fn files_that_a_listing_lacks_are_not_read_again_when_they_are_back() {
    let project = Project::new(job(json!({"path": "in"})));
    project.write("in/a/1", lines(0..2));
    let mut run = project.start(&[]);
    let await_rows = |count| wait("rows", || json_lines(&run.stdout()).len() >= count);
    await_rows(2);
    fs::rename(project.path("in/a"), project.path("away")).unwrap();
    project.write("in/b/1", lines(2..3));
    await_rows(3);
    assert_eq!(ids(&run.drain().rows()), [0, 1, 2]);

    fs::rename(project.path("away"), project.path("in/a")).unwrap();
    project.write("in/b/2", lines(3..4));
    assert_eq!(ids(&project.run_to_end(&[]).expect(0).rows()), [3]);
}

#[test]
fn a_log_that_is_truncated_while_it_is_read_gives_no_torn_row_and_all_of_its_new_ones() {
    let mut spec = job(json!({"path": "log"}));
    spec["backpressure"] = json!({"maxRate": 20_000, "initialRate": 20_000});
    let project = Project::new(spec);
    project.write("log", lines(1_000_000..1_200_000));
    let mut run = project.start(&[]);
    wait("old rows", || !run.stdout().is_empty());
    fs::write(project.path("log"), lines(0..100)).unwrap();
    wait("the new rows", || run.stdout().contains("{\"id\":99}"));
    let read = ids(&run.drain().rows());
    let old = read.len() as i64 - 100;
    assert_eq!(read, Vec::from_iter((1_000_000..1_000_000 + old).chain(0..100)));
}
