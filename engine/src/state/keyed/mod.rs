//! Keyed state, as an executor holds it.
//!
//! - A key belongs to one of 128 groups for good, and a group to one executor for as long as the readers stay the same.
//! - A group is whole in its owner's memory. It does not spill: a batch's keys fall in every group, so a group on disk
//!   would be read for every batch.
//! - Each round stores its changes, and the next few groups whole. So no snapshot ever stalls a batch, and a group can
//!   move between any two rounds. Its contents are those of its files, applied in order.
//!
//! If round 1 stores group 0 whole and the changes of groups 0 to 127, and round 2 stores group 1 whole, then a new
//! owner of group 1 reads only round 2's file, and one of group 5 reads both.

mod codec;
mod groups;
mod log;
mod store;

pub use self::{
    groups::{Owners, groups_of},
    store::KeyedStore,
};

/// By event time, the keys with input come with the panes of their first and last rows.
pub const FIRST_PANE: &str = "weir first pane";
pub const LAST_PANE: &str = "weir last pane";
