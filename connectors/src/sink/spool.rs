//! Sorts rows into numbered groups, in memory and then in one file on the executor's volume.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use datafusion::arrow::{array::RecordBatch, compute::interleave_record_batch};
use weir_protocol::{Result, block, envelope::Kind, local};

/// A batch's rows, by group.
pub(crate) type Groups = BTreeMap<usize, Vec<u32>>;

pub(crate) struct RowSpool {
    folder: PathBuf,
    most_bytes: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    file: Option<File>,
    file_bytes: u64,
    groups: BTreeMap<usize, Group>,
}

#[derive(Default)]
struct Group {
    spilled: Vec<Range<u64>>,
    /// A batch's place, and a row's in it.
    held: Vec<(usize, usize)>,
}

impl RowSpool {
    pub fn new(folder: &Path, most_bytes: usize) -> Self {
        let (held, groups) = Default::default();
        Self { folder: folder.to_owned(), most_bytes, held, held_bytes: 0, file: None, file_bytes: 0, groups }
    }

    /// All batches must have the same columns.
    pub fn add(&mut self, batch: &RecordBatch, groups: Groups) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        if self.held_bytes >= self.most_bytes {
            self.spill()?;
        }
        for (group, rows) in groups {
            self.held_bytes += rows.len() * size_of::<(usize, usize)>();
            self.groups.entry(group).or_default().held.extend(rows.iter().map(|row| (self.held.len(), *row as usize)));
        }
        self.held_bytes += block::size_of_rows(batch);
        self.held.push(batch.clone());
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.folder)?),
        };
        for group in self.groups.values_mut().filter(|group| !group.held.is_empty()) {
            let chunk = block::encode_rows(&[gather(&self.held, &std::mem::take(&mut group.held))?])?;
            file.write_all(&chunk)?;
            let start = self.file_bytes;
            self.file_bytes += chunk.len() as u64;
            group.spilled.push(start..self.file_bytes);
        }
        self.held.clear();
        self.held_bytes = 0;
        Ok(())
    }

    pub fn groups(&self) -> impl Iterator<Item = usize> {
        self.groups.keys().copied()
    }

    /// In the order in which they were added.
    pub fn rows(&self, group: usize) -> impl DoubleEndedIterator<Item = Result<RecordBatch>> {
        let Group { spilled, held } = &self.groups[&group];
        let held = std::iter::once(held).filter(|held| !held.is_empty()).map(|held| gather(&self.held, held));
        spilled.iter().map(|range| self.read(range)).chain(held)
    }

    fn read(&self, range: &Range<u64>) -> Result<RecordBatch> {
        let mut chunk = vec![0; (range.end - range.start) as usize];
        self.file.iter().try_for_each(|file| file.read_exact_at(&mut chunk, range.start))?;
        let batch = block::decode(Kind::Rows, &chunk.into()).ok().and_then(|mut batches| batches.pop());
        batch.ok_or_else(|| local!("a temporary file in {} is damaged", self.folder.display()))
    }
}

/// It looks only at the batches that have one of the rows, since a group may be in few of very many.
fn gather(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    let runs = || rows.chunk_by(|one, next| one.0 == next.0);
    let used: Vec<&RecordBatch> = runs().map(|run| &batches[run[0].0]).collect();
    let rows: Vec<_> = runs().zip(0..).flat_map(|(run, place)| run.iter().map(move |(_, row)| (place, *row))).collect();
    Ok(interleave_record_batch(&used, &rows)?)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::{
        array::{ArrayRef, AsArray, UInt32Array},
        datatypes::UInt32Type,
    };

    use super::*;

    #[test]
    fn each_group_comes_back_whole_and_in_order_whatever_was_spilled() {
        let mut random = fastrand::Rng::with_seed(3);
        let folder = tempfile::tempdir().unwrap();
        for most_bytes in [1, 2_000, usize::MAX] {
            let mut spool = RowSpool::new(folder.path(), most_bytes);
            let mut expected = Groups::new();
            for first in (0..1_000).step_by(20) {
                let ids: ArrayRef = Arc::new(UInt32Array::from_iter_values(first..first + 20));
                let mut groups = Groups::new();
                for row in 0..20 {
                    let group = random.usize(..30);
                    groups.entry(group).or_default().push(row);
                    expected.entry(group).or_default().push(first + row);
                }
                spool.add(&RecordBatch::try_from_iter([("id", ids)]).unwrap(), groups).unwrap();
            }
            let ids =
                |batch: Result<RecordBatch>| batch.unwrap().column(0).as_primitive::<UInt32Type>().values().to_vec();
            let found: Groups =
                spool.groups().map(|group| (group, spool.rows(group).flat_map(ids).collect())).collect();
            assert_eq!((found, spool.file.is_some()), (expected, most_bytes != usize::MAX));
        }
    }
}
