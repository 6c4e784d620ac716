//! Joins chunks into whole files on the executor's disk, so that memory does not grow with a file's size.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    fs::{File, OpenOptions},
    io::{Read, Write},
    path::{Path, PathBuf},
};

use datafusion::parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use tempfile::{NamedTempFile, TempPath};
use weir_protocol::{Error, Result, block, envelope::Kind};

use super::chunks::{EXTENSION, HEADER, PARQUET};
use crate::sink::staged::Pairs;

pub(super) struct Spool {
    scratch: PathBuf,
    folders: BTreeMap<String, Folder>,
}

/// The chunks of one output folder. Its file is opened only to append, since there may be thousands.
pub(super) struct Folder {
    name: String,
    extension: String,
    file: TempPath,
    chunk_sizes: Vec<usize>,
}

impl Spool {
    pub fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.to_owned(), folders: BTreeMap::new() }
    }

    pub fn add(&mut self, chunks: &Pairs, notes: &HashMap<String, String>) -> Result<()> {
        for (name, chunk) in chunks.iter() {
            let name = String::from_utf8_lossy(name.unwrap_or_default()).into_owned();
            let chunk = chunk.unwrap_or_default();
            let folder = match self.folders.entry(name.clone()) {
                Entry::Occupied(folder) => folder.into_mut(),
                Entry::Vacant(vacant) => {
                    let mut file = NamedTempFile::new_in(&self.scratch)?;
                    file.write_all(notes.get(HEADER).map_or(&[], String::as_bytes))?;
                    let extension = notes.get(EXTENSION).cloned().unwrap_or_default();
                    vacant.insert(Folder { name, extension, file: file.into_temp_path(), chunk_sizes: Vec::new() })
                }
            };
            OpenOptions::new().append(true).open(&folder.file)?.write_all(chunk)?;
            folder.chunk_sizes.push(chunk.len());
        }
        Ok(())
    }

    pub fn largest_folder_bytes(&self) -> usize {
        self.folders.values().map(|folder| folder.chunk_sizes.iter().sum()).max().unwrap_or(0)
    }

    pub fn into_folders(self) -> impl Iterator<Item = Folder> {
        self.folders.into_values()
    }
}

impl Folder {
    pub fn file_name(&self, stem: &str) -> String {
        format!("{}{stem}.{}", self.name, self.extension)
    }

    /// The finished file. A Parquet row group holds about `buffer` bytes.
    pub fn build(self, buffer: usize) -> Result<TempPath> {
        if self.extension != PARQUET {
            return Ok(self.file);
        }
        let parquet = NamedTempFile::new_in(self.file.parent().unwrap_or(Path::new(".")))?;
        let mut chunks = File::open(&self.file)?;
        let mut writer = None;
        for size in &self.chunk_sizes {
            let mut chunk = vec![0; *size];
            chunks.read_exact(&mut chunk)?;
            for batch in block::decode(Kind::Rows, &chunk.into()).map_err(Error::local)? {
                let properties = || WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = match &mut writer {
                    Some(writer) => writer,
                    None => writer.insert(
                        ArrowWriter::try_new(parquet.as_file(), batch.schema(), Some(properties()))
                            .map_err(Error::local)?,
                    ),
                };
                writer.write(&batch).map_err(Error::local)?;
                if writer.memory_size() > 2 * buffer {
                    writer.flush().map_err(Error::local)?;
                }
            }
        }
        writer.map(ArrowWriter::close).transpose().map_err(Error::local)?;
        Ok(parquet.into_temp_path())
    }
}
