//! The receiver: takes records from sources as fast as the driver allows, and leaves them in blocks.

pub mod bucket;
mod gate;
pub mod kafka;
mod pump;
mod receiver;
mod shelf;
pub mod source;
pub mod stderr;

pub use receiver::{ReaderOptions, run};
