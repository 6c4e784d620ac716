//! Which group a key belongs to, and which executor a group.

use std::collections::BTreeMap;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray},
        compute::cast,
        datatypes::{DataType, Decimal128Type, Int64Type},
    },
    common::Result,
};
use weir_checkpoint::commit::{Groups, KEY_GROUPS};

/// The group of each row. Checkpoints depend on this function, so it can never change. That is why keys reach
/// their owners through files, and not through a shuffle of DataFusion's, whose hash may.
///
/// It is FNV-1a over each column in turn (a byte 0 for null; else a byte 1, then the value), mixed once at the end.
pub fn groups_of(key: &[ArrayRef]) -> Result<Vec<u8>> {
    let mut hashes = vec![0xcbf2_9ce4_8422_2325_u64; key.first().map_or(0, |column| column.len())];
    for column in key {
        match column.data_type() {
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Binary | DataType::BinaryView => {
                feed(&mut hashes, cast(column, &DataType::Binary)?.as_binary::<i32>().iter());
            }
            DataType::Decimal128(..) => {
                feed(
                    &mut hashes,
                    column.as_primitive::<Decimal128Type>().iter().map(|value| value.map(i128::to_le_bytes)),
                );
            }
            // Integers of any width, booleans, days and microseconds.
            _ => {
                let numbers = cast(column, &DataType::Int64)?;
                feed(&mut hashes, numbers.as_primitive::<Int64Type>().iter().map(|value| value.map(i64::to_le_bytes)));
            }
        }
    }
    let group = |hash: u64| ((hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % KEY_GROUPS;
    Ok(hashes.into_iter().map(|hash| group(hash) as u8).collect())
}

fn feed(hashes: &mut [u64], values: impl Iterator<Item = Option<impl AsRef<[u8]>>>) {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    for (hash, value) in hashes.iter_mut().zip(values) {
        *hash = value.map_or(step(*hash, &0), |value| value.as_ref().iter().fold(step(*hash, &1), step));
    }
}

/// Shares the groups evenly, and moves as few as that allows from the readers that had them `before`.
pub fn assign_groups(readers: &[&str], before: &BTreeMap<String, Groups>) -> Vec<Groups> {
    let share = KEY_GROUPS / readers.len();
    let mut spare = KEY_GROUPS % readers.len();
    let mut assigned = vec![Groups::default(); readers.len()];
    let mut give = |reader: usize, group: usize| {
        let count = assigned[reader].iter().count();
        let has_room = count < share || count == share && spare > 0;
        if has_room {
            spare -= usize::from(count == share);
            assigned[reader].insert(group);
        }
        has_room
    };
    let mut moving = Vec::new();
    for group in 0..KEY_GROUPS {
        let last_owner = readers.iter().position(|reader| before.get(*reader).is_some_and(|had| had.contains(group)));
        if !last_owner.is_some_and(|reader| give(reader, group)) {
            moving.push(group);
        }
    }
    for group in moving {
        (0..readers.len()).find(|reader| give(*reader, group));
    }
    assigned
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    #[test]
    fn the_hash_is_the_documented_one_and_spreads_keys() {
        let words: ArrayRef = Arc::new(StringArray::from(vec![Some("weir"), Some(""), None]));
        let numbers: ArrayRef = Arc::new(Int32Array::from(vec![7, -1, 0]));
        assert_eq!(groups_of(&[words, numbers]).unwrap(), [44, 114, 68]);
        let mut counts = [0; KEY_GROUPS];
        let steps: ArrayRef = Arc::new(Int64Array::from_iter_values((0..128_000).map(|key| key * 128)));
        groups_of(&[steps]).unwrap().into_iter().for_each(|group| counts[group as usize] += 1);
        assert!(counts.iter().all(|count| (850..1_150).contains(count)), "{counts:?}");
    }

    #[test]
    fn rescaling_keeps_shares_even_and_moves_only_what_it_must() {
        let mut before = BTreeMap::new();
        for (range, must_move) in [(0..1, 128), (0..1, 0), (0..4, 96), (0..5, 25), (1..5, 26), (1..5, 0), (0..200, 124)]
        {
            let names: Vec<String> = range.map(|number| number.to_string()).collect();
            let assigned = assign_groups(&names.iter().map(String::as_str).collect::<Vec<_>>(), &before);
            let shares = assigned.iter().map(|groups| groups.iter().count());
            assert!(
                shares.clone().max().unwrap() - shares.clone().min().unwrap() <= 1
                    && shares.sum::<usize>() == KEY_GROUPS
            );
            let after: BTreeMap<String, Groups> = names.into_iter().zip(assigned).collect();
            let moved = after
                .iter()
                .flat_map(|(name, groups)| groups.without(before.get(name).copied().unwrap_or_default()).iter());
            assert_eq!(moved.count(), must_move, "{} readers", after.len());
            before = after;
        }
    }
}
