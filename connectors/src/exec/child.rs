//! A user's program: how it is started, what it says on standard error, and how it is ended with all that it started.

use std::{
    io,
    io::{BufRead, BufReader, Read},
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    process::{ChildStdin, ChildStdout, Command},
    sync::oneshot,
};
use weir_protocol::{Result, local};

const KEPT_BYTES: usize = 1_500;

/// It is killed when dropped.
pub struct Child {
    process: tokio::process::Child,
    /// Its process group, until that has been killed.
    group: Option<i32>,
    _watchdog: Option<tokio::process::Child>,
    /// The end of its standard error, all of which goes to the log.
    tail: Arc<Mutex<Vec<u8>>>,
    stderr_closed: oneshot::Receiver<()>,
}

impl Child {
    /// `subject` names it in the log. No shell reads `command`.
    pub fn start(
        subject: &str,
        command: &[String],
        environment: &[(&str, &str)],
    ) -> Result<(Self, ChildStdin, ChildStdout)> {
        let (program, arguments) = command.split_first().ok_or_else(|| local!("the command is empty"))?;
        let start = || {
            let (reader, writer) = io::pipe()?;
            let (open, stderr_closed) = oneshot::channel();
            let mut command = Command::new(program);
            // In a group of its own, it does not get the Ctrl-C that begins a drain.
            command.args(arguments).envs(environment.iter().copied()).process_group(0);
            let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(writer).spawn()?;
            let pipes = process.stdin.take().zip(process.stdout.take());
            let group = process.id().and_then(|id| i32::try_from(id).ok());
            let child =
                Self { process, group, _watchdog: group.and_then(start_watchdog), tail: Arc::default(), stderr_closed };
            let subject = subject.to_owned();
            let tail = child.tail.clone();
            std::thread::Builder::new()
                .name("stderr".to_owned())
                .spawn(move || follow(&subject, reader, &tail, open))?;
            pipes.map(|(input, output)| (child, input, output)).ok_or(io::Error::from(io::ErrorKind::BrokenPipe))
        };
        start().map_err(|error| local!("cannot start {program}: {error}; check the image and the path"))
    }

    pub fn ask_to_end(&self) {
        self.signal(libc::SIGTERM);
    }

    /// `None` if it goes on running.
    pub async fn status(&mut self) -> Option<ExitStatus> {
        let status = tokio::time::timeout(Duration::from_secs(1), self.process.wait()).await.ok()?.ok();
        self.kill_group();
        status
    }

    /// Kills it, and returns the end of its standard error as a clause to add to a message.
    pub async fn last_words(mut self) -> String {
        self.kill_group();
        let _ = tokio::time::timeout(Duration::from_millis(500), &mut self.stderr_closed).await;
        match String::from_utf8_lossy(&self.tail.lock()).trim() {
            "" => String::new(),
            said => format!("; its standard error ends: {said}"),
        }
    }

    #[expect(unsafe_code, reason = "the standard library can only kill, and only one process")]
    fn signal(&self, signal: i32) {
        if let Some(group) = self.group {
            // SAFETY: `killpg` takes no pointer. The group is forgotten as soon as its leader has been reaped.
            unsafe { libc::killpg(group, signal) };
        }
    }

    fn kill_group(&mut self) {
        self.signal(libc::SIGKILL);
        if let Some(group) = self.group.take()
            && std::process::id() == 1
        {
            let _ = std::thread::Builder::new().name("reaper".to_owned()).spawn(move || reap(group));
        }
    }
}

/// Kills the group if weir dies without doing so, which closes the watchdog's input. A container needs none, since all in
/// it end with its first process; its image may have no shell either.
fn start_watchdog(group: i32) -> Option<tokio::process::Child> {
    if std::process::id() == 1 {
        return None;
    }
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "trap '' TERM; read -r line; kill -s KILL 0"]).process_group(group);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

/// As the first process of a container, weir inherits what a program leaves behind.
#[expect(unsafe_code, reason = "the standard library waits only for its own children")]
fn reap(group: i32) {
    // SAFETY: `waitpid` allows a null pointer for the status.
    while unsafe { libc::waitpid(-group, std::ptr::null_mut(), 0) } > 0 {}
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill_group();
    }
}

fn follow(subject: &str, stderr: impl Read, tail: &Mutex<Vec<u8>>, _open: oneshot::Sender<()>) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    while stderr.by_ref().take(8_192).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        tracing::info!("{subject}: {}", String::from_utf8_lossy(line.trim_ascii_end()));
        let mut tail = tail.lock();
        tail.append(&mut line);
        let excess = tail.len().saturating_sub(KEPT_BYTES);
        tail.drain(..excess);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn what_a_program_has_started_ends_with_it() {
        let command = ["sh", "-c", "sleep 300 &"].map(str::to_owned);
        let (mut child, _input, mut output) = Child::start("test", &command, &[]).unwrap();
        while child.status().await.is_none() {}
        // The pipe closes only when `sleep` has ended too.
        let closed = tokio::time::timeout(Duration::from_secs(60), output.read_to_end(&mut Vec::new())).await;
        assert_eq!(closed.unwrap().unwrap(), 0);
    }
}
