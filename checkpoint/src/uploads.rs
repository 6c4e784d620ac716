//! Files that are being written behind a batch, and the time that batches have waited for the store.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
};

const MOST_AT_ONCE: u32 = 64;

/// Dropping it gives up the writes that are under way.
#[derive(Debug)]
pub(crate) struct Uploads {
    most_bytes: u32,
    room: Arc<Semaphore>,
    /// A name leaves only once its file is durable.
    pending: watch::Sender<HashSet<String>>,
    tasks: Mutex<JoinSet<()>>,
    waits: Mutex<Waits>,
}

#[derive(Debug, Default)]
struct Waits {
    waiters: usize,
    since: Option<Instant>,
    total: Duration,
}

struct Waiting<'a>(&'a Mutex<Waits>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut waits = self.0.lock();
        waits.waiters -= 1;
        if waits.waiters == 0 {
            let waited = waits.since.take().map(|since| since.elapsed());
            waits.total += waited.unwrap_or_default();
        }
    }
}

impl Uploads {
    pub fn new(most_bytes: u32) -> Self {
        Self {
            most_bytes,
            room: Arc::new(Semaphore::new(most_bytes as usize)),
            pending: watch::Sender::default(),
            tasks: Mutex::default(),
            waits: Mutex::default(),
        }
    }

    /// Returns once `write` has begun, which it does when there is room for so many more bytes.
    pub async fn start(&self, file: String, bytes: usize, write: impl Future<Output = ()> + Send + 'static) {
        let cost = bytes.clamp((self.most_bytes / MOST_AT_ONCE) as usize, self.most_bytes as usize) as u32;
        let room = self.timed(self.room.clone().acquire_many_owned(cost)).await;
        self.pending.send_modify(|pending| _ = pending.insert(file.clone()));
        let pending = self.pending.clone();
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(async move {
            write.await;
            pending.send_modify(|pending| _ = pending.remove(&file));
            drop(room);
        });
    }

    pub async fn finish(&self, file: &str) {
        let _ = self.pending.subscribe().wait_for(|pending| !pending.contains(file)).await;
    }

    pub async fn finish_all(&self) {
        self.timed(async { _ = self.pending.subscribe().wait_for(HashSet::is_empty).await }).await;
    }

    /// Waits that overlap count once.
    pub async fn timed<T>(&self, wait: impl Future<Output = T>) -> T {
        {
            let mut waits = self.waits.lock();
            waits.waiters += 1;
            waits.since.get_or_insert_with(Instant::now);
        }
        let _waiting = Waiting(&self.waits);
        wait.await
    }

    pub fn take_waited(&self) -> Duration {
        std::mem::take(&mut self.waits.lock().total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn small_writes_share_a_round_trip_and_large_ones_take_turns() {
        for (bytes, round_trips) in [(1, 1), (500, 5), (5_000, 10)] {
            let uploads = Uploads::new(1_000);
            let began = tokio::time::Instant::now();
            for file in 0..10 {
                uploads
                    .start(file.to_string(), bytes, async { tokio::time::sleep(Duration::from_secs(1)).await })
                    .await;
            }
            uploads.finish_all().await;
            assert_eq!(began.elapsed().as_secs(), round_trips);
        }
    }
}
