//! Writes a PostgreSQL table: at once, or staged and then in transactions that also move a marker.
//!
//! Rows travel as one JSON parameter, and the server casts them to the table's types. No value is ever part of the SQL.

mod statement;
mod values;

use std::time::Duration;

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::{Array, BinaryArray},
        datatypes::Schema,
    },
    execution::SendableRecordBatchStream,
};
use futures::TryStreamExt;
use tokio_postgres::{Client, types::Type};
use weir_checkpoint::Checkpoint;
use weir_crds::PostgresSink;
use weir_protocol::{Backoff, Error, ErrorKind, Result, internal, wire::PublishRequest};

pub(super) use self::values::records;
use self::{statement::Table, values::StreamColumn};
use super::pool::Pool;
use crate::sink::{
    PublishError, Published, Sink, SinkContext, SinkReceipt, WritePosition, staged,
    staged::{Pairs, Stager},
};

const STATEMENT_ROWS: usize = 4_096;
/// The server ends a statement that takes longer.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
/// A server that has not even done that is given up, with its connection.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(65);
/// A frozen publisher must not hold its lane's marker for long.
const PUBLISHER_IDLE_TIMEOUT: Duration = Duration::from_secs(15);
/// The codes, by prefix, of the errors that are the rows' own fault: two rows for one key, bad data, a broken
/// constraint, a view's check option, a value that is too large, and a trigger's `RAISE EXCEPTION`.
const REFUSALS: [&str; 6] = ["21", "22", "23", "44", "54000", "P0001"];

/// The server's reason for an error that is the rows' own fault.
struct RowsRefused(String);

pub(super) struct Postgres {
    context: SinkContext,
    settings: PostgresSink,
    pool: Pool,
    staging: Option<Checkpoint>,
}

impl Postgres {
    pub fn new(context: SinkContext, settings: &PostgresSink, staging: Option<Checkpoint>) -> Result<Self> {
        let context = if staging.is_some() { context.publishing() } else { context };
        Ok(Self { pool: Pool::new(&settings.url)?, settings: settings.clone(), context, staging })
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.refusable(call).await?.map_err(|RowsRefused(cause)| self.pool.unavailable(cause))
    }

