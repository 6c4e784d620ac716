//! A stream's columns in a few plain types, for the encoders that write row by row under a schema.

use std::{fmt::Display, ops::Range};

use datafusion::arrow::{
    array::{
        Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
        RecordBatch, StringArray,
    },
    buffer::{NullBuffer, OffsetBuffer},
    compute::{CastOptions, cast_with_options},
    datatypes::{DataType, TimeUnit},
};
use weir_protocol::{Error, Result, bad_row, refused};

use crate::types::sql_type;

/// Appends the value of one row. The error is that of a row that does not fit.
pub(crate) type Write<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// For a type whose every value fits.
pub(crate) fn always<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Write<'a> {
    Box::new(move |row, out| {
        write(row, out);
        Ok(())
    })
}

/// The package or namespace of the schemas that weir makes, by which it knows them in a registry.
pub(crate) const NAMESPACE: &str = "dev.weir";

pub(crate) struct Cells {
    pub name: String,
    /// The name with those of its parents, for messages.
    pub path: String,
    sql_type: String,
    nulls: Option<NullBuffer>,
    pub values: Values,
}

pub(crate) enum Values {
    /// It has no type, and so fits any field that may be null.
    Nulls,
    Booleans(BooleanArray),
    /// `is_wide` where its type has more than 32 bits.
    Integers {
        values: Int64Array,
        is_wide: bool,
    },
    Floats {
        values: Float64Array,
        is_wide: bool,
    },
    Decimals(Decimal128Array),
    Texts(StringArray),
    Bytes(BinaryArray),
    Dates(Date32Array),
    Times {
        values: Int64Array,
        nanos_each: i64,
    },
    Lists {
        ends: OffsetBuffer<i32>,
        items: Box<Cells>,
    },
    Maps {
        ends: OffsetBuffer<i32>,
        keys: Box<Cells>,
        values: Box<Cells>,
    },
    Structs(Vec<Cells>),
}

impl Cells {
    /// One struct for each row.
    pub fn of_rows(batch: &RecordBatch) -> Result<Self> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, column)| Self::new("", field.name(), column)).collect::<Result<_>>()?;
        let (name, path, nulls) = Default::default();
        Ok(Self { name, path, sql_type: "a row".to_owned(), nulls, values: Values::Structs(columns) })
    }

    fn new(parent: &str, name: &str, column: &ArrayRef) -> Result<Self> {
        use DataType as T;
        let path = if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") };
        let options = CastOptions { safe: false, ..CastOptions::default() };
        let cast = |into| cast_with_options(column, &into, &options).map_err(|error| bad_row!("in `{path}`: {error}"));
        let child = |name, column: &ArrayRef| Self::new(&path, name, column).map(Box::new);
        let sql_type = sql_type(column.data_type());
        let values = match column.data_type() {
            T::Dictionary(_, values) => return Self::new(parent, name, &cast((**values).clone())?),
            T::Null => Values::Nulls,
            T::Boolean => Values::Booleans(column.as_boolean().clone()),
            kind if kind.is_integer() => {
                Values::Integers { values: cast(T::Int64)?.as_primitive().clone(), is_wide: sql_type == "BIGINT" }
            }
            kind if kind.is_floating() => {
                Values::Floats { values: cast(T::Float64)?.as_primitive().clone(), is_wide: sql_type == "DOUBLE" }
            }
            T::Decimal32(digits, scale)
            | T::Decimal64(digits, scale)
            | T::Decimal128(digits, scale)
            | T::Decimal256(digits, scale) => {
                let digits = if *scale < 0 { 38 } else { (*digits).min(38) };
                Values::Decimals(cast(T::Decimal128(digits, (*scale).max(0)))?.as_primitive().clone())
            }
            T::Utf8 | T::LargeUtf8 | T::Utf8View => Values::Texts(cast(T::Utf8)?.as_string().clone()),
            T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => {
                Values::Bytes(cast(T::Binary)?.as_binary().clone())
            }
            T::Date32 | T::Date64 => Values::Dates(cast(T::Date32)?.as_primitive().clone()),
            T::Timestamp(unit, _) => {
                let nanos_each = match unit {
                    TimeUnit::Second => 1_000_000_000,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1_000,
                    TimeUnit::Nanosecond => 1,
                };
                Values::Times { values: cast(T::Int64)?.as_primitive().clone(), nanos_each }
            }
            T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
                let lists = cast(T::List(item.clone()))?;
                let lists = lists.as_list::<i32>();
                Values::Lists { ends: lists.offsets().clone(), items: child("element", lists.values())? }
            }
            T::Map(..) => {
                let maps = column.as_map();
                Values::Maps {
                    ends: maps.offsets().clone(),
                    keys: child("key", maps.keys())?,
                    values: child("value", maps.values())?,
                }
            }
            T::Struct(fields) => {
                let fields = fields.iter().zip(column.as_struct().columns());
                Values::Structs(
                    fields.map(|(field, column)| Self::new(&path, field.name(), column)).collect::<Result<_>>()?,
                )
            }
            _ => return Err(refused!("`{path}` is {sql_type}, which no schema has; cast it in a step")),
        };
        Ok(Self { name: name.to_owned(), path, sql_type, nulls: column.logical_nulls(), values })
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// No value of its type could be written as the schema's.
    pub fn mismatch(&self, wanted: impl Display) -> Error {
        match self.path.as_str() {
            "" => refused!("the schema is {wanted}, and not a record"),
            path => refused!("`{path}` is {}, and the schema has {wanted} for it; cast it in a step", self.sql_type),
        }
    }

    pub fn without_field(&self, owner: &str) -> Error {
        refused!("the schema's {owner} has no field for `{}`; add one, or leave the column out in a step", self.path)
    }

    #[cold]
    pub fn misfit(&self, value: impl Display, cause: impl Display) -> Error {
        let shown: String = value.to_string().chars().take(40).collect();
        bad_row!("`{}` is {shown}, {cause}", self.path)
    }

    pub fn as_float(&self, number: f64) -> Result<f32> {
        let fits = (number as f32).is_finite() == number.is_finite();
        if fits { Ok(number as f32) } else { Err(self.misfit(format_args!("{number:e}"), "too large for a float")) }
    }

    /// For a schema that is made from the columns.
    pub fn field_name(&self) -> Result<&str> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if self.name.starts_with(|first: char| !first.is_ascii_digit()) && self.name.chars().all(is_allowed) {
            return Ok(&self.name);
        }
        Err(refused!("`{}` cannot name a field; rename it with letters, digits and `_`", self.path))
    }
}

pub(crate) fn items(ends: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    ends[row] as usize..ends[row + 1] as usize
}
