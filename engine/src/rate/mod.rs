//! Rate control: what a source may take in, and each reader's share of it. Nothing here reads a clock.

mod bottleneck;
mod ceiling;
mod control;
mod fixed_cost;
mod governor;
mod pid;
mod share;

pub use self::{
    bottleneck::TimeSpent,
    ceiling::BatchCeiling,
    control::RateControl,
    governor::{Governor, Part},
    pid::{Measure, PidEstimator},
    share::{demand, share},
};
