//! Reads a job's status from its driver, and its metrics from Prometheus or from the driver.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use reqwest::{Client, RequestBuilder, Url};
use weir_crds::{DRIVER_HTTP_PORT, DriverStatus};
use weir_protocol::{Error, Result, unavailable};

use crate::autoscale::Sample;

const TIMEOUT: Duration = Duration::from_secs(3);
/// A job chooses its driver's image, so an answer may be endless.
const LARGEST_ANSWER: usize = 4 << 20;

/// A server with Prometheus's query API.
#[derive(Clone)]
pub struct Prometheus(Url);

impl Prometheus {
    pub fn new(url: &str) -> Result<Self, String> {
        let query = Url::parse(&format!("{}/api/v1/query", url.trim_end_matches('/'))).ok();
        query
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .map(Self)
            .ok_or("must be an http:// or https:// URL".to_owned())
    }
}

pub(crate) struct Drivers {
    client: Client,
    prometheus: Option<Prometheus>,
}

impl Drivers {
    pub fn new(prometheus: Option<Prometheus>) -> reqwest::Result<Self> {
        // Following a driver's redirect would let a job choose where the operator connects.
        let client =
            Client::builder().timeout(TIMEOUT).no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Self { client, prometheus })
    }

    pub async fn status(&self, driver: IpAddr) -> Result<DriverStatus> {
        serde_json::from_str(&read(self.get(driver, "api/status")).await?).map_err(Error::unavailable)
    }

    pub async fn sample(&self, namespace: &str, job: &str, driver: IpAddr) -> Result<Sample> {
        let Some(Prometheus(url)) = &self.prometheus else {
            return Sample::from_exposition(
                &read(self.get(driver, "metrics")).await.map_err(|error| error.within("the driver"))?,
            );
        };
        let answer = read(self.client.get(url.clone()).query(&[("query", Sample::query(namespace, job))])).await;
        answer.and_then(|answer| Sample::from_query_answer(&answer)).map_err(|error| error.within("Prometheus"))
    }

    fn get(&self, driver: IpAddr, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}/{path}", SocketAddr::new(driver, DRIVER_HTTP_PORT)))
    }
}

/// Errors leave out the URL, which may hold a password.
async fn read(request: RequestBuilder) -> Result<String> {
    let describe = |error: reqwest::Error| unavailable!("{:#}", anyhow::Error::from(error.without_url()));
    let mut response = request.send().await.and_then(reqwest::Response::error_for_status).map_err(describe)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            return Err(unavailable!("the answer is larger than 4 MiB"));
        }
    }
    String::from_utf8(body).map_err(Error::unavailable)
}
