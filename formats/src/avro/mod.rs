//! Avro messages. Fields are matched with the job's columns by name, so writers' schemas may evolve.

mod datum;
mod defaults;
mod registry;
mod schema;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use weir_crds::{AvroOptions, columns::Column};
use weir_protocol::{Error, Result, Trouble, bad_row};

use self::{
    datum::Datum,
    registry::Registry,
    schema::{Field, Schema, Type},
};
use super::{names, names::Found};

#[derive(Debug)]
pub struct Avro {
    columns: Vec<Column>,
    /// From `avro.schema`.
    given: Option<Arc<Writer>>,
    registry: Option<Registry>,
}

/// How messages of one schema turn into the job's columns.
#[derive(Debug)]
pub struct Writer {
    schema: Schema,
    /// One for each branch, if the schema is a union.
    branches: Vec<Branch>,
}

#[derive(Debug)]
enum Branch {
    Record(Record),
    /// It reads as a tombstone does.
    Null,
    Other,
}

#[derive(Debug)]
struct Record {
    name: String,
    /// Each with its column, if it has one.
    fields: Vec<(Field, Option<Target<'static>>)>,
    /// JSON for the columns that it lacks, and for which `avro.schema` has a default.
    defaults: Vec<u8>,
    /// Its fields for a message, if none of them has a column.
    unmatched: Option<String>,
}

/// The column of a field, and the name under which the JSON reader finds it.
#[derive(Debug)]
struct Target<'a> {
    name: Cow<'a, str>,
    column: Cow<'a, Column>,
}

/// The schemas of one block's messages, by id, or why there is none.
pub type Writers = HashMap<u32, Result<Arc<Writer>>>;

