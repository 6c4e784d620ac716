//! Builds the next snapshot of a table: its manifests, their list, and its summary.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use weir_protocol::{Result, now_ms, unavailable};

use super::{
    expiry,
    manifest::{Layout, ManifestWriter},
    manifest_list::{self, ManifestFile},
    storage::Storage,
};
use crate::lakehouse::{DataFile, Written, number_in, switch_in};

/// A manifest is merged again only while it is smaller, which bounds what one commit rewrites.
const SMALL_MANIFEST_BYTES: i64 = 512 << 10;
const MOST_MERGED_BYTES: i64 = 8 << 20;
const READS_AT_ONCE: usize = 16;

pub(super) struct Snapshot<'a> {
    metadata: &'a Value,
    parent: Option<&'a Value>,
    storage: &'a Storage,
    /// Within the table's folder, with a `/` at its end.
    folder: String,
    /// The attempt's name, which its files carry.
    claim: &'a str,
    pub id: i64,
    sequence: i64,
    pub inherited: Vec<ManifestFile>,
    manifests: Vec<ManifestFile>,
    /// What has to be stored, by name.
    pub files: Vec<(String, Bytes)>,
}

fn gone(location: impl std::fmt::Display) -> weir_protocol::Error {
    unavailable!("{location} is missing")
}

impl<'a> Snapshot<'a> {
    pub async fn begin(
        metadata: &'a Value,
        parent: Option<&'a Value>,
        storage: &'a Storage,
        folder: String,
        claim: &'a str,
    ) -> Result<Self> {
        let inherited = match parent {
            Some(parent) => {
                expiry::manifests_of(storage, parent).await?.ok_or_else(|| gone(&parent["manifest-list"]))?
            }
            None => Vec::new(),
        };
        // A manifest that only notes what an earlier snapshot has deleted is not carried on.
        let manifests =
            inherited.iter().filter(|manifest| manifest.files[0] + manifest.files[1] > 0).cloned().collect();
        let id = (uuid::Uuid::new_v4().as_u64_pair().1 << 2 >> 1) as i64;
        let sequence = metadata["last-sequence-number"].as_i64().unwrap_or(0) + 1;
        Ok(Self { metadata, parent, storage, folder, claim, id, sequence, inherited, manifests, files: Vec::new() })
    }

    /// `location` is where the files' paths begin.
    pub async fn add(&mut self, layout: Layout<'_>, files: &[DataFile], location: &str) -> Result<()> {
        let mut writer = ManifestWriter::new(layout, self.id, self.sequence)?;
        files.iter().try_for_each(|file| writer.add(file, format!("{location}/{}", file.path)))?;
        let storage = self.storage;
        let reads: Vec<_> = (self.take_mergeable(&writer.stem)?.into_iter())
            .map(|manifest| async move {
                let contents = storage.read(&manifest.location).await?.ok_or_else(|| gone(&manifest.location))?;
                Ok::<_, weir_protocol::Error>((manifest, contents))
            })
            .collect();
        let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
        while let Some((manifest, contents)) = reads.try_next().await? {
            writer.take_in(&manifest, &contents)?;
        }
        let name = format!("{}{}{}.avro", self.folder, writer.stem, self.claim);
        let (manifest, contents) = writer.finish(storage.locate(&name))?;
        self.manifests.insert(0, manifest);
        self.files.push((name, contents));
        Ok(())
    }

    /// weir's own small manifests of this kind, once there are enough of them.
    fn take_mergeable(&mut self, stem: &str) -> Result<Vec<ManifestFile>> {
        let properties = &self.metadata["properties"];
        let least = number_in(properties, "commit.manifest.min-count-to-merge")?.unwrap_or(100) as usize;
        let is_mergeable = |manifest: &ManifestFile| {
            manifest.length < SMALL_MANIFEST_BYTES
                && manifest.location.rsplit('/').next().is_some_and(|name| name.starts_with(stem))
        };
        let is_enabled = switch_in(properties, "commit.manifest-merge.enabled") != Some(false);
        if !is_enabled || self.manifests.iter().filter(|manifest| is_mergeable(manifest)).count() < least {
            return Ok(Vec::new());
        }
        let mut bytes = 0;
        let is_taken = |manifest: &mut ManifestFile| {
            bytes += if is_mergeable(manifest) { manifest.length } else { 0 };
            is_mergeable(manifest) && bytes <= MOST_MERGED_BYTES
        };
        Ok(self.manifests.extract_if(.., is_taken).collect())
    }

    /// Adds the list to the files, and returns the snapshot as the catalog takes it.
    pub fn finish(&mut self, written: &Written) -> Result<Value> {
        let parent_id = json!(self.parent.map(expiry::id));
        let notes = [
            ("snapshot-id", self.id.to_string()),
            ("parent-snapshot-id", parent_id.to_string()),
            ("sequence-number", self.sequence.to_string()),
            ("format-version", "2".to_owned()),
        ];
        let name = format!("{}snap-{}-{}.avro", self.folder, self.id, self.claim);
        let mut snapshot = json!({
            "snapshot-id": self.id,
            "sequence-number": self.sequence,
            // A catalog refuses a snapshot from before its last change, as a slow clock would make it.
            "timestamp-ms": now_ms().max(self.metadata["last-updated-ms"].as_i64().unwrap_or(0)),
            "manifest-list": self.storage.locate(&name),
            "schema-id": self.metadata["current-schema-id"],
            "summary": self.summary(written),
        });
        if self.parent.is_some() {
            snapshot["parent-snapshot-id"] = parent_id;
        }
        self.files.push((name, manifest_list::encode(&self.manifests, &notes)?));
        Ok(snapshot)
    }

    fn summary(&self, Written { data, deletes, .. }: &Written) -> Value {
        let operation = match (data.is_empty(), deletes.is_empty()) {
            (_, true) => "append",
            (true, false) => "delete",
            (false, false) => "overwrite",
        };
        let rows = |files: &[DataFile]| files.iter().map(|file| file.rows).sum();
        let mut summary = json!({"operation": operation, "engine-name": "weir"});
        for (name, added) in [
            ("data-files", data.len() as u64),
            ("records", rows(data)),
            ("delete-files", deletes.len() as u64),
            ("equality-deletes", rows(deletes)),
            ("position-deletes", 0),
            ("files-size", data.iter().chain(deletes).map(|file| file.bytes).sum()),
        ] {
            let total = format!("total-{name}");
            let before = self.parent.map_or(Some(0), |parent| parent["summary"][&total].as_str()?.parse::<u64>().ok());
            if let Some(before) = before {
                summary[total] = json!((before + added).to_string());
            }
            if added > 0 {
                summary[format!("added-{name}")] = json!(added.to_string());
            }
        }
        summary
    }
}
