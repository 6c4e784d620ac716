//! Loads a table with a query.

use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use tokio_postgres::types::Type;
use weir_crds::{
    PostgresQuery,
    columns::{Column, Kind},
    suggest,
};

use super::{Pool, find_column, quoted};
use crate::format::rows::Rows;

/// The server turns each row into JSON, so that any of its types can be read as the schema's.
pub async fn read(
    settings: &PostgresQuery,
    columns: &[Column],
    mut emit: impl FnMut(RecordBatch) -> Result<(), String>,
) -> Result<(), String> {
    let pool = Pool::new(&settings.url)?;
    let (connection, explain) = (pool.take().await?, |error| pool.explain(&error));
    let (client, query) = (&connection.client, settings.query.trim().trim_end_matches(';'));
    client
        .batch_execute("BEGIN READ ONLY; SET LOCAL TimeZone = 'UTC'; SET LOCAL statement_timeout = '10min'")
        .await
        .map_err(explain)?;
    let statement = client.prepare(query).await.map_err(explain)?;
    let given: Vec<&str> = statement.columns().iter().map(|column| column.name()).collect();
    let selected = columns.iter().map(|Column { name, kind, .. }| {
        let found = find_column(name, &given)
            .ok_or_else(|| format!("its query gives no column `{name}`; {}", suggest(name, given.clone())))?;
        let value = match kind {
            Kind::Binary => format!("translate(encode({}, 'base64'), E'\\n', '')", quoted(found)),
            _ => quoted(found),
        };
        Ok(format!("{value} AS {}", quoted(name)))
    });
    let selected = selected.collect::<Result<Vec<_>, String>>()?.join(", ");
    let sql =
        format!("SELECT row_to_json(weir_row)::text FROM (SELECT {selected} FROM (\n{query}\n) weir_query) weir_row");
    let mut found = std::pin::pin!(client.query_typed_raw(&sql, [] as [(&str, Type); 0]).await.map_err(explain)?);
    let (mut rows, mut number) = (Rows::json(columns), 0);
    while let Some(row) = found.try_next().await.map_err(explain)? {
        number += 1;
        let json: &str = row.try_get(0).map_err(explain)?;
        rows.push(json.as_bytes()).map_err(|cause| format!("row {number} of its query does not decode: {cause}"))?;
        if rows.is_full() {
            emit(rows.take()?)?;
        }
    }
    pool.give_back(connection);
    emit(rows.take()?)
}
