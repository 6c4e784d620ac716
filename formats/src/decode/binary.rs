//! The formats whose records mean nothing without a schema.

use datafusion::arrow::array::BinaryArray;
use weir_crds::{
    AvroOptions, KeyFormat, Source, SourceFormat,
    columns::{Column, Kind},
    memory::MAX_RECORD_BYTES,
};
use weir_protocol::{Result, Trouble, bad_row};

use crate::{
    avro,
    avro::Avro,
    column::Builder,
    protobuf::{MessageTypes, Protobuf},
    room::Room,
};

#[derive(Debug)]
pub(super) enum Binary {
    Avro(Avro),
    Protobuf(Protobuf),
}

/// Those of one block.
pub(super) enum Schemas {
    Avro(avro::Writers),
    Protobuf(MessageTypes),
}

impl Binary {
    pub fn of_values(source: &Source, columns: &[Column]) -> Result<Option<Self>> {
        Ok(match source.format {
            Some(SourceFormat::Avro) => {
                let of_files = AvroOptions { registry: None, schema: None };
                Some(Self::Avro(Avro::new(source.avro.as_ref().unwrap_or(&of_files), columns)?))
            }
            Some(SourceFormat::Protobuf) => {
                Some(Self::Protobuf(Protobuf::new(&source.protobuf.clone().unwrap_or_default(), columns)?))
            }
            _ => None,
        })
    }

    /// Only a registry knows the schema of a key. Change data may have such keys without saying so.
    pub fn of_keys(source: &Source) -> Result<Option<Self>> {
        let is = |format| source.key_format.map_or(source.changes.is_some(), |chosen| chosen == format);
        let avro = source.avro.as_ref().and_then(|avro| avro.registry.clone()).filter(|_| is(KeyFormat::Avro));
        let protobuf =
            source.protobuf.as_ref().filter(|protobuf| protobuf.registry.is_some() && is(KeyFormat::Protobuf));
        Ok(match (avro, protobuf) {
            (registry @ Some(_), _) => Some(Self::Avro(Avro::new(&AvroOptions { registry, schema: None }, &[])?)),
            (None, Some(options)) => Some(Self::Protobuf(Protobuf::new(options, &[])?)),
            (None, None) => None,
        })
    }

    /// `embedded` are the schemas that came with the records. It waits out a registry that is down.
    pub async fn schemas(&self, records: Option<&BinaryArray>, embedded: &[String], trouble: &mut Trouble) -> Schemas {
        // Without a closure, whose type would keep the future from being `Send`.
        let none = BinaryArray::new_null(0);
        let records = records.unwrap_or(&none).iter().flatten();
        match self {
            Self::Avro(avro) => Schemas::Avro(avro.writers(records, embedded, trouble).await),
            Self::Protobuf(protobuf) => Schemas::Protobuf(protobuf.types(records, trouble).await),
        }
    }
}

/// One record, with the place of the schema that came with it.
#[derive(Clone, Copy)]
pub(super) struct Encoded<'a> {
    pub bytes: &'a [u8],
    pub schema: Option<usize>,
}

impl Schemas {
    /// Appends row number `row`. If none of the record's fields has a column, it lists them.
    #[inline]
    pub fn read(
        &self,
        Encoded { bytes, schema }: Encoded<'_>,
        columns: &mut [Builder],
        row: usize,
        room: &mut Room,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<&str>> {
        match self {
            _ if bytes.len() > MAX_RECORD_BYTES => Err(bad_row!("it is larger than 16 MiB")),
            Self::Avro(writers) => {
                let (writer, datum) = writers.of(bytes, schema)?;
                writer.read(datum, columns, row, room, scratch)
            }
            Self::Protobuf(types) => {
                let (plan, message) = types.of(bytes)?;
                plan.read_row(message, columns, row, room)
            }
        }
    }

    /// For change data.
    pub fn record_as_json(&self, Encoded { bytes, schema }: Encoded<'_>) -> Result<Vec<u8>> {
        match self {
            Self::Avro(writers) => {
                let (writer, datum) = writers.of(bytes, schema)?;
                let mut json = Vec::new();
                writer.transcode(datum, &mut json).map(|_| json)
            }
            Self::Protobuf(types) => types.of(bytes).and_then(|(plan, message)| plan.to_json(message)),
        }
    }

    /// `kind` is that of the column that it is for, or a struct of several.
    pub fn key_as_json(&self, key: &[u8], kind: &Kind) -> Result<Vec<u8>> {
        match self {
            Self::Avro(writers) => writers.of(key, None).and_then(|(writer, datum)| writer.to_json(datum, kind)),
            Self::Protobuf(_) => self.record_as_json(Encoded { bytes: key, schema: None }),
        }
    }
}
