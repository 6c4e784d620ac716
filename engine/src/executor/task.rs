//! Carries out the driver's tasks.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};
use weir_connectors::{sink::WritePosition, table};
use weir_crds::DEAD_LETTER;
use weir_formats::{encode, rows::Rows};
use weir_protocol::{Result, Subject, envelope::Kind, internal};

use super::{
    Executor,
    epoch::Epoch,
    keep::{Lifetime, RowFileWriter},
};
use crate::exec::{
    KeptFile, Peer, Receipt, Task,
    task::{
        Call, CollectRows, EnterRows, FetchRange, FindCells, FindMatches, FinishWrites, ListBadRows, LoadTable,
        OpenState, PreviewRanges, ReachPeers, ReadState, RunOperator, SealChanges, WriteDeadLetters, WriteState,
    },
};

const REACH_TIMEOUT: Duration = Duration::from_secs(5);

/// Holds each task to its own type of answer.
fn answer<C: Call>(result: Result<C::Answer>, subject: Subject) -> Result<Value> {
    result.map(|answer| json!(answer)).map_err(|error| error.about(subject))
}

impl Executor {
    pub(super) async fn perform(self: &Arc<Self>, epoch: &Arc<Epoch>, batch: u64, task: Task) -> Result<Value> {
        match task {
            Task::FetchRange(task) => {
                let subject = Subject::Source(task.source.clone());
                answer::<FetchRange>(self.fetch(epoch, batch, task).await, subject)
            }
            Task::WriteDeadLetters(WriteDeadLetters { reader, readers }) => {
                self.post_letters(epoch, batch).await?;
                let written =
                    epoch.write_dead_letters(WritePosition { epoch: epoch.number, batch, reader, readers }).await;
                let receipt = written.map(|sink| Receipt { reader: self.reader.clone(), sink, files: Vec::new() });
                answer::<WriteDeadLetters>(receipt, Subject::Sink(DEAD_LETTER.to_owned()))
            }
            Task::ListBadRows(ListBadRows { step }) => {
                let ids = epoch.with_bad_rows(batch, |bad_rows| bad_rows.ids_of(&step));
                answer::<ListBadRows>(Ok(ids), Subject::Step(step))
            }
            Task::LoadTable(LoadTable { table }) => {
                answer::<LoadTable>(self.load_table(epoch, batch, table.clone()).await, Subject::Table(table))
            }
            Task::OpenState(task) => {
                let subject = Subject::Step(task.step.clone());
                answer::<OpenState>(self.open_state(epoch, batch, task).await, subject)
            }
            Task::FinishWrites(FinishWrites) => {
                answer::<FinishWrites>(epoch.finish_writes().await, Subject::Checkpoint)
            }
            Task::ReadState(task) => {
                let subject = Subject::Step(task.step.clone());
                answer::<ReadState>(self.read_state(epoch, batch, task).await, subject)
            }
            Task::WriteState(task) => {
                let subject = Subject::Step(task.step.clone());
                answer::<WriteState>(self.write_state(epoch, batch, task).await, subject)
            }
            Task::FindCells(FindCells { step, splits, cell_length }) => answer::<FindCells>(
                self.cells(epoch, &splits, cell_length).await.map(Vec::from_iter),
                Subject::Step(step),
            ),
            Task::RunOperator(task) => {
                let subject = Subject::Step(task.step.clone());
                answer::<RunOperator>(self.run_operator(epoch, batch, task).await, subject)
            }
            Task::SealChanges(task) => {
                let subject = Subject::Step(task.step.clone());
                answer::<SealChanges>(self.seal_changes(epoch, batch, task).await, subject)
            }
            Task::FindMatches(task) => {
                let subject = Subject::Step(task.step.clone());
                answer::<FindMatches>(self.find_matches(epoch, batch, task).await, subject)
            }
            Task::PreviewRanges(task) => {
                let subject = Subject::Source(task.source.clone());
                answer::<PreviewRanges>(self.preview(epoch, task).await, subject)
            }
            Task::EnterRows(EnterRows { source, rows }) => {
                answer::<EnterRows>(self.enter(epoch, batch, &source, &rows), Subject::Source(source))
            }
            Task::CollectRows(CollectRows { sink, file }) => {
                answer::<CollectRows>(self.collect(epoch, &file), Subject::Sink(sink))
            }
            Task::ReachPeers(ReachPeers { peers }) => {
                let missed = self.unreachable(epoch, batch, &peers).await;
                answer::<ReachPeers>(Ok(missed), Subject::Reader(self.reader.clone()))
            }
        }
    }

    async fn unreachable(&self, epoch: &Epoch, batch: u64, peers: &[Peer]) -> Vec<usize> {
        let others = peers.iter().enumerate().filter(|(_, peer)| peer.reader != self.reader);
        let calls = others.map(|(place, peer)| async move {
            let call = self.channels.perform(peer, epoch.number, batch, ReachPeers { peers: Vec::new() });
            (!matches!(tokio::time::timeout(REACH_TIMEOUT, call).await, Ok(Ok(_)))).then_some(place)
        });
        join_all(calls.collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    async fn load_table(self: &Arc<Self>, epoch: &Arc<Epoch>, batch: u64, name: String) -> Result<Vec<KeptFile>> {
        let executor = self.clone();
        let epoch = epoch.clone();
        let load = move || {
            let Some(settings) = executor.job.spec.tables.iter().find(|table| table.name == name) else {
                return Err(internal!("it is unknown"));
            };
            let mut writer = RowFileWriter::new(&executor, &epoch, batch, Lifetime::Lasting);
            let read = table::read(settings, executor.budgets, |rows| writer.add(rows));
            let files = writer.finish()?;
            if read.is_err() {
                files.iter().for_each(|kept| epoch.free(&kept.file));
            }
            read.map(|()| files)
        };
        tokio::task::spawn_blocking(load).await?
    }

    fn enter(&self, epoch: &Epoch, batch: u64, source: &str, records: &[Value]) -> Result<Vec<KeptFile>> {
        let known = self.job.spec.sources.iter().find(|known| known.name == source);
        let known = known.ok_or_else(|| internal!("it is unknown"))?;
        let mut rows = Rows::of_case(known)?;
        let mut writer = RowFileWriter::new(self, epoch, batch, Lifetime::Lasting);
        for records in records.chunks(weir_formats::BATCH_ROWS) {
            records.iter().try_for_each(|record| rows.push(record.to_string().as_bytes()))?;
            writer.add(rows.take()?)?;
        }
        rows.unmatched.warn(Subject::Source(source.to_owned()));
        writer.finish()
    }

    fn collect(&self, epoch: &Epoch, file: &str) -> Result<Vec<String>> {
        let batches = weir_protocol::block::decode(Kind::Rows, &self.scratch.read(&epoch.local(file))?);
        epoch.free(file);
        let mut lines = Vec::new();
        for batch in batches.map_err(|damage| internal!("{file} {damage}"))? {
            let records = encode::records(weir_crds::SinkFormat::Json, &batch)?;
            lines.extend(records.iter().flatten().map(|record| String::from_utf8_lossy(record).into_owned()));
        }
        Ok(lines)
    }
}
