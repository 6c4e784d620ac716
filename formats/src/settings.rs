//! How a source or a table says that its data is written.

use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use weir_crds::{CsvOptions, Source, SourceFormat, Table, columns::Column};
use weir_protocol::{Error, Result, refused};

use crate::{changes, column::Builder, folders, folders::FolderValue, records::Declared, times::Times};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub columns: Vec<Column>,
    pub format: Option<SourceFormat>,
    pub csv: CsvOptions,
    pub times: Arc<Times>,
    pub encoding: Declared,
    /// What the folders of one file give to columns, by the columns' names.
    pub folders: Vec<FolderValue>,
}

impl Settings {
    pub fn of_source(source: &Source) -> Result<Self> {
        Ok(Self {
            columns: changes::decoded_columns(source, source.columns().map_err(Error::refused)?),
            format: source.format,
            csv: source.csv.clone().unwrap_or_default(),
            times: Arc::new(Times::new(source.timestamps.as_ref())?),
            encoding: source.encoding.as_deref().map_or(Ok(None), encoding)?,
            folders: Vec::new(),
        })
    }

    pub fn of_table(table: &Table) -> Result<Self> {
        Ok(Self {
            columns: table.columns().map_err(Error::refused)?,
            format: table.format,
            csv: table.csv.clone().unwrap_or_default(),
            times: Arc::new(Times::new(table.timestamps.as_ref())?),
            encoding: table.encoding.as_deref().map_or(Ok(None), encoding)?,
            folders: Vec::new(),
        })
    }

    pub fn for_file(&self, path: &str) -> Self {
        let values = folders::values(path);
        let folders = self.columns.iter().filter(|column| !self.is_line(column)).filter_map(|column| {
            let bytes = folders::value_of(&values, &column.name)?.bytes.clone();
            Some(FolderValue { name: column.name.clone(), bytes })
        });
        Self { folders: folders.collect(), ..self.clone() }
    }

    fn is_line(&self, column: &Column) -> bool {
        self.format == Some(SourceFormat::Text) && column.name == "value"
    }

    pub(crate) fn folder_of(&self, column: &Column) -> Option<&FolderValue> {
        self.folders.iter().find(|folder| folder.name == column.name)
    }

    pub(crate) fn builder(&self, column: &Column) -> Builder {
        Builder { folder: self.folder_of(column).cloned(), ..Builder::new(column, &self.times) }
    }

    pub(crate) fn builders(&self) -> Vec<Builder> {
        self.columns.iter().map(|column| self.builder(column)).collect()
    }

    pub(crate) fn check_text_columns(&self) -> Result<()> {
        match self.columns.iter().find(|column| !self.is_line(column) && self.folder_of(column).is_none()) {
            Some(Column { name, .. }) => Err(refused!(
                "Text gives only `value`, and it lies in no folder `{name}=…`; remove `{name}`, or use Json"
            )),
            None => Ok(()),
        }
    }
}

pub fn encoding(label: &str) -> Result<Declared> {
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok((encoding != UTF_8).then_some(encoding)),
        None => Err(refused!("`{label}` is not a WHATWG label; use one such as windows-1252, shift_jis or gb18030")),
    }
}
