//! Shows the line of a manifest that a fault is about, and points at the place.

mod folded;
mod tree;

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use serde_saphyr::{Location, Spanned};

pub use self::folded::folded_comments;
use self::tree::Node;
use crate::{Fault, Faults, manifest};

/// A line that has one of these, or lies below one that does, may hold a secret, and is not shown.
const TELLTALES: [&str; 16] = [
    "pass",
    "secret",
    "token",
    "auth:",
    "auth\"",
    "authoriz",
    "credential",
    "_key",
    "-key",
    "key.",
    "jaas",
    "env:",
    "env\"",
    "command",
    "headers",
    "@",
];
/// So much of a long line is shown on each side of the place.
const CONTEXT: usize = 70;

/// How the SQL parser and the planner name a place.
static SQL_PLACE: LazyLock<Regex> = LazyLock::new(|| pattern(r" at Line: (\d+), Column: (\d+)"));
static QUOTED_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"`([^`]+)`|^calls (\w+)"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Adds lines to each fault's message. `origin` names the file that `bytes` are from.
pub fn with_excerpts(mut faults: Faults, bytes: &[u8], origin: &str) -> Faults {
    let Some(text) = manifest::decode(bytes) else { return faults };
    let documents = manifest::yaml::<Spanned<Node>>(&text);
    for fault in &mut faults.0 {
        let place = match &documents {
            Ok(documents) => Place::of(fault, documents, &text),
            Err(error) => error.location().filter(|_| fault.path == origin).and_then(|at| Place::at(at, &text)),
        };
        if let Some(place) = place {
            fault.message = SQL_PLACE.replace(&fault.message, "").into_owned() + &place.excerpt(&text, origin);
        }
    }
    faults
}

/// In bytes of the manifest.
struct Place {
    start: usize,
    /// In characters.
    width: usize,
    /// The SQL or the schema that it lies in. A word there gives no secret away.
    code: Range<usize>,
}

impl Place {
    fn at(location: Location, text: &str) -> Option<Self> {
        let start = offset_of(text, location.line() as usize, location.column() as usize)?;
        let width =
            text[start..].chars().take_while(|letter| !letter.is_whitespace() && !",:]}".contains(*letter)).count();
        Some(Self { start, width, code: 0..0 })
    }

    fn of(fault: &Fault, documents: &[Spanned<Node>], text: &str) -> Option<Self> {
        let found = tree::find(documents, &fault.path)?;
        let is_scalar = matches!(found.value.value, Node::Text(_) | Node::Other);
        let key = found.key.filter(|_| !found.is_exact || !is_scalar || fault.message.starts_with("unknown field"));
        if let Some(key) = key {
            return Self::at(key.defined, text);
        }
        let whole = Self::at(found.value.defined, text)?;
        let is_code = fault.path.ends_with(".sql") || fault.path.ends_with(".schema");
        let Node::Text(value) = &found.value.value else { return Some(whole) };
        let letters =
            written_letters(text, whole.start, value.chars().filter(|letter| !letter.is_whitespace()).count());
        let (Some(first), Some(last), true) = (letters.first(), letters.last(), is_code) else { return Some(whole) };
        let blamed = blamed(&fault.message, value);
        let before = value[..blamed.start].chars().filter(|letter| !letter.is_whitespace()).count();
        Some(Self {
            start: *letters.get(before).unwrap_or(last),
            width: value[blamed].chars().count(),
            code: *first..*last,
        })
    }

    fn excerpt(&self, text: &str, origin: &str) -> String {
        let line_start = text[..self.start].rfind('\n').map_or(0, |end| end + 1);
        let line_end = text[self.start..].find(['\r', '\n']).map_or(text.len(), |end| self.start + end);
        let number = (text[..line_start].matches('\n').count() + 1).to_string();
        let column = text[line_start..self.start].chars().count();
        let margin = " ".repeat(number.len());
        let place = format!("\n {margin}--> {origin}:{number}:{}", column + 1);
        if self.may_show_secret(text, line_start..line_end) {
            return place;
        }
        let skipped = column.saturating_sub(CONTEXT);
        let shown = text[line_start..line_end].chars().skip(skipped).take(2 * CONTEXT);
        let shown: String = shown.map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
        let (indent, carets) = (" ".repeat(column - skipped), "^".repeat(self.width.clamp(1, CONTEXT)));
        format!("{place}\n {number} | {shown}\n {margin} | {indent}{carets}")
    }

    fn may_show_secret(&self, text: &str, line: Range<usize>) -> bool {
        let (start, end) = (self.code.start.clamp(line.start, line.end), self.code.end.clamp(line.start, line.end));
        let mut around = format!("{} {}", &text[line.start..start], &text[end..line.end]);
        if self.code.is_empty() {
            let depth = |line: &str| line.len() - line.trim_start_matches(' ').len();
            let mut least = depth(&text[line.clone()]) + usize::from(text[line.clone()].trim_start().starts_with('-'));
            for above in text[..line.start].lines().rev().filter(|above| !above.trim().is_empty()) {
                // The items of a list may stand as far left as its name.
                let depth = depth(above) + usize::from(above.trim_start().starts_with('-'));
                if depth < least {
                    least = depth;
                    around += above;
                }
            }
        }
        TELLTALES.iter().any(|telltale| around.to_lowercase().contains(telltale))
    }
}

/// Both count from 1.
fn offset_of(text: &str, line: usize, column: usize) -> Option<usize> {
    let start: usize = text.split_inclusive('\n').take(line.checked_sub(1)?).map(str::len).sum();
    Some(text[start..].char_indices().nth(column.checked_sub(1)?).map_or(text.len(), |(at, _)| start + at))
}

