//! Makes the statement that writes a stream's rows to a table, from what the catalogue says of it.

use std::collections::BTreeSet;

use tokio_postgres::{Client, Row, types::Type};
use weir_crds::{DIFF_COLUMN, PostgresSink, suggest};
use weir_formats::changes::DELETED;
use weir_protocol::{Error, Result, refused};

use super::values::{Element, StreamColumn, hex_field};
use crate::postgres::pool::{find_column, quoted};

/// Each column, with the type that is left of it when domains and arrays are peeled off.
const COLUMNS: &str = "
    SELECT c.relnamespace::regnamespace::text, c.oid::regclass::text, a.attname::text,
        format_type(a.atttypid, a.atttypmod), core.oid, core.is_array, core.is_composite
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid, LATERAL (
        WITH RECURSIVE layer (oid, is_array) AS (
            SELECT a.atttypid, false
            UNION ALL
            SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END, is_array OR t.typcategory = 'A'
            FROM layer, LATERAL (SELECT * FROM pg_type WHERE oid = layer.oid LIMIT 1) t
            WHERE t.typtype = 'd' OR t.typcategory = 'A')
        SELECT layer.oid, is_array, t.typtype = 'c' AS is_composite
        FROM layer, LATERAL (SELECT * FROM pg_type WHERE oid = layer.oid LIMIT 1) t
        WHERE t.typtype <> 'd' AND t.typcategory <> 'A' LIMIT 1) core
    WHERE c.oid = coalesce(to_regclass(quote_ident($1)),
            CASE WHEN to_regclass(quote_ident($1)) IS NULL THEN to_regclass($1) END)
        AND a.attnum > 0 AND NOT a.attisdropped";
/// The columns of each index that is `NULLS NOT DISTINCT`. Before PostgreSQL 15 the catalogue lacks that flag.
const NULLS_NOT_DISTINCT: &str = "
    SELECT array_agg(a.attname::text)
    FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
    WHERE i.indrelid = to_regclass($1) AND i.indpred IS NULL AND to_jsonb(i) ->> 'indnullsnotdistinct' = 'true'
    GROUP BY i.indexrelid";
const PLACE: &str = "\"weir place\"";

/// The server has quoted its schema, its name, and its columns' types.
pub(super) struct Table {
    pub schema: String,
    name: String,
    columns: Vec<TableColumn>,
    nulls_not_distinct: Vec<BTreeSet<String>>,
}

struct TableColumn {
    name: String,
    declared: String,
    core: Core,
    is_array: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Core {
    Json,
    Integer,
    Bytes,
    Composite,
    Other,
}

/// How one column comes out of a record.
struct Conversion {
    field: String,
    read_as: String,
    /// An expression over the stream's column.
    value: String,
}

impl Table {
    pub async fn look_up(client: &Client, settings: &PostgresSink) -> Result<Option<Self>, tokio_postgres::Error> {
        let rows = client.query_typed(COLUMNS, &[(&settings.table, Type::TEXT)]).await?;
        let Some(first) = rows.first() else { return Ok(None) };
        let schema: String = first.get(0);
        let name: String = first.get(1);
        let mut nulls_not_distinct = Vec::new();
        if !settings.upsert_key.is_empty() {
            for index in client.query_typed(NULLS_NOT_DISTINCT, &[(&name, Type::TEXT)]).await? {
                nulls_not_distinct.push(index.get::<_, Vec<String>>(0).into_iter().collect());
            }
        }
        Ok(Some(Self { schema, name, columns: rows.iter().map(TableColumn::of).collect(), nulls_not_distinct }))
    }

    /// Its one parameter is a JSON array of records. The error says what the table lacks.
    pub fn statement(&self, columns: &[StreamColumn], upsert_key: &[String]) -> Result<String> {
        let [mut names, mut targets, mut fields, mut values, mut updates]: [Vec<String>; 5] = Default::default();
        let has_deletes = columns.last().is_some_and(|last| last.name == DELETED);
        for (index, column) in columns[..columns.len() - usize::from(has_deletes)].iter().enumerate() {
            let target = self.column(&column.name)?;
            let Conversion { field, read_as, value } = Conversion::between(column, index, target);
            names.push(quoted(&column.name));
            targets.push(quoted(&target.name));
            fields.push(format!("{} {read_as}", quoted(&field)));
            values.push(format!("{value} AS {}", quoted(&column.name)));
            if !upsert_key.contains(&column.name) {
                updates.push(format!("{0} = excluded.{0}", quoted(&target.name)));
            }
        }
        let [names, targets, fields, values] = [names, targets, fields, values].map(|list| list.join(", "));
        let insert = format!("INSERT INTO {} ({targets})", self.name);
        let deleted = quoted(DELETED);
        let records =
            format!("ROWS FROM (json_to_recordset($1::json) AS ({fields}, {deleted} boolean)) WITH ORDINALITY");
        let rows = format!(
            "(SELECT {values}, {deleted}, {PLACE} FROM {records} AS weir_records ({names}, {deleted}, {PLACE})) weir_rows"
        );
        if upsert_key.is_empty() {
            return Ok(format!("{insert} SELECT {names} FROM {rows}"));
        }

        let indexed = upsert_key.iter().map(|name| Ok(self.column(name)?.name.clone()));
        let indexed = indexed.collect::<Result<BTreeSet<String>>>()?;
        let mut key = quoted_list(upsert_key);
        // DISTINCT ON takes nulls for equal, and most unique indexes do not.
        let are_nulls_distinct = !self.nulls_not_distinct.contains(&indexed);
        if are_nulls_distinct {
            key = format!("{key}, CASE WHEN num_nulls({key}) > 0 THEN {PLACE} END");
        }
        let action =
            if updates.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {}", updates.join(", ")) };
        // One statement may not change a row twice, so of rows with one key the last counts.
        let upsert = |rows: &str| {
            format!(
                "{insert} SELECT DISTINCT ON ({key}) {names} FROM {rows} ORDER BY {key}, {PLACE} DESC \
                 ON CONFLICT ({}) DO {action}",
                quoted_list(&indexed)
            )
        };
        if !has_deletes {
            return Ok(upsert(&rows));
        }
        let deletes = self.deletes(upsert_key, are_nulls_distinct)?;
        let upsert = upsert(&format!("weir_changes WHERE NOT {deleted}"));
        Ok(format!("WITH weir_changes AS (SELECT * FROM {rows}), {deletes} {upsert}"))
    }

