//! A job's checkpoint: the I/O around the commit protocol. Every call waits out a store that is down.

mod snapshots;

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

use arrow_array::RecordBatch;
use bytes::Bytes;
use parking_lot::Mutex;
use weir_crds::Job;
use weir_protocol::{
    Backoff, Error, Result, Subject, Trouble, Troubles, block, data_loss, envelope,
    envelope::{FileDamage, Kind},
    random_id, refused,
};

pub use self::snapshots::Copies;
use self::snapshots::Swept;
use crate::{
    commit::{Baseline, Commit, CommitWrite, Found, Identity, Reply, Request, Sources, Step, StoredCommit, Verdict},
    layout, store,
    store::{Store, StoreError},
    uploads::Uploads,
};

const START_ANEW: &str = "or give the job a new checkpoint path, accepting that it may repeat output";
const DEFAULT_UPLOAD_BYTES: u32 = 16 << 20;

/// What a checkpoint held when a driver opened it.
#[derive(Debug)]
pub struct Loaded {
    /// `None` for a place that has never been used.
    pub commit: Option<Commit>,
    pub has_identity: bool,
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    store: Arc<dyn Store>,
    troubles: Troubles,
    uploads: Arc<Uploads>,
    /// Of the last commit that it has loaded or written.
    baseline: Arc<Mutex<Option<Baseline>>>,
    swept: Arc<Mutex<Option<Swept>>>,
}

impl Checkpoint {
    pub fn new(store: Arc<dyn Store>, troubles: Troubles) -> Self {
        let uploads = Arc::new(Uploads::new(DEFAULT_UPLOAD_BYTES));
        Self { store, troubles, uploads, baseline: Arc::default(), swept: Arc::default() }
    }

    /// A handle whose [writes](Self::write_behind) hold so many bytes at most, and end with it and its clones.
    pub fn with_own_uploads(&self, bytes: u32) -> Self {
        Self { uploads: Arc::new(Uploads::new(bytes)), ..self.clone() }
    }

    /// The job's checkpoint, if it has one. Nothing is read yet.
    pub fn of(job: &Job, troubles: &Troubles) -> Result<Option<Self>> {
        let (Some(location), Some(settings)) = (job.checkpoint_location(), &job.spec.checkpoint) else {
            return Ok(None);
        };
        let store = store::open(&location, &settings.options)
            .map_err(|error| Error::refused(error).about(Subject::Checkpoint))?;
        Ok(Some(Self::new(store, troubles.clone())))
    }

    pub fn locate(&self, file: &str) -> String {
        self.store.locate(file)
    }

    fn trouble(&self) -> Trouble {
        self.troubles.about(Subject::Checkpoint)
    }

    /// Proves that the store honours create-if-absent, on which all fencing rests.
    pub async fn probe(&self) -> Result<()> {
        let probe = [format!("{}/{}", layout::PROBES, random_id())];
        let [file] = &probe;
        let attempt = || async {
            self.store.prepare().await?;
            self.store.create(file, envelope::wrap(Kind::Identity, b"first")).await?;
            let replaced = self.store.create(file, envelope::wrap(Kind::Identity, b"second")).await?;
            let deleted = self.store.delete(&probe).await;
            if replaced { Ok(true) } else { deleted.map(|()| false) }
        };
        let unless_refused = || async {
            match attempt().await {
                Err(error) if !error.refused => Err(error),
                settled => Ok(settled),
            }
        };
        match self.trouble().persist(unless_refused).await {
            Ok(false) => Ok(()),
            Ok(true) => Err(refused!(
                "the store wrote {} twice, so it ignores create-if-absent and cannot keep two drivers \
                 apart; use a store with conditional writes",
                self.locate(file)
            )
            .about(Subject::Checkpoint)),
            Err(error) => Err(Error::refused(error).about(Subject::Checkpoint)),
        }
    }

    /// Reads the newest commit, and checks that it is the named job's.
    pub async fn load(&self, namespace: &str, name: &str) -> Result<Loaded> {
        let loaded = self.load_any().await?;
        match &loaded.commit {
            Some(Commit { identity: owner, number, .. }) if owner.namespace != namespace || owner.name != name => {
                Err(refused!(
                    "{} belongs to the job {}/{}, not to {namespace}/{name}; give this job a checkpoint \
                     path of its own",
                    self.locate(&layout::commit(*number)),
                    owner.namespace,
                    owner.name,
                )
                .about(Subject::Checkpoint))
            }
            _ => Ok(loaded),
        }
    }

