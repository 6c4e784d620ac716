//! Looks into a checkpoint, beside its job if that runs. Nothing here writes to it.

mod copy;
mod describe;
mod spools;
mod tables;

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use datafusion::arrow::{array::RecordBatch, datatypes::SchemaRef};
use futures::TryStreamExt;
use weir_checkpoint::{
    Checkpoint,
    commit::{Commit, StepState},
};
use weir_crds::{Faults, Job};
use weir_protocol::{Error, Result, Subject, Timestamp, Troubles, refused, unavailable};

pub use self::describe::Part;
use self::{copy::LocalCopy, spools::Spools, tables::Table};
use crate::{
    pipeline::{Graph, plan_query},
    sql::StreamTable,
};

/// A store that fails for this long is given up on.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Inspector {
    job: Job,
    graph: Graph,
    checkpoint: Checkpoint,
    troubles: Troubles,
    snapshot: Option<String>,
}

impl Inspector {
    /// It plans the job, as do the other calls, so use a large stack.
    pub fn new(job: Job, snapshot: Option<String>) -> anyhow::Result<Self> {
        let troubles = Troubles::default();
        let checkpoint = Checkpoint::of(&job, &troubles)?.context("the job has no checkpoint")?;
        Ok(Self { graph: Graph::of(&job.spec, &mut Faults::default()), job, checkpoint, troubles, snapshot })
    }

    pub async fn describe(&self) -> Result<Vec<Part>> {
        let commit = self.unless_unreachable(self.load()).await?;
        Ok(describe::parts(&commit, &self.graph, &self.tables()?))
    }

    /// `emit` is called at least once. An error in the SQL is a [`Faults`].
    pub async fn query(
        &self,
        sql: &str,
        mut emit: impl FnMut(RecordBatch) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut tables = self.tables()?;
        let offered: Vec<(String, SchemaRef)> =
            tables.iter().map(|table| (table.name.clone(), table.schema.clone())).collect();
        let (plan, precision) = plan_query(&self.job.spec, sql, &offered).map_err(|error| explain(&error, &offered))?;
        let read = StreamTable::names_in(&plan);
        tables.retain(|table| read.contains(&table.name));

        let mut copy = LocalCopy::new().await?;
        let (states, batch_time) = self.unless_unreachable(self.fetch(&tables, &mut copy)).await?;
        let spools = Arc::new(Spools::new(copy.folder(), precision));
        for (table, state) in tables.iter().zip(&states) {
            let filled = table.fill(state.as_ref(), batch_time, &copy, &spools).await;
            filled.map_err(|error| error.about(Subject::Step(table.step.clone())))?;
        }
        let mut rows = spools.run(&plan).await?;
        emit(RecordBatch::new_empty(rows.schema()))?;
        while let Some(more) = rows.try_next().await.map_err(Error::from)? {
            emit(more)?;
        }
        Ok(())
    }

    fn tables(&self) -> Result<Vec<Table<'_>>> {
        let tables = self.graph.visible().map(|stream| Table::all_of(stream, &self.job.spec));
        Ok(tables.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    async fn load(&self) -> Result<Commit> {
        let place = self.checkpoint.locate("");
        let last = self.checkpoint.load_any().await?.commit;
        let last = last.ok_or_else(|| refused!("{place} has no commit; run the job first, or correct the path"))?;
        match &self.snapshot {
            Some(name) => self.checkpoint.snapshot_unread(&last, name).await,
            None => Ok(last),
        }
    }

    /// Copies the files of the tables' steps, all as of one commit, and returns the state of each, and the batch's time.
    /// A running job deletes files that it has merged, so this follows it until it has caught up.
    async fn fetch(&self, tables: &[Table<'_>], copy: &mut LocalCopy) -> Result<(Vec<Option<StepState>>, Timestamp)> {
        let mut commit = self.load().await?;
        loop {
            self.graph.label(&mut commit.states, commit.batch_time);
            let states = tables.iter().map(|table| table.state_in(&commit)).collect::<Result<Vec<_>>>()?;
            let Err(error) = copy.fetch(&self.checkpoint, states.iter().flatten().flat_map(StepState::files)).await
            else {
                return Ok((states, commit.batch_time));
            };
            let next = self.load().await?;
            if next.number == commit.number || !error.is_missing {
                return Err(error.cause);
            }
            commit = next;
        }
    }

    /// The checkpoint's own calls try again without end.
    async fn unless_unreachable<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let lasting = async {
            let mut changes = self.troubles.changes();
            loop {
                let _ = changes.wait_for(|troubles| !troubles.is_empty()).await;
                let passed =
                    tokio::time::timeout(PATIENCE, changes.wait_for(|troubles| troubles.is_empty())).await.is_ok();
                if !passed {
                    return self.troubles.messages().join("; ");
                }
            }
        };
        tokio::select! {
            result = work => result,
            trouble = lasting => Err(unavailable!("{trouble}")),
        }
    }
}

fn explain(error: &Error, tables: &[(String, SchemaRef)]) -> Faults {
    let names: Vec<&str> = tables.iter().map(|(name, _)| name.as_str()).collect();
    let message = error.to_string();
    let unknown = message.strip_prefix("unknown stream `").and_then(|rest| rest.split_once('`'));
    let message = match unknown {
        Some((name, _)) if names.is_empty() => format!("there is no table `{name}`, and none in the job's state"),
        Some((name, _)) => format!("the state has no table `{name}`; it has: {}", names.join(", ")),
        None => message,
    };
    Faults::one("the SQL", message)
}
