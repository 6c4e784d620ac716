//! Tests across crates, in one binary, since each takes long to link. Those that need a server are ignored
//! unless `tests/run` starts them.

mod backpressure;
mod benchmark;
mod checkpoint;
mod closed_loop;
mod cluster;
mod connectors;
mod faults;
mod files;
mod kafka;
mod manifests;
mod postgres;
mod pubsub;
mod queries;
mod s3;
mod steps;
mod support;
