//! A source connector in full, driven as a receiver would drive it: `cargo run --example countdown`.

use std::time::Duration;

use weir_protocol::block::BlockBuilder;
use weir_receiver::source::{Acknowledgement, Connector, Demand, Flow, ReadError};

struct Countdown {
    next: u32,
}

impl Connector for Countdown {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        let mut taken = 0;
        // Taking no more than the demand allows is all that backpressure asks of a connector.
        while self.next > 0 && demand.allows(taken, block) {
            block.value(Some(format!("{{\"left\": {}}}", self.next).as_bytes()));
            (self.next, taken) = (self.next - 1, taken + 1);
        }
        Ok(if self.next == 0 { Flow::Ended } else { Flow::Open })
    }

    fn take_acknowledgement(&mut self) -> Option<Acknowledgement> {
        let next = self.next;
        Some(Box::new(move || println!("all above {next} is safe")))
    }
}

pub fn main() -> Result<(), ReadError> {
    let (mut source, mut flow) = (Countdown { next: 10 }, Flow::Open);
    while flow == Flow::Open {
        let mut block = BlockBuilder::default();
        flow = source.read(&mut block, Demand { records: 4, block_bytes: 1 << 20, patience: Duration::ZERO })?;
        println!("a block of {} records", block.records());
        source.take_acknowledgement().into_iter().for_each(|acknowledge| acknowledge());
    }
    Ok(())
}
