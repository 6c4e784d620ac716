//! Reads a job's status from its driver, and its metrics from Prometheus or from the driver.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Url};
use weir_crds::{DRIVER_HTTP_PORT, DriverStatus};
use weir_protocol::{Error, ErrorKind, Result, http};

use crate::autoscale::Sample;

const TIMEOUT: Duration = Duration::from_secs(3);
/// A job chooses its driver's image, so an answer may be endless.
const LARGEST_ANSWER_MIB: usize = 4;

/// A server with Prometheus's query API.
#[derive(Clone)]
pub struct Prometheus {
    query: Url,
    /// A mounted Secret.
    secret: Option<PathBuf>,
}

impl Prometheus {
    pub fn new(url: &str, secret: Option<PathBuf>) -> Result<Self, String> {
        let query = Url::parse(&format!("{}/api/v1/query", url.trim_end_matches('/'))).ok();
        let query = query.filter(|url| matches!(url.scheme(), "http" | "https"));
        Ok(Self { query: query.ok_or("must be an http:// or https:// URL")?, secret })
    }

    fn client(&self) -> anyhow::Result<Client> {
        let pem = self.secret.as_ref().and_then(|secret| fs::read(secret.join("ca.crt")).ok()).unwrap_or_default();
        Ok(Certificate::from_pem_bundle(&pem)?
            .into_iter()
            .fold(builder(), ClientBuilder::add_root_certificate)
            .build()?)
    }

    /// The Secret is read for each, so that it can rotate.
    fn request(&self, client: &Client, query: &str) -> RequestBuilder {
        let mut request = client.get(self.query.clone()).query(&[("query", query)]);
        for file in self.secret.iter().filter_map(|secret| fs::read_dir(secret).ok()).flatten().flatten() {
            let value = || fs::read_to_string(file.path()).unwrap_or_default().trim().to_owned();
            request = match file.file_name().to_str().unwrap_or_default() {
                "token" => request.bearer_auth(value()),
                name if let Some(header) = name.strip_prefix("header.") => request.header(header, value()),
                _ => request,
            };
        }
        request
    }
}

/// Following a driver's redirect would let a job choose where the operator connects.
fn builder() -> ClientBuilder {
    Client::builder().timeout(TIMEOUT).no_proxy().redirect(reqwest::redirect::Policy::none())
}

pub(crate) struct Drivers {
    client: Client,
    prometheus: Option<(Client, Prometheus)>,
}

impl Drivers {
    pub fn new(prometheus: Option<Prometheus>) -> anyhow::Result<Self> {
        let prometheus = prometheus.map(|server| server.client().map(|client| (client, server))).transpose()?;
        Ok(Self { client: builder().build()?, prometheus })
    }

    pub async fn status(&self, driver: IpAddr) -> Result<DriverStatus> {
        serde_json::from_str(&read(self.get(driver, "api/status")).await?).map_err(Error::unavailable)
    }

    pub async fn sample(&self, driver: IpAddr) -> Result<Sample> {
        Sample::from_exposition(&read(self.get(driver, "metrics")).await.map_err(|error| error.within("the driver"))?)
    }

    /// `None` without a Prometheus. The error is of the kind `Disconnected` if the server gives no answer at all.
    pub async fn sample_from_prometheus(&self, namespace: &str, job: &str) -> Option<Result<Sample>> {
        let (client, prometheus) = self.prometheus.as_ref()?;
        let answer = read(prometheus.request(client, &Sample::query(namespace, job))).await;
        let answer = answer.map_err(|error| Error::new(ErrorKind::Disconnected, error));
        Some(answer.and_then(|answer| Sample::from_query_answer(&answer)).map_err(|error| error.within("Prometheus")))
    }

    fn get(&self, driver: IpAddr, path: &str) -> RequestBuilder {
        self.client.get(format!("http://{}/{path}", SocketAddr::new(driver, DRIVER_HTTP_PORT)))
    }
}

/// Errors leave out the URL, which may hold a password.
async fn read(request: RequestBuilder) -> Result<String> {
    let mut response = request.send().await.and_then(reqwest::Response::error_for_status).map_err(http::failure)?;
    let body = http::read_body(&mut response, LARGEST_ANSWER_MIB).await?;
    String::from_utf8(body).map_err(Error::unavailable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_gives_a_token_and_headers_as_they_are_at_each_request() {
        let secret = std::env::temp_dir().join(weir_protocol::random_id());
        fs::create_dir(&secret).unwrap();
        fs::write(secret.join("header.X-Scope-OrgID"), "team\n").unwrap();
        let prometheus = Prometheus::new("http://127.0.0.1:1", Some(secret.clone())).unwrap();
        for token in ["first", "second"] {
            fs::write(secret.join("token"), token).unwrap();
            let request = prometheus.request(&prometheus.client().unwrap(), "up").build().unwrap();
            let headers = ["authorization", "x-scope-orgid"].map(|name| request.headers()[name].to_str().unwrap());
            assert_eq!(headers, [&format!("Bearer {token}"), "team"]);
        }
        fs::remove_dir_all(secret).unwrap();
    }
}
