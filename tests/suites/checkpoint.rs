//! A checkpoint in a directory: its format, its damage, its log and its size.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::support::{
    all_files, assert_contains, assert_each_once, ids, manifest, pods::Pods, process::Project, repository, rows_in,
    wait,
};

/// The job that wrote `tests/fixtures/checkpoint-v1`.
fn fixture_job(socket: &str) -> Value {
    json!({
        "sources": [
            {"name": "numbers", "generator": {"count": 90, "rate": 1000}},
            {"name": "lines", "socket": {"address": socket}, "format": "Json", "schema": "id BIGINT, _timestamp TIMESTAMP"},
        ],
        "steps": [{"name": "both", "sql": "SELECT id FROM numbers UNION ALL SELECT id FROM lines"}],
        "sinks": [
            {"name": "out", "from": "both", "file": {"path": "out", "rollInterval": "1h"}},
            {"name": "tables", "from": "both", "file": {"path": "tables", "rollInterval": "1h"}, "format": "Parquet"},
        ],
        "checkpoint": {"path": "state", "writeAheadLog": true},
        "batchInterval": "100ms",
    })
}

/// A socket that gives `lines` to each connection, and closes it.
fn serve(lines: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut connection| drop(connection.write_all(lines.as_bytes())))
    });
    address
}

/// Holds the ids below 90 in deliveries, those below 100 in open parts, and those below 120 in two blocks of the log.
fn from_fixture() -> Project {
    let project = Project::new(fixture_job(&serve(String::new())));
    let fixture = repository("tests/fixtures/checkpoint-v1");
    for file in all_files(&fixture) {
        project.write(
            Path::new("state").join(file.strip_prefix(&fixture).unwrap()).to_str().unwrap(),
            fs::read(&file).unwrap(),
        );
    }
    project
}

fn first_in(project: &Project, folder: &str) -> PathBuf {
    all_files(&project.path("state").join(folder)).remove(0)
}

#[test]
fn a_checkpoint_of_format_version_1_opens_whole() {
    let project = from_fixture();
    project.run_to_end(&["--readers", "2"]).expect(0);
    assert_each_once(&ids(&rows_in(&project.path("out"))), 120);
    assert_eq!(all_files(&project.path("tables")).len(), 3);
    assert_eq!(all_files(&project.path("state")).len(), 3, "a commit, the identity, and a snapshot of the upgrade");
}

#[test]
fn a_damaged_file_is_named_and_the_job_goes_on_once_it_is_restored() {
    type Damage = fn(&[u8]) -> Option<Vec<u8>>;
    let damages: [(Damage, &str); 4] = [
        (|bytes| Some(bytes[..bytes.len() / 2].to_vec()), "is torn"),
        (|bytes| Some([&bytes[..bytes.len() - 1], b"\x55"].concat()), "is corrupt"),
        (
            |bytes| {
                Some([String::from_utf8_lossy(&bytes[..64]).replace(" v1 ", " v9 ").as_bytes(), &bytes[64..]].concat())
            },
            "run the newer weir",
        ),
        (|_| None, "is missing"),
    ];
    std::thread::scope(|scope| {
        for (folder, (damage, expected)) in
            ["commits", "staged", "log"].into_iter().flat_map(|folder| damages.map(|damage| (folder, damage)))
        {
            scope.spawn(move || {
                let project = from_fixture();
                let file = first_in(&project, folder);
                let whole = fs::read(&file).unwrap();
                damage(&whole).map_or_else(|| fs::remove_file(&file), |bytes| fs::write(&file, bytes)).unwrap();
                let stderr = project.run_to_end(&[]).expect(1).stderr;
                assert_contains(&stderr, expected);
                let named =
                    if folder == "commits" && expected == "is missing" { file.parent().unwrap() } else { &file };
                assert_contains(&stderr, named.strip_prefix(project.path("")).unwrap().to_str().unwrap());

                fs::write(&file, whole).unwrap();
                project.run_to_end(&[]).expect(0);
                assert_each_once(&ids(&rows_in(&project.path("out"))), 120);
            });
        }
    });
}

