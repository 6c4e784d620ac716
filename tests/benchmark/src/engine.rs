//! Starts an engine on a task, as processes of its own, and follows what they do and use.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde_json::{Value, json};
use tempfile::TempDir;
use weir_protocol::{JobKey, process};

use crate::{
    data,
    measure::PATIENCE,
    nexmark,
    workload::{Task, Workload},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Engine {
    /// A loop over rdkafka's `poll` that does nothing else
    Bare,
    WeirReceiver,
    WeirDirect,
    SparkStructured,
    SparkDstreams,
    Flink,
}

/// What a session prints once it has stopped a query.
const STOPPED: &str = "stopped\n";

/// Spark needs these of Java 17 and later.
const OPENED: [&str; 7] =
    ["java.lang", "java.lang.invoke", "java.nio", "java.net", "java.util", "sun.nio.ch", "sun.util.calendar"];

impl Engine {
    pub fn start(self, task: &Task<'_>) -> Result<Running> {
        let mut running = Running::new()?;
        match self {
            Self::WeirReceiver => return Running::weir(task.spec("Receiver"), 1),
            Self::WeirDirect => return Running::weir(task.spec("Direct"), 1),
            Self::Bare => running.spawn(Command::new(std::env::current_exe()?).args([
                "--broker",
                task.topics.broker,
                "--consume",
                task.topics.input,
            ]))?,
            Self::SparkStructured if task.workload == Workload::Delta => running.run_task("delta", "Delta", task)?,
            Self::SparkStructured => running.run_task("spark", "Structured", task)?,
            Self::SparkDstreams => running.run_task("spark", "DStreams", task)?,
            Self::Flink => running.run_task("flink", "Flink", task)?,
        }
        Ok(running)
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::SparkStructured | Self::SparkDstreams | Self::Flink)
    }
}

/// Fetches a peer's libraries once, and compiles its jobs. Returns its class path.
pub fn build_peer(peer: &str) -> Result<String> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers");
    let built = beside_this("peers")?.join(peer);
    let classes = format!("{0}:{0}/lib/*", built.display());
    let stamp = built.join("stamp");
    let mut files = vec![source.join("Task.java"), source.join("Query.java")];
    files.extend(fs::read_dir(source.join(peer))?.flatten().map(|entry| entry.path()));
    files.sort();
    let version = files.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    if fs::read_to_string(&stamp).is_ok_and(|known| known == version) {
        return Ok(classes);
    }
    let _ = fs::remove_dir_all(&built);
    let mut maven = Command::new("mvn");
    let mut javac = Command::new("javac");
    maven.args(["-q", "-B", "-gs"]).arg(source.join("settings.xml"));
    maven.args(["dependency:copy-dependencies", "-f"]).arg(source.join(peer).join("pom.xml"));
    maven.arg(format!("-DoutputDirectory={}/lib", built.display()));
    javac.args(["-proc:none", "-nowarn", "-cp", &classes, "-d"]).arg(&built);
    javac.args(files.iter().filter(|file| file.extension().is_some_and(|end| end == "java")));
    for mut command in [maven, javac] {
        ensure!(command.stdout(std::io::stderr()).status()?.success(), "cannot build the jobs for {peer}");
    }
    fs::write(stamp, version)?;
    Ok(classes)
}

/// Below the ports that the kernel hands out, so that no other socket gets it before the driver starts.
fn free_address() -> Result<SocketAddr> {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let ports = (0..1_000).map(|_| 30_000 + NEXT.fetch_add(1, Ordering::Relaxed) % 2_000);
    let mut free = ports.filter_map(|port| TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok());
    free.next().context("no port from 30000 to 31999 is free")
}

