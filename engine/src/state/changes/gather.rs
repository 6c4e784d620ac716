//! A round's changes as bytes, by key.

use std::{hash::BuildHasher, ops::Range, sync::Arc};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch},
    datatypes::{DataType, Float64Type, Int64Type},
};
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use weir_formats::types::convert;
use weir_protocol::{Result, internal};
use weir_state::{Change, Key, VisitRow};

use super::Turn;
use crate::state::{fields::Column, keyed::groups_of};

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
        let flat: Vec<ArrayRef> = key.iter().filter(|column| !column.data_type().is_nested()).cloned().collect();
        let fields = Fields::of(&key.iter().map(canonical).collect::<Result<Vec<_>>>()?)?;
        let mut found = Vec::new();
        for (row, group) in groups_of(&flat)?.into_iter().enumerate() {
            let start = bytes.len();
            fields.write(row, bytes);
            let key_of = |slot: &u32| &bytes[slots[*slot as usize].bytes.clone()];
            let is_same = |slot: &u32| key_of(slot) == &bytes[start..];
            let entry = index.entry(hasher.hash_one(&bytes[start..]), is_same, |slot| hasher.hash_one(key_of(slot)));
            let slot = *entry.or_insert(slots.len() as u32).get();
            if slot as usize == slots.len() {
                let has_null = fields.0.iter().any(|column| column.is_null(row));
                slots.push(Slot { bytes: start..bytes.len(), group, has_null });
            } else {
                bytes.truncate(start);
            }
            found.push(slot);
        }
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

    /// The slots and their keys, in the store's order.
    fn sorted(&self, slots: Vec<u32>) -> (Vec<u32>, Vec<Key<'_>>) {
        let mut order: Vec<(Key<'_>, u32)> = slots.into_iter().map(|slot| (self.key(slot), slot)).collect();
        order.sort_unstable();
        order.into_iter().map(|(key, slot)| (slot, key)).unzip()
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
        let mut net: Vec<(Key<'_>, &[u8], u32, i64)> =
            rows.iter().map(|(slot, row, weight)| (self.key(slot), row, slot, weight)).collect();
        net.sort_unstable();
        net.dedup_by(|next, first| {
            let is_same = (next.2, next.1) == (first.2, first.1);
            first.3 += if is_same { next.3 } else { 0 };
            is_same
        });
        net.retain(|(.., weight)| *weight != 0);
        let mut changes: Vec<Change<'_>> =
            net.iter().map(|&(key, row, _, weight)| Change { key, row, weight, before: 0 }).collect();
        turn.store.change_rows(&mut changes, turn.time).await?;
        let applied = net.iter().zip(&changes).map(|(&(_, row, slot, weight), change)| Applied {
            slot,
            row,
            before: change.before,
            after: change.before.saturating_add_signed(weight),
        });
        Ok(applied.filter(|applied| applied.before != applied.after).collect())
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
    #[inline]
    pub fn push(&mut self, slot: u32, weight: i64, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.rows.push((slot, start..self.bytes.len(), weight));
    }

    /// The batches' rows without their keys, which it adds to `keys`.
    pub fn of(batches: &[RecordBatch], width: usize, keys: &mut Keys) -> Result<Self> {
        let mut changes = Self::default();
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
