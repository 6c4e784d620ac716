//! Finds out whether a job reaches all that it needs. It moves no data, and may run beside the job.

use std::{sync::Arc, time::Duration};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use weir_checkpoint::{
    Checkpoint,
    commit::{Commit, Identity},
};
use weir_connectors::{find_program, sink::LETTER_SCHEMA, sink_kind, source_kind, table};
use weir_crds::{DEAD_LETTER, Faults, Job, Reset, Sink, StepWork};
use weir_protocol::{Backoff, Error, Result, Subject, Troubles, unavailable};

use super::{
    Report,
    load::{fit, overtaken},
    restore::Restore,
};
use crate::{edit, exec::on_large_stack, pipeline::Graph};

const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));

/// One thing that a job needs, and what is wrong with it.
pub struct Finding {
    pub subject: String,
    /// It names the subject too, and holds no secret.
    pub problem: Option<String>,
}

pub async fn check(job: &Job) -> Vec<Finding> {
    let spec = &job.spec;
    let graph = on_large_stack(|| Graph::of(spec, &mut Faults::default()));
    let sinks = with_columns(job, &graph);
    let troubles = Troubles::default();
    let mut checks: Vec<(Subject, BoxFuture<'_, Result<()>>)> = Vec::new();
    for source in &spec.sources {
        checks.push((Subject::Source(source.name.clone()), source_kind(source).reach(job)));
    }
    checks.extend(spec.tables.iter().map(|each| (Subject::Table(each.name.clone()), table::reach(each).boxed())));
    for step in &spec.steps {
        if let StepWork::Exec(exec) = &step.work {
            checks.push((Subject::Step(step.name.clone()), async { find_program(&exec.command) }.boxed()));
        }
    }
    checks
        .extend(sinks.iter().map(|(sink, columns)| (Subject::Sink(sink.name.clone()), sink_kind(sink).reach(columns))));
    if job.checkpoint_location().is_some() {
        checks.push((Subject::Checkpoint, goes_on(job, &graph, &troubles).boxed()));
    }
    let finding = async |(subject, mut check): (Subject, BoxFuture<'_, Result<()>>)| {
        // The checkpoint may have a large snapshot to read. Its calls wait out an outage, and say so meanwhile.
        let is_reading = subject == Subject::Checkpoint && spec.reset.as_ref().is_some_and(Reset::restores);
        let problem = loop {
            let ended = tokio::time::timeout(PATIENCE, &mut check).await;
            match (ended, troubles.messages().pop().filter(|_| subject == Subject::Checkpoint)) {
                (Ok(result), _) => break result.err().map(|error| error.about(subject.clone()).to_string()),
                (Err(_), Some(outage)) => break Some(outage),
                (Err(_), None) if is_reading => {}
                (Err(_), None) => break Some(no_answer().about(subject.clone()).to_string()),
            }
        };
        Finding { subject: subject.to_string(), problem: problem.map(|text| job.secrets.redact(&text).into_owned()) }
    };
    join_all(checks.into_iter().map(finding)).await
}

fn no_answer() -> Error {
    unavailable!("no answer in {} s", PATIENCE.as_secs())
}

fn with_columns(job: &Job, graph: &Graph) -> Vec<(Sink, SchemaRef)> {
    let with_columns = |sink: Sink| {
        let columns = match graph.stream(&sink.from) {
            _ if sink.name == DEAD_LETTER => LETTER_SCHEMA.clone(),
            Some(stream) => stream.sink_schema(sink_kind(&sink).key()),
            None => Arc::new(Schema::empty()),
        };
        (sink, columns)
    };
    job.spec.outlets().into_iter().map(with_columns).collect()
}

/// Whether a driver could go on from the checkpoint, once the job that has it has drained.
async fn goes_on(job: &Job, graph: &Graph, troubles: &Troubles) -> Result<()> {
    let Some(checkpoint) = Checkpoint::of(job, troubles)? else { return Ok(()) };
    checkpoint.probe().await?;
    let unused = || Commit::origin(Identity { id: String::new(), namespace: String::new(), name: String::new() });
    let mut last = checkpoint.load(&job.namespace, &job.name).await?.commit.unwrap_or_else(unused);
    let reset = edit::pending_reset(&job.spec, &last.resets);
    if let Some(reset) = reset
        && let Some(restore) = Restore::find(job, reset, &checkpoint, &last, troubles).await?
    {
        last.restore(restore.kept);
    }
    fit(job, graph, &mut last, reset)?;
    for source in job.spec.sources.iter().filter(|_| reset.is_none()) {
        let Some(stored) = last.sources.get(&source.name) else { continue };
        // A source that is out of reach is named by its own check.
        let tracker = source_kind(source).tracker(job, source, false)?;
        if let Ok(Ok(found)) = tokio::time::timeout(PATIENCE, tracker.compare(stored, stored)).await
            && !found.overtaken.is_empty()
        {
            return Err(overtaken(&found.group));
        }
    }
    Ok(())
}

/// Keeps the job from being ready until each sink has been reached, or has taken rows.
pub(super) fn await_sinks(job: &Job, graph: &Graph, report: Report) -> impl Future<Output = ()> + use<> {
    let sinks = with_columns(job, graph);
    report.await_sinks(sinks.iter().map(|(sink, _)| sink.name.clone()));
    let reach = move |(sink, columns): (Sink, SchemaRef)| {
        let report = report.clone();
        async move {
            let mut backoff = BETWEEN_TRIES;
            loop {
                let reached = tokio::time::timeout(PATIENCE, sink_kind(&sink).reach(&columns)).await;
                let error = reached.unwrap_or_else(|_| Err(no_answer())).err();
                if report.sink_tried(&sink.name, error.map(|error| error.about(Subject::Sink(sink.name.clone())))) {
                    return;
                }
                tokio::time::sleep(backoff.delay()).await;
            }
        }
    };
    join_all(sinks.into_iter().map(reach)).map(drop)
}
