//! Prints to the executor's standard output.

pub mod terminal;

use std::{
    io::{IsTerminal, Write},
    sync::OnceLock,
};

use async_trait::async_trait;
use datafusion::{
    arrow::{array::RecordBatch, error::ArrowError},
    execution::SendableRecordBatchStream,
};
use futures::TryStreamExt;
use tokio::sync::mpsc;
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{ConsoleSink, SinkFormat};
use weir_formats::encode;
use weir_protocol::{Result, local};

use crate::{
    kind::SinkKind,
    sink::{Sink, SinkContext, SinkReceipt, WritePosition},
};

static DIVERSION: OnceLock<mpsc::Sender<RecordBatch>> = OnceLock::new();

/// From now on, the rows of this process's console sinks go to the receiver. Once that is dropped, they go nowhere.
pub fn divert_console() -> mpsc::Receiver<RecordBatch> {
    let (sender, receiver) = mpsc::channel(1);
    DIVERSION.get_or_init(|| sender);
    receiver
}

impl SinkKind for ConsoleSink {
    fn open(&self, sink: &weir_crds::Sink, context: SinkContext, _: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Console { context, limit: self.limit as usize, format: sink.format }))
    }

    fn key(&self) -> &[String] {
        &[]
    }

    fn roll_policy(&self, _: &weir_crds::Sink) -> Option<RollPolicy> {
        None
    }

    fn try_encoding(&self, sink: &weir_crds::Sink, row: &RecordBatch) -> Result<(), ArrowError> {
        sink.format.map_or(Ok(()), |format| encode::records(format, row).map(drop))
    }

    /// A table is printed whole.
    fn gathers(&self, sink: &weir_crds::Sink) -> bool {
        sink.format.is_none()
    }
}

struct Console {
    context: SinkContext,
    limit: usize,
    /// Without one, rows print as a table.
    format: Option<SinkFormat>,
}

impl Console {
    /// One locked write, so that the lines of several readers never mix. A full pipe is backpressure.
    async fn print(&self, text: Vec<u8>) -> Result<()> {
        let print = move || {
            let mut out = std::io::stdout().lock();
            out.write_all(&text).and_then(|()| out.flush())
        };
        let printed =
            tokio::task::spawn_blocking(
                || if std::io::stdout().is_terminal() { terminal::above(print) } else { print() },
            );
        let printed = printed.await.unwrap_or_else(|error| Err(std::io::Error::other(error)));
        printed.map_err(|error| self.context.error(local!("cannot write to standard output: {error}")))
    }
}

#[async_trait]
impl Sink for Console {
    async fn write(&self, mut rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt> {
        let mut count = 0;
        let mut rejected = 0;
        let mut shown = Vec::new();
        while let Some(batch) = rows.try_next().await? {
            let batch = self.context.printable(batch, &mut rejected)?;
            match self.format {
                _ if let Some(diversion) = DIVERSION.get() => drop(diversion.send(batch.clone()).await),
                Some(format) => self.print(encode::lines(&encode::records(format, &batch)?)).await?,
                None if count < self.limit => shown.push(batch.slice(0, batch.num_rows().min(self.limit - count))),
                None => {}
            }
            count += batch.num_rows();
        }
        if self.format.is_none() && count > 0 {
            let mut text = format!(
                "{}, batch {}: {count} {}\n",
                self.context.name,
                position.batch,
                if count == 1 { "row" } else { "rows" }
            );
            if !shown.is_empty() {
                text += &format!("{}\n", encode::table(&shown)?);
            }
            self.print(text.into_bytes()).await?;
        }
        Ok(SinkReceipt { written: count as u64, rejected, ..SinkReceipt::default() })
    }
}
