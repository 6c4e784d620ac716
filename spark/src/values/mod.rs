//! What Spark makes of values as a query runs.

pub mod cast;
pub mod json;
pub mod lists;
pub mod number;
pub mod number_format;
pub mod ordered;
pub mod regex;
pub mod text;
pub mod time;
pub mod time_pattern;

use datafusion::common::{Result, exec_err};

/// No value may take more bytes, or have more items.
const LARGEST: usize = weir_crds::memory::MAX_RECORD_BYTES;

/// An argument that is a text in a language of its own. A literal one is checked with the job.
pub trait Language: Sized + 'static {
    fn parse(text: &str) -> Result<Self>;
}

/// Call it before a value is made whose size follows from a row's numbers.
pub fn check_size(size: usize) -> Result<usize> {
    if size > LARGEST {
        return exec_err!(
            "a value would have {size} bytes or items, and may have {LARGEST}; limit the count with least()"
        );
    }
    Ok(size)
}
