//! Loads a Delta table, and commits to it.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::datatypes::{DataType, Fields},
    parquet::basic::Compression,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use weir_checkpoint::store::{self, Store};
use weir_crds::DeltaSink;
use weir_protocol::{Result, now_ms, refused};

use super::{
    actions, checkpoint, features,
    history::{self, Retention},
    log::{Listing, State, commit_file, damaged},
    schema,
};
use crate::lakehouse::{
    DEFAULT_MOST_COMMITS, Definition, MOST_COMMITS, Marker, Table, Version, Written,
    claims::Claims,
    columns::{self, Spelling},
    items,
    partitions::PartitionField,
};

#[derive(Clone)]
pub(super) struct DeltaTable {
    path: String,
    partition_by: Vec<String>,
    store: Arc<dyn Store>,
    /// From it, a load reads only the commits since.
    last: Arc<Mutex<Option<State>>>,
}

impl DeltaTable {
    pub fn new(settings: &DeltaSink) -> Result<Self> {
        let store = store::open(&settings.path, &settings.options)?;
        Ok(Self {
            path: settings.path.clone(),
            partition_by: settings.partition_by.clone(),
            store,
            last: Arc::default(),
        })
    }

    /// As far as the log has no gap.
    async fn replay(&self, listing: &Listing) -> Result<Option<State>> {
        let mut state = State::default();
        if let Some((version, parts)) = listing.checkpoints.last_key_value() {
            state = checkpoint::read_state(&self.store, *version, parts).await?;
        } else {
            let Some(actions) = self.store.read(&commit_file(0)).await? else { return Ok(None) };
            state.apply_commit(0, &actions)?;
        }
        state.catch_up(&*self.store).await?;
        Ok(Some(state))
    }

    async fn load_anew(&self) -> Result<Option<State>> {
        let listing = Listing::of(&*self.store).await?;
        let state = self.replay(&listing).await?;
        let next = state.as_ref().map_or(0, |state| state.version + 1);
        if listing.commits.last().is_none_or(|newest| *newest < next) {
            return Ok(state);
        }
        // Another writer may have cleaned the log meanwhile.
        let has_moved_on = Listing::of(&*self.store).await?.checkpoints.keys().any(|version| *version >= next);
        let file = commit_file(next);
        Err(if has_moved_on { checkpoint::gone(&file) } else { refused!("its log lacks {file}; restore that") })
    }
}

fn commit_info(operation: &str, is_append: bool) -> Value {
    let engine = concat!("weir/", env!("CARGO_PKG_VERSION"));
    let parameters = if is_append { json!({"outputMode": "Append"}) } else { json!({}) };
    json!({"commitInfo": {
        "timestamp": now_ms(), "operation": operation, "operationParameters": parameters, "isBlindAppend": true, "engineInfo": engine,
    }})
}

#[async_trait]
impl Table for DeltaTable {
    fn name(&self) -> String {
        format!("the table {}", self.path)
    }

    fn address(&self) -> String {
        store::absolute(&self.path)
    }

    fn partitioning(&self) -> Result<Vec<PartitionField>> {
        Ok(self.partition_by.iter().map(|name| PartitionField::identity(name)).collect())
    }

    async fn load(&self) -> Result<Option<Box<dyn Version>>> {
        self.store.prepare().await?;
        let mut known = self.last.lock().clone();
        if let Some(state) = &mut known {
            let before = state.clone();
            state.catch_up(&*self.store).await?;
            // Looked at last, so that it holds for all that was read.
            if !before.is_in(&*self.store).await? {
                known = None;
            }
        }
        let state = if known.is_some() { known } else { self.load_anew().await? };
        self.last.lock().clone_from(&state);
        Ok(state.map(|state| Box::new(DeltaVersion { table: self.clone(), state }) as Box<dyn Version>))
    }

