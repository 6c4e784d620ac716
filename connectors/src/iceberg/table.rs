//! Loads an Iceberg table, and commits to it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::{
    arrow::datatypes::{DataType, Fields},
    parquet::basic::{Compression, ZstdLevel},
};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use weir_crds::IcebergSink;
use weir_protocol::{Result, now_ms, refused};

use super::{
    catalog::{Catalog, texts},
    expiry::{self, Expiry},
    manifest::Layout,
    properties::{self, Properties, TABLE_DEFAULT},
    schema,
    snapshot::Snapshot,
    storage::{self, Storage},
};
use crate::lakehouse::{
    DEFAULT_MOST_COMMITS, Definition, MOST_COMMITS, Marker, Table, Version, Written,
    claims::{Claim, Claims},
    columns::Spelling,
    items,
    partitions::PartitionField,
};

pub(super) struct IcebergTable {
    settings: IcebergSink,
    catalog: Arc<Catalog>,
    /// It is kept for its connections, while the location and the credentials stay.
    storage: Mutex<Option<Storage>>,
}

impl IcebergTable {
    pub fn new(settings: &IcebergSink) -> Result<Self> {
        Ok(Self { catalog: Arc::new(Catalog::new(settings)?), settings: settings.clone(), storage: Mutex::default() })
    }

    /// What the catalog gives with the table outranks the rest, and the credentials of the longest prefix outrank that.
    async fn storage(&self, loaded: &Value) -> Result<Storage> {
        let location = loaded["metadata"]["location"].as_str().unwrap_or_default().trim_end_matches('/');
        let prefix =
            |credentials: &Value| credentials["prefix"].as_str().unwrap_or_default().trim_end_matches('/').to_owned();
        let vended = items(&loaded["storage-credentials"])
            .iter()
            .filter(|credentials| location.starts_with(&prefix(credentials)));
        let vended = vended.max_by_key(|credentials| prefix(credentials).len());
        let mut all: Properties = self.catalog.configuration().await?.clone();
        all.extend(
            texts(&loaded["config"]).chain(vended.into_iter().flat_map(|credentials| texts(&credentials["config"]))),
        );
        let options = properties::store_options(&storage::plain(location), &self.catalog.properties, &all);
        let mut last = self.storage.lock();
        match last.take().filter(|last| last.location == location && last.options == options) {
            Some(same) => Ok(last.insert(same).clone()),
            None => Ok(last.insert(Storage::open(location, options)?).clone()),
        }
    }
}

#[async_trait]
impl Table for IcebergTable {
    fn name(&self) -> String {
        format!("the table {}", self.settings.table)
    }

    fn address(&self) -> String {
        let warehouse = self.settings.properties.get(properties::WAREHOUSE).map(|name| &name.0);
        json!([self.settings.catalog, warehouse, self.settings.table]).to_string()
    }

    fn partitioning(&self) -> Result<Vec<PartitionField>> {
        self.settings.partition_by.iter().map(|entry| schema::parse_partition_by(entry)).collect()
    }

    async fn load(&self) -> Result<Option<Box<dyn Version>>> {
        let Some(mut loaded) = self.catalog.load().await? else { return Ok(None) };
        let storage = self.storage(&loaded).await?;
        Ok(Some(Box::new(IcebergVersion {
            catalog: self.catalog.clone(),
            storage,
            metadata: loaded["metadata"].take(),
        })))
    }

    async fn create(&self, columns: &Fields) -> Result<()> {
        let (schema, spec) = schema::new(columns, &self.partitioning()?)?;
        let mut properties = json!({
            "format-version": "2",
            "write.metadata.delete-after-commit.enabled": "true",
            MOST_COMMITS: DEFAULT_MOST_COMMITS,
        });
        for (name, value) in properties::after(&self.settings.properties, TABLE_DEFAULT) {
            properties[name] = json!(value);
        }
        self.catalog.create(json!({"schema": schema, "partition-spec": spec, "properties": properties})).await
    }
}

