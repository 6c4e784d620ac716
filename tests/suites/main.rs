//! Tests across crates, in one binary, since each takes long to link. Those that need a server are ignored
//! unless `tests/run` starts them.

mod backpressure;
mod bad_rows;
mod benchmark;
mod changing;
mod checkpoint;
mod closed_loop;
mod clouds;
mod cluster;
mod connectors;
mod developing;
mod edits;
mod event_time;
mod faults;
mod files;
mod kafka;
mod lakehouse;
mod layers;
mod manifests;
mod memory;
mod page;
mod postgres;
mod pubsub;
mod queries;
mod released;
mod resets;
mod s3;
mod security;
mod snapshots;
mod spark;
mod sql;
mod steps;
mod support;
mod tutorial;
mod values;
