//! What a process is retrying: named once in its log, and in the job's status for as long as it lasts.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use tokio::sync::watch;

use crate::Backoff;

/// Silence for this long is a trouble too.
const PATIENCE: Duration = Duration::from_secs(5);

/// All the troubles of one process.
#[derive(Clone, Debug, Default)]
pub struct Troubles(watch::Sender<BTreeMap<u64, String>>);

impl Troubles {
    /// A place for the troubles of one activity, which `subject` names.
    pub fn about(&self, subject: impl std::fmt::Display) -> Trouble {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Trouble {
            all: self.clone(),
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            subject: subject.to_string(),
            raised: false,
        }
    }

    pub fn messages(&self) -> Vec<String> {
        self.0.borrow().values().cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn changes(&self) -> watch::Receiver<BTreeMap<u64, String>> {
        self.0.subscribe()
    }
}

/// Clears itself when dropped, so that cancelled work leaves no stale message.
#[derive(Debug)]
pub struct Trouble {
    all: Troubles,
    id: u64,
    subject: String,
    raised: bool,
}

impl Trouble {
    pub fn raise(&mut self, cause: impl std::fmt::Display) {
        let message = format!("{}: {cause}", self.subject);
        self.raised = true;
        self.all.0.send_if_modified(|all| {
            if !all.values().any(|known| *known == message) {
                tracing::warn!("{message}; retrying");
            }
            all.insert(self.id, message.clone()) != Some(message)
        });
    }

    pub fn clear(&mut self) {
        if self.withdraw() {
            tracing::info!("{}: working again", self.subject);
        }
    }

    fn withdraw(&mut self) -> bool {
        std::mem::take(&mut self.raised) && self.all.0.send_if_modified(|all| all.remove(&self.id).is_some())
    }

    /// Awaits `work`, and raises the trouble if that takes long.
    pub async fn watch<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.watch_unless(work, || false).await
    }

    /// Likewise, but not while the delay `is_expected`.
    pub async fn watch_unless<T>(&mut self, work: impl Future<Output = T>, is_expected: impl Fn() -> bool) -> T {
        let mut work = pin!(work);
        loop {
            match tokio::time::timeout(PATIENCE, &mut work).await {
                Ok(result) => return result,
                Err(_) if is_expected() => {}
                Err(_) => break,
            }
        }
        if !self.raised {
            self.raise(format_args!("no answer for {} s", PATIENCE.as_secs()));
        }
        work.await
    }

    /// Tries until `attempt` succeeds.
    pub async fn persist<T, E, F>(&mut self, mut attempt: impl FnMut() -> F) -> T
    where
        E: std::fmt::Display,
        F: Future<Output = Result<T, E>>,
    {
        let mut backoff = Backoff::quick();
        loop {
            match self.watch(attempt()).await {
                Ok(value) => {
                    self.clear();
                    return value;
                }
                Err(error) => self.raise(error),
            }
            tokio::time::sleep(backoff.delay()).await;
        }
    }
}

impl Drop for Trouble {
    fn drop(&mut self) {
        self.withdraw();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_trouble_lasts_until_an_attempt_succeeds() {
        let troubles = Troubles::default();
        let mut seen = Vec::new();
        let mut trouble = troubles.about("sink out");
        let attempt = || {
            seen.push(troubles.messages());
            std::future::ready(if seen.len() < 3 { Err("refused") } else { Ok(()) })
        };
        trouble.persist(attempt).await;
        assert_eq!(seen, [vec![], vec!["sink out: refused"], vec!["sink out: refused"]]);
        assert!(troubles.messages().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn silence_is_a_trouble_and_cancelled_work_leaves_none() {
        let troubles = Troubles::default();
        let mut trouble = troubles.about("store");
        assert!(tokio::time::timeout(PATIENCE * 2, trouble.watch(std::future::pending::<()>())).await.is_err());
        assert_eq!(troubles.messages(), ["store: no answer for 5 s"]);
        drop(trouble);
        assert!(troubles.messages().is_empty());
    }
}
