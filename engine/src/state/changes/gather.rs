//! A round's changes as bytes, by key.

use std::{cmp::Ordering, hash::BuildHasher, ops::Range, sync::Arc};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array},
    compute::take_arrays,
    datatypes::{DataType, Float64Type, Int64Type},
};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use weir_formats::types::convert;
use weir_protocol::{Result, block, internal};
use weir_state::{Change, Key, VisitRow};

use super::Turn;
use crate::state::{fields::Column, keyed::groups_of};

/// About so many changes go to the store at a time.
const ROWS_AT_ONCE: usize = 1 << 14;

/// The distinct keys of a round. Each has a slot, which is its place here.
#[derive(Default)]
pub(super) struct Keys {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    index: HashTable<u32>,
    hasher: RandomState,
}

struct Slot {
    bytes: Range<usize>,
    group: u8,
    has_null: bool,
}

/// Those keys as one part of an operator has them in the store.
pub(super) struct Part {
    bytes: Vec<u8>,
    /// By slot: the key's bytes, and its position.
    keys: Vec<(Range<usize>, u32)>,
}

/// Rows to add to a part, or to take from it.
#[derive(Default)]
pub(super) struct RowChanges {
    bytes: Vec<u8>,
    rows: Vec<(u32, Range<usize>, i64)>,
    /// The hashes and places of the rows that have come by [`Self::push_merged`].
    index: HashTable<(u64, usize)>,
    hasher: RandomState,
}

/// One of [`RowChanges`], or the sum of all that have its slot and its row.
#[derive(Clone, Copy, Default)]
pub(super) struct Net<'a> {
    pub slot: u32,
    pub row: &'a [u8],
    pub weight: i64,
    /// The row's first bytes, by which most rows are sorted without a look at the rest.
    head: u64,
}

impl<'a> Net<'a> {
    pub fn new(slot: u32, row: &'a [u8], weight: i64) -> Self {
        let head =
            row.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| row.get(at).copied().unwrap_or(0)));
        Self { slot, row, weight, head: u64::from_be_bytes(head) }
    }

    #[inline]
    pub fn order(&self, other: &Self) -> Ordering {
        self.head.cmp(&other.head).then_with(|| self.row.cmp(other.row))
    }
}

/// The net change of one row.
pub(super) struct Applied<'a> {
    pub slot: u32,
    pub row: &'a [u8],
    /// Its counts.
    pub before: u64,
    pub after: u64,
}

/// Some columns of a batch, ready to be written row by row.
pub(super) struct Fields(Vec<Column>);

impl Fields {
    pub fn of(columns: &[ArrayRef]) -> Result<Self> {
        Ok(Self(columns.iter().map(Column::new).collect::<Result<_, _>>()?))
    }

    /// Those after the first `skip`, without the weight.
    pub fn after(skip: usize, rows: &RecordBatch) -> Result<Self> {
        Self::of(&rows.columns()[skip..rows.num_columns() - 1])
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        self.0.iter().for_each(|column| column.write(row, out));
    }
}

pub(super) fn weights(rows: &RecordBatch) -> Result<&[i64]> {
    let weights = rows.columns().last().and_then(|weights| weights.as_primitive_opt::<Int64Type>());
    Ok(weights.ok_or_else(|| internal!("changes have no weights"))?.values())
}

/// With one zero and one NaN, so that values which are equal have equal bytes.
pub(super) fn canonical(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_floating() {
        return Ok(column.clone());
    }
    let floats = convert(column, &DataType::Float64)?;
    let one_way = |float: f64| if float.is_nan() { f64::NAN } else { float + 0.0 };
    Ok(Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(one_way)))
}

impl Keys {
    /// Returns the slot of each row, whose first `width` columns are its key.
    pub fn add(&mut self, rows: &RecordBatch, width: usize) -> Result<Vec<u32>> {
        self.add_columns(&rows.columns()[..width])
    }

    /// The key of an operator that has none of its own.
    pub fn add_constant(&mut self) -> Result<()> {
        self.add_columns(&[Arc::new(Int64Array::from(vec![0]))]).map(drop)
    }