struct IcebergVersion {
    catalog: Arc<Catalog>,
    storage: Storage,
    metadata: Value,
}

impl IcebergVersion {
    /// The entry of one of the metadata's lists that has this id.
    fn entry(&self, list: &str, key: &str, id: &Value) -> Result<&Value> {
        let found = items(&self.metadata[list]).iter().find(|entry| entry[key] == *id);
        found.ok_or_else(|| refused!("its metadata lacks the {key} {id}; restore it"))
    }

    fn schema(&self) -> Result<&Value> {
        self.entry("schemas", "schema-id", &self.metadata["current-schema-id"])
    }

    fn current_snapshot(&self) -> Result<Option<&Value>> {
        let id = &self.metadata["current-snapshot-id"];
        id.as_i64().filter(|id| *id != -1).map(|_| self.entry("snapshots", "snapshot-id", id)).transpose()
    }

    fn next_id(&self, list: &str, key: &str) -> i64 {
        items(&self.metadata[list]).iter().filter_map(|entry| entry[key].as_i64()).max().map_or(0, |last| last + 1)
    }

    /// Where files of this kind go within the table's folder.
    fn folder(&self, kind: &str) -> Result<String> {
        let property = format!("write.{kind}.path");
        let Some(location) = self.metadata["properties"][&property].as_str() else { return Ok(format!("{kind}/")) };
        let outside =
            || refused!("its {property} lies outside its location, which weir cannot honour; remove that property");
        Ok(self.storage.within(location).ok_or_else(outside)? + "/")
    }

    async fn update(&self, mut requirements: Vec<Value>, updates: Vec<Value>) -> Result<()> {
        requirements.push(json!({"type": "assert-table-uuid", "uuid": self.id()}));
        self.catalog.update(requirements, updates).await
    }

    /// Deletes that have a spec without fields reach every partition. So a row may move to another, and the table's
    /// partitioning may change.
    fn global_spec(&self) -> Option<&Value> {
        items(&self.metadata["partition-specs"]).iter().find(|spec| items(&spec["fields"]).is_empty())
    }

    async fn add_global_spec(&self) -> Result<()> {
        let spec = json!({"spec-id": self.next_id("partition-specs", "spec-id"), "fields": []});
        self.update(Vec::new(), vec![json!({"action": "add-spec", "spec": spec})]).await
    }

    async fn build<'a>(&'a self, written: &Written, claim: &'a str) -> Result<Snapshot<'a>> {
        let Written { columns, location, .. } = written;
        let schema = self.schema()?;
        let mut snapshot =
            Snapshot::begin(&self.metadata, self.current_snapshot()?, &self.storage, self.folder("metadata")?, claim)
                .await?;
        if !written.data.is_empty() {
            let spec = self.entry("partition-specs", "spec-id", &json!(written.spec_id))?;
            let partition_types =
                written.partitioning.iter().map(|field| Ok(field.resolve(columns)?.1)).collect::<Result<_>>()?;
            let layout = Layout { schema, spec, partition_types, columns: columns.clone(), has_deletes: false };
            snapshot.add(layout, &written.data, location).await?;
        }
        if let Some(spec) = self.global_spec().filter(|_| !written.deletes.is_empty()) {
            let columns = written.key.iter().map(|place| columns[*place].clone()).collect();
            let layout = Layout { schema, spec, partition_types: Vec::new(), columns, has_deletes: true };
            snapshot.add(layout, &written.deletes, location).await?;
        }
        Ok(snapshot)
    }
}

#[async_trait]
impl Version for IcebergVersion {
    fn id(&self) -> &str {
        self.metadata["table-uuid"].as_str().unwrap_or_default()
    }

