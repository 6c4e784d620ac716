//! Gives an epoch's readers their partitions and limits, and lets them go.

use super::Epoch;
use crate::driver::{Driver, roster::Intake};

impl Epoch {
    pub(super) fn place_readers(&mut self, driver: &mut Driver, now: i64) {
        for name in driver.roster.admit() {
            tracing::debug!("reader {name} joins epoch {}", self.number);
            for slot in
                driver.roster.readers.get_mut(&name).map(|reader| std::mem::take(&mut reader.slots)).unwrap_or_default()
            {
                driver
                    .sources
                    .iter_mut()
                    .filter(|source| source.name == slot.source)
                    .for_each(|source| source.claim(&name, &slot.partition));
            }
        }
        driver.roster.stop_intake(driver.drain_began_ms.is_some());
        // A reader that is stopping keeps its partitions until its last blocks are in.
        if driver.roster.any_stopping() || self.failure.is_some() {
            return;
        }
        let taking = driver.roster.peers(|_, reader| reader.intake == Intake::Running);
        let taking: Vec<String> = taking.into_iter().map(|peer| peer.reader).collect();
        for (source, feed) in driver.sources.iter_mut().zip(&mut self.feeds).filter(|(source, _)| source.has_receivers)
        {
            match &source.extent {
                Some(extent) if source.replays => feed.add_partitions(extent),
                None => continue,
                _ if !source.replays && now < driver.slots_open_ms => continue,
                _ => {}
            }
            if source.rebalance(feed, &taking, &driver.roster, driver.until_idle) {
                source.publish_limits(&driver.roster, self.open_batch);
            }
        }
    }

    pub(super) fn publish_limits(&self, driver: &mut Driver) {
        for source in driver.sources.iter_mut().filter(|source| source.has_receivers) {
            source.publish_limits(&driver.roster, self.open_batch);
        }
    }

    /// The readers whose buffer is half full.
    pub(super) fn crowded_readers(&self, driver: &Driver) -> Vec<&str> {
        self.held
            .bytes_by_reader()
            .filter(|(_, bytes)| *bytes >= driver.job.spec.readers.buffer_size.0 / 2)
            .map(|(reader, _)| reader)
            .collect()
    }

    pub(super) fn release_readers(&self, driver: &mut Driver, nobody_stays: bool) {
        // The last readers publish what is open before they go.
        let may_be_last = self.is_quiet(driver) && self.commits.is_published();
        let has_receivers = driver.job.spec.has_receivers();
        driver.roster.release(|name, reader| {
            let in_batch = self.running.iter().any(|running| running.peers.iter().any(|peer| peer.reader == name));
            let holds_work = in_batch || self.depends_on(name);
            !reader.is_whole(has_receivers)
                || reader.intake == Intake::Stopped && !holds_work && (!nobody_stays || may_be_last)
        });
    }

    /// Whether the reader holds blocks or output that are not committed, or is publishing.
    pub(super) fn depends_on(&self, reader: &str) -> bool {
        self.held.involves(reader) || self.commits.involves(reader)
    }
}
