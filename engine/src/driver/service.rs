//! Turns readers' sessions into events for the driver's loop.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;
use tonic::{Request, Response, Status, Streaming, codegen::tokio_stream::wrappers::ReceiverStream};
use weir_protocol::wire::{Hello, ToDriver, ToReader, driver_server, to_driver};

/// A reader that lets this many orders pile up is as good as lost.
const MOST_QUEUED_ORDERS: usize = 4_096;

pub(super) type Orders = mpsc::Sender<Result<ToReader, Status>>;

pub(super) enum SessionCall {
    Opened { session: u64, hello: Hello, orders: Orders },
    Said { session: u64, message: ToDriver },
    Closed { session: u64 },
}

pub(super) struct Sessions {
    pub fingerprint: String,
    pub calls: mpsc::Sender<SessionCall>,
    pub opened: AtomicU64,
}

#[tonic::async_trait]
impl driver_server::Driver for Sessions {
    type JoinStream = ReceiverStream<Result<ToReader, Status>>;

    async fn join(&self, request: Request<Streaming<ToDriver>>) -> Result<Response<Self::JoinStream>, Status> {
        let mut incoming = request.into_inner();
        let Some(ToDriver { message: Some(to_driver::Message::Hello(hello)), .. }) = incoming.message().await? else {
            return Err(Status::invalid_argument("a session begins with a hello"));
        };
        if hello.fingerprint != self.fingerprint {
            return Err(Status::failed_precondition("it runs another version of the job's spec"));
        }
        let session = self.opened.fetch_add(1, Ordering::Relaxed);
        let (orders, queue) = mpsc::channel(MOST_QUEUED_ORDERS);
        let calls = self.calls.clone();
        calls
            .send(SessionCall::Opened { session, hello, orders })
            .await
            .map_err(|_| Status::unavailable("it is stopping"))?;
        tokio::spawn(async move {
            while let Ok(Some(message)) = incoming.message().await {
                if calls.send(SessionCall::Said { session, message }).await.is_err() {
                    return;
                }
            }
            let _ = calls.send(SessionCall::Closed { session }).await;
        });
        Ok(Response::new(ReceiverStream::new(queue)))
    }
}
