//! The driver and the executor: rate control, plans, formats, commits and sinks.

mod channels;
mod check;
pub mod driver;
pub mod executor;
mod format;
pub mod local;
mod plan;
pub mod probes;
pub mod rate;
mod sink;
pub mod terminal;
mod tracker;

pub use self::{
    check::{check_plans, check_streams},
    plan::PLANNING_STACK,
};
