//! The receiver: takes records from sources as fast as the driver allows, and leaves them in blocks.
//!
//! [`source`] is the API for source connectors. The rest is internal, and may change in any release.

pub mod bucket;
mod gate;
mod receiver;
mod sealed_blocks;
mod source_task;

pub use receiver::{ReaderOptions, run};
pub use weir_connectors::source;