    /// Reads the newest commit, whichever job's it is.
    pub async fn load_any(&self) -> Result<Loaded> {
        let mut vanished = None;
        loop {
            // Traces are looked for first: they are written after a commit, so a rival's first one is not missed.
            let has_identity = self.exists(layout::IDENTITY).await;
            let mut trace = has_identity.then(|| layout::IDENTITY.to_owned());
            for folder in [layout::LOG, layout::STAGED, layout::STATE] {
                if trace.is_none() {
                    trace = self.list(folder).await.pop();
                }
            }
            let mut files = self.list(layout::COMMITS).await;
            let Some(number) = files.iter().filter_map(|file| layout::parse_commit(file)).max() else {
                let Some(trace) = trace.or(files.pop()) else { return Ok(Loaded { commit: None, has_identity }) };
                return Err(data_loss!(
                    "the commit in {} is missing, yet {} shows that the place is in use; restore the \
                     commit, {START_ANEW}",
                    self.locate(layout::COMMITS),
                    self.locate(&trace),
                )
                .about(Subject::Checkpoint));
            };
            let file = layout::commit(number);
            let contents = self.trouble().persist(|| self.store.read(&file)).await;
            // A driver that is still running may have replaced it since the listing.
            if contents.is_none() && vanished.replace(number) != Some(number) {
                continue;
            }
            let stored = contents.ok_or(FileDamage::Missing).and_then(|contents| decode_commit(&contents, number));
            let stored = stored.map_err(|damage| self.damage(&file, &damage, START_ANEW))?;
            let mut baseline = None;
            if let Some(file) = stored.baseline.as_ref().map(|named| named.file.clone()) {
                match self.read(&file).await.and_then(|contents| decode_json::<Sources>(Kind::Positions, &contents)) {
                    Ok(sources) => baseline = Some(Baseline { file, sources }),
                    Err(FileDamage::Missing) if vanished.replace(number) != Some(number) => continue,
                    Err(damage) => return Err(self.damage(&file, &damage, START_ANEW)),
                }
            }
            let commit = stored.whole(baseline.as_ref().map(|baseline| baseline.sources.clone()).unwrap_or_default());
            *self.baseline.lock() = baseline;
            return Ok(Loaded { commit: Some(commit), has_identity });
        }
    }

    /// Writes the commit, however long that takes.
    pub async fn commit(&self, commit: &Commit) -> Verdict {
        for snapshot in commit.new_snapshots() {
            self.write_snapshot(snapshot, commit).await;
        }
        let last = self.baseline.lock().clone();
        let last_file = last.as_ref().map(|last| last.file.clone());
        let (stored, baseline) = StoredCommit::of(commit, last);
        let file = baseline.as_ref().map(|baseline| baseline.file.clone());
        if let Some(new) = baseline.as_ref().filter(|_| file != last_file) {
            self.write(&new.file, encode_json(Kind::Positions, 3, &new.sources)).await;
        }
        let verdict = self.write_commit(&stored).await;
        *self.baseline.lock() = baseline;
        if verdict == Verdict::Committed && file != last_file {
            // A later driver has only the baseline of this commit, and those with later numbers.
            let mut old = self.list(layout::BASELINES).await;
            old.retain(|old| layout::parse_baseline(old).is_some_and(|number| number <= commit.number));
            old.retain(|old| Some(old) != file.as_ref());
            self.delete(&old).await;
        }
        verdict
    }

    async fn write_commit(&self, stored: &StoredCommit) -> Verdict {
        let file = layout::commit(stored.commit.number);
        let contents = encode_json(Kind::Commit, stored.version(), stored);
        let mut write = CommitWrite::new(stored.commit.number);
        let mut trouble = self.trouble();
        let mut backoff = Backoff::quick();
        loop {
            let request = match write.step() {
                Step::Ask(request) => request.clone(),
                Step::End(verdict) => {
                    trouble.clear();
                    return *verdict;
                }
            };
            let reply = trouble.watch(self.perform(&request, &file, &contents)).await;
            let reply = reply.unwrap_or_else(|error| {
                trouble.raise(error);
                Reply::Unsure
            });
            if reply == Reply::Unsure {
                tokio::time::sleep(backoff.delay()).await;
            }
            write.answer(reply);
        }
    }

