//! The metadata of tables that weir has created, over many commits.

use std::time::Instant;

use crate::{
    lakehouse::{assert_none_lost_or_doubled, history::commit_often},
    support::{all_files, ids, tables::Lake, wait},
};

/// `WEIR_TEST_COMMITS` is how many.
#[test]
#[ignore = "a benchmark: tests/run benchmark"]
fn metadata_over_many_commits() {
    let commits: u64 = std::env::var("WEIR_TEST_COMMITS").map_or(10_000, |text| text.parse().unwrap());
    let lake = Lake::local();
    println!("| format | commits | files | MiB | ms a commit |\n| --- | --- | --- | --- | --- |");
    for (table, folder) in lake.both("t").into_iter().zip(["t/_delta_log", "iceberg/shop/t/metadata"]) {
        let (_project, mut run) = commit_often(std::slice::from_ref(&table));
        let files = || {
            all_files(&lake.folder.path().join(folder))
                .into_iter()
                .filter(|file| file.extension() != Some("crc".as_ref()))
        };
        // The name of each format's newest metadata begins with its number.
        let number =
            |file: std::path::PathBuf| file.file_name()?.to_str()?.split(['.', '-']).next()?.parse::<u64>().ok();
        let mut began = Instant::now();
        for mark in (250..=commits).step_by(250) {
            wait("commits", || files().filter_map(number).max() >= Some(mark));
            if mark % (commits / 4) == 0 {
                let bytes: u64 = files().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
                let each = std::mem::replace(&mut began, Instant::now()).elapsed() / (commits / 4) as u32;
                println!(
                    "| {} | {mark} | {} | {} | {} |",
                    table.kind(),
                    files().count(),
                    bytes >> 20,
                    each.as_millis()
                );
            }
        }
        run.drain();
        assert_none_lost_or_doubled(&ids(&table.rows()));
    }
}
