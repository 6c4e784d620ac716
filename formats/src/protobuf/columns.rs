//! The columns that read all of a Protobuf message.

use prost_reflect::{FieldDescriptor, Kind as Type, MessageDescriptor};
use weir_crds::columns::{Column, Kind};
use weir_protocol::{Result, refused};

use super::{Protobuf, follow_indexes, schema};
use crate::{
    kinds::{DEEPEST, MOST_COLUMNS, struct_of},
    registry::Document,
};

/// `message` is what follows the schema's id, and begins by naming its type.
pub(crate) fn columns_of_framed(document: &Document, mut message: &[u8]) -> Result<Vec<Column>> {
    let declared = Protobuf::new(&Default::default(), &[])?.declare(schema::compile(document)?.messages().collect());
    let plan =
        follow_indexes(&declared, &mut message).ok_or_else(|| refused!("a message names no type of its schema"))?;
    Ok(Walk::default().columns(&plan.descriptor))
}

#[derive(Default)]
struct Walk {
    /// The messages that it is inside of. One that holds itself is read as JSON there.
    within: Vec<MessageDescriptor>,
    columns: usize,
}

impl Walk {
    fn columns(&mut self, message: &MessageDescriptor) -> Vec<Column> {
        self.within.push(message.clone());
        let columns = message.fields().map(|field| Column::new(field.name(), self.field(&field))).collect();
        self.within.pop();
        columns
    }

    fn field(&mut self, field: &FieldDescriptor) -> Kind {
        self.columns += 1;
        match field.kind() {
            _ if field.is_group() => Kind::String,
            Type::Message(entry) if field.is_map() => Kind::Map(
                Box::new(self.kind(entry.map_entry_key_field().kind())),
                Box::new(self.kind(entry.map_entry_value_field().kind())),
            ),
            kind if field.is_list() => Kind::Array(Box::new(self.kind(kind))),
            kind => self.kind(kind),
        }
    }

    fn kind(&mut self, kind: Type) -> Kind {
        match kind {
            Type::Bool => Kind::Boolean,
            Type::Int32 | Type::Sint32 | Type::Sfixed32 => Kind::Int,
            Type::Int64 | Type::Sint64 | Type::Sfixed64 | Type::Uint32 | Type::Fixed32 => Kind::BigInt,
            Type::Uint64 | Type::Fixed64 => Kind::Decimal { precision: 20, scale: 0 },
            Type::Float => Kind::Float,
            Type::Double => Kind::Double,
            Type::Bytes => Kind::Binary,
            Type::String | Type::Enum(_) => Kind::String,
            Type::Message(message) => match message.full_name() {
                schema::TIMESTAMP => Kind::Timestamp,
                schema::DATE => Kind::Date,
                // Each value has a scale of its own.
                schema::DECIMAL => Kind::String,
                _ if let Some(wrapped) = schema::wrapped(&message) => self.kind(wrapped),
                _ if schema::is_dynamic(&message) || self.within.contains(&message) => Kind::String,
                _ if self.within.len() > DEEPEST || self.columns > MOST_COLUMNS => Kind::String,
                _ => struct_of(self.columns(&message)),
            },
        }
    }
}
