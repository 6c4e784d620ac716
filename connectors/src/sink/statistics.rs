//! What a Parquet file's footer says of each column, by which a table's readers pass over files.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use datafusion::{
    arrow::datatypes::{DataType, FieldRef, Fields},
    parquet::{
        errors::ParquetError,
        file::{
            metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataWriter},
            statistics::Statistics as Stored,
        },
    },
};
use serde::{Deserialize, Serialize};

/// A bound, or a partition's value. Staged files hold these.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub(crate) enum Literal {
    Boolean(bool),
    /// Also days and microseconds.
    Integer(i64),
    Float(f64),
    /// Unscaled.
    Decimal(i128),
    Text(String),
    Bytes(Vec<u8>),
}

impl Literal {
    /// From two's complement, with the highest byte first.
    pub fn decimal(bytes: &[u8]) -> Self {
        let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
        Self::Decimal(bytes.iter().fold(sign, |number, byte| number << 8 | i128::from(*byte)))
    }
}

/// Of one [`Leaf`] in one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Statistics {
    pub bytes: i64,
    pub nulls: Option<u64>,
    /// Those of a long text are shortened, and still enclose it.
    pub bounds: Option<(Literal, Literal)>,
}

/// One of Parquet's columns.
pub(crate) struct Leaf {
    /// The place of the top-level column that holds it.
    column: usize,
    pub path: Vec<String>,
    pub field: FieldRef,
    /// It lies in an array or a map.
    pub is_repeated: bool,
}

/// In Parquet's order.
pub(crate) fn leaves(columns: &Fields) -> Vec<Leaf> {
    fn descend(leaf: Leaf, found: &mut Vec<Leaf>) {
        let (children, is_repeated) = match leaf.field.data_type() {
            DataType::Struct(fields) => (fields.to_vec(), leaf.is_repeated),
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => (vec![item.clone()], true),
            _ => return found.push(leaf),
        };
        for field in children {
            let path = [&leaf.path[..], &[field.name().clone()]].concat();
            descend(Leaf { column: leaf.column, path, field, is_repeated }, found);
        }
    }
    let mut found = Vec::new();
    for (column, field) in columns.iter().enumerate() {
        descend(
            Leaf { column, path: vec![field.name().clone()], field: field.clone(), is_repeated: false },
            &mut found,
        );
    }
    found
}

/// By leaf. `has_nan` is by column.
pub(super) fn of(footer: &ParquetMetaData, columns: &Fields, has_nan: &[bool]) -> Vec<Statistics> {
    let of_leaf = |(place, leaf): (usize, Leaf)| {
        let chunks = || footer.row_groups().iter().map(|group| group.column(place));
        let nulls = |chunk: &ColumnChunkMetaData| chunk.statistics()?.null_count_opt();
        let data_type = leaf.field.data_type();
        let with_values = chunks().filter(|chunk| nulls(chunk) != Some(chunk.num_values() as u64));
        let bounds: Option<Vec<_>> = with_values.map(|chunk| bounds(chunk.statistics()?, data_type)).collect();
        let is_ordered = !(leaf.is_repeated || data_type.is_floating() && has_nan[leaf.column]);
        Statistics {
            bytes: chunks().map(ColumnChunkMetaData::compressed_size).sum(),
            nulls: chunks().map(nulls).sum::<Option<u64>>().filter(|_| !leaf.is_repeated),
            bounds: bounds.filter(|_| is_ordered).into_iter().flatten().reduce(widen),
        }
    };
    leaves(columns).into_iter().enumerate().map(of_leaf).collect()
}

/// Writes the file's footer anew, without the bounds of the floats in columns that have a NaN. By those, Spark would
/// pass over a NaN that its filter takes.
pub(super) fn hide_float_bounds(
    path: &Path,
    footer: &ParquetMetaData,
    columns: &Fields,
    has_nan: &[bool],
) -> Result<(), ParquetError> {
    let mut groups = footer.row_groups().to_vec();
    for (place, leaf) in leaves(columns).into_iter().enumerate() {
        for group in groups.iter_mut().filter(|_| has_nan[leaf.column] && leaf.field.data_type().is_floating()) {
            let chunk = &mut group.columns_mut()[place];
            let bare = chunk.clone().into_builder().clear_statistics();
            *chunk = bare.set_column_index_offset(None).set_column_index_length(None).build()?;
        }
    }
    // A file ends with its footer, that footer's length, and four letters.
    let file = File::options().read(true).append(true).open(path)?;
    let (end, mut length) = (file.metadata()?.len() - 8, [0; 4]);
    file.read_exact_at(&mut length, end)?;
    file.set_len(end - u64::from(u32::from_le_bytes(length)))?;
    ParquetMetaDataWriter::new(file, &ParquetMetaData::new(footer.file_metadata().clone(), groups)).finish()
}

/// The bounds that enclose both.
pub(crate) fn widen(one: (Literal, Literal), other: (Literal, Literal)) -> (Literal, Literal) {
    (if other.0 < one.0 { other.0 } else { one.0 }, if other.1 > one.1 { other.1 } else { one.1 })
}

fn bounds(stored: &Stored, data_type: &DataType) -> Option<(Literal, Literal)> {
    fn both<T>(bounds: (Option<T>, Option<T>), of: impl Fn(T) -> Option<Literal>) -> Option<(Literal, Literal)> {
        Some((of(bounds.0?)?, of(bounds.1?)?))
    }
    let is_decimal = matches!(data_type, DataType::Decimal128(..));
    let integer = |value: i64| Some(if is_decimal { Literal::Decimal(value.into()) } else { Literal::Integer(value) });
    let float = |value: f64| value.is_finite().then_some(Literal::Float(value));
    match stored {
        Stored::Boolean(of) => both((of.min_opt(), of.max_opt()), |value| Some(Literal::Boolean(*value))),
        Stored::Int32(of) => both((of.min_opt(), of.max_opt()), |value| integer((*value).into())),
        Stored::Int64(of) => both((of.min_opt(), of.max_opt()), |value| integer(*value)),
        Stored::Float(of) => both((of.min_opt(), of.max_opt()), |value| float((*value).into())),
        Stored::Double(of) => both((of.min_opt(), of.max_opt()), |value| float(*value)),
        _ => both((stored.min_bytes_opt(), stored.max_bytes_opt()), |bytes| match data_type {
            DataType::Decimal128(..) => Some(Literal::decimal(bytes)),
            DataType::Utf8 => str::from_utf8(bytes).ok().map(|text| Literal::Text(text.to_owned())),
            DataType::Binary => Some(Literal::Bytes(bytes.to_vec())),
            _ => None,
        }),
    }
}
