//! The store against a plain map.

mod multimap;

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Arc};

use fastrand::Rng;
use tempfile::TempDir;
use weir_checkpoint::{
    Checkpoint,
    commit::{Groups, KEY_GROUPS, Manifest},
    store,
};
use weir_protocol::{ErrorKind, Result, Timestamp, Troubles, scratch::Scratch};

use crate::{Cache, Entry, Fate, Files, Key, Store};

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Timestamp)>;

/// Keys that begin with 0 share four positions, so that hashes collide.
fn key(bytes: &[u8]) -> Key<'_> {
    let group = (crc32fast::hash(bytes) % KEY_GROUPS as u32) as u8;
    if bytes[0] == 0 { Key { position: u32::from(group % 4) * (u32::MAX / 3), bytes } } else { Key::new(group, bytes) }
}

struct Job {
    folder: TempDir,
    memory: usize,
    checkpoint: Checkpoint,
    manifest: Manifest,
    owners: Vec<(Groups, Store, Arc<Files>)>,
    epoch: u64,
    compacted_bytes: u64,
}

impl Job {
    async fn new(memory: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = store::open(folder.path().to_str().unwrap(), &BTreeMap::new()).unwrap();
        let checkpoint = Checkpoint::new(store, Troubles::default());
        let manifest = Manifest::default();
        let mut job = Self { folder, memory, checkpoint, manifest, owners: Vec::new(), epoch: 0, compacted_bytes: 0 };
        job.start(1).await.unwrap();
        job
    }

    fn volume(&self, reader: usize) -> PathBuf {
        self.folder.path().join(format!("reader-{reader}"))
    }

    async fn start(&mut self, readers: usize) -> Result<()> {
        self.epoch += 1;
        self.owners.clear();
        for reader in 0..readers {
            let cache = Cache::open(Scratch::open(&self.volume(reader)).unwrap()).unwrap();
            // The third reader has no room for any footer.
            cache.limit_memory(if reader == 2 { 0 } else { usize::MAX / 2 });
            let files = Arc::new(Files::new(Arc::new(cache), self.checkpoint.clone(), self.epoch));
            let held = (0..KEY_GROUPS).filter(|group| group / 8 % readers == reader).collect();
            let store = Store::open("step", files.clone(), &self.manifest, held, self.memory).await?;
            self.owners.push((held, store, files));
        }
        Ok(())
    }

    /// Sets or removes keys, and returns what they had.
    async fn change(&mut self, changes: &BTreeMap<Vec<u8>, Option<Vec<u8>>>, time: Timestamp) -> Result<Model> {
        let mut found = Model::new();
        for (held, store, _) in &mut self.owners {
            let mut keys: Vec<Key<'_>> = changes.keys().map(|bytes| key(bytes)).collect();
            keys.retain(|key| held.contains(key.group()));
            keys.sort();
            let mut old_bytes = vec![0; keys.len()];
            let mut visit = |place: usize, entry: Entry<'_>| {
                old_bytes[place] = entry.live_bytes();
                assert_eq!(entry.key, keys[place]);
                note(&mut found, entry)
            };
            store.find(&keys, &mut visit).await?;
            for (key, old_bytes) in keys.into_iter().zip(old_bytes) {
                store.put(Entry { key, value: changes[key.bytes].as_deref(), touched_at: time }, old_bytes);
                store.spill().await?;
            }
        }
        Ok(found)
    }

    async fn seal(&mut self) -> Result<()> {
        let waste = self.manifest.waste() / self.owners.len() as i64;
        for (held, store, _) in &mut self.owners {
            if let Some(sealed) = store.seal(waste).await? {
                self.manifest.replace(*held, sealed.manifest);
                self.compacted_bytes += sealed.compacted_bytes;
            }
        }
        self.checkpoint.finish_writes().await;
        Ok(())
    }

    /// Deletes every file that the manifest does not name.
    fn sweep(&self) {
        for file in fs::read_dir(self.folder.path().join("state")).into_iter().flatten() {
            let file = file.unwrap().path();
            if !self.manifest.runs.iter().any(|run| file.ends_with(&run.file)) {
                fs::remove_file(file).unwrap();
            }
        }
    }

    async fn contents(&self) -> Result<Model> {
        let mut all = Model::new();
        for (_, store, _) in &self.owners {
            store.scan(&mut |entry| note(&mut all, entry)).await?;
        }
        Ok(all)
    }
}

