//! Reads and writes the log's checkpoints. A table's files pass through a row group at a time, and are never all in memory.

use std::{
    collections::HashSet,
    fs::File,
    io::Write,
    ops::Range,
    path::Path,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch},
        compute::filter_record_batch,
        datatypes::{Int32Type, Int64Type, SchemaRef},
        json::{LineDelimitedWriter, ReaderBuilder},
    },
    parquet::{
        arrow::{
            ArrowWriter, ParquetRecordBatchStreamBuilder, ProjectionMask, arrow_reader::ArrowReaderOptions,
            async_reader::AsyncFileReader,
        },
        basic::Compression,
        errors::ParquetError,
        file::{
            metadata::{ParquetMetaData, ParquetMetaDataReader},
            properties::WriterProperties,
        },
    },
};
use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use weir_checkpoint::store::Store;
use weir_crds::columns;
use weir_formats::types::conform;
use weir_protocol::{Error, Result, unavailable};

use super::log::{self, Listing, State, commit_file, damaged};
use crate::sink::parquet::failure;

const ROW_GROUP_BYTES: usize = 8 << 20;
const FILE_ACTIONS: [&str; 2] = ["add", "remove"];
const STATE_ACTIONS: [&str; 4] = ["protocol", "metaData", "txn", "domainMetadata"];

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let texts = "MAP<STRING, STRING>";
    let file = format!(
        "path: STRING, partitionValues: {texts}, size: BIGINT, dataChange: BOOLEAN, tags: {texts}, deletionVector: \
         STRUCT<storageType: STRING, pathOrInlineDv: STRING, offset: INT, sizeInBytes: INT, cardinality: BIGINT>"
    );
    let schema = format!(
        "add STRUCT<{file}, modificationTime: BIGINT, stats: STRING>, \
         remove STRUCT<{file}, deletionTimestamp: BIGINT, extendedFileMetadata: BOOLEAN>, \
         protocol STRUCT<minReaderVersion: INT, minWriterVersion: INT, readerFeatures: ARRAY<STRING>, \
           writerFeatures: ARRAY<STRING>>, \
         metaData STRUCT<id: STRING, name: STRING, description: STRING, format: STRUCT<provider: STRING, options: {texts}>, \
           schemaString: STRING, partitionColumns: ARRAY<STRING>, configuration: {texts}, createdTime: BIGINT>, \
         txn STRUCT<appId: STRING, version: BIGINT, lastUpdated: BIGINT>, \
         domainMetadata STRUCT<domain: STRING, configuration: STRING, removed: BOOLEAN>"
    );
    weir_formats::schema(&columns::parse(&schema).expect("the schema is valid"))
});

struct StoredFile {
    store: Arc<dyn Store>,
    name: String,
    size: u64,
}

impl AsyncFileReader for StoredFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        let read = async { self.store.read_part(&self.name, range).await?.ok_or_else(|| gone(&self.name)) };
        read.map(|read| read.map_err(|error| ParquetError::External(Box::new(error)))).boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let size = self.size;
        async move { ParquetMetaDataReader::new().load_and_finish(self, size).await.map(Arc::new) }.boxed()
    }
}

pub(super) fn gone(file: &str) -> Error {
    unavailable!("{file} has gone while it was read")
}

/// The columns of these actions, where the file has them.
async fn read(store: &Arc<dyn Store>, file: &str, actions: &[&str]) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let name = file.to_owned();
    let size = store.size(file).await?.ok_or_else(|| gone(file))?;
    let reader = StoredFile { store: store.clone(), name: name.clone(), size };
    let blame = move |error| match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(|cause| damaged(&name, cause), |own| *own),
        error => damaged(&name, error),
    };
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchStreamBuilder::new_with_options(reader, options).await.map_err(&blame)?;
    let roots = actions.iter().filter_map(|action| builder.schema().index_of(action).ok());
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
    Ok(builder.with_projection(mask).build().map_err(&blame)?.map_err(blame).boxed())
}

pub(super) async fn read_state(store: &Arc<dyn Store>, version: u64, parts: &[String]) -> Result<State> {
    let mut state = State { version, checkpoint: Some(version), ..State::default() };
    for part in parts {
        let mut batches = read(store, part, &STATE_ACTIONS).await?;
        while let Some(batch) = batches.try_next().await? {
            let has_action = |row| Some(batch.columns().iter().any(|action| action.is_valid(row)));
            let mut writer = LineDelimitedWriter::new(Vec::new());
            writer.write(&filter_record_batch(&batch, &(0..batch.num_rows()).map(has_action).collect())?)?;
            state.apply(&writer.into_inner(), part)?;
        }
    }
    state.checksum = store.read(&commit_file(version)).await?.map(|actions| crc32c::crc32c(&actions));
    Ok(state)
}

