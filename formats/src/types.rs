//! Arrow's types by their SQL names, and which of them fit into which.

use datafusion::{
    arrow::{
        array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array},
        compute::{CastOptions, cast_with_options},
        datatypes::{DataType, FieldRef, Schema, SchemaRef},
    },
    common::{Result, nested_struct},
};

/// The name that a schema would give the type. Commits store these names.
pub fn sql_type(data_type: &DataType) -> String {
    use DataType as T;
    match data_type {
        T::Boolean => "BOOLEAN".into(),
        T::Int8 => "TINYINT".into(),
        T::Int16 | T::UInt8 => "SMALLINT".into(),
        T::Int32 | T::UInt16 => "INT".into(),
        T::Int64 | T::UInt32 | T::UInt64 => "BIGINT".into(),
        T::Float16 | T::Float32 => "FLOAT".into(),
        T::Float64 => "DOUBLE".into(),
        T::Decimal32(precision, scale)
        | T::Decimal64(precision, scale)
        | T::Decimal128(precision, scale)
        | T::Decimal256(precision, scale) => format!("DECIMAL({precision},{scale})"),
        T::Utf8 | T::LargeUtf8 | T::Utf8View => "STRING".into(),
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => "BINARY".into(),
        T::Date32 | T::Date64 => "DATE".into(),
        T::Timestamp(..) => "TIMESTAMP".into(),
        T::Time32(_) | T::Time64(_) => "TIME".into(),
        T::Duration(_) | T::Interval(_) => "INTERVAL".into(),
        T::Dictionary(_, values) => sql_type(values),
        T::List(item) | T::LargeList(item) | T::FixedSizeList(item, _) => {
            format!("ARRAY<{}>", sql_type(item.data_type()))
        }
        T::Struct(fields) => {
            let fields = fields.iter().map(|field| format!("{}: {}", field.name(), sql_type(field.data_type())));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        T::Map(entries, _) if let T::Struct(fields) = entries.data_type() => {
            format!("MAP<{}>", fields.iter().map(|field| sql_type(field.data_type())).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string().to_uppercase(),
    }
}

/// The columns as a schema would list them.
pub fn sql_columns(schema: &Schema) -> String {
    let columns = schema.fields().iter().map(|field| format!("{} {}", field.name(), sql_type(field.data_type())));
    columns.collect::<Vec<_>>().join(", ")
}

/// Whether a cast keeps the meaning of a value. One that is out of range still fails when it is met.
pub fn fits(from: &DataType, into: &DataType) -> bool {
    use DataType as T;
    match (from, into) {
        (T::Null, _) | (T::Date32, T::Timestamp(..)) => true,
        (T::List(from) | T::LargeList(from) | T::FixedSizeList(from, _), T::List(into)) => {
            fits(from.data_type(), into.data_type())
        }
        (T::Struct(from), T::Struct(into)) => {
            let is_given = |(from, into): (&FieldRef, &FieldRef)| {
                from.name() == into.name() && fits(from.data_type(), into.data_type())
            };
            from.len() == into.len() && from.iter().zip(into).all(is_given)
        }
        (T::Decimal128(_, from), T::Decimal128(_, into)) => from <= into,
        _ if from.is_integer() => into.is_numeric(),
        _ if from.is_numeric() => into.is_floating(),
        _ => sql_type(from) == sql_type(into),
    }
}

/// A value that does not fit is an error, never a null.
pub fn convert(column: &ArrayRef, into: &DataType) -> Result<ArrayRef> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    match into {
        _ if column.data_type() == into => Ok(column.clone()),
        DataType::Struct(_) => nested_struct::cast_column(column, into, &options),
        _ => Ok(cast_with_options(column, into, &options)?),
    }
}

/// The batch's columns under `schema`, matched by name. Those that it lacks are null.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| match batch.column_by_name(field.name()) {
        Some(column) => convert(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
    });
    with_columns(schema, columns.collect::<Result<_>>()?, batch.num_rows())
}

/// `count(*)` reads no column, and still needs the number of rows.
pub fn with_columns(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}
