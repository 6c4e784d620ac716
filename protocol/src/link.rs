//! A receiver's or executor's session with its driver.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{
    sync::mpsc,
    time::{Instant, Interval, MissedTickBehavior},
};
use tonic::{
    Code, Status, Streaming,
    codegen::tokio_stream::wrappers::ReceiverStream,
    transport::{Endpoint, Error, Server},
};

use crate::{
    JobKey, Trouble, Troubles, chain, clients, process, wire,
    wire::{Epoch, Hello, ToDriver, ToReader, driver_client::DriverClient, to_driver, to_reader},
};

/// Together these notice a frozen peer within 4 s.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const MEMORY_INTERVAL: Duration = Duration::from_secs(5);
/// Pods start in any order, so a driver that is absent for less than this is no news.
const QUIET_WAIT: Duration = Duration::from_secs(10);

/// The driver's side of the sessions.
pub fn server(key: &JobKey) -> Result<Server, Error> {
    Ok(key.server()?.http2_keepalive_interval(Some(PING_INTERVAL)).http2_keepalive_timeout(Some(PING_TIMEOUT)))
}

/// Whether a process is in an epoch of its driver, for its readiness probe.
#[derive(Clone, Debug, Default)]
pub struct Joined(Arc<AtomicBool>);

impl Joined {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    fn set(&self, joined: bool) {
        self.0.store(joined, Ordering::Relaxed);
    }
}

/// Opens sessions, one after another.
pub struct Link {
    endpoint: Endpoint,
    troubles: Troubles,
    trouble: Trouble,
    joined: Joined,
    newest: Epoch,
    attempts: u64,
}

impl Link {
    /// `driver` is `host:port`. The driver is told of everything in `troubles`.
    pub fn new(driver: &str, key: &JobKey, troubles: Troubles, joined: Joined) -> Result<Self, Error> {
        let endpoint = key
            .endpoint(&format!("https://{driver}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true);
        // This one is for the log alone: it is over by the time that a driver could be told.
        let trouble = Troubles::default().about(format!("driver {driver}"));
        Ok(Self { endpoint, troubles, trouble, joined, newest: Epoch::default(), attempts: 0 })
    }

    /// Tries until a driver accepts.
    pub async fn join(&mut self, hello: Hello) -> Session<'_> {
        let began = Instant::now();
        loop {
            if self.attempts > 0 {
                tokio::time::sleep(RECONNECT_DELAY).await;
            }
            self.attempts += 1;
            match self.connect(hello.clone()).await {
                Ok((outgoing, incoming)) => {
                    self.trouble.clear();
                    let mut changes = self.troubles.changes();
                    changes.mark_changed();
                    let mut weighings = tokio::time::interval(MEMORY_INTERVAL);
                    weighings.set_missed_tick_behavior(MissedTickBehavior::Delay);
                    let mut clients = clients::changes();
                    clients.mark_changed();
                    return Session {
                        link: self,
                        outgoing,
                        incoming,
                        changes,
                        clients,
                        weighings,
                        epoch: 0,
                        overflowed: false,
                    };
                }
                Err(status) if status.code() == Code::FailedPrecondition => self.trouble.raise(status.message()),
                Err(status) if began.elapsed() > QUIET_WAIT => self.trouble.raise(status.message()),
                Err(_) => {}
            }
        }
    }

    async fn connect(&self, hello: Hello) -> Result<(mpsc::Sender<ToDriver>, Streaming<ToReader>), Status> {
        // A frozen driver accepts connections, and never ends the handshake.
        let channel = tokio::time::timeout(PING_INTERVAL + PING_TIMEOUT, self.endpoint.connect()).await;
        let channel = channel.map_err(|_| Status::unavailable("it does not answer"))?;
        let channel = channel.map_err(|error| Status::unavailable(chain(&error)))?;
        // A new epoch reports all kept blocks at once.
        let (outgoing, queue) = mpsc::channel(1 << 16);
        let _ = outgoing.try_send(ToDriver { epoch: 0, message: Some(to_driver::Message::Hello(hello)) });
        let incoming = DriverClient::new(channel).join(ReceiverStream::new(queue)).await?;
        Ok((outgoing, incoming.into_inner()))
    }
}

pub struct Session<'a> {
    link: &'a mut Link,
    outgoing: mpsc::Sender<ToDriver>,
    incoming: Streaming<ToReader>,
    changes: tokio::sync::watch::Receiver<std::collections::BTreeMap<u64, String>>,
    clients: tokio::sync::watch::Receiver<clients::Clients>,
    weighings: Interval,
    epoch: u64,
    overflowed: bool,
}

impl Session<'_> {
    /// Tags the message with the session's epoch. A message that cannot be queued ends the session.
    pub fn send(&mut self, message: to_driver::Message) {
        self.overflowed |= self.outgoing.try_send(ToDriver { epoch: self.epoch, message: Some(message) }).is_err();
    }

    /// Whether the driver has begun an epoch in this session.
    pub fn in_epoch(&self) -> bool {
        self.epoch != 0
    }

    /// The driver's next message, or `None` once the session is over. It is safe to cancel.
    pub async fn next(&mut self) -> Option<to_reader::Message> {
        while !self.overflowed {
            tokio::select! {
                Ok(()) = self.changes.changed() => {
                    let messages = self.link.troubles.messages();
                    self.send(to_driver::Message::Troubles(wire::Troubles { messages }));
                }
                Ok(()) = self.clients.changed() => {
                    self.send(to_driver::Message::Clients(wire::Clients { clients: clients::in_use() }));
                }
                _ = self.weighings.tick() => {
                    process::own_bytes().into_iter().for_each(|bytes| self.send(to_driver::Message::MemoryBytes(bytes)));
                    let cpu = process::cpu_time("self").map(|used| used.as_millis() as u64);
                    cpu.into_iter().for_each(|used| self.send(to_driver::Message::CpuMs(used)));
                }
                incoming = self.incoming.message() => {
                    let message = incoming.ok()??.message?;
                    if let to_reader::Message::Epoch(epoch) = &message {
                        self.enter(epoch)?;
                    }
                    return Some(message);
                }
            }
        }
        None
    }

    fn enter(&mut self, epoch: &Epoch) -> Option<()> {
        let newest = &self.link.newest;
        if !epoch.checkpoint.is_empty() && epoch.checkpoint == newest.checkpoint && epoch.epoch < newest.epoch {
            self.link
                .trouble
                .raise("it has been replaced; if its checkpoint was restored from a copy, restart the readers");
            return None;
        }
        self.link.newest = epoch.clone();
        self.link.joined.set(true);
        self.epoch = epoch.epoch;
        Some(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.link.joined.set(false);
    }
}