fn note(model: &mut Model, entry: Entry<'_>) -> Result<()> {
    assert!(model.insert(entry.key.bytes.to_vec(), (entry.value.unwrap().to_vec(), entry.touched_at)).is_none());
    Ok(())
}

fn random_changes(random: &mut Rng) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
    let count = [0, 2, 30, 400][random.usize(..4)];
    let removes_most = random.u8(..20) == 0;
    let change = |_| {
        let key = vec![random.u8(..8), random.u8(..200)];
        let length = if random.u8(..) == 0 { 6_000 } else { random.usize(..30) };
        (key, (removes_most == (random.u8(..5) == 0)).then(|| vec![random.u8(..); length]))
    };
    (0..count).map(change).collect()
}

async fn expire(job: &mut Job, model: &mut Model, until: Timestamp, spared: u8) {
    let mut expired = Model::new();
    for (_, store, _) in &mut job.owners {
        let mut expires = |entry: Entry<'_>| {
            let expires = entry.key.bytes[0] != spared;
            if expires {
                note(&mut expired, entry)?;
            }
            Ok(if expires { Fate::Expires } else { Fate::Stays })
        };
        store.expire(until, &mut expires).await.unwrap();
    }
    assert_eq!(expired, model.extract_if(.., |key, (_, time)| *time <= until && key[0] != spared).collect());
}

#[tokio::test]
async fn it_holds_what_a_map_would_through_crashes_compaction_expiry_and_rescaling() {
    let first_seed = std::env::var("WEIR_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first_seed..first_seed + 6 {
        let mut random = Rng::with_seed(seed);
        let mut job = Job::new([60_000, 4_000_000][seed as usize % 2]).await;
        let mut model = Model::new();
        let mut committed = (Manifest::default(), Model::new());
        let mut now = Timestamp(0);
        for _ in 0..200 {
            now.0 += random.i64(0..10);
            if random.u8(..40) == 0 {
                now.0 -= 50;
                job.owners.iter_mut().for_each(|(_, store, _)| store.turn_back(now));
                model.values_mut().for_each(|(_, time)| *time = now.min(*time));
            }
            for _ in 0..random.usize(1..4) {
                if seed % 3 > 0 && random.bool() {
                    expire(&mut job, &mut model, Timestamp(now.0 - random.i64(0..150)), random.u8(..16)).await;
                }
                let changes = random_changes(&mut random);
                let time = Timestamp(now.0 - random.i64(0..20));
                let expected = changes.keys().filter_map(|key| Some((key.clone(), model.remove(key)?))).collect();
                assert_eq!(job.change(&changes, time).await.unwrap(), expected, "seed {seed}");
                model.extend(changes.into_iter().filter_map(|(key, value)| Some((key, (value?, time)))));
            }
            job.seal().await.unwrap();
            assert_eq!(job.manifest.keys(), model.len() as u64, "seed {seed}");

            match random.u8(..20) {
                0 => {
                    (job.manifest, model) = committed.clone();
                    let _ = fs::remove_dir_all(job.volume(random.usize(..3)));
                    job.start(random.usize(1..4)).await.unwrap();
                }
                1 => job.start(random.usize(1..4)).await.unwrap(),
                2 => while job.owners[0].2.fetch_next().await {},
                3..6 => assert_eq!(job.contents().await.unwrap(), model, "seed {seed}"),
                _ => {
                    committed = (job.manifest.clone(), model.clone());
                    job.sweep();
                }
            }
        }
        assert!(job.compacted_bytes > 0);
    }
}

fn numbered(numbers: impl Iterator<Item = u32>, value: Option<&[u8]>) -> BTreeMap<Vec<u8>, Option<Vec<u8>>> {
    numbers.map(|number| ([&[1][..], &number.to_le_bytes()].concat(), value.map(<[u8]>::to_vec))).collect()
}

