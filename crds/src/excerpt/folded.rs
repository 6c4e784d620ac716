//! Finds SQL that a comment swallows. Except under `|`, YAML joins lines, and a `--` then runs to the end of them all.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use serde_saphyr::Spanned;

use super::{Place, pattern, tree, tree::Node, written_letters};
use crate::{Faults, manifest};

static QUOTES_AND_COMMENTS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"'[^']*'|"[^"]*"|`[^`]*`|(?s:/\*.*?\*/)|--.*"#));

/// A warning for each such step.
pub fn folded_comments(bytes: &[u8]) -> Faults {
    let mut warnings = Faults::default();
    let text = manifest::decode(bytes).filter(|text| text.contains("--")).unwrap_or_default();
    let documents = manifest::yaml::<Spanned<Node>>(&text).unwrap_or_default();
    let Some(Node::List(steps)) = tree::find(&documents, "spec.steps").map(|found| &found.value.value) else {
        return warnings;
    };
    for (place, step) in steps.iter().enumerate() {
        if let Some(line) = step.value.get("sql").and_then(|sql| swallowing_line(sql, &text)) {
            warnings.add(
                format!("spec.steps[{place}].sql"),
                format!("YAML joins line {line} with the next, so its comment swallows that too; write `sql: |`"),
            );
        }
    }
    warnings
}

fn swallowing_line(sql: &Spanned<Node>, text: &str) -> Option<usize> {
    let Node::Text(value) = &sql.value else { return None };
    let letters_before = |end: usize| value[..end].chars().filter(|letter| !letter.is_whitespace()).count();
    let letters = written_letters(text, Place::at(sql.defined, text)?.start, letters_before(value.len()));
    let written = |comment: Range<usize>| {
        Some(*letters.get(letters_before(comment.start))?..*letters.get(letters_before(comment.end) - 1)?)
    };
    let comments = QUOTES_AND_COMMENTS.find_iter(value).filter(|found| found.as_str().starts_with("--"));
    let swallows =
        |comment: &Range<usize>| text[comment.clone()].lines().skip(1).any(|line| !line.trim_start().starts_with("--"));
    let comment = comments.filter_map(|comment| written(comment.range())).find(swallows)?;
    Some(text[..comment.start].matches('\n').count() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_comment_that_takes_in_a_later_line_is_reported() {
        for (sql, is_reported) in [
            (">\n      SELECT k FROM e -- it's big\n      WHERE v > 1", true),
            ("SELECT k FROM e -- big\n      WHERE v > 1", true),
            ("|\n      SELECT k FROM e -- big\n      WHERE v > 1", false),
            (">\n      SELECT k FROM e -- big\n        WHERE v > 1", false),
            (">\n      SELECT '--' FROM e\n      WHERE v > 1 -- big\n      -- and more", false),
        ] {
            let warnings = folded_comments(format!("spec:\n  steps:\n  - sql: {sql}\n").as_bytes());
            assert_eq!(!warnings.is_empty(), is_reported, "{sql}");
        }
    }
}
