//! What a process uses, as Linux tells it.

use std::{fmt::Display, fs, time::Duration};

/// The memory that a process has written to. The program's own pages are shared, and can be dropped.
pub fn private_bytes(id: impl Display) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

pub fn own_bytes() -> Option<u64> {
    private_bytes("self")
}

pub fn cpu_time(id: impl Display) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| Some(TICK * ticks.parse().ok()?)).sum()
}
