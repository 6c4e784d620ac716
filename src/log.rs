//! Standard error: logs, and the error that a command ends with. No secret of the job gets through.

use std::{
    io::{self, IsTerminal, Write},
    sync::OnceLock,
};

use tracing_subscriber::EnvFilter;
use weir_connectors::terminal;
use weir_crds::Secrets;

use crate::cli::LogFormat;

static SECRETS: OnceLock<Secrets> = OnceLock::new();

/// A command that `is_quiet` logs only its warnings.
pub fn start(format: LogFormat, is_quiet: bool) {
    let default = if is_quiet { "error,weir=warn" } else { "error,weir=info" };
    let filter = EnvFilter::try_from_env("WEIR_LOG").unwrap_or_else(|_| EnvFilter::new(default));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| LogWriter);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).with_current_span(true).with_span_list(false).init(),
    }
}

/// A process runs one job, whose variables never change.
pub fn hide(secrets: &Secrets) {
    SECRETS.get_or_init(|| secrets.clone());
}

pub fn fatal(format: LogFormat, message: &str) {
    match format {
        LogFormat::Text => drop(LogWriter.write_all(format!("error: {message}\n").as_bytes())),
        LogFormat::Json => tracing::error!(fatal = true, "{message}"),
    }
}

/// A remark beside a command's result.
pub fn note(message: &str) {
    let _ = LogWriter.write_all(format!("note: {message}\n").as_bytes());
}

/// It is given whole lines.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        let text = SECRETS.get().map_or(text.as_ref().into(), |secrets| secrets.redact(&text));
        terminal::above(|| io::stderr().write_all(text.as_bytes())).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
