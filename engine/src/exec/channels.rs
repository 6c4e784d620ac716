//! Connections to executors, from the driver and from each other.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion_distributed::{
    ChannelResolver, WorkerChannel,
    grpc::{BoxCloneSyncChannel, create_worker_client},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tonic::{Response, Status, transport::Channel};
use url::Url;
use weir_protocol::{
    Error, JobKey, disconnected,
    wire::{Answer, PlanRequest, TaskRequest, executor_client::ExecutorClient},
};

use super::{Peer, Receipt, task::Call};

/// Readers come and go, so a channel that is not used for this long is closed.
const IDLE: Duration = Duration::from_secs(300);

/// The default is for planning alone, and connects to nothing.
#[derive(Clone, Debug, Default)]
pub struct Channels {
    key: Option<JobKey>,
    open: Arc<Mutex<HashMap<String, (Channel, Instant)>>>,
}

impl Channels {
    pub fn new(key: JobKey) -> Self {
        Self { key: Some(key), open: Arc::default() }
    }

    pub fn executor(&self, url: &str) -> Result<ExecutorClient<Channel>> {
        Ok(ExecutorClient::new(self.channel(url)?).max_decoding_message_size(usize::MAX))
    }

    pub async fn perform<C: Call>(&self, peer: &Peer, epoch: u64, batch: u64, call: C) -> Result<C::Answer, Error> {
        let task = serde_json::to_vec(&call.into()).map_err(Error::internal)?.into();
        read_answer(peer, self.executor(&peer.url)?.perform(TaskRequest { epoch, batch, task }).await)
    }

    pub(super) async fn run(&self, peer: &Peer, request: PlanRequest) -> Result<Vec<Receipt>, Error> {
        read_answer(peer, self.executor(&peer.url)?.run(request).await)
    }

    /// A new process may have taken over an old address.
    pub fn forget_all(&self) {
        self.open.lock().clear();
    }

    fn channel(&self, url: &str) -> Result<Channel> {
        let mut channels = self.open.lock();
        if let Some((channel, used)) = channels.get_mut(url) {
            *used = Instant::now();
            return Ok(channel.clone());
        }
        channels.retain(|_, (_, used)| used.elapsed() < IDLE);
        let key = self.key.as_ref().ok_or_else(|| internal_datafusion_err!("a rehearsal has no executors"))?;
        // These pings are slow, since a busy executor answers late. Its session with the driver tells if it is frozen.
        let channel = key
            .endpoint(url)
            .map_err(|error| DataFusionError::External(error.into()))?
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(60))
            .connect_lazy();
        channels.insert(url.to_owned(), (channel.clone(), Instant::now()));
        Ok(channel)
    }
}

fn read_answer<T: DeserializeOwned>(peer: &Peer, answer: Result<Response<Answer>, Status>) -> Result<T, Error> {
    let answer =
        answer.map_err(|status| disconnected!("a call to reader {} has failed: {}", peer.reader, status.message()))?;
    serde_json::from_slice(&answer.into_inner().result).map_err(Error::internal)?
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(BoxCloneSyncChannel::new(self.channel(url.as_str())?)))
    }
}