    async fn perform(&self, request: &Request, file: &str, contents: &Bytes) -> Result<Reply, StoreError> {
        Ok(match request {
            Request::Create if self.store.create(file, contents.clone()).await? => Reply::Done,
            Request::Create => Reply::Unsure,
            Request::ReadBack => Reply::Read(match self.store.read(file).await? {
                Some(found) if found == contents => Found::Ours,
                Some(_) => Found::Another,
                None => Found::Nothing,
            }),
            Request::List => {
                let files = self.store.list(layout::COMMITS).await?;
                Reply::Listed(files.iter().filter_map(|file| layout::parse_commit(file)).collect())
            }
            Request::Delete(numbers) => {
                self.store.delete(&numbers.iter().copied().map(layout::commit).collect::<Vec<_>>()).await?;
                Reply::Done
            }
        })
    }

    pub async fn write_identity(&self, identity: &Identity) {
        self.write(layout::IDENTITY, encode_json(Kind::Identity, 1, identity)).await;
    }

    /// Stores a file whose name no other writer uses for other contents.
    pub async fn write(&self, file: &str, contents: Bytes) {
        self.write_with(file, || self.store.create(file, contents.clone())).await;
    }

    /// As [`Self::write`], but the file appears only once a future of `turn` is ready.
    pub async fn write_in_turn<F: Future<Output = ()> + Send>(
        &self,
        file: &str,
        contents: Bytes,
        turn: impl Fn() -> F,
    ) {
        self.write_with(file, || self.store.create_in_turn(file, contents.clone(), Box::pin(turn()))).await;
    }

    async fn write_with<F: Future<Output = Result<bool, StoreError>>>(&self, file: &str, create: impl Fn() -> F) {
        let attempt = || async {
            if create().await? || self.store.exists(file).await? {
                return Ok(());
            }
            let cause = "the store reported a conflict".to_owned();
            Err(StoreError { action: "write", file: self.locate(file), cause, refused: false })
        };
        self.trouble().persist(attempt).await;
    }

    /// As [`Self::write`], beside other work. This handle reads the file at any time, and others after
    /// [`Self::finish_writes`].
    pub async fn write_behind(&self, file: String, contents: Bytes) {
        let bytes = contents.len();
        let writer = Self::new(self.store.clone(), self.troubles.clone());
        self.uploads.start(file.clone(), bytes, async move { writer.write(&file, contents).await }).await;
    }

    pub async fn finish_writes(&self) {
        self.uploads.finish_all().await;
    }

    /// Counts `work` as time in which a batch waited for the store.
    pub async fn timed<T>(&self, work: impl Future<Output = T>) -> T {
        self.uploads.timed(work).await
    }

    /// How long batches have waited for the store since the last call.
    pub fn take_waited(&self) -> Duration {
        self.uploads.take_waited()
    }

    async fn read(&self, file: &str) -> Result<Bytes, FileDamage> {
        self.uploads.finish(file).await;
        self.trouble().persist(|| self.store.read(file)).await.ok_or(FileDamage::Missing)
    }

    /// The file with its header.
    pub async fn read_whole(&self, kind: Kind, file: &str) -> Result<Bytes, FileDamage> {
        let contents = self.read(file).await?;
        envelope::open(kind, &contents).map(|_| contents)
    }

    pub async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Bytes, FileDamage> {
        let read = async {
            self.uploads.finish(file).await;
            self.trouble().persist(|| self.store.read_part(file, range.clone())).await
        };
        let contents = self.timed(read).await.ok_or(FileDamage::Missing)?;
        if contents.len() as u64 != range.end - range.start {
            return Err(FileDamage::Corrupt(format!("it ends before its byte {}", range.end)));
        }
        Ok(contents)
    }

