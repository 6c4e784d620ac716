//! Shows each step's watermark, what holds it back, and the rows that the step has turned away.

use std::collections::BTreeMap;

use serde::Serialize;
use weir_protocol::{Timestamp, wire::Tally};

use super::{Report, metrics::set_or_remove};
use crate::{steps::WatermarkReading, time::Standstill};

const LATE: &str = "Late";
const WITHOUT_TIME: &str = "NoEventTime";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Shown {
    step: String,
    #[serde(rename = "timeMs")]
    time: Option<Timestamp>,
    /// A source and a partition.
    holder: Option<(String, String)>,
    late_rows: u64,
}

impl Report {
    pub(in crate::driver) fn watermarks(
        &self,
        readings: &BTreeMap<String, WatermarkReading>,
        tallies: &BTreeMap<String, Tally>,
    ) {
        let metrics = &self.0.metrics;
        let mut state = self.0.state.lock();
        metrics.watermark_holder.reset();
        state.watermarks.clear();
        let held: Vec<String> = readings.iter().filter_map(|(step, reading)| why_held(step, reading)).collect();
        let held = (!held.is_empty()).then(|| held.join("; "));
        if let Some(held) = held.as_ref()
            && state.watermark_held.is_none()
        {
            tracing::info!("{}", self.redact(held));
        }
        state.watermark_held = held;
        for (step, WatermarkReading { watermark, holder, .. }) in readings {
            set_or_remove(&metrics.watermark, step, watermark.map(Timestamp::as_secs_f64));
            if let Some((source, partition)) = holder {
                metrics.watermark_holder.with_label_values(&[step, source, partition]).set(1.0);
            }
            let tally = tallies.get(step).cloned().unwrap_or_default();
            let [late, timeless] =
                [LATE, WITHOUT_TIME].map(|reason| metrics.rejected.with_label_values(&[step, reason]));
            late.inc_by(tally.late);
            timeless.inc_by(tally.rejected);
            if let Some(cause) = &tally.first_rejection {
                let rows = tally.late + tally.rejected;
                state.late_warnings.warn(
                    format_args!("step {step}"),
                    rows,
                    format!("rows turned away: {rows}; for the first, {cause}"),
                );
                state
                    .errors
                    .note(&format!("step {step}: turned rows away that were late or had no time"), Timestamp::now());
            }
            let step = step.clone();
            let holder = holder.clone();
            state.watermarks.push(Shown { step, time: *watermark, holder, late_rows: late.get() });
        }
    }
}

fn why_held(step: &str, reading: &WatermarkReading) -> Option<String> {
    let (source, partition) = reading.holder.as_ref()?;
    let holder = match partition.as_str() {
        "" => format!("the source {source}"),
        partition => format!("the partition {partition} of the source {source}"),
    };
    let cause = match reading.standstill? {
        Standstill::SilentSource => {
            format!("the source {source}, which is silent; set its idleTimeout to let time go on without it")
        }
        Standstill::NeverIdle => format!("{holder}, which is quiet and has idleTimeout: Never"),
        Standstill::FutureRecords => format!("{holder}, whose records are dated in the future"),
    };
    Some(format!("the watermark of the step {step} waits for {cause}"))
}
