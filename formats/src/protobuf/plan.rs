//! Says once for a type of message which field goes to which column, and how.

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind as Type, MessageDescriptor};
use weir_crds::columns::{Column, Kind};

use super::{schema, wire};
use crate::{names, names::Found, room::width};

#[derive(Debug)]
pub(crate) struct MessagePlan {
    pub(super) descriptor: MessageDescriptor,
    /// Those that have a column, and those that share a `oneof` with one of them, by their numbers.
    pub(super) fields: Vec<FieldPlan>,
    /// The columns that have no field.
    pub(super) missing: Vec<usize>,
    /// Its fields for a message, if none of them has a column.
    pub(super) unmatched: Option<String>,
}

#[derive(Debug)]
pub(super) struct FieldPlan {
    pub number: u32,
    /// A bit that stands for its `oneof`, if it is in one.
    pub oneof: u64,
    pub column: usize,
    pub shape: Shape,
}

#[derive(Debug)]
pub(super) enum Shape {
    /// It has no column.
    Unread,
    One {
        value: Value,
        absent: Absent,
    },
    Many {
        item: Value,
        width: usize,
    },
    Map {
        key: Value,
        value: Value,
        width: usize,
    },
    /// All its values together, as JSON.
    Json(FieldDescriptor),
}

#[derive(Debug)]
pub(super) enum Absent {
    Null,
    Zero,
    /// A message that has just this field, with its declared default.
    Default(Vec<u8>),
}

#[derive(Debug)]
pub(super) struct Value {
    pub wire_type: u8,
    pub step: Step,
}

#[derive(Debug)]
pub(super) enum Step {
    /// A string for a STRING.
    Text,
    Scalar(Type),
    Wrapper(Box<Value>),
    Timestamp,
    Date,
    Decimal,
    Message(Box<MessagePlan>),
    Json(MessageDescriptor),
}

impl MessagePlan {
    pub(super) fn new(descriptor: &MessageDescriptor, columns: &[Column]) -> Self {
        let all: Vec<FieldDescriptor> = descriptor.fields().collect();
        let mut places = vec![None; all.len()];
        let mut missing = Vec::new();
        // Exact names choose first.
        let mut found: Vec<_> = columns.iter().map(|column| find_field(&column.name, &all)).zip(0..).collect();
        found.sort_by_key(|(found, _)| !matches!(found, Some(Found::Exact(_))));
        for (found, column) in found {
            match found {
                Some(Found::Exact(field) | Found::OtherCase(field)) if places[field].is_none() => {
                    places[field] = Some(column)
                }
                _ => missing.push(column),
            }
        }
        let oneof = |field: &FieldDescriptor| {
            let has_rivals = field.containing_oneof().is_some_and(|oneof| oneof.fields().len() > 1);
            if has_rivals { 1_u64 << (field.field_descriptor_proto().oneof_index() % 64) } else { 0 }
        };
        let read_oneofs = all
            .iter()
            .zip(&places)
            .filter(|(_, place)| place.is_some())
            .fold(0, |bits, (field, _)| bits | oneof(field));
        let plan = |(field, place): (&FieldDescriptor, &Option<usize>)| {
            let shape = place.map_or(Shape::Unread, |column| Shape::new(field, &columns[column].kind));
            let plan = FieldPlan { number: field.number(), oneof: oneof(field), column: place.unwrap_or(0), shape };
            (place.is_some() || plan.oneof & read_oneofs != 0).then_some(plan)
        };
        let mut fields: Vec<FieldPlan> = all.iter().zip(&places).filter_map(plan).collect();
        fields.sort_by_key(|field| field.number);
        let unmatched = fields.is_empty().then(|| names::list(all.iter().map(FieldDescriptor::name)));
        Self { descriptor: descriptor.clone(), fields, missing, unmatched }
    }
}

/// By its name, or else by that in another case, or else by its name in JSON.
pub(super) fn find_field(column: &str, fields: &[FieldDescriptor]) -> Option<Found> {
    let in_json = || fields.iter().position(|field| names::are_alike(field.json_name(), column)).map(Found::OtherCase);
    names::find(column, fields.iter().map(FieldDescriptor::name)).or_else(in_json)
}

impl Shape {
    fn new(field: &FieldDescriptor, column: &Kind) -> Self {
        match (field.kind(), column) {
            _ if field.is_group() => Self::Json(field.clone()),
            (Type::Message(entry), Kind::Map(key, value)) if field.is_map() => Self::Map {
                key: Value::new(entry.map_entry_key_field().kind(), key),
                value: Value::new(entry.map_entry_value_field().kind(), value),
                width: width(key) + width(value),
            },
            (kind, Kind::Array(item)) if field.is_list() => {
                Self::Many { item: Value::new(kind, item), width: width(item) }
            }
            _ if field.is_list() || field.is_map() => Self::Json(field.clone()),
            (kind, _) => Self::One { value: Value::new(kind, column), absent: Absent::of(field) },
        }
    }
}

impl Absent {
    fn of(field: &FieldDescriptor) -> Self {
        if field.field_descriptor_proto().default_value.is_none() {
            return if field.supports_presence() { Self::Null } else { Self::Zero };
        }
        let mut message = DynamicMessage::new(field.parent_message().clone());
        message
            .try_set_field(field, field.default_value())
            .map_or(Self::Null, |()| Self::Default(message.encode_to_vec()))
    }
}

impl Value {
    fn new(kind: Type, column: &Kind) -> Self {
        let wire_type = wire::wire_type(&kind);
        let step = match (kind, column) {
            (Type::String, Kind::String) => Step::Text,
            (Type::Message(message), _) if schema::is_dynamic(&message) => Step::Json(message),
            (Type::Message(message), Kind::Struct(columns)) => {
                Step::Message(Box::new(MessagePlan::new(&message, columns)))
            }
            (Type::Message(message), Kind::Timestamp) if message.full_name() == schema::TIMESTAMP => Step::Timestamp,
            (Type::Message(message), _) if message.full_name() == schema::DATE => Step::Date,
            (Type::Message(message), _) if message.full_name() == schema::DECIMAL => Step::Decimal,
            (Type::Message(message), _) => match schema::wrapped(&message) {
                Some(kind) => Step::Wrapper(Box::new(Self::new(kind, column))),
                None => Step::Json(message),
            },
            (kind, _) => Step::Scalar(kind),
        };
        Self { wire_type, step }
    }
}
