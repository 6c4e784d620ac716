//! Without a checkpoint, the resets that are done are noted in the metadata of the group's offsets, and move with them.

use serde::{Deserialize, Serialize};

/// A broker takes 4 KiB of metadata by default.
const MOST_BYTES: usize = 4_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Resets {
    weir_resets: Vec<String>,
}

impl Resets {
    /// Metadata that another consumer has left counts as none.
    pub fn parse(metadata: &str) -> Option<Self> {
        serde_json::from_str(metadata).ok()
    }

    pub fn metadata(&self) -> String {
        serde_json::to_string(self).ok().filter(|_| !self.weir_resets.is_empty()).unwrap_or_default()
    }

    /// Returns whether the id is new.
    pub fn insert(&mut self, id: &str) -> bool {
        let is_new = self.weir_resets.iter().all(|done| done != id);
        self.weir_resets.extend(is_new.then(|| id.to_owned()));
        while self.metadata().len() > MOST_BYTES {
            self.weir_resets.remove(0);
        }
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
        let mut read = Resets::parse(&resets.metadata()).unwrap();
        assert!(resets.metadata().len() <= 4_096 && !read.insert(&format!("{:063}", 450)));
    }
}
