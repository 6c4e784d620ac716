//! URLs as Java's `URI` has them: each part as it is written. `datafusion-spark`'s are those of a browser, which tidies them.

use std::sync::LazyLock;

use datafusion::common::{Result, exec_err};
use datafusion_spark::function::url;
use fancy_regex::Regex;
use percent_encoding::percent_decode_str;

use super::{Functions, rows::row};
use crate::types::STRING;

const LABEL: &str = "[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?";

/// An authority that names a user, a host and a port. The last of several labels begins with a letter.
static SERVER: LazyLock<Regex> = LazyLock::new(|| {
    let name = format!(r"{LABEL}\.?|(?:{LABEL}\.)+[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?\.?");
    let byte = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])";
    Regex::new(&format!(r"\A(?:([^@]*)@)?({name}|{byte}(?:\.{byte}){{3}}|\[[0-9A-Fa-f:.]+\])(?::[0-9]*)?\z"))
        .expect("it is sound")
});

pub fn add(f: &mut Functions) {
    f.by_row_or_null("parse_url(url, part)", "try_parse_url", row!(|url: &str, part: &str| part_of(url, part)?));
    f.by_row_or_null(
        "parse_url(url, part, key)",
        "try_parse_url",
        row!(|url: &str, part: &str, key: &str| {
            let query = if part == "QUERY" { part_of(url, part)? } else { None };
            query.and_then(|query| {
                Some(query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?.to_owned())
            })
        }),
    );
    f.library("url_encode(text STRING)", url::url_encode(), STRING);
    f.by_row_or_null(
        "url_decode(text)",
        "try_url_decode",
        row!(|text: &str| {
            if !has_sound_escapes(text) {
                return exec_err!("'{text:.100}' has a % without two digits; use try_url_decode to get a null");
            }
            percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
        }),
    );
}

fn has_sound_escapes(text: &str) -> bool {
    text.split('%')
        .skip(1)
        .all(|after| after.get(..2).is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit())))
}

fn cut(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn part_of(url: &str, part: &str) -> Result<Option<String>> {
    let (rest, fragment) = cut(url, '#');
    let scheme = rest.find([':', '/', '?']).filter(|end| rest[*end..].starts_with(':')).map(|end| &rest[..end]);
    let rest = &rest[scheme.map_or(0, |scheme| scheme.len() + 1)..];
    // As in `mailto:someone`, which has no further parts.
    let is_opaque = scheme.is_some() && !rest.starts_with('/');
    let (path, query) = cut(rest, '?');
    let (authority, path) =
        path.strip_prefix("//").map_or(("", path), |both| both.split_at(both.find('/').unwrap_or(both.len())));

    let is_scheme = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.".contains(letter))
    };
    let is_illegal = |letter: char| letter.is_control() || letter.is_whitespace() || "\"<>\\^`{|}".contains(letter);
    let is_unsound =
        url.contains(is_illegal) || !has_sound_escapes(url) || fragment.is_some_and(|fragment| fragment.contains('#'));
    if is_unsound
        || !is_opaque && path.contains(['[', ']'])
        || scheme.is_some_and(|name| !is_scheme(name) || ["", "//"].contains(&rest))
    {
        return exec_err!("'{url:.100}' is no URL; use try_parse_url to get a null");
    }
    let of_server = |group| Some(SERVER.captures(authority).ok()??.get(group)?.as_str());
    let found = match part {
        "PROTOCOL" => scheme,
        "REF" => fragment,
        _ if is_opaque => None,
        "AUTHORITY" => Some(authority).filter(|authority| !authority.is_empty()),
        "USERINFO" => of_server(1),
        "HOST" => of_server(2),
        "PATH" => Some(path),
        "QUERY" => query,
        "FILE" => return Ok(Some(query.map_or(path.to_owned(), |query| format!("{path}?{query}")))),
        _ => None,
    };
    Ok(found.map(str::to_owned))
}
