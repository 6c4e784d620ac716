//! Shows the records that a source has lost, and those that have none of its columns.

use weir_protocol::{Timestamp, wire::Tally};

use super::Report;

impl Report {
    pub(super) fn source_tally(&self, source: &str, tally: &Tally) {
        self.records_lost(source, tally.lost);
        self.0.metrics.source_unmatched.with_label_values(&[source]).inc_by(tally.unmatched);
        self.0.metrics.unknown_deletes.with_label_values(&[source]).inc_by(tally.unknown_deletes);
        if let Some(fields) = &tally.first_unmatched {
            let message = format!("source {source}: records have none of the schema's columns; one has {fields}");
            self.0.state.lock().errors.note(&message, Timestamp::now());
        }
    }

    pub(in crate::driver) fn records_lost(&self, source: &str, records: u64) {
        self.0.metrics.source_lost.with_label_values(&[source]).inc_by(records);
    }
}
