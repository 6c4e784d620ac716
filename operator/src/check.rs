//! Checks a job in a process of its own, since SQL can be built to take any amount of time, memory or stack.

use std::{io, path::PathBuf, process::Stdio, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command, sync::Semaphore};
use weir_crds::{Faults, Job, Place, Setting, StreamCheck};
use weir_protocol::process;

const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// A check that gets no CPU is no fault of its job, and is tried again.
const STARVED_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub(crate) object: Value,
    /// What the job's driver last said of its checkpoint.
    pub(crate) stored: Option<Value>,
}

/// Why a spec is not put into effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Refusal {
    InvalidSpec(String),
    IncompatibleEdit(String),
}

impl Question {
    /// What the other process does.
    pub fn answer(&self, streams: StreamCheck, edit: fn(&Job, &Value) -> Faults) -> Option<Refusal> {
        let job = match self.parse(streams) {
            Ok(job) => job,
            Err(refusal) => return Some(refusal),
        };
        let faults = edit(&job, self.stored.as_ref()?);
        (!faults.is_empty()).then(|| Refusal::IncompatibleEdit(shortened(&faults.to_string())))
    }

    fn parse(&self, streams: StreamCheck) -> Result<Job, Refusal> {
        let parsed = Job::parse(&self.object, Setting { place: Place::Cluster, environment: None, streams });
        parsed.map_err(|faults| Refusal::InvalidSpec(shortened(&faults.to_string())))
    }
}

/// How many checks run at once, and what each may use.
struct Lane {
    turns: Semaphore,
    cpu: Duration,
    mebibytes: u64,
}

pub struct Checker {
    program: PathBuf,
    /// A job that is too much for the first lane starts again in the second, where it holds up no ordinary job.
    lanes: [Lane; 2],
}

impl Checker {
    /// `program admit` reads a [`Question`] and prints its answer, both as JSON.
    pub fn new(program: PathBuf) -> Self {
        let quick = Lane { turns: Semaphore::new(2), cpu: Duration::from_millis(300), mebibytes: 48 };
        let slow = Lane { turns: Semaphore::new(1), cpu: Duration::from_secs(5), mebibytes: 128 };
        Self { program, lanes: [quick, slow] }
    }

    pub(crate) async fn check(&self, question: &Question) -> io::Result<Result<Job, Refusal>> {
        for lane in &self.lanes {
            let _turn = lane.turns.acquire().await;
            if let Some(refusal) = tokio::time::timeout(STARVED_AFTER, self.ask(question, lane)).await?? {
                return Ok(refusal.map_or_else(|| question.parse(|_| Faults::default()), Err));
            }
        }
        let [_, Lane { cpu, mebibytes, .. }] = &self.lanes;
        Ok(Err(Refusal::InvalidSpec(format!(
            "spec.steps: the SQL could not be checked within {} s of CPU and {mebibytes} MiB; simplify it, or make steps \
             of the subqueries that it reads more than once",
            cpu.as_secs()
        ))))
    }

    /// `None` if the process used too much, or crashed.
    async fn ask(&self, question: &Question, lane: &Lane) -> io::Result<Option<Option<Refusal>>> {
        let mut command = Command::new(&self.program);
        command.arg("admit").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut child = command.spawn()?;
        let question = serde_json::to_vec(question)?;
        let id = child.id().unwrap_or_default();
        let answer = async {
            if let Some(mut input) = child.stdin.take() {
                let _ = input.write_all(&question).await;
            }
            child.wait_with_output().await
        };
        let excess = async {
            while process::cpu_time(id).is_none_or(|used| used <= lane.cpu)
                && process::private_bytes(id).is_none_or(|used| used >> 20 <= lane.mebibytes)
            {
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        };
        tokio::select! {
            answer = answer => Ok(serde_json::from_slice(&answer?.stdout).ok()),
            () = excess => Ok(None),
        }
    }
}

/// Keeps a status small, whatever a job's SQL or its driver says.
const LONGEST_MESSAGE: usize = 2_000;

pub(crate) fn shortened(message: &str) -> String {
    message.chars().take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use weir_crds::manifest::{API_VERSION, KIND};

    use super::*;

    #[tokio::test]
    async fn costly_jobs_wait_in_the_slow_lane_and_hold_up_no_ordinary_one() {
        let checker = Checker::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/accept-any-sql").into());
        let spec = json!({"sources": [{"name": "in", "generator": {}}], "sinks": [{"name": "out", "from": "in", "console": {}}]});
        let [costly, ordinary] = ["costly", "ordinary"].map(|name| Question {
            object: json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec}),
            stored: None,
        });
        let [quick, slow] = &checker.lanes;
        let _taken = slow.turns.acquire().await;
        let crowd = (0..quick.turns.available_permits()).map(|_| checker.check(&costly));
        tokio::select! {
            biased;
            _ = futures::future::select_all(crowd.map(Box::pin)) => panic!("a costly job was judged in the quick lane"),
            answer = checker.check(&ordinary) => assert!(answer.unwrap().is_ok()),
            () = tokio::time::sleep(STARVED_AFTER) => panic!("the ordinary job was held up"),
        }
    }
}
