//! Words the errors of DataFusion's kernels for the user.
//!
//! Most of those are of one type, and differ only in their text. So this is the one place that reads a message, and
//! all that it decides is what another message says, and that memory has run out.

use weir_protocol::{Error, ErrorKind, out_of_memory};

/// Begins the messages of weir's own checks, which name their way out.
const OVERFLOW: &str = "overflow: ";

/// Whether two runs have failed for the same reason, though perhaps on different rows.
pub(super) fn are_alike(one: &Error, other: &Error) -> bool {
    let first_words = |error: &Error| -> String {
        error.to_string().chars().take_while(|letter| letter.is_alphabetic() || *letter == ' ').collect()
    };
    first_words(one) == first_words(other)
}

/// For an error that no guard has caught.
pub(super) fn for_query(error: Error) -> Error {
    let message = error.to_string().to_lowercase();
    if error.kind() == ErrorKind::OutOfMemory || mentions(&message, &["resources exhausted", "not enough memory"]) {
        let message = error.to_string();
        return out_of_memory!("{message}; raise readers.resources.limits.memory, or add readers");
    }
    if error.kind() == ErrorKind::BadRow {
        return error.reword(|message| format!("{message}{}. No single row was found to blame", way_out(message)));
    }
    error
}

/// The cause alone, for a letter, and for a step that stores rows: most other edits would change what it stores.
pub fn without_way_out(error: &Error) -> String {
    let message = error.to_string();
    match message.rsplit_once("; CAST a value to ") {
        Some((cause, _)) if message.starts_with(OVERFLOW) => cause.to_owned(),
        _ => message,
    }
}

pub fn with_way_out(error: &Error) -> String {
    let message = error.to_string();
    format!("{message}{}", way_out(&message))
}

fn way_out(message: &str) -> &'static str {
    let message = message.to_lowercase();
    if mentions(&message, &["divide by zero"]) {
        ": a divisor is 0; write x / nullif(y, 0) to get null for it, as try_cast does for a bad cast"
    } else if message.starts_with(OVERFLOW) || message.contains("; use try_") {
        ""
    } else if mentions(&message, &["cast", "pars"]) {
        "; use try_cast to get null for such values, or filter them out"
    } else if mentions(&message, &["overflow"]) {
        "; CAST a value to a wider type first, or filter such rows out"
    } else {
        ""
    }
}

fn mentions(message: &str, words: &[&str]) -> bool {
    words.iter().any(|word| message.contains(word))
}
