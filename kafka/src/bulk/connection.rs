//! One blocking connection to a broker, with one request under way at most.

use std::{
    io,
    io::{BufReader, Read, Take, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use bytes::BufMut;
use kafka_protocol::{
    messages::{RequestHeader, SaslAuthenticateRequest, SaslHandshakeRequest},
    protocol::Encodable,
};
use rustls::{ClientConnection, StreamOwned, pki_types::ServerName};

use super::{
    Access,
    codec::{Get, Versioned, check, invalid, text},
};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Brokers and load balancers close a connection that has been idle for some minutes.
pub(super) const LONGEST_IDLE: Duration = Duration::from_secs(180);
/// librdkafka's limit on a response, and on what a batch unpacks to.
pub(super) const MOST_BYTES: usize = 100_000_000;

pub(super) trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

pub(super) type Body<'a> = Take<&'a mut BufReader<Box<dyn Stream>>>;

/// After an error it is of no more use.
pub(super) struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    client_id: String,
    request: Vec<u8>,
    number: i32,
}

impl Connection {
    /// `patience` is the longest silence of the broker.
    pub fn open(access: &Access, address: &str, patience: Duration) -> io::Result<Self> {
        let mut socket = Err(invalid(format!("{address} has no address")));
        for candidate in address.to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        let stream: Box<dyn Stream> = match &access.tls {
            None => Box::new(socket),
            Some(config) => {
                let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                let session = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
                Box::new(StreamOwned::new(session, socket))
            }
        };
        let client_id = access.client_id.clone();
        let mut connection = Self { stream: BufReader::new(stream), client_id, request: Vec::new(), number: 0 };
        if let Some(login) = &access.login {
            let handshake = SaslHandshakeRequest::default().with_mechanism(text(&login.mechanism));
            connection.call(&handshake, |body| check(body.i16()?))?;
            login.run(&mut |message| connection.authenticate(message))?;
        }
        Ok(connection)
    }

    fn authenticate(&mut self, message: &str) -> io::Result<String> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.to_owned().into());
        self.call(&request, |body| {
            check(body.i16()?)?;
            body.string()?;
            Ok(String::from_utf8_lossy(&body.sized()?).into_owned())
        })
    }

    pub fn call<R: Versioned, T>(
        &mut self,
        request: &R,
        read: impl FnOnce(&mut Body<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.send::<R>(|out| request.encode(out, R::VERSION).map_err(io::Error::other))?;
        self.receive(read)
    }

    /// `write` appends all that follows the header.
    pub fn send<R: Versioned>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        self.number = self.number.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY as i16)
            .with_request_api_version(R::VERSION)
            .with_correlation_id(self.number)
            .with_client_id(Some(text(&self.client_id)));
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
            io::ErrorKind::UnexpectedEof => io::Error::other("the connection was closed"),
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