#[test]
fn a_user_can_give_up_a_block_that_is_lost() {
    let project = from_fixture();
    let file = first_in(&project, "log");
    fs::remove_file(&file).unwrap();
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "by creating the empty file");
    fs::write(format!("{}.skip", file.display()), "").unwrap();
    assert_contains(&project.run_to_end(&[]).expect(0).stderr, "its records are given up");
    assert_eq!(rows_in(&project.path("out")).len(), 110);
}

#[test]
fn another_jobs_checkpoint_and_an_edit_that_would_strand_data_are_refused() {
    let project = from_fixture();
    let spec = fixture_job("127.0.0.1:1");
    project.write("job.yaml", manifest("other", spec.clone()).to_string());
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "belongs to the job default/job, not to default/other");

    let mut renamed = spec.clone();
    renamed["sinks"][0]["name"] = json!("new");
    project.edit(renamed);
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "holds output for the exactly-once file sink `out`");

    let mut removed = spec;
    removed["sources"].as_array_mut().unwrap().pop();
    removed["steps"][0]["sql"] = json!("SELECT id FROM numbers");
    project.edit(removed);
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "holds records of the source `lines`");
}

fn archive(generator: Value) -> Value {
    json!({
        "batchInterval": "50ms",
        "sources": [{"name": "rows", "generator": generator}],
        "sinks": [{"name": "out", "from": "rows", "file": {"path": "out", "rollInterval": "100ms"}}],
        "checkpoint": {"path": "state", "interval": "50ms"},
    })
}

#[test]
fn an_idle_job_writes_nothing() {
    let project = Project::new(archive(json!({"count": 50})));
    let _run = project.start(&[]);
    wait("all to be published and swept", || {
        rows_in(&project.path("out")).len() == 50 && all_files(&project.path("state")).len() == 2
    });
    let files = all_files(&project.path("state"));
    let batches = project.metric(&["weir_batch_processing_seconds_count"]);
    wait("many more batches", || project.metric(&["weir_batch_processing_seconds_count"]) > batches + 60.0);
    assert_eq!(all_files(&project.path("state")), files);
}

#[test]
fn a_volume_that_goes_away_is_named_and_waited_for() {
    let project = Project::new(archive(json!({"count": 3_000, "rate": 1_000})));
    let mut run = project.start(&["--until-idle"]);
    wait("some output", || !rows_in(&project.path("out")).is_empty());
    fs::rename(project.path("state"), project.path("away")).unwrap();
    project.wait_for_trouble("check that the volume is mounted");
    fs::rename(project.path("away"), project.path("state")).unwrap();
    run.end().expect(0);
    assert_each_once(&ids(&rows_in(&project.path("out"))), 3_000);
}

#[test]
fn a_second_driver_takes_the_checkpoint_and_the_first_stops() {
    let mut project = Project::new(archive(json!({"count": 4_000, "rate": 1_000})));
    let mut first = project.start(&[]);
    wait("some output", || !rows_in(&project.path("out")).is_empty());
    project.address = crate::support::free_address();
    project.run_to_end(&[]).expect(0);
    first.signal("TERM");
    first.end();
    assert_each_once(&ids(&rows_in(&project.path("out"))), 4_000);
}

#[test]
fn logged_blocks_outlive_their_reader_and_their_driver() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let source = json!({"name": "rows", "socket": {"address": listener.local_addr().unwrap().to_string()}, "format": "Json", "schema": "id BIGINT"});
    let spec = json!({
        "batchInterval": "1h",
        "sources": [source],
        "sinks": [{"name": "out", "from": "rows", "file": {"path": "out"}}],
        "checkpoint": {"path": "state", "writeAheadLog": true},
        "backpressure": {"enabled": false},
    });
    let mut pods = Pods::start(spec, 1);
    for id in 0..3 {
        let before = all_files(&pods.project.path("state/log"));
        let (mut connection, _) = listener.accept().unwrap();
        writeln!(connection, "{{\"id\": {id}}}").unwrap();
        wait("a logged block", || all_files(&pods.project.path("state/log")).iter().any(|file| !before.contains(file)));
        pods.destroy_reader(&pods.names()[0]);
        if id == 1 {
            pods.driver.kill();
            pods.replace_driver();
        }
        pods.add_reader();
        pods.wait_for_readers();
    }
    pods.driver.drain();
    assert_each_once(&ids(&rows_in(&pods.project.path("out"))), 3);
    assert_eq!(all_files(&pods.project.path("state/log")), Vec::<PathBuf>::new());
}