    async fn refusable<T>(
        &self,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<Result<T, RowsRefused>> {
        let answer =
            tokio::time::timeout(ANSWER_TIMEOUT, call).await.map_err(|_| self.pool.unavailable("no answer"))?;
        answer.map(Ok).or_else(|error| match error.as_db_error() {
            Some(refusal) if REFUSALS.iter().any(|class| refusal.code().code().starts_with(class)) => {
                Ok(Err(RowsRefused(refusal.message().to_owned())))
            }
            _ => Err(self.pool.explain(&error)),
        })
    }

    /// It is looked up for every batch, so that a table that is made or altered meanwhile needs no restart.
    async fn table(&self, client: &Client) -> Result<Table> {
        self.call(Table::look_up(client, &self.settings)).await?.ok_or_else(|| no_table(&self.pool, &self.settings))
    }

    fn statement(&self, table: &Table, columns: &[StreamColumn]) -> Result<String> {
        table.statement(columns, &self.settings.upsert_key).map_err(|cause| self.pool.unavailable(cause))
    }

    /// Every write is in a transaction, so that a statement that is given up has no effect.
    async fn begin(&self, client: &Client, idle_timeout: Duration) -> Result<()> {
        // A constraint must fail at the row that breaks it.
        let begin = format!(
            "BEGIN; SET LOCAL statement_timeout = {}; SET LOCAL idle_in_transaction_session_timeout = {}; \
             SET CONSTRAINTS ALL IMMEDIATE",
            STATEMENT_TIMEOUT.as_millis(),
            idle_timeout.as_millis()
        );
        self.call(client.batch_execute(&begin)).await
    }

    /// Writes records in a transaction of their own.
    async fn run_alone(&self, client: &Client, sql: &str, json: &str) -> Result<Result<u64, RowsRefused>> {
        self.begin(client, STATEMENT_TIMEOUT).await?;
        let answer = self.refusable(client.execute_typed(sql, &[(&json, Type::TEXT)])).await?;
        if answer.is_ok() {
            // A commit that waits, as for a standby, has taken effect. Giving it up would write the rows again.
            client.batch_execute("COMMIT").await.map_err(|error| self.pool.explain(&error))?;
        } else {
            self.call(client.batch_execute("ROLLBACK")).await?;
        }
        Ok(answer)
    }

    /// As [`Self::run_alone`], within a publisher's transaction.
    async fn run_within(&self, client: &Client, sql: &str, json: &str) -> Result<Result<u64, RowsRefused>> {
        self.call(client.batch_execute("SAVEPOINT run")).await?;
        let answer = self.refusable(client.execute_typed(sql, &[(&json, Type::TEXT)])).await?;
        let end = if answer.is_ok() { "RELEASE run" } else { "ROLLBACK TO run; RELEASE run" };
        self.call(client.batch_execute(end)).await?;
        Ok(answer)
    }

    /// Writes `pending` from its end, and leaves in it what is not written. Halving a refused run finds the rows to blame.
    async fn insert(
        &self,
        client: &Client,
        sql: &str,
        pending: &mut Vec<BinaryArray>,
        refused: &mut Vec<(Vec<u8>, String)>,
    ) -> Result<()> {
        while let Some(records) = pending.last().cloned() {
            let joined = records.iter().flatten().collect::<Vec<_>>().join(&b',');
            let json = format!("[{}]", String::from_utf8_lossy(&joined));
            let answer = if self.staging.is_some() {
                self.run_within(client, sql, &json).await?
            } else {
                self.run_alone(client, sql, &json).await?
            };
            pending.pop();
            match (answer, records.len() / 2) {
                (Ok(_), _) => {}
                (Err(RowsRefused(cause)), 0) => {
                    self.context.check_tolerates(records.value(0), &self.pool.blame(&cause))?;
                    refused.push((records.value(0).to_vec(), self.pool.blame(cause)));
                }
                (Err(_), half) => pending.extend([records.slice(half, records.len() - half), records.slice(0, half)]),
            }
        }
        Ok(())
    }

    fn reject(&self, refused: Vec<(Vec<u8>, String)>) -> Result<u64> {
        refused.iter().try_for_each(|(record, cause)| self.context.reject(None, record, cause))?;
        Ok(refused.len() as u64)
    }

    /// Waits out a server that is down, and returns how many rows were refused.
    async fn deliver(
        &self,
        columns: &[StreamColumn],
        records: &BinaryArray,
        statement: &mut Option<String>,
    ) -> Result<u64> {
        let mut pending = runs(records);
        let mut refused = Vec::new();
        let mut trouble = self.context.trouble();
        let mut backoff = Backoff::quick();
        loop {
            let attempt = async {
                let connection = self.pool.take().await?;
                let sql = match statement.take() {
                    Some(sql) => sql,
                    None => self.statement(&self.table(&connection.client).await?, columns)?,
                };
                self.insert(&connection.client, &sql, &mut pending, &mut refused).await?;
                *statement = Some(sql);
                self.pool.give_back(connection);
                Ok::<_, Error>(())
            };
            match trouble.watch(attempt).await {
                Ok(()) => {
                    trouble.clear();
                    return self.reject(refused);
                }
                Err(cause) if cause.kind() == ErrorKind::Unavailable => trouble.raise(cause),
                Err(fatal) => return Err(fatal),
            }
            tokio::time::sleep(backoff.delay()).await;
        }
    }

    /// Moves the lane's marker, which also locks it. `false` if the delivery has been published already.
    async fn claim(&self, client: &Client, table: &Table, request: &PublishRequest) -> Result<bool> {
        let markers = format!("{}.weir_commits", table.schema);
        // A role that may not create tables can still use one that was made for it.
        if self
            .call(client.query_typed("SELECT 1 WHERE to_regclass($1) IS NULL", &[(&markers, Type::TEXT)]))
            .await?
            .len()
            == 1
        {
            let create =
                format!("CREATE TABLE IF NOT EXISTS {markers} (lane text PRIMARY KEY, sequence bigint NOT NULL)");
            let create = format!("SELECT pg_advisory_xact_lock(hashtext('weir_commits')); {create}; COMMIT");
            self.begin(client, PUBLISHER_IDLE_TIMEOUT).await?;
            self.call(client.batch_execute(&create)).await?;
        }
        self.begin(client, PUBLISHER_IDLE_TIMEOUT).await?;
        let lane = format!("{}.{}.{}", request.checkpoint, request.sink, request.lane);
        let sequence = request.sequence as i64;
        let advance = format!(
            "INSERT INTO {markers} AS marker VALUES ($1, $2) ON CONFLICT (lane) DO UPDATE SET sequence = $2 WHERE marker.sequence < $2"
        );
        Ok(self.call(client.execute_typed(&advance, &[(&lane, Type::TEXT), (&sequence, Type::INT8)])).await? == 1)
    }
}

#[async_trait]
impl Sink for Postgres {
    async fn write(&self, mut rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt> {
        let columns = StreamColumn::all_of(&rows.schema());
        let notes = StreamColumn::to_notes(&columns);
        // Upserts share one lane, so that a key's later row is never published before its earlier one.
        let position =
            if self.settings.upsert_key.is_empty() { position } else { WritePosition { reader: 0, ..position } };
        let mut stager =
            self.staging.as_ref().map(|checkpoint| Stager::new(checkpoint, position, self.context.buffer, notes));
        let mut receipt = SinkReceipt::default();
        let mut statement = None;
        let context = self.context.in_batch();
        while let Some(batch) = rows.try_next().await? {
            let (values, count) = context.encode(batch, &mut receipt.rejected, records)?;
            match &mut stager {
                Some(stager) => stager.add(Pairs::new(BinaryArray::new_null(count), values), count).await?,
                None if count > 0 => {
                    let rejected = self.deliver(&columns, &values, &mut statement).await?;
                    receipt.written = receipt.written + count as u64 - rejected;
                    receipt.rejected += rejected;
                }
                None => {}
            }
        }
        if let Some(stager) = stager {
            receipt.staged = stager.finish().await?;
        }
        Ok(receipt)
    }

    async fn publish(&self, request: &PublishRequest) -> Result<Published, PublishError> {
        let checkpoint = self.staging.as_ref().ok_or_else(|| self.context.error(internal!("it stages nothing")))?;
        let transaction = async {
            let connection = self.pool.take().await?;
            let client = &connection.client;
            let mut refused = Vec::new();
            let table = self.table(client).await?;
            let is_new = self.claim(client, &table, request).await?;
            if is_new {
                let mut parts = staged::read_all(checkpoint, request, self.context.buffer);
                while let Some((pairs, notes)) = parts.try_next().await? {
                    let sql = self.statement(&table, &StreamColumn::from_notes(&notes))?;
                    for pairs in pairs {
                        self.insert(client, &sql, &mut runs(&pairs.values), &mut refused).await?;
                    }
                }
            }
            let rejected = self.reject(refused)?;
            self.context.deliver_rejections().await?;
            self.call(client.batch_execute("COMMIT")).await?;
            self.pool.give_back(connection);
            Ok(Published { rejected, ..Published::default() })
        };
        self.context.trouble().watch(transaction).await
    }
}

pub(super) async fn reach(settings: &PostgresSink, columns: &Schema) -> Result<()> {
    let pool = Pool::new(&settings.url)?;
    let table = Table::look_up(&pool.take().await?.client, settings).await.map_err(|error| pool.explain(&error))?;
    let statement =
        table.ok_or_else(|| no_table(&pool, settings))?.statement(&StreamColumn::all_of(columns), &settings.upsert_key);
    statement.map(drop).map_err(|cause| pool.unavailable(cause))
}

fn no_table(pool: &Pool, settings: &PostgresSink) -> Error {
    pool.unavailable(format_args!("there is no table {}; create it", settings.table))
}

/// Last first.
fn runs(records: &BinaryArray) -> Vec<BinaryArray> {
    (0..records.len())
        .step_by(STATEMENT_ROWS)
        .rev()
        .map(|start| records.slice(start, STATEMENT_ROWS.min(records.len() - start)))
        .collect()
}
