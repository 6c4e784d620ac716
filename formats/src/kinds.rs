//! The types that weir gives to values whose schema it works out itself.

use weir_crds::columns::{Column, Kind};

/// A value that is nested deeper is read as its JSON.
pub(crate) const DEEPEST: usize = 12;
/// Types may name each other so often that their columns would have no end.
pub(crate) const MOST_COLUMNS: usize = 5_000;

/// Without a field, or with too many digits, a value can still be read as text.
pub(crate) fn struct_of(fields: Vec<Column>) -> Kind {
    if fields.is_empty() { Kind::String } else { Kind::Struct(fields) }
}

pub(crate) fn decimal_of(precision: u64, scale: u64) -> Kind {
    match (1..=38).contains(&precision) && scale <= precision {
        true => Kind::Decimal { precision: precision as u8, scale: scale as u8 },
        false => Kind::String,
    }
}
