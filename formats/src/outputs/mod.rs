//! Messages that are written under a schema: Avro, Protobuf, and JSON with a registry's framing.
//!
//! A subject that others have registered is a contract, whose latest version is written and never changed. One that is
//! empty, or whose latest weir has made, follows the stream's columns.

mod json_schema;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use datafusion::arrow::array::{BinaryArray, RecordBatch, builder::BinaryBuilder};
use prost_reflect::MessageDescriptor;
use tokio::sync::Mutex;
use weir_crds::{Sink, SinkFormat};
use weir_protocol::{Result, Trouble, refused};

use crate::{
    avro,
    cells::{Cells, Write, always},
    encode, protobuf, registry,
    registry::{Document, Registry},
};

const MOST_SUBJECTS: usize = 10_000;

/// A sink's settings, and the schemas that they have led to.
#[derive(Debug)]
pub struct Outputs {
    format: SinkFormat,
    registry: Option<Registry>,
    subject: Option<String>,
    given: Option<String>,
    message: Option<String>,
    /// The columns that are a message's topic, time or headers. Only a schema that asks for one has it in the value too.
    envelope: Vec<String>,
    /// Those, and the key. They need no field.
    optional: Vec<String>,
    /// By subject.
    known: Mutex<HashMap<String, Arc<Output>>>,
}

/// How the messages of one subject are written.
#[derive(Debug)]
pub struct Output {
    framing: Vec<u8>,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Avro(avro::Schema),
    Protobuf(MessageDescriptor),
    Json,
}

impl Outputs {
    /// `None` for a sink whose messages have no schema. It connects to nothing yet.
    pub fn new(sink: &Sink, key: Option<&str>, envelope: Vec<String>) -> Result<Option<Self>> {
        let format = sink.format.unwrap_or_default();
        let (kind, url, subject, given, message) =
            match (format, sink.avro.clone(), sink.protobuf.clone(), sink.json.clone()) {
                (SinkFormat::Avro, Some(avro), ..) => (registry::AVRO, avro.registry, avro.subject, avro.schema, None),
                (SinkFormat::Protobuf, _, Some(protobuf), _) => {
                    (registry::PROTOBUF, protobuf.registry, protobuf.subject, protobuf.schema, protobuf.message)
                }
                (SinkFormat::Json, .., Some(json)) => (registry::JSON, Some(json.registry), json.subject, None, None),
                _ => return Ok(None),
            };
        // A URL with a reference is met only by a check.
        let registry = url.filter(|url| !url.contains("${")).map(|url| Registry::new(&url, kind)).transpose()?;
        Ok(Some(Self {
            format,
            registry,
            subject,
            given,
            message,
            optional: envelope.iter().cloned().chain(key.map(str::to_owned)).collect(),
            envelope,
            known: Mutex::default(),
        }))
    }

    /// Fails if the columns of `rows` cannot be written, as far as that is known without the registry.
    pub fn check(&self, rows: &RecordBatch) -> Result<()> {
        let cells = Cells::of_rows(&rows.slice(0, 0))?;
        match &self.given {
            Some(text) if !text.contains("${") => {
                self.body(&Document { text: text.clone(), ..Document::default() }, &cells).map(drop)
            }
            Some(_) => Ok(()),
            // It names a message of the subject's schema.
            None if self.message.is_some() => Ok(()),
            None => self.body(&Document { text: self.derive(rows, None)?, ..Document::default() }, &cells).map(drop),
        }
    }

    fn in_value(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let is_in_value = |place: &usize| !self.envelope.contains(rows.schema_ref().field(*place).name());
        Ok(rows.project(&(0..rows.num_columns()).filter(is_in_value).collect::<Vec<_>>())?)
    }

    /// A schema for the columns of `rows`. `earlier` is the last that was made for the subject.
    fn derive(&self, rows: &RecordBatch, earlier: Option<&Document>) -> Result<String> {
        let cells = Cells::of_rows(&self.in_value(&rows.slice(0, 0))?)?;
        match self.format {
            SinkFormat::Avro => avro::derive::schema(&cells),
            SinkFormat::Protobuf => {
                protobuf::derive::schema(&cells, earlier.map(protobuf::schema::compile).transpose()?.as_ref())
            }
            _ => Ok(json_schema::schema(&cells)),
        }
    }

    fn is_derived(&self, document: &Document) -> Result<bool> {
        match self.format {
            SinkFormat::Avro => Ok(avro::derive::is_derived(&document.text)),
            SinkFormat::Protobuf => Ok(protobuf::derive::is_derived(&protobuf::schema::compile(document)?)),
            _ if json_schema::is_derived(&document.text) => Ok(true),
            _ => Err(refused!(
                "it has a JSON Schema that weir has not made, and cannot hold rows to; write another subject, or remove `json`"
            )),
        }
    }

