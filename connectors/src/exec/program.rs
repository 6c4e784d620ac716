//! A user's long-lived program, which answers each chunk of rows with one of its own.

use std::time::Duration;

use datafusion::arrow::ipc::root_as_message;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
    sync::Mutex,
};
use weir_crds::ExecFormat;
use weir_protocol::{Result, Subject, local};

use super::child::Child;

/// The most JSON lines that a program gets at once.
pub(super) const CHUNK_ROWS: usize = 1_024;
/// Begins each message of an Arrow stream.
const CONTINUATION: [u8; 4] = [0xff; 4];

pub struct Program {
    subject: Subject,
    command: Vec<String>,
    format: ExecFormat,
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
    pub fn new(
        subject: Subject,
        command: &[String],
        format: ExecFormat,
        timeout: Duration,
        largest_answer: usize,
    ) -> Self {
        Self { subject, command: command.to_vec(), format, timeout, largest_answer, running: Mutex::default() }
    }

    /// Sends lines or an Arrow stream, and returns the same of the answer. After an error, which quotes its standard
    /// error, the next call starts the program again.
    pub async fn exchange(&self, chunk: &[u8]) -> Result<Vec<u8>> {
        let mut slot = self.running.lock().await;
        let mut running = slot.take().map_or_else(|| self.start(), Ok)?;
        let end = match self.format {
            ExecFormat::Json => "an empty line",
            ExecFormat::Arrow => "the end of an Arrow stream",
        };
        let exchange = running.exchange(chunk, self.format, self.largest_answer);
        let cause = match tokio::time::timeout(self.timeout, exchange).await {
            Ok(Ok(answer)) => {
                *slot = Some(running);
                return Ok(answer);
            }
            Ok(Err(NoAnswer::WroteOn)) => format!("wrote on after {end}; print one only to end an answer"),
            Ok(Err(NoAnswer::NotArrow)) => {
                "answered with something other than an Arrow IPC stream; log to standard error".to_owned()
            }
            Ok(Err(NoAnswer::TooLarge)) => {
                format!("answered one chunk with over {} MiB; raise the memory limit", self.largest_answer >> 20)
            }
            Ok(Err(NoAnswer::PipeClosed)) => match running.child.status().await {
                Some(status) => format!("ended before it had answered ({status})"),
                None => "closed its input or output".to_owned(),
            },
            Err(_) => format!(
                "gave no answer within {}; it must end each answer with {end} and flush, or have a longer `timeout`",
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
    NotArrow,
}

impl Running {
    async fn exchange(&mut self, chunk: &[u8], format: ExecFormat, largest: usize) -> Result<Vec<u8>, NoAnswer> {
        let Self { input, output, .. } = self;
        let ask = async {
            input.write_all(chunk).await?;
            if format == ExecFormat::Json {
                input.write_all(b"\n").await?;
            }
            Ok(())
        };
        let listen = async {
            let answer = match format {
                ExecFormat::Json => read_lines(output, largest).await?,
                ExecFormat::Arrow => read_stream(output, largest).await?,
            };
            if output.buffer().is_empty() { Ok(answer) } else { Err(NoAnswer::WroteOn) }
        };
        // Both at once, or a program that answers as it reads would block on a full pipe.
        tokio::try_join!(ask, listen).map(|((), answer)| answer)
    }
}

impl From<std::io::Error> for NoAnswer {
    fn from(_: std::io::Error) -> Self {
        Self::PipeClosed
    }
}

async fn read_lines(output: &mut BufReader<ChildStdout>, largest: usize) -> Result<Vec<u8>, NoAnswer> {
    let mut answer = Vec::new();
    loop {
        let start = answer.len();
        (&mut *output).take((largest - start) as u64).read_until(b'\n', &mut answer).await?;
        match &answer[start..] {
            b"\n" | b"\r\n" => return Ok(answer),
            _ if answer.len() >= largest => return Err(NoAnswer::TooLarge),
            [.., b'\n'] => {}
            _ => return Err(NoAnswer::PipeClosed),
        }
    }
}

/// Arrow's own reader blocks, so the stream's end is found here.
async fn read_stream(output: &mut BufReader<ChildStdout>, largest: usize) -> Result<Vec<u8>, NoAnswer> {
    let mut answer = Vec::new();
    loop {
        // Byte by byte, since a stray line of text may be shorter than the marker.
        for expected in CONTINUATION {
            if output.read_u8().await? != expected {
                return Err(NoAnswer::NotArrow);
            }
        }
        let length = output.read_u32_le().await?;
        answer.extend(CONTINUATION.into_iter().chain(length.to_le_bytes()));
        if length == 0 {
            return Ok(answer);
        }
        let header = append(output, &mut answer, length as usize, largest).await?;
        let body = root_as_message(header).ok().and_then(|message| usize::try_from(message.bodyLength()).ok());
        append(output, &mut answer, body.ok_or(NoAnswer::NotArrow)?, largest).await?;
    }
}

async fn append<'a>(
    output: &mut BufReader<ChildStdout>,
    answer: &'a mut Vec<u8>,
    bytes: usize,
    largest: usize,
) -> Result<&'a [u8], NoAnswer> {
    let start = answer.len();
    if bytes > largest.saturating_sub(start) {
        return Err(NoAnswer::TooLarge);
    }
    answer.resize(start + bytes, 0);
    output.read_exact(&mut answer[start..]).await?;
    Ok(&answer[start..])
}
