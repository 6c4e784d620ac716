//! Event time: how far it has come in a job's sources, and what that makes due.
//!
//! As an executor decodes records, a [`TimeSampler`] reads the times of each partition's last ones. After the batch a
//! step's [`Watermark`] weighs those, with what the sources still hold, and [`due`] lists the windows that it has closed.

pub mod due;
mod sampler;
mod watermark;

pub use self::{
    sampler::TimeSampler,
    watermark::{
        CLOCK_SKEW, Idleness, Least, Moment, PartitionId, PartitionLag, Seen, SourceLag, Standstill, Watermark,
    },
};