fn beside_this(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

/// Its processes are killed when it is dropped.
pub struct Running {
    /// For weir: the driver, and then each reader's.
    children: Vec<Child>,
    driver: Option<SocketAddr>,
    folder: TempDir,
    pub began_ms: i64,
}

impl Running {
    fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("ads.csv"), data::ads_csv())?;
        fs::write(folder.path().join("side.csv"), nexmark::side_csv())?;
        Ok(Self { children: Vec::new(), driver: None, folder, began_ms: weir_protocol::now_ms() })
    }

    /// As its pods would run it.
    pub fn weir(spec: Value, readers: usize) -> Result<Self> {
        let has_receivers = spec["sources"][0]["kafka"]["mode"] != "Direct";
        let metadata = json!({"name": format!("job-{}", weir_protocol::random_id())});
        let job =
            json!({"apiVersion": "weir.dev/v1alpha1", "kind": "StreamingJob", "metadata": metadata, "spec": spec});
        let mut running = Self::new()?;
        let key = JobKey::generate()?;
        let job = job.to_string();
        key.files()
            .chain([("job.json", &*job)])
            .try_for_each(|(name, text)| fs::write(running.folder.path().join(name), text))?;
        let http = free_address()?;
        let rpc = free_address()?;
        let program = beside_this("weir")?;
        let mut start = |role: &str, flags: String| {
            running.spawn(Command::new(&program).args([role, "job.json", "--key=."]).args(flags.split(' ')))
        };
        start("driver", format!("--listen={http} --rpc={rpc}"))?;
        for reader in 0..readers {
            let flags = format!("--driver={rpc} --reader=r{reader} --scratch=r{reader} --listen=127.0.0.1:0");
            start("executor", format!("{flags} --rpc=127.0.0.1:0"))?;
            if has_receivers {
                start("receiver", flags)?;
            }
        }
        running.driver = Some(http);
        Ok(running)
    }

    /// The heaps are small enough to be fair on memory, and large enough that collecting takes little time.
    fn run_task(&mut self, peer: &str, class: &str, Task { workload, topics }: &Task<'_>) -> Result<()> {
        let heap = match (peer, workload) {
            ("spark", Workload::Totals) | ("delta", _) => "2g",
            ("spark", _) | (_, Workload::Totals) => "768m",
            _ => "384m",
        };
        let mut java = self.java(peer, class, heap)?;
        java.args([&crate::name(workload.job()), topics.broker, topics.input, topics.output]).arg(self.folder.path());
        self.spawn(java.arg(topics.certificate.unwrap_or_default()))
    }

    /// A JVM that runs Nexmark's queries, one after another.
    pub fn session(peer: &str) -> Result<Self> {
        let mut running = Self::new()?;
        running.spawn(&mut running.java(peer, "Nexmark", "8g")?)?;
        Ok(running)
    }

    /// Has a session start the query of these fields.
    pub fn order(&mut self, fields: &[&str]) -> Result<()> {
        Ok(writeln!(self.children[0].stdin.as_mut().context("it takes no orders")?, "{}", fields.join("\t"))?)
    }

    pub fn stop_query(&mut self) -> Result<()> {
        self.order(&[])?;
        let began = Instant::now();
        while self.records()? > 0 {
            ensure!(began.elapsed() < PATIENCE, "its query does not stop:\n{}", self.log());
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn java(&self, peer: &str, class: &str, heap: &str) -> Result<Command> {
        let mut java = Command::new("java");
        java.args([&format!("-Xmx{heap}"), "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
        java.args(OPENED.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")))
            .env("SPARK_LOCAL_IP", "127.0.0.1");
        java.arg(format!("-Djava.io.tmpdir={}", self.folder.path().display()));
        java.args(["-cp", &build_peer(peer)?, class]);
        Ok(java)
    }

    fn spawn(&mut self, command: &mut Command) -> Result<()> {
        let open = |name| File::options().create(true).append(true).open(self.folder.path().join(name));
        command.current_dir(self.folder.path()).stdin(Stdio::piped()).stdout(open("out")?).stderr(open("log")?);
        self.children.push(command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?);
        Ok(())
    }

    pub fn ids(&self) -> Vec<u32> {
        self.children.iter().map(Child::id).collect()
    }

    /// `None` while the driver does not answer.
    fn get(&self, path: &str) -> Option<String> {
        let mut stream = TcpStream::connect(self.driver?).ok()?;
        let mut answer = String::new();
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .and_then(|()| stream.read_to_string(&mut answer))
            .ok()?;
        Some(answer.split_once("\r\n\r\n")?.1.to_owned())
    }

    /// The latest ones.
    pub fn batches(&self) -> Vec<Value> {
        self.get("/api/batches").and_then(|batches| serde_json::from_str(&batches).ok()).unwrap_or_default()
    }

    /// How many it has processed. It fails if a process has ended.
    pub fn records(&mut self) -> Result<u64> {
        if self.children.iter_mut().any(|child| !matches!(child.try_wait(), Ok(None))) {
            bail!("a process has ended:\n{}", self.log());
        }
        if self.driver.is_some() {
            let metrics = self.get("/metrics").unwrap_or_default();
            let counters = metrics.lines().filter(|line| line.starts_with("weir_source_records_total"));
            return Ok(counters.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum());
        }
        let printed = fs::read_to_string(self.folder.path().join("out"))?;
        let of_this_query = printed.rsplit(STOPPED).next().unwrap_or_default();
        Ok(of_this_query.lines().filter_map(|line| line.strip_prefix("records ")?.parse().ok()).max().unwrap_or(0))
    }

    pub fn is_weir(&self) -> bool {
        self.driver.is_some()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn log(&self) -> String {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        log[log.floor_char_boundary(log.len().saturating_sub(6_000))..].to_owned()
    }

    pub fn cpu(&self) -> Duration {
        self.ids().into_iter().filter_map(process::cpu_time).sum()
    }

    /// Resident memory, with pages that processes share counted once; and of that, what they have written to.
    pub fn mebibytes(&self) -> [f64; 2] {
        let proportional = |id| {
            let sizes = fs::read_to_string(format!("/proc/{id}/smaps_rollup")).ok()?;
            sizes.lines().find_map(|line| line.strip_prefix("Pss:")?.trim_end_matches("kB").trim().parse::<f64>().ok())
        };
        let written: u64 = self.ids().into_iter().filter_map(process::private_bytes).sum();
        [self.ids().into_iter().filter_map(proportional).sum::<f64>() / 1024.0, (written >> 20) as f64]
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
