//! Avro messages and files. Fields are matched with the job's columns by name, so writers' schemas may evolve.

mod columns;
pub mod container;
mod datum;
mod defaults;
pub(crate) mod derive;
mod direct;
mod schema;
#[cfg(test)]
mod tests;
pub(crate) mod write;

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use weir_crds::{
    AvroOptions,
    columns::{Column, Kind},
};
use weir_protocol::{Error, Result, Trouble, bad_row};

pub(crate) use self::schema::Schema;
use self::{
    datum::Datum,
    direct::RecordPlan,
    schema::{Field, Type},
};
use crate::{
    column::Builder,
    json, names,
    names::Found,
    registry::{AVRO, ById, Catalog},
    room::Room,
};

/// Of those that came with their records.
const MOST_SCHEMAS: usize = 100;

#[derive(Debug)]
pub struct Avro {
    columns: Vec<Column>,
    /// From `avro.schema`.
    given: Option<Arc<Writer>>,
    catalog: Option<Catalog<Writer>>,
    /// By their text.
    embedded: Mutex<HashMap<String, Arc<Writer>>>,
}

/// How messages of one schema turn into the job's columns.
#[derive(Debug)]
pub(crate) struct Writer {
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
    plan: Option<RecordPlan>,
}

/// The column of a field, and the name under which the JSON reader finds it.
#[derive(Debug)]
struct Target<'a> {
    name: Cow<'a, str>,
    column: Cow<'a, Column>,
}

/// The schemas of one block's records.
pub(crate) struct Writers {
    given: Option<Arc<Writer>>,
    registered: Option<ById<Writer>>,
    embedded: Vec<Result<Arc<Writer>>>,
}

impl Writers {
    /// The record's schema, and its datum. `embedded` is the place of a schema that came with it.
    #[inline]
    pub fn of<'a>(&self, record: &'a [u8], embedded: Option<usize>) -> Result<(&Writer, &'a [u8])> {
        match (&self.registered, embedded.and_then(|place| self.embedded.get(place)), &self.given) {
            (Some(registered), ..) => registered.of(record),
            (None, Some(writer), _) => Ok((writer.as_ref().map_err(Error::clone)?, record)),
            (None, None, Some(writer)) => Ok((writer, record)),
            (None, None, None) => Err(bad_row!("it has no schema")),
        }
    }
}

impl Avro {
    /// Connects to nothing yet.
    pub fn new(options: &AvroOptions, columns: &[Column]) -> Result<Self> {
        let catalog = options.registry.as_deref().map(|url| Catalog::new(url, AVRO)).transpose()?;
        let mut avro = Self { columns: columns.to_vec(), given: None, catalog, embedded: Mutex::default() };
        let given = options.schema.as_deref().map(|schema| avro.writer(schema, &[])).transpose()?;
        if given.as_ref().is_some_and(|given| given.records().next().is_none()) {
            return Err(bad_row!("its Avro schema is not a record, nor a union with one"));
        }
        avro.given = given.map(Arc::new);
        Ok(avro)
    }

    /// `embedded` are the schemas that came with the records. It waits out a registry that is down.
    pub(crate) async fn writers(
        &self,
        records: impl Iterator<Item = &[u8]>,
        embedded: &[String],
        trouble: &mut Trouble,
    ) -> Writers {
        let registered = match &self.catalog {
            Some(catalog) => {
                Some(catalog.look_up(records, trouble, |found| self.writer(&found.text, &found.references)).await)
            }
            None => None,
        };
        let embedded = embedded.iter().map(|text| self.embedded_writer(text)).collect();
        Writers { given: self.given.clone(), registered, embedded }
    }

    fn embedded_writer(&self, text: &str) -> Result<Arc<Writer>> {
        let mut known = self.embedded.lock();
        if known.len() >= MOST_SCHEMAS {
            known.clear();
        }
        if !known.contains_key(text) {
            known.insert(text.to_owned(), Arc::new(self.writer(text, &[])?));
        }
        Ok(known[text].clone())
    }

