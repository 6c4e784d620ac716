//! Compiles the text of a `.proto` file.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost_reflect::{
    DescriptorPool, FileDescriptor, MessageDescriptor,
    prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption},
};
use weir_crds::suggest;
use weir_protocol::{Result, refused};

use crate::registry::Document;

pub(super) const TIMESTAMP: &str = "google.protobuf.Timestamp";
pub(super) const DATE: &str = "google.type.Date";
pub(super) const DECIMAL: &str = "confluent.type.Decimal";

const MAIN: &str = "schema";
/// The parser recurses.
const DEEPEST: usize = 64;

/// A registry lets a schema import these without a reference. Each has its package and its declaration.
const BUILT_IN: [(&str, &str, &str); 8] = [
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    ("google/type/date.proto", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    ("google/type/fraction.proto", "google.type", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/dayofweek.proto",
        "google.type",
        "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5; \
         SATURDAY = 6; SUNDAY = 7; }",
    ),
];

/// An import that is not at hand counts as empty, since many only declare options.
pub(crate) fn compile(document: &Document) -> Result<FileDescriptor> {
    // It has the well-known types.
    let mut pool = DescriptorPool::global();
    let mut files = vec![parse(MAIN, &document.text)?];
    let mut names = BTreeSet::from([MAIN.to_owned()]);
    let mut absent = Vec::new();
    let mut wanted = files[0].dependency.clone();
    while let Some(name) = wanted.pop() {
        if pool.get_file_by_name(&name).is_some() || !names.insert(name.clone()) {
            continue;
        }
        let referenced = document.references.iter().find(|(known, _)| *known == name).map(|(_, text)| text.clone());
        let built_in = BUILT_IN.iter().find(|(known, ..)| *known == name);
        let built_in = built_in.map(|(_, package, body)| format!("syntax = \"proto3\"; package {package}; {body}"));
        let text = referenced.or(built_in).unwrap_or_else(|| {
            absent.push(name.clone());
            String::new()
        });
        let file = parse(&name, &text).map_err(|error| error.within(&name))?;
        wanted.extend(file.dependency.clone());
        files.push(file);
    }
    pool.add_file_descriptor_protos(files).map_err(|error| match &absent[..] {
        [] => refused!("the .proto text is not valid: {error}"),
        _ => refused!("{error}; weir has no {}, so declare what is needed of that in the schema", absent.join(" or ")),
    })?;
    // The library takes these two fields for granted.
    let lacks_field = |entry: &MessageDescriptor| entry.get_field(1).is_none() || entry.get_field(2).is_none();
    if let Some(entry) = pool.all_messages().filter(MessageDescriptor::is_map_entry).find(lacks_field) {
        return Err(refused!("the .proto text is not valid: the map entry {} lacks a key or a value", entry.name()));
    }
    pool.get_file_by_name(MAIN).ok_or_else(|| refused!("the .proto text is empty"))
}

/// Some clients register a compiled file in base64, and some registries give that back as it is.
fn parse(name: &str, text: &str) -> Result<FileDescriptorProto> {
    let compiled = BASE64_STANDARD.decode(text).ok().and_then(|bytes| FileDescriptorProto::decode(&bytes[..]).ok());
    let mut file = match compiled {
        Some(file) => file,
        None if is_too_deep(text) => return Err(refused!("the .proto text is nested more than {DEEPEST} deep")),
        None => protox_parse::parse(name, text).map(with_entries_last).map_err(|error| {
            let line = error
                .span()
                .map(|span| text.as_bytes()[..span.start.min(text.len())].split(|byte| *byte == b'\n').count());
            match text.lines().any(|line| line.trim_start().starts_with("edition")) {
                true => {
                    refused!("the .proto text has an edition, which weir cannot read; write it as proto2 or proto3")
                }
                false => refused!("the .proto text is not valid in line {}: {error}", line.unwrap_or(1)),
            }
        })?,
    };
    file.name = Some(name.to_owned());
    // None of this changes a message's bytes, and it may need imports that are not at hand.
    (file.options, file.source_code_info) = (None, None);
    file.service.clear();
    file.extension.clear();
    file.message_type.iter_mut().for_each(strip_message);
    file.enum_type.iter_mut().for_each(strip_enum);
    Ok(file)
}

fn is_too_deep(text: &str) -> bool {
    let mut depth = 0_usize;
    text.bytes().any(|byte| {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        depth > DEEPEST
    })
}

fn drop_custom(options: &mut Vec<UninterpretedOption>) {
    options.retain(|option| option.name.iter().all(|part| !part.is_extension));
}

fn strip_message(message: &mut DescriptorProto) {
    message.extension.clear();
    message.options.iter_mut().for_each(|options| drop_custom(&mut options.uninterpreted_option));
    for options in message.field.iter_mut().flat_map(|field| &mut field.options) {
        drop_custom(&mut options.uninterpreted_option);
    }
    message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
    message.extension_range.iter_mut().for_each(|range| range.options = None);
    message.nested_type.iter_mut().for_each(strip_message);
    message.enum_type.iter_mut().for_each(strip_enum);
}

fn strip_enum(declared: &mut EnumDescriptorProto) {
    declared.options.iter_mut().for_each(|options| drop_custom(&mut options.uninterpreted_option));
    declared.value.iter_mut().for_each(|value| value.options = None);
}

/// Confluent's framing numbers the messages that the text declares, and not those that the parser makes for maps.
fn with_entries_last(mut file: FileDescriptorProto) -> FileDescriptorProto {
    fn sort(message: &mut DescriptorProto) {
        message.nested_type.sort_by_key(|nested| nested.options.as_ref().is_some_and(|options| options.map_entry()));
        message.nested_type.iter_mut().for_each(sort);
    }
    file.message_type.iter_mut().for_each(sort);
    file
}

/// `name` may lack the package.
pub(crate) fn choose(file: &FileDescriptor, name: Option<&str>) -> Result<MessageDescriptor> {
    let all: Vec<MessageDescriptor> = file.messages().collect();
    let pool = file.parent_pool();
    match (name, &all[..]) {
        (None, [only]) => Ok(only.clone()),
        (_, []) => Err(refused!("the .proto text declares no message")),
        (None, _) => {
            let names: Vec<&str> = all.iter().map(MessageDescriptor::name).collect();
            Err(refused!("the schema has several messages; set `message` to one of: {}", names.join(", ")))
        }
        (Some(name), _) => [format!("{}.{name}", file.package_name()), name.to_owned()]
            .iter()
            .find_map(|name| pool.get_message_by_name(name).filter(|message| message.parent_file() == *file))
            .ok_or_else(|| {
                refused!(
                    "the schema has no message `{name}`; {}",
                    suggest(name, all.iter().map(MessageDescriptor::name))
                )
            }),
    }
}

/// The type of the one field of a well-known wrapper, such as `Int64Value`.
pub(super) fn wrapped(message: &MessageDescriptor) -> Option<prost_reflect::Kind> {
    let is_wrapper = message.parent_file().name() == "google/protobuf/wrappers.proto"
        || message.full_name() == "google.type.Decimal";
    message.get_field(1).filter(|_| is_wrapper).map(|field| field.kind())
}

/// Whether it stands for any JSON.
pub(super) fn is_dynamic(message: &MessageDescriptor) -> bool {
    message.parent_file().name() == "google/protobuf/struct.proto"
}
