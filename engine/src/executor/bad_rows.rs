//! What becomes of the rows that a query fails on.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use datafusion::arrow::array::RecordBatch;
use weir_connectors::sink::Letter;
use weir_crds::Step;
use weir_formats::{Record, encode};
use weir_protocol::{Error, Result, Subject, bad_row, wire::Tally};

use super::{Executor, epoch::Epoch};
use crate::exec::{
    ScanSpec, advice,
    guard::{Attempt, BadRows, Failure, GuardSpec, RowId},
};

/// Letters wait, so that a split is read once for all of its bad rows.
const MOST_WAITING: usize = 16_384;
const SHOWN_LETTERS: usize = 200;
const NO_SINGLE_ROW: &str = "No single row is to blame";
const INCOMPLETE: &str = "a change leaves out a large value that has stayed the same, and its key has no earlier row; set \
    REPLICA IDENTITY FULL on the table";

/// One round's bad rows on one executor.
#[derive(Default)]
pub(super) struct BadRowLog {
    /// By the number of their input. An id of any other input cannot be looked up here.
    pub scans: HashMap<u16, Arc<ScanSpec>>,
    /// By step. A row that fails several times, as in each pair of a join, is one bad record.
    seen: HashMap<String, HashSet<RowId>>,
    waiting: Vec<WaitingLetter>,
}

struct WaitingLetter {
    id: RowId,
    step: String,
    error: String,
}

impl BadRowLog {
    pub fn ids_of(&self, step: &str) -> Vec<RowId> {
        self.seen.get(step).into_iter().flatten().copied().collect()
    }

    fn can_look_up(&self, id: RowId) -> bool {
        self.scans.contains_key(&id.input())
    }
}

impl Executor {
    pub(super) async fn set_rows_aside(&self, epoch: &Epoch, spec: &GuardSpec, bad: BadRows) -> Result<()> {
        let stops = |failure: &Failure| match spec.attempt {
            Attempt::Strict => true,
            Attempt::Search => false,
            Attempt::Final => failure.id.is_none() && !spec.may_drop_unnamed,
        };
        if let Some(row) = bad.failures.iter().position(stops) {
            let error = self.stop_at(epoch, spec, &bad, row).await?;
            return Err(error.about(Subject::Step(spec.step.clone())));
        }

        let (is_first, new) = epoch.with_bad_rows(spec.batch, |log| {
            let is_first = !log.seen.contains_key(&spec.step);
            let mut new = Vec::new();
            for (row, failure) in bad.failures.iter().enumerate() {
                if failure.id.is_some() || spec.attempt == Attempt::Final {
                    let seen = log.seen.entry(spec.step.clone()).or_default();
                    if failure.id.is_none_or(|id| seen.insert(id)) {
                        new.push(row);
                    }
                }
            }
            (is_first, new)
        });
        let mut first_failure = None;
        if is_first && let Some(row) = new.first() {
            let cause = advice::without_way_out(&bad.failures[*row].error);
            first_failure = Some(format!("{cause}. {}", self.name_row(epoch, spec, &bad, *row).await?));
        }
        epoch.count(spec.batch, &spec.step, Tally { failed: new.len() as u64, first_failure, ..Tally::default() });
        self.write_letters(epoch, spec, &bad, new).await
    }

    /// For a source's changes that lack a large value which it has never had.
    pub(super) fn set_changes_aside(
        &self,
        epoch: &Epoch,
        batch: u64,
        source: &str,
        changes: &[RecordBatch],
    ) -> Result<()> {
        let mut tally = Tally { failed: changes.len() as u64, ..Tally::default() };
        let names = &epoch.source(&source.into())?.columns;
        for change in changes {
            let values = names.iter().map(|column| &column.name).zip(change.columns().iter().cloned());
            let row = encode::evidence(&RecordBatch::try_from_iter(values)?)?.value(0).to_vec();
            if !self.job.spec.sets_bad_records_aside() {
                let message =
                    format!("{INCOMPLETE}, and set deadLetter or onBadRecord: Skip. The row is {}", shown(&row));
                return Err(bad_row!("{message}").about(Subject::Source(source.to_owned())));
            }
            tally.first_failure.get_or_insert_with(|| format!("{INCOMPLETE}. The row is {}", shown(&row)));
            if let Some(letters) = &epoch.dead_letters {
                let record = Record { payload: Some(row), ..Record::default() };
                letters.of_batch.post(Letter::new(source, record, INCOMPLETE.to_owned()))?;
            }
        }
        epoch.count(batch, source, tally);
        Ok(())
    }

