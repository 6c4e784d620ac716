//! Rate control: what a source may take in, and each reader's share of it. Nothing here reads a clock.

mod control;
mod pid;
mod share;

pub use self::{
    control::RateControl,
    pid::{Measure, PidEstimator},
    share::share,
};
