//! Which executor holds which of a step's keys.

use futures::future::try_join_all;
use weir_checkpoint::commit::{Groups, KEY_GROUPS, KeyedFiles, Manifest};
use weir_protocol::Result;
use weir_state::Sealed;

use super::StateSize;
use crate::{
    exec::{Peer, PeerFile, Round, Target, task::OpenState},
    state::keyed::assign_groups,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Owners {
    /// The executors that have the state open, each with its groups.
    held: Vec<(Peer, Groups)>,
    /// In this epoch.
    compacted_bytes: u64,
}

impl Owners {
    pub fn are_those_of(&self, round: &Round<'_>) -> bool {
        self.held.iter().map(|(peer, _)| peer).eq(round.peers())
    }

    /// Deals the groups out to the round's executors, and tells each of its runs.
    pub async fn open(
        &mut self,
        step: &str,
        round: &Round<'_>,
        stored: &KeyedFiles,
        value_columns: &[String],
    ) -> Result<()> {
        let readers: Vec<&str> = round.peers().iter().map(|peer| peer.reader.as_str()).collect();
        self.held = round.peers().iter().cloned().zip(assign_groups(&readers, &stored.manifest.readers)).collect();
        let opens = self.held.iter().map(|(peer, held)| {
            let manifest = Manifest { value_columns: value_columns.to_vec(), ..stored.manifest.of_groups(*held) };
            let old_files = stored.files.iter().filter(|file| !file.groups.within(*held).is_empty()).cloned().collect();
            round.perform(peer, OpenState { step: step.to_owned(), held: *held, manifest, old_files })
        });
        try_join_all(opens.collect::<Vec<_>>()).await.map(drop)
    }

    /// Sends each row to the owner of its key.
    pub fn target(&self, key: Vec<String>) -> Target {
        let owner_of = |group| self.held.iter().position(|(_, held)| held.contains(group)).unwrap_or(0);
        Target::Owners { key, owners: (0..KEY_GROUPS).map(owner_of).collect() }
    }

    /// Each one's share of the manifest's.
    pub fn waste(&self, stored: &KeyedFiles) -> i64 {
        stored.manifest.waste() / self.held.len() as i64
    }

    /// Takes what each has stored, and returns whether that is anything. A batch that changes nothing must leave nothing
    /// to commit, or an edit could not be undone after it.
    pub fn take_in(&mut self, all_sealed: Vec<Option<Sealed>>, stored: &mut KeyedFiles) -> bool {
        let has_changed = all_sealed.iter().any(Option::is_some);
        for ((_, held), sealed) in self.held.iter().zip(all_sealed) {
            if let Some(sealed) = sealed {
                stored.manifest.replace(*held, sealed.manifest);
                self.compacted_bytes += sealed.compacted_bytes;
            }
        }
        if has_changed {
            stored.manifest.readers = self.held.iter().map(|(peer, held)| (peer.reader.clone(), *held)).collect();
        }
        has_changed
    }

    pub fn size(&self, stored: Option<&KeyedFiles>) -> StateSize {
        let blank = Manifest::default();
        let manifest = stored.map_or(&blank, |stored| &stored.manifest);
        StateSize {
            entries: manifest.keys(),
            bytes: manifest.live_bytes(),
            stored_bytes: manifest.stored_bytes(),
            compacted_bytes: self.compacted_bytes,
        }
    }
}

/// The files for the peer of this index.
pub(super) fn share(files: &[PeerFile], peer: usize) -> Vec<PeerFile> {
    files.iter().filter(|file| file.kept.owner == peer).cloned().collect()
}
