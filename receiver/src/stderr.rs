//! Passes a user's program's standard error on to the log, and keeps its end for the message if the program fails.

use std::{
    io::{self, BufRead, BufReader, PipeWriter, Read},
    sync::{Arc, mpsc},
    time::Duration,
};

use parking_lot::Mutex;

const KEPT_BYTES: usize = 1_500;

pub struct Stderr {
    tail: Arc<Mutex<Vec<u8>>>,
    closed: mpsc::Receiver<()>,
}

impl Stderr {
    /// Returns the pipe to give the program, too.
    pub fn follow(subject: &str) -> io::Result<(Self, PipeWriter)> {
        let ((reader, writer), (open, closed)) = (io::pipe()?, mpsc::channel());
        let (tail, subject) = (Arc::<Mutex<Vec<u8>>>::default(), subject.to_owned());
        let shared = tail.clone();
        std::thread::Builder::new().name("stderr".to_owned()).spawn(move || {
            let (_open, mut reader, mut line) = (open, BufReader::new(reader), Vec::new());
            while reader.by_ref().take(8_192).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                tracing::info!("{subject}: {}", String::from_utf8_lossy(line.trim_ascii_end()));
                let mut tail = shared.lock();
                tail.append(&mut line);
                let excess = tail.len().saturating_sub(KEPT_BYTES);
                tail.drain(..excess);
            }
        })?;
        Ok((Self { tail, closed }, writer))
    }

    /// For a program that has ended: a clause to add to a message. It waits a moment for what is still in the pipe.
    pub fn last_words(&self) -> String {
        let _ = self.closed.recv_timeout(Duration::from_millis(500));
        match String::from_utf8_lossy(&self.tail.lock()).trim() {
            "" => String::new(),
            said => format!("; its standard error ends: {said}"),
        }
    }
}
