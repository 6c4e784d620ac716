//! Makes a `.proto` file for a stream's columns.
//!
//! A consumer knows a field by its number. So each field of the earlier schema keeps that, and stays even without a column.

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind as Type, MessageDescriptor};
use weir_protocol::{Result, refused};

use super::schema::{DATE, DECIMAL, TIMESTAMP};
use crate::cells::{Cells, NAMESPACE, Values};

const IMPORTS: [(&str, &str); 3] = [
    (DECIMAL, "confluent/type/decimal.proto"),
    (TIMESTAMP, "google/protobuf/timestamp.proto"),
    (DATE, "google/type/date.proto"),
];

pub(crate) fn schema(rows: &Cells, earlier: Option<&FileDescriptor>) -> Result<String> {
    let columns = if let Values::Structs(columns) = &rows.values { &columns[..] } else { &[] };
    let row = message("Row", columns, earlier.and_then(|file| file.messages().next()))?;
    let imports = IMPORTS.iter().filter(|(name, _)| row.contains(name));
    let imports: String = imports.map(|(_, file)| format!("import \"{file}\";\n")).collect();
    Ok(format!("syntax = \"proto3\";\npackage {NAMESPACE};\n{imports}\n{row}"))
}

pub(crate) fn is_derived(file: &FileDescriptor) -> bool {
    file.package_name() == NAMESPACE
}

/// A field's type as it is written, and the declaration of that type if it is nested.
type Declaration = (String, String);

fn message(name: &str, columns: &[Cells], earlier: Option<MessageDescriptor>) -> Result<String> {
    let earlier: Vec<FieldDescriptor> = earlier.iter().flat_map(MessageDescriptor::fields).collect();
    let mut last_number = earlier.iter().map(FieldDescriptor::number).max().unwrap_or(0);
    let mut fields: Vec<(u32, &str, Declaration)> = Vec::new();
    for column in columns {
        let before = earlier.iter().find(|field| field.name() == column.name);
        last_number += u32::from(before.is_none());
        let number = before.map_or(last_number, FieldDescriptor::number);
        let (mut kind, nested) = of_column(column, before.map(item_type))?;
        if let Some((was, _)) = before.map(of_field).transpose()? {
            kind = lasting_type(column, was, kind)?;
        }
        if let Some((_, twin, _)) = fields.iter().find(|(_, name, _)| are_twins(name, &column.name)) {
            return Err(refused!("`{twin}` and `{}` have one name in Protobuf's JSON; rename one", column.path));
        }
        fields.push((number, column.field_name()?, (kind, nested)));
    }
    for field in earlier.iter().filter(|field| columns.iter().all(|column| column.name != field.name())) {
        fields.push((field.number(), field.name(), of_field(field)?));
    }
    fields.sort_by_key(|(number, ..)| *number);
    let lines = fields.iter().map(|(number, name, (kind, _))| format!("{kind} {name} = {number};"));
    let nested = fields.iter().flat_map(|(.., (_, nested))| nested.lines().map(str::to_owned));
    let body: String = lines.chain(nested).map(|line| format!("  {line}\n")).collect();
    Ok(format!("message {name} {{\n{body}}}\n"))
}

fn are_twins(one: &str, other: &str) -> bool {
    one.replace('_', "").eq_ignore_ascii_case(&other.replace('_', ""))
}

/// Under another type, a field's earlier values would read as others. A wider one holds both, and so stays.
fn lasting_type(column: &Cells, was: String, is: String) -> Result<String> {
    let widened = |kind: &str| kind.replace(" int32", " int64");
    match was == is {
        true => Ok(is),
        false if widened(&was) == widened(&is) => Ok(widened(&is)),
        false if is.replace(" float", " double") == was => Ok(was),
        false => Err(refused!(
            "`{}` was `{was}`, and would now be `{is}`; keep its type, rename it, or write another subject",
            column.path
        )),
    }
}

fn of_column(column: &Cells, before: Option<Type>) -> Result<Declaration> {
    let item = |cells| item(cells, &column.name, before.clone());
    match &column.values {
        Values::Lists { items, .. } => item(items).map(|(kind, nested)| (format!("repeated {kind}"), nested)),
        Values::Maps { keys, values, .. } => {
            if !matches!(keys.values, Values::Texts(_) | Values::Integers { .. } | Values::Booleans(_)) {
                return Err(keys.mismatch("text or a whole number"));
            }
            let (key, _) = item(keys)?;
            item(values).map(|(kind, nested)| (format!("map<{key}, {kind}>"), nested))
        }
        _ => item(column).map(|(kind, nested)| (format!("optional {kind}"), nested)),
    }
}

fn item(cells: &Cells, field: &str, before: Option<Type>) -> Result<Declaration> {
    let kind = match &cells.values {
        Values::Booleans(_) => "bool",
        Values::Integers { is_wide: true, .. } => "int64",
        Values::Integers { .. } => "int32",
        Values::Floats { is_wide: true, .. } => "double",
        Values::Floats { .. } => "float",
        Values::Decimals(_) => DECIMAL,
        Values::Texts(_) | Values::Nulls => "string",
        Values::Bytes(_) => "bytes",
        Values::Dates(_) => DATE,
        Values::Times { .. } => TIMESTAMP,
        Values::Lists { .. } | Values::Maps { .. } => {
            return Err(refused!(
                "`{}` is an array or a map within another, which Protobuf lacks; put it in a struct",
                cells.path
            ));
        }
        Values::Structs(columns) => {
            let name = format!("Row_{field}");
            return message(&name, columns, before.as_ref().and_then(own_message)).map(|nested| (name, nested));
        }
    };
    Ok((kind.to_owned(), String::new()))
}

fn of_field(field: &FieldDescriptor) -> Result<Declaration> {
    let kind = item_type(field);
    let (kind, nested) = match own_message(&kind) {
        Some(own) => (own.name().to_owned(), message(own.name(), &[], Some(own.clone()))?),
        None => (format!("{kind:?}"), String::new()),
    };
    let kind = match field.kind() {
        Type::Message(entry) if field.is_map() => format!("map<{:?}, {kind}>", entry.map_entry_key_field().kind()),
        _ if field.is_list() => format!("repeated {kind}"),
        _ => format!("optional {kind}"),
    };
    Ok((kind, nested))
}

/// Of a map, that of its values.
fn item_type(field: &FieldDescriptor) -> Type {
    match field.kind() {
        Type::Message(entry) if field.is_map() => entry.map_entry_value_field().kind(),
        kind => kind,
    }
}

/// The message that was made for a struct.
fn own_message(kind: &Type) -> Option<MessageDescriptor> {
    kind.as_message()
        .filter(|message| message.package_name() == NAMESPACE && message.parent_message().is_some())
        .cloned()
}
