//! Azure on Azurite, and a stand-in for Google's storage where its client needs weir's help.

use std::{io::Write, net::TcpStream, process::Command};

use serde_json::{Value, json};
use weir_checkpoint::store;

use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids, json_lines, numbers,
    process::{Process, Project},
    repository, wait,
};

const AZURE_KEY: &str = "dGVzdGJlZC1zZWNyZXQ=";

#[tokio::test]
#[ignore = "needs Azurite: tests/run s3"]
async fn input_output_and_a_checkpoint_in_azure_are_exact_through_kills() {
    let (address, folder) = (free_address(), tempfile::tempdir().unwrap());
    let port = address.port().to_string();
    let _azurite = Process::server(&["azurite", folder.path().to_str().unwrap(), &port]);
    wait("Azurite", || TcpStream::connect(address).is_ok());
    let mut create = Command::new(repository("tests/testbed/azure-container"));
    Process::spawn(create.args([&port, "weir"])).end().expect(0);

    let options =
        json!({"endpoint": format!("http://{address}/testbed"), "account_name": "testbed", "access_key": AZURE_KEY});
    let container = store::open("az://weir", &serde_json::from_value(options.clone()).unwrap()).unwrap();
    let lines: String = numbers(0..6_000).map(|line| line + "\n").collect();
    assert!(container.create("in/a.jsonl", lines.into()).await.unwrap());
    let mut spec = json!({
        "batchInterval": "100ms",
        "backpressure": {"maxRate": 1_000},
        "sources": [{"name": "rows", "file": {"path": "az://weir/in", "options": options}, "format": "Json", "schema": "id BIGINT"}],
        "sinks": [{"name": "out", "from": "rows", "file": {"path": "az://weir/out", "options": options, "rollInterval": "200ms"}}],
        "checkpoint": {"path": "az://weir/state", "options": options, "interval": "100ms"},
    });
    let project = Project::new(spec.clone());
    for _ in 0..2 {
        let _killed = project.start(&["--readers", "2"]);
        wait("output", || project.metric(&["weir_sink_records_total"]) > 0.0);
    }
    project.run_to_end(&[]).expect(0);
    let mut rows = Vec::new();
    for file in container.list("out").await.unwrap() {
        rows.extend(json_lines(std::str::from_utf8(&container.read(&file).await.unwrap().unwrap()).unwrap()));
    }
    assert_each_once(&ids(&rows), 6_000);
    assert_eq!(container.list("state/commits").await.unwrap().len(), 1);

    spec["checkpoint"]["options"]["access_key"] = json!("aHVudGVyMg==");
    project.edit(spec);
    assert_contains(&project.run_to_end(&[]).expect(1).stderr, "check the bucket and the credentials");
}

/// Google unpacks an object with `Content-Encoding: gzip` for a client that does not ask for it as it is.
#[test]
fn a_federated_identity_reads_a_gzip_encoded_object_from_google() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(b"{\"id\": 1}\n").unwrap();
    let packed = packed.finish().unwrap();
    let address = free_address();
    let _google = http::Server::with_headers(address, move |request| {
        let plain = |status, body: String| (status, String::new(), body.into_bytes());
        let size = packed.len();
        match request.head.split(' ').nth(1).unwrap() {
            "/token" if request.body.contains("subject_token=from-the-pod") => {
                let token = json!({"access_token": "exchanged", "issued_token_type": "access_token", "token_type": "Bearer", "expires_in": 3_600});
                plain(200, token.to_string())
            }
            _ if !request.head.contains("authorization: bearer exchanged") => plain(401, String::new()),
            path if path.contains("list-type") => {
                let object = format!(
                    "<Key>in/a.jsonl</Key><Size>{size}</Size><LastModified>2026-01-31T09:00:00Z</LastModified>"
                );
                plain(200, format!("<ListBucketResult><Contents>{object}</Contents></ListBucketResult>"))
            }
            path if !path.ends_with("jsonl") => plain(404, String::new()),
            _ if !request.head.contains("accept-encoding: gzip") => plain(200, "{\"id\": 1}\n".to_owned()),
            _ => {
                let headers = "Content-Encoding: gzip\r\nLast-Modified: Sat, 31 Jan 2026 09:00:00 GMT\r\n".to_owned();
                let range = request.head.lines().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
                let Some((first, last)) = range else { return (200, headers, packed.clone()) };
                let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(size).min(size - 1));
                (206, format!("{headers}Content-Range: bytes {first}-{last}/{size}\r\n"), packed[first..=last].to_vec())
            }
        }
    });
    let options =
        json!({"google_base_url": format!("http://{address}"), "google_application_credentials": "account.json"});
    let project = Project::new(json!({
        "sources": [{"name": "rows", "file": {"path": "gs://weir/in", "options": options}, "format": "Json", "schema": "id BIGINT"}],
        "sinks": [{"name": "out", "from": "rows", "console": {}, "format": "Json"}],
    }));
    let account: Value = json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("http://{address}/token"), "credential_source": {"file": "token"},
    });
    project.write("account.json", account.to_string());
    project.write("token", "from-the-pod");
    let mut command = project.command(&["run", "job.yaml", "--until-idle"]);
    for variable in ["GCE_METADATA_HOST", "GCE_METADATA_IP"] {
        command.env(variable, address.to_string());
    }
    assert_eq!(Process::spawn(&mut command).end().expect(0).rows(), [json!({"id": 1})]);
}
