//! Turns a stored column into the type that the schema declares. Fields match by name at every depth.

use std::sync::Arc;

use chrono::DateTime;
use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array},
    buffer::NullBuffer,
    compute::cast,
    datatypes::{DataType, Fields, Float64Type, TimestampMicrosecondType, TimestampNanosecondType},
};
use weir_crds::{
    columns::{Column, Kind},
    suggest,
};
use weir_protocol::{Error, Result, bad_row};

use crate::{
    column::Builder, data_type, fields, list_item, map_entries, map_fields, names, times::Times, types, types::sql_type,
};

/// The stored field of this name, or else the one that has it in another case.
pub(super) fn place_of(name: &str, stored: &Fields) -> Result<Option<usize>> {
    if let Some((place, _)) = stored.find(name) {
        return Ok(Some(place));
    }
    let mut alike = (0..stored.len()).filter(|place| names::are_alike(stored[*place].name(), name));
    match (alike.next(), alike.next()) {
        (Some(one), Some(other)) => Err(bad_row!(
            "`{name}` could be its column `{}` or `{}`; name one exactly",
            stored[one].name(),
            stored[other].name()
        )),
        (place, _) => Ok(place),
    }
}

/// Rows of Arrow's from elsewhere, which must have every one of the columns.
pub fn fit_rows(rows: &RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
    let (given, times) = (rows.schema_ref().fields(), Arc::default());
    let fitted = columns.iter().map(|column| match place_of(&column.name, given)? {
        Some(place) => Fit::new(column, &times).column(rows.column(place), column),
        None => {
            let given = names::list(given.iter().map(|field| field.name().as_str()));
            Err(bad_row!("it has no column `{}`, and {given}", column.name))
        }
    });
    Ok(types::with_columns(&crate::schema(columns), fitted.collect::<Result<_>>()?, rows.num_rows())?)
}

/// The columns into which these fit.
pub(super) fn columns_for(stored: &Fields) -> Vec<Column> {
    stored.iter().map(|field| Column::new(field.name(), kind_for(field.data_type()))).collect()
}

fn kind_for(stored: &DataType) -> Kind {
    match stored {
        DataType::Struct(fields) => Kind::Struct(columns_for(fields)),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Kind::Array(Box::new(kind_for(item.data_type())))
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            Kind::Map(Box::new(kind_for(pair[0].data_type())), Box::new(kind_for(pair[1].data_type())))
        }
        DataType::UInt64 => Kind::Decimal { precision: 20, scale: 0 },
        simple => {
            let parsed = weir_crds::columns::parse(&format!("column {}", sql_type(simple)));
            parsed.ok().and_then(|mut columns| columns.pop()).map_or(Kind::String, |column| column.kind)
        }
    }
}

pub(super) struct Fit<'a> {
    /// The column's name with those of its parents.
    path: String,
    times: &'a Arc<Times>,
}

impl<'a> Fit<'a> {
    pub fn new(column: &Column, times: &'a Arc<Times>) -> Self {
        Self { path: column.name.clone(), times }
    }

    pub fn column(&self, stored: &ArrayRef, column: &Column) -> Result<ArrayRef> {
        self.field(stored, column, None)
    }

