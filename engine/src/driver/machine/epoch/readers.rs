//! Gives an epoch's readers their partitions and limits, and lets them go.

use std::time::Duration;

use weir_crds::Intake;

use super::Epoch;
use crate::driver::machine::{Mode, members::IntakeState, shared::Shared};

/// How long a new driver waits for receivers to bring back the connections that they hold, before it hands any out.
const RETURN_TIME: Duration = Duration::from_millis(500);

/// `None` once connections may be handed out.
pub(super) fn until_slots_open(shared: &Shared) -> Option<Duration> {
    (shared.mode == Mode::Pod && shared.now.steady < RETURN_TIME).then(|| RETURN_TIME - shared.now.steady)
}

/// Whether those that stay cannot hold the keyed state. The others then keep theirs until they are replaced, or end.
pub(super) fn needs_leaving_readers(shared: &Shared) -> bool {
    let staying = shared.members.staying().len();
    staying > 0 && !shared.is_draining && shared.state_room.is_short(staying)
}

impl Epoch {
    pub(super) fn place_readers(&mut self, shared: &mut Shared) {
        for (reader, slots) in shared.members.admit(|reader| shared.evictions.is_out(reader, shared.now.steady)) {
            tracing::debug!("reader {reader} joins epoch {}", self.number);
            for slot in slots {
                if let Some(source) = shared.sources.iter_mut().find(|source| source.name == slot.source) {
                    source.claim(&reader, &slot.partition);
                }
            }
        }
        shared.members.stop_intake(shared.is_draining);
        // A reader that is stopping keeps its partitions until its last blocks are in.
        if shared.members.any_stopping() || self.failure.is_some() {
            return;
        }
        let taking = shared.members.peers(|_, reader| reader.intake == IntakeState::Running);
        let taking: Vec<String> = taking.into_iter().map(|peer| peer.reader).collect();
        let are_slots_open = until_slots_open(shared).is_none();
        for (source, progress) in shared.sources.iter_mut().zip(&mut self.progress) {
            let Some(survey) = &source.survey else { continue };
            match source.intake {
                Intake::Partitioned => progress.add_partitions(survey),
                Intake::Slots | Intake::SharedQueue if are_slots_open => {}
                Intake::Slots | Intake::SharedQueue | Intake::Ranged => continue,
            }
            if source.rebalance(progress, &taking, &mut shared.members, shared.mode.stops_at_end()) {
                source.send_limits(&mut shared.members, self.open_batch);
            }
        }
    }

    pub(super) fn send_limits(&self, shared: &mut Shared) {
        for source in shared.sources.iter_mut().filter(|source| source.intake.needs_receiver()) {
            source.send_limits(&mut shared.members, self.open_batch);
        }
    }

    /// The readers whose buffer is half full.
    pub(super) fn crowded_readers(&self, shared: &Shared) -> Vec<&str> {
        let half = shared.job.spec.readers.buffer_size.0 / 2;
        self.buffered.bytes_by_reader().filter(|(_, bytes)| *bytes >= half).map(|(reader, _)| reader).collect()
    }

    pub(super) fn release_readers(&self, shared: &mut Shared) {
        // The last readers publish what is open before they go.
        let may_all_go = self.is_quiet(shared) && self.commits.is_published();
        let may_one_go = (may_all_go || !shared.members.staying().is_empty()) && !needs_leaving_readers(shared);
        shared.members.release(|name, reader| {
            let is_in_batch = self.running.iter().flat_map(|running| &running.peers).any(|peer| peer.reader == name);
            let holds_work = is_in_batch || self.depends_on(name);
            !reader.admitted || reader.intake == IntakeState::Stopped && !holds_work && may_one_go
        });
    }

    /// Whether the reader holds blocks or output that are not committed, or is publishing.
    pub(super) fn depends_on(&self, reader: &str) -> bool {
        self.buffered.involves(reader) || self.commits.involves(reader)
    }
}
