//! An Iceberg table's schema and partition spec, to and from their JSON.

use datafusion::{
    arrow::datatypes::{DataType, Field, Fields, TimeUnit},
    parquet::arrow::PARQUET_FIELD_ID_META_KEY,
};
use serde_json::{Value, json};
use weir_protocol::{Result, refused};

use crate::lakehouse::{
    columns::{self, Spelling},
    items,
    partitions::{PartitionField, Transform},
};

const FIRST_PARTITION_ID: usize = 1_000;

/// Of two with one name, the first is what a table's type is read as.
fn primitives() -> [(&'static str, DataType); 13] {
    [
        ("boolean", DataType::Boolean),
        ("int", DataType::Int32),
        ("int", DataType::Int16),
        ("int", DataType::Int8),
        ("long", DataType::Int64),
        ("float", DataType::Float32),
        ("double", DataType::Float64),
        ("string", DataType::Utf8),
        ("binary", DataType::Binary),
        ("date", DataType::Date32),
        ("time", DataType::Time64(TimeUnit::Microsecond)),
        ("timestamptz", columns::timestamp(true)),
        ("timestamp", columns::timestamp(false)),
    ]
}

pub(super) fn id_of(field: &Field) -> i32 {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok()).unwrap_or(-1)
}

pub(super) fn parse(schema: &Value) -> Fields {
    let field = |field: &Value| {
        parse_field(field["name"].as_str().unwrap_or_default(), &field["id"], &field["type"], &field["required"])
    };
    items(&schema["fields"]).iter().map(field).collect()
}

fn parse_field(name: &str, id: &Value, spelled: &Value, required: &Value) -> Field {
    let child =
        |key: &str| parse_field("", &spelled[format!("{key}-id")], &spelled[key], &spelled[format!("{key}-required")]);
    let data_type = match (spelled.as_str(), spelled["type"].as_str()) {
        (Some(name), _) => {
            let primitive = primitives().into_iter().find(|(known, _)| *known == name);
            primitive.map(|(_, data_type)| data_type).or_else(|| columns::parse_decimal(name))
        }
        (_, Some("struct")) => Some(DataType::Struct(parse(spelled))),
        (_, Some("list")) => Some(columns::list_of(child("element"))),
        (_, Some("map")) => Some(columns::map_of(child("key"), child("value"))),
        _ => None,
    };
    let mut field = columns::table_field(name, data_type, spelled, required != true);
    field.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string());
    field
}

/// An entry of `partitionBy`. A width may come before the column, as in Spark, or after it, as in Trino.
pub(super) fn parse_partition_by(entry: &str) -> Result<PartitionField> {
    let Some((name, arguments)) = entry.strip_suffix(')').and_then(|call| call.split_once('(')) else {
        return Ok(PartitionField::identity(entry));
    };
    let (width, column) = match arguments.split_once(',') {
        Some((width, column)) if width.trim().parse::<i64>().is_ok() => (Some(width), column.trim()),
        Some((column, width)) => (Some(width), column.trim()),
        None => (None, arguments.trim()),
    };
    let transform = Transform::named(name, width).ok_or_else(|| {
        refused!(
            "use a column, year(t), month(t), day(t), hour(t), bucket(N, column) or truncate(N, column), with N above 0"
        )
    })?;
    let name = match transform {
        Transform::Identity => column.to_owned(),
        Transform::Truncate(_) => format!("{column}_trunc"),
        _ => format!("{column}_{}", transform.parts().0),
    };
    Ok(PartitionField { name, column: column.to_owned(), transform })
}

pub(super) fn parse_spec(spec: &Value, columns: &Fields) -> Result<Vec<PartitionField>> {
    let field = |field: &Value| {
        let [name, spelled] = ["name", "transform"].map(|key| field[key].as_str().unwrap_or_default());
        let call = spelled.strip_suffix(']').and_then(|call| call.split_once('['));
        let transform = Transform::named(call.map_or(spelled, |(name, _)| name), call.map(|(_, width)| width));
        let column = columns.iter().find(|column| field["source-id"] == id_of(column));
        let (transform, column) = transform.zip(column).ok_or_else(|| {
            refused!(
                "its partition field `{name}` is {spelled} of a nested column, or has a transform that weir lacks; drop \
                 that field, or write to another table"
            )
        })?;
        Ok(PartitionField { name: name.to_owned(), column: column.name().clone(), transform })
    };
    items(&spec["fields"]).iter().map(field).collect()
}