#[test]
fn the_stores_size_stays_flat_over_ten_thousand_batches() {
    use weir_checkpoint::{
        Checkpoint,
        commit::{Commit, Consumed, Identity, Ledger, Part, Progress, RollPolicy, Verdict},
        layout, store,
    };
    use weir_protocol::{Millis, Timestamp, Troubles, wire::BlockId};
    // Memory spares 60,000 syncs, which are not what is measured.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let checkpoint = Checkpoint::new(
        store::open(folder.path().to_str().unwrap(), &Default::default()).unwrap(),
        Troubles::default(),
    );
    let origin = Commit::origin(Identity { id: "id".into(), namespace: "default".into(), name: "job".into() });
    let policy = RollPolicy {
        connector: "file".into(),
        interval: Millis::seconds(9),
        size: u64::MAX,
        order: weir_checkpoint::commit::Order::Any,
        stages_rows: false,
    };
    let (mut ledger, mut commit) =
        Ledger::begin(origin, "writer", Default::default(), [("out".into(), policy)].into(), Timestamp::UNIX_EPOCH);
    let mut sizes = Vec::new();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        for batch in 1..=10_000 {
            assert_eq!(checkpoint.commit(&commit).await, Verdict::Committed);
            ledger.confirm(commit.clone());
            let published: Vec<u64> = ledger.publishable().iter().map(|(_, delivery)| delivery.sequence).collect();
            published.into_iter().for_each(|sequence| ledger.published(sequence));
            checkpoint.sweep(ledger.committed()).await;
            if batch % 1_000 == 0 {
                sizes.push(all_files(folder.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>());
            }
            let now = Timestamp(batch as i64 * 1_000);
            let file = layout::staged(1, batch);
            let block = BlockId { source: "in".into(), incarnation: "a".into(), sequence: batch - 1 };
            checkpoint.write(&layout::block(layout::LOG, &block), vec![0; 500].into()).await;
            checkpoint.write(&file, vec![0; 500].into()).await;
            let progress =
                Progress { blocks: [("a".into(), Consumed { next: batch, at: now })].into(), ..Progress::default() };
            let part = Part { file, rows: 1, bytes: 500, lane: 0, staged_at: now, commit: 0 };
            ledger.record(batch, now, [("in".into(), progress)].into(), vec![("out".into(), part)]);
            commit = ledger.propose(now, false);
        }
    });
    assert!(sizes.iter().all(|size| *size < sizes[0] + 100), "{sizes:?}");
}

#[test]
fn the_positions_of_many_files_lie_beside_the_commit_which_stays_small() {
    let project = Project::new(json!({
        "backpressure": {"enabled": false},
        "sources": [{"name": "rows", "file": {"path": "in"}, "format": "Json", "schema": "id BIGINT"}],
        "sinks": [{"name": "out", "from": "rows", "file": {"path": "out"}}],
        "checkpoint": {"path": "state"},
    }));
    let mut baselines = Vec::new();
    for (first, end) in [(0, 1_100), (1_100, 1_110), (1_110, 2_200)] {
        (first..end).for_each(|id| project.write(&format!("in/{id}"), json!({"id": id}).to_string()));
        project.run_to_end(&[]).expect(0);
        assert_each_once(&ids(&rows_in(&project.path("out"))), end);
        assert!(fs::metadata(first_in(&project, "commits")).unwrap().len() < 5_000);
        baselines.extend(all_files(&project.path("state/positions")));
    }
    assert!(matches!(&baselines[..], [first, second, third] if first == second && second != third), "{baselines:?}");

    fs::remove_file(&baselines[2]).unwrap();
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, ".positions is missing; restore it");
}
