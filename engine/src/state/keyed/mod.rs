//! Keyed state, as an executor holds it: a step's rows, in a [`weir_state::Store`].
//!
//! - A key belongs to one of 128 groups for good, and a group to one executor for as long as the readers stay the same.
//! - Memory holds the keys of one round. The others lie in the store's runs.
//! - A batch's rounds change the store in memory, and its last one stores the changes. Groups move only between batches.

mod codec;
mod groups;
mod round_keys;
mod store;

pub use self::{
    groups::{assign_groups, groups_of},
    store::{KeyedStore, least_memory},
};

/// By event time, the keys with input come with the panes of their first and last rows.
pub const FIRST_PANE: &str = "weir first pane";
pub const LAST_PANE: &str = "weir last pane";
/// Where a round spans several timeouts: the session of a row of the result, and the last session of a key with input.
pub const SESSION: &str = "weir session";
