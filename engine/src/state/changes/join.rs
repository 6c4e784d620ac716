//! Joins two changing sides by a key. Each side is a part, with its rows.
//!
//! The left's changes meet the right as it was, and then the right's meet the left as it is. A key's rows are read whole
//! only where each gives a change: for pairs, or when the other side gains its first row or loses its last.

use datafusion::arrow::array::RecordBatch;
use weir_protocol::{Result, refused};

use super::{
    Alone, Output, Turn, VALUES,
    gather::{Applied, Keys, RowChanges, slots_of},
};

/// The booleans, as fields.
const IS_MATCHED: [&[u8]; 2] = [&[1], &[2, 1]];

pub(super) struct Join {
    pub width: usize,
    /// Of each side's rows.
    pub widths: [usize; 2],
    pub nulls_match: bool,
    pub gives_pairs: bool,
    pub alone: [Alone; 2],
}

struct Joined<'a, 'o> {
    join: &'a Join,
    /// For each side, a row of nulls.
    nulls: [Vec<u8>; 2],
    output: &'a mut Output<'o>,
}

impl Joined<'_, '_> {
    fn pair(&mut self, side: usize, row: &[u8], other: &[u8], weight: i64, count: u64) -> Result<()> {
        let weight =
            weight.checked_mul(count as i64).ok_or_else(|| refused!("a row is in its join too often to count"))?;
        let [left, right] = if side == 0 { [row, other] } else { [other, row] };
        self.output.add(&[left, right, IS_MATCHED[1]], weight)
    }

    fn alone(&mut self, side: usize, row: &[u8], is_matched: bool, weight: i64) -> Result<()> {
        let Alone { matched, unmatched } = self.join.alone[side];
        if !(if is_matched { matched } else { unmatched }) {
            return Ok(());
        }
        let [left, right] = if side == 0 { [row, &self.nulls[1]] } else { [&self.nulls[0], row] };
        self.output.add(&[left, right, IS_MATCHED[usize::from(is_matched)]], weight)
    }
}

impl Join {
    pub async fn run(&self, turn: &mut Turn<'_>, inputs: &[Vec<RecordBatch>], output: &mut Output<'_>) -> Result<()> {
        let mut joined = Joined { join: self, nulls: self.widths.map(|width| vec![0; width]), output };
        for (side, input) in inputs.iter().enumerate() {
            self.change_side(turn, side, input, &mut joined).await?;
        }
        Ok(())
    }

    async fn change_side(
        &self,
        turn: &mut Turn<'_>,
        side: usize,
        input: &[RecordBatch],
        joined: &mut Joined<'_, '_>,
    ) -> Result<()> {
        let mut keys = Keys::default();
        let mut changes = RowChanges::of(input, self.width, &mut keys)?;
        let can_match = |slot: u32| self.nulls_match || !keys.has_null(slot);
        for (slot, row, weight) in changes.iter() {
            if !can_match(slot) {
                joined.alone(side, row, false, weight)?;
            }
        }
        changes.retain(can_match);
        let [own, other] = [side, 1 - side].map(|side| keys.part(turn, VALUES + 1 + side as u8));

        let matters_to_other = self.alone[1 - side] != Alone::default();
        let watched = || Vec::from_iter(keys.all().filter(|_| matters_to_other));
        let was_filled = own.are_filled(turn, watched()).await?;
        let applied = own.change(turn, &changes).await?;
        let is_filled = own.are_filled(turn, watched()).await?;

        let mut by_slot: Vec<&[Applied<'_>]> = vec![&[]; keys.len()];
        applied.chunk_by(|a, b| a.slot == b.slot).for_each(|same| by_slot[same[0].slot as usize] = same);
        let mut has_match = vec![false; keys.len()];
        let most = if self.gives_pairs { u64::MAX } else { 1 };
        other
            .rows(turn, slots_of(&applied), most, &mut |slot, other, count| {
                has_match[slot] = true;
                let mut paired = by_slot[slot].iter().filter(|_| self.gives_pairs);
                paired.try_for_each(|change| joined.pair(side, change.row, other, change.weight(), count))
            })
            .await?;
        for change in &applied {
            joined.alone(side, change.row, has_match[change.slot as usize], change.weight())?;
        }

        let has_flipped =
            |slot: &u32| has_match[*slot as usize] && was_filled[*slot as usize] != is_filled[*slot as usize];
        let flipped = keys.all().filter(has_flipped).collect();
        other
            .rows(turn, flipped, u64::MAX, &mut |slot, row, count| {
                joined.alone(1 - side, row, was_filled[slot], -(count as i64))?;
                joined.alone(1 - side, row, is_filled[slot], count as i64)
            })
            .await
    }
}
