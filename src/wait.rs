//! `weir wait`.

use std::time::Duration;

use anyhow::bail;
use weir_crds::{DriverStatus, Faults, Span};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub async fn wait(address: &str, timeout: Span) -> anyhow::Result<()> {
    let url = reqwest::Url::parse(&format!("http://{address}/api/status"));
    let url = url.ok().filter(|url| url.path() == "/api/status");
    let url = url.ok_or_else(|| Faults::one("ADDRESS", "must be host:port, as in localhost:4040"))?;
    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(3)).build()?;
    let mut obstacle = "its driver does not answer".to_owned();
    let polling = async {
        loop {
            let status = async { client.get(url.clone()).send().await?.json::<DriverStatus>().await };
            obstacle = match status.await {
                Ok(DriverStatus { ready: true, .. }) => return,
                Ok(DriverStatus { failure: Some(failure), .. }) => failure,
                Ok(DriverStatus { troubles, .. }) if !troubles.is_empty() => troubles.join("; "),
                Ok(status) => format!("it has {} readers, and no batch is completing", status.readers),
                Err(error) => weir_protocol::chain(&error),
            };
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    if tokio::time::timeout(timeout.0, polling).await.is_err() {
        bail!("the job is not ready after {timeout}: {obstacle}");
    }
    crate::print("the job is ready\n")
}
