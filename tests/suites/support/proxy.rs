//! A TCP proxy on loopback. It stands in for a Service, and makes a real server fail or stall.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc, Condvar, Mutex, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    Clear,
    /// Connections are cut, and requests never arrive.
    Down,
    /// Requests arrive, and their answers never do, so the client cannot know what took effect.
    AnswersLost,
    /// Everything waits.
    Stalled,
}

/// One request that arrives long after its client has lost the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Straggler {
    None,
    /// It will be the next request that holds this text.
    Wanted(&'static str),
    Held,
    Released,
}

struct State {
    target: SocketAddr,
    weather: Weather,
    delay: Duration,
    straggler: Straggler,
    links: Vec<Weak<Link>>,
    is_closed: bool,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn start(target: SocketAddr) -> Self {
        Self::start_at("127.0.0.1:0".parse().unwrap(), target)
    }

    pub fn start_at(address: SocketAddr, target: SocketAddr) -> Self {
        let listener = super::listen(address);
        let state = State {
            target,
            weather: Weather::Clear,
            delay: Duration::ZERO,
            straggler: Straggler::None,
            links: Vec::new(),
            is_closed: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let proxy = Self { address: listener.local_addr().unwrap(), shared: shared.clone() };
        std::thread::spawn(move || {
            let clients = listener.incoming().flatten().take_while(|_| !shared.state.lock().unwrap().is_closed);
            clients.for_each(|client| shared.connect(client));
        });
        proxy
    }

    /// Cuts the connections that are open. New ones pass.
    pub fn reset(&self) {
        self.shared.change(|state| state.links.drain(..).filter_map(|link| link.upgrade()).for_each(|link| link.cut()));
    }

    /// Connections that are open stay where they are.
    pub fn point_at(&self, target: SocketAddr) {
        self.shared.change(|state| state.target = target);
    }

    pub fn set(&self, weather: Weather) {
        self.shared.change(|state| state.weather = weather);
    }

    /// Has each request of HTTP/1.1 take so much longer.
    pub fn delay_requests(&self, delay: Duration) {
        self.shared.change(|state| state.delay = delay);
    }

    /// Waits for a request that holds `text`, keeps it back, and goes down.
    pub fn hold_back(&self, text: &'static str) {
        self.shared.change(|state| state.straggler = Straggler::Wanted(text));
        wait("a request to hold back", || self.shared.state.lock().unwrap().straggler == Straggler::Held);
    }

    /// Lets that request arrive, and waits for the server's answer to it.
    pub fn release(&self) {
        self.shared.change(|state| state.straggler = Straggler::Released);
        wait("the late request's answer", || self.shared.state.lock().unwrap().straggler == Straggler::None);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.change(|state| state.is_closed = true);
        // This wakes the thread that listens.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_all();
    }

    fn weather(&self) -> Weather {
        self.changed.wait_while(self.state.lock().unwrap(), |state| state.weather == Weather::Stalled).unwrap().weather
    }

    fn connect(self: &Arc<Self>, client: TcpStream) {
        let State { target, weather, .. } = *self.state.lock().unwrap();
        if weather == Weather::Down {
            return;
        }
        let Ok(server) = TcpStream::connect(target) else { return };
        let _ = (client.set_nodelay(true), server.set_nodelay(true));
        let link = Arc::new(Link { shared: self.clone(), client, server, has_straggler: AtomicBool::new(false) });
        self.change(|state| state.links.push(Arc::downgrade(&link)));
        let other = link.clone();
        std::thread::spawn(move || link.pass_requests());
        std::thread::spawn(move || other.pass_answers());
    }

    fn catches(&self, request: &[u8]) -> bool {
        let mut state = self.state.lock().unwrap();
        let Straggler::Wanted(text) = state.straggler else { return false };
        let is_caught = String::from_utf8_lossy(request).contains(text);
        if is_caught {
            state.straggler = Straggler::Held;
            state.weather = Weather::Down;
        }
        is_caught
    }
}

struct Link {
    shared: Arc<Shared>,
    client: TcpStream,
    server: TcpStream,
    has_straggler: AtomicBool,
}

impl Link {
    fn pass_requests(&self) {
        let shared = &self.shared;
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = (&self.client).read(&mut buffer) {
            if shared.catches(&buffer[..length]) {
                self.has_straggler.store(true, SeqCst);
                let _ = self.client.shutdown(Shutdown::Both);
                drop(
                    shared.changed.wait_while(shared.state.lock().unwrap(), |state| state.straggler == Straggler::Held),
                );
                let _ = (&self.server).write_all(&buffer[..length]);
                return;
            }
            if ["GET /", "PUT /", "HEAD /", "POST /", "DELETE /"]
                .iter()
                .any(|start| buffer[..length].starts_with(start.as_bytes()))
            {
                let delay = shared.state.lock().unwrap().delay;
                std::thread::sleep(delay);
            }
            if shared.weather() == Weather::Down || (&self.server).write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        self.cut();
    }

    fn pass_answers(&self) {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = (&self.server).read(&mut buffer) {
            if self.has_straggler.load(SeqCst) {
                // An answer that comes while the straggler is held is to an earlier request.
                self.shared.change(|state| {
                    if state.straggler == Straggler::Released {
                        state.straggler = Straggler::None;
                    }
                });
            } else if self.shared.weather() != Weather::Clear || (&self.client).write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        self.cut();
    }

    fn cut(&self) {
        let _ = (self.client.shutdown(Shutdown::Both), self.server.shutdown(Shutdown::Both));
    }
}
