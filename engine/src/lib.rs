//! The driver and the executor. This crate is internal: its API may change in any release.
//!
//! Its modules are layers, and each uses only those before it:
//! `sql`, `exec`, `state`, `time`, `steps`, `pipeline`, `edit`, `executor`, `driver`, `inspect`.

mod check;
pub mod driver;
mod edit;
mod exec;
pub mod executor;
pub mod inspect;
pub mod local;
mod pipeline;
pub mod probes;
pub mod rate;
pub mod script;
mod sql;
mod state;
mod steps;
mod time;
mod zoned;

pub use self::{
    check::{check_plans, check_streams},
    edit::check_edit,
    exec::{PLANNING_STACK, on_large_stack},
    pipeline::{Graph, explain, warnings},
};
