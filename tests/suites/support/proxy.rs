//! A TCP proxy on loopback. It stands in for a Service, and makes a real server fail or stall.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
};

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

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<(Mutex<(SocketAddr, Weather)>, Condvar)>,
}

impl Proxy {
    pub fn start(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::new((Mutex::new((target, Weather::Clear)), Condvar::new())),
        };
        let state = proxy.state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (target, weather) = *state.0.lock().unwrap();
                if weather == Weather::Down {
                    continue;
                }
                let Ok(server) = TcpStream::connect(target) else { continue };
                for (mut from, mut to, is_answer) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap(), false), (server, client, true)]
                {
                    let state = state.clone();
                    let _ = to.set_nodelay(true);
                    std::thread::spawn(move || {
                        let mut buffer = vec![0; 64 << 10];
                        while let Ok(length @ 1..) = from.read(&mut buffer) {
                            let weather = state
                                .1
                                .wait_while(state.0.lock().unwrap(), |state| state.1 == Weather::Stalled)
                                .unwrap()
                                .1;
                            let is_cut = weather == Weather::Down || weather == Weather::AnswersLost && is_answer;
                            if is_cut || to.write_all(&buffer[..length]).is_err() {
                                break;
                            }
                        }
                        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        proxy
    }

    /// Connections that are open stay where they are.
    pub fn point_at(&self, target: SocketAddr) {
        self.state.0.lock().unwrap().0 = target;
    }

    pub fn set(&self, weather: Weather) {
        self.state.0.lock().unwrap().1 = weather;
        self.state.1.notify_all();
    }
}
