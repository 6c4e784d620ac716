//! Writes a PostgreSQL table: at once, or staged and then in transactions that also move a marker.
//!
//! Rows travel as one JSON parameter, and the server casts them to the table's types. No value is ever part of the SQL.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use datafusion::{
    arrow::{
        array::{Array, ArrayRef, BinaryArray, RecordBatch, StringArray},
        compute::cast,
        datatypes::DataType,
        error::ArrowError,
    },
    common::{DataFusionError, Result},
    execution::SendableRecordBatchStream,
};
use futures::TryStreamExt;
use tokio_postgres::{Client, types::Type};
use weir_crds::{PostgresSink, SinkFormat, suggest};
use weir_protocol::{Backoff, Checkpoint, wire::PublishRequest};

use super::{
    Outlet, Sink, SinkError, Turn,
    staged::{self, Pairs, Stager},
};
use crate::{
    format::{encode, types::sql_type},
    plan::Receipt,
    postgres::{Pool, find_column, quoted},
};

const STATEMENT_ROWS: usize = 4_096;
/// A statement that takes longer is given up, with its connection.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
/// The note of a staged part that lists its columns, as JSON.
const COLUMNS: &str = "columns";
/// A frozen publisher must not hold its lane's marker for long, and a constraint must fail at the row that breaks it.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15s'; SET CONSTRAINTS ALL IMMEDIATE";
const CATALOGUE: &str = "SELECT c.relnamespace::regnamespace::text, c.oid::regclass::text, a.attname::text, \
    format_type(a.atttypid, a.atttypmod) FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid \
    WHERE c.oid = coalesce(to_regclass(quote_ident($1)), \
        CASE WHEN to_regclass(quote_ident($1)) IS NULL THEN to_regclass($1) END) AND a.attnum > 0 AND NOT a.attisdropped";

pub(super) struct Postgres {
    outlet: Outlet,
    settings: PostgresSink,
    pool: Pool,
    staging: Option<Checkpoint>,
}

/// What the catalogue says. The server has quoted the first two, and the types.
struct Table {
    schema: String,
    name: String,
    columns: Vec<(String, String)>,
}

