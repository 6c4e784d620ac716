//! Decodes the keys of messages.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use weir_crds::{
    KeyFormat, Source,
    columns::{Column, Kind},
};
use weir_protocol::{Result, bad_row};

use super::binary::Schemas;
use crate::{
    column::{Builder, Matched},
    json, registry,
    room::Room,
};

#[derive(Debug)]
pub(super) struct KeyReader {
    format: Option<KeyFormat>,
    /// Whether the key is the one column `_key`, and not an object of those that `key` lists.
    is_whole: bool,
    kind: Kind,
}

impl KeyReader {
    pub fn new(source: &Source, columns: &[Column]) -> Self {
        let is_whole = source.key.is_empty();
        let kind = match columns.iter().find(|column| is_whole && column.name == "_key") {
            Some(whole) => whole.kind.clone(),
            None => Kind::Struct(columns.iter().filter(|column| source.key.contains(&column.name)).cloned().collect()),
        };
        Self { format: source.key_format, is_whole, kind }
    }

    /// As JSON, if it has a registry's framing.
    pub fn unpack<'a>(&self, key: &'a [u8], schemas: Option<&Schemas>) -> Result<Cow<'a, [u8]>> {
        match (schemas, registry::unframe(key)) {
            (Some(schemas), framed) if self.format.is_some() || framed.is_some() => {
                schemas.key_as_json(key, &self.kind).map(Cow::Owned).map_err(|error| error.within("its key"))
            }
            (_, Some((_, json))) if self.format == Some(KeyFormat::Json) => Ok(json.into()),
            _ => Ok(registry::unframe_json(key).into()),
        }
    }

    /// Appends row number `row` to the columns that come from the key.
    pub fn read(
        &self,
        key: Option<&[u8]>,
        schemas: Option<&Schemas>,
        columns: &mut [Builder],
        row: usize,
        room: &mut Room,
    ) -> Result<()> {
        let is_text = self.format == Some(KeyFormat::Text);
        let Some(key) = key.filter(|key| is_text || !key.is_empty()) else {
            return columns.iter_mut().try_for_each(Builder::push_null);
        };
        let key = if is_text { key.into() } else { self.unpack(key, schemas)? };
        let is_object = !self.is_whole && key.trim_ascii_start().starts_with(b"{");
        let read = match columns {
            [column] if is_text && matches!(column.kind, Kind::String | Kind::Binary) => column.push_bytes(Some(&key)),
            [column] if is_text => column.push_text(&String::from_utf8_lossy(&key), true),
            [_] if !is_object && serde_json::from_slice::<IgnoredAny>(&key).is_err() => {
                Err(bad_row!("it is not JSON; set keyFormat: Text"))
            }
            [column] if !is_object => json::read_value(&key, column, room),
            _ => match json::read_record(&key, columns, row, room) {
                Ok(Matched::No) => {
                    Err(bad_row!("it has none of the columns of `key`, but {}", json::list_fields(&key)))
                }
                read => read.map(drop),
            },
        };
        read.map_err(|error| error.within("its key"))
    }
}
