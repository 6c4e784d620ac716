//! Which partition of a table each row belongs to. The transforms are Iceberg's, and Delta has only the identity.

use std::{collections::HashMap, fmt, sync::Arc};

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray},
    compute::cast,
    datatypes::{DataType, Decimal128Type, Fields, Int64Type},
    error::ArrowError,
    row::{RowConverter, SortField},
    util::display::array_value_to_string,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use weir_formats::types::sql_type;
use weir_protocol::{Result, hash::murmur3, refused};

use super::columns::find_field;
use crate::sink::{spool::Groups, statistics::Literal};

const HOUR_US: i64 = 3_600_000_000;
const DAY_US: i64 = 24 * HOUR_US;
/// All but these are escaped in a name, so that no reader takes a value for a path or a URL.
pub(crate) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Of a name or a value in a folder's name, before it is escaped. The table's metadata has the whole.
const LONGEST_IN_FOLDER: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Transform {
    Identity,
    Year,
    Month,
    Day,
    Hour,
    Bucket(i32),
    Truncate(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionField {
    pub name: String,
    pub column: String,
    pub transform: Transform,
}

impl Transform {
    pub fn named(name: &str, width: Option<&str>) -> Option<Self> {
        let width = width.map(|width| width.trim().parse().ok().filter(|width| *width > 0));
        Some(match (name.trim().to_lowercase().as_str(), width) {
            ("identity", None) => Self::Identity,
            ("year" | "years", None) => Self::Year,
            ("month" | "months", None) => Self::Month,
            ("day" | "days", None) => Self::Day,
            ("hour" | "hours", None) => Self::Hour,
            ("bucket", Some(count)) => Self::Bucket(count?),
            ("truncate", Some(width)) => Self::Truncate(width?),
            _ => return None,
        })
    }

    pub fn parts(self) -> (&'static str, Option<i32>) {
        match self {
            Self::Identity => ("identity", None),
            Self::Year => ("year", None),
            Self::Month => ("month", None),
            Self::Day => ("day", None),
            Self::Hour => ("hour", None),
            Self::Bucket(count) => ("bucket", Some(count)),
            Self::Truncate(width) => ("truncate", Some(width)),
        }
    }

    /// `None` if it does not take that type.
    fn result_type(self, of: &DataType) -> Option<DataType> {
        use DataType as T;
        let is_cut = of.is_integer() || matches!(of, T::Decimal128(..) | T::Utf8 | T::Binary);
        match (self, of) {
            (Self::Identity, _) if is_cut || of.is_temporal() || *of == T::Boolean => Some(of.clone()),
            (Self::Truncate(_), _) if is_cut => Some(of.clone()),
            (Self::Bucket(_), _) if is_cut || of.is_temporal() => Some(T::Int32),
            (Self::Year | Self::Month, T::Date32 | T::Timestamp(..)) | (Self::Hour, T::Timestamp(..)) => Some(T::Int32),
            (Self::Day, T::Date32 | T::Timestamp(..)) => Some(T::Date32),
            _ => None,
        }
    }

    fn apply(self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let out_of_range = || ArrowError::InvalidArgumentError("the value is out of range".to_owned());
        let is_date = *column.data_type() == DataType::Date32;
        let day = |time: i64| i32::try_from(if is_date { time } else { time.div_euclid(DAY_US) }).ok();
        let month = |time: i64| {
            NaiveDate::from_epoch_days(day(time)?).map(|date| (date.year() - 1970) * 12 + date.month0() as i32)
        };
        let of_numbers = |apply: &dyn Fn(i64) -> Option<i32>| {
            let results: Int32Array = numbers(column)?.try_unary(|number| apply(number).ok_or_else(out_of_range))?;
            Ok(Arc::new(results) as ArrayRef)
        };
        match (self, column.data_type()) {
            (Self::Identity, _) => Ok(column.clone()),
            (Self::Year, _) => of_numbers(&|time| Some(month(time)?.div_euclid(12))),
            (Self::Month, _) => of_numbers(&month),
            (Self::Day, _) => cast(&of_numbers(&day)?, &DataType::Date32),
            (Self::Hour, _) => of_numbers(&|time| time.div_euclid(HOUR_US).try_into().ok()),
            (Self::Bucket(count), data_type) => {
                let bucket = |bytes: &[u8]| (murmur3(bytes, 0) as i32 & i32::MAX) % count;
                let buckets: Int32Array = match data_type {
                    DataType::Utf8 => {
                        column.as_string::<i32>().iter().map(|text| Some(bucket(text?.as_bytes()))).collect()
                    }
                    DataType::Binary => column.as_binary::<i32>().iter().map(|bytes| bytes.map(bucket)).collect(),
                    DataType::Decimal128(..) => {
                        column.as_primitive::<Decimal128Type>().unary(|number| bucket(&shortest_bytes(number)))
                    }
                    _ => numbers(column)?.unary(|number| bucket(&number.to_le_bytes())),
                };
                Ok(Arc::new(buckets))
            }
            (Self::Truncate(width), DataType::Utf8) => {
                let texts = column.as_string::<i32>().iter().map(|text| {
                    text.map(|text| &text[..text.char_indices().nth(width as usize).map_or(text.len(), |(at, _)| at)])
                });
                Ok(Arc::new(texts.collect::<StringArray>()))
            }
            (Self::Truncate(width), DataType::Binary) => {
                let values = column.as_binary::<i32>().iter();
                let values = values.map(|bytes| bytes.map(|bytes| &bytes[..bytes.len().min(width as usize)]));
                Ok(Arc::new(values.collect::<BinaryArray>()))
            }
            (Self::Truncate(width), data_type @ DataType::Decimal128(precision, _)) => {
                let numbers = column.as_primitive::<Decimal128Type>();
                let cut = |number: i128| number.wrapping_sub(number.rem_euclid(width.into()));
                let cut = numbers.unary::<_, Decimal128Type>(cut).with_data_type(data_type.clone());
                cut.validate_decimal_precision(*precision)?;
                Ok(Arc::new(cut))
            }
            (Self::Truncate(width), data_type) => {
                let cut = |number: i64| number.checked_sub(number.rem_euclid(width.into())).ok_or_else(out_of_range);
                let cut = cast(&numbers(column)?.try_unary::<_, Int64Type, _>(cut)?, data_type)?;
                if cut.null_count() == column.null_count() { Ok(cut) } else { Err(out_of_range()) }
            }
        }
    }
}

fn numbers(column: &dyn Array) -> Result<Int64Array, ArrowError> {
    Ok(cast(column, &DataType::Int64)?.as_primitive().clone())
}

/// In two's complement, with the highest byte first.
pub(crate) fn shortest_bytes(number: i128) -> Vec<u8> {
    let repeated_signs = if number < 0 { number.leading_ones() } else { number.leading_zeros() } - 1;
    number.to_be_bytes()[repeated_signs as usize / 8..].to_vec()
}

impl PartitionField {
    pub fn identity(column: &str) -> Self {
        Self { name: column.to_owned(), column: column.to_owned(), transform: Transform::Identity }
    }

    /// The place of its column, and the type of its values.
    pub fn resolve(&self, columns: &Fields) -> Result<(usize, DataType)> {
        let lacking = || refused!("it is partitioned by `{}`, which the stream lacks; select it", self.column);
        let place = find_field(columns, &self.column).ok_or_else(lacking)?;
        let of = columns[place].data_type();
        let unfit =
            || refused!("cannot partition by {self}, since `{}` is {}; cast it in a step", self.column, sql_type(of));
        Ok((place, self.transform.result_type(of).ok_or_else(unfit)?))
    }

    pub fn values(&self, column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let out_of_range = |_| ArrowError::InvalidArgumentError(format!("its {self} is out of the type's range"));
        self.transform.apply(column).map_err(out_of_range)
    }

    pub fn is_like(&self, other: &Self) -> bool {
        self.transform == other.transform && self.column.to_lowercase() == other.column.to_lowercase()
    }
}

/// As in `partitionBy`.
impl fmt::Display for PartitionField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.transform.parts() {
            _ if self.transform == Transform::Identity => f.write_str(&self.column),
            (name, None) => write!(f, "{name}({})", self.column),
            (name, Some(width)) => write!(f, "{name}({width}, {})", self.column),
        }
    }
}

