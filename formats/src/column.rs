//! Column builders that can take a row back, so that a bad record never spoils its neighbours.

use std::sync::Arc;

use datafusion::arrow::{
    array::{
        Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
        MapArray, StringArray, StructArray, UInt32Array, make_comparator,
    },
    buffer::{BooleanBuffer, NullBuffer, OffsetBuffer},
    compute::{SortOptions, cast, take},
    datatypes::DataType,
    error::ArrowError,
};
use weir_crds::columns::{Column, Kind};
use weir_protocol::{Result, bad_row};

use crate::{data_type, fields, folders::FolderValue, list_item, map_entries, map_fields, times::Times};

#[derive(Debug)]
pub(crate) struct Builder {
    pub name: String,
    /// The name with those of its parents, for messages.
    pub path: String,
    pub kind: Kind,
    pub required: bool,
    /// False for a column that no query reads, whose text is then not kept.
    pub is_wanted: bool,
    pub times: Arc<Times>,
    /// What the file's folder gives the records that lack the column.
    pub folder: Option<FolderValue>,
    pub valid: Vec<bool>,
    pub values: Values,
}

#[derive(Debug)]
pub(crate) enum Values {
    Booleans(Vec<bool>),
    /// Also dates, as days, and timestamps, as microseconds.
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    Bytes {
        ends: Vec<i32>,
        data: Vec<u8>,
    },
    /// A list has one child, and a map two: keys and values.
    Repeated {
        ends: Vec<i32>,
        children: Vec<Builder>,
    },
    /// They may be shorter than the struct, since its nulls reach them only when they are next needed.
    Fields(Vec<Builder>),
}

impl Builder {
    pub fn new(column: &Column, times: &Arc<Times>) -> Self {
        Self::below("", column, times)
    }

    fn below(parent: &str, column: &Column, times: &Arc<Times>) -> Self {
        let path = if parent.is_empty() { column.name.clone() } else { format!("{parent}.{}", column.name) };
        let child = |name: &str, kind: &Kind| Self::below(&path, &Column::new(name, kind.clone()), times);
        let repeated = |children| Values::Repeated { ends: vec![0], children };
        let values = match &column.kind {
            Kind::Boolean => Values::Booleans(Vec::new()),
            Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::BigInt | Kind::Date | Kind::Timestamp => {
                Values::Integers(Vec::new())
            }
            Kind::Float | Kind::Double => Values::Floats(Vec::new()),
            Kind::Decimal { .. } => Values::Decimals(Vec::new()),
            Kind::String | Kind::Binary => Values::Bytes { ends: vec![0], data: Vec::new() },
            Kind::Array(item) => repeated(vec![child("element", item)]),
            Kind::Map(key, value) => repeated(vec![child("key", key), child("value", value)]),
            Kind::Struct(columns) => {
                Values::Fields(columns.iter().map(|column| Self::below(&path, column, times)).collect())
            }
        };
        Self {
            name: column.name.clone(),
            path,
            kind: column.kind.clone(),
            required: column.required,
            is_wanted: true,
            times: times.clone(),
            folder: None,
            valid: Vec::new(),
            values,
        }
    }