    fn add_columns(&mut self, key: &[ArrayRef]) -> Result<Vec<u32>> {
        let Self { bytes, slots, index, hasher } = self;
        let fields = Fields::of(&key.iter().map(canonical).collect::<Result<Vec<_>>>()?)?;
        let mut found = Vec::with_capacity(key[0].len());
        let mut new_rows = Vec::new();
        for row in 0..key[0].len() {
            let start = bytes.len();
            fields.write(row, bytes);
            let key_of = |slot: &u32| &bytes[slots[*slot as usize].bytes.clone()];
            let is_same = |slot: &u32| key_of(slot) == &bytes[start..];
            let entry = index.entry(hasher.hash_one(&bytes[start..]), is_same, |slot| hasher.hash_one(key_of(slot)));
            let slot = *entry.or_insert(slots.len() as u32).get();
            if slot as usize == slots.len() {
                let has_null = fields.0.iter().any(|column| column.is_null(row));
                slots.push(Slot { bytes: start..bytes.len(), group: 0, has_null });
                new_rows.push(row as u32);
            } else {
                bytes.truncate(start);
            }
            found.push(slot);
        }
        let first_new = slots.len() - new_rows.len();
        let flat: Vec<ArrayRef> = key.iter().filter(|column| !column.data_type().is_nested()).cloned().collect();
        let groups = groups_of(&take_arrays(&flat, &UInt32Array::from(new_rows), None)?)?;
        slots[first_new..].iter_mut().zip(groups).for_each(|(slot, group)| slot.group = group);
        Ok(found)
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn all(&self) -> Range<u32> {
        0..self.slots.len() as u32
    }

    pub fn fields(&self, slot: u32) -> &[u8] {
        &self.bytes[self.slots[slot as usize].bytes.clone()]
    }

    pub fn has_null(&self, slot: u32) -> bool {
        self.slots[slot as usize].has_null
    }

    pub fn part(&self, turn: &Turn<'_>, part: u8) -> Part {
        let mut bytes = Vec::with_capacity(self.bytes.len() + 2 * self.len());
        let mut keys = Vec::with_capacity(self.len());
        for slot in &self.slots {
            let start = bytes.len();
            bytes.extend([turn.number, part]);
            bytes.extend_from_slice(&self.bytes[slot.bytes.clone()]);
            keys.push((start..bytes.len(), Key::of_multimap(slot.group, &bytes[start..]).position));
        }
        Part { bytes, keys }
    }
}

impl Part {
    pub fn key(&self, slot: u32) -> Key<'_> {
        let (bytes, position) = &self.keys[slot as usize];
        Key { position: *position, bytes: &self.bytes[bytes.clone()] }
    }

    /// The slots in the store's order.
    pub fn in_order(&self, slots: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut order: Vec<(u32, u32)> = slots.into_iter().map(|slot| (self.keys[slot as usize].1, slot)).collect();
        order.sort_unstable_by_key(|(position, _)| *position);
        for same_position in order.chunk_by_mut(|a, b| a.0 == b.0) {
            same_position.sort_unstable_by_key(|(_, slot)| self.key(*slot));
        }
        order.into_iter().map(|(_, slot)| slot).collect()
    }

    fn sorted(&self, slots: Vec<u32>) -> (Vec<u32>, Vec<Key<'_>>) {
        let slots = self.in_order(slots);
        let keys = slots.iter().map(|slot| self.key(*slot)).collect();
        (slots, keys)
    }

    /// Gives the first rows of each of these slots, until their counts add up to `most`.
    pub async fn rows(&self, turn: &mut Turn<'_>, slots: Vec<u32>, most: u64, visit: VisitRow<'_>) -> Result<()> {
        let (slots, keys) = self.sorted(slots);
        turn.store.rows(&keys, most, &mut |place, row, count| visit(slots[place] as usize, row, count)).await
    }

    /// By slot: whether it is among `slots`, and has any row.
    pub async fn are_filled(&self, turn: &mut Turn<'_>, slots: Vec<u32>) -> Result<Vec<bool>> {
        let mut are_filled = vec![false; self.keys.len()];
        self.rows(turn, slots, 1, &mut |slot, _, _| {
            are_filled[slot] = true;
            Ok(())
        })
        .await?;
        Ok(are_filled)
    }

    /// The plain value of every slot that has one.
    pub async fn values(&self, turn: &mut Turn<'_>) -> Result<Values> {
        let (slots, keys) = self.sorted((0..self.keys.len() as u32).collect());
        let mut values = Values { bytes: Vec::new(), places: vec![None; keys.len()] };
        turn.store
            .find(&keys, &mut |place, entry| {
                let start = values.bytes.len();
                values.bytes.extend_from_slice(entry.value.unwrap_or_default());
                values.places[slots[place] as usize] = Some(start..values.bytes.len());
                Ok(())
            })
            .await?;
        Ok(values)
    }

    pub fn put(&self, turn: &mut Turn<'_>, slot: u32, old: Option<&[u8]>, new: Option<&[u8]>) {
        let entry = |value| weir_state::Entry { key: self.key(slot), value, touched_at: turn.time };
        turn.store.put(entry(new), entry(old).live_bytes());
    }

    /// Returns the changes that have had an effect, with those of a slot side by side.
    pub async fn change<'a>(&self, turn: &mut Turn<'_>, rows: &'a RowChanges) -> Result<Vec<Applied<'a>>> {
        let mut net = rows.by_slot(self);
        net.chunk_by_mut(|a, b| a.slot == b.slot).for_each(|of_slot| of_slot.sort_unstable_by(Net::order));
        self.change_sorted(turn, net).await
    }

