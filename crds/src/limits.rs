//! How large a job may be. The schema and the checks both refuse more.

/// A Service's name and a label's value end at 63 characters, and the operator appends `-driver`.
pub const JOB_NAME: usize = 63 - "-driver".len();
/// Of a source, table, step or sink, and of a reset's id.
pub const NAME: usize = 63;
/// The most entries of each list of a spec.
pub const LISTS: [(&str, usize); 4] = [("sources", 32), ("tables", 32), ("steps", 100), ("sinks", 32)];
/// Of one step. It bounds the depth to which planning can recurse.
pub const SQL_BYTES: usize = 64 << 10;
/// How deep subqueries and parentheses may go, as the parser counts.
pub const SQL_NESTING: usize = 50;
