//! Runs a step's query over its state, by either kind of time.

use datafusion::logical_expr::LogicalPlan;
use futures::future::try_join_all;
use weir_checkpoint::commit::{KeyedFiles, Shape};
use weir_crds::{Faults, Scope};
use weir_protocol::Result;

use super::KeyedPlan;
use crate::{
    exec::{
        Compiler, PeerFile, Query, Round,
        task::{ReadState, StateWritten, WriteState},
    },
    sql::StreamId,
    state::keyed::least_memory,
    steps::{
        StateSize, Stream,
        owners::{Owners, share},
    },
};

#[derive(Clone, Debug)]
pub(in crate::steps) struct KeyedUpdate {
    pub step: String,
    pub shape: Shape,
    scope: Scope,
    queries: KeyedQueries,
    /// For a round in which a key may time out between its rows.
    pub sessions: Option<KeyedQueries>,
    owners: Owners,
    value_columns: Vec<String>,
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
            owners: Owners::default(),
            value_columns: Vec::new(),
        })
    }

    pub fn size(&self, stored: Option<&KeyedFiles>) -> StateSize {
        self.owners.size(stored)
    }

    /// Runs the query on the round's rows. `stored` follows only with the step's last round of a batch.
    pub async fn run(&mut self, round: &mut Round<'_>, stored: &mut KeyedFiles, has_sessions: bool) -> Result<()> {
        if !self.owners.are_those_of(round) {
            self.open(round, stored).await?;
        }
        let queries = self.sessions.as_ref().filter(|_| has_sessions).unwrap_or(&self.queries);
        let (result, mut expired) = self.query(queries, round).await?;

        let seals = round.firing.as_ref().is_none_or(|firing| firing.is_last);
        let waste = self.owners.waste(stored);
        let writes = round.peers().iter().enumerate().map(|(index, peer)| {
            round.perform(peer, WriteState { step: self.step.clone(), result: share(&result, index), seals, waste })
        });
        let answers = try_join_all(writes.collect::<Vec<_>>()).await?;
        round.provide_files(&self.step, &result);

        let mut all_sealed = Vec::new();
        for (peer, StateWritten { sealed, ended }) in round.peers().iter().zip(answers) {
            expired.extend(ended.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
            all_sealed.push(sealed);
        }
        if !expired.is_empty() {
            round.provide_files(&format!("{}_expired", self.step), &expired);
        }
        if self.owners.take_in(all_sealed, stored) {
            stored.files.clear();
            stored.manifest.value_columns.clone_from(&self.value_columns);
            stored.memory_bytes = least_memory(self.scope, &stored.manifest);
        }
        Ok(())
    }

    async fn open(&mut self, round: &Round<'_>, stored: &KeyedFiles) -> Result<()> {
        self.value_columns.clone_from(&stored.manifest.value_columns);
        for name in self.shape.columns.keys() {
            if !self.shape.key.contains(name) && !self.value_columns.contains(name) {
                self.value_columns.push(name.clone());
            }
        }
        self.owners.open(&self.step, round, stored, &self.value_columns).await
    }

    /// Returns the result, in files for its owners, and the rows of the stored keys that have timed out.
    async fn query(&self, queries: &KeyedQueries, round: &mut Round<'_>) -> Result<(Vec<PeerFile>, Vec<PeerFile>)> {
        let step = &self.step;
        let to_owners = self.owners.target(self.shape.key.clone());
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
            let reads = round.peers().iter().enumerate().map(|(index, peer)| {
                round.perform(
                    peer,
                    ReadState { step: step.clone(), time: round.time, expires, keys: share(&keys, index) },
                )
            });
            let answers = try_join_all(reads.collect::<Vec<_>>()).await?;
            let mut state = Vec::new();
            for (peer, read) in round.peers().iter().zip(answers) {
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
