//! Spark's types as Arrow's, and which of them meet or pass for each other.
//!
//! Each has one form, that of a source's columns. So two types are the same if they are equal.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit},
    common::{Result, plan_datafusion_err},
};
use weir_crds::columns;

pub const BOOLEAN: DataType = DataType::Boolean;
pub const INT: DataType = DataType::Int32;
pub const BIGINT: DataType = DataType::Int64;
pub const DOUBLE: DataType = DataType::Float64;
pub const STRING: DataType = DataType::Utf8;
pub const BINARY: DataType = DataType::Binary;
pub const DATE: DataType = DataType::Date32;
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const DAY_TIME: DataType = DataType::Duration(TimeUnit::Microsecond);
pub const YEAR_MONTH: DataType = DataType::Interval(IntervalUnit::YearMonth);
/// Months, days and the rest, as `make_interval` gives them.
pub const CALENDAR: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub const MOST_DIGITS: i32 = 38;
/// A result with too many digits loses its decimals, down to so many.
const FEWEST_DECIMALS: i32 = 6;

pub fn item(kind: DataType) -> FieldRef {
    Arc::new(Field::new_list_field(kind, true))
}

pub fn list(kind: DataType) -> DataType {
    DataType::List(item(kind))
}

pub fn structure<N: Into<String>>(fields: impl IntoIterator<Item = (N, DataType)>) -> DataType {
    DataType::Struct(fields.into_iter().map(|(name, kind)| Field::new(name, kind, true)).collect())
}

pub fn map(key: DataType, value: DataType) -> DataType {
    let fields = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(fields.into()), false)), false)
}

/// Of an array's items, or a map's entries.
pub fn item_of(kind: &DataType) -> DataType {
    match kind {
        DataType::List(item) => item.data_type().clone(),
        DataType::Map(entries, _) => {
            structure(fields_of(entries.data_type()).iter().map(|field| (field.name(), field.data_type().clone())))
        }
        _ => DataType::Null,
    }
}

pub fn fields_of(kind: &DataType) -> Fields {
    if let DataType::Struct(fields) = kind { fields.clone() } else { Fields::empty() }
}

/// Of a map's keys and its values.
pub fn entry_of(kind: &DataType) -> [DataType; 2] {
    let fields = fields_of(&item_of(kind));
    [0, 1].map(|place| fields.get(place).map_or(DataType::Null, |field| field.data_type().clone()))
}

pub fn has_part(kind: &DataType, is_one: &dyn Fn(&DataType) -> bool) -> bool {
    is_one(kind)
        || matches!(kind, DataType::List(_) | DataType::Map(..)) && has_part(&item_of(kind), is_one)
        || fields_of(kind).iter().any(|field| has_part(field.data_type(), is_one))
}

/// The type with `change` applied to each part that has no parts.
pub fn with_leaves(kind: &DataType, change: &dyn Fn(&DataType) -> DataType) -> DataType {
    match kind {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            list(with_leaves(item.data_type(), change))
        }
        DataType::Struct(fields) => {
            structure(fields.iter().map(|field| (field.name(), with_leaves(field.data_type(), change))))
        }
        DataType::Map(..) => {
            let [key, value] = entry_of(kind).map(|part| with_leaves(&part, change));
            map(key, value)
        }
        leaf => change(leaf),
    }
}

/// The form that one of DataFusion's types has here.
pub fn canonical(kind: &DataType) -> DataType {
    with_leaves(kind, &|leaf| match leaf {
        DataType::LargeUtf8 | DataType::Utf8View => STRING,
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => BINARY,
        DataType::Timestamp(..) => TIMESTAMP,
        DataType::Duration(_) => DAY_TIME,
        DataType::Dictionary(_, values) => canonical(values),
        _ if leaf.is_unsigned_integer() => BIGINT,
        _ => leaf.clone(),
    })
}

pub fn is_interval(kind: &DataType) -> bool {
    matches!(kind, DataType::Duration(_) | DataType::Interval(_))
}

/// As `typeof` gives it.
pub fn name(kind: &DataType) -> String {
    match kind {
        DataType::Null => "void".to_owned(),
        DataType::List(item) => format!("array<{}>", name(item.data_type())),
        DataType::Map(..) => format!("map<{}>", entry_of(kind).map(|part| name(&part)).join(",")),
        DataType::Struct(fields) => {
            let fields: Vec<String> =
                fields.iter().map(|field| format!("{}:{}", field.name(), name(field.data_type()))).collect();
            format!("struct<{}>", fields.join(","))
        }
        _ => weir_formats::types::sql_type(kind).to_lowercase(),
    }
}

