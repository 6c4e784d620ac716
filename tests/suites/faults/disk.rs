use serde_json::{Value, json};

use crate::support::{
    assert_each_once, ids,
    limits::Disk,
    process::{Process, Project},
    rows_in, wait,
};

const ROWS: i64 = 4_000;

fn job(checkpoint: &str) -> Value {
    json!({
        "batchInterval": "100ms",
        "sources": [{"name": "rows", "generator": {"count": ROWS, "rate": 1_000}}],
        "steps": [{"name": "held", "window": {"length": "200ms"}, "sql": "SELECT id, repeat('x', 100) AS padding FROM rows"}],
        "sinks": [{"name": "out", "from": "held", "file": {"path": "out", "rollInterval": "100ms"}}],
        "checkpoint": {"path": checkpoint, "interval": "100ms"},
    })
}

fn start(project: &Project, scratch: &str) -> Process {
    let mut command = project.command(&["run", "job.yaml", "--until-idle", "--listen", &project.address.to_string()]);
    Process::spawn(command.env("TMPDIR", project.path(scratch)))
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn a_full_disk_is_named_and_the_job_goes_on_once_there_is_room() {
    for (checkpoint, scratch) in [("disk/state", ""), ("state", "disk")] {
        let project = Project::new(job(checkpoint));
        let disk = Disk::mount(project.path("disk"), 2);
        let mut run = start(&project, scratch);
        wait("some output", || !rows_in(&project.path("out")).is_empty());
        disk.fill_until(|| {
            let troubles = project.api("status")["troubles"].to_string();
            troubles.contains("disk/") && troubles.contains("free some space")
        });
        run.end().expect(0);
        assert_each_once(&ids(&rows_in(&project.path("out"))), ROWS);
    }
}

#[test]
#[ignore = "needs root: tests/run faults"]
fn a_scratch_disk_that_is_too_small_for_a_batch_makes_batches_smaller() {
    const ROWS: usize = 200_000;
    let project = Project::new(json!({
        "batchInterval": "100ms",
        "backpressure": {"enabled": false},
        "sources": [{"name": "lines", "file": {"path": "in.txt"}, "format": "Text"}],
        "steps": [{"name": "count", "sql": "SELECT count(value) AS id FROM lines"}],
        "sinks": [{"name": "out", "from": "count", "console": {}, "format": "Json"}],
    }));
    project.write("in.txt", crate::support::padded(ROWS, 100).map(|line| line + "\n").collect::<String>());
    let _disk = Disk::mount(project.path("disk"), 4);
    let ended = start(&project, "disk").end().expect(0);
    assert!(ended.stderr.contains("batches will be smaller"), "{}", ended.stderr);
    assert_eq!(ids(&ended.rows()).iter().sum::<i64>(), ROWS as i64);
}
