//! Functions of text, which count code points from 1.

use std::ops::Range;

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, exec_err, plan_err},
    functions::{string, unicode},
    logical_expr::{Expr, Operator, binary_expr},
};
use datafusion_spark::function::string as library;

use super::{Call, Functions, call, rows::row, sql};
use crate::{
    plan::value::Value,
    types::{self, BINARY, BOOLEAN, INT, STRING},
    values::check_size,
};

pub fn add(f: &mut Functions) {
    for (signature, function, kind) in [
        ("upper(text STRING)", string::upper(), STRING),
        ("lower(text STRING)", string::lower(), STRING),
        ("length(text STRING)", unicode::character_length(), INT),
        ("octet_length(text STRING)", string::octet_length(), INT),
        ("reverse(text STRING)", unicode::reverse(), STRING),
        ("startswith(text STRING, start STRING)", string::starts_with(), BOOLEAN),
        ("endswith(text STRING, end STRING)", string::ends_with(), BOOLEAN),
        ("contains(text STRING, part STRING)", string::contains(), BOOLEAN),
        ("btrim(text STRING, letters STRING = ' ')", string::btrim(), STRING),
        ("_ltrim(text STRING, letters STRING)", string::ltrim(), STRING),
        ("_rtrim(text STRING, letters STRING)", string::rtrim(), STRING),
        ("substring_index(text STRING, delimiter STRING, count INT)", unicode::substr_index(), STRING),
        ("find_in_set(text STRING, list STRING)", unicode::find_in_set(), INT),
        ("levenshtein(a STRING, b STRING)", string::levenshtein(), INT),
        ("uuid()", string::uuid(), STRING),
    ] {
        f.builtin(signature, function, kind);
    }
    for (signature, function, kind) in [
        ("ascii(text STRING)", library::ascii(), INT),
        ("char(code BIGINT)", library::char(), STRING),
        ("soundex(text STRING)", library::soundex(), STRING),
        ("luhn_check(digits STRING)", library::luhn_check(), BOOLEAN),
        ("quote(text STRING)", library::quote(), STRING),
    ] {
        f.library(signature, function, kind);
    }
    f.by_row("length(bytes)", row!(|bytes: &[u8]| bytes.len() as i32));
    f.sql("octet_length(bytes BINARY)", "length(bytes)");
    f.sql("bit_length(text)", "8 * octet_length(text)");
    f.also("upper", &["ucase"]);
    f.also("lower", &["lcase"]);
    f.also("length", &["len", "char_length", "character_length"]);
    f.also("char", &["chr"]);
    f.sql("trim(text STRING)", "btrim(text)");
    f.sql("trim(letters STRING, text STRING)", "btrim(text, letters)");
    f.sql("ltrim(text STRING)", "_ltrim(text, ' ')");
    f.sql("ltrim(letters STRING, text STRING)", "_ltrim(text, letters)");
    f.sql("rtrim(text STRING)", "_rtrim(text, ' ')");
    f.sql("rtrim(letters STRING, text STRING)", "_rtrim(text, letters)");
    f.sql("levenshtein(a STRING, b STRING, most INT)", "if(levenshtein(a, b) > most, -1, levenshtein(a, b))");
    f.by_row(
        "jaro_winkler_similarity(a, b)",
        row!(|a: &str, b: &str| strsim::generic_jaro_winkler(
            &Vec::from_iter(a.encode_utf16()),
            &Vec::from_iter(b.encode_utf16())
        )),
    );

    f.rewrite("concat(values...)", concat);
    f.rewrite("concat_ws(separator STRING, values...)", joined);
    f.rewrite("elt(place INT, first STRING, others STRING...)", |of| {
        sql("texts[place - 1]", &[("place", &of[0]), ("texts", &call("array", &of.arguments[1..])?)])
    });
    add_parts(f);
    add_changes(f);
}

fn add_parts(f: &mut Functions) {
    f.by_row(
        "substring(text, start, length = 2147483647)",
        row!(|text: &str, start: i32, length: i32| {
            let part = part(start, length, || text.chars().count());
            let rest = &text[offset(text, part.start)..];
            rest[..offset(rest, part.len())].to_owned()
        }),
    );
    f.by_row(
        "substring(bytes, start, length = 2147483647)",
        row!(|bytes: &[u8], start: i32, length: i32| {
            let part = part(start, length, || bytes.len());
            bytes.iter().skip(part.start).take(part.len()).copied().collect::<Vec<u8>>()
        }),
    );
    f.also("substring", &["substr"]);
    f.sql("left(text, length INT)", "substring(text, 1, length)");
    f.sql("right(text STRING, length INT)", "substring(text, -length, if(length > 0, 2147483647, 0))");
    f.sql(
        "overlay(text, part, start INT, length INT = -1)",
        "substring(text, 1, start - 1) || part || substring(text, start + if(length < 0, length(part), length))",
    );
    f.by_row(
        "_locate(part, text, start)",
        row!(|part: &str, text: &str, start: i32| {
            let skipped = offset(text, (start - 1).max(0) as usize);
            let found = if part.is_empty() { Some(0) } else { text[skipped..].find(part).map(|found| skipped + found) };
            found.filter(|_| start > 0).map_or(0, |found| text[..found].chars().count() as i32 + 1)
        }),
    );
    f.sql("locate(part STRING, text STRING, start INT = 1)", "if(start IS NULL, 0, _locate(part, text, start))");
    f.also("locate", &["position"]);
    f.sql("instr(text STRING, part STRING)", "_locate(part, text, 1)");
    f.by_row(
        "split_part(text, delimiter, place)",
        row!(|text: &str, delimiter: &str, place: i32| {
            let parts: Vec<&str> = if delimiter.is_empty() { vec![text] } else { text.split(delimiter).collect() };
            super::arrays::from_one(place, parts.len())?.map_or("", |place| parts[place]).to_owned()
        }),
    );
}

