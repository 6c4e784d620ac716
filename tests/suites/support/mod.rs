//! What the suites share: running weir as a user does, waiting for conditions, and servers.

pub mod browser;
pub mod http;
pub mod kafka;
pub mod kafka_admin;
pub mod limits;
pub mod pods;
pub mod process;
pub mod proxy;
pub mod servers;
pub mod tables;

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this suite through tests/run"))
}

pub fn ticking() -> Value {
    json!({"sources": [{"name": "rows", "generator": {"rate": 10}}], "sinks": [{"name": "out", "from": "rows", "console": {}}]})
}

pub fn manifest(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "weir.dev/v1alpha1", "kind": "StreamingJob", "metadata": {"name": name}, "spec": spec})
}

/// Polls until `probe` gives something. The deadline only ends a test that has already failed.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(180), "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(began.elapsed() / 20).clamp(Duration::from_millis(5), Duration::from_millis(500));
    }
}

#[track_caller]
pub fn wait(what: &str, mut holds: impl FnMut() -> bool) {
    until(what, || holds().then_some(()));
}

/// Below the ports that the kernel hands out, so that no client can take it before its server starts.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    until("a free port", || {
        let port = 10_000 + ((std::process::id() % 90) as u16 * 100 + NEXT.fetch_add(1, Ordering::Relaxed)) % 9_000;
        // A child that another test is just starting holds a copy of the probe for a moment. One that does not listen
        // keeps no server from the port.
        let probe = tokio::net::TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        probe.bind(([127, 0, 0, 1], port).into()).ok()?;
        probe.local_addr().ok()
    })
}

/// It waits, since such a child may also hold the listener that was there before.
#[track_caller]
pub fn listen(address: SocketAddr) -> TcpListener {
    until("the port", || TcpListener::bind(address).ok())
}

/// Every file below `folder`, hidden ones too, sorted.
pub fn all_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<PathBuf> =
        entries.flat_map(|path| if path.is_dir() { all_files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Replaces `to` with a copy of the folder.
pub fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    for file in all_files(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

/// What a reader of a sink's folder sees.
pub fn output_files(folder: &Path) -> Vec<PathBuf> {
    let is_visible = |file: &PathBuf| {
        file.strip_prefix(folder).unwrap().iter().all(|part| !part.to_string_lossy().starts_with(['.', '_']))
    };
    all_files(folder).into_iter().filter(is_visible).collect()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

pub fn rows_in(folder: &Path) -> Vec<Value> {
    output_files(folder).iter().flat_map(|file| json_lines(&fs::read_to_string(file).unwrap())).collect()
}

pub fn numbers(ids: std::ops::Range<i64>) -> impl Iterator<Item = String> {
    ids.map(|id| json!({"id": id}).to_string())
}

/// Texts of `bytes` each, that compress about 10 to 1 at most.
pub fn padded(count: usize, bytes: usize) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| {
        (0..bytes / 10).map(|_| random.alphanumeric()).collect::<String>() + &"x".repeat(bytes - bytes / 10)
    })
}

pub fn ids(rows: &[Value]) -> Vec<i64> {
    rows.iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

/// How many of the ids below `count` are lost, and how many rows are there beyond the first of each.
pub fn lost_and_doubled(ids: &[i64], count: i64) -> (usize, usize) {
    let distinct: std::collections::HashSet<i64> = ids.iter().copied().filter(|id| (0..count).contains(id)).collect();
    (count as usize - distinct.len(), ids.len() - distinct.len())
}

#[track_caller]
pub fn assert_each_once(ids: &[i64], count: i64) {
    assert_eq!(lost_and_doubled(ids, count), (0, 0), "lost and doubled, of {count}");
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// Options for the MinIO of `tests/testbed/servers`.
pub fn s3_options(endpoint: SocketAddr) -> Value {
    json!({"endpoint": format!("http://{endpoint}"), "access_key_id": "testbed", "secret_access_key": "testbed-secret"})
}
