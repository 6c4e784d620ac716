//! The names of the files in a checkpoint. Numbers are padded, so that names sort as numbers do.

use weir_protocol::{random_id, wire::BlockId};

/// Proves that the place once held a commit, should that commit go missing.
pub const IDENTITY: &str = "identity";
pub const COMMITS: &str = "commits";
pub const BASELINES: &str = "positions";
pub const LOG: &str = "log";
pub const STAGED: &str = "staged";
pub const STATE: &str = "state";
pub const SNAPSHOTS: &str = "snapshots";
pub const TABLES: &str = "tables";
const COPY_OF: &str = "-copy-of-";
pub const PROBES: &str = "probes";
/// A user appends this to the name of a damaged file to give up its records.
pub const SKIP_SUFFIX: &str = ".skip";

pub fn commit(number: u64) -> String {
    format!("{COMMITS}/{number:020}.commit")
}

pub fn parse_commit(file: &str) -> Option<u64> {
    let number = file.strip_prefix(COMMITS)?.strip_prefix('/')?.strip_suffix(".commit")?.parse().ok()?;
    (commit(number) == file).then_some(number)
}

/// A new name for the positions in many files, as of this commit.
pub fn baseline(commit: u64) -> String {
    format!("{BASELINES}/{commit:020}.{}.positions", random_id())
}

/// The commit for which a baseline was written.
pub fn parse_baseline(file: &str) -> Option<u64> {
    file.strip_prefix(BASELINES)?.strip_prefix('/')?.strip_suffix(".positions")?.split_once('.')?.0.parse().ok()
}

/// `commit` is the first to list it.
pub fn snapshot(commit: u64, writer: &str, name: &str) -> String {
    format!("{SNAPSHOTS}/{commit:020}.{writer}.{name}.snapshot")
}

/// The first commit to list a snapshot.
pub fn parse_snapshot(file: &str) -> Option<u64> {
    file.strip_prefix(SNAPSHOTS)?.strip_prefix('/')?.strip_suffix(".snapshot")?.split_once('.')?.0.parse().ok()
}

/// A block's name in any folder. Neither a source's name nor an incarnation holds a dot.
pub fn block(folder: &str, id: &BlockId) -> String {
    format!("{folder}/{}.{}.{:020}.block", id.source, id.incarnation, id.sequence)
}

pub fn parse_block(folder: &str, file: &str) -> Option<BlockId> {
    let stem = file.strip_prefix(folder)?.strip_prefix('/')?.strip_suffix(".block")?;
    let [source, incarnation, sequence] = stem.split('.').collect::<Vec<_>>()[..] else { return None };
    Some(BlockId { source: source.to_owned(), incarnation: incarnation.to_owned(), sequence: sequence.parse().ok()? })
}

/// A new name for a part of a batch's output.
pub fn staged(epoch: u64, batch: u64) -> String {
    format!("{STAGED}/{epoch:020}.{batch:020}.{}.rows", random_id())
}

/// The name of what a delivery prepares for a later one. `commit` is the first to list it.
pub fn prepared(commit: u64, sequence: u64) -> String {
    format!("{STAGED}/{commit:020}.{sequence}.prepared")
}

/// The first commit to list a prepared file.
pub fn parse_prepared(file: &str) -> Option<u64> {
    file.strip_prefix(STAGED)?.strip_prefix('/')?.strip_suffix(".prepared")?.split_once('.')?.0.parse().ok()
}

/// A new name for rows that a batch adds to a window.
pub fn state(epoch: u64, batch: u64) -> String {
    format!("{STATE}/{epoch:020}.{batch:020}.{}.rows", random_id())
}

/// A new name for a sorted run of keyed state.
pub fn run(epoch: u64, batch: u64) -> String {
    format!("{STATE}/{epoch:020}.{batch:020}.{}.run", random_id())
}

/// The name of the copy that this epoch takes of another checkpoint's file of state. `place` keeps their order.
pub fn copied_state(epoch: u64, place: usize, original: &str) -> String {
    let extension = original.rsplit('.').next().unwrap_or_default();
    format!("{STATE}/{epoch:020}.{:020}.{place:08}{COPY_OF}{:08x}.{extension}", 0, name_checksum(original))
}

/// What the checksums in a run begin with. A copy has the bytes of its original, and so keeps that one's in its name.
pub fn name_checksum(file: &str) -> u32 {
    let inherited = file.split_once(COPY_OF).and_then(|(_, rest)| u32::from_str_radix(rest.get(..8)?, 16).ok());
    inherited.unwrap_or_else(|| crc32fast::hash(file.as_bytes()))
}

/// The epoch and batch that made a file of staged output or of state.
pub fn parse_maker(file: &str) -> Option<(u64, u64)> {
    let name = file.strip_prefix(STAGED).or(file.strip_prefix(STATE))?.strip_prefix('/')?;
    let [epoch, batch, _, "rows" | "run"] = name.split('.').collect::<Vec<_>>()[..] else { return None };
    Some((epoch.parse().ok()?, batch.parse().ok()?))
}
