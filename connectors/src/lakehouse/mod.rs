//! What the sinks for Delta and Iceberg tables share.
//!
//! 1. Each batch's rows are checked against the table, and staged.
//! 2. At a roll, one executor writes them as Parquet files into the table's folder, and stores their list in the
//!    checkpoint. If several try, the first list to be stored counts.
//! 3. One executor commits the lists in order. Each commit also moves a marker in the table, and is made only on top of
//!    the version whose marker it has read.
//!
//! A format implements [`Table`] and [`Version`].

mod binding;
pub(crate) mod claims;
pub(crate) mod columns;
mod fit;
pub(crate) mod partitions;
mod roll;
mod sink;
mod upserts;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::datatypes::{DataType, Fields, Schema},
    parquet::basic::Compression,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weir_checkpoint::{
    commit::{Order, RollPolicy},
    store::Store,
};
use weir_crds::{ByteSize, Span};
use weir_protocol::{Result, refused};

use self::{claims::Claims, fit::Fit, partitions::PartitionField};
pub(crate) use self::{fit::key_column, sink::TableSink};
use crate::sink::statistics::{Literal, Statistics};

/// The table's property that bounds its history by a number of commits. A table that weir creates has it.
pub(crate) const MOST_COMMITS: &str = "weir.history.max-commits";
pub(crate) const DEFAULT_MOST_COMMITS: &str = "1000";

/// A change that loses against another writer's is no error. The caller loads the table again to see what has happened.
#[async_trait]
pub(crate) trait Table: Send + Sync {
    /// For messages.
    fn name(&self) -> String;

    /// Means the same table from any process.
    fn address(&self) -> String;

    /// As the manifest asks for it.
    fn partitioning(&self) -> Result<Vec<PartitionField>>;

    /// `None` if there is no such table.
    async fn load(&self) -> Result<Option<Box<dyn Version>>>;

    async fn create(&self, columns: &Fields) -> Result<()>;
}

/// The table at one moment. A change takes effect only if the table is still that.
#[async_trait]
pub(crate) trait Version: Send + Sync {
    /// It differs for a table that is dropped and recreated.
    fn id(&self) -> &str;

    /// Fails if the table has a feature that weir cannot honour.
    fn definition(&self) -> Result<Definition>;

    fn marker(&self, writer: &str) -> Option<Marker>;

    /// Adds those that the table lacks, at any depth.
    async fn add_columns(&self, columns: &Fields) -> Result<()>;

    async fn commit(&self, writer: &str, sequence: u64, files: &Written, claims: &Claims) -> Result<()>;

    /// Upkeep that is no part of a commit. `folder` is for temporary files.
    async fn tidy(&self, _folder: &Path) -> Result<()> {
        Ok(())
    }
}

/// A writer's last commit.
pub(crate) struct Marker {
    pub sequence: u64,
    /// The claim on that commit's metadata files.
    pub claim: Option<String>,
}

/// What a writer has to know of a table.
#[derive(Clone)]
pub(crate) struct Definition {
    pub columns: Fields,
    pub partitioning: Vec<PartitionField>,
    /// Iceberg's id of that partitioning.
    pub spec_id: i64,
    /// The table's folder, as its metadata spells it, and the store there.
    pub location: String,
    pub store: Arc<dyn Store>,
    /// Within that. It is empty, or ends in `/`.
    pub data_folder: String,
    pub compression: Compression,
    pub files_have_partition_columns: bool,
    /// Names that no column may have.
    pub reserved: &'static [&'static str],
    /// Why the format cannot hold a partition's value, if it cannot.
    pub partition_fault: fn(&Literal, &DataType) -> Option<&'static str>,
}

/// The files of one roll. A staged file holds it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Written {
    pub table_id: String,
    pub location: String,
    pub spec_id: i64,
    pub partitioning: Vec<PartitionField>,
    /// The table's columns that the rows have. They are the schema of that staged file.
    #[serde(skip)]
    pub columns: Fields,
    /// The places of the columns that `deletes` have.
    pub key: Vec<usize>,
    pub data: Vec<DataFile>,
    pub deletes: Vec<DataFile>,
    claim: String,
    rejected: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DataFile {
    /// Within the table's folder.
    pub path: String,
    pub bytes: u64,
    pub rows: u64,
    pub partition: Vec<Option<Literal>>,
    /// By leaf of the file's columns.
    pub statistics: Vec<Statistics>,
}

pub(crate) fn roll_policy(sink: &weir_crds::Sink, interval: Span, size: ByteSize) -> RollPolicy {
    let connector = sink.connector.kind().to_owned();
    RollPolicy { connector, interval: interval.into(), size: size.0, order: Order::Table, stages_rows: true }
}

/// Fails unless the table is absent, or takes rows of these columns. It changes nothing.
pub(crate) async fn reach(table: &dyn Table, stream: &Schema, key: &[String]) -> Result<()> {
    let check = async {
        let Some(version) = table.load().await? else { return Ok(()) };
        Fit::new(table, version.definition()?, &columns::of_stream(stream.fields())?, key).map(drop)
    };
    check.await.map_err(|error: weir_protocol::Error| error.within(table.name()))
}

/// A property that must be a number, if the table has it.
pub(crate) fn number_in(properties: &Value, name: &str) -> Result<Option<u64>> {
    let parse = |text: &str| text.parse().map_err(|_| refused!("its property {name} is no whole number; correct it"));
    properties[name].as_str().map(parse).transpose()
}

pub(crate) fn switch_in(properties: &Value, name: &str) -> Option<bool> {
    properties[name].as_str().map(|text| text.eq_ignore_ascii_case("true"))
}

/// The items of a JSON array. Anything else has none.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
