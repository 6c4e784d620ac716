//! The `add` action of a data file, with its partition's values and its statistics.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, DecimalType, Fields};
use serde::Serialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use weir_protocol::{Error, Result};

use crate::{
    lakehouse::{DataFile, Written},
    sink::statistics::{Leaf, Literal, leaves},
};

/// As in Spark, only the first columns have statistics.
const INDEXED_LEAVES: usize = 32;

pub(super) fn partition_fault(value: &Literal, data_type: &DataType) -> Option<&'static str> {
    match value {
        Literal::Text(text) if text.is_empty() => {
            Some("is an empty string, which Delta would read as null; give it a value, or make it null with nullif")
        }
        _ if partition_text(value, data_type).is_none() => {
            Some("is not within the years 1 to 9999; check the unit that it was made from")
        }
        _ => None,
    }
}

fn time(value: i64, data_type: &DataType) -> Option<NaiveDateTime> {
    let time = match data_type {
        DataType::Date32 => NaiveDate::from_epoch_days(value.try_into().ok()?)?.into(),
        _ => DateTime::from_timestamp_micros(value)?.naive_utc(),
    };
    Some(time).filter(|time: &NaiveDateTime| (1..=9_999).contains(&time.year()))
}

/// `None` for what no reader would parse.
fn partition_text(value: &Literal, data_type: &DataType) -> Option<String> {
    Some(match (value, data_type) {
        (Literal::Integer(days), DataType::Date32) => time(*days, data_type)?.date().to_string(),
        // Without its zone, Spark would read it in that of the session.
        (Literal::Integer(micros), DataType::Timestamp(_, zone)) => {
            let format = if zone.is_some() { "%Y-%m-%dT%H:%M:%S%.6fZ" } else { "%Y-%m-%d %H:%M:%S%.6f" };
            time(*micros, data_type)?.format(format).to_string()
        }
        (Literal::Decimal(number), DataType::Decimal128(precision, scale)) => {
            Decimal128Type::format_decimal(*number, *precision, *scale)
        }
        (Literal::Integer(number), _) => number.to_string(),
        (Literal::Boolean(value), _) => value.to_string(),
        (Literal::Text(text), _) => text.clone(),
        _ => return None,
    })
}

/// A bound in JSON. Times have milliseconds, so an upper one is rounded up.
fn bound(value: &Literal, data_type: &DataType, is_upper: bool) -> Option<Box<RawValue>> {
    let json = match (value, data_type) {
        (Literal::Integer(micros), DataType::Timestamp(_, zone)) => {
            let time = time(micros.checked_add(if is_upper { 999 } else { 0 })?, data_type)?;
            json!(format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" }))
        }
        (Literal::Decimal(_), _) => return RawValue::from_string(partition_text(value, data_type)?).ok(),
        (_, DataType::Date32 | DataType::Utf8) => json!(partition_text(value, data_type)?),
        (Literal::Integer(number), _) => json!(number),
        (Literal::Float(number), _) => json!(number),
        _ => return None,
    };
    to_raw_value(&json).ok()
}

/// Values by column, nested as structs are.
#[derive(Serialize)]
#[serde(untagged)]
enum Tree {
    Leaf(Box<RawValue>),
    Struct(BTreeMap<String, Tree>),
}

impl Tree {
    fn insert(&mut self, path: &[String], value: Box<RawValue>) {
        match (path.split_first(), self) {
            (None, tree) => *tree = Self::Leaf(value),
            (Some((name, rest)), Self::Struct(fields)) => {
                fields.entry(name.clone()).or_insert(Self::Struct(BTreeMap::new())).insert(rest, value);
            }
            (Some(_), Self::Leaf(_)) => {}
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    num_records: u64,
    min_values: Tree,
    max_values: Tree,
    null_count: Tree,
}

fn stats(file: &DataFile, leaves: &[Leaf]) -> Result<String, serde_json::Error> {
    let [mut min_values, mut max_values, mut null_count] = [(); 3].map(|()| Tree::Struct(BTreeMap::new()));
    for (leaf, statistics) in
        leaves.iter().zip(&file.statistics).filter(|(leaf, _)| !leaf.is_repeated).take(INDEXED_LEAVES)
    {
        let data_type = leaf.field.data_type();
        if let Some((least, most)) = &statistics.bounds
            && let Some((least, most)) = bound(least, data_type, false).zip(bound(most, data_type, true))
        {
            min_values.insert(&leaf.path, least);
            max_values.insert(&leaf.path, most);
        }
        if let Some(nulls) = statistics.nulls {
            null_count.insert(&leaf.path, to_raw_value(&nulls)?);
        }
    }
    serde_json::to_string(&Stats { num_records: file.rows, min_values, max_values, null_count })
}

pub(super) fn adds(written: &Written, now_ms: i64) -> Result<Vec<Value>> {
    let partitioning =
        written.partitioning.iter().map(|field| field.resolve(&written.columns)).collect::<Result<Vec<_>>>()?;
    let in_files =
        written.columns.iter().enumerate().filter(|(place, _)| partitioning.iter().all(|(of, _)| of != place));
    let leaves = leaves(&in_files.map(|(_, column)| column.clone()).collect::<Fields>());
    let add = |file: &DataFile| {
        let values = written.partitioning.iter().zip(&partitioning).zip(&file.partition).map(
            |((field, (_, data_type)), value)| {
                (&field.name, value.as_ref().and_then(|value| partition_text(value, data_type)))
            },
        );
        Ok(json!({"add": {
            // It is a URL, and the escapes in its folders' names are all that it has to escape.
            "path": file.path.replace('%', "%25"),
            "partitionValues": values.collect::<BTreeMap<_, _>>(),
            "size": file.bytes,
            "modificationTime": now_ms,
            "dataChange": true,
            "stats": stats(file, &leaves).map_err(Error::internal)?,
        }}))
    };
    written.data.iter().map(add).collect()
}