    fn definition(&self) -> Result<Definition> {
        let version = &self.metadata["format-version"];
        if version != 2 {
            let way_out = if version == 1 { "set its property format-version to 2" } else { "write to another table" };
            return Err(refused!("it has the format version {version}, and weir writes only 2; {way_out}"));
        }
        if !self.metadata["properties"]["encryption.key-id"].is_null() {
            return Err(refused!("it is encrypted, which weir cannot honour; write to another table"));
        }
        self.folder("metadata")?;
        let columns = schema::parse(self.schema()?);
        let spec_id = &self.metadata["default-spec-id"];
        Ok(Definition {
            partitioning: schema::parse_spec(self.entry("partition-specs", "spec-id", spec_id)?, &columns)?,
            columns,
            spec_id: spec_id.as_i64().unwrap_or(0),
            location: self.storage.location.clone(),
            store: self.storage.store.clone(),
            data_folder: self.folder("data")?,
            compression: Compression::ZSTD(ZstdLevel::default()),
            files_have_partition_columns: true,
            reserved: &[],
            partition_fault: |_, _| None,
        })
    }

    /// It is the name of the commit's claim, which begins with the sequence.
    fn marker(&self, writer: &str) -> Option<Marker> {
        let claim = self.metadata["properties"][writer].as_str()?;
        Some(Marker { sequence: Claims::sequence_of(claim)?, claim: Some(claim.to_owned()) })
    }

    async fn add_columns(&self, columns: &Fields) -> Result<()> {
        let last_id = self.metadata["last-column-id"].as_i64().unwrap_or(0);
        let mut spelling = schema::Iceberg { last_id };
        let mut schema = self.schema()?.clone();
        spelling.extend(&mut schema, &DataType::Struct(columns.clone()))?;
        schema::check_paths(&schema::parse(&schema))?;
        schema["schema-id"] = json!(self.next_id("schemas", "schema-id"));
        let requirements = vec![
            json!({"type": "assert-current-schema-id", "current-schema-id": self.metadata["current-schema-id"]}),
            json!({"type": "assert-last-assigned-field-id", "last-assigned-field-id": last_id}),
        ];
        let updates = vec![
            json!({"action": "add-schema", "schema": schema, "last-column-id": spelling.last_id}),
            json!({"action": "set-current-schema", "schema-id": -1}),
        ];
        self.update(requirements, updates).await
    }

    async fn commit(&self, writer: &str, sequence: u64, written: &Written, claims: &Claims) -> Result<()> {
        if !written.deletes.is_empty() && self.global_spec().is_none() {
            return self.add_global_spec().await;
        }
        let claim = Claims::new_name(sequence);
        let mut snapshot = self.build(written, &claim).await?;
        let described = snapshot.finish(written)?;
        let expiry = Expiry::plan(&self.metadata, now_ms())?;
        let garbage_if_lost = snapshot.files.iter().map(|(name, _)| name.clone()).collect();
        let garbage_if_won = expiry.garbage(&self.storage, &snapshot.inherited).await?;
        claims.stake(&claim, &Claim { garbage_if_lost, garbage_if_won }).await?;
        try_join_all(snapshot.files.iter().map(|(name, contents)| self.storage.store.create(name, contents.clone())))
            .await?;
        claims.end(&claim);

        // Setting a branch replaces its settings of retention too.
        let mut main =
            Some(self.metadata["refs"]["main"].clone()).filter(Value::is_object).unwrap_or(json!({"type": "branch"}));
        main["action"] = json!("set-snapshot-ref");
        main["ref-name"] = json!("main");
        main["snapshot-id"] = json!(snapshot.id);
        let mut updates = vec![
            json!({"action": "add-snapshot", "snapshot": described}),
            main,
            json!({"action": "set-properties", "updates": {writer: claim}}),
        ];
        // Older catalogs take one at a time.
        updates.extend(
            expiry.expired.iter().map(|old| json!({"action": "remove-snapshots", "snapshot-ids": [expiry::id(old)]})),
        );
        let parent = self.current_snapshot()?.map(expiry::id);
        self.update(vec![json!({"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent})], updates)
            .await
    }
}
