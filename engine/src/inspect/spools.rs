//! Rows in temporary files, and queries over them in this process.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufReader, BufWriter},
    path::{Path, PathBuf},
    sync::Arc,
};

use datafusion::{
    arrow::{
        array::RecordBatch,
        datatypes::SchemaRef,
        ipc::{reader::StreamReader, writer::StreamWriter},
    },
    common::Result as PlanResult,
    execution::{SendableRecordBatchStream, TaskContext, memory_pool::FairSpillPool, runtime_env::RuntimeEnvBuilder},
    logical_expr::LogicalPlan,
    physical_plan::{
        ExecutionPlan,
        empty::EmptyExec,
        execute_stream,
        stream::RecordBatchStreamAdapter,
        streaming::{PartitionStream, StreamingTableExec},
    },
};
use futures::stream;
use parking_lot::Mutex;
use weir_formats::types::conform;
use weir_protocol::{Result, random_id};

use crate::{
    exec::{Channels, session},
    sql::{Precision, ScanPlanner, Scans, StreamId, StreamTable, optimize, optimizer_rules},
};

/// Past this, sorts and aggregates spill.
const QUERY_MEMORY: usize = 1 << 30;

pub(super) struct Spools {
    folder: PathBuf,
    precision: Precision,
    files: Mutex<HashMap<StreamId, PathBuf>>,
}

/// Rows on their way into a file.
pub(super) struct Spool {
    path: PathBuf,
    schema: SchemaRef,
    writer: StreamWriter<BufWriter<File>>,
}

impl Spool {
    pub fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        Ok(self.writer.write(&conform(rows, &self.schema)?)?)
    }

    fn finish(mut self) -> Result<PathBuf> {
        self.writer.finish()?;
        self.writer.flush()?;
        Ok(self.path)
    }

    pub fn into_rows(self) -> Result<StreamReader<BufReader<File>>> {
        Ok(read(&self.finish()?)?)
    }
}

impl Spools {
    pub fn new(folder: &Path, precision: Precision) -> Self {
        Self { folder: folder.to_owned(), precision, files: Mutex::default() }
    }

    pub fn begin(&self, schema: SchemaRef) -> Result<Spool> {
        let path = self.folder.join(random_id());
        Ok(Spool { writer: StreamWriter::try_new_buffered(File::create(&path)?, &schema)?, path, schema })
    }

    /// Scans of `id` then read these rows.
    pub fn provide(&self, id: StreamId, spool: Spool) -> Result<()> {
        self.files.lock().insert(id, spool.finish()?);
        Ok(())
    }

    pub async fn run(self: &Arc<Self>, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(QUERY_MEMORY)));
        let mut builder =
            session(&Channels::default()).with_runtime_env(runtime.with_temp_file_path(&self.folder).build_arc()?);
        let config = builder.config().get_or_insert_default();
        config.options_mut().execution.target_partitions = 1;
        config.set_extension(Arc::new(self.precision));
        config.set_extension(Arc::new(Scans(self.clone())));
        let mut session = builder.with_optimizer_rules(optimizer_rules()).build();
        session.mark_start_execution();
        let plan = session.query_planner().create_physical_plan(&optimize(&session, plan)?, &session).await?;
        Ok(execute_stream(plan, session.task_ctx())?)
    }
}

impl ScanPlanner for Spools {
    fn plan_scan(&self, table: &StreamTable, schema: SchemaRef, _: usize) -> Arc<dyn ExecutionPlan> {
        let Some(path) = self.files.lock().get(&table.id).cloned() else { return Arc::new(EmptyExec::new(schema)) };
        let scan = Arc::new(Scan { path, schema: schema.clone() });
        Arc::new(
            StreamingTableExec::try_new(schema, vec![scan], None, [], false, None).expect("the schemas are the same"),
        )
    }
}

#[derive(Debug)]
struct Scan {
    path: PathBuf,
    schema: SchemaRef,
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let rows: Box<dyn Iterator<Item = PlanResult<RecordBatch>> + Send> = match read(&self.path) {
            Ok(batches) => Box::new(batches.map(move |rows| conform(&rows?, &schema))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        };
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), stream::iter(rows)))
    }
}

fn read(path: &Path) -> PlanResult<StreamReader<BufReader<File>>> {
    Ok(StreamReader::try_new_buffered(File::open(path)?, None)?)
}
