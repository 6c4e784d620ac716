//! Just enough of `google.pubsub.v1.Subscriber` to enforce flow control and request limits, and to break streams.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    net::SocketAddr,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{future::BoxFuture, stream::BoxStream};
use prost::Message;
use tonic::{
    Code, Request, Response, Status, Streaming,
    server::{Grpc, StreamingService, UnaryService},
};
use tonic_prost::ProstCodec;

#[derive(Clone, PartialEq, Message)]
struct Pull {
    #[prost(int32, tag = 5)]
    deadline_seconds: i32,
    #[prost(int64, tag = 7)]
    max_messages: i64,
    #[prost(int64, tag = 8)]
    max_bytes: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Pulled {
    #[prost(message, repeated, tag = 1)]
    messages: Vec<Received>,
}

#[derive(Clone, PartialEq, Message)]
struct Received {
    #[prost(string, tag = 1)]
    ack_id: String,
    #[prost(message, optional, tag = 2)]
    message: Option<Body>,
}

#[derive(Clone, PartialEq, Message)]
struct Body {
    #[prost(string, tag = 1)]
    data: String,
}

/// Both `AcknowledgeRequest` and `ModifyAckDeadlineRequest`.
#[derive(Clone, PartialEq, Message)]
struct Settlement {
    #[prost(string, repeated, tag = 2)]
    acknowledged: Vec<String>,
    #[prost(int32, tag = 3)]
    deadline_seconds: i32,
    #[prost(string, repeated, tag = 4)]
    modified: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mischief {
    None,
    /// Each stream ends after a few responses, with another of the codes that call for a new one.
    Resets,
    FirstStreamHangs,
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub streams: usize,
    pub sent: usize,
    pub extended: usize,
    pub acknowledged: usize,
    pub violations: Vec<String>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<i64>,
    /// By ack id: the stream and the message.
    outstanding: HashMap<String, (usize, i64)>,
    extended: HashSet<String>,
    seen: Seen,
}

#[derive(Clone)]
struct Service(Arc<Mutex<State>>, Mischief);

pub struct Fake {
    pub address: SocketAddr,
    service: Service,
    _runtime: tokio::runtime::Runtime,
}

impl Fake {
    pub fn start(ids: Range<i64>, mischief: Mischief) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let service = Service(Arc::new(Mutex::new(State { waiting: ids.collect(), ..State::default() })), mischief);
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let shared = service.clone();
        let router = axum::Router::new().fallback(move |request: axum::extract::Request| async move {
            match request.uri().path().ends_with("/StreamingPull") {
                true => Grpc::new(ProstCodec::default()).streaming(shared, request).await,
                false => Grpc::new(ProstCodec::default()).unary(shared, request).await,
            }
        });
        let incoming = tonic::transport::server::TcpIncoming::from(listener);
        runtime.spawn(tonic::transport::Server::builder().add_routes(router.into()).serve_with_incoming(incoming));
        Self { address, service, _runtime: runtime }
    }

    pub fn seen(&self) -> Seen {
        self.service.0.lock().unwrap().seen.clone()
    }
}

impl State {
    fn require(&mut self, holds: bool, rule: &str) {
        self.seen.violations.extend((!holds).then(|| rule.to_owned()));
    }

    fn send(&mut self, stream: usize, limit: usize) -> Vec<Received> {
        let room = limit.saturating_sub(self.outstanding.values().filter(|(owner, _)| *owner == stream).count());
        let ids: Vec<i64> = self.waiting.drain(..room.min(700).min(self.waiting.len())).collect();
        let receive = |id: i64| {
            // As long as the service's own.
            let ack_id = format!("{:0200}", self.seen.sent);
            self.seen.sent += 1;
            self.outstanding.insert(ack_id.clone(), (stream, id));
            Received { ack_id, message: Some(Body { data: format!("{{\"id\": {id}}}") }) }
        };
        ids.into_iter().map(receive).collect()
    }
}

impl StreamingService<Pull> for Service {
    type Response = Pulled;
    type ResponseStream = BoxStream<'static, Result<Pulled, Status>>;
    type Future = BoxFuture<'static, Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<Pull>>) -> Self::Future {
        const ENDINGS: [Code; 6] = [
            Code::Unavailable,
            Code::Internal,
            Code::Aborted,
            Code::DeadlineExceeded,
            Code::ResourceExhausted,
            Code::Cancelled,
        ];
        let Self(state, mischief) = self.clone();
        let mut requests = request.into_inner();
        Box::pin(async move {
            let first = requests.message().await?.unwrap_or_default();
            let stream = {
                let mut state = state.lock().unwrap();
                state.require((10..=30).contains(&first.deadline_seconds), "a stream's deadline is from 10 to 30 s");
                state.require(first.max_messages > 0 && first.max_bytes > 0, "flow control is not unlimited");
                state.seen.streams += 1;
                state.seen.streams
            };
            let later = state.clone();
            tokio::spawn(async move {
                while let Ok(Some(request)) = requests.message().await {
                    later
                        .lock()
                        .unwrap()
                        .require(request.max_messages == 0 && request.max_bytes == 0, "limits come only first");
                }
            });
            let limit = first.max_messages as usize;
            let responses = futures::stream::unfold((state, 0), move |(state, count)| async move {
                if mischief == Mischief::Resets && count == 3 {
                    return Some((Err(Status::new(ENDINGS[stream % ENDINGS.len()], "reset")), (state, count)));
                }
                loop {
                    let hangs = mischief == Mischief::FirstStreamHangs && stream == 1;
                    let messages = state.lock().unwrap().send(stream, if hangs { 0 } else { limit });
                    if !messages.is_empty() {
                        return Some((Ok(Pulled { messages }), (state, count + 1)));
                    }
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            });
            Ok(Response::new(Box::pin(responses) as Self::ResponseStream))
        })
    }
}

impl UnaryService<Settlement> for Service {
    type Response = ();
    type Future = std::future::Ready<Result<Response<()>, Status>>;

    fn call(&mut self, request: Request<Settlement>) -> Self::Future {
        let request = request.into_inner();
        let state = &mut *self.0.lock().unwrap();
        state.require(request.encoded_len() <= 512 << 10, "a request holds 512 KiB at most");
        state.require((0..=30).contains(&request.deadline_seconds), "a lease is extended by 30 s at most");
        state.seen.acknowledged += request.acknowledged.iter().filter_map(|id| state.outstanding.remove(id)).count();
        if request.deadline_seconds == 0 {
            state.waiting.extend(request.modified.iter().filter_map(|id| Some(state.outstanding.remove(id)?.1)));
        } else {
            state.extended.extend(request.modified);
            state.seen.extended = state.extended.len();
        }
        std::future::ready(Ok(Response::new(())))
    }
}
