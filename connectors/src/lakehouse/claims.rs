//! Notes in the table's folder by which the files of failed attempts are found, without listing the table.
//!
//! An attempt stakes a claim before it writes a file. The winner's claim is settled, which removes it, before any sweep
//! could meet it. So every claim that a sweep finds, up to a sequence that is committed, has lost.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_checkpoint::store::Store;
use weir_protocol::{Error, Result, random_id, unavailable};

/// Both formats' own clean-ups pass over names that begin so.
const FOLDER: &str = "_weir";
/// A loser may be frozen, and upload a file when it thaws. Its claim is kept for this long, by sequences, which
/// follow the clock.
const GRACE_MS: u64 = 3_600_000;

/// Files within the table's folder.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Claim {
    /// Those that the attempt writes.
    pub garbage_if_lost: Vec<String>,
    /// Those that only the history needs which it expires.
    pub garbage_if_won: Vec<String>,
}

/// Those of one writer.
pub(crate) struct Claims {
    store: Arc<dyn Store>,
    folder: String,
    /// Those whose attempts are known to write nothing more.
    ended: Mutex<HashSet<String>>,
}

impl Claims {
    pub fn new(store: Arc<dyn Store>, writer: &str) -> Self {
        Self { store, folder: format!("{FOLDER}/{writer}"), ended: Mutex::default() }
    }

    /// For one attempt. It is safe in a file's name.
    pub fn new_name(sequence: u64) -> String {
        format!("{sequence}-{}", random_id())
    }

    pub fn sequence_of(name: &str) -> Option<u64> {
        name.split_once('-')?.0.parse().ok()
    }

    fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    /// A failure must end the attempt: a request that is repeated could land after its claim has been settled.
    pub async fn stake(&self, name: &str, claim: &Claim) -> Result<()> {
        let contents = serde_json::to_vec(claim).map_err(Error::internal)?;
        let is_new = self.store.create(&self.file(name), contents.into()).await?;
        if is_new { Ok(()) } else { Err(unavailable!("the store has repeated a write")) }
    }

    pub fn end(&self, name: &str) {
        self.ended.lock().insert(self.file(name));
    }

    /// For the winner.
    pub async fn settle(&self, name: &str) -> Result<()> {
        let file = self.file(name);
        let Some(claim) = self.read(&file).await? else { return Ok(()) };
        self.delete(&claim.garbage_if_won).await?;
        self.delete(&[file]).await
    }

    /// The table's marker must have reached `committed`, and the claim in that marker be settled.
    pub async fn sweep(&self, committed: u64) -> Result<()> {
        for file in self.store.list(&self.folder).await? {
            let sequence = file.rsplit('/').next().and_then(Self::sequence_of);
            let Some(sequence) = sequence.filter(|sequence| *sequence <= committed) else { continue };
            self.delete(&self.read(&file).await?.unwrap_or_default().garbage_if_lost).await?;
            if committed - sequence > GRACE_MS || self.ended.lock().contains(&file) {
                self.delete(&[file]).await?;
            }
        }
        Ok(())
    }

    /// One that is damaged names nothing.
    async fn read(&self, file: &str) -> Result<Option<Claim>> {
        Ok(self.store.read(file).await?.map(|json| serde_json::from_slice(&json).unwrap_or_default()))
    }

    async fn delete(&self, files: &[String]) -> Result<()> {
        let is_inside = |file: &&String| file.split('/').all(|part| !["", ".."].contains(&part));
        let files: Vec<String> = files.iter().filter(is_inside).cloned().collect();
        if files.is_empty() { Ok(()) } else { Ok(self.store.delete(&files).await?) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_losers_files_go_and_also_one_that_lands_late() {
        let folder = tempfile::tempdir().unwrap();
        let store = weir_checkpoint::store::open(folder.path().to_str().unwrap(), &Default::default()).unwrap();
        let claims = Claims::new(store.clone(), "w");
        let put = async |name: &str| store.create(&format!("data/{name}"), "rows".into()).await.unwrap();
        for (name, file) in [("5-a", "won"), ("5-b", "lost"), ("7-c", "later")] {
            let garbage_if_won = vec!["data/expired".to_owned()];
            claims.stake(name, &Claim { garbage_if_lost: vec![format!("data/{file}")], garbage_if_won }).await.unwrap();
            put(file).await;
        }
        put("expired").await;
        put("another's").await;
        claims.settle("5-a").await.unwrap();
        for _ in 0..2 {
            claims.sweep(6).await.unwrap();
            assert_eq!(store.list("data").await.unwrap(), ["data/another's", "data/later", "data/won"]);
            put("lost").await;
        }
        claims.sweep(6 + GRACE_MS).await.unwrap();
        assert_eq!(store.list("_weir/w").await.unwrap(), ["_weir/w/7-c"]);
    }
}
