//! Aggregates by key, at the cost of their changes.
//!
//! A key's value is the count of its rows, and a field for each accumulator. One that needs more has a part of its own,
//! with a count for each value: a distinct one, and a `min` or `max` from which values may go.

use datafusion::arrow::{
    array::{Array, RecordBatch},
    compute::SortOptions,
};
use weir_protocol::{Result, bad_row};

use super::{
    Accumulator, Function, Output, Turn, VALUES,
    exact_sum::ExactSum,
    gather::{Fields, Keys, RowChanges, canonical, slots_of, weights},
    order,
};
use crate::state::fields::{next_field, read_whole, write_bytes, write_null, write_whole};

/// So many keys are written between two looks at the memtable's size.
const KEYS_AT_ONCE: u32 = 1 << 14;

pub(super) struct Group<'a> {
    pub width: usize,
    pub accumulators: &'a [Accumulator],
    pub retracts: bool,
    pub is_global: bool,
}

/// One accumulator's state, by slot.
enum Totals {
    Whole(Vec<i128>),
    Float(Vec<ExactSum>),
    /// The first value in its order, as an ordered row. It is empty while there is none.
    Best(Vec<Vec<u8>>),
}

impl Group<'_> {
    pub async fn run(&self, turn: &mut Turn<'_>, input: &[RecordBatch], output: &mut Output<'_>) -> Result<()> {
        let mut keys = Keys::default();
        if self.is_global && turn.owns_constant {
            keys.add_constant()?;
        }
        let slots = input.iter().map(|rows| keys.add(rows, self.width)).collect::<Result<Vec<_>>>()?;
        let part = keys.part(turn, VALUES);
        let stored = part.values(turn).await?;

        let mut rest: Vec<&[u8]> = keys.all().map(|slot| stored.get(slot).unwrap_or_default()).collect();
        let mut counts: Vec<i128> = rest.iter_mut().map(|value| next_field(value).map_or(0, read_whole)).collect();
        for (rows, slots) in input.iter().zip(&slots) {
            slots.iter().zip(weights(rows)?).for_each(|(slot, weight)| counts[*slot as usize] += i128::from(*weight));
        }
        let mut all_totals = Vec::new();
        for (place, accumulator) in self.accumulators.iter().enumerate() {
            let mut totals = Totals::read(accumulator.function, &mut rest);
            let values = self.values(place, input, &slots, &mut totals)?;
            self.add_values(turn, &keys, place, &values, &mut totals).await?;
            all_totals.push(totals);
        }

        let [mut value, mut before, mut after] = [Vec::new(), Vec::new(), Vec::new()];
        for slot in keys.all() {
            let old = stored.get(slot);
            let count = counts[slot as usize];
            value.clear();
            write_whole(count, &mut value);
            all_totals.iter().for_each(|totals| totals.write(slot as usize, &mut value));
            let new = (count > 0 || self.is_global).then_some(&value[..]);
            if old != new {
                part.put(turn, slot, old, new);
                let before = old.map(|old| self.results(old, &mut before));
                let after = new.map(|new| self.results(new, &mut after));
                for (results, weight) in [(before, -1), (after, 1)].into_iter().filter(|_| before != after) {
                    results.map_or(Ok(()), |results| output.add(&[keys.fields(slot), results], weight))?;
                }
            }
            if slot % KEYS_AT_ONCE == 0 {
                turn.store.spill().await?;
            }
        }
        Ok(())
    }

    /// Adds an accumulator's input to `totals`, or returns it if it has to be counted first.
    fn values(
        &self,
        place: usize,
        input: &[RecordBatch],
        slots: &[Vec<u32>],
        totals: &mut Totals,
    ) -> Result<RowChanges> {
        let accumulator = self.accumulators[place];
        let function = accumulator.function;
        let counts_values = accumulator.counts_values(self.retracts);
        let order = SortOptions { descending: function == Function::Max, nulls_first: false };
        let mut counted = RowChanges::default();
        let [mut field, mut ordered] = [Vec::new(), Vec::new()];
        for (rows, slots) in input.iter().zip(slots) {
            let column = canonical(rows.column(self.width + place))?;
            let nulls = column.logical_nulls();
            let fields = Fields::of(std::slice::from_ref(&column))?;
            for (row, (slot, weight)) in slots.iter().zip(weights(rows)?).enumerate() {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    continue;
                }
                field.clear();
                if function != Function::Count || counts_values {
                    fields.write(row, &mut field);
                }
                let mut value = &field;
                if matches!(function, Function::Min | Function::Max) {
                    ordered.clear();
                    order::write(&field, column.data_type(), order, &mut ordered);
                    let fields_at = ordered.len();
                    ordered.extend_from_slice(&field);
                    order::end_row(0, fields_at, &mut ordered);
                    value = &ordered;
                }
                if counts_values {
                    counted.push_merged(*slot, *weight, value);
                } else {
                    totals.add(function, *slot as usize, value, *weight)?;
                }
            }
        }
        Ok(counted)
    }

    async fn add_values(
        &self,
        turn: &mut Turn<'_>,
        keys: &Keys,
        place: usize,
        values: &RowChanges,
        totals: &mut Totals,
    ) -> Result<()> {
        if !self.accumulators[place].counts_values(self.retracts) {
            return Ok(());
        }
        let part = keys.part(turn, VALUES + 1 + place as u8);
        let mut applied = part.change(turn, values).await?;
        applied.retain(|change| change.before == 0 || change.after == 0);
        let Totals::Best(best) = totals else {
            let function = self.accumulators[place].function;
            return applied.iter().try_for_each(|change| {
                totals.add(function, change.slot as usize, change.row, change.weight().signum())
            });
        };
        let slots = slots_of(&applied);
        slots.iter().for_each(|slot| best[*slot as usize].clear());
        part.rows(turn, slots, 1, &mut |slot, row, _| {
            best[slot].extend_from_slice(row);
            Ok(())
        })
        .await
    }

    /// The fields that a key with this value gives.
    pub fn results<'a>(&self, mut value: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        next_field(&mut value);
        for accumulator in self.accumulators {
            let state = next_field(&mut value).unwrap_or_default();
            match accumulator.function {
                Function::Count | Function::Sum => write_bytes(state, out),
                Function::FloatSum => write_bytes(&ExactSum::read(state).value().to_le_bytes(), out),
                Function::Min | Function::Max if state.is_empty() => write_null(out),
                Function::Min | Function::Max => out.extend_from_slice(order::fields_of(state)),
            }
        }
        out
    }
}

