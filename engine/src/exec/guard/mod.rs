//! Keeps one bad row from failing a query.
//!
//! Every expression that can fail is moved into a guard, just beneath the operator that uses it. A guard adds the values
//! as columns. Only if that fails does it look for the rows to blame, leave them out, and hand them to the executor.
//!
//! ```text
//! Aggregate: k, sum(100 / x)          Aggregate: k, sum(guarded)
//!   Scan: k, x                ─▶        Guard: 100 / x AS guarded
//!                                         Scan: k, x, row id
//! ```
//!
//! - A [`RowId`] travels with each row from its scan to the guard. The executor finds the record by it, so a letter
//!   costs nothing until it is written.
//! - Mostly, leaving a row out at the guard is the same as if it had never come. Where it is not, as beneath
//!   `row_number()` or in keyed state, the query [runs again](super::Round::keep_good_rows), and its scans leave the row out.
//! - The result of an aggregate or a window function has no id. Its row is set aside as it is, unless the step would store it.

mod explode;
mod fallible;
mod node;
mod rewrite;

use datafusion::arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use weir_protocol::Error;

use self::explode::Exploded;
pub use self::fallible::{has_fallible_part, needs_rerun};
pub(super) use self::{
    node::{GuardExec, GuardPlanner, is_guard},
    rewrite::{Guarding, add_guards},
};

/// The name of the column of [`RowId`]s, in a scan and in a file of rows.
pub const ROW_ID: &str = "weir row id";

/// Tells where a row lies in the inputs of one round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowId(pub u64);

impl RowId {
    const RECORD_BITS: u32 = 28;
    const SPLIT_BITS: u32 = 20;

    /// The first of a split. Those of its other records count on from here.
    pub fn first(input: u16, split: usize) -> Self {
        Self((u64::from(input) << Self::SPLIT_BITS | split as u64) << Self::RECORD_BITS)
    }

    /// See [`Input::number`](super::scan::Input::number).
    pub fn input(self) -> u16 {
        (self.0 >> (Self::RECORD_BITS + Self::SPLIT_BITS)) as u16
    }

    pub fn split(self) -> usize {
        (self.0 >> Self::RECORD_BITS) as usize % (1 << Self::SPLIT_BITS)
    }

    pub fn record(self) -> usize {
        self.0 as usize % (1 << Self::RECORD_BITS)
    }
}

/// What a run of a query does about a bad row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum Attempt {
    /// It is set aside, if the job has a way for bad records.
    #[default]
    Final,
    /// It fails the query, whatever the job's settings.
    Strict,
    /// The run only looks for rows that have ids, and sets those aside.
    Search,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct GuardSpec {
    pub step: String,
    /// One for each expression.
    pub values: Vec<GuardedValue>,
    /// Set beneath an `explode`, where the guard has no values. It cuts batches to size, and leaves out what is too large.
    pub exploded: Option<Exploded>,
    /// Its values come from an aggregate or a window function.
    pub has_results: bool,
    /// Its one value is the condition of a filter.
    pub is_filter: bool,
    /// Whether a row without an id may be left out. Not if it stands for stored rows, or is a table's.
    pub may_drop_unnamed: bool,
    /// These are set for each round.
    pub epoch: u64,
    pub batch: u64,
    pub attempt: Attempt,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct GuardedValue {
    pub column: String,
    /// The column with the id of the row that is to blame if it fails.
    pub blames: Option<String>,
}

/// Rows on which a guard has failed.
pub struct BadRows {
    /// As the guard saw them, without ids.
    pub rows: RecordBatch,
    /// One for each row.
    pub failures: Vec<Failure>,
}

pub struct Failure {
    pub id: Option<RowId>,
    pub error: Error,
}
