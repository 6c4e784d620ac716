//! Bounds what records grow to when they are decoded. The two bytes `{}` are a null for every field of a struct.

use weir_crds::{columns::Kind, memory::DEFAULT_EXECUTOR_BYTES};
use weir_protocol::{Result, bad_row, out_of_memory};

/// Counts only what values take whatever their text. The text is no larger than its record.
#[derive(Debug)]
pub(crate) struct Room {
    most: usize,
    of_record: usize,
    of_earlier: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self::new(DEFAULT_EXECUTOR_BYTES as usize / 8)
    }
}

impl Room {
    pub fn new(most: usize) -> Self {
        Self { most, of_record: 0, of_earlier: 0 }
    }

    /// For an item of a list or a map.
    pub fn take(&mut self, bytes: usize) -> Result<()> {
        self.of_record += bytes;
        if self.of_record <= self.most {
            return Ok(());
        }
        Err(bad_row!(
            "it takes over {} MiB once decoded; declare fewer fields in its arrays, or raise readers.resources.limits.memory",
            self.most >> 20
        ))
    }

    pub fn forget_record(&mut self) {
        self.of_record = 0;
    }

    /// Ends a record of a block, all of whose rows are in memory together. `width` is that of its row.
    #[inline]
    pub fn keep_record(&mut self, width: usize) -> Result<()> {
        let is_first = self.of_earlier == 0;
        self.of_earlier += std::mem::take(&mut self.of_record) + width;
        if self.of_earlier <= self.most || is_first {
            return Ok(());
        }
        Err(out_of_memory!(
            "a block of its records takes over {} MiB once decoded; raise readers.resources.limits.memory",
            self.most >> 20
        ))
    }
}

/// What a value takes in its builder, even if it is null.
pub(crate) fn width(kind: &Kind) -> usize {
    1 + match kind {
        Kind::Boolean => 1,
        Kind::String | Kind::Binary | Kind::Array(_) | Kind::Map(..) => 4,
        Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::BigInt | Kind::Date | Kind::Timestamp => 8,
        Kind::Float | Kind::Double => 8,
        Kind::Decimal { .. } => 16,
        Kind::Struct(fields) => fields.iter().map(|field| width(&field.kind)).sum(),
    }
}