impl Totals {
    /// Takes the next field off each slot's value.
    fn read(function: Function, values: &mut [&[u8]]) -> Self {
        let states = values.iter_mut().map(|value| next_field(value).unwrap_or_default());
        match function {
            Function::Count | Function::Sum => Self::Whole(states.map(read_whole).collect()),
            Function::FloatSum => Self::Float(states.map(ExactSum::read).collect()),
            Function::Min | Function::Max => Self::Best(states.map(<[u8]>::to_vec).collect()),
        }
    }

    fn write(&self, slot: usize, out: &mut Vec<u8>) {
        match self {
            Self::Whole(sums) => write_whole(sums[slot], out),
            Self::Float(sums) => write_bytes(&sums[slot].bytes(), out),
            Self::Best(best) => write_bytes(&best[slot], out),
        }
    }

    #[inline]
    fn add(&mut self, function: Function, slot: usize, mut value: &[u8], weight: i64) -> Result<()> {
        match self {
            Self::Whole(counts) if function == Function::Count => counts[slot] += i128::from(weight),
            Self::Whole(sums) => {
                let added = next_field(&mut value).map_or(0, read_whole).checked_mul(i128::from(weight));
                let sum = added.and_then(|added| sums[slot].checked_add(added));
                sums[slot] = sum.ok_or_else(|| bad_row!("a sum overflows DECIMAL(38); cast its values to DOUBLE"))?;
            }
            Self::Float(sums) => {
                let float = next_field(&mut value).and_then(<[u8]>::first_chunk).copied().map(f64::from_le_bytes);
                sums[slot].add(float.unwrap_or_default(), weight);
            }
            Self::Best(best) if best[slot].is_empty() || *value < best[slot][..] => value.clone_into(&mut best[slot]),
            Self::Best(_) => {}
        }
        Ok(())
    }
}
