//! A user's long-lived program, which answers each chunk of JSON lines with lines of its own and an empty one.

use std::time::Duration;

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::Mutex,
};
use weir_protocol::{Result, Subject, local};

use super::child::Child;

/// The most rows that a program gets at once.
pub const CHUNK_ROWS: usize = 1_024;

pub struct Program {
    subject: Subject,
    command: Vec<String>,
    timeout: Duration,
    largest_answer: usize,
    /// Empty while a chunk is under way, so that a program whose call is cancelled is ended with it.
    running: Mutex<Option<Running>>,
}

struct Running {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Program {
    /// Starts nothing yet.
    pub fn new(subject: Subject, command: &[String], timeout: Duration, largest_answer: usize) -> Self {
        Self { subject, command: command.to_vec(), timeout, largest_answer, running: Mutex::default() }
    }

    /// The lines of the answer. After an error, which quotes its standard error, the next call starts the program again.
    pub async fn exchange(&self, lines: &[u8]) -> Result<Vec<u8>> {
        let mut slot = self.running.lock().await;
        let mut running = slot.take().map_or_else(|| self.start(), Ok)?;
        let cause = match tokio::time::timeout(self.timeout, running.exchange(lines, self.largest_answer)).await {
            Ok(Ok(answer)) => {
                *slot = Some(running);
                return Ok(answer);
            }
            Ok(Err(NoAnswer::WroteOn)) => "wrote on after an empty line; print one only to end an answer".to_owned(),
            Ok(Err(NoAnswer::TooLarge)) => {
                format!("answered one chunk with over {} MiB; raise the memory limit", self.largest_answer >> 20)
            }
            Ok(Err(NoAnswer::PipeClosed)) => match running.child.status().await {
                Some(status) => format!("ended before it had answered ({status})"),
                None => "closed its input or output".to_owned(),
            },
            Err(_) => format!(
                "gave no answer within {}; it must end each answer with an empty line and flush, or have a longer `timeout`",
                weir_crds::Span(self.timeout)
            ),
        };
        Err(local!("{} {cause}{}", self.command[0], running.child.last_words().await))
    }

    fn start(&self) -> Result<Running> {
        let (child, input, output) = Child::start(&self.subject.to_string(), &self.command, &[])?;
        Ok(Running { child, input, output: BufReader::new(output) })
    }
}

enum NoAnswer {
    PipeClosed,
    WroteOn,
    TooLarge,
}

impl Running {
    async fn exchange(&mut self, lines: &[u8], largest: usize) -> Result<Vec<u8>, NoAnswer> {
        let Self { input, output, .. } = self;
        let ask = async { input.write_all(&[lines, b"\n"].concat()).await.map_err(|_| NoAnswer::PipeClosed) };
        let listen = async {
            let mut answer = Vec::new();
            loop {
                let start = answer.len();
                (&mut *output)
                    .take((largest - start) as u64)
                    .read_until(b'\n', &mut answer)
                    .await
                    .map_err(|_| NoAnswer::PipeClosed)?;
                match &answer[start..] {
                    b"\n" | b"\r\n" if output.buffer().is_empty() => return Ok(answer),
                    b"\n" | b"\r\n" => return Err(NoAnswer::WroteOn),
                    _ if answer.len() >= largest => return Err(NoAnswer::TooLarge),
                    [.., b'\n'] => {}
                    _ => return Err(NoAnswer::PipeClosed),
                }
            }
        };
        // Both at once, or a program that answers as it reads would block on a full pipe.
        tokio::try_join!(ask, listen).map(|((), answer)| answer)
    }
}