/// One type, or a list of columns, which is a struct.
pub fn parse(text: &str) -> Result<DataType> {
    match columns::parse(&format!("value {text}")) {
        Ok(one) if one.len() == 1 => Ok(weir_formats::schema(&one).field(0).data_type().clone()),
        as_one => match columns::parse(text) {
            Ok(columns) => Ok(DataType::Struct(weir_formats::schema(&columns).fields().clone())),
            Err(cause) => {
                let is_one = !text.split('<').next().unwrap_or_default().trim().contains([' ', ':']);
                let cause =
                    as_one.err().filter(|_| is_one).map_or(cause, |cause| cause.replace("column `value`: ", ""));
                Err(plan_datafusion_err!("has the type `{text}`: {cause}"))
            }
        },
    }
}

/// The digits and the decimals that hold every value of the type.
pub fn digits_of(kind: &DataType) -> Option<(i32, i32)> {
    Some(match kind {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (20, 0),
        DataType::Decimal128(digits, scale) => (i32::from(*digits), i32::from(*scale)),
        _ => return None,
    })
}

pub fn decimal(digits: i32, scale: i32) -> DataType {
    DataType::Decimal128(digits.clamp(1, MOST_DIGITS) as u8, scale.clamp(0, MOST_DIGITS) as i8)
}

/// The type of a result of arithmetic that would need so many digits.
pub fn adjusted_decimal(digits: i32, scale: i32) -> DataType {
    let room = MOST_DIGITS - (digits - scale);
    decimal(digits, if digits <= MOST_DIGITS { scale } else { room.max(scale.min(FEWEST_DECIMALS)) })
}

/// The type in which values of both meet.
pub fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType as T;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (T::Null, other) | (other, T::Null) => other.clone(),
        (T::Utf8, other) | (other, T::Utf8) if other.is_integer() => BIGINT,
        (T::Utf8, other) | (other, T::Utf8) if other.is_numeric() => DOUBLE,
        (T::Utf8, other) | (other, T::Utf8) if !other.is_nested() && !is_interval(other) => other.clone(),
        (T::Date32, T::Timestamp(..)) | (T::Timestamp(..), T::Date32) => TIMESTAMP,
        _ if a.is_integer() && b.is_integer() => if a.primitive_width() > b.primitive_width() { a } else { b }.clone(),
        _ if let Some(((p1, s1), (p2, s2))) = digits_of(a).zip(digits_of(b)) => {
            let whole = (p1 - s1).max(p2 - s2);
            decimal(whole + s1.max(s2), s1.max(s2).min(MOST_DIGITS - whole))
        }
        _ if a.is_numeric() && b.is_numeric() => DOUBLE,
        (T::List(a), T::List(b)) => list(wider(a.data_type(), b.data_type())?),
        (T::Map(..), T::Map(..)) => {
            let [key, value] = entry_of(&wider(&list(item_of(a)), &list(item_of(b)))?);
            map(key, value)
        }
        (T::Struct(a), T::Struct(b)) if a.len() == b.len() => {
            let fields = a.iter().zip(b).map(|(a, b)| Some((a.name(), wider(a.data_type(), b.data_type())?)));
            structure(fields.collect::<Option<Vec<_>>>()?)
        }
        _ => return None,
    })
}

/// Whether a value is cast without being asked, where a function wants the other type.
pub fn passes_for(from: &DataType, into: &DataType) -> bool {
    use DataType as T;
    match (from, into) {
        _ if from == into || from.is_null() => true,
        (T::List(from), T::List(into)) => passes_for(from.data_type(), into.data_type()),
        (T::Utf8, other) | (other, T::Utf8) => !other.is_nested() && !is_interval(other),
        (T::Date32, T::Timestamp(..)) | (T::Timestamp(..), T::Date32) => true,
        _ => from.is_numeric() && into.is_numeric(),
    }
}

/// Intervals aside, whose casts depend on their units.
pub fn casts_to(from: &DataType, into: &DataType) -> bool {
    use DataType as T;
    match (from, into) {
        _ if passes_for(from, into) => true,
        (_, T::Utf8) => !has_part(from, &is_interval),
        (T::Boolean | T::Timestamp(..), other) | (other, T::Boolean | T::Timestamp(..)) => other.is_numeric(),
        (T::List(_), T::List(_)) | (T::Map(..), T::Map(..)) => casts_to(&item_of(from), &item_of(into)),
        (T::Struct(from), T::Struct(into)) => {
            from.len() == into.len()
                && from.iter().zip(into).all(|(from, into)| casts_to(from.data_type(), into.data_type()))
        }
        _ => false,
    }
}
