//! Runs a query again without its bad rows, where leaving them out at a guard would not undo their effect.
//!
//! The first attempt is strict, so a good batch runs once. If it fails, a search finds all rows to blame in one pass and
//! sets them aside, and the scans of the next attempt leave them out.

use std::sync::Arc;

use futures::future::try_join_all;
use weir_protocol::{Error, ErrorKind, Result};

use super::{PeerFile, Query, Round, Target, guard::Attempt, round::Run, task::ListBadRows};

/// Where a query takes only the first rows, each run may bring other bad ones to light.
const MOST_RERUNS: usize = 1_000;

impl Round<'_> {
    /// As [`Self::keep`]. Bad rows that no rerun gets rid of, such as an aggregate's results, are left out at their guards.
    pub async fn keep_good_rows(&mut self, query: &Query, target: Target) -> Result<Vec<PeerFile>> {
        let mut files = self.keep(query, target.clone()).await;
        let mut reruns = 0;
        while let Err(error) = &files
            && self.exclude_bad_rows(query, error).await?
        {
            reruns += 1;
            if reruns > MOST_RERUNS {
                return Err(error.clone().reword(|message| format!("{message}. It has run {MOST_RERUNS} times, and each time other bad rows took the place of those that were set aside")));
            }
            files = self.keep(query, target.clone()).await;
        }
        if files.as_ref().is_err_and(|error| may_rerun(query, error)) {
            let receipts = self.run(query, Run { target, ..Run::trial(Attempt::Final) }).await;
            files = receipts.and_then(|receipts| self.files_of(receipts));
        }
        self.include_all_rows();
        files
    }

    /// After the query has failed, has the scans leave out the rows to blame. Returns whether it has found any.
    pub async fn exclude_bad_rows(&mut self, query: &Query, error: &Error) -> Result<bool> {
        if !may_rerun(query, error) {
            return Ok(false);
        }
        self.run(query, Run::trial(Attempt::Search)).await?;
        let calls = self.peers().iter().map(|peer| self.perform(peer, ListBadRows { step: query.stream.clone() }));
        let mut ids = try_join_all(calls.collect::<Vec<_>>()).await?.concat();
        ids.sort_unstable();
        ids.dedup();
        let has_found_more = ids.len() > self.inputs.excluded.len();
        Arc::make_mut(&mut self.inputs).excluded = ids;
        Ok(has_found_more)
    }

    /// A row is bad only for the step that it breaks.
    pub fn include_all_rows(&mut self) {
        if !self.inputs.excluded.is_empty() {
            Arc::make_mut(&mut self.inputs).excluded.clear();
        }
    }
}

fn may_rerun(query: &Query, error: &Error) -> bool {
    query.purpose.reruns && error.kind() == ErrorKind::BadRow
}
