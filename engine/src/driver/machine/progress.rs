//! The driver's account of one source's input in an epoch: what has been accepted, and what has been processed.
//!
//! Kafka's receivers join no consumer group. The driver assigns partitions, and accepts only a block that continues its
//! position, so a rebalance can neither stall a job nor have it read a record twice.

use std::collections::{BTreeMap, VecDeque};

use weir_checkpoint::commit::{Consumed, PartitionMap, Progress};
use weir_connectors::tracker::SourceBounds;
use weir_protocol::{
    Millis, Timestamp,
    wire::{Block, BlockId, Span},
};

/// An incarnation that has been silent this long, and has nothing in the log, is dropped from commits.
const FORGET_AFTER: Millis = Millis::hours(24);

/// A block that has been accepted.
#[derive(Clone, Debug, PartialEq)]
pub struct QueuedBlock {
    pub id: BlockId,
    /// `None` for a block that was found in the log.
    pub reader: Option<String>,
    /// `None` likewise.
    pub records: Option<u64>,
    pub generation: u64,
    pub spans: Vec<Span>,
}

#[derive(Debug)]
pub(super) struct SourceProgress {
    replays: bool,
    /// Whether the log holds every block, so that a gap in the sequence can be filled from it.
    logged: bool,
    /// Blocks of any other generation are refused.
    pub generation: u64,
    /// Whether anything may have been read from its position.
    pub is_in_use: bool,
    /// The position after the last finished batch.
    pub processed: Progress,
    /// Each partition's offset after the last accepted block.
    pub accepted: PartitionMap<i64>,
    /// The leader epochs that go with those.
    pub accepted_epochs: BTreeMap<String, i32>,
    /// Each incarnation's sequence after the last accepted block.
    next_blocks: BTreeMap<String, u64>,
    /// Accepted, and not yet cut into a batch.
    pub waiting: VecDeque<QueuedBlock>,
}

impl SourceProgress {
    pub fn new(progress: Progress, replays: bool, logged: bool) -> Self {
        let next_blocks =
            progress.blocks.iter().map(|(incarnation, consumed)| (incarnation.clone(), consumed.next)).collect();
        let accepted = progress.offsets.clone();
        let accepted_epochs = progress.leader_epochs.clone();
        Self {
            replays,
            logged,
            generation: 0,
            is_in_use: false,
            processed: progress,
            accepted,
            accepted_epochs,
            next_blocks,
            waiting: VecDeque::new(),
        }
    }

    /// A partition that appears while the job runs is read from its start.
    pub fn add_partitions(&mut self, survey: &SourceBounds) {
        survey.note_topics(&mut self.processed);
        for (name, bounds) in &survey.partitions {
            if !self.accepted.contains_key(name) {
                self.accepted.insert(name.clone(), bounds.start);
                self.processed.offsets.insert(name.clone(), bounds.start);
            }
        }
    }

    /// Queues a reported block. `false` if it does not continue the position, and is to be thrown away.
    pub fn offer(&mut self, reader: &str, block: Block) -> bool {
        let Block { id: Some(id), generation, records, spans, .. } = block else { return false };
        if self.replays {
            if generation != self.generation
                || !spans.iter().all(|span| self.accepted.get(&span.partition) == Some(&span.from))
            {
                return false;
            }
            advance(&mut self.accepted, &mut self.accepted_epochs, &spans);
        } else if !self.reach(&id, self.logged) {
            // It is on its way already, and is freed once it is committed.
            return true;
        }
        let generation = if self.replays { generation } else { 0 };
        self.waiting.push_back(QueuedBlock {
            id,
            reader: Some(reader.to_owned()),
            records: Some(records),
            generation,
            spans,
        });
        true
    }

    /// Queues the blocks in a listing of the log that no receiver has reported.
    pub fn discover(&mut self, log: &[BlockId], now: Timestamp) {
        for id in log {
            if self.reach(id, true) {
                self.waiting.push_back(QueuedBlock::in_log(id.clone()));
            }
        }
        self.processed.blocks.retain(|incarnation, consumed| {
            now - consumed.at < FORGET_AFTER || log.iter().any(|id| id.incarnation == *incarnation)
        });
    }

    /// Moves the incarnation past `id`, unless it is there already.
    ///
    /// With `fill`, the blocks before `id` are queued first. One that the log has lost then fails its batch.
    fn reach(&mut self, id: &BlockId, fill: bool) -> bool {
        /// Far more than a buffer holds, so a name that is not ours cannot fill memory.
        const LONGEST_GAP: u64 = 100_000;
        let next = self.next_blocks.entry(id.incarnation.clone()).or_default();
        if id.sequence < *next {
            return false;
        }
        let gap = *next..if fill { id.sequence.min(*next + LONGEST_GAP) } else { *next };
        self.waiting.extend(gap.map(|sequence| QueuedBlock::in_log(BlockId { sequence, ..id.clone() })));
        *next = id.sequence.saturating_add(1);
        true
    }

