//! Joins a stream with a static table where the stream's rows lie, at a cost that follows those rows alone.
//!
//! DataFusion's join would shuffle both sides, and hash the table anew for every batch. Here each executor runs the
//! table's side of the join once for each version of the table, and keeps an index of the result.
//!
//! ```text
//! Join: a.k = t.k              TableJoin: a.k = t.k
//!   Scan: a            ─▶        Scan: a             each task's own splits, in every round
//!   Filter: t.active             Filter: t.active    all splits, only when the index is built
//!     Scan: t                      Scan: t
//! ```
//!
//! A join that keeps the table's unmatched rows, or that has no equality, stays DataFusion's.

mod index;
mod node;
mod probe;
mod rewrite;

use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

pub use self::index::TableIndexes;
pub(super) use self::{
    node::{TableJoinExec, TableJoinPlanner},
    rewrite::use_table_joins,
};

/// As seen from the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
enum Kind {
    Inner,
    Outer,
    Semi,
    Anti,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(super) struct TableJoinSpec {
    kind: Kind,
    /// The places of the key's columns in the stream's rows, and in the table's.
    stream_key: Vec<usize>,
    table_key: Vec<usize>,
    nulls_match: bool,
    /// Places among the stream's columns and then the table's, which is also what the condition sees.
    output: Vec<usize>,
    /// Joins with the same plan beneath them, and the same key, share an index.
    index_id: u64,
    /// These are set for each round. The table's first file tells its versions apart.
    epoch: u64,
    version: Option<String>,
    table: String,
}

/// The stream of a join with a table.
pub(super) fn streamed_input(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    let LogicalPlan::Extension(extension) = plan else { return None };
    extension.node.as_any().downcast_ref::<node::TableJoin>().map(|join| &join.stream)
}