/// Writes the checkpoint of the state's version, from the last one and the commits since. Files that were removed before
/// `forget_before_ms` are left out.
pub(super) async fn write(
    store: &Arc<dyn Store>,
    state: &State,
    listing: &Listing,
    forget_before_ms: i64,
    folder: &Path,
) -> Result<()> {
    let (file, local) = NamedTempFile::new_in(folder)?.into_parts();
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_coerce_types(true);
    let writer = ArrowWriter::try_new(file, SCHEMA.clone(), Some(properties.build())).map_err(failure)?;
    let mut builder = Builder { writer, seen: HashSet::new(), forget_before_ms };

    let own = [json!({"protocol": state.protocol}), json!({"metaData": state.metadata})].into_iter();
    let own = own.chain(state.transactions.values().map(|txn| json!({"txn": txn})));
    let domains = state.domains.values().filter(|domain| domain["removed"] != true);
    let own = lines(own.chain(domains.map(|domain| json!({"domainMetadata": domain}))));
    parse(&own, "the table's metadata", &STATE_ACTIONS)?.iter().try_for_each(|batch| builder.write(batch))?;

    let last = listing.checkpoints.range(..state.version).next_back();
    for version in (last.map_or(0, |(version, _)| version + 1)..=state.version).rev() {
        let file = commit_file(version);
        let actions = store.read(&file).await?.ok_or_else(|| gone(&file))?;
        parse(&actions, &file, &FILE_ACTIONS)?.iter().try_for_each(|batch| builder.add_files(batch, true))?;
    }
    for part in last.into_iter().flat_map(|(_, parts)| parts) {
        let mut batches = read(store, part, &FILE_ACTIONS).await?;
        while let Some(batch) = batches.try_next().await? {
            builder.add_files(&conform(&batch, &SCHEMA).map_err(|error| damaged(part, error))?, false)?;
        }
    }
    let rows = builder.writer.close().map_err(failure)?.file_metadata().num_rows();
    // What was read may have been of another table, if this one was dropped meanwhile.
    if !state.is_in(&**store).await? {
        return Err(gone(&commit_file(state.version)));
    }
    store.upload(&format!("{}/{:020}.checkpoint.parquet", log::FOLDER, state.version), &local).await?;
    let mut hint = NamedTempFile::new_in(folder)?;
    hint.write_all(json!({"version": state.version, "size": rows}).to_string().as_bytes())?;
    Ok(store.upload(&format!("{}/_last_checkpoint", log::FOLDER), hint.path()).await?)
}

pub(super) fn lines(actions: impl IntoIterator<Item = Value>) -> Bytes {
    actions.into_iter().map(|action| format!("{action}\n")).collect::<String>().into()
}

/// All other actions become rows of nulls.
fn parse(json: &[u8], file: &str, actions: &[&str]) -> Result<Vec<RecordBatch>> {
    let places: Vec<usize> = actions.iter().filter_map(|action| SCHEMA.index_of(action).ok()).collect();
    let batches = ReaderBuilder::new(Arc::new(SCHEMA.project(&places)?)).with_coerce_primitive(true).build(json)?;
    batches.map(|batch| Ok(conform(&batch.map_err(|error| damaged(file, error))?, &SCHEMA)?)).collect()
}

struct Builder {
    writer: ArrowWriter<File>,
    /// The files that a later commit has added or removed.
    seen: HashSet<String>,
    forget_before_ms: i64,
}

impl Builder {
    fn write(&mut self, actions: &RecordBatch) -> Result<()> {
        self.writer.write(actions).map_err(failure)?;
        if self.writer.memory_size() > ROW_GROUP_BYTES { self.writer.flush().map_err(failure) } else { Ok(()) }
    }

    /// The newest come first. A checkpoint's are the last, and need not be remembered.
    fn add_files(&mut self, actions: &RecordBatch, is_commit: bool) -> Result<()> {
        let [adds, removes] = [0, 1].map(|place| actions.column(place));
        let removed_at = field(removes, "deletionTimestamp").as_primitive::<Int64Type>();
        let is_kept = (0..actions.num_rows()).map(|row| {
            let Some(action) = [adds, removes].into_iter().find(|action| action.is_valid(row)) else {
                return Some(false);
            };
            let key = file_key(action, row);
            let is_newest = if is_commit { self.seen.insert(key) } else { !self.seen.contains(&key) };
            Some(is_newest && (adds.is_valid(row) || removed_at.value(row) >= self.forget_before_ms))
        });
        let is_kept: BooleanArray = is_kept.collect();
        self.write(&filter_record_batch(actions, &is_kept)?)
    }
}

fn field<'a>(of: &'a ArrayRef, name: &str) -> &'a ArrayRef {
    of.as_struct().column_by_name(name).expect("the checkpoint's schema has it")
}

/// A file with another deletion vector counts as another file.
fn file_key(action: &ArrayRef, row: usize) -> String {
    let text = |of, name| field(of, name).as_string::<i32>().value(row);
    let mut key = percent_decode_str(text(action, "path")).decode_utf8_lossy().into_owned();
    let vector = field(action, "deletionVector");
    if vector.is_valid(row) {
        let offset = field(vector, "offset").as_primitive::<Int32Type>();
        let offset = offset.is_valid(row).then(|| offset.value(row));
        key += &format!("\0{}{}@{offset:?}", text(vector, "storageType"), text(vector, "pathOrInlineDv"));
    }
    key
}