    /// For changes, of which a statement has one for each key at most. Only `=` can use the index, so keys with a null
    /// are deleted apart; where the index does not find those, their new rows have to delete the old ones too.
    fn deletes(&self, key: &[String], are_nulls_distinct: bool) -> Result<String> {
        let deleted = quoted(DELETED);
        let delete = |rows: String, comparison: &str| {
            let matches = key.iter().map(|name| {
                Ok(format!("weir_old.{} {comparison} weir_new.{}", quoted(&self.column(name)?.name), quoted(name)))
            });
            let matches = matches.collect::<Result<Vec<_>>>()?.join(" AND ");
            let new = format!("(SELECT * FROM weir_changes WHERE {rows}) weir_new");
            Ok::<_, Error>(format!(
                "DELETE FROM {} weir_old USING {new} WHERE EXISTS (SELECT FROM weir_changes WHERE {rows}) AND {matches}",
                self.name
            ))
        };
        let with_null = format!("num_nulls({}) > 0 AND ({deleted} OR {are_nulls_distinct})", quoted_list(key));
        Ok(format!(
            "weir_deletes AS ({}), weir_null_deletes AS ({})",
            delete(deleted, "=")?,
            delete(with_null, "IS NOT DISTINCT FROM")?
        ))
    }

    fn column(&self, name: &str) -> Result<&TableColumn> {
        let names: Vec<&str> = self.columns.iter().map(|column| column.name.as_str()).collect();
        let found = find_column(name, &names).and_then(|found| self.columns.iter().find(|column| column.name == found));
        found.ok_or_else(|| {
            let other_way = match name {
                DIFF_COLUMN => "or set upsertKey, to get upserts and deletes".to_owned(),
                _ => suggest(name, names),
            };
            refused!("the table {} has no column `{name}`; add it ({other_way})", self.name)
        })
    }
}

fn quoted_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

impl TableColumn {
    fn of(row: &Row) -> Self {
        let is_composite: bool = row.get(6);
        let core = match Type::from_oid(row.get(4)) {
            Some(Type::JSON | Type::JSONB) => Core::Json,
            Some(Type::INT2 | Type::INT4 | Type::INT8) => Core::Integer,
            Some(Type::BYTEA) => Core::Bytes,
            _ if is_composite => Core::Composite,
            _ => Core::Other,
        };
        Self { name: row.get(2), declared: row.get(3), core, is_array: row.get(5) }
    }
}

impl Conversion {
    /// `json_to_recordset` hands a value's text to the column's type, which is a cast in all but these cases.
    fn between(column: &StreamColumn, index: usize, target: &TableColumn) -> Self {
        let name = quoted(&column.name);
        let declared = &target.declared;
        let element = column.kind.element;
        let plain = Self { field: column.name.clone(), read_as: declared.clone(), value: name.clone() };
        if column.kind.is_array != target.is_array {
            return plain;
        }
        let brackets = if target.is_array { "[]" } else { "" };
        let number = match element {
            Element::Float => format!("float4{brackets}"),
            Element::Double => format!("float8{brackets}"),
            _ => format!("numeric{brackets}"),
        };
        match (element, target.core) {
            (Element::Text, Core::Json) => {
                Self { read_as: format!("text{brackets}"), value: format!("{name}::{declared}"), ..plain }
            }
            (Element::Float | Element::Double, Core::Json) if !target.is_array => {
                Self { read_as: number, value: format!("to_json({name})::{declared}"), ..plain }
            }
            // A cast would round a fraction. As text it is refused.
            (Element::Float | Element::Double | Element::Decimal, Core::Integer) => {
                let whole = format!("{name}::int8{brackets}");
                let refused = format!("{name}::text{brackets}::int8{brackets}");
                let value = format!("CASE WHEN {whole}::{number} = {name} THEN {whole} ELSE {refused} END");
                Self { read_as: number, value, ..plain }
            }
            (Element::NestedBytes, Core::Bytes | Core::Composite) => Self { field: hex_field(index), ..plain },
            _ => plain,
        }
    }
}
