//! The properties of a catalog's client, by Iceberg's names.

use std::collections::BTreeMap;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use weir_checkpoint::store;
use weir_crds::{Faults, Scalar, suggest};
use weir_protocol::{Result, refused};

pub(super) type Properties = BTreeMap<String, Scalar>;

pub(super) const WAREHOUSE: &str = "warehouse";
pub(super) const PREFIX: &str = "prefix";
pub(super) const TOKEN: &str = "token";
pub(super) const CREDENTIAL: &str = "credential";
pub(super) const TOKEN_URL: &str = "oauth2-server-uri";
/// They go into the request for a token as they are.
pub(super) const OAUTH_PARAMETERS: [&str; 3] = ["scope", "audience", "resource"];
pub(super) const TABLE_DEFAULT: &str = "table-default.";
const HEADER: &str = "header.";

/// Each with the name of its option in `object_store`. A later one wins.
const OF_S3: [(&str, &str); 6] = [
    ("s3.endpoint", "endpoint"),
    ("s3.access-key-id", "access_key_id"),
    ("s3.secret-access-key", "secret_access_key"),
    ("s3.session-token", "session_token"),
    ("client.region", "region"),
    ("s3.region", "region"),
];
/// Paths are used anyway, which every S3 takes.
const PATH_STYLE: &str = "s3.path-style-access";

fn is_option(location: &str, name: &str) -> bool {
    let mut faults = Faults::default();
    store::check_options(location, &[(name.to_owned(), Scalar(String::new()))].into(), "", &mut faults);
    faults.is_empty()
}

fn own_names() -> impl Iterator<Item = &'static str> {
    let of_catalog = [WAREHOUSE, PREFIX, TOKEN, CREDENTIAL, TOKEN_URL, PATH_STYLE].into_iter().chain(OAUTH_PARAMETERS);
    of_catalog.chain(OF_S3.map(|(name, _)| name))
}

pub(super) fn check(properties: &Properties, path: &str, faults: &mut Faults) {
    for name in properties.keys() {
        let is_known = own_names().any(|own| own == name)
            || [HEADER, TABLE_DEFAULT].iter().any(|start| name.starts_with(start))
            || is_option("s3://", name);
        if !is_known {
            let message = format!("unknown property; {}", suggest(name, own_names()));
            faults.add(format!("{path}.properties.{name}"), message);
        }
    }
    if properties.contains_key(TOKEN) && properties.contains_key(CREDENTIAL) {
        faults.add(format!("{path}.properties"), "has token and credential; keep one");
    }
    if let Err(error) = headers(properties) {
        faults.add(format!("{path}.properties"), error.to_string());
    }
}

/// Those that begin so, without that.
pub(super) fn after<'a>(properties: &'a Properties, start: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    properties.iter().filter_map(move |(name, value)| Some((name.strip_prefix(start)?, value.0.as_str())))
}

pub(super) fn headers(properties: &Properties) -> Result<HeaderMap> {
    let header = |(name, value): (&str, &str)| {
        let header = name.parse::<HeaderName>().ok().zip(HeaderValue::from_str(value.trim()).ok());
        header.ok_or_else(|| refused!("{HEADER}{name} is no valid header; correct it"))
    };
    after(properties, HEADER).map(header).collect()
}

/// For the store at `location`. `own` are the manifest's, which may use `object_store`'s names too, and `all` those with
/// the catalog's.
pub(super) fn store_options(location: &str, own: &Properties, all: &Properties) -> Properties {
    if !location.starts_with("s3://") {
        return Properties::new();
    }
    let is_stores = |name: &String| own_names().all(|own| own != name) && is_option(location, name);
    let passed = own.iter().filter(|(name, _)| is_stores(name)).map(|(name, value)| (name.clone(), value.clone()));
    let renamed = OF_S3.iter().filter_map(|(name, option)| Some(((*option).to_owned(), all.get(*name)?.clone())));
    passed.chain(renamed).collect()
}
