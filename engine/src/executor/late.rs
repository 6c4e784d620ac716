//! What becomes of the rows that a step with `eventTime` turns away.

use chrono::{DateTime, SecondsFormat};
use datafusion::{
    arrow::array::{Array, RecordBatch},
    common::{Result, exec_err},
};
use weir_crds::OnBadRecord;
use weir_protocol::wire::Tally;

use super::Executor;
use crate::{
    event::{AdmitSpec, admitted},
    format::encode,
    sink::Letter,
};

impl Executor {
    /// `times_ms` are those of `rows`. A row is late, or has no time.
    pub(crate) fn turn_away(&self, spec: &AdmitSpec, rows: &RecordBatch, times_ms: &[Option<i64>]) -> Result<()> {
        let Some(epoch) = self.epoch.borrow().clone().filter(|epoch| epoch.number == spec.epoch) else { return Ok(()) };
        let AdmitSpec { step, column, .. } = spec;
        let show = |ms: i64| {
            DateTime::from_timestamp_millis(ms).unwrap_or_default().to_rfc3339_opts(SecondsFormat::AutoSi, true)
        };
        let cause = |time_ms: &Option<i64>| match time_ms {
            Some(ms) => {
                format!("it is late: `{column}` is {}, and all before {} has run", show(*ms), show(spec.from_ms))
            }
            None => format!("`{column}` is null, or outside the years 1 to 9999"),
        };
        let timeless = times_ms.iter().position(Option::is_none);
        match (&epoch.dead_letters, timeless) {
            (Some(letters), _) => {
                let part = |name| rows.column_by_name(name).map(encode::bytes).transpose();
                let (ids, keys, payloads) = (part("_id")?, part("_key")?, encode::evidence(rows)?);
                for (row, time_ms) in times_ms.iter().enumerate() {
                    let [id, key] =
                        [&ids, &keys].map(|part| Some(part.as_ref().filter(|part| part.is_valid(row))?.value(row)));
                    letters.of_batch.post(Letter {
                        origin: step.clone(),
                        position: id.map(|id| String::from_utf8_lossy(id).into_owned()),
                        error: cause(time_ms),
                        key: key.map(Vec::from),
                        payload: Some(payloads.value(row).to_vec()),
                    })?;
                }
            }
            (None, Some(row)) if self.job.spec.on_bad_record == OnBadRecord::Fail => {
                let shown = encode::evidence(&rows.slice(row, 1))?;
                let shown: String = String::from_utf8_lossy(shown.value(0)).chars().take(200).collect();
                let record = epoch.timeless.lock().get(step).map(|record| format!(", as in {record}"));
                return exec_err!(
                    "step {step}: the row {shown} has no time: {}{}; filter such rows out in an earlier step, or set \
                     deadLetter or onBadRecord: Skip",
                    cause(&None),
                    record.unwrap_or_default()
                );
            }
            _ => {}
        }
        let late = times_ms.iter().flatten().count() as u64;
        let (rejected, first_rejection) = (times_ms.len() as u64 - late, times_ms.first().map(cause));
        epoch.count(spec.batch, &admitted(step), Tally { late, rejected, first_rejection, ..Tally::default() });
        Ok(())
    }
}