#[tokio::test]
async fn the_files_stay_few_and_within_three_times_the_live_state_at_a_bounded_cost() {
    const KEYS: u32 = 20_000;
    let mut random = Rng::with_seed(1);
    let mut job = Job::new(2_400_000).await;
    job.start(2).await.unwrap();
    let mut changed_bytes = 0;
    for batch in 0..520 {
        let changes = match batch {
            ..100 => numbered(batch * 200..(batch + 1) * 200, Some(&[7; 40])),
            100..500 => numbered((0..200).map(|_| random.u32(..KEYS)), Some(&[8; 40])),
            _ => numbered((batch - 500) * 950..(batch - 499) * 950, None),
        };
        changed_bytes += changes.len() as u64 * 65;
        job.change(&changes, Timestamp(1 << 41)).await.unwrap();
        job.seal().await.unwrap();
        let Manifest { runs, .. } = &job.manifest;
        let (stored, live) = (job.manifest.stored_bytes(), job.manifest.live_bytes());
        assert!(stored <= 3 * live && runs.len() <= 70, "batch {batch}: {stored} for {live} in {} runs", runs.len());
    }
    assert!(job.compacted_bytes <= 5 * changed_bytes, "{} for {changed_bytes}", job.compacted_bytes);

    job.change(&numbered(0..KEYS, None), Timestamp(0)).await.unwrap();
    job.seal().await.unwrap();
    assert!(job.manifest.is_empty());
}

async fn filled() -> (Job, Model) {
    let mut job = Job::new(4_000_000).await;
    for first in [0, 1_000] {
        job.change(&numbered(first..first + 1_000, Some(b"value")), Timestamp(0)).await.unwrap();
        job.seal().await.unwrap();
    }
    let contents = job.contents().await.unwrap();
    assert_eq!((contents.len(), job.manifest.runs.len()), (2_000, 2));
    (job, contents)
}

const DAMAGES: [fn(&mut Vec<u8>); 4] = [
    |file| file[100] ^= 1,
    |file| *file.last_mut().unwrap() ^= 1,
    |file| file.truncate(file.len() / 2),
    |file| file.clear(),
];

fn damage(file: &PathBuf, damage: fn(&mut Vec<u8>)) -> Vec<u8> {
    let whole = fs::read(file).unwrap();
    let mut damaged = whole.clone();
    damage(&mut damaged);
    fs::write(file, damaged).unwrap();
    whole
}

#[tokio::test]
async fn a_reader_with_its_copies_fetches_nothing_and_a_damaged_copy_is_fetched_again() {
    let (mut job, contents) = filled().await;
    job.start(1).await.unwrap();
    assert_eq!(job.contents().await.unwrap(), contents);
    assert!(!job.owners[0].2.fetch_next().await && job.owners[0].2.take_fetched_bytes() == 0);
    let copy = job.volume(0).join(&job.manifest.runs[0].file);
    for how in DAMAGES {
        let whole = damage(&copy, how);
        job.start(1).await.unwrap();
        assert_eq!(job.contents().await.unwrap(), contents);
        assert!(job.owners[0].2.fetch_next().await);
        assert_eq!(fs::read(&copy).unwrap(), whole);
    }
}

#[tokio::test]
async fn a_damaged_run_in_the_checkpoint_is_named_and_can_be_given_up() {
    let (mut job, contents) = filled().await;
    let name = job.manifest.runs[0].file.clone();
    let file = job.folder.path().join(&name);
    fs::remove_dir_all(job.volume(0)).unwrap();
    for how in DAMAGES {
        let whole = damage(&file, how);
        let error = async {
            job.start(1).await?;
            job.contents().await
        }
        .await
        .unwrap_err();
        assert!(error.kind() == ErrorKind::DataLoss && error.to_string().contains(&name), "{error}");
        fs::write(&file, whole).unwrap();
    }
    job.start(1).await.unwrap();
    assert_eq!(job.contents().await.unwrap(), contents);

    // No lookup need reach it.
    damage(&file, DAMAGES[0]);
    while job.owners[0].2.fetch_next().await {}
    assert!(job.seal().await.unwrap_err().to_string().contains(&name));

    fs::write(job.folder.path().join(name + ".skip"), "").unwrap();
    job.start(2).await.unwrap();
    job.seal().await.unwrap();
    assert_eq!((job.manifest.keys(), job.contents().await.unwrap().len()), (1_000, 1_000));
}
