//! Pulls a Pub/Sub subscription with Google's client.
//!
//! The client extends a message's lease only once the message has been read from the stream. So a task reads all that
//! the server sends into a queue, the server's flow control bounds that, and the token bucket acts on the queue.

mod rest;
mod revisions;

use crate::{Assumed, Prefetch};
use futures::future::BoxFuture;
use std::{
    collections::VecDeque,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};
use weir_crds::JobSpec;

use google_cloud_auth::{
    credentials,
    credentials::{Credentials, anonymous},
};
use google_cloud_pubsub::{
    client::Subscriber,
    model::Message,
    subscriber::{MessageStream, handler::Handler},
};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::{AbortHandle, JoinSet},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use weir_crds::{Job, PubsubSource, Source, SourceFormat, columns::MessagePart, memory::Budgets};
use weir_protocol::{Backoff, Error, Result, block::BlockBuilder, chain, unavailable};

use self::revisions::Revisions;
use crate::{
    kind::SourceKind,
    source::{Acknowledgement, Connector, Context, Demand, Flow, ReadError, wanted_parts},
    tracker::{Instances, Tracker},
};

/// A dead reader's messages return after this long at most.
const LEASE: Duration = Duration::from_secs(30);
/// What the client and the queue hold for a message that is not acknowledged, beside its bytes.
const MESSAGE_OVERHEAD: usize = 1_000;
/// The client hides the errors that it retries, so silence for this long is looked into.
const QUIET: Duration = Duration::from_secs(3);
/// A stream can hang without an error, so another is opened after this much silence, and then ever more seldom.
const SILENT: Duration = Duration::from_secs(30);
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const MOST_STREAMS: usize = 4;

/// A message's lease, and its share of the memory budget. Dropping it asks for the message to be sent again.
type Lease = (Handler, OwnedSemaphorePermit);

struct Received {
    message: Message,
    /// The Avro schema that it was published under.
    schema: Option<Arc<str>>,
    lease: Lease,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Health {
    #[default]
    Flowing,
    /// The server can be reached, and has sent nothing for a while.
    Idle,
    Failing(String),
}

impl SourceKind for PubsubSource {
    fn reach<'a>(&'a self, _: &'a Job) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let endpoint = self.url(std::env::var("PUBSUB_EMULATOR_HOST").ok().as_deref());
            let found =
                async { rest::Rest::new(&endpoint)?.get(&self.path(), &[], &credentials_for(&endpoint)?).await };
            // The role of a subscriber does not let it look a subscription up, so only "not found" counts against one.
            match found.await.map(|answer| answer.status()) {
                Ok(reqwest::StatusCode::NOT_FOUND) => Err(unavailable!("{endpoint} has no {}; create it", self.path())),
                result => result.map(drop).map_err(|error| error.within(&endpoint)),
            }
        })
    }

    fn prefetch(&self, spec: &JobSpec, name: &str, _: Assumed) -> Option<Prefetch> {
        Some(Prefetch { what: format!("messages of {name}"), bytes: Budgets::of(spec).prefetch })
    }

    fn tracker(&self, _: &Job, _: &Source, _: bool) -> Result<Arc<dyn Tracker>> {
        // Every reader has a connection, so the driver has none to share out.
        Ok(Arc::new(Instances(0)))
    }

    fn connect(&self, context: &Context<'_>) -> Result<Box<dyn Connector>> {
        Ok(Box::new(Pubsub::connect(context, self)?))
    }
}

struct Pubsub {
    queue: mpsc::Receiver<Received>,
    health: Arc<Mutex<Health>>,
    parts: Vec<MessagePart>,
    follows_revisions: bool,
    /// In Protobuf, no bytes are a message whose fields all have their defaults.
    keeps_empty_data: bool,
    until_end: bool,
    is_preview: bool,
    /// Of the messages in the open block. A preview keeps all, so that none comes twice, and gives them back at its end.
    leases: Vec<Lease>,
    _pulling: DropGuard,
}

struct Puller {
    endpoint: String,
    subscription: String,
    budget: usize,
    room: Arc<Semaphore>,
    /// `room` bounds it.
    queue: mpsc::Sender<Received>,
    revisions: Option<Revisions>,
    health: Arc<Mutex<Health>>,
    /// The stream that brought the last message, if any has since the last look.
    heard: Mutex<Option<tokio::task::Id>>,
    shutdown_tasks: TaskTracker,
}

