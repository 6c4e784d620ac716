//! Writes and reads snapshots, and copies another checkpoint's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use bytes::Bytes;
use serde_json::{Value, json};
use weir_crds::suggest;
use weir_protocol::{
    Error, Result, Subject, data_loss,
    envelope::{FileDamage, Kind},
    refused,
};

use super::{Checkpoint, decode_json, encode_json};
use crate::{
    commit::{Commit, Pins, Snapshot},
    layout,
};

const ANOTHER: &str = "or go back to another snapshot";

/// The snapshots at the last clean-up.
#[derive(Debug)]
pub(super) struct Swept {
    snapshots: Vec<Snapshot>,
    pins: Arc<Pins>,
}

/// The name that each of another checkpoint's files has in this one.
pub type Copies = BTreeMap<String, String>;

impl Checkpoint {
    pub async fn write_snapshot(&self, snapshot: &Snapshot, kept: &Commit) {
        self.write(&snapshot.file, encode_json(Kind::Commit, kept.version(), &kept.as_snapshot())).await;
    }

    async fn read_snapshot(&self, snapshot: &Snapshot) -> Result<Commit, FileDamage> {
        decode_json(Kind::Commit, &self.read(&snapshot.file).await?)
    }

    /// The commit that one of `last`'s snapshots keeps, if all its files are whole. Going back to it cannot be
    /// undone by removing the reset, so each is read first.
    pub async fn snapshot(&self, last: &Commit, name: &str) -> Result<Commit> {
        let kept = self.snapshot_unread(last, name).await?;
        let given_up = self.given_up_state().await;
        let needed: BTreeSet<&str> = kept.state_files().filter(|file| !given_up.contains(*file)).collect();
        for file in needed {
            self.read_state(file).await.map_err(|damage| self.damage(file, &damage, ANOTHER))?;
        }
        Ok(kept)
    }

    /// Likewise, with no look at its files.
    pub async fn snapshot_unread(&self, last: &Commit, name: &str) -> Result<Commit> {
        let Some(snapshot) = last.snapshots.iter().find(|snapshot| snapshot.name == name) else {
            let names: Vec<&str> = last.snapshots.iter().map(|snapshot| snapshot.name.as_str()).collect();
            let hint = if names.is_empty() { "it has none".to_owned() } else { suggest(name, names) };
            return Err(refused!("{} has no snapshot `{name}`; {hint}", self.locate("")).about(Subject::Checkpoint));
        };
        self.read_snapshot(snapshot).await.map_err(|damage| self.damage(&snapshot.file, &damage, ANOTHER))
    }

    /// A file of state, with its header.
    pub async fn read_state(&self, file: &str) -> Result<Bytes, FileDamage> {
        self.read_whole(if file.ends_with(".run") { Kind::Run } else { Kind::Rows }, file).await
    }

    /// Also says whether the snapshots are others than at the last call.
    pub(super) async fn pins(&self, commit: &Commit) -> (Arc<Pins>, bool) {
        if let Some(swept) = self.swept.lock().as_ref().filter(|swept| swept.snapshots == commit.snapshots) {
            return (swept.pins.clone(), false);
        }
        let mut pins = Pins::default();
        for snapshot in &commit.snapshots {
            match self.read_snapshot(snapshot).await {
                Ok(kept) => pins.files.extend(kept.state_files().map(str::to_owned)),
                Err(damage) => {
                    tracing::warn!(
                        "checkpoint: {} {damage}; restore it, or delete that snapshot",
                        self.locate(&snapshot.file)
                    );
                    pins.all_until = pins.all_until.max(Some(snapshot.made_by));
                }
            }
        }
        let pins = Arc::new(pins);
        *self.swept.lock() = Some(Swept { snapshots: commit.snapshots.clone(), pins: pins.clone() });
        (pins, true)
    }

    /// One file at a time, which bounds the driver's memory.
    pub async fn copy_state(&self, other: &Self, copies: &Copies) -> Result<()> {
        for (original, copy) in copies {
            let contents = other.read_state(original).await.map_err(|damage| {
                let file = other.locate(original);
                data_loss!("{file} {damage}; if its job still runs, suspend that, or name one of its snapshots")
            });
            self.write(copy, contents.map_err(|error| error.about(Subject::Checkpoint))?).await;
        }
        Ok(())
    }
}

impl Commit {
    /// Gives another checkpoint's files of state the names that their copies have, as of this `epoch`. Under their own,
    /// they could look too new ever to be cleaned up.
    pub fn name_copies(&mut self, epoch: u64) -> Result<Copies> {
        fn rename(value: &mut Value, copies: &Copies) {
            match value {
                Value::String(file) if let Some(copy) = copies.get(file) => file.clone_from(copy),
                Value::Array(items) => items.iter_mut().for_each(|item| rename(item, copies)),
                Value::Object(fields) => fields.values_mut().for_each(|field| rename(field, copies)),
                _ => {}
            }
        }
        let files: BTreeSet<&str> = self.state_files().collect();
        let name = |(place, file): (usize, &str)| (file.to_owned(), layout::copied_state(epoch, place, file));
        let copies: Copies = files.into_iter().enumerate().map(name).collect();
        let mut states = json!(self.states);
        rename(&mut states, &copies);
        self.states = serde_json::from_value(states).map_err(Error::internal)?;
        Ok(copies)
    }
}
