//! The two ways in which steps store rows: in [`panes`], which are dropped by time, and by key, in [`keyed`].

pub mod changes;
mod fields;
pub mod keyed;
pub mod panes;
pub mod shape;
