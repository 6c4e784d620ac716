//! The multimap against a map of maps.

use super::*;
use crate::Change;

type Rows = BTreeMap<Vec<u8>, u64>;

fn root(bytes: &[u8]) -> Key<'_> {
    Key::of_multimap((crc32fast::hash(bytes) % KEY_GROUPS as u32) as u8, bytes)
}

impl Job {
    fn owner(&mut self, key: Key<'_>) -> &mut Store {
        &mut self.owners.iter_mut().find(|(held, ..)| held.contains(key.group())).unwrap().1
    }

    async fn rows(&mut self, key: &[u8], most: u64) -> Vec<(Vec<u8>, u64)> {
        let mut rows = Vec::new();
        let mut note = |_, row: &[u8], count| {
            rows.push((row.to_vec(), count));
            Ok(())
        };
        self.owner(root(key)).rows(&[root(key)], most, &mut note).await.unwrap();
        rows
    }

    /// Returns the counts that the rows had.
    async fn change_rows(&mut self, key: &[u8], weights: &BTreeMap<Vec<u8>, i64>, time: Timestamp) -> Vec<u64> {
        let change =
            |(row, weight)| Change { key: root(key), row: Vec::as_slice(row), weight: i64::clone(weight), before: 0 };
        let mut changes: Vec<Change<'_>> = weights.iter().map(change).collect();
        self.owner(root(key)).change_rows(&mut changes, time).await.unwrap();
        changes.iter().map(|change| change.before).collect()
    }
}

fn random_weights(random: &mut Rng, rows: &Rows) -> BTreeMap<Vec<u8>, i64> {
    if random.u8(..8) == 0 {
        let (skip, take) = [(0, usize::MAX), (0, rows.len() / 2), (rows.len() / 3, rows.len() / 2)][random.usize(..3)];
        return rows.iter().skip(skip).take(take).map(|(row, count)| (row.clone(), -(*count as i64))).collect();
    }
    let count = [1, 5, 3_000][random.usize(..3)];
    // Long rows that begin alike make deep trees.
    let change = |_| {
        let number = random.u16(..20_000);
        let padding = if number.is_multiple_of(1_000) { 5_000 } else { usize::from(number % 3) * 60 };
        ([&vec![7; padding][..], &number.to_be_bytes()[..usize::from(number % 5).min(2)]].concat(), random.i64(-1..3))
    };
    (0..count).map(change).collect()
}

#[tokio::test]
async fn each_key_has_its_rows_in_order_through_crashes_expiry_and_rescaling() {
    for seed in 0..3 {
        let mut random = Rng::with_seed(seed);
        let mut job = Job::new(1_000_000).await;
        let mut model: BTreeMap<Vec<u8>, (Rows, Timestamp)> = BTreeMap::new();
        let mut committed = (Manifest::default(), model.clone());
        for now in (0..100).map(Timestamp) {
            let until = Timestamp(now.0 - 8);
            for (_, store, _) in &mut job.owners {
                store.forget(until, now, |_| true).await.unwrap();
            }
            model.retain(|_, (_, time)| *time > until);
            let key = vec![0; random.usize(..4)];
            let (mut rows, time) = model.remove(&key).unwrap_or_default();
            let weights = random_weights(&mut random, &rows);
            let before: Vec<u64> = weights.keys().map(|row| rows.get(row).copied().unwrap_or(0)).collect();
            assert_eq!(job.change_rows(&key, &weights, now).await, before, "seed {seed}");
            rows.extend(
                weights
                    .iter()
                    .zip(before)
                    .map(|((row, weight), old)| (row.clone(), old.saturating_add_signed(*weight))),
            );
            rows.retain(|_, count| *count > 0);
            model.insert(key, (rows, if weights.is_empty() { time } else { now }));
            job.seal().await.unwrap();

            if random.u8(..8) == 0 {
                (job.manifest, model) = committed.clone();
                job.start(random.usize(1..4)).await.unwrap();
            } else {
                committed = (job.manifest.clone(), model.clone());
                job.sweep();
            }
            let key = vec![0; random.usize(..4)];
            let rows = model.get(&key).map(|(rows, _)| rows.clone()).unwrap_or_default();
            assert!(job.rows(&key, u64::MAX).await.into_iter().eq(rows.clone()), "seed {seed}");
            let copies = |(row, count): (Vec<u8>, u64)| std::iter::repeat_n(row, count as usize);
            assert!(
                job.rows(&key, 40).await.into_iter().flat_map(copies).eq(rows.into_iter().flat_map(copies).take(40))
            );
        }
        for (_, store, _) in &mut job.owners {
            store.forget(Timestamp(200), Timestamp(201), |_| true).await.unwrap();
        }
        job.seal().await.unwrap();
        assert!(job.manifest.is_empty(), "seed {seed}: {} pages are left", job.manifest.keys());
    }
}

#[tokio::test]
async fn a_change_among_a_million_rows_of_one_key_reads_and_writes_a_few_pages() {
    let mut job = Job::new(4_000_000).await;
    let row = |number: u32| number.to_be_bytes().to_vec();
    for batch in 0..10 {
        let weights = (batch * 100_000..(batch + 1) * 100_000).map(|number| (row(2 * number + 2), 1)).collect();
        job.change_rows(b"hot", &weights, Timestamp(0)).await;
        job.seal().await.unwrap();
    }
    fs::remove_dir_all(job.volume(0)).unwrap();
    job.start(1).await.unwrap();
    job.owners[0].2.take_fetched_bytes();
    assert_eq!(job.change_rows(b"hot", &[(row(1), 2), (row(1_000_000), -1)].into(), Timestamp(1)).await, [0, 1]);
    assert_eq!(job.rows(b"hot", 3).await, [(row(1), 2), (row(2), 1)]);
    let (fetched, compacted) = (job.owners[0].2.take_fetched_bytes(), job.compacted_bytes);
    let stored = job.manifest.stored_bytes();
    job.seal().await.unwrap();
    let written = job.manifest.stored_bytes() + job.compacted_bytes - stored - compacted;
    assert!(stored > 6_000_000 && fetched < 200_000 && written < 20_000, "{stored} {fetched} {written}");
}
