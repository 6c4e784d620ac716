//! Spark 4's SQL, in ANSI mode and UTC, as DataFusion's plans. This crate is internal: its API may change in any release.
//!
//! DataFusion's own planner would give its own meaning to whatever was not rewritten first. This one resolves every name
//! and type by Spark's rules, and refuses what it does not know. Its plans have DataFusion's usual nodes and aggregates,
//! so every kind of step can take them apart.

mod plan;
mod syntax;
mod types;
mod values;

pub use self::{
    plan::{Catalog, functions, lent, plan},
    syntax::{call, parse, tokenize},
    types::name as type_name,
    values::json::{Step as JsonStep, steps_of as json_steps},
};