impl Pubsub {
    fn connect(context: &Context<'_>, settings: &PubsubSource) -> Result<Self> {
        let (sender, queue) = mpsc::channel();
        let stop = CancellationToken::new();
        let budget = Budgets::of(&context.job.spec).prefetch as usize;
        let endpoint = settings.url(std::env::var("PUBSUB_EMULATOR_HOST").ok().as_deref());
        let Source { format, avro, .. } = context.source;
        let follows_revisions =
            *format == Some(SourceFormat::Avro) && avro.as_ref().is_some_and(|avro| avro.registry.is_none());
        let keeps_empty_data = *format == Some(SourceFormat::Protobuf);
        let puller = Puller {
            revisions: follows_revisions.then(|| Revisions::new(&endpoint)).transpose()?,
            endpoint,
            subscription: settings.path(),
            budget,
            room: Arc::new(Semaphore::new(budget)),
            queue: sender,
            health: Arc::default(),
            heard: Mutex::default(),
            shutdown_tasks: context.shutdown_tasks.clone(),
        };
        let health = puller.health.clone();
        let parts = wanted_parts(context.job, context.source)?;
        context
            .shutdown_tasks
            .spawn_on(stop.clone().run_until_cancelled_owned(Arc::new(puller).run()), context.runtime);
        let until_end = context.assignment.until_end;
        Ok(Self {
            queue,
            health,
            parts,
            follows_revisions,
            keeps_empty_data,
            until_end,
            is_preview: context.job.is_preview,
            leases: Vec::new(),
            _pulling: stop.drop_guard(),
        })
    }

    fn append(&self, Received { message, schema, .. }: &Received, block: &mut BlockBuilder) -> Result<(), ReadError> {
        // A message of attributes alone is a row of nulls, as a Kafka tombstone is.
        block
            .value(Some(&message.data[..]).filter(|data| self.keeps_empty_data || !data.is_empty()))
            .id(&message.message_id);
        if self.follows_revisions {
            block.schema(schema.as_ref());
        }
        if self.parts.contains(&MessagePart::Key) {
            block.key(Some(message.ordering_key.as_bytes()).filter(|key| !key.is_empty()));
        }
        if self.parts.contains(&MessagePart::Timestamp) {
            block.time(message.publish_time.map(|time| time.seconds() * 1_000 + i64::from(time.nanos()) / 1_000_000));
        }
        if self.parts.contains(&MessagePart::Headers) {
            let mut attributes: Vec<_> =
                message.attributes.iter().map(|(name, value)| (name.as_str(), Some(value.as_bytes()))).collect();
            attributes.sort_unstable();
            block.headers(attributes.into_iter()).map_err(|error| ReadError::Fatal(error.to_string()))?;
        }
        Ok(())
    }
}

impl Connector for Pubsub {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        let mut taken = 0;
        while demand.allows(taken, block)
            && let Ok(received) = self.queue.recv_timeout(if taken == 0 { demand.patience } else { Duration::ZERO })
        {
            self.append(&received, block)?;
            self.leases.push(received.lease);
            taken += 1;
        }
        match &*self.health.lock() {
            Health::Failing(cause) if taken == 0 => Err(ReadError::Passing(cause.clone())),
            Health::Idle if taken == 0 && self.until_end => Ok(Flow::Ended),
            _ => Ok(Flow::Open),
        }
    }

    fn take_acknowledgement(&mut self) -> Option<Acknowledgement> {
        if self.is_preview {
            return None;
        }
        let leases = std::mem::take(&mut self.leases);
        Some(Box::new(move || leases.into_iter().for_each(|(handler, _)| handler.ack())))
    }
}

/// A stream goes on extending and acknowledging its messages after it is dropped. The receiver waits for that.
struct Stream(MessageStream, TaskTracker);

impl Drop for Stream {
    fn drop(&mut self) {
        let token = self.0.shutdown_token();
        self.1.spawn(async move { token.shutdown().await });
    }
}

impl Puller {
    async fn run(self: Arc<Self>) {
        let fresh = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        let mut backoff = fresh;
        loop {
            let began = Instant::now();
            if let Err(cause) = self.listen().await {
                *self.health.lock() = Health::Failing(format!("{} at {}: {cause}", self.subscription, self.endpoint));
            }
            backoff = if began.elapsed() > QUIET { fresh } else { backoff };
            tokio::time::sleep(backoff.delay()).await;
        }
    }

