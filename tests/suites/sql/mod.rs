//! SQL gives the right rows, or is refused. The tests that ask DuckDB run in the suite `sql`.

mod answers;
mod comparisons;
mod continuous;
mod differential;
mod duckdb;
mod event_time;
mod generator;
mod nexmark;
mod state;
mod times;
mod warnings;

use serde_json::{Value, json};
use weir_crds::{Job, Place, Setting};
use weir_engine::script::{Portion, Script};

use crate::{
    steps::{block_on, job},
    support::{json_lines, manifest},
};

/// The rows of the sources `a` and `b` in one batch.
#[derive(Clone, Debug, Default)]
struct Input {
    schema: &'static str,
    a: Vec<Value>,
    b: Vec<Value>,
    /// Makes `b` a static table, whose joins run in another way.
    has_table: bool,
}

/// Each query's rows as sorted JSON texts, or why the job was refused or stopped. Each reader has part of the input.
fn run(input: &Input, queries: &[impl AsRef<str>], readers: usize) -> Result<Vec<Vec<String>>, String> {
    let names: Vec<String> = (0..queries.len()).map(|index| format!("q{index}")).collect();
    let steps = names.iter().zip(queries).map(|(name, sql)| json!({"name": name, "sql": sql.as_ref()}));
    let outputs: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut spec = job(input.schema, steps.collect(), &outputs);
    if input.has_table {
        spec["sources"].as_array_mut().unwrap().pop();
        let lines: String = input.b.iter().map(|row| format!("{row}\n")).chain(["\n".to_owned()]).collect();
        spec["tables"] = json!([{"name": "b", "inline": lines, "format": "Json", "schema": input.schema}]);
    }
    let setting = Setting { place: Place::ThisMachine, environment: None, streams: weir_engine::check_plans };
    let job = Job::parse(&manifest("job", spec), setting).map_err(|faults| faults.to_string())?;

    let mut portions = Vec::new();
    for (source, rows) in [("a", &input.a), ("b", &input.b)].into_iter().take(if input.has_table { 1 } else { 2 }) {
        portions.extend((0..readers).map(|reader| Portion {
            source: source.to_owned(),
            partition: reader.to_string(),
            rows: rows.iter().skip(reader).step_by(readers).cloned().collect(),
            unread: 0,
        }));
    }
    let mut result = Ok(Vec::new());
    block_on(|| async {
        let mut script = Script::start(job, readers).await.unwrap();
        let batch = script.enter_portions(1_000, true, portions).await.unwrap();
        result = script.run(batch).await.map_err(|failure| failure.to_string());
    });
    Ok(result?.into_iter().map(|emitted| sorted(json_lines(&emitted.rows.join("\n")))).collect())
}

fn sorted(rows: Vec<Value>) -> Vec<String> {
    let mut texts: Vec<String> = rows
        .into_iter()
        .map(|mut row| {
            row.sort_all_objects();
            row.to_string()
        })
        .collect();
    texts.sort();
    texts
}
