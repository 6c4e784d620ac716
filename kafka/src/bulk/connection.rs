//! One blocking connection to a broker, with one request under way at most.

use std::{
    io,
    io::{BufReader, Read, Take, Write},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::BufMut;
use kafka_protocol::{
    messages::{RequestHeader, SaslAuthenticateRequest, SaslHandshakeRequest},
    protocol::Encodable,
};
use rustls::{ClientConnection, StreamOwned, pki_types::ServerName};

use super::{
    Access,
    codec::{Get, Versioned, text},
    errors::{check, invalid},
};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Brokers and load balancers close a connection that has been idle for some minutes.
pub(super) const LONGEST_IDLE: Duration = Duration::from_secs(180);
/// librdkafka's limit on a response, and on what a batch unpacks to.
pub(super) const MOST_BYTES: usize = 100_000_000;
/// The longest wait for a quota. A broker that asks for more then counts as silent.
const LONGEST_THROTTLE: Duration = Duration::from_secs(300);
/// The part of a session's lifetime after which the client logs in again.
const RENEW_AFTER: f64 = 0.8;

pub(super) trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

pub(super) type Body<'a> = Take<&'a mut BufReader<Box<dyn Stream>>>;

/// After an error it is of no more use.
pub(super) struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    access: Arc<Access>,
    request: Vec<u8>,
    number: i32,
    /// A broker that enforces a quota reads nothing until then (KIP-219).
    muted_until: Option<Instant>,
    /// A broker closes a connection whose login has expired (KIP-368).
    log_in_at: Option<Instant>,
}

impl Connection {
    /// `patience` is the longest silence of the broker.
    pub fn open(access: &Arc<Access>, address: &str, patience: Duration) -> io::Result<Self> {
        let mut socket = Err(invalid(format!("{address} has no address")));
        for candidate in address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        let stream: Box<dyn Stream> = match access.tls()? {
            None => Box::new(socket),
            Some(config) => {
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                let session = ClientConnection::new(config, name).map_err(io::Error::other)?;
                Box::new(StreamOwned::new(session, socket))
            }
        };
        let mut connection = Self {
            stream: BufReader::new(stream),
            access: access.clone(),
            request: Vec::new(),
            number: 0,
            muted_until: None,
            log_in_at: None,
        };
        connection.log_in().map(|()| connection)
    }

    fn log_in(&mut self) -> io::Result<()> {
        let Some(login) = self.access.login()? else { return Ok(()) };
        self.log_in_at = None;
        let began = Instant::now();
        let handshake = SaslHandshakeRequest::default().with_mechanism(text(login.mechanism()));
        self.exchange(&handshake, |body| check(body.i16()?))?;
        let mut lifetime = Duration::ZERO;
        login.run(&mut |message| {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.to_owned().into());
            self.exchange(&request, |body| {
                check(body.i16()?)?;
                let _message = body.string()?;
                let answer = String::from_utf8_lossy(&body.sized()?).into_owned();
                lifetime = Duration::from_millis(body.i64()?.try_into().unwrap_or(0));
                Ok(answer)
            })
        })?;
        self.log_in_at = began.checked_add(lifetime.mul_f64(RENEW_AFTER)).filter(|_| !lifetime.is_zero());
        Ok(())
    }

    /// For a request whose response begins with the time for which the client is throttled. `read` gets the rest.
    pub fn call<R: Versioned, T>(
        &mut self,
        request: &R,
        read: impl FnOnce(&mut Body<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        let (throttle_ms, answer) = self.exchange(request, |body| Ok((body.i32()?, read(body)?)))?;
        self.throttle(throttle_ms);
        Ok(answer)
    }

    pub fn throttle(&mut self, throttle_ms: i32) {
        if let Ok(millis @ 1..) = u64::try_from(throttle_ms) {
            self.muted_until = Some(self.access.note_throttling(Duration::from_millis(millis).min(LONGEST_THROTTLE)));
        }
    }

    fn exchange<R: Versioned, T>(
        &mut self,
        request: &R,
        read: impl FnOnce(&mut Body<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.send::<R>(|out| request.encode(out, R::VERSION).map_err(io::Error::other))?;
        self.receive(read)
    }

    /// `write` appends all that follows the header.
    pub fn send<R: Versioned>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        if let Some(until) = self.muted_until.take() {
            std::thread::sleep(until.saturating_duration_since(Instant::now()));
        }
        if self.log_in_at.is_some_and(|due| Instant::now() >= due) {
            self.log_in()?;
        }
        self.number = self.number.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(R::VERSION)
            .with_correlation_id(self.number)
            .with_client_id(Some(text(&self.access.client_id)));
        let request = &mut self.request;
        request.clear();
        request.put_i32(0);
        header.encode(request, R::header_version(R::VERSION)).map_err(io::Error::other)?;
        write(request)?;
        let length = request.len() as i32 - 4;
        request[..4].copy_from_slice(&length.to_be_bytes());
        self.stream.get_mut().write_all(request).and_then(|()| self.stream.get_mut().flush())
    }

    /// `read` may leave the end of the response unread.
    pub fn receive<T>(&mut self, read: impl FnOnce(&mut Body<'_>) -> io::Result<T>) -> io::Result<T> {
        let length = self.stream.i32().map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                io::Error::new(io::ErrorKind::ConnectionAborted, "the connection was closed")
            }
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => io::Error::other("no answer"),
            _ => error,
        })? as u32;
        let mut body = self.stream.by_ref().take(length.into());
        if length as usize > MOST_BYTES || body.i32()? != self.number {
            return Err(invalid("the answer is too large, or not Kafka's"));
        }
        let answer = read(&mut body)?;
        io::copy(&mut body, &mut io::sink()).map(|_| answer)
    }
}
