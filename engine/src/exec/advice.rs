//! Words the errors of DataFusion's kernels for the user.
//!
//! Most of those are of one type, and differ only in their text. So this is the one place that reads a message, and
//! all that it decides is what another message says.

use weir_protocol::{Error, ErrorKind};

/// Whether two runs have failed for the same reason, though perhaps on different rows.
pub(super) fn are_alike(one: &Error, other: &Error) -> bool {
    let first_words = |error: &Error| -> String {
        error.to_string().chars().take_while(|letter| letter.is_alphabetic() || *letter == ' ').collect()
    };
    first_words(one) == first_words(other)
}

pub(super) fn with_way_out(error: Error) -> Error {
    let message = error.to_string().to_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let way_out = if error.kind() == ErrorKind::OutOfMemory || mentions(&["resources exhausted", "not enough memory"]) {
        "; raise readers.resources.limits.memory, or add readers"
    } else if mentions(&["divide by zero"]) {
        ": a divisor is 0; write x / nullif(y, 0) to get null for it, as try_cast does for a bad cast"
    } else if message.starts_with("overflow: ") {
        ""
    } else if mentions(&["cast", "pars"]) {
        "; use try_cast to get null for such values, or filter them out"
    } else if mentions(&["overflow"]) {
        "; CAST a value to a wider type first, or filter such rows out"
    } else {
        ""
    };
    error.reword(|message| format!("{message}{way_out}"))
}