    /// Likewise, for rows in the order of their keys in the store, and then in their own.
    pub async fn change_sorted<'a>(&self, turn: &mut Turn<'_>, mut net: Vec<Net<'a>>) -> Result<Vec<Applied<'a>>> {
        net.dedup_by(|next, first| {
            let is_same = next.slot == first.slot && next.order(first).is_eq();
            first.weight += if is_same { next.weight } else { 0 };
            is_same
        });
        net.retain(|change| change.weight != 0);
        let mut applied = Vec::with_capacity(net.len());
        let mut rest = &net[..];
        while let Some(last) = rest.get(ROWS_AT_ONCE).or(rest.last()) {
            let count = rest.iter().skip(ROWS_AT_ONCE).take_while(|change| change.slot == last.slot).count();
            let some = rest.split_off(..rest.len().min(ROWS_AT_ONCE) + count).unwrap_or_default();
            let change =
                |&Net { slot, row, weight, .. }: &Net<'a>| Change { key: self.key(slot), row, weight, before: 0 };
            let mut changes: Vec<Change<'_>> = some.iter().map(change).collect();
            turn.store.change_rows(&mut changes, turn.time).await?;
            for (&Net { slot, row, weight, .. }, Change { before, .. }) in some.iter().zip(changes) {
                let after = before.saturating_add_signed(weight);
                applied.extend((before != after).then_some(Applied { slot, row, before, after }));
            }
        }
        Ok(applied)
    }
}

pub(super) struct Values {
    bytes: Vec<u8>,
    places: Vec<Option<Range<usize>>>,
}

impl Values {
    pub fn get(&self, slot: u32) -> Option<&[u8]> {
        self.places[slot as usize].clone().map(|place| &self.bytes[place])
    }
}

impl RowChanges {
    /// With about the room that these take.
    pub fn for_rows_of(batches: &[RecordBatch]) -> Self {
        let bytes = Vec::with_capacity(batches.iter().map(block::size_of_rows).sum());
        Self { bytes, rows: Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum()), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, slot: u32, weight: i64, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.rows.push((slot, start..self.bytes.len(), weight));
    }

    /// For rows that repeat often.
    #[inline]
    pub fn push_merged(&mut self, slot: u32, weight: i64, row: &[u8]) {
        let Self { bytes, rows, index, hasher } = self;
        let hash = hasher.hash_one((slot, row));
        let is_same =
            |known: &(u64, usize)| known.0 == hash && rows[known.1].0 == slot && bytes[rows[known.1].1.clone()] == *row;
        let (_, place) = *index.entry(hash, is_same, |(hash, _)| *hash).or_insert((hash, rows.len())).get();
        match rows.get_mut(place) {
            Some((.., sum)) => *sum += weight,
            None => self.push(slot, weight, |out| out.extend_from_slice(row)),
        }
    }

    /// With those of a slot side by side, and the slots in the order that `part` has in the store.
    pub fn by_slot(&self, part: &Part) -> Vec<Net<'_>> {
        // Each slot's count, and then the place of its next row.
        let mut places = vec![0_u32; part.keys.len()];
        self.rows.iter().for_each(|(slot, ..)| places[*slot as usize] += 1);
        let mut next = 0;
        for slot in part.in_order((0..places.len() as u32).filter(|slot| places[*slot as usize] > 0)) {
            next += std::mem::replace(&mut places[slot as usize], next);
        }
        let mut sorted = vec![Net::default(); self.rows.len()];
        for (slot, row, weight) in self.iter() {
            sorted[places[slot as usize] as usize] = Net::new(slot, row, weight);
            places[slot as usize] += 1;
        }
        sorted
    }

    /// The batches' rows without their keys, which it adds to `keys`.
    pub fn of(batches: &[RecordBatch], width: usize, keys: &mut Keys) -> Result<Self> {
        let mut changes = Self::for_rows_of(batches);
        for rows in batches {
            let fields = Fields::after(width, rows)?;
            for (row, (slot, weight)) in keys.add(rows, width)?.into_iter().zip(weights(rows)?).enumerate() {
                changes.push(slot, *weight, |out| fields.write(row, out));
            }
        }
        Ok(changes)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &[u8], i64)> {
        self.rows.iter().map(|(slot, row, weight)| (*slot, &self.bytes[row.clone()], *weight))
    }

    pub fn retain(&mut self, keeps_slot: impl Fn(u32) -> bool) {
        self.rows.retain(|(slot, ..)| keeps_slot(*slot));
    }
}

impl Applied<'_> {
    pub fn weight(&self) -> i64 {
        self.after as i64 - self.before as i64
    }
}

/// The slots of changes, each once.
pub(super) fn slots_of(applied: &[Applied<'_>]) -> Vec<u32> {
    applied.chunk_by(|a, b| a.slot == b.slot).map(|same| same[0].slot).collect()
}
