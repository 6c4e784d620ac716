//! Finds the times that have no text. In their place, Arrow would write the text of an error.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch},
    compute::cast,
    datatypes::{DataType, FieldRef, TimeUnit},
    error::ArrowError,
};

const DAY: i64 = 86_400;
/// Some 260,000 years either way, which is a little less than chrono can hold.
const SECONDS: i64 = 8_200_000_000_000;

/// The rows that have such a time, each with the reason.
pub fn faults(batch: &RecordBatch) -> Result<BTreeMap<usize, String>, ArrowError> {
    let mut faults = BTreeMap::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        for (row, count) in unprintable(column)? {
            faults.entry(row).or_insert_with(|| cause(&format!("`{}`", field.name()), count));
        }
    }
    Ok(faults)
}

pub(crate) fn check(batch: &RecordBatch) -> Result<(), ArrowError> {
    faults(batch)?.into_values().next().map_or(Ok(()), |cause| Err(ArrowError::InvalidArgumentError(cause)))
}

pub(crate) fn check_column(subject: &str, column: &ArrayRef) -> Result<(), ArrowError> {
    match unprintable(column)?.into_values().next() {
        Some(count) => Err(ArrowError::InvalidArgumentError(cause(subject, count))),
        None => Ok(()),
    }
}

/// The batch with numbers for the times in each column that has such a one.
pub(crate) fn with_numbers(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let is_printable = unprintable(column)?.is_empty();
        columns.push((
            field.name(),
            if is_printable { column.clone() } else { cast(column, &as_numbers(column.data_type()))? },
        ));
    }
    RecordBatch::try_from_iter(columns)
}

fn cause(subject: &str, count: i64) -> String {
    format!("{subject} has a time that is out of range ({count}); check the unit that it was made from")
}

/// By row, the number behind such a time.
fn unprintable(column: &ArrayRef) -> Result<BTreeMap<usize, i64>, ArrowError> {
    let mut found = BTreeMap::new();
    match column.data_type() {
        DataType::Struct(_) => {
            for field in column.as_struct().columns() {
                found.extend(unprintable(field)?);
            }
        }
        DataType::List(_) => found = in_lists(column.as_list::<i32>().values(), column.as_list::<i32>().iter())?,
        DataType::LargeList(_) => found = in_lists(column.as_list::<i64>().values(), column.as_list::<i64>().iter())?,
        DataType::FixedSizeList(..) => {
            found = in_lists(column.as_fixed_size_list().values(), column.as_fixed_size_list().iter())?
        }
        DataType::Map(..) => {
            let entries: ArrayRef = Arc::new(column.as_map().entries().clone());
            found = in_lists(&entries, column.as_map().iter().map(|map| map.map(|map| Arc::new(map) as ArrayRef)))?
        }
        DataType::Dictionary(_, values) if !unprintable(column.as_any_dictionary().values())?.is_empty() => {
            found = unprintable(&cast(column, values)?)?
        }
        leaf if let Some(range) = printable_range(leaf) => {
            let counts: Int64Array = cast(column, &DataType::Int64)?.as_primitive().clone();
            found.extend(counts.values().iter().copied().enumerate().filter(|(_, count)| !range.contains(count)));
        }
        _ => {}
    }
    found.retain(|row, _| column.is_valid(*row));
    Ok(found)
}

/// The lists are looked at one by one only if there is something to find among all their `items`.
fn in_lists(
    items: &ArrayRef,
    lists: impl Iterator<Item = Option<ArrayRef>>,
) -> Result<BTreeMap<usize, i64>, ArrowError> {
    let mut found = BTreeMap::new();
    if !unprintable(items)?.is_empty() {
        for (row, list) in lists.enumerate() {
            let Some(list) = list else { continue };
            found.extend(unprintable(&list)?.into_values().next().map(|count| (row, count)));
        }
    }
    Ok(found)
}

/// `None` for a type whose every value has a text.
fn printable_range(data_type: &DataType) -> Option<RangeInclusive<i64>> {
    let in_a_second = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let most = match data_type {
        DataType::Time32(unit) | DataType::Time64(unit) => return Some(0..=DAY * in_a_second(unit) - 1),
        DataType::Timestamp(unit, _) => SECONDS.checked_mul(in_a_second(unit))?,
        DataType::Date32 => SECONDS / DAY,
        DataType::Date64 => SECONDS * 1_000,
        DataType::Duration(TimeUnit::Second) => i64::MAX / 1_000,
        DataType::Duration(TimeUnit::Millisecond) => i64::MAX,
        _ => return None,
    };
    Some(-most..=most)
}

fn as_numbers(data_type: &DataType) -> DataType {
    let field = |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(as_numbers(field.data_type())));
    match data_type {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(field(item))
        }
        DataType::Map(entries, sorted) => DataType::Map(field(entries), *sorted),
        DataType::Dictionary(_, values) => as_numbers(values),
        leaf if printable_range(leaf).is_some() => DataType::Int64,
        other => other.clone(),
    }
}
