//! What is rare enough to go through prost-reflect's messages: Protobuf's JSON, and merging.

use std::{collections::BTreeMap, io};

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, SerializeOptions};
use serde_json::{Value, ser::Formatter, value::RawValue};
use weir_crds::memory::{MAX_NESTING, MAX_RECORD_BYTES};
use weir_protocol::{Result, bad_row};

use super::wire;

/// Such a message takes up to a hundred times its bytes.
const LARGEST: usize = 1 << 20;
const OPTIONS: SerializeOptions =
    SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);

fn decode(descriptor: &MessageDescriptor, message: &[u8]) -> Result<DynamicMessage> {
    if message.len() > LARGEST {
        return Err(bad_row!("its {} is over 1 MiB, too large to be read as JSON or merged", descriptor.name()));
    }
    DynamicMessage::decode(descriptor.clone(), message)
        .map_err(|error| bad_row!("it is not a {}: {error}", descriptor.name()))
}

/// The same message, with each field that is not repeated at most once, and one member of each `oneof`.
pub(super) fn merge(descriptor: &MessageDescriptor, message: &[u8]) -> Result<Vec<u8>> {
    Ok(decode(descriptor, message)?.encode_to_vec())
}

pub(super) fn of_message(descriptor: &MessageDescriptor, message: &[u8]) -> Result<Vec<u8>> {
    let mut serializer = serde_json::Serializer::with_formatter(Bounded(Vec::new()), Shallow(0));
    let written = decode(descriptor, message)?.serialize_with_options(&mut serializer, &OPTIONS);
    written.map_err(|error| bad_row!("its {} has no JSON: {error}", descriptor.name()))?;
    // Maps come in a random order, and the same message must give the same text.
    let sorted = serde_json::from_slice(&serializer.into_inner().0).and_then(|mut json: Value| {
        json.sort_all_objects();
        serde_json::to_vec(&json)
    });
    sorted.map_err(|error| bad_row!("its {} has no JSON: {error}", descriptor.name()))
}

/// One field of the `message`, with all its values.
pub(super) fn of_field(field: &FieldDescriptor, mut message: &[u8]) -> Result<Vec<u8>> {
    let mut own = Vec::new();
    while !message.is_empty() {
        let before = message;
        if wire::next_field(&mut message)?.0 == field.number() {
            own.extend_from_slice(&before[..before.len() - message.len()]);
        }
    }
    let json = of_message(field.parent_message(), &own)?;
    let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(&json).unwrap_or_default();
    Ok(fields.get(field.name()).map_or("null", |value| value.get()).into())
}

pub(super) fn to_message(descriptor: &MessageDescriptor, json: &str) -> Result<Vec<u8>, serde_json::Error> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let message = DynamicMessage::deserialize(descriptor.clone(), &mut parser)?;
    parser.end().map(|()| message.encode_to_vec())
}

/// Two bytes can stand for the defaults of any number of fields.
struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() > MAX_RECORD_BYTES {
            return Err(io::Error::other("it would be larger than 16 MiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An `Any` is decoded only as it is written, so the decoder's own limit on depth does not hold for it.
struct Shallow(usize);

impl Formatter for Shallow {
    fn begin_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.0 += 1;
        if self.0 > MAX_NESTING / 4 {
            return Err(io::Error::other(format!("it is nested more than {} deep", MAX_NESTING / 4)));
        }
        writer.write_all(b"{")
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.0 -= 1;
        writer.write_all(b"}")
    }
}
