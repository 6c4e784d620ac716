//! Keeps a Delta table's log bounded: writes checkpoints, and deletes what lies before the oldest that is still needed.

use std::{path::Path, sync::Arc};

use serde_json::Value;
use weir_checkpoint::store::Store;
use weir_protocol::{Result, now_ms, refused};

use super::{
    checkpoint,
    log::{self, Listing, State},
};
use crate::lakehouse::{MOST_COMMITS, number_in, switch_in};

const DAY_MS: i64 = 86_400_000;

/// The table's own, with Delta's defaults.
pub(super) struct Retention {
    checkpoint_interval: u64,
    removed_files_ms: i64,
    log_ms: i64,
    most_commits: Option<u64>,
    cleans_log: bool,
}

impl Retention {
    pub fn of(properties: &Value) -> Result<Self> {
        let length = |name: &str, default_days: i64| match properties[name].as_str() {
            Some(text) => parse_interval(text)
                .ok_or_else(|| refused!("its property {name} is no interval such as `interval 7 days`; correct it")),
            None => Ok(default_days * DAY_MS),
        };
        Ok(Self {
            checkpoint_interval: number_in(properties, "delta.checkpointInterval")?.unwrap_or(10).max(1),
            removed_files_ms: length("delta.deletedFileRetentionDuration", 7)?,
            log_ms: length("delta.logRetentionDuration", 30)?,
            most_commits: number_in(properties, MOST_COMMITS)?,
            cleans_log: switch_in(properties, "delta.enableExpiredLogCleanup") != Some(false),
        })
    }
}

/// As in `interval 1 week 2 days`.
fn parse_interval(text: &str) -> Option<i64> {
    let text = text.to_lowercase();
    let words: Vec<&str> = text.split_whitespace().skip_while(|word| *word == "interval").collect();
    let (pairs @ [_, ..], []) = words.as_chunks() else { return None };
    pairs.iter().try_fold(0_i64, |sum, [count, unit]| {
        let unit_ms = match unit.trim_end_matches('s') {
            "week" => 7 * DAY_MS,
            "day" => DAY_MS,
            "hour" => 3_600_000,
            "minute" => 60_000,
            "second" => 1_000,
            "millisecond" => 1,
            _ => return None,
        };
        sum.checked_add(i64::from(count.parse::<u32>().ok()?).checked_mul(unit_ms)?)
    })
}

/// Returns the version of the newest checkpoint.
pub(super) async fn tidy(store: &Arc<dyn Store>, state: &State, folder: &Path) -> Result<Option<u64>> {
    let retention = Retention::of(state.properties())?;
    let is_due = |last: Option<u64>| state.version.saturating_sub(last.unwrap_or(0)) >= retention.checkpoint_interval;
    if !is_due(state.checkpoint) {
        return Ok(state.checkpoint);
    }
    let listing = Listing::of(&**store).await?;
    let mut newest = listing.checkpoints.keys().next_back().copied();
    if is_due(newest) {
        checkpoint::write(store, state, &listing, now_ms() - retention.removed_files_ms, folder).await?;
        newest = Some(state.version);
    }
    if retention.cleans_log {
        clean(&**store, state, &listing, &retention).await?;
    }
    Ok(newest)
}

async fn clean(store: &dyn Store, state: &State, listing: &Listing, retention: &Retention) -> Result<()> {
    let mut first_kept = 0;
    for version in listing.checkpoints.keys().copied() {
        let is_beyond_count = retention.most_commits.is_some_and(|most| version.saturating_add(most) <= state.version);
        if !is_beyond_count && committed_at(store, version).await?.is_none_or(|at| at >= now_ms() - retention.log_ms) {
            break;
        }
        first_kept = version;
    }
    let is_expired = |file: &&String| log::parse_name(file).is_some_and(|(version, _)| version < first_kept);
    let expired: Vec<String> = listing.files.iter().filter(is_expired).cloned().collect();
    if expired.is_empty() || !state.is_in(store).await? { Ok(()) } else { Ok(store.delete(&expired).await?) }
}

async fn committed_at(store: &dyn Store, version: u64) -> Result<Option<i64>> {
    let actions = store.read(&log::commit_file(version)).await?.unwrap_or_default();
    let mut actions = serde_json::Deserializer::from_slice(&actions).into_iter::<Value>().map_while(Result::ok);
    Ok(actions.find_map(|action| action["commitInfo"]["timestamp"].as_i64()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_read_as_spark_writes_them() {
        assert_eq!(parse_interval("interval 1 week 2 DAYS"), Some(9 * DAY_MS));
        assert_eq!(parse_interval("0 hours"), Some(0));
        assert!(["", "interval", "30", "1 month", "-1 days"].into_iter().all(|text| parse_interval(text).is_none()));
    }
}
