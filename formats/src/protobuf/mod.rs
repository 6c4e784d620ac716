//! Protobuf messages. Fields are matched with the job's columns by name.

mod columns;
pub(crate) mod derive;
mod json;
mod plan;
mod read;
pub(crate) mod schema;
#[cfg(test)]
mod tests;
mod wire;
pub(crate) mod write;

use std::sync::Arc;

use prost_reflect::MessageDescriptor;
use weir_crds::{ProtobufOptions, columns::Column};
use weir_protocol::{Result, Trouble, bad_row, varint};

pub(crate) use self::columns::columns_of_framed;
use self::plan::MessagePlan;
use crate::registry::{ById, Catalog, Document, PROTOBUF};

#[derive(Debug)]
pub struct Protobuf {
    columns: Vec<Column>,
    /// From `protobuf.schema`.
    given: Option<Arc<MessagePlan>>,
    catalog: Option<Catalog<Vec<Declared>>>,
}

/// A message of a file, with those that are declared inside it.
#[derive(Debug)]
pub(crate) struct Declared {
    plan: MessagePlan,
    nested: Vec<Declared>,
}

/// Those of one block's messages.
pub(crate) struct MessageTypes {
    given: Option<Arc<MessagePlan>>,
    registered: Option<ById<Vec<Declared>>>,
}

impl Protobuf {
    /// Connects to nothing yet.
    pub fn new(options: &ProtobufOptions, columns: &[Column]) -> Result<Self> {
        let plan = |text: &String| {
            let file = schema::compile(&Document { text: text.clone(), ..Document::default() })?;
            schema::choose(&file, options.message.as_deref())
                .map(|message| Arc::new(MessagePlan::new(&message, columns)))
        };
        Ok(Self {
            columns: columns.to_vec(),
            given: options.schema.as_ref().map(plan).transpose()?,
            catalog: options.registry.as_deref().map(|url| Catalog::new(url, PROTOBUF)).transpose()?,
        })
    }

    /// It waits out a registry that is down.
    pub(crate) async fn types(&self, messages: impl Iterator<Item = &[u8]>, trouble: &mut Trouble) -> MessageTypes {
        let parse = |document: &Document| {
            let file = schema::compile(document).map_err(|cause| bad_row!("in its schema, {cause}"))?;
            Ok(self.declare(file.messages().collect()))
        };
        let registered = match &self.catalog {
            Some(catalog) => Some(catalog.look_up(messages, trouble, parse).await),
            None => None,
        };
        MessageTypes { given: self.given.clone(), registered }
    }

    fn declare(&self, messages: Vec<MessageDescriptor>) -> Vec<Declared> {
        let declare = |message: &MessageDescriptor| Declared {
            plan: MessagePlan::new(message, &self.columns),
            nested: self.declare(message.child_messages().collect()),
        };
        messages.iter().map(declare).collect()
    }
}

impl MessageTypes {
    /// The message's type, and its bytes without any framing.
    #[inline]
    pub fn of<'a>(&self, message: &'a [u8]) -> Result<(&MessagePlan, &'a [u8])> {
        match (&self.registered, &self.given) {
            (Some(registered), _) => {
                let (declared, mut rest) = registered.of(message)?;
                let plan =
                    follow_indexes(declared, &mut rest).ok_or_else(|| bad_row!("it names no message of its schema"))?;
                Ok((plan, rest))
            }
            _ if message.starts_with(&[0]) => {
                Err(bad_row!("it begins with a zero byte, as a registry's framing does; set protobuf.registry"))
            }
            (None, given) => Ok((given.as_ref().ok_or_else(|| bad_row!("it has no schema"))?, message)),
        }
    }
}

/// After the id come a count and as many indexes, which lead to the message. None stand for the file's first.
#[inline]
fn follow_indexes<'a>(mut declared: &'a [Declared], rest: &mut &[u8]) -> Option<&'a MessagePlan> {
    let mut chosen = declared.first()?;
    for _ in 0..u64::try_from(varint::read_signed(rest)?).ok()? {
        chosen = declared.get(usize::try_from(varint::read_signed(rest)?).ok()?)?;
        declared = &chosen.nested;
    }
    Some(&chosen.plan)
}

/// What follows the id in the framing of a message of this type.
pub(crate) fn indexes(message: &MessageDescriptor) -> Vec<u8> {
    let index = |message: MessageDescriptor| match message.parent_message() {
        Some(parent) => parent.child_messages().position(|sibling| sibling == message),
        None => message.parent_file().messages().position(|sibling| sibling == message),
    };
    let lineage = std::iter::successors(Some(message.clone()), MessageDescriptor::parent_message);
    let mut indexes: Vec<usize> = lineage.filter_map(index).collect();
    if indexes == [0] {
        indexes.clear();
    }
    let mut bytes = Vec::new();
    varint::write_signed(&mut bytes, indexes.len() as i64);
    indexes.into_iter().rev().for_each(|index| varint::write_signed(&mut bytes, index as i64));
    bytes
}
