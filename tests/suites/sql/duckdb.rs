//! The oracle.

use std::{fmt::Write, process::Command};

use serde_json::Value;

use super::{Input, sorted};
use crate::support::repository;

/// Each query's rows as sorted JSON texts.
pub fn answers(input: &Input, queries: &[impl AsRef<str>]) -> Vec<Vec<String>> {
    let mut script = "SET autoinstall_known_extensions = false; SET threads = 1;\n".to_owned();
    // In DuckDB 1.5, this rule can swap the columns of a PARTITION BY.
    script.push_str("SET disabled_optimizers = 'top_n_window_elimination';\n");
    let columns: Vec<&str> = input.schema.split(", ").filter_map(|column| column.split(' ').next()).collect();
    for (table, rows) in [("a", &input.a), ("b", &input.b)] {
        writeln!(script, "CREATE TABLE {table} ({});", input.schema).unwrap();
        for row in rows {
            let values: Vec<String> = columns.iter().map(|column| row[column].to_string().replace('"', "'")).collect();
            writeln!(script, "INSERT INTO {table} VALUES ({});", values.join(", ")).unwrap();
        }
    }
    for (index, query) in queries.iter().enumerate() {
        writeln!(script, "SELECT {index}, to_json(result) FROM ({}) AS result;", query.as_ref()).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let mut command = Command::new(repository("tests/testbed/servers"));
    let output =
        command.args(["duckdb", "-list", "-noheader", "-bail"]).stdin(file.reopen().unwrap()).output().unwrap();
    assert!(output.status.success(), "DuckDB: {}", String::from_utf8_lossy(&output.stderr));

    let mut answers: Vec<Vec<Value>> = vec![Vec::new(); queries.len()];
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        let (index, row) = line.split_once('|').unwrap();
        answers[index.parse::<usize>().unwrap()].push(serde_json::from_str(row).unwrap());
    }
    answers.into_iter().map(sorted).collect()
}
