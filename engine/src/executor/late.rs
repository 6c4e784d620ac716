//! What becomes of the rows that a step with `eventTime` turns away.

use datafusion::arrow::array::{Array, RecordBatch};
use weir_connectors::sink::Letter;
use weir_crds::OnBadRecord;
use weir_formats::encode;
use weir_protocol::{Result, Subject, Timestamp, bad_row, wire::Tally};

use super::Executor;
use crate::exec::AdmitSpec;

impl Executor {
    /// `times` are those of `rows`. A row is late, or has no time.
    pub(super) fn reject_untimely(
        &self,
        spec: &AdmitSpec,
        rows: &RecordBatch,
        times: &[Option<Timestamp>],
    ) -> Result<()> {
        let Some(epoch) = self.epoch.borrow().clone().filter(|epoch| epoch.number == spec.epoch) else { return Ok(()) };
        let AdmitSpec { step, column, .. } = spec;
        let cause = |time: &Option<Timestamp>| match time {
            Some(time) => format!("it is late: `{column}` is {time}, and all before {} has run", spec.admission.from),
            None => format!("`{column}` is null, or outside the years 1 to 9999"),
        };
        let timeless = times.iter().position(Option::is_none);
        match (&epoch.dead_letters, timeless) {
            (Some(letters), _) => {
                let part = |name| rows.column_by_name(name).map(encode::bytes).transpose();
                let ids = part("_id")?;
                let keys = part("_key")?;
                let payloads = encode::evidence(rows)?;
                for (row, time) in times.iter().enumerate() {
                    let [id, key] =
                        [&ids, &keys].map(|part| Some(part.as_ref().filter(|part| part.is_valid(row))?.value(row)));
                    letters.of_batch.post(Letter {
                        origin: step.clone(),
                        position: id.map(|id| String::from_utf8_lossy(id).into_owned()),
                        error: cause(time),
                        key: key.map(Vec::from),
                        payload: Some(payloads.value(row).to_vec()),
                    })?;
                }
            }
            (None, Some(row)) if self.job.spec.on_bad_record == OnBadRecord::Fail => {
                let shown = encode::evidence(&rows.slice(row, 1))?;
                let shown: String = String::from_utf8_lossy(shown.value(0)).chars().take(200).collect();
                let record = epoch.timeless.lock().get(step).map(|record| format!(", as in {record}"));
                let way_out = if spec.takes_late_rows { "give it one with coalesce" } else { "filter such rows out" };
                return Err(bad_row!(
                    "the row {shown} has no time: {}{}; {way_out} in an earlier step, or set \
                     deadLetter or onBadRecord: Skip",
                    cause(&None),
                    record.unwrap_or_default()
                )
                .about(Subject::Step(step.clone())));
            }
            _ => {}
        }
        let late = times.iter().flatten().count() as u64;
        let rejected = times.len() as u64 - late;
        let first_rejection = times.first().map(cause);
        epoch.count(spec.batch, step, Tally { late, rejected, first_rejection, ..Tally::default() });
        Ok(())
    }
}
