//! A stream's columns as a table's: their types, whether they fit, and their values.
//!
//! Arrow's fields stand for both. A table's has `NOT NULL` as its nullability, and Iceberg's id in its metadata.

use std::sync::Arc;

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, UInt32Array},
    compute::{CastOptions, cast_with_options, take},
    datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit},
    error::ArrowError,
};
use serde_json::Value;
use weir_formats::{changes::DELETED, types::sql_type};
use weir_protocol::{Error, Result, refused};

/// The metadata of a table's field whose type weir does not have. It holds that type's name.
const FOREIGN_TYPE: &str = "weir:type";

pub(crate) fn timestamp(is_zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_zoned.then(|| "UTC".into()))
}

pub(crate) fn list_of(element: Field) -> DataType {
    DataType::List(Arc::new(element.with_name("element")))
}

pub(crate) fn map_of(key: Field, value: Field) -> DataType {
    let entries = DataType::Struct(vec![key.with_name("key").with_nullable(false), value.with_name("value")].into());
    DataType::Map(Arc::new(Field::new("key_value", entries, false)), false)
}

/// As both formats spell one: `decimal(10, 2)`.
pub(crate) fn parse_decimal(name: &str) -> Option<DataType> {
    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
    let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=38).contains(&precision) && scale <= precision).then_some(DataType::Decimal128(precision, scale as i8))
}

/// A table's field. `None` is for a type that weir does not have, which `spelled` then names.
pub(crate) fn table_field(name: &str, data_type: Option<DataType>, spelled: &Value, is_nullable: bool) -> Field {
    let spelled = spelled.as_str().or(spelled["type"].as_str()).unwrap_or_default();
    let metadata = data_type.is_none().then(|| (FOREIGN_TYPE.to_owned(), spelled.to_owned()));
    Field::new(name, data_type.unwrap_or(DataType::Null), is_nullable).with_metadata(metadata.into_iter().collect())
}

/// The fields of a struct, the element of an array, or the key and the value of a map.
pub(crate) fn children(data_type: &DataType) -> Fields {
    match data_type {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => [item.clone()].into(),
        DataType::Map(entries, _) => children(entries.data_type()),
        _ => Fields::empty(),
    }
}

/// The place of the name, or else of one that differs only in case.
pub(crate) fn find<'a>(mut names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let exact = names.clone().position(|name| name == wanted);
    exact.or_else(|| names.position(|name| name.to_lowercase() == wanted.to_lowercase()))
}

pub(crate) fn find_field(fields: &Fields, wanted: &str) -> Option<usize> {
    find(fields.iter().map(|field| field.name().as_str()), wanted)
}

/// The columns of a new table for the stream.
pub(crate) fn of_stream(fields: &Fields) -> Result<Fields> {
    stored_fields(&fields.iter().filter(|field| field.name() != DELETED).cloned().collect(), "")
}

/// `prefix` is the path of their struct, with its dot.
pub(super) fn stored_fields(fields: &Fields, prefix: &str) -> Result<Fields> {
    let stored = |(place, field): (usize, &FieldRef)| {
        let path = format!("{prefix}{}", field.name());
        if fields[..place].iter().any(|earlier| earlier.name().to_lowercase() == field.name().to_lowercase()) {
            return Err(refused!("two columns are named `{path}`, but for case; rename one with AS"));
        }
        Ok(Field::new(field.name(), stored_type(field.data_type(), &path)?, true))
    };
    fields.iter().enumerate().map(stored).collect::<Result<Vec<_>>>().map(Fields::from)
}

fn stored_type(data_type: &DataType, path: &str) -> Result<DataType> {
    use DataType as T;
    let child =
        |place: usize| Ok::<_, Error>(Field::new("", stored_type(children(data_type)[place].data_type(), path)?, true));
    Ok(match data_type {
        T::Boolean | T::Int8 | T::Int16 | T::Int32 | T::Int64 | T::Float32 | T::Float64 => data_type.clone(),
        T::UInt8 => T::Int16,
        T::UInt16 => T::Int32,
        T::UInt32 | T::UInt64 => T::Int64,
        T::Float16 => T::Float32,
        T::Utf8 | T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => T::Binary,
        T::Date32 | T::Date64 => T::Date32,
        T::Time32(_) | T::Time64(_) => T::Time64(TimeUnit::Microsecond),
        T::Timestamp(..) => timestamp(true),
        T::Dictionary(_, values) => stored_type(values, path)?,
        T::Struct(fields) if !fields.is_empty() => T::Struct(stored_fields(fields, &format!("{path}."))?),
        T::List(_) | T::LargeList(_) | T::FixedSizeList(..) => list_of(child(0)?),
        T::Map(..) => map_of(child(0)?, child(1)?),
        _ => parse_decimal(&sql_type(data_type).to_lowercase()).ok_or_else(|| unwritable(path, data_type))?,
    })
}

