//! Checks of values that many settings have.

use crate::{Faults, Span};

/// A string with a reference is checked once the job's own process has expanded it.
pub fn is_known(text: &str) -> bool {
    !text.contains("${")
}

pub fn is_url(text: &str, schemes: &[&str]) -> bool {
    !is_known(text) || url::Url::parse(text).is_ok_and(|url| schemes.contains(&url.scheme()))
}

/// libpq's URLs may list several hosts, which no other may. There is always one at least.
pub fn url_of_each_host(url: &str) -> Vec<String> {
    let start = url.find("://").map_or(0, |scheme| scheme + 3);
    let end = url[start..].find(['/', '?']).map_or(url.len(), |length| start + length);
    let hosts = url[start..end].rfind('@').map_or(start, |at| start + at + 1);
    url[hosts..end].split(',').map(|host| [&url[..hosts], host, &url[end..]].concat()).collect()
}

pub fn postgres_url(url: &str, path: &str, faults: &mut Faults) {
    if is_known(url) && !url_of_each_host(url).iter().all(|url| is_url(url, &["postgres", "postgresql"])) {
        faults.add(
            path,
            "must be a URL such as postgres://user:password@host/database, without jdbc: and with %-escapes",
        );
    }
}

pub fn command(command: &[String], path: &str, faults: &mut Faults) {
    if command.first().is_some_and(String::is_empty) || command.iter().any(|word| word.contains('\0')) {
        faults.add(path, "is no command; list the program and its arguments, as in [python3, clean.py]");
    }
}

/// A directory or a place in an object store.
pub fn location(text: &str, path: &str, faults: &mut Faults) {
    let fits = match text.split_once("://") {
        Some((scheme, rest)) => matches!(scheme, "s3" | "gs" | "az") && !rest.is_empty() && !rest.starts_with('/'),
        None => !text.is_empty(),
    };
    if is_known(text) && !fits {
        faults.add(path, "must be a directory, or an s3://, gs:// or az:// URL with a bucket");
    }
}

pub fn rate(rate: Option<f64>, path: &str, faults: &mut Faults) {
    if rate.is_some_and(|rate| !(1e-3..=1e12).contains(&rate)) {
        faults.add(
            path,
            "must be from 0.001 to 1e12 records a second; zero never means unlimited, so remove it for that",
        );
    }
}

pub fn span(span: Option<Span>, path: &str, faults: &mut Faults) {
    if span.is_some_and(|span| span.0.is_zero()) {
        faults.add(path, "must be longer than zero");
    }
}
