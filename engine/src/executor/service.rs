//! What an executor serves: DataFusion's tasks, and the driver's calls around them.

use std::{
    net::TcpListener,
    sync::{Arc, OnceLock},
    time::Duration,
};

use datafusion::{
    common::runtime::SpawnedTask,
    execution::{SessionState, SessionStateBuilder, runtime_env::RuntimeEnvBuilder},
};
use datafusion_distributed::{Worker, WorkerQueryContext};
use serde::Serialize;
use tokio::runtime::Runtime;
use tonic::{Request, Response, Status, transport::server::TcpIncoming};
use tracing::Instrument;
use weir_connectors::sink::{PublishError, Published};
use weir_protocol::{
    Error, JobKey, block, scratch,
    wire::{
        Answer, BatchKey, Empty, FetchRequest, FileContents, FlushRequest, Outcome, PlanRequest, PublishRequest,
        Tallies, TaskRequest, executor_server, executor_server::ExecutorServer, outcome::Problem,
    },
};

use super::{Executor, epoch::Epoch, pool::QueryPool};
use crate::exec::{PLANNING_STACK, batch_span, configure, run_task, set_host};

/// What each compute thread does when it runs out of work. It is for whoever chooses the allocator.
pub static ON_IDLE: OnceLock<fn()> = OnceLock::new();

/// Threads for blocking work run no such hook, and give back their memory only by ending. They take turns, so with the
/// default of 10 s none ever would, and each that a burst adds would keep 3 MiB.
const BLOCKING_THREAD_IDLE: Duration = Duration::from_millis(50);
/// Every sort, however small, sets memory aside for merging its spills. It gets at most this share of the pool for that.
const SORT_SHARE: usize = 16;

/// Queries get threads of their own, so that a long one cannot make the executor look frozen to its driver.
pub(super) struct Server {
    compute: Option<Runtime>,
}

impl Server {
    pub fn start(executor: Arc<Executor>, key: &JobKey, listener: TcpListener) -> anyhow::Result<Self> {
        let memory = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(QueryPool::new(executor.budgets.query_pool as usize)))
            .with_temp_file_path(executor.scratch.path(scratch::WORK))
            .build_arc()?;
        let mut session = SessionStateBuilder::new().with_default_features().with_runtime_env(memory.clone());
        configure_for(&executor, &mut session);
        let calls = Calls { executor: executor.clone(), session: Arc::new(session.build()) };
        let worker = Worker::from_session_builder(move |mut query: WorkerQueryContext| {
            configure_for(&executor, &mut query.builder);
            std::future::ready(Ok(query.builder.build()))
        });
        let router = key
            .server()?
            .add_service(worker.with_runtime_env(memory).into_worker_server())
            .add_service(ExecutorServer::new(calls).max_decoding_message_size(usize::MAX));

