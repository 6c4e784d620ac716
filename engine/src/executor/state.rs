//! Feeds an executor's keyed state from its peers and the checkpoint.

use std::{collections::HashMap, sync::Arc};

use futures::{StreamExt, stream};
use weir_checkpoint::commit::GroupFile;
use weir_protocol::{Result, envelope::Kind, internal};
use weir_state::{Files, Store};

use super::{
    Executor,
    epoch::Epoch,
    keep::{Lifetime, RowFileWriter},
};
use crate::{
    exec::task::{OpenState, ReadState, StateRead, StateWritten, WriteState},
    state::keyed::KeyedStore,
};

/// By step. Steps run one after another, so one lock serves them all, and each may use the whole budget in its turn.
pub(super) type Stores = HashMap<String, KeyedStore>;

/// A store's answer takes long, and little else, so several files are asked for at once.
const FILES_AT_ONCE: usize = 4;

impl Executor {
    pub(super) async fn open_state(&self, epoch: &Epoch, batch: u64, task: OpenState) -> Result<()> {
        let OpenState { step, held, manifest, old_files } = task;
        let files: Arc<Files> = epoch.runs.clone().ok_or_else(|| internal!("the job has no checkpoint"))?;
        let budget = self.budgets.state as usize;
        let mut store = Store::open(&step, files, &manifest, held, budget).await?;
        if epoch.operators.contains_key(&step) {
            self.run_cache.limit_memory(budget / 2);
            epoch.change_stores.lock().await.insert(step, (store, held));
            return Ok(());
        }
        let settings = self.job.spec.steps.iter().find(|known| known.name == step).and_then(|step| step.state.as_ref());
        let settings = settings.ok_or_else(|| internal!("it has no state"))?;
        store.begin_batch(batch);
        let mut store = KeyedStore::new(settings, &manifest.value_columns, store, budget)?;

        if !old_files.is_empty() {
            let checkpoint = epoch.checkpoint()?;
            let read =
                |GroupFile { file, groups }| async move { (checkpoint.read_rows(Kind::Rows, &file).await, groups) };
            let mut files = stream::iter(old_files).map(read).buffered(FILES_AT_ONCE);
            while let Some((rows, groups)) = files.next().await {
                for rows in rows? {
                    store.import(&rows, groups.within(held)).await?;
                }
            }
            store.end_import().await?;
        }
        epoch.stores.lock().await.insert(step, store);
        Ok(())
    }

    pub(super) async fn read_state(&self, epoch: &Epoch, batch: u64, task: ReadState) -> Result<StateRead> {
        let mut stores = epoch.stores.lock().await;
        let store = stores.get_mut(&task.step).ok_or_else(|| internal!("its state is not open"))?;
        store.begin(batch, task.time);
        for held in &task.keys {
            let rows = self.rows_of(epoch, &held.peer, &held.kept.file).await?;
            rows.iter().try_for_each(|keys| store.ask(keys))?;
            if task.copies_keys && held.peer.reader != self.reader {
                epoch.hold_or_save(&held.kept.file, &rows)?;
                epoch.free_after(batch, &held.kept.file);
            }
        }
        self.run_cache.limit_memory(store.spare_memory());
        let [mut state, mut expired] = [(); 2].map(|()| RowFileWriter::new(self, epoch, batch, Lifetime::Round));
        if task.expires {
            store.expire(&mut |rows| expired.add(rows)).await?;
        }
        store.recall(&mut |rows| state.add(rows)).await?;
        Ok(StateRead { state: state.finish()?, expired: expired.finish()? })
    }

    pub(super) async fn write_state(&self, epoch: &Epoch, batch: u64, task: WriteState) -> Result<StateWritten> {
        let mut stores = epoch.stores.lock().await;
        let store = stores.get_mut(&task.step).ok_or_else(|| internal!("its state is not open"))?;
        let mut ended = RowFileWriter::new(self, epoch, batch, Lifetime::Round);
        for held in &task.result {
            for rows in self.rows_of(epoch, &held.peer, &held.kept.file).await? {
                store.answer(&rows, &mut |rows| ended.add(rows)).await?;
            }
        }
        store.close().await?;
        let sealed = if task.seals { store.seal(task.waste).await? } else { None };
        Ok(StateWritten { sealed, ended: ended.finish()? })
    }
}
