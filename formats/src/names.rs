//! Matches the names in data with those of a schema: exactly, or else in any case.

const MOST_LISTED: usize = 12;

/// The place of a name among others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Exact(usize),
    OtherCase(usize),
}

#[inline]
pub(crate) fn find<'a>(name: &str, mut others: impl Iterator<Item = &'a str> + Clone) -> Option<Found> {
    match others.clone().position(|other| other == name) {
        Some(place) => Some(Found::Exact(place)),
        None if name.is_ascii() => others.position(|other| other.eq_ignore_ascii_case(name)).map(Found::OtherCase),
        None => others.position(|other| are_alike(name, other)).map(Found::OtherCase),
    }
}

pub(crate) fn are_alike(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

/// A name or a value from the data, as a message has it.
pub(crate) fn show(name: &str) -> String {
    let shown: String = name.chars().take(40).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    format!("`{shown}`")
}

/// Names from the data, in a message of bounded length.
pub(crate) fn list<'a>(mut names: impl Iterator<Item = &'a str>) -> String {
    let listed: Vec<String> = names.by_ref().take(MOST_LISTED).map(show).collect();
    match (listed.len(), names.count()) {
        (0, _) => "no fields".to_owned(),
        (1, _) => format!("the field {}", listed[0]),
        (_, 0) => format!("the fields {}", listed.join(", ")),
        (_, more) => format!("the fields {} and {more} more", listed.join(", ")),
    }
}
