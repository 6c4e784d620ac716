//! Delta and Iceberg tables, as others' libraries see them.

use std::net::SocketAddr;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    free_address, http,
    process::{Minio, Process},
    s3_options, wait,
};

/// Iceberg's own REST servlet, and a folder for tables of both formats.
pub struct Lake {
    pub catalog: SocketAddr,
    pub minio: Option<Minio>,
    _server: Process,
    pub folder: TempDir,
}

impl Lake {
    pub fn local() -> Self {
        Self::start(None, &[])
    }

    pub fn on_s3() -> Self {
        Self::start(Some(Minio::start()), &[])
    }

    /// `properties` are the catalog's, as `KEY=VALUE`.
    pub fn start(minio: Option<Minio>, properties: &[&str]) -> Self {
        let (catalog, folder) = (free_address(), tempfile::tempdir().unwrap());
        let path = folder.path().display().to_string();
        let mut arguments = vec!["catalog".to_owned(), path.clone(), catalog.port().to_string()];
        match &minio {
            None => arguments.push(format!("file://{path}/iceberg")),
            Some(minio) => arguments.extend([
                "s3://weir/iceberg".to_owned(),
                format!("s3.endpoint=http://{}", minio.address),
                "s3.path-style-access=true".to_owned(),
            ]),
        }
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).chain(properties.iter().copied()).collect();
        let server = Process::server(&arguments);
        wait("the catalog", || std::net::TcpStream::connect(catalog).is_ok());
        http::get(catalog, "/v1/config");
        Self { catalog, minio, _server: server, folder }
    }

    pub fn delta(&self, name: &str) -> Table {
        Table(match &self.minio {
            None => json!({"delta": {"path": self.folder.path().join(name)}}),
            Some(minio) => {
                json!({"delta": {"path": format!("s3://weir/{name}"), "options": s3_options(minio.address)}})
            }
        })
    }

    pub fn iceberg(&self, name: &str) -> Table {
        let properties = self.minio.as_ref().map_or(json!({}), |minio| {
            json!({
                "s3.endpoint": format!("http://{}", minio.address), "s3.path-style-access": "true", "s3.region": "us-east-1",
                "s3.access-key-id": "testbed", "s3.secret-access-key": "testbed-secret",
            })
        });
        let catalog = format!("http://{}", self.catalog);
        Table(json!({"iceberg": {"catalog": catalog, "table": format!("shop.{name}"), "properties": properties}}))
    }

    pub fn both(&self, name: &str) -> [Table; 2] {
        [self.delta(name), self.iceberg(name)]
    }
}

/// A sink's connector.
#[derive(Clone)]
pub struct Table(Value);

impl Table {
    pub fn kind(&self) -> &'static str {
        if self.0["delta"].is_null() { "iceberg" } else { "delta" }
    }

    pub fn with(&self, settings: Value) -> Self {
        let mut table = self.clone();
        table.0[self.kind()].as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        table
    }

    /// It is named after its format.
    pub fn sink(&self, from: &str) -> Value {
        json!({"name": self.kind(), "from": from, self.kind(): self.0[self.kind()]})
    }

    /// Has delta-rs or pyiceberg do it.
    #[track_caller]
    pub fn call(&self, verb: &str, arguments: Value) -> Vec<Value> {
        Process::server(&["lakehouse", &self.0.to_string(), verb, &arguments.to_string()]).end().expect(0).rows()
    }

    /// Has Iceberg's Java library do it.
    #[track_caller]
    pub fn call_java(&self, verb: &str) -> Vec<Value> {
        by_id(Process::server(&["iceberg", &self.0.to_string(), verb]).end().expect(0).rows())
    }

    #[track_caller]
    pub fn rows(&self) -> Vec<Value> {
        by_id(self.call("rows", json!([])))
    }

    #[track_caller]
    pub fn describe(&self) -> Value {
        self.call("describe", json!([])).remove(0)
    }

    /// Compacts, and expires or checkpoints, as another engine would.
    #[track_caller]
    pub fn maintain(&self) {
        if self.kind() == "delta" {
            self.call("maintain", json!([]))
        } else {
            self.call_java("maintain")
        };
    }
}

fn by_id(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(|row| row["id"].as_i64());
    rows
}
