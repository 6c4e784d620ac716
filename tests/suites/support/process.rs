//! Child processes that end with their test, and a folder to run weir in.

use std::{
    fs::{self, File},
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Arc,
};

use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;
use weir_checkpoint::store::{self, Store};
use weir_protocol::JobKey;

use super::{free_address, http, json_lines, limits::Cgroup, manifest, repository, until, wait};

pub const WEIR: &str = env!("CARGO_BIN_EXE_weir");

pub struct Process {
    child: Child,
    logs: TempDir,
    _cgroup: Option<Cgroup>,
}

/// A process that has exited.
pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let log = |name| File::create(logs.path().join(name)).unwrap();
        let child = command.stdin(Stdio::null()).stdout(log("out")).stderr(log("err")).spawn().unwrap();
        Self { child, logs, _cgroup: None }
    }

    /// The kernel kills it past this much memory.
    pub fn spawn_confined(command: &Command, mebibytes: u64) -> Self {
        let cgroup = Cgroup::with_limit(mebibytes);
        let mut process = Self::spawn(&mut cgroup.confine(command));
        process._cgroup = Some(cgroup);
        process
    }

    pub fn server(arguments: &[&str]) -> Self {
        Self::spawn(Command::new(repository("tests/testbed/servers")).args(arguments))
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).unwrap()).into_owned()
    }

    pub fn stdout(&self) -> String {
        self.log("out")
    }

    pub fn stderr(&self) -> String {
        self.log("err")
    }

    pub fn signal(&mut self, name: &str) {
        if self.is_running() {
            Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.child.id())]).status().unwrap();
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn private_mebibytes(&self) -> u64 {
        weir_protocol::process::private_bytes(self.id()).unwrap() >> 20
    }

    /// It is known until [`Self::is_running`] has seen the process end.
    pub fn cpu_seconds(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let ticks = status.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn end(&mut self) -> Ended {
        let status = until("a process to exit", || self.child.try_wait().unwrap());
        Ended { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Asks for a drain, and expects it to succeed.
    #[track_caller]
    pub fn drain(&mut self) -> Ended {
        self.signal("TERM");
        self.end().expect(0)
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait(text, || self.stderr().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- process {}:\n{}", self.child.id(), lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self
    }

    /// Without the lines of the manifest that each shows.
    pub fn errors(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| !line.starts_with(' ')).collect()
    }

    pub fn rows(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

/// A job in a folder of its own. Relative paths in the job lie there.
pub struct Project {
    folder: TempDir,
    /// Where the job that was started last serves.
    pub address: SocketAddr,
}

impl Project {
    pub fn new(spec: Value) -> Self {
        let project = Self { folder: tempfile::tempdir().unwrap(), address: free_address() };
        project.edit(spec);
        project
    }

    pub fn edit(&self, spec: Value) {
        self.write("job.yaml", manifest("job", spec).to_string());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file appears whole.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(".new"), contents).unwrap();
        fs::rename(self.path(".new"), self.path(name)).unwrap();
    }

    /// In the folder `key`, for the job's separate processes.
    pub fn write_key(&self, key: &JobKey) {
        key.files().for_each(|(name, pem)| self.write(&format!("key/{name}"), pem));
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(WEIR);
        command.current_dir(self.folder.path()).env("TMPDIR", self.folder.path()).env("NO_PROXY", "*").args(arguments);
        command
    }

    pub fn weir(&self, arguments: &[&str]) -> Ended {
        Process::spawn(&mut self.command(arguments)).end()
    }

    pub fn start(&self, flags: &[&str]) -> Process {
        Process::spawn(self.command(&["run", "job.yaml", "--listen", &self.address.to_string()]).args(flags))
    }

    /// Runs under a wall clock of its own, which [`Self::set_clock`] steps.
    pub fn command_with_clock(&self, arguments: &[&str]) -> Command {
        let source = repository("tests/suites/support/clock.c");
        let library = self.path("clock.so");
        assert!(
            Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status().unwrap().success()
        );
        self.set_clock(0);
        let mut command = self.command(arguments);
        command.env("LD_PRELOAD", library).env("WEIR_TEST_CLOCK", self.path("clock"));
        command
    }

    pub fn set_clock(&self, seconds_ahead: i64) {
        self.write("clock", seconds_ahead.to_string());
    }

    pub fn run_to_end(&self, flags: &[&str]) -> Ended {
        self.start(&[&["--until-idle"], flags].concat()).end()
    }

    /// The sum of the series whose name and labels hold all of `parts`; 0 while there is none.
    pub fn metric(&self, parts: &[&str]) -> f64 {
        http::sum_of_series(&http::get(self.address, "/metrics").unwrap_or_default(), parts)
    }

    pub fn api(&self, name: &str) -> Value {
        http::get_json(self.address, &format!("/api/{name}"))
    }

    #[track_caller]
    pub fn wait_for_trouble(&self, text: &str) {
        wait(text, || self.api("status")["troubles"].to_string().contains(text));
    }
}

/// A MinIO with the bucket `weir`.
pub struct Minio {
    pub address: SocketAddr,
    _process: Process,
    _folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        let address = free_address();
        let folder = tempfile::tempdir().unwrap();
        let process = Process::server(&["minio", folder.path().join("data").to_str().unwrap(), &address.to_string()]);
        wait("MinIO", || http::get(address, "/minio/health/cluster").is_some());
        Self { address, _process: process, _folder: folder }
    }

    fn bucket(&self) -> Arc<dyn Store> {
        store::open("s3://weir", &serde_json::from_value(super::s3_options(self.address)).unwrap()).unwrap()
    }

    pub fn put(&self, name: &str, contents: Vec<u8>) {
        assert!(Runtime::new().unwrap().block_on(self.bucket().create(name, contents.into())).unwrap());
    }

    pub fn has(&self, name: &str) -> bool {
        Runtime::new().unwrap().block_on(self.bucket().exists(name)).unwrap()
    }
}
