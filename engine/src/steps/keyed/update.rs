//! Runs a step's query over its state, by either kind of time.

use datafusion::{arrow::datatypes::FieldRef, logical_expr::LogicalPlan};
use futures::future::try_join_all;
use weir_checkpoint::commit::{KeyedFiles, Shape};
use weir_crds::{Faults, Scope};
use weir_protocol::{ErrorKind, Result};

use super::{KeyedPlan, locality::keeps_keys_apart};
use crate::{
    exec::{
        Compiler, PeerFile, Query, Round, columns_read, describe,
        task::{ReadState, StateWritten, WriteState},
    },
    sql::{StreamId, StreamTable},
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
    /// If the owners can run the query themselves: each stream that it reads, and a query for the columns that they need.
    routed: Vec<(StreamId, Query)>,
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
            routed: Vec::new(),
            owners: Owners::default(),
            value_columns: Vec::new(),
        })
    }

    /// For a step by batch time.
    pub fn run_at_owners_if_possible(&mut self, stream: &Stream, compiler: &mut Compiler<'_>) -> Result<(), Faults> {
        let KeyedQueries { keys, result } = &self.queries;
        let fields = stream.schema.fields().iter();
        let key: Vec<FieldRef> = fields.filter(|field| self.shape.key.contains(field.name())).cloned().collect();
        let read = columns_read(std::slice::from_ref(result));
        // The optimiser may have dropped a stream, whose keys still have input.
        let reads_all = |keys: &Query| StreamTable::names_in(&keys.plan).iter().all(|name| read.contains_key(name));
        if !keys.as_ref().is_some_and(reads_all) || !keeps_keys_apart(&result.plan, &key) {
            return Ok(());
        }
        for (name, mut columns) in read {
            columns.extend_from_slice(&self.shape.key);
            let mut tables = StreamTable::all_in(&result.plan).into_iter();
            let Some(table) = tables.find(|table| table.id.name() == Some(&name)) else { continue };
            let rows = table.plan_columns(&columns).map_err(|error| Faults::one(&stream.path, describe(&error)))?;
            self.routed.push((StreamId::Named(name), compiler.compile_keyed(stream.owner(), &rows)?));
        }
        Ok(())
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
        let to_owners = self.owners.target(self.shape.key.clone());
        let mut expired = Vec::new();
        if !self.routed.is_empty() && round.peers().len() > 1 {
            match self.query_at_owners(round, &mut expired).await {
                // The plain way knows each row's record, so it can name a bad one or leave it out.
                Err(error) if error.kind() != ErrorKind::Disconnected => {}
                result => return Ok((result?, expired)),
            }
        }

        // A bad row's key must not count as having input, so all of this is done again without the row.
        let result = loop {
            let mut keys = Vec::new();
            if let Some(query) = &queries.keys {
                keys = match round.keep(query, to_owners.clone()).await {
                    Err(error) if round.exclude_bad_rows(query, &error).await? => continue,
                    keys => keys?,
                };
            }
            self.read_state(round, &keys, false, &mut expired).await?;
            match round.keep(&queries.result, to_owners.clone()).await {
                Err(error) if round.exclude_bad_rows(&queries.result, &error).await? => {}
                result => break result?,
            }
        };
        round.include_all_rows();
        Ok((result, expired))
    }

    async fn query_at_owners(&self, round: &mut Round<'_>, expired: &mut Vec<PeerFile>) -> Result<Vec<PeerFile>> {
        let to_owners = self.owners.target(self.shape.key.clone());
        let mut inputs = Vec::new();
        for (stream, query) in &self.routed {
            inputs.push((stream.clone(), round.keep(query, to_owners.clone()).await?));
        }
        let keys: Vec<PeerFile> = inputs.iter().flat_map(|(_, files)| files.clone()).collect();
        self.read_state(round, &keys, true, expired).await?;
        round.keep_at_owners(&self.queries.result, to_owners, inputs).await
    }

    /// Provides the table `state`.
    async fn read_state(
        &self,
        round: &mut Round<'_>,
        keys: &[PeerFile],
        copies_keys: bool,
        expired: &mut Vec<PeerFile>,
    ) -> Result<()> {
        let step = &self.step;
        // The rest of a batch may have input for a key, so none times out in an early part.
        let expires = round.is_tick || round.firing.is_some();
        let reads = round.peers().iter().enumerate().map(|(index, peer)| {
            let keys = share(keys, index);
            round.perform(peer, ReadState { step: step.clone(), time: round.time, expires, keys, copies_keys })
        });
        let answers = try_join_all(reads.collect::<Vec<_>>()).await?;
        let mut state = Vec::new();
        for (peer, read) in round.peers().iter().zip(answers) {
            state.extend(read.state.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
            expired.extend(read.expired.into_iter().map(|kept| PeerFile { peer: peer.clone(), kept }));
        }
        round.provide_files(StreamId::State { step: step.clone() }, &state);
        Ok(())
    }
}
