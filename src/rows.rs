//! Prints a command's rows, as a table or as JSON lines.

use datafusion::arrow::array::RecordBatch;
use weir_crds::SinkFormat;
use weir_formats::encode;

use crate::{log, print};

/// A table is held in memory until its widths are known.
const MOST_IN_TABLE: usize = 10_000;

pub struct Printer {
    is_json: bool,
    gathered: Vec<RecordBatch>,
    pub count: usize,
}

impl Printer {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, gathered: Vec::new(), count: 0 }
    }

    pub fn add(&mut self, rows: RecordBatch) -> anyhow::Result<()> {
        let room = MOST_IN_TABLE.saturating_sub(self.count);
        self.count += rows.num_rows();
        if self.is_json {
            return print(&String::from_utf8(encode::lines(&encode::records(SinkFormat::Json, &rows)?))?);
        }
        self.gathered.extend((room > 0).then(|| rows.slice(0, rows.num_rows().min(room))));
        Ok(())
    }

    pub fn finish(self) -> anyhow::Result<()> {
        if !self.gathered.is_empty() {
            print(&format!("{}\n", encode::table(&self.gathered)?))?;
        }
        if !self.is_json && self.count > MOST_IN_TABLE {
            log::note(&format!("these are the first {MOST_IN_TABLE} of {} rows; --json prints all", self.count));
        }
        Ok(())
    }
}