pub(crate) fn unwritable(path: &str, data_type: &DataType) -> Error {
    refused!("the table's format has no type for `{path}`, which holds {}; cast it in a step", sql_type(data_type))
}

/// The table's fields for the stream's, in the stream's order. Those that it lacks stay as they are, and are `missing`.
pub(crate) fn fit(stream: &Fields, table: &Fields, prefix: &str, missing: &mut Vec<String>) -> Result<Fields> {
    let places: Vec<Option<usize>> = stream.iter().map(|field| find_field(table, field.name())).collect();
    let is_lacking = |(place, field): &(usize, &FieldRef)| !field.is_nullable() && !places.contains(&Some(*place));
    if let Some((_, field)) = table.iter().enumerate().find(is_lacking) {
        return Err(refused!("its column `{prefix}{}` is NOT NULL, and the stream lacks it; select it", field.name()));
    }
    let fitted = stream.iter().zip(places).map(|(field, place)| {
        let path = format!("{prefix}{}", field.name());
        match place {
            Some(place) => fit_field(field, &table[place], &path, missing),
            None => {
                missing.push(path);
                Ok(field.as_ref().clone())
            }
        }
    });
    fitted.collect::<Result<Vec<_>>>().map(Fields::from)
}

fn fit_field(from: &Field, into: &Field, path: &str, missing: &mut Vec<String>) -> Result<Field> {
    use DataType as T;
    let (from_children, into_children) = (children(from.data_type()), children(into.data_type()));
    let mut child = |place: usize| {
        let path = format!("{path}.{}", into_children[place].name());
        fit_field(&from_children[place], &into_children[place], &path, missing)
    };
    let data_type = match (from.data_type(), into.data_type()) {
        (T::List(_), T::List(_)) => list_of(child(0)?),
        (T::Map(..), T::Map(..)) => map_of(child(0)?, child(1)?),
        (T::Struct(from), T::Struct(into)) => T::Struct(fit(from, into, &format!("{path}."), missing)?),
        (from, into) if holds_every_value(from, into) => into.clone(),
        (from, own) => {
            return Err(match into.metadata().get(FOREIGN_TYPE) {
                Some(name) => {
                    refused!("its column `{path}` has the type {name}, which weir cannot write; leave it out")
                }
                None => refused!(
                    "its column `{path}` is {}, and does not take the stream's {}; cast it in a step, or change the table",
                    sql_type(own),
                    sql_type(from)
                ),
            });
        }
    };
    Ok(into.clone().with_data_type(data_type))
}

fn holds_every_value(from: &DataType, into: &DataType) -> bool {
    use DataType as T;
    // Before the point, and after it.
    let digits = |data_type: &DataType| match data_type {
        T::Int8 => Some((3, 0)),
        T::Int16 => Some((5, 0)),
        T::Int32 => Some((10, 0)),
        T::Int64 => Some((19, 0)),
        T::Decimal128(precision, scale) => Some((*precision as i8 - scale, *scale)),
        _ => None,
    };
    match (from, into) {
        (T::Timestamp(..), T::Timestamp(..)) | (T::Int8 | T::Int16, T::Float32) => true,
        (T::Int8 | T::Int16 | T::Int32 | T::Float32, T::Float64) => true,
        (T::Decimal128(..), _) if into.is_integer() => false,
        _ => digits(from).zip(digits(into)).map_or(from == into, |(from, into)| from.0 <= into.0 && from.1 <= into.1),
    }
}

/// The batch's first columns as `fields`, by place. A value that does not fit, or a null in a `NOT NULL`, is an error.
pub(crate) fn conform(batch: &RecordBatch, fields: &Fields) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().zip(fields).map(|(column, field)| {
        let values = convert(column, field, field.name())?;
        if !field.is_nullable() && values.null_count() > 0 { Err(null_in(field.name())) } else { Ok(values) }
    });
    RecordBatch::try_new(Arc::new(Schema::new(fields.clone())), columns.collect::<Result<_, _>>()?)
}

fn null_in(path: &str) -> ArrowError {
    ArrowError::InvalidArgumentError(format!("`{path}` is null, and NOT NULL in the table"))
}

