//! The sinks `delta` and `iceberg`, judged by delta-rs, pyiceberg and Iceberg's Java library.

mod catalog;
mod existing;
pub mod history;
mod rolls;
mod stored;
mod upserts;
mod values;

use serde_json::{Value, json};

use crate::support::{assert_contains, assert_each_once, process::Project, tables::Table};

/// Writes the query over the source `rows` to each table.
fn job(source: Value, sql: &str, tables: &[Table]) -> Value {
    let mut spec = json!({
        "batchInterval": "100ms",
        "backpressure": {"minRate": 100_000},
        "sources": [source],
        "steps": [{"name": "result", "sql": sql}],
        "sinks": tables.iter().map(|table| table.sink("result")).collect::<Vec<_>>(),
        "checkpoint": {"path": "state", "interval": "100ms"},
    });
    spec["sources"][0]["name"] = json!("rows");
    spec
}

fn counting(count: i64) -> Value {
    json!({"generator": {"count": count}})
}

fn json_files(schema: &str) -> Value {
    json!({"file": {"path": "in"}, "format": "Json", "schema": schema})
}

/// For a generator that was stopped. It deals its ids to 64 partitions, each of which may have come further than another.
#[track_caller]
pub fn assert_none_lost_or_doubled(sorted_ids: &[i64]) {
    assert!(sorted_ids.len() > 64);
    for partition in 0..64 {
        let own: Vec<i64> = sorted_ids.iter().filter(|id| *id % 64 == partition).map(|id| id / 64).collect();
        assert_each_once(&own, own.len().max(1) as i64);
    }
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn what_cannot_be_written_is_refused_before_the_job_runs() {
    let delta = |more: Value| json!({"delta": with(json!({"path": "t"}), more)});
    let iceberg =
        |more: Value| json!({"iceberg": with(json!({"catalog": "http://127.0.0.1:9", "table": "a.b"}), more)});
    for (select, sink, cause) in [
        ("id AS \"a b\"", delta(json!({})), "rename it with AS"),
        ("id, id AS \"ID\"", iceberg(json!({})), "but for case"),
        ("named_struct('a', id) AS a, id AS \"a.a\"", iceberg(json!({})), "two fields named `a.a`"),
        ("id, time - time AS took", delta(json!({})), "no type for `took`"),
        ("id, NULL AS nothing", iceberg(json!({})), "no type for `nothing`"),
        ("id", delta(json!({"partitionBy": ["id"]})), "takes every column"),
        ("id, time", delta(json!({"partitionBy": ["day(time)"]})), "has no column `day(time)`"),
        ("id, time", iceberg(json!({"partitionBy": ["day(id)"]})), "cannot partition by day(id)"),
        ("id, time", iceberg(json!({"partitionBy": ["bucket(0, id)"]})), "partitionBy[0]: use a column"),
        ("id, time", iceberg(json!({"partitionBy": ["day(time)", "hour(time)"]})), "keep the finer one"),
        ("CAST(id AS DOUBLE) AS x", iceberg(json!({"upsertKey": ["x"]})), "cannot be part of upsertKey"),
        ("id", iceberg(json!({"table": "b"})), "a namespace and a name"),
        ("id", iceberg(json!({"properties": {"s3.endpiont": "x"}})), "s3.endpoint"),
        ("id", with(delta(json!({})), json!({"delivery": "AtLeastOnce"})), "always ExactlyOnce"),
    ] {
        let mut spec = job(counting(1), &format!("SELECT {select} FROM rows"), &[]);
        spec["sinks"] = json!([with(json!({"name": "out", "from": "result"}), sink)]);
        assert_contains(&Project::new(spec).weir(&["validate", "job.yaml"]).expect(2).stderr, cause);
    }
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}
