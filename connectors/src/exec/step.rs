//! Maps rows to rows through a user's program.

use std::sync::Arc;

use datafusion::arrow::{
    array::RecordBatch,
    datatypes::{DataType, FieldRef, Schema},
    error::ArrowError,
    ipc::{reader::StreamReader, writer::StreamWriter},
};
use weir_crds::{ExecFormat, ExecStep, SinkFormat, columns, columns::Column};
use weir_formats::{encode, parquet::fit_rows, rows::Rows, types::conform};
use weir_protocol::{Error, Result, Subject, bad_row};

use super::program::{CHUNK_ROWS, Program};

pub struct ProgramStep {
    subject: Subject,
    program: Program,
    format: ExecFormat,
    /// Those that it answers with.
    columns: Vec<Column>,
}

impl ProgramStep {
    /// Starts nothing yet.
    pub fn new(name: &str, settings: &ExecStep, largest_answer: usize) -> Result<Self> {
        let (subject, format) = (Subject::Step(name.to_owned()), settings.format.unwrap_or_default());
        let program = Program::new(subject.clone(), &settings.command, format, settings.timeout.0, largest_answer);
        Ok(Self { subject, program, format, columns: columns::parse(&settings.schema).map_err(Error::refused)? })
    }

    pub async fn map(&self, rows: &RecordBatch, mut emit: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let most = match self.format {
            ExecFormat::Json => CHUNK_ROWS,
            ExecFormat::Arrow => rows.num_rows().max(1),
        };
        for start in (0..rows.num_rows()).step_by(most) {
            let chunk = rows.slice(start, most.min(rows.num_rows() - start));
            let answer = match self.format {
                ExecFormat::Json => self.map_lines(&chunk).await,
                ExecFormat::Arrow => self.map_stream(&chunk).await,
            };
            answer.map_err(|error| error.about(self.subject.clone()))?.into_iter().try_for_each(&mut emit)?;
        }
        Ok(())
    }

    async fn map_lines(&self, chunk: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let answer = self.exchange(&encode::lines(&encode::records(SinkFormat::Json, chunk)?)).await?;
        let mut rows = Rows::json(&self.columns);
        for line in answer.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
            rows.push(line).map_err(|cause| {
                let shown = String::from_utf8_lossy(&line[..line.len().min(80)]);
                bad_row!("its program printed {shown:?}: {cause}; correct it or exec.schema, and log to standard error")
            })?;
        }
        Ok(vec![rows.take()?])
    }

    async fn map_stream(&self, chunk: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let schema = Arc::new(Schema::new(Vec::from_iter(chunk.schema_ref().fields().iter().map(without_views))));
        let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
        writer.write(&conform(chunk, &schema)?)?;
        let answer = self.exchange(&writer.into_inner()?).await?;

        // Arrow's reader panics on some lengths that do not add up.
        let read = || StreamReader::try_new(&answer[..], None)?.collect::<Result<Vec<_>, _>>();
        let read = std::panic::catch_unwind(read).unwrap_or_else(|_| Err(ArrowError::IpcError("it is damaged".into())));
        let batches = read.map_err(|error| bad_row!("its program's answer cannot be read: {error}"))?;
        let fitted = batches.iter().filter(|rows| rows.num_rows() > 0).map(|rows| fit_rows(rows, &self.columns));
        fitted.collect::<Result<_>>().map_err(|cause| cause.within("its program's answer does not fit exec.schema"))
    }

    /// A program that has leaked or been killed deserves one more try. One that fails on the chunk does not.
    async fn exchange(&self, chunk: &[u8]) -> Result<Vec<u8>> {
        match self.program.exchange(chunk).await {
            Ok(answer) => Ok(answer),
            Err(cause) => {
                tracing::warn!("{}: {cause}; starting it again", self.subject);
                self.program.exchange(chunk).await
            }
        }
    }
}

/// Few of pyarrow's functions take views.
fn without_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(without_views(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(without_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
