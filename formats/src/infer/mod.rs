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
use crate::{kinds, names};

#[derive(Debug)]
pub struct Guess {
    pub format: SourceFormat,
    pub columns: Vec<Column>,
    pub csv: Option<CsvOptions>,
    pub unit: Option<TimestampUnit>,
    /// For `timestamps.pattern`.
    pub pattern: Option<String>,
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
            pattern: None,
            changes: None,
            key: Vec::new(),
            has_bad_records: false,
            notes: Vec::new(),
        }
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// Takes the columns of several files or versions of a schema.
    fn merge(&mut self, versions: impl IntoIterator<Item = Vec<Column>>) {
        let mut clashing = Vec::new();
        for column in versions.into_iter().flatten() {
            match self.columns.iter_mut().find(|known| known.name == column.name) {
                _ if clashing.contains(&column.name) => {}
                None => self.columns.push(column),
                Some(known) if let Some(kind) = kinds::common(&known.kind, &column.kind) => known.kind = kind,
                Some(known) => {
                    let (name, kind) = (names::show(&known.name), &known.kind);
                    self.notes.push(format!("{name} is {kind}, and elsewhere {}, so it is left out", column.kind));
                    clashing.push(column.name);
                }
            }
        }
        self.columns.retain(|column| !clashing.contains(&column.name));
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
