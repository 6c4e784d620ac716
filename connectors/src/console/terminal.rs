//! A line at the foot of a terminal that other output can pass without tearing it.

use std::{io, io::Write};

use parking_lot::Mutex;

const ERASE_LINE: &str = "\r\x1b[2K";

static LIVE_LINE: Mutex<String> = Mutex::new(String::new());

/// Shows `text` on standard error in place of the last one. An empty text removes the line.
pub fn show(text: &str) {
    let mut line = LIVE_LINE.lock();
    erase(&line);
    text.clone_into(&mut line);
    draw(&line);
}

/// Lets `print` write whole lines above the live one.
pub fn above<T>(print: impl FnOnce() -> T) -> T {
    let line = LIVE_LINE.lock();
    // With no line to protect, a blocked pipe must not hold up everyone's logging.
    if line.is_empty() {
        drop(line);
        return print();
    }
    erase(&line);
    let result = print();
    draw(&line);
    result
}

fn erase(line: &str) {
    if !line.is_empty() {
        let _ = write!(io::stderr(), "{ERASE_LINE}");
    }
}

/// Wrapping is off meanwhile, since a wrapped line could not be erased.
fn draw(line: &str) {
    if !line.is_empty() {
        let _ = write!(io::stderr(), "\x1b[?7l{line}\x1b[?7h");
    }
}
