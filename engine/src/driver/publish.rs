//! Has executors publish committed deliveries, one at a time in each lane.

use std::{collections::BTreeMap, time::Duration};

use tonic::{Response, Status, transport::Channel};
use weir_protocol::{
    Backoff, Troubles,
    commit::{Commit, Ledger},
    wire::{Outcome, PublishRequest, executor_client::ExecutorClient, outcome::Problem},
};

use super::Stop;
use crate::{channels::Channels, plan::Peer};

/// Who was last given leave to use a lane.
#[derive(Debug, Default)]
struct Lease {
    number: u64,
    reader: String,
    busy: bool,
}

pub(super) struct Publisher {
    epoch: u64,
    checkpoint: String,
    channels: Channels,
    troubles: Troubles,
    /// By sink and lane.
    leases: BTreeMap<(String, u32), Lease>,
}

/// One delivery, on its way to one executor.
pub(super) struct Errand {
    request: PublishRequest,
    rows: u64,
    peer: Peer,
    channels: Channels,
    troubles: Troubles,
}

#[derive(Debug)]
pub(super) struct Published {
    pub sink: String,
    pub sequence: u64,
    pub written: u64,
    pub rejected: u64,
    lane: u32,
    lease: u64,
}

impl Publisher {
    pub fn new(commit: &Commit, channels: Channels, troubles: Troubles) -> Self {
        Self {
            epoch: commit.epoch,
            checkpoint: commit.identity.id.clone(),
            channels,
            troubles,
            leases: BTreeMap::new(),
        }
    }

    /// The deliveries that can start now.
    pub fn next(&mut self, ledger: &Ledger, peers: &[Peer]) -> Vec<Errand> {
        let mut errands = Vec::new();
        for (sink, delivery) in ledger.publishable() {
            let lease = self.leases.entry((sink.to_owned(), delivery.lane)).or_default();
            let Some(peer) = peers.iter().cycle().nth(delivery.lane as usize).filter(|_| !lease.busy) else { continue };
            lease.number += u64::from(lease.reader != peer.reader);
            (lease.reader, lease.busy) = (peer.reader.clone(), true);
            let request = PublishRequest {
                epoch: self.epoch,
                checkpoint: self.checkpoint.clone(),
                sink: sink.to_owned(),
                lane: delivery.lane,
                lease: lease.number,
                sequence: delivery.sequence,
                parts: delivery.parts.iter().map(|part| part.file.clone()).collect(),
            };
            let rows = delivery.parts.iter().map(|part| part.rows).sum();
            errands.push(Errand {
                request,
                rows,
                peer: peer.clone(),
                channels: self.channels.clone(),
                troubles: self.troubles.clone(),
            });
        }
        errands
    }

    pub fn finish(&mut self, published: &Published) {
        if let Some(lease) = self.leases.get_mut(&(published.sink.clone(), published.lane)) {
            (lease.number, lease.busy) = (published.lease, false);
        }
    }

    pub fn involves(&self, reader: &str) -> bool {
        self.leases.values().any(|lease| lease.busy && lease.reader == reader)
    }
}

impl Errand {
    pub async fn run(mut self) -> Result<Published, Stop> {
        let mut trouble = self.troubles.about(format!("sink {}", self.request.sink));
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            let request = self.request.clone();
            match call(&self.channels, &self.peer, |mut executor| async move { executor.publish(request).await })
                .await?
            {
                Ok(rejected) => {
                    trouble.clear();
                    let PublishRequest { sink, sequence, lane, lease, .. } = self.request;
                    return Ok(Published {
                        sink,
                        sequence,
                        written: self.rows.saturating_sub(rejected),
                        rejected,
                        lane,
                        lease,
                    });
                }
                // The publisher only asks for a new lease.
                Err(cause) if cause.is_empty() => {}
                Err(cause) => trouble.raise(cause),
            }
            // The outcome is unknown, so the next try fences the lane and reads its marker again.
            self.request.lease += 1;
            tokio::time::sleep(backoff.delay()).await;
        }
    }
}

/// Calls a sink on an executor. The inner result is the records that it skipped, or what is in its way for now.
pub(super) async fn call<F: Future<Output = Result<Response<Outcome>, Status>>>(
    channels: &Channels,
    peer: &Peer,
    call: impl FnOnce(ExecutorClient<Channel>) -> F,
) -> Result<Result<u64, String>, Stop> {
    let lost = |cause: &str| Stop::Lost(format!("the reader {} does not answer: {cause}", peer.reader));
    let executor = channels.executor(&peer.url).map_err(|error| lost(&error.to_string()))?;
    let outcome = call(executor).await.map_err(|status| lost(status.message()))?.into_inner();
    match outcome.problem {
        None => Ok(Ok(outcome.rejected)),
        Some(Problem::Trouble(cause)) => Ok(Err(cause)),
        Some(Problem::Failure(failure)) => Err(Stop::Failed(failure)),
    }
}
