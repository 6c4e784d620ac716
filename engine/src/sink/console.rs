//! Prints to the executor's standard output.

use std::io::{IsTerminal, Write};

use async_trait::async_trait;
use datafusion::{common::Result, execution::SendableRecordBatchStream};
use futures::TryStreamExt;
use weir_crds::{ConsoleSink, SinkFormat};

use super::{Outlet, Sink, Turn};
use crate::{format::encode, plan::Receipt, terminal};

pub(super) struct Console {
    outlet: Outlet,
    limit: usize,
    /// Without one, rows print as a table.
    format: Option<SinkFormat>,
}

impl Console {
    pub fn new(outlet: Outlet, settings: &ConsoleSink, format: Option<SinkFormat>) -> Self {
        Self { outlet, limit: settings.limit as usize, format }
    }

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
        printed.map_err(|error| self.outlet.error(format_args!("cannot write to standard output: {error}")))
    }
}

#[async_trait]
impl Sink for Console {
    async fn write(&self, mut rows: SendableRecordBatchStream, turn: Turn) -> Result<Receipt> {
        let (mut count, mut rejected, mut shown) = (0, 0, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            let batch = self.outlet.printable(batch, &mut rejected)?;
            match self.format {
                Some(format) => self.print(encode::lines(&encode::records(format, &batch)?)).await?,
                None if count < self.limit => shown.push(batch.slice(0, batch.num_rows().min(self.limit - count))),
                None => {}
            }
            count += batch.num_rows();
        }
        if self.format.is_none() && count > 0 {
            let mut text = format!(
                "{}, batch {}: {count} {}\n",
                self.outlet.name,
                turn.batch,
                if count == 1 { "row" } else { "rows" }
            );
            if !shown.is_empty() {
                text += &format!("{}\n", encode::table(&shown)?);
            }
            self.print(text.into_bytes()).await?;
        }
        Ok(Receipt { written: count as u64, rejected, ..Receipt::default() })
    }
}
