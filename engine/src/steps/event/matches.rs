//! Joins that give each match once, at a cost that follows the new rows.
//!
//! A match is new if any of its rows is. So it is found once: by the first of its streams that has a new row in it.
//!
//! ```text
//! a JOIN b ON a.k = b.k   ─▶   new a JOIN all b   UNION ALL   old a JOIN new b
//! ```
//!
//! In place of `all b`, the query reads what a lookup by the keys of `new a` has found there. That need only hold every
//! row that can match, so a file that has no index is simply read whole.

use std::{cell::Cell, collections::HashMap};

use datafusion::{
    arrow::datatypes::SchemaRef,
    common::Result as PlanResult,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder},
};
use futures::future::try_join_all;
use weir_protocol::{Result, internal};

use super::equalities::Equalities;
use crate::{
    exec::{
        InputSplit, Round,
        row_index::RowIndex,
        task::{FindMatches, KeptSplit},
    },
    sql::{StorePart, StreamId, StreamTable},
    state::panes::WindowPlan,
};

/// Indexing a row and looking one up cost about so many times as much as reading one.
const LOOKUP_COST: u64 = 64;
/// So few rows are read in the time that asking the executors would take.
const FEW_ROWS: u64 = 10_000;
/// Every executor holds the keys of these.
const MOST_PROBES: u64 = 250_000;

/// Finds the kept rows that can match some others.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The new rows of a store, or what an earlier lookup has found.
    probes: StreamId,
    pub probe_key: StoreKey,
    pub kept_key: StoreKey,
    /// Whether the store's new rows count too.
    has_new_rows: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoreKey {
    pub store: StreamId,
    /// Of the store's files.
    pub schema: SchemaRef,
    pub values: Vec<Expr>,
}

/// Some of a store's rows in one round.
#[derive(Clone, Debug, Default)]
pub(super) struct Rows(pub Vec<(usize, KeptSplit)>);

impl Rows {
    fn count(&self) -> u64 {
        self.0.iter().map(|(_, kept)| kept.rows).sum()
    }

    fn splits(&self) -> Vec<(usize, InputSplit)> {
        self.0.iter().map(|(peer, kept)| (*peer, kept.split.clone())).collect()
    }
}

/// Returns the query for a round's new matches, given that for all matches among the stored rows.
pub(super) fn plan(all: &LogicalPlan, stored: &WindowPlan) -> PlanResult<(LogicalPlan, Vec<Lookup>)> {
    let equalities = Equalities::of(all);
    let mut lookups = Vec::new();
    let mut term = |new: usize| {
        let streams = streams_of_term(&equalities, new, stored, &mut lookups);
        let scans = Cell::new(0);
        StreamTable::redirect(all.clone(), |table| {
            (!table.is_static).then(|| streams[scans.replace(scans.get() + 1)].clone())
        })
    };
    let first = LogicalPlanBuilder::from(term(0)?);
    let terms = (1..equalities.scans.len()).try_fold(first, |terms, new| terms.union(term(new)?))?;
    Ok((terms.build()?, lookups))
}

/// What each scan reads where the scan `new` has the new row. Lookups spread out from that along the equalities.
fn streams_of_term(found: &Equalities, new: usize, stored: &WindowPlan, lookups: &mut Vec<Lookup>) -> Vec<StreamId> {
    let whole = |scan: usize| found.scans[scan].id.part(if scan < new { StorePart::Old } else { StorePart::All });
    let mut streams: Vec<StreamId> = (0..found.scans.len()).map(whole).collect();
    streams[new] = streams[new].part(StorePart::New);
    let key = |scan: usize, values: Vec<Expr>| {
        let store = found.scans[scan].id.clone();
        let schema = stored.schema_of(&store).filter(|schema| RowIndex::supports(schema))?;
        Some(StoreKey { store, schema, values })
    };
    let mut reached = vec![new];
    let mut next = 0;
    while let Some(&from) = reached.get(next) {
        next += 1;
        for to in 0..streams.len() {
            let sides = found.pairs.iter().flat_map(|[one, other]| [(one, other), (other, one)]);
            let between = sides.filter(|(one, other)| (one.scan, other.scan) == (from, to));
            let (probe, kept): (Vec<Expr>, Vec<Expr>) =
                between.map(|(one, other)| (one.value.clone(), other.value.clone())).unzip();
            if !reached.contains(&to)
                && !kept.is_empty()
                && let Some((probe_key, kept_key)) = key(from, probe).zip(key(to, kept))
            {
                streams[to] = streams[to].part(StorePart::Matching(lookups.len()));
                lookups.push(Lookup { probes: streams[from].clone(), probe_key, kept_key, has_new_rows: to > new });
                reached.push(to);
            }
        }
    }
    streams
}

/// Gives the round's query its streams. `rows` has the old and the new rows of each store.
pub(super) async fn provide(
    step: &str,
    lookups: &[Lookup],
    mut rows: HashMap<StreamId, Rows>,
    round: &mut Round<'_>,
) -> Result<()> {
    let is_new = |stream: &StreamId| *stream == stream.part(StorePart::New);
    let new_rows: u64 = rows.iter().filter(|(stream, _)| is_new(stream)).map(|(_, rows)| rows.count()).sum();
    for (number, lookup) in lookups.iter().enumerate() {
        let store = &lookup.kept_key.store;
        let rows_of = |stream: &StreamId| rows.get(stream).ok_or_else(|| internal!("a lookup has no {stream}"));
        let probes = rows_of(&lookup.probes)?;
        let old = rows_of(&store.part(StorePart::Old))?;
        let is_worth_it =
            probes.count() <= MOST_PROBES && old.count() >= FEW_ROWS.max(LOOKUP_COST * new_rows.max(probes.count()));
        let mut found = Rows::default();
        if probes.count() > 0 {
            found = if is_worth_it { look_up(step, number, probes, old, round).await? } else { old.clone() };
            if lookup.has_new_rows {
                found.0.extend_from_slice(&rows_of(&store.part(StorePart::New))?.0);
            }
        }
        rows.insert(store.part(StorePart::Matching(number)), found);
    }
    for (stream, part) in &rows {
        round.provide(stream.clone(), part.splits());
        if is_new(stream) {
            let old = rows.get(&stream.part(StorePart::Old)).map(Rows::splits).unwrap_or_default();
            round.provide(stream.part(StorePart::All), [old, part.splits()].concat());
        }
    }
    Ok(())
}

/// Each executor searches the files that it has copies of.
async fn look_up(step: &str, lookup: usize, probes: &Rows, old: &Rows, round: &Round<'_>) -> Result<Rows> {
    let peers = round.peers();
    let probes: Vec<_> = probes.splits().into_iter().map(|(peer, split)| (peers[peer].clone(), split)).collect();
    let ask = |place: usize| {
        let kept = old.0.iter().filter(|(holder, _)| *holder == place).map(|(_, kept)| kept.clone()).collect();
        round.perform(&peers[place], FindMatches { step: step.to_owned(), lookup, probes: probes.clone(), kept })
    };
    let answers = try_join_all((0..peers.len()).map(ask).collect::<Vec<_>>()).await?;
    let found =
        answers.into_iter().enumerate().flat_map(|(peer, found)| found.into_iter().map(move |kept| (peer, kept)));
    Ok(Rows(found.collect()))
}