    /// Makes room for so many rows, but for their text and their lists.
    pub fn reserve(&mut self, rows: usize) {
        self.valid.reserve(rows);
        match &mut self.values {
            Values::Booleans(values) => values.reserve(rows),
            Values::Integers(values) => values.reserve(rows),
            Values::Floats(values) => values.reserve(rows),
            Values::Decimals(values) => values.reserve(rows),
            Values::Bytes { ends, .. } | Values::Repeated { ends, .. } => ends.reserve(rows),
            Values::Fields(fields) => fields.iter_mut().for_each(|field| field.reserve(rows)),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.valid.len()
    }

    #[inline]
    pub fn push_null(&mut self) -> Result<()> {
        if self.required {
            return Err(bad_row!("`{}` is NOT NULL, but has no value", self.path));
        }
        match self.values {
            Values::Fields(_) => self.valid.push(false),
            _ => self.pad_to(self.len() + 1),
        }
        Ok(())
    }

    /// For a record that does not have the column.
    #[inline]
    pub fn push_missing(&mut self) -> Result<()> {
        if self.folder.is_none() {
            return self.push_null();
        }
        let folder = self.folder.take();
        let pushed = self.push_folder(folder.as_ref().and_then(|folder| folder.bytes.as_deref()));
        self.folder = folder;
        pushed.map_err(|cause| bad_row!("in its folder's name, {cause}"))
    }

    fn push_folder(&mut self, value: Option<&[u8]>) -> Result<()> {
        match value {
            _ if matches!(self.kind, Kind::String | Kind::Binary) => self.push_bytes(value),
            None | Some(b"") => self.push_null(),
            Some(bytes) => self.push_text(&String::from_utf8_lossy(bytes), true),
        }
    }

    /// Appends nulls, up to so many rows.
    fn pad_to(&mut self, rows: usize) {
        self.valid.resize(rows, false);
        match &mut self.values {
            Values::Booleans(values) => values.resize(rows, false),
            Values::Integers(values) => values.resize(rows, 0),
            Values::Floats(values) => values.resize(rows, 0.0),
            Values::Decimals(values) => values.resize(rows, 0),
            Values::Bytes { ends, .. } | Values::Repeated { ends, .. } => ends.resize(rows + 1, ends[ends.len() - 1]),
            Values::Fields(_) => {}
        }
    }

    /// For a column of integers, dates or timestamps. The value must be in its range.
    pub fn push_integer(&mut self, value: i64) {
        if let Values::Integers(values) = &mut self.values {
            values.push(value);
            self.valid.push(true);
        }
    }

    /// For a STRING or BINARY column. `write` must give a STRING valid UTF-8.
    pub fn push_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> Option<T> {
        let Values::Bytes { ends, data } = &mut self.values else { return None };
        let written = write(data);
        ends.push(data.len() as i32);
        self.valid.push(true);
        Some(written)
    }

    /// For a STRING or BINARY column.
    pub fn push_bytes(&mut self, bytes: Option<&[u8]>) -> Result<()> {
        let Some(bytes) = bytes else { return self.push_null() };
        if matches!(self.kind, Kind::String) && !bytes.is_ascii() && std::str::from_utf8(bytes).is_err() {
            return Err(bad_row!("`{}` is not UTF-8; declare it BINARY to read any bytes", self.path));
        }
        self.push_with(|data| data.extend_from_slice(bytes));
        Ok(())
    }

    /// For a STRING column. It returns false, and pushes nothing, if the text is not UTF-8.
    #[inline]
    pub fn push_utf8(&mut self, text: &[u8]) -> bool {
        let Values::Bytes { ends, data } = &mut self.values else { return false };
        if !text.is_ascii() && std::str::from_utf8(text).is_err() {
            return false;
        }
        if self.is_wanted {
            data.extend_from_slice(text);
        }
        ends.push(data.len() as i32);
        self.valid.push(true);
        true
    }

    /// It returns false, and pushes nothing, unless the column is of an integer type that holds the value.
    #[inline]
    pub fn push_if_in_range(&mut self, value: i64) -> bool {
        let fits = match self.kind {
            Kind::BigInt => true,
            Kind::Int => i32::try_from(value).is_ok(),
            Kind::SmallInt => i16::try_from(value).is_ok(),
            Kind::TinyInt => i8::try_from(value).is_ok(),
            _ => false,
        };
        if fits {
            self.push_integer(value);
        }
        fits
    }

    /// Likewise, for a column of floats.
    #[inline]
    pub fn push_if_float(&mut self, value: f64) -> bool {
        let Values::Floats(values) = &mut self.values else { return false };
        if self.kind == Kind::Float && value.is_finite() && !(value as f32).is_finite() {
            return false;
        }
        values.push(value);
        self.valid.push(true);
        true
    }

    /// The builders of a struct's fields, a list's items, or a map's keys and values.
    #[inline]
    pub fn children(&mut self) -> &mut [Builder] {
        let rows = self.len();
        match &mut self.values {
            Values::Repeated { children, .. } => children,
            Values::Fields(fields) => {
                if fields.first().is_some_and(|first| first.len() < rows) {
                    fields.iter_mut().for_each(|field| field.pad_to(rows));
                }
                fields
            }
            _ => &mut [],
        }
    }

    /// Ends a struct, list or map whose children have been pushed.
    pub fn close(&mut self) {
        if let Values::Repeated { ends, children } = &mut self.values {
            ends.push(children[0].len() as i32);
        }
        self.valid.push(true);
    }

    /// Drops everything from row `rows` on, including a row that is half done.
    pub fn truncate(&mut self, rows: usize) {
        if rows > self.len() {
            return;
        }
        self.valid.truncate(rows);
        match &mut self.values {
            Values::Booleans(values) => values.truncate(rows),
            Values::Integers(values) => values.truncate(rows),
            Values::Floats(values) => values.truncate(rows),
            Values::Decimals(values) => values.truncate(rows),
            Values::Bytes { ends, data } => {
                ends.truncate(rows + 1);
                data.truncate(ends[rows] as usize);
            }
            Values::Repeated { ends, children } => {
                ends.truncate(rows + 1);
                children.iter_mut().for_each(|child| child.truncate(ends[rows] as usize));
            }
            Values::Fields(fields) => fields.iter_mut().for_each(|field| field.truncate(rows)),
        }
    }

    pub fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        self.children();
        let nulls = Some(packed(&self.valid)).filter(|nulls| nulls.null_count() > 0);
        let finish_all = |builders: Vec<Self>| builders.into_iter().map(Self::finish).collect::<Result<Vec<_>, _>>();
        let offsets = |ends: Vec<i32>| OffsetBuffer::new(ends.into());
        let target = data_type(&self.kind);
        Ok(match (self.values, &self.kind) {
            (Values::Booleans(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (Values::Integers(values), Kind::Date) => {
                cast(&cast(&Int64Array::new(values.into(), nulls), &DataType::Int32)?, &target)?
            }
            (Values::Integers(values), _) => cast(&Int64Array::new(values.into(), nulls), &target)?,
            (Values::Floats(values), _) => cast(&Float64Array::new(values.into(), nulls), &target)?,
            (Values::Decimals(values), _) => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(target))
            }
            (Values::Bytes { ends, .. }, Kind::String) if !self.is_wanted => {
                Arc::new(StringArray::new_null(ends.len() - 1))
            }
            (Values::Bytes { ends, data }, Kind::String) => {
                Arc::new(StringArray::try_new(offsets(ends), data.into(), nulls)?)
            }
            (Values::Bytes { ends, data }, _) => Arc::new(BinaryArray::try_new(offsets(ends), data.into(), nulls)?),
            (Values::Repeated { ends, children }, Kind::Array(item)) => {
                Arc::new(ListArray::try_new(list_item(item), offsets(ends), finish_all(children)?.remove(0), nulls)?)
            }
            (Values::Repeated { ends, children }, Kind::Map(key, value)) => {
                let entries = StructArray::try_new(map_fields(key, value), finish_all(children)?, None)?;
                let (entries, ends) = last_of_each_key(entries, ends)?;
                Arc::new(MapArray::try_new(map_entries(key, value), offsets(ends), entries, nulls, false)?)
            }
            (Values::Fields(children), Kind::Struct(columns)) => {
                Arc::new(StructArray::try_new(fields(columns), finish_all(children)?, nulls)?)
            }
            _ => return Err(ArrowError::SchemaError(format!("`{}` does not hold its type", self.path))),
        })
    }
}

