//! Reads and writes the files of runs: through the cache where it can, and in the checkpoint where it must.

use std::{
    collections::HashSet,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;
use weir_checkpoint::{Checkpoint, commit::SortedRun};
use weir_protocol::{
    Result,
    envelope::{FileDamage, Kind},
};

use crate::{
    cache::Cache,
    run::{Footer, RunWriter, verified},
};

/// Reading this much that is not wanted costs less than another request. On the volume, only neighbours are joined.
const GAP_IN_CHECKPOINT: u64 = 128 << 10;
const LONGEST_READ: u64 = 1 << 20;
const REQUESTS_AT_ONCE: usize = 16;
const TIDY_EVERY: Duration = Duration::from_secs(1);

/// For one epoch.
pub struct Files {
    pub(crate) cache: Arc<Cache>,
    pub(crate) epoch: u64,
    checkpoint: Checkpoint,
    given_up: OnceCell<HashSet<String>>,
    fetched_bytes: AtomicU64,
}

/// One read, and the blocks that are wanted of it.
struct Read {
    bytes: Range<u64>,
    blocks: Vec<Range<u64>>,
}

impl Files {
    pub fn new(cache: Arc<Cache>, checkpoint: Checkpoint, epoch: u64) -> Self {
        Self { cache, epoch, checkpoint, given_up: OnceCell::new(), fetched_bytes: AtomicU64::new(0) }
    }

    /// What has been read from the checkpoint since the last call.
    pub fn take_fetched_bytes(&self) -> u64 {
        self.fetched_bytes.swap(0, Ordering::Relaxed)
    }

    /// Copies runs to the volume behind the work, and drops the copies that are no longer needed. It never returns.
    pub async fn keep_up(&self) {
        loop {
            let cache = self.cache.clone();
            let _ = tokio::task::spawn_blocking(move || cache.tidy(Instant::now())).await;
            let next_tidying = tokio::time::Instant::now() + TIDY_EVERY;
            while tokio::time::Instant::now() < next_tidying && self.fetch_next().await {}
            tokio::time::sleep_until(next_tidying).await;
        }
    }

    /// Returns whether it is worth going on.
    pub(crate) async fn fetch_next(&self) -> bool {
        let Some(run) = self.cache.next_to_fetch(Instant::now()) else { return false };
        match self.checkpoint.read_whole(Kind::Run, &run.file).await {
            Ok(contents) => {
                self.fetched_bytes.fetch_add(run.bytes, Ordering::Relaxed);
                self.keep(&run.file, contents).await;
                self.cache.copy_of(&run.file).is_some()
            }
            // It may also have been merged and swept meanwhile. Then no step will ask for it.
            Err(damage) => {
                self.cache.note_damage(run.file.clone(), self.checkpoint.lost(&run.file, &damage));
                true
            }
        }
    }

    async fn keep(&self, file: &str, contents: Bytes) {
        let cache = self.cache.clone();
        let file = file.to_owned();
        let _ = tokio::task::spawn_blocking(move || cache.keep(&file, &contents)).await;
    }

    /// It can be read at once, and is durable after the checkpoint's `finish_writes`.
    pub(crate) async fn write(&self, writer: RunWriter, level: u8, flush: u64) -> SortedRun {
        let (run, footer, contents) = writer.finish(level, flush);
        self.cache.keep_footer(&run.file, &Arc::new(footer));
        self.checkpoint.write_behind(run.file.clone(), contents.clone()).await;
        self.keep(&run.file, contents).await;
        run
    }

    pub(crate) async fn is_given_up(&self, run: &SortedRun) -> bool {
        let is_given_up = self.given_up.get_or_init(|| self.checkpoint.given_up_state()).await.contains(&run.file);
        if is_given_up {
            tracing::warn!("checkpoint: the records of {} are given up, as asked", self.checkpoint.locate(&run.file));
        }
        is_given_up
    }

    /// Reads, side by side, the footers that memory has room for.
    pub(crate) async fn load_footers(&self, runs: &[SortedRun]) -> Result<()> {
        let loads: Vec<_> = runs.iter().rev().map(|run| self.load_footer(run)).collect();
        stream::iter(loads).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    async fn load_footer(&self, run: &SortedRun) -> Result<()> {
        if self.cache.has_room_for_footer(run) {
            self.footer(run).await?;
        }
        Ok(())
    }

    pub(crate) async fn footer(&self, run: &SortedRun) -> Result<Arc<Footer>> {
        if let Some(footer) = self.cache.footer(&run.file) {
            return Ok(footer);
        }
        let bytes = run.footer_at..run.bytes;
        let footer = self.read(run, vec![bytes]).await?.pop().and_then(|bytes| Footer::read(&bytes));
        let unreadable = || self.checkpoint.lost(&run.file, &FileDamage::Corrupt("its footer is cut short".to_owned()));
        let footer = Arc::new(footer.ok_or_else(unreadable)?);
        self.cache.keep_footer(&run.file, &footer);
        Ok(footer)
    }

    /// `blocks` are in order, and distinct.
    pub(crate) async fn blocks(&self, run: &SortedRun, footer: &Footer, blocks: &[usize]) -> Result<Vec<Bytes>> {
        if blocks.is_empty() {
            return Ok(Vec::new());
        }
        self.read(run, blocks.iter().map(|block| footer.bytes_of(*block)).collect()).await
    }

    async fn read(&self, run: &SortedRun, blocks: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if let Some(copy) = self.cache.copy_of(&run.file) {
            let file = run.file.clone();
            let reads = joined(&blocks, 0);
            match tokio::task::spawn_blocking(move || read_copy(&copy, &file, &reads)).await? {
                Ok(blocks) => return Ok(blocks),
                // It has just been evicted.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => tracing::warn!("the reader's copy of {} is fetched again: {error}", run.file),
            }
            self.cache.discard(&run.file);
        }
        let reads: Vec<_> = joined(&blocks, GAP_IN_CHECKPOINT).into_iter().map(|read| self.fetch(run, read)).collect();
        stream::iter(reads).buffered(REQUESTS_AT_ONCE).try_concat().await
    }

    async fn fetch(&self, run: &SortedRun, read: Read) -> Result<Vec<Bytes>> {
        self.fetched_bytes.fetch_add(read.bytes.end - read.bytes.start, Ordering::Relaxed);
        let contents = self.checkpoint.read_range(&run.file, read.bytes.clone()).await;
        let blocks = contents.and_then(|contents| read.split(&run.file, &contents));
        let blocks = blocks.map_err(|damage| self.checkpoint.lost(&run.file, &damage))?;
        // The copies let go of the gaps.
        Ok(blocks.iter().map(|block| Bytes::copy_from_slice(block)).collect())
    }
}

impl Read {
    fn split(&self, file: &str, contents: &Bytes) -> Result<Vec<Bytes>, FileDamage> {
        let within = |offset: u64| (offset - self.bytes.start) as usize;
        let block = |bytes: &Range<u64>| contents.slice(within(bytes.start)..within(bytes.end));
        self.blocks.iter().map(|bytes| verified(file, bytes.start, block(bytes))).collect()
    }
}

fn joined(blocks: &[Range<u64>], gap: u64) -> Vec<Read> {
    let mut reads: Vec<Read> = Vec::new();
    for block in blocks {
        match reads.last_mut() {
            Some(read) if block.start <= read.bytes.end + gap && block.end - read.bytes.start <= LONGEST_READ => {
                read.bytes.end = block.end;
                read.blocks.push(block.clone());
            }
            _ => reads.push(Read { bytes: block.clone(), blocks: vec![block.clone()] }),
        }
    }
    reads
}

fn read_copy(path: &Path, file: &str, reads: &[Read]) -> io::Result<Vec<Bytes>> {
    let copy = File::open(path)?;
    let mut blocks = Vec::new();
    for read in reads {
        let mut contents = vec![0; (read.bytes.end - read.bytes.start) as usize];
        copy.read_exact_at(&mut contents, read.bytes.start)?;
        blocks.extend(read.split(file, &contents.into()).map_err(|damage| io::Error::other(format!("it {damage}")))?);
    }
    Ok(blocks)
}
