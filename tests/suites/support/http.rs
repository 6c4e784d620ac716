//! Just enough HTTP to read a driver, and to stand in for the server behind an `http` sink.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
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

/// Of metrics in Prometheus's format, those whose name and labels hold all of `parts`.
pub fn sum_of_series(metrics: &str, parts: &[&str]) -> f64 {
    let series = metrics.lines().filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Null while the server does not answer.
pub fn get_json(address: SocketAddr, path: &str) -> Value {
    get(address, path).map_or(Value::Null, |body| serde_json::from_str(&body).unwrap())
}

/// `None` unless the server answers with success.
pub fn send(address: SocketAddr, method: &str, path: &str, body: &Value) -> Option<Value> {
    let request = reqwest::Client::builder()
        .no_proxy()
        .build()
        .unwrap()
        .request(method.parse().unwrap(), format!("http://{address}{path}"));
    let answer = async { request.json(body).send().await?.error_for_status()?.json().await };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(answer).ok()
}

#[derive(Clone, Debug)]
pub struct Request {
    /// In lower case.
    pub head: String,
    pub body: String,
}

/// Keeps the requests that it answers with 200, and counts connections. A 429 asks for a second's pause.
pub struct Server(Arc<Mutex<(Vec<Request>, usize)>>);

impl Server {
    pub fn start(address: SocketAddr, status: impl Fn(&Request) -> u16 + Send + Sync + 'static) -> Self {
        Self::answering(address, move |request| (status(request), String::new()))
    }

    pub fn answering(address: SocketAddr, answer: impl Fn(&Request) -> (u16, String) + Send + Sync + 'static) -> Self {
        Self::with_headers(address, move |request| {
            let (status, body) = answer(request);
            (status, String::new(), body.into_bytes())
        })
    }

    /// `answer` gives the status, more lines for the head, and the body.
    pub fn with_headers(
        address: SocketAddr,
        answer: impl Fn(&Request) -> (u16, String, Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        let listener = super::listen(address);
        let answer = Arc::new(answer);
        let server = Self(Arc::default());
        let kept = server.0.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = answer.clone();
                let kept = kept.clone();
                kept.lock().unwrap().1 += 1;
                std::thread::spawn(move || {
                    let mut reader = BufReader::new(&stream);
                    while let Some(request) = read_request(&mut reader) {
                        let (status, more, mut body) = answer(&request);
                        let length = body.len();
                        body.truncate(if request.head.starts_with("head ") { 0 } else { length });
                        kept.lock().unwrap().0.extend((status == 200).then_some(request));
                        let pause = u8::from(status == 429);
                        let head = format!(
                            "HTTP/1.1 {status} X\r\n{more}ETag: \"1\"\r\nRetry-After: {pause}\r\nContent-Length: {length}\r\n\r\n"
                        );
                        let _ = (&stream).write_all(&[head.into_bytes(), body].concat());
                    }
                });
            }
        });
        server
    }

    pub fn accepted(&self) -> Vec<Request> {
        self.0.lock().unwrap().0.clone()
    }

    pub fn connections(&self) -> usize {
        self.0.lock().unwrap().1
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
    let mut body =
        vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    Some(Request { head, body: String::from_utf8(body).ok()? })
}