impl Postgres {
    pub fn new(outlet: Outlet, settings: &PostgresSink, staging: Option<Checkpoint>) -> Result<Self, String> {
        let outlet = if staging.is_some() { outlet.publishing() } else { outlet };
        Ok(Self { pool: Pool::new(&settings.url)?, settings: settings.clone(), outlet, staging })
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, SinkError> {
        self.refusable(call).await?.map_err(|cause| SinkError::Passing(self.pool.blame(cause)))
    }

    /// The inner error is the rows' own fault: bad data, a broken constraint, or a value that is too large.
    async fn refusable<T>(
        &self,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<Result<T, String>, SinkError> {
        let answer = tokio::time::timeout(STATEMENT_TIMEOUT, call)
            .await
            .map_err(|_| SinkError::Passing(self.pool.blame("no answer")))?;
        answer.map(Ok).or_else(|error| match error.as_db_error() {
            Some(refusal) if ["22", "23", "54000"].iter().any(|class| refusal.code().code().starts_with(class)) => {
                Ok(Err(refusal.message().to_owned()))
            }
            _ => Err(SinkError::Passing(self.pool.explain(&error))),
        })
    }

    /// It is looked up for every batch, so that a table that is made or altered meanwhile needs no restart.
    async fn table(&self, client: &Client) -> Result<Table, SinkError> {
        let rows = self.call(client.query_typed(CATALOGUE, &[(&self.settings.table, Type::TEXT)])).await?;
        let absent = || {
            SinkError::Passing(self.pool.blame(format_args!("there is no table {}; create it", self.settings.table)))
        };
        let first = rows.first().ok_or_else(absent)?;
        Ok(Table {
            schema: first.get(0),
            name: first.get(1),
            columns: rows.iter().map(|row| (row.get(2), row.get(3))).collect(),
        })
    }

    fn statement(&self, table: &Table, fields: &[String]) -> Result<String, SinkError> {
        let names: Vec<&str> = table.columns.iter().map(|(name, _)| name.as_str()).collect();
        let column = |field: &String| {
            let found =
                find_column(field, &names).and_then(|name| table.columns.iter().find(|(known, _)| known == name));
            let hint = || {
                format!("the table {} has no column `{field}`; add it ({})", table.name, suggest(field, names.clone()))
            };
            found.ok_or_else(|| SinkError::Passing(self.pool.blame(hint())))
        };
        let list = |fields: &[String], show: &dyn Fn(&String, &(String, String)) -> String| {
            let shown = fields.iter().map(|field| Ok(show(field, column(field)?)));
            shown.collect::<Result<Vec<_>, SinkError>>().map(|shown| shown.join(", "))
        };
        let (targets, values) = (list(fields, &|_, (name, _)| quoted(name))?, list(fields, &|field, _| quoted(field))?);
        let typed = list(fields, &|field, (_, kind)| format!("{} {kind}", quoted(field)))?;
        let rows = format!(
            "ROWS FROM (json_to_recordset($1::json) AS ({typed})) WITH ORDINALITY AS weir_rows ({values}, \"weir place\")"
        );
        let (insert, key) = (format!("INSERT INTO {} ({targets})", table.name), &self.settings.upsert_key);
        if key.is_empty() {
            return Ok(format!("{insert} SELECT {values} FROM {rows}"));
        }
        let others: Vec<String> = fields.iter().filter(|field| !key.contains(field)).cloned().collect();
        let updates = list(&others, &|_, (name, _)| format!("{0} = excluded.{0}", quoted(name)))?;
        let action = if others.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {updates}") };
        let (conflict, key) = (list(key, &|_, (name, _)| quoted(name))?, list(key, &|field, _| quoted(field))?);
        // One statement may not change a row twice, so of rows with one key the last counts.
        Ok(format!(
            "{insert} SELECT DISTINCT ON ({key}) {values} FROM {rows} ORDER BY {key}, \"weir place\" DESC ON CONFLICT ({conflict}) DO {action}"
        ))
    }

    /// Writes `pending` from its end, and leaves in it what is not written. Halving a refused run finds the rows to blame.
    async fn insert(
        &self,
        client: &Client,
        sql: &str,
        pending: &mut Vec<BinaryArray>,
        refused: &mut Vec<(Vec<u8>, String)>,
    ) -> Result<(), SinkError> {
        let in_transaction = self.staging.is_some();
        while let Some(records) = pending.last().cloned() {
            let json = String::from_utf8_lossy(
                &[&b"["[..], &records.iter().flatten().collect::<Vec<_>>().join(&b','), b"]"].concat(),
            )
            .into_owned();
            if in_transaction {
                self.call(client.batch_execute("SAVEPOINT run")).await?;
            }
            let answer = self.refusable(client.execute_typed(sql, &[(&json, Type::TEXT)])).await?;
            if in_transaction {
                self.call(client.batch_execute(if answer.is_ok() {
                    "RELEASE run"
                } else {
                    "ROLLBACK TO run; RELEASE run"
                }))
                .await?;
            }
            pending.pop();
            match (answer, records.len() / 2) {
                (Ok(_), _) => {}
                (Err(cause), 0) => {
                    self.outlet
                        .check_tolerates(records.value(0), &self.pool.blame(&cause))
                        .map_err(SinkError::Fatal)?;
                    refused.push((records.value(0).to_vec(), self.pool.blame(cause)));
                }
                (Err(_), half) => pending.extend([records.slice(half, records.len() - half), records.slice(0, half)]),
            }
        }
        Ok(())
    }

    fn reject(&self, refused: Vec<(Vec<u8>, String)>) -> Result<u64, SinkError> {
        refused
            .iter()
            .try_for_each(|(record, cause)| self.outlet.reject(None, record, cause))
            .map_err(SinkError::Fatal)?;
        Ok(refused.len() as u64)
    }

    /// Waits out a server that is down, and returns how many rows were refused.
    async fn deliver(
        &self,
        fields: &[String],
        records: &BinaryArray,
        statement: &mut Option<String>,
    ) -> Result<u64, SinkError> {
        let (mut pending, mut refused) = (runs(records), Vec::new());
        let (mut trouble, mut backoff) = (self.outlet.trouble(), Backoff::quick());
        loop {
            let attempt = async {
                let connection = self.pool.take().await.map_err(SinkError::Passing)?;
                let sql = match statement.take() {
                    Some(sql) => sql,
                    None => self.statement(&self.table(&connection.client).await?, fields)?,
                };
                self.insert(&connection.client, &sql, &mut pending, &mut refused).await?;
                *statement = Some(sql);
                self.pool.give_back(connection);
                Ok(())
            };
            match trouble.watch(attempt).await {
                Ok(()) => {
                    trouble.clear();
                    return self.reject(refused);
                }
                Err(SinkError::Passing(cause)) => trouble.raise(cause),
                Err(fatal) => return Err(fatal),
            }
            tokio::time::sleep(backoff.delay()).await;
        }
    }

    /// Moves the lane's marker, which also locks it. `false` if the delivery has been published already.
    async fn claim(&self, client: &Client, table: &Table, request: &PublishRequest) -> Result<bool, SinkError> {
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
            self.call(client.batch_execute(&format!(
                "BEGIN; SELECT pg_advisory_xact_lock(hashtext('weir_commits')); {create}; COMMIT"
            )))
            .await?;
        }
        self.call(client.batch_execute(BEGIN)).await?;
        let (lane, sequence) =
            (format!("{}.{}.{}", request.checkpoint, request.sink, request.lane), request.sequence as i64);
        let advance = format!(
            "INSERT INTO {markers} AS marker VALUES ($1, $2) ON CONFLICT (lane) DO UPDATE SET sequence = $2 WHERE marker.sequence < $2"
        );
        Ok(self.call(client.execute_typed(&advance, &[(&lane, Type::TEXT), (&sequence, Type::INT8)])).await? == 1)
    }
}

#[async_trait]
impl Sink for Postgres {
    async fn write(&self, mut rows: SendableRecordBatchStream, turn: Turn) -> Result<Receipt> {
        let fields: Vec<String> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
        let notes = HashMap::from([(COLUMNS.to_owned(), serde_json::json!(fields).to_string())]);
        // Upserts share one lane, so that a key's later row is never published before its earlier one.
        let turn = if self.settings.upsert_key.is_empty() { turn } else { Turn { reader: 0, ..turn } };
        let mut stager =
            self.staging.as_ref().map(|checkpoint| Stager::new(checkpoint, turn, self.outlet.buffer, notes));
        let (mut receipt, mut statement) = (Receipt::default(), None);
        while let Some(batch) = rows.try_next().await? {
            let (values, count) = (records(&batch).map_err(|error| self.outlet.error(error))?, batch.num_rows());
            match &mut stager {
                Some(stager) => stager.add(Pairs { keys: BinaryArray::new_null(count), values }, count).await?,
                None if count > 0 => {
                    let delivered = self.deliver(&fields, &values, &mut statement).await;
                    let rejected = delivered.map_err(|(SinkError::Fatal(failure) | SinkError::Passing(failure))| {
                        DataFusionError::Execution(failure)
                    })?;
                    (receipt.written, receipt.rejected) =
                        (receipt.written + count as u64 - rejected, receipt.rejected + rejected);
                }
                None => {}
            }
        }
        if let Some(stager) = stager {
            receipt.staged = stager.finish().await?;
        }
        Ok(receipt)
    }

