//! `dialect: Spark`, against the answers that `tests/spark/record.py` has recorded from Spark.

mod answers;
mod functions;
mod jobs;
mod stored;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use weir_crds::{Job, Place, Setting};
use weir_engine::script::Script;

use crate::{
    steps::{block_on, job},
    support::{all_files, json_lines, manifest, repository},
};

#[derive(Clone, Debug, Deserialize)]
struct Case {
    sql: String,
    /// Both are missing where Spark gives an error.
    types: Option<Vec<String>>,
    rows: Option<Vec<Value>>,
    /// Spark takes it, and weir does not.
    #[serde(skip)]
    is_refused: bool,
    #[serde(skip)]
    is_everyday: bool,
}

fn recorded(name: &str) -> String {
    std::fs::read_to_string(repository("tests/spark").join(name)).unwrap()
}

fn cases() -> Vec<Case> {
    let answers = json_lines(&recorded("answers.jsonl")).into_iter().map(|case| serde_json::from_value(case).unwrap());
    let answers: BTreeMap<String, Case> = answers.map(|case: Case| (case.sql.clone(), case)).collect();
    let mut cases = Vec::new();
    for file in all_files(&repository("tests/spark/queries")) {
        for line in std::fs::read_to_string(&file).unwrap().lines().filter(|line| !line.starts_with("--")) {
            let written = line.trim_start_matches("refused: ");
            let case = answers.get(written).or(answers.get(&format!("SELECT id, {written} AS v FROM t")));
            let case = case.unwrap_or_else(|| panic!("no answer is recorded for {line}")).clone();
            cases.push(Case { is_refused: written != line, is_everyday: file.ends_with("everyday.sql"), ..case });
        }
    }
    cases
}

/// A step for each query, with these further fields, over the source `t`.
fn spec(dialect: Option<&str>, fields: &Value, queries: &[&str]) -> Value {
    let input: Value = serde_json::from_str(&recorded("input.json")).unwrap();
    let names: Vec<String> = (0..queries.len()).map(|index| format!("q{index}")).collect();
    let step = |(name, sql): (&String, &&str)| {
        let mut step = fields.clone();
        (step["name"], step["sql"]) = (json!(name), json!(sql));
        step
    };
    let outputs: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut spec = job(input["schema"].as_str().unwrap(), names.iter().zip(queries).map(step).collect(), &outputs);
    spec["sources"][0]["name"] = json!("t");
    spec["dialect"] = json!(dialect);
    spec
}

fn checked(spec: Value) -> Result<Job, String> {
    let setting = Setting { place: Place::ThisMachine, environment: None, streams: weir_engine::check_plans };
    Job::parse(&manifest("job", spec), setting).map_err(|faults| faults.to_string())
}

/// Each step's rows, with its changes added up, after the input has come in so many batches.
fn run(job: &Job, batches: usize, readers: usize) -> Result<Vec<Vec<Value>>, String> {
    let input: Value = serde_json::from_str(&recorded("input.json")).unwrap();
    let input = input["rows"].as_array().unwrap();
    let mut result = Ok(vec![Vec::new(); job.spec.steps.len()]);
    block_on(|| async {
        let mut script = Script::start(job.clone(), readers).await.unwrap();
        for (batch, rows) in (1..).zip(input.chunks(input.len() / batches)) {
            let entered = script.enter(batch * 1_000, true, [("t".to_owned(), rows.to_vec())].into()).await.unwrap();
            match (script.run(entered).await, &mut result) {
                (Ok(emitted), Ok(all)) => emitted.into_iter().for_each(|emitted| {
                    add(&mut all[emitted.sink[1..].parse::<usize>().unwrap()], json_lines(&emitted.rows.join("\n")));
                }),
                (failure, _) => return result = Err(failure.unwrap_err().to_string()),
            }
            script.commit().await;
        }
    });
    result
}

fn add(rows: &mut Vec<Value>, changes: Vec<Value>) {
    for mut row in changes {
        match row.as_object_mut().unwrap().remove("_diff") {
            Some(diff) if diff == -1 => {
                _ = rows.swap_remove(rows.iter().position(|known| *known == row).expect("it never came"))
            }
            _ => rows.push(row),
        }
    }
}

/// In any order.
fn are_same(found: &[Value], expected: &[Value]) -> bool {
    let mut rest: Vec<&Value> = found.iter().collect();
    let take =
        |row: &Value| rest.iter().position(|found| is_same(found, row)).map(|place| rest.swap_remove(place)).is_some();
    found.len() == expected.len() && expected.iter().all(take)
}

/// Python has a FLOAT with the digits of a DOUBLE, and the last digits of a sum of floats depend on its order.
fn is_same(found: &Value, expected: &Value) -> bool {
    let time = |text: &str| {
        text.strip_suffix('Z')
            .filter(|time| time.contains('.'))
            .map(|time| time.trim_end_matches('0').trim_end_matches('.').to_owned() + "Z")
    };
    match (found, expected) {
        (Value::Number(a), Value::Number(b)) if b.is_f64() => {
            let (a, b) = (a.as_f64().unwrap(), b.as_f64().unwrap());
            (a - b).abs() <= 1e-12 * b.abs().max(1e-2) || f64::from(a as f32) == b
        }
        (Value::String(a), Value::String(b)) => {
            a == b || time(a).as_ref().unwrap_or(a) == time(b).as_ref().unwrap_or(b)
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && b.iter().all(|(name, b)| a.get(name).is_some_and(|a| is_same(a, b)))
        }
        _ => found == expected,
    }
}
