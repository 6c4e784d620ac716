//! Which group a key belongs to, and which executor a group.

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray},
        compute::cast,
        datatypes::{DataType, Decimal128Type, Int64Type},
    },
    common::Result,
};
use weir_checkpoint::commit::{Groups, KEY_GROUPS};

use crate::exec::Peer;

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

/// The executor that holds each group of one step.
#[derive(Clone, Debug, Default)]
pub struct Owners(Vec<Option<Peer>>);

impl Owners {
    /// Shares the groups evenly, and moves as few as that allows. Returns each group's peer, and the groups that moved.
    pub fn assign(&mut self, peers: &[Peer]) -> (Vec<usize>, Groups) {
        self.0.resize(KEY_GROUPS, None);
        let share = KEY_GROUPS / peers.len();
        let mut spare = KEY_GROUPS % peers.len();
        let mut counts = vec![0; peers.len()];
        let mut take = |peer: &usize| {
            let has_room = counts[*peer] < share || counts[*peer] == share && spare > 0;
            spare -= usize::from(has_room && counts[*peer] == share);
            counts[*peer] += usize::from(has_room);
            has_room
        };
        let stays = |owner: &Option<Peer>| peers.iter().position(|peer| Some(peer) == owner.as_ref()).filter(&mut take);
        let staying: Vec<Option<usize>> = self.0.iter().map(stays).collect();
        let moved = (0..KEY_GROUPS).filter(|group| staying[*group].is_none()).collect();
        let owners: Vec<usize> =
            staying.iter().map(|peer| peer.or_else(|| (0..peers.len()).find(&mut take)).unwrap_or(0)).collect();
        for group in Groups::iter(moved) {
            self.0[group] = Some(peers[owners[group]].clone());
        }
        (owners, moved)
    }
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
        let peers = |range: std::ops::Range<u64>| -> Vec<Peer> {
            range.map(|session| Peer { reader: session.to_string(), url: String::new(), session }).collect()
        };
        let mut owners = Owners::default();
        for (range, must_move) in [(0..1, 128), (0..1, 0), (0..4, 96), (0..5, 25), (1..5, 26), (1..5, 0), (0..200, 124)]
        {
            let peers = peers(range);
            let (assigned, moved) = owners.assign(&peers);
            let shares = (0..peers.len()).map(|peer| assigned.iter().filter(|owner| **owner == peer).count());
            assert!(shares.clone().max().unwrap() - shares.min().unwrap() <= 1);
            assert_eq!(moved.iter().count(), must_move, "{} peers", peers.len());
        }
    }
}
