//! Rate control: what a source may take in, and each reader's share of it. Nothing here reads a clock.

mod control;
mod lag;
mod pid;
mod share;

pub use self::{
    control::RateControl,
    lag::LagShares,
    pid::{Measure, PidEstimator},
    share::share,
};
