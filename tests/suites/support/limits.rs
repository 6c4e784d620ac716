//! Limits that the kernel enforces, as it would on a pod. They need root.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

/// A memory cgroup of either version.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn with_limit(mebibytes: u64) -> Self {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap();
        let (parent, limit_file) = match memberships.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, own)) => (format!("/sys/fs/cgroup/memory{own}"), "memory.limit_in_bytes"),
            // In version 2, a group that has processes can have no children with limits.
            None => ("/sys/fs/cgroup".to_owned(), "memory.max"),
        };
        let folder = Path::new(&parent).join(format!("weir-test-{}", weir_protocol::random_id()));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(limit_file), (mebibytes << 20).to_string()).unwrap();
        Self(folder)
    }

    pub fn confine(&self, command: &Command) -> Command {
        let mut confined = Command::new("sh");
        confined.args(["-c", r#"echo $$ >"$0/cgroup.procs" && exec "$@""#]).arg(&self.0);
        confined.arg(command.get_program()).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
        confined.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        confined
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A program of the job may take a moment longer to end.
        super::wait("the cgroup to empty", || fs::remove_dir(&self.0).is_ok());
    }
}

/// A small file system. `tests/run` gives the suite a mount namespace, so none outlasts it.
pub struct Disk(PathBuf);

impl Disk {
    pub fn mount(folder: PathBuf, mebibytes: u64) -> Self {
        fs::create_dir_all(&folder).unwrap();
        let mut mount = Command::new("mount");
        assert!(
            mount
                .args(["-t", "tmpfs", "-o", &format!("size={mebibytes}m"), "tmpfs"])
                .arg(&folder)
                .status()
                .unwrap()
                .success()
        );
        Self(folder)
    }

    /// Takes all space that comes free, until `is_noticed`. Then it gives it back.
    #[track_caller]
    pub fn fill_until(&self, is_noticed: impl Fn() -> bool) {
        let mut filler = tempfile::tempfile_in(&self.0).unwrap();
        super::wait("the job to notice a full disk", || {
            while filler.write_all(&[0; 64 << 10]).is_ok() {}
            is_noticed()
        });
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
