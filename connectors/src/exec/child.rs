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
            let child = Self { process, tail: Arc::default(), stderr_closed };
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
        tokio::time::timeout(Duration::from_secs(1), self.process.wait()).await.ok()?.ok()
    }

    /// Kills it, and returns the end of its standard error as a clause to add to a message.
    pub async fn last_words(mut self) -> String {
        self.signal(libc::SIGKILL);
        let _ = tokio::time::timeout(Duration::from_millis(500), &mut self.stderr_closed).await;
        match String::from_utf8_lossy(&self.tail.lock()).trim() {
            "" => String::new(),
            said => format!("; its standard error ends: {said}"),
        }
    }

    #[expect(unsafe_code, reason = "the standard library can only kill, and only one process")]
    fn signal(&self, signal: i32) {
        if let Some(id) = self.process.id().and_then(|id| i32::try_from(id).ok()) {
            // SAFETY: `killpg` takes no pointer. A child has an id only until it is reaped, so the group is still its own.
            unsafe { libc::killpg(id, signal) };
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(libc::SIGKILL);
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
