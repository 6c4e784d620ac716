//! Each engine's form of the queries, and DuckDB's answers.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::digest::{Digest, Tally};
use crate::workload::Topics;

pub const DUCKDB: &str = include_str!("../../nexmark/duckdb.sql");
pub const FLINK: &str = include_str!("../../nexmark/flink.sql");
pub const SPARK: &str = include_str!("../../nexmark/spark.sql");
const WEIR: &str = include_str!("../../nexmark/weir.yaml");

const PRICE_RANKS: [&str; 3] = ["price < 10000", "price >= 10000 AND price < 1000000", "price >= 1000000"];

pub struct Query {
    pub name: &'static str,
    /// Its columns, with commas between them.
    pub key: String,
    /// On one line.
    pub sql: String,
}

/// Each begins with a comment that has its name.
pub fn listed_in(file: &'static str) -> impl Iterator<Item = Query> {
    file.split("\n-- ").filter(|part| part.starts_with('q')).filter_map(|part| {
        let (heading, sql) = part.split_once('\n')?;
        let mut words = heading.split(' ');
        let name = words.next()?;
        Some(Query { name, key: words.collect::<Vec<_>>().join(", "), sql: expanded(sql).replace('\n', " ") })
    })
}

/// Writes out the long lists of counts that three queries share.
fn expanded(sql: &str) -> String {
    let counts = |what: &str, name: &str| {
        let ranks = PRICE_RANKS.iter().zip(1..);
        let ranks =
            ranks.map(|(condition, rank)| format!(", count({what}) FILTER (WHERE {condition}) AS {name}{rank}"));
        format!("count({what}) AS {name}{}", ranks.collect::<String>())
    };
    let distinct = format!("{}, {}", counts("DISTINCT bidder", "bidders"), counts("DISTINCT auction", "auctions"));
    sql.replace("{ranks}", &counts("*", "bids")).replace("{distinct}", &distinct)
}

#[derive(Deserialize)]
struct Jobs {
    schema: String,
    shared: Vec<Value>,
    queries: HashMap<String, serde_json::Map<String, Value>>,
}

/// Every setting that is not here is the default.
pub fn weir_spec(name: &str, topics: Topics<'_>, mode: &str) -> Result<Value> {
    let Jobs { schema, shared: mut steps, mut queries } = serde_saphyr::from_str(&expanded(WEIR))?;
    let mut step = queries.remove(name).with_context(|| format!("weir has no query {name}"))?;
    let mut sink = topics.sink();
    sink["delivery"] = json!("ExactlyOnce");
    sink["kafka"]["key"] = step.remove("key").into();
    step.insert("name".to_owned(), json!("result"));
    steps.push(step.into());
    Ok(json!({
        "sources": [topics.source(mode, &schema)],
        "tables": [{"name": "side", "file": {"path": "side.csv"}, "format": "Csv", "csv": {"header": false}, "schema": "key BIGINT, label STRING"}],
        "steps": steps,
        "sinks": [sink],
        "checkpoint": {"path": "checkpoint"},
    }))
}

pub struct Answer {
    pub columns: Vec<String>,
    pub digest: Digest,
}

/// `folder` has the events in `events.json`.
pub fn answers(folder: &Path, names: &[String]) -> Result<HashMap<String, Answer>> {
    let mut script = "SET autoinstall_known_extensions = false; CREATE TABLE events AS FROM 'events.json';".to_owned();
    for (kind, times) in
        [("person", &["date_time"][..]), ("auction", &["date_time", "expires"]), ("bid", &["date_time"])]
    {
        let times: Vec<String> = times.iter().map(|time| format!("CAST({time} AS TIMESTAMP) AS {time}")).collect();
        let rows = format!("SELECT unnest({kind}) FROM events WHERE {kind} IS NOT NULL");
        script += &format!("CREATE TABLE {kind} AS SELECT * REPLACE ({}) FROM ({rows});", times.join(", "));
    }
    for Query { name, sql, .. } in listed_in(DUCKDB).filter(|query| names.iter().any(|name| name == query.name)) {
        script += &format!("COPY ({sql}) TO '{name}.json';");
    }
    let mut duckdb = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../testbed/servers"));
    duckdb.args(["duckdb", "-bail", "-c", &script]).current_dir(folder).stdin(Stdio::null()).stdout(std::io::stderr());
    ensure!(duckdb.status()?.success(), "DuckDB has failed");
    let answer = |name: &String| {
        let answer =
            read_answer(&folder.join(format!("{name}.json"))).with_context(|| format!("the answer to {name}"))?;
        Ok((name.clone(), answer))
    };
    names.iter().map(answer).collect()
}

fn read_answer(file: &Path) -> Result<Answer> {
    let rows = || Ok::<_, std::io::Error>(BufReader::new(fs::File::open(file)?).split(b'\n'));
    let first: BTreeMap<String, Value> = serde_json::from_slice(&rows()?.next().context("it has no rows")??)?;
    let columns: Vec<String> = first.into_keys().collect();
    let mut tally = Tally::of(&columns);
    rows()?.try_for_each(|row| tally.add(None, Some(&row?)))?;
    fs::remove_file(file)?;
    let digest = tally.digest;
    Ok(Answer { columns, digest })
}
