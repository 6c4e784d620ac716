//! Runs a user's program and reads the lines that it prints. What is not read stays in the pipe, which slows it.

use std::time::{Duration, Instant};

use tokio::{io::AsyncReadExt, process::ChildStdout, runtime::Handle};
use weir_protocol::{Backoff, block::BlockBuilder};

use super::child::Child;
use crate::{
    lines::{Lines, READ_BYTES},
    source::{Connector, Context, Demand, Flow, ReadError},
};

const RESTART: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// A program that has run for this long is started again promptly.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// After SIGTERM, a program may print for this long, and this much, before it is killed.
const LAST_WORDS: (Duration, usize) = (Duration::from_secs(3), 4 << 20);

pub(super) struct Exec {
    subject: String,
    command: Vec<String>,
    instance: String,
    until_end: bool,
    runtime: Handle,
    running: Option<(Child, ChildStdout)>,
    lines: Lines,
    start_at: Instant,
    backoff: Backoff,
    /// Why it is not running, for as long as it is not.
    failure: Option<String>,
}

impl Exec {
    pub(super) fn new(context: &Context<'_>, command: &[String]) -> Self {
        Self {
            subject: format!("source {}", context.source.name),
            command: command.to_vec(),
            instance: context.slot.unwrap_or_default().to_owned(),
            until_end: context.assignment.until_end,
            runtime: context.runtime.clone(),
            running: None,
            lines: Lines::default(),
            start_at: Instant::now(),
            backoff: RESTART,
            failure: None,
        }
    }

    fn start(&mut self) {
        let _runtime = self.runtime.enter();
        match Child::start(&self.subject, &self.command, &[("WEIR_INSTANCE", &self.instance)]) {
            Ok((child, _, output)) => {
                self.running = Some((child, output));
                self.failure = None;
            }
            Err(error) => {
                self.start_at = Instant::now() + self.backoff.delay();
                self.failure = Some(error.to_string());
            }
        }
    }

    /// `false` once the program has closed its output.
    fn receive(&mut self, patience: Duration) -> bool {
        let Some((_, output)) = &mut self.running else { return false };
        let mut chunk = [0; READ_BYTES];
        match self.runtime.block_on(async { tokio::time::timeout(patience, output.read(&mut chunk)).await }) {
            Ok(Ok(length @ 1..)) => self.lines.push(&chunk[..length]),
            Ok(_) => return false,
            Err(_) => {}
        }
        true
    }

    /// Half a line of a program that failed is no record.
    fn reap(&mut self, block: &mut BlockBuilder) -> Flow {
        let Some((mut child, _)) = self.running.take() else { return Flow::Open };
        let status = self.runtime.block_on(child.status());
        let succeeded = status.is_some_and(|status| status.success());
        if succeeded {
            self.lines.end();
            self.lines.take(block, Demand::ALL);
        } else {
            let how = status.map_or("closed its output".to_owned(), |status| format!("ended ({status})"));
            self.failure = Some(format!("{} {how}{}", self.command[0], self.runtime.block_on(child.last_words())));
        }
        if self.start_at.elapsed() > HEALTHY_AFTER {
            self.backoff = RESTART;
        }
        self.lines = Lines::default();
        self.start_at = Instant::now() + self.backoff.delay();
        if succeeded && self.until_end { Flow::Ended } else { Flow::Open }
    }
}

impl Connector for Exec {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        if self.lines.take(block, demand) > 0 {
            return Ok(Flow::Open);
        }
        if self.running.is_none() {
            match self.start_at.checked_duration_since(Instant::now()) {
                Some(wait) => std::thread::sleep(wait.min(demand.patience)),
                None => self.start(),
            }
            return self.failure.clone().map_or(Ok(Flow::Open), |failure| Err(ReadError::Passing(failure)));
        }
        if !self.receive(demand.patience) {
            return Ok(self.reap(block));
        }
        self.lines.take(block, demand);
        Ok(Flow::Open)
    }

    fn surrender(&mut self, block: &mut BlockBuilder) {
        let deadline = Instant::now() + LAST_WORDS.0;
        let most_bytes = block.bytes() + LAST_WORDS.1;
        self.running.iter().for_each(|(child, _)| child.ask_to_end());
        self.lines.take(block, Demand::ALL);
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && block.bytes() < most_bytes
            && self.receive(left)
        {
            self.lines.take(block, Demand::ALL);
        }
        self.running = None;
    }
}
