//! The dashboards, the alerts' metrics and the status page, on a job that runs.

use std::fs;

use super::*;
use crate::{page::rendered, support::all_files};

#[test]
#[ignore = "needs a cluster: tests/run cluster"]
fn every_panel_has_data_and_the_page_is_reached_by_port_forward() {
    let _release = Release::install(&[], false);
    let window = json!({"name": "digits", "window": {"length": "5s", "eventTime": "time"}, "sql": "SELECT id % 10 AS digit, count(*) AS n FROM rows GROUP BY digit"});
    let spec = json!({
        "sources": [{"name": "rows", "generator": {"rate": 2_000}}],
        "steps": [window],
        "sinks": [{"name": "out", "from": "digits", "console": {}}],
        "checkpoint": checkpoint(""),
        "backpressure": {"maxRate": 1_000},
        "readers": {"resources": {"limits": {"memory": "256Mi"}}},
    });
    apply("watched", &spec);
    wait_for_condition("watched", "Backpressured", "True", "");

    let variables = [("$namespace", JOBS), ("$job", "watched"), ("$__rate_interval", "20s")];
    let mut queries = Vec::new();
    for file in all_files(&repository("charts/weir/files/dashboards")) {
        let dashboard: Value = serde_json::from_str(&fs::read_to_string(file).unwrap()).unwrap();
        let targets =
            dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
        queries.extend(targets.map(|target| target["expr"].as_str().unwrap().to_owned()));
        let choices = dashboard["templating"]["list"].as_array().unwrap().iter();
        let choices = choices.filter_map(|variable| {
            variable["query"].as_str()?.strip_prefix("label_values(")?.strip_suffix(')')?.rsplit_once(", ")
        });
        queries.extend(choices.map(|(series, label)| format!("{series} and on ({label}) weir_readers")));
    }
    assert!(queries.len() > 40);
    let alerts = fs::read_to_string(repository("charts/weir/files/alerts.yaml")).unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    queries.extend(words.filter(|word| word.starts_with("weir_")).map(str::to_owned));
    for query in queries {
        let query = variables.iter().fold(query, |query, (name, value)| query.replace(name, value));
        wait(&query, || !prometheus(&query).is_empty());
    }

    let (address, _forward) = port_forward("service/watched-driver", 4040);
    let page = rendered(&format!("http://{address}/"));
    let verdict = "Records wait in rows, since the limit is at backpressure.maxRate.";
    for text in [verdict, &pod_names("watched", "reader")[0], "<td>rows, partition "] {
        assert_contains(&page, text);
    }
}
