//! The driver and the executor: rate control, plans, formats, commits and sinks.

mod channels;
mod check;
pub mod driver;
mod edit;
mod event;
pub mod executor;
mod files;
mod format;
pub mod local;
mod plan;
mod postgres;
pub mod probes;
mod program;
pub mod rate;
pub mod script;
mod shape;
mod sink;
mod spark;
mod sql;
mod state;
mod table;
pub mod terminal;
mod tracker;
mod window;

pub use self::{
    check::{check_plans, check_streams},
    edit::check_edit,
    plan::{Assumed, PLANNING_STACK, explain, on_large_stack, warnings},
};
