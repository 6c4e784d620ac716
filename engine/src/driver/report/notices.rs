//! Tells of what is no error, and yet changes a job's results.

use weir_protocol::{Millis, Timestamp};

use super::Report;

impl Report {
    pub(in crate::driver) fn completed(&self, is_completed: bool) {
        if !std::mem::replace(&mut self.0.state.lock().is_completed, is_completed) && is_completed {
            tracing::info!("the backfill is complete: every source has reached its endAt, and all output is written");
        }
    }

    pub(in crate::driver) fn readers_for_state(&self, readers: usize) {
        self.0.metrics.state_readers.set(readers as f64);
        self.0.state.lock().readers_for_state = readers;
    }

    pub(in crate::driver) fn state_shortage(&self, shortage: Option<&str>) {
        let mut state = self.0.state.lock();
        if state.state_shortage.as_deref() != shortage {
            shortage.inspect(|shortage| tracing::warn!("batches wait: {shortage}"));
            state.state_shortage = shortage.map(str::to_owned);
        }
    }

    /// These sources began at their group's offsets when the checkpoint was new.
    pub(in crate::driver) fn begun_midway(&self, sources: &[String]) {
        if sources.is_empty() {
            return;
        }
        let message = format!(
            "the checkpoint began with empty state, but the source {} began at its group's offsets, so windows and state \
             lack the records before those; go back to the earlier checkpoint.path if there is one, or replay with reset: \
             {{id: NEW, startFrom: Earliest, state: Drop}}",
            sources.join(" and ")
        );
        self.warn(&message);
        self.0.state.lock().state_incomplete = Some(message);
    }

    pub(in crate::driver) fn state_dropped(&self, steps: &[String]) {
        if steps.is_empty() {
            return;
        }
        let message = format!("the job has no step `{}` any more, so its state is dropped", steps.join("` or `"));
        self.warn(&message);
        self.0.state.lock().state_dropped = Some(message);
    }

    pub(in crate::driver) fn restored(&self, note: String) {
        self.warn(&note);
        self.0.state.lock().restored = Some(note);
    }

    pub(in crate::driver) fn turned_back(&self, by: Millis) {
        self.warn(&format!(
            "the clock is {} behind the last batch's time, so batch time goes back to it, with the rows that windows hold",
            by
        ));
        let mut state = self.0.state.lock();
        state.batches.clear();
        state.sources.values_mut().for_each(|figures| figures.throttled_at = None);
    }

    fn warn(&self, message: &str) {
        tracing::warn!("{message}");
        self.0.state.lock().errors.note(message, Timestamp::now());
    }
}
