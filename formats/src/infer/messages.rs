//! Tells the format of a topic's messages, and has it or a registry give their columns.

use std::collections::BTreeMap;

use weir_crds::{
    SourceFormat,
    columns::{Column, Kind, MessagePart},
};
use weir_protocol::{Result, refused};

use super::{Guess, counted, first_bytes, is_binary, json::Object};
use crate::{
    avro,
    names::show,
    protobuf,
    registry::{AVRO, PROTOBUF, Registry, unframe, unframe_json},
};

/// A topic with more than this is read by the newest.
const MOST_SCHEMAS: usize = 20;

pub struct Message {
    pub key: Option<Vec<u8>>,
    /// `None` for a tombstone.
    pub value: Option<Vec<u8>>,
}

pub async fn of_messages(messages: &[Message], registry: Option<&str>) -> Result<Guess> {
    let values: Vec<&[u8]> = messages.iter().filter_map(|message| message.value.as_deref()).map(unframe_json).collect();
    let keys: Vec<&[u8]> = messages.iter().filter_map(|message| message.key.as_deref()).collect();
    let Some(first) = values.first() else {
        return Err(refused!("it has {}, and none with a value; write one first", counted(messages.len(), "message")));
    };
    let are_mostly = |is_so: fn(&[u8]) -> bool| values.iter().filter(|value| is_so(value)).count() * 2 >= values.len();
    let sampled = counted(values.len(), "message");
    let mut guess = Guess::new(SourceFormat::Json);
    if are_mostly(|value| value.trim_ascii_start().starts_with(b"{")) {
        let keys: Vec<Object> = keys.iter().filter_map(|key| serde_json::from_slice(unframe_json(key)).ok()).collect();
        guess.note(format!("the format is JSON, by {sampled}"));
        guess.read_json(&values, &keys);
    } else if are_mostly(|value| unframe(value).is_some()) {
        let registry = registry.ok_or_else(|| {
            refused!("its messages begin with a zero byte and a schema's id; name the registry, with --registry URL")
        })?;
        guess.read_registered(registry, &values, keys.first().copied()).await?;
    } else if values.iter().any(|value| is_binary(value) || std::str::from_utf8(value).is_err()) {
        return Err(refused!(
            "its messages are binary, with no registry's framing, and the first begins with {}; for Avro or Protobuf, \
             write a manifest with avro.schema or protobuf.schema",
            first_bytes(first)
        ));
    } else {
        guess.format = SourceFormat::Text;
        guess.columns = vec![Column::new("value", Kind::String)];
        guess.note(format!("the format is plain text, by {sampled}, so each is the column `value`"));
    }

    let hidden: Vec<Column> =
        guess.columns.extract_if(.., |column| MessagePart::named(&column.name).is_some()).collect();
    for column in hidden {
        guess.note(format!(
            "the field {} is left out, since that name stands for a part of the message",
            show(&column.name)
        ));
    }
    if guess.columns.is_empty() {
        return Err(refused!("no message has a field that could be a column; {}", guess.notes.join("; ")));
    }
    if values.len() < messages.len() && guess.changes.is_none() {
        guess.note(format!(
            "it has {}; if a message replaces or deletes its key's row, set changes: Upsert, and key",
            counted(messages.len() - values.len(), "tombstone")
        ));
    }
    Ok(guess)
}

impl Guess {
    async fn read_registered(&mut self, registry: &str, values: &[&[u8]], key: Option<&[u8]>) -> Result<()> {
        let by_id: BTreeMap<u32, &[u8]> = values.iter().filter_map(|value| unframe(value)).collect();
        let (mut ids, mut versions) = (Vec::new(), Vec::new());
        for (id, message) in by_id.into_iter().rev().take(MOST_SCHEMAS) {
            let (format, columns) = registered(registry, id, message).await?;
            if !ids.is_empty() && format != self.format {
                return Err(refused!(
                    "some of its messages are {format:?}, and others {:?}; a source has one format",
                    self.format
                ));
            }
            self.format = format;
            versions.push(columns);
            ids.push(id.to_string());
        }
        self.merge(versions);
        self.note(format!(
            "the format is {:?}, by {}; the columns are from the registry, id {}",
            self.format,
            counted(values.len(), "message"),
            ids.join(", ")
        ));
        let unframed = values.iter().filter(|value| unframe(value).is_none()).count();
        if unframed > 0 {
            self.note(format!("{unframed} of them lack the registry's framing"));
            self.has_bad_records = true;
        }
        let key = match key.and_then(unframe) {
            Some((id, key)) => registered(registry, id, key).await.map(|(_, columns)| columns).unwrap_or_default(),
            None => Vec::new(),
        };
        self.unwrap_change_events(key.into_iter().map(|column| column.name).collect());
        Ok(())
    }
}

/// `message` is what follows the id.
async fn registered(registry: &str, id: u32, message: &[u8]) -> Result<(SourceFormat, Vec<Column>)> {
    let (kind, document) = Registry::any_by_id(registry, id).await?;
    match kind {
        AVRO => Ok((SourceFormat::Avro, avro::Schema::parse(&document.text, &document.references)?.columns())),
        PROTOBUF => Ok((SourceFormat::Protobuf, protobuf::columns_of_framed(&document, message)?)),
        _ => Err(refused!("the schema {id} is {kind}, and its messages are no JSON objects")),
    }
}
