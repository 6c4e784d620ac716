use std::{fs, io::Write, process::Command};

use serde_json::json;

use crate::support::{
    assert_each_once, ids,
    process::{Process, Project, WEIR},
    rows_in, wait,
};

#[test]
#[ignore = "needs a mount namespace: tests/run faults"]
fn a_full_disk_is_named_and_the_job_goes_on_once_there_is_room() {
    let project = Project::new(json!({
        "batchInterval": "100ms",
        "sources": [{"name": "rows", "generator": {"count": 4_000, "rate": 1_000}}],
        "sinks": [{"name": "out", "from": "rows", "file": {"path": "out", "rollInterval": "100ms"}}],
        "checkpoint": {"path": "disk/state", "interval": "100ms"},
    }));
    // A small file system that only the job sees, and that goes with it.
    let script =
        r#"mkdir disk && mount -t tmpfs -o size=2m tmpfs disk && exec "$0" run job.yaml --until-idle --listen "$1""#;
    let mut command = Command::new("unshare");
    command.current_dir(project.path("")).args(["--map-root-user", "--mount", "sh", "-c", script, WEIR]);
    let mut run = Process::spawn(command.arg(project.address.to_string()));
    wait("some output", || !rows_in(&project.path("out")).is_empty());

    let filler = format!("/proc/{}/cwd/disk/filler", run.id());
    let mut file = fs::File::create(&filler).unwrap();
    wait("the job to notice", || {
        while file.write_all(&[0; 4_096]).is_ok() {}
        let troubles = project.api("status")["troubles"].to_string();
        troubles.contains("cannot write disk/state/") && troubles.contains("free some space")
    });
    file.set_len(0).unwrap();
    run.end().expect(0);
    assert_each_once(&ids(&rows_in(&project.path("out"))), 4_000);
}
