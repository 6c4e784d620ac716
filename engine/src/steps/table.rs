//! Static tables. One executor loads a table into files, which every later batch reads, so all see one version.

use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use weir_checkpoint::commit::States;
use weir_crds::{Faults, Span};
use weir_protocol::{Result, Timestamp, hash::place_of};

use super::{Compilation, Lineage, Role, Stage, StepPlan, Storage, Stream};
use crate::exec::{PeerFile, Round, task::LoadTable};

#[derive(Debug)]
pub struct TablePlan {
    pub refresh: Option<Span>,
}

impl StepPlan for TablePlan {
    fn role(&self) -> Role {
        Role::Table { is_steady: self.refresh.is_none() }
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn explain(&self, _: &str) -> String {
        match self.refresh {
            Some(refresh) => format!("a table, loaded every {refresh}"),
            None => "a table, loaded once".to_owned(),
        }
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        compilation.stages.push(Box::new(TableStage {
            name: stream.name.clone(),
            refresh: self.refresh,
            loaded: None,
        }));
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        Lineage::None
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn Storage> {
        None
    }
}

#[derive(Clone, Debug)]
struct TableStage {
    name: String,
    refresh: Option<Span>,
    loaded: Option<Loaded>,
}

#[derive(Clone, Debug)]
struct Loaded {
    at: Timestamp,
    files: Vec<PeerFile>,
}

impl Stage for TableStage {
    fn begin(&self, _: &States) -> Box<dyn Stage> {
        Box::new(self.clone())
    }

    fn run<'a>(&'a mut self, round: &'a mut Round<'_>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            // The executor that had the files may be gone.
            self.loaded.take_if(|loaded| round.splits(&loaded.files).is_none());
            let loaded = match self.loaded.take() {
                // In a step's own round the time is event time, which says nothing of the table's age.
                Some(old) if round.firing.is_some() || self.is_fresh(&old, round.time) => old,
                Some(old) => self.reload(old, round).await,
                None => self.load(round).await?,
            };
            round.provide_lasting(&self.name, &loaded.files);
            self.loaded = Some(loaded);
            Ok(())
        })
    }
}

impl TableStage {
    fn is_fresh(&self, loaded: &Loaded, now: Timestamp) -> bool {
        self.refresh.is_none_or(|refresh| now.max(loaded.at) - now.min(loaded.at) < refresh.into())
    }

    async fn load(&self, round: &Round<'_>) -> Result<Loaded> {
        let peer = &round.peers()[place_of(&self.name, round.peers().len())];
        let files = round.perform(peer, LoadTable { table: self.name.clone() }).await?;
        let files = files.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }).collect();
        Ok(Loaded { at: round.time, files })
    }

    async fn reload(&self, old: Loaded, round: &mut Round<'_>) -> Loaded {
        match self.load(round).await {
            Ok(new) => {
                round.release.extend(old.files.into_iter().map(|file| file.kept.file));
                new
            }
            // A file that is being replaced is no reason to stop.
            Err(error) => {
                tracing::warn!("{error}; its old rows stay until the next refresh");
                Loaded { at: round.time, ..old }
            }
        }
    }
}
