//! Which snapshots a commit expires, and which files only they have needed.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;
use weir_protocol::Result;

use super::{
    manifest,
    manifest_list::{self, ManifestFile},
    storage::Storage,
};
use crate::lakehouse::{MOST_COMMITS, items, number_in, switch_in};

const DEFAULT_AGE_MS: u64 = 5 * 86_400_000;
/// It bounds the work of one commit.
const MOST_AT_ONCE: usize = 200;

#[derive(Default)]
pub(super) struct Expiry<'a> {
    pub expired: Vec<&'a Value>,
    /// So many of those, at the start, are of the main line.
    on_line: usize,
    /// The oldest snapshot that stays in the main line.
    oldest_kept: Option<&'a Value>,
    /// Those that stay for a tag or a branch, or lie off the main line.
    others: Vec<&'a Value>,
}

pub(super) fn id(snapshot: &Value) -> i64 {
    snapshot["snapshot-id"].as_i64().unwrap_or(-1)
}

impl<'a> Expiry<'a> {
    pub fn plan(metadata: &'a Value, now_ms: i64) -> Result<Self> {
        let (properties, main) = (&metadata["properties"], &metadata["refs"]["main"]);
        let setting = |name: &str| {
            Ok::<_, weir_protocol::Error>(
                main[name].as_u64().or(number_in(properties, &format!("history.expire.{name}"))?),
            )
        };
        let least = setting("min-snapshots-to-keep")?.unwrap_or(1).max(1) as usize;
        let oldest_ms = now_ms.saturating_sub_unsigned(setting("max-snapshot-age-ms")?.unwrap_or(DEFAULT_AGE_MS));
        let most = number_in(properties, MOST_COMMITS)?.unwrap_or(u64::MAX) as usize;
        if switch_in(properties, "gc.enabled") == Some(false) {
            return Ok(Self::default());
        }

        let snapshots = items(&metadata["snapshots"]);
        let by_id: HashMap<i64, &Value> = snapshots.iter().map(|snapshot| (id(snapshot), snapshot)).collect();
        let find = |id: &Value| by_id.get(&id.as_i64()?).copied();
        let line_from = |head: &Value| -> Vec<&'a Value> {
            std::iter::successors(find(head), |snapshot| find(&snapshot["parent-snapshot-id"]))
                .take(snapshots.len())
                .collect()
        };
        let mut pinned = HashSet::new();
        for (_, other) in metadata["refs"].as_object().into_iter().flatten().filter(|(name, _)| *name != "main") {
            let length = if other["type"] == "tag" { 1 } else { usize::MAX };
            pinned.extend(line_from(&other["snapshot-id"]).into_iter().take(length).map(id));
        }

