//! Bounds what reading a file takes. Rows can be read a few at a time, but a page is decompressed whole.

use std::{
    collections::BTreeMap,
    io::{Chain, Cursor, Read},
    sync::Arc,
};

use bytes::Bytes;
use datafusion::parquet::{
    arrow::ProjectionMask,
    basic::Type as Physical,
    errors::ParquetError,
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData},
        reader::{ChunkReader, Length},
    },
};
use parking_lot::Mutex;
use weir_protocol::{Error, refused};

/// The mean size of a row's chosen columns, once decoded.
pub(super) fn row_bytes(group: &RowGroupMetaData, chosen: &ProjectionMask) -> u64 {
    let columns = group.columns().iter().enumerate().filter(|(leaf, _)| chosen.leaf_included(*leaf));
    let bytes = columns.fold(0_u64, |sum, (_, column)| sum.saturating_add(decoded_bytes(column)));
    bytes.checked_div(group.num_rows() as u64).unwrap_or(0)
}

/// A dictionary or a run length can make many values of a few bytes.
fn decoded_bytes(column: &ColumnChunkMetaData) -> u64 {
    const LEVEL_BYTES: i64 = 4;
    let width = match column.column_type() {
        Physical::BOOLEAN => 1,
        Physical::INT32 | Physical::FLOAT => 4,
        Physical::INT64 | Physical::DOUBLE => 8,
        Physical::INT96 | Physical::BYTE_ARRAY => 16,
        Physical::FIXED_LEN_BYTE_ARRAY => column.column_descr().type_length().into(),
    };
    column.num_values().saturating_mul(width + LEVEL_BYTES).max(column.uncompressed_size()).max(0) as u64
}

pub(super) fn too_large(budget: u64) -> Error {
    refused!(
        "reading it takes over {} MiB at a time; raise readers.resources.limits.memory, declare fewer of its columns, or \
         write it in smaller row groups",
        budget >> 20
    )
}

/// What the file's reader holds: for each column a dictionary, and one page of data.
pub(super) struct OpenPages {
    pub budget: u64,
    /// By the offset at which one of its chunks begins.
    columns: BTreeMap<u64, usize>,
    held: Mutex<Held>,
}

struct Held {
    by_column: Vec<ColumnPages>,
    bytes: u64,
    has_run_out: bool,
}

#[derive(Clone, Copy, Default)]
struct ColumnPages {
    dictionary: u64,
    data: u64,
}

impl OpenPages {
    pub fn new(file: &ParquetMetaData, budget: u64) -> Self {
        let chunks = file.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
        let start = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let by_column = vec![ColumnPages::default(); file.file_metadata().schema_descr().num_columns()];
        Self {
            budget,
            columns: chunks.map(|(column, chunk)| (start(chunk) as u64, column)).collect(),
            held: Mutex::new(Held { by_column, bytes: 0, has_run_out: false }),
        }
    }

    /// Why the reader has failed, if it was for want of room.
    pub fn refusal(&self) -> Option<Error> {
        self.held.lock().has_run_out.then(|| too_large(self.budget))
    }

    /// Returns whether there is room for the page.
    fn open(&self, offset: u64, page: PageHeader) -> bool {
        let Some((start, column)) = self.columns.range(..=offset).next_back() else { return true };
        let Held { by_column, bytes, has_run_out } = &mut *self.held.lock();
        // The page before it is let go only afterwards.
        *has_run_out |= *bytes + page.bytes > self.budget;
        let Some(pages) = by_column.get_mut(*column) else { return true };
        *bytes -= pages.dictionary + pages.data;
        if offset == *start {
            *pages = ColumnPages::default();
        }
        if page.is_dictionary {
            pages.dictionary = page.bytes;
        } else {
            pages.data = page.bytes;
        }
        *bytes += pages.dictionary + pages.data;
        !*has_run_out
    }
}

#[derive(Clone, Copy)]
struct PageHeader {
    is_dictionary: bool,
    /// Once decompressed.
    bytes: u64,
}

impl PageHeader {
    const READ_BYTES: u64 = 8;

    /// A header begins with two 32-bit fields in Thrift's compact encoding: the page's type, and its size. The library
    /// keeps its own parser private, and reports a header that is none.
    fn parse(head: &[u8]) -> Option<Self> {
        const NEXT_FIELD_IS_I32: u8 = 0x15;
        const DICTIONARY: u8 = 2;
        let [NEXT_FIELD_IS_I32, kind, NEXT_FIELD_IS_I32, size @ ..] = head else { return None };
        let last = size.iter().position(|byte| *byte < 0x80)?;
        let zigzag = size[..=last].iter().rev().fold(0, |bits, byte| bits << 7 | u64::from(byte & 0x7F));
        Some(Self { is_dictionary: kind >> 1 == DICTIONARY, bytes: zigzag >> 1 })
    }
}

/// A file that fails to give a page for which there is no room.
pub(super) struct Metered<F> {
    pub file: F,
    pub pages: Arc<OpenPages>,
}

impl<F: Length> Length for Metered<F> {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl<F: ChunkReader> ChunkReader for Metered<F> {
    type T = Chain<Cursor<Vec<u8>>, F::T>;

    /// Once the footer is known, only the headers of pages are read through this.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let mut rest = self.file.get_read(start)?;
        let mut head = Vec::new();
        rest.by_ref().take(PageHeader::READ_BYTES).read_to_end(&mut head)?;
        if PageHeader::parse(&head).is_some_and(|page| !self.pages.open(start, page)) {
            return Err(ParquetError::General("a page does not fit in memory".to_owned()));
        }
        Ok(Cursor::new(head).chain(rest))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.file.get_bytes(start, length)
    }
}
