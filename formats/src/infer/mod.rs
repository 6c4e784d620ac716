//! Works out a source's format and schema from a sample of its data, and notes each guess.

mod debezium;
mod files;
mod json;
mod messages;
mod tables;
mod times;

use weir_crds::{ChangeFormat, CsvOptions, SourceFormat, TimestampUnit, columns::Column};

pub use self::{
    files::{FileSample, of_files},
    messages::{Message, of_messages},
};
use crate::names;

#[derive(Debug)]
pub struct Guess {
    pub format: SourceFormat,
    pub columns: Vec<Column>,
    pub csv: Option<CsvOptions>,
    pub unit: Option<TimestampUnit>,
    pub changes: Option<ChangeFormat>,
    pub key: Vec<String>,
    /// Some of the sample does not decode by this guess.
    pub has_bad_records: bool,
    /// What was seen and what was guessed, for people.
    pub notes: Vec<String>,
}

impl Guess {
    fn new(format: SourceFormat) -> Self {
        Self {
            format,
            columns: Vec::new(),
            csv: None,
            unit: None,
            changes: None,
            key: Vec::new(),
            has_bad_records: false,
            notes: Vec::new(),
        }
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Of several versions of a schema, the first that has a column gives its type.
    fn merge(&mut self, columns: Vec<Column>) {
        for column in columns {
            match self.columns.iter().find(|known| known.name == column.name) {
                None => self.columns.push(column),
                Some(known) if known.kind == column.kind => {}
                Some(known) => {
                    let note = format!("{} is {}, and elsewhere {}", names::show(&known.name), known.kind, column.kind);
                    if !self.notes.contains(&note) {
                        self.note(note);
                    }
                }
            }
        }
    }
}

/// Whether over one byte in a hundred is a control character that no text has.
fn is_binary(bytes: &[u8]) -> bool {
    let is_odd = |byte: &&u8| byte.is_ascii_control() && !byte.is_ascii_whitespace() && **byte != 0x1b;
    bytes.iter().filter(is_odd).count() * 100 > bytes.len()
}

fn first_bytes(bytes: &[u8]) -> String {
    bytes.iter().take(12).map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