        let line = line_from(&metadata["current-snapshot-id"]);
        let is_young = |snapshot: &&&Value| snapshot["timestamp-ms"].as_i64().is_none_or(|at| at >= oldest_ms);
        let kept =
            line.iter().take_while(is_young).count().min(most).max(least).max(line.len().saturating_sub(MOST_AT_ONCE));
        let (kept, old) = line.split_at(kept.min(line.len()));
        let mut expired: Vec<&Value> = old.iter().copied().filter(|snapshot| !pinned.contains(&id(snapshot))).collect();
        // Expiring many together reads fewer files for each.
        if expired.len() < (kept.len() / 10).clamp(1, MOST_AT_ONCE / 2) {
            return Ok(Self::default());
        }
        let on_line: HashSet<i64> = line.iter().copied().map(id).collect();
        let (oldest_kept, of_line) = (kept.last().copied(), expired.len());
        // What a rollback or a removed tag has left behind. One that came after a kept snapshot may share its manifests.
        let sequence = |snapshot: &Value| snapshot["sequence-number"].as_i64();
        let strays = snapshots.iter().filter(|snapshot| {
            !on_line.contains(&id(snapshot))
                && !pinned.contains(&id(snapshot))
                && !is_young(&snapshot)
                && sequence(snapshot) < oldest_kept.and_then(sequence)
        });
        expired.extend(strays.take(MOST_AT_ONCE));
        let known: HashSet<i64> = kept.iter().chain(&expired).copied().map(id).collect();
        let others = snapshots.iter().filter(|snapshot| !known.contains(&id(snapshot))).collect();
        Ok(Self { expired, on_line: of_line, oldest_kept, others })
    }

    /// The files within the table's folder that nothing needs once the snapshots have expired. `current` are the
    /// manifests of the current snapshot.
    pub async fn garbage(&self, storage: &Storage, current: &[ManifestFile]) -> Result<Vec<String>> {
        let mut needed: HashSet<String> = current.iter().map(|manifest| manifest.location.clone()).collect();
        for snapshot in self.oldest_kept.iter().chain(&self.others) {
            let Some(manifests) = manifests_of(storage, snapshot).await? else { return Ok(Vec::new()) };
            needed.extend(manifests.into_iter().map(|manifest| manifest.location));
        }
        let mut garbage = BTreeSet::new();
        // What a compaction or a delete has taken out of the table. Whoever expires a snapshot has to remove those.
        let mut removed = BTreeSet::new();
        for (place, snapshot) in self.expired.iter().enumerate() {
            let counts_removals = self.others.is_empty() && place < self.on_line;
            garbage.extend(snapshot["manifest-list"].as_str().map(str::to_owned));
            for manifest in manifests_of(storage, snapshot).await?.into_iter().flatten() {
                if counts_removals && manifest.snapshot_id == id(snapshot) && manifest.files[2] > 0 {
                    let Some(contents) = storage.read(&manifest.location).await? else { continue };
                    manifest::each_file(&manifest.location, &contents, |file, is_deleted| {
                        removed.extend(is_deleted.then_some(file))
                    })?;
                }
                garbage.extend(Some(manifest.location).filter(|location| !needed.contains(location)));
            }
        }
        // A file may have been added again.
        for manifest in current {
            if removed.is_empty() {
                break;
            }
            match storage.read(&manifest.location).await? {
                Some(contents) => {
                    manifest::each_file(&manifest.location, &contents, |file, _| _ = removed.remove(&file))?
                }
                None => removed.clear(),
            }
        }
        Ok(garbage.iter().chain(&removed).filter_map(|location| storage.within(location)).collect())
    }
}

/// `None` if the list has gone.
pub(super) async fn manifests_of(storage: &Storage, snapshot: &Value) -> Result<Option<Vec<ManifestFile>>> {
    let Some(location) = snapshot["manifest-list"].as_str() else { return Ok(None) };
    storage.read(location).await?.map(|contents| manifest_list::decode(location, &contents)).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The snapshots 1 to 10 in a line, each a second after the last.
    fn expired(properties: Value, refs: Value) -> Vec<i64> {
        expired_of(1..=10, properties, refs)
    }

    fn expired_of(ids: impl IntoIterator<Item = i64>, properties: Value, refs: Value) -> Vec<i64> {
        let snapshot = |id: i64| json!({"snapshot-id": id, "sequence-number": id, "parent-snapshot-id": id - 1, "timestamp-ms": id * 1_000});
        let snapshots: Vec<Value> = ids.into_iter().map(snapshot).collect();
        let metadata =
            json!({"snapshots": snapshots, "current-snapshot-id": 10, "properties": properties, "refs": refs});
        Expiry::plan(&metadata, 10_000).unwrap().expired.into_iter().map(id).collect()
    }

    #[test]
    fn the_tables_own_retention_and_its_tags_and_branches_hold() {
        let (age, least) = ("history.expire.max-snapshot-age-ms", "history.expire.min-snapshots-to-keep");
        assert_eq!(expired(json!({}), json!({})), [0; 0]);
        assert_eq!(expired(json!({age: "6500"}), json!({})), [3, 2, 1]);
        assert_eq!(expired(json!({age: "0", least: "8"}), json!({})), [2, 1]);
        assert_eq!(expired(json!({MOST_COMMITS: "0", "gc.enabled": "false"}), json!({})), [0; 0]);
        let refs = json!({"t": {"type": "tag", "snapshot-id": 4}, "b": {"type": "branch", "snapshot-id": 2}});
        assert_eq!(expired(json!({MOST_COMMITS: "5"}), refs), [5, 3]);
    }

    #[test]
    fn a_snapshot_that_has_lost_its_tag_expires_by_its_age() {
        let tagged = json!({"t": {"type": "tag", "snapshot-id": 1}});
        for (age, refs, expected) in
            [("8000", json!({}), &[8, 1][..]), ("9500", json!({}), &[8]), ("8000", tagged, &[8])]
        {
            let properties = json!({MOST_COMMITS: "2", "history.expire.max-snapshot-age-ms": age});
            assert_eq!(expired_of([1, 8, 9, 10], properties, refs), expected);
        }
    }
}