/// The part of some SQL or of a schema that a message is about, or else its first word.
fn blamed(message: &str, code: &str) -> Range<usize> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let word_at =
        |start: usize| start..code[start..].find(|letter| !is_word(letter)).map_or(code.len(), |end| start + end);
    if let Some(place) = SQL_PLACE.captures(message)
        && let (Ok(line), Ok(column)) = (place[1].parse(), place[2].parse())
        && let Some(start) = offset_of(code, line, column)
    {
        return word_at(start);
    }
    if message.contains("found: EOF") || message.contains(" at the end") {
        return code.len()..code.len();
    }
    let lowered = code.to_ascii_lowercase();
    let occurrence = |name: &str| {
        let stands_alone =
            |range: &Range<usize>| !code[..range.start].ends_with(is_word) && !code[range.end..].starts_with(is_word);
        let all = |text: &str, name: &str| Vec::from_iter(text.match_indices(name).map(|(at, _)| at..at + name.len()));
        [all(code, name), all(&lowered, &name.to_ascii_lowercase())].concat().into_iter().find(stands_alone)
    };
    // What follows a semicolon is advice.
    let names = QUOTED_NAME.captures_iter(message.split(';').next().unwrap_or_default());
    let named = names.filter_map(|name| occurrence(name.get(1).or(name.get(2))?.as_str())).last();
    named.unwrap_or_else(|| word_at(code.len() - code.trim_start().len()))
}

/// Where the first `count` characters of the scalar at `start` are written, other than white space. YAML folds and indents
/// that, and leaves all others in their order.
fn written_letters(text: &str, start: usize, count: usize) -> Vec<usize> {
    let quote = text[start..].chars().next().filter(|first| ['"', '\''].contains(first));
    let is_block = text[start..].starts_with(['|', '>']);
    let start = start + if is_block { text[start..].find('\n').unwrap_or(0) } else { usize::from(quote.is_some()) };
    let mut written = text[start..].char_indices();
    let mut letters = Vec::new();
    while letters.len() < count
        && let Some((at, letter)) = written.next()
    {
        let is_space = match (quote, letter) {
            (Some('"'), '\\') => match written.next() {
                Some((_, 'u')) => written.nth(3).is_none(),
                escaped => escaped.is_none_or(|(_, code)| "nrt".contains(code) || code.is_whitespace()),
            },
            (Some('\''), '\'') => written.next().is_none(),
            _ => letter.is_whitespace(),
        };
        letters.extend((!is_space).then_some(start + at));
    }
    letters
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shown line from its carets on, as far as those go.
    fn pointed_at(manifest: &str, path: &str, message: &str) -> Option<String> {
        let message = with_excerpts(Faults::one(path, message), manifest.as_bytes(), "job.yaml").0.remove(0).message;
        let [_, _, line, carets] = message.lines().collect::<Vec<_>>()[..] else { return None };
        Some(line.chars().zip(carets.chars()).filter(|(_, mark)| *mark == '^').map(|(letter, _)| letter).collect())
    }

    #[test]
    fn a_place_in_sql_is_found_however_the_yaml_spells_it() {
        for sql in [
            "|\n    SELECT 'é', token\n      FORM rows\n",
            "|- # why\r\n    SELECT 'é', token\r\n      FORM rows\r\n",
            r#""SELECT '\u00e9', token\n  FORM rows""#,
            "'SELECT ''é'', token\n\n    FORM rows'",
        ] {
            let manifest = format!("kind: Secret\n---\nkind: StreamingJob\nspec:\n  sql: {sql}\n");
            let column = if sql.starts_with('\'') { 1 } else { 3 };
            for (message, expected) in [
                (&*format!("Expected: end, found: FORM at Line: 2, Column: {column}"), "FORM"),
                ("unknown column `token`; did you mean `rows`?", "token"),
            ] {
                assert_eq!(pointed_at(&manifest, "spec.sql", message).as_deref(), Some(expected), "{sql}");
            }
        }
    }

    #[test]
    fn a_field_is_pointed_at_by_its_value_or_else_by_its_name() {
        let manifest = "spec:\n  sinks:\n    - {name: out, form: a}\n  settings: {a: 1, a.b: 1x}\n";
        for (path, message, expected) in [
            ("spec.sinks[0].form", "unknown field", "form"),
            ("spec.sinks[0].name", "is taken", "out"),
            ("spec.settings.a.b", "is no number", "1x"),
            ("spec.settings.absent", "is required", "settings"),
        ] {
            assert_eq!(pointed_at(manifest, path, message).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_line_that_may_hold_a_secret_is_only_numbered() {
        for (spec, path) in [
            ("  propertis: {sasl.password: hunter2}", "spec.propertis"),
            ("  url: postgres://me:hunter2@host", "spec.url"),
            ("  env:\n  - name: A\n    valu: hunter2", "spec.env[0].valu"),
            ("  password:\n    hunter2", "spec.password"),
            ("  step: {sql: SELECT a, token: hunter2}", "spec.step.sql"),
            ("  password: [hunter2}", "job.yaml"),
        ] {
            let shown = with_excerpts(Faults::one(path, "is wrong"), format!("spec:\n{spec}\n").as_bytes(), "job.yaml");
            assert!(shown.to_string().contains("--> job.yaml:") && !shown.to_string().contains("hunter2"), "{shown}");
        }
    }
}
