//! A job's queries, compiled once and run for each batch.

use std::{collections::HashMap, sync::Arc};

use chrono::DateTime;
use datafusion::{
    common::{
        DataFusionError, Result,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    execution::SessionState,
    logical_expr::{Expr, LogicalPlan, Volatility},
    physical_plan::{ExecutionPlan, collect},
};
use weir_crds::{Faults, JobSpec};

use super::{
    Peer, Piece, Receipt, Target, WriteSpec, describe,
    placement::{self, Destination},
    scan::Inputs,
    sql,
};
use crate::{channels::Channels, sink};

/// One batch's input, and the executors that are to process it.
#[derive(Debug, Default)]
pub struct BatchPlan {
    pub epoch: u64,
    pub batch: u64,
    pub time_ms: i64,
    pub peers: Vec<Peer>,
    /// By source; each piece with the index of its peer.
    pub pieces: HashMap<String, Vec<(usize, Piece)>>,
}

/// What one sink did with a batch.
#[derive(Debug)]
pub struct Output {
    pub sink: String,
    pub receipts: Vec<Receipt>,
}

#[derive(Debug)]
struct Query {
    /// The stream whose rows it makes.
    stream: String,
    /// The field that is to blame if it cannot be planned.
    path: String,
    target: Target,
    gathers: bool,
    /// Already optimised, unless it `reads_time`.
    plan: LogicalPlan,
    reads_time: bool,
}

#[derive(Debug)]
pub struct Pipeline {
    session: SessionState,
    channels: Channels,
    /// Streams that are read more than once, in the order in which they depend on each other.
    shared: Vec<Query>,
    sinks: Vec<Query>,
}

impl Pipeline {
    /// `spec` has passed its checks. Call it on a large stack.
    pub fn compile(spec: &JobSpec) -> Result<Self, Faults> {
        let mut faults = Faults::default();
        let reads = count_reads(spec, &sql::plan_streams(spec, |_| true, &mut Faults::default()));
        let is_shared = |stream: &str| reads.get(stream).is_some_and(|reads| *reads > 1);
        let plans = sql::plan_streams(spec, is_shared, &mut faults);
        if !faults.is_empty() {
            return Err(faults);
        }
        let channels = Channels::default();
        let session = placement::session(&channels).map_err(|error| Faults::one("spec", describe(&error)))?;
        let query = |stream: &str, target: Target, gathers: bool, stored: bool| {
            let step = spec.steps.iter().position(|step| step.name == stream);
            let path = step.map_or("spec.sources".to_owned(), |index| format!("spec.steps[{index}].sql"));
            let fault = |error: DataFusionError| Faults::one(&path, describe(&error));
            let plan = plans.get(stream).ok_or_else(|| Faults::one(&path, format!("unknown stream `{stream}`")))?;
            let plan = if stored { sql::scan(stream, sql::stream_schema(plan)).map_err(fault)? } else { plan.clone() };
            let reads_time = reads_time(&plan);
            let plan = if reads_time { plan } else { session.optimize(&plan).map_err(fault)? };
            Ok::<Query, Faults>(Query { stream: stream.to_owned(), path, target, gathers, plan, reads_time })
        };
        let streams = spec.sources.iter().map(|source| &source.name).chain(spec.steps.iter().map(|step| &step.name));
        let shared =
            streams.filter(|name| is_shared(name)).map(|name| query(name, Target::Shared(name.clone()), false, false));
        let sinks = spec
            .sinks
            .iter()
            .map(|sink| query(&sink.from, Target::Sink(sink.name.clone()), sink::gathers(sink), is_shared(&sink.from)));
        let (shared, sinks) = (shared.collect::<Result<_, _>>()?, sinks.collect::<Result<_, _>>()?);
        Ok(Self { session, channels, shared, sinks })
    }

    pub fn channels(&self) -> &Channels {
        &self.channels
    }

    /// Plans every query for an empty batch, to find what only physical planning refuses.
    pub fn rehearse(&self) -> Result<(), Faults> {
        for query in self.shared.iter().chain(&self.sinks) {
            let planned = futures::executor::block_on(self.plan(query, Arc::default(), 0));
            planned.map_err(|error| Faults::one(&query.path, describe(&error)))?;
        }
        Ok(())
    }

    /// Runs one batch to its end. The error is for the user, and names what failed.
    pub async fn run(&self, plan: BatchPlan) -> Result<Vec<Output>, String> {
        let BatchPlan { epoch, batch, time_ms, peers, pieces } = plan;
        let mut inputs = Arc::new(Inputs { epoch, batch, peers, pieces });
        for query in &self.shared {
            let mut pieces = Vec::new();
            for receipt in self.execute(query, inputs.clone(), time_ms).await? {
                let peer = inputs.peers.iter().position(|peer| peer.reader == receipt.reader);
                let peer = peer.ok_or_else(|| format!("the reader {} is not part of the batch", receipt.reader))?;
                pieces.extend(receipt.files.into_iter().map(|file| (peer, Piece::Rows { file })));
            }
            Arc::make_mut(&mut inputs).pieces.insert(query.stream.clone(), pieces);
        }
        let outputs = self.sinks.iter().map(async |query| {
            let (Target::Sink(sink) | Target::Shared(sink)) = &query.target;
            Ok(Output { sink: sink.clone(), receipts: self.execute(query, inputs.clone(), time_ms).await? })
        });
        futures::future::try_join_all(outputs.collect::<Vec<_>>()).await
    }

    async fn execute(&self, query: &Query, inputs: Arc<Inputs>, time_ms: i64) -> Result<Vec<Receipt>, String> {
        let receipts = async {
            let (plan, session) = self.plan(query, inputs, time_ms).await?;
            Receipt::read_all(&collect(plan, session.task_ctx()).await?)
        };
        receipts.await.map_err(|error| match describe(&error) {
            // Sources, sinks and the checkpoint name themselves.
            message if ["source ", "sink ", "checkpoint: "].iter().any(|subject| message.starts_with(subject)) => {
                message
            }
            message => format!("the query for `{}` failed: {message}", query.stream),
        })
    }

    async fn plan(
        &self,
        query: &Query,
        inputs: Arc<Inputs>,
        time_ms: i64,
    ) -> Result<(Arc<dyn ExecutionPlan>, SessionState)> {
        let readers = inputs.peers.iter().map(|peer| peer.reader.clone()).collect();
        let write =
            Arc::new(WriteSpec { epoch: inputs.epoch, batch: inputs.batch, target: query.target.clone(), readers });
        let mut session = placement::prepare(&self.session, inputs, Destination { write, gathers: query.gathers });
        session.execution_props_mut().query_execution_start_time = DateTime::from_timestamp_millis(time_ms);
        let plan = if query.reads_time {
            placement::place(&session, &session.optimize(&query.plan)?).await?
        } else {
            placement::place(&session, &query.plan).await?
        };
        Ok((plan, session))
    }
}

/// How often each stream is read on the way to the sinks. In `plans` every step scans the streams that it reads.
fn count_reads(spec: &JobSpec, plans: &HashMap<String, LogicalPlan>) -> HashMap<String, usize> {
    let mut reads: HashMap<String, usize> = HashMap::new();
    for sink in &spec.sinks {
        *reads.entry(sink.from.clone()).or_default() += 1;
    }
    for step in spec.steps.iter().rev() {
        let Some(plan) = plans.get(&step.name).filter(|_| reads.contains_key(&step.name)) else { continue };
        let _ = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                *reads.entry(scan.table_name.table().to_owned()).or_default() += 1;
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    reads
}

/// Whether the plan calls `now()` or its kin, which the optimiser replaces with the batch's time.
fn reads_time(plan: &LogicalPlan) -> bool {
    let is_stable = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable))
    };
    let mut found = false;
    let _ = plan.apply_with_subqueries(|node| {
        found |= node.expressions().iter().any(|expr| expr.exists(is_stable).unwrap_or(true));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}
