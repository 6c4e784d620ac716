//! Keeps each key's last change in a roll. A commit's deletes reach only the rows of earlier commits.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    path::Path,
};

use datafusion::arrow::{
    array::{BooleanArray, RecordBatch},
    compute::filter_record_batch,
    row::{RowConverter, Rows, SortField},
};
use weir_protocol::Result;

use crate::sink::spool::{Groups, RowSpool};

/// Keys are hashed into buckets, and only one bucket's are in memory at a time.
pub(super) struct LastChanges {
    key: Vec<usize>,
    buckets: u64,
    hasher: RandomState,
    spool: RowSpool,
}

impl LastChanges {
    /// `bytes` is the size of all that will be added.
    pub fn new(key: Vec<usize>, folder: &Path, buffer: usize, bytes: u64) -> Self {
        // A narrow key takes several times its size in a set.
        let buckets = (4 * bytes).div_ceil(buffer as u64).max(1);
        Self { key, buckets, hasher: RandomState::new(), spool: RowSpool::new(folder, buffer) }
    }

    fn keys(&self, batch: &RecordBatch) -> Result<Rows> {
        let keys = batch.project(&self.key)?;
        let fields = keys.columns().iter().map(|column| SortField::new(column.data_type().clone()));
        Ok(RowConverter::new(fields.collect())?.convert_columns(keys.columns())?)
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut buckets = Groups::new();
        for (key, row) in self.keys(batch)?.iter().zip(0..) {
            buckets.entry((self.hasher.hash_one(key.data()) % self.buckets) as usize).or_default().push(row);
        }
        self.spool.add(batch, buckets)
    }

    pub fn finish(self, mut take: impl FnMut(&RecordBatch) -> Result<()>) -> Result<()> {
        for bucket in self.spool.groups() {
            let mut seen: HashSet<Box<[u8]>> = HashSet::new();
            for batch in self.spool.rows(bucket).rev() {
                let batch = batch?;
                let mut is_last: Vec<bool> =
                    self.keys(&batch)?.iter().rev().map(|key| seen.insert(key.data().into())).collect();
                is_last.reverse();
                take(&filter_record_batch(&batch, &BooleanArray::from(is_last))?)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, sync::Arc};

    use datafusion::arrow::{
        array::{ArrayRef, AsArray, Int32Array},
        datatypes::Int32Type,
    };

    use super::*;

    #[test]
    fn each_key_comes_once_with_its_last_row_and_null_is_a_key() {
        let mut random = fastrand::Rng::with_seed(5);
        let folder = tempfile::tempdir().unwrap();
        for buffer in [500, 1 << 20] {
            let mut changes = LastChanges::new(vec![0], folder.path(), buffer, 8_000);
            let mut expected = BTreeMap::new();
            for first in (0..1_000).step_by(25) {
                let keys: Int32Array = (0..25).map(|_| Some(random.i32(0..90)).filter(|key| *key > 0)).collect();
                expected.extend(keys.iter().zip(first..));
                let values: ArrayRef = Arc::new(Int32Array::from_iter_values(first..first + 25));
                let columns = [("key", Arc::new(keys) as ArrayRef, true), ("value", values, true)];
                changes.add(&RecordBatch::try_from_iter_with_nullable(columns).unwrap()).unwrap();
            }
            let mut found = Vec::new();
            let take = |batch: &RecordBatch| {
                let [keys, values] = [0, 1].map(|place| batch.column(place).as_primitive::<Int32Type>());
                found.extend(keys.iter().zip(values.values().iter().copied()));
                Ok(())
            };
            changes.finish(take).unwrap();
            found.sort();
            assert_eq!(found, expected.into_iter().collect::<Vec<_>>());
        }
    }
}