    /// Reads a logged block, a staged part or a file of state. It is empty if the user has given it up.
    pub async fn read_rows(&self, kind: Kind, file: &str) -> Result<Vec<RecordBatch>> {
        let damage = match self.read(file).await.and_then(|contents| block::decode(kind, &contents)) {
            Ok(batches) => return Ok(batches),
            Err(damage) => damage,
        };
        let skip = format!("{file}{}", layout::SKIP_SUFFIX);
        if self.exists(&skip).await {
            tracing::warn!("checkpoint: {} {damage}; its records are given up, as asked", self.locate(file));
            return Ok(Vec::new());
        }
        Err(self.lost(file, &damage))
    }

    /// The error for a damaged file that the user can give up.
    pub fn lost(&self, file: &str, damage: &FileDamage) -> Error {
        let skip = self.locate(&format!("{file}{}", layout::SKIP_SUFFIX));
        self.damage(file, damage, &format!("or give up its records by creating the empty file {skip}"))
    }

    pub async fn given_up_state(&self) -> HashSet<String> {
        let files = self.list(layout::STATE).await;
        files.iter().filter_map(|file| file.strip_suffix(layout::SKIP_SUFFIX)).map(str::to_owned).collect()
    }

    pub async fn exists(&self, file: &str) -> bool {
        self.trouble().persist(|| self.store.exists(file)).await
    }

    pub async fn list(&self, folder: &str) -> Vec<String> {
        self.trouble().persist(|| self.store.list(folder)).await
    }

    /// Deletes what `commit` has made needless, and returns what is left of the log.
    pub async fn sweep(&self, commit: &Commit) -> Vec<String> {
        let mut log = self.list(layout::LOG).await;
        let (pins, have_changed) = self.pins(commit).await;
        let mut garbage = commit.garbage(&log, &pins);
        log.retain(|file| garbage.binary_search(file).is_err());
        for folder in [layout::STAGED, layout::STATE].into_iter().chain(have_changed.then_some(layout::SNAPSHOTS)) {
            garbage.extend(commit.garbage(&self.list(folder).await, &pins));
        }
        self.delete(&garbage).await;
        log
    }

    async fn delete(&self, files: &[String]) {
        if !files.is_empty() {
            self.trouble().persist(|| self.store.delete(files)).await;
        }
    }

    fn damage(&self, file: &str, damage: &FileDamage, last_resort: &str) -> Error {
        let way_out = match damage {
            FileDamage::Newer(_) => "run the newer weir that wrote it".to_owned(),
            _ => format!("restore it from a backup, {last_resort}"),
        };
        data_loss!("{} {damage}; {way_out}", self.locate(file)).about(Subject::Checkpoint)
    }
}

fn encode_json(kind: Kind, version: u32, value: &impl serde::Serialize) -> Bytes {
    envelope::wrap_as(kind, version, &serde_json::to_vec(value).expect("a commit has only string keys"))
}

fn decode_json<T: serde::de::DeserializeOwned>(kind: Kind, contents: &Bytes) -> Result<T, FileDamage> {
    serde_json::from_slice(&envelope::open(kind, contents)?).map_err(|error| FileDamage::Corrupt(error.to_string()))
}

fn decode_commit(contents: &Bytes, number: u64) -> Result<StoredCommit, FileDamage> {
    let stored: StoredCommit = decode_json(Kind::Commit, contents)?;
    if stored.commit.number != number {
        return Err(FileDamage::Corrupt(format!("it holds commit {}", stored.commit.number)));
    }
    Ok(stored)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Its baseline has the files 0 to 1000, of which its commit has forgotten the first, and read on in the second.
    #[tokio::test]
    async fn the_positions_of_version_3_open_whole() {
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/checkpoint-v3-positions");
        let checkpoint = Checkpoint::new(store::open(fixture, &Default::default()).unwrap(), Troubles::default());
        let commit = checkpoint.load("default", "job").await.unwrap().commit.unwrap();
        let offsets = (1..=1_001).map(|file| (format!("s3://b/{file}"), if file == 1 { 9 } else { 5 }));
        assert_eq!(commit.sources["rows"].offsets, offsets.collect());
        assert_eq!(commit.sources["rows"].file_ids, [("s3://b/2".to_owned(), "1:5:2".to_owned())].into());
    }
}
