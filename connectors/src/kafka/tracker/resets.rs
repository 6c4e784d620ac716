//! Without a checkpoint, the resets that are done are noted in the metadata of the group's offsets, and move with them.

use serde::Deserialize;

use super::group::Committer;

/// A broker takes 4 KiB of metadata by default.
const MOST_BYTES: usize = 4_090;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resets {
    weir_resets: Vec<String>,
}

impl Resets {
    /// Metadata that another consumer has left counts as none.
    pub fn parse(metadata: &str) -> Option<Self> {
        serde_json::from_str(metadata).ok()
    }

    /// The oldest ids are left out if they do not all fit.
    pub fn metadata(&self, committer: &Committer) -> String {
        let mut ids = &self.weir_resets[..];
        loop {
            let metadata = serde_json::json!({"weirResets": ids, "weirCommitter": committer}).to_string();
            match ids {
                [_, newer @ ..] if metadata.len() > MOST_BYTES => ids = newer,
                _ => return metadata,
            }
        }
    }

    /// Returns whether the id is new.
    pub fn insert(&mut self, id: &str) -> bool {
        let is_new = self.weir_resets.iter().all(|done| done != id);
        self.weir_resets.extend(is_new.then(|| id.to_owned()));
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_ids_are_kept_within_what_a_broker_takes() {
        let mut resets = Resets::default();
        assert!((0..500).all(|id| resets.insert(&format!("{id:063}"))));
        let committer = serde_json::json!({"job": "j".repeat(120), "checkpoint": "c".repeat(16)});
        let metadata = resets.metadata(&serde_json::from_value(committer).unwrap());
        let mut read = Resets::parse(&metadata).unwrap();
        assert!(metadata.len() <= 4_096 && !read.insert(&format!("{:063}", 450)));
    }
}
