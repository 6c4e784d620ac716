//! Connections to PostgreSQL, for the sink and for tables.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, SemaphorePermit},
    task::AbortHandle,
};
use tokio_postgres::{CancelToken, Client, Config, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;
use weir_protocol::{Error, Result, chain, refused};

use super::tls;

const MOST_CONNECTIONS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Pool {
    config: Config,
    tls: MakeRustlsConnect,
    /// The host and the port. The rest of the URL holds the password.
    server: String,
    idle: Mutex<Vec<(Client, AbortHandle)>>,
    turns: Semaphore,
}

/// It is closed when dropped, unless it is given back: a call that failed or was cancelled may have left it in a transaction.
pub struct Connection<'a> {
    pub client: Client,
    hangup: Hangup,
    _turn: SemaphorePermit<'a>,
}

/// Ends what a dropped connection is doing. Its task would wait for the answer, and the server would work on it.
struct Hangup {
    /// `None` once the connection is given back.
    task: Option<AbortHandle>,
    statement: CancelToken,
    tls: MakeRustlsConnect,
}

impl Drop for Hangup {
    fn drop(&mut self) {
        let (Some(task), Ok(runtime)) = (self.task.take(), Handle::try_current()) else { return };
        let statement = self.statement.clone();
        let tls = self.tls.clone();
        runtime.spawn(async move {
            // If this fails, the statement's time-out ends it.
            let _ = tokio::time::timeout(CONNECT_TIMEOUT, statement.cancel_query(tls)).await;
            task.abort();
        });
    }
}

impl Pool {
    /// Connects to nothing yet. `sslmode` and `sslrootcert` mean what they do to libpq.
    pub fn new(url: &str) -> Result<Self> {
        let mut url = Url::parse(url).map_err(|error| refused!("the URL is not valid: {error}"))?;
        let option = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
        let mode = option("sslmode");
        let roots = option("sslrootcert");
        let others = url.query().into_iter().flat_map(|query| query.split('&'));
        let others = others
            .filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert="))
            .collect::<Vec<_>>()
            .join("&");
        url.set_query(Some(others.as_str()).filter(|others| !others.is_empty()));
        let mut config: Config =
            url.as_str().parse().map_err(|error| refused!("the URL is not valid: {}", chain(&error)))?;
        let verifies = match mode.as_deref().unwrap_or("prefer") {
            "disable" | "allow" | "prefer" => false,
            "require" => roots.is_some(),
            "verify-ca" | "verify-full" => true,
            _ => return Err(refused!("the URL's sslmode is unknown; use disable, prefer, require or verify-full")),
        };
        config.ssl_mode(match mode.as_deref() {
            Some("disable") => SslMode::Disable,
            None | Some("allow" | "prefer") => SslMode::Prefer,
            _ => SslMode::Require,
        });
        if config.get_application_name().is_none() {
            config.application_name("weir");
        }
        config.keepalives_idle(Duration::from_secs(15)).keepalives_interval(Duration::from_secs(5));
        // Keepalives are not sent while data is unacknowledged, and a commit has no time-out of its own.
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(60));
        }
        let server = format!("{}:{}", url.host_str().unwrap_or("localhost"), url.port().unwrap_or(5432));
        let tls = MakeRustlsConnect::new(tls::config(verifies, roots.as_deref().filter(|roots| *roots != "system"))?);
        Ok(Self { config, tls, server, idle: Mutex::default(), turns: Semaphore::new(MOST_CONNECTIONS) })
    }

    pub async fn take(&self) -> Result<Connection<'_>> {
        let turn = self.turns.acquire().await.map_err(Error::internal)?;
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|(client, _)| !client.is_closed());
        let (client, task) = match idle {
            Some(idle) => idle,
            None => self.connect().await?,
        };
        let hangup = Hangup { task: Some(task), statement: client.cancel_token(), tls: self.tls.clone() };
        Ok(Connection { client, hangup, _turn: turn })
    }

    async fn connect(&self) -> Result<(Client, AbortHandle)> {
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await;
        let (client, connection) =
            connected.map_err(|_| self.unavailable("no answer"))?.map_err(|error| self.explain(&error))?;
        Ok((client, tokio::spawn(connection).abort_handle()))
    }

    pub fn give_back(&self, connection: Connection<'_>) {
        let Connection { client, mut hangup, .. } = connection;
        self.idle.lock().extend(hangup.task.take().map(|task| (client, task)));
    }

    pub fn blame(&self, cause: impl std::fmt::Display) -> String {
        format!("PostgreSQL at {}: {cause}", self.server)
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(self.blame(cause))
    }

    pub fn explain(&self, error: &tokio_postgres::Error) -> Error {
        self.unavailable(error.as_db_error().map_or_else(|| chain(error), |error| error.message().to_owned()))
    }
}

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// PostgreSQL folds the names that were not quoted, so a name matches in any case, though an exact match comes first.
pub fn find_column<'a>(name: &str, among: &[&'a str]) -> Option<&'a str> {
    among
        .iter()
        .find(|column| **column == name)
        .or_else(|| among.iter().find(|column| column.eq_ignore_ascii_case(name)))
        .copied()
}
