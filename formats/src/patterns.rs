//! Java's date patterns, as chrono's.

use chrono::format::{Item, StrftimeItems};
use weir_protocol::{Result, refused};

/// A pattern with a `%` is chrono's already. A Java letter without an exact match is refused.
pub fn translate(pattern: &str) -> Result<String> {
    if pattern.contains('%') {
        let is_sound = StrftimeItems::new(pattern).all(|item| item != Item::Error);
        return if is_sound { Ok(pattern.to_owned()) } else { Err(refused!("it has an unknown % code")) };
    }
    let mut translated = String::new();
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        if first == '\'' {
            let (quoted, after) = rest[1..].split_once('\'').ok_or_else(|| refused!("a quote is not closed"))?;
            translated += if quoted.is_empty() { "'" } else { quoted };
            // Two quotes inside a quoted text stand for one.
            translated += if !quoted.is_empty() && after.starts_with('\'') { "'" } else { "" };
            rest = after;
            continue;
        }
        let (run, after) = rest.split_at(rest.len() - rest.trim_start_matches(first).len());
        let is_reserved = first.is_ascii_alphabetic() || "[]{}#".contains(first);
        let unmatched =
            || refused!("`{run}` has no exact match here; use letters such as yyyy-MM-dd HH:mm:ss, or % codes");
        translated += if is_reserved { code(run).ok_or_else(unmatched)? } else { run };
        rest = after;
    }
    Ok(translated)
}

fn code(letters: &str) -> Option<&'static str> {
    Some(match letters {
        "y" | "yyyy" => "%Y",
        "yy" => "%y",
        "M" | "L" => "%-m",
        "MM" | "LL" => "%m",
        "MMM" | "LLL" => "%b",
        "MMMM" | "LLLL" => "%B",
        "d" => "%-d",
        "dd" => "%d",
        "D" => "%-j",
        "DDD" => "%j",
        "E" | "EE" | "EEE" => "%a",
        "EEEE" => "%A",
        "H" => "%-H",
        "HH" => "%H",
        "h" => "%-I",
        "hh" => "%I",
        "m" => "%-M",
        "mm" => "%M",
        "s" => "%-S",
        "ss" => "%S",
        "SSS" => "%3f",
        "SSSSSS" => "%6f",
        "SSSSSSSSS" => "%9f",
        "a" => "%p",
        "Z" | "ZZ" | "ZZZ" | "xx" => "%z",
        "xxx" => "%:z",
        _ => return None,
    })
}

/// What to append to a text and to its pattern so that the month, day, hour and minute are all there.
pub fn missing_fields(pattern: &str) -> (String, String) {
    let codes: String =
        pattern.split('%').skip(1).filter_map(|code| code.chars().find(|c| !"-_0.:".contains(*c))).collect();
    let fields =
        [("mbBhjFDvxUWV", " 1", " %m"), ("dejFDvxUWV", " 1", " %d"), ("HkIlRTXr", " 0", " %H"), ("MRTXr", " 0", " %M")];
    let is_missing = |letters: &str| !codes.contains(|code: char| letters.contains(code) || "s+c".contains(code));
    fields.into_iter().filter(|(letters, ..)| is_missing(letters)).map(|(_, value, code)| (value, code)).unzip()
}
