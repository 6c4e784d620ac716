//! Runs a step's query over its state, by either kind of time.

use datafusion::logical_expr::LogicalPlan;
use futures::future::try_join_all;
use weir_checkpoint::commit::{Groups, KEY_GROUPS, KeyedFiles, Manifest, Shape};
use weir_crds::{Faults, Scope};
use weir_protocol::Result;

use super::KeyedPlan;
use crate::{
    exec::{
        Compiler, Peer, PeerFile, Query, Round, Target,
        task::{OpenState, ReadState, StateWritten, WriteState},
    },
    sql::StreamId,
    state::keyed::{assign_groups, least_memory},
    steps::{StateSize, Stream},
};

#[derive(Clone, Debug)]
pub(in crate::steps) struct KeyedUpdate {
    pub step: String,
    pub shape: Shape,
    scope: Scope,
    queries: KeyedQueries,
    /// For a round in which a key may time out between its rows.
    pub sessions: Option<KeyedQueries>,
    /// The executors that have the state open, each with its groups.
    owners: Vec<(Peer, Groups)>,
    value_columns: Vec<String>,
    /// In this epoch.
    compacted_bytes: u64,
}

#[derive(Clone, Debug)]
pub(in crate::steps) struct KeyedQueries {
    keys: Option<Query>,
    result: Query,
}

impl KeyedQueries {
    pub fn compile(
        stream: &Stream,
        keys: Option<&LogicalPlan>,
        result: &LogicalPlan,
        compiler: &mut Compiler<'_>,
    ) -> Result<Self, Faults> {
        Ok(Self {
            keys: keys.map(|keys| compiler.compile_keyed(stream.owner(), keys)).transpose()?,
            result: compiler.compile_keyed(stream.owner(), result)?,
        })
    }
}

impl KeyedUpdate {
    pub fn compile(stream: &Stream, plan: &KeyedPlan, compiler: &mut Compiler<'_>) -> Result<Self, Faults> {
        Ok(Self {
            step: stream.name.clone(),
            shape: plan.shape.clone(),
            scope: plan.scope,
            queries: KeyedQueries::compile(stream, plan.keys.as_ref(), &plan.result, compiler)?,
            sessions: None,
            owners: Vec::new(),
            value_columns: Vec::new(),
            compacted_bytes: 0,
        })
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

    /// Runs the query on the round's rows. `stored` follows only with the step's last round of a batch.
    pub async fn run(&mut self, round: &mut Round<'_>, stored: &mut KeyedFiles, has_sessions: bool) -> Result<()> {
        if !self.owners.iter().map(|(peer, _)| peer).eq(round.peers()) {
            self.open(round, stored).await?;
        }
        let queries = self.sessions.as_ref().filter(|_| has_sessions).unwrap_or(&self.queries);
        let (result, mut expired) = self.query(queries, round).await?;

        let seals = round.firing.as_ref().is_none_or(|firing| firing.is_last);
        let waste = stored.manifest.waste() / self.owners.len() as i64;
        let writes = self.owners.iter().enumerate().map(|(index, (peer, _))| {
            round.perform(peer, WriteState { step: self.step.clone(), result: share(&result, index), seals, waste })
        });
        let answers = try_join_all(writes.collect::<Vec<_>>()).await?;
        round.provide_files(&self.step, &result);

        let has_changed = answers.iter().any(|written| written.sealed.is_some());
        for ((peer, held), StateWritten { sealed, ended }) in self.owners.iter().zip(answers) {
            expired.extend(ended.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
            if let Some(sealed) = sealed {
                stored.manifest.replace(*held, sealed.manifest);
                self.compacted_bytes += sealed.compacted_bytes;
            }
        }
        if !expired.is_empty() {
            round.provide_files(&format!("{}_expired", self.step), &expired);
        }
        // A batch that changes nothing must leave nothing to commit, or an edit could not be undone after it.
        if has_changed {
            stored.files.clear();
            stored.manifest.value_columns.clone_from(&self.value_columns);
            stored.manifest.readers = self.owners.iter().map(|(peer, held)| (peer.reader.clone(), *held)).collect();
            stored.memory_bytes = least_memory(self.scope, &stored.manifest);
        }
        Ok(())
    }

    /// Deals the groups out to the round's executors, and tells each of its runs.
    async fn open(&mut self, round: &Round<'_>, stored: &KeyedFiles) -> Result<()> {
        self.value_columns.clone_from(&stored.manifest.value_columns);
        for name in self.shape.columns.keys() {
            if !self.shape.key.contains(name) && !self.value_columns.contains(name) {
                self.value_columns.push(name.clone());
            }
        }
        let readers: Vec<&str> = round.peers().iter().map(|peer| peer.reader.as_str()).collect();
        self.owners = round.peers().iter().cloned().zip(assign_groups(&readers, &stored.manifest.readers)).collect();
        let opens = self.owners.iter().map(|(peer, held)| {
            let manifest = Manifest { value_columns: self.value_columns.clone(), ..stored.manifest.of_groups(*held) };
            let old_files = stored.files.iter().filter(|file| !file.groups.within(*held).is_empty()).cloned().collect();
            round.perform(peer, OpenState { step: self.step.clone(), held: *held, manifest, old_files })
        });
        try_join_all(opens.collect::<Vec<_>>()).await.map(drop)
    }

    /// Returns the result, in files for its owners, and the rows of the stored keys that have timed out.
    async fn query(&self, queries: &KeyedQueries, round: &mut Round<'_>) -> Result<(Vec<PeerFile>, Vec<PeerFile>)> {
        let step = &self.step;
        let owner_of = |group| self.owners.iter().position(|(_, held)| held.contains(group)).unwrap_or(0);
        let to_owners = Target::Owners { key: self.shape.key.clone(), owners: (0..KEY_GROUPS).map(owner_of).collect() };
        // The rest of a batch may have input for a key, so none times out in an early part.
        let expires = round.is_tick || round.firing.is_some();

        // A bad row's key must not count as having input, so all of this is done again without the row.
        let mut expired = Vec::new();
        let result = loop {
            let mut keys = Vec::new();
            if let Some(query) = &queries.keys {
                keys = match round.keep(query, to_owners.clone()).await {
                    Err(error) if round.exclude_bad_rows(query, &error).await? => continue,
                    keys => keys?,
                };
            }
            let reads = self.owners.iter().enumerate().map(|(index, (peer, _))| {
                round.perform(
                    peer,
                    ReadState { step: step.clone(), time: round.time, expires, keys: share(&keys, index) },
                )
            });
            let answers = try_join_all(reads.collect::<Vec<_>>()).await?;
            let mut state = Vec::new();
            for ((peer, _), read) in self.owners.iter().zip(answers) {
                state.extend(read.state.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
                expired.extend(read.expired.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
            }
            round.provide_files(StreamId::State { step: step.clone() }, &state);
            match round.keep(&queries.result, to_owners.clone()).await {
                Err(error) if round.exclude_bad_rows(&queries.result, &error).await? => {}
                result => break result?,
            }
        };
        round.include_all_rows();
        Ok((result, expired))
    }
}

/// The files for the peer of this index.
fn share(files: &[PeerFile], peer: usize) -> Vec<PeerFile> {
    files.iter().filter(|file| file.kept.owner == peer).cloned().collect()
}
