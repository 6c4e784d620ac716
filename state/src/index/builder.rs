//! Sorts an index's entries: in pieces that fit in memory, which it then merges.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
    io,
    ops::Range,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use weir_protocol::Timestamp;

use super::{Index, blocks::Blocks};
use crate::{
    entry::{Entries, Entry, Key},
    filter::{Filter, Fingerprint},
};

const PIECE_BYTES: usize = 2 << 20;

/// It holds a few MiB, whatever its entries, and a block of each piece while it merges them.
pub struct IndexBuilder {
    folder: PathBuf,
    unsorted: Vec<u8>,
    /// The position and the offset of each of those.
    order: Vec<(u32, u32)>,
    sorted: Blocks,
    /// The blocks of each piece.
    pieces: Vec<Range<usize>>,
    entries: usize,
}

/// What is left of a piece.
struct Piece {
    block: Bytes,
    offset: usize,
    later_blocks: Range<usize>,
}

impl IndexBuilder {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            unsorted: Vec::new(),
            order: Vec::new(),
            sorted: Blocks::new(folder)?,
            pieces: Vec::new(),
            entries: 0,
        })
    }

    pub fn add(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let key = Key::ungrouped(key);
        self.order.push((key.position, self.unsorted.len() as u32));
        Entry { key, value: Some(value), touched_at: Timestamp::UNIX_EPOCH }.write(&mut self.unsorted);
        self.entries += 1;
        if self.unsorted.len() >= PIECE_BYTES { self.end_piece() } else { Ok(()) }
    }

    fn end_piece(&mut self) -> io::Result<()> {
        let first = self.sorted.len();
        self.order.sort_unstable_by_key(|(position, offset)| u64::from(*position) << 32 | u64::from(*offset));
        for (position, offset) in self.order.drain(..) {
            if let Some((_, entry)) = first_entry(&self.unsorted[offset as usize..]) {
                self.sorted.add(position, entry)?;
            }
        }
        self.unsorted.clear();
        self.sorted.flush()?;
        self.pieces.push(first..self.sorted.len());
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Index> {
        self.end_piece()?;
        let Self { folder, sorted, pieces, entries, .. } = self;
        let mut index = Index { blocks: Blocks::new(&folder)?, filter: Filter::for_keys(entries) };
        merge(&sorted, pieces, &mut index.blocks, &mut index.filter)?;
        index.blocks.flush()?;
        Ok(index)
    }
}

/// Of equal positions the earlier piece comes first, so a key's values keep their order.
fn merge(from: &Blocks, pieces: Vec<Range<usize>>, into: &mut Blocks, filter: &mut Filter) -> io::Result<()> {
    let mut pieces: Vec<Piece> =
        pieces.into_iter().map(|later_blocks| Piece { block: Bytes::new(), offset: 0, later_blocks }).collect();
    let mut heads = BinaryHeap::new();
    for (number, piece) in pieces.iter_mut().enumerate() {
        heads.extend(piece.next_position(from)?.map(|position| Reverse((position, number))));
    }
    while let Some(mut head) = heads.peek_mut() {
        let Reverse((position, number)) = *head;
        let piece = &mut pieces[number];
        let (key, entry) = first_entry(&piece.block[piece.offset..]).ok_or(io::ErrorKind::InvalidData)?;
        filter.insert(Fingerprint::of(key));
        into.add(position, entry)?;
        piece.offset += entry.len();
        match piece.next_position(from)? {
            Some(next) => *head = Reverse((next, number)),
            None => _ = PeekMut::pop(head),
        }
    }
    Ok(())
}

impl Piece {
    fn next_position(&mut self, blocks: &Blocks) -> io::Result<Option<u32>> {
        if self.offset == self.block.len()
            && let Some(number) = self.later_blocks.next()
        {
            self.block = blocks.read(number)?;
            self.offset = 0;
        }
        Ok(Entries(&self.block[self.offset..]).next().map(|entry| entry.key.position))
    }
}

/// Its key, and all of its bytes.
#[inline]
fn first_entry(entries: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut rest = Entries(entries);
    let key = rest.next()?.key.bytes;
    Some((key, &entries[..entries.len() - rest.0.len()]))
}
