//! Values and files as other systems write them.

mod folders;
mod messages;
mod output;
mod parquet;
mod replaced;
mod text;

use serde_json::{Value, json};

use crate::support::process::{Ended, Project};

/// A job that prints its source as JSON. Unless the source has a connector, it reads the folder `in`.
fn printing(mut source: Value) -> Value {
    source["name"] = json!("rows");
    if source.get("kafka").is_none() && source.get("file").is_none() {
        source["file"] = json!({"path": "in"});
    }
    let sink = json!({"name": "out", "from": "rows", "console": {}, "format": "Json"});
    json!({"batchInterval": "50ms", "sources": [source], "sinks": [sink]})
}

fn read(source: Value, contents: impl AsRef<[u8]>) -> Ended {
    let project = Project::new(printing(source));
    project.write("in/a", contents);
    project.run_to_end(&[])
}

/// A job that prints a table, which reads the folder `in`.
fn printing_table(mut table: Value) -> Value {
    table["name"] = json!("fixed");
    table["file"] = json!({"path": "in"});
    json!({
        "batchInterval": "50ms",
        "sources": [{"name": "once", "generator": {"count": 1}}],
        "tables": [table],
        "steps": [{"name": "joined", "sql": "SELECT fixed.* FROM once CROSS JOIN fixed"}],
        "sinks": [{"name": "out", "from": "joined", "console": {}, "format": "Json"}],
    })
}

#[track_caller]
fn rows(ended: Ended) -> Value {
    json!(ended.expect(0).rows())
}
