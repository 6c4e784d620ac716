//! Streams that store nothing: sources, queries over one round's rows, and users' programs.

use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use weir_checkpoint::commit::States;
use weir_crds::Faults;
use weir_protocol::Result;

use super::{Compilation, Lineage, Role, Stage, StepPlan, Storage, Stream};
use crate::{
    exec::{Pace, Query, Round, Target, columns_read, describe, guard::needs_rerun, narrow_structs},
    sql::StreamTable,
    state::panes::varies_by_batch,
};

#[derive(Debug)]
pub struct SourcePlan;

impl StepPlan for SourcePlan {
    fn role(&self) -> Role {
        Role::Source
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn explain(&self, when: &str) -> String {
        format!("a source, {when}")
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        if compilation.reads > 1 {
            compilation.shared_sources.push(stream.name.clone());
        }
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::Records
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn Storage> {
        None
    }
}

#[derive(Debug)]
pub struct QueryPlan(pub LogicalPlan);

impl StepPlan for QueryPlan {
    fn role(&self) -> Role {
        Role::Step("sql")
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        vec![&self.0]
    }

    fn explain(&self, when: &str) -> String {
        format!("a query, {when}")
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        compilation.define(stream, &self.0)
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::Query(&self.0)
    }

    fn reruns(&self) -> bool {
        needs_rerun(&self.0)
    }

    fn may_mix_windows(&self) -> bool {
        varies_by_batch(&self.0, &|_| true) == Some(true)
    }

    fn storage(&self) -> Option<&dyn Storage> {
        None
    }
}

#[derive(Debug)]
pub struct ProgramPlan {
    pub input: LogicalPlan,
}

impl StepPlan for ProgramPlan {
    fn role(&self) -> Role {
        Role::Step("exec")
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn explain(&self, when: &str) -> String {
        format!("a program, {when}")
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        let query = compilation.compiler.compile(stream.owner(), &self.input)?;
        let target = Target::Program(stream.name.clone());
        compilation.stages.push(Box::new(KeepStage { query, target, pace: stream.pace.clone() }));
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::Opaque
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn Storage> {
        None
    }
}

impl Compilation<'_> {
    /// Makes `plan` give the stream's rows: inside the one query that reads them, or else ahead of all that do.
    pub(super) fn define(&mut self, stream: &Stream, plan: &LogicalPlan) -> Result<(), Faults> {
        let reruns = self.compiler.policy.sets_aside && needs_rerun(plan);
        if self.reads == 1 && !reruns && self.compiler.can_splice(plan) {
            self.compiler.splice(stream.owner(), plan)
        } else {
            self.keep(stream, plan, reruns)
        }
    }

    /// Has a source decoded once, ahead of all stages. All that read it are compiled, so only their columns are kept.
    pub fn share_source(&mut self, source: &Stream) -> Result<(), Faults> {
        let columns = columns_read(&self.compiler.queries).remove(&source.name).unwrap_or_default();
        let rows = StreamTable::new(&source.name, source.schema.clone()).plan_columns(&columns);
        let rows = rows.and_then(|rows| narrow_structs(rows, &source.name, &self.compiler.queries));
        self.keep(source, &rows.map_err(|error| Faults::one(&source.path, describe(&error)))?, false)?;
        self.stages.rotate_right(1);
        Ok(())
    }

    fn keep(&mut self, stream: &Stream, plan: &LogicalPlan, reruns: bool) -> Result<(), Faults> {
        let query = self.compiler.compile_kept(stream.owner(), plan, reruns)?;
        self.stages.push(Box::new(KeepStage { query, target: Target::Round, pace: stream.pace.clone() }));
        Ok(())
    }
}

/// Leaves a stream's rows in files on the executors, until the round ends.
#[derive(Clone, Debug)]
struct KeepStage {
    query: Query,
    target: Target,
    pace: Pace,
}

impl Stage for KeepStage {
    fn begin(&self, _: &States) -> Box<dyn Stage> {
        Box::new(self.clone())
    }

    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if round.runs(&self.pace) {
                let files = round.keep_good_rows(&self.query, self.target.clone()).await?;
                round.provide_files(&self.query.stream, &files);
            }
            Ok(())
        })
    }
}