    /// Keeps streams open until one of them ends, or the server is out of reach.
    ///
    /// A stream that hangs looks just like an idle one, so it gets company rather than being cancelled: the emulator
    /// goes on dealing messages to a cancelled stream.
    async fn listen(self: &Arc<Self>) -> Result<()> {
        let credentials = credentials_for(&self.endpoint)?;
        // A stream that is opened during an outage waits ever longer between its tries.
        if matches!(*self.health.lock(), Health::Failing(_)) {
            self.check_reach(&credentials).await?;
        }
        let mut streams = JoinSet::new();
        let mut open = VecDeque::from([streams.spawn(self.clone().pull(credentials.clone()))]);
        let mut busy_at = Instant::now();
        let mut patience = SILENT;
        loop {
            tokio::select! {
                Some(Ok(result)) = streams.join_next() => return result,
                () = tokio::time::sleep(QUIET / 2) => {}
            }
            let heard = self.heard.lock().take();
            // With that much outstanding, the server may only be holding back.
            let is_full = self.room.available_permits() < self.budget / 4 * 3;
            if heard.is_some() || is_full {
                busy_at = Instant::now();
                patience = SILENT;
                // Each stream has an allowance of its own, and there is room for only one.
                let spare = open.iter().filter(|stream| is_full && heard.is_some_and(|id| id != stream.id()));
                spare.for_each(AbortHandle::abort);
            } else if busy_at.elapsed() >= QUIET {
                self.check_reach(&credentials).await?;
                if self.heard.lock().is_none() {
                    *self.health.lock() = Health::Idle;
                }
            }
            open.retain(|stream| !stream.is_finished());
            if busy_at.elapsed() > patience {
                open.push_back(streams.spawn(self.clone().pull(credentials.clone())));
                open.drain(..open.len().saturating_sub(MOST_STREAMS)).for_each(|oldest| oldest.abort());
                busy_at = Instant::now();
                patience = (patience * 2).min(LONGEST_SILENCE);
            }
        }
    }

    /// Reads one stream, on a connection of its own, until it ends for good.
    async fn pull(self: Arc<Self>, credentials: Credentials) -> Result<()> {
        let client =
            Subscriber::builder().with_endpoint(&self.endpoint).with_credentials(credentials.clone()).build().await;
        // The server stops at either limit, so it never sends more than there is room for.
        let pull = client
            .map_err(|error| Error::unavailable(chain(&error)))?
            .subscribe(&self.subscription)
            .set_max_lease_extension(LEASE);
        let pull = pull.set_max_outstanding_bytes((self.budget / 2) as i64);
        let pull = pull.set_max_outstanding_messages((self.budget / 2 / MESSAGE_OVERHEAD) as i64);
        let mut stream = Stream(pull.build(), self.shutdown_tasks.clone());
        while let Some((message, handler)) = stream.0.next().await.transpose().map_err(|error| describe(&error))? {
            let attributes: usize = message.attributes.iter().map(|(name, value)| name.len() + value.len()).sum();
            let weight = (message.data.len() + attributes + MESSAGE_OVERHEAD).min(self.budget);
            *self.heard.lock() = Some(tokio::task::id());
            *self.health.lock() = Health::Flowing;
            let permit = self.room.clone().acquire_many_owned(weight as u32).await.map_err(Error::internal)?;
            let schema = match &self.revisions {
                Some(revisions) => revisions.of(&message, &credentials).await?,
                None => None,
            };
            let _ = self.queue.send(Received { message, schema, lease: (handler, permit) });
        }
        Ok(())
    }

    async fn check_reach(&self, credentials: &Credentials) -> Result<()> {
        let (scheme, host) = self.endpoint.split_once("://").unwrap_or_default();
        let host = host.trim_end_matches('/');
        let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let address =
            if has_port { host.to_owned() } else { format!("{host}:{}", if scheme == "http" { 80 } else { 443 }) };
        let check = async {
            credentials.headers(Default::default()).await.map_err(|error| Error::unavailable(chain(&error)))?;
            let stream = tokio::net::TcpStream::connect(address).await.map_err(Error::unavailable)?;
            // A proxy with nothing behind it accepts a connection, and closes it.
            match tokio::time::timeout(Duration::from_millis(300), stream.peek(&mut [0])).await {
                Ok(Ok(0) | Err(_)) => Err(unavailable!("it closes every connection")),
                _ => Ok(()),
            }
        };
        tokio::time::timeout(QUIET, check).await.unwrap_or_else(|_| Err(unavailable!("no answer")))
    }
}

fn credentials_for(endpoint: &str) -> Result<Credentials> {
    // Google's client panics unless there is a default.
    let _ = weir_protocol::tls_provider().install_default();
    if endpoint.starts_with("http://") {
        return Ok(anonymous::Builder::new().build());
    }
    credentials::Builder::default().build().map_err(|error| Error::unavailable(chain(&error)))
}

fn describe(error: &google_cloud_pubsub::Error) -> Error {
    match error.status() {
        Some(status) => unavailable!("{}: {}", status.code.name(), status.message),
        None => Error::unavailable(chain(error)),
    }
}
