//! The files of a Delta table's log, and the state that they add up to, less its data files.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;
use weir_checkpoint::store::Store;
use weir_protocol::{Result, refused};

pub(super) const FOLDER: &str = "_delta_log";

pub(super) fn commit_file(version: u64) -> String {
    format!("{FOLDER}/{version:020}.json")
}

/// The version in a file's name, and what follows it.
pub(super) fn parse_name(file: &str) -> Option<(u64, &str)> {
    let (version, rest) = file.strip_prefix(FOLDER)?.strip_prefix('/')?.split_once('.')?;
    Some((version.parse().ok().filter(|_| version.len() == 20)?, rest))
}

pub(super) struct Listing {
    pub files: Vec<String>,
    pub commits: BTreeSet<u64>,
    /// Those that have all their parts.
    pub checkpoints: BTreeMap<u64, Vec<String>>,
}

impl Listing {
    pub async fn of(store: &dyn Store) -> Result<Self> {
        let files = store.list(FOLDER).await?;
        let mut commits = BTreeSet::new();
        let mut parts: BTreeMap<(u64, usize), Vec<String>> = BTreeMap::new();
        for file in &files {
            let Some((version, rest)) = parse_name(file) else { continue };
            let count = match rest.split('.').collect::<Vec<_>>()[..] {
                ["json"] => {
                    commits.insert(version);
                    continue;
                }
                ["checkpoint", "parquet"] => 1,
                ["checkpoint", _, count, "parquet"] => count.parse().unwrap_or(0),
                ["checkpoint", _, _] => {
                    return Err(refused!(
                        "it has the feature v2Checkpoint, which weir cannot honour; write to another table"
                    ));
                }
                _ => continue,
            };
            parts.entry((version, count)).or_default().push(file.clone());
        }
        let whole = parts.into_iter().filter(|((_, count), files)| files.len() == *count);
        let checkpoints = whole.map(|((version, _), files)| (version, files)).collect();
        Ok(Self { files, commits, checkpoints })
    }
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub version: u64,
    /// The checksum of that version's file, which tells this log from another in its place.
    pub checksum: Option<u32>,
    /// The newest that is known.
    pub checkpoint: Option<u64>,
    pub protocol: Value,
    pub metadata: Value,
    /// The last action of each application, and of each domain.
    pub transactions: BTreeMap<String, Value>,
    pub domains: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Action {
    protocol: Option<Value>,
    meta_data: Option<Value>,
    txn: Option<Value>,
    domain_metadata: Option<Value>,
}

impl State {
    pub fn id(&self) -> &str {
        self.metadata["id"].as_str().unwrap_or_default()
    }

    pub fn properties(&self) -> &Value {
        &self.metadata["configuration"]
    }

    /// `file` is for the message.
    pub fn apply(&mut self, actions: &[u8], file: &str) -> Result<()> {
        for action in serde_json::Deserializer::from_slice(actions).into_iter() {
            let Action { protocol, meta_data, txn, domain_metadata } = action.map_err(|error| damaged(file, error))?;
            self.protocol = protocol.unwrap_or(self.protocol.take());
            self.metadata = meta_data.unwrap_or(self.metadata.take());
            let keyed = |action: Value, key: &str| (action[key].as_str().unwrap_or_default().to_owned(), action);
            self.transactions.extend(txn.map(|txn| keyed(txn, "appId")));
            self.domains.extend(domain_metadata.map(|domain| keyed(domain, "domain")));
        }
        Ok(())
    }

    pub fn apply_commit(&mut self, version: u64, actions: &Bytes) -> Result<()> {
        self.version = version;
        self.checksum = Some(crc32c::crc32c(actions));
        self.apply(actions, &commit_file(version))
    }

    /// Whether the log still has its version. Clean-ups delete from the oldest on, so every later one is there too.
    pub async fn is_in(&self, store: &dyn Store) -> Result<bool> {
        let stored = store.read(&commit_file(self.version)).await?;
        Ok(stored.is_some_and(|actions| Some(crc32c::crc32c(&actions)) == self.checksum))
    }

    pub async fn catch_up(&mut self, store: &dyn Store) -> Result<()> {
        while let Some(actions) = store.read(&commit_file(self.version + 1)).await? {
            self.apply_commit(self.version + 1, &actions)?;
        }
        Ok(())
    }
}

pub(super) fn damaged(file: &str, cause: impl std::fmt::Display) -> weir_protocol::Error {
    refused!("{file} is damaged: {cause}; restore it")
}