    /// Takes the blocks of the next batch. They are of one generation, so that a partition that has moved stays in order.
    /// They have no more than `most` records, unless they are one block.
    pub fn cut(&mut self, most: Option<u64>) -> Vec<QueuedBlock> {
        let first = self.waiting.front().map(|block| block.generation);
        let mut count = 0;
        let mut records = 0;
        for block in self.waiting.iter().take_while(|block| Some(block.generation) == first) {
            records += block.records_or_guess();
            if count > 0 && most.is_some_and(|most| records > most) {
                break;
            }
            count += 1;
        }
        self.waiting.drain(..count).collect()
    }

    pub fn finish(&mut self, blocks: &[QueuedBlock], now: Timestamp) {
        for block in blocks {
            advance(&mut self.processed.offsets, &mut self.processed.leader_epochs, &block.spans);
            if !self.replays {
                self.processed
                    .blocks
                    .insert(block.id.incarnation.clone(), Consumed { next: block.id.sequence + 1, at: now });
            }
        }
    }
}

fn advance(offsets: &mut BTreeMap<String, i64>, leader_epochs: &mut BTreeMap<String, i32>, spans: &[Span]) {
    for span in spans {
        offsets.insert(span.partition.clone(), span.until);
        match span.leader_epoch {
            Some(epoch) => leader_epochs.insert(span.partition.clone(), epoch),
            None => leader_epochs.remove(&span.partition),
        };
    }
}

impl QueuedBlock {
    pub fn records_or_guess(&self) -> u64 {
        const IN_A_FULL_BLOCK: u64 = 20_000;
        self.records.unwrap_or(IN_A_FULL_BLOCK)
    }

    fn in_log(id: BlockId) -> Self {
        Self { id, reader: None, records: None, generation: 0, spans: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(sequence: u64) -> BlockId {
        BlockId { source: "in".into(), incarnation: "a".into(), sequence }
    }

    fn block(generation: u64, from: i64, until: i64) -> Block {
        Block {
            id: Some(id(0)),
            generation,
            records: 1,
            bytes: 1,
            spans: vec![Span { partition: "t/0".into(), from, until, leader_epoch: None }],
        }
    }

    #[test]
    fn only_a_block_that_continues_the_position_is_accepted() {
        let mut progress =
            SourceProgress::new(Progress { offsets: [("t/0".into(), 10)].into(), ..Progress::default() }, true, false);
        let offers = [block(0, 10, 20), block(0, 10, 20), block(0, 25, 30), block(1, 20, 30), block(0, 20, 30)];
        assert_eq!(offers.map(|block| progress.offer("r", block)), [true, false, false, false, true]);
        assert_eq!(progress.processed.offsets["t/0"], 10);
        let blocks = progress.cut(None);
        progress.finish(&blocks, Timestamp::UNIX_EPOCH);
        assert_eq!(progress.processed.offsets["t/0"], 30);
    }

    #[test]
    fn logged_blocks_are_queued_once_and_in_unbroken_order() {
        let consumed = [("a".into(), Consumed { next: 2, at: Timestamp::UNIX_EPOCH })].into();
        let mut progress = SourceProgress::new(Progress { blocks: consumed, ..Progress::default() }, false, true);
        progress.offer("r", Block { id: Some(id(3)), ..Block::default() });
        progress.discover(&[id(1), id(2), id(3), id(5)], Timestamp::UNIX_EPOCH);
        progress.offer("r", Block { id: Some(id(5)), ..Block::default() });
        assert_eq!(progress.cut(None).iter().map(|block| block.id.sequence).collect::<Vec<_>>(), [2, 3, 4, 5]);
    }

    #[test]
    fn an_incarnation_is_forgotten_only_when_it_is_old_and_out_of_the_log() {
        let consumed = [("a".into(), Consumed { next: 2, at: Timestamp::UNIX_EPOCH })].into();
        let mut progress = SourceProgress::new(Progress { blocks: consumed, ..Progress::default() }, false, true);
        progress.discover(&[], Timestamp(FORGET_AFTER.0 - 1));
        progress.discover(&[id(1)], Timestamp(FORGET_AFTER.0));
        assert_eq!(progress.processed.blocks.len(), 1);
        progress.discover(&[], Timestamp(FORGET_AFTER.0));
        assert!(progress.processed.blocks.is_empty());
    }
}
