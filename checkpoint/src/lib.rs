//! A job's checkpoint: what a commit holds, how it is written, and the stores that keep it.
//!
//! The stored format is a promise to users. This crate's API is internal, and may change in any release.

mod checkpoint;
pub mod commit;
pub mod layout;
pub mod store;
mod uploads;

pub use checkpoint::{Checkpoint, Copies, Loaded};
