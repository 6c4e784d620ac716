//! The commit protocol, free of I/O.
//!
//! - A [`Commit`] is one numbered record that commits everything up to a batch.
//! - The [`Ledger`] decides what the next commit holds, and what may be published, acknowledged or deleted.
//! - A [`CommitWrite`] puts a commit in the store, and finds out whether its driver has been replaced.
//! - A [`LaneWrite`] publishes one delivery exactly once.
//!
//! The invariant: the ledger is told of a commit only after its `CommitWrite` has ended in `Committed`, and nothing
//! outside the checkpoint changes on account of a commit that the ledger has not been told of.

mod baseline;
mod lane;
mod ledger;
mod manifest;
mod partitions;
mod record;
mod rolls;
mod snapshots;
mod state;
mod write;

pub use self::{
    baseline::{Baseline, StoredCommit},
    lane::{LaneStep, LaneWrite},
    ledger::Ledger,
    manifest::{Manifest, SortedRun},
    partitions::PartitionMap,
    record::{Commit, Consumed, Delivery, Ends, Identity, Outbox, Part, Preparation, Progress, Sources},
    rolls::{LANES, Order, RollPolicy},
    snapshots::{Pins, Snapshot, SnapshotKind, SnapshotPolicy},
    state::{
        AggregateInput, BeforeEdit, ChangeFiles, EventFiles, GroupFile, Groups, KEY_GROUPS, KeyedFiles, Marks,
        PaneRuns, Run, Shape, States, StepState, WindowFiles,
    },
    write::{CommitWrite, Found, Reply, Request, Step, Verdict},
};
