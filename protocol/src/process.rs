//! What a process uses, as Linux tells it.

use std::{fmt::Display, fs, path::Path, time::Duration};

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

/// The lowest limit of the process's cgroup and of those above it.
pub fn memory_limit() -> Option<u64> {
    limit_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// `memberships` has a line for each hierarchy, as in `4:memory:/pods/a`. That of version 2 names no controller.
fn limit_in(mounts: &Path, memberships: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let file = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let folders =
            Path::new(group.trim_start_matches('/')).ancestors().map(|group| mounts.join(controllers).join(group));
        folders.filter_map(|folder| fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts_in_either_version() {
        let mounts = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("pod/a/memory.max", "max\n"), ("pod/memory.max", "300\n"), ("memory/memory.limit_in_bytes", "200\n")]
        {
            let file = mounts.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        assert_eq!(limit_in(mounts.path(), "0::/pod/a\n"), Some(300));
        // A container of version 1 has its own group mounted as the root.
        assert_eq!(limit_in(mounts.path(), "5:cpu:/pod\n4:memory:/pods/b\n"), Some(200));
        assert_eq!(limit_in(mounts.path(), "0::/\n"), None);
    }
}
