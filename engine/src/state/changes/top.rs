//! Each key's first rows in some order, with their numbers. Rows that tie are in the order of their bytes, so the numbers
//! follow from the stored rows alone.

use std::{iter::repeat_n, ops::Range};

use datafusion::arrow::{array::RecordBatch, compute::SortOptions};
use weir_protocol::Result;

use super::{
    Output, Turn,
    gather::{Keys, Net, Part},
    order,
    partitions::{ROWS, ordered},
};
use crate::state::fields::write_whole;

/// Keys are taken so many at a time, and fewer where each has several rows.
const KEYS_AT_ONCE: u64 = 1 << 14;

pub(super) struct Top<'a> {
    pub width: usize,
    pub order: &'a [SortOptions],
    pub first: u64,
    /// Otherwise a row behind the first can never be needed, and is not kept.
    pub retracts: bool,
}

impl Top<'_> {
    pub async fn run(&self, turn: &mut Turn<'_>, input: &[RecordBatch], output: &mut Output<'_>) -> Result<()> {
        let mut keys = Keys::default();
        let changes = ordered(input, self.width, self.order, &mut keys)?;
        let part = keys.part(turn, ROWS);
        let mut changes = changes.by_slot(&part);
        let mut by_slot: Vec<&mut [Net<'_>]> = changes.chunk_by_mut(|a, b| a.slot == b.slot).collect();
        for by_slot in by_slot.chunks_mut((KEYS_AT_ONCE / self.first.clamp(1, 16)) as usize) {
            let slots: Vec<u32> = by_slot.iter().map(|changes| changes[0].slot).collect();
            let before = Firsts::read(turn, &part, &slots, self.first).await?;
            if self.retracts {
                by_slot.iter_mut().for_each(|changes| changes.sort_unstable_by(Net::order));
                if !part.change_sorted(turn, by_slot.concat()).await?.is_empty() {
                    let after = Firsts::read(turn, &part, &slots, self.first).await?;
                    (0..slots.len()).try_for_each(|place| give(before.of(place), after.of(place), output))?;
                }
            } else {
                let mut stored = Vec::new();
                let mut merged = Vec::new();
                for (place, changes) in by_slot.iter_mut().enumerate() {
                    self.merge(before.of(place), changes, &mut merged, &mut stored);
                    give(before.of(place), merged.iter().copied(), output)?;
                }
                part.change_sorted(turn, stored).await?;
            }
        }
        Ok(())
    }

    /// Leaves a key's new first rows in `merged`, and adds to `stored` how they differ from the old ones.
    fn merge<'a, 'n: 'a>(
        &self,
        old: impl Iterator<Item = Counted<'a>>,
        mut new: &mut [Net<'n>],
        merged: &mut Vec<Counted<'a>>,
        stored: &mut Vec<Net<'a>>,
    ) {
        let slot = new[0].slot;
        if self.first < new.len() as u64 {
            (new, ..) = new.select_nth_unstable_by(self.first as usize, Net::order);
        }
        new.sort_unstable_by(Net::order);
        let mut old = old.peekable();
        let mut new = new.iter().peekable();
        let mut left = self.first;
        merged.clear();
        loop {
            let (row, count, kept) = match new.next_if(|new| old.peek().is_none_or(|(row, _)| new.row < *row)) {
                Some(new) => (new.row, new.weight as u64, 0),
                None if let Some((row, count)) = old.next() => (row, count, count),
                None => return,
            };
            let count = count.min(left);
            left -= count;
            merged.push((row, count));
            stored.extend((count != kept).then(|| Net::new(slot, row, count as i64 - kept as i64)));
        }
    }
}

/// A row, and how often it is there.
type Counted<'a> = (&'a [u8], u64);

/// Gives the changes at each number that has another row than before.
fn give<'a>(
    before: impl Iterator<Item = Counted<'a>>,
    after: impl Iterator<Item = Counted<'a>>,
    output: &mut Output<'_>,
) -> Result<()> {
    let copies = |(row, count): Counted<'a>| repeat_n(order::fields_of(row), count as usize);
    let (mut before, mut after) = (before.flat_map(copies).fuse(), after.flat_map(copies).fuse());
    let mut field = Vec::new();
    for number in 1.. {
        match (before.next(), after.next()) {
            (None, None) => break,
            (old, new) if old == new => {}
            (old, new) => {
                field.clear();
                write_whole(number, &mut field);
                old.map_or(Ok(()), |old| output.add(&[old, &field], -1))?;
                new.map_or(Ok(()), |new| output.add(&[new, &field], 1))?;
            }
        }
    }
    Ok(())
}

/// The first stored rows of some keys.
#[derive(Default)]
struct Firsts {
    bytes: Vec<u8>,
    rows: Vec<(Range<usize>, u64)>,
    /// For each key, its places in `rows`.
    of_keys: Vec<Range<usize>>,
}

impl Firsts {
    /// `slots` are in the store's order.
    async fn read(turn: &mut Turn<'_>, part: &Part, slots: &[u32], most: u64) -> Result<Self> {
        let mut firsts = Self { of_keys: vec![0..0; slots.len()], ..Self::default() };
        let Self { bytes, rows, of_keys } = &mut firsts;
        let keys: Vec<_> = slots.iter().map(|slot| part.key(*slot)).collect();
        let mut add = |place: usize, row: &[u8], count| {
            let start = if of_keys[place].is_empty() { rows.len() } else { of_keys[place].start };
            rows.push((bytes.len()..bytes.len() + row.len(), count));
            bytes.extend_from_slice(row);
            of_keys[place] = start..rows.len();
            Ok(())
        };
        turn.store.rows(&keys, most, &mut add).await?;
        Ok(firsts)
    }

    fn of(&self, place: usize) -> impl Iterator<Item = Counted<'_>> {
        self.rows[self.of_keys[place].clone()].iter().map(|(bytes, count)| (&self.bytes[bytes.clone()], *count))
    }
}
