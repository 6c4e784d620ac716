//! Builds whole files on the executor's disk, so that memory does not grow with a file's size.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    fs::OpenOptions,
    io::Write,
    path::{Path, PathBuf},
};

use datafusion::{arrow::array::RecordBatch, parquet::basic::Compression};
use tempfile::{NamedTempFile, TempPath};
use weir_protocol::{Error, Result, block, envelope::Kind};

use super::chunks::{self, EXTENSION, HEADER, PARQUET, PARTITION_BY};
use crate::sink::{
    parquet::{Options, ParquetFiles},
    staged::Pairs,
};

pub(super) struct Spool {
    scratch: PathBuf,
    /// By folder. Each is opened only to append, since there may be thousands.
    texts: BTreeMap<String, LocalFile>,
    parquet: ParquetFiles,
    /// The number by which `parquet` knows each folder.
    parquet_folders: HashMap<String, usize>,
}

pub(super) struct LocalFile {
    pub folder: String,
    pub extension: String,
    pub path: TempPath,
    pub bytes: u64,
}

impl Spool {
    pub fn new(scratch: &Path, buffer: usize) -> Self {
        let options =
            Options { compression: Compression::SNAPPY, buffer, largest_file: usize::MAX, has_arrow_schema: true };
        let parquet = ParquetFiles::new(scratch, options);
        Self { scratch: scratch.to_owned(), texts: BTreeMap::new(), parquet, parquet_folders: HashMap::new() }
    }

    pub fn add_staged(&mut self, batch: &RecordBatch) -> Result<()> {
        let notes = batch.schema_ref().metadata();
        match notes.get(PARTITION_BY) {
            Some(names) => self.add_rows(batch, &serde_json::from_str::<Vec<String>>(names).map_err(Error::data_loss)?),
            None => self.add_chunks(&Pairs::from_rows(batch)?, notes),
        }
    }

    pub fn add_rows(&mut self, rows: &RecordBatch, partition_by: &[String]) -> Result<()> {
        self.add_parquet(&chunks::contents(rows, partition_by)?, chunks::folders(rows, partition_by)?)
    }

    fn add_parquet(&mut self, contents: &RecordBatch, folders: BTreeMap<String, Vec<u32>>) -> Result<()> {
        let numbered = folders.into_iter().map(|(folder, rows)| {
            let next = self.parquet_folders.len();
            (*self.parquet_folders.entry(folder).or_insert(next), rows)
        });
        self.parquet.add(contents, numbered.collect())
    }

    pub fn add_chunks(&mut self, chunks: &Pairs, notes: &HashMap<String, String>) -> Result<()> {
        let extension = notes.get(EXTENSION).cloned().unwrap_or_default();
        for (folder, chunk) in chunks.iter() {
            let folder = String::from_utf8_lossy(folder.unwrap_or_default()).into_owned();
            let chunk = chunk.unwrap_or_default();
            // The first release staged Parquet as chunks too, each a file of rows.
            if extension == PARQUET {
                for rows in block::decode(Kind::Rows, &chunk.to_vec().into()).map_err(Error::data_loss)? {
                    self.add_parquet(&rows, [(folder.clone(), (0..rows.num_rows() as u32).collect())].into())?;
                }
                continue;
            }
            let text = match self.texts.entry(folder.clone()) {
                Entry::Occupied(text) => text.into_mut(),
                Entry::Vacant(vacant) => {
                    let mut file = NamedTempFile::new_in(&self.scratch)?;
                    file.write_all(notes.get(HEADER).map_or(&[], String::as_bytes))?;
                    vacant.insert(LocalFile {
                        folder,
                        extension: extension.clone(),
                        path: file.into_temp_path(),
                        bytes: 0,
                    })
                }
            };
            OpenOptions::new().append(true).open(&text.path)?.write_all(chunk)?;
            text.bytes += chunk.len() as u64;
        }
        Ok(())
    }

    /// One for each folder.
    pub fn finish(self) -> Result<Vec<LocalFile>> {
        let mut folders: HashMap<usize, String> =
            self.parquet_folders.into_iter().map(|(folder, number)| (number, folder)).collect();
        let parquet = self.parquet.finish()?.into_iter().map(|built| LocalFile {
            folder: folders.remove(&built.partition).unwrap_or_default(),
            extension: PARQUET.to_owned(),
            path: built.file,
            bytes: built.bytes,
        });
        Ok(self.texts.into_values().chain(parquet).collect())
    }
}
