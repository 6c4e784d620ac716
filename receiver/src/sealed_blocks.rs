//! The sealed blocks that a receiver holds until the driver frees them.

use std::{collections::BTreeMap, sync::Arc};

use weir_checkpoint::layout;
use weir_protocol::{
    block,
    envelope::Kind,
    scratch,
    volume::Volume,
    wire::{Block, BlockId},
};

use crate::{gate::Gate, source::Acknowledgement};

pub(crate) struct SealedBlocks {
    volume: Arc<Volume>,
    gate: Arc<Gate>,
    /// With each block, whether its source can give it again.
    blocks: BTreeMap<BlockId, (Block, bool)>,
    acknowledgements: BTreeMap<BlockId, Acknowledgement>,
}

impl SealedBlocks {
    /// Takes over the blocks that an earlier receiver of this pod left, where they cannot be read again.
    pub fn open(volume: Arc<Volume>, gate: Arc<Gate>) -> Self {
        let mut blocks = Self { volume, gate, blocks: BTreeMap::new(), acknowledgements: BTreeMap::new() };
        for file in [scratch::REPLAYABLE, scratch::KEPT].map(|folder| blocks.volume.scratch.list(folder)).concat() {
            match blocks.recover(&file) {
                Some(block) => {
                    blocks.gate.fill(block.bytes);
                    blocks.add(block, false);
                }
                None => blocks.volume.free(&file),
            }
        }
        blocks
    }

    fn recover(&self, file: &str) -> Option<Block> {
        let id = layout::parse_block(scratch::KEPT, file)?;
        let contents = self.volume.scratch.read(file).inspect_err(|error| tracing::warn!("{error}")).ok()?;
        let batches =
            block::decode(Kind::Block, &contents).inspect_err(|damage| tracing::warn!("{file} {damage}")).ok()?;
        let records = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        Some(Block { id: Some(id), records, bytes: contents.len() as u64, ..Block::default() })
    }

    /// The block's bytes are already counted in the gate.
    pub fn add(&mut self, block: Block, replays: bool) {
        self.blocks.insert(block.id.clone().unwrap_or_default(), (block, replays));
    }

    /// The driver frees a block that cannot be read again only once it is committed.
    pub fn acknowledge_when_freed(&mut self, id: BlockId, acknowledgement: Acknowledgement) {
        self.acknowledgements.insert(id, acknowledgement);
    }

    pub fn free(&mut self, id: &BlockId) {
        if let Some(acknowledge) = self.acknowledgements.remove(id) {
            acknowledge();
        }
        if let Some((block, replays)) = self.blocks.remove(id) {
            self.volume.free(&layout::block(scratch::block_folder(replays), id));
            self.gate.drain(block.bytes);
        }
    }

    pub fn free_replayable(&mut self) {
        let ids: Vec<BlockId> =
            self.blocks.iter().filter(|(_, (_, replays))| *replays).map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.free(id));
    }

    /// In order within each incarnation.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.values().map(|(block, _)| block)
    }
}