fn convert(column: &ArrayRef, into: &Field, path: &str) -> Result<ArrayRef, ArrowError> {
    let strictly = CastOptions { safe: false, ..CastOptions::default() };
    let convert_or_cast = |column: &ArrayRef| match (column.data_type(), into.data_type()) {
        (DataType::Struct(_), DataType::Struct(fields)) => {
            Ok(Arc::new(convert_struct(column.as_struct(), fields, path)?) as ArrayRef)
        }
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, values, nulls) = column.as_list::<i32>().clone().into_parts();
            let path = format!("{path}.{}", element.name());
            let values = convert(&values, element, &path)?;
            if !element.is_nullable() && values.null_count() > 0 {
                return Err(null_in(&path));
            }
            Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?) as ArrayRef)
        }
        (DataType::Map(..), DataType::Map(field, _)) => {
            let (_, offsets, entries, nulls, _) = column.as_map().clone().into_parts();
            let entries = convert_struct(&entries, &children(field.data_type()), path)?;
            Ok(Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, false)?) as ArrayRef)
        }
        (_, data_type) => cast_with_options(column, data_type, &strictly)
            .map_err(|error| ArrowError::InvalidArgumentError(format!("`{path}` does not fit the table: {error}"))),
    };
    match column.data_type() {
        same if same == into.data_type() => Ok(column.clone()),
        DataType::Dictionary(_, values) => convert(&cast_with_options(column, values, &strictly)?, into, path),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            convert(&cast_with_options(column, &DataType::List(item.clone()), &strictly)?, into, path)
        }
        // A list may hold items that belong to none of its rows.
        DataType::List(_) | DataType::Map(..) => convert_or_cast(column)
            .or_else(|_| convert_or_cast(&take(column, &UInt32Array::from_iter_values(0..column.len() as u32), None)?)),
        _ => convert_or_cast(column),
    }
}

fn convert_struct(rows: &StructArray, fields: &Fields, path: &str) -> Result<StructArray, ArrowError> {
    // What lies under a null struct is null too, so that it can break no rule.
    let (_, columns) = rows.flatten();
    let columns = columns.iter().zip(fields).map(|(column, field)| {
        let path = format!("{path}.{}", field.name());
        let values = convert(column, field, &path)?;
        if !field.is_nullable() && values.null_count() > rows.null_count() { Err(null_in(&path)) } else { Ok(values) }
    });
    StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, rows.nulls().cloned())
}

/// How a format spells its schema in JSON. In both, a struct is `{"fields": [{"name", "type"}]}`.
pub(crate) trait Spelling {
    /// The keys of an array's element and of a map's key and value.
    const CHILDREN: [&'static str; 3];

    /// A new entry of `fields`.
    fn field(&mut self, field: &Field) -> Result<Value>;

    /// Adds what the table's type lacks of `wanted`, which fits it, and leaves all else as it is.
    fn extend(&mut self, spelled: &mut Value, wanted: &DataType) -> Result<()> {
        let [element, key, value] = Self::CHILDREN;
        let keys = match wanted {
            DataType::List(_) => vec![element],
            DataType::Map(..) => vec![key, value],
            _ => Vec::new(),
        };
        for (key, child) in keys.into_iter().zip(&children(wanted)) {
            self.extend(&mut spelled[key], child.data_type())?;
        }
        if let (DataType::Struct(wanted), Some(Value::Array(fields))) = (wanted, spelled.get_mut("fields")) {
            for field in wanted {
                match find(fields.iter().map(|field| field["name"].as_str().unwrap_or_default()), field.name()) {
                    Some(place) => self.extend(&mut fields[place]["type"], field.data_type())?,
                    None => fields.push(self.field(field)?),
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Int32Type;

    use super::*;

    fn columns(schema: &str) -> Fields {
        of_stream(weir_formats::schema(&weir_crds::columns::parse(schema).unwrap()).fields()).unwrap()
    }

    #[test]
    fn a_type_fits_only_one_that_holds_all_its_values() {
        for (from, into, fits) in [
            ("INT", "BIGINT", true),
            ("BIGINT", "INT", false),
            ("INT", "DOUBLE", true),
            ("BIGINT", "DOUBLE", false),
            ("DOUBLE", "FLOAT", false),
            ("INT", "DECIMAL(12, 2)", true),
            ("INT", "DECIMAL(11, 2)", false),
            ("DECIMAL(5, 2)", "DECIMAL(9, 1)", false),
            ("DECIMAL(5, 0)", "BIGINT", false),
            ("DATE", "TIMESTAMP", false),
            ("STRING", "BINARY", false),
            ("MAP<STRING, ARRAY<INT>>", "MAP<STRING, ARRAY<BIGINT>>", true),
            ("ARRAY<STRUCT<A: BIGINT>>", "ARRAY<STRUCT<a: INT, b: INT>>", false),
            ("ARRAY<STRUCT<A: INT>>", "ARRAY<STRUCT<a: INT, b: INT>>", true),
        ] {
            let fitted = fit(&columns(&format!("x {from}")), &columns(&format!("X {into}")), "", &mut Vec::new());
            assert_eq!(fitted.is_ok(), fits, "{from} into {into}");
        }
    }

    #[test]
    fn a_null_counts_only_in_the_rows_at_hand() {
        let lists = [Some(vec![Some(1), None]), Some(vec![Some(2)]), None];
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
        let batch = RecordBatch::try_from_iter([("l", lists)]).unwrap();
        let fields = vec![Field::new("l", list_of(Field::new("", DataType::Int64, false)), true)].into();
        assert!(conform(&batch, &fields).unwrap_err().to_string().contains("`l.element` is null"));
        assert_eq!(conform(&batch.slice(1, 2), &fields).unwrap().num_rows(), 2);
    }
}
