//! Decides when a job has drained, or has read and shown all that there is.

use super::Epoch;
use crate::driver::{Driver, Stop};

/// How long a job that has read its sources to their end waits for a window.
const LAST_WINDOW_MS: i64 = 60_000;

impl Epoch {
    /// Whether every record that has been taken is processed.
    pub(super) fn is_quiet(&self, driver: &Driver) -> bool {
        self.is_idle() && !driver.roster.any_stopping() && self.feeds.iter().all(|feed| feed.waiting.is_empty())
    }

    pub(super) fn is_read_to_end(&self, driver: &Driver) -> bool {
        let mut sources = driver.sources.iter().zip(&self.feeds);
        self.commits.has_listed_log() && sources.all(|(source, feed)| source.is_read_to_end(feed))
    }

    /// Whether every row has been in a window, or will not be soon.
    pub(super) fn has_shown_all(&mut self, driver: &Driver, now: i64) -> bool {
        if !driver.job.spec.steps.iter().any(|step| step.window.is_some() || step.event_time().is_some()) {
            return true;
        }
        let has_blocks = self.waiting.iter().flat_map(|batch| &batch.blocks).any(|blocks| !blocks.is_empty());
        if self.running.is_some() || has_blocks || self.feeds.iter().any(|feed| !feed.waiting.is_empty()) {
            return false;
        }
        let latest_ms = now.min(*self.exhausted_ms.get_or_insert(now)) + LAST_WINDOW_MS;
        let Some((first_ms, last_ms)) = driver.pipeline.unshown_ms(&self.memory) else { return true };
        if first_ms > latest_ms {
            let seconds = (last_ms - now) / 1_000;
            tracing::warn!("some rows wait for a window that ends in {seconds} s; they stay in the checkpoint");
        }
        first_ms > latest_ms
    }

    pub(super) fn end(&mut self, driver: &Driver, now: i64) -> Option<Result<(), Stop>> {
        // With a checkpoint, a group's offsets and the clean-up are not worth waiting out an outage for.
        let tidy = self.commits.is_tidy() || driver.job.spec.checkpoint.is_some() && driver.report.has_troubles();
        let settled = self.commits.is_published() && tidy;
        if let Some((failure, _)) = self.failure.take_if(|(_, until_ms)| settled || now >= *until_ms) {
            return Some(Err(Stop::Failed(failure)));
        }
        driver.drain_began_ms.filter(|_| self.failure.is_none())?;
        // Without readers, logged blocks and committed output wait in the checkpoint for the next start.
        let deserted = driver.roster.whole() == 0 && !driver.until_idle && !self.commits.is_behind() && tidy;
        (deserted || settled && self.is_quiet(driver)).then_some(Ok(()))
    }
}