    /// Whether each topic has a schema of its own.
    pub fn differ_by_topic(&self) -> bool {
        self.registry.is_some() && self.subject.is_none()
    }

    /// For the columns of `rows`, which are the same in every call. It waits out a registry that is down.
    pub async fn of_topic(&self, topic: &str, rows: &RecordBatch, trouble: &mut Trouble) -> Result<Arc<Output>> {
        let subject = self.subject.clone().unwrap_or_else(|| format!("{topic}-value"));
        let mut known = self.known.lock().await;
        if let Some(output) = known.get(&subject) {
            return Ok(output.clone());
        }
        let cells = Cells::of_rows(&rows.slice(0, 0))?;
        let output = Arc::new(match &self.registry {
            Some(registry) => {
                let registered = self.registered(registry, &subject, rows, trouble).await;
                registered.map_err(|error| error.within(format_args!("the subject {subject}")))?
            }
            None => {
                let given = Document { text: self.given.clone().unwrap_or_default(), ..Document::default() };
                Output { framing: Vec::new(), body: self.body(&given, &cells)? }
            }
        });
        if known.len() >= MOST_SUBJECTS {
            known.clear();
        }
        known.insert(subject, output.clone());
        Ok(output)
    }

    async fn registered(
        &self,
        registry: &Registry,
        subject: &str,
        rows: &RecordBatch,
        trouble: &mut Trouble,
    ) -> Result<Output> {
        let latest = if self.given.is_none() { registry.latest(subject, trouble).await? } else { None };
        let cells = &Cells::of_rows(&rows.slice(0, 0))?;
        let text = match (&self.given, latest.as_ref().map(|(_, latest)| latest)) {
            (Some(given), _) => Some(given.clone()),
            (None, Some(latest)) if !self.is_derived(latest)? => None,
            (None, earlier) => Some(self.derive(rows, earlier)?),
        };
        let (id, body) = match (text, latest) {
            (Some(text), _) => {
                let document = Document { text, ..Document::default() };
                let body = self.body(&document, cells)?;
                let id = registry.register(subject, &document.text, trouble).await;
                (
                    id.map_err(|error| {
                        error.reword(|cause| format!("{cause}; keep the columns' types, or write another subject"))
                    })?,
                    body,
                )
            }
            (None, Some((id, latest))) => (id, self.body(&latest, cells)?),
            (None, None) => return Err(refused!("it has no schema")),
        };
        let indexes = if let Body::Protobuf(message) = &body { protobuf::indexes(message) } else { Vec::new() };
        Ok(Output { framing: [registry::frame(id), indexes].concat(), body })
    }

    /// It fails unless the columns fit.
    fn body(&self, document: &Document, cells: &Cells) -> Result<Body> {
        let body = match self.format {
            SinkFormat::Avro => Body::Avro(
                avro::Schema::parse(&document.text, &document.references)
                    .map_err(|cause| refused!("the Avro schema is not valid: {cause}"))?,
            ),
            SinkFormat::Protobuf => Body::Protobuf(protobuf::schema::choose(
                &protobuf::schema::compile(document)?,
                self.message.as_deref(),
            )?),
            _ => return Ok(Body::Json),
        };
        drop(self.writer(&body, cells, None)?);
        Ok(body)
    }

    fn writer<'a>(&self, body: &'a Body, cells: &'a Cells, json: Option<&'a BinaryArray>) -> Result<Write<'a>> {
        match body {
            Body::Avro(schema) => avro::write::writer(schema, cells, &self.optional),
            Body::Protobuf(message) => protobuf::write::writer(message, cells, &self.optional),
            Body::Json => Ok(always(move |row, out| out.extend_from_slice(json.map_or(&[], |json| json.value(row))))),
        }
    }

    /// One value for each row. `choose` gives the place of a row's output among these, or `None` for a tombstone.
    pub fn encode(
        &self,
        rows: &RecordBatch,
        outputs: &[Arc<Output>],
        choose: impl Fn(usize) -> Option<usize>,
    ) -> Result<BinaryArray> {
        let cells = Cells::of_rows(rows)?;
        let json = (self.format == SinkFormat::Json).then(|| self.in_value(rows)).transpose()?;
        let json = json.map(|rows| encode::records(self.format, &rows)).transpose()?;
        let writers = outputs.iter().map(|output| self.writer(&output.body, &cells, json.as_ref()));
        let writers = writers.collect::<Result<Vec<_>>>()?;
        let mut values = BinaryBuilder::new();
        let mut value = Vec::new();
        for row in 0..rows.num_rows() {
            let Some(place) = choose(row) else {
                values.append_null();
                continue;
            };
            value.clone_from(&outputs[place].framing);
            writers[place](row, &mut value)?;
            values.append_value(&value);
        }
        Ok(values.finish())
    }
}