    async fn create(&self, columns: &Fields) -> Result<()> {
        let metadata = json!({
            "id": uuid::Uuid::new_v4().to_string(),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": schema::new(columns, &self.partition_by)?.to_string(),
            "partitionColumns": self.partition_by,
            "configuration": {MOST_COMMITS: DEFAULT_MOST_COMMITS},
            "createdTime": now_ms(),
        });
        let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}});
        let actions = [commit_info("CREATE TABLE", false), protocol, json!({"metaData": metadata})];
        Ok(self.store.create(&commit_file(0), checkpoint::lines(actions)).await.map(drop)?)
    }
}

struct DeltaVersion {
    table: DeltaTable,
    state: State,
}

impl DeltaVersion {
    fn schema(&self) -> Result<Value> {
        let text = self.state.metadata["schemaString"].as_str().unwrap_or_default();
        serde_json::from_str(text).map_err(|error| damaged("its schema", error))
    }

    async fn append(&self, actions: Vec<Value>) -> Result<()> {
        let store = &*self.table.store;
        let file = commit_file(self.state.version + 1);
        if !self.state.is_in(store).await?
            || !store.create(&file, checkpoint::lines(actions)).await?
            || self.state.is_in(store).await?
        {
            return Ok(());
        }
        // This process was paused, and meanwhile the log was cleaned, or the table dropped. In the first case the file
        // lies before every checkpoint, and no reader looks at it. In the second it must not stay.
        let now = self.table.replay(&Listing::of(store).await?).await?;
        if now.is_none_or(|now| now.id() != self.state.id()) {
            store.delete(&[file]).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Version for DeltaVersion {
    fn id(&self) -> &str {
        self.state.id()
    }

    fn definition(&self) -> Result<Definition> {
        let schema = self.schema()?;
        features::check(&self.state.protocol, self.state.properties(), &schema)?;
        Retention::of(self.state.properties())?;
        let columns = schema::parse(&schema);
        let names = || items(&self.state.metadata["partitionColumns"]).iter().filter_map(Value::as_str);
        names().try_for_each(|name| schema::check_partition_column(&columns, name))?;
        Ok(Definition {
            columns,
            partitioning: names().map(PartitionField::identity).collect(),
            spec_id: 0,
            location: self.table.path.clone(),
            store: self.table.store.clone(),
            data_folder: String::new(),
            compression: Compression::SNAPPY,
            files_have_partition_columns: false,
            reserved: features::reserved_names(self.state.properties()),
            partition_fault: actions::partition_fault,
        })
    }

    fn marker(&self, writer: &str) -> Option<Marker> {
        Some(Marker { sequence: self.state.transactions.get(writer)?["version"].as_u64()?, claim: None })
    }

    async fn add_columns(&self, columns: &Fields) -> Result<()> {
        let mut schema = self.schema()?;
        schema::Delta.extend(&mut schema, &DataType::Struct(columns.clone()))?;
        let mut metadata = self.state.metadata.clone();
        metadata["schemaString"] = json!(schema.to_string());
        self.append(vec![commit_info("ADD COLUMNS", false), json!({"metaData": metadata})]).await
    }

    async fn commit(&self, writer: &str, sequence: u64, files: &Written, _: &Claims) -> Result<()> {
        let now = self.definition()?;
        let mut missing = Vec::new();
        let columns = columns::fit(&files.columns, &now.columns, "", &mut missing)?;
        if !missing.is_empty() || !columns.contains(&files.columns) || now.partitioning != files.partitioning {
            return Err(refused!(
                "its columns have changed between the writing of files and their commit; change them back, or give up \
                 those files with a reset that has this sink in dropOutput"
            ));
        }
        let marker = json!({"txn": {"appId": writer, "version": sequence, "lastUpdated": now_ms()}});
        self.append([vec![commit_info("STREAMING UPDATE", true), marker], actions::adds(files, now_ms())?].concat())
            .await
    }

    async fn tidy(&self, folder: &Path) -> Result<()> {
        let checkpoint = history::tidy(&self.table.store, &self.state, folder).await?;
        self.table
            .last
            .lock()
            .iter_mut()
            .filter(|last| last.id() == self.id())
            .for_each(|last| last.checkpoint = checkpoint);
        Ok(())
    }
}
