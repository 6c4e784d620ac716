//! The throughput of a step that is a program.

use serde_json::json;

use crate::{
    developing::with_python::through,
    support::{process::Project, repository, wait},
};

const ROWS: i64 = 30_000_000;

#[test]
#[ignore = "measures: tests/run benchmark"]
fn rows_through_a_vectorised_function() {
    let script = repository("examples/distances.py").display().to_string();
    let points = "SELECT id, 3e0 * id AS x, 4e0 * id AS y FROM rows";
    let mut spec = through(&[&script], points, "id BIGINT, distance DOUBLE", ROWS);
    spec["backpressure"] = json!({"enabled": false});
    spec["batchInterval"] = json!("1s");
    spec["sinks"] = json!([{"name": "out", "from": "mine", "console": {"limit": 0}}]);
    let project = Project::new(spec);
    let _run = project.start(&[]);
    wait("every row", || project.metric(&["weir_source_records_total"]) == ROWS as f64);
    let seconds = project.metric(&["weir_batch_processing_seconds_sum"]);
    println!("measured: {:.1} million rows a second through pyarrow", ROWS as f64 / seconds / 1e6);
}