pub(super) fn literal(column: &ArrayRef, row: usize) -> Result<Option<Literal>, ArrowError> {
    Ok(Some(match column.data_type() {
        _ if column.is_null(row) => return Ok(None),
        DataType::Boolean => Literal::Boolean(column.as_boolean().value(row)),
        DataType::Utf8 => Literal::Text(column.as_string::<i32>().value(row).to_owned()),
        DataType::Binary => Literal::Bytes(column.as_binary::<i32>().value(row).to_vec()),
        DataType::Decimal128(..) => Literal::Decimal(column.as_primitive::<Decimal128Type>().value(row)),
        _ => Literal::Integer(numbers(&column.slice(row, 1))?.value(0)),
    }))
}

pub(super) struct Partition {
    pub values: Vec<Option<Literal>>,
    /// It is empty, or ends in `/`.
    pub folder: String,
}

/// Numbers partitions as it meets them.
#[derive(Default)]
pub(super) struct Partitions {
    numbers: HashMap<Box<[u8]>, usize>,
    pub all: Vec<Partition>,
}

impl Partitions {
    /// `values` are those of the batch's rows, for each of `fields`.
    pub fn group(
        &mut self,
        batch: &RecordBatch,
        fields: &[PartitionField],
        values: &[ArrayRef],
    ) -> Result<Groups, ArrowError> {
        if fields.is_empty() {
            self.all = vec![Partition { values: Vec::new(), folder: String::new() }];
            return Ok([(0, (0..batch.num_rows() as u32).collect())].into());
        }
        let converter =
            RowConverter::new(values.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
        let mut groups = Groups::new();
        for (row, key) in converter.convert_columns(values)?.iter().enumerate() {
            let number = match self.numbers.get(key.data()) {
                Some(number) => *number,
                None => {
                    self.numbers.insert(key.data().into(), self.all.len());
                    self.all.push(Partition::at(row, fields, values)?);
                    self.all.len() - 1
                }
            };
            groups.entry(number).or_default().push(row as u32);
        }
        Ok(groups)
    }
}

impl Partition {
    fn at(row: usize, fields: &[PartitionField], columns: &[ArrayRef]) -> Result<Self, ArrowError> {
        let escape =
            |text: &str| utf8_percent_encode(&text[..text.floor_char_boundary(LONGEST_IN_FOLDER)], ESCAPED).to_string();
        let mut partition = Self { values: Vec::new(), folder: String::new() };
        for (field, column) in fields.iter().zip(columns) {
            let value = literal(column, row)?;
            let text = match (&value, field.transform) {
                (None, _) => "__HIVE_DEFAULT_PARTITION__".to_owned(),
                (Some(Literal::Integer(years)), Transform::Year) => (1970 + years).to_string(),
                (Some(Literal::Integer(months)), Transform::Month) => {
                    format!("{}-{:02}", 1970 + months.div_euclid(12), months.rem_euclid(12) + 1)
                }
                (Some(Literal::Integer(hours)), Transform::Hour) => {
                    let day = NaiveDate::from_epoch_days(hours.div_euclid(24) as i32).unwrap_or_default();
                    format!("{day}-{:02}", hours.rem_euclid(24))
                }
                _ => array_value_to_string(column, row)?,
            };
            partition.folder += &format!("{}={}/", escape(&field.name), escape(&text));
            partition.values.push(value);
        }
        Ok(partition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_comes_back_from_its_fewest_bytes() {
        for (number, length) in [(0, 1), (-1, 1), (127, 1), (128, 2), (-128, 1), (-129, 2), (i128::MIN, 16)] {
            let bytes = shortest_bytes(number);
            assert_eq!((Literal::decimal(&bytes), bytes.len()), (Literal::Decimal(number), length));
        }
    }

    #[test]
    fn any_value_is_one_folder_with_a_name_that_a_file_system_takes() {
        let long = "é/".repeat(200);
        let column: [ArrayRef; 1] = [Arc::new(StringArray::from(vec!["../a b%", &long]))];
        let folder = |row, name: &str| Partition::at(row, &[PartitionField::identity(name)], &column).unwrap().folder;
        assert_eq!(folder(0, "k"), "k=..%2Fa%20b%25/");
        assert!(folder(1, &long).len() <= 255 && folder(1, &long).matches('/').count() == 1);
    }
}