fn packed(valid: &[bool]) -> NullBuffer {
    // The product has the lowest bit of each of eight bytes in its highest byte.
    let pack =
        |eight: &[bool; 8]| (u64::from_le_bytes(eight.map(u8::from)).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    let (whole, rest) = valid.as_chunks();
    let last = std::array::from_fn(|place| rest.get(place) == Some(&true));
    let bits: Vec<u8> = whole.iter().chain([&last]).map(pack).collect();
    NullBuffer::new(BooleanBuffer::new(bits.into(), 0, valid.len()))
}

/// Of a map's entries with one key, the last counts, as it does for most JSON parsers and for Kafka's headers.
fn last_of_each_key(entries: StructArray, ends: Vec<i32>) -> Result<(StructArray, Vec<i32>), ArrowError> {
    let keys = entries.column(0);
    let compare = make_comparator(keys, keys, SortOptions::default())?;
    let mut kept = Vec::with_capacity(entries.len());
    let mut kept_ends = vec![0];
    let mut of_map = Vec::new();
    for bounds in ends.windows(2) {
        of_map.extend((bounds[0] as usize..bounds[1] as usize).rev());
        // The sort is stable, so a key's last entry stays ahead of its others.
        of_map.sort_by(|a, b| compare(*a, *b));
        of_map.dedup_by(|a, b| compare(*a, *b).is_eq());
        of_map.sort_unstable();
        kept.extend(of_map.drain(..).map(|entry| entry as u32));
        kept_ends.push(kept.len() as i32);
    }
    if kept.len() == entries.len() {
        return Ok((entries, ends));
    }
    Ok((take(&entries, &UInt32Array::from(kept), None)?.as_struct().clone(), kept_ends))
}

/// Whether a record has a field for any of the columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Matched {
    Yes,
    No,
}

impl Matched {
    /// A job that wants only a message's key, or a file's folder, misses nothing.
    #[inline]
    pub fn is_miss(self, columns: &[Builder]) -> bool {
        self == Self::No && columns.iter().any(|column| column.folder.is_none())
    }
}
