//! A Delta table's schema, to and from its JSON.

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use serde_json::{Value, json};
use weir_protocol::{Result, refused};

use crate::lakehouse::{
    columns::{self, Spelling},
    items,
    partitions::PartitionField,
};

/// Spark takes no name with one of these, unless the table maps its columns.
const NOT_IN_NAMES: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

fn primitives() -> [(&'static str, DataType); 12] {
    [
        ("boolean", DataType::Boolean),
        ("byte", DataType::Int8),
        ("short", DataType::Int16),
        ("integer", DataType::Int32),
        ("long", DataType::Int64),
        ("float", DataType::Float32),
        ("double", DataType::Float64),
        ("string", DataType::Utf8),
        ("binary", DataType::Binary),
        ("date", DataType::Date32),
        ("timestamp", columns::timestamp(true)),
        ("timestamp_ntz", columns::timestamp(false)),
    ]
}

pub(super) fn parse(schema: &Value) -> Fields {
    let field =
        |field: &Value| parse_field(field["name"].as_str().unwrap_or_default(), &field["type"], &field["nullable"]);
    items(&schema["fields"]).iter().map(field).collect()
}

fn parse_field(name: &str, spelled: &Value, nullable: &Value) -> Field {
    let child = |key: &str, nullable: &str| parse_field("", &spelled[key], &spelled[nullable]);
    let data_type = match (spelled.as_str(), spelled["type"].as_str()) {
        (Some(name), _) => {
            let primitive = primitives().into_iter().find(|(known, _)| *known == name);
            primitive.map(|(_, data_type)| data_type).or_else(|| columns::parse_decimal(name))
        }
        (_, Some("struct")) => Some(DataType::Struct(parse(spelled))),
        (_, Some("array")) => Some(columns::list_of(child("elementType", "containsNull"))),
        (_, Some("map")) => Some(columns::map_of(child("keyType", ""), child("valueType", "valueContainsNull"))),
        _ => None,
    };
    columns::table_field(name, data_type, spelled, nullable != false)
}

/// The schema of a new table.
pub(super) fn new(columns: &Fields, partition_by: &[String]) -> Result<Value> {
    for (place, name) in partition_by.iter().enumerate() {
        check_partition_column(columns, name)?;
        if partition_by[..place].contains(name) {
            return Err(refused!("partitionBy has `{name}` twice; remove one"));
        }
    }
    if partition_by.len() >= columns.len() {
        return Err(refused!("partitionBy takes every column; leave one for the files"));
    }
    Delta.spell(&DataType::Struct(columns.clone()), "")
}

/// Readers do not agree on the text of bytes.
pub(super) fn check_partition_column(columns: &Fields, name: &str) -> Result<()> {
    match PartitionField::identity(name).resolve(columns)? {
        (_, DataType::Binary) => Err(refused!("cannot partition by {name}, since it is BINARY; cast it in a step")),
        _ => Ok(()),
    }
}

pub(super) struct Delta;

impl Delta {
    fn spell(&mut self, data_type: &DataType, column: &str) -> Result<Value> {
        let children = columns::children(data_type);
        let mut child = |place: usize| self.spell(children[place].data_type(), column);
        Ok(match data_type {
            DataType::Decimal128(precision, scale) => json!(format!("decimal({precision},{scale})")),
            DataType::List(_) => json!({"type": "array", "elementType": child(0)?, "containsNull": true}),
            DataType::Map(..) => {
                json!({"type": "map", "keyType": child(0)?, "valueType": child(1)?, "valueContainsNull": true})
            }
            DataType::Struct(fields) => {
                let fields = fields.iter().map(|field| self.field(field)).collect::<Result<Vec<_>>>()?;
                json!({"type": "struct", "fields": fields})
            }
            _ => {
                let primitive = primitives().into_iter().find(|(_, known)| known == data_type);
                json!(primitive.ok_or_else(|| columns::unwritable(column, data_type))?.0)
            }
        })
    }
}

impl Spelling for Delta {
    const CHILDREN: [&'static str; 3] = ["elementType", "keyType", "valueType"];

    fn field(&mut self, field: &Field) -> Result<Value> {
        let name = field.name();
        if name.contains(NOT_IN_NAMES) {
            return Err(refused!(
                "Delta takes no space or any of ,;{{}}()= in a name, and so not `{name}`; rename it with AS"
            ));
        }
        Ok(json!({"name": name, "type": self.spell(field.data_type(), name)?, "nullable": true, "metadata": {}}))
    }
}
