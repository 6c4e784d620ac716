//! Byte budgets. Rates count records and react a batch late, so these are what bounds memory.

use crate::{JobSpec, Resources, parse_quantity};

const MIB: u64 = 1 << 20;

/// What a container without a limit is taken to have.
pub const DEFAULT_RECEIVER_BYTES: u64 = 256 * MIB;
pub const DEFAULT_EXECUTOR_BYTES: u64 = 2048 * MIB;

/// A larger record, or one that is nested deeper, is a bad record.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// The most blocks that an executor decodes at once.
pub const MOST_DECODERS: usize = 8;
pub const MAX_NESTING: usize = 128;

/// What each part of a reader may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budgets {
    /// What one source's client may hold in a receiver, and in an executor.
    pub prefetch: u64,
    pub direct_prefetch: u64,
    /// The size at which an open block is sealed.
    pub block: u64,
    /// The size at which a file of rows is. Those may go to the checkpoint, where each costs a request.
    pub file: u64,
    /// What the rows between a batch's queries may hold. The rest go to the volume.
    pub held_rows: u64,
    /// What one record may grow to when it is decoded or exploded. Several copies of it are in memory at a time.
    pub row: u64,
    /// What the open pages of one Parquet file may take. With more, the kernel would kill the executor.
    pub pages: u64,
    /// What queries may hold before they spill.
    pub query_pool: u64,
    /// What keyed state may hold: a batch's keys and changes, and the filters of the rest.
    pub state: u64,
    /// What may be on its way to the checkpoint.
    pub uploads: u64,
    /// What one sink may queue or gather before it writes.
    pub sink_buffer: u64,
}

impl Budgets {
    pub fn of(spec: &JobSpec) -> Self {
        let receiver = spec.readers.receiver_resources.memory_limit().unwrap_or(DEFAULT_RECEIVER_BYTES);
        let executor = spec.readers.resources.memory_limit().unwrap_or(DEFAULT_EXECUTOR_BYTES);
        let for_source = receiver / spec.sources.len().max(1) as u64;
        let block = (for_source / 32).min(executor / 64).min(spec.readers.buffer_size.0 / 8);
        let clients = |in_receiver: bool| {
            let connectors = spec.sources.iter().map(|source| &source.connector);
            connectors.filter(|connector| connector.has_messages() && connector.needs_receiver() == in_receiver).count()
                as u64
        };
        let has_state = spec.has_keyed_state();
        Self {
            prefetch: receiver / 2 / clients(true).max(1),
            direct_prefetch: executor / 4 / clients(false).max(1),
            // Several copies of a block are in memory at a time, so only one that is stored is worth making large.
            block: block.clamp(16 << 10, if spec.logs_blocks() { 4 * MIB } else { MIB }),
            file: block.clamp(MIB, 4 * MIB),
            held_rows: executor / 32,
            row: (executor / 8).max(2 * MAX_RECORD_BYTES as u64),
            pages: executor / 4 * 3,
            query_pool: executor / if has_state { 4 } else { 2 } / if clients(false) > 0 { 2 } else { 1 },
            state: if has_state { executor / 8 * 3 } else { 0 },
            uploads: (executor / 16).clamp(MIB, 64 * MIB),
            sink_buffer: (executor / 32 / spec.sinks.len().max(1) as u64).clamp(MIB, 16 * MIB),
        }
    }
}

impl Resources {
    pub fn memory_limit(&self) -> Option<u64> {
        parse_quantity(&self.limits.get("memory")?.0).map(|bytes| bytes as u64)
    }

    /// In cores.
    pub fn cpu_limit(&self) -> Option<f64> {
        parse_quantity(&self.limits.get("cpu")?.0)
    }
}
