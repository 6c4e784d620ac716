//! An executor's side of `Direct` mode.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_crds::KafkaSource;
use weir_protocol::{Error, Result, Subject, Trouble, block::BlockBuilder};

use super::source::{Direct, Range};
use crate::{
    ranges::{FetchOrder, FetchOutput, Fetched, RangeContext, RangeReader},
    source::ReadError,
};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct KafkaOrder {
    /// All the partitions that the executor has, with those that are to give nothing this time.
    pub ranges: Vec<Range>,
    pub brokers: u32,
    /// About the most to take.
    pub bytes: u64,
}

pub(super) struct KafkaRanges {
    context: RangeContext,
    settings: KafkaSource,
    /// It prefetches between batches. A fetch that fails does not put it back.
    consumer: Mutex<Option<Consumer>>,
}

struct Consumer {
    direct: Direct,
    trouble: Trouble,
}

impl KafkaRanges {
    pub fn new(settings: &KafkaSource, context: RangeContext) -> Self {
        Self { context, settings: settings.clone(), consumer: Mutex::default() }
    }

    fn connect(&self, order: &KafkaOrder) -> Result<Consumer> {
        let RangeContext { job, source, troubles, .. } = &self.context;
        let direct = Direct::connect(job, source, &self.settings, &order.ranges, order.brokers)?;
        Ok(Consumer { direct, trouble: troubles.about(Subject::Source(source.name.clone())) })
    }
}

impl RangeReader for KafkaRanges {
    fn fetch(&self, order: FetchOrder, output: &mut dyn FetchOutput) -> Result<Fetched> {
        let order: KafkaOrder = order.read()?;
        let kept = self.consumer.lock().take();
        let mut consumer = match kept.filter(|consumer| consumer.direct.continues(&order.ranges)) {
            Some(consumer) => consumer,
            None if order.ranges.is_empty() => return Ok(Fetched::default()),
            None => self.connect(&order)?,
        };

        let mut fetched = Fetched::default();
        let mut block = BlockBuilder::default();
        let mut sealed_bytes = 0;
        let mut sealed = Ok(());
        let result = consumer.direct.fetch(&order.ranges, &mut block, |block| {
            let mut goes_on = true;
            if block.bytes() as u64 >= self.context.block_bytes {
                sealed_bytes += block.bytes() as u64;
                sealed = seal(block, &mut fetched, output);
                goes_on = sealed.is_ok() && !self.context.epoch_ended.is_cancelled();
            }
            fetched.held_back = sealed_bytes + block.bytes() as u64 >= order.bytes;
            goes_on && !fetched.held_back
        });
        match result {
            Ok(()) => consumer.trouble.clear(),
            Err(ReadError::Passing(cause)) => consumer.trouble.raise(cause),
            Err(ReadError::Fatal(failure)) => return Err(Error::refused(failure)),
        }
        sealed?;
        seal(&mut block, &mut fetched, output)?;

        for (partition, position) in consumer.direct.positions() {
            fetched.leader_epochs.extend(position.leader_epoch.map(|epoch| (partition.clone(), epoch)));
            fetched.offsets.push((partition, position.offset));
        }
        fetched.lost = consumer.direct.take_lost();
        *self.consumer.lock() = Some(consumer);
        Ok(fetched)
    }
}

fn seal(block: &mut BlockBuilder, fetched: &mut Fetched, output: &mut dyn FetchOutput) -> Result<()> {
    if block.records() == 0 {
        return Ok(());
    }
    fetched.records += block.records() as u64;
    output.decode_block(block.finish()?)
}
