//! Tells the format of files, and has it give their columns.

use std::{
    io::{BufReader, Cursor, Read},
    sync::Arc,
};

use datafusion::parquet::file::reader::ChunkReader;
use weir_crds::{SourceFormat, Timestamps, columns::Column};
use weir_protocol::{Error, ErrorKind, Result, refused};

use super::{Guess, counted, first_bytes, is_binary, tables::Table};
use crate::{
    avro::container::Container, folders, json, names::show, parquet::Parquet, records, records::Declared, rows,
    settings::Settings, times::Times,
};

/// Of the text of all files together.
const SAMPLE_BYTES: u64 = 8 << 20;

pub struct FileSample {
    path: String,
    contents: Contents,
}

enum Contents {
    Empty,
    /// A file that has a schema of its own.
    Declared(SourceFormat, Vec<Column>),
    /// Whole lines of UTF-8.
    Lines(Vec<u8>),
}

impl FileSample {
    /// It is one of so many `files`.
    pub fn take<F>(path: &str, file: F, encoding: Declared, files: usize) -> Result<Self>
    where
        F: Read + ChunkReader + Clone + 'static,
    {
        let read = || {
            Ok(match &records::peek(file.clone(), 4)?.0[..] {
                b"PAR1" => Contents::Declared(SourceFormat::Parquet, Parquet::open(file, u64::MAX)?.columns()),
                b"Obj\x01" => {
                    Contents::Declared(SourceFormat::Avro, Container::open(BufReader::new(file), 0)?.columns())
                }
                _ => lines_of(file, encoding, SAMPLE_BYTES / files as u64)?,
            })
        };
        Ok(Self { path: path.to_owned(), contents: read().map_err(|error: Error| error.within(path))? })
    }

    fn lines(&self) -> &[u8] {
        if let Contents::Lines(lines) = &self.contents { lines } else { &[] }
    }

    fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.lines().split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty())
    }

    fn is_named(&self, extensions: &[&str]) -> bool {
        let name = self.path.rsplit('/').next().unwrap_or_default().to_lowercase();
        name.split('.').skip(1).any(|part| extensions.contains(&part))
    }

    fn table(&self) -> Option<Table> {
        Table::of(self.lines(), self.is_named(&["csv", "tsv"])).filter(|_| !self.is_named(&["log"]))
    }

    fn format(&self) -> SourceFormat {
        let objects = self.records().filter(|line| line.starts_with(b"{")).count();
        match &self.contents {
            Contents::Declared(format, _) => *format,
            _ if objects * 2 >= self.records().count() => SourceFormat::Json,
            _ if self.table().is_some() => SourceFormat::Csv,
            _ => SourceFormat::Text,
        }
    }
}

fn lines_of(file: impl Read + Send + 'static, encoding: Declared, most: u64) -> Result<Contents> {
    let (text, encoding) = records::open(file, encoding)?;
    let (sample, _) = records::peek(text, most)?;
    let is_cut = sample.len() as u64 == most;
    let lines = records::whole_lines(&sample, is_cut);
    if is_binary(lines) {
        if lines.starts_with(b"BZh") {
            return Err(refused!("it is compressed with bzip2; unpack it, or use gzip or zstd"));
        }
        return Err(refused!("it is binary, and neither Parquet nor Avro; it begins with {}", first_bytes(lines)));
    }
    let lines = records::to_utf8(lines, encoding)?;
    if let Err(error) = std::str::from_utf8(&lines) {
        let line = 1 + memchr::memchr_iter(b'\n', &lines[..error.valid_up_to()]).count();
        return Err(refused!("its line {line} is not UTF-8; name its encoding, as in --encoding windows-1252"));
    }
    json::check_lines(&lines, is_cut)?;
    let text = lines.trim_ascii();
    if text.starts_with(b"[{") {
        return Err(refused!("it is a JSON array; write an object on each line, as `jq -c '.[]'` does"));
    }
    Ok(if text.is_empty() { Contents::Empty } else { Contents::Lines(lines.into_owned()) })
}

pub fn of_files(mut files: Vec<FileSample>) -> Result<Guess> {
    files.retain(|file| !matches!(file.contents, Contents::Empty));
    let first = files.first().ok_or_else(|| refused!("it is empty; there must be a record to go by"))?;
    let mut guess = Guess::new(first.format());
    if let Some(other) = files.iter().find(|file| file.format() != guess.format) {
        return Err(refused!(
            "{} is {:?}, and {} is {:?}; choose the files of one format with a glob, as in 'folder/*.json'",
            first.path,
            guess.format,
            other.path,
            other.format()
        ));
    }
    let records: Vec<&[u8]> = files.iter().flat_map(FileSample::records).collect();
    match guess.format {
        SourceFormat::Json => {
            guess.note(format!("the format is JSON, by {}", counted(records.len(), "line")));
            guess.read_json(&records, &[]);
        }
        SourceFormat::Csv => guess.read_tables(&Vec::from_iter(files.iter().filter_map(FileSample::table))),
        SourceFormat::Text => {
            guess.note(format!(
                "the format is neither JSON nor CSV, by {}, so each is the column `value`",
                counted(records.len(), "line")
            ));
            guess.columns = vec![Column::new("value", weir_crds::columns::Kind::String)];
        }
        format => guess.note(format!("the schema is the one in {}", counted(files.len(), &format!("{format:?} file")))),
    }
    guess.merge(files.iter().rev().filter_map(|file| match &file.contents {
        Contents::Declared(_, columns) => Some(columns.clone()),
        Contents::Empty | Contents::Lines(_) => None,
    }));
    if guess.columns.is_empty() {
        return Err(refused!("no record has a field that could be a column; {}", guess.notes.join("; ")));
    }
    guess.add_folders(&files);
    if guess.format == SourceFormat::Csv {
        files.iter().try_for_each(|file| guess.try_on(file))?;
    }
    Ok(guess)
}

impl Guess {
    fn add_folders(&mut self, files: &[FileSample]) {
        let folders: Vec<_> = files.iter().map(|file| folders::values(&file.path)).collect();
        for name in folders[0].iter().rev().map(|folder| &folder.name) {
            let of_files: Option<Vec<_>> = folders.iter().map(|values| folders::value_of(values, name)).collect();
            let is_new = !name.is_empty() && self.columns.iter().all(|column| column.name != *name);
            if let Some(of_files) = of_files.filter(|_| is_new) {
                let values = of_files.iter().filter_map(|folder| std::str::from_utf8(folder.bytes.as_ref()?).ok());
                self.note(format!("{} comes from the names of the folders", show(name)));
                let kind = self.kind_of_fields(name, &Vec::from_iter(values), '.', None);
                self.columns.push(Column::new(name, kind));
            }
        }
    }

    /// The job's own reader has the last word on whether the guess fits.
    fn try_on(&mut self, file: &FileSample) -> Result<()> {
        let settings = Settings {
            columns: self.columns.clone(),
            format: Some(self.format),
            csv: self.csv.clone().unwrap_or_default(),
            times: Arc::new(Times::new(Some(&Timestamps {
                unit: self.unit,
                pattern: self.pattern.clone(),
                ..Timestamps::default()
            }))?),
            ..Settings::default()
        };
        match rows::read_text(Cursor::new(file.lines().to_vec()), &settings.for_file(&file.path), |_| Ok(())) {
            Err(error) if error.kind() == ErrorKind::BadRow => {
                self.has_bad_records = true;
                self.note(error.within(&file.path).to_string());
                Ok(())
            }
            read => read.map(drop).map_err(|error| error.within(&file.path)),
        }
    }
}