    fn below(&self, name: &str) -> Self {
        Self { path: format!("{}.{name}", self.path), times: self.times }
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Error {
        bad_row!("`{}`: {cause}", self.path)
    }

    /// `parent` has the nulls of the struct around it, where even a required field has no value.
    fn field(&self, stored: &ArrayRef, column: &Column, parent: Option<&NullBuffer>) -> Result<ArrayRef> {
        let values = self.values(stored, &column.kind)?;
        let is_missing = |row| values.is_null(row) && parent.is_none_or(|parent| parent.is_valid(row));
        if column.required && values.null_count() > 0 && (0..values.len()).any(is_missing) {
            return Err(bad_row!("`{}` is NOT NULL, but has no value", self.path));
        }
        Ok(values)
    }

    fn values(&self, stored: &ArrayRef, kind: &Kind) -> Result<ArrayRef> {
        let recast = |into: &DataType| self.values(&cast(stored, into).map_err(|error| self.failure(error))?, kind);
        match (stored.data_type(), kind) {
            (DataType::Null, _) => Ok(new_null_array(&data_type(kind), stored.len())),
            (DataType::Dictionary(_, values), _) => recast(values),
            (DataType::LargeList(item) | DataType::FixedSizeList(item, _), _) => recast(&DataType::List(item.clone())),
            (DataType::Struct(_), Kind::Struct(columns)) => self.structs(stored.as_struct(), columns),
            (DataType::List(_), Kind::Array(item)) => {
                let lists = stored.as_list::<i32>();
                let items = self.below("element").values(lists.values(), item)?;
                let lists = ListArray::try_new(list_item(item), lists.offsets().clone(), items, lists.nulls().cloned());
                Ok(Arc::new(lists.map_err(|error| self.failure(error))?))
            }
            (DataType::Map(..), Kind::Map(key, value)) => {
                let maps = stored.as_map();
                let columns = vec![
                    self.below("key").values(maps.keys(), key)?,
                    self.below("value").values(maps.values(), value)?,
                ];
                let maps = StructArray::try_new(map_fields(key, value), columns, None).and_then(|entries| {
                    MapArray::try_new(
                        map_entries(key, value),
                        maps.offsets().clone(),
                        entries,
                        maps.nulls().cloned(),
                        false,
                    )
                });
                Ok(Arc::new(maps.map_err(|error| self.failure(error))?))
            }
            _ => self.scalars(stored, kind),
        }
    }

    fn structs(&self, stored: &StructArray, columns: &[Column]) -> Result<ArrayRef> {
        let places = columns.iter().map(|column| place_of(&column.name, stored.fields()));
        let places = places.collect::<Result<Vec<Option<usize>>>>()?;
        if let Some(column) = columns.first()
            && places.iter().all(Option::is_none)
        {
            let hint = suggest(&column.name, stored.column_names());
            return Err(bad_row!(
                "its column `{}` has none of the schema's fields, such as `{}`; {hint}",
                self.path,
                column.name
            ));
        }
        let absent = new_null_array(&DataType::Null, stored.len());
        let values = columns.iter().zip(places).map(|(column, place)| {
            let field = place.map_or(&absent, |place| stored.column(place));
            self.below(&column.name).field(field, column, stored.nulls())
        });
        let structs = StructArray::try_new(fields(columns), values.collect::<Result<_, _>>()?, stored.nulls().cloned());
        Ok(Arc::new(structs.map_err(|error| self.failure(error))?))
    }

    fn scalars(&self, stored: &ArrayRef, kind: &Kind) -> Result<ArrayRef> {
        let from = stored.data_type();
        let into = data_type(kind);
        let is_text = matches!(from, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        let is_counted = *kind == Kind::Timestamp && from.is_numeric();
        let is_spelled = matches!(kind, Kind::Timestamp | Kind::Date) && (is_text || from.is_integer());
        if is_counted && self.times.has_unit() || is_spelled && self.times.has_pattern() {
            return self.parsed(stored, kind, is_text);
        }
        let fits = match (scale_of(from), kind) {
            (Some(stored), Kind::Decimal { scale, .. }) => stored <= *scale as i8,
            (_, Kind::String) if is_only_text(from) => true,
            _ => types::fits(from, &into),
        };
        if !fits {
            let declared = if is_only_text(from) { "STRING for it" } else { "that" };
            let setting = match (is_counted, is_spelled) {
                (true, _) => ", or set timestamps.unit",
                (_, true) => ", or set timestamps.pattern",
                _ => "",
            };
            return Err(bad_row!(
                "its column `{}` is {}; declare {declared} in the schema{setting}",
                self.path,
                sql_type(from)
            ));
        }
        let overflows = |value: &f64| value.is_finite() && (*value as f32).is_infinite();
        if let (Kind::Float, Some(doubles)) = (kind, stored.as_primitive_opt::<Float64Type>())
            && let Some(value) = doubles.iter().flatten().find(overflows)
        {
            return Err(self.failure(format_args!("{value:e} does not fit FLOAT; declare DOUBLE")));
        }
        // A cast would round a time before 1970 up.
        let stored = &match stored.as_primitive_opt::<TimestampNanosecondType>() {
            Some(nanos) => {
                let micros = nanos.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1_000));
                Arc::new(micros.with_timezone_opt(nanos.timezone()))
            }
            None => stored.clone(),
        };
        let values = types::convert(stored, &into).map_err(|error| self.failure(error.strip_backtrace()))?;
        let is_local = matches!(from, DataType::Timestamp(_, None) | DataType::Date32);
        if is_local && *kind == Kind::Timestamp && self.times.has_zone() {
            let in_zone =
                |micros| DateTime::from_timestamp_micros(micros).and_then(|time| self.times.local(time.naive_utc()));
            let times = values.as_primitive::<TimestampMicrosecondType>();
            let times = times.try_unary::<_, TimestampMicrosecondType, _>(|micros| {
                in_zone(micros).ok_or_else(|| bad_row!("a time is out of range"))
            });
            return Ok(Arc::new(times.map_err(|cause| self.failure(cause))?));
        }
        Ok(values)
    }

    /// Numbers or texts that stand for times.
    fn parsed(&self, stored: &ArrayRef, kind: &Kind, is_text: bool) -> Result<ArrayRef> {
        let texts = cast(stored, &DataType::Utf8).map_err(|error| self.failure(error))?;
        let mut builder = Builder::new(&Column::new(&self.path, kind.clone()), self.times);
        for text in texts.as_string::<i32>() {
            match text {
                Some(text) => builder.push_text(text, is_text)?,
                None => builder.push_null()?,
            }
        }
        builder.finish().map_err(|error| self.failure(error))
    }
}

fn scale_of(data_type: &DataType) -> Option<i8> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => Some(*scale),
        _ => None,
    }
}

/// Whether no type of a schema holds every value of this one, so that it is read as its text.
fn is_only_text(data_type: &DataType) -> bool {
    use DataType::{Decimal256, Duration, Interval, Time32, Time64};
    matches!(data_type, Time32(_) | Time64(_) | Duration(_) | Interval(_) | Decimal256(39.., _))
}
