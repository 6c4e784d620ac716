//! A job as separate driver, executor and receiver processes, as its pods would run it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    free_address,
    process::{Process, Project},
    proxy::Proxy,
    wait,
};

pub struct Reader {
    pub executor: Process,
    pub receiver: Process,
}

pub struct Pods {
    pub driver: Process,
    pub readers: BTreeMap<String, Reader>,
    /// Leads new connections to the newest driver.
    service: Proxy,
    made: usize,
    pub project: Project,
}

impl Pods {
    pub fn start(spec: Value, readers: usize) -> Self {
        let mut project = Project::new(spec);
        let service = Proxy::start(free_address());
        project.write_key(&weir_protocol::JobKey::generate().unwrap());
        let mut pods =
            Self { driver: start_driver(&mut project, &service), readers: BTreeMap::new(), service, made: 0, project };
        (0..readers).for_each(|_| pods.add_reader());
        pods.wait_for_readers();
        pods
    }

    /// Returns the old driver, as it is.
    pub fn replace_driver(&mut self) -> Process {
        std::mem::replace(&mut self.driver, start_driver(&mut self.project, &self.service))
    }

    pub fn add_reader(&mut self) {
        self.made += 1;
        let name = format!("reader-{}", self.made);
        self.readers.insert(
            name.clone(),
            Reader { executor: self.container("executor", &name), receiver: self.container("receiver", &name) },
        );
    }

    pub fn container(&self, role: &str, reader: &str) -> Process {
        let driver = self.service.address.to_string();
        let mut command =
            self.project.command(&[role, "job.yaml", "--driver", &driver, "--reader", reader, "--scratch", reader]);
        command.args(["--key", "key", "--listen", "127.0.0.1:0"]).args(if role == "executor" {
            &["--rpc", "127.0.0.1:0"][..]
        } else {
            &[]
        });
        Process::spawn(&mut command)
    }

    /// As the kubelet does it: the sidecar is told only once the executor has gone.
    pub fn drain_reader(&mut self, name: &str) {
        let mut reader = self.readers.remove(name).unwrap();
        reader.executor.drain();
        reader.receiver.drain();
    }

    /// The pod's volume goes with it.
    pub fn destroy_reader(&mut self, name: &str) {
        self.readers.remove(name).unwrap();
        let _ = std::fs::remove_dir_all(self.project.path(name));
    }

    pub fn names(&self) -> Vec<String> {
        self.readers.keys().cloned().collect()
    }

    #[track_caller]
    pub fn wait_for_readers(&self) {
        wait("the readers to join", || self.project.api("status")["readers"] == self.readers.len());
    }
}

fn start_driver(project: &mut Project, service: &Proxy) -> Process {
    let rpc = free_address();
    project.address = free_address();
    service.point_at(rpc);
    Process::spawn(&mut project.command(&[
        "driver",
        "job.yaml",
        "--key=key",
        "--listen",
        &project.address.to_string(),
        "--rpc",
        &rpc.to_string(),
    ]))
}