        // Queries hold a thread for long stretches. With none to spare, an executor under a CPU limit would ask its
        // peers for their rows only after computing its own, and the readers would take turns.
        let threads = std::thread::available_parallelism().map_or(1, usize::from) + 3;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(threads).on_thread_park(|| ON_IDLE.get().into_iter().for_each(|hook| hook()));
        if ON_IDLE.get().is_some() {
            builder.thread_keep_alive(BLOCKING_THREAD_IDLE);
        }
        let compute = builder.thread_name("compute").thread_stack_size(PLANNING_STACK).enable_all().build()?;
        compute.spawn(async move {
            // Without TCP_NODELAY a query of 10 ms takes 50.
            let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
            router.serve_with_incoming(incoming).await.map_err(std::io::Error::other)
        });
        Ok(Self { compute: Some(compute) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(compute) = self.compute.take() {
            // This joins its threads. glibc can crash when one with so large a stack is detached just as it ends.
            std::thread::spawn(move || drop(compute));
        }
    }
}

fn configure_for(executor: &Arc<Executor>, session: &mut SessionStateBuilder) {
    configure(session, &executor.channels);
    let config = session.config().get_or_insert_default();
    let kept_for_merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
    *kept_for_merging = (executor.budgets.query_pool as usize / SORT_SHARE).min(*kept_for_merging);
    set_host(config, executor.clone());
}

struct Calls {
    executor: Arc<Executor>,
    /// For plans without a shuffle.
    session: Arc<SessionState>,
}

impl Calls {
    async fn epoch(&self, number: u64) -> Result<Arc<Epoch>, Status> {
        self.executor.in_epoch(number).await.map_err(|error| Status::failed_precondition(error.to_string()))
    }
}

fn malformed(error: serde_json::Error) -> Status {
    Status::invalid_argument(error.to_string())
}

fn answer(result: &Result<impl Serialize, Error>) -> Result<Response<Answer>, Status> {
    Ok(Response::new(Answer { result: serde_json::to_vec(result).map_err(malformed)?.into() }))
}

/// Runs a sink's call for as long as its epoch lasts.
async fn outcome(
    epoch: &Epoch,
    work: impl Future<Output = Result<Published, PublishError>>,
) -> Result<Response<Outcome>, Status> {
    let work = work.instrument(tracing::error_span!("sinks", epoch = epoch.number));
    let problem = match epoch.ended.run_until_cancelled(work).await {
        Some(Ok(Published { rejected, file_bytes })) => {
            return Ok(Response::new(Outcome { problem: None, rejected, file_bytes }));
        }
        Some(Err(PublishError::NeedsLease)) => Problem::NeedsLease(Empty {}),
        Some(Err(PublishError::Failed(error))) => Problem::Error(error.encode()),
        None => return Err(Status::failed_precondition("the epoch has ended")),
    };
    Ok(Response::new(Outcome { problem: Some(problem), ..Outcome::default() }))
}

#[tonic::async_trait]
impl executor_server::Executor for Calls {
    async fn finish_batch(&self, request: Request<BatchKey>) -> Result<Response<Tallies>, Status> {
        let BatchKey { epoch, batch, release } = request.into_inner();
        Ok(Response::new(Tallies { streams: self.epoch(epoch).await?.finish(batch, &release) }))
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<FileContents>, Status> {
        let FetchRequest { epoch, file } = request.into_inner();
        let epoch = self.epoch(epoch).await?;
        let held = epoch.held.lock().get(&file);
        let contents = match held {
            Some(rows) => block::encode_rows(&rows).map_err(|error| Status::internal(error.to_string()))?,
            None => self.executor.read_own(&epoch, &file)?,
        };
        Ok(Response::new(FileContents { contents }))
    }

    async fn perform(&self, request: Request<TaskRequest>) -> Result<Response<Answer>, Status> {
        let TaskRequest { epoch, batch, task } = request.into_inner();
        let epoch = self.epoch(epoch).await?;
        let task = serde_json::from_slice(&task).map_err(malformed)?;
        let work = self.executor.perform(&epoch, batch, task).instrument(batch_span(epoch.number, batch));
        let result = epoch.ended.run_until_cancelled(work).await;
        answer(&result.ok_or_else(|| Status::failed_precondition("the epoch has ended"))?)
    }

    async fn run(&self, request: Request<PlanRequest>) -> Result<Response<Answer>, Status> {
        let session = self.session.clone();
        // In a task of its own, a panic fails the query, and does not pass for a lost connection.
        let task = SpawnedTask::spawn(async move { Ok::<_, Error>(run_task(&session, request.into_inner()).await?) });
        answer(&task.join().await.unwrap_or_else(|crash| Err(crash.into())))
    }

    async fn flush(&self, request: Request<FlushRequest>) -> Result<Response<Outcome>, Status> {
        let epoch = self.epoch(request.into_inner().epoch).await?;
        let flush_all = async {
            for sink in epoch.sinks.values() {
                sink.flush().await?;
            }
            Ok(Published::default())
        };
        outcome(&epoch, flush_all).await
    }

    async fn publish(&self, request: Request<PublishRequest>) -> Result<Response<Outcome>, Status> {
        let request = request.into_inner();
        let epoch = self.epoch(request.epoch).await?;
        let sink = epoch
            .sinks
            .get(&request.sink)
            .ok_or_else(|| Status::not_found(format!("unknown sink {}", request.sink)))?;
        outcome(&epoch, sink.publish(&request)).await
    }
}
