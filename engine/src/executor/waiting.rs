//! Times how long a sink waits for its destination, apart from the query that feeds it and from its own encoding.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use datafusion::{execution::SendableRecordBatchStream, physical_plan::stream::RecordBatchStreamAdapter};
use futures::{StreamExt, stream};
use tokio::time::Instant;

pub(super) async fn timed<F: Future>(
    mut rows: SendableRecordBatchStream,
    write: impl FnOnce(SendableRecordBatchStream) -> F,
) -> (F::Output, Duration) {
    let wants_rows = Arc::new(AtomicBool::new(false));
    let schema = rows.schema();
    let noted = wants_rows.clone();
    let rows = stream::poll_fn(move |context| {
        let next = rows.poll_next_unpin(context);
        noted.store(next.is_pending(), Ordering::Relaxed);
        next
    });
    let mut writing = pin!(write(Box::pin(RecordBatchStreamAdapter::new(schema, rows))));
    let mut waited = Duration::ZERO;
    let mut since = None::<Instant>;
    let output = poll_fn(|context| {
        waited += since.map_or(Duration::ZERO, |since| since.elapsed());
        let progress = writing.as_mut().poll(context);
        since = (!wants_rows.load(Ordering::Relaxed)).then(Instant::now);
        progress
    })
    .await;
    (output, waited)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::{array::RecordBatch, datatypes::Schema};
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_rows_is_not_the_sinks() {
        let rows = stream::iter(0..3).then(async |_| {
            sleep(Duration::from_secs(10)).await;
            Ok(RecordBatch::new_empty(Schema::empty().into()))
        });
        let rows = Box::pin(RecordBatchStreamAdapter::new(Schema::empty().into(), rows));
        let ((), waited) = timed(rows, |rows| rows.for_each(|_| sleep(Duration::from_secs(1)))).await;
        assert_eq!(waited, Duration::from_secs(3));
    }
}
