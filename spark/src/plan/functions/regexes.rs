//! Functions that take a regular expression, and `LIKE`.

use std::rc::Rc;

use datafusion::common::{Result, exec_err};

use super::{
    Call, Functions,
    rows::{Items, row},
    strings::offset,
};
use crate::{
    plan::value::Value,
    types::BOOLEAN,
    values::regex::{Regex, of_like, whole},
};

pub fn add(f: &mut Functions) {
    f.rewrite(r"like(text STRING, pattern STRING, escape STRING = '\\')", like);
    f.sql(r"ilike(text STRING, pattern STRING, escape STRING = '\\')", "like(lower(text), lower(pattern), escape)");
    f.by_row("_regex_of(pattern, escape)", row!(|pattern: &str, escape: &str| of_like(pattern, letter(escape)?)?));
    f.by_row("rlike(text, regex)", row!(|text: &str, regex: Rc<Regex>| regex.is_match(text)?));
    f.also("rlike", &["regexp", "regexp_like"]);
    f.by_row(
        "regexp_extract(text, regex, group = 1)",
        row!(|text: &str, regex: Rc<Regex>, group: i32| match regex.matches(text).next() {
            Some(groups) => regex.group(text, &groups?, group)?.to_owned(),
            None => String::new(),
        }),
    );
    f.by_row(
        "regexp_extract_all(text, regex, group = 1)",
        row!(|text: &str, regex: Rc<Regex>, group: i32| {
            regex
                .matches(text)
                .map(|groups| Ok(regex.group(text, &groups?, group)?.to_owned()))
                .collect::<Result<Items<String>>>()?
        }),
    );
    f.sql("regexp_substr(text STRING, regex STRING)", "nullif(regexp_extract(text, regex, 0), '')");
    f.sql("regexp_count(text STRING, regex STRING)", "size(regexp_extract_all(text, regex, 0))");
    f.by_row(
        "regexp_instr(text, regex, group = 0)",
        row!(|text: &str, regex: Rc<Regex>, _group: i32| {
            regex
                .matches(text)
                .next()
                .transpose()?
                .map_or(0, |groups| text[..whole(&groups).start].chars().count() as i32 + 1)
        }),
    );
    f.by_row(
        "regexp_replace(text, regex, replacement, start = 1)",
        row!(|text: &str, regex: Rc<Regex>, replacement: &str, start: i32| {
            let (before, rest) = text.split_at(offset(text, (start - 1).max(0) as usize));
            if start > 1 && rest.is_empty() {
                text.to_owned()
            } else {
                before.to_owned() + &regex.replace(rest, replacement)?
            }
        }),
    );
    f.by_row(
        "split(text, regex, limit = -1)",
        row!(|text: &str, regex: Rc<Regex>, limit: i32| split(text, &regex, limit)?
            .into_iter()
            .map(str::to_owned)
            .collect::<Items<String>>()),
    );
}

fn letter(escape: &str) -> Result<char> {
    match escape.chars().collect::<Vec<_>>()[..] {
        [letter] => Ok(letter),
        _ => exec_err!("ESCAPE takes one letter, and has '{escape}'"),
    }
}

fn like(call: &Call<'_>) -> Result<Value> {
    match call[1].as_text().zip(call[2].as_text()) {
        Some((pattern, escape)) if !pattern.contains(escape) && !pattern.contains('\\') => {
            Ok(Value::new(call[0].expr.clone().like(call[1].expr.clone()), BOOLEAN))
        }
        Some((pattern, escape)) => {
            super::call("rlike", [&call[0], &Value::constant(of_like(pattern, letter(escape)?)?.as_str())])
        }
        None => call.sql("rlike(text, _regex_of(pattern, escape))"),
    }
}

/// An empty match at the start gives no part, and that of an empty expression at the end gives none either.
fn split<'a>(text: &'a str, regex: &Regex, limit: i32) -> Result<Vec<&'a str>> {
    let mut parts = Vec::new();
    let mut start = 0;
    for groups in regex.matches(text) {
        let found = whole(&groups?);
        if parts.len() as i32 + 1 == limit || regex.is_empty() && found.start == text.len() {
            break;
        }
        if found.end > 0 {
            parts.push(&text[start..found.start]);
            start = found.end;
        }
    }
    parts.push(&text[start..]);
    Ok(parts)
}