impl Avro {
    /// Connects to nothing yet.
    pub fn new(options: &AvroOptions, columns: &[Column]) -> Result<Self> {
        let registry = options.registry.as_deref().map(Registry::new).transpose()?;
        let mut avro = Self { columns: columns.to_vec(), given: None, registry };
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

    /// Replaces `json` with the message's fields. If none of them has a column, it lists them.
    pub(super) fn transcode<'a>(
        &'a self,
        message: &[u8],
        writers: &'a Writers,
        json: &mut Vec<u8>,
    ) -> Result<Option<&'a str>> {
        let (writer, rest) = match (&self.given, &self.registry) {
            (Some(writer), None) => (writer, message),
            _ if message.is_empty() => return Err(bad_row!("it is empty")),
            _ => {
                let (id, rest) = unframe(message).ok_or_else(|| {
                    bad_row!("it does not begin with a zero byte and a schema id, as Confluent's framing does")
                })?;
                (
                    writers
                        .get(&id)
                        .ok_or_else(|| bad_row!("its schema was not looked up"))?
                        .as_ref()
                        .map_err(Error::clone)?,
                    rest,
                )
            }
        };
        json.clear();
        json.push(b'{');
        let mut datum = Datum::new(rest, &writer.schema, json);
        let is_union = matches!(writer.schema.root, Type::Union(_));
        let branch = if is_union { datum.choice(&writer.branches)? } else { &writer.branches[0] };
        let mut unmatched = None;
        match branch {
            Branch::Record(record) => {
                datum.append(&record.defaults);
                for (field, target) in &record.fields {
                    datum.field(field, target.as_ref(), 1).map_err(|cause| bad_row!("in `{}`, {cause}", field.name))?;
                }
                unmatched = record.unmatched.as_deref();
            }
            Branch::Null => {}
            Branch::Other => return Err(bad_row!("it is a branch of its Avro union that is not a record")),
        }
        datum.close(b'}');
        match datum.rest.len() {
            0 => Ok(unmatched),
            left => {
                Err(bad_row!("{left} bytes follow its Avro record, so it has another schema or a registry's framing"))
            }
        }
    }

    fn writer(&self, schema: &str, references: &[String]) -> Result<Writer> {
        let schema =
            Schema::parse(schema, references).map_err(|cause| bad_row!("its Avro schema is not valid: {cause}"))?;
        let kinds = if let Type::Union(kinds) = &schema.root { kinds } else { std::slice::from_ref(&schema.root) };
        let branches = kinds.iter().map(|kind| match schema.resolve(kind) {
            Type::Record(name, fields) => Branch::Record(self.record(name, fields)),
            Type::Null => Branch::Null,
            _ => Branch::Other,
        });
        let branches: Vec<Branch> = branches.collect();
        if !branches.iter().any(|branch| matches!(branch, Branch::Record(_))) {
            return Err(bad_row!("its Avro schema is not a record, nor a union with one"));
        }
        Ok(Writer { schema, branches })
    }

    fn record(&self, name: &str, fields: &[Field]) -> Record {
        // A field that `avro.schema` has renamed goes by its newer name too.
        let mut fields = fields.to_vec();
        for field in &mut fields {
            let newer = self.given_fields(name).filter(|(newer, _)| newer.aliases.contains(&field.name));
            let newer: Vec<String> = newer.map(|(newer, _)| newer.name.clone()).collect();
            field.aliases.extend(newer);
        }
        let target = |field| Target::of(field, &fields, &self.columns).map(Target::into_owned);
        let fields: Vec<(Field, Option<Target>)> = fields.iter().map(|field| (field.clone(), target(field))).collect();
        let is_unmatched = fields.iter().all(|(_, target)| target.is_none());
        let unmatched = is_unmatched.then(|| names::list(fields.iter().map(|(field, _)| field.name.as_str())));
        let filled: Vec<&Target> = fields.iter().filter_map(|(_, target)| target.as_ref()).collect();
        Record { name: name.to_owned(), defaults: self.defaults(name, &filled), unmatched, fields }
    }

    /// The fields that `avro.schema` has for a writer's record: those of its only record, or else of the one of that name.
    fn given_fields(&self, name: &str) -> impl Iterator<Item = &(Field, Option<Target<'static>>)> {
        let mut records: Vec<&Record> = self.given.iter().flat_map(|given| given.records()).collect();
        if records.len() > 1 {
            records.retain(|record| record.name == name);
        }
        records.into_iter().take(1).flat_map(|record| &record.fields)
    }

    fn defaults(&self, name: &str, filled: &[&Target]) -> Vec<u8> {
        let default_of = |field: &Field, target: &Target| {
            let given = self.given.as_ref()?;
            let bytes = defaults::encode(&given.schema, &field.kind, field.default.as_ref()?)?;
            let mut json = Vec::new();
            Datum::new(&bytes, &given.schema, &mut json).field(field, Some(target), 1).ok()?;
            Some(json)
        };
        let is_lacking = |target: &&Target| filled.iter().all(|own| own.column.name != target.column.name);
        let defaults = self
            .given_fields(name)
            .filter_map(|(field, target)| default_of(field, target.as_ref().filter(is_lacking)?));
        defaults.flatten().collect()
    }
}

impl Writer {
    fn records(&self) -> impl Iterator<Item = &Record> {
        self.branches.iter().filter_map(|branch| if let Branch::Record(record) = branch { Some(record) } else { None })
    }
}

impl<'a> Target<'a> {
    /// A field has the column of its name, or else that of an alias, or else that of its name in another case.
    fn of(field: &'a Field, siblings: &[Field], columns: &'a [Column]) -> Option<Self> {
        let target = |name: &'a str, column| Self { name: name.into(), column: Cow::Borrowed(column) };
        let found = names::find(&field.name, columns.iter().map(|column| column.name.as_str()));
        if let Some(Found::Exact(place)) = found {
            return Some(target(&field.name, &columns[place]));
        }
        let is_free = |column: &Column| siblings.iter().all(|sibling| sibling.name != column.name);
        let aliased = field
            .aliases
            .iter()
            .find_map(|alias| columns.iter().find(|column| column.name == *alias && is_free(column)));
        match (aliased, found) {
            (Some(column), _) => Some(target(&column.name, column)),
            // Under its own name, so that the JSON reader refuses two such fields for one column.
            (None, Some(Found::OtherCase(place))) if is_free(&columns[place]) => {
                Some(target(&field.name, &columns[place]))
            }
            _ => None,
        }
    }

    fn into_owned(self) -> Target<'static> {
        Target { name: Cow::Owned(self.name.into_owned()), column: Cow::Owned(self.column.into_owned()) }
    }
}

/// The schema id and the rest of a message with Confluent's framing.
pub(super) fn unframe(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, rest) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}