    fn writer(&self, schema: &str, references: &[(String, String)]) -> Result<Writer> {
        let schema =
            Schema::parse(schema, references).map_err(|cause| bad_row!("its Avro schema is not valid: {cause}"))?;
        let kinds = if let Type::Union(kinds) = &schema.root { kinds } else { std::slice::from_ref(&schema.root) };
        let branches = kinds.iter().map(|kind| match schema.resolve(kind) {
            Type::Record(name, fields) => Branch::Record(self.record(&schema, name, fields)),
            Type::Null => Branch::Null,
            _ => Branch::Other,
        });
        Ok(Writer { branches: branches.collect(), schema })
    }

    fn record(&self, schema: &Schema, name: &str, fields: &[Field]) -> Record {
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
        let defaults = self.defaults(name, &filled);
        let targets =
            fields.iter().map(|(field, target)| (field, target.as_ref().map(|target| target.column.name.as_str())));
        let plan = RecordPlan::new(schema, targets, &self.columns, &defaults);
        Record { name: name.to_owned(), defaults, unmatched, plan, fields }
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
    /// Appends row number `row`. If none of the record's fields has a column, it lists them. After an error the caller
    /// must truncate the columns.
    #[inline]
    pub fn read(
        &self,
        bytes: &[u8],
        columns: &mut [Builder],
        row: usize,
        room: &mut Room,
        scratch: &mut Vec<u8>,
    ) -> Result<Option<&str>> {
        scratch.clear();
        let mut datum = Datum::new(bytes, &self.schema, scratch);
        if let Ok(Branch::Record(Record { plan: Some(plan), unmatched, .. })) = self.branch(&mut datum)
            && plan.read(&mut datum, columns, room, 1).is_ok()
            && datum.rest.is_empty()
        {
            return Ok(unmatched.as_deref());
        }
        columns.iter_mut().for_each(|column| column.truncate(row));
        room.forget_record();
        let unmatched = self.transcode(bytes, scratch)?;
        json::read_record(scratch, columns, row, room).map(|_| unmatched)
    }

    /// Replaces `json` with the record's fields. If none of them has a column, it lists them.
    pub fn transcode(&self, bytes: &[u8], json: &mut Vec<u8>) -> Result<Option<&str>> {
        json.clear();
        json.push(b'{');
        let mut datum = Datum::new(bytes, &self.schema, json);
        let mut unmatched = None;
        match self.branch(&mut datum)? {
            Branch::Record(record) => {
                datum.append(&record.defaults);
                for (field, target) in &record.fields {
                    datum.field(field, target.as_ref(), 1).map_err(|cause| bad_row!("in `{}`, {cause}", field.name))?;
                }
                unmatched = record.unmatched.as_deref();
            }
            Branch::Null => {}
            Branch::Other => return Err(bad_row!("its Avro schema, or the branch of that union, is not a record")),
        }
        datum.close(b'}');
        check_end(&datum).map(|()| unmatched)
    }

    /// A datum of any type as JSON, for a column of this `kind`, or for the only field of that.
    pub fn to_json(&self, bytes: &[u8], kind: &Kind) -> Result<Vec<u8>> {
        let kind = match kind {
            Kind::Struct(columns) if columns.len() == 1 && self.records().next().is_none() => &columns[0].kind,
            kind => kind,
        };
        let mut json = Vec::new();
        let mut datum = Datum::new(bytes, &self.schema, &mut json);
        datum.value(&self.schema.root, Some(kind), 0)?;
        check_end(&datum).map(|()| json)
    }

    #[inline]
    fn branch(&self, datum: &mut Datum<'_>) -> Result<&Branch> {
        if matches!(self.schema.root, Type::Union(_)) { datum.choice(&self.branches) } else { Ok(&self.branches[0]) }
    }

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

fn check_end(datum: &Datum<'_>) -> Result<()> {
    match datum.rest.len() {
        0 => Ok(()),
        left => Err(bad_row!("{left} bytes follow its Avro record, so it has another schema or a registry's framing")),
    }
}
