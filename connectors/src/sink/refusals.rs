//! Logs the records that a destination has refused: one line for each write, however many they are.

use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use parking_lot::Mutex;
use weir_protocol::{Result, wire::PublishRequest};

use super::{PublishError, Published, Sink, SinkContext, SinkReceipt, WritePosition};

/// Those that are not logged yet.
#[derive(Debug, Default)]
pub struct Refusals(Mutex<Option<Summary>>);

#[derive(Debug)]
struct Summary {
    records: u64,
    first_reason: String,
}

impl Refusals {
    pub(crate) fn add(&self, reason: &str) {
        self.0.lock().get_or_insert_with(|| Summary { records: 0, first_reason: reason.to_owned() }).records += 1;
    }
}

/// Wraps every sink, so that none can drop records in silence.
pub(crate) struct Reporting {
    pub sink: Box<dyn Sink>,
    pub context: SinkContext,
}

impl Reporting {
    fn report(&self) {
        let Some(Summary { records, first_reason }) = self.context.refusals.0.lock().take() else { return };
        let noun = if records == 1 { "record" } else { "records" };
        let fate = if self.context.dead_letters.is_some() { "sent to deadLetter" } else { "skipped" };
        let message = format!("rejected {records} {noun}, {fate}; of the first, {first_reason}");
        self.context.warnings.warn(self.context.subject(), records, message);
    }
}

#[async_trait]
impl Sink for Reporting {
    async fn write(&self, rows: SendableRecordBatchStream, position: WritePosition) -> Result<SinkReceipt> {
        let receipt = self.sink.write(rows, position).await;
        self.report();
        receipt
    }

    async fn flush(&self) -> Result<()> {
        let flushed = self.sink.flush().await;
        self.report();
        flushed
    }

    async fn publish(&self, request: &PublishRequest) -> Result<Published, PublishError> {
        let published = self.sink.publish(request).await;
        self.report();
        published
    }
}