/// The schema and the partition spec of a new table.
pub(super) fn new(columns: &Fields, partitioning: &[PartitionField]) -> Result<(Value, Value)> {
    check_paths(columns)?;
    let mut schema = Iceberg { last_id: 0 }.spell(&DataType::Struct(columns.clone()), "")?;
    schema["schema-id"] = json!(0);
    let mut fields = Vec::new();
    for (place, field) in partitioning.iter().enumerate() {
        let PartitionField { name, column, transform } = field;
        let is_of_time =
            |transform| matches!(transform, Transform::Year | Transform::Month | Transform::Day | Transform::Hour);
        let repeats = |earlier: &PartitionField| {
            earlier.name == *name
                || earlier.column == *column && is_of_time(earlier.transform) && is_of_time(*transform)
        };
        if partitioning[..place].iter().any(repeats) {
            return Err(refused!("partitionBy has `{column}` twice in that way; keep the finer one"));
        }
        if name != column && columns::find_field(columns, name).is_some() {
            return Err(refused!("{field} would be named `{name}`, as a column is; rename that with AS"));
        }
        let source = &schema["fields"][field.resolve(columns)?.0]["id"];
        let transform = match transform.parts() {
            (name, None) => name.to_owned(),
            (name, Some(width)) => format!("{name}[{width}]"),
        };
        fields.push(
            json!({"name": name, "transform": transform, "source-id": source, "field-id": FIRST_PARTITION_ID + place}),
        );
    }
    Ok((schema, json!({"spec-id": 0, "fields": fields})))
}

pub(super) struct Iceberg {
    pub last_id: i64,
}

impl Iceberg {
    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    fn spell(&mut self, data_type: &DataType, column: &str) -> Result<Value> {
        let (mut spelled, keys) = match data_type {
            DataType::Decimal128(precision, scale) => return Ok(json!(format!("decimal({precision}, {scale})"))),
            DataType::List(_) => (json!({"type": "list", "element-required": false}), &Self::CHILDREN[..1]),
            DataType::Map(..) => (json!({"type": "map", "value-required": false}), &Self::CHILDREN[1..]),
            DataType::Struct(fields) => {
                let fields = fields.iter().map(|field| self.field(field)).collect::<Result<Vec<_>>>()?;
                return Ok(json!({"type": "struct", "fields": fields}));
            }
            _ => {
                let primitive = primitives().into_iter().find(|(_, known)| known == data_type);
                return Ok(json!(primitive.ok_or_else(|| columns::unwritable(column, data_type))?.0));
            }
        };
        for (key, child) in keys.iter().zip(&columns::children(data_type)) {
            spelled[format!("{key}-id")] = json!(self.next_id());
            spelled[key] = self.spell(child.data_type(), column)?;
        }
        Ok(spelled)
    }
}

/// Iceberg knows a nested field by its path with dots, which a name with a dot can equal.
pub(super) fn check_paths(columns: &Fields) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let mut waiting = vec![(String::new(), columns.clone())];
    while let Some((prefix, fields)) = waiting.pop() {
        for field in &fields {
            let path = format!("{prefix}{}", field.name());
            waiting.push((format!("{path}."), columns::children(field.data_type())));
            if let Some(path) = seen.replace(path) {
                return Err(refused!("Iceberg would have two fields named `{path}`; rename one with AS"));
            }
        }
    }
    Ok(())
}

impl Spelling for Iceberg {
    const CHILDREN: [&'static str; 3] = ["element", "key", "value"];

    fn field(&mut self, field: &Field) -> Result<Value> {
        let name = field.name();
        Ok(json!({"id": self.next_id(), "name": name, "required": false, "type": self.spell(field.data_type(), name)?}))
    }
}