    async fn publish(&self, request: &PublishRequest) -> Result<u64, SinkError> {
        let checkpoint =
            self.staging.as_ref().ok_or_else(|| SinkError::Fatal(self.outlet.failure("it stages nothing")))?;
        let transaction = async {
            let connection = self.pool.take().await.map_err(SinkError::Passing)?;
            let (client, mut refused) = (&connection.client, Vec::new());
            let table = self.table(client).await?;
            let is_new = self.claim(client, &table, request).await?;
            for file in request.parts.iter().filter(|_| is_new) {
                let (pairs, notes) = staged::read(checkpoint, file).await?;
                let fields: Vec<String> =
                    notes.get(COLUMNS).and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default();
                for pairs in pairs {
                    self.insert(client, &self.statement(&table, &fields)?, &mut runs(&pairs.values), &mut refused)
                        .await?;
                }
            }
            let rejected = self.reject(refused)?;
            self.outlet.deliver_rejections().await?;
            self.call(client.batch_execute("COMMIT")).await?;
            self.pool.give_back(connection);
            Ok(rejected)
        };
        self.outlet.trouble().watch(transaction).await
    }
}

/// Last first.
fn runs(records: &BinaryArray) -> Vec<BinaryArray> {
    (0..records.len())
        .step_by(STATEMENT_ROWS)
        .rev()
        .map(|start| records.slice(start, STATEMENT_ROWS.min(records.len() - start)))
        .collect()
}

/// JSON, but for what PostgreSQL spells otherwise: bytes in hexadecimal, and floats as text, which has NaN.
pub(super) fn records(batch: &RecordBatch) -> Result<BinaryArray, ArrowError> {
    let hexadecimal = |bytes: &[u8]| {
        let digits =
            bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).filter_map(|digit| char::from_digit(digit.into(), 16));
        "\\x".chars().chain(digits).collect::<String>()
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, column)| {
        let column: ArrayRef = match field.data_type() {
            kind if sql_type(kind) == "BINARY" => {
                Arc::new(encode::bytes(column)?.iter().map(|bytes| bytes.map(hexadecimal)).collect::<StringArray>())
            }
            kind if kind.is_floating() => cast(column, &DataType::Utf8)?,
            _ => column.clone(),
        };
        Ok((field.name(), column))
    });
    encode::records(SinkFormat::Json, &RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>, ArrowError>>()?)?)
}
