//! Hands rows to a user's program. A chunk is sent again, to a new process, until the program has answered it.

use std::time::Duration;

use async_trait::async_trait;
use datafusion::{common::Result, execution::SendableRecordBatchStream};
use futures::TryStreamExt;
use weir_crds::{ExecSink, SinkFormat};
use weir_protocol::Backoff;

use super::{Outlet, Sink, Turn};
use crate::{
    format::encode,
    plan::Receipt,
    program::{CHUNK_ROWS, Program},
};

pub(super) struct Exec {
    outlet: Outlet,
    program: Program,
}

impl Exec {
    pub fn new(outlet: Outlet, settings: &ExecSink) -> Self {
        Self {
            program: Program::new(format!("sink {}", outlet.name), &settings.command, settings.timeout.0, 32 << 20),
            outlet,
        }
    }
}

#[async_trait]
impl Sink for Exec {
    async fn write(&self, mut rows: SendableRecordBatchStream, _: Turn) -> Result<Receipt> {
        let (mut receipt, mut trouble) = (Receipt::default(), self.outlet.trouble());
        while let Some(batch) = rows.try_next().await? {
            let batch = self.outlet.printable(batch, &mut receipt.rejected)?;
            for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
                let chunk = batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start));
                let lines = encode::lines(
                    &encode::records(SinkFormat::Json, &chunk).map_err(|error| self.outlet.error(error))?,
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
