//! A job as separate driver, executor and receiver processes, as its pods would run it.

use std::{collections::BTreeMap, net::SocketAddr, process::Command};

use serde_json::Value;

use super::{
    free_address,
    limits::Disk,
    process::{Process, Project},
    proxy::Proxy,
    wait,
};

/// For each container of confined pods, and for each reader's volume.
pub const MEMORY_MEBIBYTES: u64 = 256;
const DISK_MEBIBYTES: u64 = 64;
/// A confined executor listens here, and gives its peers the address of a proxy with the same port.
const BEHIND_PROXY: [u8; 4] = [127, 0, 0, 2];

pub struct Reader {
    pub executor: Process,
    pub receiver: Process,
    pub node: Option<Node>,
}

/// What a confined reader has around it.
pub struct Node {
    /// Carries all calls to its executor.
    pub network: Proxy,
    pub disk: Disk,
}

pub struct Pods {
    pub driver: Process,
    pub readers: BTreeMap<String, Reader>,
    /// Leads new connections to the newest driver.
    service: Proxy,
    made: usize,
    /// For each container.
    mebibytes: Option<u64>,
    has_nodes: bool,
    pub project: Project,
}

impl Pods {
    pub fn start(spec: Value, readers: usize) -> Self {
        Self::start_with(spec, readers, None, false)
    }

    /// Each container gets a cgroup, and each reader a [`Node`]. It needs root.
    pub fn start_confined(spec: Value, readers: usize) -> Self {
        Self::start_with(spec, readers, Some(MEMORY_MEBIBYTES), true)
    }

    /// Each container gets a cgroup of this size. It needs root.
    pub fn start_limited(spec: Value, readers: usize, mebibytes: u64) -> Self {
        Self::start_with(spec, readers, Some(mebibytes), false)
    }

    fn start_with(spec: Value, readers: usize, mebibytes: Option<u64>, has_nodes: bool) -> Self {
        let mut project = Project::new(spec);
        let service = Proxy::start(free_address());
        project.write_key(&weir_protocol::JobKey::generate().unwrap());
        let driver = spawn(driver_command(&mut project, &service), mebibytes);
        let mut pods = Self { driver, readers: BTreeMap::new(), service, made: 0, mebibytes, has_nodes, project };
        (0..readers).for_each(|_| pods.add_reader());
        pods.wait_for_readers();
        pods
    }

    /// Returns the old driver, as it is.
    pub fn replace_driver(&mut self) -> Process {
        let driver = spawn(driver_command(&mut self.project, &self.service), self.mebibytes);
        std::mem::replace(&mut self.driver, driver)
    }

    pub fn add_reader(&mut self) {
        self.made += 1;
        let name = format!("reader-{}", self.made);
        let node = self.has_nodes.then(|| {
            let address = free_address();
            let network = Proxy::start_at(address, (BEHIND_PROXY, address.port()).into());
            Node { network, disk: Disk::mount(self.project.path(&name), DISK_MEBIBYTES) }
        });
        let [executor, receiver] = ["executor", "receiver"].map(|role| self.container(role, &name, node.as_ref()));
        self.readers.insert(name, Reader { executor, receiver, node });
    }

    /// Starts the containers that have ended anew, and returns how many those are.
    pub fn restart_containers(&mut self) -> usize {
        let mut restarted = 0;
        for name in self.names() {
            let mut reader = self.readers.remove(&name).unwrap();
            for (role, process) in [("executor", &mut reader.executor), ("receiver", &mut reader.receiver)] {
                if !process.is_running() {
                    *process = self.container(role, &name, reader.node.as_ref());
                    restarted += 1;
                }
            }
            self.readers.insert(name, reader);
        }
        restarted
    }

    fn container(&self, role: &str, reader: &str, node: Option<&Node>) -> Process {
        let driver = self.service.address.to_string();
        let mut command =
            self.project.command(&[role, "job.yaml", "--driver", &driver, "--reader", reader, "--scratch", reader]);
        command.args(["--key", "key", "--listen", "127.0.0.1:0"]);
        match (role, node) {
            ("executor", None) => _ = command.arg("--rpc=127.0.0.1:0"),
            ("executor", Some(node)) => {
                let rpc = SocketAddr::from((BEHIND_PROXY, node.network.address.port()));
                command.args(["--rpc", &rpc.to_string(), "--advertise=127.0.0.1"]);
            }
            _ => {}
        }
        spawn(command, self.mebibytes)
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

fn spawn(mut command: Command, mebibytes: Option<u64>) -> Process {
    match mebibytes {
        Some(mebibytes) => Process::spawn_confined(&command, mebibytes),
        None => Process::spawn(&mut command),
    }
}

fn driver_command(project: &mut Project, service: &Proxy) -> Command {
    let rpc = free_address();
    project.address = free_address();
    service.point_at(rpc);
    let listen = project.address.to_string();
    project.command(&["driver", "job.yaml", "--key=key", "--listen", &listen, "--rpc", &rpc.to_string()])
}
