//! The workload that fills a Delta table.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    broker::{Broker, Topic},
    data::Answer,
    engine::Engine,
    measure::{self, Figures, PATIENCE},
    workload::{Task, Topics, Workload},
};

/// `visits` are the events of each user.
pub fn measure(
    broker: &Broker,
    engine: Engine,
    (input, records): (&Topic<'_>, u64),
    visits: &Answer,
) -> Result<Figures> {
    let mut running = engine.start(&Task { workload: Workload::Delta, topics: Topics::new(broker, input, input) })?;
    let table = running.folder().join("table");
    let figures = measure::work_off(&mut running, records, |running| {
        let began = Instant::now();
        while committed(&table)?.1 < records {
            running.records()?;
            ensure!(began.elapsed() < PATIENCE, "its rows do not reach the table:\n{}", running.log());
            sleep(Duration::from_millis(100));
        }
        Ok(Figures::new())
    })?;
    ensure!(count_visits(&table)? == *visits, "the answer is wrong");
    Ok(figures)
}

/// The files that the log adds, and their rows.
fn committed(table: &Path) -> Result<(Vec<String>, u64)> {
    let (mut files, mut rows) = (Vec::new(), 0);
    let commits =
        (0..).map_while(|version: u64| fs::read_to_string(table.join(format!("_delta_log/{version:020}.json"))).ok());
    for line in commits.collect::<Vec<_>>().iter().flat_map(|commit| commit.lines()) {
        let add = &serde_json::from_str::<Value>(line)?["add"];
        let Some((path, stats)) = add["path"].as_str().zip(add["stats"].as_str()) else { continue };
        files.push(path.to_owned());
        rows += serde_json::from_str::<Value>(stats)?["numRecords"].as_u64().context("a file has no count")?;
    }
    Ok((files, rows))
}

fn count_visits(table: &Path) -> Result<Answer> {
    let files = committed(table)?.0.join("', '");
    let query = format!("SELECT user_id, count(event_time) FROM read_parquet(['{files}']) GROUP BY 1");
    let mut duckdb = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../testbed/servers"));
    let output =
        duckdb.args(["duckdb", "-csv", "-noheader", "-c", &query]).current_dir(table).stdin(Stdio::null()).output()?;
    ensure!(output.status.success(), "DuckDB has failed: {}", String::from_utf8_lossy(&output.stderr));
    let count =
        |line: &str| line.split_once(',').and_then(|(user, count)| Some((user.to_owned(), count.parse().ok()?)));
    String::from_utf8(output.stdout)?.lines().map(|line| count(line).context("DuckDB's line is no count")).collect()
}
