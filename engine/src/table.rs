//! Static tables. One executor loads a table into files, which every later batch reads, so all see one version.

use datafusion::arrow::array::RecordBatch;
use weir_crds::{SourceFormat, Span, Table, TableOrigin};

use crate::{
    executor::Task,
    files::Folder,
    format::{parquet::Parquet, rows, settings::Settings},
    plan::{Held, KeptFile, Memory, Round},
};

#[derive(Debug)]
pub struct TableStage {
    pub name: String,
    pub refresh: Option<Span>,
}

#[derive(Debug)]
pub struct Loaded {
    at_ms: i64,
    files: Vec<Held>,
}

impl TableStage {
    pub async fn run(&self, round: &mut Round<'_>, memory: &mut Memory) -> Result<(), String> {
        let old = memory.tables.remove(&self.name).filter(|old| round.pieces(&old.files).is_some());
        if let Some(pieces) = old.as_ref().filter(|_| round.firing.is_some()).and_then(|old| round.pieces(&old.files)) {
            round.provide(&self.name, pieces);
            memory.tables.extend(old.map(|old| (self.name.clone(), old)));
            return Ok(());
        }
        let is_fresh =
            |old: &Loaded| self.refresh.is_none_or(|refresh| (round.time_ms - old.at_ms).abs() < refresh.as_millis());
        let loaded = match old {
            Some(old) if is_fresh(&old) => old,
            old => match (self.load(round).await, old) {
                (Ok(files), old) => {
                    round.release.extend(old.into_iter().flat_map(|old| old.files).map(|held| held.kept.file));
                    Loaded { at_ms: round.time_ms, files }
                }
                // A file that is being replaced is no reason to stop.
                (Err(failure), Some(old)) => {
                    tracing::warn!("{failure}; its old rows stay until the next refresh");
                    Loaded { at_ms: round.time_ms, ..old }
                }
                (Err(failure), None) => return Err(failure),
            },
        };
        round.provide_files(&self.name, &loaded.files);
        memory.tables.insert(self.name.clone(), loaded);
        Ok(())
    }

    async fn load(&self, round: &Round<'_>) -> Result<Vec<Held>, String> {
        let peer = &round.peers()[self.name.len() % round.peers().len()];
        let files: Vec<KeptFile> = round.perform(peer, Task::LoadTable(self.name.clone())).await?;
        Ok(files.into_iter().map(|kept| Held { peer: peer.clone(), kept }).collect())
    }
}

/// Decodes the table a batch at a time. It blocks.
pub fn read(table: &Table, mut emit: impl FnMut(RecordBatch) -> Result<(), String>) -> Result<(), String> {
    let (settings, subject) = (Settings::of_table(table)?, format!("table {}", table.name));
    let folder = match &table.origin {
        TableOrigin::Inline(text) => {
            rows::read_text(std::io::Cursor::new(text.clone()), &settings, emit)?.warn(&subject);
            return Ok(());
        }
        TableOrigin::Postgres(query) => {
            return tokio::runtime::Handle::current().block_on(crate::postgres::table::read(
                query,
                &settings.columns,
                emit,
            ));
        }
        TableOrigin::File(files) => Folder::new(files)?,
    };
    let found = folder.list()?;
    if found.is_empty() {
        return Err("its path has no file; put one there, or correct the path".to_owned());
    }
    for found in found {
        let settings = settings.for_file(folder.as_spelled(&found.path));
        let mut read = || -> Result<(), String> {
            let file = folder.open(&found).map_err(|error| error.to_string())?;
            if table.format == Some(SourceFormat::Parquet) {
                let parquet = Parquet::open(file)?;
                let rows = 0..parquet.rows();
                return parquet.read(rows, &settings)?.try_for_each(|batch| emit(batch?));
            }
            rows::read_text(file.reader(0), &settings, &mut emit)?.warn(&format!("{subject}: {}", found.path));
            Ok(())
        };
        read().map_err(|cause| format!("{}: {cause}", found.path))?;
    }
    Ok(())
}
