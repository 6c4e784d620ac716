//! Connects to a TCP server and reads lines. What is not read stays in the kernel, which slows the sender.

use socket2::{SockRef, TcpKeepalive};
use std::{
    io,
    io::{ErrorKind, Read},
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use weir_crds::{Job, SocketSource, Source};
use weir_protocol::{Backoff, Result, block::BlockBuilder};

use super::lines::{Lines, READ_BYTES};
use crate::{
    kind::SourceKind,
    source::{Connector, Context, Demand, Flow, ReadError},
    tracker::{Instances, Tracker},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The source never writes, so only probes show that the server's machine has died. That takes about 30 s.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5)).with_retries(3);

impl SourceKind for SocketSource {
    /// A connection would take records, so only the name is looked up.
    fn reach<'a>(&'a self, _: &'a Job) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            let found = tokio::net::lookup_host(&self.address).await;
            found.map(drop).map_err(|error| weir_protocol::unavailable!("{}: {error}", self.address))
        })
    }

    fn tracker(&self, _: &Job, _: &Source, _: bool) -> Result<Arc<dyn Tracker>> {
        Ok(Arc::new(Instances(self.instances)))
    }

    fn connect(&self, context: &Context<'_>) -> Result<Box<dyn Connector>> {
        Ok(Box::new(Socket::new(&self.address, context.assignment.until_end)))
    }
}

struct Socket {
    address: String,
    until_end: bool,
    stream: Option<TcpStream>,
    lines: Lines,
    connect_at: Instant,
    backoff: Backoff,
}

impl Socket {
    fn new(address: &str, until_end: bool) -> Self {
        let address = address.to_owned();
        let connect_at = Instant::now();
        Self { address, until_end, stream: None, lines: Lines::default(), connect_at, backoff: Backoff::quick() }
    }

    fn connect(&self) -> io::Result<TcpStream> {
        let mut result = Err(io::Error::new(ErrorKind::NotFound, "the name has no address"));
        for address in self.address.to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        let stream = result?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(stream)
    }

    fn receive(&mut self, patience: Duration) -> io::Result<Flow> {
        let Some(stream) = &mut self.stream else {
            match self.connect_at.checked_duration_since(Instant::now()) {
                Some(wait) => std::thread::sleep(wait.min(patience)),
                None => self.stream = Some(self.connect()?),
            }
            return Ok(Flow::Open);
        };
        stream.set_read_timeout(Some(patience.max(Duration::from_millis(1))))?;
        let mut chunk = [0; READ_BYTES];
        match stream.read(&mut chunk) {
            Ok(0) => return Ok(Flow::Ended),
            Ok(length) => {
                self.backoff = Backoff::quick();
                self.lines.push(&chunk[..length]);
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        Ok(Flow::Open)
    }

    fn disconnect(&mut self) {
        self.stream = None;
        self.lines = Lines::default();
        self.connect_at = Instant::now() + self.backoff.delay();
    }
}

impl Connector for Socket {
    fn read(&mut self, block: &mut BlockBuilder, demand: Demand) -> Result<Flow, ReadError> {
        if self.lines.take(block, demand) > 0 {
            return Ok(Flow::Open);
        }
        match self.receive(demand.patience) {
            Ok(Flow::Open) => {
                self.lines.take(block, demand);
                Ok(Flow::Open)
            }
            Ok(Flow::Ended) => {
                self.lines.end();
                self.lines.take(block, demand);
                self.disconnect();
                Ok(if self.until_end { Flow::Ended } else { Flow::Open })
            }
            // Half a line of a broken connection is no record.
            Err(error) => {
                self.disconnect();
                Err(ReadError::Passing(format!("{}: {error}", self.address)))
            }
        }
    }

    fn surrender(&mut self, block: &mut BlockBuilder) {
        self.lines.take(block, Demand::ALL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_probes_a_silent_server() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = Socket::new(&server.local_addr().unwrap().to_string(), false).connect().unwrap();
        let socket = SockRef::from(&stream);
        assert!(socket.keepalive().unwrap());
        assert!(socket.tcp_keepalive_time().unwrap() <= Duration::from_secs(30));
    }
}
