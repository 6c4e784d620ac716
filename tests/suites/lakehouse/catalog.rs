//! Logging in to a catalog, and waiting for one.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::{assert_none_lost_or_doubled, counting, job};
use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids,
    process::Project,
    proxy::{Proxy, Weather},
    tables::Lake,
    wait,
};

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_token_or_a_credential_logs_in_and_a_wrong_one_is_named_and_not_shown() {
    // The servlet's own tokens end in the client's id.
    let lake = Lake::start(None, &["bearer=weir-client"]);
    let table = |name: &str, properties| lake.iceberg(name).with(json!({"properties": properties}));
    let token = json!({"token": "for-weir-client"});
    for (name, properties) in [("a", token.clone()), ("deep.down.b", json!({"credential": "weir-client:hunter22"}))] {
        Project::new(job(counting(5), "SELECT id FROM rows", &[table(name, properties)])).run_to_end(&[]).expect(0);
        assert_each_once(&ids(&table(name, token.clone()).call_java("rows")), 5);
    }
    for properties in [json!({}), json!({"token": "hunter22"}), json!({"credential": "other:hunter22"})] {
        let ended =
            Project::new(job(counting(5), "SELECT id FROM rows", &[table("a", properties)])).run_to_end(&[]).expect(1);
        assert_contains(&ended.stderr, "401 Unauthorized; check the token or the credential");
        assert!(!ended.stderr.contains("hunter22"));
    }

    // Its first token is refused, and the others are due for renewal at once.
    let (address, issued) = (free_address(), AtomicUsize::new(0));
    let server = http::Server::answering(address, move |_| {
        let (token, seconds) = if issued.fetch_add(1, SeqCst) == 0 { ("revoked", 3_600) } else { ("weir-client", 0) };
        (200, json!({"access_token": token, "expires_in": seconds}).to_string())
    });
    let properties =
        json!({"credential": "id:hunter22", "oauth2-server-uri": format!("http://{address}/"), "scope": "all"});
    Project::new(job(counting(5), "SELECT id FROM rows", &[table("c", properties)])).run_to_end(&[]).expect(0);
    assert!(server.accepted().len() > 4);
    assert_eq!(
        server.accepted()[0].body,
        "grant_type=client_credentials&client_secret=hunter22&client_id=id&scope=all"
    );
}

#[test]
#[ignore = "needs a catalog and readers: tests/run lakehouse"]
fn a_catalog_that_is_down_holds_the_job_back() {
    let lake = Lake::local();
    let proxy = Proxy::start(lake.catalog);
    let table = lake.iceberg("t");
    let behind = table.with(json!({"catalog": format!("http://{}", proxy.address), "rollInterval": "100ms"}));
    let project = Project::new(job(json!({"generator": {"rate": 1_000}}), "SELECT id FROM rows", &[behind]));
    proxy.set(Weather::Down);
    let mut run = project.start(&[]);
    project.wait_for_trouble("sink iceberg: the table shop.t: the catalog is unreachable");
    proxy.set(Weather::Clear);
    wait("a commit", || project.metric(&["weir_sink_records_total"]) > 0.0);

    proxy.set(Weather::Down);
    project.wait_for_trouble("the catalog is unreachable");
    wait("batches to wait", || project.metric(&["weir_scheduling_delay_seconds"]) > 2.0);
    let read = project.metric(&["weir_source_records_total"]);
    proxy.set(Weather::Clear);
    wait("the job to catch up", || project.metric(&["weir_sink_records_total"]) > read);
    run.drain();
    assert_none_lost_or_doubled(&ids(&table.rows()));
}