fn add_changes(f: &mut Functions) {
    f.by_row(
        "lpad(text, length, pad = ' ')",
        row!(|text: &str, length: i32, pad: &str| padded(text, length, pad).map(|(text, pad)| pad + text)?),
    );
    f.by_row(
        "rpad(text, length, pad = ' ')",
        row!(|text: &str, length: i32, pad: &str| padded(text, length, pad).map(|(text, pad)| format!("{text}{pad}"))?),
    );
    f.by_row(
        "repeat(text, count)",
        row!(|text: &str, count: i32| check_size(text.len() * count.max(0) as usize)
            .map(|_| text.repeat(count.max(0) as usize))?),
    );
    f.sql("space(count INT)", "repeat(' ', count)");
    f.by_row(
        "replace(text, part, replacement = '')",
        row!(|text: &str, part: &str, replacement: &str| {
            if replacement.len() > part.len() && !part.is_empty() {
                check_size(text.matches(part).count() * replacement.len())?;
            }
            if part.is_empty() { text.to_owned() } else { text.replace(part, replacement) }
        }),
    );
    f.by_row(
        "translate(text, from, to)",
        row!(|text: &str, from: &str, to: &str| {
            let translated = |letter: char| {
                from.chars().position(|known| known == letter).map_or(Some(letter), |place| to.chars().nth(place))
            };
            text.chars().filter_map(translated).collect::<String>()
        }),
    );
    f.by_row(
        "initcap(text)",
        row!(|text: &str| {
            let word = |word: &str| {
                let (first, rest) = word.split_at(offset(word, 1));
                let upper = first.to_uppercase();
                let (capital, more) = upper.split_at(offset(&upper, 1));
                [capital, &more.to_lowercase(), rest].concat()
            };
            text.to_lowercase().split(' ').map(word).collect::<Vec<_>>().join(" ")
        }),
    );
    f.by_row(
        "mask(text, upper = 'X', lower = 'x', digit = 'n', other = NULL)",
        row!(|text: &str, upper: Option<&str>, lower: Option<&str>, digit: Option<&str>, other: Option<&str>| mask(
            text,
            [upper, lower, digit, other]
        )?),
    );
}

/// Of the letter at this place, or else the end.
pub fn offset(text: &str, place: usize) -> usize {
    if place >= text.len() {
        text.len()
    } else {
        text.char_indices().nth(place).map_or(text.len(), |(offset, _)| offset)
    }
}

/// A start below 0 counts from the end, and may lie before the beginning.
fn part(start: i32, length: i32, count: impl Fn() -> usize) -> Range<usize> {
    let start = if start < 0 { count() as i64 + i64::from(start) } else { i64::from(start - 1).max(0) };
    start.max(0) as usize..(start + i64::from(length)).max(0) as usize
}

/// What is left of the text, and what it lacks.
fn padded<'a>(text: &'a str, length: i32, pad: &str) -> Result<(&'a str, String)> {
    let length = check_size(length.max(0) as usize)?;
    Ok((&text[..offset(text, length)], pad.chars().cycle().take(length.saturating_sub(text.chars().count())).collect()))
}

fn mask(text: &str, masks: [Option<&str>; 4]) -> Result<String> {
    if let Some(long) = masks.iter().flatten().find(|mask| mask.chars().count() != 1) {
        return exec_err!("mask takes single letters, and has '{long}'");
    }
    let masked = |letter: char| {
        let is_digit = letter.is_ascii_digit() || letter.is_numeric() && letter > 'ÿ' && letter.len_utf16() == 1;
        let class =
            [letter.is_uppercase(), letter.is_lowercase(), is_digit].iter().position(|is_of| *is_of).unwrap_or(3);
        masks[class].and_then(|mask| mask.chars().next()).unwrap_or(letter)
    };
    Ok(text.chars().map(masked).collect())
}

fn concat(of: &Call<'_>) -> Result<Value> {
    let kinds = || of.arguments.iter().map(|value| &value.kind).filter(|kind| !kind.is_null());
    if kinds().any(|kind| matches!(kind, DataType::List(_))) {
        return call("_concat", &of.arguments);
    }
    let kind = if kinds().next().is_some() && kinds().all(|kind| *kind == BINARY) { BINARY } else { STRING };
    let parts =
        of.arguments.iter().map(|value| Ok(value.passed_as(&kind, "concat")?.expr)).collect::<Result<Vec<Expr>>>()?;
    Ok(if parts.is_empty() { Value::constant("") } else { Value::new(concatenated(&parts), kind) })
}

/// In halves, since a plan can be sent only so many levels deep.
fn concatenated(parts: &[Expr]) -> Expr {
    match parts.split_at(parts.len() / 2) {
        ([], [one]) => one.clone(),
        (first, second) => binary_expr(concatenated(first), Operator::StringConcat, concatenated(second)),
    }
}

fn joined(of: &Call<'_>) -> Result<Value> {
    let mut parts = vec![of[0].expr.clone()];
    for value in &of.arguments[1..] {
        let part = match value.kind {
            DataType::List(_) => {
                let items = value.passed_as(&types::list(STRING), "concat_ws")?;
                sql(
                    "if(size(array_compact(items)) > 0, array_join(items, separator), NULL)",
                    &[("items", &items), ("separator", &of[0])],
                )?
            }
            _ => value.passed_as(&STRING, "concat_ws")?,
        };
        parts.push(part.expr);
    }
    if parts.len() == 1 {
        plan_err!("concat_ws has nothing to join")
    } else {
        Ok(Value::new(string::concat_ws().call(parts), STRING))
    }
}
