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
use weir_crds::url_of_each_host;
use weir_protocol::{Error, Result, chain, refused};

use super::{tls, tls::Tls};

const MOST_CONNECTIONS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Pool {
    /// One for each of the URL's hosts, in its order.
    hosts: Vec<Config>,
    tls: Tls,
    /// The hosts and their ports. The rest of the URL holds the password.
    servers: String,
    idle: Mutex<Vec<(Client, AbortHandle, MakeRustlsConnect)>>,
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
    /// Connects to nothing yet. The URL's hosts and its settings of TLS mean what they do to libpq.
    pub fn new(url: &str) -> Result<Self> {
        let urls = url_of_each_host(url).into_iter().map(|url| Url::parse(&url));
        let urls = urls.collect::<Result<Vec<_>, _>>().map_err(|error| refused!("the URL is not valid: {error}"))?;
        let tls = Tls::of(&urls[0])?;
        tls.connector()?;
        let server = |url: &Url| format!("{}:{}", url.host_str().unwrap_or("localhost"), url.port().unwrap_or(5432));
        Ok(Self {
            servers: urls.iter().map(server).collect::<Vec<_>>().join(","),
            hosts: urls.into_iter().map(|url| config(url, tls.mode)).collect::<Result<_>>()?,
            tls,
            idle: Mutex::default(),
            turns: Semaphore::new(MOST_CONNECTIONS),
        })
    }

    pub async fn take(&self) -> Result<Connection<'_>> {
        let turn = self.turns.acquire().await.map_err(Error::internal)?;
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(|(client, ..)| !client.is_closed());
        let (client, task, tls) = match idle {
            Some(idle) => idle,
            None => self.connect().await?,
        };
        let hangup = Hangup { task: Some(task), statement: client.cancel_token(), tls };
        Ok(Connection { client, hangup, _turn: turn })
    }

    /// To the first host that will have it.
    async fn connect(&self) -> Result<(Client, AbortHandle, MakeRustlsConnect)> {
        let tls = self.tls.connector().map_err(|error| self.unavailable(error))?;
        let mut causes = Vec::new();
        for host in &self.hosts {
            match tokio::time::timeout(CONNECT_TIMEOUT, host.connect(tls.clone())).await {
                Ok(Ok((client, connection))) => return Ok((client, tokio::spawn(connection).abort_handle(), tls)),
                Ok(Err(error)) => causes.push(cause(&error)),
                Err(_) => causes.push("no answer".to_owned()),
            }
        }
        Err(self.unavailable(causes.join("; then ")))
    }

    pub fn give_back(&self, connection: Connection<'_>) {
        let Connection { client, mut hangup, .. } = connection;
        self.idle.lock().extend(hangup.task.take().map(|task| (client, task, hangup.tls.clone())));
    }

    pub fn blame(&self, cause: impl std::fmt::Display) -> String {
        format!("PostgreSQL at {}: {cause}", self.servers)
    }

    pub fn unavailable(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(self.blame(cause))
    }

    pub fn explain(&self, error: &tokio_postgres::Error) -> Error {
        self.unavailable(cause(error))
    }
}

fn cause(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| chain(error), |error| error.message().to_owned())
}

fn config(mut url: Url, mode: SslMode) -> Result<Config> {
    let pairs = url.query().into_iter().flat_map(|query| query.split('&'));
    let others = pairs.filter(|pair| !tls::OPTIONS.contains(&pair.split('=').next().unwrap_or(pair)));
    let others = others.collect::<Vec<_>>().join("&");
    url.set_query(Some(others.as_str()).filter(|others| !others.is_empty()));
    let mut config: Config =
        url.as_str().parse().map_err(|error| refused!("the URL is not valid: {}", chain(&error)))?;
    config.ssl_mode(mode);
    if config.get_application_name().is_none() {
        config.application_name("weir");
    }
    config.keepalives_idle(Duration::from_secs(15)).keepalives_interval(Duration::from_secs(5));
    // Keepalives are not sent while data is unacknowledged, and a commit has no time-out of its own.
    if config.get_tcp_user_timeout().is_none() {
        config.tcp_user_timeout(Duration::from_secs(60));
    }
    Ok(config)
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
