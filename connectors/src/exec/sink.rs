//! Hands rows to a user's program. A chunk is sent again, to a new process, until the program has answered it.

use std::time::Duration;

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use weir_crds::{ExecSink, SinkFormat};
use weir_formats::encode;
use weir_protocol::{Backoff, Result};

use super::program::{CHUNK_ROWS, Program};
use crate::sink::{Sink, SinkContext, SinkReceipt, WritePosition};

pub(super) struct Exec {
    context: SinkContext,
    program: Program,
}

impl Exec {
    pub fn new(context: SinkContext, settings: &ExecSink) -> Self {
        Self {
            program: Program::new(
                context.subject(),
                &settings.command,
                weir_crds::ExecFormat::Json,
                settings.timeout.0,
                32 << 20,
            ),
            context,
        }
    }
}

#[async_trait]
impl Sink for Exec {
    async fn write(&self, mut rows: SendableRecordBatchStream, _: WritePosition) -> Result<SinkReceipt> {
        let mut receipt = SinkReceipt::default();
        let mut trouble = self.context.trouble();
        while let Some(batch) = rows.try_next().await? {
            let batch = self.context.printable(batch, &mut receipt.rejected)?;
            for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
                let chunk = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start));
                let lines = encode::lines(
                    &encode::records(SinkFormat::Json, &chunk).map_err(|error| self.context.error(error))?,
                );
                let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
                while let Err(cause) = trouble.watch(self.program.exchange(&lines)).await {
                    trouble.raise(cause);
                    tokio::time::sleep(backoff.delay()).await;
                }
                trouble.clear();
                receipt.written += chunk.num_rows() as u64;
            }
        }
        Ok(receipt)
    }
}
