//! Loads a table with a query.

use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use tokio_postgres::{Client, types::Type};
use weir_crds::{
    PostgresQuery,
    columns::{Column, Kind},
    suggest,
};
use weir_formats::rows::Rows;
use weir_protocol::{Result, refused};

use super::pool::{Pool, find_column, quoted};

pub async fn read(
    settings: &PostgresQuery,
    columns: &[Column],
    mut emit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let pool = Pool::new(&settings.url)?;
    let connection = pool.take().await?;
    let explain = |error| pool.explain(&error);
    let client = &connection.client;
    client
        .batch_execute("BEGIN READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL statement_timeout = '10min'")
        .await
        .map_err(explain)?;
    let sql = as_json(&pool, client, settings, columns).await?;
    let mut found = std::pin::pin!(client.query_typed_raw(&sql, [] as [(&str, Type); 0]).await.map_err(explain)?);
    let mut rows = Rows::json(columns);
    let mut number = 0;
    while let Some(row) = found.try_next().await.map_err(explain)? {
        number += 1;
        let json: &str = row.try_get(0).map_err(explain)?;
        rows.push(json.as_bytes())
            .map_err(|error| error.within(format_args!("row {number} of its query does not decode")))?;
        if rows.is_full() {
            emit(rows.take()?)?;
        }
    }
    pool.give_back(connection);
    emit(rows.take()?)
}

/// The query is planned, and not run.
pub async fn reach(settings: &PostgresQuery, columns: &[Column]) -> Result<()> {
    let pool = Pool::new(&settings.url)?;
    as_json(&pool, &pool.take().await?.client, settings, columns).await.map(drop)
}

/// The server turns each row into JSON, so that any of its types can be read as the schema's.
async fn as_json(pool: &Pool, client: &Client, settings: &PostgresQuery, columns: &[Column]) -> Result<String> {
    let query = settings.query.trim().trim_end_matches(';');
    let statement = client.prepare(query).await.map_err(|error| pool.explain(&error))?;
    let given: Vec<&str> = statement.columns().iter().map(|column| column.name()).collect();
    let selected = columns.iter().map(|Column { name, kind, .. }| {
        let found = find_column(name, &given)
            .ok_or_else(|| refused!("its query gives no column `{name}`; {}", suggest(name, given.clone())))?;
        let value = match kind {
            Kind::Binary => format!("translate(encode({}, 'base64'), E'\\n', '')", quoted(found)),
            _ => quoted(found),
        };
        Ok(format!("{value} AS {}", quoted(name)))
    });
    let selected = selected.collect::<Result<Vec<_>>>()?.join(", ");
    Ok(format!("SELECT row_to_json(weir_row)::text FROM (SELECT {selected} FROM (\n{query}\n) weir_query) weir_row"))
}
