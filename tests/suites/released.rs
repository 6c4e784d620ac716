//! What was written against the first release, or stored by it, keeps working. Nothing in `tests/released` may change.

use std::fs;

use weir_crds::manifest;
use weir_engine::script::Script;

use crate::{
    manifests::check_examples,
    steps::{block_on, parsed},
    support::{all_files, json_lines, repository},
};

#[test]
fn its_examples_are_valid_and_run() {
    check_examples(&repository("tests/released"));
}

#[test]
fn its_connector_compiles_and_runs() {
    countdown::main().unwrap();
}

#[path = "../released/countdown.rs"]
mod countdown;

/// A window finds its stored columns by the text of their expressions, which a new DataFusion might print otherwise.
/// `expected.jsonl` is the first release's answer for all the rows.
#[test]
fn its_windows_are_found_under_their_stored_names() {
    let folder = repository("tests/released/stored-names");
    let rows = |file: &str| json_lines(&fs::read_to_string(folder.join(file)).unwrap());
    let job = parsed(manifest::read(&fs::read(folder.join("job.yaml")).unwrap(), "job.yaml").unwrap()["spec"].take());
    block_on(|| async {
        let mut script = Script::start(job, 2).await.unwrap();
        fs::remove_dir_all(script.checkpoint_path()).unwrap();
        for file in all_files(&folder.join("checkpoint")) {
            let copy = script.checkpoint_path().join(file.strip_prefix(folder.join("checkpoint")).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        script.crash(2).await.unwrap();
        let batch = script.enter(1_000, true, [("a".to_owned(), rows("later.jsonl"))].into()).await.unwrap();
        let emitted = script.run(batch.last()).await.unwrap();
        let output: Vec<String> = emitted.into_iter().flat_map(|emitted| emitted.rows).collect();
        assert_eq!(json_lines(&output.join("\n")), rows("expected.jsonl"));
    });
}
