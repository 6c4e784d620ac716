//! Reads a static table from wherever it lies.

use datafusion::arrow::array::RecordBatch;
use weir_crds::{SourceFormat, Table, TableOrigin, memory::Budgets};
use weir_formats::{avro::container, parquet::Parquet, rows, settings::Settings};
use weir_protocol::{Result, Subject, refused};

use crate::{
    file::{Folder, Found},
    postgres,
    tracker::blocking,
};

/// Decodes the table a batch at a time. It blocks.
pub fn read(table: &Table, budgets: Budgets, mut emit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    let settings = Settings::of_table(table)?;
    let subject = Subject::Table(table.name.clone());
    let folder = match &table.origin {
        TableOrigin::Inline(text) => {
            rows::read_text(std::io::Cursor::new(text.clone()), &settings, emit)?.warn(&subject);
            return Ok(());
        }
        TableOrigin::Postgres(query) => {
            return tokio::runtime::Handle::current().block_on(postgres::read_table(query, &settings.columns, emit));
        }
        TableOrigin::File(files) => Folder::new(files)?,
    };
    for found in files_in(&folder)? {
        let settings = settings.for_file(folder.as_spelled(&found.path));
        let mut read = || -> Result<()> {
            let file = folder.open(&found)?;
            if table.format == Some(SourceFormat::Parquet) {
                let parquet = Parquet::open(file, budgets.pages)?;
                let rows = 0..parquet.rows();
                return parquet.read(rows, &settings)?.try_for_each(|batch| emit(batch?.fit()?));
            }
            let unmatched = match table.format {
                Some(SourceFormat::Avro) => container::read_file(file.reader(0), &settings, &mut emit)?,
                _ => rows::read_text(file.reader(0), &settings, &mut emit)?,
            };
            unmatched.warn(format!("{subject}: {}", found.path));
            Ok(())
        };
        read().map_err(|error| error.within(&found.path))?;
    }
    Ok(())
}

/// Fails unless the table is there. It reads no row.
pub async fn reach(table: &Table) -> Result<()> {
    match &table.origin {
        TableOrigin::Inline(_) => Ok(()),
        TableOrigin::Postgres(query) => postgres::reach_table(query, &Settings::of_table(table)?.columns).await,
        TableOrigin::File(files) => {
            let folder = Folder::new(files)?;
            blocking(move || files_in(&folder).map(drop)).await
        }
    }
}

fn files_in(folder: &Folder) -> Result<Vec<Found>> {
    let found = folder.list()?;
    if found.is_empty() { Err(refused!("its path has no file; put one there, or correct the path")) } else { Ok(found) }
}
