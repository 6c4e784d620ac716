//! Feeds an executor's keyed state from its peers and the checkpoint, and holds it to its budget.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use weir_checkpoint::{
    commit::{GroupFile, KEY_GROUPS},
    layout,
};
use weir_protocol::{Result, block, envelope::Kind, internal, state_too_large};

use super::{
    Executor,
    epoch::Epoch,
    keep::{Lifetime, RowFileWriter},
};
use crate::{
    exec::task::{ReadState, StateRead, StateWritten, WriteState},
    state::keyed::KeyedStore,
};

/// By step. Steps run one after another, so one lock serves them all.
pub(super) type Stores = HashMap<String, KeyedStore>;

/// A store's answer takes long, and little else, so several files are asked for at once.
const FILES_AT_ONCE: usize = 4;

impl Executor {
    pub(super) async fn read_state(&self, epoch: &Epoch, batch: u64, task: ReadState) -> Result<StateRead> {
        let mut stores = epoch.stores.lock().await;
        let (store, budget) = self.store(&mut stores, &task.step)?;
        let mut arriving: Vec<usize> = task.arriving.iter().collect();
        arriving.sort_by_cached_key(|group| task.files.iter().position(|file| file.groups.contains(*group)));
        store.begin(task.time, task.held, &arriving)?;

        let checkpoint = self.checkpoint()?;
        let read = |GroupFile { file, groups }| async move { (checkpoint.read_rows(Kind::Rows, &file).await, groups) };
        let mut files = stream::iter(task.files).map(read).buffered(FILES_AT_ONCE);
        while let Some((rows, groups)) = files.next().await {
            for rows in rows? {
                store.restore(&rows, groups.within(task.arriving))?;
                check_budget(store, budget)?;
            }
        }
        for held in &task.keys {
            for keys in self.rows_of(epoch, &held.peer, &held.kept.file).await? {
                store.ask(&keys)?;
                check_budget(store, budget)?;
            }
        }
        let [mut state, mut expired] = [(); 2].map(|()| RowFileWriter::new(self, epoch, batch, Lifetime::Round));
        if task.expires {
            store.expire(&mut |rows| Ok(expired.add(rows)?))?;
        }
        store.recall(&mut |rows| Ok(state.add(rows)?))?;
        Ok(StateRead { state: state.finish()?, expired: expired.finish()? })
    }

    pub(super) async fn write_state(&self, epoch: &Epoch, batch: u64, task: WriteState) -> Result<StateWritten> {
        let mut stores = epoch.stores.lock().await;
        let (store, budget) = self.store(&mut stores, &task.step)?;
        for held in &task.result {
            for rows in self.rows_of(epoch, &held.peer, &held.kept.file).await? {
                store.answer(&rows)?;
                check_budget(store, budget)?;
            }
        }
        let whole = store.close();
        let mut remaining = 0..KEY_GROUPS;
        let mut files = Vec::new();
        while !remaining.is_empty() {
            let (groups, rows) = store.take_rows(&mut remaining, whole, self.budgets.file as usize)?;
            if let Some(first) = rows.first() {
                let file = layout::state(epoch.number, batch);
                self.checkpoint()?.write(&file, block::encode(Kind::Rows, &first.schema(), &rows)?).await;
                files.push(GroupFile { file, groups });
            }
        }
        Ok(StateWritten {
            whole,
            files,
            keys: store.keys() as u64,
            bytes: store.memory() as u64,
            least_bytes: store.least_memory() as u64,
        })
    }

    /// The step's store, and the bytes that the other steps leave it.
    fn store<'a>(&self, stores: &'a mut Stores, step: &str) -> Result<(&'a mut KeyedStore, usize)> {
        let others: usize = stores.iter().filter(|(name, _)| *name != step).map(|(_, store)| store.memory()).sum();
        let store = stores.get_mut(step).ok_or_else(|| internal!("it has no state"))?;
        Ok((store, (self.budgets.state as usize).saturating_sub(others)))
    }
}

fn check_budget(store: &mut KeyedStore, bytes: usize) -> Result<()> {
    if store.fits(bytes) {
        return Ok(());
    }
    Err(state_too_large!(
        "its state of {} keys on one reader has outgrown the {} MiB that it may hold there; raise \
         readers.resources.limits.memory, add readers, or set state.timeout",
        store.keys(),
        bytes >> 20
    ))
}
