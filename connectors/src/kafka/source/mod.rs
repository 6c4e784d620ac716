//! Reads the partitions that the driver assigns, from the offsets that it gives.

mod appender;
mod bulk;
mod direct;
mod librdkafka;
mod reader;
mod recovery;

use std::time::Duration;

use weir_crds::{Job, KafkaSource, Source};
use weir_kafka::positions;
use weir_protocol::{
    Result,
    block::BlockBuilder,
    wire::{Assignment, Span},
};

pub use self::direct::{Direct, Range};
use self::{
    appender::Share,
    reader::{Client, Reader},
};
use crate::source::{Connector, Demand, Flow, ReadError};

/// `Receiver` mode.
pub(super) struct Kafka {
    reader: Reader,
    /// The partition whose turn it is. It keeps that to the end of a batch, so only one batch is unpacked at a time.
    turn: usize,
}

impl Kafka {
    pub(super) fn connect(job: &Job, source: &Source, settings: &KafkaSource, assignment: &Assignment) -> Result<Self> {
        let positions = positions::join(&assignment.partitions, &assignment.leader_epochs);
        let share = Share { positions, ends: assignment.ends.clone(), brokers: assignment.brokers };
        Ok(Self { reader: Reader::new(job, source, settings, &share)?, turn: 0 })
    }
}

impl Connector for Kafka {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        let demand = Demand { records: demand.records.min(self.reader.plan.max_poll_records), ..demand };
        let before = block.records();
        let turn = &mut self.turn;
        let goes_on = |block: &mut BlockBuilder| demand.allows(block.records() - before, block);
        let patience = |block: &BlockBuilder| if block.records() == before { demand.patience } else { Duration::ZERO };
        let read = self.reader.read(|client, appender| {
            let count = appender.partitions.len();
            match client {
                Client::Bulk(bulk) => bulk.hold(appender),
                Client::Librdkafka(librdkafka) => librdkafka.hold(appender)?,
            }
            while goes_on(block) {
                match client {
                    Client::Librdkafka(librdkafka) => {
                        if !librdkafka.take(None, patience(block), appender, block)? {
                            break;
                        }
                    }
                    Client::Bulk(bulk) => {
                        let next = |bulk: &bulk::Bulk| {
                            (*turn..*turn + count).map(|index| index % count).find(|index| bulk.has(*index))
                        };
                        bulk.serve(appender, if next(bulk).is_some() { Duration::ZERO } else { patience(block) })?;
                        let Some(index) = next(bulk) else { break };
                        *turn = index + usize::from(bulk.take(index, appender, block, goes_on)?);
                        if appender.partitions[index].is_paused() {
                            bulk.hold(appender);
                        }
                    }
                }
            }
            Ok(())
        });
        read.map(|()| Flow::Open)
    }

    fn hold(&mut self, partitions: &[String]) {
        let appender = &mut self.reader.appender;
        appender.partitions.iter_mut().for_each(|partition| partition.is_held = false);
        for name in partitions {
            appender.named(name).into_iter().for_each(|index| appender.partitions[index].is_held = true);
        }
    }

    fn take_lost(&mut self) -> u64 {
        self.reader.recovery.take_lost()
    }

    fn take_spans(&mut self) -> Vec<Span> {
        let Reader { client, appender, .. } = &mut self.reader;
        if let Some(Client::Librdkafka(librdkafka)) = client {
            librdkafka.pass_over_gaps(appender);
        }
        appender.partitions.iter_mut().filter_map(|partition| partition.cursor.take_span()).collect()
    }
}
