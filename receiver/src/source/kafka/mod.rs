//! Reads the partitions that the driver assigns, from the offsets that it gives.

mod direct;
mod reader;

use std::time::Duration;

use weir_crds::{Job, KafkaSource, Source};
use weir_protocol::{
    block::BlockBuilder,
    wire::{Assignment, Span},
};

pub use self::direct::{Direct, Range};
use self::reader::Reader;
use super::{Connector, Cursor, Demand, Flow, ReadError};

/// `Receiver` mode: all partitions share one queue, which bounds memory however many there are.
pub(super) struct Kafka(Reader);

impl Kafka {
    pub(super) fn connect(
        job: &Job,
        source: &Source,
        settings: &KafkaSource,
        assignment: &Assignment,
    ) -> Result<Self, String> {
        let reader = Reader::new(job, source, settings, &assignment.partitions, assignment.brokers)?;
        reader.assign()?;
        Ok(Self(reader))
    }
}

impl Connector for Kafka {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        let (reader, mut taken) = (&mut self.0, 0);
        while demand.allows(taken, block) && taken < reader.plan.max_poll_records {
            let error = match reader.consumer.poll(if taken == 0 { demand.patience } else { Duration::ZERO }) {
                Some(Ok(message)) => reader.taker.take(&message, block).map(|()| None)?,
                Some(Err(error)) => Some(error),
                None => break,
            };
            if let Some(error) = error {
                return reader.recover(&error).map(|()| Flow::Open);
            }
            taken += 1;
        }
        Ok(Flow::Open)
    }

    fn take_spans(&mut self) -> Vec<Span> {
        self.0.pass_over_gaps();
        self.0.taker.cursors().filter_map(Cursor::take_span).collect()
    }
}
