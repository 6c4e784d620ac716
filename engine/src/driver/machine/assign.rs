//! Shares a source's partitions among readers.

use std::collections::BTreeMap;

/// Each partition's reader. Counts differ by one at most, and as few partitions as possible leave their owner.
pub(super) fn assign(
    partitions: &[String],
    readers: &[String],
    owners: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut held: Vec<(&String, Vec<&String>)> = readers
        .iter()
        .map(|reader| (reader, partitions.iter().filter(|name| owners.get(*name) == Some(reader)).collect()))
        .collect();
    let mut free: Vec<&String> =
        partitions.iter().filter(|name| owners.get(*name).is_none_or(|owner| !readers.contains(owner))).collect();
    // Those who hold the most get the odd ones.
    held.sort_by_key(|(_, partitions)| std::cmp::Reverse(partitions.len()));
    let due = |rank: usize| partitions.len() / readers.len() + usize::from(rank < partitions.len() % readers.len());
    for (rank, (_, partitions)) in held.iter_mut().enumerate() {
        free.extend(partitions.drain(due(rank).min(partitions.len())..));
    }
    // Dealt in turn, so that no reader gets all of one topic.
    while !free.is_empty() && !held.is_empty() {
        for (_, (_, partitions)) in
            held.iter_mut().enumerate().filter(|(rank, (_, partitions))| partitions.len() < due(*rank))
        {
            partitions.extend(free.pop());
        }
    }
    held.into_iter()
        .flat_map(|(reader, partitions)| partitions.into_iter().map(|name| (name.clone(), reader.clone())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assignments_are_complete_even_and_sticky() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let partitions: Vec<String> = (0..random.usize(..30)).map(|index| index.to_string()).collect();
            let mut owners = BTreeMap::new();
            for _ in 0..10 {
                let readers: Vec<String> = (0..8).filter(|_| random.bool()).map(|index| format!("r{index}")).collect();
                let next = assign(&partitions, &readers, &owners);
                let count = |owners: &BTreeMap<String, String>, reader| {
                    owners.values().filter(|owner| *owner == reader).count()
                };
                assert_eq!(next.len(), if readers.is_empty() { 0 } else { partitions.len() });
                for reader in &readers {
                    assert!(
                        (partitions.len() / readers.len()..=partitions.len().div_ceil(readers.len()))
                            .contains(&count(&next, reader))
                    );
                    let kept = next
                        .iter()
                        .filter(|(name, owner)| *owner == reader && owners.get(*name) == Some(reader))
                        .count();
                    assert_eq!(kept, count(&owners, reader).min(count(&next, reader)));
                }
                assert_eq!(assign(&partitions, &readers, &next), next);
                owners = next;
            }
        }
    }
}
