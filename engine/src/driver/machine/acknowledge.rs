//! Tells the sources how far their records are committed and published.
//!
//! That comes after publishing, and not at the commit, so a job that starts from its Kafka group alone loses nothing.

use std::time::Duration;

use weir_checkpoint::commit::{Progress, Sources};
use weir_crds::JobSpec;

use super::Command;

/// A broker forgets a group's offsets some time after they were last committed, which may be as little as a minute.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(20);

pub(super) struct Acknowledger {
    /// The newest positions that are yet to be sent. They replace older ones, however long a source refuses them.
    waiting: Option<Sources>,
    sent: Sources,
    is_under_way: bool,
    renewed_at: Duration,
    is_renewed_for_end: bool,
}

impl Acknowledger {
    pub fn new(now: Duration) -> Self {
        Self { waiting: None, sent: Sources::new(), is_under_way: false, renewed_at: now, is_renewed_for_end: false }
    }

    pub fn offer(&mut self, sources: Sources) {
        self.waiting = Some(sources);
    }

    /// Positions that have not changed are sent again now and then, and before the job ends, so that they do not expire.
    pub fn start(&mut self, spec: &JobSpec, is_ending: bool, now: Duration) -> Option<Command> {
        if self.is_under_way {
            return None;
        }
        let is_renewal_due = now - self.renewed_at >= RENEWAL_INTERVAL || is_ending && !self.is_renewed_for_end;
        let command = if let Some(sources) = self.waiting.take() {
            let mut changed = by_place(spec, &sources);
            changed.retain(|(source, progress)| self.sent.get(&spec.sources[*source].name) != Some(progress));
            self.sent = sources;
            Command::Acknowledge(changed)
        } else if is_renewal_due {
            self.renewed_at = now;
            self.is_renewed_for_end = is_ending;
            Command::Renew(by_place(spec, &self.sent))
        } else {
            return None;
        };
        self.is_under_way = true;
        Some(command)
    }

    pub fn finish(&mut self) {
        self.is_under_way = false;
    }

    pub fn is_idle(&self) -> bool {
        !self.is_under_way
    }
}

fn by_place(spec: &JobSpec, sources: &Sources) -> Vec<(usize, Progress)> {
    let places = spec.sources.iter().enumerate();
    places.filter_map(|(place, source)| Some((place, sources.get(&source.name)?.clone()))).collect()
}