    async fn write_letters(&self, epoch: &Epoch, spec: &GuardSpec, bad: &BadRows, rows: Vec<usize>) -> Result<()> {
        let Some(letters) = &epoch.dead_letters else { return Ok(()) };
        let mut waiting = 0;
        for row in rows {
            let Failure { id, error } = &bad.failures[row];
            let mut error = advice::without_way_out(error);
            if let Some(id) = *id
                && epoch.with_bad_rows(spec.batch, |log| log.can_look_up(id))
            {
                waiting = epoch.with_bad_rows(spec.batch, |log| {
                    log.waiting.push(WaitingLetter { id, step: spec.step.clone(), error });
                    log.waiting.len()
                });
                continue;
            }
            if id.is_none() && spec.has_results {
                error = format!("{error}. {NO_SINGLE_ROW}: the payload is a result of several");
            }
            let record = Record { payload: Some(as_seen(bad, row)?), ..Record::default() };
            letters.of_batch.post(Letter::new(&spec.step, record, error))?;
        }
        if waiting >= MOST_WAITING { self.post_letters(epoch, spec.batch).await } else { Ok(()) }
    }

    /// Looks up the records of the letters that wait, and posts them.
    pub(super) async fn post_letters(&self, epoch: &Epoch, batch: u64) -> Result<()> {
        let Some(letters) = &epoch.dead_letters else { return Ok(()) };
        let mut waiting = epoch.with_bad_rows(batch, |log| std::mem::take(&mut log.waiting));
        waiting.sort_by_key(|letter| letter.id);
        let split_of = |letter: &WaitingLetter| (letter.id.input(), letter.id.split());
        for of_split in waiting.chunk_by(|one, other| split_of(one) == split_of(other)) {
            let split = self.reread(epoch, batch, of_split[0].id).await?;
            for WaitingLetter { id, step, error } in of_split {
                letters.of_batch.post(Letter::new(step, split.record(id.record())?, error.clone()))?;
            }
        }
        Ok(())
    }

    /// It advises only edits that the step's stored rows can follow.
    async fn stop_at(&self, epoch: &Epoch, spec: &GuardSpec, bad: &BadRows, row: usize) -> Result<Error> {
        let Failure { id, error } = &bad.failures[row];
        let step = self.job.spec.steps.iter().find(|step| step.name == spec.step);
        let stores = step.is_some_and(Step::remembers);
        let is_result = id.is_none() && spec.has_results;
        let is_continuous = step.is_some_and(Step::gives_changes);
        let mut message = match (stores, is_result) {
            _ if is_continuous => format!("{}; an edit of its query has to start over", advice::without_way_out(error)),
            (false, _) => advice::with_way_out(error),
            (true, false) => format!("{}; filter such rows out with WHERE", advice::without_way_out(error)),
            (true, true) => format!(
                "{} (if that changes what the step stores, also rename the step, which starts it with no state)",
                advice::with_way_out(error)
            ),
        };
        if !self.job.spec.sets_bad_records_aside() && (id.is_some() || spec.may_drop_unnamed) {
            message.push_str("; or set deadLetter or onBadRecord: Skip");
        }
        Ok(bad_row!("{message}. {}", self.name_row(epoch, spec, bad, row).await?))
    }

    /// A sentence.
    async fn name_row(&self, epoch: &Epoch, spec: &GuardSpec, bad: &BadRows, row: usize) -> Result<String> {
        let id = bad.failures[row].id;
        if let Some(id) = id
            && epoch.with_bad_rows(spec.batch, |log| log.can_look_up(id))
        {
            let split = self.reread(epoch, spec.batch, id).await?;
            // A record that is no text, such as Avro's, says less than the columns that were decoded from it.
            let text = split.record(id.record())?.payload.filter(|payload| is_text(payload));
            let place = split.place(id.record()).map(|place| format!(" ({place})")).unwrap_or_default();
            return Ok(format!("The row is {}{place}", shown(&text.map_or_else(|| as_seen(bad, row), Ok)?)));
        }
        let row = shown(&as_seen(bad, row)?);
        Ok(if id.is_none() && spec.has_results {
            format!("{NO_SINGLE_ROW}: it is the result {row}")
        } else {
            format!("The row is {row}")
        })
    }
}

/// As JSON, with the columns that the guard had.
fn as_seen(bad: &BadRows, row: usize) -> Result<Vec<u8>> {
    Ok(encode::evidence(&bad.rows.slice(row, 1))?.value(0).to_vec())
}

fn is_text(payload: &[u8]) -> bool {
    str::from_utf8(payload).is_ok_and(|text| !text.contains(|letter: char| letter.is_control() && letter != '\t'))
}

fn shown(row: &[u8]) -> String {
    let row = String::from_utf8_lossy(row);
    match row.char_indices().nth(SHOWN_LETTERS) {
        Some((end, _)) => format!("{}…", &row[..end]),
        None => row.into_owned(),
    }
}
