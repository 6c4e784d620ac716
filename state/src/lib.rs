//! A map from keys to values that may be far larger than memory. It knows only bytes.
//!
//! - Changes gather in a memtable, and a flush writes them as a run: an immutable file in the checkpoint, sorted by key
//!   group and hash. A commit's [`Manifest`](weir_checkpoint::commit::Manifest) lists the runs, so a rollback is an
//!   earlier list, and rescaling is another choice of groups from the same list.
//! - A key's value is that of the newest run that has it, among those that still count for its group. A removal is an
//!   entry without a value.
//! - A flush also merges some older runs into what it writes, at a cost that follows its own changes.
//! - Memory holds each run's filter and index, and no values. The reader's volume holds copies of runs, and what it lacks
//!   is read from the checkpoint block by block.
//!
//! If flush 1 writes `a=1, b=1` and flush 2 writes `b` removed, then `a` is found in run 1 after run 2's filter has
//! turned it away, and `b` is found in run 2, to be gone. A merge of both leaves `a=1` alone.
//!
//! A key may also have many ordered rows, as `multimap` describes.
//!
//! The stored format is a promise to users. This crate's API is internal, and may change in any release.

mod cache;
mod compaction;
mod entry;
mod files;
mod filter;
mod index;
mod memtable;
mod merge;
mod multimap;
mod run;
mod store;
#[cfg(test)]
mod tests;

pub use cache::Cache;
pub use entry::{Entry, Key};
pub use files::Files;
pub use index::{Bookmark, Index, IndexBuilder, Search};
pub use multimap::{Change, VisitRow};
pub use store::{Fate, Sealed, Store};
