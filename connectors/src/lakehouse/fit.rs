//! How one stream goes into one table, and the check of its rows.

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch},
    compute::{filter_record_batch, not},
    datatypes::{DataType, Fields},
    error::ArrowError,
};
use weir_formats::{changes::DELETED, types::sql_type};
use weir_protocol::{Result, refused};

use super::{
    Definition, Table, columns,
    partitions::{self, PartitionField},
};

pub(super) struct Fit {
    pub table: Definition,
    /// The table's columns for the stream's.
    pub columns: Fields,
    /// Those of them that the table does not have yet.
    pub missing: Vec<String>,
    /// The places of the key's columns, and of each partition field's.
    pub key: Vec<usize>,
    sources: Vec<usize>,
}

/// Rows as the table takes them.
pub(super) struct Rows {
    pub rows: RecordBatch,
    /// By partition field.
    pub partition: Vec<ArrayRef>,
}

impl Fit {
    pub fn new(table: &dyn Table, definition: Definition, stream: &Fields, key: &[String]) -> Result<Self> {
        let (wanted, own) = (table.partitioning()?, &definition.partitioning);
        let is_alike = wanted.len() == own.len() && wanted.iter().zip(own).all(|(wanted, own)| wanted.is_like(own));
        if !wanted.is_empty() && !is_alike {
            let own = own.iter().map(PartitionField::to_string).collect::<Vec<_>>().join(", ");
            return Err(refused!(
                "it is partitioned by [{own}]; give partitionBy that, or remove it to follow the table"
            ));
        }
        let mut missing = Vec::new();
        let columns = columns::fit(stream, &definition.columns, "", &mut missing)?;
        let sources: Vec<usize> = own.iter().map(|field| Ok(field.resolve(&columns)?.0)).collect::<Result<_>>()?;
        if !definition.files_have_partition_columns && sources.len() >= columns.len() {
            return Err(refused!("the stream has only its partition columns; select one more for the files"));
        }
        // Were it added, the rows so far would have no key, and stay beside those that should replace them.
        if let Some(name) = key.iter().find(|name| columns::find_field(&definition.columns, name).is_none()) {
            return Err(refused!(
                "it has no column `{name}`, which upsertKey names; use the table's name, or add it there"
            ));
        }
        if let Some(name) = definition.reserved.iter().find(|name| columns::find_field(stream, name).is_some()) {
            return Err(refused!("it keeps the name `{name}` for its change data feed; rename that column with AS"));
        }
        let key = key.iter().map(|name| key_column(&columns, name)).collect::<Result<_>>()?;
        Ok(Self { table: definition, columns, missing, key, sources })
    }

    /// The columns of a data file.
    pub fn contents(&self, rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let is_kept = |place: &usize| self.table.files_have_partition_columns || !self.sources.contains(place);
        rows.project(&(0..rows.num_columns()).filter(is_kept).collect::<Vec<_>>())
    }

    /// Of the staged rows, those that are no deletes.
    pub fn live_rows(&self, staged: &RecordBatch) -> Result<Rows, ArrowError> {
        let live = match staged.column_by_name(DELETED).and_then(|deleted| deleted.as_boolean_opt()) {
            Some(deleted) => filter_record_batch(staged, &not(deleted)?)?,
            None => staged.clone(),
        };
        let rows = columns::conform(&live, &self.columns)?;
        let fields = self.table.partitioning.iter().zip(&self.sources);
        let partition = fields.map(|(field, source)| field.values(rows.column(*source))).collect::<Result<_, _>>()?;
        Ok(Rows { rows, partition })
    }

    pub fn keys(&self, staged: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        columns::conform(
            &staged.project(&self.key)?,
            &self.key.iter().map(|place| self.columns[*place].clone()).collect(),
        )
    }

    /// Fails if the table refuses a row. Of a delete, only the key counts.
    pub fn check(&self, staged: &RecordBatch) -> Result<(), ArrowError> {
        if !self.key.is_empty() {
            self.keys(staged)?;
        }
        for (field, values) in self.table.partitioning.iter().zip(self.live_rows(staged)?.partition) {
            for extreme in extremes(&values)? {
                let value = partitions::literal(&values, extreme)?;
                if let Some(fault) = value.and_then(|value| (self.table.partition_fault)(&value, values.data_type())) {
                    return Err(ArrowError::InvalidArgumentError(format!("the partition column `{field}` {fault}")));
                }
            }
        }
        Ok(())
    }
}

/// The rows with the least and the greatest value. What a format cannot hold lies at the ends of a type's range.
fn extremes(values: &ArrayRef) -> Result<Vec<usize>, ArrowError> {
    let compare = datafusion::arrow::array::make_comparator(values, values, Default::default())?;
    let rows = || (0..values.len()).filter(|row| values.is_valid(*row));
    let order = |one: &usize, other: &usize| compare(*one, *other);
    Ok(rows().min_by(order).into_iter().chain(rows().max_by(order)).collect())
}

/// The place of a column that can be part of a key.
pub(crate) fn key_column(columns: &Fields, name: &str) -> Result<usize> {
    let place = columns::find_field(columns, name).ok_or_else(|| refused!("the stream lacks the key `{name}`"))?;
    let data_type: &DataType = columns[place].data_type();
    if data_type.is_nested() || data_type.is_floating() {
        return Err(refused!(
            "`{name}` is {}, which cannot be part of upsertKey; cast it in a step",
            sql_type(data_type)
        ));
    }
    Ok(place)
}
