//! Just enough HTTP to read a driver, and to stand in for the server behind an `http` sink.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    time::Duration,
};

use serde_json::Value;

/// The body of a 200 answer.
pub fn get(address: SocketAddr, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(2)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.to_owned())
}

/// Null while the server does not answer.
pub fn get_json(address: SocketAddr, path: &str) -> Value {
    get(address, path).map_or(Value::Null, |body| serde_json::from_str(&body).unwrap())
}

#[derive(Clone, Debug)]
pub struct Request {
    /// In lower case.
    pub head: String,
    pub body: String,
}

/// Keeps the requests that it answers with 200.
pub struct Server(Arc<Mutex<Vec<Request>>>);

impl Server {
    pub fn start(address: SocketAddr, status: impl Fn(&Request) -> u16 + Send + Sync + 'static) -> Self {
        let (listener, status) = (TcpListener::bind(address).unwrap(), Arc::new(status));
        let accepted = Arc::new(Mutex::new(Vec::new()));
        let kept = accepted.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (status, kept) = (status.clone(), kept.clone());
                std::thread::spawn(move || {
                    let mut reader = BufReader::new(&stream);
                    while let Some(request) = read_request(&mut reader) {
                        let status = status(&request);
                        kept.lock().unwrap().extend((status == 200).then_some(request));
                        let _ = (&stream).write_all(
                            format!("HTTP/1.1 {status} X\r\nETag: \"1\"\r\nContent-Length: 0\r\n\r\n").as_bytes(),
                        );
                    }
                });
            }
        });
        Self(accepted)
    }

    pub fn accepted(&self) -> Vec<Request> {
        self.0.lock().unwrap().clone()
    }

    pub fn rows(&self) -> Vec<Value> {
        self.accepted().iter().flat_map(|request| super::json_lines(&request.body)).collect()
    }
}

fn read_request(reader: &mut impl BufRead) -> Option<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let head = head.to_lowercase();
    let mut body = vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
    reader.read_exact(&mut body).ok()?;
    Some(Request { head, body: String::from_utf8(body).ok()? })
}
