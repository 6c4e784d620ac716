//! Avro messages. Fields are matched with the job's columns by name, so writers' schemas may evolve.

mod datum;
mod registry;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use apache_avro::{
    Schema,
    schema::{Name, RecordField, ResolvedSchema},
};
use serde_json::Value;
use weir_crds::{AvroOptions, columns::Column};
use weir_protocol::Trouble;

use self::{datum::Datum, registry::Registry};

#[derive(Debug)]
pub struct Avro {
    columns: Vec<String>,
    /// From `avro.schema`.
    given: Option<Arc<Writer>>,
    registry: Option<Registry>,
}

/// How messages of one schema turn into the job's columns.
#[derive(Debug)]
pub struct Writer {
    /// Each with its column, if it has one.
    fields: Vec<(RecordField, Option<String>)>,
    names: HashMap<Name, Schema>,
    /// JSON for the columns that it lacks, and for which `avro.schema` has a default.
    defaults: String,
}

/// The schemas of one block's messages, by id, or why there is none.
pub type Writers = HashMap<u32, Result<Arc<Writer>, String>>;

impl Avro {
    /// Connects to nothing yet.
    pub fn new(options: &AvroOptions, columns: &[Column]) -> Result<Self, String> {
        let registry = options.registry.as_deref().map(Registry::new).transpose()?;
        let mut avro =
            Self { columns: columns.iter().map(|column| column.name.clone()).collect(), given: None, registry };
        avro.given = options.schema.as_deref().map(|schema| avro.writer(schema, &[]).map(Arc::new)).transpose()?;
        Ok(avro)
    }

    /// Waits out a registry that is down.
    pub async fn writers(&self, messages: impl Iterator<Item = &[u8]>, trouble: &mut Trouble) -> Writers {
        let mut writers = Writers::new();
        let Some(registry) = &self.registry else { return writers };
        for (id, _) in messages.filter_map(unframe) {
            if let std::collections::hash_map::Entry::Vacant(entry) = writers.entry(id) {
                entry.insert(registry.writer(id, trouble, |schema, references| self.writer(schema, references)).await);
            }
        }
        writers
    }

    /// Replaces `json` with the message's fields.
    pub(super) fn transcode(&self, message: &[u8], writers: &Writers, json: &mut Vec<u8>) -> Result<(), String> {
        let (writer, rest) = match (&self.given, &self.registry) {
            (Some(writer), None) => (writer, message),
            _ => {
                let (id, rest) = unframe(message)
                    .ok_or("it does not begin with a zero byte and a schema id, as Confluent's framing does")?;
                (writers.get(&id).ok_or("its schema was not looked up")?.as_ref()?, rest)
            }
        };
        json.clear();
        json.push(b'{');
        json.extend_from_slice(writer.defaults.as_bytes());
        let mut datum = Datum { rest, names: &writer.names, json };
        for (field, column) in &writer.fields {
            let start = datum.json.len();
            datum.field(column.as_deref().unwrap_or_default(), &field.schema, 1)?;
            if column.is_none() {
                datum.json.truncate(start);
            }
        }
        datum.close(b'}');
        match datum.rest.len() {
            0 => Ok(()),
            left => {
                Err(format!("{left} bytes follow its Avro record, so it has another schema or a registry's framing"))
            }
        }
    }

    fn writer(&self, schema: &str, references: &[String]) -> Result<Writer, String> {
        let invalid = |error: &dyn std::fmt::Display| format!("its Avro schema is not valid: {error}");
        let tidy = |text: &str| {
            serde_json::from_str(text).map(|mut schema| {
                drop_uuids(&mut schema);
                schema.to_string()
            })
        };
        let texts = references.iter().map(String::as_str).chain([schema]).map(tidy).collect::<Result<Vec<_>, _>>();
        let texts = texts.map_err(|error| invalid(&error))?;
        // The parser panics on some malformed names.
        let parsed =
            std::panic::catch_unwind(|| Schema::parse_list(&texts)).map_err(|_| invalid(&"a name is malformed"))?;
        let schemas = parsed.map_err(|error| invalid(&error))?;
        let resolved = ResolvedSchema::try_from(schemas.iter().collect::<Vec<_>>()).map_err(|error| invalid(&error))?;
        let names = resolved.get_names().iter().map(|(name, schema)| (name.clone(), (*schema).clone())).collect();
        let Some(Schema::Record(record)) = schemas.last() else {
            return Err("its Avro schema is not a record".to_owned());
        };

        let known = || self.given.iter().flat_map(|given| &given.fields);
        let is_free = |column: &&String| !record.fields.iter().any(|field| field.name == **column);
        let column_of = |field: &RecordField| {
            let renamed = known().filter(|(newer, _)| newer.aliases.iter().flatten().any(|alias| *alias == field.name));
            let aliases = field.aliases.iter().flatten().chain(renamed.map(|(newer, _)| &newer.name)).filter(is_free);
            std::iter::once(&field.name).chain(aliases).find(|name| self.columns.contains(name)).cloned()
        };
        let fields: Vec<(RecordField, Option<String>)> =
            record.fields.iter().map(|field| (field.clone(), column_of(field))).collect();
        let lacking = known().filter(|(_, column)| column.is_some() && !fields.iter().any(|(_, own)| own == column));
        let defaults = lacking
            .filter_map(|(field, column)| Some(format!("{}:{},", Value::from(column.clone()), default_of(field)?)));
        Ok(Writer { defaults: defaults.collect(), fields, names })
    }
}

/// Avro writes the defaults of bytes and of logical types in ways of its own, so only plain ones are used.
fn default_of(field: &RecordField) -> Option<&Value> {
    let schema = if let Schema::Union(union) = &field.schema { union.variants().first()? } else { &field.schema };
    use Schema::{Array, Boolean, Double, Enum, Float, Int, Long, Map, String};
    field
        .default
        .as_ref()
        .filter(|_| matches!(schema, Boolean | Int | Long | Float | Double | String | Enum(_) | Array(_) | Map(_)))
}

/// The parser forgets whether a UUID is written as a string or as 16 bytes.
fn drop_uuids(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| name != "logicalType" || value != "uuid");
            fields.values_mut().for_each(drop_uuids);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_uuids),
        _ => {}
    }
}

fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, rest) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}
